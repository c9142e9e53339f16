"""Loads and stores in global, shared and local memory, with their bounds, their alignment and their order."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tiletools.core.ir.threads import WARP
from tiletools.core.model.finding import Fault, Finding
from tiletools.core.simulator.number_types import Array, NotModelled
from tiletools.core.simulator.ptx_level.chip import (
    OFFSET_BITS,
    RANK_SHIFT,
    TENSOR_SHIFT,
    BatchChip,
    DeviceTensor,
    where,
)
from tiletools.core.simulator.ptx_level.ordering import WARPS, Accesses, Reach, order_of
from tiletools.core.simulator.ptx_level.strands import LANE, Strand

WINDOWS = {"shared": 1 << 32, "local": 2 << 32, "param": 3 << 32}  # where they lie among the generic addresses
_NEAR = 1 << 21  # bytes; a read that is further outside a tensor stops a GPU, whatever becomes of the value
_PROFILERS = 64  # bytes at the start of shared memory, below any buffer, where IKET posts its events


@dataclass
class Target:
    """Where some lanes' addresses lead. Lanes that are off or outside are at 0."""

    data: Array  # bytes
    offsets: Array
    mask: Array | None
    stray: Array | None = None  # the lanes that have read outside, and are to get NaN
    tensor: DeviceTensor | None = None
    reach: Reach | None = None  # in shared memory

    def rows(self, raw: np.dtype, count: int) -> tuple[Array, Array]:
        """The memory as a row for each vector of so many elements, and each lane's row."""
        size = raw.itemsize * count
        return self.data[: len(self.data) // size * size].view(raw).reshape(-1, count), self.offsets // size


def shared_records(chip: BatchChip) -> Accesses:
    """Who has touched the batch's shared memory."""
    if "shared" not in chip.units:
        size = chip.code.granule
        chip.units["shared"] = order_of(chip).records(
            chip.shared.shape[1] // size, size, lambda at, site: chip.shared_name(at * size, chip.code.positions[site])
        )
        chip.units["shared"].needs_fences = True
    return chip.units["shared"]


def as_lanes(value: Array) -> Array:
    """An array with all three axes."""
    return value if value.ndim else value.reshape(1, 1, 1)


def owner(strand: Strand, addresses: Array) -> tuple[Array, Array]:
    """The block and the offset of shared addresses."""
    cluster = strand.chip.cluster
    rank = np.minimum(addresses >> RANK_SHIFT & 255, cluster - 1) if cluster > 1 else 0
    return strand.row - strand.row % cluster + rank, addresses & OFFSET_BITS if cluster > 1 else addresses & 0xFFFFFFFF


def targets(
    strand: Strand, at: int, space: str, addresses: Array, size: int, mask: Array | None, verb: str
) -> Iterator[Target]:
    """One for each memory that the running lanes reach. An access outside, or out of line, is noted."""
    addresses = as_lanes(addresses).astype(np.int64)
    strand.chip.meter.spend(12 * max(addresses.size, len(strand.rows)), 30_000)
    if space == "shared" and verb == "written" and 0 <= addresses.min() == addresses.max() < _PROFILERS:
        return
    if space in WINDOWS:
        yield _target(strand, at, space, addresses, size, mask, verb)
        return
    regions = np.where(addresses >> TENSOR_SHIFT > 0, addresses >> TENSOR_SHIFT << 4, addresses >> 32)
    if mask is not None and regions.min() < regions.max():
        regions, mask = np.broadcast_arrays(regions, mask)
    chosen = regions if mask is None or mask.shape != regions.shape else regions[mask]
    for region in chosen.flat[:1] if chosen.size and chosen.min() == chosen.max() else np.unique(chosen):
        own = regions == region if mask is None else mask & (regions == region)
        window = next((name for name, base in WINDOWS.items() if base >> 32 == region), "global")
        is_pointed = region >> 4 > len(strand.chip.meter.tensors) or not region >> 4
        for lanes in _by_tensor(strand, addresses, own) if window == "global" and is_pointed else [own]:
            lanes = None if lanes.all() else lanes
            yield _target(strand, at, window, addresses - WINDOWS.get(window, 0), size, lanes, verb)


def _by_tensor(strand: Strand, addresses: Array, left: Array) -> Iterator[Array]:
    """Parts lanes whose addresses are the script's own, from `data_ptr`."""
    while left.any():
        tensor, start = tensor_at(strand, int(strand.first(addresses, left)))
        own = left & (addresses >= start) & (addresses < start + len(tensor.data)) if tensor else left
        yield own
        left = left & ~own


def tensor_at(strand: Strand, address: int) -> tuple[DeviceTensor | None, int]:
    """The tensor that a global address belongs to, and the address of its storage."""
    run = strand.chip.meter
    if 0 < (number := address >> TENSOR_SHIFT) <= len(run.tensors):
        return run.tensors[number - 1], run.address_of(run.tensors[number - 1])
    found = run.tensor_at(address)
    return (found[0], address - found[1]) if found else (None, 0)


def _target(strand: Strand, at: int, space: str, addresses: Array, size: int, mask: Array | None, verb: str) -> Target:
    chip, position, tensor = strand.chip, strand.chip.code.positions[at], None
    if space == "shared":
        (row, offsets), data, first, end = owner(strand, addresses), chip.shared, 1024, chip.shared_end
        base = row * data.shape[1]
    elif space == "local":
        offsets, data, first, end = addresses & 0xFFFFFFFF, chip.local, 0, chip.local.shape[2]
        base = ((strand.row * chip.warps + strand.warp) * WARP + LANE) * end
    elif space == "global":
        tensor, start = tensor_at(strand, int(strand.first(addresses, mask)))
        offsets, base = addresses - start, 0
        data, first, end = (tensor.data, tensor.first, tensor.end) if tensor else (np.zeros(0, np.uint8), 0, 0)
    else:
        raise NotModelled("a parameter that is read through a pointer is not modelled")

    def described(lanes: Array, fault: str) -> str:
        offset = int(strand.first(offsets, lanes))
        name = tensor.name if tensor else "a thread's local memory" if space == "local" else "no tensor"
        place = chip.shared_name(offset, position) if space == "shared" else f"byte {offset - first} of {name}"
        return f"{place} is {verb} {fault}, by {where(strand, lanes)}"

    stray, outside = None, (offsets < first) | (offsets > end - size)
    if outside.any():
        if (lanes := outside if mask is None else outside & mask).any():
            is_near = tensor and verb == "read" and not (lanes & (np.abs(offsets - end // 2) > end // 2 + _NEAR)).any()
            if not is_near:
                chip.report(Fault.OUT_OF_BOUNDS, position, lambda: (described(lanes, "out of bounds"), None))
            elif chip.doubt(at, lambda: Finding(Fault.OUT_OF_BOUNDS, described(lanes, "out of bounds"), position)):
                stray = lanes
            mask = ~outside if mask is None else mask & ~outside
        offsets = np.where(outside, 0, offsets)
    if (crooked := offsets % size != 0).any() and (lanes := crooked if mask is None else crooked & mask).any():
        chip.report(
            Fault.MISALIGNED, position, lambda: (described(lanes, f"as {size} bytes, which is not aligned"), None)
        )
    target = Target(
        data.reshape(-1) if data.size >= size else np.zeros(32, np.uint8), offsets + base, mask, stray, tensor
    )
    if space == "shared":
        granule = chip.code.granule
        granules = offsets[..., None] // granule + np.arange(max(1, size // granule))
        target.reach = Reach(
            at, np.minimum(granules, data.shape[1] // granule - 1), mask, row if chip.cluster > 1 else None
        )
    return target


def fetch(
    strand: Strand,
    at: int,
    space: str,
    addresses: Array,
    raw: np.dtype,
    count: int,
    mask: Array | None,
    kind: int = WARPS,
) -> Array:
    """So many elements for each lane, along a last axis."""
    result = np.zeros((1, 1, 1, count), raw)
    for number, target in enumerate(targets(strand, at, space, addresses, raw.itemsize * count, mask, "read")):
        memory, rows = target.rows(raw, count)
        values, spoilt = memory.take(rows, 0), target.stray
        if target.reach:
            spoilt = order_of(strand.chip).read(strand, shared_records(strand.chip), replace(target.reach, kind=kind))
        if spoilt is not None:
            values = np.where(spoilt[..., None], ~raw.type(0), values)
        strand.chip.meter.spend(values.nbytes // 4, 0)
        result = np.where(target.mask[..., None], values, result) if number and target.mask is not None else values
    return result


def deposit(
    strand: Strand,
    at: int,
    space: str,
    addresses: Array,
    values: Array,
    mask: Array | None,
    kind: int = WARPS,
    barrier: tuple[Array, Array] | None = None,
) -> None:
    """The counterpart of `fetch`."""
    raw, count = values.dtype, values.shape[-1]
    for target in targets(strand, at, space, addresses, raw.itemsize * count, mask, "written"):
        memory, rows = target.rows(raw, count)

        def changes(memory: Array = memory, rows: Array = rows) -> Array:
            return (memory.take(rows, 0) != values).any(-1)

        afterwards = None
        if target.reach:
            reach = replace(target.reach, kind=kind, barrier=barrier)
            afterwards = order_of(strand.chip).write(strand, shared_records(strand.chip), reach, changes)
        chosen, own = listed(rows, values, target.mask)
        memory[chosen] = own
        note_written(target, chosen, raw.itemsize * count)
        strand.chip.meter.spend(10 * chosen.size, 0)
        if afterwards:
            afterwards()


def listed(rows: Array, values: Array, mask: Array | None) -> tuple[Array, Array]:
    """The rows and the vectors of the lanes that are on."""
    shape = np.broadcast_shapes(rows.shape, values.shape[:-1], () if mask is None else mask.shape)
    rows, values = np.broadcast_to(rows, shape), np.broadcast_to(values, (*shape, values.shape[-1]))
    return (rows, values) if mask is None else (rows[on := np.broadcast_to(mask, shape)], values[on])


def note_written(target: Target, rows: Array, size: int) -> None:
    """Keep which bytes of a tensor have been stored."""
    if tensor := target.tensor:
        tensor.written = np.zeros(len(tensor.data), bool) if tensor.written is None else tensor.written
        tensor.written[: len(tensor.data) // size * size].reshape(-1, size)[rows] = True
        if rows.size:
            first, end = int(rows.min()) * size, int(rows.max()) * size + size
            known = tensor.span or slice(first, end)
            tensor.span = slice(min(first, known.start), max(end, known.stop))
