"""Who last read and wrote each element, and so which accesses have no order between them.

Blocks are rivals for global memory, the iterations of a `T.Parallel` for any that they share, and warps within one
statement, where no barrier can stand. An entry of a shadow is a rival's number with the index of its statement.
Numbers only grow, so old entries need no clearing.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

from tiletools.core.ir.threads import WARP
from tiletools.core.model.finding import Fault, Finding
from tiletools.core.simulator.number_types import Array, NumberType, widened
from tiletools.core.simulator.source_level.addressing import Addresses
from tiletools.core.simulator.source_level.allocations import Allocation
from tiletools.core.simulator.source_level.engine import CodeSite, Engine
from tiletools.core.simulator.source_level.frame import Frame
from tiletools.core.simulator.source_level.lanewise import (
    BLOCK,
    THREAD,
    Lanewise,
    along,
    both,
    either,
    first_lane,
    in_lane,
    merged,
)
from tiletools.core.simulator.source_level.locations import Pointer

BLOCKS, ITERATIONS, WARPS = "blocks", "iterations of T.Parallel", "warps"
OVERTAKEN = "overtaken"  # the shadow of the writes that came after another block's read, which a replay taints


@dataclass(frozen=True)
class Iteration:
    """The numbers of a `T.Parallel`'s iterations, or of a statement's warps, and the memory in which they may meet."""

    slot: int  # of the variable with each lane's number
    epoch: tuple[int, int]
    shared: Collection[Allocation]
    rivals: str = ITERATIONS


def with_rival_warps(frame: Frame, memory: Allocation, slot: int) -> Frame:
    """The frame for a statement that reads the memory which it writes. `slot` is for each lane's number."""
    engine, warps = frame.engine, np.arange(frame.batch.thread_count) // WARP
    first, engine.iterations = engine.iterations, engine.iterations + int(warps[-1]) + 2
    frame.variables[slot] = Lanewise(along(THREAD, warps + first))
    return replace(frame, iteration=Iteration(slot, (first, engine.iterations), [memory], WARPS))


def site_bits(engine: Engine) -> int:
    """How many low bits of an entry are the statement."""
    return len(engine.sites).bit_length()


class _Rivalry:
    """One access, against one kind of rival. The last number of an epoch stands for several rivals."""

    def __init__(self, frame: Frame, to: Pointer, at: Addresses, site: CodeSite, rivals: str) -> None:
        self._frame, self._to, self._at, self._site, self.rivals = frame, to, at, site, rivals
        self._shift = site_bits(frame.engine)
        if rivals == BLOCKS:
            first, end = frame.engine.epoch
            who = along(BLOCK, frame.batch.numbers[frame.rows] + first)
        else:
            (first, end), who = frame.iteration.epoch, frame.variables[frame.iteration.slot].array
        self._type = np.int32 if rivals == BLOCKS and end << self._shift < 1 << 31 else np.int64
        self._who, self._first, self._several = who.astype(self._type), first, end - 1
        for name in (f"{rivals} read", f"{rivals} wrote", OVERTAKEN) if self._type is np.int64 else ():
            if name in (shadows := to.memory.shadows):
                shadows[name] = shadows[name].astype(np.int64, copy=False)

    def others(self, shadow: str) -> Array | None:
        """For each lane, the entry of a rival, or 0; None if there is none."""
        entries = self._to.memory.highest(shadow, self._at, self._to.kind)
        if entries is None or entries.max() >> self._shift < self._first:
            return None
        who = entries >> self._shift
        lanes = both(self._at.mask, (who >= self._first) & (who <= self._several) & (who != self._who))
        return entries * lanes if lanes.any() else None

    def claim(self, shadow: str, earlier: Array | None) -> Array | None:
        """Enter this access, and return the lanes that share an element with a rival in the same statement."""
        memory, kind = self._to.memory, self._to.kind
        memory.note(shadow, self._at, kind, self._entry(self._who))
        overlapping = None if self._who.size == 1 or self._is_alone(shadow) else self.others(shadow)
        lanes = None if overlapping is None else overlapping != 0
        if (crowded := either(lanes, None if earlier is None else earlier != 0)) is not None:
            memory.note(shadow, self._at.only(crowded), kind, self._entry(self._type(self._several)))
        return lanes

    def unordered(self, entries: Array | None, *, agreeing_too: bool = True) -> Array | None:
        """Rivals' entries, without the atomics if this is one; and perhaps without the writers that all agreed."""
        if entries is None or (agreeing_too and not self._site.is_atomic):
            return entries
        atomic = np.array([each.is_atomic for each in self._frame.engine.sites])[self.statements(entries)]
        harmless = atomic if self._site.is_atomic else ~atomic & (entries >> self._shift == self._several)
        return entries * ~harmless

    def statements(self, entries: Array) -> Array:
        """The index of each entry's statement."""
        return entries & ((1 << self._shift) - 1)

    def overtake(self, lanes: Array) -> None:
        """Leave it to a replay to find out whether the rivals have used what they read."""
        self._to.memory.note(OVERTAKEN, self._at.only(lanes), self._to.kind, self._entry(self._who))

    def taint(self, entries: Array | None, verbs: tuple[str, str]) -> Array | None:
        """The taint for the lanes that race with these entries."""
        if entries is None or not entries.any():
            return None
        engine, lane = self._frame.engine, first_lane(entries != 0)
        if self.rivals == BLOCKS and engine.orders_by_hand:
            engine.distrust(f"blocks share {self._to.name}, perhaps in an order that their atomics give", self._site)
            return None
        other = engine.sites[self.statements(in_lane(entries, lane))]

        def describe() -> Finding:
            who, rival = ("one", "another") if self.rivals != BLOCKS else (self._frame.block_of(lane), "another block")
            where = "on the same line" if other.position == self._site.position else f"at {other.position}"
            headline = f"{self.rivals} race for {self._to.element(lane)}"
            message = f"{headline}: {who} {verbs[0]} it, and {rival} {verbs[1]} {where}"
            return Finding(Fault.RACE, message, self._site.position, other.position)

        return (entries != 0) * engine.taints.code((self.rivals, self._site, other), describe)

    def _is_alone(self, shadow: str) -> bool:
        return not (self._to.memory.highest(shadow, self._at, self._to.kind) != self._entry(self._who)).any()

    def _entry(self, who: Array) -> Array:
        return (who << self._shift) | self._type(self._site.index)


