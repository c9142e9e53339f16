"""`mma` and `wgmma`, and the descriptors of matrices in shared memory."""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np

from tiletools.core.simulator.number_types import Array, NotModelled, NumberType, number_type, reinterpreted, widened
from tiletools.core.simulator.products import Matrices, as_factor, product
from tiletools.core.simulator.ptx_level.bulk_copies import CHUNK, swizzled
from tiletools.core.simulator.ptx_level.chip import RANK_SHIFT
from tiletools.core.simulator.ptx_level.data_movement import vector_of
from tiletools.core.simulator.ptx_level.decoder import (
    PRED,
    U32,
    U64,
    Action,
    Decoding,
    Getter,
    Setter,
    incomplete_warps,
    rule,
)
from tiletools.core.simulator.ptx_level.float_ops import float_type
from tiletools.core.simulator.ptx_level.ordering import WGMMA
from tiletools.core.simulator.ptx_level.state_spaces import as_lanes, fetch
from tiletools.core.simulator.ptx_level.strands import Obstacle, Strand

_WORD = number_type("uint32")
_GROUP = 4  # warps
_WGMMA_SWIZZLES = (0, 3, 2, 1)  # by the two highest bits of a descriptor


def _kind(name: str) -> NumberType:
    return float_type(name) or number_type(f"{'int' if name[0] == 's' else 'uint'}{name[1:]}")


def _shape(d: Decoding) -> list[int]:
    (found,) = filter(None, (re.fullmatch(r"m(\d+)n(\d+)k(\d+)", each) for each in d.parts))
    return [int(each) for each in found.groups()]


