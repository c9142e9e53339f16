"""Whole reductions on a GPU: for what the simulator cannot judge, and for the flags that ask for one."""

import json

import pytest

from tiletools.autodd.judging.gpu import first_runs
from tiletools.core.cuda.present import present_gpu

HEAD = "import torch\nimport tilelang\nimport tilelang.language as T\n"

CLIP_ON_CPU = f"""{HEAD}
@T.prim_func
def clip(X: T.Tensor((1,)), Y: T.Tensor((1,))):
    with T.Kernel(1):
        value = X[0]
        if value:
            value = 1
        Y[0] = value

def reference(x):
    return torch.where(x != 0, torch.ones_like(x), torch.zeros_like(x))

x = torch.zeros(1)
torch.testing.assert_close(tilelang.compile(clip, out_idx=[1], target="c")(x), reference(x))
"""

# A stand-in for a miscompilation: the function is right or wrong by what the CUDA is compiled with.
MISCOMPILED = f"""{HEAD}
@T.prim_func
def scale(X: T.Tensor((128,)), Y: T.Tensor((128,))):
    with T.Kernel(1, prelude="__device__ float one() {{ return 1 + (%s); }}"):
        tile = T.alloc_shared((128,), "float32")
        T.copy(X, tile)
        for i in T.Parallel(128):
            Y[i] = T.abs(tile[i]) * T.call_extern("float32", "one")

def reference(x):
    return torch.where(x < 0, -x, x) * torch.ones_like(x)

x = torch.randn(128, device="cuda")
torch.testing.assert_close(tilelang.compile(scale, out_idx=[1])(x), reference(x), atol=1e-3, rtol=1e-3)
"""

OFF_THE_ROW = f"""{HEAD}
@T.prim_func
def shift(X: T.Tensor((2, 128)), Y: T.Tensor((128,))):
    with T.Kernel(1):
        for i in T.Parallel(128):
            Y[i] = T.abs(X[0, i + 64])

def reference(x):
    return torch.cat([x[0, 64:].abs(), torch.zeros(64, device=x.device, dtype=x.dtype)])

x = torch.randn(2, 128, device="cuda")
kernel = tilelang.compile(shift, out_idx=[1], pass_configs={{"tl.disable_safe_memory_legalize": True}})
torch.testing.assert_close(kernel(x), reference(x), atol=1e-3, rtol=1e-3)
"""

SPINS = f"""{HEAD}
@T.prim_func
def spin(Flag: T.Tensor((1,), "int32"), Y: T.Tensor((128,))):
    with T.Kernel(1):
        T.fill(Y, 3)
        while T.atomic_load(Flag[0], memory_order="acquire") == 0:
            T.sync_threads()

tilelang.compile(spin, out_idx=[1])(torch.zeros(1, dtype=torch.int32, device="cuda"))
"""

RACE = f"""{HEAD}
@T.prim_func
def reverse(Y: T.Tensor((128,)), Z: T.Tensor((128,))):
    with T.Kernel(1):
        tile = T.alloc_shared((128,), "float32")
        T.fill(Z, 3)
        T.copy(Y, tile)
        for i in T.Parallel(128):
            Y[i] = tile[127 - i]

kernel = tilelang.compile(reverse, pass_configs={{"tl.disable_thread_storage_sync": True}})
y, z = torch.zeros(128, device="cuda"), torch.zeros(128, device="cuda")
kernel(y, z)
print(y.sum().item(), z.sum().item())
"""


@pytest.fixture(autouse=True)
def few_measurements(request, monkeypatch):
    """A kernel for the CPU takes seconds to compile, and is wrong every time."""
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setattr(first_runs, "_STEADY_RUNS", 1)


@pytest.fixture
def reduced(tiletools, write, tmp_path):
    def reduced(text, *flags):
        done = tiletools("autodd", write(text), "-o", "small.py", "--json", *flags)
        assert done.returncode == 0, done.stderr
        result = json.loads(done.stdout)
        assert result["confirmed"], result["notes"]
        assert result["tokens_after"] < result["tokens_before"]
        return result, (tmp_path / "small.py").read_text()

    return reduced


def test_a_good_build_that_is_wrong_too_is_refused(tiletools, write):
    done = tiletools("autodd", write(CLIP_ON_CPU), "--good-config", "tirx.disable_vectorize=true")
    assert done.returncode == 1
    assert "the build with tirx.disable_vectorize=True gives no second opinion" in done.stderr


@pytest.mark.gpu
def test_a_good_arch_is_found(reduced):
    if present_gpu().capability < (9, 0):
        pytest.skip("needs a GPU that runs sm_80 as an older arch")
    result, text = reduced(MISCOMPILED % "__CUDA_ARCH__ > 800", "--check")
    assert result["notes"][0].startswith("second opinion: the build for sm_80")
    assert "call_extern" in text and "T.abs" not in text
    assert "alloc_shared" not in text or "T.copy" in text or "T.clear" in text
    assert [each["same"] for each in result["archs"]] == [True] * 3
    assert (result["archs"][0]["ran"], result["archs"][0]["reproducer"]) == (True, None)


@pytest.mark.gpu
def test_a_result_that_is_wrong_in_some_launches(reduced):
    if present_gpu().capability < (9, 0):
        pytest.skip("needs a GPU that runs sm_80 as an older arch")
    sometimes = "__CUDA_ARCH__ > 800 && threadIdx.x == 0 && clock64() / 64 % 3 == 0"
    result, text = reduced(MISCOMPILED % sometimes, "--good-arch", "sm_80", "--no-check")
    assert result["notes"][0].startswith("the failure came in")
    assert "for _ in range(" in text


@pytest.mark.gpu
def test_a_good_config_is_written_into_the_result(reduced):
    _, text = reduced(OFF_THE_ROW, "--good-config", "tl.disable_safe_memory_legalize=false", "--no-check")
    assert '"tl.disable_safe_memory_legalize": False' in text and "reference" not in text


@pytest.mark.gpu
def test_a_hang(reduced):
    result, text = reduced(SPINS, "--timeout", "20", "--no-check")
    assert result["failure"]["type"] == "timeout"
    assert "while" in text and "T.fill" not in text


@pytest.mark.gpu
def test_a_race(reduced):
    result, text = reduced(RACE, "--sanitize", "--no-check")
    assert result["failure"]["name"] == "racecheck"
    assert "alloc_shared" in text and "Z" not in text
