"""Finds the verdict on a script, on its own arch and on the usual ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from tiletools.check import DEFAULT_ARCHS, Checker, Column
from tiletools.core.compiler.arch_limits import LIMIT_EXCEEDED
from tiletools.core.cuda.present import default_arch, present_gpu
from tiletools.core.model.arch import Arch
from tiletools.core.model.failure import Stage
from tiletools.core.model.finding import Fault
from tiletools.core.model.request import Request
from tiletools.core.run import names_an_arch
from tiletools.core.workers.runner import available_cores, in_parallel, job_threads
from tiletools.report.dossier import Dossier


class Inquest:
    """`announce` gets the findings when they have a failure, and again when more is known."""

    def __init__(
        self, request: Request, checker: Checker, announce: Callable[[Dossier], None], gaps: dict[str, str]
    ) -> None:
        self._request, self._checker, self._announce, self._gaps = request, checker, announce, gaps
        self.dry: dict[Arch, Column] = {}

    def own(self) -> Column:
        """The dry verdict for the arch that the script is for."""
        own = self._checker.own()
        need, failure = own.run.moved_for, own.failure
        # The oldest arch with a feature may be a small card's, as with fp8, and nobody has asked for that one.
        if need and failure and failure.name == LIMIT_EXCEEDED and own.arch not in DEFAULT_ARCHS:
            for usual in self._checker.dry([arch for arch in DEFAULT_ARCHS if arch in need.archs][:1], named=False):
                own = replace(usual, run=replace(usual.run, moved_for=need))
        self.dry[own.arch] = own
        return own

    def others_compiled(self, own: Column) -> tuple[Column, ...]:
        """For a script that does not compile."""
        is_pythons = own.failure and own.failure.stage is Stage.SCRIPT
        return () if is_pythons else tuple(self._checker.dry(self._other_archs(own), named=False))

    def executed(self, dry: Column) -> Dossier:
        """For a script that compiles. The other archs begin at once, on the cores that its own leaves idle."""
        archs = self._other_archs(dry)
        with job_threads(max(1, available_cores() - 1)) as pool:
            started = [pool.submit(self._on_another, arch) for arch in archs]
            own = self._checker.confirmed(dry, self._checker.simulated(dry))
            if failure := own.failure:
                self._announce(Dossier(own, failure))
                if failure.stage is Stage.SCRIPT:
                    return Dossier(own, failure, ())
                if failure.blame == "author" and all(
                    alike := in_parallel(lambda e: self._checker.alike(own, e), archs)
                ):
                    return Dossier(own, failure, tuple(filter(None, alike)))
            late = {
                arch: self._on_another(arch)
                for arch, each in zip(archs[::-1], started[::-1], strict=True)
                if each.cancel()
            }
            others = [late.get(arch) or each.result() for arch, each in zip(archs, started, strict=True)]
        if (
            own.ran
            and failure
            and (untried := [each for each in others if not (each.ran or each.failure or each.need)])
        ):
            self._gaps[", ".join(each.arch.name for each in untried)] = (
                "only a GPU shows it, and none here runs that code"
            )
            others = [each for each in others if each not in untried]
        if chosen := self._more_telling(own, others):
            others, own = [own, *(each for each in others if each is not chosen)], chosen
            if own.failure and own.failure.blame == "compiler":  # now with its pass
                own = replace(self._checker.simulated(self.dry[own.arch]), seen_on=own.seen_on)
        return Dossier(own, own.failure, tuple(others))

    def _other_archs(self, own: Column) -> list[Arch]:
        is_foreign = all(each.other_target or not each.kernel for each in own.cells)
        return [] if is_foreign else [arch for arch in DEFAULT_ARCHS if arch != own.arch]

    def _on_another(self, arch: Arch) -> Column:
        [dry] = self._checker.dry([arch], named=False)
        self.dry[arch] = dry
        return dry if dry.failure else self._checker.confirmed(dry, self._checker.simulated(dry, is_hasty=True))

    def _more_telling(self, own: Column, others: Sequence[Column]) -> Column | None:
        """The default arch is only our guess at the user's GPU, so a failure on another is what they came for.

        So is a wrong value on another, if the guessed one has a race that may never show.
        """
        guessed = not (names_an_arch(self._request) or present_gpu() or own.run.moved_for)
        if not (guessed and all(each.kernel.arch == default_arch().name for each in own.run.kernels)):
            return None
        if not own.failure:
            return next((each for each in others if each.failure), None)
        return next((each for each in others if _shows(each)), None) if _shows(own) is False else None


def _shows(column: Column) -> bool | None:
    """Whether the compiler's fault does more than race; None if there is no such fault."""
    finding = column.finding
    return finding.kind is not Fault.RACE or finding.changes_values if finding and finding.blame == "compiler" else None
