"""Watches one run of a program: which lines it reaches, and which values its names have there."""

from __future__ import annotations

import ast
import collections
import sys
import threading
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

from tiletools.autodd.source.literals import literal
from tiletools.core.compatibility.patches import on_undo
from tiletools.core.model.script import Script
from tiletools.core.model.syntax import parse_python
from tiletools.core.workers.fork_server import send_event

_VISITS = 20  # a line's later visits are not looked at
_LONGEST = 80


@dataclass(frozen=True)
class _ValuesSeen:
    line: int
    values: dict[str, str | None]


@dataclass
class Observation:
    """`values` has, for a line and an expression on it, the literal that it always was there, or None."""

    lines: set[int] = field(default_factory=set)
    values: dict[tuple[int, str], str | None] = field(default_factory=dict)

    def take(self, event: object) -> None:
        """Add an event from the worker."""
        if isinstance(event, _ValuesSeen):
            self.lines.add(event.line)
            for expression, value in event.values.items():
                if self.values.setdefault((event.line, expression), value) != value:
                    self.values[event.line, expression] = None


def watch(script: Script) -> None:
    """In the worker: report each line as it is reached, so that a crash loses nothing."""
    path, visits = str(script.path), collections.Counter[int]()
    expressions: dict[int, dict[str, CodeType]] = collections.defaultdict(dict)
    for node in ast.walk(parse_python(script.text)):
        if _is_a_lookup(node) and isinstance(getattr(node, "ctx", None), ast.Load) and isinstance(node, ast.expr):
            expressions[node.lineno][ast.unparse(node)] = compile(ast.Expression(node), "<observed>", "eval")

    def on_line(frame: FrameType, event: str, _: object) -> Any:
        line = frame.f_lineno
        if event == "line" and visits[line] < _VISITS:
            visits[line] += 1
            send_event(_ValuesSeen(line, {text: _value(code, frame) for text, code in expressions[line].items()}))
        return on_line

    def on_call(frame: FrameType, *_: object) -> Any:
        return on_line if frame.f_code.co_filename == path else None

    on_undo(threading.settrace, threading.gettrace())
    threading.settrace(on_call)
    sys.settrace(on_call)


def _is_a_lookup(node: ast.AST) -> bool:
    """Whether an expression is a name, or a chain of attributes and simple indices from one."""
    match node:
        case ast.Attribute(value=inner) | ast.Subscript(value=inner, slice=ast.Constant()):
            return _is_a_lookup(inner)
    return isinstance(node, ast.Name)


def _value(code: CodeType, frame: FrameType) -> str | None:
    try:
        text = literal(eval(code, frame.f_globals, frame.f_locals))
    except Exception:  # it is not bound yet, or the lookup is the script's failure
        return None
    return text if text and len(text) <= _LONGEST and text not in ("[]", "{}") else None
