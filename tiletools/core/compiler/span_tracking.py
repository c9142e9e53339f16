"""Follows statements through the passes of a release in which those drop their spans."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Sequence

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.nodes import Module, Span, Stmt
from tiletools.core.compatibility.ties import tirx
from tiletools.core.ir.statements import children, span_of

TILE_LOWERING = "LowerTileOp"
_MARKER = "tiletools.line"

Look = tuple[str, frozenset[str]]  # an operation's name and its buffers


def spans_after_tile_lowering(module: Module) -> list[tuple[str, Span | None]]:
    """The kind and the line of each statement that the pass will give, in program order, without the sequences.

    It is run on a copy, in which each tile operation and parallel loop stands inside a marker.
    """
    spans: list[Span | None] = []

    def marked(node: Stmt) -> Stmt | None:
        if node.kind != tirx.ForKind.PARALLEL if isinstance(node, tirx.For) else "tileop" not in _called(node):
            return None
        spans.append(span_of(node))
        return tirx.AttrStmt(0, _MARKER, len(spans) - 1, node)

    def lines(node: Stmt, span: Span | None) -> Iterator[tuple[str, Span | None]]:
        if getattr(node, "attr_key", None) == _MARKER:
            span = spans[int(node.value)]
        elif (kind := type(node).__name__) != "SeqStmt":
            yield kind, span
        for child in children(node):
            yield from lines(child, span)

    functions = {
        name: func.with_body(ties.ir_transform(func.body, marked, None, ["tirx.For", "tirx.Evaluate"]))
        for name, func in module.functions.items()
    }
    context = ties.PassContext.current()
    try:
        with ties.PassContext(opt_level=context.opt_level, config=dict(context.config)):
            lowered = getattr(ties.transforms, TILE_LOWERING)()(ties.IRModule(functions, attrs=module.attrs))
    except Exception:  # the real run is about to raise it
        return []
    return [each for func in lowered.functions.values() for each in lines(func.body, None)]


def _called(statement: Stmt) -> str:
    return str(getattr(getattr(statement.value, "op", None), "name", ""))


def forerunners(old: Sequence[Look], new: Sequence[Look]) -> Iterator[tuple[int, int]]:
    """Pairs of indices: an operation from before a pass, and one that has come of it."""
    for kind, start, end, first, last in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if end - start == last - first:
            yield from zip(range(start, end), range(first, last), strict=True)
        elif kind == "replace":
            for at in range(first, last):
                likeness = [(len(old[e][1] & new[at][1]), -len(old[e][1] ^ new[at][1]), -e) for e in range(start, end)]
                if (best := max(likeness))[0]:
                    yield -best[2], at
