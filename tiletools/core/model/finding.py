"""What the simulator is asked (`Simulating`), what it did (`SimulatedLaunch`), and what it found (`Finding`)."""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass, field, replace
from typing import Literal

from tiletools.core.model.failure import Failure, Stage
from tiletools.core.model.position import Position

DEFAULT_BUDGET = 10.0
LEVELS = ("source", "ptx", "both")
# The last lines of findings whose blame is only presumed
PRESUMED = "so a fault of the compiler is not ruled out"
NO_SOURCE_LEVEL = f"the source level cannot run this kernel, {PRESUMED}"
ANOTHER_ORDER = f"the source level gives other values, perhaps only by the order of its atomics, {PRESUMED}"


class Fault(str, enum.Enum):
    """The kinds of finding. One that stands earlier may be the cause of one that stands later."""

    OUT_OF_BOUNDS = "out_of_bounds"
    MISALIGNED = "misaligned"
    RACE = "race"
    UNINITIALISED = "uninitialised"
    DEADLOCK = "deadlock"
    ASSERTION = "assertion"
    NOT_FINITE = "not_finite"
    MISMATCH = "mismatch"


# What a script most often prints on a GPU, so that `--err-msg` finds the fault by the words that its user has seen
_ON_A_GPU = dict.fromkeys(Fault, "AssertionError: Tensor-likes are not close!\nMismatched elements")
_ON_A_GPU |= {
    Fault.OUT_OF_BOUNDS: "CUDA error: an illegal memory access was encountered",
    Fault.MISALIGNED: "CUDA error: misaligned address",
    Fault.ASSERTION: "CUDA error: device-side assert triggered",
    Fault.DEADLOCK: "",
}


@dataclass(frozen=True)
class Finding:
    """Something that a launch did wrong."""

    kind: Fault
    message: str  # its first line stands alone
    position: Position | None
    other: Position | None = None  # the second party of a race, the allocation, or the comparison that failed
    kernel: str | None = None
    arch: str | None = None
    blame: Literal["author", "compiler"] = "author"
    pass_name: str | None = None  # or `frontend`
    kernel_index: int | None = None
    buffer: str = ""  # the one that it is about, if that is the user's
    changes_values: bool = False  # a race has made the PTX's results differ from the source's

    def as_failure(self) -> Failure:
        """The finding as the `failure` of a command."""
        kind: Literal["mismatch", "exception"] = "mismatch" if self.kind is Fault.MISMATCH else "exception"
        facts = Failure(Stage.RUN, kind, self.kind.value, self.message, origin=self.buffer, detail=_ON_A_GPU[self.kind])
        whose = {key: getattr(self, key) for key in ("pass_name", "kernel", "kernel_index", "arch", "blame")}
        return replace(facts, **whose).at(self.position)

    def as_json(self) -> dict[str, object]:
        """One of the `findings` of `--json`."""
        return {
            "kind": self.kind.value,
            "blame": self.blame,
            "pass": self.pass_name,
            "kernel": self.kernel,
            "arch": self.arch,
            "file": self.position and self.position.file,
            "line": self.position and self.position.line,
            "other_file": self.other and self.other.file,
            "other_line": self.other and self.other.line,
            "message": self.message,
        }


@dataclass(frozen=True)
class SimulatedLaunch:
    """How far the simulation of one distinct launch went."""

    kernel: str
    arch: str
    blocks: int
    blocks_run: int
    seconds: float
    reason: str | None = None  # why it is incomplete
    position: Position | None = None  # the line of that reason
    sampled: bool = False  # the budget is that reason
    level: str = "source"
    is_covered: bool = False  # the other level has done what this could not
    kernel_index: int = -1
    has_clipped: bool = False  # it reaches past the end of a buffer, where TileLang guards it

    @property
    def gap(self) -> str | None:
        """Why it is incomplete, with the line; None if nothing is missing."""
        reason = None if self.is_covered else self.reason
        return reason and (f"{self.position}: {reason}" if self.position else reason)

    def as_json(self) -> dict[str, object]:
        """One of the `launches` of `--json`."""
        facts = {key: getattr(self, key) for key in ("kernel", "arch", "level", "blocks", "blocks_run")}
        reason = self.reason and (f"{self.position}: {self.reason}" if self.position else self.reason)
        return {**facts, "complete": not self.reason, "reason": reason, "seconds": round(self.seconds, 4)}


@dataclass(frozen=True)
class Watchpoint:
    """A line at which the user wants to see a block's buffers."""

    position: Position
    buffer: str | None = None
    pauses: bool = False  # in pdb


@dataclass(frozen=True)
class Simulating:
    """How a run in `Mode.SIMULATED` treats its launches."""

    budget: float | None = DEFAULT_BUDGET  # for one launch, in billions of steps; None for no limit
    watchpoints: tuple[Watchpoint, ...] = ()
    block: tuple[int, int, int] = (0, 0, 0)  # the one that they watch
    level: str = "source"  # with `ptx` the script gets the values of that level, and with `both` those of the source
    jobs: int = 1  # the cores over which the `ptx` level spreads a launch's blocks
    ptx_budget: float = math.inf  # a lower one for that level
    is_hasty: bool = False  # no pass is sought, and TileLang's host code sees only a launch that looks wrong


@dataclass(frozen=True)
class LaunchProgress:
    """The event for the blocks that a launch has got through."""

    kernel: str
    level: str
    blocks_run: int
    blocks: int


@dataclass(frozen=True)
class ErrorMap:
    """Where a tensor is wrong, as the share of wrong elements in each cell of a picture."""

    title: str
    shares: tuple[tuple[float, ...], ...] = field(repr=False)
    axes: tuple[str, str]  # the names of the rows and of the columns
    sizes: tuple[int, int]  # in elements
    tile: tuple[int, int]  # 0 where it is not known


@dataclass(frozen=True)
class Simulation:
    """All that the simulator knows of a run."""

    launches: tuple[SimulatedLaunch, ...] = ()
    findings: tuple[Finding, ...] = ()  # the root cause first
    checks_passed: bool | None = None  # the script's own comparisons
    gaps: tuple[str, ...] = ()  # what else of the script was not run or not checked
    is_past_budget: bool = False  # a launch or an op of PyTorch's was
    error_map: ErrorMap | None = None  # of the first comparison that failed
    unchecked: tuple[Finding, ...] = ()  # doubtful elements that a passing check has left out
    missed: tuple[Watchpoint, ...] = ()  # those that no launch came to

    @property
    def verdict(self) -> Literal["clean", "faulty", "incomplete"]:
        """`clean` only if something was simulated, and nothing was left out."""
        if self.findings:
            return "faulty"
        whole = self.launches and not self.gaps and not any(each.gap for each in self.launches)
        return "clean" if whole else "incomplete"
