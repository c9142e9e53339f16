"""What `check` finds: one cell for each kernel on each arch."""

from __future__ import annotations

import collections
import enum
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tiletools.check.replay import Replay
from tiletools.core.compiler.arch_limits import Footprint
from tiletools.core.compiler.kernel_warnings import KernelWarning
from tiletools.core.model.arch import Arch
from tiletools.core.model.failure import Failure
from tiletools.core.model.finding import Finding
from tiletools.core.model.kernel import Call, Kernel
from tiletools.core.model.need import Need
from tiletools.core.model.request import Run

if TYPE_CHECKING:
    from tiletools.simulate import SimulatedScript

Key = tuple[str | None, str, int]


class Status(str, enum.Enum):
    """How far a kernel got."""

    RAN = "ran"
    SIMULATED = "simulated"
    COMPILED = "compiled"
    NEEDS = "needs"
    FAILED = "failed"


@dataclass(frozen=True)
class Cell:
    """One kernel on one arch. A failure of the script that is no kernel's has a cell without one."""

    kernel: str | None
    arch: Arch
    status: Status
    call: Call | None = None
    failure: Failure | None = None  # of a kernel that was launched: a wrong result, or the first of `findings`
    caught: bool = False  # the script or its autotuner goes on after that failure
    need: Need | None = None
    warnings: tuple[KernelWarning, ...] = ()
    resources: tuple[Footprint, ...] = ()
    other_target: str | None = None  # what it is compiled for, if that is not CUDA C++ for `arch`
    unbuilt: str | None = None  # why its source was only generated
    seconds: float = 0.0  # that its compilation took
    ran_on: str | None = None  # the device that it was launched on, also if that failed
    through_ptx: bool = False
    seeded: bool = False  # the script does not launch it, so it got seeded inputs
    checks_passed: bool | None = None  # the script's own; None if it has none, or did not get to their end
    sanitized: bool = False
    findings: tuple[Failure, ...] = ()  # the simulator's, or the sanitizer's
    unsimulated: str | None = None  # why the simulator has not got through it

    @property
    def target(self) -> str:
        """The name of its column."""
        return self.other_target or self.arch.name

    @property
    def tuned(self) -> bool:
        """Whether the kernel is one config of an autotuner."""
        return self.call is not None and self.call.config is not None

    @property
    def of_script(self) -> bool:
        """Whether the cell stands for a failure that came before any `Kernel`."""
        return self.failure is not None and self.failure.kernel_index is None

    def as_json(self) -> dict[str, Any]:
        """An item of `results`."""
        is_searched = self.sanitized or self.status is Status.SIMULATED
        figures = ("registers", "shared_bytes", "threads", "tensor_memory_columns")
        return {
            "kernel": self.kernel,
            "arch": self.target,
            "status": self.status.value,
            "ran_on": self.ran_on,
            "failure": self.failure and self.failure.as_json(),
            "caught": self.caught,
            "needs": self.need and self.need.as_json(),
            "warnings": [each.as_json() for each in self.warnings],
            "unbuilt": self.unbuilt,
            "call": self.call and str(self.call),
            "through_ptx": self.through_ptx,
            "seeded": self.seeded,
            "checks_passed": self.checks_passed,
            "findings": [each.as_json() for each in self.findings] if is_searched else None,
            "reason": self.unsimulated,
            **{name: self.most(name) for name in figures},
        }

    def most(self, figure: str) -> int | None:
        """The largest value of a field of `Footprint` among the kernel's device functions."""
        return max((getattr(each, figure) for each in self.resources), default=None)


@dataclass(frozen=True)
class Column:
    """A script on one arch."""

    arch: Arch
    cells: tuple[Cell, ...]
    run: Run[Any]  # the one that the verdict is from: real, simulated or dry
    need: Need | None = None  # why the script is not for this arch, which nobody has named
    replay: Replay = field(default_factory=Replay)  # makes another dry run fail as this one does
    simulated: SimulatedScript | None = None
    is_clean: bool = False  # the simulator has got through all of it, and found nothing
    seen_on: str | None = None  # the GPU on which the script has failed too, where the failure is a finding
    disagreement: str | None = None  # between the GPU and the simulator, in a sentence

    @property
    def failure(self) -> Failure | None:
        """The first failure that the script cannot live with. Of the simulator's findings it is the root cause."""
        failures = [cell.failure for cell in self.cells if cell.failure and not cell.caught]
        root = self.simulated and self.simulated.failure
        return root if root in failures and failures[0].blame else next(iter(failures), None)

    @property
    def finding(self) -> Finding | None:
        """The same, if the simulator has found it."""
        findings = self.simulated.simulation.findings if self.simulated else ()
        return next((each for each in findings if each.as_failure() == self.failure), None)

    @property
    def ran(self) -> bool:
        """Whether kernels were launched on a GPU."""
        return any(cell.ran_on for cell in self.cells)


def keys_of(items: Iterable[Cell | Kernel]) -> list[Key]:
    """What tells a kernel from the others of its run, and finds it again in a run for another arch or on a GPU."""
    counts: collections.Counter[tuple[str | None, str]] = collections.Counter()
    keys = []
    for item in items:
        key = (item.kernel if isinstance(item, Cell) else item.name, str(item.call))
        keys.append((*key, counts[key]))
        counts[key] += 1
    return keys


def script_cells(arch: Arch, run: Run[object]) -> list[Cell]:
    """A cell for a run's failure, if that is no compiled kernel's: one of the frontend, or of the other code."""
    failure = run.failure
    return (
        [Cell(failure.kernel, arch, Status.FAILED, failure=failure)] if failure and failure.kernel_index is None else []
    )


def by_target(columns: Sequence[Column]) -> dict[str, list[Cell]]:
    """The cells as they are shown. A kernel that is not CUDA C++ stands once, under its own target."""
    targets: dict[str, list[Cell]] = {cell.target: [] for column in columns for cell in column.cells}
    for cell in (cell for column in columns for cell in column.cells if not cell.other_target):
        targets[cell.target].append(cell)
    others: dict[tuple[str, Key], Cell] = {}
    for column in sorted(columns, key=lambda each: (not each.ran, not each.simulated)):
        for key, cell in zip(keys_of(column.cells), column.cells, strict=True):
            if cell.other_target:
                others.setdefault((cell.target, key), cell)
    for cell in others.values():
        targets[cell.target].append(cell)
    return targets


def warnings_of(columns: Sequence[Column]) -> dict[KernelWarning, list[str]]:
    """Each warning once, with the archs that have it. Those of configs that the autotuner drops are left out."""
    found: dict[KernelWarning, dict[str, None]] = {}
    for cell in (cell for column in columns for cell in column.cells if not cell.caught):
        for warning in cell.warnings:
            found.setdefault(warning, {})[cell.target] = None
    return {warning: list(archs) for warning, archs in found.items()}
