"""Inputs for a kernel, made from its signature and from what is known of a launch.

Each is an expression of plain PyTorch, so that a reproducer can hold the very lines whose values were judged.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.nodes import Buffer, PrimFunc
from tiletools.core.devices.launches import tensor_type, value_of
from tiletools.core.ir.statements import parameter_names
from tiletools.core.model.kernel import Argument, Kernel, Launch, Spread

_DYNAMIC_SIZE = 256  # for a size that neither the kernel nor a recorded launch fixes
_LONGEST_LIST = 64
_NORMAL = Spread(-4, 4, 0, 1)
_INDEX_TYPES = (torch.int16, torch.int32, torch.int64)
_CASTS = {"float16": "half", "bfloat16": "bfloat16", "float64": "double", "int32": "int", "bool": "bool"}


@dataclass(frozen=True)
class TensorRecipe:
    """How a tensor is made."""

    template: str  # an expression for its values, with `@` where more arguments of the first call can go
    shape: tuple[int, ...]
    dtype: torch.dtype
    strides: tuple[int, ...] | None  # None if it is dense

    def values(self, options: str = "") -> str:
        """The expression for a dense tensor."""
        return self.template.replace("@", options)

    def text(self, device: str, options: str = "") -> str:
        """The expression for the tensor on a device, as the kernel takes it."""
        if self.strides is None:
            return self.values(options) + ".cuda()" * (device == "cuda")
        empty = f"torch.empty_strided({self.shape}, {self.strides}, dtype={self.dtype}, device={device!r})"
        return f"{empty}.copy_({self.values(options)})"


Recipes = dict[str, TensorRecipe | float]


def input_recipes(kernel: Kernel, launch: Launch | None, spreads: Mapping[str, Spread] | None = None) -> Recipes:
    """A recipe for each tensor and a value for each scalar, by name and in order.

    Sizes, scalars and integer tensors are the launch's, cut or repeated to fit. With `spreads`, a tensor's values
    follow its entry, and one that has no entry holds zeros. Without them floats are normal, and unknown indices are 0.
    """
    func = kernel.func
    recorded = {each.name: each for each in launch.arguments} if launch else {}
    symbols = _symbols(func, launch)
    recipes: Recipes = {}
    for index, (param, name) in enumerate(zip(func.params, parameter_names(func), strict=True)):
        if index in kernel.outputs:
            continue
        given, spread = recorded[name].value if name in recorded else None, (spreads or {}).get(name)
        if (buffer := func.buffer_map.get(param)) is None:
            usual = 1.0 if "float" in str(param.dtype) else True if param.dtype == "bool" else symbols.get(name, 1)
            if spread and spread.low == spread.high and "int" in str(param.dtype):  # it was a tensor at that launch
                usual = int(spread.low)
            recipes[name] = given if isinstance(given, int | float) else usual
            continue
        shape, dtype = tensor_type(buffer, symbols)
        template = _unseen(shape, dtype, recorded.get(name)) if spreads is None else None
        template = template or _like(shape, dtype, spread, recorded.get(name))
        recipes[name] = TensorRecipe(template, shape, dtype, _strides(buffer, shape, symbols))
    return recipes


def seeded_inputs(kernel: Kernel, launch: Launch | None = None) -> dict[str, Any]:
    """The arguments for a kernel that no script launches. A tensor's values depend on its name and its type alone."""
    device = "cuda" if kernel.is_cuda else "cpu"

    def made(name: str, recipe: TensorRecipe) -> torch.Tensor:
        seeded = torch.Generator(device).manual_seed(zlib.crc32(f"0 {name}".encode()))
        options = f", device={device!r}" + ", generator=seeded" * ("torch.rand" in recipe.template)
        return eval(recipe.text(device, options), {"torch": torch, "seeded": seeded})

    recipes = input_recipes(kernel, launch).items()
    return {name: made(name, each) if isinstance(each, TensorRecipe) else each for name, each in recipes}


def has_seeded_inputs(kernel: Kernel) -> bool:
    """Whether inputs can be made from a kernel's signature, which a bare pointer rules out."""
    return all(param in kernel.func.buffer_map or param.dtype != "handle" for param in kernel.func.params)


def has_free_integers(kernel: Kernel) -> bool:
    """Whether it takes a size or an integer that only a launch fixes."""
    scalars = (each for each in kernel.func.params if each not in kernel.func.buffer_map)
    return bool(_symbols(kernel.func, None)) or any("float" not in str(each.dtype) for each in scalars)


