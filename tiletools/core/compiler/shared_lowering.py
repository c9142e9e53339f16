"""A kernel's lowering with its lines, its host code and its warnings, which is done once for all who need it."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, TypeVar

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.nodes import Module
from tiletools.core.compatibility.release import package_folder
from tiletools.core.compiler.kernel_warnings import KernelWarning, hearing_pass_warnings
from tiletools.core.compiler.lowering import Lowered, lower, script_edits_cuda
from tiletools.core.compiler.passes import Codegen, PassObserver, Skipping
from tiletools.core.compiler.spans import SpanKeeper
from tiletools.core.compiler.store import folders, reads_other_files, stored
from tiletools.core.cuda.source_map import MappedText
from tiletools.core.model.kernel import Boxed, Kernel
from tiletools.core.model.position import is_blamable

T = TypeVar("T")

_WITH_OUTPUT = ("dump", "visual", "profile", "print", "debug")  # in the names of settings that make passes show things

doubts: list[str] = []  # why TileLang may lower otherwise in this process than in another
cannot_be_patched = False  # set in a worker that runs nothing but kernels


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


def builds_alike_elsewhere(kernel: Kernel) -> bool:
    """Whether another process with the same `compiler_variables` would make the same of it."""
    if doubts or script_edits_cuda() or reads_other_files(kernel.ir.saved.replace('\\"', '"'), kernel.pass_configs):
        return False
    return cannot_be_patched or not _is_patched()


def _may_be_stored(kernel: Kernel) -> bool:
    """Whether it is built in the usual way, and the passes do nothing else."""
    settings = [*kernel.pass_configs, *(name for name in os.environ if name.startswith("TILELANG_PASS_PROFILE"))]
    shows = any(word in str(name).lower() for name in settings for word in _WITH_OUTPUT)
    return bool(folders()) and kernel.is_cuda and kernel.backend == "tvm_ffi" and not (kernel.group or shows)


def _is_patched() -> bool:
    """Whether a function of the user's, or of a library's, stands in one of TileLang's modules or classes."""
    modules = [each for name, each in list(sys.modules.items()) if name.startswith(("tilelang", "tvm"))]
    values = [value for each in modules if type(each) is ModuleType for value in list(vars(each).values())]
    classes = {
        id(each): each for each in values if type(each) is type and each.__module__.startswith(("tilelang", "tvm"))
    }
    values += [value for each in classes.values() for value in vars(each).values()]
    files = {each.__code__.co_filename for each in values if type(each) is FunctionType}
    own = f"{package_folder()}/"
    foreign = (
        each for each in files if not (each.startswith(own) or any(f"/{e}" in each for e in ties.LIBRARIES_USED))
    )
    return any(map(is_blamable, foreign))
