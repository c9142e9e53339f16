"""What a batch of blocks has, beside its registers: memories, barriers and the order between its warps."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tiletools.core.ir.threads import WARP
from tiletools.core.model.finding import Fault, Finding
from tiletools.core.model.position import Position
from tiletools.core.simulator.metering import Meter, Ration
from tiletools.core.simulator.number_types import Array
from tiletools.core.simulator.ptx_level.strands import Strand

CLOCKS = -1  # as a poisoned instruction, it makes them run at another speed
RANK_SHIFT = 24  # a shared address has its block's rank in the cluster above these bits
OFFSET_BITS = (1 << RANK_SHIFT) - 1
TENSOR_SHIFT = 36  # a global address has its tensor's number above these, and begins in the middle of that range


@dataclass(eq=False)
class DeviceTensor:
    """Global memory."""

    name: str
    data: Array  # bytes
    first: int = 0  # the bytes that the kernel's parameter spans
    end: int = 0
    written: Array | None = None  # for each byte
    span: slice | None = None  # holds all those
    is_accumulated: bool = False  # blocks add into it
    origin: Any = None  # what the caller has made it from


@dataclass
class PtxRun(Meter):
    """One pass through a launch. `poisoned` are the instructions whose doubtful reads give NaN."""

    tensors: list[DeviceTensor] = field(default_factory=list)
    tensor_at: Callable[[int], tuple[DeviceTensor, int] | None] = lambda address: None
    poisoned: Collection[int] = ()
    lagging_half: int | None = None  # of each block's warps, which then fall behind as far as the barriers let them
    findings: dict[tuple[Fault, Position | None], Finding] = field(default_factory=dict)
    doubts: dict[int, Finding] = field(default_factory=dict)  # reads that are findings if their values matter
    time: int = 0  # what a clock has last shown

    @classmethod
    def idle(cls) -> PtxRun:
        """One that has run nothing."""
        return cls(Ration())

    def address_of(self, tensor: DeviceTensor) -> int:
        """That of its storage's first byte."""
        if tensor not in self.tensors:
            self.tensors.append(tensor)
        return (2 * self.tensors.index(tensor) + 3) << TENSOR_SHIFT - 1


@dataclass(frozen=True)
class DeviceCall:
    """The launch of one device function."""

    grid: Sequence[int]
    block: Sequence[int]
    cluster: Sequence[int]
    dynamic_shared: int
    parameters: Mapping[str, Any]  # by their names in the PTX: bytes, or a `TensorMap`
    shared_names: Sequence[tuple[int, str]] = ()  # the user's buffers, by their offsets in the dynamic shared memory


class BatchChip:
    """Each block has a row. Those of a cluster are neighbours, in the order of their ranks."""

    def __init__(self, meter: PtxRun, code: Any, call: DeviceCall, coordinates: Array) -> None:
        self.meter, self.code, self.call, self.coordinates = meter, code, call, coordinates
        self.count, self.thread_count, self.cluster = len(coordinates), math.prod(call.block), math.prod(call.cluster)
        self.warps = -(-self.thread_count // WARP)
        self.blank_registers: list[Array] = code.blank_registers
        self.shared_end = code.dynamic_shared + call.dynamic_shared
        self.shared = np.zeros((self.count, -(-self.shared_end // 1024) * 1024), np.uint8)
        self.local = np.zeros((self.count, self.warps * WARP, code.local_bytes), np.uint8)
        absent = np.arange(self.warps * WARP).reshape(1, -1, WARP) >= self.thread_count
        self.exited = np.repeat(absent, self.count, 0)
        self.version = 0  # grows whenever a strand that waits may be able to go on
        self.units: dict[Any, Any] = {}  # barriers, the order and tensor memory, by their own keys

    def block_name(self, row: int) -> str:
        """In words."""
        x, y, z = map(int, self.coordinates[row])
        return f"block ({x}, {y}, {z})"

    def shared_name(self, offset: int, position: Position | None) -> str:
        """A byte of shared memory, in the user's names as far as they are known."""
        return self.code.shared_name(int(offset), self.call.shared_names, position)

    def report(
        self, kind: Fault, position: Position | None, describe: Callable[[], tuple[str, Position | None]]
    ) -> None:
        """Note a finding, once for each line."""
        if (kind, position) not in self.meter.findings:
            message, other = describe()
            self.meter.findings[kind, position] = Finding(kind, message, position, other)

    def doubt(self, at: int, describe: Callable[[], Finding]) -> bool:
        """Note a doubtful read, and say whether it is to give NaN."""
        if at not in self.meter.doubts:
            self.meter.doubts[at] = describe()
        return at in self.meter.poisoned


def where(strand: Strand, lanes: Array) -> str:
    """The first of some lanes, in words."""
    warp, row = strand.first(strand.warp, lanes), strand.first(strand.row, lanes)
    return f"warp {warp} of {strand.chip.block_name(row)}"
