"""Finds the statements of a user's file by their line."""

from __future__ import annotations

import ast
import linecache
import warnings


def read_tree(file: str) -> ast.Module:
    """The syntax tree of a file as it was run; an empty one if the file has changed since, and no longer parses."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python has shown them once
            return ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def statements_at(tree: ast.AST, line: int) -> list[ast.stmt]:
    """The statements that hold a line, outermost first."""
    statements = (node for node in ast.walk(tree) if isinstance(node, ast.stmt))
    return [node for node in statements if node.lineno <= line <= (node.end_lineno or 0)]


def head(statement: ast.AST) -> str:
    """A statement's first line, without comments and however it is laid out."""
    return ast.unparse(statement).partition("\n")[0]
