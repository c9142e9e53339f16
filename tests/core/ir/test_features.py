"""The table of features against the compiler, and the move to an arch that has them."""

import json

import pytest

from tiletools.core.compiler.lowering import lower
from tiletools.core.compiler.store import build_stored, prepare_quick_builds
from tiletools.core.cuda.present import present_gpu
from tiletools.core.ir.features import missing_feature
from tiletools.core.model.failure import Failed
from tiletools.core.model.request import Request
from tiletools.core.model.script import load_script
from tiletools.core.run import run_script
from tiletools.core.workers.runner import shared_workers

no_gpu = pytest.mark.skipif(present_gpu() is not None, reason="the GPU that is present chooses the arch")

KERNEL = """
import tilelang
import tilelang.language as T

@T.prim_func
def kernel(A: T.Tensor((128, 128), "{dtype}"), C: T.Tensor((128, 128), "float32")):
    with T.Kernel(2, threads=128{launch}):
        a = T.alloc_shared((128, 128), "{dtype}")
        c = T.alloc_fragment((128, 128), "float32")
        T.copy(A, a)
        T.copy(C, c)
        {body}
        T.copy(c, C)

tilelang.compile(kernel)
"""
TMA = "b = T.alloc_barrier(128); T.tma_copy(A, a, barrier=b); T.barrier_arrive(b); T.barrier_wait(b, 0); T.copy(a, c)"
TMEM = (
    "m = T.alloc_tmem((128, 128), 'float32'); b = T.alloc_barrier(1); "
    "T.tcgen05_gemm(a, a, m, transpose_B=True, mbar=b, clear_accum=True); T.mbarrier_wait_parity(b, 0); T.copy(m, c)"
)


def script(body, dtype="float16", launch=""):
    return KERNEL.format(body=body, dtype=dtype, launch=launch)


def builds(kernel):
    try:
        return bool(build_stored(kernel, lower(kernel).cuda, quick=True))
    except Failed:
        return False


@pytest.mark.parametrize(
    ("text", "lacking", "feature", "wanted"),
    [
        (script("T.gemm(a, a, c, transpose_B=True)", "float8_e4m3fn"), "sm_86", "an fp8 GEMM", "sm_89 or newer"),
        (script(TMA), "sm_89", "T.tma_copy", "sm_90a or newer"),
        (script("T.wgmma_gemm(a, a, c); T.wait_wgmma(0)"), "sm_100a", "T.wgmma_gemm", "sm_90a"),
        (script(TMEM), "sm_120a", "T.tcgen05_gemm", "sm_100a, sm_103a or sm_110a"),
        (script("T.pdl_sync()"), "sm_89", "T.pdl_sync", "sm_90a or newer"),
        (script("b = T.alloc_barrier(1); T.barrier_wait(b, 0)"), "sm_89", "T.alloc_barrier", "sm_90a or newer"),
        (script("T.cluster_sync()", launch=", cluster_dims=2"), "sm_89", "a cluster", "sm_90a or newer"),
    ],
    ids=["fp8", "tma", "wgmma", "tcgen05", "pdl", "barrier", "cluster"],
)
@pytest.mark.slow("wgmma", "tcgen05", "cluster", "pdl")
def test_a_kernel_builds_just_where_the_table_says(write, text, lacking, feature, wanted):
    def visit(kernel):
        without = kernel.for_arch(lacking)
        need = missing_feature(without)
        moved = kernel.for_arch(need.oldest)
        return need.feature, need.wanted, builds(without), missing_feature(moved), builds(moved)

    shared_workers().prepare(prepare_quick_builds)
    run = run_script(Request(load_script(write(text)), movable=False, strict=False), visit)
    assert run.kernels[0].value == (feature, wanted, False, None, True), run.failure


@no_gpu
@pytest.mark.parametrize("command", ["compile-only", "trace"])
def test_with_no_arch_named_a_command_moves(tiletools, write, command):
    text = script("T.gemm(a, a, c)").replace("def kernel", "def plain").replace("(kernel)", "(plain)") + script(TMA)
    done = tiletools(command, write(text), "--json")
    kernels = [(each["name"], each["arch"]) for each in json.loads(done.stdout)["kernels"]]
    assert (done.returncode, kernels) == (0, [("plain", "sm_90a"), ("kernel", "sm_90a")])
    assert "script.py needs sm_90a or newer: T.tma_copy, line 26" in done.stderr


@pytest.mark.parametrize("body", [TMA, "T.fence_proxy_async()"], ids=["a pass fails", "only nvcc would"])
def test_for_a_named_arch_it_is_a_failure_on_the_features_line(tiletools, write, body):
    done = tiletools("compile-only", write(script(body)), "--arch", "sm_80", "--json")
    failure = json.loads(done.stdout)["failure"]
    assert (done.returncode, failure["line"], "sm_90a" in failure["needs"]["archs"]) == (1, 11, True)


@no_gpu
@pytest.mark.parametrize(
    ("test", "arch"),
    [
        ("assert major >= 9", "sm_90a"),
        ("if (major, minor) != (12, 0): raise RuntimeError('wrong GPU')", "sm_120a"),
        ("if major < 10: raise SystemExit", "sm_100a"),
        ("if major < 9: print(typo)", None),
        ("assert major > 99", None),
    ],
)
def test_a_script_that_refuses_the_card_is_given_one_that_it_takes(tiletools, write, test, arch):
    text = f"import torch\nmajor, minor = torch.cuda.get_device_capability()\n{test}\n{script('pass')}"
    result = json.loads(tiletools("compile-only", write(text), "--list", "--json").stdout)
    assert [each["arch"] for each in result["kernels"]] == [arch] * bool(arch)
    assert (result["failure"] or {}).get("line") == (None if arch else 3)


OWN_PTX = """
import tilelang, tilelang.language as T

SOURCE = '''
__device__ unsigned squared(unsigned pair) {
#if %s
  asm("mul.bf16x2 %%0, %%0, %%0;" : "+r"(pair));
#endif
  return pair;
}
'''

@T.prim_func
def kernel(A: T.Tensor((1,), "uint32")):
    with T.Kernel(1, threads=1, prelude=SOURCE):
        A[0] = T.call_extern("uint32", "squared", A[0])

tilelang.compile(kernel)
"""


@no_gpu
@pytest.mark.parametrize(("condition", "on_ampere"), [("1", "needs"), ("__CUDA_ARCH__ >= 900", "ok")])
def test_ptx_in_the_kernels_own_source_needs_what_ptxas_says(tiletools, write, condition, on_ampere):
    result = json.loads(tiletools("report", write(OWN_PTX % condition), "--no-run", "--json").stdout)
    assert (result["failure"], result["archs"]) == (None, {"sm_80": on_ampere, "sm_90a": "ok", "sm_100a": "ok"})


def test_its_own_ptx_is_a_failure_on_an_arch_that_was_named(tiletools, write):
    done = tiletools("check", write(OWN_PTX % "1"), "--arch", "sm_80", "--no-run", "--json")
    needs = json.loads(done.stdout)["failure"]["needs"]
    assert (done.returncode, needs["feature"], needs["archs"][0]) == (1, "the PTX instruction mul.bf16x2", "sm_90")
