"""Workers that take one job after another. A fork, and the pages that it copies, are most of a small job's cost."""

from __future__ import annotations

import collections
import contextlib
import functools
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from tiletools.core.compatibility.patches import undone_afterwards
from tiletools.core.model.arch import Gpu
from tiletools.core.workers.job import Job, Limits, Outcome
from tiletools.core.workers.runner import Runner, Workers

T = TypeVar("T")

_MOST_JOBS = 100  # for one worker, as each may leave some memory behind


class ReusedWorkers:
    """Runs jobs that change nothing in their process but by patches which can be undone. Any thread may use it.

    A job's events come when it has ended. A worker whose job does not return is not used again, and since an earlier
    job may be the cause of a crash, that one is repeated in a worker of its own.
    Each job has a new thread. Before the first, `start` is called in the worker's main thread.
    """

    def __init__(self, workers: Workers, start: Callable[[], object]) -> None:
        self._workers, self._start = workers, start
        self._idle: collections.deque[Job] = collections.deque()

    def run(
        self,
        function: Callable[..., T],
        *args: Any,
        limits: Limits | None = None,
        on_event: Callable[[Any], None] | None = None,
        on_output: Callable[[str], None] | None = None,
    ) -> Outcome[T]:
        """As `Workers.run`."""
        events: list[object] = []
        job = self._take()
        call = functools.partial(_without_trace, int if job.calls else self._start, function, *args)
        with contextlib.ExitStack() as ending:
            ending.callback(job.close)
            outcome = self._workers.carry_out(job, call, limits, events.append)
            if outcome.value is not None and job.calls < _MOST_JOBS:
                ending.pop_all()
                self._idle.append(job)
        if outcome.value is None and not (outcome.failure and outcome.failure.type == "timeout"):
            return self._workers.run(function, *args, limits=limits, on_event=on_event, on_output=on_output)
        for each in events if on_event else ():
            on_event(each)  # type: ignore[misc]
        if on_output and outcome.output:
            on_output(outcome.output)
        return outcome

    def _take(self) -> Job:
        try:
            return self._idle.pop()
        except IndexError:
            return Job()

    def prepare(self, function: Callable[[], object]) -> None:
        """As `Workers.prepare`."""
        self.close()
        self._workers.prepare(function)

    def gpus(self) -> tuple[Gpu, ...]:
        """None: what a job does to a GPU cannot be undone."""
        return ()

    def on(self, gpu: Gpu) -> Runner:
        """Workers that are used once."""
        return self._workers

    def slots(self) -> int:
        """How many jobs are worth running at once."""
        return self._workers.slots()

    def close(self) -> None:
        """End the workers that wait."""
        while self._idle:
            self._idle.pop().close()


def _without_trace(start: Callable[[], object], function: Callable[..., T], *args: Any) -> T:
    """An error leaves TileLang's frontend with open frames. Those belong to the thread, so each job gets its own."""

    def undoing() -> T:
        with undone_afterwards():
            return function(*args)

    start()
    path, environment = list(sys.path), dict(os.environ)
    try:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(undoing).result()
    finally:
        sys.path[:] = path
        for name in {name for name, _ in environment.items() ^ os.environ.items()}:
            os.environ.update({name: environment[name]}) if name in environment else os.environ.pop(name)
