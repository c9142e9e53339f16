"""What `check` says of scripts on which a verdict is easy to get wrong."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

CASES = json.loads((Path(__file__).parents[2] / "fixtures" / "verdicts" / "cases.json").read_text())
TAKE_A_MINUTE = ("window_median.py", "slow_start.py")  # benchmarks/verdicts.py has them

KERNELS = """
import pytest, torch, tilelang, tilelang.language as T

def make(kind, **options):
    @T.prim_func
    def scale(A: T.Tensor((128,), "float16")):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((100_000 if kind == "large" else 128,), "float16")
            T.copy(A, tile[:128])
            if kind == "pdl":
                T.pdl_sync()
            if kind == "broken":
                odd = T.alloc_shared((2, 78), "float16")
                T.reduce_sum(odd, T.alloc_shared((2,), "float32"))
            for i in T.Parallel(128):
                A[i] = tile[127 - i] * 2
    return tilelang.compile(scale, **options)

def tensor(dtype=torch.float16):
    return torch.ones(128, device="cuda", dtype=dtype)
"""


def check(tiletools, script, *flags):
    done = tiletools("check", script, "--no-run", "--json", *flags)
    return done.returncode, json.loads(done.stdout)


def statuses(result):
    return [(each["arch"], each["status"], each["caught"]) for each in result["results"]]


@pytest.mark.parametrize("case", [each for each in CASES if each["file"] not in TAKE_A_MINUTE], ids=lambda c: c["file"])
def test_each_case(tiletools, verdicts, case):
    status, result = check(tiletools, verdicts / case["file"], "--arch", case["arch"])
    failure = result["failure"]
    assert (status, failure is not None) == (int(case["fails"]), case["fails"])
    if failure:
        assert case["message"] in failure["message"]
        assert failure["line"] in (case["lines"] or [failure["line"]])
        assert failure["pass"] == case["pass"]


def test_a_failure_that_the_script_catches_leads_on_to_its_other_way(tiletools, write):
    script = f"""{KERNELS}
try:
    kernel = make("broken")
except tilelang.tvm.error.InternalError:
    kernel = make("plain")
with pytest.raises(RuntimeError, match="dtype"):
    kernel(tensor(torch.float32))
kernel(tensor()[::2])
"""
    status, result = check(tiletools, write(script), "--arch", "sm_80")
    assert (status, statuses(result)) == (1, [("sm_80", "failed", True), ("sm_80", "failed", False)])
    assert (result["failure"]["name"], result["failure"]["line"]) == ("LaunchRefused", script.count("\n") - 1)


def test_a_script_that_only_prints_its_kernels_error_fails(tiletools, write):
    script = write(f"{KERNELS}\ntry:\n    make('broken')\nexcept Exception as error:\n    print(error)")
    assert check(tiletools, script, "--arch", "sm_80")[0] == 1


def test_an_arch_that_nobody_named_is_needed_and_not_failed(tiletools, write):
    script = write(f"{KERNELS}\nmake('large')(tensor())\nmake('pdl')")
    status, result = check(tiletools, script)
    assert (status, result["failure"]) == (0, None)
    assert [each["status"] for each in result["results"]] == ["needs"] * 2 + ["compiled"] * 4
    assert result["results"][0]["needs"]["feature"] == "T.pdl_sync"
    status, result = check(tiletools, write(f"{KERNELS}\nmake('pdl')"), "--arch", "sm_80")
    assert (status, result["failure"]["line"]) == (1, 10)


def test_a_script_for_none_of_the_usual_archs_gets_a_column_for_its_own(tiletools, write):
    done = tiletools(
        "check", write(f"{KERNELS}\nassert torch.cuda.get_device_capability()[0] == 12\nmake(0)"), "--no-run"
    )
    assert (done.returncode, done.stdout.split("\n")[0].split()[-1]) == (0, "sm_120a")
    assert "script.py needs sm_120a or sm_121a: its own test of the GPU, line 21" in done.stdout


def test_a_kernel_for_other_hardware_is_not_compiled_for_an_nvidia_arch(tiletools, write):
    script = write(f"{KERNELS}\nmake(0, target={{'kind': 'hip', 'mcpu': 'gfx942'}})")
    [cell] = check(tiletools, script)[1]["results"]
    assert (cell["arch"], "not compiled" in cell["unbuilt"]) == ("hip gfx942", True)


@pytest.mark.parametrize(
    ("setting", "failure"),
    [
        ("open('own.h', 'w').write('#define OWN 1'); flags = ['-include', os.path.abspath('own.h')]", None),
        ("flags = None; tilelang.register_cuda_postproc(lambda code, _: code + 'no C')", "nvcc"),
        ("flags = None; from tilelang import transform; transform.LayoutInference = None", "lower"),
        ("flags = None; os.environ['NVCC_APPEND_FLAGS'] = '--no-such-flag'", "nvcc"),
    ],
    ids=["a header that it writes", "a callback", "a patch", "a variable of nvcc's"],
)
def test_a_build_that_depends_on_the_scripts_process(tiletools, write, setting, failure):
    script = write(f"import os\n{KERNELS}\n{setting}\nmake(0, compile_flags=flags)(tensor())")
    status, result = check(tiletools, script, "--arch", "sm_80")
    assert (status, (result["failure"] or {}).get("stage")) == (int(bool(failure)), failure)


def test_junit_records_the_tests_whose_kernels_fail(tiletools, write, tmp_path):
    tests = {"good": "make(0)(tensor())", "broken": "make('broken')", "refused": "make(0)(tensor(torch.int8))"}
    tests["too_large_on_one_arch"] = "make('large', out_idx=[])(tensor())"
    script = write(KERNELS + "".join(f"\ndef test_{name}():\n    {body}\n" for name, body in tests.items()), "tests.py")
    assert tiletools("check", script, "--no-run", "--arch", "sm_90a,sm_80", "--", "--junitxml=out.xml").returncode == 1
    cases = ElementTree.parse(tmp_path / "out.xml").iter("testcase")
    assert [each.get("name") for each in cases if each.find("failure") is None] == ["test_good"]


WARNED = """
import tilelang, tilelang.language as T

@T.prim_func
def warned(A: T.Tensor((64, 64), "float16"), C: T.Tensor((64, 64), "float32"), n: T.int32):
    with T.Kernel(1, threads=128):
        a = T.alloc_shared((64, 64), "float16")
        row = T.alloc_shared((128,), "float32")
        acc = T.alloc_fragment((64, 64), "float32")
        t = T.get_thread_binding()
        T.copy(A, a)
        T.gemm(a, a, acc)
        T.copy(acc, C)
        if t < n:
            for k in T.serial(4):
                row[t] = C[k, t % 64]
                C[k + 4, t % 64] = row[127 - t]
        T.serial(4)

tilelang.compile(warned)
"""


def test_tilelangs_warnings_are_on_the_users_lines(tiletools, write):
    status, result = check(tiletools, write(WARNED), "--arch", "sm_80")
    found = {each["line"]: each["message"] for each in result["warnings"]}
    assert (status, sorted(found)) == (0, [11, 13, 17])
    assert "`acc` is read before anything writes it" in found[11]
    assert "is not a fix" in found[13]
    assert len(result["results"][0]["warnings"]) == 3


def test_a_kernel_that_lowers_too_long_fails_with_the_pass_that_has_the_time(tiletools, verdicts):
    flags = ("--arch", "sm_80", "--lower-timeout", "6", "--", "--window", "27")
    failure = check(tiletools, verdicts / "window_median.py", *flags)[1]["failure"]
    assert (failure["type"], failure["pass"]) == ("timeout", "ThreadSync")
