"""A launch's arguments as its PTX gets them: addresses of copies of the tensors from before the launch."""

from __future__ import annotations

from collections.abc import Mapping

from tiletools.core.devices.simulated.device_calls import CompiledKernel
from tiletools.core.devices.simulated.launch_tensors import LaunchTensors
from tiletools.core.simulator.metering import Ration
from tiletools.core.simulator.ptx_level.chip import DeviceCall, DeviceTensor, PtxRun
from tiletools.core.simulator.ptx_level.decoder import PtxCode
from tiletools.core.simulator.source_level.execution import GlobalMemory, TensorArgument


def prepare_pass(
    compiled: CompiledKernel, tensors: LaunchTensors, symbols: Mapping[str, int], ration: Ration
) -> tuple[PtxRun, list[tuple[PtxCode, DeviceCall]]]:
    """A `Preparation`, once its arguments are given."""
    run, fresh = PtxRun(ration), dict[GlobalMemory, DeviceTensor]()

    def tensor_for(memory: GlobalMemory, first: int, end: int) -> DeviceTensor:
        if memory not in fresh:
            fresh[memory] = DeviceTensor(memory.name, tensors.as_before(memory), first, end, origin=memory)
        own = fresh[memory]
        own.first, own.end = min(own.first, first), max(own.end, end)
        return own

    def tensor_at(address: int) -> tuple[DeviceTensor, int] | None:
        if not (found := tensors.memory_at(address)):
            return None
        run.address_of(own := tensor_for(found[0], 0, found[0].data.size))
        return own, found[1]

    run.tensor_at, arguments, program = tensor_at, dict[str, object](), tensors.program
    for param, buffer, given in zip(program.func.params, program.buffers, tensors.arguments, strict=True):
        names = (str(buffer.name), str(buffer.data.name)) if buffer else (str(param.name),)
        if isinstance(given, TensorArgument):
            address = run.address_of(tensor_for(given.memory, given.first, given.end)) + given.first
            arguments |= dict.fromkeys(names, address)
        else:
            arguments |= dict.fromkeys(names, 0 if given is None else given)
    return run, compiled.calls(arguments, symbols, run)


def by_memory(run: PtxRun) -> dict[GlobalMemory, DeviceTensor]:
    """Those of a pass's tensors that are the script's."""
    return {each.origin: each for each in run.tensors if each.origin}
