"""The lanes that stand at one instruction, and their registers.

A register is one number, or an array with axes for blocks, warps and lanes, of size 1 where it does not vary. What it
holds for a lane that is off means nothing. So only a meeting of two strands has to choose between values.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tiletools.core.ir.threads import WARP
from tiletools.core.simulator.number_types import Array

LANE = np.arange(WARP, dtype=np.uint32).reshape(1, 1, WARP)


def as_bits(lanes: Array) -> Array:
    """A bit for each lane of a warp."""
    return (lanes << LANE).sum(2, np.uint32, keepdims=True)


@dataclass(frozen=True)
class Obstacle:
    """Why a strand cannot run its instruction yet."""

    ready: Array  # the lanes that could
    describe: Callable[[], str] | None  # the barrier; None if it waits for the other lanes of its warps


@dataclass(eq=False)
class Strand:
    """`rows` are its blocks in the batch, and `warps` a run of neighbours."""

    chip: Any
    at: int
    registers: list[Array]
    rows: Array
    warps: Array
    mask: Array | None = None
    obstacle: Obstacle | None = None
    tried: int = -1  # the chip's version when it last met that
    carry: Array = np.False_
    lags: bool = False  # it runs only when no other can, and meets only its like
    age: int = 0  # the instructions since it last parted or met

    @property
    def shape(self) -> tuple[int, int, int]:
        """That of all its lanes."""
        return len(self.rows), len(self.warps), WARP

    @property
    def on(self) -> Array:
        """Whether each lane runs."""
        return np.broadcast_to(np.True_ if self.mask is None else self.mask, self.shape)

    @property
    def row(self) -> Array:
        """Each lane's block."""
        return self.rows.reshape(-1, 1, 1)

    @property
    def warp(self) -> Array:
        """Each lane's warp."""
        return self.warps.reshape(1, -1, 1)

    def spread(self, value: Array) -> Array:
        """A value for each lane."""
        return value if value.shape == (shape := self.shape) else np.broadcast_to(value, shape)

    def among(self, lanes: Array) -> Array | None:
        """Those of some lanes that are on; None if there are none."""
        lanes = lanes if self.mask is None else lanes & self.mask
        return lanes if lanes.any() else None

    def first(self, value: Array, lanes: Array | None = None) -> Array:
        """What the first running lane has, or the first of some lanes."""
        lanes = self.mask if lanes is None else lanes
        if not value.ndim or lanes is None:
            return value.flat[0]
        value, lanes = np.broadcast_arrays(value, lanes)
        return value[np.unravel_index(lanes.argmax(), lanes.shape)]

    def part(self, lanes: Array, at: int) -> Strand:
        """A strand of some of its lanes."""
        lanes = lanes if self.mask is None else lanes & self.mask
        return Strand(self.chip, at, self.registers.copy(), self.rows, self.warps, lanes, lags=self.lags)

    def shrink(self, live: Sequence[int]) -> None:
        """Drop the blocks and the groups of four warps in which no lane is on."""
        if self.mask is None:
            return
        on = self.on
        rows, warps = np.flatnonzero(on.any((1, 2))), self.warps[on.any((0, 2))]
        kept = slice(max(0, warps[0] // 4 * 4 - self.warps[0]), warps[-1] // 4 * 4 + 4 - self.warps[0])
        if len(rows) == len(self.rows) and len(self.warps[kept]) == len(self.warps):
            return

        def cut(value: Array) -> Array:
            value = value[:, kept] if value.ndim and value.shape[1] > 1 else value
            return value[rows] if value.ndim and len(value) > len(rows) else value

        registers = self.chip.blank_registers.copy()
        for index in live:
            registers[index] = cut(self.registers[index])
        self.registers, self.rows, self.warps = registers, self.rows[rows], self.warps[kept]
        self.mask = None if (mask := cut(self.mask)).all() else mask

    def joined(self, other: Strand, live: Sequence[int]) -> Strand:
        """One strand for two that stand at the same instruction."""
        rows = self.rows if self.rows is other.rows else np.union1d(self.rows, other.rows)
        warps = np.arange(min(self.warps[0], other.warps[0]), max(self.warps[-1], other.warps[-1]) + 1)
        mine, theirs = self._widening(rows, warps), other._widening(rows, warps)
        on, registers = mine(self._own_mask), self.chip.blank_registers.copy()
        is_alike = self.shape == other.shape == (len(rows), len(warps), WARP)
        for index in live:
            a, b = self.registers[index], other.registers[index]
            if not (a is b and (is_alike or not a.ndim)):
                b = b.view(a.dtype)
                a = a if not (a.ndim or b.ndim) and a.tobytes() == b.tobytes() else np.where(on, mine(a), theirs(b))
            registers[index] = a
        mask = on | theirs(other._own_mask)
        return replace(
            self, registers=registers, rows=rows, warps=warps, mask=None if mask.all() else mask, tried=-1, age=0
        )

    @property
    def _own_mask(self) -> Array:
        return np.ones((1, 1, 1), bool) if self.mask is None else self.mask

    def _widening(self, rows: Array, warps: Array) -> Callable[[Array], Array]:
        """Puts an array of this strand's into a larger frame, with zeros round it."""
        more_rows, more_warps = len(rows) > len(self.rows), len(warps) > len(self.warps)
        place = np.searchsorted(rows, self.rows) if more_rows else slice(None)
        span = slice(self.warps[0] - warps[0], self.warps[-1] + 1 - warps[0]) if more_warps else slice(None)

        def widened(value: Array) -> Array:
            if not (value.ndim and (more_rows or more_warps)):
                return value
            shape = (
                len(rows) if more_rows else len(value),
                len(warps) if more_warps else value.shape[1],
                value.shape[2],
            )
            whole = np.zeros(shape, value.dtype)
            whole[place, span] = value
            return whole

        return widened
