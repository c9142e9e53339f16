"""`#line` directives for a code generator that writes none: each is a call of a function that has it for a name."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from contextvars import ContextVar

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.nodes import Module, Stmt
from tiletools.core.compatibility.ties import tirx

_KINDS = ("Evaluate", "BufferStore", "For", "While", "IfThenElse", "Bind", "AllocBuffer", "AssertStmt")
_is_asked: ContextVar[bool] = ContextVar("is_asked", default=False)


@contextlib.contextmanager
def asking_for_markers() -> Iterator[None]:
    """Source that is generated inside the block has the directives."""
    token = _is_asked.set(True)
    try:
        yield
    finally:
        _is_asked.reset(token)


def marked_if_asked(module: Module) -> Module:
    """The module for the code generator."""
    if not _is_asked.get():
        return module
    functions, kinds = {}, [f"tirx.{each}" for each in _KINDS]
    for name, func in module.functions.items():
        functions[name] = func.with_body(ties.ir_transform(func.body, None, _marked, kinds))
    return ties.IRModule(functions, attrs=module.attrs)


def _marked(statement: Stmt) -> Stmt | None:
    if (span := ties.get_stmt_span(statement)) is None or span.source_name is None:
        return None
    directive = f"#line {span.line} {json.dumps(str(span.source_name.name), ensure_ascii=False)} //"
    return tirx.SeqStmt([tirx.Evaluate(tirx.call_extern("handle", directive)), statement])
