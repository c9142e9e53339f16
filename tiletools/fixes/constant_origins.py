"""Follows an expression back to the integers that the user has written for it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import libcst as cst

from tiletools.autodd import Program, dialect


class WrittenInteger(NamedTuple):
    """An integer, with the kernel's name for it."""

    name: str
    program: Program
    node: cst.Integer


class OriginFinder:
    """Goes through assignments, parameters and their arguments. Attributes and keys are followed by their names."""

    def __init__(self, programs: Iterable[Program]) -> None:
        self._programs = list(programs)
        self._seen: set[cst.CSTNode] = set()

    def of(self, program: Program, node: cst.CSTNode, name: str = "") -> Iterator[WrittenInteger]:
        """Each origin once. One that stands in the expression itself has no name."""
        if node in self._seen:
            return
        self._seen.add(node)
        match node:
            case cst.Integer():
                yield WrittenInteger(name, program, node)
            case cst.Name():
                for source, value in self._values(program, node):
                    yield from self.of(source, value, name or node.value)
            case (
                cst.Attribute(attr=cst.Name(value=key))
                | cst.Subscript(slice=[cst.SubscriptElement(slice=cst.Index(value=cst.SimpleString(raw_value=key)))])
            ):
                for source, value in self._named(key, anywhere=True):
                    yield from self.of(source, value, name or key)
            case cst.Tuple() | cst.List():
                yield from (found for each in node.elements for found in self.of(program, each.value, name))
            case cst.IfExp():
                yield from (found for each in (node.body, node.orelse) for found in self.of(program, each, name))
            case cst.BinaryOperation() | cst.Call():
                parts = [each.value for each in node.args] if isinstance(node, cst.Call) else [node.left, node.right]
                is_choice = isinstance(node, cst.Call) and program.code(node.func) in ("min", "max")
                for each in (each for each in parts if is_choice or not isinstance(each, cst.Integer)):
                    yield from self.of(program, each, name if is_choice else "")

    def _values(self, program: Program, name: cst.Name) -> Iterator[tuple[Program, cst.CSTNode]]:
        variable = program.variable(name)
        for binding in variable.bindings if variable else ():
            if isinstance(binding, cst.Param):
                yield from self._arguments(program, binding)
            elif isinstance(binding, cst.ImportFrom):
                yield from self._named(name.value, anywhere=True)
            elif value := _assigned(program, binding):
                yield program, value

    def _arguments(self, program: Program, parameter: cst.Param) -> Iterator[tuple[Program, cst.CSTNode]]:
        function, name = program.parent(program.parent(parameter)), parameter.name.value
        if not isinstance(function, cst.FunctionDef):
            return
        order = [each for each in function.params.params if each.name.value != "self"]
        is_defaulted, is_called = False, False
        for source in self._programs:
            for call in source.find(cst.Call):
                if function.name.value in source.code(call.func).split(".")[-2:]:
                    given = dict(zip(order, dialect.positional(call), strict=False)).get(parameter)
                    given = given or next((e for e in call.args if e.keyword and e.keyword.value == name), None)
                    is_defaulted, is_called = is_defaulted or not given, True
                    yield from [(source, given.value)] if given else ()
        if is_defaulted or not is_called:  # an autotuner or a `**` may give it
            yield from self._named(name, anywhere=False)
            yield from [(program, parameter.default)] if parameter.default else ()

    def _named(self, name: str, *, anywhere: bool) -> Iterator[tuple[Program, cst.CSTNode]]:
        """The values under a name in configs, and if `anywhere`, in fields, constants and options."""
        for program in self._programs:
            for entry in program.find(cst.DictElement):
                yield from [(program, entry.value)] if getattr(entry.key, "raw_value", None) == name else ()
            for call in program.find(cst.Call):
                keywords = {each.keyword.value: each.value for each in call.args if each.keyword}
                flags = [getattr(each.value, "raw_value", "").lstrip("-").replace("-", "_") for each in call.args]
                if name in keywords and (anywhere or program.code(call.func) == "dict"):
                    yield program, keywords[name]
                elif anywhere and name in flags and "default" in keywords:
                    yield program, keywords["default"]
            for target in program.find(cst.Name) if anywhere else ():
                owner = program.parent(target)
                whole = owner if isinstance(owner, cst.Attribute) and owner.attr is target else target
                is_local = whole is target and any(
                    isinstance(each, cst.FunctionDef) for each in program.ancestors(target)
                )
                if target.value == name and not is_local and (value := _assigned(program, whole)):
                    yield program, value


def _assigned(program: Program, target: cst.CSTNode) -> cst.CSTNode | None:
    """What an assignment or a loop gives a target."""
    owner = program.parent(target)
    if isinstance(owner, cst.AnnAssign) and owner.target is target:
        return owner.value
    if isinstance(owner, cst.For | cst.CompFor) and owner.target is target:
        return None if dialect.operator(program, owner.iter) else owner.iter
    if isinstance(owner, cst.AssignTarget):
        return getattr(program.parent(owner), "value", None)
    if isinstance(owner, cst.Element) and isinstance(targets := program.parent(owner), cst.Tuple):
        values = _assigned(program, targets)
        if isinstance(values, cst.Tuple) and len(values.elements) == len(targets.elements):
            return values.elements[targets.elements.index(owner)].value
    return None
