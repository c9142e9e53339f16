"""The user's lines on the IR, for a release whose frontend knows them and does not keep them."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.nodes import Span, Stmt

_Builder = ties.Builder.resolve()
_usual = dict(vars(_Builder))


@functools.cache
def _span_field(kind: type[Any]) -> Any:
    info = kind.__tvm_ffi_type_info__
    while not (found := [each for each in info.fields if each.name == "span"]):
        info = info.parent_type_info
    return found[0]


def get_stmt_span(node: Any) -> Span | None:
    return _span_field(type(node)).getter(node)  # type: ignore[arg-type]


def set_stmt_span(node: Any, span: Span | None) -> None:
    _span_field(type(node)).setter(node, span)  # type: ignore[arg-type]


def make_span(file: str, line: int) -> Span:
    return ties.Span(ties.SourceName(str(file)), line, line, 0, 0)


def _current(builder: Any) -> Span | None:
    return ties.make_span(builder.current_file, builder.current_line) if builder.current_line > 0 else None


def _stamp_new(builder: Any, span: Span | None) -> None:
    """Give a line to the statements that the innermost frame has got since it was last looked at."""
    frames = builder.ir_builder.frames
    statements = getattr(frames[-1], "stmts", ()) if len(frames) and span is not None else ()
    for at in reversed(range(len(statements))):
        if not _stamp(statements[at], span):
            break


def _stamp(statement: Stmt, span: Span | None) -> bool:
    """With those inside it that have none. False if it has one."""
    if type(statement).__name__ == "SeqStmt":
        return any([_stamp(each, span) for each in statement.seq])  # noqa: C419 - all are to be stamped
    if get_stmt_span(statement) is not None:
        return False
    set_stmt_span(statement, span)
    for field in ("body", "block", "then_case", "else_case"):
        if (inner := getattr(statement, field, None)) is not None:
            _stamp(inner, span)
    return True


def _stamp_buffers(builder: Any, span: Span | None) -> None:
    """Likewise for the parameters and the allocations."""
    for frame in builder.ir_builder.frames if span is not None else ():
        for buffers in (getattr(frame, "alloc_buffers", ()), getattr(frame, "buffer_map", {}).values()):
            for buffer in (each for each in buffers if get_stmt_span(each) is None):
                set_stmt_span(buffer, span)


def _set_fileline(builder: Any, *place: Any) -> None:
    _stamp_new(builder, span := _current(builder))
    _stamp_buffers(builder, span)
    _usual["set_fileline"](builder, *place)
    if vars(builder).get("first_span") is None:
        builder.first_span = _current(builder)


def _enter_frame(builder: Any, frame: Any) -> Any:
    _stamp_new(builder, span := _current(builder))
    vars(builder).setdefault("frame_spans", {})[len(builder.frames)] = span
    return _usual["enter_frame"](builder, frame)


@contextlib.contextmanager
def _with_frame(builder: Any, frame: Any) -> Iterator[Any]:
    """A frame becomes a statement when it ends. So do those that were opened inside it with no block, as by `let`."""
    depth = len(builder.frames)
    with _usual["with_frame"](builder, frame) as value:
        yield value
        _stamp_new(builder, _current(builder))
        while len(builder.frames) > depth:
            builder.frames.pop().__exit__(None, None, None)
            _stamp_new(builder, builder.frame_spans.pop(len(builder.frames), None))


def _get(builder: Any) -> Any:
    set_stmt_span(func := _usual["get"](builder), vars(builder).get("first_span"))
    return func


# `bind` must stay as it is: it reads the variables of its caller.
_Builder.set_fileline, _Builder.enter_frame, _Builder.with_frame = _set_fileline, _enter_frame, _with_frame
_Builder.get = _get
