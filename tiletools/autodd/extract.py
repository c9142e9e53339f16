"""Copies a function out of a running script, with its free names folded in and what it needs before it."""

from __future__ import annotations

import ast
import builtins
import collections
import copy
import enum
import functools
import inspect
import sys
from collections.abc import Mapping
from types import FunctionType, ModuleType
from typing import Any

from tiletools.autodd.freeze import first_line
from tiletools.autodd.literals import literal
from tiletools.core.position import Position, is_user_file
from tiletools.core.script import bound_names
from tiletools.core.syntax import read_tree

_OPERATORS = {"Add": "+", "Sub": "-", "Mul": "*", "FloorDiv": "//", "FloorMod": "%"}
_SAFE_TO_CALL = {"ceildiv", "cdiv", "dynamic", "symbolic", "dtype"}  # of TileLang's functions, outside a kernel
_UNKNOWN = object()


class Inextricable(Exception):
    """The function needs a value that cannot be written down."""


_tree = functools.cache(read_tree)


def _scopes(file: str, line: int) -> list[Any]:
    """The module, and the definitions that lead to the one that starts on a line."""
    nodes = (node for node in ast.walk(_tree(file)) if isinstance(node, ast.FunctionDef | ast.ClassDef))
    path = [_tree(file), *(node for node in nodes if first_line(node) <= line <= (node.end_lineno or 0))]
    if len(path) == 1 or first_line(path[-1]) != line:  # type: ignore[arg-type]
        raise Inextricable
    return path


class Extraction:
    """A new file, which is built from definitions in the order in which they are needed."""

    def __init__(self, scope: Mapping[str, Any]) -> None:
        self.imports = {"import tilelang": None, "import tilelang.language as T": None}
        self.body: list[ast.stmt] = []
        self.lines: dict[Position, ast.stmt] = {}  # what became of the script's statements
        self._scope = scope  # of the kernel's factory, in which its macros are often defined too
        self._names: dict[str, Any] = {"tilelang": sys.modules["tilelang"], "T": sys.modules["tilelang.language"]}
        self._attributes: set[str] = set()

    def function(self, function: FunctionType, known: Mapping[str, Any] | None = None) -> ast.FunctionDef:
        """A copy of a function's definition, without decorators. `known` fixes some of its own variables."""
        function = inspect.unwrap(function)
        file = function.__code__.co_filename
        *outer, node = _scopes(file, function.__code__.co_firstlineno)
        node = copy.deepcopy(node)
        node.decorator_list, node.returns = [], None
        self._attributes |= {each.attr for each in ast.walk(_tree(file)) if isinstance(each, ast.Attribute)}
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        closure = {name: cell.cell_contents for name, cell in cells if cell != type(cell)()}
        values = {**function.__globals__, **(self._scope if len(outer) > 1 else {}), **closure}
        return _Folder(self, file, outer, values).definition(node, known or {})

    def written(self, value: object) -> str | None:
        """An expression for a value that can stand wherever it is used."""
        return literal(value, self._of_tilelang)

    def _of_tilelang(self, value: Any) -> str | None:
        language, kind = self._names["T"], type(value).__name__
        if kind in ("dtype", "DataType"):
            name = str(value).removeprefix("torch.")
            return f"T.{name}" if hasattr(language, name) else repr(name)
        if isinstance(value, enum.Enum):
            return f"T.{kind}.{value.name}" if hasattr(language, kind) else literal(value.value)
        if not type(value).__module__.startswith("tvm"):
            return None
        if kind in _OPERATORS and (left := self.written(value.a)) and (right := self.written(value.b)):
            return f"({left} {_OPERATORS[kind]} {right})"
        if kind in ("Var", "SizeVar") and str(value.name).isidentifier():
            dtype = "" if value.dtype == "int32" else f", {str(value.dtype)!r}"
            return self.named(
                value, str(value.name), lambda name: _parse(f"{name} = T.dynamic({str(value.name)!r}{dtype})")
            )
        return repr(value.value) if kind == "IntImm" else None

    def named(self, value: Any, wanted: str, define: Any) -> str:
        """The name under which the new file has a value. `define` gives the statement that binds it, the first time."""
        name = wanted
        while name in self._names and not _same(self._names[name], value):
            name += "_"
        if name not in self._names:
            self._names[name] = value
            statement = define(name)
            if isinstance(statement, ast.Import | ast.ImportFrom):
                self.imports[ast.unparse(statement)] = None
            else:
                self.body.append(statement)
        return name

    def reference(self, value: Any, wanted: str) -> str | None:
        """A name for a module, a function or a macro; None for other values."""
        function = value.orig_func if type(value).__name__ == "Macro" else value
        if isinstance(function, FunctionType) and is_user_file(function.__code__.co_filename):
            if function.__name__ == "<lambda>":
                return None
            return self.named(
                value, function.__name__, functools.partial(self._define, function, function is not value)
            )
        if isinstance(value, ModuleType) and not is_user_file(getattr(value, "__file__", None) or ""):
            return self.named(value, wanted, lambda name: _parse(f"import {value.__name__}{_as(value.__name__, name)}"))
        home, own = sys.modules.get(getattr(function, "__module__", "")), getattr(function, "__name__", "")
        if home and getattr(home, own, None) is value and not is_user_file(getattr(home, "__file__", None) or ""):
            if getattr(self._names["T"], own, None) is value:
                return f"T.{own}"
            return self.named(value, wanted, lambda name: _parse(f"from {home.__name__} import {own}{_as(own, name)}"))
        return None

    def _define(self, function: FunctionType, is_macro: bool, name: str) -> ast.stmt:
        node = self.function(function)
        node.name, node.decorator_list = name, [_expression("T.macro")] * is_macro
        return node

    def namespace(self, value: object, name: str) -> ast.stmt:
        """An assignment of an object with the plain attributes of one of the user's, such as a config."""
        found = {each: self.written(getattr(value, each)) for each in dir(value) if each in self._attributes}
        self.imports["from types import SimpleNamespace"] = None
        return _parse(f"{name} = SimpleNamespace({', '.join(f'{key}={text}' for key, text in found.items() if text)})")

    def text(self, *last: ast.stmt) -> str:
        """The whole file, ending with these statements."""
        module = ast.fix_missing_locations(ast.Module([*self.body, *last], []))
        uses_tilelang = any(isinstance(node, ast.Name) and node.id == "tilelang" for node in ast.walk(module))
        return "\n".join([*list(self.imports)[not uses_tilelang :], ast.unparse(module), ""])


