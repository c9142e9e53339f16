"""One run of a script in a worker, as its client sees it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tiletools.core.compiler.lowering import require_features
from tiletools.core.model.failure import Failure
from tiletools.core.model.kernel import Kernel, Launch
from tiletools.core.model.request import Ending, Imported, Mode, Request, Run, Visited
from tiletools.core.workers.imported_files import imported_files
from tiletools.core.workers.runner import Limits, Runner, shared_workers
from tiletools.core.workers.writes import KeptWrites, PytestReport, command_writes

if TYPE_CHECKING:
    from tiletools.core.capture.session import Session


def strictly(visit: Callable[[Kernel], Any] | None, request: Request, kernel: Kernel) -> Any:
    """Visit a kernel. If the request is `strict`, one that uses a feature which its arch lacks then fails."""
    value = visit(kernel) if visit else None
    if visit and request.strict and request.mode is not Mode.PLAIN:
        require_features(kernel)
    return value


def run_once(
    request: Request,
    visit: Callable[[Kernel], Any],
    limits: Limits | None,
    workers: Runner | None,
    setup: Callable[[Session], object] | None = None,
    finish: Callable[[Session, BaseException | None], Any] | None = None,
    on_event: Callable[[object], None] | None = None,
    on_output: Callable[[str], None] | None = None,
) -> Run[Any]:
    """Collect the events of a run. Its arch stays as it is, and no line is searched for."""
    kernels: dict[int, Visited[object]] = {}
    launches: list[Launch] = []
    failures: list[Failure] = []
    modules: dict[str, str] = {}
    kept = KeptWrites(())

    def collect(event: object) -> None:
        nonlocal kept
        if isinstance(event, KeptWrites):
            kept = event
        elif isinstance(event, PytestReport):
            event.deliver(request)
        elif isinstance(event, Kernel):
            kernels[event.index] = Visited(event)
        elif isinstance(event, Visited):
            kernels[event.kernel.index] = event
        elif isinstance(event, Launch):
            launches.append(event)
        elif isinstance(event, Imported):
            modules[event.name] = event.path
            imported_files.add(event.path)
        failure = event.failure if isinstance(event, Visited) else event
        if isinstance(failure, Failure) and failure not in failures:
            failures.append(failure)
        if on_event:
            on_event(event)

    try:
        outcome = (workers or shared_workers()).run(
            _execute, request, visit, setup, finish, limits=limits, on_event=collect, on_output=on_output
        )
    finally:
        command_writes.note(request.script, kept)
    request = replace(request, allow_writes=False)  # for the runs that are derived from this one
    ending = replace(outcome.value or Ending(outcome.failure), modules=modules, kept_writes=kept.paths)
    imported_files.update(str(request.script.root / f"{name}.py") for name in ending.placeholders)  # yet to be written
    if (crash := outcome.failure) and crash.kernel_index in kernels:
        collect(replace(kernels[crash.kernel_index], failure=crash))
    first = next((each.failure for each in kernels.values() if each.failure), None) if request.keep_going else None
    failure = first or ending.failure
    visited = tuple(kernels.values())
    return Run(request, visited, tuple(launches), failure, tuple(failures), ending, outcome.output, outcome.seconds)


def _execute(*args: Any) -> Ending:
    from tiletools.core.capture.execute import execute  # it imports torch, which the caller does without

    return execute(*args)
