"""`T.gemm` in all its kinds: dense, sparse and block-scaled; at once, on `wgmma` and on `tcgen05`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tiletools.core.compatibility.nodes import Node
from tiletools.core.compatibility.release import predates_tirx
from tiletools.core.ir.effects import BOTH, READ, WRITE
from tiletools.core.ir.expressions import operator_name
from tiletools.core.simulator.number_types import Array, NotModelled, number_type, reinterpreted, widened
from tiletools.core.simulator.products import Matrices, as_factor, product
from tiletools.core.simulator.source_level.barriers import Barrier, barrier_at
from tiletools.core.simulator.source_level.elementwise import traced
from tiletools.core.simulator.source_level.flights import queue_of, queues_of_threads, wait_for_all_but
from tiletools.core.simulator.source_level.frame import Frame
from tiletools.core.simulator.source_level.lanewise import BLOCK, ONES, VECTOR, Lanewise, along, merged, ramp, spread
from tiletools.core.simulator.source_level.loads_and_stores import load, store
from tiletools.core.simulator.source_level.locations import Pointer
from tiletools.core.simulator.source_level.pointers import WORD, pointer
from tiletools.core.simulator.source_level.regions import TileRegion, tile_operation
from tiletools.core.simulator.source_level.translator import (
    Compute,
    Translator,
    annotations_of,
    constant,
    intrinsic,
    required,
)

_NAMES = [f"{unit}gemm{kind}" for unit in ("", "wgmma_", "tcgen05_") for kind in ("", "_sp", "_blockscaled")]
_OPTIONS = ("use_2cta", "wg_wait", "sf_layout", "sf_a_granularity_k", "sf_b_granularity_k")
_SCALE_CHUNK = 128  # words, which tensor memory holds as 32 rows of 4


def _shaped(array: Array | None) -> Array:
    return None if array is None else array.reshape(*array.shape, *ONES[4:])[:, None]


def _tile(frame: Frame, region: TileRegion, row: Lanewise | None) -> tuple[Frame, Pointer]:
    """The last two axes of a region; with a `row`, in that block's memory."""
    rank = len(region.extents)
    if frame.extents or rank < 2 or any(axis < rank - 2 for axis in region.long_axes):
        raise NotModelled("T.gemm inside T.Parallel, or on a tile that is no matrix, is not modelled")
    inner, rows = frame.opened(region.size(rank - 2))
    inner, columns = inner.opened(region.size(rank - 1))
    tile = region.at(inner, {rank - 2: rows, rank - 1: columns})
    tile.row = row
    return inner, tile


