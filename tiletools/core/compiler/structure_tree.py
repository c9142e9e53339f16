"""The IR as a tree of its nodes, with each field under its name and the user's line behind each line of text."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.nodes import Buffer, Expr, Module, PrimFunc, Stmt
from tiletools.core.compatibility.ties import tirx
from tiletools.core.compiler.operation_fields import field_names
from tiletools.core.cuda.source_map import Line, MappedText
from tiletools.core.ir.expressions import operator_name
from tiletools.core.ir.statements import children, holds_the_rest, position_of
from tiletools.core.model.position import Position

TILE_OPERATION = "  # tile operation"
_STEP = "    "
_SYNCHRONISES = re.compile(r"barrier|sync$|^sync|wait|fence|arrive|commit|expect_tx")
_HARDWARE = re.compile(r"^ptx_|^tma_|^tcgen05|mma|^[ls][dt][gs]\d+$|tma_descriptor|set_max_nreg")


class TreePrinter:
    """Prints the states of one compilation. It remembers each statement, so a pass costs only what it has changed."""

    def __init__(self) -> None:
        self._heads: Callable[[Any], tuple[str, ...]] = functools.cache(lambda stmt: tuple(_head(stmt)))

    def print(self, module: Module) -> MappedText:
        """The trees of a module's functions, in the order of their names."""
        functions = {str(name.name_hint): func for name, func in module.functions.items()}
        return MappedText.of_lines(line for name in sorted(functions) for line in self._function(name, functions[name]))

    def _function(self, name: str, func: PrimFunc) -> Iterator[Line]:
        position = position_of(func)
        parameters = [
            _buffer(func.buffer_map[p]) if p in func.buffer_map else f"{p.name}: {p.dtype}" for p in func.params
        ]
        fields = [*_group("params", parameters), *_group("attrs", _entries(func.attrs or {}))]
        yield from ((text, position) for text in (f"PrimFunc {name}", *_indented(fields)))
        stack: list[tuple[Stmt | str, int, Position | None]] = [(func.body, 1, position)]
        while stack:
            stmt, depth, position = stack.pop()
            if isinstance(stmt, str):
                yield _STEP * depth + stmt, position
                continue
            position, head = position_of(stmt) or position, self._heads(stmt)
            yield from ((_STEP * depth + text, position) for text in head)
            deeper = depth + bool(head and not holds_the_rest(stmt))
            inner: list[tuple[Stmt | str, int, Position | None]] = [(each, deeper, position) for each in children(stmt)]
            if len(inner) == 2 and isinstance(stmt, tirx.IfThenElse):
                inner.insert(1, ("Else", depth, position))
            stack += reversed(inner)


def _head(stmt: Any) -> Iterator[str]:
    """A statement's own line and its fields. One that only holds others has none."""
    match kind := type(stmt).__name__:
        case "SeqStmt" | "SBlockRealize":
            return
        case "Evaluate":
            yield from _call(stmt.value)
        case "SBlock":
            yield f"SBlock {stmt.name_hint}"
            yield from _indented(_block_fields(stmt))
        case "For":
            thread = stmt.thread_binding
            how = thread.thread_tag if thread is not None else tirx.ForKind(int(stmt.kind)).name.lower()
            step = f", step {_text(stmt.step)}" if getattr(stmt, "step", None) is not None else ""
            yield f"For {stmt.loop_var.name} from {_text(stmt.min)}, extent {_text(stmt.extent)}{step}, {how}"
            yield from _indented(_group("annotations", _entries(stmt.annotations)))
        case "AttrStmt":
            subject = getattr(stmt.node, "thread_tag", None) or getattr(stmt.node, "name", None) or _text(stmt.node)
            yield f"AttrStmt {stmt.attr_key} of {subject} = {_text(stmt.value)}"
        case "IfThenElse" | "While" | "AssertStmt":
            yield f"{kind} {_text(stmt.condition)}"
        case "BufferStore":
            yield f"BufferStore {stmt.buffer.name}[{', '.join(map(_text, stmt.indices))}] = {_text(stmt.value)}"
        case "Bind":
            yield f"Bind {stmt.var.name}: {stmt.var.dtype} = {_text(stmt.value)}"
        case _:
            yield f"{kind} {_buffer(stmt.buffer)}" if hasattr(stmt, "buffer") else kind


