"""From a `Kernel` to CUDA and to a cubin, as `tilelang.compile` would do it. Call these in a worker."""

from __future__ import annotations

import collections
import contextlib
import os
import re
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.callbacks import Callback, has_callback, wrapping_callback
from tiletools.core.compatibility.extras import assume_extras, require_cuda_codegen, with_outputs
from tiletools.core.compatibility.line_directives import emitting_lines
from tiletools.core.compatibility.nodes import Module
from tiletools.core.compiler.debug_switches import without_debug_output
from tiletools.core.compiler.diagnose import diagnose
from tiletools.core.compiler.passes import OBSERVER_FAULT, PassObserver, PassRun, StopAfter, Stopped, observing
from tiletools.core.cuda.nvcc_errors import NvccError, Step
from tiletools.core.cuda.source_map import MappedText, split_line_directives
from tiletools.core.cuda.toolchain import Binary, check_cuda, compile_cuda
from tiletools.core.errors import ToolError
from tiletools.core.ir.features import missing_feature, missing_instruction
from tiletools.core.ir.statements import declared_names
from tiletools.core.model.failure import Failed, Failure, Stage, names_in
from tiletools.core.model.kernel import Kernel
from tiletools.core.model.need import MISSING_FEATURE, Need
from tiletools.core.workers import progress_file


@dataclass(frozen=True, eq=False)
class Lowered:
    """A kernel after code generation. `artifact` is TileLang's, with `host_mod`, `device_mod` and `params`."""

    artifact: Any
    cuda: MappedText


_POSTPROCESSOR = ties.POSTPROCESSING_CALLBACK.format("cuda")
_latest: weakref.WeakKeyDictionary[Kernel, Lowered] = weakref.WeakKeyDictionary()


def lower(kernel: Kernel, observers: Sequence[PassObserver] = (), *, host: bool = False) -> Lowered:
    """Run the passes and generate the device code, and with `host` the host code too. Raises `Failed`."""
    if kernel.is_cuda:
        require_cuda_codegen()
    assume_extras()
    edited: list[MappedText] = []

    def postprocess(theirs: Callback, source: str, target: object) -> str:
        """Hide our `#line` directives from the script's callback, and keep what it makes of the rest."""
        cuda = split_line_directives(source)
        edited.append(cuda.edited(str(theirs(cuda.text, target))))
        return edited[-1].text

    editing = wrapping_callback(_POSTPROCESSOR, postprocess) if script_edits_cuda() else contextlib.nullcontext()
    with generating(kernel, observers, backend=kernel.backend, lines=True) as context, editing:
        func, backend = kernel.func, context.execution_backend
        if backend.name == "tvm_ffi" and not kernel.only_lowered:
            func, _ = with_outputs(func, kernel.outputs, backend)
        artifact = ties.lower_with_context_impl(
            func,
            context,
            runtime_only=False,
            enable_host_codegen=host and backend.enable_host_codegen,
            enable_device_compile=False,
        )
    cuda = edited[-1] if edited else split_line_directives(artifact.kernel_source)
    artifact.kernel_source = cuda.text
    _latest[kernel] = lowered = Lowered(artifact, cuda)
    return lowered


@contextlib.contextmanager
def generating(
    kernel: Kernel, observers: Sequence[PassObserver] = (), *, backend: str = "tvm_ffi", lines: bool = False
) -> Iterator[Any]:
    """The setting in which TileLang compiles a kernel, as its backend context. With `lines`, CUDA gets `#line`."""
    with (
        emitting_lines(lines) as for_lines,
        compiling(kernel),
        observing(*observers),
        ties.compile_pass_instrumentation(kernel.name, reuse_existing=False),
    ):
        configs = {**without_debug_output(kernel.pass_configs), **for_lines}
        context = ties.create_backend_context(dict(kernel.target), None, backend)
        instruments = ties.create_pass_instruments(context=kernel.name)
        with ties.PassContext(opt_level=3, config=configs, instruments=instruments), context.target:
            yield context


def script_edits_cuda() -> bool:
    """Whether a callback of the script's gets each kernel's CUDA, which it would not in another worker."""
    return has_callback(_POSTPROCESSOR)


def lower_as_far_as(kernel: Kernel, failure: Failure) -> Lowered | None:
    """Like `lower`, but give up, with None, as soon as the kernel is past the place of a failure."""
    place = (failure.pass_name, failure.pass_occurrence, 0)
    stop = StopAfter(lambda run: (run.name, run.occurrence, run.depth) == place)
    try:
        return lower(kernel, [stop], host=failure.pass_name is not None)
    except Stopped:
        return None


def lowered_once(kernel: Kernel) -> Lowered:
    """The result of the latest `lower` for this kernel, or of a new one."""
    return _latest.get(kernel) or lower(kernel)


