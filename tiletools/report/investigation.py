"""Finds the verdict on a script, and then runs the other tools on its failure."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import replace
from typing import Any

from tiletools import bisect
from tiletools.autodd import Behaviour, NothingToReduce, Options, Reducer, Reduction
from tiletools.check import Column, Workaround, confirmed_workarounds, find_workarounds
from tiletools.core.console import terminal
from tiletools.core.errors import ToolError
from tiletools.core.model.failure import Stage
from tiletools.core.model.request import Mode, Run
from tiletools.core.workers.runner import Limits, job_threads
from tiletools.fixes import CheckedFix, find_fixes
from tiletools.report.dossier import Dossier
from tiletools.report.folder import Folder
from tiletools.report.inquest import Inquest
from tiletools.report.parts import REPRODUCER


class Investigation:
    """Makes the report for an inquest's request. `options.timeout` is the CPU time that a kernel may take to lower.

    `announce` gets the findings as soon as they have a failure, and whenever more is known. With `releases`, other
    releases of TileLang are tried.
    """

    def __init__(
        self,
        inquest: Inquest,
        folder: Folder,
        options: Options,
        announce: Callable[[Dossier], None],
        *,
        releases: bool = False,
    ) -> None:
        self._inquest, self._request, self._folder, self._options = inquest, inquest.request, folder, options
        self._tell, self._announce, self._tries_releases = inquest.tell, announce, releases
        self._limits = Limits(lowering=options.timeout)
        self._findings: Dossier | None = None
        self._presumed: dict[str, Future[Any]] = {}  # by the fields of the `Dossier`; enough for the reduction
        self._beside: dict[str, Future[Any]] = {}  # the same, confirmed
        self._settled: tuple[Column, ...] | None = None  # the other archs that need no confirmation

    def run(self, dry: Column) -> Dossier:
        """Find out all that can be found from the script's own verdict. After Ctrl-C, what is known is written.

        Nothing is written if nothing fails. A finding that is the author's gets only its fix.
        """
        err_msg = self._options.err_msg
        if not dry.cells:
            dry.run.require_kernels()
        findings = Dossier(dry, dry.failure) if dry.failure else self._inquest.executed(dry, self._announce)
        self._folder.gaps.update(self._inquest.gaps)
        own, failure = findings.own, findings.failure
        if failure and not dry.failure:
            self._announce(findings)
        if failure and failure.blame == "author":
            findings = self._only_mend(findings)
        # A race that the simulator cannot see may need many runs to show, which is AutoDD's first step on a GPU.
        elif failure or err_msg or (own.ran and not own.is_clean):
            findings = self._explain(findings, own if own.simulated and failure else self._inquest.dry[own.arch])
        else:
            findings = self._with_history(findings)
        if not findings.interrupted:
            self._inquest.checker.write_test_report([findings.own] if self._request.arch else findings.columns)
        return replace(findings, gaps=self._folder.gaps, files=self._folder.files)

    def _with_history(self, findings: Dossier) -> Dossier:
        if not self._tries_releases or findings.interrupted:
            return findings
        request, failure = replace(self._request, arch=findings.own.arch, configs=1), findings.failure
        is_repeatable = failure and (failure.blame or not findings.own.ran)  # the other releases get no GPU
        known = bisect.Attempt(findings.own.arch.name, failure) if is_repeatable else None
        try:
            with self._folder.making("other releases"):
                history = bisect.find_history(
                    request, self._tell, terminal.note, lowering=self._options.timeout, known=known
                )
                findings = replace(findings, history=history)
        except KeyboardInterrupt:
            findings = replace(findings, interrupted=True)
        return findings

    def _only_mend(self, findings: Dossier) -> Dossier:
        self._findings = findings
        self._tell("looking for a fix")
        with self._folder.making("fixes"):
            findings = replace(findings, fixes=self._fixes(findings, lambda: findings.others or (), tuple))
        return self._folder.finish(self._with_history(findings))

    def _fixes(
        self, findings: Dossier, others: Callable[[], Sequence[Column]], workarounds: Callable[[], Sequence[Workaround]]
    ) -> tuple[CheckedFix, ...]:
        def switches() -> list[Mapping[str, Any]]:
            with contextlib.suppress(ToolError):  # it is noted when the report is put together
                return [each.pass_configs for each in workarounds() if not each.skipped_pass]
            return []

        working = [each.arch for each in others() if not (each.failure or each.need)]
        return find_fixes(findings.own, working, switches, self._limits, self._options.jobs)

    def _mend_beside(self, findings: Dossier) -> tuple[CheckedFix, ...]:
        fixes = self._fixes(findings, self._beside["others"].result, self._beside["workarounds"].result)
        self._announce(replace(findings, others=self._beside["others"].result(), fixes=fixes))
        return fixes

    def _explain(self, findings: Dossier, verdict: Column) -> Dossier:
        options = replace(
            self._options,
            output=self._folder.path / REPRODUCER,
            timeout=60 + self._options.timeout + 4 * findings.run.seconds,  # the script's own time does not count
            verdict=verdict,
            simulates=not findings.own.ran,
        )
        reducer = None
        try:
            with job_threads(3) as pool:
                if findings.failure and (findings.failure.blame or not options.err_msg):
                    self._know(findings, pool)
                follow = functools.partial(self._follow, findings, pool, lambda: reducer)
                behaviour = functools.partial(self._behaviour, pool)
                reducer = Reducer(verdict.run.request, replace(options, behaviour=behaviour), follow)
                if not self._reduce(reducer):
                    return findings
                self._start_beside(pool)
                self._confirm_beside(pool)
                known = self._gather(reducer)
                if best := known.reduction:
                    terminal.note(f"The reproducer is in {best.output} ({best.tokens_after} tokens).")
                if self._inquest.launches and "workarounds" in self._beside and known.own.failure == known.failure:
                    self._beside["fixes"] = pool.submit(self._mend_beside, known)
                assert self._findings
                self._findings = self._folder.illustrate(self._findings, self._limits, self._tell)
                for part, future in self._beside.items():
                    self._tell(f"looking for {'the other archs' if part == 'others' else part}")
                    with self._folder.making(part):
                        future.result()
        except KeyboardInterrupt:
            if self._findings is None:
                raise
            self._findings = replace(self._findings, interrupted=True)
        return self._folder.finish(self._with_history(self._gather(reducer)))

    def _reduce(self, reducer: Reducer) -> bool:
        """Make the reproducer, or note why there is none. False if the script turns out not to fail."""
        try:
            reducer.run()
        except NothingToReduce:
            if self._options.err_msg:
                raise
            if self._findings is None:
                return False
            self._folder.gaps[REPRODUCER] = "the failure did not come again"
        except ToolError as error:
            if self._findings is None:
                raise
            self._folder.gaps[REPRODUCER] = str(error)
        return True

    def _know(self, findings: Dossier, pool: Executor) -> None:
        """Take this for the verdict."""
        self._findings, self._inquest.tell = findings, lambda _: None  # the reduction has more to tell
        self._announce(findings)
        if findings.run.request.mode is not Mode.REAL:  # on a GPU they would disturb the reduction
            self._start_beside(pool)

    def _follow(
        self, findings: Dossier, pool: Executor, reducer: Callable[[], Reducer | None], best: Reduction
    ) -> None:
        self._tell(f"shrinking the script: {best.tokens_after} tokens left")
        if self._findings is None and (active := reducer()) and active.survey:
            if best.failure is None:
                raise ToolError("the script prints that text and does not fail; `tiletools autodd` can shrink it")
            run: Run[object] = active.survey.run
            self._know(Dossier(replace(findings.own, run=run), best.failure), pool)

    def _start_beside(self, pool: Executor) -> None:
        """Start the search on the other archs, and that for workarounds."""
        known = self._findings
        assert known
        assert known.failure
        if not self._presumed:
            self._presumed["others"] = pool.submit(self._others_at_first_sight, known)
            if known.failure.stage is not Stage.SCRIPT:
                request = known.run.request
                self._presumed["workarounds"] = pool.submit(
                    find_workarounds, request, known.failure, confirm=False, limits=self._limits, seen=known.run
                )

    def _others_at_first_sight(self, known: Dossier) -> tuple[Column, ...]:
        if known.others is not None:
            return known.others
        others = self._inquest.others_compiled(known.own)
        self._settled = tuple(each for each in others if each.failure or each.need)
        self._announce(replace(known, others=self._settled))
        return others

    def _confirm_beside(self, pool: Executor) -> None:
        """This takes nvcc or a whole simulation, for which the reproducer need not wait."""
        known, presumed = self._findings, self._presumed
        assert known
        request, failure = known.run.request, known.failure
        assert failure
        self._beside["others"] = pool.submit(
            lambda: self._inquest.built_by_nvcc(presumed["others"].result()) if known.others is None else known.others
        )
        if "workarounds" in presumed:
            self._beside["workarounds"] = pool.submit(
                lambda: confirmed_workarounds(request, failure, presumed["workarounds"].result(), self._limits)
            )

    def _behaviour(self, pool: Executor) -> Behaviour:
        self._start_beside(pool)
        parts = {}
        for part, future in self._presumed.items():
            self._tell(f"looking for {'the other archs' if part == 'others' else part}")
            with contextlib.suppress(ToolError):  # it is noted when the report is put together
                parts[part] = future.result()
        archs = {each.arch: each.failure for each in parts.get("others", ()) if not each.need}
        return Behaviour(archs, [each.pass_configs for each in parts.get("workarounds", ()) if not each.skipped_pass])

    def _gather(self, reducer: Reducer | None) -> Dossier:
        """Add to the findings what has been finished."""
        assert self._findings
        done = {part: each for part, each in self._beside.items() if each.done() and not each.cancelled()}
        parts = {part: each.result() for part, each in done.items() if not each.exception()}
        if self._findings.interrupted and self._findings.others is None:
            parts.setdefault("others", self._settled)
        self._findings = replace(self._findings, **parts)
        if reducer and reducer.has_result and reducer.best:
            self._findings = replace(self._findings, reduction=reducer.best)
        return self._findings
