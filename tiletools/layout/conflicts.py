"""Explains a failure of layout inference: the two layouts, the line behind each, and one concrete case."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tiletools.core.compatibility.nodes import Buffer, Module
from tiletools.core.compiler.lowering import lower
from tiletools.core.compiler.passes import PassRun
from tiletools.core.model.failure import Failed, Failure, Stage
from tiletools.core.model.kernel import Kernel
from tiletools.core.model.position import Position
from tiletools.core.workers.fork_server import send_event
from tiletools.core.workers.runner import Limits, run_in_worker
from tiletools.layout.agreement import Difference, element_name, find_difference, strangers, thread_list
from tiletools.layout.arrays import NOBODY, LayoutArrays
from tiletools.layout.culprits import InferenceTrials, LayoutOperation, annotation_of, find_operations
from tiletools.layout.inferred import Tile, buffer_tile, extents
from tiletools.layout.loop_threads import touching_threads
from tiletools.layout.messages import layouts_in
from tiletools.layout.snapshots import INFERENCE, Snapshots

_LIMITS = Limits(seconds=60)


@dataclass(frozen=True)
class Claim:
    """One of the layouts in a conflict, and what asks for it."""

    role: str  # "laid out by T.gemm"
    position: Position | None
    arrays: LayoutArrays
    follows: tuple[str, Position | None] | None = None  # for a loop: the fragment that sets its threads, and why


@dataclass(frozen=True)
class Conflict:
    """A failure of layout inference. It has two sides, or one that is invalid by itself, or none."""

    buffer: str = ""
    sides: tuple[Claim, ...] = ()
    difference: Difference | None = None
    case: str | None = None
    buffers: tuple[Tile, ...] = ()  # those that the lines use
    lines: tuple[Position, ...] = ()  # enough to cause the failure
    note: str | None = None  # why there are no sides


def explain_conflict(kernel: Kernel, failure: Failure) -> Conflict | None:
    """None if the failure is not about layouts. Call this outside a worker."""
    if failure.stage is not Stage.LOWER or not (failure.pass_name == INFERENCE or "layout" in failure.summary.lower()):
        return None
    drafts: list[Conflict] = []  # the compiler may crash on the way
    outcome = run_in_worker(_explain, kernel, failure, limits=_LIMITS, on_event=drafts.append)
    return outcome.value or (drafts[-1] if drafts else None)


class _Drafter(Snapshots):
    """Says what can be said without running layout inference, before that starts."""

    def __init__(self, failure: Failure) -> None:
        super().__init__()
        self.failure = failure

    def before(self, module: Module, run: PassRun) -> None:
        super().before(module, run)
        if run.name == INFERENCE and not run.depth:
            here = [each for each in find_operations(self.uninferred) if each.position == self.failure.position]
            send_event(replace(_involving(here), note="the compiler crashes here, and names no layouts"))


def _explain(kernel: Kernel, failure: Failure) -> Conflict | None:
    snapshots = _Drafter(failure)
    with contextlib.suppress(Failed):
        lower(kernel, [snapshots])
    if snapshots.uninferred is None:
        return None
    experiment = InferenceTrials(kernel, snapshots.uninferred, failure)
    culprits = experiment.culprits()
    conflict = _involving(culprits)
    try:
        layouts = layouts_in(failure.message)[-2:]
    except ValueError as error:
        return replace(conflict, note=f"the layouts in the compiler's message cannot be drawn: {error}")
    buffer = _subject(experiment, culprits, layouts[-1][1]) if layouts else None
    if buffer is None:
        return replace(conflict, note=f"the compiler's message names no {'buffer' if layouts else 'layouts'}")
    conflict = replace(conflict, buffer=str(buffer.name))
    if layouts[0][0] == "loop" and len(layouts) == 2:
        return _with_loop(conflict, experiment, culprits, buffer, layouts[0][1], layouts[1][1])
    sides = tuple(_origin(experiment, culprits, buffer, arrays) for _, arrays in layouts)
    if len(sides) == 1:
        return replace(conflict, sides=sides, case=_overlap(conflict.buffer, sides[0].arrays))
    first, second = sorted(sides, key=lambda side: side.position or Position("", 0))
    try:
        difference = find_difference(first.arrays, second.arrays)
    except ValueError as error:
        return replace(conflict, note=str(error))
    case = difference.case(conflict.buffer, [f"the layout of {_cite(side)}" for side in (first, second)])
    return replace(conflict, sides=(first, second), difference=difference, case=case)


def _involving(operations: Sequence[LayoutOperation]) -> Conflict:
    buffers = {buffer.data: buffer_tile(buffer) for operation in operations for buffer in operation.buffers}
    lines = sorted({operation.position for operation in operations if operation.position})
    return Conflict(buffers=tuple(buffers.values()), lines=tuple(lines))


def _subject(experiment: InferenceTrials, culprits: Sequence[LayoutOperation], layout: LayoutArrays) -> Any:
    """The buffer that the message is about: the first that it names, else one of the layout's shape."""
    buffers = [buffer for operation in (*culprits, *experiment.operations) for buffer in operation.buffers]
    buffers = [buffer for buffer in (*buffers, *experiment.allocations) if extents(buffer.shape) == layout.shape]
    words = re.findall(r"(?:between |for |buffer |reducer |`)(?=(\w+))", experiment.failure.summary)
    return next(
        (buffer for word in words for buffer in buffers if buffer.name == word), buffers[0] if buffers else None
    )


