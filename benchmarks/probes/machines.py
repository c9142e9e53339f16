"""The two things that run a probe. Each gives its outcome."""

import ctypes

import numpy as np

from tiletools.core.cuda.source_map import MappedText
from tiletools.core.simulator.metering import Ration
from tiletools.core.simulator.ptx_level.assembly import read_entry
from tiletools.core.simulator.ptx_level.bulk_copies import TensorMap
from tiletools.core.simulator.ptx_level.chip import DeviceCall, DeviceTensor, PtxRun
from tiletools.core.simulator.ptx_level.ptx_launch import PtxCode, run_ptx


def on_simulator(probe, arch):
    code = PtxCode(read_entry(MappedText(probe.ptx(arch)), "probe"))

    def prepare():
        run = PtxRun(Ration())
        addresses = [run.address_of(DeviceTensor("a buffer", each, 0, len(each))) for each in probe.buffers()]
        tensor_map = probe.tensor_map and TensorMap(address=addresses[1], **probe.tensor_map)
        values = [*(np.uint64(each).tobytes() for each in addresses), tensor_map]
        parameters = dict(zip(code.entry.parameters, values, strict=True))
        return run, [(code, DeviceCall((probe.blocks, 1, 1), probe.block, (probe.cluster, 1, 1), 0, parameters))]

    done = run_ptx(prepare, lambda first, again: True)
    assert done.is_whole, (probe.name, done.reason, done.findings)
    assert not done.findings, (probe.name, done.findings)
    return probe.outcome([each.data for each in done.run.tensors[:4]])


def on_gpu(probe, arch):
    """None if the arch lacks the instruction."""
    import torch
    from cuda.bindings import driver

    tensors = [torch.from_numpy(each).cuda() for each in probe.buffers()]
    status, module = driver.cuModuleLoadData(probe.ptx(arch).encode() + b"\0")
    if status == driver.CUresult.CUDA_ERROR_INVALID_PTX:
        return None
    function = _checked(driver.cuModuleGetFunction(_checked((status, module)), b"probe"))
    values = [np.array([each.data_ptr()], "u8") for each in tensors]
    values += [_encoded(tensors[1].data_ptr(), **probe.tensor_map) if probe.tensor_map else np.zeros(128, "u1")]
    pointers = np.array([each.ctypes.data for each in values], "u8")
    _checked(driver.cuLaunchKernel(function, probe.blocks, 1, 1, *probe.block, 0, 0, pointers.ctypes.data, 0))
    _checked(driver.cuCtxSynchronize())
    _checked(driver.cuModuleUnload(module))
    return probe.outcome([each.cpu().numpy() for each in tensors])


def _checked(answer):
    if answer[0]:
        raise RuntimeError(answer[0].name)
    return answer[-1]


def _encoded(address, dtype, sizes, strides, steps, box, swizzle, corners=None):
    from cuda.bindings import driver

    tensor = driver.CUtensorMapDataType(dtype), len(sizes), address
    tensor += tuple([*map(driver.cuuint64_t, each)] for each in (sizes, strides[1:] or [16]))  # it wants a list
    rest = [*map(driver.cuuint32_t, steps)], driver.CUtensorMapInterleave(0), driver.CUtensorMapSwizzle(swizzle)
    rest += driver.CUtensorMapL2promotion(0), driver.CUtensorMapFloatOOBfill(0)
    if corners:
        made = _checked(driver.cuTensorMapEncodeIm2col(*tensor, *map(list, corners), *box, *rest))
    else:
        made = _checked(driver.cuTensorMapEncodeTiled(*tensor, [*map(driver.cuuint32_t, box)], *rest))
    return np.frombuffer(ctypes.string_at(made.getPtr(), 128), "u1").copy()
