"""Simulates a script, turns the cells of its kernels into `simulated`, and sets that beside a real run."""

from __future__ import annotations

from dataclasses import replace

from tiletools.check.cells import Cell, Column, Status, keys_of, script_cells
from tiletools.core.model.failure import Stage
from tiletools.core.model.finding import Fault
from tiletools.core.model.request import Request
from tiletools.core.workers.runner import Limits, Runner
from tiletools.simulate import SimulatedScript, run_simulated

_STOPS_A_GPU = (Fault.DEADLOCK.value, Fault.ASSERTION.value, Fault.MISALIGNED.value)


def simulate_column(column: Column, request: Request, limits: Limits, workers: Runner) -> Column:
    """The column after a simulation, in which the script meets the failures that its kernels are known to have."""
    visit, setup = column.replay.hooks() if column.replay else (None, None)
    done = run_simulated(request, visit, setup=setup, limits=limits, workers=workers)
    of_kernels = [each for each in column.cells if not each.of_script]
    cells = dict(zip(keys_of(of_kernels), of_kernels, strict=True))
    kernels = [each.kernel for each in done.run.kernels]
    met = dict(zip(keys_of(kernels), kernels, strict=True))
    for key, kernel in met.items():
        cells.setdefault(
            key, Cell(kernel.name, column.arch, Status.COMPILED, kernel.call, other_target=kernel.other_target)
        )
    for key, cell in cells.items():
        if cell.status is Status.COMPILED:
            cells[key] = _simulated(cell, met[key].index if key in met else None, done)
    known = [each for each in column.cells if each.of_script and done.run.failure]
    is_explained = done.simulation.findings or done.has_run_out
    own = known if is_explained else script_cells(column.arch, done.run) or known
    run = replace(done.run, request=replace(done.run.request, allow_writes=False), moved_for=column.run.moved_for)
    return replace(column, cells=(*cells.values(), *own), run=run, simulated=done, is_clean=done.verdict == "clean")


def _simulated(cell: Cell, index: int | None, done: SimulatedScript) -> Cell:
    simulation, ended = done.simulation, done.run.failure
    launches = [each for each in simulation.launches if each.kernel_index == index]
    findings = tuple(each.as_failure() for each in simulation.findings if each.kernel_index == index)
    if ended and ended.kernel_index == index is not None and not (findings or done.has_run_out):
        return replace(cell, status=Status.FAILED, failure=ended)
    gap = next(filter(None, (each.gap for each in launches)), None) if launches else _why_idle(cell, done)
    if gap and not findings:
        return replace(cell, unsimulated=gap)
    seeded = not cell.tuned and all(each.position is None for each in done.run.launches if each.kernel_index == index)
    passed_over = (
        cell.tuned and not ended and all(each.type == "mismatch" and each.blame == "author" for each in findings)
    )
    return replace(
        cell,
        status=Status.SIMULATED,
        seeded=seeded,
        checks_passed=None if seeded else simulation.checks_passed,
        findings=findings,
        failure=next(iter(findings), None),
        caught=bool(findings and passed_over),
    )


def _why_idle(cell: Cell, done: SimulatedScript) -> str:
    if done.has_run_out and done.failure:
        return f"the simulation was stopped: {done.failure.summary}"
    if done.failure or done.run.ending.stop:
        return "the script ended before its launch"
    return "the autotuner did not launch it" if cell.tuned else "the script does not launch it"


def reconciled(simulated: Column, real: Column) -> Column:
    """The GPU is right, but it can be lucky, and it says nothing of values that the script does not check."""
    ours, theirs, gpu = simulated.failure, real.failure, next(each.ran_on for each in real.cells if each.ran_on)
    if not (ours and ours.blame):
        said = f"it fails on the {gpu}, and the simulator finds nothing" if theirs and simulated.is_clean else None
        return replace(real, disagreement=said, is_clean=simulated.is_clean)
    if theirs and theirs.stage is Stage.RUN:
        return replace(simulated, seen_on=gpu)
    if theirs or not (ours.name in _STOPS_A_GPU or any(each.checks_passed for each in real.cells)):
        return simulated
    if ours.name == Fault.RACE.value:
        return replace(simulated, disagreement=f"the script passes on the {gpu}, which has won the race this time")
    if ours.name == Fault.UNINITIALISED.value:  # a copy that nobody waits for has come in time, or the memory held 0
        return replace(simulated, disagreement=f"the script passes on the {gpu}, by luck with what the memory held")
    return replace(real, disagreement=f"it passes on the {gpu}, but the simulator finds: {ours.lines[0]}")
