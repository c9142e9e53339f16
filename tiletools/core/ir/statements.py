"""The IR walker: statements in program order, each with its parents and the user's line."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tiletools.core.compatibility.nodes import Buffer, Node, PrimFunc, Span, Stmt
from tiletools.core.compatibility.ties import get_stmt_span, post_order_visit
from tiletools.core.model.position import Position, user_position

OPERATIONS = ("Evaluate", "BufferStore")  # the kinds of statement that do a kernel's work
_LEAVES = frozenset(OPERATIONS)
_HEADS = ("Bind", "AllocBuffer", "DeclBuffer", "AssertStmt")
_CHILD_FIELDS = {"IfThenElse": ("then_case", "else_case"), "SBlockRealize": ("block",), "SBlock": ("init", "body")}


@dataclass(frozen=True)
class Statement:
    """A statement of the IR, and where it stands."""

    node: Node
    parents: tuple[Stmt, ...]  # the enclosing statements, outermost first
    position: Position | None


def walk(root: Any) -> Iterator[Statement]:
    """Each statement of an IRModule, a PrimFunc or a statement: a parent, then its children in program order.

    A statement whose span is missing, or is not in a user's file, has the position of its parent.
    """
    if hasattr(root, "functions"):
        for func in root.functions.values():
            yield from walk(func)
        return
    stack: list[tuple[Stmt, tuple[Stmt, ...], Position | None]]
    stack = [(root.body, (), position_of(root)) if hasattr(root, "buffer_map") else (root, (), None)]
    while stack:
        node, parents, inherited = stack.pop()
        position = position_of(node) or inherited
        yield Statement(node, parents, position)
        inner = (*parents, node)
        stack.extend((child, inner, position) for child in reversed(children(node)))


def children(stmt: Stmt) -> Sequence[Stmt]:
    """The statements directly inside a statement, in program order."""
    kind = type(stmt).__name__
    if kind in _LEAVES:
        return ()
    if kind == "SeqStmt":
        return list(stmt.seq)
    fields = (getattr(stmt, field, None) for field in _CHILD_FIELDS.get(kind, ("body",)))
    return [child for child in fields if child is not None]


def holds_the_rest(stmt: Stmt) -> bool:
    """Whether a statement has those that follow it as its body, as a binding or a declaration has in an older IR."""
    return type(stmt).__name__ in _HEADS and hasattr(stmt, "body")


def in_sequence(stmt: Stmt) -> Iterator[Stmt]:
    """The statements that run one after the other, where that is what a statement stands for. Else itself."""
    if (is_sequence := type(stmt).__name__ == "SeqStmt") or holds_the_rest(stmt):
        yield from () if is_sequence else (stmt,)
        for child in children(stmt):
            yield from in_sequence(child)
    else:
        yield stmt


def is_launch(stmt: Stmt) -> bool:
    """Whether a statement opens an axis of the grid or of a block."""
    return getattr(stmt, "thread_binding", None) is not None or getattr(stmt, "attr_key", None) == "thread_extent"


def position_of(node: Node | Buffer | PrimFunc) -> Position | None:
    """The user's line in the span of a statement, a buffer or a PrimFunc itself."""
    span = span_of(node)
    return None if span is None or span.source_name is None else user_position(str(span.source_name.name), span.line)


def span_of(node: Any) -> Span | None:
    """The span of a statement, a buffer or a PrimFunc, or None."""
    try:
        return node.span
    except AttributeError:  # some kinds of statement do not show the field to Python
        return get_stmt_span(node)


def launch_position(func: PrimFunc) -> Position | None:
    """The line of the first `T.Kernel` of a PrimFunc from the frontend."""
    return next((each.position for each in walk(func) if is_launch(each.node)), None)


def buffers_of(func: PrimFunc) -> list[Buffer]:
    """The buffers that a PrimFunc from the frontend takes or allocates, in order."""
    allocated = (buffer for statement in walk(func) for buffer in getattr(statement.node, "alloc_buffers", ()))
    return [*(func.buffer_map[param] for param in func.params if param in func.buffer_map), *allocated]


def parameter_names(func: PrimFunc) -> list[str]:
    """The names of a PrimFunc's parameters, in order. A tensor has its buffer's."""
    return [str(func.buffer_map.get(param, param).name) for param in func.params]


def declared_names(func: PrimFunc) -> set[str]:
    """The names of a PrimFunc, its buffers and its variables, which the compiler's messages may repeat."""
    if hasattr(func, "functions"):
        return set().union(*map(declared_names, func.functions.values()))
    buffers = buffers_of(func)
    names = {str(func.attrs.get("global_symbol", "")), *(str(each.name) for each in buffers)}
    names.update(str(each.name) for each in func.params)

    def note(node: Node) -> None:
        variable = getattr(node, "loop_var", node)
        if type(variable).__name__ in ("Var", "SizeVar"):
            names.add(str(variable.name))

    for root in (func.body, *(size for buffer in buffers for size in (*buffer.shape, *buffer.strides))):
        post_order_visit(root, note)
    return names
