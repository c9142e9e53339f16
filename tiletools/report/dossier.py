"""What is known about a script."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tiletools.bisect import find_moved_names
from tiletools.core.model.failure import Failure
from tiletools.core.model.request import Run
from tiletools.report.responsibility import responsibility_for

if TYPE_CHECKING:
    from tiletools.autodd import Reduction
    from tiletools.bisect import History, MovedName
    from tiletools.check import Column, Workaround
    from tiletools.core.model.need import Need
    from tiletools.fixes import CheckedFix


@dataclass(frozen=True)
class OnArch:
    """What the script does on one arch, or on a target that is no NVIDIA arch."""

    failure: Failure | None = None
    need: Need | None = None
    ran: bool = False  # every kernel was launched
    simulated: bool = False  # or simulated in full
    built: bool = True  # else a kernel's source was only generated

    @property
    def status(self) -> str:
        """The word in `--json`."""
        return "fails" if self.failure else "needs" if self.need else "ok"


@dataclass(frozen=True)
class Dossier:
    """`failure` is None if none was found. Any other part may be missing, with its reason in `gaps`."""

    own: Column  # for the arch that the report is about
    failure: Failure | None
    others: tuple[Column, ...] | None = None  # None until they are known
    workarounds: tuple[Workaround, ...] | None = None  # None if they were not looked for
    fixes: tuple[CheckedFix, ...] | None = None  # likewise
    history: History | None = None  # under other releases, if that was asked for
    reduction: Reduction | None = None
    reproduced: Failure | None = None  # as the reproducer has it
    conflict: str | None = None  # one concrete case of the reproducer's layout conflict
    files: Mapping[str, str] = field(default_factory=dict)  # for each part that was written, the name of its file
    gaps: Mapping[str, str] = field(default_factory=dict)
    interrupted: bool = False

    @property
    def run(self) -> Run[Any]:
        """The script's own."""
        return self.own.run

    @property
    def blame(self) -> str | None:
        """`author`, `compiler` or `unclear`; None if there is no failure."""
        return responsibility_for(self.failure).party if self.failure else None

    @property
    def moved(self) -> tuple[MovedName, ...]:
        """The new homes of the names that the script has not found."""
        return find_moved_names(self.failure) if self.failure else ()

    @property
    def columns(self) -> list[Column]:
        """All, from the oldest arch to the newest."""
        return sorted((self.own, *(self.others or ())), key=lambda each: each.arch)

    @property
    def archs(self) -> dict[str, OnArch]:
        """Each arch that was tried. A failure of plain Python before any kernel is no arch's."""
        found = {}
        for column in self.columns:
            failure = self.failure if column is self.own else column.failure
            for target in dict.fromkeys(each.target for each in column.cells if each.kernel or each.need):
                cells = [each for each in column.cells if each.target == target and not each.caught]
                elsewhere = any(
                    each.failure is failure for each in column.cells if each.target != target and each.kernel
                )
                ran = any(each.ran_on for each in cells) and all(each.ran_on or each.tuned for each in cells)
                is_simulated = [
                    each.status == "simulated" for each in cells if not (each.tuned and each.status == "compiled")
                ]
                simulated = bool(is_simulated) and all(is_simulated)
                built = not any(each.unbuilt and not each.tuned for each in cells)
                found[target] = OnArch(None if elsewhere else failure, column.need, ran, simulated, built)
        return found
