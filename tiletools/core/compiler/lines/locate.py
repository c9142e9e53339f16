"""Finds the line that a person would blame for a kernel's failure.

TileLang's own marker is often the line that allocates a buffer, and nvcc's errors map to the `def` wherever a pass
has lost a statement's line. So only a line that holds an operation is taken as it is. For any other, smaller kernels
are compiled until one line is left.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any

from tiletools.core.compiler.backends import build_launcher
from tiletools.core.compiler.lines.codegen_causes import refused_line
from tiletools.core.compiler.lines.kernel_parts import Parts, Probe, Surroundings
from tiletools.core.compiler.lines.line_search import Clues, Fate, LineSearch, Trial
from tiletools.core.compiler.lines.nvcc_causes import RefusedCode
from tiletools.core.compiler.lowering import compiling, lower, lower_as_far_as
from tiletools.core.compiler.spans import SpanKeeper
from tiletools.core.compiler.store import build_stored
from tiletools.core.cuda.source_map import CUDA_FILE
from tiletools.core.ir.statements import launch_position
from tiletools.core.model.failure import Failed, Failure, Stage
from tiletools.core.model.kernel import Boxed, Kernel
from tiletools.core.model.position import Position
from tiletools.core.workers.fork_server import send_event
from tiletools.core.workers.runner import Limits, Runner, shared_workers

_SECONDS = 30  # for one search


def locate(kernel: Kernel, failure: Failure, workers: Runner | None = None) -> Failure:
    """The failure on the line that causes it, or at worst on the kernel's first. Call this outside a worker."""
    if failure.located:
        return failure
    guesses = [kernel.position, failure.position]
    in_compiler = failure.stage in (Stage.LOWER, Stage.CODEGEN)
    crashed = in_compiler and failure.type == "signal"
    workers = workers or shared_workers()
    if failure.type == "exception" and (in_compiler or failure.stage is Stage.NVCC):
        run = functools.partial(workers.run, limits=Limits(_SECONDS))
        refused = run(refused_line, kernel).value if failure.stage is Stage.CODEGEN else None
        ended = run(_search_here, kernel, failure, refused, on_event=guesses.append).failure
        crashed = in_compiler and ended is not None and ended.type == "signal"  # a smaller kernel did
    if crashed:
        _search_apart(kernel, failure, workers, guesses.append)
    positions = (each for each in reversed(guesses) if isinstance(each, Position))
    return replace(failure.at(next(positions, None)), located=True)


class LineFinder:
    """Searches once for the line of a failure that several archs or configs share. Any thread may use it."""

    def __init__(self, workers: Runner | None = None, tell: Callable[[str], None] = lambda text: None) -> None:
        self._workers, self._tell = workers, tell
        self._lines: dict[object, Position | None] = {}
        self._searches: dict[object, threading.Lock] = {}

    def located(self, kernel: Kernel, failure: Failure) -> Failure:
        """The failure on its line."""
        key = (kernel.position, failure.signature, failure.position)
        with self._searches.setdefault(key, threading.Lock()):
            if key not in self._lines:
                self._tell(f"looking for the line of the failure in {kernel.name}")
                self._lines[key] = locate(kernel, failure, self._workers).position
        return replace(failure.at(self._lines[key]), located=True)


def locate_all(kernels: Iterable[Kernel], failures: Iterable[Failure]) -> tuple[Failure, ...]:
    """Each failure that is one of these kernels' on its line, and the others as they are."""
    by_index, finder = {kernel.index: kernel for kernel in kernels}, LineFinder()
    return tuple(finder.located(by_index[e.kernel_index], e) if e.kernel_index in by_index else e for e in failures)


def _search_here(kernel: Kernel, failure: Failure, refused: Position | None) -> None:
    for guess in _for_nvcc(kernel, failure) if failure.stage is Stage.NVCC else _for_tilelang(kernel, failure, refused):
        send_event(guess)


def _for_tilelang(kernel: Kernel, failure: Failure, refused: Position | None) -> Iterator[Position | None]:
    if _operation_at(kernel, failure.position) is not None:
        return
    yield failure.position or launch_position(kernel.func)
    search = _search(kernel, failure)
    if refused and (index := _parts(kernel).first_operation_from(refused)) is not None:
        yield refused
        if cause := search.confirmed(index):
            yield cause
            return
    yield from search.guesses()


