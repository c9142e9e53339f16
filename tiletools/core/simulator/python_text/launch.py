"""One launch on the interpreter, from torch tensors to torch tensors."""

from __future__ import annotations

import ast
import inspect
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import torch

from tiletools.core.model.kernel import Definition
from tiletools.core.simulator.python_text import lanes
from tiletools.core.simulator.python_text.kernel_text import interpretable_function
from tiletools.core.simulator.python_text.lanes import NoOpinion, State, state
from tiletools.core.simulator.python_text.language import Language
from tiletools.core.simulator.python_text.memory import DType, Memory, Region

_MOST_ELEMENTS = 1 << 26


def interpret_definition(
    definition: Definition,
    arguments: Mapping[str, Any],
    written: Collection[str],
    symbols: Mapping[str, int],
    *,
    guarded: bool,
    seconds: float,
) -> dict[str, torch.Tensor]:
    """What the `written` tensors hold after the function that the frontend has run. The arguments stay as they are.

    With `guarded`, an access past the end of a tensor reads zero and writes nothing. Raises `NoOpinion` or `Flaw`.
    """
    function = inspect.unwrap(definition.function)

    def call(values: dict[str, Any]) -> None:
        parameters = inspect.signature(function).parameters
        outputs = [each for key, each in values.items() if key not in parameters]
        language = Language({**definition.constants, **symbols}, outputs)
        scope = {**function.__globals__, **definition.scope, **inspect.getclosurevars(function).nonlocals}
        names = {key: _stand_in(each, language, symbols) for key, each in scope.items()}
        given = {key: values.get(key, definition.arguments.get(key, each.default)) for key, each in parameters.items()}
        _defined(interpretable_function(inspect.getsource(function)), names, function.__name__)(**given)

    return _run(call, arguments, written, State(guarded, time.process_time() + seconds))


def _stand_in(value: object, language: Language, symbols: Mapping[str, int]) -> object:
    """What the interpreter has for a name that a kernel takes from outside."""
    if inspect.ismodule(value) and "Kernel" in vars(value):
        return language
    if type(value).__name__ in ("Var", "SizeVar"):
        return symbols.get(str(getattr(value, "name", "")), value)
    return value


def _defined(module: ast.Module, names: dict[str, Any], name: str) -> Callable[..., object]:
    names = {**names, "_lanes": lanes, "_tile": Region.of, "_index": np.s_}
    exec(compile(module, "<interpreted>", "exec"), names)
    return names[name]


def _run(
    call: Callable[[dict[str, Any]], None], arguments: Mapping[str, Any], written: Collection[str], first: State
) -> dict[str, torch.Tensor]:
    if sum(each.numel() for each in arguments.values() if isinstance(each, torch.Tensor)) > _MOST_ELEMENTS:
        raise NoOpinion("the tensors are too large")
    vars(state).update(vars(first))
    try:
        values = {key: _buffer(key, value, key in written) for key, value in arguments.items()}
        with np.errstate(all="ignore", divide="raise"):
            call(values)
    except NoOpinion:
        raise
    except Exception as error:  # Python or NumPy refuses something that TileLang has a meaning for
        raise NoOpinion(f"{type(error).__name__}: {error}") from error
    return {key: torch.from_numpy(values[key].values).to(arguments[key].dtype) for key in written}


def _buffer(name: str, value: object, written: bool) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    dtype, tensor = DType(value.dtype), value.detach().cpu()
    if written or not hasattr(np, dtype):
        values = tensor.to(torch.float64 if tensor.is_floating_point() else torch.int64).numpy().astype(dtype.wide)
    else:
        values = tensor.numpy()
    return Memory(tuple(tensor.shape), dtype, "global" if written else "constant", values, name)
