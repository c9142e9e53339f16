"""Runs a candidate and judges it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from tiletools.autodd.judging import trial
from tiletools.autodd.judging.bare_kernels import Reuse
from tiletools.autodd.judging.goal import Goal
from tiletools.autodd.source.observe import Observation
from tiletools.check import Depth, judging_hooks
from tiletools.core.errors import ClusterLost, ToolError
from tiletools.core.model.failure import Failure, Stage
from tiletools.core.model.kernel import Kernel
from tiletools.core.model.request import Mode, Request, Run
from tiletools.core.run import run_script
from tiletools.core.workers.runner import Limits, Runner, Workers


@dataclass(frozen=True)
class Verdict:
    """Whether a candidate shows the failure, and if it is known, on which of its lines."""

    holds: bool
    line: int | None = None
    failure: Failure | None = None
    program: str | None = None  # the file that shows it, if that takes more than the candidate's text


class Judge(Hashable, Protocol):
    """What the search needs. Several threads call it at once, and one text must always get one verdict."""

    def verdict(self, text: str) -> Verdict: ...

    def observe(self, text: str) -> Observation: ...


@dataclass(frozen=True, eq=False)
class Oracle:
    """The judge for failures that need no GPU. A candidate takes the place of the text in `request`."""

    request: Request
    goal: Goal
    limits: Limits
    workers: Runner | None  # None for a new interpreter each time
    caught: bool = False  # the failure counts even if the candidate catches it
    depth: Depth | None = None  # if set, kernels and launches are judged as `check` does it
    reuse: Reuse | None = None
    known: dict[str, bool | None] = field(default_factory=dict)  # for `trial.compile_for`

    def plain(self, args: tuple[str, ...] = ()) -> Oracle:
        """The judge of a file that stands alone, but for `args`: no GPU, and a failure that nothing catches."""
        script = self.request.script.alone(args)
        return replace(self, request=Request(script, mode=Mode.PLAIN, locate=False), caught=False)

    def verdict(self, text: str) -> Verdict:
        digests: dict[int, str] = {}
        try:
            run = self._run(text, None, lambda event: digests.update(_digest(event)))
        except _Refused:
            return Verdict(False)
        for each in run.kernels:
            ran_out = each.failure and each.failure.type in ("timeout", "memory")
            if each.kernel.index in digests and not ran_out and (each.failure or not run.failure):
                self.known[digests[each.kernel.index]] = self.goal.is_failure(each.failure) if each.failure else None
        met = self.goal.met_by(run, caught=self.caught)
        if self.request.mode is Mode.PLAIN and set(run.ending.modules.values()) - {str(run.request.script.path)}:
            return Verdict(False)
        if not isinstance(met, Failure):
            return Verdict(met)
        # A kernel's line would depend on whether its verdict was reused, and so on the number of jobs.
        in_script = met.file == str(run.request.script.path) and met.kernel_index is None and met.type != "timeout"
        return Verdict(True, met.line if in_script else None, met)

    def observe(self, text: str) -> Observation:
        observation = Observation()
        self._run(text, trial.observed, observation.take)
        return observation

    def _run(self, text: str, setup: Callable[[Any], None] | None, on_event: Callable[[object], None]) -> Run[None]:
        request = replace(self.request, script=replace(self.request.script, text=text))
        if self.depth and self.goal.failure and self.goal.failure.stage is Stage.RUN:
            setup = functools.partial(_both, setup, judging_hooks(self.depth)[1])
        workers = self.workers or (own := Workers())
        place = (self.reuse and self.reuse.workers_for(request)) or workers
        try:
            return run_script(request, self._visit(), setup=setup, limits=self.limits, on_event=on_event, workers=place)
        except ToolError as error:
            if isinstance(error, ClusterLost) or (isinstance(workers, Workers) and workers.closed):
                raise
            raise _Refused from error
        finally:
            if not self.workers:
                own.close()

    def _visit(self) -> Callable[[Kernel], None] | None:
        failure = self.goal.failure
        if self.depth:
            return judging_hooks(self.depth)[0]
        if failure and not self.goal.printed and failure.stage in (Stage.LOWER, Stage.CODEGEN, Stage.NVCC):
            reusable = dict(self.known) if self.goal.is_failure(failure) else {}  # unless the text is a wrapper's
            return functools.partial(trial.compile_for, failure, reusable)
        return trial.lower_only if self.goal.printed or self.request.mode is Mode.PLAIN else None


class _Refused(ToolError):
    """A candidate cannot be run as the script was: it has lost the test or the function that was asked for."""


def _both(first: Callable[[Any], None] | None, second: Callable[[Any], None], session: object) -> None:
    for setup in filter(None, (first, second)):
        setup(session)


def _digest(event: object) -> dict[int, str]:
    return {event.index: event.digest} if isinstance(event, trial.Compiling) else {}