def _rivalries(frame: Frame, to: Pointer, at: Addresses, site: CodeSite) -> Iterator[_Rivalry]:
    if to.memory.is_contended:
        yield _Rivalry(frame, to, at, site, BLOCKS)
    if frame.iteration and to.memory in frame.iteration.shared:
        yield _Rivalry(frame, to, at, site, frame.iteration.rivals)


def racing_read(frame: Frame, to: Pointer, at: Addresses, site: CodeSite) -> Array | None:
    """Note a read, and return the taint of the lanes that read what a rival writes."""
    taint = None
    for rivalry in _rivalries(frame, to, at, site):
        frame.engine.spend(6 * at.cost, 40_000)
        writers = rivalry.unordered(rivalry.others(f"{rivalry.rivals} wrote"), agreeing_too=False)
        if rivalry.rivals == BLOCKS and frame.engine.is_replay:
            writers = merged(writers, rivalry.others(OVERTAKEN))
        taint = merged(taint, rivalry.taint(writers, ("reads", "writes it")))
        rivalry.claim(shadow := f"{rivalry.rivals} read", rivalry.others(shadow))
    return taint


def racing_write(
    frame: Frame,
    to: Pointer,
    at: Addresses,
    site: CodeSite,
    values: Array | None,
    write: Callable[[], None],
    again: Callable[[], Lanewise] | None = None,
) -> None:
    """Do a write, and taint what it races for. An atomic has no `values`.

    Rivals may store what is there already. So they may also repeat a statement whose value, computed `again`, stays.
    """
    memory, kind = to.memory, to.kind
    rivalries = [
        (each, each.others(f"{each.rivals} wrote"), each.others(f"{each.rivals} read"))
        for each in _rivalries(frame, to, at, site)
    ]
    changed, kept = np.True_, None
    if values is not None and any(writers is not None or readers is not None for _, writers, readers in rivalries):
        changed, kept = differs(memory.read(at, kind), values, kind), memory.taint_at(at, kind)
    write()
    for rivalry, writers, readers in rivalries:
        frame.engine.spend(6 * at.cost, 40_000)
        overlapping = rivalry.claim(f"{rivalry.rivals} wrote", writers)
        taint = None
        if writers is not None:
            taint = rivalry.taint(rivalry.unordered(writers * changed), ("writes", "writes another value"))
            if kept is not None:  # to agree with the last writer does not end a race with an earlier one
                taint = merged(taint, kept * ((writers != 0) & ~changed & (kept > 1)))
        if overlapping is not None and values is not None:
            lost = overlapping & differs(memory.read(at, kind), values, kind)
            entries = lost * np.int64(site.index | 1 << site_bits(frame.engine))
            taint = merged(taint, rivalry.taint(entries, ("writes", "writes another value")))
        if readers is not None and (readers := readers * changed).any():
            if again and (own := (readers != 0) & (rivalry.statements(readers) == site.index)).any():
                readers = readers * ~(own & ~differs(again().array, values, kind))
            if rivalry.rivals != BLOCKS:
                taint = merged(taint, rivalry.taint(readers, ("writes", "reads it")))
            elif readers.any():
                rivalry.overtake(readers != 0)
        if taint is not None and taint.any():
            memory.mark(at.only(taint != 0), kind, taint)


def differs(first: Array, second: Array, kind: NumberType) -> Array:
    """Where two arrays differ by more than the order of a sum can explain."""
    unequal = first.view(kind.raw) != second.view(kind.raw)
    if not (kind.is_float and unequal.any()):
        return unequal
    tolerance = 4 * float(ml_dtypes.finfo(kind.dtype).eps) if kind.bits > 8 else 0
    return ~np.isclose(widened(first), widened(second), rtol=tolerance, atol=0, equal_nan=True)
