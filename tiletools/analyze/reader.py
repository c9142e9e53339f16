"""Reads a `PrimFunc` from the frontend: its loops, branches and jumps become the nests of its work."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from tiletools.analyze.costs import WorkCollector
from tiletools.analyze.forms import ENDLESS, Space
from tiletools.analyze.loops import Recurrence, limit_by, limit_by_tensors
from tiletools.analyze.values import Values, is_integer, reason_for, unknown
from tiletools.analyze.work import Nest
from tiletools.core.compatibility.nodes import Buffer, Expr, Stmt, Var
from tiletools.core.compatibility.ties import tirx
from tiletools.core.ir.effects import WRITE, uses
from tiletools.core.ir.expressions import operator_name
from tiletools.core.ir.statements import children, position_of, walk
from tiletools.core.ir.threads import DEFAULT_THREADS

_JUMPS = {"loop_break": "break", "break_loop": "break", "continue_loop": "continue"}
_JUMPS |= {"thread_return": "return", "ret": "return"}
_FALSE, _TRUE = tirx.const(False, "bool"), tirx.const(True, "bool")


class Reader:
    """Walks one function. Its work is then in `effects`."""

    def __init__(self, space: Space, names: dict[Var, Expr]) -> None:
        self.space = space
        self.values = Values(space)
        self.values.names.update(names)
        self.values.scalars = dict.fromkeys(_JUMPS.values(), _FALSE)
        self.effects = WorkCollector(space, self.values)
        self.grids: list[list[Expr]] = []  # the extents of each launch
        self.pointers: set[Var] = set()  # the data of buffers whose address is computed
        self._blocks: dict[str, Any] = {}
        self._thread_names: dict[int, Var] = {}
        self._trying = False  # a loop's body is being read only for what it does to scalars

    def read(self, stmt: Stmt, nest: Nest) -> None:
        nest = replace(nest, position=position_of(stmt) or nest.position)
        match type(stmt).__name__:
            case "For" if stmt.thread_binding is not None:
                self._launch(stmt, stmt.thread_binding.thread_tag, stmt.loop_var, stmt.extent, nest)
            case "AttrStmt" if stmt.attr_key == "thread_extent":
                self._launch(stmt, stmt.node.thread_tag, stmt.node.var, stmt.value, nest)
            case "For" | "While":
                self._loop(stmt, nest)
            case "IfThenElse":
                self._branch(stmt, nest)
            case "SBlock":
                self._block(stmt, nest)
            case "Bind" | "BufferStore" | "Evaluate":
                self._leaf(stmt, nest)
                for child in children(stmt):
                    self.read(child, nest)
            case _:
                for child in children(stmt):
                    self.read(child, nest)

    def _running(self, nest: Nest) -> Nest:
        """The nest without the points at which a jump has been taken."""
        jumps = (self.values.scalars[jump] for jump in ("break", "continue", "return"))
        return nest.given(*(tirx.Not(taken) for taken in jumps if not taken.same_as(_FALSE)))

    def _note(self, stmt: Stmt, nest: Nest) -> None:
        if not self._trying:
            self.effects.add(stmt, self._running(nest))

    def _leaf(self, stmt: Stmt, nest: Nest) -> None:
        values, name = self.values, operator_name(stmt.value)
        self._note(stmt, nest)
        before = dict(values.scalars)
        if isinstance(stmt, tirx.BufferStore):
            values.store(stmt)
        elif name in _JUMPS:
            values.scalars[_JUMPS[name]] = _TRUE
        elif name == "launch_thread_idx":
            self._thread_names[int(stmt.value.args[0])] = stmt.var
        elif isinstance(stmt, tirx.Bind) and stmt.var.dtype == "handle":
            self.pointers.add(stmt.var)
        elif isinstance(stmt, tirx.Bind) and stmt.var.dtype.lanes == 1:
            values.names[stmt.var] = values.of(stmt.value)
        for use in uses(stmt.value):
            if use.effect & WRITE:
                values.forget(use.data)
        for taken in (before["break"], before["continue"]):
            if not taken.same_as(_FALSE):
                values.join(taken, before, values.scalars)

    def _launch(self, stmt: Stmt, tag: str, name: Var, extent: Expr, nest: Nest) -> None:
        extent = self.values.of(extent)
        if tag.startswith("threadIdx") and "xyz".index(tag[-1]) < len(nest.threads) == 3:
            self.values.names[name] = thread = nest.threads["xyz".index(tag[-1])]  # a second name for the same threads
            return self.read(stmt.body, nest.given(thread < extent))
        var = self.space.variable(max(extent.value, 0) if isinstance(extent, tirx.IntImm) else 1, name.dtype)
        self.values.names[name] = var
        nest = nest.over(var)
        if tag.startswith("threadIdx"):
            nest = replace(nest, threads=(*nest.threads, var))
            self._number_threads(nest)
        elif tag.startswith("blockIdx"):
            if not any(block in nest.variables for block in self._blocks.values()):
                self.grids.append([])
                self._blocks = {}
            self.grids[-1].append(extent)
            self._blocks[tag[-1]] = var
        return self.read(stmt.body, nest)

    def _number_threads(self, nest: Nest) -> None:
        self.values.thread = tirx.const(0, "int32")
        for var in reversed(nest.threads):
            self.values.thread = self.values.thread * self.space.variables[var].size + var

    def _block(self, block: Stmt, nest: Nest) -> None:
        if self._thread_names:
            sizes = [
                self.values.of(tirx.convert(size))
                for size in block.annotations.get("tl.launch_threads", [DEFAULT_THREADS])
            ]
            threads = [self.space.variable(size) for size in [*map(int, sizes), 1, 1][:3]]
            self.values.names.update({name: threads[axis] for axis, name in self._thread_names.items()})
            self._thread_names = {}
            nest = replace(nest.over(*threads), threads=tuple(threads))
            self._number_threads(nest)
        if cluster := block.annotations.get("cluster_dims"):
            self.values.cluster_rank = tirx.const(0, "int32")
            for axis, size in reversed(list(zip("xyz", map(int, cluster), strict=False))):
                self.values.cluster_rank = self.values.cluster_rank * size + self._blocks.get(axis, 0) % size
        for child in children(block):
            self.read(child, nest)

    def _branch(self, stmt: Stmt, nest: Nest) -> None:
        self._note(stmt, nest)
        condition, before, ends = self.values.of(stmt.condition).astype("bool"), self.values.scalars, []
        for body, holds in ((stmt.then_case, condition), (stmt.else_case, tirx.Not(condition))):
            self.values.scalars = dict(before)
            if body is not None:
                self.read(body, nest.given(holds))
            ends.append(self.values.scalars)
        self.values.join(condition, *ends)

    def _loop(self, loop: Stmt, nest: Nest) -> None:
        values, counted = self.values, isinstance(loop, tirx.For)
        var = self.space.variable(ENDLESS, loop.loop_var.dtype if counted else "int32")
        rounds: Any = None  # of a `while`, it is not known yet
        if counted:
            self._note(loop, nest)
            step = 1 if loop.step is None else loop.step
            rounds = values.of(loop.extent if loop.step is None else tirx.ceildiv(loop.extent, step))
            limit_by(self.space, var, rounds)
            values.names[loop.loop_var] = values.of(loop.min) + var * values.of(tirx.convert(step))
        inside = self._running(nest).over(var)
        if counted and loop.kind == tirx.ForKind.PARALLEL and not _is_private(loop):
            inside = replace(inside, together=True)
        outer = {jump: values.scalars[jump] for jump in ("break", "continue")}
        fresh = dict.fromkeys(outer, _FALSE)
        carried = Recurrence(self.space, var, {key: value for key, value in values.scalars.items() if key not in outer})
        if not counted or _carries(loop):
            values.scalars = {**carried.placeholders, **fresh, "return": _FALSE}
            condition = var < rounds if counted else values.of(loop.condition)
            trying, self._trying = self._trying, True
            self.read(loop.body, inside)
            self._trying = trying
            rounds = carried.solve(values.scalars, condition, rounds)
            limit_by(self.space, var, rounds)
        first = len(self.effects.accesses)
        values.scalars = {**carried.inside, **fresh}
        inside = inside.given(var < rounds)
        if not counted:
            self._note(loop, inside)
        self.read(loop.body, inside)
        assigned = {key: unknown(reason_for(key), value.dtype) for key, value in values.scalars.items()}
        values.scalars = {**assigned, **carried.afterwards, **outer}
        if self.space.variables[var].size == ENDLESS and not self._trying:
            limit_by_tensors(self.space, var, self.effects.accesses[first:])


def _carries(loop: Stmt) -> bool:
    """Whether one round of a loop can change the integers of the next, or end the loop."""
    for statement in walk(loop.body):
        if operator_name(getattr(statement.node, "value", None)) in _JUMPS:
            return True
        written = _written(statement.node)
        if any(buffer.scope() in ("local", "local.var") and is_integer(buffer.dtype) for buffer in written):
            return True
    return False


def _is_private(loop: Stmt) -> bool:
    """Whether a parallel loop only fills arrays of which each thread has its own, so that each runs all of it."""
    scopes = {buffer.scope() for each in walk(loop.body) for buffer in _written(each.node)}
    return scopes == {"local"}


def _written(stmt: Stmt) -> list[Buffer]:
    return [use.buffer for use in uses(stmt) if use.buffer and use.effect & WRITE]
