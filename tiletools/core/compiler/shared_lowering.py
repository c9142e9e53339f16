"""A kernel's lowering with its lines, its host code and its warnings, which is done once for all who need it."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, TypeVar

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.nodes import Module
from tiletools.core.compiler.alterations import builds_alike_elsewhere
from tiletools.core.compiler.kernel_warnings import KernelWarning, hearing_pass_warnings
from tiletools.core.compiler.lowering import Lowered, lower
from tiletools.core.compiler.passes import Codegen, PassObserver, Skipping
from tiletools.core.compiler.spans import SpanKeeper
from tiletools.core.compiler.store import folders, stored
from tiletools.core.cuda.source_map import MappedText
from tiletools.core.model.kernel import Boxed, Kernel

T = TypeVar("T")

_WITH_OUTPUT = ("dump", "visual", "profile", "print", "debug")  # in the names of settings that make passes show things


@dataclass(frozen=True)
class _Saved:
    modules: Boxed  # for the device, for the host, and what the host's code is generated from
    cuda: MappedText
    host_code: str | None


class _HostIR(PassObserver):
    module: Module | None = None

    def any_codegen(self, call: Codegen, generate: Callable[[], Any]) -> Any:
        self.module = call.module if call.host else self.module
        return generate()


def lower_whole(
    kernel: Kernel, warn: Callable[[KernelWarning], object] = lambda _: None, without: Collection[str] = ()
) -> tuple[Lowered, Module]:
    """With the IR that the host code comes from. The passes in `without` are skipped. Raises `Failed`."""
    made: list[tuple[Lowered, Module]] = []

    def make(hear: Callable[[KernelWarning], object]) -> _Saved:
        with hearing_pass_warnings(kernel, hear) as listener:
            lowered = lower(kernel, [Skipping(without), SpanKeeper(), listener, watcher := _HostIR()], host=True)
        artifact = lowered.artifact
        made.append((lowered, host := watcher.module or artifact.host_mod))
        modules = Boxed(ties.convert([artifact.device_mod, artifact.host_mod, host]))
        return _Saved(modules, lowered.cuda, None if artifact.rt_mod is None else str(artifact.rt_mod.inspect_source()))

    saved = once_for(kernel, ("lowered", sorted(without)), make, warn)
    if made:
        return made[0]
    device, host_mod, host = saved.modules.get()
    code = saved.host_code and SimpleNamespace(inspect_source=functools.partial(str, saved.host_code))
    return Lowered(SimpleNamespace(device_mod=device, host_mod=host_mod, rt_mod=code), saved.cuda), host


def once_for(
    kernel: Kernel,
    purpose: object,
    make: Callable[[Callable[[KernelWarning], object]], T],
    warn: Callable[[KernelWarning], object],
) -> T:
    """What `make` gives, which depends on the kernel and on `purpose` alone. Its warnings are told each time."""
    told: list[KernelWarning] = []

    def hear(warning: KernelWarning) -> None:
        told.append(warning)
        warn(warning)

    if not (_may_be_stored(kernel) and builds_alike_elsewhere(kernel)):
        return make(warn)
    key = (purpose, kernel.ir.saved, kernel.target, kernel.pass_configs, kernel.outputs, kernel.only_lowered)
    value, warnings = stored(key, lambda: (make(hear), told), lasts=True)
    for each in warnings if warnings is not told else ():
        warn(each)
    return value


def _may_be_stored(kernel: Kernel) -> bool:
    """Whether it is built in the usual way, and the passes do nothing else."""
    settings = [*kernel.pass_configs, *(name for name in os.environ if name.startswith("TILELANG_PASS_PROFILE"))]
    shows = any(word in str(name).lower() for name in settings for word in _WITH_OUTPUT)
    return bool(folders()) and kernel.is_cuda and kernel.backend == "tvm_ffi" and not (kernel.group or shows)
