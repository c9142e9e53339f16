"""A simulated launch: its arguments are checked, it runs unless it has run before, and its results are marked."""

from __future__ import annotations

import functools
import re
import traceback
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import torch

from tiletools.core.compiler.lowering import lower
from tiletools.core.compiler.refusals import as_raised
from tiletools.core.cuda.installation import MissingTool
from tiletools.core.devices.dry.launcher import SkippingLauncher
from tiletools.core.devices.dry.reads import Reads
from tiletools.core.devices.host_code import refusal
from tiletools.core.devices.interface import DeviceHost
from tiletools.core.devices.launches import looks_right
from tiletools.core.devices.simulated.as_written import lost_assignment
from tiletools.core.devices.simulated.both_levels import TwoLevels
from tiletools.core.devices.simulated.device_calls import CompiledKernel
from tiletools.core.devices.simulated.launch_tensors import LaunchTensors
from tiletools.core.devices.simulated.ledger import Ledger, Performance
from tiletools.core.devices.simulated.outcomes import absorb
from tiletools.core.devices.simulated.provenance import Standing, digest_of
from tiletools.core.devices.torch_cuda.storage import Unobserved, marks, tensors_in
from tiletools.core.errors import ToolError
from tiletools.core.model.failure import Failed
from tiletools.core.model.finding import Fault, SimulatedLaunch
from tiletools.core.model.kernel import Kernel, Launch
from tiletools.core.simulator.number_types import NotModelled
from tiletools.core.simulator.source_level.kernel_program import KernelProgram


class DeviceFault(RuntimeError):
    """What a script gets from a launch that a GPU would not come back from."""