def _symbols(func: PrimFunc, launch: Launch | None) -> dict[str, int]:
    """A value for each variable in the parameters' shapes."""
    sizes = (size for buffer in func.buffer_map.values() for size in buffer.shape)
    names = (str(each.name) for size in sizes for each in ties.undefined_vars(size))
    return {**dict.fromkeys(names, _DYNAMIC_SIZE), **(launch.symbols if launch else {})}


def _unseen(shape: tuple[int, ...], dtype: torch.dtype, recorded: Argument | None) -> str | None:
    """The values of a tensor of which no spread is known. None for zeros."""
    if dtype.is_floating_point and "float4" not in str(dtype):
        return _like(shape, dtype, _NORMAL if dtype.is_signed else Spread(0, 1, 0.5, 0.3), None)
    if recorded and recorded.shape is not None and recorded.value:
        known = list(recorded.value)
        repeated = f"torch.tensor({known}@).repeat({math.ceil(math.prod(shape) / len(known))})"
        return f"{repeated}[:{math.prod(shape)}].view({shape}).to({dtype})"
    if dtype in _INDEX_TYPES:
        return None
    limit, count = 2 if dtype is torch.bool else 256, math.prod(shape) * dtype.itemsize
    return f"torch.randint({limit}, ({count},), dtype=torch.uint8@).view({dtype}).view({shape})"


def _like(shape: tuple[int, ...], dtype: torch.dtype, spread: Spread | None, recorded: Argument | None) -> str:
    """A short expression for a tensor that is like the one that a script gave."""
    name, sizes = str(dtype).removeprefix("torch."), ", ".join(map(str, shape)) or "()"
    cast = f".{_CASTS[name]}()" if name in _CASTS else f".to({dtype})"
    from_float, from_integer = cast * (name != "float32"), cast * (name != "int64")
    if spread is None or spread.low == spread.high == 0 or (dtype.is_floating_point and spread.deviation > 1e4):
        return f"torch.zeros({sizes}@){from_float}"  # an output, or what was left in `torch.empty`
    if dtype.is_floating_point:
        return _floats(sizes, shape, spread) + from_float
    if spread.low == spread.high:
        return f"torch.full({shape}, {int(spread.low)}@){from_integer}"
    count, view = math.prod(shape), f".view({sizes})" * (len(shape) != 1)
    known = [int(each) for each in recorded.value] if recorded and recorded.value else []
    values = (known * math.ceil(count / len(known)))[:count] if known and count <= len(known) * 2 else []
    step = values[1] - values[0] if len(values) > 2 else 0
    if step and values == list(range(values[0], values[-1] + step, step)):
        return f"torch.arange({values[0]}, {values[-1] + step}, {step}@){view}{from_integer}"
    if 0 < len(values) <= _LONGEST_LIST:
        return f"torch.tensor({values}@){view}{from_integer}"
    ordered = ".sort().values" * bool(values and values == sorted(values))
    if spread.skips_zero:
        return f"torch.randint({int(spread.low)}, {int(spread.high)}, {shape}@).bitwise_or(1){ordered}{from_integer}"
    return f"torch.randint({int(spread.low)}, {int(spread.high) + 1}, {shape}@){ordered}{from_integer}"


def _floats(sizes: str, shape: tuple[int, ...], spread: Spread) -> str:
    if spread.low == spread.high:
        return f"torch.full({shape}, {spread.low!r}@)"
    if spread.low >= 0 or spread.high <= 0:  # the sign may matter, as to a logarithm
        draw, scale, offset = "rand", spread.high - spread.low, spread.low
        scale, offset = (1, 0) if offset >= 0 and 0.5 < spread.high < 2 else (scale, offset)
    else:
        draw, scale, offset = "randn", spread.deviation, spread.mean * (abs(spread.mean) > spread.deviation)
        scale = 1 if 0.7 < scale < 1.4 else scale
    return f"torch.{draw}({sizes}@)" + f".mul({scale:.2g})" * (scale != 1) + f".add({offset:.2g})" * (offset != 0)


def _strides(buffer: Buffer, shape: tuple[int, ...], symbols: dict[str, int]) -> tuple[int, ...] | None:
    """Those that a buffer declares, unless they are dense. A stride that nothing fixes is the densest that fits."""
    if not buffer.strides or buffer.dtype.bits < 8:
        return None
    strides: list[int] = []
    dense = 1
    for stride, size in zip(reversed(list(buffer.strides)), reversed(shape), strict=True):
        if type(stride).__name__ in ("Var", "SizeVar"):
            symbols[str(stride.name)] = max(symbols.get(str(stride.name), dense), dense)
        try:
            strides.insert(0, value_of(stride, symbols))
        except KeyError:
            strides.insert(0, dense)
        dense = max(dense, strides[0] * size)
    is_dense = strides == [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return None if is_dense or 0 in strides else tuple(strides)
