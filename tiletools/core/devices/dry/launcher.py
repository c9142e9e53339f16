"""A launch in a dry run: it is described and skipped, and what it would have written becomes unreal."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from tiletools.core.compatibility.extras import host_mapped_parameters
from tiletools.core.devices.dry.cuda_graphs import CudaGraph
from tiletools.core.devices.dry.reads import Reads
from tiletools.core.devices.interface import DeviceHost
from tiletools.core.devices.launches import describe_launch, misfit, tensor_type
from tiletools.core.devices.torch_cuda.storage import is_surely_on_cpu, marks, tensors_in, zeros
from tiletools.core.ir.effects import uses_addresses, written_parameters
from tiletools.core.ir.statements import parameter_names
from tiletools.core.model.kernel import Argument, Kernel, Launch


class SkippingLauncher:
    """Launches one kernel. `has_unreal_sizes` says whether the running call may have got one."""

    def __init__(self, kernel: Kernel, host: DeviceHost, reads: Reads, has_unreal_sizes: Callable[[], bool]) -> None:
        self._kernel, self._host, self._reads, self._has_unreal_sizes = kernel, host, reads, has_unreal_sizes
        self._warned = False

    def __call__(self, *values: object, **keywords: Any) -> torch.Tensor | list[torch.Tensor]:
        kernel, func = self._kernel, self._kernel.func
        launch = describe_launch(kernel, values, keywords, contents=False)
        arguments = tuple(map(self._placed, launch.arguments, values))
        launch = replace(launch, arguments=arguments, unreal_sizes=self._has_unreal_sizes())
        if not self._host.launched(launch, values):
            self._check(launch, values)
        outputs = [zeros(*tensor_type(func.buffer_map[func.params[at]], launch.symbols)) for at in kernel.outputs]
        for tensor in outputs:
            marks(tensor)["on_gpu"] = not kernel.is_for_cpu
        written = tensors_in([*outputs, *(value for value, it in zip(values, self._written, strict=True) if it)])
        if not self._perform(launch, values, outputs):
            by_address = self._uses_addresses or any(each.dtype == "handle" and each.value for each in arguments)
            for each in (*map(marks, written), *(self._reads.addressed.values() if by_address else ())):
                each["unreal"] = True
        self._reads.note_launch()
        CudaGraph.note_written(written)
        return outputs[0] if len(outputs) == 1 else outputs

    def _check(self, launch: Launch, values: Sequence[object]) -> None:
        """Look at the arguments of a launch that no tool judges."""
        if not (self._warned or launch.unreal_sizes) and (fault := misfit(self._kernel, values)):
            self._warned = True
            print(f"{launch.position}: warning: a GPU would refuse this launch: {fault}", file=sys.stderr)

    def _perform(self, launch: Launch, values: Sequence[object], outputs: list[torch.Tensor]) -> bool:
        """Whether the tensors now hold what the kernel writes."""
        return False

    @functools.cached_property
    def _written(self) -> list[bool]:
        func = self._kernel.func
        written = written_parameters(func)
        return [index in written for index in range(len(func.params)) if index not in self._kernel.outputs]

    @functools.cached_property
    def _uses_addresses(self) -> bool:
        return uses_addresses(self._kernel.func)

    @functools.cached_property
    def _for_gpu(self) -> set[str]:
        """The names of the parameters that must be on the GPU."""
        func, mapped = self._kernel.func, host_mapped_parameters(self._kernel.func)
        return {
            name for index, name in enumerate(parameter_names(func)) if index not in mapped and self._kernel.is_cuda
        }

    def _placed(self, argument: Argument, value: object) -> Argument:
        """A tensor gets the benefit of the doubt about its device."""
        doubtful = argument.device == "cpu" and argument.name in self._for_gpu and not is_surely_on_cpu(value)
        return replace(argument, device="cuda") if doubtful else argument
