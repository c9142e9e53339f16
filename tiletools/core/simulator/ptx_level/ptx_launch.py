"""One launch at the `ptx` level, from the bytes of its tensors to its findings."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from tiletools.core.model.finding import Finding
from tiletools.core.model.position import Position
from tiletools.core.simulator.metering import Halted, OverBudget
from tiletools.core.simulator.number_types import Array, NotModelled
from tiletools.core.simulator.ptx_level import (  # noqa: F401 - each adds its rows to the decoder's table
    conversions,
    lane_exchange,
    tensor_memory,
)
from tiletools.core.simulator.ptx_level.chip import CLOCKS, BatchChip, DeviceCall, PtxRun
from tiletools.core.simulator.ptx_level.decoder import PtxCode
from tiletools.core.simulator.ptx_level.forked_batches import run_forked
from tiletools.core.simulator.ptx_level.turns import run_batch

_LANES_FOR_A_THREAD = 32  # so that a batch has some 32,000 threads
_MOST_SUSPECTS = 6


@dataclass
class PtxOutcome:
    """The end of a pass."""

    run: PtxRun
    findings: list[Finding] = field(default_factory=list)
    reason: tuple[str, Position | None] | None = None  # why it is incomplete, if that is not the budget
    is_halted: bool = False
    work: int = 0

    @property
    def is_whole(self) -> bool:
        """Whether all blocks have run to their end."""
        return not (self.reason or self.is_halted) and self.run.blocks_run == self.run.blocks


Preparation = Callable[[], tuple[PtxRun, Sequence[tuple[PtxCode, DeviceCall]]]]
"""Gives fresh tensors, and the device functions with their arguments."""


def run_ptx(prepare: Preparation, matters: Callable[[PtxRun, PtxRun], bool]) -> PtxOutcome:
    """Run a launch. A doubtful read is a finding if it `matters`: if NaN in its place changes the outputs."""
    first = _pass(prepare)
    doubts = first.run.doubts

    def is_felt(sites: Collection[int]) -> bool:
        again = _pass(prepare, first.run.plans, sites)
        first.work += again.work
        return (
            len(again.findings) > len(first.findings)
            or again.run.blocks_run < first.run.blocks_run
            or matters(first.run, again.run)
        )

    if first.run.time and not first.reason and is_felt([CLOCKS]):
        first.reason, first.findings = ("its results depend on a clock, and time is not modelled", None), []
    if first.reason or not doubts:
        return first
    if first.is_halted:
        first.findings[:0] = [each for each in doubts.values() if each.kind.value == "race"][:1]
    elif is_felt(doubts):
        by_line: dict[object, list[int]] = {}
        for at, each in doubts.items():
            by_line.setdefault((each.kind, each.position), []).append(at)
        suspects = list(by_line.values())[:_MOST_SUSPECTS]
        first.findings.append(doubts[next(filter(is_felt, suspects[:-1]), suspects[-1])[0]])
    return first


def run_out_of_step(prepare: Preparation, first: PtxOutcome) -> Iterator[PtxOutcome]:
    """The same blocks again, with each half of their warps lagging in turn, so that a race can be lost."""
    for half in (1, 0):
        again = _pass(prepare, first.run.plans, lagging_half=half)
        first.work += again.work
        if not (again.reason or again.is_halted) and again.run.blocks_run == first.run.blocks_run:
            yield again


def _pass(
    prepare: Preparation,
    plans: list[list[Array]] | None = None,
    poisoned: Collection[int] = (),
    lagging_half: int | None = None,
) -> PtxOutcome:
    try:
        run, calls = prepare()
    except NotModelled as error:
        return PtxOutcome(PtxRun.idle(), reason=(str(error), None))
    run.plans, run.poisoned, run.limit = plans or [], poisoned, run.ration.limit
    run.lagging_half = lagging_half
    outcome, halts = PtxOutcome(run), []
    try:
        with np.errstate(all="ignore"):
            for code, call in calls:
                run.widest = math.prod(call.block) * _LANES_FOR_A_THREAD
                step = functools.partial(_batch, run, code, call)
                run.run_grid(call.grid, call.cluster, code.company, step, functools.partial(run_forked, run, step))
    except OverBudget:
        pass
    except NotModelled as error:
        outcome.reason = error.args[0], next(iter(error.args[1:]), None)
    except Halted as halted:
        outcome.is_halted, halts = True, [halted.finding]
    run.tensor_at = PtxRun.tensor_at  # it points back at the run
    outcome.findings, outcome.work = [*run.findings.values(), *halts], run.work + run.overhead
    return outcome


def _batch(run: PtxRun, code: PtxCode, call: DeviceCall, coordinates: Array) -> None:
    chip = BatchChip(run, code, call, coordinates)
    run.footprint = chip.shared[0].size * (1 + 4 * chip.warps * chip.cluster // code.granule) + chip.local[0].size
    try:
        run_batch(code, chip)
    finally:
        chip.units.clear()  # they point back at it, and its memory must not wait for the garbage collector
