"""mbarriers and named barriers. Threads in one frame are always in step, so a plain barrier has nothing left to do."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from tiletools.core.compatibility.nodes import Node
from tiletools.core.ir.effects import NEITHER
from tiletools.core.simulator.number_types import Array, NotModelled
from tiletools.core.simulator.source_level.flights import FlightQueue
from tiletools.core.simulator.source_level.frame import Frame
from tiletools.core.simulator.source_level.lanewise import BLOCK, Lanewise, along, both, first_lane, in_lane, spread
from tiletools.core.simulator.source_level.loads_and_stores import report_stray
from tiletools.core.simulator.source_level.locations import Pointer
from tiletools.core.simulator.source_level.pointers import pointer
from tiletools.core.simulator.source_level.roles import BarrierWait
from tiletools.core.simulator.source_level.translator import WAITS, Compute, Translator, do_nothing, intrinsic

PLAIN_BARRIERS = ("tvm_storage_sync", "cluster_sync", "cluster_wait")


@dataclass
class _Cover:
    """Asynchronous operations that are complete once one of some barriers is past a phase."""

    barriers: Array
    phases: Array
    queue: FlightQueue
    groups: Array


@dataclass
class _BarrierArray:
    """One buffer of barriers, in all blocks of a batch."""

    expected: Array
    arrivals: Array  # since the beginning
    covers: list[_Cover] = field(default_factory=list)

    def phases(self, barriers: Array) -> Array:
        return self.arrivals[barriers] // self.expected[barriers]


@dataclass(frozen=True)
class Barrier:
    """The barrier that each lane names."""

    state: _BarrierArray
    named: Pointer
    row: Array  # of the block that holds it

    @property
    def _numbers(self) -> Array:
        count = len(self.state.expected) // self.named.memory.blocks
        return self.row * count + np.clip(self.named.offset.array, 0, count - 1)

    def in_block(self, frame: Frame, rank: Array) -> Barrier:
        """The same barrier in another block of the cluster."""
        return replace(self, row=self.row - self.row % frame.batch.cluster + rank)

    def of_leader(self, frame: Frame) -> Barrier:
        """The barrier that a TMA copy reports to: for one that two blocks share, that of the first."""
        return replace(self, row=self.row & ~1) if self.named.memory.scope == "shared.cluster_barrier" else self

    def arrive(self, frame: Frame, *, once: bool = False) -> None:
        """Each running thread arrives, or one for each block."""
        numbers = spread(self._numbers)
        on = np.True_ if frame.mask is None else frame.mask
        if once:
            np.add.at(self.state.arrivals, self._reached(frame), 1)
        else:
            np.add.at(self.state.arrivals, np.broadcast_to(numbers, frame.shape)[np.broadcast_to(on, frame.shape)], 1)
        frame.engine.spend(len(frame.rows) * frame.batch.thread_count, 40_000)
        if frame.batch.roles:
            frame.batch.roles.give_turn()

    def cover(self, frame: Frame, queue: FlightQueue, groups: Array) -> None:
        """The present phase does not end before these operations do."""
        reached = self._reached(frame)
        self.state.covers.append(_Cover(reached, self.state.phases(reached), queue, groups))

    def wait(self, frame: Frame, parity: Lanewise) -> None:
        """Go on when the phase of this parity is over."""
        state, numbers, wanted = self.state, spread(self._numbers), parity.array & 1

        def waiting() -> Array:
            return both(frame.mask, state.phases(numbers) & 1 == wanted)

        def describe() -> str:
            lane = first_lane(waiting())
            expected = state.expected[number := in_lane(numbers, lane)]
            arrivals = f"{state.arrivals[number] % expected} of its {expected} arrivals"
            return f"{self.named.element(lane)}, which has {arrivals}, in {frame.block_of(lane)}"

        frame.engine.spend(0, 60_000)
        assert frame.batch.roles and frame.engine.site
        frame.batch.roles.wait_for(lambda: not waiting().any(), BarrierWait(frame.engine.site.position, describe))
        seen, reached = np.zeros(len(state.expected), int), self._reached(frame)
        seen[reached] = state.phases(reached)
        for cover in [each for each in state.covers if (seen[each.barriers] > each.phases).any()]:
            cover.queue.land(cover.groups)
        state.covers = [each for each in state.covers if not (seen[each.barriers] > each.phases).any()]

    def _reached(self, frame: Frame) -> Array:
        numbers, on = np.broadcast_arrays(spread(self._numbers), np.True_ if frame.mask is None else frame.mask)
        return np.unique(numbers[on])


def barrier_at(t: Translator, node: Node) -> Callable[[Frame], Barrier]:
    """The closure of an element of a buffer of barriers, or of its address."""
    element, site = pointer(t, node, NEITHER), t.site
    t.usage.traits.add(WAITS)
    counts = {key[1]: value for key, value in t.facts.items() if isinstance(key, tuple) and key[0] == "barrier"}

    def compute(frame: Frame) -> Barrier:
        named: Pointer = element(frame)
        report_stray(frame, named, site)
        units, memory = frame.batch.units, named.memory
        if memory not in units:
            own = [each for slot, each in counts.items() if getattr(frame.variables.get(slot), "memory", 0) is memory]
            if not own or own[0].min() < 1:
                raise NotModelled(f"{named.name} was not made by T.alloc_barrier")
            units[memory] = _BarrierArray(expected := np.tile(own[0], memory.blocks), np.zeros_like(expected))
        return Barrier(units[memory], named, along(BLOCK, frame.rows))

    return compute


@intrinsic("ptx_arrive_barrier", "ptx_arrive_cluster_barrier")
def _arrive(t: Translator, node: Node) -> Compute:
    barrier, rank = barrier_at(t, node.args[0]), t.steer(node.args[1], "an address") if len(node.args) > 1 else None

    def compute(frame: Frame) -> None:
        own = barrier(frame)
        (own.in_block(frame, rank(frame).array % frame.batch.cluster) if rank else own).arrive(frame)

    return compute


@intrinsic("mbarrier_wait_parity")
def _wait(t: Translator, node: Node) -> Compute:
    barrier, parity = barrier_at(t, node.args[0]), t.steer(node.args[1], "a wait")
    return lambda frame: barrier(frame).wait(frame, parity(frame))


@intrinsic("tvm_storage_sync", "named_barrier_arrive")
def _named_barrier(t: Translator, node: Node) -> Compute:
    waits = type(node.args[0]).__name__ == "StringImm"
    if len(arguments := node.args[1:] if waits else node.args) < 2:
        return do_nothing
    (name, count), site = (t.number(each, "a named barrier") for each in arguments), t.site
    t.usage.traits.add(WAITS)

    def compute(frame: Frame) -> None:
        number, expected, rows = name(frame), count(frame), frame.rows
        arrivals = frame.batch.units.setdefault(("named", number), np.zeros(len(frame.batch.numbers), int))
        arrivals[rows] += frame.threads_on().sum(1)
        goal = -(-arrivals[rows] // expected) * expected

        def describe() -> str:
            return (
                f"the named barrier {number}, which has {(arrivals[rows] % expected).max()} of its {expected} threads"
            )

        assert frame.batch.roles
        if waits:
            frame.batch.roles.wait_for(lambda: (arrivals[rows] >= goal).all(), BarrierWait(site.position, describe))

    return compute


@intrinsic(
    *("cluster_sync", "cluster_arrive", "cluster_arrive_relaxed", "cluster_wait", "sync_warp", "fence_proxy_async"),
    *("tcgen05_before_thread_sync", "tcgen05_after_thread_sync", "tma_store_arrive", "tma_store_wait"),
    *("warpgroup_arrive", "warpgroup_commit_batch", "warpgroup_fence_operand", "ptx_fence_barrier_init"),
    *("pdl_sync", "pdl_trigger", "deallocate_tmem", "set_max_nreg", "no_set_max_nreg", "conflict_hint"),
    *("annotate_producer_reg_dealloc", "annotate_consumer_reg_alloc", "prefetch_l1", "prefetch_l2", "prefetchu_l1"),
    *(f"extern TL_IKET_EVENT{kind}" for kind in ("", "_PAYLOAD_U32", "_PAYLOAD_F32")),  # marks for a profiler
    "extern tiletools_event",
    *("extern __syncthreads", "extern __syncwarp", "extern __threadfence", "extern __threadfence_block"),
)
def _without_effect(t: Translator, node: Node) -> Compute:
    return do_nothing
