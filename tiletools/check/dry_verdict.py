"""The verdict on a script for one arch, with no GPU.

A dry run collects the kernels and their launches. Each kernel is examined in a worker of its own, so that a crash hides
no other. If any fails, the script is run again and meets those failures: it may catch them, and go on to other kernels.

A kernel's build may depend on the script's process: on a callback, a patch or a header that it writes. So each kind
of failure must show in that process too. If one does not, or TileLang is altered, all kernels are examined there.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from tiletools.check.cells import Cell, Column, Status, script_cells
from tiletools.check.compiling import Depth, Examined
from tiletools.check.examiner import Examiner
from tiletools.check.replay import Identity, Replay, identities, unnumbered
from tiletools.check.visitor import DependsOnScript, Seen, Visitor
from tiletools.core.capture import pytest_plugin
from tiletools.core.compiler.kernel_warnings import KernelWarning
from tiletools.core.compiler.lowering import lacking, require_features
from tiletools.core.cuda.present import default_arch
from tiletools.core.model.arch import Arch, known_arch
from tiletools.core.model.failure import Failure, Stage
from tiletools.core.model.kernel import Kernel, Launch
from tiletools.core.model.need import Need
from tiletools.core.model.request import Request, Run, Visited
from tiletools.core.run import need_of, run_script
from tiletools.core.workers.runner import in_parallel

if TYPE_CHECKING:
    from tiletools.core.capture.session import Session


@dataclass(eq=False)
class _Known:
    """A kernel that some run has met."""

    kernel: Kernel
    need: Need | None  # None for an arch that was named
    warnings: tuple[KernelWarning, ...]  # the frontend's
    found: Examined | None = None
    launches: dict[Launch, bool] = field(default_factory=dict)  # each with whether it has been examined

    @property
    def failure(self) -> Failure | None:
        return (self.found.failure or next(iter(self.found.refusals.values()), None)) if self.found else None

    @property
    def is_settled(self) -> bool:
        return self.found is not None and bool(self.found.failure or all(self.launches.values()))

    @property
    def tuning(self) -> object:
        """What the configs of one autotuning have in common; None for any other kernel."""
        call = self.kernel.call
        if call is None or call.config is None:
            return None
        return self.kernel.name, [item for item in call.arguments.items() if item[0] not in call.config]


class DryVerdict:
    """Finds one column. Unless its arch is `named`, a script that needs another does not fail.

    Without `every_figure`, a kernel is built only if the verdict depends on it, and its cell may lack figures. So where
    one kernel does not get through TileLang, NVRTC stands in for nvcc on the others, unless the script gets over that.
    """

    def __init__(self, request: Request, examiner: Examiner, depth: Depth, *, named: bool, every_figure: bool) -> None:
        self._request = replace(request, locate=False, strict=False)
        self._examiner, self._depth, self._named, self._every_figure = examiner, depth, named, every_figure
        self._known: dict[Identity, _Known] = {}
        self._in_script, self._may_hurry = False, depth is Depth.FULL and not every_figure
        self._hurried: list[_Known] = []
        self._has_failed = False  # in the frontend, in the first run
        self._has_tests = bool(request.script.test) or request.script.holds_only_tests

    def column(self) -> Column:
        """Do it all."""
        first = self._run(Replay())
        self._request = replace(first.request, allow_writes=False, movable=False)
        self._has_failed = bool(first.failure and first.failure.stage is Stage.FRONTEND)
        column = self._column_after(first)
        if self._hurried and not (column.failure or column.need):
            for each in self._hurried:
                each.found = None
            self._may_hurry = False
            return self._column_after(first)
        return column

    def _column_after(self, first: Run[object]) -> Column:
        arch, need = _arch_of(first), None if self._named else self._need(first)
        if need and not self._has_tests:  # of tests, the others still count
            if self._every_figure:
                self._examine_new()
            return Column(arch, tuple(self._needing_cells(arch, need)), first, need)
        run, replay = self._settle(first, with_needs=need is None)
        refused = need and run.failure and run.failure.position == need.position
        own = [Cell(None, arch, Status.NEEDS, need=need)] if refused else script_cells(arch, run)
        left_out = first.ending.configs_left_out + sum(each.kernel.is_tuned for each in first.kernels)
        left_out -= sum(each.kernel.is_tuned for each in self._known.values())
        ending = replace(run.ending, configs_left_out=max(0, left_out))
        run = replace(run, request=self._request, ending=ending, moved_for=first.moved_for)
        return Column(arch, (*self._cells(arch, run), *own), run, need, replay)

    def _settle(self, run: Run[object], *, with_needs: bool) -> tuple[Run[Any], Replay]:
        """Examine and run again, until the script has met all the failures on its way."""
        replay = Replay()
        while not self._in_script:
            self._examine_new()
            earlier, replay, known = replay, self._replay(with_needs=with_needs), dict(self._known)
            new = {key: replay.failures[key] for key in replay.failures if key not in earlier.failures}
            refused = [replay.refusals[key] for key in replay.refusals.keys() - earlier.refusals.keys()]
            if not (new or refused):
                return run, replay
            kinds = {failure.signature: key for key, failure in reversed(new.items()) if _is_a_builds(failure)}
            # An autotuner that has a config which works need not look for more.
            lost = any(each.tuning and each.failure and not self._is_spare(each) for each in known.values())
            again = self._run(replay, enough=not lost, doubted=frozenset(kinds.values()))
            if self._in_script or any(
                each.same_as(met) for each in (*new.values(), *refused) for met in again.failures
            ):
                run = again
            else:
                self._known = known  # nothing launches that kernel, or the script makes others each time
                return run, replay
        self._known = {key: each for key, each in self._known.items() if each.need}
        return self._run(self._replay(with_needs=with_needs)), self._replay(with_needs=with_needs)

    def _replay(self, *, with_needs: bool) -> Replay:
        found = {key: each.found for key, each in self._known.items() if each.found and (with_needs or not each.need)}
        refusals = {(key, launch): why for key, each in found.items() for launch, why in each.refusals.items()}
        return Replay({key: each.failure for key, each in found.items() if each.failure}, refusals)

    def _run(self, replay: Replay, *, enough: bool = False, doubted: frozenset[Identity] = frozenset()) -> Run[Any]:
        """Run the script, and note the kernels and the launches that are new."""
        visitor = Visitor(replay, self._depth, doubted, examines=self._in_script, named=self._named)
        warnings: list[list[KernelWarning]] = [[]]  # for each kernel, and for the next

        def on_event(event: object) -> None:
            if isinstance(event, KernelWarning):
                warnings[-2 if event.pass_name else -1].append(event)
            elif isinstance(event, Kernel):
                warnings.append([])
            elif isinstance(event, DependsOnScript):
                self._in_script = True
            elif isinstance(event, Need):  # the script starts over on another arch
                warnings[:] = [[]]

        shared = self._examiner
        shared.tell(f"running {self._request.script.path.name}")
        hooks: dict[str, Any] = {"setup": visitor.setup, "finish": _uncaught, "on_event": on_event}
        request = replace(self._request, configs=1) if enough else self._request
        run = run_script(request, visitor.visit, limits=shared.limits, workers=shared.workers, **hooks)
        for identity, visited in _by_identity(run).items():
            index = visited.kernel.index
            if identity not in self._known:
                self._known[identity] = self._first_sight(visited, tuple(dict.fromkeys(warnings[index])))
            for launch in (each for each in run.launches if each.kernel_index == index):
                self._known[identity].launches.setdefault(unnumbered(launch), False)
        return run

    def _first_sight(self, visited: Visited[Seen], warnings: tuple[KernelWarning, ...]) -> _Known:
        kernel, failure = visited.kernel, visited.failure
        seen = visited.value or Seen(failure.need if failure else None)
        if not self._named and (need := seen.need):
            return _Known(kernel, need, warnings, Examined(lacking(kernel, need)))
        found = self._examiner.located(kernel, Examined(failure)) if failure else seen.examined
        return _Known(kernel, None, warnings, found)

    def _need(self, run: Run[object]) -> Need | None:
        """Why the script cannot do with this arch. Where a kernel lacks a feature, it may have another way."""
        shared = self._examiner
        if any(each.need for each in self._known.values()):
            run = run_script(self._request, require_features, limits=shared.limits, workers=shared.workers)
        return need_of(run, shared.limits, shared.workers) or self._need_of_builds()

    def _need_of_builds(self) -> Need | None:
        """Only ptxas knows what the PTX in a kernel's own C++ needs."""
        if self._in_script:
            return None
        self._examine_new()
        late = [each for each in self._known.values() if each.failure and not each.need]
        for each in late:
            each.need = each.failure.need if each.failure else None
        return need_of(self._run(self._replay(with_needs=True))) if any(each.need for each in late) else None

    def _examine_new(self) -> None:
        waiting = [each for each in self._known.values() if not each.is_settled]
        spare = [
            each
            for index, each in enumerate(waiting)
            if each.tuning in (other.tuning for other in waiting[:index] if other.tuning)
            and not (self._every_figure or each.launches)
        ]
        slots, needed, depth = self._examiner.workers.slots(), [e for e in waiting if e not in spare], self._depth
        if self._may_hurry and self._has_failed:
            depth, self._hurried = Depth.QUICK, self._hurried + needed
        elif self._may_hurry and len(needed) > 1:
            lowering = list(itertools.compress(needed, in_parallel(self._lowers, needed, slots)))
            if any(each.failure and not (each.tuning or each.need) for each in self._known.values()):
                depth, self._hurried = Depth.QUICK, self._hurried + lowering
        in_parallel(lambda each: self._examine(each, depth), needed, slots)
        # An autotuner needs one config that builds, but a crash in the passes of any other would end the script.
        in_parallel(
            lambda each: self._examine(each, Depth.SOURCE if self._is_spare(each) else self._depth), spare, slots
        )

    def _lowers(self, known: _Known) -> bool:
        """If it does not, that is all that there is to find. A lowering is stored, so it is not done again."""
        found = self._examiner.examine(known.kernel, (), Depth.LOWERED)
        known.found = found if found.failure else None
        return not found.failure

    def _is_spare(self, known: _Known) -> bool:
        """Whether it is a config of an autotuner that has one which works."""
        working = (each.tuning for each in self._known.values() if each.found and not each.failure)
        return known.tuning is not None and known.tuning in working

    def _examine(self, known: _Known, depth: Depth) -> None:
        broken = known.found if known.found and known.found.failure else None
        found = broken or self._examiner.examine(known.kernel, list(known.launches), depth)
        known.found = self._examiner.located(known.kernel, found)
        known.launches = dict.fromkeys(known.launches, True)

    def _cells(self, arch: Arch, run: Run[object]) -> Iterator[Cell]:
        """The cells of the last run's kernels, in its order, and then of those that it did not get to."""
        indices = {identity: each.kernel.index for identity, each in _by_identity(run).items()}
        uncaught = {each.kernel_index: each for each in (*(run.ending.value or ()), run.failure) if each}
        met = {each.kernel_index for each in run.failures}
        # A script that only prints the error of each of its kernels has not got over it.
        all_lost = not (self._has_tests or run.failure) and all(each.failure for each in self._known.values())
        for identity in {**indices, **self._known}:
            known, index = self._known[identity], indices.get(identity, -1)
            cell = _cell(arch, known)
            if index in uncaught and not cell.need:
                own = known.found.failure if known.found else None
                yield replace(cell, status=Status.FAILED, failure=replace(own or uncaught[index], kernel_index=index))
            elif cell.failure:
                handled = index in met or self._is_spare(known) or (index < 0 and not run.failure)
                yield replace(cell, caught=handled and cell.failure.type == "exception" and not all_lost)
            else:
                yield cell

    def _needing_cells(self, arch: Arch, need: Need) -> Iterator[Cell]:
        """For a script that is not for this arch, so that what else fails on it does not count."""
        for known in self._known.values():
            cell = _cell(arch, known)
            stays = cell.need or (known.found and not cell.failure)
            yield cell if stays else replace(cell, status=Status.NEEDS, need=need, failure=None)
        if not any(each.need for each in self._known.values()):
            yield Cell(None, arch, Status.NEEDS, need=need)


