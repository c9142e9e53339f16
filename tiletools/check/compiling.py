"""All that can go wrong with one kernel short of running it: passes, compilers, the arch's limits and its launches."""

from __future__ import annotations

import enum
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from tiletools.core.compiler import alterations
from tiletools.core.compiler.arch_limits import Footprint, exceeded_limit, needs_of
from tiletools.core.compiler.backends import build_as_tilelang, build_launcher
from tiletools.core.compiler.kernel_warnings import KernelWarning
from tiletools.core.compiler.lowering import Lowered, look_for_errors, lower, lowered_once, require_features
from tiletools.core.compiler.shared_lowering import lower_whole, once_for
from tiletools.core.cuda.toolchain import Usage
from tiletools.core.devices.host_code import refusal
from tiletools.core.model.failure import Failed, Failure, Stage
from tiletools.core.model.kernel import Kernel, Launch
from tiletools.core.workers.fork_server import send_event
from tiletools.core.workers.runner import Limits, Runner

if TYPE_CHECKING:
    from tiletools.core.capture.session import Session

_COMPILER_SECONDS = 600


class Depth(enum.Enum):
    """How far a kernel is taken."""

    LOWERED = enum.auto()  # through the passes and code generation
    SOURCE = enum.auto()  # and it is held against the arch's features and limits, and its launches
    LAUNCHER = enum.auto()  # and the host's side is built, as far as that needs no nvcc
    QUICK = enum.auto()  # through ptxas, with NVRTC in nvcc's place; nvcc confirms its errors
    FULL = enum.auto()  # as TileLang would build it


@dataclass(frozen=True)
class Examined:
    """What is known of a kernel."""

    failure: Failure | None = None
    refusals: Mapping[Launch, Failure] = field(default_factory=dict)
    resources: tuple[Footprint, ...] = ()
    warnings: tuple[KernelWarning, ...] = ()
    unbuilt: str | None = None
    seconds: float = 0.0


def examine(
    kernel: Kernel, launches: Sequence[Launch], depth: Depth, limits: Limits, workers: Runner, niceness: int = 0
) -> Examined:
    """Do it all in a worker of its own. A failure's line is not searched for."""
    warnings: list[KernelWarning] = []
    limits = replace(limits, seconds=_COMPILER_SECONDS + (limits.lowering or 0))
    outcome = workers.run(_examine_alone, kernel, launches, depth, niceness, limits=limits, on_event=warnings.append)
    found = outcome.value or Examined(outcome.failure)
    return replace(found, warnings=tuple(dict.fromkeys(warnings)), seconds=outcome.seconds)


def _examine_alone(kernel: Kernel, launches: Sequence[Launch], depth: Depth, niceness: int) -> Examined:
    alterations.cannot_be_patched = True
    os.nice(niceness)
    return examine_here(kernel, launches, depth)


def examine_here(kernel: Kernel, launches: Sequence[Launch], depth: Depth) -> Examined:
    """In a worker. It raises `Failed` for a failure that is not a launch's, and sends the warnings as events."""
    purpose = ("examined", kernel.name, kernel.index, launches, depth)
    return once_for(kernel, purpose, functools.partial(_examined, kernel, launches, depth), send_event)


def _examined(
    kernel: Kernel, launches: Sequence[Launch], depth: Depth, warn: Callable[[KernelWarning], object]
) -> Examined:
    lowered, _ = lower_whole(kernel, warn)
    if depth is Depth.LOWERED:
        return Examined()
    usage, unbuilt = _build(kernel, lowered, depth)
    require_features(kernel)
    if not kernel.is_cuda:
        return Examined(unbuilt=unbuilt)
    excess = exceeded_limit(kernel, lowered, usage)
    refusals = {each: failure for each in launches if not excess and (failure := refusal(kernel, lowered, each))}
    return Examined(excess, refusals, needs_of(lowered, usage), unbuilt=unbuilt)


def _build(kernel: Kernel, lowered: Lowered, depth: Depth) -> tuple[Sequence[Usage], str | None]:
    if depth is Depth.LAUNCHER and kernel.is_cuda:
        build_launcher(kernel, lowered)
    if depth is Depth.SOURCE or (depth is Depth.LAUNCHER and kernel.is_cuda):
        return (), "no compiler was run on it"
    built = build_as_tilelang(kernel, lowered, quick=depth is Depth.QUICK)
    return built.usage, built.unbuilt


def _takes_nvcc(kernel: Kernel, failure: Failure, limits: Limits, workers: Runner) -> bool:
    """Whether NVRTC does not have nvcc's error, as for a name that clashes with one of the C library's."""
    if failure.stage is not Stage.NVCC or failure.origin == "ptxas" or kernel.compiler != "nvcc":
        return False
    return not failure.same_as(workers.run(_look_with_nvrtc, kernel, limits=limits).failure)


def _look_with_nvrtc(kernel: Kernel) -> None:
    look_for_errors(kernel, lower(kernel).cuda)


def depth_to_show(kernel: Kernel, failure: Failure, limits: Limits, workers: Runner) -> Depth | None:
    """The least at which `judging_hooks` meet a failure; None if the passes and a look at the CUDA by NVRTC do."""
    if _takes_nvcc(kernel, failure, limits, workers):
        return Depth.FULL
    if failure.stage is Stage.RUN:
        return Depth.SOURCE
    if failure.stage is Stage.CODEGEN and (failure.origin == "host" or not is_usual(kernel)):
        return Depth.LAUNCHER if kernel.compiler in ("nvcc", "nvrtc") else Depth.QUICK
    return Depth.QUICK if failure.stage is Stage.NVCC and not is_usual(kernel) else None


def is_usual(kernel: Kernel) -> bool:
    """Whether TileLang builds it in the default way: its own CUDA alone goes to nvcc."""
    default = kernel.is_cuda and kernel.backend == "tvm_ffi" and kernel.compiler == "nvcc"
    return default and not (kernel.only_lowered or kernel.group)


def judging_hooks(depth: Depth) -> tuple[Callable[[Kernel], None], Callable[[Session], None]]:
    """The `visit` and the `setup` with which one dry run fails where the script would on a GPU of its arch."""
    return functools.partial(_compile, depth), functools.partial(_refuse_launches, depth)


def compile_as_check(depth: Depth, kernel: Kernel) -> None:
    """The `visit` of `judging_hooks` for the script's own kernels, whose lowerings are shared with other commands."""
    _build_or_fail(kernel, lower_whole(kernel)[0], depth)


def _compile(depth: Depth, kernel: Kernel) -> None:
    _build_or_fail(kernel, lower(kernel, host=True), depth)


def _build_or_fail(kernel: Kernel, lowered: Lowered, depth: Depth) -> None:
    usage, _ = _build(kernel, lowered, depth)
    if kernel.is_tuned and kernel.is_cuda and (excess := exceeded_limit(kernel, lowered, usage)):
        raise Failed(excess)  # a dry run's autotuner launches nothing


def _refuse_launches(depth: Depth, session: Session) -> None:
    @functools.cache
    def failure_of(kernel: Kernel, launch: Launch) -> Failure | None:
        lowered = lowered_once(kernel)
        excess = exceeded_limit(kernel, lowered, _build(kernel, lowered, depth)[0]) if kernel.is_cuda else None
        refused = refusal(kernel, lowered, launch)  # the arguments are checked before the driver sees the kernel
        return excess if excess and (not refused or refused.message == excess.message) else refused

    def on_launch(kernel: Kernel, launch: Launch) -> None:
        if failure := failure_of(kernel, launch):
            raise Failed(failure)

    session.on_launch = on_launch
