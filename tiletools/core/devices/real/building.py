"""From a `Kernel` to something that can be launched on the GPU that is present. Call these in a worker.

The passes, the CUDA, the host code and the adapter are TileLang's own. Only the compilers are called from here, so
that the code keeps its source map and a plain arch can run on a newer GPU.
"""

from __future__ import annotations

import copy
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.callbacks import wrapping_callback
from tiletools.core.compatibility.extras import with_outputs
from tiletools.core.compiler.arch_limits import exceeded_limit
from tiletools.core.compiler.lowering import Lowered, generating, lower, running_nvcc
from tiletools.core.compiler.passes import Skipping
from tiletools.core.compiler.spans import SpanKeeper
from tiletools.core.compiler.store import build_stored, stored
from tiletools.core.cuda import toolchain
from tiletools.core.cuda.present import present_gpu
from tiletools.core.cuda.source_map import MappedText
from tiletools.core.cuda.toolchain import Binary
from tiletools.core.devices.real.line_info import with_user_lines
from tiletools.core.errors import ToolError
from tiletools.core.model.failure import Failure
from tiletools.core.model.kernel import Kernel
from tiletools.core.model.request import Launching

_AS_C = ["-x", "c", "-Werror=implicit-function-declaration", "-w"]  # C++ spends most of a second on its headers


@dataclass(frozen=True)
class Built:
    """A kernel that is ready to launch. Launch it through `watched`."""

    lowered: Lowered  # its `artifact` has the runtime module
    binary: Binary  # for the kernel's own arch
    excess: Failure | None  # a limit of the kernel's own arch that it exceeds
    adapter: Any  # TileLang's; calling it launches the kernel and waits for nothing


_latest: dict[Kernel, Built] = {}


def build_for_gpu(kernel: Kernel, launching: Launching = Launching()) -> Built:  # noqa: B008 - it is frozen
    """Lower, compile and load a CUDA kernel. Raises `Failed`.

    This does not start CUDA. Without a GPU the kernel is built for its own arch.
    """
    runs_as = _arch_on_gpu(kernel)
    as_ffi = replace(kernel, backend="tvm_ffi", only_lowered=False)
    lowered = lower(as_ffi, [Skipping(launching.skipped_passes), SpanKeeper()])
    cuda, artifact = lowered.cuda, lowered.artifact
    with generating(kernel) as context:
        host = ties.host_codegen(artifact.host_mod, context)
    with ThreadPoolExecutor(1) as pool:
        library = pool.submit(_host_library, host, host.inspect_source())
        binary = build_stored(kernel, cuda, quick=launching.quick)
        cubin = _cubin(kernel, cuda, binary, runs_as, launching)
    with generating(kernel) as context, wrapping_callback(ties.COMPILE_CALLBACK, lambda *_: bytearray(cubin)):
        device = ties.device_codegen(artifact.device_mod, context)
        executable = ties.load_runtime_module(str(library.result()))
    host.import_module(device)
    executable.import_module(device)
    lowered = Lowered(copy.copy(artifact), cuda)  # not `replace`: an older release has no field for the target
    vars(lowered.artifact).update(host_mod=host, rt_mod=host)
    adapter = _adapter(kernel, lowered.artifact)
    adapter.executable = executable
    _latest[kernel] = built = Built(lowered, binary, exceeded_limit(kernel, lowered, binary.usage), adapter)
    return built


def built_once(kernel: Kernel, launching: Launching = Launching()) -> Built:  # noqa: B008 - it is frozen
    """The result of the latest `build_for_gpu` for this kernel, or of a new one. The script launches this."""
    return _latest.get(kernel) or build_for_gpu(kernel, launching)


def is_built(kernel: Kernel) -> bool:
    """Whether `build_for_gpu` has built this kernel."""
    return kernel in _latest


def _arch_on_gpu(kernel: Kernel) -> str:
    """The arch whose machine code the GPU needs for this kernel."""
    gpu = present_gpu()
    if gpu is None or gpu.runs_natively(kernel.arch):
        return kernel.arch
    if not gpu.runs(kernel.arch):
        raise ToolError(f"{kernel.name} is compiled for {kernel.arch}, which the {gpu.name} cannot run")
    return "sm_{}{}".format(*gpu.capability)


def _cubin(kernel: Kernel, cuda: MappedText, binary: Binary, runs_as: str, launching: Launching) -> bytes:
    """The machine code for the GPU: the binary's own, or what ptxas makes of its PTX, as the driver would."""
    if runs_as == kernel.arch and not launching.sanitizer:
        return binary.cubin
    ptx, configs = with_user_lines(binary.ptx, kernel.index) if launching.sanitizer else binary.ptx, kernel.pass_configs
    with running_nvcc(kernel):
        return stored((ptx.text, runs_as, configs), lambda: toolchain.assemble(cuda, ptx, runs_as, configs).cubin)


def _host_library(host: Any, source: str) -> Path:
    """Compile the host code into a library of its own: a process loads each path only once."""
    path = Path(tempfile.mkdtemp(), "host.so")

    def compile_host() -> bytes:
        try:
            host.export_library(path, options=_AS_C, fcompile=_create_shared)
        except RuntimeError:
            host.export_library(path)
        return path.read_bytes()

    path.write_bytes(stored(source, compile_host))
    return path


def _create_shared(output: str, files: list[str], options: list[str]) -> None:
    """Call the C++ compiler with the options before the files, where `-x` counts."""
    ties.create_shared(output, [*options, *files])


def _adapter(kernel: Kernel, artifact: Any) -> Any:
    func, outputs = with_outputs(kernel.func, kernel.outputs)
    return ties.TVMFFIKernelAdapter(
        params=artifact.params,
        result_idx=outputs,
        target=artifact.target,
        func_or_mod=func,
        host_mod=artifact.host_mod,
        device_mod=artifact.device_mod,
        rt_mod=artifact.rt_mod,
        device_kernel_source=artifact.kernel_source,
        pass_configs=dict(kernel.pass_configs),
    )
