"""Runs a script on a GPU, and turns the cells of the kernels that it launches into `ran` or `failed`."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from tiletools.check.cells import Cell, Column, Status, keys_of, script_cells
from tiletools.core.capture.sanitizer import Sanitized
from tiletools.core.compiler.refusals import LAUNCH_REFUSED
from tiletools.core.model.arch import Gpu
from tiletools.core.model.failure import DEVICE_FAULT
from tiletools.core.model.request import Mode, Request, Run
from tiletools.core.run import run_script
from tiletools.core.workers.runner import Limits, Runner

if TYPE_CHECKING:
    from tiletools.core.capture.session import Session


def real_request(column: Column) -> Request:
    """The request that runs a column's script on a GPU."""
    return replace(column.run.request, mode=Mode.REAL, allow_writes=False)


def run_column(column: Column, gpu: Gpu, limits: Limits, workers: Runner, *, allow_writes: bool) -> Column:
    """The column after a real run. Kernels that the run did not get to keep their cells."""
    request = replace(real_request(column), allow_writes=allow_writes)
    run: Run[None] = run_script(request, finish=read_values, limits=limits, workers=workers)
    of_kernels = [each for each in column.cells if not each.of_script]
    cells = dict(zip(keys_of(of_kernels), of_kernels, strict=True))
    failures = list(filter(None, (*run.failures, run.failure)))
    wrong = any(each.type == "mismatch" for each in failures)
    passed = False if wrong else (run.failure is None and run.ending.value) or None
    kernels = [each.kernel for each in run.kernels]
    for key, kernel in zip(keys_of(kernels), kernels, strict=True):
        new = Cell(kernel.name, column.arch, Status.COMPILED, kernel.call, other_target=kernel.other_target)
        cell = cells.get(key, new)
        if cell.status is Status.NEEDS:
            continue
        failure = next((each for each in failures if each.kernel_index == kernel.index), None)
        launch = next((each for each in run.launches if each.kernel_index == kernel.index), None)
        known = cell.failure if failure and failure.same_as(cell.failure) else None
        # An autotuner passes over a config that it cannot launch, but a fault spoils the GPU for the others.
        passed_over = cell.tuned and failure and (not launch or failure.name == LAUNCH_REFUSED)
        caught = run.failure != failure and bool(passed_over or (known and cell.caught))
        if launch:
            seeded = launch.position is None and not cell.tuned  # an autotuner launches from threads of its own
            cell = replace(
                cell,
                status=Status.RAN,
                ran_on=gpu.name if kernel.target["kind"] == "cuda" else "the CPU",
                through_ptx=kernel.is_cuda and not gpu.runs_natively(kernel.arch),
                seeded=seeded,
                checks_passed=None if seeded else passed,
                failure=failure,
                caught=False,
            )
        if failure and failure.type != "mismatch":
            cell = replace(cell, status=Status.FAILED, failure=known or failure, caught=caught, checks_passed=None)
        cells[key] = cell
    further_on = [each for each in column.cells if each.of_script and run.failure]
    own = script_cells(column.arch, run) or further_on
    return replace(column, cells=(*cells.values(), *own), run=replace(run, moved_for=column.run.moved_for))


def read_values(session: Session, error: BaseException | None) -> bool:
    """For `run_script`'s `finish`: whether the script looked at a result, without which it has no checks."""
    return session.device.values_read


def with_findings(column: Column, sanitized: Sanitized) -> Column:
    """The column with what one sanitizer found in a run of the same script."""
    kernels, findings = [each.kernel for each in sanitized.run.kernels], sanitized.findings
    indices = {key: kernel.index for key, kernel in zip(keys_of(kernels), kernels, strict=True)}
    cells = []
    for key, cell in zip(keys_of(column.cells), column.cells, strict=True):
        if indices.get(key) in sanitized.checked:
            found = tuple(each for each in findings if each.kernel_index == indices[key])
            failure = cell.failure
            if failure and found and failure.name == DEVICE_FAULT and found[0].name == "memcheck":
                failure = failure.at(found[0].position)
            cell = replace(
                cell, sanitized=True, findings=cell.findings + found, failure=failure or next(iter(found), None)
            )
        cells.append(cell)
    return replace(column, cells=tuple(cells))
