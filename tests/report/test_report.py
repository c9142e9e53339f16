import getpass
import json
import os
import re
import signal
import subprocess
import sys

import psutil
import pytest

from tiletools.autodd import Reducer
from tiletools.autodd.source.size import size_of
from tiletools.core.cuda.present import present_gpu
from tiletools.core.errors import ToolError
from tiletools.core.model.failure import Failure, Stage
from tiletools.report import investigation
from tiletools.report.regression import regression_test


def test_a_failure_with_a_workaround(tiletools, python, bugs, tmp_path):
    done = tiletools("report", bugs / "minima" / "expert_remap.py", "--json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["failure"]["line"], result["reproducer"]) == (
        0,
        8,
        "expert_remap-report/reproducer.py",
    )
    assert result["archs"] == {"sm_80": "ok", "sm_90a": "ok", "sm_100a": "fails"}
    assert result["workarounds"][0] == {"tl.disable_vectorize_256": True}
    folder = tmp_path / "expert_remap-report"
    assert set(os.listdir(folder)) == {"fix.patch", "report.md", "reproducer.py", "test_reproducer.py", "trace.html"}
    report = (folder / "report.md").read_text()
    assert (folder / "reproducer.py").read_text() in report
    for text in (
        "InternalError: Cannot convert type int16x16",
        "- TileLang: 0.1.",
        "- CUDA: 1",
        "- GPU: ",
        "- torch: 2.",
    ):
        assert text in report
    tested = python("-m", "pytest", "-q", "-p", "no:cacheprovider", folder / "test_reproducer.py")
    assert (tested.returncode, "int16x16" in tested.stdout) == (1, True)


def test_a_layout_conflict_on_a_terminal(tiletools, bugs, tmp_path):
    done = tiletools("report", bugs / "minima" / "window_attention.py", "-o", "out")
    for text in (
        "error: Layout infer conflict",
        "in stage lower, pass LayoutInference",
        "Fails on:      sm_80",
        "+        b = T.alloc_shared(",
        "is on thread",
        "Wrote out/: fix.patch, report.md, reproducer.py, test_reproducer.py, trace.html, layout.png",
    ):
        assert text in done.stdout
    assert (tmp_path / "out" / "layout.png").read_bytes().startswith(b"\x89PNG")


def test_a_failure_on_another_arch_than_the_guessed_one_is_found(tiletools, bugs, write, monkeypatch):
    monkeypatch.setattr(investigation, "find_workarounds", lambda *_, **__: (_ for _ in ()).throw(ToolError("no luck")))
    text = (bugs / "minima" / "expert_remap.py").read_text().replace(', target={"kind": "cuda", "arch": "sm_100a"}', "")
    result = json.loads(tiletools("report", write(text), "--json").stdout)
    if present_gpu() is None:
        assert (result["failure"]["arch"], result["archs"]["sm_80"]) == ("sm_100a", "ok")
        assert (result["left_out"], len(result["files"])) == ({"workarounds": "no luck"}, 4)
    else:
        assert result["archs"]["sm_100a"] == "fails"


def test_a_script_that_launches_nothing_gets_no_folder(tiletools, bugs, tmp_path):
    done = tiletools("report", bugs.parent / "snippets" / "axpy.py", "--arch", "sm_80")
    said = "axpy.py compiles for sm_80. No"
    assert (done.returncode, said in done.stdout, os.listdir(tmp_path)) == (0, True, [])
    assert "works" not in done.stdout.lower()