def build(kernel: Kernel, cuda: MappedText, emit: Literal["ptx", "cubin"] = "cubin") -> Binary:
    """Run nvcc on a kernel's CUDA. Raises `Failed`, or `MissingTool` without nvcc."""
    with running_nvcc(kernel):
        return compile_cuda(cuda, kernel.arch, kernel.pass_configs, emit)


def look_for_errors(kernel: Kernel, cuda: MappedText, step: Step = "frontend") -> None:
    """Raise the `Failed` that `build` would raise in or before `step`, with NVRTC where that can stand in."""
    with running_nvcc(kernel):
        check_cuda(cuda, kernel.arch, kernel.pass_configs, step)


@contextlib.contextmanager
def running_nvcc(kernel: Kernel) -> Iterator[None]:
    """Give the block the kernel's variables, and turn an `NvccError` or a crash in it into the kernel's failure."""
    with progress_file.doing(stage=Stage.NVCC.value, **identity(kernel)), contextlib.ExitStack() as restoring:
        for name, value in kernel.variables.items():
            restoring.callback(os.environ.update, {name: os.environ.get(name, "")})
            os.environ[name] = value
        try:
            yield
        except NvccError as error:
            header = re.match(r"[\w.]+\.(?:h|hpp|cuh)\(\d+\)", error.message)
            origin = header[0] if header else error.step
            failure = Failure(Stage.NVCC, "exception", "", error.message, origin=origin, detail=error.output)
            seen_by_script = RuntimeError(f"Compilation error:\n{error.output}")
            raise Failed(_of_kernel(failure.at(error.position), kernel)) from seen_by_script


@contextlib.contextmanager
def compiling(kernel: Kernel, stage: Stage = Stage.LOWER) -> Iterator[None]:
    """Turn an exception or a crash in the compilation inside the block into a failure that names the pass."""
    tracker = _Tracker()
    with progress_file.doing(stage=stage.value, clock=tracker.clock, **identity(kernel)), observing(tracker):
        try:
            yield
        except (Failed, ToolError):
            raise
        except Exception as error:
            if str(error) == Stopped.MESSAGE:
                raise Stopped(Stopped.MESSAGE) from None
            if str(error).startswith(OBSERVER_FAULT):  # it has crossed C++
                raise ToolError(str(error)) from None
            now = progress_file.current()
            failure = diagnose(error, Stage(now["stage"]))
            failure = replace(failure, pass_name=now.get("pass_name"), pass_occurrence=now.get("pass_occurrence", 0))
            raise Failed(_of_kernel(failure, kernel)) from error


def identity(kernel: Kernel) -> dict[str, Any]:
    """The fields of a `Failure` that say whose it is."""
    return {"kernel": kernel.name, "kernel_index": kernel.index, "arch": kernel.arch}


def require_features(kernel: Kernel) -> None:
    """Raise `Failed` if the kernel uses what its arch lacks. Some such kernels compile, to a trap."""
    if need := missing_feature(kernel):
        raise Failed(lacking(kernel, need))


def lacking(kernel: Kernel, need: Need) -> Failure:
    """The failure of a kernel whose arch does not meet a need, in our own words."""
    message = f"{need.feature} needs {need.wanted}, and the arch is {kernel.arch}"
    return _for_lack_of(need, Failure(Stage.LOWER, "exception", MISSING_FEATURE, message, **identity(kernel)))


def _of_kernel(failure: Failure, kernel: Kernel) -> Failure:
    names = names_in(failure.message, declared_names(kernel.func))
    need = missing_feature(kernel) or missing_instruction(kernel, failure)
    failure = replace(failure, user_names=names, **identity(kernel))
    return _for_lack_of(need, failure) if need else failure


def _for_lack_of(need: Need, failure: Failure) -> Failure:
    return replace(failure, need=need, located=need.position is not None).at(need.position)


class _Tracker(PassObserver):
    """Notes the stage, the outermost running pass, and which pass has taken the most time."""

    def __init__(self) -> None:
        now = time.process_time()
        self.clock = progress_file.Clock(now, now)
        self._spent: dict[str, float] = collections.defaultdict(float)

    def before(self, module: Module, run: PassRun) -> None:
        if not run.depth:
            self.clock = self.clock._replace(pass_started=time.process_time() - self._spent[run.name])
            progress_file.note(
                stage=Stage.LOWER.value, pass_name=run.name, pass_occurrence=run.occurrence, clock=self.clock
            )

    def after(self, module: Module, run: PassRun) -> None:
        if not run.depth:
            now = time.process_time()
            self._spent[run.name] = seconds = now - self.clock.pass_started
            if seconds > self.clock.slowest_seconds:
                self.clock = self.clock._replace(slowest=run.name, slowest_seconds=seconds)
            self.clock = self.clock._replace(pass_started=now)
            progress_file.note(pass_name=None, pass_occurrence=0, clock=self.clock)

    def codegen(self, module: Module, generate: Callable[[], Any]) -> Any:
        progress_file.note(stage=Stage.CODEGEN.value)
        return generate()
