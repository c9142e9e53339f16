"""Builds a kernel with the backend and the compiler that its script asks for. Call this in a worker."""

from __future__ import annotations

import contextlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from tiletools.core.compatibility import ties
from tiletools.core.compiler.lowering import Lowered, compiling, generating
from tiletools.core.compiler.packed_host import compile_host
from tiletools.core.compiler.store import build_stored, stored
from tiletools.core.cuda.source_map import MappedText, split_line_directives
from tiletools.core.cuda.toolchain import Binary
from tiletools.core.model.failure import Failed, Stage
from tiletools.core.model.kernel import Kernel


@dataclass(frozen=True)
class Build(Binary):
    """What came of a kernel's source. Only CUDA C++ has PTX, a cubin and `usage`."""

    unbuilt: str | None = None  # why the source was only generated, and not compiled


def build_as_tilelang(kernel: Kernel, lowered: Lowered, *, quick: bool = False) -> Build:
    """Compile the device code and the host code of a kernel that was lowered with `host`. Raises `Failed`.

    With `quick`, NVRTC stands in for nvcc where it can.
    """
    if not kernel.is_cuda:
        return Build(MappedText(""), b"", (), "", _build_other(kernel))
    from tiletools.core.compiler import wrappers  # it imports torch

    if kernel.backend == "cython":
        whole = _with_host(lowered.cuda, wrappers.cython_adapter(kernel, lowered).host_kernel_source)
        return Build(**vars(build_stored(kernel, whole, with_host=True)))
    if kernel.backend == "nvrtc":
        wrappers.nvrtc_launcher(kernel, lowered)
    elif kernel.compiler not in ("nvcc", "nvrtc") and ties.cuda_compiler_module.is_present():
        with compiling(kernel, Stage.CODEGEN):  # for TileLang's own error
            ties.cuda_compiler_module(pass_config=kernel.pass_configs)
    has_host = lowered.artifact.rt_mod is not None and not kernel.only_lowered
    with ThreadPoolExecutor(1) as thread:
        host = thread.submit(compile_host, kernel, lowered) if has_host else None
        binary = _build_group(kernel, quick) if kernel.group else build_stored(kernel, lowered.cuda, quick=quick)
    if host:
        host.result()
    return Build(**vars(binary))


def build_launcher(kernel: Kernel, lowered: Lowered) -> None:
    """The part of `build_as_tilelang` that makes the host's side of a CUDA kernel and needs no nvcc."""
    from tiletools.core.compiler import wrappers

    builders = {"cython": wrappers.cython_adapter, "nvrtc": wrappers.nvrtc_launcher}
    builders.get(kernel.backend, compile_host)(kernel, lowered)


def _with_host(cuda: MappedText, whole: str) -> MappedText:
    return MappedText(whole, cuda.positions) if whole.startswith(cuda.text) else cuda.edited(whole)


def _build_group(kernel: Kernel, quick: bool) -> Binary:
    """The autotuner puts the device functions of a group into one file, so an error in it fails them all."""
    key = ([each.saved for each in kernel.group], kernel.target, kernel.pass_configs, kernel.outputs)
    binary = build_stored(kernel, stored(key, lambda: _merged_cuda(kernel)), quick=quick)
    same = ties.structural_equal
    own = f"_gc_{next(index for index, each in enumerate(kernel.group) if same(each.get(), kernel.func))}_"
    usage = (replace(each, name=each.name.replace(own, "_")) for each in binary.usage if own in each.name)
    return replace(binary, usage=tuple(usage))


def _merged_cuda(kernel: Kernel) -> MappedText:
    modules = []
    for index, each in enumerate(kernel.group):
        program = each.get().with_attr("global_symbol", f"{each.get().attrs['global_symbol']}_gc_{index}")
        with contextlib.suppress(Failed), generating(kernel) as context:  # one that does not lower is left out
            modules.append(ties.lower_to_host_device_ir(program, context)[1])
    with generating(kernel, lines=True) as context:
        functions = {name: func for module in modules for name, func in module.functions.items()}
        merged = ties.IRModule(functions, attrs=modules[0].attrs)
        generated = ties.device_codegen_without_compile(merged, context)
    return split_line_directives(generated.inspect_source())


def _build_other(kernel: Kernel) -> str | None:
    """Let TileLang build a kernel for the CPU. For other hardware, say why it is not built."""
    if not kernel.is_for_cpu:
        return f"its source is generated and not compiled: tiletools runs no compiler for {kernel.other_target}"
    if not kernel.only_lowered:
        with compiling(kernel, Stage.CODEGEN):
            settings = {"target": dict(kernel.target), "pass_configs": dict(kernel.pass_configs)}
            ties.JITKernel(kernel.func, list(kernel.outputs) or None, kernel.backend, **settings)
    return None
