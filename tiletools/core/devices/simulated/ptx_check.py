"""Runs a launch's PTX on the inputs that its source has run on, and compares the two."""

from __future__ import annotations

import functools
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tiletools.core.compatibility.nodes import PrimFunc
from tiletools.core.devices.simulated.culprit_pass import LACKS_A_BARRIER, PIPELINING_PASSES, pipelined_loops
from tiletools.core.devices.simulated.device_calls import CompiledKernel
from tiletools.core.devices.simulated.launch_tensors import LaunchTensors
from tiletools.core.devices.simulated.level_comparison import Deviation, difference
from tiletools.core.devices.simulated.ptx_arguments import by_memory, prepare_pass
from tiletools.core.devices.simulated.ptx_blame import PtxBlame
from tiletools.core.model.failure import Failed
from tiletools.core.model.finding import Fault, Finding, SimulatedLaunch
from tiletools.core.model.kernel import Kernel, Launch
from tiletools.core.simulator.metering import Ration
from tiletools.core.simulator.number_types import Array, NotModelled
from tiletools.core.simulator.ptx_level.chip import DeviceTensor, PtxRun
from tiletools.core.simulator.ptx_level.ptx_launch import PtxOutcome, run_out_of_step, run_ptx
from tiletools.core.simulator.source_level.engine import LaunchSetting
from tiletools.core.simulator.source_level.execution import Execution, GlobalMemory, SourceLaunch, TensorArgument
from tiletools.core.simulator.source_level.kernel_program import KernelProgram


@dataclass
class PtxResult:
    """What the `ptx` level has to say of a launch."""

    record: SimulatedLaunch
    findings: list[Finding]
    work: int
    is_halted: bool = False
    outputs: dict[GlobalMemory, DeviceTensor] = field(default_factory=dict)  # if all blocks have run
    may_be_another_order: bool = False  # they differ from the source's, as its atomics allow


