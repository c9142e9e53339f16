"""Instructions between the lanes of a warp."""

from __future__ import annotations

from typing import Any

import numpy as np

from tiletools.core.ir.threads import WARP
from tiletools.core.simulator.number_types import Array
from tiletools.core.simulator.ptx_level.data_movement import COMBINING
from tiletools.core.simulator.ptx_level.decoder import (
    PRED,
    S32,
    U32,
    Action,
    Decoding,
    dtype_of,
    incomplete_warps,
    rule,
)
from tiletools.core.simulator.ptx_level.strands import LANE, Obstacle, Strand, as_bits


def _running(strand: Strand) -> Array:
    return np.ones((1, 1, WARP), bool) & (True if strand.mask is None else strand.mask)


@rule("shfl.sync")
def _shuffle(d: Decoding) -> Action:
    value, operand, limits, members = (d.get(e, t) for e, t in zip(d.operands[1:], (U32, S32, S32, U32), strict=True))
    put, also, mode, lane = d.put(d.operands[0]), d.put(d.instruction.also), d.parts[1], LANE.astype(S32)

    def action(strand: Strand) -> Obstacle | None:
        if obstacle := incomplete_warps(strand, members(strand)):
            return obstacle
        given, by, limit = value(strand), operand(strand) & 31, limits(strand)
        fixed = limit >> 8 & 31
        last = lane & fixed | limit & 31 & ~fixed
        source = {"up": lane - by, "down": lane + by, "bfly": lane ^ by, "idx": lane & fixed | by & ~fixed}[mode]
        is_inside = source >= last if mode == "up" else source <= last
        source = np.where(is_inside, source, lane)
        if given.ndim and given.shape[2] > 1 and source.size == WARP:
            given = given[:, :, source.ravel() if np.ptp(source) else source.ravel()[:1]]
        elif given.ndim and given.shape[2] > 1:
            given = np.take_along_axis(given, source, 2)
        put(strand, given)
        also(strand, is_inside)
        return None

    return action


@rule("vote.sync")
def _vote(d: Decoding) -> Action:
    vote, members, put = d.get(d.operands[1], PRED), d.get(d.operands[2], U32), d.put(d.operands[0])

    def action(strand: Strand) -> Obstacle | None:
        if obstacle := incomplete_warps(strand, members(strand)):
            return obstacle
        voters = as_bits(_running(strand)) & members(strand)
        yes = as_bits(_running(strand) & vote(strand)) & voters
        results = {"ballot": yes, "any": yes != 0, "all": yes == voters, "uni": (yes == 0) | (yes == voters)}
        put(strand, results[d.parts[1]])
        return None

    return action


@rule("activemask")
def _active(d: Decoding) -> Action:
    put = d.put(d.operands[0])
    return lambda strand: put(strand, as_bits(_running(strand)))


@rule("elect.sync")
def _elect(d: Decoding) -> Action:
    members, put, also = d.get(d.operands[1], U32), d.put(d.operands[0]), d.put(d.instruction.also)

    def action(strand: Strand) -> Obstacle | None:
        if obstacle := incomplete_warps(strand, members(strand)):
            return obstacle
        peers = as_bits(_running(strand)) & members(strand)
        leader = np.log2(peers & -peers).astype(U32)
        put(strand, leader)
        also(strand, leader == LANE)
        return None

    return action


@rule("redux.sync", "match.any.sync", "match.all.sync")
def _across(d: Decoding) -> Action:
    value, members = d.get(d.operands[1], dtype_of(d.types[-1])), d.get(d.operands[2], U32)
    put, also, name = d.put(d.operands[0]), d.put(d.instruction.also), d.has(*COMBINING)
    combine: Any = name and ({"min": np.minimum, "max": np.maximum} if d.has("NaN") else COMBINING)[name]

    def action(strand: Strand) -> Obstacle | None:
        if obstacle := incomplete_warps(strand, members(strand)):
            return obstacle
        named = (members(strand) & as_bits(_running(strand)))[..., None] >> LANE[0] & 1 == 1  # for each lane, its peers
        values = np.broadcast_to(np.abs(value(strand)) if d.has("abs") else value(strand), strand.shape)
        if combine and named.all():
            put(strand, combine.reduce(values, 2, values.dtype, keepdims=True))
        elif combine:
            own = np.zeros((), values.dtype) if name in ("add", "xor") else values[..., None]
            put(strand, combine.reduce(np.where(named, values[:, :, None], own), 3, values.dtype))
        else:
            equal = ((named & (values[..., None] == values[:, :, None])) << LANE[0]).sum(3, np.uint32)
            everyone = equal == members(strand) & as_bits(_running(strand))
            put(strand, equal * everyone if d.has("all") else equal)
            also(strand, everyone)
        return None

    return action


@rule("bar.warp.sync")
def _meet(d: Decoding) -> Action:
    members = d.get(d.operands[0], U32)
    return lambda strand: incomplete_warps(strand, members(strand))
