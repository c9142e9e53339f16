"""A copy of a PrimFunc or an IRModule with other annotated layouts, for asking the compiler what it would do."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.nodes import LayoutMap, Stmt, Var
from tiletools.core.compatibility.ties import IRModule, tirx
from tiletools.core.ir.statements import span_of


def with_layouts(root: Any, layouts: Mapping[Var, LayoutMap | None]) -> Any:
    """As if `T.annotate_layout` gave these layouts to the buffers with these pointers. None takes a layout away."""

    def annotate(block: Stmt) -> Stmt | None:
        given = dict(block.annotations.get("layout_map", {}))
        here = {*given, *(buffer.data for buffer in block.alloc_buffers)}
        if not here & layouts.keys():
            return None
        merged = {data: layout for data in here if (layout := layouts.get(data, given.get(data))) is not None}
        kept = (block.iter_vars, block.reads, block.writes, block.name_hint, block.body, block.init)
        annotations = {**block.annotations, "layout_map": merged}
        return tirx.SBlock(*kept, block.alloc_buffers, block.match_buffers, annotations, span_of(block))

    if isinstance(root, IRModule.resolve()):
        return IRModule({name: with_layouts(func, layouts) for name, func in root.functions.items()}, attrs=root.attrs)
    return root.with_body(ties.ir_transform(root.body, None, annotate, ["tirx.SBlock"]), span_of(root))
