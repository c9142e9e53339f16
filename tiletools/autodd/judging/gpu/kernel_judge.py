"""The judge of a kernel alone on a GPU."""

from __future__ import annotations

import ast
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from tiletools.autodd.judging.gpu.experiment import Evidence, Experiment
from tiletools.autodd.judging.oracle import Verdict
from tiletools.autodd.judging.running.hooks import with_kernel_of
from tiletools.autodd.judging.running.script_judge import ScriptJudge
from tiletools.autodd.source.observe import Observation
from tiletools.core.model.failure import Failure, Stage
from tiletools.core.model.syntax import parse_python

if TYPE_CHECKING:
    from tiletools.core.capture.session import Session

MISMATCH = Failure(Stage.RUN, "mismatch", "AssertionError", "Tensor-likes are not close!")
_SPARE_SECONDS = 4


@dataclass(frozen=True, eq=False)
class KernelJudge:
    """The candidate is a kernel alone, and its harness is written anew each time.

    A wrong result is judged by the experiment. Any other failure is judged by `script`, on the kernel with its harness.
    """

    experiment: Experiment
    script: ScriptJudge
    known: Mapping[str, Verdict] = field(default_factory=dict)

    @classmethod
    def calibrated(cls, experiment: Experiment, script: ScriptJudge, text: str) -> KernelJudge | None:
        """The judge that holds candidates to what this text shows; None if it does not show the failure."""
        judge, started = cls(experiment, script), time.monotonic()
        first = judge._finding(text)
        if first is None or not (verdict := judge._verdict(first)).holds:
            return None
        if experiment.opinion:
            experiment = replace(experiment, launches=3 if first.rate == 1 else int(4 / first.rate))
        # A mangled kernel can keep ptxas busy for a minute, and the search waits for the slowest.
        seconds = 1.5 * (time.monotonic() - started) + _SPARE_SECONDS
        limits = replace(script.limits, seconds=min(seconds, script.limits.seconds or seconds))
        return cls(replace(experiment, first=first, limits=limits), replace(script, limits=limits), {text: verdict})

    def verdict(self, text: str) -> Verdict:
        if text in self.known:
            return self.known[text]
        finding = self._finding(text)
        return self._verdict(finding) if finding else Verdict(False)

    def observe(self, text: str) -> Observation:
        return Observation()  # constants are folded in already

    def _finding(self, text: str) -> Evidence | None:
        first = self.experiment.first
        poisons = self.experiment.opinion and (first is None or first.poisoned)
        experiment, extra = self.experiment, _poisoned(text) if poisons else ""

        def carry_out(session: Session) -> Evidence | None:
            from tiletools.autodd.judging.gpu import bench  # it imports torch

            return bench.carry_out(experiment, text, session)

        return with_kernel_of(text, carry_out, experiment.request, experiment.limits, self.script.workers, extra)

    def _verdict(self, finding: Evidence) -> Verdict:
        if self.experiment.opinion:
            return Verdict(True, failure=replace(MISMATCH, message=finding.message), program=finding.program)
        # With harmless indices the kernel must be well, or the reduction has made a new fault.
        verdict = self.script.verdict(finding.program)
        if verdict.holds and finding.harmless and replace(self.script, repeats=1).verdict(finding.harmless).holds:
            return Verdict(False)
        return verdict


def _poisoned(text: str) -> str:
    """The kernel once more, with each buffer filled with NaN, or with an odd number, where it is allocated."""
    tree = parse_python(text)
    for node in ast.walk(tree):
        body = getattr(node, "body", None)
        for at, statement in reversed(list(enumerate(body))) if isinstance(body, list) else ():
            match statement:
                case ast.Assign(targets=[ast.Name(id=name)], value=ast.Call(func=ast.Attribute(attr=kind))):
                    if kind in ("alloc_shared", "alloc_fragment", "alloc_local"):
                        fill = f"T.fill({name}, float('nan') if 'float' in str({name}.dtype) else 85)"
                        node.body.insert(at + 1, parse_python(fill).body[0])  # type: ignore[attr-defined]
    return f"{ast.unparse(tree)}\n"
