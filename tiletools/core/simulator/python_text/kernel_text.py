"""Rewrites in a kernel what Python cannot overload: `with` as a loop, branches, assignments and regions."""

from __future__ import annotations

import ast
from typing import Any

_REGIONS = {"copy": 2, "gemm": 3, "fill": 1, "clear": 1, "cumsum": 2, "reduce": 2}  # how many arguments are tiles
_HINTS = ("use_swizzle", "annotate_layout", "assume", "no_set_max_nreg", "disable_warp_group_reg_alloc")


def interpretable_function(text: str) -> ast.Module:
    """The text of a function, without its decorators and its defaults. See `launch` for its names."""
    function: Any = ast.parse(f"if 1:\n{text}" if text[0].isspace() else text).body[0]
    function = function.body[0] if isinstance(function, ast.If) else function
    function.decorator_list, function.returns, function.args.defaults = [], None, []
    function.args.kw_defaults = [None] * len(function.args.kwonlyargs)
    module = ast.Module([function], [])
    return ast.parse(ast.unparse(_Rewriter(module).visit(module)))


def _called(node: ast.AST) -> str:
    """`copy` for a call of `T.copy`."""
    return getattr(node.func, "attr", "") if isinstance(node, ast.Call) else ""


def _statement(template: str, **parts: ast.AST) -> Any:
    return ast.parse(template.format(**{key: ast.unparse(part) for key, part in parts.items()})).body[0]


def _expression(template: str, **parts: ast.AST) -> Any:
    return _statement(template, **parts).value


class _Rewriter(ast.NodeTransformer):
    def __init__(self, module: ast.Module) -> None:
        assignments = (node for node in ast.walk(module) if isinstance(node, ast.Assign))
        self._variables = {ast.unparse(each.targets[0]) for each in assignments if _called(each.value) == "alloc_var"}

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        return ast.Pass() if _called(node.value) in _HINTS else self.generic_visit(node)

    def visit_With(self, node: ast.With) -> ast.AST:
        self.generic_visit(node)
        item = node.items[0]
        if len(node.items) > 1 or _called(item.context_expr) != "Kernel":
            return node
        loop = _statement("for {x} in {grid}: pass", x=item.optional_vars or ast.Name("_"), grid=item.context_expr)
        loop.body = node.body
        return loop

    def visit_While(self, node: ast.While) -> ast.AST:
        self.generic_visit(node)
        node.body.insert(0, _statement("_lanes.state.numbers()"))  # which watches the clock
        return node

    def visit_If(self, node: ast.If) -> ast.AST:
        self.generic_visit(node)
        if any(isinstance(inner, ast.Break | ast.Continue | ast.Return) for inner in ast.walk(node)):
            return node  # NumPy refuses it inside a parallel loop
        loop = _statement("for _taken in _lanes.branches({test}): pass", test=node.test)
        loop.body = [ast.If(ast.Name("_taken"), node.body, node.orelse)]
        return loop

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Subscript(node, ast.Constant(0)) if node.id in self._variables else node

    def visit_Assign(self, node: ast.Assign) -> Any:
        if _called(node.value).startswith("alloc_"):
            parts = {"x": node.targets[0], "buffer": self.visit(node.value)}
            return [_statement(each, **parts) for each in ("{x} = {buffer}", "{x}.name = '{x}'")]
        self.generic_visit(node)
        if len(node.targets) == 1 and isinstance(node.targets[0], ast.Name):
            node.value = _expression("_lanes.assign(({new}), lambda: {old})", new=node.value, old=node.targets[0])
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        return self.visit(_statement("{x} = {new}", x=node.target, new=ast.BinOp(node.target, node.op, node.value)))

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        self.generic_visit(node)
        return _expression("_lanes.select({c}, lambda: ({a}), lambda: ({b}))", c=node.test, a=node.body, b=node.orelse)

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        template = "({b}) if ({a}) else False" if isinstance(node.op, ast.And) else "True if ({a}) else ({b})"
        result, *others = node.values
        for other in others:
            result = _expression(template, a=result, b=other)
        return self.visit(result)

    def visit_Compare(self, node: ast.Compare) -> Any:
        if len(node.ops) == 1:
            return self.generic_visit(node)
        pairs = zip([node.left, *node.comparators], node.ops, node.comparators, strict=False)
        return self.visit(ast.BoolOp(ast.And(), [ast.Compare(a, [op], [b]) for a, op, b in pairs]))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        self.generic_visit(node)
        return _expression("T.Not({x})", x=node.operand) if isinstance(node.op, ast.Not) else node

    def visit_Call(self, node: ast.Call) -> Any:
        name = _called(node)
        if name == "if_then_else" and len(node.args) == 3:
            return self.visit(ast.IfExp(*node.args))
        self.generic_visit(node)
        if name == "astype" and isinstance(node.func, ast.Attribute) and node.args:
            return _expression("T.cast({x}, {dtype})", dtype=node.args[0], x=node.func.value)
        for at, argument in enumerate(node.args[: _REGIONS.get(name.partition("_")[0], 0)]):
            if isinstance(argument, ast.Subscript):
                index = ast.Subscript(ast.Name("_index"), argument.slice)
                node.args[at] = _expression("_tile({x}, {index})", x=argument.value, index=index)
        return node
