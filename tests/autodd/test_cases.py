"""The failing scripts of fixtures/bugs, from start to end."""

import pytest

from tiletools.autodd import reduce
from tiletools.autodd.source.size import size_of

# The most tokens that the result may have, and a budget of candidates.
EXPECTED = {
    "swiglu_mlp": (97, 70),
    "expert_remap": (62, 40),
    "fp8_gated_state": (70, 55),
    "varlen_offsets": (66, 25),
    "test_head_norm": (77, 120),
    "moe_router": (83, 65),
    "partial_rotary": (64, 40),
    "eager_lm_head": (30, 90),
    "logit_penalties": (30, 90),
    "window_attention": (103, 130),
    "tuned_lora_linear": (103, 90),
    "paged_kv_gather": (71, 55),
}


@pytest.mark.slow("window_attention", "tuned_lora", "paged_kv", "expert_remap", "swiglu")
def test_it_reduces_to_its_minimum_within_its_budget(compile_case, bugs):
    name = compile_case["name"]
    # One case finds its failure by itself; telling the others spares the suite their earlier kernels' nvcc checks.
    text = None if name == "varlen_offsets" else compile_case["err_msg"]
    result = reduce(compile_case["path"], arch=compile_case["arch"], err_msg=text, check=False)
    tokens, budget = EXPECTED[name]
    assert (result.confirmed, result.notes) == (True, ())
    assert (result.failure.stage, result.failure.pass_name) == (compile_case["stage"], compile_case["pass"])
    assert result.tokens_after <= tokens <= 1.25 * size_of((bugs / "minima" / f"{name}.py").read_text()).tokens
    assert result.candidates <= budget
    assert not any(word in result.text for word in ("torch", "argparse", "pytest", "autotune", "router_kernels"))


def test_the_command_writes_a_file_that_plain_python_fails_on(tiletools, python, bugs, tmp_path):
    done = tiletools("autodd", bugs / "minima" / "expert_remap.py", "-o", "minimized.py", "--check")
    assert done.returncode == 0
    assert "expert_remap.py:8: error: Cannot convert type int16x16" in done.stderr
    assert "sm_80: compiles, as the script does.\nsm_90a: compiles, as the script does.\nsm_100a: fails" in done.stdout
    assert (tmp_path / "minimized.py").read_text() == (
        "import tilelang\nimport tilelang.language as T\n\n\n@T.prim_func\n"
        'def f(A: T.Tensor((2048,), "int16")):\n    with T.Kernel(1):\n        T.clear(A)\n\n\n'
        'tilelang.compile(f, target={"kind": "cuda", "arch": "sm_100a"})\n'
    )
    assert "InternalError: Cannot convert type int16x16" in python("minimized.py").stderr


FACTORY = """
import argparse
import torch
import tilelang
import tilelang.language as T

@tilelang.jit(out_idx=[1])
def make(n, dtype):
    @T.prim_func
    def scale(A: T.Tensor((n,), dtype), B: T.Tensor((n,), dtype)):
        with T.Kernel(T.dynamic("blocks"), threads=64):
            for i in T.Parallel(n):
                B[i] = A[i] * 2  # autodd: freeze
    return scale

parser = argparse.ArgumentParser()
parser.add_argument("--n", type=int, required=True)
x = torch.ones(parser.parse_args().n, device="cuda")
torch.testing.assert_close(make(len(x), "float32")(x), 2 * x)
"""


def test_a_kernel_that_cannot_be_taken_out_is_reduced_in_place(write):
    result = reduce(write(FACTORY), args=["--n", "256"], arch="sm_89", check=False)
    assert result.confirmed
    assert "B[i] = A[i] * 2  # autodd: freeze" in result.text
    assert '"arch": "sm_89"' in result.text
    assert not any(word in result.text for word in ("torch", "argparse", "argv", "()\n"))


def test_an_earlier_kernels_failure_in_nvcc_comes_before_a_later_one_in_a_pass(write, bugs):
    first, second = ((bugs / "minima" / f"{name}.py").read_text() for name in ("varlen_offsets", "swiglu_mlp"))
    seen = []

    def stop(progress):
        seen.append(progress.failure.stage)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        reduce(write(first + second), on_progress=stop)
    assert seen == ["nvcc"]


def test_an_error_that_nvrtc_does_not_have_is_reduced_with_nvcc(write):
    script = """
        import tilelang
        import tilelang.language as T

        @T.prim_func
        def clash(Y: T.Tensor((1,))):
            with T.Kernel(1, prelude="constexpr float gamma = 2;"):
                Y[0] = 0

        tilelang.compile(clash, target={"kind": "cuda", "arch": "sm_80"})
        print("built")
    """
    result = reduce(write(script), check=False)
    assert (result.confirmed, "gamma" in result.text, "print" in result.text) == (True, True, False), result.notes


def test_what_the_script_does_to_tilelang_stays_though_the_kernel_is_the_same_without_it(write):
    change = "from tilelang import transform\ntransform.LayoutInference = None"
    kernel = "@T.prim_func\ndef f():\n    with T.Kernel(1):\n        pass\n"
    call = "tilelang.compile(f, target={'kind': 'cuda', 'arch': 'sm_80'})"
    result = reduce(write(f"import tilelang\nimport tilelang.language as T\n{change}\n{kernel}{call}"), check=False)
    assert (result.confirmed, result.notes, change.split("\n")[1] in result.text) == (True, (), True)
