import ast

import pytest

from tiletools.core.compiler.alterations import changes_tilelang


@pytest.mark.parametrize(
    ("text", "changes"),
    [
        ("import tilelang\ntilelang.transform.Simplify = None", True),
        ("from tilelang import transform\ntransform.Simplify = None", True),
        ("import tilelang.cuda.pipeline as p\ndel p.x", True),
        ("from tilelang.cuda.op import TABLE as t\nt['gemm'] = 1", True),
        ("from tvm.x import passes\npasses.order.append(1)", True),
        ("import tilelang\nt = tilelang.transform\nt.LIMIT += 1", True),
        ("with mock.patch.object(tilelang.transform, 'X', 1):\n    pass", True),
        (
            "from tilelang import register_cuda_postproc\n@register_cuda_postproc\ndef f(code, target): ...",
            True,
        ),
        ("import tilelang.language as T\nx = T.alloc_shared(4)\nx[0] = 1\nT.clear(x)", False),
        ("def dispatch(patch_size):\n    self.register_buffer('w', 0)\n    self.sizes.append(patch_size)", False),
        ("import torch\ntorch.backends.cuda.matmul.allow_tf32 = False", False),
    ],
)
def test_what_changes_tilelang(text, changes):
    assert changes_tilelang(ast.parse(text)) is changes
