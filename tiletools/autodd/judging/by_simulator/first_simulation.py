"""The first simulation of a script: what it finds, and the launches that it makes."""

from __future__ import annotations

import importlib
from dataclasses import replace

from tiletools.autodd.judging.goal import Goal, error_text
from tiletools.autodd.judging.running.script_judge import Observed, ScriptJudge
from tiletools.core.model.failure import Failure
from tiletools.core.model.finding import Simulation
from tiletools.core.model.request import Mode, Request, Run
from tiletools.core.workers.runner import Limits, Runner


def observe_simulated(
    request: Request, known: Failure | None, text: str | None, seconds: float, workers: Runner
) -> Observed:
    """It has no `hits` if nothing fails, or nothing with this text. A `known` failure is not searched for again."""
    workers.prepare(_warm_up)
    simulating = replace(request.simulating, level="source" if known and known.blame else "both")
    request = replace(request, mode=Mode.SIMULATED, simulating=simulating, locate=False, configs=1)
    request = replace(request, movable=False, write_test_report=False, allow_writes=False)
    run, record = ScriptJudge(request, Goal(None), Limits(), workers).run(request.script.text, sampled=True)
    findings = run.ending.simulation.findings if run.ending.simulation else ()
    said = error_text(run.ending.failure) + run.ending.error_text if run.ending.failure else ""
    failures = [known] if known else [*(each.as_failure() for each in findings), *filter(None, [run.failure])]
    failure = next((each for each in failures if (text or "") in error_text(each)), None)
    failure = failure or (failures[0] if failures and text and text in said else None)
    if failure and failure.type in ("memory", "timeout"):  # these are this machine's limits
        failure = None
    is_at_source = failure and failure.type == "mismatch" and any(failure.same_as(e.as_failure()) for e in findings)
    is_at_source = (
        is_at_source
        and failure
        and (failure.blame == "author" or failure.pass_name == "frontend")
        and not lacks_source_level(run)
    )
    simulating = replace(simulating, level="source" if is_at_source else "both", is_hasty=True)
    goal = Goal(failure, None if failure and failure.blame else text)
    judge = ScriptJudge(replace(request, simulating=simulating), goal, Limits(max(seconds, 4 * run.seconds)), workers)
    return Observed(run, record, judge, int(failure is not None), 1)


def lacks_source_level(run: Run[object]) -> bool:
    """Whether some kernel has run as PTX alone, so that nothing tells the compiler's faults from the author's."""
    return any(each.is_covered and each.reason for each in (run.ending.simulation or Simulation()).launches)


def _warm_up() -> None:
    """In the fork server: import what each candidate would."""
    for module in ("tiletools.autodd.judging.by_simulator.hearing", "tiletools.autodd.judging.running.sampler"):
        importlib.import_module(module)