class _Gemm:
    def __init__(self, t: Translator, node: Node) -> None:
        self._name, self._site, notes, args = operator_name(node), t.site, annotations_of(node), list(node.args)
        if self._name.endswith("_sp") and predates_tirx():
            raise NotModelled("this release's layout of a sparse GEMM's metadata is not modelled at the source level")
        self._sparse = TileRegion(t, args.pop(1), READ) if self._name.endswith("_sp") else None
        self._sparse_turned = self._sparse and required(args.pop(4), "`transpose_E`")
        self._a, self._b = (TileRegion(t, each, READ) for each in args[:2])
        self._c = TileRegion(t, args[2], WRITE if constant(args[9]) else BOTH)
        self._turned = [required(each, "`transpose`") for each in args[3:5]]
        self._clears = t.steer(args[9], "a branch")
        self._barrier = barrier_at(t, args[10]) if len(args) > 10 and constant(args[10]) is None else None
        self._in_pairs = bool(notes.get("use_2cta"))
        self._scales = [TileRegion(t, each, READ) for each in args[13:15] if self._name.endswith("scaled")]
        if self._scales:
            self._first_k = t.steer(args[15], "an address")
            self._spans = [required(notes[f"sf_{side}_granularity_k"], "a scale's span") for side in "ab"]
            self._layout = str(getattr(layout := notes.get("sf_layout", "rowmajor"), "value", layout))

    def run(self, frame: Frame) -> None:
        if not self._in_pairs:
            self._multiply(frame, None, [None])
        elif leaders := frame.narrowed(along(BLOCK, frame.rows % 2 == 0)):  # the first of two issues for both
            frame, pair = leaders, [None, _partner(leaders)]
            for each in pair:
                self._multiply(frame, each, pair)
        else:
            return
        if self._barrier:
            _commit(frame, self._barrier(frame), self._in_pairs)

    def _multiply(self, frame: Frame, row: Lanewise | None, halves: Sequence[Lanewise | None]) -> None:
        a = self._factor(frame, row, self._a, self._turned[0])
        parts = [self._factor(frame, each, self._b, self._turned[1]) for each in halves]
        b = parts[0] if len(parts) == 1 else _side_by_side(*parts)
        a = _expanded(a, self._metadata(frame, row), self._a.kind.bits) if self._sparse else a
        if self._scales:
            a, b = self._scaled(frame, row, a, 0), self._scaled(frame, row, b.transposed(), 1).transposed()
        inner, to = _tile(frame, self._c, row)
        if a.values.shape[1:] + b.values.shape[1:] != (inner.extents[0], *[b.values.shape[1]] * 2, inner.extents[1]):
            raise NotModelled("the tiles of T.gemm do not fit together")
        c, tracing = self._accumulator(inner, to), frame.engine.traces_non_finite
        d = product(a, b, c, to.kind, in_place=not (tracing or to.memory.is_global) and frame.mask is None)
        frame.engine.spend(d.values.size * a.values.shape[2] // 48, 60_000)
        result = Lanewise(_shaped(d.values), _shaped(d.taint))
        if tracing:
            sizes = [np.abs(a.values).max(2, keepdims=True), np.abs(b.values).max(1, keepdims=True)]
            operands = [*map(_shaped, sizes), _shaped(widened(c.values)) if c else np.float32(0)]
            result = traced(inner, self._site, result, to.kind, "a GEMM of up to {} by up to {}, onto {},", operands)
        if d.taint is not None or to.stray is not None or not np.may_share_memory(d.values, to.memory.data):
            store(inner, to, result, self._site)
        if self._name.startswith("tcgen05"):
            queue_of(frame, "tcgen05").issue(inner, to, self._site, self._name)
        elif self._name.startswith("wgmma"):
            (queues := queues_of_threads(frame, "wgmma"))[0].issue(inner, to, self._site, self._name)
            for each in queues:
                each.commit(frame.rows)

    def _loaded(self, frame: Frame, source: Pointer, *, in_order: bool = False) -> Matrices:
        value = load(frame, source, self._site, in_order=in_order)
        arrays = (None if each is None else spread(each)[:, 0, :, :, 0, 0, 0, 0] for each in (value.array, value.taint))
        shape = frame.extents
        return Matrices(*(e if e is None or e.shape[1:] == shape else e * np.ones(shape, e.dtype) for e in arrays))

    def _factor(self, frame: Frame, row: Lanewise | None, region: TileRegion, turned: int) -> Matrices:
        loaded = self._loaded(*_tile(frame, region, row), in_order=region.scope == "shared.tmem")
        frame.engine.spend(loaded.values.size // (4 if region.kind.bits > 8 else 1), 0)
        factor = Matrices(as_factor(loaded.values), loaded.taint)
        return factor.transposed() if turned else factor

    def _accumulator(self, frame: Frame, at: Pointer) -> Matrices | None:
        clears = self._clears(frame).array.astype(bool)
        if not (keeping := frame.masked(~clears)):
            return None
        c = self._loaded(keeping, at, in_order=True)
        if keeping is frame:
            return c
        return Matrices(np.where(clears.reshape(-1, 1, 1), c.values.dtype.type(0), c.values), c.taint)

    def _metadata(self, frame: Frame, row: Lanewise | None) -> Matrices:
        assert self._sparse
        loaded = self._loaded(*_tile(frame, self._sparse, row))
        words, taint = loaded.transposed() if self._sparse_turned else loaded
        nibbles = reinterpreted(words, self._sparse.kind, number_type("uint4")).view(np.uint8)
        return Matrices(nibbles, None if taint is None else taint.max(2, keepdims=True))

    def _scaled(self, frame: Frame, row: Lanewise | None, factor: Matrices, side: int) -> Matrices:
        """Each row of A, or each column of B, has a scale of one byte for each span of K."""
        region, span, (_, count, depth) = self._scales[side], self._spans[side], factor.values.shape
        words = self._loaded(*_tile(frame, region, row), in_order=True)
        line, k = np.arange(count)[:, None], np.arange(0, depth, min(span, 16))
        in_tensor_memory = region.scope == "shared.tmem"
        if in_tensor_memory:
            byte = (spread(self._first_k(frame).array).reshape(-1, 1, 1) + k) // span % 4
            word = line % 32 * words.values.shape[2] + line // 32
        elif self._layout == "blockscaled_chunk_kmajor":
            byte, word = k // span % 4, k // span // 4 * count + line % 32 * (count // 32) + line // 32
        else:
            raise NotModelled(f"scales in the layout {self._layout} are not modelled")
        chosen = words.values.reshape(len(words.values), -1).view(np.uint32)[:, word]
        codes = (chosen >> (8 * byte).astype(np.uint32)).astype(np.uint8)
        scale_type = number_type("float8_e8m0fnu" if in_tensor_memory or span != 16 else "float8_e4m3fn")
        scales = np.repeat(widened(codes.view(scale_type.dtype)), depth // len(k), 2)
        taint = (
            None if words.taint is None else words.taint.reshape(len(words.taint), -1)[:, word].max(2, keepdims=True)
        )
        return Matrices(factor.values * scales, merged(factor.taint, taint))


def _partner(frame: Frame) -> Lanewise:
    if frame.batch.cluster % 2:
        raise NotModelled("an operation of two blocks is in a kernel without clusters of two")
    return frame.row.plus(Lanewise(np.int64(1)))


def _side_by_side(*halves: Matrices) -> Matrices:
    taints = [np.broadcast_to(np.uint8(0) if each.taint is None else each.taint, each.values.shape) for each in halves]
    tainted = any(each.taint is not None for each in halves)
    return Matrices(np.concatenate([each.values for each in halves], 2), np.concatenate(taints, 2) if tainted else None)


def _expanded(a: Matrices, metadata: Matrices, bits: int) -> Matrices:
    """Four bits say where two of four elements belong; or, for 32 bits, one of two."""
    count, rows, kept = np.broadcast_shapes(a.values.shape, (len(metadata.values), 1, 1))
    nibbles = metadata.values[:, :, : kept if bits == 32 else kept // 2]
    group = np.arange(nibbles.shape[2])
    if bits == 32:
        columns = 2 * group + (nibbles >> 1 & 1)
    else:
        columns = np.stack([4 * group + (nibbles & 3), 4 * group + (nibbles >> 2)], -1).reshape(-1, rows, kept)
    dense = np.zeros((count, rows, 2 * kept), a.values.dtype)
    np.put_along_axis(dense, np.broadcast_to(columns, (count, rows, kept)), a.values, 2)
    return Matrices(dense, merged(None if a.taint is None else a.taint.max(2, keepdims=True), metadata.taint))


def _commit(frame: Frame, barrier: Barrier, in_pairs: bool) -> None:
    """The barrier gets one arrival, which stands for all that `tcgen05` has been given so far."""
    queue = queue_of(frame, "tcgen05")
    groups = queue.commit(np.union1d(frame.rows, frame.rows + in_pairs))
    for each in (barrier, replace(barrier, row=barrier.row + 1))[: 1 + in_pairs]:
        each.cover(frame, queue, groups)
        each.arrive(frame, once=True)


@tile_operation(*_NAMES, options=_OPTIONS)
def _gemm(t: Translator, node: Node) -> Compute:
    return _Gemm(t, node).run


@intrinsic("tcgen05_mma_arrive")
def _arrive_when_multiplied(t: Translator, node: Node) -> Compute:
    barrier, in_pairs = barrier_at(t, node.args[0]), bool(annotations_of(node).get("use_2cta"))

    def compute(frame: Frame) -> None:
        if issuing := frame.narrowed(along(BLOCK, frame.rows % 2 == 0)) if in_pairs else frame:
            _commit(issuing, barrier(issuing), in_pairs)

    return compute


@intrinsic("wait_wgmma", "warpgroup_wait")
def _wait(t: Translator, node: Node) -> Compute:
    latest = t.number(node.args[0], "the number of groups")
    return lambda frame: wait_for_all_but(frame, "wgmma", latest(frame))


@tile_operation("ptx_tcgen05_sf_warp_transpose")
def _transpose_scales(t: Translator, node: Node) -> Compute:
    start, site = pointer(t, node.args[0], BOTH), t.site

    def compute(frame: Frame) -> None:
        words = _agreed(frame, start(frame)).run(frame, _SCALE_CHUNK)
        order = np.arange(_SCALE_CHUNK).reshape(4, 32).T.ravel()
        store(frame, words, load(frame, words, site).rearranged(lambda array: array[..., order]), site)

    return compute


@tile_operation("ptx_tcgen05_cp_warpx4", options=("use_2cta",))
def _scales_to_tensor_memory(t: Translator, node: Node) -> Compute:
    start, memory, site = pointer(t, node.args[0], READ), pointer(t, node.args[1], WRITE), t.site
    column, in_pairs = t.steer(node.args[2], "an address"), bool(annotations_of(node).get("use_2cta"))
    word = ramp(VECTOR, _SCALE_CHUNK)

    def compute(frame: Frame) -> None:
        to, words = memory(frame).as_type(WORD), _agreed(frame, start(frame)).run(frame, _SCALE_CHUNK)
        width = to.ends[1] // WORD.bits // _SCALE_CHUNK
        to = to.moved(Lanewise(word // 4 * width + word % 4 + column(frame).array)).run(frame, 1)
        for row in (None, _partner(frame)) if in_pairs else (None,):
            store(frame, replace(to, row=row), load(frame, replace(words, row=row), site), site)

    return compute


def _agreed(frame: Frame, start: Pointer) -> Pointer:
    if (offset := frame.agreed(start.offset)) is None:
        raise NotModelled("the threads of a warp give one instruction different addresses")
    return replace(start, offset=offset).as_type(WORD)
