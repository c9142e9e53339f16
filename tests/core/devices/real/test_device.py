"""Real launches. Kernels for the CPU take the same path as those for a GPU, so most of it is tested without one."""

import pytest

from tiletools.core.compiler.store import prepare_quick_builds
from tiletools.core.cuda.present import present_gpu
from tiletools.core.errors import ToolError
from tiletools.core.model.arch import Gpu, find_arch
from tiletools.core.model.request import Launching, Mode, Request
from tiletools.core.model.script import load_script
from tiletools.core.run import run_script
from tiletools.core.workers.runner import run_in_worker, shared_workers

ON_CPU = """
import sys, torch, tilelang, tilelang.language as T

@T.prim_func
def gather(Ids: T.Tensor((4,), "int32"), Table: T.Tensor((8,), "float32"), Out: T.Tensor((4,), "float32")):
    with T.Kernel(4) as i:
        while Ids[i] == 7:
            Out[i] = 0
        Out[i] = Table[Ids[i]]

kernel = tilelang.compile(gather, out_idx=[2], target="c")
ids, table = torch.tensor([3, 1, 0, 5], dtype=torch.int32), torch.randn(8)
"""
LAST = ON_CPU.count("\n")  # the number of the first line that a test adds

SPINS = """
import torch, tilelang, tilelang.language as T

@T.prim_func
def spin(Flag: T.Tensor((1,), "int32"), Count: T.Tensor((1,), "int32")):
    with T.Kernel(1, threads=32):
        while T.atomic_load(Flag[0], memory_order="acquire") == 0:
            T.atomic_add(Count[0], 1)

tilelang.compile(spin)(*torch.zeros(2, 1, dtype=torch.int32, device="cuda"))
"""

SIGNATURE = """
import tilelang, tilelang.language as T

rows, pitch = T.dynamic("rows"), T.dynamic("pitch")

@T.prim_func
def scale(
    X: T.StridedTensor((rows, 8), (pitch, 1), "float16"), Ids: T.Tensor((6,), "int32"), Mask: T.Tensor((64,), "bool"),
    factor: T.float32, Y: T.Tensor((rows, 8), "float16"),
):
    with T.Kernel(rows) as i:
        Y[i, 0] = X[i, 0]

tilelang.compile(scale, out_idx=[4], target="c")
"""


def real(path, **fields):
    return Request(load_script(path), mode=Mode.REAL, **fields)


def test_which_archs_a_gpu_runs():
    archs = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_90a", "sm_100", "sm_100a", "sm_100f", "sm_120"]

    def table(capability):
        gpu = Gpu("", capability)
        return [a for a in archs if gpu.runs_natively(a)], [a for a in archs if gpu.runs(a) > gpu.runs_natively(a)]

    assert table((8, 9)) == (["sm_80", "sm_86"], ["sm_75"])
    assert table((9, 0)) == (["sm_90", "sm_90a"], ["sm_75", "sm_80", "sm_86"])
    assert table((10, 3)) == (["sm_100", "sm_100f"], ["sm_75", "sm_80", "sm_86", "sm_90"])


def test_launches_are_real_and_recorded(write):
    script = write(f"{ON_CPU}for _ in range(3): assert torch.equal(kernel(ids, table), table[ids])")
    run = run_script(real(script))
    assert run.failure is None
    [launch] = run.launches
    assert (launch.kernel, launch.position.line, launch.arguments[0].value) == ("gather", LAST, (3, 1, 0, 5))


@pytest.mark.parametrize(
    ("check", "stage", "kind"),
    [
        ("torch.testing.assert_close(out, table[:4])", "run", "mismatch"),
        ("if (out - table[:4]).abs().max().item() > 0.1: sys.exit(3)", "run", "mismatch"),
        ("(lambda size: out.sum().item() + {}[size])(3)", "script", "exception"),
    ],
)
def test_a_failed_comparison_is_a_mismatch(write, check, stage, kind):
    failure = run_script(real(write(f"{ON_CPU}out = kernel(ids, table)\n{check}"))).failure
    assert (failure.stage, failure.type, failure.line) == (stage, kind, LAST + 1)
    assert failure.kernel == ("gather" if kind == "mismatch" else None)


def test_a_hang_ends_the_worker_on_the_line_of_the_launch(write):
    script = write(f"{ON_CPU}ids[2] = 7\nkernel(ids, table)")
    failure = run_script(real(script, launching=Launching(seconds=3))).failure
    assert (failure.stage, failure.type, failure.kernel, failure.line) == ("run", "timeout", "gather", LAST + 1)


