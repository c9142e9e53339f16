"""Runs the strands of a batch: always the one that is furthest behind, so that they meet again."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tiletools.core.model.finding import Fault, Finding
from tiletools.core.simulator.metering import Halted, OverBudget
from tiletools.core.simulator.number_types import NotModelled
from tiletools.core.simulator.ptx_level.chip import BatchChip
from tiletools.core.simulator.ptx_level.decoder import PtxCode
from tiletools.core.simulator.ptx_level.strands import Obstacle, Strand

_OLD = 48  # instructions, after which a strand is likely to stay apart
_OVERHEAD = 3000


def run_batch(code: PtxCode, chip: BatchChip) -> None:
    """Run all threads to their end. Raises `Halted` for a deadlock."""
    first = Strand(chip, 0, chip.blank_registers.copy(), np.arange(chip.count), np.arange(chip.warps))
    present = ~chip.exited[:1]
    strands = [first if present.all() else first.part(present, 0)]
    if (half := chip.meter.lagging_half) is not None and chip.warps > 1:
        is_late = (first.warp >= _middle(chip.warps)) == half
        strands = [strands[0].part(~is_late, 0), replace(strands[0].part(is_late, 0), lags=True)]
    while strands:
        woken = (each for each in strands if each.obstacle and each.tried != chip.version)
        free = (each for each in strands if not each.obstacle)
        strand = next(woken, None) or min(free, key=lambda each: (each.lags, code.graph.ranks[each.at]), default=None)
        if strand is None:
            strands = _unstuck(code, strands)
            continue
        strands.remove(strand)
        for moved in _advanced(code, strand, {each.at for each in strands if each.lags == strand.lags}):
            if other := next((each for each in strands if (each.at, each.lags) == (moved.at, moved.lags)), None):
                strands.remove(other)
                moved = moved.joined(other, code.graph.live_at(moved.at))
                chip.meter.spend(len(code.graph.live_at(moved.at)) * moved.on.size // 4, 60_000)
            strands.append(moved)


def _middle(warps: int) -> int:
    """Between two warpgroups, if there are several."""
    return warps // 8 * 4 or warps // 2


def _advanced(code: PtxCode, strand: Strand, others: set[int]) -> list[Strand]:
    """Run a strand up to the next place at which another may have to go first. Gives what has become of it."""
    steps, meter, at, count = code.steps, strand.chip.meter, strand.at, 0
    if strand.age > _OLD:
        strand.shrink(code.graph.live_at(at))
        strand.age = -(1 << 60)
    was_waiting, strand.obstacle, stops = strand.obstacle is not None, None, code.stops
    lags, version = strand.lags, strand.chip.version
    try:
        while (result := steps[at](strand)) is None:
            at, count = at + 1, count + 1
            if was_waiting or at in stops or at in others or (lags and strand.chip.version != version):
                break
    except NotModelled as error:
        raise NotModelled(str(error), code.positions[at]) from None
    strand.at, strand.age = at, strand.age + count
    meter.spend(count * len(strand.rows) * len(strand.warps) * 12, (count + 3) * _OVERHEAD)
    if meter.work + meter.overhead > meter.limit:
        raise OverBudget
    if isinstance(result, Obstacle):
        strand.obstacle, strand.tried = result, strand.chip.version
    elif isinstance(result, int):
        strand.at = result
    return result if isinstance(result, list) else [strand]


def _unstuck(code: PtxCode, strands: list[Strand]) -> list[Strand]:
    """Nobody can go on as a whole. So part the lanes that can from those that cannot."""
    for strand in strands:
        assert strand.obstacle
        if strand.among(ready := strand.obstacle.ready) is not None:
            going, staying = strand.part(ready, strand.at), strand.part(~ready, strand.at)
            staying.obstacle, staying.tried = Obstacle(np.False_, strand.obstacle.describe), strand.chip.version
            going.obstacle = strand.obstacle  # so it is woken first, and runs one instruction before it meets the rest
            return [going, staying, *(each for each in strands if each is not strand)]
    waits = [(each, each.obstacle.describe) for each in strands if each.obstacle and each.obstacle.describe]
    if not waits:
        raise NotModelled(
            "the lanes of a warp wait for each other at different instructions", code.positions[strands[0].at]
        )
    waits.sort(key=lambda each: code.positions[each[0].at] is None)
    places = [code.positions[each.at] for each, _ in waits]
    lines = [f"{_who(waits[0][0])} for ever for {waits[0][1]()}"]
    lines += [f"{_who(each)} at {place} for {say()}" for (each, say), place in zip(waits[1:], places[1:], strict=True)]
    raise Halted(Finding(Fault.DEADLOCK, "\n".join(lines), places[0], next(iter(places[1:]), None)))


def _who(strand: Strand) -> str:
    warps = strand.warps[strand.on[strand.on.any((1, 2)).argmax()].any(1)]
    return f"warp {warps[0]} waits" if len(warps) == 1 else f"warps {warps[0]} to {warps[-1]} wait"
