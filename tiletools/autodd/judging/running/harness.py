"""Writes the lines that launch an isolated kernel under plain Python. They follow from its signature and a `Sample`.

Call it in a worker. A candidate's inputs are made by running these very lines, so the result does what the judge saw.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from tiletools.autodd.judging.running.samples import Sample, Spread
from tiletools.autodd.source.canonical import canonical
from tiletools.core.devices.launches import tensor_type
from tiletools.core.ir.effects import written_parameters
from tiletools.core.ir.statements import parameter_names
from tiletools.core.model.kernel import Argument, Kernel
from tiletools.core.model.syntax import parse_python

_MOST_ON_CPU = 1 << 25  # elements; the CPU draws the same numbers on every machine, but slowly
_LONGEST_LIST = 64
_DYNAMIC_SIZE = 128
_CASTS = {"float16": "half", "bfloat16": "bfloat16", "float64": "double", "int32": "int", "bool": "bool"}


def written_names(kernel: Kernel) -> list[str]:
    """The names of the tensors that a kernel may write."""
    func, names = kernel.func, parameter_names(kernel.func)
    return [names[at] for at in sorted(written_parameters(func)) if func.params[at] in func.buffer_map]


class Harness:
    """The inputs for the kernel of `text`. `filled` gives integer tensors one value, in place of the sample's."""

    def __init__(self, text: str, kernel: Kernel, sample: Sample, filled: Mapping[str, int]) -> None:
        *self._definitions, last = parse_python(text).body
        self.compilation = ast.unparse(last)
        self.symbols = _SymbolValues(sample.launch.symbols)
        self._move = ".cuda()" if kernel.is_cuda else ""
        self.inputs: dict[str, str] = {}  # an expression for each
        self._arguments: dict[str, Any] = {}
        self._scalars: set[str] = set()
        recorded = {each.name: each for each in sample.launch.arguments}
        for name, param in zip(parameter_names(kernel.func), kernel.func.params, strict=True):
            if (buffer := kernel.func.buffer_map.get(param)) is None:
                given = recorded[name].value if name in recorded else None  # it may have been a tensor
                usual = filled.get(name, 1.0 if "float" in str(param.dtype) else 1)
                self.inputs[name] = repr(given if isinstance(given, int | float) else usual)
                self._scalars.add(name)
                continue
            shape, dtype = tensor_type(buffer, self.symbols)
            spread = Spread(filled[name], filled[name], 0, 0) if name in filled else sample.spreads.get(name)
            made = _tensor(shape, dtype, spread, recorded.get(name))
            large = kernel.is_cuda and math.prod(shape) > _MOST_ON_CPU
            self.inputs[name] = made.replace("@", ", device='cuda'" * large)

    @classmethod
    def of(cls, text: str, kernel: Kernel, sample: Sample, filled: Mapping[str, int]) -> Harness | None:
        """None if torch has no tensor of some type or size."""
        try:
            (harness := cls(text, kernel, sample, filled)).arguments()
        except (ValueError, KeyError, TypeError, RuntimeError):
            return None
        return harness

    def arguments(self) -> dict[str, Any]:
        """The inputs, by name. They are on the CPU unless they are very large."""
        if not self._arguments:
            torch.manual_seed(0)
            self._arguments = {name: eval(made, {"torch": torch}) for name, made in self.inputs.items()}
        return self._arguments

    def launch(self, compilation: str | None = None, instead: Mapping[str, str] | None = None) -> str:
        """A launch on the inputs. It may be of another build, and with other expressions `instead` of some."""
        arguments = ((instead or {}).get(name, name) for name in self.inputs)
        return f"{compilation or self.compilation}({', '.join(arguments)})"

    def program(self, lines: Sequence[str], launches: int = 1) -> str:
        """The whole file: the kernel, its inputs and these lines. With several `launches`, it is compiled once."""
        before = ["torch.manual_seed(0)"] * any("torch.rand" in made for made in self.inputs.values())
        before += [f"{name} = {made}{self._move * (name not in self._scalars)}" for name, made in self.inputs.items()]
        if launches > 1:
            inner = [f"    {line.replace(self.compilation, 'compiled')}" for line in (*before, *lines)]
            before, lines = [f"compiled = {self.compilation}", f"for _ in range({launches}):"], inner
        kernel = ast.unparse(ast.Module(self._definitions, [])).replace("import torch\n", "")
        return canonical("\n".join(["import torch", kernel, *before, *lines]))


class _SymbolValues(dict[str, int]):
    """The recorded dynamic sizes, and one value for all others."""

    def __missing__(self, name: str) -> int:
        return _DYNAMIC_SIZE

    def __contains__(self, name: object) -> bool:
        return True


def _tensor(shape: tuple[int, ...], dtype: torch.dtype, spread: Spread | None, recorded: Argument | None) -> str:
    """An expression for a tensor that is like the one that the script gave. `@` marks the place for a device."""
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
