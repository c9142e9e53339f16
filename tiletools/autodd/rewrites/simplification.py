"""Simplifying expressions."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from tiletools.autodd.source import dialect
from tiletools.autodd.source.program import Edit, Program

_STATIC_SIZE = "128"


def _parts(node: cst.CSTNode) -> list[cst.BaseExpression]:
    """The expressions that could stand for a whole one."""
    match node:
        case cst.BinaryOperation() | cst.BooleanOperation():
            return [node.left, node.right]
        case cst.Comparison():
            return [node.left, *(each.comparator for each in node.comparisons)]
        case cst.UnaryOperation():
            return [node.expression]
        case cst.IfExp():
            return [node.body, node.orelse]
        case cst.Call():
            receiver = [node.func.value] if isinstance(node.func, cst.Attribute) else []
            chained = [each for each in receiver if not isinstance(each, cst.Attribute)]
            chained += [node.func] if isinstance(node.func, cst.Call) else []
            return [*(each.value for each in node.args if not each.star), *chained]
        case cst.ListComp() | cst.GeneratorExp() | cst.SetComp():
            return [node.for_in.iter]
        case cst.Lambda():
            return [node.body]
        case cst.Attribute() | cst.Subscript():
            inner = node.value
            while isinstance(inner, cst.Attribute | cst.Subscript):
                inner = inner.value
            return [inner] if isinstance(inner, cst.Call) else []
    return []


def _is_value(program: Program, node: cst.CSTNode) -> bool:
    """Whether an expression is read for its value, as opposed to a target, a callee or a part of TileLang's syntax."""
    parent = program.parent(node)
    if isinstance(parent, cst.Arg):
        return (
            parent.value is node and program.code(getattr(program.parent(parent), "func", node)) != "tilelang.compile"
        )
    if isinstance(parent, cst.Element):
        return _is_value(program, program.parent(parent))
    if isinstance(parent, cst.Assign | cst.AnnAssign | cst.AugAssign):
        return parent.value is node and not dialect.operator(program, node).startswith(("alloc_", "empty"))
    if isinstance(parent, cst.For | cst.CompFor):
        return parent.iter is node and not dialect.operator(program, node)
    if isinstance(parent, cst.Attribute | cst.Subscript):
        return parent.value is node and not isinstance(node, cst.Name | cst.Attribute)
    held = (
        cst.BinaryOperation,
        cst.BooleanOperation,
        cst.UnaryOperation,
        cst.Comparison,
        cst.ComparisonTarget,
        cst.IfExp,
    )
    placed = (cst.Index, cst.Slice, cst.Return, cst.If, cst.While, cst.Assert, cst.DictElement, cst.CompIf, cst.Lambda)
    return isinstance(parent, (*held, *placed, cst.BaseComp, cst.FormattedStringExpression))


def simplify_expressions(program: Program) -> Iterator[Edit]:
    """Replace an expression by a constant, which makes a dynamic size static, or by one of its parts."""
    buffers = dialect.buffers(program)
    tiles = {use for buffer in buffers for use in buffer.variable.uses}
    sizes = {each.value for buffer in buffers for each in buffer.sizes} | {buffer.shape for buffer in buffers}
    scalars = [
        each.name.value for each in program.find(cst.Param) if each.annotation and not program.find(cst.Call, each)
    ]
    for node in program.find(cst.BaseExpression):  # type: ignore[type-abstract]
        parent = program.parent(node)
        whole_statement = isinstance(parent, cst.Expr)
        if node in tiles or isinstance(node, cst.BaseNumber | cst.SimpleString | cst.Tuple | cst.List | cst.Dict):
            continue
        if not (whole_statement or _is_value(program, node)) or program.code(node) in ("True", "False", "None"):
            continue
        operator = dialect.operator(program, program.parent(parent)) if isinstance(parent, cst.Arg) else ""
        in_kernel = any(dialect.is_kernel(program, each) for each in program.ancestors(node))
        if node in sizes or dialect.operator(program, node) in ("dynamic", "symbolic"):
            yield (program.replace(node, _STATIC_SIZE),)
        elif isinstance(node, cst.FormattedString):
            yield (program.replace(node, repr("".join(getattr(each, "value", "") for each in node.parts))),)
        elif operator == "Kernel" or operator in dialect.LOOPS or (in_kernel and _is_divisor(parent, node)):
            yield (program.replace(node, "1"),)
            yield (program.replace(node, "2"),)
        elif isinstance(parent, cst.Attribute):
            pass
        elif not in_kernel and not whole_statement:
            yield from ((program.replace(node, constant),) for constant in "01")
        elif not whole_statement and not isinstance(parent, cst.BinaryOperation | cst.Index):  # others see to those
            yield (program.replace(node, "0"),)
            if isinstance(parent, cst.Assign) and not isinstance(node, cst.Name):
                yield from ((program.replace(node, name),) for name in scalars[:1])
        for part in _parts(node):
            is_literal = isinstance(part, cst.BaseNumber | cst.SimpleString)
            is_module = isinstance(part, cst.Name) and isinstance(
                getattr(program.variable(part), "bindings", [0])[0], cst.Import
            )
            needless = whole_statement and in_kernel and not program.find(cst.Call, part)
            if not (is_module or needless or part in tiles or (is_literal and dialect.operator(program, node))):
                yield program.hoist(node, part)


def zero_indices(program: Program) -> Iterator[Edit]:
    """Index a buffer with zero, and take all of a dimension in place of a slice."""
    for buffer in dialect.buffers(program):
        for index in (each.slice for access in dialect.accesses(program, buffer) for each in access.slice):
            if (simplest := ":" if isinstance(index, cst.Slice) else "0") != program.code(index):
                yield (program.replace(index, simplest),)


def _is_divisor(parent: cst.CSTNode, node: cst.CSTNode) -> bool:
    dividing = (cst.Divide, cst.FloorDivide, cst.Modulo)
    return isinstance(parent, cst.BinaryOperation) and parent.right is node and isinstance(parent.operator, dividing)


def keep_operands(program: Program) -> Iterator[Edit]:
    """Evaluate what a statement reads, without storing, returning or asserting it."""
    lines = program.find(cst.SimpleStatementLine)
    failing = [each for each in lines if program.line_of(program.span(each)[0]) == program.line]
    # An assignment may be blamed for what its use raises.
    failing += [use for each in failing for bound in program.graph[each] for use in program.graph[bound]]
    for line in lines:
        match line.body[0]:
            case cst.Assign(targets=[cst.AssignTarget(target=cst.Subscript() | cst.Attribute())], value=value):
                pass
            case cst.AugAssign(value=value) | cst.Return(value=cst.BaseExpression() as value) | cst.Assert(test=value):
                pass
            case _:
                continue
        if line in failing or "extern" in dialect.operator(program, value):
            yield program.hoist(line, value)
