"""What the launches of one run share."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

import torch

from tiletools.core.devices.simulated.allowance import Allowance
from tiletools.core.devices.simulated.as_written import KEPT_INPUTS
from tiletools.core.devices.simulated.provenance import Suspicion
from tiletools.core.model.finding import Finding, SimulatedLaunch, Simulating
from tiletools.core.model.kernel import Kernel
from tiletools.core.simulator.number_types import Array
from tiletools.core.simulator.source_level.engine import Glimpse
from tiletools.core.simulator.source_level.execution import Aftermath, GlobalMemory

_KEPT_BYTES = 1 << 28  # of the results of one launch
_KEPT_LAUNCHES = 256


@dataclass
class Performance:
    """One distinct launch, as it can be done again without any work."""

    memories: dict[GlobalMemory, Aftermath]  # one for each storage
    cause: Callable[[int], Finding]  # of a taint
    is_real: bool
    is_trusted: bool  # its addresses and its branches are those of the script's own data
    as_written: Callable[[str], torch.Tensor | None]
    is_repeatable: bool  # it prints nothing, and follows no address
    halted: Finding | None = None
    caveat: str = ""  # why its values are those of the PTX, if nobody has asked for those
    digest: int = 0
    contents: dict[GlobalMemory, Array] = field(default_factory=dict)  # of those that it has written
    size: int = 0  # roughly, the bytes that all this keeps alive


@dataclass
class Ledger:
    """The `ptx` level has an allowance of its own, so that it takes nothing from the script's values."""

    simulating: Simulating
    on_glimpse: Callable[[Kernel, Glimpse], None]
    tensor_at: Callable[[int], tuple[torch.Tensor, int] | None]
    launches: list[SimulatedLaunch] = field(default_factory=list)
    findings: list[Finding | Suspicion] = field(default_factory=list)
    ptx_findings: list[Finding] = field(default_factory=list)
    _recent: OrderedDict[Hashable, Performance] = field(default_factory=OrderedDict)

    def __post_init__(self) -> None:
        budget = self.simulating.budget
        self.allowance, self.ptx_allowance = (
            Allowance(budget),
            Allowance(budget and min(budget, self.simulating.ptx_budget)),
        )

    def clear(self) -> None:
        """As if nothing had been launched."""
        for record in (self.launches, self.findings, self.ptx_findings, self._recent):
            record.clear()
        self.allowance.renew()
        self.ptx_allowance.renew()

    def recall(self, key: Hashable) -> Performance | None:
        """A recent launch with the same inputs."""
        if key in self._recent:
            self._recent.move_to_end(key)
        return self._recent.get(key)

    def remember(self, keys: Sequence[Hashable], done: Performance) -> None:
        """Keep a launch's results, unless they are large."""
        recent, afters = self._recent, done.memories
        written = [each for each, after in afters.items() if after.tiles and done.is_real]
        done.size = sum(each.data.size for each in written) + min(KEPT_INPUTS, sum(each.data.size for each in afters))
        done.size += sum(after.taints.size for after in afters.values() if after.taints is not None)
        if done.size > _KEPT_BYTES:
            return
        done.contents = {each: each.data.copy() for each in written}
        for each in afters:
            each.data = each.data[:0].copy()  # or the script's tensors would never be freed
        recent.update(dict.fromkeys(keys, done))
        while len(recent) > _KEPT_LAUNCHES or sum(each.size for each in recent.values()) > 2 * _KEPT_BYTES:
            recent.popitem(last=False)
