"""What a kernel finds under the name `T`."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from tiletools.core.simulator.arithmetic import FUNCTIONS, REDUCTIONS
from tiletools.core.simulator.number_types import widened
from tiletools.core.simulator.python_text import lanes
from tiletools.core.simulator.python_text.lanes import NoOpinion, state
from tiletools.core.simulator.python_text.memory import DType, Memory, Region

Operand = Memory | Region


def _blocks(*grid: Any, threads: Any = 128, **_hints: Any) -> Iterator[Any]:
    """`T.Kernel`, whose body runs once for each block."""
    state.launch, state.one_thread = state.numbers(), threads == 1
    for index in itertools.product(*(range(int(size)) for size in grid)):
        state.block = state.numbers()
        state.meet()
        yield index if len(index) != 1 else _Index(index[0])


class _Index(int):
    """The index in a grid of one dimension, which TileLang also lets a kernel unpack: `as (bx,)`."""

    def __iter__(self) -> Iterator[int]:
        return iter([int(self)])


def _serial(start: Any, stop: Any = None, step: Any = None, **_hints: Any) -> range:
    return range(0, start, step or 1) if stop is None else range(start, stop, step or 1)


def _allocate(kind: str, shape: Any, dtype: Any, scope: str = "") -> Memory:
    return Memory(shape, dtype, kind)


def _variable(dtype: Any, init: Any = None) -> Memory:
    return Memory(1, dtype, "local", None if init is None else np.array([DType(dtype)(init)]))


def _copy(src: Operand, dst: Operand, **_hints: Any) -> None:
    source, destination = Region.of(src), Region.of(dst)
    destination.sized_as(source).write(source.sized_as(destination).read())


def _fill(buffer: Operand, value: object = 0) -> None:
    Region.of(buffer).write(value)


def _gemm(
    A: Operand,
    B: Operand,
    C: Operand,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: Any = None,
    clear_accum: bool = False,
) -> None:
    a, b = (values.reshape(values.shape[-2:]) for values in (Region.of(A).read(), Region.of(B).read()))
    product = (a.T if transpose_A else a) @ (b.T if transpose_B else b)
    total = Region.of(C)
    total.write(product if clear_accum else product + total.read().reshape(product.shape))


def _reduction(combine: np.ufunc, first: Callable[[Any], Any]) -> Callable[..., None]:
    def reduce(buffer: Operand, out: Operand, dim: int = -1, clear: bool = True) -> None:
        result, tile = combine.reduce(first(Region.of(buffer).read()), axis=dim), Region.of(out)
        tile.write(result if clear else combine(result, tile.read().reshape(np.shape(result))))

    return reduce


def _cumsum(src: Operand, dst: Operand | None = None, dim: int = 0, reverse: bool = False) -> None:
    turned = functools.partial(np.flip, axis=dim) if reverse else np.asarray
    Region.of(dst or src).write(turned(turned(Region.of(src).read()).cumsum(dim)))


def _rounded(function: Callable[..., Any]) -> Callable[..., Any]:
    def compute(*operands: Any) -> Any:
        result = function(*(widened(each) if hasattr(each, "dtype") else each for each in operands))
        dtype = np.result_type(*operands)
        return np.asarray(result).astype(dtype)[()] if "float" in dtype.name and result.dtype.kind == "f" else result

    return compute


def _ceildiv(a: Any, b: Any) -> Any:
    return a // b + (a % b != 0)  # TileLang's (a + b - 1) // b is wrong for a negative b


_NAMES: dict[str, Any] = {
    **{name: _rounded(function) for name, function in FUNCTIONS.items()},
    "And": np.logical_and,
    "Or": np.logical_or,
    "Not": np.logical_not,
    "clamp": np.clip,
    "Select": np.where,
    **{f"alloc_{scope}": functools.partial(_allocate, scope) for scope in ("shared", "fragment", "local")},
    **dict.fromkeys(("serial", "Serial", "unroll", "Unroll", "vectorized"), _serial),
    **dict.fromkeys(("prim_func", "macro"), lambda function: function),
    **dict.fromkeys(("ceildiv", "cdiv"), _ceildiv),
    **dict.fromkeys(("fill", "clear"), _fill),
    "infinity": lambda dtype: math.inf,
    "Kernel": _blocks,
    "Parallel": lanes.parallel,
    "Pipelined": lambda start, stop=None, num_stages=0, **_hints: _serial(start, stop),
    "grid": lambda *extents: itertools.product(*map(range, extents)),
    "sync_threads": state.meet,
    "GemmWarpPolicy": SimpleNamespace(Square=None, FullRow=None, FullCol=None),
    "alloc_var": _variable,
    "copy": _copy,
    "gemm": _gemm,
    "cumsum": _cumsum,
    **{f"reduce_{name}": _reduction(how, np.abs if "abs" in name else np.asarray) for name, how in REDUCTIONS.items()},
    "dtype": DType,
    "cast": lambda value, dtype: DType(dtype)(value),
    "Cast": lambda dtype, value: DType(dtype)(value),
}


class Language:
    """Stands for `tilelang.language`, in a launch whose dynamic sizes are known."""

    def __init__(self, symbols: Mapping[str, int], outputs: Iterable[Memory] = ()) -> None:
        self._symbols, self._outputs = symbols, iter(outputs)

    def dynamic(self, names: str, dtype: str = "int32") -> int | tuple[int, ...]:
        """The values of one or more sizes."""
        values = tuple(int(self._symbols[each]) for each in names.replace(",", " ").split())
        return values if len(values) > 1 else values[0]

    const = dynamic

    def empty(self, *shape: object, **options: object) -> Memory:
        """An eager kernel's next output."""
        return next(self._outputs)

    def __getattr__(self, name: str) -> Any:
        try:
            return _NAMES.get(name) or DType(name)
        except NoOpinion:
            raise NoOpinion(f"T.{name} is unknown") from None
