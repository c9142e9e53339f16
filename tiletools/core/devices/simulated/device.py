"""The device of a simulated run."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.patches import patch
from tiletools.core.devices.dry.device import DryDevice
from tiletools.core.devices.interface import DeviceHost
from tiletools.core.devices.seeded_inputs import has_free_integers, has_seeded_inputs, seeded_inputs
from tiletools.core.devices.simulated.debugger import Debugger
from tiletools.core.devices.simulated.ledger import Ledger
from tiletools.core.devices.simulated.mismatches import Mismatch
from tiletools.core.devices.simulated.provenance import Standing, Suspicion
from tiletools.core.devices.simulated.real_ops import RealOps
from tiletools.core.devices.simulated.real_reading import RealReading
from tiletools.core.devices.simulated.script_checks import OwnChecks
from tiletools.core.devices.simulated.simulating_launcher import DeviceFault, SimulatingLauncher
from tiletools.core.devices.torch_cuda.storage import marks, tensors_in
from tiletools.core.model.failure import Failure
from tiletools.core.model.finding import Fault, Finding, Simulating, Simulation
from tiletools.core.model.kernel import Kernel
from tiletools.core.model.request import Ending

_ROUNDING = "it fails by no more than rounding, which differs on a GPU"


class SimulatedDevice(DryDevice):
    """One GPU of the host's arch, whose kernels run on the CPU."""

    executes = True
    latest: ClassVar[SimulatedDevice | None] = (
        None  # a notebook may launch a kernel that it has made under an earlier one
    )

    def __init__(self, host: DeviceHost) -> None:
        super().__init__(host)
        self.debugger = Debugger()
        self._checks = OwnChecks(lambda: setattr(self, "values_read", True))
        self._reading = RealReading(self._reads, self._checks)
        self._ledger = Ledger(host.request.simulating, self.debugger.look, self._reading.tensor_at)

    def install(self) -> None:
        super().install()
        patch(SimulatedDevice, "latest", self)
        self._checks.install()

        def made_up(*args: object, **options: object) -> object:
            for tensor in tensors_in(inputs := make_inputs(*args, **options)):
                marks(tensor)["made_up"] = True
            return inputs

        make_inputs = ties.profiler_inputs.patch(made_up)

    def diagnose(self, error: BaseException) -> Failure:
        self._checks.explain(error)
        return super().diagnose(error)

    def has_found(self, error: BaseException) -> bool:
        """Whether an exception of the script's only repeats a finding."""
        return isinstance(error, DeviceFault) or self._checks.explain(error)

    def excuse(self, error: BaseException) -> str | None:
        return _ROUNDING if self._checks.is_undecided(error) else super().excuse(error)

    def finish(self) -> None:
        """If the request is `seeded`, launch each kernel that the script has asked for and not launched."""
        launching, launched = self.host.request.launching, {each.kernel_index for each in self._ledger.launches}
        for kernel in self.host.kernels if launching.seeded else ():
            recorded = next((each for each in launching.recorded if each.kernel == kernel.name), None)
            if kernel.index in launched or kernel.is_tuned or not has_seeded_inputs(kernel):
                continue
            if recorded or not has_free_integers(kernel):  # one that we make up may be a mistake of ours
                values = seeded_inputs(kernel, recorded).values()
                for each in tensors_in(values):
                    marks(each)["made_up"] = each.is_floating_point() or not recorded
                with contextlib.suppress(DeviceFault):
                    self._launcher(kernel)(*values)

    def try_launch(self, kernel: Kernel, values: Sequence[object], simulating: Simulating) -> Simulation:
        """One launch with settings of its own, of which the run keeps no record."""
        ledger = Ledger(simulating, self.debugger.look, self._reading.tensor_at)
        with contextlib.suppress(DeviceFault):
            SimulatingLauncher(kernel, self.host, self._reads, lambda: False, ledger)(*values)
        return Simulation(tuple(ledger.launches), _findings(ledger, []))

    def forget(self) -> None:
        super().forget()
        self._ledger.clear()
        self._checks.have_passed, self._checks.mismatches, self._checks.undecided = False, [], []

    def account(self, ending: Ending) -> Ending:
        ending, checks = super().account(ending), self._checks
        gaps = tuple(dict.fromkeys(self._gaps(ending)))
        unchecked = ending.passed_over or checks.undecided
        simulation = Simulation(
            tuple(self._ledger.launches),
            _findings(self._ledger, checks.mismatches),
            False if checks.mismatches else True if checks.have_passed and not unchecked else None,
            gaps,
            self._ledger.allowance.has_refused or self._ledger.ptx_allowance.has_refused,
            next((each.picture for each in checks.mismatches if each.picture), None),
            _distinct(
                e.finding
                for e in self._ledger.findings
                if isinstance(e, Suspicion) and e.standing is Standing.UNCHECKED
            ),
            tuple(each for each in self.host.request.simulating.watchpoints if each not in self.debugger.reached),
        )
        return replace(ending, simulation=simulation)

    def _torch_modes(self) -> tuple[RealReading, RealOps]:
        return self._reading, RealOps(self._reading, self._reads, self._ledger.allowance, self._checks)

    def _launcher(self, kernel: Kernel) -> Callable[..., Any]:
        @functools.cache
        def launcher_on(device: SimulatedDevice) -> SimulatingLauncher:
            own = kernel if device is self else replace(kernel, index=-1)
            return SimulatingLauncher(own, device.host, device._reads, device._may_use_unreal_sizes, device._ledger)

        launcher_on(self)  # it compiles, which must see the script's callbacks as they are now
        return lambda *values, **keywords: launcher_on(SimulatedDevice.latest or self)(*values, **keywords)

    def _gaps(self, ending: Ending) -> Iterator[str]:
        for position in ending.passed_over:
            yield f"{position}: the check was passed over, since its values are not all real"
        for each in self._checks.undecided:
            yield f"{each.finding.other}: the check is undecided: {_ROUNDING}"
        for stop in filter(None, (ending.stop, *ending.skipped)):
            if stop.reason != _ROUNDING:
                what = "was left out" if stop.resumed else "is as far as the script could go"
                yield f"{stop.position}: this {what}: {stop.reason} ({stop.message[:200]})"


def _findings(ledger: Ledger, failed: Sequence[Mismatch]) -> tuple[Finding, ...]:
    """One for each kind and line: the faults inside kernels in the order of their launches, then the mismatches."""
    counting = (Standing.OPEN, Standing.CONFIRMED)
    entries = (e for e in ledger.findings if not isinstance(e, Suspicion) or e.standing in counting)
    found = [each.finding if isinstance(each, Suspicion) else each for each in entries]
    kernels = list(dict.fromkeys(each.kernel for each in found))
    found.sort(key=lambda each: (kernels.index(each.kernel), list(Fault).index(each.kind)))
    failed = [each for each in failed if not (each.is_explained and found)]
    own = {each.kernel for each in found}
    found += [each for each in ledger.ptx_findings if each.kernel not in own]
    miscompiled = {each.kernel for each in found if each.blame == "compiler"}
    if miscompiled:  # a check that has got those values says nothing of the author
        failed = [each for each in failed if not (ledger.simulating.level == "ptx" or each.output.caveat)]
    return _distinct([*found, *(each.finding for each in failed)])


def _distinct(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """The first of each kind on each line."""
    first: dict[object, Finding] = {}
    for each in findings:
        first.setdefault((each.kind, each.position), each)
    return tuple(first.values())
