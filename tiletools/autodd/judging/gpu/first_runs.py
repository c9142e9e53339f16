"""The first real runs of a script: what goes wrong, and how often."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tiletools.autodd.judging.goal import Goal, error_text, prints
from tiletools.autodd.judging.running.script_judge import Observed, ScriptJudge
from tiletools.autodd.judging.survey import NothingToReduce, nothing_in
from tiletools.check import gpu_for
from tiletools.core.capture.sanitizer import TOOLS, locate_fault, sanitize
from tiletools.core.compiler.store import prepare_quick_builds
from tiletools.core.errors import ToolError
from tiletools.core.model.failure import DEVICE_FAULT, Failure, Stage
from tiletools.core.model.request import Launching, Mode, Run
from tiletools.core.workers.runner import Limits, Runner, in_parallel

_STEADY_RUNS = 6  # a failure that all of these show is taken to come every time
_MOST_RUNS = 24
_MEASURING_SECONDS = 30
_MISSED = 0.02  # the chance that a candidate which still has a rare failure is thrown away
_HANG_SECONDS = 2.0


def place_for(dry: Run[object], workers: Runner) -> Runner | None:
    """Where the kernels of a dry run can really run, if anywhere."""
    if dry.failure or not (dry.launches or dry.ending.stop):
        return None
    archs = {each.kernel.arch for each in dry.kernels if not each.kernel.is_for_cpu}
    if dry.kernels and not archs:
        return workers
    gpu = gpu_for(max(archs, default=dry.ending.arch or "sm_80"), workers) if all("sm_" in a for a in archs) else None
    return workers.on(gpu) if gpu and all(map(gpu.runs, archs)) else None


def observe(
    dry: Run[object],
    text: str | None,
    seconds: float,
    place: Runner,
    *,
    sanitized: bool,
    echo: Callable[[str], None] | None,
) -> Observed:
    """Run the script until it fails, and then measure how often it does. `seconds` is the limit of one run."""
    place.prepare(prepare_quick_builds)
    place.prepare(_warm_up)
    launching = Launching(min(Launching.seconds, seconds / 2), quick=True)
    request = replace(dry.request, mode=Mode.REAL, launching=launching, locate=False)
    judge = ScriptJudge(request, Goal(None), Limits(seconds), place)
    runs = [judge.run(request.script.text, sampled=True, echo=echo)]
    first = runs[0][0]
    if (
        sanitized
        and not (first.failure and first.failure.name == DEVICE_FAULT)
        and (finding := _finding(judge, text, first.failure))
    ):
        return Observed(*runs[0], replace(judge, goal=Goal(finding, text)), 1, 1)
    if not _goal_in(first, text):
        count = min(_MOST_RUNS, int(_MEASURING_SECONDS * place.slots() / first.seconds))
        by_nvcc = replace(judge, request=replace(request, launching=replace(launching, quick=False)))
        judges = [*[judge] * max(1, count - 2), by_nvcc]
        runs += in_parallel(lambda each: each.run(request.script.text, sampled=True), judges, place.slots())
    run, record = next((each for each in runs if _goal_in(each[0], text)), runs[0])
    if not (goal := _goal_in(run, text)):
        return Observed(run, record, judge, 0, len(runs))
    judge = _fitted(replace(judge, request=run.request, goal=goal), run)
    return _measured(Observed(run, record, judge, 0, 0), [bool(_goal_in(each, text)) for each, _ in runs])


def located(observed: Observed) -> Failure | None:
    """The failure, on the kernel's own line if it is a fault that memcheck can place."""
    judge, failure = observed.judge, observed.judge.goal.failure
    return locate_fault(judge.request, failure, judge.workers) if failure and failure.name == DEVICE_FAULT else failure


def _warm_up() -> None:
    """In the fork server: import what each candidate would. `assert_close` spends a second on SymPy."""
    for module in ("sympy", "tiletools.autodd.judging.gpu.bench", "tiletools.autodd.judging.running.sampler"):
        importlib.import_module(module)


def _goal_in(run: Run[object], text: str | None) -> Goal | None:
    if run.failure and (not text or text in f"{error_text(run.failure)}\n{run.ending.error_text}"):
        return Goal(run.failure, text)
    return Goal(run.failure, text, printed=True) if text and prints(run, text) else None


def _finding(judge: ScriptJudge, text: str | None, usual: Failure | None) -> Failure | None:
    def findings(tool: Any) -> tuple[Failure, ...]:
        checked = sanitize(judge.request, tool, workers=judge.workers)
        if (failure := checked.run.failure) and not checked.findings and not failure.same_as(usual):
            raise ToolError(f"the script does not run under compute-sanitizer's {tool}: {failure.summary}")
        return checked.findings

    found = (each for some in in_parallel(findings, TOOLS, len(TOOLS)) for each in some)
    return next((each for each in found if not text or text in error_text(each)), None)


def _fitted(judge: ScriptJudge, run: Run[object]) -> ScriptJudge:
    """The judge with short limits. A hang is waited for only briefly, once the first run has shown that it lasts."""
    failure, launching = judge.goal.failure, judge.request.launching
    hangs = failure is not None and failure.stage is Stage.RUN and failure.type == "timeout"
    launching = replace(
        launching, seconds=min(launching.seconds, _HANG_SECONDS if hangs else _HANG_SECONDS + run.seconds)
    )
    return replace(judge, request=replace(judge.request, launching=launching))


def _measured(observed: Observed, shown: list[bool]) -> Observed:
    judge, text = observed.judge, observed.run.request.script.text
    for total in (_STEADY_RUNS, _MOST_RUNS):
        if total == _STEADY_RUNS or not all(shown):
            shown += in_parallel(lambda _: judge.verdict(text).holds, range(len(shown), total), judge.workers.slots())
    rate = sum(shown) / len(shown)
    repeats = 1 if rate == 1 else max(2, math.ceil(math.log(_MISSED) / math.log(1 - rate)))
    return replace(observed, judge=replace(judge, repeats=repeats), hits=sum(shown), runs=len(shown))


def nothing_to_reduce(observed: Observed, text: str | None, sanitized: bool) -> NothingToReduce:
    """The error for a script whose real runs do not show what was asked for."""
    reason = f"its kernels ran {observed.runs} times"
    if gpus := observed.judge.workers.gpus():
        advice = "compute-sanitizer finds nothing" if sanitized else "--sanitize looks for races and bad accesses"
        reason += f" on the {gpus[0].name}; {advice}"
    return nothing_in(observed.run, text, reason)
