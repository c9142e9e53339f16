"""A script's view of the GPU that is present: its kernels really run, and each launch is recorded and watched."""

from __future__ import annotations

import copy
import dis
import functools
import random
import sys
import traceback
from collections.abc import Callable
from dataclasses import replace
from types import FrameType
from typing import Any

import numpy
import torch

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.patches import patch
from tiletools.core.compiler.diagnose import diagnose
from tiletools.core.compiler.lowering import identity
from tiletools.core.compiler.targets import steer_targets
from tiletools.core.cuda.present import present_gpu
from tiletools.core.devices.interface import Adapter, Device, DeviceHost
from tiletools.core.devices.launches import describe_launch, is_capturing
from tiletools.core.devices.real.building import built_once, is_built
from tiletools.core.devices.real.bulk_writes import show_writes_of_launch, show_writes_of_libraries
from tiletools.core.devices.real.watch import run_failure, watched
from tiletools.core.devices.seeded_inputs import has_seeded_inputs, seeded_inputs
from tiletools.core.errors import ToolError
from tiletools.core.ir.resources import launch_resources
from tiletools.core.model.arch import Arch
from tiletools.core.model.failure import Failed, Failure, Stage
from tiletools.core.model.kernel import Kernel
from tiletools.core.model.position import is_user_file
from tiletools.core.model.request import OnDevice
from tiletools.core.workers.fork_server import send_event

_READS = ("__bool__", "__float__", "__int__", "item", "tolist", "numpy", "allclose", "equal")


