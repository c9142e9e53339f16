"""Which of a search's texts is the result: the smallest that meets the goal in a fresh interpreter."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from dataclasses import replace

from tiletools.autodd.judging.goal import Goal
from tiletools.autodd.search.descent import Accepted
from tiletools.autodd.source.pretty import pretty

Showing = Callable[[str, Goal], bool]


class FinalChoice:
    """Runs each text once."""

    def __init__(self, shows: Showing, goal: Goal, pool: Executor) -> None:
        self._shows, self._goal, self._pool = shows, goal, pool
        self._runs: dict[str, Future[bool]] = {}

    def start(self, accepted: Accepted) -> Future[bool]:
        """Begin with a text that is likely to be the result."""
        if accepted.program not in self._runs:
            goal = replace(self._goal, failure=accepted.failure or self._goal.failure)
            self._runs[accepted.program] = self._pool.submit(self._shows, pretty(accepted.program), goal)
        return self._runs[accepted.program]

    def smallest(self, history: Sequence[Accepted]) -> Accepted | None:
        """None if not even the first text does."""
        if self.start(history[-1]).result():
            return history[-1]
        count = bisect.bisect_left(history, True, 0, len(history) - 1, key=lambda each: not self.start(each).result())
        return history[count - 1] if count else None
