"""Takes each kernel of a script as far as is asked: to TIR, CUDA, PTX or SASS."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from tiletools.compile_only.target_flag import Target, checked_target
from tiletools.core.compiler.arch_limits import exceeded_limit
from tiletools.core.compiler.kernel_warnings import KernelWarning, hearing_pass_warnings
from tiletools.core.compiler.lines.locate import locate_all
from tiletools.core.compiler.lowering import build, lower
from tiletools.core.compiler.printer import Printer
from tiletools.core.compiler.shared_lowering import once_for
from tiletools.core.compiler.spans import SpanKeeper
from tiletools.core.console import terminal
from tiletools.core.cuda.installation import find_program
from tiletools.core.cuda.nvcc_errors import read_warnings
from tiletools.core.cuda.source_map import MappedText
from tiletools.core.cuda.toolchain import Usage, disassemble
from tiletools.core.errors import ToolError
from tiletools.core.ir.resources import LaunchResources, launch_resources
from tiletools.core.model.failure import Failure
from tiletools.core.model.kernel import Kernel
from tiletools.core.model.position import Position
from tiletools.core.model.request import Request, Run
from tiletools.core.run import run_script
from tiletools.core.workers.runner import in_parallel, run_in_worker

Emit = Literal["list", "tir", "cuda", "ptx", "sass", "cubin"]
Remark = tuple["Position | None", str]


@dataclass(frozen=True)
class Function:
    """One device function of a kernel. `usage` is None unless ptxas ran."""

    launch: LaunchResources
    usage: Usage | None = None

    @property
    def static_shared_bytes(self) -> int:
        return (self.usage or self.launch).static_shared_bytes

    @property
    def shared_bytes(self) -> int | None:
        """Static and dynamic together, unless that depends on the kernel's arguments."""
        dynamic = self.launch.dynamic_shared_bytes
        return self.static_shared_bytes + dynamic if isinstance(dynamic, int) else None


@dataclass(frozen=True)
class Compiled:
    """A kernel, and the texts that were made of it by their names in `Emit`."""

    kernel: Kernel
    texts: dict[str, MappedText]
    functions: tuple[Function, ...] = ()
    cubin: bytes = b""
    warnings: tuple[Remark, ...] = ()


@dataclass(frozen=True)
class Compilation:
    """The kernels of a script that compiled, and what went wrong."""

    run: Run[Compiled]
    kernels: tuple[Compiled, ...]
    errors: tuple[Failure, ...]
    tolerated: tuple[Failure, ...]  # the script or its autotuner goes on after these

    @property
    def warnings(self) -> list[Remark]:
        """Those of all kernels, each once."""
        return list(dict.fromkeys(warning for each in self.kernels for warning in each.warnings))


def compile_script(request: Request, emit: Emit, target: Target | None, tell: Callable[[str], None]) -> Compilation:
    """Run a script and compile its kernels, for `target` if there is one. `tell` hears of the progress."""
    for program in {"ptx": ["nvcc"], "cubin": ["nvcc"], "sass": ["nvcc", "nvdisasm"]}.get(emit, []):
        find_program(program)  # before any time is spent

    def follow(event: object) -> None:
        if isinstance(event, Kernel):
            tell(f"compiling {event.name} for {event.arch}")

    visit = functools.partial(_generate, emit=emit, target=target)
    request = replace(request, strict=emit not in ("list", "tir") and (target is None or request.arch is not None))
    run = run_script(request, visit, on_event=follow, on_output=terminal.echo)
    run.require_kernels()
    kernels = [each.value for each in run.kernels if each.value]
    errors = [run.failure] if run.failure else []
    tolerated = [failure for failure in run.failures if failure != run.failure]
    if emit in ("ptx", "sass", "cubin"):
        tell(f"running nvcc on {', '.join(dict.fromkeys(each.kernel.name for each in kernels))}")
        outcomes = in_parallel(lambda each: run_in_worker(_assemble, each, emit), kernels)
        tuned = {each.value.kernel.name for each in outcomes if each.value and _is_tuned(each.value.kernel)}
        for each, outcome in zip(kernels, outcomes, strict=True):
            if failure := outcome.failure:
                (tolerated if _is_tuned(each.kernel) and each.kernel.name in tuned else errors).append(failure)
        kernels = [each.value for each in outcomes if each.value]
    if not (kernels or errors):
        errors, tolerated = tolerated[:1], tolerated[1:]
    errors.sort(key=lambda failure: len(run.kernels) if failure.kernel_index is None else failure.kernel_index)
    met = [each.kernel for each in run.kernels]
    return Compilation(run, tuple(kernels), locate_all(met, errors), locate_all(met, tolerated))


def retargeted(kernel: Kernel, target: Target | None) -> Kernel:
    """In a worker: the kernel for the target that the user named."""
    options = checked_target(target or kernel.target)
    if target is None:
        return kernel
    if options["kind"] == kernel.target["kind"]:
        return replace(kernel, target=options)
    return replace(kernel, target=options, backend="auto", only_lowered=True)


def _is_tuned(kernel: Kernel) -> bool:
    return bool(kernel.call and kernel.call.config)


def _generate(kernel: Kernel, emit: Emit, target: Target | None) -> Compiled:
    kernel = retargeted(kernel, target)
    if emit in ("list", "tir"):
        return Compiled(kernel, {"tir": Printer().print(kernel.func)} if emit == "tir" else {})
    if emit != "cuda" and not kernel.is_cuda:
        raise ToolError(f"{kernel.name} has no {emit.upper()}, since its target is not CUDA: {dict(kernel.target)}")
    remarks: list[KernelWarning] = []
    cuda, functions, warnings = once_for(kernel, "cuda", functools.partial(_lowered, kernel), remarks.append)
    told = tuple((each.position, each.message) for each in remarks)
    return Compiled(kernel, {"cuda": cuda}, functions, warnings=(*told, *warnings))


def _lowered(
    kernel: Kernel, warn: Callable[[KernelWarning], object]
) -> tuple[MappedText, tuple[Function, ...], tuple[Remark, ...]]:
    with hearing_pass_warnings(kernel, warn) as listener:
        lowered = lower(kernel, [SpanKeeper(), listener])
    launches = launch_resources(lowered.artifact.device_mod) if kernel.target["kind"] == "cuda" else ()
    excess = exceeded_limit(kernel, lowered)
    warnings = ((excess.position, f"{kernel.name} cannot launch: {excess.message}"),) if excess else ()
    return lowered.cuda, tuple(map(Function, launches)), warnings


def _assemble(compiled: Compiled, emit: Emit) -> Compiled:
    cuda = compiled.texts["cuda"]
    kernel, goal = compiled.kernel, "ptx" if emit == "ptx" else "cubin"
    binary = once_for(kernel, (goal, cuda.text), lambda _: build(kernel, cuda, goal), print)  # type: ignore[arg-type]
    texts = {"cuda": cuda, "ptx": binary.ptx}
    if emit == "sass":
        texts["sass"] = disassemble(binary.cubin, cuda)
    usage = {each.name: each for each in binary.usage}
    functions = tuple(replace(each, usage=usage.get(each.launch.name)) for each in compiled.functions)
    warnings = (*compiled.warnings, *read_warnings(binary.output, cuda, binary.ptx))
    return Compiled(compiled.kernel, texts, functions, binary.cubin, warnings)
