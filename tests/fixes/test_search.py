"""`report` offers a fix only when the whole script works with it."""

import json
import subprocess

import pytest

from tiletools.check import Checker, Depth
from tiletools.core.model.arch import find_arch
from tiletools.core.model.request import Request
from tiletools.core.model.script import load_script
from tiletools.core.workers.runner import Limits, shared_workers
from tiletools.fixes import find_fixes

GEMM = """
    import torch, tilelang, tilelang.language as T

    TILE = {tile}

    @T.prim_func
    def gemm(A: T.Tensor((96, 32), "float16"), C: T.Tensor((96, 32), "float32")):
        with T.Kernel(96 // TILE, threads=32) as row:
            a, b = T.alloc_shared((TILE, 32), "float16"), T.alloc_shared((32, 32), "float16")
            c = T.alloc_fragment((TILE, 32), "float32")
            T.copy(A[row * TILE, 0], a)
            T.copy(A[0, 0], b)
            {clear}
            T.gemm(a, b, c)
            T.copy(c, C[row * TILE, 0])

    a = torch.randn(96, 32, device="cuda").half()
    c = tilelang.compile(gemm, out_idx=-1)(a)
    {check}
"""
CHECK = "torch.testing.assert_close(c, a.float() @ a[:32].float(), atol=1e-2, rtol=1e-2)"


def found(script, arch="sm_80"):
    """The failure and its fixes, without the rest of a report."""
    checker = Checker(Request(load_script(script), find_arch(arch)), shared_workers(), 60, depth=Depth.QUICK)
    column = checker.own()
    column = column if column.failure else checker.simulated(column, is_hasty=True)
    return column.failure, find_fixes(column, [], tuple, Limits(), 2)


def test_a_bad_tile_gets_its_neighbours_and_is_not_called_a_bug(tiletools, write, tmp_path):
    script = write(GEMM.format(tile=24, clear="T.clear(c)", check=CHECK), "my gemm.py")
    script.write_bytes(saved := script.read_bytes().replace(b"\n", b"\r\n"))
    result = json.loads(tiletools("report", script, "--arch", "sm_80", "-o", "out", "--json").stdout)
    assert (result["blame"], script.read_bytes()) == ("author", saved)
    assert {each["title"] for each in result["fixes"]} == {"TILE: 32 in place of 24", "TILE: 16 in place of 24"}
    assert all("the script's checks pass" in each["checked"] and each["cost"]["registers"] for each in result["fixes"])
    assert "BUG" not in (tmp_path / "out" / "report.md").read_text() and result["reproducer"]
    subprocess.run(["patch", "-p1", "-i", "out/fix.patch"], cwd=tmp_path, check=True)
    assert json.loads(tiletools("simulate", script, "--json").stdout)["checks_passed"]


def test_a_change_that_would_alter_the_reference_is_not_offered(write):
    check = "torch.testing.assert_close(c[:TILE], a[:TILE].float() @ a[:32].float(), atol=1e-2, rtol=1e-2)"
    failure, fixes = found(write(GEMM.format(tile=24, clear="T.clear(c)", check=check)))
    assert (failure.pass_name, fixes) == ("LayoutInference", ())


def test_a_change_with_which_the_checks_fail_is_not_offered(write):
    failure, fixes = found(write(GEMM.format(tile=32, clear="", check=CHECK.replace("(c,", "(c + 7,"))))
    assert (failure.name, fixes) == ("uninitialised", ())


def test_a_script_with_no_check_is_told_so(write):
    _, [fix] = found(write(GEMM.format(tile=32, clear="", check="")))
    assert (fix.title, fix.checks_passed) == ("add T.clear(c)", None)
    assert fix.checked.endswith("the script has no check of its own")


@pytest.mark.parametrize(
    ("file", "added"),
    [
        ("runtime/int8_weight_linear.py", "T.barrier_wait(w_ready[k % stages], (k // stages) % 2)"),
        ("verdicts/key_norm.py", "keys.transpose(1, 2).contiguous()"),
    ],
)
@pytest.mark.slow("key_norm")
def test_a_missing_wait_and_a_refused_launch(bugs, file, added):
    assert added in found(bugs.parent / file, "sm_90a")[1][0].diff
