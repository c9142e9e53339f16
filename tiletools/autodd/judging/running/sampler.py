"""Takes the `samples` in a worker: it stands between a script and its launches, and watches what it asks of torch."""

from __future__ import annotations

import collections
import functools
import zlib
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tiletools.autodd.isolation.isolate import isolate
from tiletools.autodd.judging.running.samples import Ended, Sample, ScriptCheck
from tiletools.core.capture import pytest_plugin
from tiletools.core.capture.session import Session
from tiletools.core.devices.launches import describe_launch, is_capturing
from tiletools.core.devices.torch_cuda.storage import Unobserved
from tiletools.core.model.kernel import Kernel, Spread
from tiletools.core.workers.fork_server import send_event

_SAMPLES = 64  # for each kernel; a benchmark launches thousands of times
_SAMPLED_ELEMENTS = 1 << 24
_CLOSENESS = ("isclose", "allclose", "equal")
_DIFFERENCES = ("sub", "__sub__", "eq", "__eq__", "ne", "__ne__", "cosine_similarity")
_RANDOM = ("rand", "normal", "uniform_", "bernoulli", "multinomial")

Launcher = Callable[..., Any]


class _CheckSpy(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.reseeded = False
        self.compared: tuple[Any, Any, tuple[float, float] | None] | None = None
        self._draws = collections.Counter[str]()

    def __torch_function__(self, func: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if self.reseeded and name.startswith(_RANDOM):
            self._reseed(args)
        result = func(*args, **kwargs)
        pair = [each for each in args[:2] if isinstance(each, torch.Tensor)]
        if len(pair) == 2 and pair[0].shape == pair[1].shape and not pytest_plugin.failed:
            if name in _CLOSENESS:
                given = {"rtol": 1e-5, "atol": 1e-8, **dict(zip(("rtol", "atol"), args[2:], strict=False)), **kwargs}
                self.compared = (*pair, (0, 0) if name == "equal" else (given["atol"], given["rtol"]))  # type: ignore[assignment]
            elif name in _DIFFERENCES and pair[0].dim() and not (self.compared and self.compared[2]):
                self.compared = (*pair, None)  # type: ignore[assignment]
        return result

    def _reseed(self, args: Any) -> None:
        sizes = [each.shape if isinstance(each, torch.Tensor) else each for each in args]
        key = repr([size for each in sizes for size in (each if isinstance(each, tuple | list) else [each])])
        self._draws[key] += 1
        torch.manual_seed(zlib.crc32(f"{key} {self._draws[key]}".encode()))


_watcher = _CheckSpy()


def start(session: Session, sampled: bool, reseeded: bool) -> None:
    """Send a `Sample` before each launch, and watch for comparisons."""
    counts = collections.Counter[int]()

    def launch(kernel: Kernel, usual: Launcher, *values: Any, **options: Any) -> Any:
        if pytest_plugin.failed:  # later tests go on, but the first failure is the one to keep
            return usual(*values, **options)
        counts[kernel.index] += 1
        whole = len(values) + len(kernel.outputs) == len(kernel.func.params)
        if sampled and whole and counts[kernel.index] <= _SAMPLES and not is_capturing():
            described = describe_launch(kernel, values)
            named = zip(described.arguments, values, strict=True)
            spreads = {each.name: _spread(value) for each, value in named if isinstance(value, torch.Tensor)}
            send_event(Sample(described, {k: v for k, v in spreads.items() if v}, _alone(session, kernel)))
        _watcher.compared = None
        return usual(*values, **options)

    _wrap_launches(session, launch)
    _watcher.reseeded = reseeded
    _watcher.__enter__()


def finish() -> None:
    """Send `Ended`."""
    _watcher.__exit__(None, None, None)
    try:
        comparison = _watcher.compared and _comparison(*_watcher.compared)
    except RuntimeError:  # a fault has taken the GPU with it
        comparison = None
    send_event(Ended(comparison))


def _wrap_launches(session: Session, launch: Launcher) -> None:
    usual = session.adapter

    def adapter(kernel: Kernel, compiled: Any) -> Any:
        made = usual(kernel, compiled)
        made.func = functools.partial(launch, kernel, made.func)
        return made

    session.adapter = adapter


@functools.cache
def _alone(session: Session, kernel: Kernel) -> str | None:
    definition = session.definitions.of(kernel.func)
    forms = isolate(definition, kernel) if definition else []
    return forms[0].text if forms and "\n@T.prim_func\n" in forms[0].text else None


def _spread(tensor: torch.Tensor) -> Spread | None:
    """None for a tensor that is empty, or whose type torch cannot convert."""
    try:
        with Unobserved():
            values = tensor.detach().flatten()[:_SAMPLED_ELEMENTS].double().nan_to_num(0, 0, 0)
            low, high, mean, deviation = map(
                float, (values.min(), values.max(), values.mean(), values.std(correction=0))
            )
            return Spread(low, high, mean, deviation, skips_zero=low < 0 < high and bool(values.all()))
    except RuntimeError:
        return None


def _comparison(first: torch.Tensor, second: torch.Tensor, tolerance: tuple[float, float] | None) -> ScriptCheck | None:
    a, b = (each.detach().to(first.device, torch.float32) for each in (first, second))
    spreads = tuple(filter(None, map(_spread, (a, b, a - b))))
    atol, rtol = tolerance or (1e-2, 1e-2)
    wrong = 1 - torch.isclose(a, b, rtol, atol).float().mean().item()
    return ScriptCheck(tuple(a.shape), spreads, tolerance, wrong, not (a - b).isfinite().all()) if spreads else None
