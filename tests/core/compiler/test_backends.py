import pytest

from tiletools.core.compiler.arch_limits import exceeded_limit
from tiletools.core.compiler.backends import build_as_tilelang
from tiletools.core.compiler.lowering import lower
from tiletools.core.compiler.store import prepare_quick_builds
from tiletools.core.cuda import toolchain
from tiletools.core.model.arch import find_arch
from tiletools.core.model.failure import Failed, Stage
from tiletools.core.model.request import Request
from tiletools.core.model.script import load_script
from tiletools.core.run import run_script
from tiletools.core.workers.runner import shared_workers

MAKE = """
    import tilelang, tilelang.language as T

    def make(block=64, prelude=None):
        @T.prim_func
        def twice(A: T.Tensor((256,), "float32"), B: T.Tensor((256,), "float32")):
            with T.Kernel(256 // block, threads=block, prelude=prelude) as b:
                for i in T.Parallel(block):
                    B[b * block + i] = A[b * block + i] * 2
        return twice
"""


def build(kernel):
    return build_as_tilelang(kernel, lower(kernel, host=True), quick=True)


def built(path, visit=build):
    shared_workers().prepare(prepare_quick_builds)
    run = run_script(Request(load_script(path), find_arch("sm_80"), keep_going=True, locate=False), visit)
    assert run.ending.failure is None, run.output
    return run.kernels


def test_cuda_that_nvcc_has_refused_is_not_given_to_it_again(write):
    def messages(kernel):
        with pytest.raises(Failed) as first:
            build(kernel)
        toolchain.compile_cuda = toolchain.compile_quickly = None
        with pytest.raises(Failed) as second:
            build(kernel)
        return first.value.failure.message, second.value.failure.message

    [visited] = built(write(f"{MAKE}\n    tilelang.compile(make(prelude='int once = refused;'))"), messages)
    assert visited.value[0] == visited.value[1] and '"refused" is undefined' in visited.value[0]


def test_the_cython_backend_fails_where_its_wrapper_does(verdicts):
    [visited] = built(verdicts / "complex_magnitude.py")
    assert visited.failure.stage is Stage.CODEGEN
    assert "has 2 parameters, but 1 arguments" in visited.failure.message


def test_a_kernel_that_builds_can_still_exceed_its_arch(verdicts):
    def visit(kernel):
        lowered = lower(kernel, host=True)
        return exceeded_limit(kernel, lowered, build_as_tilelang(kernel, lowered, quick=True).usage)

    [visited] = built(verdicts / "latent_query_grad.py", visit)
    assert (visited.value.line, "shared memory" in visited.value.message) == (17, True)


def test_each_kernel_gets_its_own_compiler_and_flags(write):
    script = r"""
    import os

    needs_nvcc = "#ifdef __CUDACC_RTC__\n#error no nvcc\n#endif\n#ifndef FLAG\n#error no flag\n#endif\n"
    flags = {"tl.device_compile_flags": ["-DFLAG"]}
    tilelang.compile(make(prelude=needs_nvcc), pass_configs={**flags, "tl.cuda_compiler": "nvrtc"})
    tilelang.compile(make(), pass_configs={"tl.cuda_compiler": "clang"})
    tilelang.compile(make(prelude=needs_nvcc), execution_backend="cython", compile_flags=["-DFLAG"])
    tilelang.compile(make(prelude=needs_nvcc), execution_backend="cython", pass_configs=flags)
    os.environ["TILELANG_EXECUTION_BACKEND"] = "nvrtc"
    tilelang.compile(make(prelude=needs_nvcc), compile_flags=["-DFLAG"])
    tilelang.compile(make())
    """
    kernels = built(write(MAKE + script))
    words = ["no nvcc", "Unsupported CUDA compiler 'clang'", None, "no flag", "no nvcc", None]
    for each, word in zip(kernels, words, strict=True):
        assert word in each.failure.message if word else each.value.usage[0].name == "twice_kernel"
    assert kernels[-1].kernel.backend == "nvrtc"


def test_the_default_backends_host_code_is_compiled(write):
    script = write("""
        import tilelang, tilelang.language as T

        @T.prim_func
        def fill(A: T.Tensor((32,), "float32"), TVMFFIAny: T.int32):
            with T.Kernel(1, threads=32):
                A[T.get_thread_binding()] = TVMFFIAny

        tilelang.compile(fill)
    """)
    [visited] = built(script)
    assert visited.failure.message.startswith("the host code does not compile")


def test_a_kernel_for_other_hardware_says_so(write):
    script = """
    for target in ({"kind": "hip", "mcpu": "gfx942"}, "metal", "cutedsl", "c"):
        tilelang.compile(make(), target=target)
    """
    found = [
        (each.kernel.other_target, bool(each.value.unbuilt), each.value.cubin) for each in built(write(MAKE + script))
    ]
    assert found == [("hip gfx942", True, b""), ("metal", True, b""), ("cutedsl sm_80", True, b""), ("c", False, b"")]


def test_the_configs_of_a_group_are_built_as_one_file(write):
    script = """
    from tilelang.autotuner import AutoTuner

    helper = "__device__ int helper() { return 1; }"
    blocks_and_preludes = [(32, None), (64, None), (128, helper), (256, helper), (16, helper)]
    configs = [{"block": block, "prelude": prelude} for block, prelude in blocks_and_preludes]
    AutoTuner.from_kernel(make, configs).set_compile_args(out_idx=[1]).run(enable_grouped_compile=True)
    """
    kernels = built(write(MAKE + script))
    assert [each.kernel.call.config["block"] for each in kernels] == ["32", "64", "128", "256", "16"]
    assert [bool(each.failure and "already been defined" in each.failure.message) for each in kernels] == [
        0,
        0,
        1,
        1,
        0,
    ]
    assert [[usage.name for usage in each.value.usage] for each in kernels if each.value] == [["twice_kernel"]] * 3


def test_an_observer_that_trips_over_the_ir_is_no_failure_of_the_kernels(operators):
    from tiletools.core.compiler.passes import PassObserver
    from tiletools.core.errors import ToolError

    class Outdated(PassObserver):
        def after(self, module, run):
            return module.a_field_that_has_gone

    with pytest.raises(ToolError, match="a bug in tiletools"):
        run_script(Request(load_script(operators / "softmax.py")), lambda kernel: lower(kernel, [Outdated()]))