def _is_a_builds(failure: Failure) -> bool:
    """Whether it is an error of the passes or of a compiler, which the script's process survives."""
    return failure.type == "exception" and failure.stage is not Stage.RUN and not failure.need


def _cell(arch: Arch, known: _Known) -> Cell:
    kernel, found = known.kernel, known.found or Examined()
    cell = Cell(kernel.name, arch, Status.COMPILED, kernel.call, other_target=kernel.other_target)
    if known.need:
        return replace(cell, status=Status.NEEDS, need=known.need)
    cell = replace(cell, resources=found.resources, unbuilt=found.unbuilt, seconds=found.seconds)
    cell = replace(cell, warnings=known.warnings + found.warnings)
    return replace(cell, status=Status.FAILED, failure=known.failure) if known.failure else cell


def _by_identity(run: Run[object]) -> dict[Identity, Visited[Any]]:
    return dict(zip(identities(each.kernel for each in run.kernels), run.kernels, strict=True))


def _arch_of(run: Run[object]) -> Arch:
    """The arch that was asked for, else the one of the kernels' own targets, else the virtual GPU's."""
    own = {each.kernel.arch for each in run.kernels if each.kernel.is_cuda}
    return run.request.arch or known_arch(own.pop() if len(own) == 1 else run.ending.arch) or default_arch()


def _uncaught(session: Session, _: BaseException | None) -> Sequence[Failure]:
    """For `finish`: the failures of all tests, of which the run tells only the first."""
    return [session.failure_of(session.root_cause(each)) for each in pytest_plugin.failed]
