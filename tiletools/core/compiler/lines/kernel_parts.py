"""Takes a `PrimFunc` from the frontend apart, and builds smaller ones from its parts. Use this in a worker."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.nodes import Node, PrimFunc, Stmt
from tiletools.core.compatibility.release import predates_tirx
from tiletools.core.compatibility.ties import tirx
from tiletools.core.ir.effects import buffers_used, uses
from tiletools.core.ir.expressions import operator_name, subexpressions
from tiletools.core.ir.statements import (
    OPERATIONS,
    Statement,
    buffers_of,
    children,
    holds_the_rest,
    is_launch,
    position_of,
    span_of,
    walk,
)
from tiletools.core.model.position import Position
from tiletools.core.model.syntax import call_in, declaration_in, function_at, naming_line

_OPERATIONS = (*OPERATIONS, "AssertStmt")
_ENCLOSURES = ("For", "While", "IfThenElse", "AttrStmt")
_READABLE = ("global", "shared", "shared.dyn", "local", "local.fragment", "local.var")
_SCHEDULE = "tl_pipeline_"  # `order`, `stage` and the like of `T.Pipelined`, which have an entry for each statement


@dataclass(frozen=True)
class Operation:
    """A statement that does work: a store, or a call such as `T.gemm`."""

    position: Position | None
    operator: str  # "reduce", "gemm", or nothing for a store
    buffers: frozenset[str]


@dataclass(frozen=True)
class Surroundings:
    """The lines of all that an operation rests on, in the order in which a `Probe` takes it in."""

    launch: Position | None
    declarations: Sequence[Position | None]  # parameters, allocations and annotated layouts
    steps: Sequence[Position | None]  # its buffers; the loops, branches and variables before it; macros' results


@dataclass(frozen=True)
class Probe:
    """A kernel that has the first few of an operation's surroundings, and does nothing but read their values."""

    operation: int
    steps: int
    declarations: int | None = None  # None for all


@dataclass(frozen=True)
class _Ingredient:
    position: Position | None
    statement: Any = None
    value: Any = None


def _kind(node: Node) -> str:
    return type(node).__name__


