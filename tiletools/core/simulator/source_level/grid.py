"""`T.Kernel`: its blocks and its threads."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from tiletools.core.compatibility.nodes import Node, Stmt
from tiletools.core.ir.statements import walk
from tiletools.core.ir.threads import DEFAULT_THREADS
from tiletools.core.simulator.metering import Company
from tiletools.core.simulator.number_types import Array, NotModelled
from tiletools.core.simulator.source_level.control_flow import threads_of
from tiletools.core.simulator.source_level.frame import Batch, Frame
from tiletools.core.simulator.source_level.lanewise import BLOCK, Lanewise, along
from tiletools.core.simulator.source_level.roles import RoleScheduler
from tiletools.core.simulator.source_level.translator import (
    ORDERED,
    WAITS,
    Compute,
    Step,
    Translator,
    intrinsic,
    required,
    statement,
)

ALL_AT_ONCE = "all at once"  # the trait of a kernel whose blocks wait for each other
_AXES = ("blockIdx.x", "blockIdx.y", "blockIdx.z")


def launch_of(t: Translator, node: Node) -> Step:
    """The closure of the loops over a grid, or of one over threads. Passes make attributes of such loops."""
    tag, variable, extent = _binding(node) or ("", node, node)
    if tag.startswith("threadIdx."):
        return _loop_over_threads(t, node.body, variable, extent, "xyz".index(tag[-1]))
    loops = []
    while (binding := _binding(node)) and binding[0] in _AXES:
        axis, index, count = binding
        loops.append((_AXES.index(axis), t.number(count, "the grid"), t.bind(cast(Any, index)), str(index.dtype)))
        node = node.body
    if not loops:
        raise NotModelled(f"a loop that is bound to {tag} is not modelled")
    inner = [each.node for each in walk(node)]
    notes = {
        str(key): value for each in inner if type(each).__name__ == "SBlock" for key, value in each.annotations.items()
    }
    given = {each[0]: each[2] for each in map(_binding, (e for e in inner if type(e).__name__ == "AttrStmt")) if each}
    opening = itertools.takewhile(bool, map(_binding, inner))  # an older frontend opens the threads with the grid
    given |= {each[0]: each[2] for each in opening if each}
    threads: Any = (
        [given.get(f"threadIdx.{axis}", 1) for axis in "xyz"]
        if given
        else notes.get("tl.launch_threads", [DEFAULT_THREADS])
    )
    block, cluster = _triple(threads), _triple(notes.get("cluster_dims", ()))
    with t.watching() as usage:
        body = t.step(node)

    def run(host: Frame) -> None:
        engine, extents = host.engine, {axis: extent(host) for axis, extent, _, _ in loops}
        sizes = [extents.get(axis, 1) for axis in range(3)]

        def run_batch(coordinates: Array) -> None:
            numbers = np.ravel_multi_index(tuple(coordinates.T), sizes, order="F")
            batch = Batch(numbers, coordinates, (1, 1, 1) if engine.setting.is_for_cpu else block, math.prod(cluster))
            frame = Frame(engine, batch, {**host.variables}, np.arange(len(numbers)))
            for axis, _, slot, dtype in loops:
                values = coordinates[:, axis].astype(dtype)
                frame.variables[slot] = Lanewise(values[0] if (values == values[0]).all() else along(BLOCK, values))
            if WAITS in usage.traits:
                batch.roles = RoleScheduler()
                batch.roles.run(threads_of(frame), lambda: body(frame))
            else:
                body(frame)

        alone: Company = "in order" if engine.orders_by_hand else "alone"
        company: Company = alone if engine.one_by_one or ORDERED in usage.traits else "any"
        engine.next_epoch(math.prod(sizes) + 1)
        engine.run_grid(sizes, cluster, "all" if ALL_AT_ONCE in usage.traits else company, run_batch)
        engine.next_epoch(2)

    return run


def _binding(node: Node) -> tuple[str, Node, Node] | None:
    """The tag, the variable and the extent."""
    if type(node).__name__ == "For" and node.thread_binding is not None:
        return str(node.thread_binding.thread_tag), node.loop_var, node.extent
    is_bound = type(node).__name__ == "AttrStmt" and node.attr_key == "thread_extent"
    return (str(node.node.thread_tag), node.node.var, node.value) if is_bound else None


@statement("AttrStmt")
def _attribute(t: Translator, node: Node) -> Step:
    if _binding(node):
        return launch_of(t, node)
    t.facts[str(node.attr_key)] = node.node
    return t.step(node.body)


def _triple(values: Sequence[Node]) -> tuple[int, ...]:
    return (*(required(each, "the size of a block or of a cluster") for each in values), 1, 1, 1)[:3]


def _thread_along(frame: Frame, axis: int) -> Lanewise:
    threads = frame.batch.threads
    if threads[axis] == frame.batch.thread_count:
        return frame.thread
    if threads[axis] == 1:
        return Lanewise(np.int32(0))
    return Lanewise(frame.thread.array // math.prod(threads[:axis]) % threads[axis])


@intrinsic("launch_thread_idx")
def _thread_index(t: Translator, node: Node) -> Compute:
    axis = required(node.args[0], "the axis of a thread's index")
    return lambda frame: _thread_along(frame, axis)


def _loop_over_threads(t: Translator, inner: Stmt, variable: Any, count: Node, axis: int) -> Step:
    """`T.thread_binding` gives a thread's index another name."""
    slot, extent = t.bind(variable), required(count, "the number of threads")
    t.facts["thread axis", slot] = axis
    body = t.step(inner)

    def run(frame: Frame) -> Array | None:
        if extent != frame.batch.threads[axis] or frame.is_joint:
            raise NotModelled("a T.thread_binding that differs from the block's threads is not modelled")
        frame.variables[slot] = _thread_along(frame, axis)
        return body(frame)

    return run


@intrinsic("block_rank_in_cluster")
def _rank(t: Translator, node: Node) -> Compute:
    return lambda frame: Lanewise(along(BLOCK, (frame.rows % frame.batch.cluster).astype(np.int32)))


@intrinsic("sync_grid")
def _grid_barrier(t: Translator, node: Node) -> Compute:
    t.usage.traits.add(ALL_AT_ONCE)

    def compute(frame: Frame) -> None:
        if len(frame.rows) < len(frame.batch.numbers):
            raise NotModelled("the blocks come to T.sync_grid by different ways")
        frame.engine.next_epoch(len(frame.rows) + 1)

    return compute
