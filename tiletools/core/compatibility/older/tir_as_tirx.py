"""`tvm.tir` under the names of `tvm.tirx`, which has replaced it.

One difference stays: a `Bind`, an `AllocBuffer`, a `DeclBuffer` and an `AssertStmt` hold what follows them as a `body`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tiletools.core.compatibility import ties

_tir = ties.tir.resolve()
_OLD_NAMES = {"SBlock": "Block", "SBlockRealize": "BlockRealize", "Bind": "LetStmt", "AllocBuffer": "Allocate"}


def __getattr__(name: str) -> Any:
    return getattr(_tir, _OLD_NAMES.get(name, name))


def ir_transform(root: Any, before: Any, after: Any, kinds: Sequence[str]) -> Any:
    names = (each.removeprefix("tirx.") for each in kinds)
    return _tir.stmt_functor.ir_transform(root, before, after, [f"tir.{_OLD_NAMES.get(e, e)}" for e in names])


def _allocated(node: Any) -> Any:
    data = node.buffer_var
    return _tir.decl_buffer(node.extents, node.dtype, data.name, data, scope=data.type_annotation.storage_scope)


for _new, _old in _OLD_NAMES.items():
    getattr(_tir, _old).__name__ = _new
_tir.Allocate.buffer = property(_allocated)
