"""Inputs for a kernel that no script launches, made from its signature and a seed."""

from __future__ import annotations

import math
import zlib
from collections.abc import Mapping
from typing import Any

import torch

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.nodes import Buffer, PrimFunc, Var
from tiletools.core.devices.launches import tensor_type, value_of
from tiletools.core.errors import ToolError
from tiletools.core.ir.statements import parameter_names
from tiletools.core.model.kernel import Argument, Kernel, Launch

DYNAMIC_SIZE = 256  # for a size that neither the kernel nor a recorded launch fixes
_SEED = 0
_INDEX_TYPES = (torch.int16, torch.int32, torch.int64)


def seeded_inputs(kernel: Kernel, launch: Launch | None = None) -> dict[str, Any]:
    """The arguments for a launch, by name and in order.

    A tensor's values depend on its name and its type alone. Floats are normal. Integer tensors, sizes and
    scalars are the recorded launch's, cut or repeated to fit; without a record, an index tensor holds zeros.
    """
    func, device = kernel.func, "cuda" if kernel.target["kind"] == "cuda" else "cpu"
    recorded = {each.name: each for each in launch.arguments} if launch else {}
    symbols = _symbols(func, launch)
    inputs: dict[str, Any] = {}
    for index, (param, name) in enumerate(zip(func.params, parameter_names(func), strict=True)):
        if index in kernel.outputs:
            continue
        buffer = func.buffer_map.get(param)
        if buffer is None:
            inputs[name] = _scalar(kernel, param, recorded.get(name), symbols)
            continue
        shape, dtype = tensor_type(buffer, symbols)
        generator = torch.Generator(device).manual_seed(zlib.crc32(f"{_SEED} {name}".encode()))
        values = _values(math.prod(shape), dtype, recorded.get(name), generator).reshape(shape)
        inputs[name] = _with_strides(values, buffer, symbols)
    return inputs


def has_seeded_inputs(kernel: Kernel) -> bool:
    """Whether inputs can be made from a kernel's signature, which a bare pointer rules out."""
    return all(param in kernel.func.buffer_map or param.dtype != "handle" for param in kernel.func.params)


def has_free_integers(kernel: Kernel) -> bool:
    """Whether it takes a size or an integer that only a launch fixes."""
    scalars = (each for each in kernel.func.params if each not in kernel.func.buffer_map)
    return bool(_symbols(kernel.func, None)) or any("float" not in str(each.dtype) for each in scalars)


def _symbols(func: PrimFunc, launch: Launch | None) -> dict[str, int]:
    """A value for each variable in the parameters' shapes."""
    names = (
        str(each.name)
        for buffer in func.buffer_map.values()
        for size in buffer.shape
        for each in ties.undefined_vars(size)
    )
    return {**dict.fromkeys(names, DYNAMIC_SIZE), **(launch.symbols if launch else {})}


def _scalar(kernel: Kernel, param: Var, recorded: Argument | None, symbols: Mapping[str, int]) -> Any:
    dtype = str(param.dtype)
    if dtype == "handle":
        raise ToolError(f"cannot make an input for {param.name} of {kernel.name}: a pointer has no size; launch it")
    if recorded and recorded.shape is None and recorded.value is not None:
        return recorded.value
    return 1.0 if "float" in dtype else True if dtype == "bool" else symbols.get(str(param.name), 1)


def _values(count: int, dtype: torch.dtype, recorded: Argument | None, generator: torch.Generator) -> torch.Tensor:
    device = generator.device
    if dtype.is_floating_point and "float4" not in str(dtype):
        normal = torch.randn(count, generator=generator, device=device)
        return (normal if dtype.is_signed else normal.abs()).to(dtype)
    if recorded and recorded.shape is not None and recorded.value:
        known = torch.tensor(recorded.value, device=device)
        return known.repeat(math.ceil(count / len(known)))[:count].to(dtype)
    if dtype in _INDEX_TYPES:
        return torch.zeros(count, dtype=dtype, device=device)
    limit = 2 if dtype is torch.bool else 256
    return torch.randint(limit, (count * dtype.itemsize,), generator=generator, device=device, dtype=torch.uint8).view(
        dtype
    )


def _with_strides(values: torch.Tensor, buffer: Buffer, symbols: dict[str, int]) -> torch.Tensor:
    """The values in the layout that a buffer declares. A stride that nothing fixes is the densest that fits."""
    if not buffer.strides or buffer.dtype.bits < 8:
        return values
    strides: list[int] = []
    dense = 1
    for stride, size in zip(reversed(list(buffer.strides)), reversed(values.shape), strict=True):
        if type(stride).__name__ in ("Var", "SizeVar"):
            symbols[str(stride.name)] = max(symbols.get(str(stride.name), dense), dense)
        try:
            strides.insert(0, value_of(stride, symbols))
        except KeyError:
            strides.insert(0, dense)
        dense = max(dense, strides[0] * size)
    if tuple(strides) == values.stride() or 0 in strides:
        return values
    return torch.empty_strided(values.shape, strides, dtype=values.dtype, device=values.device).copy_(values)