class _Folder(ast.NodeTransformer):
    """Rewrites code so that it no longer needs the scope in which it stood."""

    def __init__(self, extraction: Extraction, file: str, outer: list[Any], values: dict[str, Any]) -> None:
        self._new, self._file, self._outer, self._values = extraction, file, outer, values
        self._own: set[str] = set()  # the code's variables, whose values are not known
        self._once: set[str] = set()  # those of them that are bound in one place

    def definition(self, node: Any, known: Mapping[str, Any]) -> Any:
        if isinstance(node, ast.FunctionDef):
            self.visit(node.args)
        stores = collections.Counter(
            n.id for n in ast.walk(node) if isinstance(n, ast.Name) and not isinstance(n.ctx, ast.Load)
        )
        parameters = {each.arg for each in ast.walk(node) if isinstance(each, ast.arg)}
        self._own = bound_names(node) - known.keys()
        self._once = {name for name, count in stores.items() if count == 1} - parameters
        self._values = {**self._values, **known}
        body = self.generic_visit(ast.Module(node.body, []))
        node.body = getattr(body, "body", None) or [ast.Pass()]
        return node

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.stmt):
            self._new.lines.setdefault(Position(self._file, node.lineno), node)
        if not isinstance(node, ast.expr) or isinstance(node, ast.Constant | ast.JoinedStr):
            return super().visit(node)
        if not isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
            return self.generic_visit(node)
        value = self._evaluate(node)
        text = None if value is _UNKNOWN else self._text(node, value)
        return _expression(text) if text else super().visit(node)

    def _text(self, node: ast.expr, value: Any) -> str | None:
        root = node
        while isinstance(root, ast.Attribute):
            root = root.value
        library = self._values.get(getattr(root, "id", ""))
        if (
            root is not node
            and isinstance(library, ModuleType)
            and not is_user_file(getattr(library, "__file__", None) or "")
        ):
            return None  # `T.float16` stays as it is written
        if isinstance(node, ast.Name) and node.id not in self._values:
            return None  # a builtin
        if text := self._new.written(value):
            return text
        if isinstance(node, ast.Name | ast.Attribute):
            text = self._new.reference(value, node.id if isinstance(node, ast.Name) else node.attr)
        if not text and isinstance(node, ast.Name):
            return self._new.named(value, node.id, functools.partial(self._binding, node.id, value))
        return text

    def _binding(self, old: str, value: object, name: str) -> ast.stmt:
        """The statement that made a value which cannot be written down."""
        for depth, scope in reversed(list(enumerate(self._outer, 1))):
            for node in reversed(list(ast.walk(scope) if depth > 1 else scope.body)):
                folder = _Folder(self._new, self._file, self._outer[:depth], self._values)
                match node:
                    case ast.Assign(targets=[ast.Name(id=target)]) if target == old and not _is_data(value):
                        folder._own = bound_names(node.value)
                        assignment = ast.Assign([ast.Name(name, ast.Store())], copy.deepcopy(node.value))
                        folder.generic_visit(assignment.value)
                        return assignment
                    case ast.ClassDef(name=target) if target == old == name:
                        node = copy.deepcopy(node)
                        node.bases = [folder.visit(each) for each in node.bases]
                        node.decorator_list = [folder.visit(each) for each in node.decorator_list]
                        return folder.definition(node, {})
        if _is_data(value):
            return self._new.namespace(value, name)
        raise Inextricable

    def _evaluate(self, node: ast.expr) -> Any:
        """The value of an expression that does not depend on the code's own variables, and builds no IR."""
        for each in ast.walk(node):
            if isinstance(each, ast.Name) and (
                each.id in self._own or not (each.id in self._values or hasattr(builtins, each.id))
            ):
                return _UNKNOWN
        for call in reversed([each for each in ast.walk(node) if isinstance(each, ast.Call)]):
            callee = self._run(call.func)
            home = str(getattr(callee, "__module__", ""))
            builds_ir = home.startswith(("tilelang", "tvm")) and getattr(callee, "__name__", "") not in _SAFE_TO_CALL
            if callee in (_UNKNOWN, print) or builds_ir or self._run(call) is None:
                return _UNKNOWN
        return self._run(node)

    def _run(self, node: ast.expr) -> Any:
        try:
            return eval(
                compile(ast.fix_missing_locations(ast.Expression(node)), "<extracted>", "eval"), dict(self._values)
            )
        except Exception:  # it only works inside a kernel, or it is the failure itself
            return _UNKNOWN

    def visit_If(self, node: ast.If) -> Any:
        taken = self._evaluate(node.test)
        if taken is _UNKNOWN or literal(taken) is None:
            return self._filled(node)
        return getattr(self.generic_visit(ast.Module(node.body if taken else node.orelse, [])), "body")  # noqa: B009

    def _filled(self, node: Any) -> Any:
        self.generic_visit(node)
        node.body = node.body or [ast.Pass()]
        return node

    visit_For = visit_While = visit_With = visit_FunctionDef = _filled

    def visit_Assign(self, node: ast.Assign) -> Any:
        """Fold a variable that is bound once to a value that can be written down."""
        target = node.targets[0]
        names = [getattr(each, "id", "") for each in getattr(target, "elts", [target])]
        if len(node.targets) == 1 and self._once.issuperset(names):
            if self._own.isdisjoint(names):  # it is a `T.const`, whose value is known
                return None
            value = self._evaluate(node.value)
            if value is not _UNKNOWN and self._new.written(value):
                self._values.update(zip(names, [value] if isinstance(target, ast.Name) else value, strict=False))
                self._own -= set(names)
                return None
        return self.generic_visit(node)


def _is_data(value: object) -> bool:
    """Whether an object is a record of the user's, or parsed arguments."""
    kind = type(value)
    return (
        (hasattr(kind, "__dataclass_fields__") and not kind.__module__.startswith("tilelang"))
        or hasattr(kind, "_fields")
        or kind.__name__ == "Namespace"
    )


def _same(first: Any, second: Any) -> bool:
    return first is second or (type(first).__name__ in ("Var", "SizeVar") and bool(first.same_as(second)))


def _as(own: str, name: str) -> str:
    return "" if own == name else f" as {name}"


def _parse(statement: str) -> ast.stmt:
    return ast.parse(statement).body[0]


def _expression(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body
