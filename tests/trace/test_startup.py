"""The .pth hook, in new interpreters."""

import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tiletools.trace import settings

ROOT = Path(__file__).parents[2]
LOADED = "import sys; print(sorted(name for name in sys.modules if name.startswith(('tiletools', 'tilelang'))))"


def test_both_variables_give_our_trace_of_a_failing_script_and_not_tilelangs(script, hooked, read_trace, tmp_path):
    path = script("""
        import os
        print(os.environ["TL_LOWER_TRACE"])
        tilelang.transform.Simplify()(tvm.IRModule({"by_hand": make()}))
        lower(make())
        missing
    """)
    variables = {"TL_LOWER_TRACE_DIR": "out", "TILELANG_PASS_DIFF": "html", "TILELANG_PASS_DIFF_OUTPUT": "diffs"}
    done = hooked(path, TL_LOWER_TRACE="Yes", **variables)
    assert (done.returncode, done.stdout) == (1, "Yes\n"), done.stderr
    trace = read_trace("out/script")
    assert [kernel.name for kernel in trace.kernels] == ["by_hand", "reverse"]
    assert (trace.failure.name, trace.failure.line) == ("NameError", 30)
    (page,) = (tmp_path / "diffs").glob("pass_diff_*.html")
    assert page.read_text() == (tmp_path / "out/script/report.html").read_text()
    runs = tmp_path / "out/script/.run_records"
    assert len(list(runs.glob("*/report.html"))) == 1
    assert len(list(runs.glob("run_*/pipeline_cuda/*_LowerTileOp_after.tir"))) == 1


def test_a_command_that_the_variable_does_not_reach_says_so(hooked):
    def notes(module):
        return hooked("-c", f"import {module}, tiletools.core.run", TL_LOWER_TRACE="1").stderr

    assert notes("tiletools.check.command").startswith("note: TL_LOWER_TRACE traces nothing under this command")
    assert notes("tiletools.trace.command") == ""


def test_the_variable_can_be_handed_back(hooked):
    done = hooked("-c", "import tilelang", TL_LOWER_TRACE="1", TILETOOLS_TRACE="0")
    assert "[lower_trace]" in done.stdout


@pytest.mark.parametrize(
    ("value", "lower_trace", "pass_diff"),
    [(" ON ", "html", "terminal"), ("Both", "both", "both"), ("what", "html", "terminal"), ("No", None, None)],
)
def test_values_mean_what_they_mean_to_tilelang(monkeypatch, value, lower_trace, pass_diff):
    monkeypatch.setenv("TL_LOWER_TRACE", value)
    monkeypatch.setenv("TILELANG_PASS_DIFF", value)
    assert (settings.lower_trace_mode(), settings.pass_diff_mode()) == (lower_trace, pass_diff)


@pytest.mark.parametrize("how", [[], ["--editable"]], ids=["wheel", "editable"])
def test_installing_brings_the_hook_and_uninstalling_takes_it_away(tmp_path, how):
    venv.create(tmp_path / "venv")
    python = tmp_path / "venv" / "bin" / "python"
    clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*words, **variables):
        done = subprocess.run(
            [python, *words], cwd=tmp_path, env={**clean, **variables}, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done

    borrowed = os.pathsep.join(path for path in sys.path if path.endswith("site-packages"))  # pip and hatchling
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-compile", "--ignore-installed"]
    run("-m", "pip", "install", *offline, *how, ROOT, PYTHONPATH=borrowed)
    assert run("-c", LOADED).stdout == run("-c", LOADED, TL_LOWER_TRACE="0").stdout == "[]\n"
    hooked = run("-c", LOADED, TL_LOWER_TRACE="1")
    assert "tiletools.trace.startup" in hooked.stdout and not hooked.stderr
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", python, "uninstall", "-qy", "tiletools"], env=clean, check=True
    )
    gone = run("-c", LOADED, TL_LOWER_TRACE="1")
    assert (gone.stdout, gone.stderr, list((tmp_path / "venv").rglob("*.pth"))) == ("[]\n", "", [])
