"""`T.copy`, and its asynchronous kinds."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tiletools.core.compatibility.nodes import Node
from tiletools.core.ir.effects import READ, WRITE
from tiletools.core.ir.expressions import operator_name
from tiletools.core.simulator.number_types import NotModelled
from tiletools.core.simulator.source_level.barriers import barrier_at
from tiletools.core.simulator.source_level.elementwise import cast
from tiletools.core.simulator.source_level.flights import FlightQueue, queues_of_threads, wait_for_all_but
from tiletools.core.simulator.source_level.frame import Frame
from tiletools.core.simulator.source_level.lanewise import BLOCK, Lanewise, along, spread
from tiletools.core.simulator.source_level.loads_and_stores import load, store
from tiletools.core.simulator.source_level.locations import Pointer
from tiletools.core.simulator.source_level.pointers import aligned_run, pointer, unless
from tiletools.core.simulator.source_level.regions import TileRegion, tile_operation
from tiletools.core.simulator.source_level.translator import Compute, Translator, annotations_of, intrinsic, required

_NEARNESS = {"local.fragment": 2, "local": 2, "shared": 1, "shared.dyn": 1, "shared.tmem": 1}


def _copying(t: Translator, node: Node) -> Callable[[Frame], tuple[Frame, Pointer]]:
    """A copy goes through the elements of the side that is nearer to the registers, and guards both."""
    source, target, site = TileRegion(t, node.args[0], READ), TileRegion(t, node.args[1], WRITE), t.site
    leader = source if _NEARNESS.get(source.scope, 0) >= _NEARNESS.get(target.scope, 0) else target
    notes = annotations_of(node)
    rank = t.steer(notes["dst_block"], "an address") if hasattr(notes.get("dst_block"), "dtype") else None
    members = required(notes.get("cluster_mask", 0), "`cluster_mask`")

    def copy(frame: Frame) -> tuple[Frame, Pointer]:
        inner, places = leader.opened(frame)
        origin, to = (each.at(inner, each.matching([*places.values()]), each.long_axes) for each in (source, target))
        if "dst_block" in notes:
            first, size = along(BLOCK, frame.rows - frame.rows % frame.batch.cluster), frame.batch.cluster
            to.row = Lanewise(first + (rank(frame).array if rank else notes["dst_block"]) % size)
        if members:
            _check_multicast(inner, origin, members)
        store(inner, to, cast(inner, site, load(inner, origin, site), target.kind), site)
        return inner, to

    return copy


def _check_multicast(frame: Frame, origin: Pointer, members: int) -> None:
    """If the blocks of a multicast ask for one tile at the same step, each may as well load it."""
    ranks = [rank for rank in range(frame.batch.cluster) if members >> rank & 1]
    rows = np.flatnonzero(np.isin(frame.rows % frame.batch.cluster, ranks))
    corners = spread(origin.offset.base, block=len(frame.rows))[rows]
    if len(rows) % len(ranks) or np.ptp(corners.reshape(len(rows) // len(ranks), len(ranks), -1), axis=1).any():
        raise NotModelled("a multicast whose blocks do not ask for the same tile together is not modelled")


@tile_operation("copy", options=("dst_block", "cluster_mask"))
def _copy(t: Translator, node: Node) -> Compute:
    return _copying(t, node)


@tile_operation("tma_copy", options=("barrier", "cluster_mask", "emit_arrive"))
def _bulk_copy(t: Translator, node: Node) -> Compute:
    copy, site, given = _copying(t, node), t.site, annotations_of(node).get("barrier")
    if given is None:
        return copy
    barrier, arrives = barrier_at(t, given), bool(annotations_of(node).get("emit_arrive"))

    def compute(frame: Frame) -> None:
        queue = FlightQueue(len(frame.batch.numbers))
        queue.issue(*copy(frame), site, "TMA copy")
        barrier(frame).of_leader(frame).cover(frame, queue, queue.commit(frame.rows))
        if arrives:
            barrier(frame).arrive(frame, once=True)

    return compute


@tile_operation("async_copy")
def _async_copy(t: Translator, node: Node) -> Compute:
    copy, site = _copying(t, node), t.site

    def compute(frame: Frame) -> None:
        queues = queues_of_threads(frame, "cp.async")
        queues[0].issue(*copy(frame), site, "asynchronous copy")
        for queue in queues:
            queue.commit(frame.rows)

    return compute


@intrinsic("ptx_cp_async")
def _thread_async_copy(t: Translator, node: Node) -> Compute:
    target, source, site = pointer(t, node.args[0], WRITE), pointer(t, node.args[1], READ), t.site
    count, in_bytes = required(node.args[2], "the size of cp.async"), node.op.name.startswith("tir")
    predicate = t.steer(node.args[3], "a branch") if len(node.args) > 3 else None

    def compute(frame: Frame) -> None:
        origin, to = unless(frame, source(frame), predicate), target(frame)
        if origin.kind.bits != to.kind.bits:
            raise NotModelled("cp.async between types of different sizes is not modelled")
        origin, to = (
            aligned_run(frame, each, count * 8 // to.kind.bits if in_bytes else count, site)
            for each in (origin.as_type(to.kind), to)
        )
        store(frame, to, load(frame, origin, site), site)
        queues_of_threads(frame, "cp.async")[0].issue(frame, to, site, "asynchronous copy")

    return compute


@intrinsic("ptx_commit_group")
def _commit(t: Translator, node: Node) -> Compute:
    return lambda frame: [queue.commit(frame.rows) for queue in queues_of_threads(frame, "cp.async")]


@intrinsic("ptx_wait_group")
def _wait(t: Translator, node: Node) -> Compute:
    latest = t.number(node.args[0], "the number of groups")
    return lambda frame: wait_for_all_but(frame, "cp.async", latest(frame))


@intrinsic("ptx_cp_async_barrier_noinc", "ptx_cp_async_barrier")
def _arrive_when_copied(t: Translator, node: Node) -> Compute:
    barrier, counts = barrier_at(t, node.args[0]), operator_name(node).endswith("noinc")

    def compute(frame: Frame) -> None:
        chosen = barrier(frame)
        for queue in queues_of_threads(frame, "cp.async"):
            chosen.cover(frame, queue, queue.commit(frame.rows))
        if counts:
            chosen.arrive(frame)

    return compute
