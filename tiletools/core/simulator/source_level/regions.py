"""The region that a tile operation takes, and the frame in which such an operation runs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import cast

from tiletools.core.compatibility.nodes import Expr, Node
from tiletools.core.ir.effects import READ, WRITE, Effect
from tiletools.core.ir.expressions import as_region, operator_name
from tiletools.core.simulator.number_types import NotModelled
from tiletools.core.simulator.source_level.buffer_views import BufferView
from tiletools.core.simulator.source_level.frame import Frame
from tiletools.core.simulator.source_level.lanewise import Lanewise
from tiletools.core.simulator.source_level.locations import Pointer
from tiletools.core.simulator.source_level.translator import (
    Compute,
    Translator,
    annotations_of,
    constant,
    intrinsic,
    required,
)

# Annotations that change how an operation is done, and not what it does
_HINTS = {
    *("coalesced_width", "disable_tma", "eviction_policy", "prefer_instruction", "parallel_loop_layout", "use_tma"),
    *("memory_order", "batch", "k_pack", "is_tcgen05", "is_async_copy", "is_tma_copy", "leader_scope_threads"),
}


class TileRegion:
    """A box in a buffer. Its `long_axes` are those whose extent is not a written 1."""

    def __init__(self, t: Translator, node: Node, effect: Effect, *, atomic: bool = False) -> None:
        if operator_name(region := as_region(cast(Expr, node))) != "region":
            raise NotModelled("a tile operation on a bare pointer is not modelled")
        corner, _, *self.extents = region.args
        if any(each.dtype.lanes > 1 for each in corner.indices) or len(self.extents) != len(corner.indices):
            raise NotModelled("a region whose corner is a vector is not modelled")
        self.view = BufferView(t, corner.buffer, corner.indices)
        self.view.touch(t, reads=bool(effect & READ), writes=bool(effect & WRITE), whole=True, atomic=atomic)
        self.kind, self.scope = self.view.kind, self.view.scope
        self.long_axes = [axis for axis, each in enumerate(self.extents) if constant(each) != 1]
        self._lengths = {axis: t.steer(self.extents[axis], "an address") for axis in self.long_axes}
        self._sizes = [constant(each) for each in self.extents]

    def size(self, axis: int) -> int:
        """An extent that must be a constant."""
        return self._sizes[axis] or required(self.extents[axis], f"the size of a tile of {self.view.name}")

    def opened(self, frame: Frame) -> tuple[Frame, dict[int, Lanewise]]:
        """A frame with a lane for each element, and the lane's place along each long axis."""
        places = {}
        for axis, length in self._lengths.items():
            frame, places[axis] = frame.opened(self._sizes[axis] or length(frame))
        return frame, places

    def at(self, frame: Frame, places: dict[int, Lanewise], guards: Collection[int] = ()) -> Pointer:
        """The elements at these places."""
        offsets = [places.get(axis) for axis in range(len(self.extents))]
        return self.view.tile(frame, offsets, guards)

    def matching(self, places: Sequence[Lanewise]) -> dict[int, Lanewise]:
        """Another region's places, for the long axes of this one."""
        if len(places) != len(self.long_axes):
            raise NotModelled(f"the tile of {self.view.name} has another number of axes than its partner")
        return dict(zip(self.long_axes, places, strict=True))


def tile_operation(*names: str, options: Collection[str] = ()) -> Callable[[Callable[..., Compute]], object]:
    """Add an operation that all running threads do together, unless it uses a thread's own memory.

    It knows the annotations in `options`, and any other but a hint is refused.
    """

    def add(rule: Callable[[Translator, Node], Compute]) -> object:
        def translate(t: Translator, node: Node) -> Compute:
            name = operator_name(node)
            if unknown := sorted(annotations_of(node).keys() - _HINTS - set(options)):
                raise NotModelled(f"T.{name} with {', '.join(unknown)} is not modelled at the source level")
            with t.watching() as usage:
                compute = rule(t, node)
            if any(
                e.buffer and e.indices is None and e.buffer.scope() in ("local", "local.var") for e in usage.touches
            ):
                return compute

            def together(frame: Frame) -> None:
                if not (joint := frame.joint(usage.slots)):
                    raise NotModelled(f"the threads that run T.{name} together give it different arguments")
                compute(joint)

            return together

        return intrinsic(*names)(translate)

    return add
