"""Reading the expressions of the IR."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.nodes import Expr, Node
from tiletools.core.compatibility.ties import tirx

# The fields that hold a node's own expressions. Any other node with operands calls them `a` and `b`.
_FIELDS = {
    "Var": (),
    "IntImm": (),
    "Call": ("args",),
    "Cast": ("value",),
    "Broadcast": ("value",),
    "Ramp": ("base", "stride"),
    "Select": ("condition", "true_value", "false_value"),
    "Shuffle": ("vectors", "indices"),
    "Let": ("value", "body"),
    "BufferLoad": ("indices",),
    "BufferStore": ("value", "indices"),
    "Bind": ("value",),
    "Evaluate": ("value",),
    "IfThenElse": ("condition",),
    "While": ("condition",),
    "AssertStmt": ("condition",),
    "For": ("min", "extent"),
}


def operands(node: Node | None) -> list[Expr]:
    """The expressions directly inside an expression or a statement. A statement's body is not among them."""
    found = []
    for field in _FIELDS.get(type(node).__name__, ("a", "b")):
        value = getattr(node, field, None)
        if value is not None:
            found += list(value) if field in ("args", "indices", "vectors") else [value]
    return found


def subexpressions(node: Node) -> Iterator[Any]:
    """A node, then its operands and theirs."""
    stack = [node]
    while stack:
        yield (node := stack.pop())
        stack += reversed(operands(node))


def as_region(argument: Expr) -> Expr:
    """An older frontend gives some tile operations a load with ranges, where a newer one gives a region."""
    if type(argument).__name__ != "BufferLoad":
        return argument
    corner = [each.base if type(each).__name__ == "Ramp" and each.stride == 1 else each for each in argument.indices]
    extents = [each.dtype.lanes for each in argument.indices]
    return tirx.call_intrin(
        "handle", ties.Op.get("tl.tileop.region"), tirx.BufferLoad(argument.buffer, corner), 3, *extents
    )


def operator_name(node: Any) -> str:
    """The last word of what a call calls (`gemm` for `tl.tileop.gemm`). It is empty for any other node."""
    return getattr(node.op, "name", "").rpartition(".")[2] if type(node).__name__ == "Call" else ""
