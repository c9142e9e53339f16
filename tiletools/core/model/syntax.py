"""Finds the statements and declarations of a user's file."""

from __future__ import annotations

import ast
import re
import threading
import warnings
from typing import Any

from tiletools.core.model.ipynb import lines_of
from tiletools.core.model.position import Position

_SIZE_MAKERS = ("const", "dynamic", "symbolic", "Var")


_parser = threading.RLock()


def parse_python(text: str | bytes, filename: str = "<unknown>", mode: str = "exec") -> Any:
    """`ast.parse` with no warnings, for any thread: in Python 3.11, two at once may raise SystemError."""
    with _parser, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python shows them when the text runs
        return ast.parse(text, filename, mode)


def read_tree(file: str) -> ast.Module:
    """The syntax tree of a file as it was run; an empty one if the file has changed since, and no longer parses."""
    try:
        return parse_python("".join(lines_of(file)))
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def statements_at(tree: ast.AST, line: int) -> list[ast.stmt]:
    """The statements that hold a line, outermost first."""
    statements = (node for node in ast.walk(tree) if isinstance(node, ast.stmt))
    return [node for node in statements if node.lineno <= line <= (node.end_lineno or 0)]


def head(statement: ast.AST) -> str:
    """A statement's first line, without comments and however it is laid out."""
    return ast.unparse(statement).partition("\n")[0]


def function_at(position: Position) -> ast.FunctionDef | None:
    """The innermost function that holds a line. Its decorators are a part of it."""
    found = None
    for node in ast.walk(read_tree(position.file)):  # outer ones first
        if isinstance(node, ast.FunctionDef):
            first = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            found = node if first <= position.line <= (node.end_lineno or 0) else found
    return found


def declaration_in(file: str, function: ast.FunctionDef | None, name: str) -> Position | None:
    """The line that gives a function's variable its type, else its first value, or else makes a size of that name."""
    typed, parameters, assigned, sizes = [], [], [], []
    for node in ast.walk(function) if function else ():
        match node:
            case ast.AnnAssign(target=ast.Name(id=found)) if found == name:
                typed.append(node.lineno)
            case ast.arg(arg=found) if found == name:
                parameters.append(node.lineno)
            case ast.Name(id=found, ctx=ast.Store()) if found == name:
                assigned.append(node.lineno)
    for node in ast.walk(read_tree(file)):
        match node:
            case ast.Call(func=ast.Attribute(attr=maker), args=[ast.Constant(value=str(names)), *_]):
                sizes += [node.lineno] if maker in _SIZE_MAKERS and name in names.replace(",", " ").split() else []
    lines = typed or parameters or set(assigned) & set(sizes) or assigned or sizes
    return Position(file, min(lines)) if lines else None


def naming_line(binding: Position, name: str) -> Position:
    """The line that names a variable: where it is bound, unless that is the call of a macro with such a parameter."""
    if re.search(rf"\b{re.escape(name)}\b", "".join(lines_of(binding.file)[binding.line - 1 : binding.line])):
        return binding
    parameters = (node for node in ast.walk(read_tree(binding.file)) if isinstance(node, ast.arg) and node.arg == name)
    return next((Position(binding.file, each.lineno) for each in parameters), binding)


def call_in(position: Position, called: str, variable: str) -> Position | None:
    """In the function that holds a line, the first call of a method that is given this variable, or else any call."""
    function = function_at(position)
    calls = (node for node in (ast.walk(function) if function else ()) if isinstance(node, ast.Call))
    ranked = [
        (all(getattr(node, "id", None) != variable for node in ast.walk(call)), call.lineno)
        for call in calls
        if getattr(call.func, "attr", None) == called
    ]
    return Position(position.file, min(ranked)[1]) if ranked else None


def calls_of(called: ast.FunctionDef | None, position: Position) -> list[Position]:
    """The calls of a function in the one that holds a line, in order."""
    function = function_at(position)
    calls = (node for node in (ast.walk(function) if function and called else ()) if isinstance(node, ast.Call))
    lines = (call.lineno for call in calls if called and ast.unparse(call.func).rpartition(".")[2] == called.name)
    return [Position(position.file, line) for line in sorted(lines)]


def literal_value(text: str) -> Any:
    """`ast.literal_eval` for any thread. libcst's `evaluated_value` is not."""
    return ast.literal_eval(parse_python(text, mode="eval"))