class SimulatingLauncher(SkippingLauncher):
    """Launches one kernel. Making it compiles the kernel, unless the source level is all that is asked for."""

    def __init__(
        self, kernel: Kernel, host: DeviceHost, reads: Reads, has_unreal_sizes: Callable[[], bool], ledger: Ledger
    ) -> None:
        super().__init__(kernel, host, reads, has_unreal_sizes)
        self._ledger, self._accepted = ledger, set[Launch]()
        self._compiled = self._compile()

    @functools.cached_property
    def _program(self) -> KernelProgram:
        return KernelProgram(self._kernel.func, self._ledger.simulating.watchpoints)

    def _compile(self) -> CompiledKernel | str | None:
        kernel, request = self._kernel, self._host.request
        if self._ledger.simulating.level == "source" or kernel.is_for_cpu or (request.kernel and kernel.index < 0):
            return None
        with self._host.as_script():
            try:
                return CompiledKernel(kernel) if kernel.is_cuda else f"the target {kernel.other_target} has no PTX here"
            except MissingTool as missing:
                return str(missing)
            except Failed as failed:
                if header := re.search(r"fatal error: (\S+): No such file", failed.failure.message):
                    return f"its CUDA includes {header[1]}, which is not installed here"
                raise

    def _check(self, launch: Launch, values: Sequence[object]) -> None:
        """TileLang's host code judges the launch; that takes seconds, so only if it looks wrong or has TMA."""
        compiled = self._compiled if isinstance(self._compiled, CompiledKernel) else None
        has_descriptors = compiled and "CUtensorMap" in compiled.lowered.cuda.text
        has_descriptors = has_descriptors and not self._ledger.simulating.is_hasty
        if launch not in self._accepted and (has_descriptors or not looks_right(self._kernel, launch)):
            with self._host.as_script():
                if failure := refusal(
                    self._kernel, compiled.lowered if compiled else lower(self._kernel, host=True), launch
                ):
                    raise Failed(failure) from as_raised(failure)
        self._accepted.add(launch)

    def _perform(self, launch: Launch, values: Sequence[object], outputs: list[torch.Tensor]) -> bool:
        kernel, given, made = self._kernel, iter(values), dict(zip(self._kernel.outputs, outputs, strict=True))
        arguments, compiled = (
            [made[at] if at in made else next(given) for at in range(len(kernel.func.params))],
            self._compiled,
        )
        for each in outputs:
            marks(each).update(unwritten=True, is_returned=True, allocated_at=launch.position)
        try:
            if kernel.other_target and kernel.target["kind"] not in ("cuda", "c", "llvm"):
                raise NotModelled(f"the target {kernel.other_target} is not modelled")
            if unknown := [each.name for each in launch.arguments if each.other or each.device == "meta"]:
                raise NotModelled(f"its argument {unknown[0]} has no value")
            with Unobserved(), self._host.as_script():
                return self._simulate(launch, arguments, compiled)
        except (DeviceFault, ToolError):
            raise
        except NotModelled as error:
            reason = str(error)
        except Exception as error:  # it must not look like the user's failure
            traceback.print_exc()
            reason = f"the simulator has failed, which is a bug of tiletools: {type(error).__name__}: {error}"
        for each in tensors_in(arguments):
            _take_over(each, is_real=False)
        left_out = SimulatedLaunch(kernel.name, kernel.arch, 0, 0, 0, reason, launch.position)
        self._ledger.launches.append(replace(left_out, kernel_index=kernel.index))
        return False

    def _simulate(self, launch: Launch, arguments: list[Any], compiled: CompiledKernel | str | None) -> bool:
        ledger, program = self._ledger, self._program
        tensors = LaunchTensors(program, arguments, ledger.tensor_at)
        if done := ledger.recall(key := self._key(launch, tensors)):
            self._hand_over(done, tensors)
            return done.is_real
        done = replace(TwoLevels(self._kernel, launch, tensors, self._host, ledger).run(compiled), digest=hash(key))
        self._hand_over(done, tensors)
        if done.halted:
            raise DeviceFault(done.halted.message.partition("\n")[0])
        if done.is_repeatable:
            changes_nothing = program.is_whole and not program.read & program.written  # when it runs once more
            ledger.remember([key, *[self._key(launch, tensors)] * changes_nothing], done)
        return done.is_real

    def _key(self, launch: Launch, tensors: LaunchTensors) -> Hashable:
        digests = tuple(map(digest_of, tensors.each.values()))
        return self, replace(launch, position=None), tuple(tensors.extents), digests

    def _hand_over(self, done: Performance, tensors: LaunchTensors) -> None:
        """Give the tensors their marks, and their contents if they have not just got them."""
        pairs = zip(done.memories.items(), tensors.each.items(), strict=True)
        for at, ((old, after), (memory, tensor)) in enumerate(pairs):
            own = marks(tensor)
            is_written = bool(after.tiles) or bool(own.get("is_returned"))
            if is_written or after.is_read or not done.is_real:
                _take_over(tensor, is_real=done.is_real)
            if old in done.contents:
                memory.data[...] = done.contents[old]
            if is_written:
                after = replace(after, is_whole=done.is_real, taints=after.taints if done.is_trusted else None)
                output = absorb(self._kernel, tensor, memory, after, done.cause)
                output.as_written, output.is_quantised = (
                    functools.partial(done.as_written, memory.name),
                    self._program.quantises,
                )
                output.caveat = done.caveat
                output.misread_line = functools.partial(lost_assignment, self._host.python_of(self._kernel))
                for each in output.suspicions if tensors.are_made_up(range(len(tensors.values))) else ():
                    each.standing = Standing.DORMANT if each.finding.kind is Fault.NOT_FINITE else each.standing
                self._ledger.findings += output.suspicions
                own.update(digest=(done.digest, at), unreal=own.get("unreal", False) and not after.covers_all)
            own.pop("is_returned", None)


def _take_over(tensor: torch.Tensor, *, is_real: bool) -> None:
    """A later launch shows whether an earlier one's doubtful elements matter. If it cannot, only a race stands."""
    for each in marks(tensor)["output"].suspicions if "output" in marks(tensor) else ():
        if is_real or each.finding.kind is not Fault.RACE:
            each.dismiss()
