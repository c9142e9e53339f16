"""A buffer of the IR as a view of memory, and the loads and stores of its elements."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tiletools.core.compatibility.nodes import Buffer, Expr, Node
from tiletools.core.simulator.number_types import NotModelled
from tiletools.core.simulator.source_level.frame import Frame
from tiletools.core.simulator.source_level.lanewise import VECTOR, Lanewise, counting, weighted_sum
from tiletools.core.simulator.source_level.loads_and_stores import load
from tiletools.core.simulator.source_level.locations import Pointer, indexed
from tiletools.core.simulator.source_level.translator import (
    Compute,
    Touch,
    Translator,
    constant,
    expression,
    intrinsic,
    type_of,
)


class BufferView:
    """One use of a buffer. `indices` are those of its element, or of the first of a region."""

    def __init__(self, t: Translator, buffer: Buffer, indices: Sequence[Expr]) -> None:
        self.buffer, self.name, self.scope, self.kind = buffer, str(buffer.name), buffer.scope(), type_of(buffer)
        self.slot, self._lanes = t.slot(buffer.data), buffer.dtype.lanes
        if self.slot not in t.bound:
            raise NotModelled(f"the launch gives no memory to {self.name}")
        t.buffers.setdefault(self.name, buffer)
        self._written, self._shapes = list(indices), t.shapes
        self.indices = [t.steer(each, "an address") for each in self._written]
        self._shape = [t.number(each, "a buffer's size") for each in buffer.shape]
        self._strides = [t.number(each, "a buffer's stride") for each in buffer.strides]
        self._offset = t.number(buffer.elem_offset, "a buffer's offset")  # type: ignore[attr-defined]
        self._is_fixed = None not in map(constant, (*buffer.shape, *buffer.strides))
        self._fixed: tuple[list[int], list[int], int] | None = None
        self._filler = t.facts.get(("safe value", self.slot), 0)
        layout = t.facts.get(("layout", self.slot)) if self.scope == "global" else None
        self._placed = None if layout is None else _placing(t, layout)
        known = [constant(each) for each in self._written]
        self._flat = len(list(itertools.takewhile(lambda each: each == 0, known)))
        self._guards = {axis for axis, each in enumerate(known) if each is None and self.scope == "global"}

    def touch(self, t: Translator, *, reads: bool, writes: bool, whole: bool = False, atomic: bool = False) -> None:
        """Tell the translator what is done to the element, or to the `whole` region that begins there."""
        for each in [False] * reads + [True] * writes:
            t.usage.touches.append(Touch(self.slot, self.buffer, None if whole else self._written, each, atomic))
        t.kinds |= {self.kind} if writes and (self.kind.bits > 8 or self.scope != "shared.dyn") else set()
        t.usage.slots |= {self.slot} if reads else set()

    def shape(self, frame: Frame) -> list[int]:
        """The buffer's shape in this launch."""
        return self._shapes.get(self.slot) or [each(frame) for each in self._shape]

    def element(self, frame: Frame) -> Pointer:
        """The element of the written indices."""
        return self._at(frame, [each(frame) for each in self.indices], self._guards, self._flat)

    def tile(self, frame: Frame, offsets: Sequence[Lanewise | None], guards: Collection[int] = ()) -> Pointer:
        """The elements at some distance from that one. The operation has its own `guards` along some axes."""
        origin = [each(frame) for each in self.indices]
        pairs = zip(origin, offsets, strict=True)
        indices = [first if offset is None else first.plus(offset) for first, offset in pairs]
        moving = [axis for axis, each in enumerate(offsets) if each is not None]
        usual = self._guards.union(moving if self.scope == "global" else ())
        return self._at(frame, indices, usual, min([self._flat, *moving]), guards)

    def _layout(self, frame: Frame) -> tuple[list[int], list[int], int]:
        """The shape, the strides and the span, in scalars."""
        shape = self.shape(frame)
        own = [each(frame) for each in self._strides if self.slot not in self._shapes]
        strides = own or [math.prod(shape[at + 1 :]) for at in range(len(shape))]
        span = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)) + 1
        layout = shape, [each * self._lanes for each in strides], span * self._lanes
        self._fixed = layout if self._is_fixed else None
        return layout

    def _at(
        self, frame: Frame, indices: Sequence[Lanewise], usual: Collection[int], flat: int, own: Collection[int] = ()
    ) -> Pointer:
        start: Pointer = frame.variables[self.slot].as_type(self.kind)
        shape, strides, reach = self._fixed or self._layout(frame)
        if offset := self._offset(frame):
            start = start.moved(Lanewise(np.int64(offset * self._lanes)))
        guards = {*own, *(usual if frame.engine.setting.guarded else ())}
        pointer = indexed(frame, start, shape, strides, indices, guards, flat)
        pointer.name, pointer.filler = self.name, self._filler
        if self._placed:
            pointer.offset = start.offset.plus(self._placed(frame, indices).times(self._lanes))
            pointer = pointer.run(frame, 1)  # a layout may reach past its tensor
        if self._lanes > 1:
            pointer = replace(pointer, offset=pointer.offset.plus(counting(VECTOR, self._lanes, np.int64)))
        if (start.offset.bounds()[1] + reach) * self.kind.bits > start.ends[1]:
            return pointer.run(frame, 1)  # the view is larger than its memory
        return pointer


def _placing(t: Translator, layout: Any) -> Callable[[Frame, Sequence[Lanewise]], Lanewise]:
    """Where a layout puts an element. That of a global tensor shows, since others read the same memory."""
    slots = [t.bind(each) for each in layout.get_forward_vars()]
    places = [t.value(each) for each in layout.index]
    sizes = [t.number(each, "a layout's size") for each in layout.get_output_shape()]
    t.usage.slots -= set(slots)

    def place(frame: Frame, indices: Sequence[Lanewise]) -> Lanewise:
        if len(indices) != len(slots):
            raise NotModelled("a view of a global tensor that has a layout is not modelled")
        frame.variables.update(zip(slots, indices, strict=True))
        shape = [each(frame) for each in sizes]
        offset = weighted_sum([(each(frame), math.prod(shape[at + 1 :])) for at, each in enumerate(places)])
        for slot in slots:
            del frame.variables[slot]
        return offset

    return place


def element_of(t: Translator, access: Node, *, reads: bool, writes: bool) -> BufferView:
    """The view for a `BufferLoad` or a `BufferStore`."""
    if getattr(access, "predicate", None) is not None:
        raise NotModelled("a load or a store with a predicate is not modelled")
    view = BufferView(t, access.buffer, access.indices)
    view.touch(t, reads=reads, writes=writes)
    return view


@expression("BufferLoad")
def _load(t: Translator, node: Node) -> Compute:
    view, site = element_of(t, node, reads=True, writes=False), t.site
    return lambda frame: load(frame, view.element(frame), site)


@intrinsic("__ldg")
def _load_read_only(t: Translator, node: Node) -> Compute:
    return t.value(node.args[0])
