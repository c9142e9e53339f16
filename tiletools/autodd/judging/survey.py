"""The first run of the script, which finds the failure to keep."""

from __future__ import annotations

import functools
import inspect
import pickle
import re
import resource
import sys
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from tiletools.autodd.isolation.isolate import Isolated, isolate, launching
from tiletools.autodd.judging import trial
from tiletools.autodd.judging.goal import Goal, error_text, other_places, prints
from tiletools.autodd.judging.libraries import AddedModules
from tiletools.autodd.source.literals import literal
from tiletools.check import Column, Depth, depth_to_show, judging_hooks
from tiletools.core.compiler import store
from tiletools.core.compiler.lines.locate import locate
from tiletools.core.compiler.lowering import build, look_for_errors, lower
from tiletools.core.compiler.rehearsal import rehearse, want_usual_headers
from tiletools.core.compiler.shared_lowering import lower_whole
from tiletools.core.cuda.source_map import MappedText
from tiletools.core.errors import Abort, ToolError
from tiletools.core.model.failure import Failure, Stage
from tiletools.core.model.finding import Simulation
from tiletools.core.model.kernel import Kernel
from tiletools.core.model.position import shown_path
from tiletools.core.model.request import Mode, Request, Run, Visited
from tiletools.core.run import run_script
from tiletools.core.workers import lessons
from tiletools.core.workers.runner import Limits, Runner, job_threads

if TYPE_CHECKING:
    from tiletools.core.capture.session import Session


class NothingToReduce(ToolError):
    """The script does not fail, or not in the way that was asked for. `run` is what did happen."""

    def __init__(self, message: str, run: Run[object]) -> None:
        super().__init__(message)
        self.run = run


@dataclass(frozen=True)
class _Remains:
    """What the worker learns from the script's objects when it has ended."""

    isolated: list[Isolated] = field(default_factory=list)
    test_call: str | None = None
    peak_bytes: int = 0
    libraries: tuple[str, ...] = ()


@dataclass(frozen=True)
class Survey:
    """How the script fails."""

    run: Run[Any]
    goal: Goal
    caught: bool  # the script goes on after the failure
    depth: Depth | None  # set if it takes `check`'s way of building and launching to show the failure
    isolated: list[Isolated]
    test_call: str | None  # a plain call of the test that failed
    peak_bytes: int
    libraries: tuple[str, ...] = ()  # the modules that it loads beside TileLang

    def located(self, workers: Runner) -> Survey:
        """With its failure on the line that causes it."""
        return replace(self, goal=replace(self.goal, failure=_located(self.run, self.goal.failure, workers)))


def warm_up() -> None:
    """In the fork server: pay once what each candidate would pay again."""
    store.prepare_quick_builds()
    rehearse("sm_80", with_gemm=False)
    lessons.teach(pickle.dumps(want_usual_headers))


def survey(
    request: Request, text: str | None, limits: Limits, workers: Runner, jobs: int, echo: Callable[[str], None] | None
) -> Survey:
    """Run the script and find the failure, but not yet its line. Raises `NothingToReduce`."""
    request = replace(request, locate=False, strict=False)
    imports = AddedModules()
    setup, finish = lambda _: imports.begin(), functools.partial(_remains, imports)
    start = functools.partial(run_script, setup=setup, finish=finish, limits=limits, workers=workers)
    cuda_of = functools.partial(_cuda_of, text)
    # nvcc is slow and seldom at fault, so the script goes on without it, and other jobs look at the CUDA meanwhile.
    with job_threads(max(1, jobs - 1)) as pool:
        checks: dict[int | None, Future[Any]] = {}

        def check_syntax(event: object) -> None:
            if isinstance(event, Visited) and event.value and not text and not event.kernel.is_tuned:
                checks[event.kernel.index] = pool.submit(
                    workers.run, look_for_errors, event.kernel, event.value, limits=limits
                )

        run = start(request, cuda_of, on_event=check_syntax, on_output=echo)
        by_nvrtc = {index: failure for index, check in checks.items() if (failure := check.result().failure)}
    ended, fully = run, False
    if (ending := run.ending).placeholders and not run.kernels and not run.failure and not _is_for_a_gpu(request):
        run = start(replace(request, mode=Mode.PLAIN), cuda_of)
    if by_nvrtc or not _goal_in(run, text):
        if failed := _first_nvcc_failure(run, by_nvrtc, text, limits, workers, jobs):
            run = replace(run, failure=failed, ending=replace(ending, value=None, error_text=""))
        elif text and run.kernels and not _goal_in(run, text) and "except" in request.script.text:
            run, fully = start(request, judging_hooks(trial.deepest(Depth.FULL))[0]), True
    goal = _goal_in(run, text)
    failure = goal.failure if goal else run.failure
    if goal is None:
        raise _nothing(replace(run, failure=_located(run, failure, workers)), text)
    remains = run.ending.value if failure is run.failure else None
    if remains is None and failure and failure.kernel_index is not None and not goal.printed:
        remains = _isolate_again(run.request, failure.kernel_index, limits, workers)
    remains = remains or _Remains()
    used, caught = ended.ending.value or _Remains(), failure is not run.failure
    isolated = [] if goal.printed else remains.isolated
    depth = trial.deepest(Depth.FULL) if fully and goal.printed else None
    is_nvccs = failure and failure.stage is Stage.NVCC and not goal.printed
    if failure and is_nvccs and not failure.same_as(by_nvrtc.get(failure.kernel_index)):
        kernel = next(each.kernel for each in run.kernels if each.kernel.index == failure.kernel_index)
        depth = depth_to_show(kernel, failure, limits, workers)
    return Survey(run, goal, caught, depth, isolated, remains.test_call, used.peak_bytes, used.libraries)


