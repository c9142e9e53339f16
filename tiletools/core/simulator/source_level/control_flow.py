"""Sequences, stores, branches and the loops that run one iteration at a time.

A step gives, for each lane of its frame, how the lane has left: 0 if it goes on, or one of the codes below.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.nodes import Node
from tiletools.core.ir.expressions import operands, operator_name, subexpressions
from tiletools.core.ir.statements import in_sequence
from tiletools.core.ir.threads import WARP
from tiletools.core.simulator.number_types import Array, NotModelled
from tiletools.core.simulator.source_level.buffer_views import element_of
from tiletools.core.simulator.source_level.elementwise import cast
from tiletools.core.simulator.source_level.frame import Frame
from tiletools.core.simulator.source_level.lanewise import BLOCK, THREAD, Lanewise, merged
from tiletools.core.simulator.source_level.loads_and_stores import store
from tiletools.core.simulator.source_level.races import with_rival_warps
from tiletools.core.simulator.source_level.reducer_buffers import accumulating_store
from tiletools.core.simulator.source_level.translator import (
    CALLS,
    ESCAPES,
    ORDERED,
    WAITS,
    CodeUsage,
    Step,
    Translator,
    do_nothing,
    statement,
)

CONTINUES, BREAKS, RETURNS = np.int8(1), np.int8(2), np.int8(3)
_ESCAPES = {"continue_loop": CONTINUES, "break_loop": BREAKS, "loop_break": BREAKS, "thread_return": RETURNS}


@statement("SeqStmt")
def _sequence(t: Translator, node: Node) -> Step:
    steps = [t.single_step(each) for each in in_sequence(node)]

    def run(frame: Frame) -> Array | None:
        left, rest = None, frame
        for step in steps:
            if (leaving := step(rest)) is not None:
                left = merged(left, frame.lifted(leaving, rest))
                if not (staying := rest.narrowed(leaving == 0)):
                    break
                rest = staying
        return left

    return run


@statement("Evaluate")
def _evaluate(t: Translator, node: Node) -> Step:
    if (name := operator_name(node.value)) in _ESCAPES:
        t.usage.traits |= {ESCAPES, "returns"} if name == "thread_return" else {ESCAPES}
        return lambda frame: _ESCAPES[name] if frame.mask is None else frame.mask * _ESCAPES[name]
    compute = t.value(node.value)
    t.usage.traits.add(CALLS)

    def run(frame: Frame) -> None:
        compute(frame)

    return run


@statement("Bind")
def _bind(t: Translator, node: Node) -> Step:
    slot = t.slot(node.var)
    t.definitions[slot] = node.value
    if not t.bound.issuperset(t.slot(each) for each in ties.undefined_vars(node.value) if each.dtype != "handle"):
        return do_nothing  # its uses compute it
    compute = t.value(node.value)
    t.bind(node.var)

    def run(frame: Frame) -> None:
        frame.variables[slot] = _detached(compute(frame))

    return run


def _detached(value: Any) -> Any:
    """A value that stays as it is. It may be a view of memory that will change."""
    is_view = isinstance(value, Lanewise) and value.base.base is not None
    return Lanewise(value.base.copy(), value.taint, value.steps) if is_view else value


@statement("BufferStore")
def _store(t: Translator, node: Node) -> Step:
    if accumulate := accumulating_store(t, node):
        return accumulate
    with t.watching() as usage:
        value = t.value(node.value)
    view, site = element_of(t, node, reads=False, writes=True), t.site
    site.keeps_otherwise = _keeps_otherwise(node)
    repeatable = not (usage.traits or any(each.writes for each in usage.touches))
    rereads = [each for each in usage.touches if each.slot == t.slot(node.buffer.data) and not each.is_atomic]
    is_open = rereads and node.buffer.scope().startswith(("shared", "global"))
    reads_its_own = all(each.indices and ties.structural_equal(each.indices, node.indices) for each in rereads)
    warp_slot = t.slot()

    def run(frame: Frame) -> None:
        if is_open and frame.batch.thread_count > WARP and not (frame.is_joint or frame.iteration):
            at = (target := view.element(frame)).addresses(frame)
            if not (reads_its_own and at.shape[THREAD] > 1 and at.are_distinct(ignoring=BLOCK)):
                frame = with_rival_warps(frame, target.memory, warp_slot)

        def compute() -> Lanewise:
            return cast(frame, site, value(frame), view.kind)

        result = compute()
        store(frame, view.element(frame), result, site, compute if repeatable else None)

    return run


def _keeps_otherwise(store: Node) -> bool:
    def is_own(node: Node) -> bool:
        return type(node).__name__ == "BufferLoad" and node.buffer.same_as(store.buffer)

    def uncast(node: Node) -> Node:
        return uncast(node.value) if type(node).__name__ == "Cast" else node

    choice = uncast(store.value)
    if operator_name(choice) != "if_then_else" and type(choice).__name__ != "Select":
        return False
    sides = map(uncast, operands(choice)[1:])
    kept = [each for each in sides if is_own(each) and ties.structural_equal(each.indices, store.indices)]
    return len(kept) == 1 == sum(map(is_own, subexpressions(store.value)))


@statement("IfThenElse")
def _branch(t: Translator, node: Node) -> Step:
    condition = together(t, lambda: t.steer(node.condition, "a branch"))
    with t.watching() as usage:
        sides = [None if each is None else t.step(each) for each in (node.then_case, node.else_case)]
    may_part, waits = ESCAPES not in usage.traits, WAITS in usage.traits

    def run(frame: Frame) -> Array | None:
        on, left, roles = condition(frame).array.astype(bool, copy=False), None, frame.batch.roles
        for side, lanes in zip(sides, (on, ~on), strict=True):
            if not (side and (inner := frame.narrowed(lanes))):
                continue
            if roles and may_part and inner is not frame and not frame.extents and (waits or roles.has_branches):
                roles.begin(threads_of(inner), functools.partial(side, replace(inner, variables={**inner.variables})))
            elif (leaving := side(inner)) is not None:
                left = merged(left, frame.lifted(leaving, inner))
        return left

    return run


def threads_of(frame: Frame) -> Array:
    """For each row of the batch and each thread, whether it runs."""
    threads = np.zeros((len(frame.batch.numbers), frame.batch.thread_count), bool)
    threads[frame.rows] = frame.threads_on()
    return threads


def gathering(run: Callable[[Frame], Array], *, is_barrier: bool = False) -> Callable[[Frame], Array]:
    """The same, once the frame's threads have come out of the branches that they have begun."""

    def gathered(frame: Frame) -> Array:
        if (roles := frame.batch.roles) and roles.has_branches:
            roles.gather(threads_of(frame), is_barrier=is_barrier)
        return run(frame)

    return gathered


