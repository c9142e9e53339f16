"""What to run (`Request`), and what came of it (`Run`)."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from tiletools.core.errors import NoKernels, ToolError
from tiletools.core.model.arch import Arch
from tiletools.core.model.failure import Failure
from tiletools.core.model.finding import Simulating, Simulation
from tiletools.core.model.kernel import Kernel, Launch
from tiletools.core.model.need import Need
from tiletools.core.model.position import Position, shown_path
from tiletools.core.model.script import Script

T = TypeVar("T", covariant=True)

DEFAULT_CONFIGS = 16


class Mode(enum.Enum):
    """The device that a script finds."""

    DRY = "dry"  # a virtual GPU; launches are skipped
    SIMULATED = "simulated"  # a virtual GPU; launches run on the CPU
    PLAIN = "plain"  # no GPU, as under plain Python on a laptop
    REAL = "real"  # the GPU that is present


@dataclass(frozen=True)
class Launching:
    """How a run in `Mode.REAL` builds and launches its kernels. A simulated one heeds `seeded` and `recorded`."""

    seconds: float = 20.0  # a launch that takes longer has hung
    quick: bool = False  # build with NVRTC, once the fork server has called `store.prepare_quick_builds`
    seeded: bool = False  # when the script is over, launch with seeded inputs each kernel that it did not launch
    recorded: tuple[Launch, ...] = ()  # the sizes, scalars and index tensors for those, by the kernel's name
    skipped_passes: frozenset[str] = frozenset()
    sanitizer: str | None = None  # the tool that `sanitize` runs; the machine code then carries the user's lines


@dataclass(frozen=True)
class Request:
    """One run of a script."""

    script: Script
    arch: Arch | None = None  # replaces the script's own
    mode: Mode = Mode.DRY
    calls: tuple[str, ...] = ()  # expressions that give the kernels, in place of the script's main block
    kernel: str | None = None  # the name of the only kernel to visit, or of the function that makes it
    pass_configs: Mapping[str, Any] = field(default_factory=dict)  # laid over each kernel's own
    configs: int | None = DEFAULT_CONFIGS  # how many autotuner configs that compile are enough; None for all
    keep_going: bool = False  # let the script go on, unaware, after a visit has failed
    locate: bool = True  # search for the line of a failure that the compiler gives none for
    movable: bool = True  # with no arch named, a dry run moves to one that has the features which the script uses
    strict: bool = True  # a kernel that uses a feature which its arch lacks fails, even if its visit does not
    sources: Mapping[str, str] = field(default_factory=dict)  # texts that replace other modules' files, by path
    launching: Launching = Launching()
    simulating: Simulating = field(default_factory=Simulating)
    placeholders: bool = True  # on a virtual GPU, the import of a package that is not installed gives one
    allow_writes: bool = False  # the script changes files for real; else its writes go to private copies
    write_test_report: bool = True  # what the user asks pytest for, as with --junitxml, is written for real


@dataclass(frozen=True)
class Visited(Generic[T]):
    """A kernel, and the value or the failure of its visit."""

    kernel: Kernel
    value: T | None = None
    failure: Failure | None = None


@dataclass(frozen=True)
class Imported:
    """The event for a module of the user's that the script imports."""

    name: str
    path: str


@dataclass(frozen=True)
class OnDevice:
    """The event, in a sanitized run, for a kernel's first launch that begins, and for its first that ends well."""

    kernel_index: int
    functions: tuple[str, ...]  # the names of its device functions
    finished: bool


@dataclass(frozen=True)
class Stop:
    """A statement that a dry run could not run, for a reason of its own, which is no failure of the script's."""

    position: Position | None
    reason: str
    message: str
    resumed: bool = False  # the script went on after it


@dataclass(frozen=True)
class Ending:
    """What a worker knows when the script is over."""

    failure: Failure | None = None
    stop: Stop | None = None  # where the script ended early, or else where a kernel was lost
    placeholders: tuple[str, ...] = ()  # packages that are not installed
    passed_over: tuple[Position, ...] = ()  # the script's checks that met unreal values
    skipped: tuple[Stop, ...] = ()  # other statements that were left out: the first for each reason
    uncalled: tuple[str, ...] = ()  # kernels that the file defines and that need arguments, as signatures
    others: tuple[str, ...] = ()  # the names of the kernels that `Request.kernel` left out
    configs_left_out: int = 0
    modules: Mapping[str, str] = field(default_factory=dict)  # the paths of the user's imported modules, by name
    arch: str | None = None  # the virtual GPU's
    error_text: str = ""  # the exceptions in which the script wrapped its failure, as Python prints them
    kept_writes: tuple[str, ...] = ()  # the user's files that the script would have written or removed
    has_test_report: bool = False  # the user has asked pytest for a report
    simulation: Simulation | None = None
    value: Any = None  # what `finish` returned


@dataclass(frozen=True)
class Run(Generic[T]):
    """A run of a script: its distinct kernels in order, and how it ended."""

    request: Request
    kernels: tuple[Visited[T], ...]
    launches: tuple[Launch, ...]  # those that differ in more than their tensors' contents
    failure: Failure | None  # what ended the script; with `keep_going`, the first failure
    failures: tuple[Failure, ...]  # of every kernel and autotuner config, also those that the script caught
    ending: Ending
    output: str
    seconds: float
    moved_for: Need | None = None  # why `request.arch` is set, though nobody named an arch

    def require_kernels(self) -> None:
        """Raise a `ToolError` that says why, if there is neither a kernel nor a failure."""
        if self.kernels or self.failure:
            return
        name, ending = shown_path(self.request.script.path), self.ending
        if ending.others and not any(each.startswith(f"{self.request.kernel}(") for each in ending.uncalled):
            lost = f"; the dry run lost one at {ending.stop.position}: {ending.stop.reason}" if ending.stop else ""
            others = ", ".join(ending.others)
            raise NoKernels(f"{name} has no kernel named {self.request.kernel!r}; it has {others}{lost}")
        if stop := ending.stop:
            place = f" at {stop.position}" if stop.position else ""
            raise ToolError(f"the dry run stopped{place} before any kernel: {stop.reason} ({stop.message})")
        if ending.uncalled:
            raise ToolError(
                f"{name} compiles no kernel, and those that it defines need arguments; "
                f"give them with --call, as in --call '{ending.uncalled[0]}'"
            )
        raise NoKernels(
            f"{name} compiles no TileLang kernel; if it defines one, name it with --call 'make_kernel(...)'"
        )
