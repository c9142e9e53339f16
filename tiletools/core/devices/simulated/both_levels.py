"""Runs one launch at the levels that were asked for, and enters what they find into the ledger."""

from __future__ import annotations

import time
from dataclasses import replace

import numpy as np

from tiletools.core.devices.interface import DeviceHost
from tiletools.core.devices.simulated.allowance import Allowance
from tiletools.core.devices.simulated.as_written import second_opinion
from tiletools.core.devices.simulated.attribution import attributed
from tiletools.core.devices.simulated.device_calls import CompiledKernel
from tiletools.core.devices.simulated.launch_tensors import LaunchTensors
from tiletools.core.devices.simulated.ledger import Ledger, Performance
from tiletools.core.devices.simulated.ptx_check import PtxCheck, PtxResult
from tiletools.core.ir.effects import written_parameters
from tiletools.core.ir.statements import launch_position
from tiletools.core.model.finding import ANOTHER_ORDER, NO_SOURCE_LEVEL, LaunchProgress, SimulatedLaunch
from tiletools.core.model.kernel import Kernel, Launch
from tiletools.core.simulator.metering import Ration
from tiletools.core.simulator.number_types import Array
from tiletools.core.simulator.source_level.engine import LaunchSetting
from tiletools.core.simulator.source_level.execution import Aftermath, Execution, GlobalMemory, SourceLaunch

_SECONDS_BETWEEN_NEWS = 0.5
_LEAST_LIMIT = {"source": 1e7, "ptx": 5e9}  # steps, so that even the smallest budget gets to a block


