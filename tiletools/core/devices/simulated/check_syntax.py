"""What the text round a line of the script says about a comparison that runs there."""

from __future__ import annotations

import ast
import functools
import linecache
import re

from tiletools.core.model.position import Position


@functools.lru_cache(maxsize=16)
def _nodes(text: str) -> list[ast.stmt]:
    try:
        return [each for each in ast.walk(ast.parse(text)) if isinstance(each, ast.stmt)]
    except SyntaxError:  # a notebook's cell with a magic command
        return []


def _statements(position: Position) -> tuple[list[ast.stmt], list[ast.stmt]]:
    """All of the file's, and those round the line, the outermost first."""
    nodes = _nodes("".join(linecache.getlines(position.file)))
    return nodes, [each for each in nodes if each.lineno <= position.line <= (each.end_lineno or 0)]


def expects_failure(position: Position) -> bool:
    """Whether the script wants it to be false, there or through its variable; or it stands in `with pytest.raises`."""
    nodes, around = _statements(position)
    match around[-1:]:
        case [ast.Assign(targets=[ast.Name(id=name)])]:
            later = (_wanted_false(each) for each in nodes if each.lineno > position.line)
            if any(isinstance(each, ast.Name) and each.id == name for each in later):
                return True
        case [statement] if re.search(
            r"\b(allclose|equal)$", ast.unparse(getattr(_wanted_false(statement), "func", ast.Pass()))
        ):
            return True
    raising = (each for node in around if isinstance(node, ast.With) for each in node.items)
    is_negated = any(
        isinstance(each, ast.Assert) and isinstance(getattr(each.test, "op", 0), ast.Not) for each in around
    )
    return is_negated or any("raises" in ast.unparse(each).lower() for each in raising)


def _wanted_false(statement: ast.stmt) -> ast.expr | None:
    """The expression whose truth would end the script."""
    match statement:
        case ast.Assert(test=ast.UnaryOp(op=ast.Not(), operand=wanted)):
            return wanted
        case ast.Assert(test=ast.Compare(left=wanted, ops=[ast.Eq() | ast.Is()], comparators=[ast.Constant(False)])):
            return wanted
        case ast.Expr(value=ast.Call(func=ast.Attribute(attr="assertFalse"), args=[wanted, *_])):
            return wanted
        case ast.If(test=wanted, body=[*_, last]) if re.match(r"raise\b|[\w.]*\bfail\(", ast.unparse(last)):
            return wanted
    return None


def is_plainly_asserted(position: Position) -> bool:
    """Whether the line is an `assert` of one condition."""
    return any(
        isinstance(e, ast.Assert) and not isinstance(e.test, ast.BoolOp | ast.UnaryOp) for e in _statements(position)[1]
    )


def can_end_the_script(position: Position) -> bool:
    """Whether what the line reads is asserted: there, or later through the variable that it is given to."""
    nodes, around = _statements(position)
    if not around or _guards(around[-1]):
        return bool(around)
    names = {each.id for each in ast.walk(around[-1]) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
    tests = (getattr(each, "test", each) for each in nodes if each.lineno > position.line and _guards(each))
    return any(isinstance(each, ast.Name) and each.id in names for test in tests for each in ast.walk(test))


def _guards(node: ast.stmt) -> bool:
    if isinstance(node, ast.If):
        return any(
            isinstance(each, ast.Raise) or getattr(each, "attr", "") in ("exit", "fail") for each in ast.walk(node)
        )
    is_method = isinstance(node, ast.Expr) and getattr(getattr(node.value, "func", 0), "attr", "").startswith("assert")
    return is_method or isinstance(node, ast.Assert)
