"""The judge of a kernel alone, whose harness is written anew for each candidate."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tiletools.autodd.judging.by_simulator.charge import Charge, Exhibit
from tiletools.autodd.judging.oracle import Verdict
from tiletools.autodd.judging.running.hooks import with_kernel_of
from tiletools.autodd.judging.running.script_judge import ScriptJudge
from tiletools.autodd.source.observe import Observation

if TYPE_CHECKING:
    from tiletools.core.capture.session import Session


@dataclass(frozen=True, eq=False)
class SimulatedJudge:
    """A candidate counts if it has a finding of the same kind, blame and buffer. `script` says how it runs."""

    charge: Charge
    script: ScriptJudge
    start: str = ""  # the text that has the charge's first exhibit

    def calibrated(self, text: str) -> SimulatedJudge | None:
        """The judge that holds candidates to what this text shows; None if it does not show the fault."""
        first = replace(self, charge=replace(self.charge, first=None))._exhibit(text)
        return replace(self, charge=replace(self.charge, first=first), start=text) if first else None

    def verdict(self, text: str) -> Verdict:
        exhibit = self.charge.first if text == self.start else self._exhibit(text)
        return Verdict(True, failure=self.charge.failure, program=exhibit.program) if exhibit else Verdict(False)

    def observe(self, text: str) -> Observation:
        return Observation()  # constants are folded in already

    def _exhibit(self, text: str) -> Exhibit | None:
        charge = self.charge

        def hear(session: Session) -> Exhibit | None:
            from tiletools.autodd.judging.by_simulator import hearing  # it imports torch

            return hearing.hear(charge, text, session)

        return with_kernel_of(text, hear, self.script.request, self.script.limits, self.script.workers)