def test_a_script_for_hopper_gets_no_bug_report_and_its_own_time_does_not_count(tiletools, write, tmp_path):
    script = write("""
        import time, tilelang, tilelang.language as T

        @T.prim_func
        def wait(A: T.Tensor((1,), "float32")):
            with T.Kernel(1):
                T.pdl_sync()

        tilelang.compile(wait)
        while time.process_time() < 1.5:
            pass
    """)
    done = tiletools("report", script, "--timeout", "1", "--json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["failure"], os.listdir(tmp_path)) == (0, None, ["script.py"])
    assert result["archs"] == {"sm_80": "needs", "sm_90a": "ok", "sm_100a": "ok"}


def test_the_users_files_in_the_folder_stay(tiletools, write, tmp_path):
    mine = [write("mine", f"notes/{name}") for name in ("layout.png", "reproducer.py")]
    result = json.loads(tiletools("report", write("raise ValueError(1)"), "-o", "notes", "--json").stdout)
    assert [each.read_text() for each in mine] == ["mine", "mine"]
    assert (tmp_path / result["reproducer"]).read_text().startswith("raise ValueError")


@pytest.mark.slow("[15]")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_it_with_what_is_known(write, verdicts, tmp_path, number):
    words = ["report", verdicts / "window_median.py", "--timeout", "2", "-o", "out"]
    with subprocess.Popen([sys.executable, "-m", "tiletools", *words], cwd=tmp_path, stdout=subprocess.PIPE) as process:
        assert b"lowering is not done after 2 s" in process.stdout.readline() + process.stdout.readline()
        family = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(number)
        assert process.wait() == 130
    assert "lowering is not done" in (tmp_path / "out" / "report.md").read_text()
    assert not [each for each in psutil.wait_procs(family, 5)[1] if each.status() != psutil.STATUS_ZOMBIE]


def test_the_archs_that_fail_are_told_at_once_and_outlast_an_interrupt(tiletools, bugs, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Reducer, "_settle", interrupt)
    archs = ("sm_80", "sm_90a", "sm_100a")
    done = tiletools("report", bugs / "minima" / "swiglu_mlp.py", "--json", "-o", "out")
    assert (done.returncode, json.loads(done.stdout)["archs"]) == (130, dict.fromkeys(archs, "fails"))
    assert f"Fails on:      {', '.join(archs)}" in done.stderr


def test_the_report_keeps_secrets_and_shows_markup_as_text(tiletools, write, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home" / "jkowalski"))
    monkeypatch.setenv("API_TOKEN", "Secret-123456")
    monkeypatch.setattr(getpass, "getuser", lambda: "jkowalski")
    script = "import os\nraise OSError(f\"<b>```</b> {os.environ['API_TOKEN']} {os.environ['HOME']}/x by jkowalski\")"
    for _ in range(2):
        assert tiletools("report", write(script, "work/script.py")).returncode == 0
    report = (tmp_path / "script-report-2" / "report.md").read_text()
    assert report == (tmp_path / "script-report" / "report.md").read_text()
    assert "### Traceback\n\n    OSError: <b>```</b> ... ~/x by user\n\n### " in report  # the form adds the fence
    assert re.search(r"(?m)^- TileLang was installed: with \w+, from ", report)
    assert not any(secret in report for secret in ("Secret", "jkowalski", str(tmp_path)))


def test_no_secret_reaches_a_file(tiletools, python, verdicts, tmp_path, monkeypatch):
    key, token = "hf_Zx81kQpL0aa7", "sk-9fQ2xLw81Zp"
    monkeypatch.setenv("MY_HF_TOKEN", key)
    assert tiletools("report", verdicts / "access_token.py", "-o", "out", "--", "--token", token).returncode == 0
    texts = [each.read_text() for each in (tmp_path / "out").iterdir()]
    assert (len(texts), [text for text in texts if key in text or token in text]) == (3, [])
    assert f"key {key} and token {token}" in python("out/reproducer.py", "--token", token).stderr


def test_with_no_reproducer_the_trace_holds_only_the_kernel(tiletools, write, tmp_path, monkeypatch):
    monkeypatch.setattr(Reducer, "run", lambda _: (_ for _ in ()).throw(ToolError("no luck")))
    script = write("""
        '''PRIVATE plans.'''
        import tilelang, tilelang.language as T

        def make(recipe="PRIVATE"):
            @T.prim_func
            def shown():  # PRIVATE remark
                '''PRIVATE docstring.'''
                with T.Kernel(1):
                    empty = T.alloc_fragment((0,), "float32")
                    T.copy(empty, empty)  # PRIVATE remark
            return shown

        tilelang.compile(make(), target={"kind": "cuda", "arch": "sm_80"})
    """)
    result = json.loads(tiletools("report", script, "-o", "out", "--json").stdout)
    page = (tmp_path / "out" / "trace.html").read_text()
    assert (result["reproducer"], "T.copy(empty, empty)" in page, "PRIVATE" in page) == (None, True, False)


def test_a_crash_is_tested_in_a_process_of_its_own(python, write):
    program = "import os\n\nos.abort()\n"
    write(program, "reproducer.py")
    test = write(regression_test(program, Failure(Stage.LOWER, "signal", "SIGABRT", ""), "reproducer.py"), "test_it.py")
    assert python("-m", "pytest", test).returncode == 1
    write("pass", "reproducer.py")
    assert python("-m", "pytest", test).returncode == 0


@pytest.mark.parametrize("where", ["anywhere", pytest.param("on a GPU", marks=pytest.mark.gpu)])
def test_a_miscompiled_kernel_gets_its_pass_and_a_reproducer_that_shows_it(tiletools, bugs, tmp_path, request, where):
    done = tiletools("report", bugs.parent / "runtime" / "special_token_bias.py", "-o", "out", "--json")
    result, gpu = json.loads(done.stdout), present_gpu()
    assert (done.returncode, result["blame"], result["failure"]["pass"]) == (0, "compiler", "LowerTileOp")
    assert (set(result["archs"].values()), result["seen_on"]) == ({"fails"}, gpu and gpu.name)
    assert done.stderr.index("This is TileLang's fault") < done.stderr.index("error: ")
    report, text = ((tmp_path / "out" / name).read_text() for name in ("report.md", "reproducer.py"))
    assert ("It failed under plain Python" if gpu else "It was not seen on a GPU") in report
    assert "T.Parallel(100)" in text and "reference" not in text and size_of(text).tokens <= 220
    assert "pass=LowerTileOp" in (tmp_path / "out" / "trace.html").read_text()
    again = json.loads(tiletools("simulate", "out/reproducer.py", "--level", "ptx", "--json").stdout)
    assert (again["findings"][0]["pass"], again["checks_passed"]) == ("LowerTileOp", False)
    if where == "anywhere":  # a GPU host may have no browser
        page = request.getfixturevalue("visit")(tmp_path / "out" / "trace.html")
        assert page.inner_text("#step").endswith(" LowerTileOp")
        assert page.get_attribute("#source .failed", "data-origin") == f"reproducer.py:{again['findings'][0]['line']}"


def test_an_authors_mistake_gets_advice_and_no_bug_report(tiletools, bugs, tmp_path):
    done = tiletools("report", bugs.parent / "runtime" / "rotary_embedding.py")
    assert (done.returncode, os.listdir(tmp_path / "rotary_embedding-report")) == (0, ["fix.patch"])
    assert done.stdout.startswith("This is a mistake in the script")
    assert all(each in done.stdout for each in ("are never written", "T.ceildiv", "sm_80", "sm_100a"))


@pytest.mark.gpu
def test_a_race_that_the_gpu_wins_is_shown_as_such(tiletools, bugs):
    if present_gpu().capability != (9, 0):
        pytest.skip("this kernel is for Hopper")
    result = json.loads(tiletools("report", bugs.parent / "runtime" / "int8_weight_linear.py", "--json").stdout)
    assert (result["failure"]["name"], result["blame"]) == ("uninitialised", "author")
    assert result["seen_on"] or "by luck" in result["disagreements"]["sm_90a"]