def survey_of(verdict: Column, limits: Limits, workers: Runner) -> Survey:
    """The survey of a script whose failure is known. Nothing is compiled again."""
    failure, imports = verdict.failure, AddedModules()
    assert failure
    visit, watch_launches = verdict.replay.hooks()

    def setup(session: Session) -> None:
        watch_launches(session)
        imports.begin()

    run = verdict.run
    if failure.type != "timeout":  # else the script might wait for that kernel's code once more
        finish = functools.partial(_remains, imports)
        run = run_script(run.request, visit, setup=setup, finish=finish, limits=limits, workers=workers)
    used = run.ending.value if isinstance(run.ending.value, _Remains) else _Remains()
    caught, isolated, depth = not failure.same_as(run.failure), used.isolated, None
    if kernel := next((each.kernel for each in run.kernels if each.kernel.index == failure.kernel_index), None):
        if caught or not isolated:
            isolated = (_isolate_again(run.request, kernel.index, limits, workers) or _Remains()).isolated
        depth = depth_to_show(kernel, failure, limits, workers)
        if failure.stage is Stage.RUN and not kernel.is_tuned:
            launches = [each for each in run.launches if each.kernel_index == kernel.index]
            if not launches:
                raise ToolError("the script never launches that kernel, so no part of it can show the failure")
            isolated = [launching(each, launches[-1]) for each in isolated]
    in_script = failure.file == str(run.request.script.path)
    elsewhere = other_places(failure, run.request.script.text) if in_script else frozenset()
    field = re.search(r" (shape|strides)\[", failure.message) if failure.stage is Stage.RUN else None
    goal = Goal(failure, field[0] if field else None, elsewhere=elsewhere)  # a signature has no word before a bracket
    seconds = run.seconds + sum(each.seconds for each in verdict.cells)
    run = replace(run, seconds=seconds, moved_for=verdict.run.moved_for)
    return Survey(run, goal, caught, depth, isolated, used.test_call, used.peak_bytes, used.libraries)


def _is_for_a_gpu(request: Request) -> bool:
    return bool(re.search(r"\b(tilelang|torch)\b", request.script.text))


def _goal_in(run: Run[object], text: str | None) -> Goal | None:
    """What to keep. With no text, a config that fails counts even if the autotuner goes on with another."""
    tuned = {each.kernel.index for each in run.kernels if each.kernel.is_tuned}
    for failure in filter(None, (run.failure, *run.failures)):
        is_last = failure is run.failure
        said = f"{error_text(failure)}\n{run.ending.error_text * is_last}"
        if text in said if text else is_last or failure.kernel_index in tuned:
            in_script = failure.file == str(run.request.script.path)
            return Goal(
                failure, text, elsewhere=other_places(failure, run.request.script.text) if in_script else frozenset()
            )
    return Goal(run.failure, text, printed=True) if text and prints(run, text) else None


def _first_nvcc_failure(
    run: Run[object], by_nvrtc: dict[int | None, Failure], text: str | None, limits: Limits, workers: Runner, jobs: int
) -> Failure | None:
    """What NVRTC finds on the way is added to `by_nvrtc`."""
    kernels = [each for each in run.kernels if each.value and (not by_nvrtc or each.kernel.index in by_nvrtc)]
    if not text:  # one config of a tuned kernel is enough for the script to go on
        tuned = {each.kernel.name: each for each in reversed(kernels) if each.kernel.is_tuned}
        kernels = [each for each in kernels if not each.kernel.is_tuned or tuned[each.kernel.name] is each]
    with job_threads(jobs) as pool:
        for step in (look_for_errors, _build) if text else (_build,):
            outcomes = [pool.submit(workers.run, step, each.kernel, each.value, limits=limits) for each in kernels]
            for failure in filter(None, (each.result().failure for each in outcomes)):
                if step is look_for_errors:
                    by_nvrtc[failure.kernel_index] = failure
                if not text or text in error_text(failure):
                    return failure
    return None


