"""Says whose fault the findings of the `ptx` level are."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tiletools.core.compatibility.nodes import PrimFunc
from tiletools.core.devices.simulated.attribution import attributed
from tiletools.core.devices.simulated.culprit_pass import (
    Culprit,
    find_barriers_of_pass,
    find_pass,
    pipelining_pass,
    placer_of_barriers,
)
from tiletools.core.model.finding import NO_SOURCE_LEVEL, Fault, Finding
from tiletools.core.model.kernel import Kernel, Launch

_OF_SYNCHRONISATION = (Fault.RACE, Fault.DEADLOCK, Fault.UNINITIALISED)
_NOT_IN_THE_IR = (Fault.RACE, Fault.DEADLOCK, Fault.MISALIGNED)


@dataclass(frozen=True)
class PtxBlame:
    """For one launch whose source level has found nothing. The two functions are those of `find_pass`."""

    kernel: Kernel
    launch: Launch
    synchronises_by_hand: bool
    has_source_level: bool
    is_right: Callable[[PrimFunc], bool | None] | None  # None if the launch has no real values
    is_right_without: Callable[[Sequence[str]], bool | None]

    def of(self, findings: Sequence[Finding], *, seeks_pass: bool) -> list[Finding]:
        """The findings with their blame, the root cause first. They stay the author's unless more is known."""
        kernel = self.kernel
        found = [attributed(replace(each, position=each.position or kernel.position), kernel) for each in findings]
        found.sort(key=lambda each: list(Fault).index(each.kind))
        is_crooked = any(each.offset % 16 for each in self.launch.arguments)
        if not found or (is_crooked and found[0].kind is Fault.MISALIGNED):
            return found
        first, is_of_order = found[0], found[0].kind in _OF_SYNCHRONISATION
        if is_of_order and (self.synchronises_by_hand or kernel.pass_configs.get("tl.disable_thread_storage_sync")):
            culprit = find_barriers_of_pass(kernel, self.is_right_without)
            return self._the_compilers(found, culprit) if culprit else found
        if not self.has_source_level:
            culprit = pipelining_pass(kernel) if first.kind is Fault.MISMATCH else None
            culprit = find_barriers_of_pass(kernel, self.is_right_without) if is_of_order else culprit
            presumed = [replace(first, message=f"{first.message}\n{NO_SOURCE_LEVEL}"), *found[1:]]
            return self._the_compilers(found, culprit) if culprit else presumed
        if not seeks_pass:
            return [replace(each, blame="compiler") for each in found]
        is_right = None if first.kind in _NOT_IN_THE_IR else self.is_right
        culprit = find_pass(kernel, is_right or (lambda func: None), self.is_right_without)
        return self._the_compilers(found, culprit if culprit.name else placer_of_barriers(first) or culprit)

    def _the_compilers(self, findings: Sequence[Finding], culprit: Culprit) -> list[Finding]:
        first, *others = (replace(each, blame="compiler", pass_name=culprit.name) for each in findings)
        if first.kind is Fault.MISMATCH and (loop := culprit.loop_in(self.kernel)):
            first = replace(first, position=loop, other=first.position if self.has_source_level else None)
        return [replace(first, message=f"{first.message}\n{culprit.evidence}"), *others]
