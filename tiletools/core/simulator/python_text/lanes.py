"""All iterations of a `T.Parallel` loop run at once, as the lanes of arrays. A branch masks lanes off."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np


class NoOpinion(Exception):
    """The kernel uses what the interpreter does not know, or takes too long."""


class Flaw(NoOpinion):
    """The kernel has no one right answer."""


@dataclass
class State:
    """Where the running kernel is. Blocks, lanes and threads get numbers from one counter, which only grows."""

    guarded: bool = False  # tiles may reach past the end of a tensor, where TileLang guards them
    deadline: float = math.inf  # in CPU time, which does not depend on the other jobs
    shape: tuple[int, ...] = ()  # of the open parallel loops, innermost first, so that outer values broadcast
    mask: Any = True  # the lanes that are on
    counter: int = 1
    launch: int = 1  # the number at which the launch began
    block: int = 0
    phase: int = 1  # the number at which the threads of the block last met
    one_thread: bool = False

    def numbers(self, count: int = 1) -> int:
        """The first of some new numbers."""
        if time.process_time() > self.deadline:
            raise NoOpinion("the kernel takes too long")
        self.counter += count
        return self.counter - count + 1

    def meet(self) -> None:
        """Let all threads see what the others did, as TileLang does between parallel loops and tile operators."""
        self.phase = self.numbers()

    def threads(self) -> Any:
        """Who runs the present statement. Outside a parallel loop all threads do, each at its own pace."""
        if not self.shape:
            return self.phase + 1 if self.one_thread else self.numbers()
        return self.phase + 1 + np.arange(math.prod(self.shape)).reshape(self.shape)


state = State()


def parallel(*extents: Any, **_hints: Any) -> Iterator[Any]:
    """One iteration, whose indices are arrays."""
    outer, indices = state.shape, []
    if not outer:
        state.meet()
    for extent in map(int, extents):
        indices.append(np.arange(extent, dtype=np.int32).reshape(-1, *[1] * len(state.shape)))
        state.shape = (extent, *state.shape)
    state.numbers(math.prod(state.shape))
    if all(state.shape):
        yield indices if len(indices) > 1 else indices[0]
    state.shape = outer
    if not outer:
        state.meet()


def branches(condition: Any) -> Iterator[bool]:
    """True for the body of an `if` and False for its `else`, each while the lanes that take it are on."""
    if not np.ndim(condition):
        yield bool(condition)
        return
    outer = state.mask
    for taken in (True, False):
        state.mask = outer & (condition.astype(bool) == taken)
        if state.mask.any():
            yield taken
    state.mask = outer


def assign(new: Any, old: Callable[[], Any]) -> Any:
    """The value of a variable after an assignment: lanes that are off keep what they had."""
    if state.mask is not True:
        with contextlib.suppress(NameError, ValueError):  # it had no value, or one from another loop
            return np.where(state.mask, new, np.broadcast_to(old(), state.shape))
    return new


def select(condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """A conditional expression. Each side is evaluated only for its own lanes."""
    values = [then() if taken else otherwise() for taken in branches(condition)]
    return np.where(condition, *values) if len(values) == 2 else values[0]