class RealDevice(Device):
    """The GPU that is present."""

    executes = True

    def __init__(self, host: DeviceHost) -> None:
        super().__init__(host)
        self._launching = host.request.launching
        self.latest: Kernel | None = None  # the kernel that was launched last
        self._launchers: dict[int, Callable[..., Any]] = {}  # by the kernel's index
        self._described: set[object] = set()
        self._launched: set[int] = set()
        self._told: set[tuple[int, bool]] = set()
        self._in_graph: Kernel | None = None
        self._readers: list[FrameType] = []  # the stack when the script last read a value, since the latest launch

    def install(self) -> None:
        for seed in (random.seed, numpy.random.seed, torch.manual_seed):  # so that two runs get the same inputs
            seed(0)
        self._notice_reads()
        if (arch := self.host.request.arch) and (gpu := present_gpu()) and gpu.capability != arch.capability:
            _claim_capability(arch)
        if self._launching.sanitizer == "initcheck":
            show_writes_of_libraries()
        steer_targets(self.host.arch, self.host.request.arch)

    def adapter(self, kernel: Kernel, compiled: Any, by_tilelang: Callable[[], Adapter]) -> Adapter:
        gpu, excess = present_gpu(), None
        if kernel.is_cuda and not gpu:
            raise ToolError(f"running {kernel.name} needs an NVIDIA GPU, and there is none")
        if kernel.is_cuda and (kernel.backend == "tvm_ffi" or self._launching.sanitizer or is_built(kernel)):
            built = built_once(kernel, self._launching)
            compiled.artifact, adapter, excess = built.lowered.artifact, copy.copy(built.adapter), built.excess
            if kernel.backend != "tvm_ffi":  # each launch is waited for, so its `stream` does not matter
                adapter.func = lambda *values, **_: built.adapter.func(*values)
        else:
            # The driver takes a plain arch's PTX to a newer GPU. The nvrtc backend compiles for the GPU in any case.
            if gpu and kernel.is_cuda and kernel.backend == "cython" and not gpu.runs_natively(kernel.arch):
                virtual = kernel.arch.replace("sm_", "compute_")
                compiled.compile_flags = [*(compiled.compile_flags or ()), f"-gencode=arch={virtual},code={virtual}"]
            adapter = by_tilelang()
        adapter.func = self._launchers[kernel.index] = functools.partial(self._launch, kernel, adapter.func, excess)
        return adapter

    def finish(self) -> None:
        """If the request is `seeded`, launch each kernel that the script has asked for and not launched."""
        for kernel in self.host.kernels if self._launching.seeded else ():
            if kernel.index in self._launched or kernel.is_tuned or not has_seeded_inputs(kernel):
                continue
            launcher = self._launchers.get(kernel.index)
            if kernel.only_lowered and kernel.is_cuda and present_gpu():
                with self.host.as_script():
                    built = built_once(kernel, self._launching)
                launcher = functools.partial(self._launch, kernel, built.adapter, built.excess)
            if launcher:
                recorded = (each for each in self._launching.recorded if each.kernel == kernel.name)
                launcher(*seeded_inputs(kernel, next(recorded, None)).values())

    def _launch(
        self, kernel: Kernel, launch: Callable[..., Any], excess: Failure | None, *values: object, **options: Any
    ) -> Any:
        with self.host.as_script():
            if excess:
                raise Failed(excess)
            self.latest = None  # what is read to describe the launch is no read of the script's
            self._describe(kernel, values, options)
            self._launched.add(kernel.index)
            self.latest, self._readers = kernel, []
            self._in_graph = kernel if is_capturing() else self._in_graph
            self._tell_sanitizer(kernel, finished=False)
            with watched(kernel, self._launching.seconds):
                result = launch(*values, **options)
            self._tell_sanitizer(kernel, finished=not is_capturing())
        if self._launching.sanitizer == "initcheck":
            show_writes_of_launch(kernel, values, result)
        return result

    def _tell_sanitizer(self, kernel: Kernel, finished: bool) -> None:
        if self._launching.sanitizer and kernel.is_cuda and (kernel.index, finished) not in self._told:
            self._told.add((kernel.index, finished))
            functions = launch_resources(built_once(kernel).lowered.artifact.device_mod)
            send_event(OnDevice(kernel.index, tuple(each.name for each in functions), finished))

    def _describe(self, kernel: Kernel, values: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        """Report a launch, unless there was one like it; a benchmark makes thousands."""
        given = ((v.dtype, v.shape, v.stride()) if isinstance(v, torch.Tensor) else repr(v) for v in values)
        key = (kernel.index, *given)
        if key not in self._described and len(values) == len(kernel.func.params) - len(kernel.outputs):
            self._described.add(key)
            self.host.launched(describe_launch(kernel, values, keywords, contents=False), values)

    def diagnose(self, error: BaseException) -> Failure:
        """A check of values that fails after a launch is a mismatch."""
        failure = diagnose(error)
        if self.latest is None or failure.stage is not Stage.SCRIPT:
            return failure
        if self._in_graph and "CUDA error" in failure.message:  # a graph's launches cannot be waited for
            return run_failure(error, self._in_graph, failure.position)
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        if not frames:
            return failure
        file = frames[-1].f_code.co_filename
        compared = isinstance(error, AssertionError) and any(part in file for part in ties.COMPARING_FILES)
        verdict = isinstance(error, AssertionError | SystemExit) or _raises(frames[-1])
        if compared or (verdict and is_user_file(file) and frames[-1] in self._readers):
            return replace(failure, stage=Stage.RUN, type="mismatch", **identity(self.latest))
        return failure

    def _notice_reads(self) -> None:
        def noticed(read: Callable[..., Any]) -> Callable[..., Any]:
            @functools.wraps(read)
            def wrapper(*args: Any, **kwargs: Any) -> Any:
                if self.latest:
                    self.values_read = True
                    self._readers = [frame for frame, _ in traceback.walk_stack(sys._getframe(1))]
                return read(*args, **kwargs)

            return wrapper

        for owner in (torch.Tensor, torch):
            for name in _READS:
                if hasattr(owner, name):
                    patch(owner, name, noticed(getattr(owner, name)))


def _raises(frame: FrameType) -> bool:
    """Whether a frame ended in a `raise` statement of its own, and not in a failed operation."""
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] == "RAISE_VARARGS"


def _claim_capability(arch: Arch) -> None:
    """Let the user's code see the arch that it is compiled for. Libraries, which compile for the GPU, see the truth."""

    class Claimed:
        major, minor = arch.capability
        shared_memory_per_block_optin, shared_memory_per_multiprocessor = arch.shared_per_block, arch.shared_per_sm

        def __init__(self, real: Any) -> None:
            self._real = real

        def __getattr__(self, name: str) -> Any:
            return getattr(self._real, name)

    def asked_by_user() -> bool:
        return is_user_file(sys._getframe(2).f_code.co_filename)

    def claimed_capability(*args: Any, **options: Any) -> Any:
        return arch.capability if asked_by_user() else capability(*args, **options)

    def claimed_properties(*args: Any, **options: Any) -> Any:
        return Claimed(properties(*args, **options)) if asked_by_user() else properties(*args, **options)

    capability = patch(torch.cuda, "get_device_capability", claimed_capability)
    properties = patch(torch.cuda, "get_device_properties", claimed_properties)