class Parts:
    """The parts of one kernel. Operations are known by their index in program order."""

    def __init__(self, func: PrimFunc) -> None:
        self._func = func
        self._statements = list(walk(func))
        self._operations = [each for each in self._statements if _kind(each.node) in _OPERATIONS]
        self._buffers = buffers_of(func)
        self._definition = position_of(func)
        self.operations = [_described(each) for each in self._operations]

    def first_operation_from(self, position: Position) -> int | None:
        """The first operation on a line; for a buffer's line, its first user; for any other, the first that follows."""
        lines = [each.position for each in self.operations]
        if position in lines:
            return lines.index(position)
        if declared := self.buffers_at(position):
            return next((index for index, each in enumerate(self.operations) if each.buffers & declared), None)
        before = itertools.takewhile(lambda each: each.position != position, self._statements)
        index = sum(_kind(each.node) in _OPERATIONS for each in before)
        return index if index < len(lines) else None

    def buffers_at(self, position: Position | None) -> frozenset[str]:
        """The names of the buffers that a line declares."""
        return frozenset(str(each.name) for each in self._buffers if position and position_of(each) == position)

    def allocations(self) -> dict[str, Position | None]:
        """The line of each buffer that is no parameter, by its name."""
        return {str(each.name): position_of(each) for each in self._buffers[len(self._func.buffer_map) :]}

    def declarations_of(self, name: str) -> list[Position]:
        """The lines that give a buffer or a variable this name."""
        found = [position_of(each) for each in self._buffers if each.name == name]
        for each in self._statements:
            variable = getattr(each.node, "loop_var" if _kind(each.node) == "For" else "var", None)
            if variable is not None and variable.name == name and each.position:
                found.append(naming_line(each.position, name))
        return list(filter(None, found or [self._in_source(name)]))

    def surroundings(self, index: int) -> Surroundings:
        """What a `Probe` of an operation can hold."""
        launch = _launch_of(self._operations[index]) or self._definition
        return Surroundings(
            launch, [line for _, line in self._declarations()], [s.position for s in self._steps(index)]
        )

    def keeping(self, kept: Collection[int], *, schedules: bool) -> PrimFunc:
        """The kernel with only these operations. Without `schedules`, a loop that loses one loses its schedule."""
        return self._func.with_body(self._rebuilt(self._dropping(kept), schedules))

    def without(self, statements: Collection[Stmt]) -> PrimFunc:
        """The kernel without the operations that are, or lie in, these statements."""
        ways = enumerate((each.node, *each.parents) for each in self._operations)
        return self.keeping(
            [index for index, way in ways if not any(map(statements.__contains__, way))], schedules=True
        )

    def probe(self, probe: Probe, *, schedules: bool) -> PrimFunc:
        """The kernel that a `Probe` stands for."""
        operation, steps = self._operations[probe.operation], self._steps(probe.operation)
        taken, left = steps[: probe.steps], steps[probe.steps :]
        changes = self._dropping(())
        changes.update({step.statement: None for step in left if _kind(step.statement) == "Bind"})
        end = next((step.statement for step in left if _kind(step.statement) in _ENCLOSURES), operation.node)
        values = [step.value for step in taken if step.value is not None]
        changes[end] = tirx.Evaluate(tirx.call_extern("int32", "printf", tirx.StringImm(""), *values))
        undeclared = set() if probe.declarations is None else {k for k, _ in self._declarations()[probe.declarations :]}
        func = self._func
        params = [param for param in func.params if param not in undeclared]
        buffers = {param: func.buffer_map[param] for param in params if param in func.buffer_map}
        return tirx.PrimFunc(params, self._rebuilt(changes, schedules, undeclared), func.ret_type, buffers, func.attrs)

    def _in_source(self, name: str) -> Position | None:
        return self._definition and declaration_in(self._definition.file, function_at(self._definition), name)

    def _declarations(self) -> list[tuple[object, Position | None]]:
        """Each parameter, each allocation (by its pointer) and each annotated layout, with its line."""
        func = self._func
        found: list[tuple[object, Position | None]] = [
            (param, position_of(func.buffer_map[param]) if param in func.buffer_map else self._in_source(param.name))
            for param in func.params
        ]
        found += [(buffer.data, position_of(buffer)) for buffer in self._buffers[len(func.buffer_map) :]]
        for block in (each for each in self._statements if _kind(each.node) == "SBlock"):
            for pointer in sorted(block.node.annotations.get("layout_map", ()), key=lambda each: str(each.name)):
                owner = next((position_of(each) for each in self._buffers if each.data.same_as(pointer)), None)
                calls = (call_in(place, "annotate_layout", pointer.name) for place in (owner, block.position) if place)
                found.append((("layout_map", pointer), next(filter(None, calls), owner)))
        return found

    def _steps(self, index: int) -> list[_Ingredient]:
        operation = self._operations[index]
        positions = {each.node: each.position for each in self._statements}
        way = [*_way_to(operation), operation.node]
        inside = [each for node in way for each in subexpressions(node)]
        buffers = dict.fromkeys(use.buffer for node in way for use in uses(node) if use.buffer)
        steps = [
            _Ingredient(position_of(buffer), value=tirx.BufferLoad(buffer, [0] * len(buffer.shape)))
            for buffer in (buffers if _launch_of(operation) else ())  # the host can read none
            if buffer.scope() in _READABLE and position_of(buffer)
        ]
        scalars = (param for param in self._func.params if any(map(param.same_as, inside)))
        steps += [_Ingredient(self._in_source(param.name), value=param) for param in scalars]
        for node in way:
            results = [each for each in list(subexpressions(node))[:0:-1] if each.dtype not in ("handle", "void", "")]
            steps += [_Ingredient(position, value=each) for each in results if (position := position_of(each))]
            if node is not operation.node:
                bound = node.var if _kind(node) == "Bind" and node.var.dtype != "handle" else None
                steps.append(_Ingredient(positions[node], node, node.loop_var if _kind(node) == "For" else bound))
        return steps

    def _dropping(self, kept: Collection[int]) -> dict[Node, Stmt | None]:
        return {each.node: None for index, each in enumerate(self._operations) if index not in kept}

    def _rebuilt(
        self, changes: Mapping[Node, Stmt | None], schedules: bool, undeclared: Collection[object] = ()
    ) -> Stmt:
        """The body with statements replaced or (for None) removed, and without what is then left with no work."""

        nothing, unchanged = tirx.Evaluate(0), {each.node for each in self._statements}

        unbound = {node.var for node in changes if holds_the_rest(node)}

        def replaced(node: Node) -> Stmt | None:
            if node not in changes or holds_the_rest(node):
                return None
            return nothing if changes[node] is None else changes[node]

        def tidied(node: Node) -> Stmt | None:
            kind = _kind(node)
            if kind == "Bind" and holds_the_rest(node):
                return node.body if node.var in unbound or _is_nothing(node.body) else None
            if kind in ("SeqStmt", "Bind"):  # TVM has made a sequence of one into that statement
                rest = [each for each in getattr(node, "seq", ()) if not (each in changes or _is_nothing(each))]
                while rest and _kind(rest[-1]) == "Bind" and not holds_the_rest(rest[-1]):
                    rest.pop()
                return tirx.SeqStmt(rest) if len(rest) > 1 else rest[0] if rest else nothing
            if kind == "SBlock":
                return _block_without(node, undeclared) if undeclared else None
            if kind in _OPERATIONS or node in unchanged:
                return None
            if all(map(_is_nothing, children(getattr(node, "block", node)))):
                return nothing
            return _unscheduled(node) if kind == "For" and not schedules else None

        kinds = ("SeqStmt", "SBlock", "SBlockRealize", *_ENCLOSURES, *_OPERATIONS, *["Bind"] * predates_tirx())
        return ties.ir_transform(self._func.body, replaced, tidied, [f"tirx.{kind}" for kind in kinds])


