"""The judge of whole scripts that have to run. Each run has its own worker, and so its own CUDA context."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from tiletools.autodd.judging import trial
from tiletools.autodd.judging.goal import Goal
from tiletools.autodd.judging.oracle import Verdict
from tiletools.autodd.judging.running import hooks
from tiletools.autodd.judging.running.hooks import unless_refused
from tiletools.autodd.judging.running.opinion import Opinion
from tiletools.autodd.judging.running.samples import Sample, SampleLog
from tiletools.autodd.source import freeze
from tiletools.autodd.source.observe import Observation
from tiletools.core.capture.sanitizer import TOOLS, Sanitized, Tool, sanitize
from tiletools.core.model.failure import DEVICE_FAULT, Failure, Stage
from tiletools.core.model.finding import Fault
from tiletools.core.model.request import Mode, Request, Run
from tiletools.core.run import run_script
from tiletools.core.workers.runner import Limits, Runner
from tiletools.simulate import run_simulated

_SEEN_BY_WAITING = (DEVICE_FAULT, Fault.DEADLOCK.value, Fault.OUT_OF_BOUNDS.value, Fault.MISALIGNED.value)


@dataclass(frozen=True, eq=False)
class ScriptJudge:
    """Runs a whole script. It counts if it fails as the original did in one of `repeats` runs.

    With an `opinion` it must also pass with that, which a script that has lost its store or its reference does not.
    """

    request: Request
    goal: Goal
    limits: Limits
    workers: Runner
    repeats: int = 1
    opinion: Opinion | None = None
    needs_its_check: bool = False  # with the values of the simulated PTX, the script itself must fail

    @property
    def is_simulated(self) -> bool:
        """Then the failure of a run is its first finding."""
        return self.request.mode is Mode.SIMULATED

    def for_a_kernel(self) -> ScriptJudge:
        """The judge of programs that stand alone, and name their own target and pass configs."""
        script = replace(self.request.script, args=(), test=None)
        return replace(
            self, request=replace(self.request, script=script, calls=(), kernel=None, arch=None, pass_configs={})
        )

    def with_its_check(self, text: str) -> ScriptJudge:
        """The judge that keeps the check with which a script would notice the compiler's fault on a GPU."""
        is_compilers = self.goal.failure and self.goal.failure.blame == "compiler"
        return replace(self, needs_its_check=bool(is_compilers and self._fails_by_itself(text)))

    def _fails_by_itself(self, text: str) -> bool:
        """And not with the values of the source, as a check that has been broken would."""

        def fails(level: str) -> bool:
            request = replace(self._request(text), simulating=replace(self.request.simulating, level=level))
            return self._run(request, None).ending.failure is not None

        return fails("ptx") and not fails("source")

    def verdict(self, text: str) -> Verdict:
        with unless_refused():
            for _ in range(self.repeats):
                failure, tried = self._attempt(text)
                if failure and self.needs_its_check and not self._fails_by_itself(text):
                    break
                if failure and not (self.opinion and self.objection(text, self.opinion)):
                    met = failure if isinstance(failure, Failure) else None
                    return Verdict(True, failure=met, program=self._waiting(text))
                if failure or not tried:
                    break
        return Verdict(False)

    def observe(self, text: str) -> Observation:
        observation = Observation()
        self._run(self._request(text), trial.observed, on_event=observation.take)
        return observation

    def run(
        self, text: str, *, sampled: bool = False, reseeded: bool = False, echo: Callable[[str], None] | None = None
    ) -> tuple[Run[Any], SampleLog]:
        """One run of a text, and what was recorded of it."""
        seen, setup = SampleLog(), functools.partial(hooks.recorded, sampled=sampled, reseeded=reseeded)
        return self._run(self._request(text), setup, finish=hooks.ended, on_event=seen.take, on_output=echo), seen

    def failure_of(self, request: Request) -> Failure | None:
        """What goes wrong with any script, under this judge's sanitizer and in this judge's number of tries."""
        judge = replace(self, request=replace(request, mode=self.request.mode, locate=False))
        text, tool = request.script.text, self._tool

        def once() -> Failure | None:
            checked = judge._sanitized(text) if tool else Sanitized(judge.run(text)[0], ())
            return min(checked.findings, key=lambda each: not self.goal.is_failure(each), default=checked.run.failure)

        return next(filter(None, (once() for _ in range(self.repeats))), None)

    def objection(self, text: str, opinion: Opinion) -> str | None:
        """What is wrong, in any try, with a second opinion on a script."""
        for run in (self._run(opinion.applied_to(self._request(text)), None) for _ in range(self.repeats)):
            if run.failure or (self.goal.printed and self.goal.met_by(run)):
                return run.failure.summary if run.failure else self.goal.text
        return None

    @property
    def _tool(self) -> Tool | None:
        return next((tool for tool in TOOLS if self.goal.failure and self.goal.failure.name == tool), None)

    def _sanitized(self, text: str) -> Sanitized:
        assert self._tool
        return sanitize(self._request(text), self._tool, workers=self.workers)

    def _attempt(self, text: str) -> tuple[Failure | bool, bool]:
        """The failure if a run meets the goal, and whether another run might do better."""
        wanted = self.goal.failure
        if wanted and self._tool:
            checked = self._sanitized(text)
            same = (each for each in checked.findings if self.goal.is_failure(each) and each.kernel == wanted.kernel)
            return next(same, False), not checked.run.failure
        run = self.run(text)[0]
        met = self.goal.met_by(run)
        of_another = isinstance(met, Failure) and wanted is not None and met.kernel != wanted.kernel
        return not of_another and met, not run.failure

    def _waiting(self, text: str) -> str:
        """Here each launch is waited for. Plain Python sees a fault or a hang only if the script waits itself."""
        failure = self.goal.failure
        on_gpu = failure and failure.stage is Stage.RUN and (failure.arch or "").startswith("sm_")
        if not (failure and on_gpu and (failure.name in _SEEN_BY_WAITING or failure.type == "timeout")):
            return text
        wait = "import torch\n" * ("import torch\n" not in text) + "torch.cuda.synchronize()\n"
        return text if text.endswith(wait) else text + wait

    def _request(self, text: str) -> Request:
        return replace(self.request, script=replace(self.request.script, text=text))

    def _run(self, request: Request, setup: Callable[..., None] | None, **hooks: Any) -> Run[Any]:
        hooks |= {"setup": setup, "limits": self.limits, "workers": self.workers}
        if not self.is_simulated:
            return run_script(request, **hooks)
        done = run_simulated(request, **hooks)
        found = (each.as_failure() for each in done.simulation.findings)
        chosen = self.goal.failure and self.goal.failure.kernel
        return replace(done.run, failure=next((each for each in found if each.kernel == chosen), done.failure))


@dataclass(frozen=True)
class Observed:
    """How a script fails when it runs. It has no `hits` if it does not."""

    run: Run[Any]
    record: SampleLog
    judge: ScriptJudge
    hits: int
    runs: int

    def samples(self) -> list[Sample]:
        """Of the kernels that can stand alone, the latest first."""
        if freeze.has_markers(self.run.request.script.text):
            return []
        return [each for each in reversed(self.record.samples) if each.alone and each.launch.kernel_index >= 0]