def _block_fields(block: Any) -> Iterator[str]:
    yield from _group("iter_vars", (str(each.var.name) for each in block.iter_vars))
    for name in ("reads", "writes"):
        regions = ((each.buffer, [(axis.min, axis.extent) for axis in each.region]) for each in getattr(block, name))
        yield from _group(name, (_region(*each) for each in regions))
    yield from _group("alloc_buffers", map(_buffer, block.alloc_buffers))
    yield from _group("match_buffers", (_buffer(each.buffer) for each in block.match_buffers))
    yield from _group("annotations", _entries(block.annotations))


def _call(call: Any) -> Iterator[str]:
    name = operator_name(call)
    if not (name and (call.op.name.startswith("tl.tileop.") or name == "reducer_update")):
        role = "  # synchronisation" if _SYNCHRONISES.search(name) else "  # hardware" * bool(_HARDWARE.search(name))
        yield f"Evaluate {_text(call)}{role}"
        return
    yield f"T.{name}{TILE_OPERATION}"
    fields = zip(field_names(name, len(call.args)), call.args, strict=True)
    yield from _indented(f"{field} = {_argument(value)}" for field, value in fields)
    yield from _indented(_group("annotations", _entries(call.annotations or {})))


def _argument(value: Any) -> str:
    if operator_name(value) != "region":
        return _text(value)
    corner, _, *extents = value.args
    starts = list(corner.indices)
    return _region(corner.buffer, zip(starts, [1] * (len(starts) - len(extents)) + extents, strict=False))


def _region(buffer: Buffer, axes: Iterable[tuple[Expr, Expr | int]]) -> str:
    """As a subscript, in which `start:+extent` is a range."""
    parts = (_text(start) + ("" if (size := _text(extent)) == "1" else f":+{size}") for start, extent in axes)
    return f"{buffer.name}[{', '.join(parts)}]"


def _buffer(buffer: Buffer) -> str:
    return f"{buffer.name}: {buffer.dtype}[{', '.join(map(_text, buffer.shape))}], {buffer.scope()}"


def _entries(values: Any) -> Iterator[str]:
    """The lines of a map, by name: its own order depends on addresses."""
    named = [(str(getattr(key, "name", key)), _value(value)) for key, value in values.items()]
    for name, (first, *fields) in sorted(named):
        yield f"{name} = {first}" if first else name
        yield from _indented(fields)


def _value(value: Any) -> list[str]:
    """What stands beside a name, and then the lines below it."""
    if isinstance(value, ties.Layout.resolve()):
        fields = {"shape": value.get_input_shape(), "index": value.index}
        if hasattr(value, "replicate_size"):
            fields |= {"thread": value.thread, "replicate": value.replicate_size}
        return [type(value).__name__, *(f"{name} = {_text(each)}" for name, each in fields.items())]
    return ["", *_entries(value)] if hasattr(value, "items") else [_text(value)]


def _group(name: str, lines: Iterable[str]) -> list[str]:
    inside = list(_indented(lines))
    return [name, *inside] if inside else []


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (_STEP + line for line in lines)


def _text(value: Any) -> str:
    """A value on one line. Constants are the most common, and do not need TVM's printer."""
    kind = type(value).__name__
    if kind == "IntImm":
        return str(bool(value.value) if value.dtype == "bool" else value.value)
    if kind == "StringImm":
        return repr(str(value.value))
    if kind in ("Array", "list", "tuple"):
        return f"[{', '.join(map(_text, value))}]"
    return " ".join(str(value).split())
