"""The device of a dry run."""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.extras import assume_extras
from tiletools.core.compatibility.imports import intercept_imports
from tiletools.core.compiler.lowering import lowered_once
from tiletools.core.compiler.targets import steer_targets
from tiletools.core.devices.dry.comparisons import install_comparisons
from tiletools.core.devices.dry.condition_probes import probe_conditions
from tiletools.core.devices.dry.cuda_graphs import install_graphs
from tiletools.core.devices.dry.dependence import depends_on_unreal
from tiletools.core.devices.dry.error_causes import UnrealSizes
from tiletools.core.devices.dry.instructions import user_sites
from tiletools.core.devices.dry.launcher import SkippingLauncher
from tiletools.core.devices.dry.ops import SkippingOps
from tiletools.core.devices.dry.packages import MissingPackages
from tiletools.core.devices.dry.placeholder import Lack
from tiletools.core.devices.dry.reading import UnrealReading
from tiletools.core.devices.dry.reads import Reads
from tiletools.core.devices.dry.recovery import Recovery
from tiletools.core.devices.dry.references import install_references
from tiletools.core.devices.dry.saved import install_saving
from tiletools.core.devices.dry.slow_imports import plain_helpers
from tiletools.core.devices.dry.timing import install_timing
from tiletools.core.devices.dry.try_wrapping import guard_statements
from tiletools.core.devices.interface import Adapter, Device, DeviceHost
from tiletools.core.devices.launches import has_a_zero
from tiletools.core.devices.stand_in import StandIn
from tiletools.core.devices.torch_cuda.takeover import install_torch_cuda, load_device_queries
from tiletools.core.model.failure import Failed
from tiletools.core.model.kernel import Kernel
from tiletools.core.model.request import Ending


def warm_up() -> None:
    """Do once, before any fork, what each dry run would otherwise do again. It changes nothing."""
    load_device_queries()
    ties.do_bench_impl.resolve()
    ties.device_constructors()
    with (reading := UnrealReading(Reads())), SkippingOps(reading, Reads()):
        torch.zeros(1, device="cuda").add(1)


class DryDevice(Device):
    """One GPU of the host's arch, on which tensors can be made and nothing is launched."""

    builds = False

    def __init__(self, host: DeviceHost) -> None:
        super().__init__(host)
        self._reads = Reads()
        self._lacks: list[Lack] = []
        self._recovery = Recovery(self._reads, self._lacks, host.excusable)
        self._missing = MissingPackages(self._lacks, self._reads)

    def install(self) -> None:
        reads = self._reads
        install_torch_cuda(self.host.arch, *self._torch_modes(), reads.note)
        install_timing(reads, self._lacks)
        install_graphs()
        install_references(reads, self._lacks)
        install_comparisons(reads)
        install_saving(reads)
        intercept_imports(
            plain_helpers, self._missing.placeholder if self.host.request.placeholders else lambda *_: None
        )
        self._recovery.install()
        assume_extras()
        steer_targets(self.host.arch, self.host.request.arch)

    def prepare(self, tree: ast.Module) -> ast.Module:
        """Change it in place, so that it goes on after what fails only in a dry run."""
        probe_conditions(tree)
        guard_statements(tree)
        return tree

    def admit(self, kernel: Kernel) -> None:
        """Raise if the kernel fails with a zero from an unreal tensor, or in a doubtful branch."""
        if self._in_doubt() or (self._may_use_unreal_sizes() and has_a_zero(kernel)):
            with self.host.as_script():
                try:
                    lowered_once(kernel)
                except Failed as failed:
                    cause = "if a GPU takes this branch" if self._in_doubt() else "with a size of 0"
                    raise UnrealSizes(f"{cause}, {failed.failure.summary}") from None

    def adapter(self, kernel: Kernel, compiled: Any, by_tilelang: Callable[[], Adapter]) -> Adapter:
        compiled.artifact = stand_in = StandIn(kernel, self.host, self._launcher(kernel))
        return stand_in

    def excuse(self, error: BaseException) -> str | None:
        return self._recovery.excuse(error)

    def forget(self) -> None:
        for record in (self._recovery.lost_kernels, self._recovery.skipped, self._reads.passed_over):
            record.clear()

    def account(self, ending: Ending) -> Ending:
        lost, stop = self._recovery.lost_kernels, ending.stop
        skipped = (*lost[1:], *self._recovery.skipped)
        if not (stop or ending.failure):
            stop = next(iter([*lost, *(() if self.host.kernels or ending.others else skipped)]), None)
        placeholders, passed_over = tuple(self._missing.names), tuple(self._reads.passed_over)
        return replace(ending, stop=stop, skipped=skipped, placeholders=placeholders, passed_over=passed_over)

    def _torch_modes(self) -> tuple[UnrealReading, SkippingOps]:
        return (reading := UnrealReading(self._reads)), SkippingOps(reading, self._reads)

    def _launcher(self, kernel: Kernel) -> Callable[..., Any]:
        return SkippingLauncher(kernel, self.host, self._reads, self._may_use_unreal_sizes)

    def _may_use_unreal_sizes(self) -> bool:
        """Whether the user's running call may have an unreal integer among its arguments, or may not be made at all."""
        stack = user_sites(sys._getframe())
        return self._in_doubt() or (not self._reads.shapes_are_real and depends_on_unreal(self._reads, stack))

    def _in_doubt(self) -> bool:
        """Whether an unreal value has led the script to a branch that a GPU may never take."""
        return self._recovery.branches.in_doubt(user_sites(sys._getframe()))
