"""A layout, evaluated once into NumPy arrays. Checks and pictures read the arrays and never the layout."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiletools.core.compatibility.extras import replica_variable
from tiletools.core.compatibility.nodes import Expr, Var
from tiletools.core.compatibility.ties import Fragment, Layout
from tiletools.core.ir.evaluate import Integers, UnknownValue, evaluate

MAX_CELLS = 2**22  # elements times replicas
NOBODY = -1

Mask = NDArray[np.bool_]
Index = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class LayoutArrays:
    """Where each element of a tile lies. Both arrays have the shape `(replicas, *shape)`.

    `position` is the row-major offset in `output_shape`: the register for a fragment, else the place in memory.
    `thread` counts from the first thread of the block, and is None for a layout that is not a fragment.
    """

    output_shape: Index
    position: Integers
    thread: Integers | None = None

    @property
    def shape(self) -> Index:
        return self.position.shape[1:]

    @property
    def replicas(self) -> int:
        return len(self.position)

    def threads_of(self, *index: int | Sequence[int]) -> list[int]:
        """The threads that hold an element, in rising order."""
        return sorted({int(replica[self._checked(index)]) for replica in self.owners} - {NOBODY})

    def position_of(self, *index: int | Sequence[int]) -> int:
        """An element's register, or its offset in memory."""
        return int(self.position[(0, *self._checked(index))])

    def elements_of(self, thread: int) -> list[Index]:
        """The elements that a thread holds, in the order of its registers."""
        held = self.owners == thread
        in_order = np.argwhere(held)[np.argsort(self.position[held], kind="stable"), 1:]
        return list(dict.fromkeys(map(tuple, in_order.tolist())))

    def reshaped(self, shape: Sequence[int]) -> LayoutArrays:
        """The same layout for the same elements, in row-major order, under another shape."""
        full = (self.replicas, *shape)
        thread = None if self.thread is None else self.thread.reshape(full)
        return LayoutArrays(self.output_shape, self.position.reshape(full), thread)

    @property
    def owners(self) -> Integers:
        """`thread`, for callers that need a fragment."""
        if self.thread is None:
            raise ValueError("this layout has no threads: it is a T.Layout, not a T.Fragment")
        return self.thread

    @functools.cached_property
    def threads(self) -> range:
        """From the lowest thread that holds an element to the highest."""
        used = self.owners[self.owners != NOBODY]
        return range(int(used.min()), int(used.max()) + 1) if used.size else range(0)

    @property
    def slot_count(self) -> int:
        """The size of the output; for a fragment, threads times registers."""
        return math.prod(self.output_shape) * (1 if self.thread is None else len(self.threads))

    @functools.cached_property
    def slots(self) -> Integers:
        """Each replica's offset in the whole output. It is negative where it falls outside."""
        if self.thread is None:
            return self.position
        slots = (self.thread - self.threads.start) * math.prod(self.output_shape) + self.position
        return np.where((self.thread == NOBODY) | (self.position < 0), -1, slots)

    @functools.cached_property
    def overlaps(self) -> Mask:
        """For each element, whether another element lies in the same place."""
        if not self.output_shape:  # a loop's view of a buffer has threads, but no places
            return np.zeros(self.shape, bool)
        slots = self.slots.reshape(self.replicas, -1).T.ravel()
        order = np.argsort(slots, kind="stable")
        slots, elements = slots[order], order // self.replicas
        contested = slots[1:][(slots[1:] == slots[:-1]) & (elements[1:] != elements[:-1]) & (slots[1:] >= 0)]
        return np.asarray(np.isin(self.slots, contested).any(axis=0))

    @functools.cached_property
    def holes(self) -> int:
        """How many places of the output hold no element."""
        slots = np.sort(self.slots[self.slots >= 0])
        return self.slot_count - int(np.count_nonzero(np.diff(slots, prepend=-1)))

    def _checked(self, index: Sequence[Any]) -> Index:
        if len(index) == 1 and isinstance(index[0], (Sequence, np.ndarray)):
            index = list(index[0])
        point = tuple(map(operator.index, index))
        if len(point) != len(self.shape) or not all(0 <= i < n for i, n in zip(point, self.shape, strict=True)):
            raise IndexError(f"{list(point)} is not an element of a tile of shape {list(self.shape)}")
        return point


def evaluate_layout(layout: Any) -> LayoutArrays:
    """The arrays of a `T.Layout` or a `T.Fragment`."""
    if isinstance(layout, LayoutArrays):
        return layout

    if not isinstance(layout, Layout.resolve()):
        raise TypeError(f"expected a T.Layout or a T.Fragment, not {type(layout).__name__}")
    variables = list(layout.get_forward_vars())
    shape = _constants(layout.get_input_shape())
    variables = variables[len(variables) - len(shape) :]  # a replicated fragment lists its replica first
    if not isinstance(layout, Fragment.resolve()):
        return evaluate_maps(shape, variables, layout.index, layout.get_output_shape())
    return evaluate_maps(
        shape,
        variables,
        layout.index,
        layout.get_output_shape(),
        thread=layout.thread + threads.min if (threads := getattr(layout, "thread_range", None)) else layout.thread,
        replica=replica_variable(layout),
        replicas=_constants([layout.replicate_size])[0],
    )


def evaluate_maps(
    shape: Index,
    variables: Sequence[Var],
    index: Sequence[Any],
    output_shape: Sequence[Any] = (),
    *,
    thread: Any = None,
    replica: Any = None,
    replicas: int = 1,
) -> LayoutArrays:
    """The arrays of index and thread expressions. The output grows where `output_shape` is too small for them."""
    full = (replicas, *shape)
    refuse_past_limit(math.prod(full), f"a {dimensions(shape)} layout" + f" with {replicas} replicas" * (replicas > 1))
    if min(full) < 1:
        raise ValueError(f"a layout of shape {list(shape)} has no elements")
    values = dict(zip((replica, *variables), np.indices(full, sparse=True), strict=True))
    try:
        coordinates = [evaluate(expr, values) for expr in index]
        threads = None if thread is None else np.broadcast_to(evaluate(thread, values), full)
    except UnknownValue as error:
        raise ValueError(f"the layout cannot be evaluated: it depends on {error}") from None
    if threads is not None and threads.min() < 0:
        raise ValueError(f"the fragment gives an element to thread {threads.min()}")
    declared = _constants(output_shape) or (1,) * len(coordinates)
    extents = tuple(max(size, int(axis.max()) + 1) for size, axis in zip(declared, coordinates, strict=True))
    position = np.zeros((), np.int64)
    for extent, axis in zip(extents, coordinates, strict=True):
        position = position * extent + axis
    return LayoutArrays(extents, np.broadcast_to(position, full), threads)


def refuse_past_limit(cells: int, what: str) -> None:
    if cells > MAX_CELLS:
        raise ValueError(f"{what} has {cells:,} cells, and the limit is {MAX_CELLS:,}")


def dimensions(shape: Sequence[object]) -> str:
    """A shape as `64x32`."""
    return "x".join(map(str, shape)) or "1"


def _constants(extents: Sequence[Expr]) -> Index:
    try:
        return tuple(int(evaluate(extent, {})) for extent in extents)
    except UnknownValue as error:
        raise ValueError(f"the layout's shape must be constant, but it depends on {error}") from None
