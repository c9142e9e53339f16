"""A launch's tensors, as the memory that the simulator works on."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from tiletools.core.devices.dry.unreal import is_unreal
from tiletools.core.devices.simulated.outcomes import as_global_memory
from tiletools.core.devices.torch_cuda.storage import marks, tensors_in
from tiletools.core.simulator.number_types import Array, number_type
from tiletools.core.simulator.source_level.execution import GlobalMemory, TensorArgument
from tiletools.core.simulator.source_level.kernel_program import KernelProgram

_PIECE = 1 << 18  # bytes


class LaunchTensors:
    """The storages behind a launch's tensors, and behind the addresses that it comes to use."""

    def __init__(
        self, program: KernelProgram, values: list[Any], tensor_at: Callable[[int], tuple[torch.Tensor, int] | None]
    ) -> None:
        self._tensor_at, self.values, self.program = tensor_at, values, program
        self._before: dict[GlobalMemory, Array | None] = {}  # None for zeros
        self._by_storage: dict[int, GlobalMemory] = {}
        self.each: dict[GlobalMemory, torch.Tensor] = {}
        self._addressed_unreal: list[str] = []
        self.are_addressed = self._keeps = False
        self.arguments = [self._argument(at, value) for at, value in enumerate(values)]
        order = list(self.each)
        self.extents = [(order.index(e.memory), e.first) for e in self.arguments if isinstance(e, TensorArgument)]
        self._unreal = {at for at, each in enumerate(values) if isinstance(each, torch.Tensor) and is_unreal(each)}

    def unreal(self, parameters: set[int]) -> list[str]:
        """The names of those of some parameters whose values were not real before the launch."""
        return [self._name(at) for at in sorted(self._unreal & parameters)] + self._addressed_unreal

    def are_made_up(self, parameters: Iterable[int], *, integers: bool = False) -> bool:
        """Whether TileLang's profiler has filled one of some parameters, or one of those that hold `integers`."""
        tensors = tensors_in(self.values[at] for at in parameters)
        return any(marks(each).get("made_up") and not (integers and each.is_floating_point()) for each in tensors)

    def keep_originals(self, parameters: Iterable[int]) -> None:
        """Make `as_before` work, for a launch that may change these parameters and what lies behind addresses."""
        self._keeps = True
        for given in (self.arguments[at] for at in parameters):
            if isinstance(given, TensorArgument):
                self._keep(given.memory)

    def drop_originals(self) -> None:
        """Free those copies."""
        self._before.clear()

    def as_before(self, memory: GlobalMemory) -> Array:
        """The bytes from before the launch, as a copy if they may be changed."""
        if memory not in self._before:
            return memory.data
        return np.zeros(memory.data.size, np.uint8) if (kept := self._before[memory]) is None else _copied(kept)

    def _keep(self, memory: GlobalMemory) -> None:
        if self._keeps and memory not in self._before:
            self._before[memory] = None if memory.unwritten is True else _copied(memory.data)

    def memory_at(self, address: int) -> tuple[GlobalMemory, int] | None:
        """The storage of an address, and the byte in it."""
        if not (found := self._tensor_at(address)):
            return None
        self.are_addressed, name = True, "a tensor behind a pointer"
        self._addressed_unreal = [name] if is_unreal(found[0]) else self._addressed_unreal
        self._keep(memory := self._memory(found[0], str(found[0].dtype), name))
        return memory, found[1]

    def _name(self, at: int) -> str:
        return str((self.program.buffers[at] or self.program.func.params[at]).name)

    def _memory(self, tensor: torch.Tensor, dtype: str, name: str) -> GlobalMemory:
        if (key := id(marks(tensor))) not in self._by_storage:
            self._by_storage[key] = as_global_memory(tensor, number_type(dtype), name)
        memory = self._by_storage[key]
        self.each.setdefault(memory, tensor)
        return memory

    def _argument(self, at: int, value: Any) -> TensorArgument | float | None:
        if not isinstance(value, torch.Tensor):
            return value.item() if isinstance(value, np.generic) else value
        buffer, size = self.program.buffers[at], value.element_size()
        memory = self._memory(value, str((buffer or value).dtype), self._name(at))
        if at in self.program.written:
            self.each[memory] = value
        span = 1 + sum((count - 1) * stride for count, stride in zip(value.shape, value.stride(), strict=True))
        first = value.storage_offset() * size
        return TensorArgument(memory, first, first + span * size * bool(value.numel()))


def _copied(data: Array) -> Array:
    """A copy that takes no memory where it is zero, as most of a huge tensor with no real values is."""
    copy = np.zeros(data.size, np.uint8)
    for first in range(0, data.size, _PIECE):
        if np.count_nonzero(piece := data[first : first + _PIECE]):
            copy[first : first + _PIECE] = piece
    return copy
