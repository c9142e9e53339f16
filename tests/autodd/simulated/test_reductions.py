"""Whole reductions of what the simulator finds. A GPU, if there is one, only confirms them."""

import json

import pytest

from tiletools.autodd.judging.gpu import first_runs
from tiletools.core.cuda.present import present_gpu

HEAD = "import torch\nimport tilelang\nimport tilelang.language as T\n"

WRONG_FORMULA = f"""{HEAD}
ROWS = 512

@T.prim_func
def halve(X: T.Tensor((ROWS,)), Y: T.Tensor((ROWS,))):
    with T.Kernel(ROWS // 128) as b:
        for i in T.Parallel(128):
            Y[b * 128 + i] = T.max(X[b * 128 + i], 0) * 0.25

warm_up = torch.randn(7, device="cuda")
x = torch.randn(ROWS, device="cuda")
print("checking")
torch.testing.assert_close(tilelang.compile(halve, out_idx=[1])(x), x.relu() * 0.5, atol=1e-3, rtol=1e-3)
"""

STRAY_INDEX = f"""{HEAD}
@T.prim_func
def gather(Ids: T.Tensor((4,), "int32"), Table: T.Tensor((64, 1024)), Y: T.Tensor((4,))):
    with T.Kernel(4) as i:
        Y[i] = T.exp(Table[Ids[i], 0])

kernel = tilelang.compile(gather, out_idx=[2], pass_configs={{"tl.disable_safe_memory_legalize": True}})
ids = torch.tensor([3, 1, 500000, 0], dtype=torch.int32, device="cuda")
table = torch.randn(64, 1024, device="cuda")
torch.testing.assert_close(kernel(ids, table), table[ids.clamp_max(63).long(), 0].exp(), atol=1e-3, rtol=1e-3)
"""

CLIP = f"""{HEAD}
@T.prim_func
def clip(X: T.Tensor((8,)), Y: T.Tensor((8,))):
    with T.Kernel(1):
        for i in T.Parallel(8):
            value = X[i] * 3
            if value > 1.0:
                value = 1.0
            Y[i] = value

def reference(x):
    return (3 * x).clamp_max(1)

x = torch.randn(8, device="cuda")
torch.testing.assert_close(tilelang.compile(clip, out_idx=[1])(x), reference(x))
"""


@pytest.fixture(params=[False, pytest.param(True, marks=pytest.mark.gpu)])
def reduced(tiletools, write, tmp_path, request, monkeypatch):
    if not (is_confirmed := request.param) and present_gpu():
        pytest.skip("a GPU would confirm it")
    # Also where a GPU could be the judge, the simulator is.
    monkeypatch.setattr(first_runs, "place_for", lambda dry, workers: workers)

    def reduced(text, *flags, always_shows=True):
        done = tiletools("autodd", write(text), "-o", "small.py", "--json", *flags)
        assert done.returncode == 0, done.stderr
        result = json.loads(done.stdout)
        assert result["simulated"]
        assert result["confirmed"] == is_confirmed or (is_confirmed and not always_shows), result["notes"]
        assert result["tokens_after"] <= 220
        return result, (tmp_path / "small.py").read_text()

    return reduced


def test_a_fault_of_the_frontend_loses_its_reference_and_keeps_the_text_that_was_asked_for(reduced):
    result, text = reduced(CLIP, "--no-check", "--err-msg", "not close")
    assert all(part in text for part in ("value = 1.0", '"not close"')) and "reference" not in text
    assert [result["failure"][key] for key in ("pass", "blame", "line")] == ["frontend", "compiler", 11]


@pytest.mark.slow
def test_a_users_wrong_formula_is_kept(reduced):
    result, text = reduced(WRONG_FORMULA, "--no-check")
    assert "arithmetic and the reference are kept" in result["notes"][0]
    assert all(part in text for part in ("T.max(", "0.25", "x.relu() * 0.5", "atol=0.001"))
    assert not any(part in text for part in ("512", "print", "randn(7"))


def test_an_illegal_access_keeps_its_index(reduced):
    result, text = reduced(STRAY_INDEX, "--no-check", always_shows=False)
    assert (result["failure"]["name"], result["failure"]["line"]) == ("out_of_bounds", 8)
    assert "Table[Ids" in text and "500000" in text and "T.exp" not in text