def together(t: Translator, translate: Callable[[], Callable[[Frame], Lanewise]]) -> Callable[[Frame], Lanewise]:
    """The closure of a condition or a bound, which waits for the branches if it reads what they may write."""
    with t.watching() as usage:
        compute = translate()
    return gathering(compute) if usage.touches else compute


def loop_body(t: Translator, node: Node) -> tuple[Step, CodeUsage]:
    """A loop's body, and what it uses. A `break` in it goes no further."""
    had_escapes = ESCAPES in t.usage.traits
    t.loops.append(node)
    with t.watching() as usage:
        body = t.step(node.body)
    t.loops.pop()
    if not had_escapes and "returns" not in usage.traits:
        t.usage.traits.discard(ESCAPES)
    return body, usage


def repeat(frame: Frame, body: Step, enter: Callable[[Frame, int], Frame | None], counts: Iterator[int]) -> Array:
    """Run a body for as long as `enter` gives lanes."""
    returned, rest = None, frame
    for count in counts:
        if not (running := enter(rest, count)):
            break
        rest = running
        if (leaving := body(rest)) is not None:
            if (leaving == RETURNS).any():
                returned = merged(returned, frame.lifted(leaving * (leaving == RETURNS), rest))
            if not (running := rest.narrowed(leaving < BREAKS)):
                break
            rest = running
    return returned


def serial_loop(t: Translator, node: Node, slot: int, body: Step) -> Step:
    """A `For`, one iteration after the other."""
    if getattr(node, "step", None) is not None:
        raise NotModelled("a loop with a step of its own is not modelled")
    start, extent = (together(t, functools.partial(t.steer, each, "a loop")) for each in (node.min, node.extent))
    start_slot, extent_slot, dtype = t.slot(), t.slot(), np.dtype(str(node.loop_var.dtype))

    def run(frame: Frame) -> Array | None:
        first, count = _detached(start(frame)), _detached(extent(frame))
        frame.variables.update({start_slot: first.times(1, dtype), extent_slot: count})
        least, most = count.bounds()

        def enter(rest: Frame, done: int) -> Frame | None:
            inner = rest if done < least else rest.narrowed(rest.variables[extent_slot].array > done)
            if inner:
                inner.variables[slot] = inner.variables[start_slot].plus(Lanewise(dtype.type(done)))
            return inner

        return repeat(frame, body, enter, iter(range(most)))

    return run


@statement("While")
def _while(t: Translator, node: Node) -> Step:
    with t.watching() as whole:
        condition = together(t, lambda: t.steer(node.condition, "a loop"))
        body, _ = loop_body(t, node)
    if any(each.is_atomic and not each.writes for each in whole.touches):
        t.usage.traits.add(ORDERED)  # it may wait for an earlier block

    def enter(rest: Frame, done: int) -> Frame | None:
        return rest.narrowed(condition(rest).array.astype(bool, copy=False))

    return lambda frame: repeat(frame, body, enter, itertools.count())


@statement("DeclBuffer")
def _declaration(t: Translator, node: Node) -> Step:
    return do_nothing
