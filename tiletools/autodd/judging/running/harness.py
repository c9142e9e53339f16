"""Writes the lines that launch an isolated kernel under plain Python. They follow from its signature and a `Sample`.

Call it in a worker. A candidate's inputs are made by running these very lines, so the result does what the judge saw.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from tiletools.autodd.judging.running.samples import Sample
from tiletools.autodd.source.canonical import canonical
from tiletools.core.devices.seeded_inputs import TensorRecipe, input_recipes
from tiletools.core.ir.effects import written_parameters
from tiletools.core.ir.statements import parameter_names
from tiletools.core.model.kernel import Kernel, Spread
from tiletools.core.model.syntax import parse_python

_MOST_ON_CPU = 1 << 25  # elements; the CPU draws the same numbers on every machine, but slowly


def written_names(kernel: Kernel) -> list[str]:
    """The names of the tensors that a kernel may write."""
    func, names = kernel.func, parameter_names(kernel.func)
    return [names[at] for at in sorted(written_parameters(func)) if func.params[at] in func.buffer_map]


class Harness:
    """The inputs for the kernel of `text`. `filled` gives integer tensors one value, in place of the sample's."""

    def __init__(self, text: str, kernel: Kernel, sample: Sample, filled: Mapping[str, int]) -> None:
        *self._definitions, last = parse_python(text).body
        self.compilation = ast.unparse(last)
        self._device = "cuda" if kernel.is_cuda else "cpu"
        spreads = {**sample.spreads, **{name: Spread(value, value, 0, 0) for name, value in filled.items()}}
        self.inputs = input_recipes(kernel, sample.launch, spreads)
        self._values: dict[str, torch.Tensor] = {}

    @classmethod
    def of(cls, text: str, kernel: Kernel, sample: Sample, filled: Mapping[str, int]) -> Harness | None:
        """None if torch has no tensor of some type or size."""
        try:
            (harness := cls(text, kernel, sample, filled)).arguments()
        except (ValueError, KeyError, TypeError, RuntimeError):
            return None
        return harness

    def arguments(self, *, harmless: bool = False) -> dict[str, Any]:
        """New copies of the inputs, by name. If they are to be `harmless`, integer tensors hold zeros."""
        tensors = {name: each for name, each in self.inputs.items() if isinstance(each, TensorRecipe)}
        if not self._values:
            torch.manual_seed(0)
            self._values = {name: eval(x.values(self._options(x)), {"torch": torch}) for name, x in tensors.items()}
        made: dict[str, Any] = dict(self.inputs)
        for name, values in self._values.items():
            kept = torch.zeros_like(values) if harmless and not values.is_floating_point() else values
            made[name] = self.copy_of(name, kept)
        return made

    def copy_of(self, name: str, values: torch.Tensor) -> torch.Tensor:
        """A tensor with these values, on the device and with the strides of the input of this name."""
        recipe = self.inputs[name]
        assert isinstance(recipe, TensorRecipe)
        if recipe.strides is None:
            return values.to(self._device, copy=True)
        return torch.empty_strided(recipe.shape, recipe.strides, dtype=recipe.dtype, device=self._device).copy_(values)

    def launch(self, compilation: str | None = None, instead: Mapping[str, str] | None = None) -> str:
        """A launch on the inputs. It may be of another build, and with other expressions `instead` of some."""
        arguments = ((instead or {}).get(name, name) for name in self.inputs)
        return f"{compilation or self.compilation}({', '.join(arguments)})"

    def program(self, lines: Sequence[str], launches: int = 1) -> str:
        """The whole file: the kernel, its inputs and these lines. With several `launches`, it is compiled once."""
        made = {
            name: each.text(self._device, self._options(each)) if isinstance(each, TensorRecipe) else repr(each)
            for name, each in self.inputs.items()
        }
        before = ["torch.manual_seed(0)"] * any("torch.rand" in text for text in made.values())
        before += [f"{name} = {text}" for name, text in made.items()]
        if launches > 1:
            inner = [f"    {line.replace(self.compilation, 'compiled')}" for line in (*before, *lines)]
            before, lines = [f"compiled = {self.compilation}", f"for _ in range({launches}):"], inner
        kernel = ast.unparse(ast.Module(self._definitions, [])).replace("import torch\n", "")
        return canonical("\n".join(["import torch", kernel, *before, *lines]))

    def _options(self, recipe: TensorRecipe) -> str:
        return ", device='cuda'" * (self._device == "cuda" and math.prod(recipe.shape) > _MOST_ON_CPU)