def _located(run: Run[object], failure: Failure | None, workers: Runner) -> Failure | None:
    kernel = next((each.kernel for each in run.kernels if failure and each.kernel.index == failure.kernel_index), None)
    return locate(kernel, failure, workers) if kernel and failure else failure


def nothing_in(run: Run[object], text: str | None, reason: str) -> NothingToReduce:
    """The error for a run that does not show what was asked for. `reason` is added if it did not fail at all."""
    name = shown_path(run.request.script.path)
    if run.failure:
        return NothingToReduce(f"{name} fails, but neither its error nor its output has {text!r}", run)
    unprinted = f", and does not print {text!r}" if text else ""
    return NothingToReduce(f"{name} does not fail{unprinted}{reason and ': '}{reason}", run)


def nothing_simulated(run: Run[object], text: str | None) -> NothingToReduce:
    """The same for a script that compiles, after its simulation."""
    simulation, arch = run.ending.simulation or Simulation(), run.ending.arch
    gap = next(filter(None, (*(each.gap for each in simulation.launches), *simulation.gaps)), None)
    if run.failure and run.failure.type in ("memory", "timeout"):
        gap, run = run.failure.summary, replace(run, failure=None)
    if gap:
        return nothing_in(run, text, f"the simulation for {arch} is incomplete, so it may fail on a GPU: {gap}")
    return nothing_in(run, text, f"the simulator finds nothing for {arch}. Name another GPU with --arch")


def _nothing(run: Run[object], text: str | None) -> NothingToReduce:
    if not run.failure and (stop := run.ending.stop):
        name = shown_path(run.request.script.path)
        place = f" at {stop.position}" if stop.position else ""
        return NothingToReduce(
            f"{name} did not fail before the dry run stopped{place}: {stop.reason} ({stop.message})", run
        )
    reason = ""
    if archs := ", ".join(dict.fromkeys(each.kernel.arch for each in run.kernels)):
        reason = f"its kernels compile for {archs}. If it fails for another GPU, name that with --arch"
    elif run.ending.uncalled:
        reason = f"it compiles no kernel. Make one with --call '{run.ending.uncalled[0]}'"
    return nothing_in(run, text, reason)


def _isolate_again(request: Request, index: int, limits: Limits, workers: Runner) -> _Remains | None:
    """For a kernel whose failure ended its worker, or did not end the script: run up to it, and compile nothing."""

    def visit(kernel: Kernel) -> None:
        if kernel.index == index:
            raise Abort

    def finish(session: Session, _: object) -> _Remains:
        kernel = session.kernels[index] if index < len(session.kernels) else None
        definition = kernel and session.definitions.of(kernel.func)
        return _Remains(isolate(definition, kernel) if definition else [])

    return run_script(request, visit, finish=finish, limits=limits, workers=workers).ending.value


def _cuda_of(text: str | None, kernel: Kernel) -> MappedText | None:
    """A shared lowering prints nothing, and the text may be in a pass's warning."""
    cuda = (lower(kernel, host=True) if text else lower_whole(kernel)[0]).cuda
    return cuda if trial.needs_nvcc(kernel) else None


def _build(kernel: Kernel, cuda: MappedText) -> None:
    build(kernel, cuda)


def _remains(imports: AddedModules, session: Session, error: BaseException | None) -> _Remains:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    if error is None:
        return _Remains(peak_bytes=peak, libraries=imports.added())
    failure, definition = session.failure_of(error), session.definition_of(error)
    kernel = session.kernels[failure.kernel_index] if failure.kernel_index not in (None, -1) else None
    isolated = isolate(definition, kernel) if definition and failure.stage is not Stage.RUN else []
    return _Remains(isolated, _test_call(error), peak, imports.added())


def _test_call(error: BaseException) -> str | None:
    """A call of the test that raised, if its arguments are plain values."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_name.startswith("test"):
            names = inspect.getargs(frame.f_code).args
            owner = f"{type(frame.f_locals['self']).__name__}()." if "self" in names else ""
            values = (literal(frame.f_locals.get(name)) for name in names if name != "self")
            return f"{owner}{frame.f_code.co_name}({', '.join(map(str, values))})"
    return None
