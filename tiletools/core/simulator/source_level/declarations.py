"""A block of the IR: the buffers that it allocates, and its annotations."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tiletools.core.compatibility.nodes import Buffer, Node
from tiletools.core.ir.statements import position_of
from tiletools.core.simulator.number_types import Array, NotModelled
from tiletools.core.simulator.source_level.allocations import Allocation
from tiletools.core.simulator.source_level.frame import Frame
from tiletools.core.simulator.source_level.locations import ORIGIN, Pointer
from tiletools.core.simulator.source_level.translator import CodeUsage, Step, Translator, constant, statement, type_of

_WIDEST = 64  # bits; each copy of a buffer is a multiple, so that a view of any type finds its own


@statement("SBlockRealize")
def _block(t: Translator, node: Node) -> Step:
    block = node.block
    notes = {str(key): value for key, value in block.annotations.items()}
    if len(block.iter_vars) or len(block.match_buffers) or any("code_block" in key for key in notes):
        raise NotModelled("a kernel in CUDA, or a block with axes of its own, is not modelled at the source level")
    for data, value in notes.get("safe_value_map", {}).items():
        t.facts["safe value", t.slot(data)] = _written_number(value)
    for data, layout in notes.get("layout_map", {}).items():
        t.facts["layout", t.slot(getattr(data, "data", data))] = layout
    for data, counts in notes.get("barrier_init", {}).items():
        t.facts["barrier", t.slot(data)] = np.array([int(each) for each in counts])
    for data, facts in (*notes.get("reducer_info", {}).items(), *notes.get("reducer_info_v2", {}).items()):
        t.facts["reducer", t.slot(data)] = str(getattr(facts["op"], "value", facts["op"]))
    allocations = [_allocation(t, each) for each in block.alloc_buffers]
    with t.watching() as usage:
        body = t.step(block.body)
    for each in block.alloc_buffers:
        if each.scope() == "local.fragment" and (shape := _stored_shape(t, each, usage)):
            t.shapes[t.slot(each.data)] = shape

    def run(frame: Frame) -> Array | None:
        for allocate in allocations:
            allocate(frame)
        return body(frame)

    return run


@statement("AllocBuffer")
def _allocate(t: Translator, node: Node) -> Step:
    return _allocation(t, node.buffer)


def _stored_shape(t: Translator, fragment: Buffer, usage: CodeUsage) -> list[int] | None:
    """The shape of the parallel loops that fill a fragment, if that is larger than its own.

    A fragment that no tile operation uses takes its layout from those loops, so TileLang gives it their size.
    """
    slot, declared = t.slot(fragment.data), [constant(each) or 0 for each in fragment.shape]
    touches, shape = [each for each in usage.touches if each.slot == slot], list(declared)
    if 0 in shape or not all(e.indices is not None and e.buffer and e.buffer.same_as(fragment) for e in touches):
        return None
    for axis, index in (each for touch in touches if touch.writes for each in enumerate(touch.indices or ())):
        if type(index).__name__ == "Var":
            shape[axis] = max(shape[axis], t.facts.get(("parallel", t.slot(index))) or 0)
    return None if shape == declared else shape


def _written_number(node: Node) -> float:
    if not isinstance(value := getattr(node, "value", node), int | float):
        raise NotModelled("a safe value that is not a constant is not modelled")
    return value


def _allocation(t: Translator, buffer: Buffer) -> Callable[[Frame], None]:
    name, scope, kind, lanes = str(buffer.name), buffer.scope(), type_of(buffer), buffer.dtype.lanes
    shape, slot = [t.number(each, "a buffer's size") for each in buffer.shape], t.bind(buffer.data)
    strides, position = [t.number(each, "a stride") for each in buffer.strides], position_of(buffer) or t.site.position
    t.buffers[name] = buffer

    def allocate(frame: Frame) -> None:
        sizes = t.shapes.get(slot) or [each(frame) for each in shape]
        strided = 1 + sum((size - 1) * each(frame) for size, each in zip(sizes, strides, strict=False))
        count, blocks = max(math.prod(sizes), strided) * lanes, 1 if scope == "global" else len(frame.batch.numbers)
        padded = -(-count * kind.bits // _WIDEST) * _WIDEST
        memory = Allocation(name, scope, np.zeros(blocks * padded // 8, np.uint8), kind.bits, position, blocks)
        memory.is_contended = memory.is_global
        if scope != "local.var":  # which begins as 0
            is_padded = padded > count * kind.bits
            memory.begin_unwritten(np.tile(np.arange(padded // kind.bits) < count, blocks) if is_padded else None)
        frame.engine.spend(memory.data.size // 16, 5000)
        frame.engine.footprint += 0 if memory.is_global else padded // 8 * (frame.batch.thread_count**memory.is_private)
        frame.variables[slot] = Pointer(memory, kind, ORIGIN, name, (0, count * kind.bits))

    return allocate