def _origin(
    experiment: InferenceTrials, operations: Sequence[LayoutOperation], buffer: Buffer, arrays: LayoutArrays
) -> Claim:
    """What gives the buffer this layout."""
    if experiment.annotates(buffer, arrays):
        return Claim("laid out by T.annotate_layout", annotation_of(buffer), arrays)
    users = [each for each in experiment.giving(operations, buffer, arrays) if each.uses(buffer)]
    if not users:
        return Claim("laid out by the compiler", buffer_tile(buffer).position, arrays)
    return Claim(f"laid out by {users[0].name}", users[0].position, arrays)


def _with_loop(
    conflict: Conflict,
    experiment: InferenceTrials,
    culprits: Sequence[LayoutOperation],
    buffer: Buffer,
    loop: LayoutArrays,
    held: LayoutArrays,
) -> Conflict:
    """The conflict between a fragment and a loop that reads or writes it from other threads."""
    loops = [each for each in culprits if each.is_loop and each.uses(buffer)]
    seen = [(each, touching_threads(each, loop, buffer, held.shape)) for each in loops]
    fitting = [(operation, threads) for operation, threads in seen if threads]
    if not fitting:
        return replace(conflict, note="the elements that the loop touches are not known before it runs")
    named = set(re.findall(r"\w+", experiment.failure.summary))
    operation, touched = max(
        fitting,
        key=lambda each: (sum(used.name in named for used in each[0].buffers), strangers(held, each[1]).any()),
    )
    verb = "writes" if operation.writes(buffer) else "reads"
    marked = strangers(held, touched)
    if verb == "writes":  # every replica must be written
        marked = marked | (strangers(touched, held) & (touched.owners[0] != NOBODY))
    difference = Difference(held, touched, marked, of_threads=True)
    case = None
    if (index := difference.example) is not None:
        holders, users = held.threads_of(index), touched.threads_of(index)
        outsiders = [thread for thread in users if thread not in holders]
        how = f"from {thread_list(outsiders)}" if outsiders else f"only from {thread_list(users)}"
        case = f"{element_name(conflict.buffer, index)} is on {thread_list(holders)}, but the loop {verb} it {how}"
    rest = [each for each in culprits if each.position != operation.position]
    role = f"{'written' if verb == 'writes' else 'read'} by {operation.name}"
    sides = _origin(experiment, rest, buffer, held), Claim(role, operation.position, touched)
    for leader in (each for each in operation.buffers if each.name in named and not each.same_as(buffer)):
        why = next((each.position for each in rest if each.uses(leader)), None)
        why = annotation_of(leader) if experiment.annotates(leader) else why
        sides = sides[0], replace(sides[1], follows=(str(leader.name), why))
    return replace(conflict, sides=sides, difference=difference, case=case)


def _cite(side: Claim) -> str:
    return side.position.in_words if side.position else side.role


def _overlap(buffer: str, arrays: LayoutArrays) -> str | None:
    """Two elements that lie in one place."""
    if not arrays.overlaps.any():
        return None
    index = tuple(np.argwhere(arrays.overlaps)[0].tolist())
    company = np.isin(arrays.slots, arrays.slots[(slice(None), *index)]).any(axis=0)
    first, second = (element_name(buffer, tuple(each)) for each in np.argwhere(company)[:2].tolist())
    place = "at offset" if arrays.thread is None else f"on {thread_list(arrays.threads_of(index))}, in register"
    return f"{first} and {second} are both {place} {arrays.position_of(index)}"
