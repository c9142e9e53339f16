"""A candidate's run, as the worker sees it. The fork server loads this module once."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tiletools.autodd.source import observe
from tiletools.check import Depth, is_usual
from tiletools.core.compiler.alterations import builds_alike_elsewhere
from tiletools.core.compiler.lowering import look_for_errors, lower, lower_as_far_as
from tiletools.core.compiler.store import compiler_variables
from tiletools.core.cuda.installation import cuda_home
from tiletools.core.model.failure import Failed, Failure, Stage
from tiletools.core.model.kernel import Kernel
from tiletools.core.workers.fork_server import send_event

if TYPE_CHECKING:
    from tiletools.core.capture.session import Session


@dataclass(frozen=True)
class Compiling:
    """The event that tells which IR a kernel has."""

    index: int
    digest: str


def observed(session: Session) -> None:
    """The `setup` of a run whose lines and values are wanted."""
    observe.watch(session.request.script)


def lower_only(kernel: Kernel) -> None:
    """All but nvcc."""
    lower(kernel, host=True)


def needs_nvcc(kernel: Kernel) -> bool:
    """Whether TileLang would run nvcc on a kernel's CUDA and on nothing else, and can."""
    return is_usual(kernel) and cuda_home() is not None


def deepest(wanted: Depth) -> Depth:
    """That depth, if there is a compiler."""
    return wanted if cuda_home() else Depth.SOURCE


def compile_for(goal: Failure, known: Mapping[str, bool | None], kernel: Kernel) -> None:
    """Compile only as far as is needed to tell whether a kernel has the failure.

    `known` says, for IR that was compiled before, whether it had that failure (True), another (False) or none.
    """
    digest = ""
    if builds_alike_elsewhere(kernel):
        parts = kernel.func.script(show_meta=True), kernel.target, kernel.pass_configs, kernel.outputs
        digest = hashlib.sha1(repr((parts, compiler_variables())).encode()).hexdigest()[:20]
        send_event(Compiling(kernel.index, digest))
    if digest in known:
        if known[digest] is not None:
            failure = goal if known[digest] else replace(goal, origin="another place")
            raise Failed(replace(failure, kernel_index=kernel.index))
    elif (lowered := lower_as_far_as(kernel, goal)) and goal.stage is Stage.NVCC and needs_nvcc(kernel):
        look_for_errors(kernel, lowered.cuda, "ptxas" if goal.origin == "ptxas" else "frontend")
