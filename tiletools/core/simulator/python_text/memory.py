"""Buffers that know which elements were written, and who has touched them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from tiletools.core.simulator.number_types import NotModelled, converted, number_type, widened
from tiletools.core.simulator.python_text.lanes import Flaw, NoOpinion, state


class DType(str):
    """A type's name. Calling it casts."""

    def __new__(cls, name: Any) -> DType:
        try:
            return super().__new__(cls, number_type(str(name)).name)
        except NotModelled:
            raise NoOpinion(f"{name} is unknown") from None

    @property
    def wide(self) -> type:
        """The type in which values of this one are held."""
        return np.float64 if "float" in self else np.bool_ if self == "bool" else np.int64

    def computing(self, values: Any) -> Any:
        """Values of this type, as they enter an expression."""
        return values.astype(number_type(str(self)).dtype)[()]

    def __call__(self, value: Any) -> Any:
        value = widened(np.asarray(value))
        cast: Any = np.asarray(converted(value, number_type(str(self)))).astype(self.wide)
        if "int" in self and value.dtype.kind == "f" and (state.mask & (cast != np.trunc(value))).any():
            raise Flaw(f"a float does not fit into {self}")
        return self.computing(cast)


class _LastUsers:
    """Who last read and who last wrote each element. Numbers below `since` are past; `since` itself means several."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._reader, self._writer = np.zeros(shape, np.int64), np.zeros(shape, np.int64)

    def read(self, at: Any, who: Any, since: int) -> bool:
        """Note a read, and say whether it races with a write."""
        reader, writer = self._reader[at].copy(), self._writer[at].copy()
        self._reader[at] = who
        shared = (self._reader[at] != who) | ((reader >= since) & (reader != who))
        if shared.any():
            self._mark_shared(at, shared, since)
        return bool(((writer >= since) & (writer != who)).any())

    def _mark_shared(self, at: Any, shared: Any, since: int) -> None:
        if isinstance(at[0], slice):
            self._reader[at][shared] = since
        else:
            self._reader[tuple(each[shared] for each in at)] = since

    def write(self, at: Any, who: Any, since: int, changed: Any) -> bool:
        """Note a write, and say whether it races. All may write one and the same value."""
        reader, writer = self._reader[at].copy(), self._writer[at].copy()
        self._writer[at] = who
        return bool((((reader >= since) & (reader != who)) | ((writer >= since) & (writer != who) & changed)).any())


class Memory:
    """A tensor, a shared tile, a fragment, or the `local` memory of a thread. A `constant` one is never written."""

    def __init__(self, shape: Any, dtype: Any, scope: str, values: Any = None, name: str = "") -> None:
        if state.shape:
            raise NoOpinion("a buffer is allocated inside T.Parallel")
        self.shape = tuple(map(int, shape if isinstance(shape, tuple | list) else [shape]))
        self.dtype, self.scope, self.name = DType(dtype), scope, name
        self.values = np.zeros(self.shape, self.dtype.wide) if values is None else values
        self._written = np.zeros(self.shape, bool) if values is None else None
        self._blocks, self._threads = _LastUsers(self.shape), _LastUsers(self.shape)

    def __getitem__(self, index: Any) -> Any:
        on, at = self._locate(index)
        loaded: Any = np.zeros(state.shape, self.dtype.wide)
        loaded[on] = self.load(at, self._who(on))
        return self.dtype.computing(loaded)

    def __setitem__(self, index: Any, value: object) -> None:
        on, at = self._locate(index)
        self.store(at, np.broadcast_to(self.dtype(value), state.shape)[on], self._who(on))

    def _who(self, on: Any) -> Any:
        private = self.scope in ("local", "fragment") and not state.shape
        if self.scope == "local" and state.shape:
            raise NoOpinion("a thread's own memory is used inside T.Parallel")
        return None if private or self.scope == "constant" else np.broadcast_to(state.threads(), state.shape)[on]

    def _locate(self, index: Any) -> tuple[Any, tuple[Any, ...]]:
        """Which lanes reach an element, and the indices of those elements."""
        index = index if isinstance(index, tuple) else (index,)
        index = [np.broadcast_to(np.asarray(at).astype(np.int64, casting="safe"), state.shape) for at in index]
        on = np.broadcast_to(state.mask, state.shape)
        for at, size in zip(index, self.shape, strict=True):
            if at.min() < 0 or at.max() >= size:
                self.check_range((on & (at < 0)).any(), (on & (at >= size)).any())
                on = on & (at < size)
        return on, tuple(at[on] for at in index)

    def check_range(self, below: bool, above: bool) -> None:
        """Raise for an access outside the buffer, unless TileLang guards it."""
        if below or (above and not (state.guarded and self.scope in ("global", "constant"))):
            raise Flaw(f"{self.name} is indexed out of range")

    def load(self, at: Any, who: Any = None) -> Any:
        """Some elements, given by slices or by arrays of indices. `who` are the threads, if they may race."""
        if self._written is not None and not self._written[at].all():
            raise Flaw(f"{self.name} is read before it is written")
        if self.scope == "global" and self._blocks.read(at, state.block, state.launch):
            raise Flaw(f"blocks race for {self.name}")
        if who is not None and self._threads.read(at, who, state.phase):
            raise Flaw(f"threads race for {self.name}")
        return self.values[at].astype(self.dtype.wide)

    def store(self, at: Any, values: Any, who: Any = None) -> None:
        """The counterpart of `load`."""
        changed = self.values[at] != values
        self.values[at] = values
        if self._written is not None:
            self._written[at] = True
        if self.scope == "global" and self._blocks.write(at, state.block, state.launch, changed):
            raise Flaw(f"blocks race for {self.name}")
        if who is not None:
            overwritten = not np.array_equal(self.values[at], values, equal_nan=True)
            if self._threads.write(at, who, state.phase, changed) or overwritten:
                raise Flaw(f"threads race for {self.name}")


@dataclass(frozen=True)
class Region:
    """A part of a buffer, as a tile operator's argument. With no extents it is a corner, and takes its partner's."""

    buffer: Memory
    origin: tuple[int, ...]
    extents: tuple[int, ...] | None

    @classmethod
    def of(cls, buffer: Memory | Region, index: Any = None) -> Region:
        """`buffer[index]`, or the whole of it."""
        if isinstance(buffer, Region):
            return buffer
        if index is None:
            return cls(buffer, (0,) * len(buffer.shape), buffer.shape)
        index = index if isinstance(index, tuple) else (index,)
        spans = [
            (int(at.start or 0), size if at.stop is None else int(at.stop))
            if isinstance(at, slice)
            else (int(at), int(at) + 1)
            for at, size in zip(index, buffer.shape, strict=True)
        ]
        if any(isinstance(at, slice) and at.step for at in index) or any(stop <= start for start, stop in spans):
            raise NoOpinion("a slice is empty or has a step")
        extents = tuple(stop - start for start, stop in spans)
        sliced = any(isinstance(at, slice) for at in index)
        return cls(buffer, tuple(start for start, _ in spans), extents if sliced else None)

    def sized_as(self, partner: Region) -> Region:
        """This tile, with the partner's extents in its last dimensions if it has none."""
        if self.extents is not None:
            return self
        extents = ((1,) * len(self.origin) + (partner.extents or ()))[-len(self.origin) :]
        return Region(self.buffer, self.origin, extents)

    def _slices(self) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
        """The part that lies inside the buffer: as slices of the buffer, and as slices of the tile."""
        if state.shape or self.extents is None:
            raise NoOpinion("a tile operator stands inside T.Parallel, or has no extents")
        state.meet()
        spans = list(zip(self.origin, self.extents, self.buffer.shape, strict=True))
        self.buffer.check_range(min(self.origin) < 0, any(start + count > size for start, count, size in spans))
        return (
            tuple(slice(start, start + count) for start, count, _ in spans),
            tuple(slice(max(0, size - start)) for start, _, size in spans),
        )

    def read(self) -> Any:
        """Its values, in the shape of its extents."""
        at, inside = self._slices()
        values: Any = np.zeros(self.extents or (), self.buffer.dtype.wide)
        values[inside] = self.buffer.load(at)
        return values

    def write(self, values: Any) -> None:
        """Store one value everywhere, or an array whose shape differs from the extents by ones at most."""
        at, inside = self._slices()
        if np.ndim(values):
            if [size for size in values.shape if size > 1] != [size for size in self.extents or () if size > 1]:
                raise Flaw(f"{self.buffer.name} gets a tile of another shape")
            values = values.reshape(self.extents)
        self.buffer.store(at, np.broadcast_to(self.buffer.dtype(values), self.extents or ())[inside])
