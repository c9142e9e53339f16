"""Where each lane's access falls: the element of a buffer or behind a pointer, and whether it lies outside."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tiletools.core.simulator.number_types import Array, NumberType
from tiletools.core.simulator.source_level.addressing import Addresses
from tiletools.core.simulator.source_level.allocations import Allocation
from tiletools.core.simulator.source_level.frame import Frame
from tiletools.core.simulator.source_level.lanewise import (
    VECTOR,
    Lane,
    Lanewise,
    both,
    counting,
    either,
    in_blocks,
    in_lane,
    spread,
    weighted_sum,
)

ORIGIN = Lanewise(np.int64(0))


@dataclass(eq=False)
class Pointer:
    """An element for each lane, within its own copy of an allocation."""

    memory: Allocation
    kind: NumberType
    offset: Lanewise  # in elements
    name: str
    ends: tuple[int, int]  # the first bit of the tensor or the buffer, and the one after its last
    indices: Sequence[Lanewise] = ()  # as the user wrote them
    shape: Sequence[int] = ()
    skipped: Array | None = None  # the lanes that are outside, and that a guard keeps from the access
    stray: Array | None = None  # those that are outside with no guard
    filler: float = 0  # what a skipped lane loads
    row: Lanewise | None = None  # whose copy it is in, if that is another block's

    def of_blocks(self, picked: Array) -> Pointer:
        """The pointer in some of its blocks."""
        if self.offset is ORIGIN and not self.indices:
            return self
        masks = {name: in_blocks(getattr(self, name), picked) for name in ("skipped", "stray")}
        indices = [each.of_blocks(picked) for each in self.indices]
        return replace(self, offset=self.offset.of_blocks(picked), indices=indices, **masks)

    def element(self, lane: Lane) -> str:
        """One lane's element, as in `acc[3, 17]`."""
        if self.indices:
            return f"{self.name}[{', '.join(str(in_lane(each.array, lane)) for each in self.indices)}]"
        return f"element {in_lane(self.offset.array, lane) - self.ends[0] // self.kind.bits} of {self.name}"

    def as_type(self, kind: NumberType) -> Pointer:
        """A pointer to the same bits."""
        if kind is self.kind:
            return self
        if self.kind.bits >= kind.bits:
            return replace(self, kind=kind, offset=self.offset.times(self.kind.bits // kind.bits))
        return replace(self, kind=kind, offset=Lanewise(self.offset.array // (kind.bits // self.kind.bits)))

    def moved(self, elements: Lanewise) -> Pointer:
        """The pointer so many elements further on."""
        return replace(self, offset=self.offset.plus(elements.times(1, np.int64)), indices=())

    def run(self, frame: Frame, count: int) -> Pointer:
        """So many elements from each lane's, as a vector."""
        offset = self.offset.plus(counting(VECTOR, count, np.int64))
        first, end = (each // self.kind.bits for each in self.ends)
        stray, (low, high) = self.stray, offset.bounds()
        if low < first or high >= end:
            outside = spread((offset.array < first) | (offset.array >= end))
            stray = either(stray, frame.among(outside if self.skipped is None else outside & ~self.skipped))
        return replace(self, offset=offset, stray=stray)

    def addresses(self, frame: Frame) -> Addresses:
        """The elements in the whole allocation, with the lanes off that are outside."""
        memory, offset, mask = self.memory, self.offset, frame.mask
        size = memory.length(self.kind)
        if not memory.is_global:
            terms = [(offset, 1), (self.row or frame.row, size // memory.blocks)]
            terms += [(frame.thread, size // memory.blocks // memory.threads)] if memory.threads > 1 else []
            offset = weighted_sum(terms)
        if (outside := either(self.skipped, self.stray)) is not None:
            mask = both(mask, ~outside)
        return Addresses(offset, mask, size)


def indexed(
    frame: Frame,
    start: Pointer,
    shape: Sequence[int],
    strides: Sequence[int],
    indices: Sequence[Lanewise],
    guards: Collection[int] = (),
    flat: int = 0,
) -> Pointer:
    """The element of a buffer that begins at `start`.

    `guards` are the axes along which an index may be outside. The first `flat` indices are a written 0, so the next may
    run on through the rows.
    """
    offset = weighted_sum([(start.offset, 1), *zip(indices, strides, strict=True)])
    skipped, stray = None, None
    for axis, (index, size, stride) in enumerate(zip(indices, shape, strides, strict=True)):
        if axis == flat > 0 and axis not in guards and stride:
            size = max(size, shape[0] * strides[0] // stride)
        low, high = index.bounds()
        if low < 0 or high >= size:
            array = index.array
            outside = frame.among(spread((array < 0) | (array >= size)))
            skipped, stray = (either(skipped, outside), stray) if axis in guards else (skipped, either(stray, outside))
    frame.engine.has_clipped |= skipped is not None
    if skipped is not None and stray is not None:
        stray = frame.among(stray & ~skipped)
    return Pointer(
        start.memory, start.kind, offset, start.name, start.ends, indices, shape, skipped, stray, start.filler
    )