def test_a_kernel_that_is_only_compiled_is_launched_with_the_recorded_indices(write):
    [recorded] = run_script(Request(load_script(write(f"{ON_CPU}kernel(ids, table)")))).launches
    request = real(write(ON_CPU), launching=Launching(seeded=True, recorded=(recorded,)))
    run = run_script(request)
    assert run.failure is None
    assert run.launches[0].arguments == recorded.arguments


def test_seeded_inputs_follow_the_signature(write):
    [visited] = run_script(Request(load_script(write(SIGNATURE)))).kernels

    def make(kernel):
        import torch

        from tiletools.core.devices.seeded_inputs import seeded_inputs
        from tiletools.core.model.kernel import Argument, Launch

        ids = Argument("Ids", "int32", (4,), (1,), (5, 6, 7, 8))
        launch = Launch("scale", 0, (ids, Argument("factor", "float32", value=0.5)), {"rows": 3, "pitch": 16}, None)
        plain, fitted = seeded_inputs(kernel), seeded_inputs(kernel, launch)
        assert (plain["X"].shape, plain["X"].stride(), plain["X"].dtype) == ((256, 8), (8, 1), torch.float16)
        assert (plain["Ids"].tolist(), set(plain["Mask"].tolist()), plain["factor"]) == ([0] * 6, {False, True}, 1)
        assert (fitted["X"].shape, fitted["X"].stride(), fitted["factor"]) == ((3, 8), (16, 1), 0.5)
        assert fitted["Ids"].tolist() == [5, 6, 7, 8, 5, 6]
        assert torch.equal(plain["X"], seeded_inputs(kernel)["X"])
        return list(plain)

    assert run_in_worker(make, visited.kernel).unwrap() == ["X", "Ids", "Mask", "factor"]


def test_a_quick_build_is_reused_and_keeps_the_users_lines(operators):
    def visit(kernel):
        from tiletools.core.cuda import toolchain
        from tiletools.core.devices.real.building import build_for_gpu

        toolchain.compile_cuda = None
        first = build_for_gpu(kernel, Launching(quick=True))
        toolchain.compile_quickly = None
        again = build_for_gpu(kernel, Launching(quick=True))
        with pytest.raises(RuntimeError, match="rms_norm: num_args should be"):
            again.adapter.executable()
        return first.binary, again.binary

    shared_workers().prepare(prepare_quick_builds)
    request = Request(load_script(operators / "rms_norm.py"), find_arch("sm_80"))
    first, again = run_script(request, visit).kernels[0].value
    assert first == again
    assert first.usage[0].registers > 0
    lines = {request.script.text.split("\n")[each.line - 1].strip() for each in first.ptx.positions if each}
    assert any(line.startswith("T.reduce_sum") for line in lines)


@pytest.mark.skipif(bool(present_gpu()), reason="needs a machine without a GPU")
def test_a_cuda_kernel_needs_a_gpu(write):
    with pytest.raises(ToolError, match="running spin needs an NVIDIA GPU"):
        run_script(real(write(SPINS)))


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["clipped_qkv", "token_shift"])
def test_a_wrong_result_on_a_gpu(bugs, name):
    if name == "token_shift" and present_gpu().capability != (9, 0):
        pytest.skip("known to go wrong on Hopper")
    run = run_script(real(bugs / f"{name}.py"))
    assert (run.failure.stage, run.failure.type) == ("run", "mismatch")
    assert "assert_close" in run.request.script.text.split("\n")[run.failure.line - 1]
    assert [launch.kernel for launch in run.launches] == [each.kernel.name for each in run.kernels][::-1]


@pytest.mark.gpu
def test_an_illegal_access_is_laid_to_its_launch(bugs):
    failure = run_script(real(bugs / "multimodal_embed.py", locate=False)).failure
    assert (failure.stage, failure.name, failure.kernel, failure.line) == ("run", "CudaError", "lookup", 82)
    assert failure.message.startswith("CUDA error: an illegal memory access was encountered")
    located = run_script(real(bugs / "multimodal_embed.py")).failure
    assert located.same_as(failure)
    assert located.line == 53


@pytest.mark.gpu
def test_a_hang_on_a_gpu_ends_only_its_worker(write, operators):
    failure = run_script(real(write(SPINS), launching=Launching(seconds=1))).failure
    assert (failure.stage, failure.type, failure.kernel, failure.line) == ("run", "timeout", "spin", 9)
    assert run_script(real(operators / "swiglu.py")).failure is None
