"""Finds the line for an error that TileLang's frontend raises outside the statement that causes it.

Its traceback then ends on the decorator or on the kernel's call, but TileLang's frames hold what it was working on.
"""

from __future__ import annotations

import ast
import inspect
import os
import re
from collections.abc import Sequence
from types import FrameType
from typing import Any

from tiletools.core.compatibility import ties
from tiletools.core.model.position import Position, is_blamable, user_positions
from tiletools.core.model.syntax import declaration_in, function_at, statements_at


def frontend_position(frames: Sequence[tuple[FrameType, int]], message: str) -> Position | None:
    """A better line than the traceback's last, if there is one. `frames` are the traceback's, outermost first."""
    places = [(depth, place) for depth, frame in enumerate(frames) for place in user_positions([frame])]
    if not places:
        return None
    last, position = places[-1]
    theirs = [
        (depth, frame) for depth, (frame, _) in enumerate(frames) if ties.BUILDER_FOLDER in frame.f_code.co_filename
    ]
    for depth, frame in reversed(theirs):
        if depth < last:
            found = _mistyped_parameter(frame, position)
        elif frame.f_code.co_name == "macro_arg" and len(places) > 1:
            found = places[-2][1]  # the call that gave the argument
        elif frame.f_code.co_name == "rval" and "outside its defining region" in message:
            found = _latest_binding(frame.f_locals["name"], position)
        else:
            found = _being_read(frame) or _named_in(frame, message)
        if found:
            return found
    return None


def _latest_binding(name: str, use: Position) -> Position | None:
    """The assignment that has ended with its loop or its branch. Of a loop's own variable, the use is the mistake."""
    function = function_at(use)
    bindings = [
        (target.lineno, isinstance(node, ast.For))
        for node in (ast.walk(function) if function else ())
        if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.For)
        for side in (node.targets if isinstance(node, ast.Assign) else [node.target])
        for target in ast.walk(side)
        if isinstance(target, ast.Name) and isinstance(target.ctx, ast.Store) and target.id == name
    ]
    line, is_a_loops = max((each for each in bindings if each[0] < use.line), default=(0, True))
    return None if is_a_loops else Position(use.file, line)


def _being_read(frame: FrameType) -> Position | None:
    """The statement that is being rewritten, or the parameter whose annotation is being evaluated."""
    variables, name = frame.f_locals, frame.f_code.co_name
    node, file = variables.get("node"), getattr(variables.get("self"), "filename", None)
    if isinstance(node, ast.stmt) and file and is_blamable(file):
        return Position(file, node.lineno)
    if name == "get_type_hints":
        return _declaration(variables.get("func"), variables.get("name"))
    if name == "impl" and "builder" not in variables:
        return _declaration(variables.get("func"), variables.get("k"))
    return None


def _named_in(frame: FrameType, message: str) -> Position | None:
    """Where the kernel declares what the message names."""
    variables, headline = frame.f_locals, message.partition("\n")[0]
    defining = frame.f_code.co_name == "impl"
    function = variables.get("func") if defining else getattr(variables.get("self"), "orig_func", None)
    names = re.findall(r"`(\w+)`", headline)
    if defining and "required positional argument" in headline:  # a parameter without a type
        names = re.findall(r"'(\w+)'", headline)
    if "`T.empty`" in headline and (start := _start_of(function)) and (definition := function_at(start)):
        names = _unreturned(definition)
    return next(filter(None, (_declaration(function, name) for name in names)), None)


def _mistyped_parameter(frame: FrameType, failed: Position) -> Position | None:
    """A parameter that the failed statement uses, and whose type is a class such as `int`: that is then its value."""
    variables = frame.f_locals
    start = _start_of(variables.get("func")) if frame.f_code.co_name == "impl" else None
    classes = [name for name, value in variables.get("annot", {}).items() if isinstance(value, type)] if start else []
    if not (classes and start and start.file == failed.file and (definition := function_at(start))):
        return None
    for statement in statements_at(definition, failed.line)[1:][-1:]:
        end = statement.body[0].lineno - 1 if hasattr(statement, "body") else statement.end_lineno or failed.line
        used = {node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and node.lineno <= end}
        return next((declaration_in(start.file, definition, name) for name in classes if name in used), None)
    return None


def _unreturned(definition: ast.FunctionDef) -> list[str]:
    returns = (node for node in ast.walk(definition) if isinstance(node, ast.Return))
    returned = {node.id for each in returns for node in ast.walk(each) if isinstance(node, ast.Name)}
    names = []
    for node in ast.walk(definition):
        match node:
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Call(func=ast.Attribute(attr="empty"))):
                names.append(name)
    return [name for name in names if name not in returned]


def _start_of(function: Any) -> Position | None:
    code = inspect.unwrap(function).__code__ if inspect.isfunction(function) else None
    return Position(os.path.abspath(code.co_filename), code.co_firstlineno) if code else None


def _declaration(function: Any, name: Any) -> Position | None:
    start = _start_of(function)
    return declaration_in(start.file, function_at(start), name) if start and name and is_blamable(start.file) else None