def _fragment(strand: Strand, gets: list[Getter], kind: NumberType, halves: int) -> Array:
    """A matrix for each warp, of 8 or 16 rows. Registers go through those halves first, and then along the rows."""
    words = np.empty((len(strand.rows), len(strand.warps), halves, 8, len(gets) // halves, 4), U32)
    for at, get in enumerate(gets):
        words[:, :, at % halves, :, at // halves] = strand.spread(get(strand)).reshape(*words.shape[:2], 8, 4)
    return reinterpreted(words.reshape(-1, 8 * halves, len(gets) // halves * 4), _WORD, kind)


def _accumulator(strand: Strand, gets: list[Getter], kind: NumberType) -> Array:
    if kind.bits == 16:
        return _fragment(strand, gets, kind, 2)
    words = np.array([strand.spread(get(strand)) for get in gets]).reshape(len(gets) // 4, 2, 2, -1, 8, 4)
    return words.transpose(3, 1, 4, 0, 5, 2).reshape(words.shape[3], 16, -1).view(kind.dtype)


def _scatter(strand: Strand, puts: list[Setter], matrices: Array) -> None:
    """The counterpart of `_accumulator`."""
    pair = 2 if matrices.itemsize == 4 else 1
    words = np.ascontiguousarray(matrices).view(U32).reshape(len(strand.rows) * len(strand.warps), 2, 8, -1, 4, pair)
    for put, value in zip(puts, words.transpose(3, 1, 5, 0, 2, 4).reshape(len(puts), *strand.shape), strict=True):
        put(strand, value)


def _spreading(strand: Strand, kind: NumberType, metadata: Array, selector: Array, rows: int) -> Callable:
    """What gives sparse matrices of so many rows their zeros. Two bits give the place of a byte, or of two."""
    unit, words = 16 if kind.bits >= 16 else 8, strand.spread(metadata).reshape(-1, 8, 4)

    def spread(values: Array) -> Array:
        count = values.shape[-1] * kind.bits // unit
        givers = words[:, :, int(strand.first(selector)) * count // 8 :][:, :, : count // 8]
        places = (givers[..., None] >> np.arange(0, 32, 2, dtype=U32) & 3).astype(int)
        places = places.reshape(len(words), 8, -1, 2, 128 // unit).transpose(0, 3, 1, 2, 4)  # its two rows take turns
        places = places.reshape(len(words), 16, count) + np.arange(count) // 2 * 4
        places = places[..., ::2] // 2 if kind.bits == 32 else places
        units = values.reshape(*places.shape, -1)
        whole = np.zeros((len(words), 16, 2 * places.shape[2], units.shape[3]), values.dtype)
        np.put_along_axis(whole, places[..., None], units, 2)
        return whole.reshape(len(values), rows, -1)

    return spread


def _sparse_product(
    spread: Callable[[Array], Array], left: Array, right: Array, total: Matrices | None, kind: NumberType
) -> Array:
    """What the metadata leaves out is not multiplied, so an infinity or a NaN there has no effect."""
    whole = spread(left)
    sums = product(Matrices(whole), Matrices(right).transposed(), total, kind).values
    for column in np.flatnonzero(~np.isfinite(right).all((0, 2))):
        terms = np.where(spread(np.ones_like(left)) > 0, whole * right[:, None, column], 0)
        sums[:, :, column] = terms.sum(2) + (total.values[:, :, column] if total else 0)
    return sums


def _scaled(strand: Strand, values: Array, d: Decoding, words: Array, *choice: Array) -> Array:
    """Each row times its scales, which are bytes of a thread in the row's group of four."""
    (byte, thread), halves = (int(strand.first(each)) for each in choice), values.shape[1] // 8
    count = int((d.has("scale_vec::1X", "scale_vec::4X") or ("1X" if d.has("kind::mxf8f6f4") else "2X"))[-2])
    given = np.ascontiguousarray(strand.spread(words)).view(np.uint8).reshape(-1, 8, 4, 4)
    own = given[:, :, thread * halves :][:, :, :halves, byte : byte + count].swapaxes(1, 2)
    scales = widened(own.reshape(len(values), -1, count, 1).view(_kind(d.types[4]).dtype))
    return (values.reshape(*scales.shape[:3], -1) * scales).reshape(values.shape)


@rule("mma.sync", "mma.sp.sync")
def _warp_product(d: Decoding) -> Action:
    is_sparse, is_scaled = d.parts[0] != "sync", bool(d.has("block_scale"))
    is_padded = d.has("kind::f8f6f4", "kind::mxf8f6f4") and d.has("e2m1", "e2m3", "e3m2")
    if _shape(d)[:2] != [16, 8] or d.has("f64", "satfinite", "popc") or is_padded or (is_sparse and is_scaled):
        raise d.unknown()
    result, *kinds = map(_kind, d.types)
    puts, (a, b, c) = [*map(d.put, d.operands[0])], ([d.get(e, U32) for e in vector_of(own)] for own in d.operands[1:4])
    extras = [d.get(each, U32) for own in d.operands[4:] for each in vector_of(own)]

    def action(strand: Strand) -> Obstacle | None:
        if obstacle := incomplete_warps(strand):
            return obstacle
        left, right = as_factor(_fragment(strand, a, kinds[0], 2)), as_factor(_fragment(strand, b, kinds[1], 1))
        given = [each(strand) for each in extras]
        if is_scaled:
            left, right = _scaled(strand, left, d, *given[:3]), _scaled(strand, right, d, *given[3:])
        total = Matrices(_accumulator(strand, c, kinds[2]))
        if is_sparse:
            sums = _sparse_product(_spreading(strand, kinds[0], given[0], given[1], 16), left, right, total, result)
        else:
            sums = product(Matrices(left), Matrices(right).transposed(), total, result, in_place=True).values
        _scatter(strand, puts, sums)
        strand.chip.meter.spend(len(left) * (2000 + 4000 * bool(extras)), 120_000)
        return None

    return action


def described_matrix(
    strand: Strand,
    at: int,
    descriptor: Array,
    swizzle: int,
    rows: int,
    kind: NumberType,
    *,
    turned: bool,
    queue: int,
    mask: Array | None,
    rank: Array | None = None,
    chunks: int = 2,
) -> Array:
    """So many rows of some `chunks`, for each block and descriptor; if it is `turned`, the rows lie next to each other.

    With a `rank`, it is in that block of the cluster.
    """
    start, leading, stride = ((descriptor >> by & 0x3FFF).astype(np.int64) * CHUNK for by in (0, 16, 32))
    pitch, per_chunk = CHUNK << swizzle, CHUNK * 8 // kind.bits
    if turned:
        k, chunk = np.divmod(np.arange(chunks * rows), rows // per_chunk)
        across, down = (leading, stride) if swizzle else (stride, leading)
        offsets = chunk % (1 << swizzle) * CHUNK + (chunk >> swizzle) * across + k % 8 * pitch + k // 8 * down
    else:
        row, chunk = np.divmod(np.arange(chunks * rows), chunks)
        offsets = row % 8 * pitch + row // 8 * stride + chunk % (1 << swizzle) * CHUNK + (chunk >> swizzle) * leading
    own = strand.row % strand.chip.cluster if rank is None else rank
    addresses = swizzled(start + offsets, swizzle) | (own << RANK_SHIFT if strand.chip.cluster > 1 else 0)
    words = fetch(strand, at, "shared", addresses, U32, 4, mask, queue)
    values = reinterpreted(words.reshape(*words.shape[:2], -1), _WORD, kind)
    return (
        values.reshape(*words.shape[:2], -1, rows).swapaxes(2, 3)
        if turned
        else values.reshape(*words.shape[:2], rows, -1)
    )


@rule("wgmma.mma_async.sync", "wgmma.mma_async.sp.sync")
def _group_product(d: Decoding) -> Action:
    if d.has("satfinite", "popc"):
        raise d.unknown()
    sparsity = [d.get(each, U32) for each in d.operands[3:5]] if d.has("sp") else []
    (_, columns, _), (result, *kinds), (kept, *options) = (
        _shape(d),
        map(_kind, d.types),
        d.operands[3 + len(sparsity) :],
    )
    puts, total = [*map(d.put, d.operands[0])], [d.get(each, U32) for each in d.operands[0]]
    in_registers, keeps = isinstance(d.operands[1], tuple), d.get(kept, PRED)
    first = [d.get(each, U32 if in_registers else U64) for each in vector_of(d.operands[1])]
    second, sign = d.get(d.operands[2], U64), int(options[0]) * int(options[1]) if options else 1
    turned = [False] * (2 - len(options[2:])) + [each != "0" for each in options[2:]]

    def from_shared(strand: Strand, descriptors: Array, rows: int, side: int) -> Array:
        own, mask = (
            as_lanes(descriptors)[:, ::_GROUP, :1],
            None if strand.mask is None else strand.mask[:, ::_GROUP, :1],
        )
        sample = int(strand.first(own, mask) if mask is not None else own.flat[0])
        if sample >> 49 & 7:
            raise NotModelled("a matrix descriptor with a base offset is not modelled")
        own = own[:1] if (own == own[:1]).all() else own
        swizzle, chunks = _WGMMA_SWIZZLES[sample >> 62], 4 if sparsity and side else 2
        values = described_matrix(
            strand, d.at, own, swizzle, rows, kinds[side], turned=turned[side], queue=WGMMA, mask=mask, chunks=chunks
        )
        groups = len(strand.rows), len(strand.warps) // _GROUP
        return np.broadcast_to(wide := as_factor(values), (*groups, *wide.shape[2:])).reshape(-1, *wide.shape[2:])

    def action(strand: Strand) -> Obstacle | None:
        if obstacle := incomplete_warps(strand, group=_GROUP):
            return obstacle
        b = from_shared(strand, second(strand), columns, 1)
        if in_registers:
            a = as_factor(_fragment(strand, first, kinds[0], 2)).reshape(len(b), 16 * _GROUP, -1)
        else:
            a = from_shared(strand, first[0](strand), 16 * _GROUP, 0)
        a = a if sign > 0 else -a
        c = None
        if (keeping := strand.among(as_lanes(keeps(strand)))) is not None:
            c = _accumulator(strand, total, result)
            if strand.among(~as_lanes(keeps(strand))) is not None:
                c = np.where(strand.spread(keeping)[..., :1].reshape(-1, 1, 1), c, c.dtype.type(0))
            c = Matrices(c.reshape(len(b), 16 * _GROUP, columns))
        if sparsity:
            spread = _spreading(strand, kinds[0], sparsity[0](strand), sparsity[1](strand), 16 * _GROUP)
            sums = _sparse_product(spread, a, b, c, result)
        else:
            sums = product(Matrices(a), Matrices(b).transposed(), c, result, in_place=True).values
        _scatter(strand, puts, sums)
        strand.chip.meter.spend(sums.size * 5, 200_000 + 4000 * len(puts))
        return None

    return action