def _for_nvcc(kernel: Kernel, failure: Failure) -> Iterator[Position | None]:
    index = _operation_at(kernel, failure.position)
    if index is not None and _parts(kernel).operations[index].operator and not failure.message.startswith(CUDA_FILE):
        return  # a template of TileLang's refuses this call
    code = RefusedCode(failure.message, lower(kernel, [SpanKeeper()]).cuda)
    if plain := code.evident_cause(kernel.func, _parts(kernel)):
        yield plain
        return
    search = _search(kernel, failure, code.calls)
    for position in (failure.position, code.position):
        if (index := _operation_at(kernel, position)) is not None:
            yield position
            if code.calls:  # the call may have been moved here from a variable's line or a macro's
                yield search.in_surroundings(index)
            return
    if failure.position in (None, kernel.position) and not code.in_launcher:
        yield launch_position(kernel.func)
    if code.is_one_place:
        yield from search.guesses()


def _search(kernel: Kernel, failure: Failure, calls: Collection[str] = ()) -> LineSearch:
    def attempt(trial: Trial) -> Fate:
        try:
            _compile(kernel, failure, trial, calls)
        except Failed as failed:
            return _result(failure, failed.failure)
        return Fate.GOES

    return LineSearch(_clues(kernel, failure), attempt, _parts(kernel).surroundings)


class _GaveUp(Exception):
    pass


def _search_apart(kernel: Kernel, failure: Failure, workers: Runner, note: Callable[[Position | None], None]) -> None:
    """The search with a worker for each trial, since a trial may crash."""
    seconds = float(_SECONDS)

    def run(function: Callable[..., Any], *args: Any) -> tuple[Any, Failure | None]:
        nonlocal seconds
        outcome = workers.run(function, kernel, *args, limits=Limits(seconds))
        seconds -= outcome.seconds
        if seconds <= 0:
            raise _GaveUp
        return outcome.value, outcome.failure

    def read(function: Callable[..., Any], *args: Any) -> Any:
        if (value := run(function, *args)[0]) is None:
            raise _GaveUp
        return value

    def attempt(trial: Trial) -> Fate:
        return _result(failure, run(_compile, failure, trial)[1])

    try:
        for guess in LineSearch(read(_clues, failure), attempt, functools.partial(read, _surroundings)).guesses():
            note(guess)
    except _GaveUp:
        return


def _result(failure: Failure, other: Failure | None) -> Fate:
    if other is None:
        return Fate.GOES
    # TileLang's marker tells one buffer's failure from another's. nvcc's line is ours, and moves with the code.
    same_marker = failure.stage is Stage.NVCC or failure.position in (None, other.position)
    return Fate.STAYS if failure.same_as(other) and same_marker else Fate.CHANGES


@functools.lru_cache(maxsize=1)
def _parts(kernel: Kernel) -> Parts:
    return Parts(kernel.func)


def _operation_at(kernel: Kernel, position: Position | None) -> int | None:
    lines = [each.position for each in _parts(kernel).operations]
    return lines.index(position) if position and position in lines else None


def _clues(kernel: Kernel, failure: Failure) -> Clues:
    parts = _parts(kernel)
    buffers = parts.buffers_at(failure.position) | failure.user_names
    shapes = parts.allocations() if failure.stage is Stage.LOWER else {}  # later stages fail on what is computed
    return Clues(parts.operations, f"{failure.summary} {failure.origin}", buffers, shapes)


def _surroundings(kernel: Kernel, index: int) -> Surroundings:
    return _parts(kernel).surroundings(index)


def _compile(kernel: Kernel, failure: Failure, trial: Trial, calls: Collection[str] = ()) -> None:
    """Raise the trial's `Failed`. nvcc is spared CUDA that lacks one of the `calls` which it refused."""
    parts, schedules = _parts(kernel), "Pipeline" in (failure.pass_name or "")
    with compiling(kernel):  # TVM checks each statement as it is made
        if isinstance(trial.kernel, Probe):
            func = parts.probe(trial.kernel, schedules=schedules)
        else:
            func = parts.keeping(trial.kernel, schedules=schedules)
    whole = len(func.params) == len(kernel.func.params)
    smaller = replace(kernel, ir=Boxed(func), outputs=kernel.outputs if whole else ())
    if failure.stage is Stage.NVCC:
        cuda = lower(smaller).cuda
        if all(call in cuda.text.partition("__global__")[2] for call in calls):
            build_stored(smaller, cuda)
    elif failure.stage is Stage.CODEGEN and (failure.origin == "host" or kernel.backend in ("cython", "nvrtc")):
        build_launcher(smaller, lower(smaller, host=True))
    elif trial.to_the_end:
        lower(smaller)
    else:
        lower_as_far_as(smaller, failure)
