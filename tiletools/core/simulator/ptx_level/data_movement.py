"""`ld`, `st`, atomics, `cp.async`, `ldmatrix` and `stmatrix`, and the instructions that make addresses."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tiletools.core.ir.threads import WARP
from tiletools.core.model.finding import Fault, Finding
from tiletools.core.simulator.arithmetic import in_turns
from tiletools.core.simulator.metering import Halted
from tiletools.core.simulator.number_types import Array, NotModelled, number_type
from tiletools.core.simulator.ptx_level.assembly import Register
from tiletools.core.simulator.ptx_level.chip import RANK_SHIFT, where
from tiletools.core.simulator.ptx_level.decoder import (
    PRED,
    S64,
    U8,
    U16,
    U32,
    Action,
    Decoding,
    Getter,
    dtype_of,
    incomplete_warps,
    nothing,
    rule,
)
from tiletools.core.simulator.ptx_level.float_ops import extreme, float_type
from tiletools.core.simulator.ptx_level.ordering import ATOMICS, CP_ASYNC, order_of
from tiletools.core.simulator.ptx_level.rounding import flushed
from tiletools.core.simulator.ptx_level.state_spaces import (
    WINDOWS,
    as_lanes,
    deposit,
    fetch,
    listed,
    note_written,
    shared_records,
    targets,
)
from tiletools.core.simulator.ptx_level.strands import LANE, Obstacle, Strand

COMBINING: dict[str, Callable[..., Array]] = {"add": np.add, "min": np.fmin, "max": np.fmax}
COMBINING |= {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "exch": lambda old, new: new}
COMBINING |= {
    "inc": lambda old, top: (old + 1) * (old < top),
    "dec": lambda old, top: np.where((old == 0) | (old > top), top, old - 1),
}


def vector_of(operand: object) -> tuple[object, ...]:
    """Its elements, or itself alone."""
    return operand if isinstance(operand, tuple) else (operand,)


def stacked(strand: Strand, gets: list[Getter]) -> Array:
    """Some operands along a last axis."""
    return np.stack(np.broadcast_arrays(*(as_lanes(each(strand)) for each in gets)), -1)


def _element(d: Decoding) -> np.dtype:
    if not d.types:
        raise d.unknown()
    return dtype_of(d.types[-1])


def _may_store_shared(d: Decoding, size: int) -> None:
    if d.space() in ("shared", "generic"):
        d.code.granule = min(d.code.granule, size)


@rule("ld", "ldu")
def _load(d: Decoding) -> Action:
    dtype, puts, space = _element(d), [d.put(each) for each in vector_of(d.operands[0])], d.space()
    if d.has("acquire", "relaxed", "volatile") and space != "shared" and d.code.company == "any":
        d.code.company = "in order"  # it may spin until another block has written something
    if space == "param":
        return _load_parameter(d, dtype)
    address, raw = d.get(d.operands[1], S64), np.dtype(f"u{dtype.itemsize}")

    def action(strand: Strand) -> None:
        values = fetch(strand, d.at, space, address(strand), raw, len(puts), strand.mask).view(dtype)
        for at, put in enumerate(puts):
            put(strand, np.ascontiguousarray(values[..., at]) if values[..., at].size > 1 else values.flat[at])

    return action


def _load_parameter(d: Decoding, dtype: np.dtype) -> Action:
    name, offset, puts = d.operands[1].base, d.operands[1].offset, [d.put(each) for each in vector_of(d.operands[0])]
    if name not in d.code.entry.parameters:
        return nothing  # the result of a `printf`

    def action(strand: Strand) -> None:
        values = np.frombuffer(strand.chip.call.parameters[name], dtype, len(puts), offset)
        for put, value in zip(puts, values, strict=True):
            put(strand, value)

    return action


@rule("st")
def _store(d: Decoding) -> Action:
    if d.space() == "param":
        return nothing
    if d.has("async"):
        raise d.unknown()
    dtype, address, space = _element(d), d.get(d.operands[0], S64), d.space()
    gets = [d.get(each, dtype) for each in vector_of(d.operands[1])]
    _may_store_shared(d, dtype.itemsize * len(gets))
    raw = np.dtype(f"u{dtype.itemsize}")
    return lambda strand: deposit(strand, d.at, space, address(strand), stacked(strand, gets).view(raw), strand.mask)


def accumulate(
    strand: Strand,
    at: int,
    space: str,
    addresses: Array,
    values: Array,
    mask: Array | None,
    name: str,
    *,
    returns: bool = False,
    flushes: bool = False,
) -> Array:
    """Combine each lane's vector into memory, one lane after the other. Gives what the lanes have found.

    If it `flushes`, global memory takes subnormal numbers for 0.
    """
    count, combine, chip = values.shape[-1], COMBINING[name], strand.chip
    if name in ("min", "max") and values.dtype.kind not in "iu":
        combine = functools.partial(extreme, name)
    found = np.zeros(values.shape if returns else (), values.dtype)
    for target in targets(strand, at, space, addresses, values.itemsize * count, mask, "written"):
        if target.reach:
            order_of(chip).read(strand, shared_records(chip), replace(target.reach, kind=ATOMICS))
        memory, rows = target.rows(np.dtype(f"u{values.itemsize}"), count)
        chosen, own = listed(rows, values, target.mask)
        indices, elements = (
            (chosen[..., None] * count + np.arange(count)).ravel(),
            memory.reshape(-1).view(values.dtype),
        )
        chip.meter.spend(indices.size * (40 if returns or values.itemsize < 4 else 10), 0)
        is_delicate = flushes and target.tensor and (_is_small(own) or _is_small(elements[indices]))
        if returns or is_delicate or not isinstance(combine, np.ufunc):
            earlier = in_turns(elements, indices, own.ravel(), _flushed_sum if is_delicate else combine).reshape(
                -1, count
            )
            if returns:
                found[np.broadcast_to(np.True_ if target.mask is None else target.mask, values.shape[:-1])] = earlier
        else:
            combine.at(elements, indices, own.ravel())
        note_written(target, chosen, values.itemsize * count)
        if target.tensor:
            target.tensor.is_accumulated = True
    return found


def _is_small(values: Array) -> bool:
    """Whether one may have a subnormal part."""
    return bool(((np.abs(values) < 2.0**-100) & (values != 0)).any())


def _flushed_sum(a: Array, b: Array) -> Array:
    kind = number_type("float32")
    return flushed(flushed(a, kind) + flushed(b, kind), kind)


@rule("atom", "red")
def _atomic(d: Decoding) -> Action:
    name, dtype, returns = d.has(*COMBINING, "cas"), _element(d), d.name == "atom"
    if not name or d.has("async"):
        raise d.unknown()
    address, given = (
        d.get(d.operands[returns], S64),
        [d.get(each, dtype) for each in vector_of(d.operands[returns + 1])],
    )
    kind, puts = float_type(d.types[-1]) or number_type(dtype.name), [d.put(e) for e in vector_of(d.operands[0])]
    if name == "cas":
        return _compare_and_swap(d, address, dtype)

    def action(strand: Strand) -> None:
        values = np.broadcast_to(own := stacked(strand, given), (*strand.shape, own.shape[-1]))
        values = np.ascontiguousarray(values).view(kind.dtype)
        options = {"returns": returns and is_used, "flushes": name == "add" and kind.name == "float32"}
        found = accumulate(strand, d.at, d.space(), address(strand), values, strand.mask, name, **options)
        for at, put in enumerate(puts) if returns and is_used else ():
            put(strand, found.view(dtype)[..., at])

    live = d.code.graph.live_at(d.at + 1)
    is_used = any(isinstance(each, Register) and each.index in live for each in vector_of(d.operands[0]))
    return action


def _compare_and_swap(d: Decoding, address: Getter, dtype: np.dtype) -> Action:
    put, (expected, new) = d.put(d.operands[0]), (d.get(each, dtype) for each in d.operands[2:4])

    def action(strand: Strand) -> None:
        found = np.zeros(strand.shape, dtype)
        for target in targets(strand, d.at, d.space(), address(strand), dtype.itemsize, strand.mask, "written"):
            memory, rows = target.rows(dtype, 1)
            on = np.broadcast_to(np.True_ if target.mask is None else target.mask, strand.shape)
            rows, old, fresh = (
                np.broadcast_to(each, strand.shape)[on] for each in (rows, expected(strand), new(strand))
            )
            seen, left = np.zeros_like(old), np.arange(len(rows))
            while len(left):
                turn = left[np.unique(rows[left], return_index=True)[1]]
                seen[turn] = memory[rows[turn], 0]
                memory[rows[turn], 0] = np.where(seen[turn] == old[turn], fresh[turn], seen[turn])
                left = np.setdiff1d(left, turn)
                strand.chip.meter.spend(100 * len(left), 50_000)
            found[on] = seen
            note_written(target, rows, dtype.itemsize)
            if target.tensor:
                target.tensor.is_accumulated = True
        put(strand, found)

    return action


@rule("cp.async.ca", "cp.async.cg")
def _copy(d: Decoding) -> Action:
    target, source, size = d.get(d.operands[0], S64), d.get(d.operands[1], S64), int(d.operands[2], 0)
    extra = d.operands[3] if len(d.operands) > 3 + bool(d.has("L2::cache_hint")) else str(size)
    is_flag = getattr(extra, "bits", 0) == 1
    wanted, d.code.granule = d.get(extra, PRED if is_flag else U32), min(d.code.granule, size)

    def action(strand: Strand) -> None:
        count = as_lanes(~wanted(strand) * size if is_flag else wanted(strand))
        reading = strand.mask if count.all() else strand.among(count > 0)
        values = np.zeros((1, 1, 1, size // 4), U32)
        if count.all() or reading is not None:
            values = fetch(strand, d.at, "global", source(strand), U32, size // 4, reading)
        if (count < size).any():
            values = (values.view(U8) * (np.arange(size) < count[..., None])).view(U32)
        deposit(strand, d.at, "shared", target(strand), values, strand.mask, CP_ASYNC)

    return action


@rule("ldmatrix", "stmatrix")
def _matrices(d: Decoding) -> Action:
    if not (d.has("m8n8") and d.has("b16")):
        raise d.unknown()
    loads, turned = d.name == "ldmatrix", d.has("trans")
    address, registers = d.get(d.operands[loads], S64), vector_of(d.operands[not loads])
    puts, gets, count = [*map(d.put, registers)], [d.get(each, U32) for each in registers], len(registers)

    def action(strand: Strand) -> Obstacle | None:
        if obstacle := incomplete_warps(strand):
            return obstacle
        giving = strand.mask if count == 4 else strand.among(8 * count > LANE)
        addresses = np.broadcast_to(own := as_lanes(address(strand)), (*own.shape[:2], WARP))
        if loads:
            rows = fetch(strand, d.at, d.space(), addresses, U32, 4, giving)[:, :, : 8 * count]
            tiles = _transposed(rows) if turned else rows
            for at, put in enumerate(puts):
                put(strand, tiles[:, :, 8 * at : 8 * at + 8].reshape(*tiles.shape[:2], WARP))
        else:
            tiles = np.zeros((*strand.shape[:2], WARP, 4), U32)
            for at, get in enumerate(gets):
                tiles[:, :, 8 * at : 8 * at + 8] = strand.spread(get(strand)).reshape(*strand.shape[:2], 8, 4)
            deposit(strand, d.at, d.space(), addresses, _transposed(tiles) if turned else tiles, giving)
        return None

    return action


def _transposed(rows: Array) -> Array:
    halves = np.ascontiguousarray(rows).view(U16).reshape(*rows.shape[:2], -1, 8, 8)
    return np.ascontiguousarray(halves.swapaxes(3, 4)).view(U32).reshape(rows.shape)


@rule("cvta")
def _generic_address(d: Decoding) -> Action:
    base = np.int64(WINDOWS.get(d.space(), 0) * (-1 if d.has("to") else 1))
    return d.computing(lambda address: address + base, S64)


@rule("isspacep")
def _is_in_space(d: Decoding) -> Action:
    window = WINDOWS.get(d.space())
    return d.computing(lambda address: address >> 32 == window >> 32 if window else address >> 32 > 3, S64)


@rule("mapa")
def _in_another_block(d: Decoding) -> Action:
    dtype = dtype_of(d.types[-1])
    others = ~dtype.type(255 << RANK_SHIFT)
    return d.computing(lambda address, rank: address & others | rank.astype(dtype) << RANK_SHIFT, dtype, U32)


@rule("call", "trap")
def _call(d: Decoding) -> Action:
    name = next((each for each in d.operands if isinstance(each, str)), "trap")
    if name == "vprintf":  # the source level has printed it
        return nothing
    if name not in ("trap", "__assertfail"):
        raise NotModelled(f"a call of the function {name} is not modelled")

    def action(strand: Strand) -> None:
        message = f"the kernel stops with a trap or a failed assert, in {where(strand, strand.on)}"
        raise Halted(Finding(Fault.ASSERTION, message, d.position))

    return action


@rule("prefetch", "prefetchu", "fence", "membar", "setmaxnreg", "nanosleep", "griddepcontrol", "pmevent", "discard")
@rule("cp.async.bulk.prefetch", "wgmma.fence", "tcgen05.fence", "tcgen05.wait", "createpolicy", "applypriority")
@rule("tcgen05.relinquish_alloc_permit", "tcgen05.dealloc", "mbarrier.inval")
def _without_effect(d: Decoding) -> Action:
    return nothing
