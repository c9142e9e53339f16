"""Each dtype's bits and its rounding, on NumPy arrays."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import torch

Array = Any  # an array of NumPy's, or one of its scalars

_ALIASES = {
    "float": "float32",
    "half": "float16",
    "double": "float64",
    "int": "int32",
    "handle": "uint64",
    "custom[tfloat32]": "float32",  # its low bits are dropped by the tensor cores alone
    "float8_e4m3": "float8_e4m3fn",
}
_HALVES = {np.dtype(np.float16): torch.float16, np.dtype(ml_dtypes.bfloat16): torch.bfloat16}
_WORTH_TORCH = 2048  # elements; PyTorch converts halves many times as fast as NumPy, but takes longer to start


class NotModelled(Exception):
    """The kernel does something that the simulator cannot know the effect of. The message says what."""


@dataclass(frozen=True, eq=False)
class NumberType:
    """The type of one element. In an array, one of fewer than eight bits takes a byte."""

    name: str
    dtype: np.dtype
    bits: int
    raw: np.dtype  # the unsigned integer of its size
    is_float: bool


@functools.cache
def number_type(name: str) -> NumberType:
    """The type for TileLang's or PyTorch's name of a dtype; of a vector, that of its elements."""
    scalar = re.sub(r"_?x\d+$", "", name.removeprefix("torch."))
    if (scalar := _ALIASES.get(scalar, scalar)) != name:
        return number_type(scalar)
    if not hasattr(ml_dtypes, name) and name not in np.sctypeDict:
        raise NotModelled(f"the dtype {name} is not modelled")
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    width = re.search(r"\d+", name)
    bits = int(width[0]) if width else 8
    if bits not in (4, 8, 16, 32, 64):
        raise NotModelled(f"the dtype {name} is not modelled")
    return NumberType(name, dtype, bits, np.dtype(f"u{dtype.itemsize}"), "float" in name)


def as_tensor(array: Array) -> torch.Tensor:
    """The same numbers for PyTorch, without a copy where it can be helped."""
    array = np.asarray(array)
    return torch.from_numpy(array if array.flags.writeable else array.copy())


def widened(array: Array) -> Array:
    """The same numbers in a type that NumPy computes with at full speed."""
    dtype = array.dtype
    if dtype in _HALVES:
        if array.size < _WORTH_TORCH:
            return array.astype(np.float32)
        return as_tensor(array.view(np.int16)).view(_HALVES[dtype]).float().numpy()
    if dtype.isbuiltin == 1:
        return array
    return _every_value(dtype).take(array.view(np.uint8))


@functools.cache
def _every_value(dtype: np.dtype) -> Array:
    with np.errstate(invalid="ignore"):
        return np.arange(256, dtype=np.uint8).view(dtype).astype(np.float32 if "float" in dtype.name else np.int8)


def converted(array: Array, target: NumberType) -> Array:
    """A cast, as CUDA does it: to nearest even, with saturation into 8 and 4 bits, and toward zero into integers."""
    if array.dtype == target.dtype:
        return array
    array = widened(array)
    if target.dtype in _HALVES and array.dtype == np.float32 and array.size >= _WORTH_TORCH:
        return as_tensor(array).to(_HALVES[target.dtype]).view(torch.int16).numpy().view(target.dtype)
    if target.is_float and target.bits <= 8:
        limits = ml_dtypes.finfo(target.dtype)
        array = array.astype(np.float32)
        if "e8m0" in target.name:  # a scale is rounded up
            array = np.exp2(np.ceil(np.log2(np.maximum(np.abs(array), float(limits.tiny), dtype=np.float64))))
        array = np.clip(array, -float(limits.max), float(limits.max))
    elif array.dtype.kind == "f" and not target.is_float and target.dtype != np.bool_:
        array = _truncated(array, target)
    return array.astype(target.dtype)


def _truncated(array: Array, target: NumberType) -> Array:
    """An integer narrower than a register is the low bits of a saturated one. A NaN gives 0 unless a type is long."""
    register = np.iinfo(target.dtype if target.bits >= 32 else np.int32)
    whole = np.nan_to_num(array.astype(np.float64), nan=0.0)
    inside = np.clip(whole, register.min, np.nextafter(register.max + 1.0, 0)).astype(register.dtype)
    inside = np.where(whole >= register.max, register.dtype.type(register.max), inside)
    is_long = target.bits == 64 or array.itemsize == 8
    return np.where(np.isnan(array), register.dtype.type(1) << register.bits - 1, inside) if is_long else inside


def reinterpreted(array: Array, source: NumberType, target: NumberType) -> Array:
    """The same bits as another type. If the sizes differ, the last axis holds the elements, lowest first."""
    if source.bits == target.bits:
        return array.view(target.dtype)
    data = np.ascontiguousarray(array).view(np.uint8)
    if source.bits == 4:
        data = np.ascontiguousarray((data[..., 0::2] & 15) | (data[..., 1::2] << 4))
    if target.bits == 4:
        data = np.stack([data & 15, data >> 4], -1).reshape(*data.shape[:-1], -1)
    return data.view(target.dtype)