def _is_nothing(statement: Stmt) -> bool:
    return _kind(statement) == "Evaluate" and _kind(statement.value) == "IntImm"


def _described(operation: Statement) -> Operation:
    node = operation.node
    operator = operator_name(node.value) if _kind(node) == "Evaluate" else ""
    return Operation(operation.position, operator, buffers_used(node))


def _launch_of(operation: Statement) -> Position | None:
    launches = (each for each in operation.parents if is_launch(each))
    return next(map(position_of, launches), None)


def _way_to(operation: Statement) -> Iterator[Stmt]:
    """Inside its `T.Kernel`: the statements round an operation, and the variables that are bound before it."""
    path = [*operation.parents, operation.node]
    block = max((depth for depth, node in enumerate(path) if _kind(node) == "SBlock"), default=0)
    for parent, child in zip(path[block:], path[block + 1 :], strict=False):
        if _kind(parent) in (*_ENCLOSURES, "Bind"):
            yield parent
        elif _kind(parent) == "SeqStmt":
            for sibling in parent.seq:
                if sibling.same_as(child):
                    break
                if _kind(sibling) == "Bind":
                    yield sibling


def _unscheduled(loop: Stmt) -> Stmt | None:
    kept = {key: value for key, value in loop.annotations.items() if not key.startswith(_SCHEDULE)}
    if len(kept) == len(loop.annotations):
        return None
    return tirx.For(loop.loop_var, loop.min, loop.extent, loop.kind, loop.body, None, kept, loop.step, span_of(loop))


def _block_without(block: Stmt, undeclared: Collection[object]) -> Stmt:
    annotations = dict(block.annotations.items())
    for key, entries in annotations.items():
        if isinstance(entries, Mapping):
            annotations[key] = {k: v for k, v in entries.items() if k not in undeclared and (key, k) not in undeclared}
    buffers = [buffer for buffer in block.alloc_buffers if buffer.data not in undeclared]
    head = (block.iter_vars, block.reads, block.writes, block.name_hint)
    return tirx.SBlock(*head, block.body, block.init, buffers, block.match_buffers, annotations, span_of(block))
