"""The interpreter gives the answer that a kernel's source says, or tells why there is none."""

import tempfile
import textwrap
from pathlib import Path

import pytest

from tiletools.core.model.kernel import Call, Definition
from tiletools.core.workers.runner import run_in_worker

RIGHT = {
    "a variable that is rebound in a branch": (
        """
        for i, j in T.Parallel(4, 8):
            value = X[i, j]
            if 0 < value < 1:
                value = 1.0
            elif not value > -1 or j == 3:
                value -= 2
            Y[i, j] = value
        """,
        "torch.where((0 < X) & (X < 1), 1, torch.where((X <= -1) | (torch.arange(8) == 3), X - 2, X))",
    ),
    "tiles, a product and a reduction": (
        """
        a = T.alloc_shared((4, 4), "float32")
        c = T.alloc_fragment((4, 4), "float32")
        top = T.alloc_fragment((4,), "float32")
        T.use_swizzle(10)
        T.clear(c)
        for k in T.Pipelined(2, num_stages=2):
            T.copy(X[0, k * 4], a)
            T.gemm(a, a, c, transpose_B=True)
        T.reduce_max(c, top, dim=1)
        T.copy(c, Y[:, 0:4])
        T.copy(top, Y[0, 4:8])
        """,
        "torch.cat([X @ X.T, torch.cat([(X @ X.T).amax(1)[None], torch.zeros(3, 4)])], 1)",
    ),
    "a conditional expression reads only for its own lanes": (
        """
        for j in T.Parallel(8):
            Y[0, j] = T.if_then_else(j > 0, X[0, j - 1], 0)
        """,
        "torch.nn.functional.pad(X[:1, :7], (1, 0, 0, 3))",
    ),
    "a variable, a cast and a running sum": (
        """
        total = T.alloc_var("float32", init=0)
        for j in T.serial(8):
            total += X[1, j].astype("int32")
        s = T.alloc_shared((8,), "float32")
        T.fill(s, total)
        T.cumsum(s, reverse=True)
        T.copy(s, Y[0, :])
        """,
        "torch.nn.functional.pad((X[1].int().sum() * torch.arange(8.0, 0, -1))[None], (0, 0, 0, 3))",
    ),
}
WRONG = {
    "s is read before it is written": "s = T.alloc_shared((4, 8), 'float32')\nT.copy(X[0, :], s[0, :])\nT.copy(s, Y)",
    "X is indexed out of range": "for j in T.Parallel(8):\n    Y[0, j] = X[0, j + 1]",
    "threads race for Y": "for i, j in T.Parallel(4, 8):\n    Y[0, j] = X[i, j]",
    "threads race for s": "s = T.alloc_shared((4, 8), 'float32')\nT.copy(X, s)\n"
    "for j in T.Parallel(7):\n    s[0, j] = s[0, j + 1]",
    "threads race for t": "t = T.alloc_shared((1,), 'float32')\nT.clear(t)\nt[0] = t[0] + 1",
    "blocks race for Y": "T.copy(X[block, :], Y[0, :])",
    "Y gets a tile of another shape": "T.copy(X[0:2, :], Y)",
    "T.atomic_add is unknown": "T.atomic_add(Y[0, 0], 1)",
    "the kernel takes too long": "while X[0, 0] < 99:\n    pass",
}


def _outcomes(cases):
    import torch

    from tiletools.core.simulator.python_text import NoOpinion, interpret_definition

    X = torch.randn(4, 8, generator=torch.Generator().manual_seed(0)) * 2
    found = {}
    for name, (body, reference) in cases.items():
        head = "import tilelang.language as T\n"
        head += f"def f(X, Y):\n    with T.Kernel({2 if 'block' in body else 1}) as block:\n"
        path = Path(tempfile.mkdtemp(), "kernel.py")
        path.write_text(head + textwrap.indent(textwrap.dedent(body), " " * 8))
        exec(compile(path.read_text(), path, "exec"), names := {})
        arguments = {"X": X, "Y": torch.zeros(4, 8)}
        try:
            definition = Definition(names["f"], {}, Call("f", {}, None))
            Y = interpret_definition(definition, arguments, ["Y"], {}, guarded=False, seconds=0.3)["Y"]
            found[name] = torch.allclose(Y, eval(reference, {"torch": torch, "X": X}), atol=1e-5)
        except NoOpinion as error:
            found[name] = str(error)
    return found


@pytest.fixture(scope="module")
def outcomes():
    return run_in_worker(_outcomes, {**RIGHT, **{name: (body, "X") for name, body in WRONG.items()}}).unwrap()


@pytest.mark.parametrize("name", RIGHT)
def test_it_agrees_with_torch(outcomes, name):
    assert outcomes[name] is True


@pytest.mark.parametrize("reason", WRONG)
def test_it_says_why_it_has_no_answer(outcomes, reason):
    assert outcomes[reason] == reason
