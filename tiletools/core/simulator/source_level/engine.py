"""The state of one pass through a launch: its work, its findings, and what it has been asked."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field

from tiletools.core.model.finding import Fault, Finding, Watchpoint
from tiletools.core.model.position import Position
from tiletools.core.simulator.metering import Meter
from tiletools.core.simulator.number_types import Array
from tiletools.core.simulator.source_level.allocations import Allocation
from tiletools.core.simulator.source_level.taints import Taints


@dataclass(eq=False)
class CodeSite:
    """A statement of the kernel."""

    index: int
    position: Position | None
    is_atomic: bool = False
    keeps_otherwise: bool = False  # it stores a choice between the element itself and a value that does not use it


@dataclass(frozen=True)
class Glimpse:
    """What one block holds after a line has run."""

    watchpoint: Watchpoint
    block: tuple[int, ...]
    loops: Mapping[str, int]  # the iteration of each serial loop round the line
    used: tuple[str, ...]  # the buffers of that line
    arrays: Mapping[str, Array]  # the buffers and the variables, masked where they were never written


@dataclass(frozen=True)
class LaunchSetting:
    """What a launch needs from the device that it runs on."""

    guarded: bool = True  # TileLang guards the accesses to global tensors
    on_glimpse: Callable[[Glimpse], None] = lambda glimpse: None
    is_for_cpu: bool = False  # a block is one thread
    is_silent: bool = False  # it prints nothing


@dataclass(kw_only=True)
class Engine(Meter):
    """One pass. A second one, from the same inputs, traces what the first only learnt of too late."""

    setting: LaunchSetting
    sites: list[CodeSite]
    memory_at: Callable[[int], tuple[Allocation, int] | None]  # for an address: the tensor's memory, and the byte
    is_replay: bool = False  # it prints nothing
    traces_non_finite: bool = False
    one_by_one: bool = False  # blocks that do not share a cluster do not run together
    orders_by_hand: bool = False  # blocks may use atomics to wait for each other
    taints: Taints = field(default_factory=Taints)
    findings: dict[Hashable, Finding] = field(default_factory=dict)
    doubt: tuple[str, Position | None] | None = None  # why its values may not be those of a GPU
    site: CodeSite | None = None  # the latest
    has_printed: bool = False
    has_clipped: bool = False  # a guard has kept a lane inside a buffer
    epoch: tuple[int, int] = (1, 1)  # the numbers of the blocks that run with no order between them
    iterations: int = 1  # how many numbers the iterations of parallel loops have taken

    def report(self, kind: Fault, site: CodeSite, describe: Callable[[], str]) -> None:
        """Note a finding, once for each statement."""
        if (kind, site) not in self.findings:
            self.findings[kind, site] = Finding(kind, describe(), site.position)

    def distrust(self, reason: str, site: CodeSite) -> None:
        """Make the launch incomplete, and go on."""
        self.doubt = self.doubt or (reason, site.position)

    def next_epoch(self, blocks: int) -> None:
        """All that blocks have done so far happens before all that they do from now on."""
        self.epoch = self.epoch[1], self.epoch[1] + blocks
