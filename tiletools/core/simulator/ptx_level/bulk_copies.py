"""`cp.async.bulk` and `cp.reduce.async.bulk`: TMA's copies of boxes and of plain runs of bytes. And `st.bulk`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tiletools.core.model.finding import Fault
from tiletools.core.simulator.number_types import Array, NotModelled, number_type
from tiletools.core.simulator.ptx_level.chip import OFFSET_BITS, RANK_SHIFT, where
from tiletools.core.simulator.ptx_level.data_movement import COMBINING, accumulate
from tiletools.core.simulator.ptx_level.decoder import S32, S64, U16, U32, Action, Decoding, dtype_of, rule
from tiletools.core.simulator.ptx_level.float_ops import float_type
from tiletools.core.simulator.ptx_level.ordering import BULK
from tiletools.core.simulator.ptx_level.state_spaces import WINDOWS, as_lanes, deposit, fetch
from tiletools.core.simulator.ptx_level.strands import Strand
from tiletools.core.simulator.ptx_level.synchronisation import in_blocks_of, mbarriers

CHUNK = 16  # bytes, the unit of a swizzle
_TYPES = "uint8 uint16 uint32 int32 uint64 int64 float16 float32 float64 bfloat16 float32 float32 float32".split()  # noqa: SIM905
_PACKED_FP4 = 13


@dataclass(frozen=True)
class TensorMap:
    """The arguments of `cuTensorMapEncodeTiled` or `Im2col`. The innermost axis comes first."""

    dtype: int
    address: int
    sizes: Sequence[int]
    strides: Sequence[int]  # in bytes
    steps: Sequence[int]
    box: Sequence[int]  # for im2col, the channels and the pixels
    swizzle: int  # none, or 32, 64 or 128 bytes
    corners: tuple[Sequence[int], Sequence[int]] | None = None  # of im2col

    @classmethod
    def of(cls, maker: str, dtype: int, address: int, numbers: Sequence[int], rank: int) -> TensorMap:
        """From the arguments of TileLang's function that makes it."""
        sizes, strides, rest = numbers[:rank], numbers[rank : 2 * rank], numbers[2 * rank :]
        interleave, swizzle, _, fill = rest[-4:]
        if interleave or fill or swizzle > 3 or dtype > _PACKED_FP4:
            raise NotModelled("a TMA descriptor with an interleave, a fill of NaN or padded elements is not modelled")
        if maker.endswith("im2col"):
            corners = rest[rank : 2 * rank - 2], rest[2 * rank - 2 : 3 * rank - 4]
            return cls(dtype, address, sizes, strides, rest[:rank], (rest[-5], rest[-6]), swizzle, corners)
        return cls(dtype, address, sizes, strides, rest[rank : 2 * rank], rest[:rank], swizzle)

    def elements(self, corner: list[Array], offsets: list[Array]) -> tuple[Array, Array]:
        """The address of each element of a box, along a last axis, and whether it lies inside the tensor."""
        sizes, box, width = list(self.sizes), list(self.box), self.kind.raw.itemsize
        if self.dtype == _PACKED_FP4:
            sizes[0], box[0], corner = sizes[0] // 2, box[0] // 2, [corner[0] // 2, *corner[1:]]
        corner = [each[..., None] for each in corner]  # then an axis for the rows, and one along a row
        if self.corners:
            places = self._pixels(corner, [each[..., None] for each in offsets])
        else:
            counts = [-(-size // step) for size, step in zip(box[1:], self.steps[1:], strict=True)]
            rows = np.unravel_index(np.arange(math.prod(counts)), counts, order="F") if counts else ()
            places = [
                first + row[:, None] * step for first, row, step in zip(corner[1:], rows, self.steps[1:], strict=True)
            ]
        column = corner[0] + np.arange(box[0])
        start = sum((place * stride for place, stride in zip(places, self.strides[1:], strict=True)), self.address)
        inside = np.logical_and.reduce(
            np.broadcast_arrays(True, *((p >= 0) & (p < n) for p, n in zip(places, sizes[1:], strict=True)))
        )
        addresses, inside = np.broadcast_arrays(start + column * width, inside & (column >= 0) & (column < sizes[0]))
        return addresses.reshape(len(addresses), 1, -1), inside.reshape(len(addresses), 1, -1)

    def _pixels(self, corner: list[Array], offsets: list[Array]) -> list[Array]:
        """The pixels follow each other through a window over width, height and images."""
        assert self.corners
        places, ahead = [], np.arange(self.box[1])[:, None]
        for axis, (low, high) in enumerate(zip(*self.corners, strict=True), 1):
            count = -(-(self.sizes[axis] + high - low) // self.steps[axis])
            ahead, place = np.divmod((corner[axis] - low) // self.steps[axis] + ahead, count)
            places.append(low + place * self.steps[axis] + offsets[axis - 1])
        return [*places, corner[-1] + ahead]

    @property
    def kind(self) -> Array:
        """The type of what it moves."""
        return number_type("uint8" if self.dtype == _PACKED_FP4 else _TYPES[self.dtype])


def swizzled(addresses: Array, mode: int) -> Array:
    """Where shared memory keeps these bytes. A mode of 1, 2 or 3 mixes so many bits of the row into the chunk."""
    return addresses ^ (addresses >> 7 & (1 << mode) - 1) << 4


def issuers(strand: Strand) -> Iterator[tuple[Strand, Array]]:
    """For each thread that runs in some block: a strand of one lane for it, and its place in the registers."""
    on = strand.on
    for warp, lane in np.argwhere(on.any(0)):
        mask = None if on[:, warp, lane].all() else on[:, warp, lane].reshape(-1, 1, 1)
        yield replace(strand, warps=strand.warps[warp : warp + 1], mask=mask), (warp, lane)


def of_thread(value: Array, thread: tuple[int, int]) -> Array:
    """One thread's value in each block."""
    value = as_lanes(value)
    own = value[:, min(thread[0], value.shape[1] - 1), min(thread[1], value.shape[2] - 1)].astype(np.int64)
    return (own[:1] if (own == own[0]).all() else own).reshape(-1, 1, 1)


def _with(mask: Array | None, lanes: Array) -> Array | None:
    return mask if lanes.all() else lanes if mask is None else lanes & mask


@rule("cp.async.bulk", "cp.reduce.async.bulk")
def _bulk(d: Decoding) -> Action:
    spaces = [each.partition("::")[0] for each in d.parts if each.startswith(("shared", "global"))]
    is_tensor, combine = d.has("tensor"), d.has(*COMBINING)
    if any(each.startswith(("tile::", "im2col::", "im2col_no", "cp_mask")) for each in d.parts):
        raise d.unknown()
    target, source, rest = d.get(d.operands[0], S64), d.get(d.operands[1], S64), list(d.operands[2:])
    corner = [d.get(each, S32) for each in d.operands[spaces[0] == "shared"].coordinates]
    size = None if is_tensor else d.get(rest.pop(0), U32)
    barrier = d.get(rest.pop(0), S64) if spaces[0] == "shared" else None
    offsets = [d.get(each, U16) for each in rest.pop(0)] if d.has("im2col") else []
    members = d.get(rest.pop(0), U16) if d.has("multicast::cluster") else None
    own_kind = d.types and (float_type(d.types[-1]) or number_type(dtype_of(d.types[-1]).name))

    def copy(strand: Strand, one: Strand, thread: tuple[int, int]) -> None:
        to, origin = of_thread(target(strand), thread), of_thread(source(strand), thread)
        far, near = (origin, to) if barrier else (to, origin)
        if size:
            length = of_thread(size(strand), thread)
            along = np.arange(0, int(np.max(length if one.mask is None else length * one.mask)), CHUNK)
            kind, addresses, chunks, inside = (
                own_kind or number_type("uint32"),
                far + along,
                near + along,
                along < length,
            )
            count, filled = CHUNK // kind.raw.itemsize, _with(one.mask, inside)
        else:
            tensor_map = _tensor_map(strand, int(one.first(far)))
            addresses, inside = tensor_map.elements(
                *([of_thread(e(strand), thread) for e in own] for own in (corner, offsets))
            )
            kind, count, filled = tensor_map.kind, 1, one.mask
            length = np.int64(addresses.shape[2] * kind.raw.itemsize)
            chunks = swizzled(near + np.arange(0, length, CHUNK), tensor_map.swizzle)
            if one.among(near % 128 != 0) is not None:
                message = f"TMA gets a shared address that is no multiple of 128, from {where(one, one.on)}"
                one.chip.report(Fault.MISALIGNED, d.position, lambda: (message, None))
        lanes = _with(one.mask, inside)
        if not barrier:
            values = (
                fetch(one, d.at, "shared", chunks, U32, 4, filled, BULK)
                .view(kind.raw)
                .reshape(len(one.rows), 1, -1, count)
            )
            if combine and (lanes is None or lanes.any()):
                accumulate(one, d.at, "global", addresses, values.view(kind.dtype), lanes, combine)
            elif lanes is None or lanes.any():
                deposit(one, d.at, "global", addresses, values, lanes)
            return
        if combine:
            raise d.unknown()
        values = np.zeros((*addresses.shape, count), kind.raw)
        if lanes is None or lanes.any():
            values = fetch(one, d.at, spaces[1], addresses, kind.raw, count, lanes, BULK) * inside[..., None]
        values, signal = (
            values.reshape(len(values), 1, -1).view(U32).reshape(len(values), 1, -1, 4),
            of_thread(barrier(strand), thread),
        )
        if not members:
            _land(d, one, chunks, values, filled, signal, length)
        for part, rank in in_blocks_of(one, of_thread(members(strand), thread)) if members else ():
            pair = (1 << RANK_SHIFT) * bool(d.has("cta_group::2"))
            moved = signal & OFFSET_BITS | rank & ~pair | signal & pair
            _land(
                d,
                part,
                chunks & OFFSET_BITS | rank,
                values,
                _with(part.mask, np.True_ if filled is None else filled),
                moved,
                length,
            )

    def action(strand: Strand) -> None:
        for one, thread in issuers(strand):
            copy(strand, one, thread)

    return action


@rule("st.bulk")
def _zero(d: Decoding) -> Action:
    address, size = d.get(d.operands[0], S64), d.get(d.operands[1], S64)
    d.code.granule = min(d.code.granule, 8)

    def action(strand: Strand) -> None:
        for one, thread in issuers(strand):
            length = of_thread(size(strand), thread)
            along = np.arange(0, int(np.max(length if one.mask is None else length * one.mask)), 8)
            places, lanes = of_thread(address(strand), thread) + along, _with(one.mask, along < length)
            deposit(one, d.at, d.space(), places, np.zeros((1, 1, 1, 2), U32), lanes)

    return action


def _tensor_map(strand: Strand, address: int) -> TensorMap:
    code = strand.chip.code
    names = (name for name in code.entry.parameters if code.offsets[name] == address - WINDOWS["param"])
    if not isinstance(found := strand.chip.call.parameters.get(next(names, "")), TensorMap):
        raise NotModelled("a TMA descriptor that is not a parameter is not modelled")
    return found


def _land(
    d: Decoding, one: Strand, chunks: Array, values: Array, mask: Array | None, signal: Array, size: Array
) -> None:
    """Write into shared memory on behalf of an mbarrier, and tell it the bytes."""
    for barrier, own, rows in mbarriers(one, signal):
        tag = barrier.agents(one.chip, rows), barrier.phase[rows] + 1
        deposit(own, d.at, "shared", chunks, values, mask if own is one else _with(mask, own.mask), barrier=tag)
        on = own.on[:, 0, 0]
        barrier.count(one.chip, rows.ravel()[on], 0, -np.broadcast_to(size, rows.shape).ravel()[on])
