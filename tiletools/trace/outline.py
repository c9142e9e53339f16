"""A user's file as its statements, each with the names that it binds, reads and calls."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field

from tiletools.core.model.position import Position
from tiletools.core.model.syntax import parse_python


@dataclass(eq=False)
class Clause:
    """A simple statement, or the header of a compound one."""

    lines: tuple[Position, ...]
    scopes: tuple[Clause, ...]  # the functions round it, outermost first
    binds: frozenset[str]
    reads: frozenset[str]
    calls: tuple[tuple[str, ...], ...]  # `lib.project(...)` is `("lib", "project")`
    returns: bool
    function: str | None  # the name that a `def` gives
    variables: set[str]  # those of that function
    inner: list[Clause] = field(default_factory=list)

    @property
    def scope(self) -> Clause | None:
        return self.scopes[-1] if self.scopes else None

    def variable(self, name: str) -> tuple[Clause | str, str]:
        """What tells the variable that a name means here from others of that name: its function, or its file."""
        return next((each for each in reversed(self.scopes) if name in each.variables), self.lines[0].file), name


@dataclass(frozen=True)
class FileOutline:
    """The clauses of a file in order, and for each imported name its full one."""

    clauses: tuple[Clause, ...] = ()
    imports: dict[str, tuple[str, ...]] = field(default_factory=dict)


@functools.lru_cache(maxsize=16)
def outline_of(path: str, text: str) -> FileOutline:
    """An empty one for a text that is no Python."""
    imports: dict[str, tuple[str, ...]] = {}

    def read(statement: ast.stmt, scopes: tuple[Clause, ...], siblings: list[Clause]) -> Iterator[Clause]:
        own, inner = _parts(statement)
        clause = _clause(path, statement, own, inner, scopes)
        siblings.append(clause)
        imports.update(_imported(statement))
        if clause.scope:
            clause.scope.variables |= clause.binds
        yield clause
        for each in inner:
            yield from read(each, (*scopes, clause) if clause.function else scopes, clause.inner)

    try:
        return FileOutline(tuple(each for top in parse_python(text).body for each in read(top, (), [])), imports)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return FileOutline()


def _parts(statement: ast.stmt) -> tuple[list[ast.AST], list[ast.stmt]]:
    """A statement's own nodes, and the statements right inside it."""
    own: list[ast.AST] = []
    inner: list[ast.stmt] = []
    stack = list(ast.iter_child_nodes(statement))
    while stack:
        if isinstance(node := stack.pop(), ast.stmt):
            inner.append(node)
        else:
            own.append(node)
            stack += ast.iter_child_nodes(node)
    return own, inner[::-1]


def _clause(
    path: str, statement: ast.stmt, own: list[ast.AST], inner: list[ast.stmt], scopes: tuple[Clause, ...]
) -> Clause:
    placed = [node for node in own if isinstance(node, ast.expr | ast.arg)]
    first, last = min(node.lineno for node in (statement, *placed)), statement.end_lineno or 0
    if inner:
        last = min(max((node.end_lineno or 0 for node in placed), default=0), inner[0].lineno - 1)
    names = [node for node in own if isinstance(node, ast.Name)]
    return Clause(
        lines=tuple(Position(path, line) for line in range(first, max(last, statement.lineno) + 1)),
        scopes=scopes,
        binds=frozenset(node.id for node in names if isinstance(node.ctx, ast.Store)),
        reads=frozenset(node.id for node in names if isinstance(node.ctx, ast.Load)),
        calls=tuple(filter(None, (_dotted(node.func) for node in own if isinstance(node, ast.Call)))),
        returns=isinstance(statement, ast.Return),
        function=statement.name if isinstance(statement, ast.FunctionDef) else None,
        variables={node.arg for node in own if isinstance(node, ast.arg)},
    )


def _dotted(callee: ast.expr) -> tuple[str, ...]:
    match callee:
        case ast.Name(id=name):
            return (name,)
        case ast.Attribute(value=owner, attr=name):
            return (*(_dotted(owner) or ("",)), name)
        case ast.Subscript(value=table):
            return _dotted(table)
    return ()


def _imported(statement: ast.stmt) -> Iterator[tuple[str, tuple[str, ...]]]:
    if isinstance(statement, ast.Import | ast.ImportFrom):
        module = (statement.module or "").split(".") if isinstance(statement, ast.ImportFrom) else []
        for alias in statement.names:
            yield alias.asname or alias.name, (*module, *alias.name.split("."))
