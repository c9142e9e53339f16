"""Runs a grid's batches on several cores, with the very result that one core gives.

Forked processes take the batches in turn, and send what each has stored and found. That is taken over in the batches'
order. From the first batch that does more, such as an atomic or a deadlock, the caller goes on by itself.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import signal
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any

import numpy as np

from tiletools.core.simulator.number_types import Array
from tiletools.core.simulator.ptx_level.chip import PtxRun


def run_forked(run: PtxRun, step: Callable[[Array], None], batches: Sequence[Array]) -> Iterator[None]:
    """Yields after each batch that is done, which may not be all."""
    jobs = min(run.ration.jobs, len(batches))
    if jobs < 2 or any(each.is_accumulated for each in run.tensors):
        return
    with contextlib.ExitStack() as stack:
        pipes = [stack.enter_context(_forked(run, step, batches[at::jobs])) for at in range(jobs)]
        for at in range(len(batches)):
            try:
                work, overhead, findings, doubts, stores = pickle.load(pipes[at % jobs])
            except (EOFError, pickle.UnpicklingError):
                return
            if run.work + run.overhead + work + overhead > run.limit:
                return
            run.spend(work, overhead)
            run.findings, run.doubts = _merged(run.findings, findings), _merged(run.doubts, doubts)
            for number, first, written, values in stores:
                tensor, span = run.tensors[number], slice(first, first + len(written))
                tensor.written = np.zeros(len(tensor.data), bool) if tensor.written is None else tensor.written
                tensor.data[span][written] = values
                tensor.written[span] |= written
            yield


def _merged(earlier: dict, later: dict) -> dict:
    return earlier | {key: each for key, each in later.items() if key not in earlier}


@contextlib.contextmanager
def _forked(run: PtxRun, step: Callable[[Array], None], batches: Sequence[Array]) -> Iterator[IO[bytes]]:
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            os.close(reading)
            with open(writing, "wb") as pipe:
                for result in _results(run, step, batches):
                    pickle.dump(result, pipe)
                    pipe.flush()
        finally:
            os._exit(0)  # the parent meets the same exception
    os.close(writing)
    try:
        with open(reading, "rb") as answers:
            yield answers
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)


def _results(run: PtxRun, step: Callable[[Array], None], batches: Sequence[Array]) -> Iterator[tuple[Any, ...]]:
    known, time = len(run.tensors), run.time
    for each in run.tensors:
        each.written = each.span = None
    for coordinates in batches:
        run.work = run.overhead = 0
        for each in run.tensors:
            if each.written is not None and each.span:
                each.written[each.span], each.span = False, None
        step(coordinates)
        if len(run.tensors) > known or run.time != time or any(each.is_accumulated for each in run.tensors):
            return
        stores = []
        for number, each in enumerate(run.tensors):
            if each.written is not None and (span := each.span):
                stores.append((number, span.start, each.written[span], each.data[span][each.written[span]]))
        yield run.work, run.overhead, run.findings, run.doubts, stores
