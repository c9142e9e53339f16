"""Chooses how to reduce what the simulator has found: from the kernel alone, or else from the whole script."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from tiletools.autodd.judging.by_simulator.charge import Charge
from tiletools.autodd.judging.by_simulator.simulated_judge import SimulatedJudge
from tiletools.autodd.judging.running.script_judge import Observed, ScriptJudge
from tiletools.autodd.rewrites import KERNEL_STAGES, SCRIPT_STAGES, STAGES
from tiletools.autodd.search.descent import Search
from tiletools.autodd.search.kept_arithmetic import keep_arithmetic
from tiletools.autodd.source.canonical import canonical
from tiletools.core.model.finding import Fault, Simulation

_SMALL_BUDGET = 0.5  # most faults show in the first or the last block
_TRIED_LAUNCHES = 4


def reduce_simulated(
    observed: Observed, search: Search, gather: Callable[[ScriptJudge], None], message: str | None
) -> str | None:
    """Search until nothing more can go. The result is a note for the user, if there is one."""
    judge, failure = observed.judge, observed.judge.goal.failure
    assert failure
    if failure.blame == "author" and failure.type == "mismatch":
        gather(judge)
        return keep_arithmetic(search, observed.run, "the kernel does what its source says")
    for each in _kernel_judges(observed, message):
        if alone := each.calibrated(canonical(each.charge.sample.alone or "")):
            _reduce_kernel(search, alone)
            return None
    if failure.type == "mismatch" and (failure.pass_name == "frontend" or _is_opaque(observed)):
        gather(judge)
        return keep_arithmetic(search, observed.run, "only the script's reference has the right values")
    gather(judge.with_its_check(observed.run.request.script.text))
    search.run(SCRIPT_STAGES)
    search.run(STAGES)
    return None


def _is_opaque(observed: Observed) -> bool:
    """Whether the source level cannot run some kernel."""
    launches = (observed.run.ending.simulation or Simulation()).launches
    return any(each.level == "source" and each.reason and not each.sampled for each in launches)


def _kernel_judges(observed: Observed, message: str | None) -> Iterator[SimulatedJudge]:
    failure, script = observed.judge.goal.failure, observed.judge.for_a_kernel()
    samples = [each for each in observed.samples() if failure and each.launch.kernel_index == failure.kernel_index]
    for sample in samples[:_TRIED_LAUNCHES] if failure and failure.blame else ():
        assert failure
        target, budget = (
            observed.run.kernels[sample.launch.kernel_index].kernel.target,
            script.request.simulating.budget,
        )
        charge = Charge(failure, sample, target, min(budget or _SMALL_BUDGET, _SMALL_BUDGET), message=message)
        if failure.name in (Fault.OUT_OF_BOUNDS.value, Fault.DEADLOCK.value):
            plain = replace(charge, sample=sample.without_floats())
            extremes = sample.extremes() if failure.name == Fault.OUT_OF_BOUNDS.value else []
            yield from (SimulatedJudge(replace(plain, filled=each), script) for each in [*extremes, {}])
        yield from (
            SimulatedJudge(replace(charge, budget=each), script) for each in dict.fromkeys([charge.budget, budget])
        )


def _reduce_kernel(search: Search, judge: SimulatedJudge) -> None:
    assert judge.charge.first
    search.adopt(judge.start, judge)
    if not judge.charge.first.is_whole:  # only a launch that is small enough has values to check
        search.run(KERNEL_STAGES[:1])
        if smaller := judge.calibrated(search.text):
            search.adopt(search.text, smaller)
    search.run(KERNEL_STAGES)
