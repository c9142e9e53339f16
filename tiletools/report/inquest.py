"""Finds the verdict on a script, on its own arch and on the usual ones."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tiletools.check import DEFAULT_ARCHS, Checker, Column, Depth, depth_to_show
from tiletools.core.compiler.arch_limits import LIMIT_EXCEEDED
from tiletools.core.cuda.installation import cuda_home
from tiletools.core.cuda.present import default_arch, present_gpu
from tiletools.core.model.arch import Arch
from tiletools.core.model.failure import Stage
from tiletools.core.model.finding import Fault
from tiletools.core.model.request import Request
from tiletools.core.run import names_an_arch
from tiletools.core.workers.runner import Limits, available_cores, in_parallel, job_threads, shared_workers
from tiletools.report.dossier import Dossier


class Inquest:
    """A kernel may take `lowering` seconds of CPU time to lower. Without `launch`, kernels are only compiled."""

    def __init__(self, request: Request, lowering: float, tell: Callable[[str], None], *, launch: bool) -> None:
        self.request, self.launches, self.tell = request, launch, tell
        self._lowering = lowering
        self.dry: dict[Arch, Column] = {}
        self.gaps: dict[str, str] = {}  # why some archs were left out

    @functools.cached_property
    def checker(self) -> Checker:
        """Making it waits for TileLang to load."""
        depth = Depth.FULL if cuda_home() else Depth.SOURCE
        options: dict[str, Any] = {"launch": self.launches, "depth": depth, "every_figure": False}
        return Checker(self.request, shared_workers(), self._lowering, lambda text: self.tell(text), **options)

    def own(self) -> Column:
        """The dry verdict for the arch that the script is for."""
        own = self.checker.own()
        need, failure = own.run.moved_for, own.failure
        # The oldest arch with a feature may be a small card's, as with fp8, and nobody has asked for that one.
        if need and failure and failure.name == LIMIT_EXCEEDED and own.arch not in DEFAULT_ARCHS:
            for usual in self.checker.dry([arch for arch in DEFAULT_ARCHS if arch in need.archs][:1], named=False):
                own = replace(usual, run=replace(usual.run, moved_for=need))
        self.dry[own.arch] = own
        return own

    def others_compiled(self, own: Column) -> tuple[Column, ...]:
        """For a script that does not compile. nvcc may have yet to see those without a failure."""
        is_pythons = own.failure and own.failure.stage is Stage.SCRIPT
        quick = not self._takes_nvcc(own)
        return () if is_pythons else tuple(self.checker.dry(self._other_archs(own), named=False, quick=quick))

    def _takes_nvcc(self, own: Column) -> bool:
        failure = own.failure
        kernels = [each.kernel for each in own.run.kernels if failure and each.kernel.index == failure.kernel_index]
        limits = Limits(lowering=self._lowering)
        return any(failure and depth_to_show(each, failure, limits, shared_workers()) is Depth.FULL for each in kernels)

    def built_by_nvcc(self, quick: Sequence[Column]) -> tuple[Column, ...]:
        """Those columns, with nvcc's word."""
        open_archs = [each.arch for each in quick if not (each.failure or each.need)]
        built = dict(zip(open_archs, self.checker.dry(open_archs, named=False), strict=True))
        return tuple(built.get(each.arch, each) for each in quick)

    def executed(self, dry: Column, announce: Callable[[Dossier], None]) -> Dossier:
        """For a script that compiles. The other archs begin at once, on the cores that its own leaves idle.

        `announce` gets the findings as soon as they have a failure.
        """
        archs = self._other_archs(dry)
        with job_threads(max(1, available_cores() - 1)) as pool, job_threads(1) as freed:
            started = [pool.submit(self._on_another, arch) for arch in archs]
            own = self.checker.confirmed(dry, self.checker.simulated(dry))
            if failure := own.failure:
                announce(Dossier(own, failure))
                if failure.stage is Stage.SCRIPT:
                    return Dossier(own, failure, ())
                if failure.blame == "author" and all(alike := in_parallel(lambda e: self.checker.alike(own, e), archs)):
                    return Dossier(own, failure, tuple(filter(None, alike)))
            if archs and started[-1].cancel():
                started[-1] = freed.submit(self._on_another, archs[-1])
            others: list[Column] = []
            for each in started:
                others.append(each.result())
                if not failure and (first := self._more_telling(own, others)) and not first.finding:
                    announce(Dossier(first, first.failure))
        if (
            own.ran
            and failure
            and (untried := [each for each in others if not (each.ran or each.failure or each.need)])
        ):
            self.gaps[", ".join(each.arch.name for each in untried)] = (
                "only a GPU shows it, and none here runs that code"
            )
            others = [each for each in others if each not in untried]
        if chosen := self._more_telling(own, others):
            others, own = [own, *(each for each in others if each is not chosen)], chosen
            if own.failure and own.failure.blame == "compiler":  # now with its pass
                own = replace(self.checker.simulated(self.dry[own.arch]), seen_on=own.seen_on)
        return Dossier(own, own.failure, tuple(others))

    def _other_archs(self, own: Column) -> list[Arch]:
        is_foreign = all(each.other_target or not each.kernel for each in own.cells)
        return [] if is_foreign else [arch for arch in DEFAULT_ARCHS if arch != own.arch]

    def _on_another(self, arch: Arch) -> Column:
        [dry] = self.checker.dry([arch], named=False)
        self.dry[arch] = dry
        return dry if dry.failure else self.checker.confirmed(dry, self.checker.simulated(dry, is_hasty=True))

    def _more_telling(self, own: Column, others: Sequence[Column]) -> Column | None:
        """The default arch is only our guess at the user's GPU, so a failure on another is what they came for.

        So is a wrong value on another, if the guessed one has a race that may never show.
        """
        guessed = not (names_an_arch(self.request) or present_gpu() or own.run.moved_for)
        if not (guessed and all(each.kernel.arch == default_arch().name for each in own.run.kernels)):
            return None
        if not own.failure:
            return next((each for each in others if each.failure), None)
        return next((each for each in others if _shows(each)), None) if _shows(own) is False else None


def _shows(column: Column) -> bool | None:
    """Whether the compiler's fault does more than race; None if there is no such fault."""
    finding = column.finding
    return finding.kind is not Fault.RACE or finding.changes_values if finding and finding.blame == "compiler" else None
