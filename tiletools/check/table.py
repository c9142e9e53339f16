"""The verdict of `check` and `report`: on each arch a dry one, then simulated or real runs, then the sanitizers."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from tiletools.check.cells import Cell, Column, Status
from tiletools.check.compiling import Depth
from tiletools.check.dry_verdict import DryVerdict
from tiletools.check.examiner import Examiner
from tiletools.check.gpu_column import real_request, run_column, with_findings
from tiletools.check.simulation import reconciled, simulate_column
from tiletools.check.usual_archs import gpu_for
from tiletools.core.capture.sanitizer import TOOLS, locate_fault, sanitize
from tiletools.core.compiler.store import prepare_quick_builds
from tiletools.core.compiler.targets import environment_arch
from tiletools.core.model.arch import Arch
from tiletools.core.model.failure import DEVICE_FAULT
from tiletools.core.model.request import Request
from tiletools.core.run import names_an_arch, run_script
from tiletools.core.workers.runner import Limits, Runner, in_parallel
from tiletools.core.workers.writes import command_writes
from tiletools.simulate import run_simulated

T = TypeVar("T")
Item = TypeVar("Item")


class Checker:
    """Checks one script. A kernel may take `lowering` seconds of CPU time to lower. `tell` hears what is being done.

    Without `launch`, none is run. Without `every_figure`, a kernel is built only if the verdict depends on it.
    """

    def __init__(
        self,
        request: Request,
        workers: Runner,
        lowering: float,
        tell: Callable[[str], None] = lambda _: None,
        *,
        launch: bool = True,
        depth: Depth = Depth.FULL,
        every_figure: bool = True,
    ) -> None:
        self._request, self._workers, self._tell = request, workers, tell
        self._depth, self._every_figure = depth, every_figure
        self._limits = Limits(lowering=lowering)
        self._examiner = Examiner(workers, self._limits, tell)
        # One run may write for real: a real one if there will be one, else a simulated one, else a dry one.
        self._may_write = [request.allow_writes or command_writes.take_allowance(request.script)]
        self._launches = launch
        tell("loading TileLang")
        workers.prepare(prepare_quick_builds)

    def own(self) -> Column:
        """The dry verdict for the script's own arch, or for the one that it needs."""
        own = self._dry(self._request, names_an_arch(self._request))
        if own.need and not own.run.moved_for:  # it took a build to find that
            [moved] = self.dry([own.need.oldest], named=False)
            return replace(moved, run=replace(moved.run, moved_for=own.need))
        return own

    def dry(self, archs: Sequence[Arch], *, named: bool, quick: bool = False) -> list[Column]:
        """The dry verdict for each arch. One that the user has `named` must have the features that the script uses.

        A `quick` one has NVRTC in nvcc's place, so only its failures are certain.
        """
        own = self._request.script.arch or environment_arch()
        self._examiner.expect(archs)
        return self._each(
            lambda arch: self._dry(replace(self._request, arch=arch), named or arch.name == own, quick), archs
        )

    def _dry(self, request: Request, named: bool, quick: bool = False) -> Column:
        depth = Depth.QUICK if quick and self._depth is Depth.FULL else self._depth
        request = replace(request, allow_writes=not self._launches and self._take_the_writes(), write_test_report=False)
        verdict = DryVerdict(request, self._examiner, depth, named=named, every_figure=self._every_figure)
        return verdict.column()

    def _take_the_writes(self) -> bool:
        try:
            return self._may_write.pop()
        except IndexError:
            return False

    def gpu(self, arch: Arch) -> Runner | None:
        """What runs jobs on the GPU at hand that is nearest to an arch, if one can run its code."""
        gpu = gpu_for(arch, self._workers)
        return self._workers.on(gpu) if gpu else None

    def launched(self, columns: Sequence[Column], *, sanitized: bool = False) -> list[Column]:
        """The columns after a real run of each that a GPU at hand can run, and a simulation of the others."""

        def either(column: Column) -> Column:
            return self._launched(column) if self.gpu(column.arch) else self.simulated(column)

        columns = self._each(either, columns)
        return self._sanitized(columns) if sanitized else self._each(self._with_faults_located, columns)

    def simulated(self, column: Column, *, is_hasty: bool = False) -> Column:
        """A dry column after a simulation."""
        if not self._is_worth_running(column):
            return column
        self._tell(f"simulating {self._request.script.path.name} for {column.arch}")
        request = replace(column.run.request, configs=column.run.request.configs if self._every_figure else 1)
        request = replace(request, allow_writes=not self._workers.gpus() and self._take_the_writes())
        request = replace(request, simulating=replace(request.simulating, level="both", is_hasty=is_hasty))
        return simulate_column(column, request, self._limits, self._workers)

    def alike(self, simulated: Column, arch: Arch) -> Column | None:
        """A column for another arch, if the source level has the same finding there. Nothing is compiled."""
        request = replace(simulated.run.request, arch=arch, allow_writes=False, strict=True)
        request = replace(request, simulating=replace(request.simulating, level="source"))
        failure = run_simulated(request, limits=self._limits, workers=self._workers).failure
        if not (failure and failure.same_as(simulated.failure)):
            return None
        return replace(
            simulated,
            arch=arch,
            cells=tuple(replace(each, arch=arch) for each in simulated.cells),
            seen_on=None,
            disagreement=None,
        )

    def confirmed(self, dry: Column, simulated: Column) -> Column:
        """A simulated column, with what a GPU at hand says to it."""
        real = self._launched(dry)
        if not real.ran:
            return simulated if real is dry else real
        both = reconciled(simulated, real)
        return both if both.failure and both.failure.blame else self._with_faults_located(both)

    def write_test_report(self, columns: Sequence[Column]) -> None:
        """If pytest was asked for a report, run it once more to write one, in which a failure on any arch counts."""
        if not any(each.run.ending.has_test_report for each in columns):
            return
        chosen = max(columns, key=lambda each: (each.ran, each.failure is not None, each.need is None))
        visit, setup = functools.reduce(operator.or_, (each.replay for each in (chosen, *columns))).hooks()
        request = replace(chosen.run.request, allow_writes=False, write_test_report=True)
        self._tell("writing pytest's report")
        place = self.gpu(chosen.arch) if chosen.ran else self._workers
        run_script(request, visit, setup=setup, limits=self._limits, workers=place)

    def _each(self, function: Callable[[Item], T], items: Iterable[Item]) -> list[T]:
        return in_parallel(function, items, max(self._workers.slots(), 3))

    def _is_worth_running(self, column: Column) -> bool:
        cells = [each for each in column.cells if each.status is not Status.NEEDS]
        hopeless = column.cells and all(each.status is Status.FAILED and each.kernel for each in cells)
        hangs = any(each.failure and each.failure.type == "timeout" for each in cells)
        foreign = any(each.other_target and each.unbuilt for each in cells)
        return self._launches and not (column.need or hopeless or hangs or foreign)

    def _launched(self, column: Column) -> Column:
        if not (gpu := gpu_for(column.arch, self._workers)) or not self._is_worth_running(column):
            return column
        self._tell(f"running {self._request.script.path.name} on the {gpu.name}")
        return run_column(column, gpu, self._limits, self._workers.on(gpu), allow_writes=self._take_the_writes())

    def _with_faults_located(self, column: Column) -> Column:
        def located(cell: Cell) -> Cell:
            if cell is not faulty or not cell.failure:
                return cell
            self._tell("looking for the line of a fault")
            return replace(cell, failure=locate_fault(real_request(column), cell.failure, self.gpu(column.arch)))

        faulty = next((each for each in column.cells if each.failure and each.failure.name == DEVICE_FAULT), None)
        return replace(column, cells=tuple(map(located, column.cells)))

    def _sanitized(self, columns: Sequence[Column]) -> list[Column]:
        def hangs(column: Column) -> bool:
            return any(each.ran_on and each.failure and each.failure.type == "timeout" for each in column.cells)

        jobs = list(itertools.product([each for each in columns if each.ran and not hangs(each)], TOOLS))
        self._tell("sanitizing")
        results = self._each(lambda job: sanitize(real_request(job[0]), job[1], workers=self.gpu(job[0].arch)), jobs)
        by_arch = {each.arch: each for each in columns}
        for (column, _), result in zip(jobs, results, strict=True):
            by_arch[column.arch] = with_findings(by_arch[column.arch], result)
        return list(by_arch.values())