class PtxCheck:
    """One launch. `source` is its run at that level, whose results the tensors now hold."""

    def __init__(
        self, kernel: Kernel, launch: Launch, tensors: LaunchTensors, source: Execution, ration: Ration
    ) -> None:
        self._kernel, self._launch, self._program, self._tensors = kernel, launch, tensors.program, tensors
        self._source, self._ration = source, ration

    def run(self, compiled: CompiledKernel, *, has_values: bool, seeks_pass: bool, loses_races: bool) -> PtxResult:
        """Without real inputs it `has_values` that mean nothing, and only their order is judged.

        If it `loses_races`, the outputs are those of an order of the warps in which a missing barrier spoils them.
        """
        started, kernel = time.perf_counter(), self._kernel
        outcome, findings, unclear = self._judged(compiled, compares=has_values, loses_races=loses_races)
        if self._source.reason and has_values and outcome.is_whole and not findings:
            findings = self._against_plain_loops(outcome)
        (reason, position), run = outcome.reason or (unclear, None), outcome.run
        is_sampled = not (outcome.is_whole or outcome.reason or outcome.is_halted)
        reason = reason or ("it is past the budget" if is_sampled else None)
        record = SimulatedLaunch(
            kernel.name, kernel.arch, run.blocks, run.blocks_run, time.perf_counter() - started, reason, position
        )
        outputs = by_memory(run) if outcome.is_whole else {}
        record = replace(record, level="ptx", sampled=is_sampled and run.blocks_run > 0)
        findings = self._blame(has_values).of(findings, seeks_pass=seeks_pass)
        is_reordered = self._program.orders_by_hand
        return PtxResult(record, findings, outcome.work, outcome.is_halted, outputs, bool(unclear and is_reordered))

    def _judged(
        self, compiled: CompiledKernel, *, compares: bool, loses_races: bool = False
    ) -> tuple[PtxOutcome, list[Finding], str | None]:
        prepare = functools.partial(prepare_pass, compiled, self._tensors, self._launch.symbols, self._ration)
        outcome = run_ptx(prepare, self._matters)
        findings, unclear = outcome.findings, None
        compares = compares and not (outcome.reason or self._source.reason or outcome.run.follows_a_sample)
        if compares and findings and findings[0].kind is Fault.RACE and not outcome.is_halted:
            findings = [replace(each, changes_values=self._is_wrong(outcome)) for each in findings[:1]] + findings[1:]
            if loses_races and not findings[0].changes_values and LACKS_A_BARRIER in findings[0].message:
                outcome.run = next(filter(self._is_wrong, run_out_of_step(prepare, outcome)), outcome).run
        elif compares and not findings:
            for memory, found in self._differences(by_memory(outcome.run), outcome.is_whole):
                if found.is_certain and not self._program.orders_by_hand:
                    line = next(reversed(list(self._source.memories[memory].tiles)), self._kernel.position)
                    findings.append(Finding(Fault.MISMATCH, found.message, line))
                else:
                    cause = "the order of its atomics" if self._program.orders_by_hand else "rounding"
                    unclear = f"{found.message.partition(chr(10))[0].partition(':')[0]}, perhaps only by {cause}"
        return outcome, findings, unclear

    def _is_wrong(self, outcome: PtxOutcome) -> bool:
        return any(each.is_certain for _, each in self._differences(by_memory(outcome.run), outcome.is_whole))

    def _trusted(self, memory: GlobalMemory, offsets: Array) -> Array:
        """Those of some bytes that the source level has no doubt about."""
        after = self._source.memories.get(memory)
        if self._source.reason or after is None or after.taints is None:
            return offsets
        first, last = (after.taints[(8 * offsets + bit) // after.kind.bits] for bit in (0, 7))
        return offsets[(first == 0) & (last == 0)]

    def _matters(self, first: PtxRun, again: PtxRun) -> bool:
        others = by_memory(again)
        for memory, own in by_memory(first).items():
            if own.written is not None:
                stored = np.flatnonzero(own.written)
                if memory not in others or len(
                    self._trusted(memory, stored[own.data[stored] != others[memory].data[stored]])
                ):
                    return True
        return False

    def _differences(
        self, results: dict[GlobalMemory, DeviceTensor], is_whole: bool
    ) -> Iterator[tuple[GlobalMemory, Deviation]]:
        for memory, own in results.items():
            after = self._source.memories.get(memory)
            if not after or not (after.tiles or own.written is not None):
                continue
            if not (is_whole and after.is_whole) and (own.is_accumulated or own.written is None):
                continue
            end, raw = self._elements(memory)
            compiled, source = own.data[:end].view(raw), memory.data[:end].view(raw)
            written = np.False_ if own.written is None else own.written[: end : raw.itemsize]
            judged = np.flatnonzero(written | (compiled != source) if is_whole else written)
            if not after.is_whole:  # only what both have changed
                judged = judged[source[judged] != self._tensors.as_before(memory)[:end].view(raw)[judged]]
            judged = self._trusted(memory, judged * raw.itemsize) // raw.itemsize
            if found := self._difference(memory, own.data, memory.data, judged):
                yield memory, found

    def _elements(self, memory: GlobalMemory) -> tuple[int, np.dtype]:
        """The end of a tensor's last whole element, and the integers of an element's size."""
        size = self._tensors.each[memory].element_size()
        return len(memory.data) // size * size, np.dtype(f"u{min(size, 8)}")

    def _difference(self, memory: GlobalMemory, got: Array, wanted: Array, judged: Array) -> Deviation | None:
        tensor, (end, raw) = self._tensors.each[memory], self._elements(memory)
        dtype = memory.kind.dtype if memory.kind.bits == 8 * tensor.element_size() else raw
        both = got[:end].view(dtype), wanted[:end].view(dtype)
        return difference(memory.name, tensor, *both, judged, self._program.epsilon)

    def _against_plain_loops(self, outcome: PtxOutcome) -> list[Finding]:
        """Where the source level cannot tell the right values, the kernel without its pipelines can."""
        if self._program.orders_by_hand or self._program.synchronises_by_hand or not pipelined_loops(self._kernel):
            return []
        try:
            plain, findings, _ = self._judged(CompiledKernel(self._kernel, PIPELINING_PASSES), compares=False)
        except Failed:
            return []
        outcome.work, compiled = outcome.work + plain.work, by_memory(outcome.run)
        for memory, own in by_memory(plain.run).items() if plain.is_whole and not findings else ():
            if own.written is not None and memory in compiled:
                end, raw = self._elements(memory)
                judged = np.flatnonzero(own.written[: end : raw.itemsize])
                if (found := self._difference(memory, compiled[memory].data, own.data, judged)) and found.is_certain:
                    message = found.message.replace("the source gives", "plain loops give")
                    return [Finding(Fault.MISMATCH, message, None)]
        return []

    def _blame(self, has_values: bool) -> PtxBlame:
        by_hand, is_right = self._program.synchronises_by_hand, self._is_right if has_values else None
        without = functools.partial(self._is_right_without, has_values=has_values)
        return PtxBlame(self._kernel, self._launch, by_hand, not self._source.reason, is_right, without)

    def _is_right_without(self, names: Sequence[str], has_values: bool) -> bool | None:
        try:
            outcome, findings, unclear = self._judged(CompiledKernel(self._kernel, names), compares=has_values)
        except Failed:
            return None
        return False if findings else None if unclear or outcome.reason or not outcome.run.blocks_run else True

    def _is_right(self, func: PrimFunc) -> bool | None:
        """Run the IR after some pass at the source level."""
        if not all(each.is_whole for each in self._source.memories.values()) or len(func.params) != len(
            self._tensors.arguments
        ):
            return None
        copies = {each: replace(each, data=self._tensors.as_before(each)) for each in self._tensors.each}
        arguments = [
            replace(e, memory=copies[e.memory]) if isinstance(e, TensorArgument) else e for e in self._tensors.arguments
        ]
        try:
            setting = LaunchSetting(self._kernel.is_guarded, is_silent=True)
            done = SourceLaunch(KernelProgram(func), arguments, self._launch.symbols, self._ration, setting).run(
                seeks_non_finite=False
            )
        except (
            NotModelled,
            AttributeError,
            IndexError,
            KeyError,
            TypeError,
            ValueError,
        ):  # passes make forms of their own
            return None
        if done.reason or done.is_sampled:
            return None
        results = {
            memory: DeviceTensor(memory.name, own.data, written=own.data != self._tensors.as_before(memory))
            for memory, own in copies.items()
        }
        return not (
            done.halted or done.engine.findings or any(e.is_certain for _, e in self._differences(results, True))
        )
