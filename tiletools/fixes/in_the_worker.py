"""What the search for fixes asks in a script's own process."""

from __future__ import annotations

import contextlib
import sys
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tiletools.analyze import Analyzer
from tiletools.check import Depth
from tiletools.core.capture.session import Session
from tiletools.core.compiler.arch_limits import exceeded_limit, needs_of
from tiletools.core.compiler.backends import build_as_tilelang
from tiletools.core.compiler.lowering import lower
from tiletools.core.devices.launches import looks_right, tensor_type
from tiletools.core.devices.torch_cuda.storage import Unobserved
from tiletools.core.errors import ToolError
from tiletools.core.ir.effects import written_parameters
from tiletools.core.model.failure import Failed
from tiletools.core.model.kernel import Kernel, Launch
from tiletools.core.model.position import is_blamable
from tiletools.fixes.checked_fix import Price


class TorchCalls(TorchFunctionMode):
    """Each distinct call of PyTorch, with its sizes and numbers: the inputs, the reference and the tolerance."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: set[str] = set()

    def __torch_function__(self, func: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        if (name := getattr(func, "__name__", "")) != "__get__" and _is_the_users_call():
            with Unobserved():
                self.seen.add(f"{name} {_outline([*args, *(kwargs or {}).values()])}")
        return func(*args, **(kwargs or {}))


def _is_the_users_call() -> bool:
    """TileLang and we make calls too, which depend on whether a kernel has compiled."""
    frame: FrameType | None = sys._getframe(2)
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "torch":
        frame = frame.f_back
    return frame is not None and is_blamable(frame.f_code.co_filename)


def _outline(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_outline(each) for each in value[:16]]
    if isinstance(value, torch.Tensor):
        return tuple(value.shape)
    return value if isinstance(value, int | float | slice | torch.dtype) else None


def built(depth: Depth, kernel: Kernel) -> Price | None:
    """A visit that fails unless the kernel compiles and fits. What is too large does not get to a compiler."""
    lowered = lower(kernel, host=True)
    if not kernel.is_cuda:
        return None
    if not (excess := exceeded_limit(kernel, lowered)):
        usage = build_as_tilelang(kernel, lowered, quick=depth is Depth.QUICK).usage
        if not (excess := exceeded_limit(kernel, lowered, usage)):
            needs = needs_of(lowered, usage)
            return Price(*(max(getattr(e, key) for e in needs) for key in ("shared_bytes", "registers", "spill_bytes")))
    raise Failed(excess)


def bound_of(kernel: Kernel, launch: Launch | None) -> float | None:
    """`analyze`'s, in seconds."""
    with contextlib.suppress(ToolError, ValueError):
        return Analyzer.analysis(kernel.func, kernel.arch, sizes=launch.symbols if launch else None).estimated_time
    return None


def conversions_for(kernel: Kernel, launch: Launch) -> list[str]:
    """For each argument, the methods that make it fit. What the kernel writes is left alone: it would get a copy."""
    func, written, found = kernel.func, written_parameters(kernel.func), []
    inputs = [at for at in range(len(func.params)) if at not in kernel.outputs]
    for at, given in zip(inputs, launch.arguments, strict=True) if not looks_right(kernel, launch) else ():
        buffer, methods = func.buffer_map.get(func.params[at]), ""
        if buffer is not None and given.shape and given.strides and at not in written:
            dtype = tensor_type(buffer, launch.symbols)[1]
            is_dense = torch.empty_strided(given.shape, given.strides, device="meta").is_contiguous()
            methods += ".cuda()" * (given.device == "cpu" and kernel.is_cuda)
            methods += f".to({dtype})" * (str(dtype) != f"torch.{given.dtype}") + ".contiguous()" * (not is_dense)
        found.append(methods)
    return found


def watch_calls(session: Session) -> None:
    """A `setup`."""
    vars(session)["torch_calls"] = TorchCalls().__enter__()


def calls_seen(session: Session, error: BaseException | None) -> frozenset[str]:
    """The `finish` that goes with it."""
    return frozenset(vars(session)["torch_calls"].seen)