class TwoLevels:
    """`compiled` is None for the source level alone, and a text if the kernel cannot be compiled here."""

    def __init__(
        self, kernel: Kernel, launch: Launch, tensors: LaunchTensors, host: DeviceHost, ledger: Ledger
    ) -> None:
        self._kernel, self._launch, self._program, self._tensors = kernel, launch, tensors.program, tensors
        self._host, self._ledger = host, ledger

    def run(self, compiled: CompiledKernel | str | None) -> Performance:
        """Afterwards the tensors hold the results."""
        kernel, program, tensors, ledger, started = (
            self._kernel,
            self._program,
            self._tensors,
            self._ledger,
            time.perf_counter(),
        )
        if isinstance(compiled, CompiledKernel):
            tensors.keep_originals(written_parameters(kernel.func))
        as_written = second_opinion(
            kernel, self._host.python_of(kernel), tensors.values, program.written, self._launch.symbols
        )
        setting = LaunchSetting(
            kernel.is_guarded, lambda glimpse: ledger.on_glimpse(kernel, glimpse), kernel.is_for_cpu
        )
        launch = SourceLaunch(
            program,
            tensors.arguments,
            self._launch.symbols,
            self._ration(ledger.allowance, "source"),
            setting,
            tensors.memory_at,
        )
        source = launch.run(seeks_non_finite=not self._unreal())
        ledger.allowance.spend(source.work)
        ledger.allowance.has_refused |= source.is_sampled and not self._unreal()
        is_misled = (
            tensors.unreal(program.steering)
            or tensors.are_made_up(program.steering, integers=True)
            or self._launch.unreal_sizes
        )
        is_trusted = not (is_misled or source.engine.doubt or source.engine.follows_a_sample)
        is_real = not (source.reason or source.halted or source.is_sampled or self._unreal())
        done = Performance(
            source.memories, source.engine.taints.cause, is_real, is_trusted, as_written, not source.engine.has_printed
        )
        records = [self._record(source, is_trusted, time.perf_counter() - started)]
        found = [*filter(None, (*source.engine.findings.values(), source.halted))] if is_trusted else []
        ledger.findings += [attributed(each, kernel) for each in found]
        done.halted = source.halted if is_trusted else None
        every_input = set(range(len(tensors.values)))
        if isinstance(compiled, CompiledKernel) and not found:
            has_values = not (tensors.unreal(every_input) if source.reason else self._unreal())
            if is_misled or (source.reason and not has_values):
                compiled = "the values that may decide its addresses and branches are not the script's own"
            else:
                records += self._at_ptx_level(compiled, source, done, has_values)
                records[0] = replace(records[0], is_covered=done.is_real)
        tensors.drop_originals()
        if isinstance(compiled, str):
            records.append(SimulatedLaunch(kernel.name, kernel.arch, source.engine.blocks, 0, 0, compiled, level="ptx"))
        if kernel.index >= 0 or not self._host.request.kernel or found:
            ledger.launches += [replace(each, kernel_index=kernel.index) for each in records]
        done.memories = {each: done.memories.get(each) or Aftermath(each.kind, True, {}, True) for each in tensors.each}
        done.is_repeatable &= not (tensors.are_addressed or source.halted or done.halted)
        return done

    def _unreal(self) -> str:
        return "its sizes" if self._launch.unreal_sizes else ", ".join(self._tensors.unreal(self._program.read))

    def _ration(self, allowance: Allowance, level: str) -> Ration:
        told = time.monotonic()

        def on_progress(done: int, blocks: int) -> None:
            nonlocal told
            if time.monotonic() - told > _SECONDS_BETWEEN_NEWS:
                told = time.monotonic()
                self._host.tell(LaunchProgress(self._kernel.name, level, done, blocks))

        budget, limit = (
            allowance.steps(sparing=bool(self._unreal())),
            max(_LEAST_LIMIT[level], 2 * self._ledger.allowance.budget),
        )
        asked = self._ledger.simulating
        return Ration(budget, limit, asked.block, on_progress, asked.jobs)

    def _record(self, source: Execution, is_trusted: bool, seconds: float) -> SimulatedLaunch:
        (reason, position), engine = source.reason or (None, None), source.engine
        if unreal := self._unreal():
            steers = ", and decide addresses or branches" if self._tensors.unreal(self._program.steering) else ""
            reason = reason or f"the values of {unreal} are not real{steers}"
        elif source.is_sampled:
            reason = "it is past the budget"
        elif source.halted and not is_trusted:
            reason = "it does not come to its end with the random integers that TileLang's profiler has given it"
        ran = SimulatedLaunch(
            self._kernel.name, self._kernel.arch, engine.blocks, engine.blocks_run, seconds, reason, position
        )
        return replace(
            ran, sampled=bool(reason and not source.reason and engine.blocks_run), has_clipped=engine.has_clipped
        )

    def _at_ptx_level(
        self, compiled: CompiledKernel, source: Execution, done: Performance, has_values: bool
    ) -> list[SimulatedLaunch]:
        allowance = self._ledger.ptx_allowance
        check = PtxCheck(self._kernel, self._launch, self._tensors, source, self._ration(allowance, "ptx"))
        asked = self._ledger.simulating
        result = check.run(
            compiled, has_values=has_values, seeks_pass=not asked.is_hasty, loses_races=asked.level == "ptx"
        )
        allowance.spend(result.work)
        allowance.has_refused |= result.record.sampled and has_values
        self._ledger.ptx_findings += result.findings
        gives_values = source.reason or asked.level == "ptx" or result.may_be_another_order
        if gives_values and result.is_halted:
            done.halted = result.findings[-1]
        elif gives_values and has_values and result.outputs:
            self._adopt(result, done, is_alone=not done.is_real)
            done.caveat = NO_SOURCE_LEVEL if source.reason else ANOTHER_ORDER * result.may_be_another_order
        unreal = self._unreal() and f"the values of {self._unreal()} are not real"
        return [
            result.record if result.record.reason or not unreal else replace(result.record, reason=unreal, sampled=True)
        ]

    def _adopt(self, result: PtxResult, done: Performance, *, is_alone: bool) -> None:
        """Give the script the values of the PTX. If that `is_alone` in having run, it also tells what is written."""
        for memory, own in result.outputs.items():
            if own.data is not memory.data:
                memory.data[...] = own.data
            if is_alone:
                tiles = {} if own.written is None else {launch_position(self._kernel.func): ()}
                done.memories[memory] = after = Aftermath(memory.kind, True, tiles, True, bool(tiles))
                after.taints = _still_unwritten(memory, own.written)
        done.is_real = done.is_trusted = True


def _still_unwritten(memory: GlobalMemory, written: Array | None) -> Array | None:
    if memory.unwritten is False or written is None:
        return None
    stored = np.repeat(written, 2) if memory.kind.bits < 8 else written[:: memory.kind.bits // 8]
    return (~stored & memory.unwritten).astype(np.uint8)
