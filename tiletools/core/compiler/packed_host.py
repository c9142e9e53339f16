"""The host function of TileLang's default backend, compiled so that it runs without a GPU.

All its checks are TileLang's own. What it asks of the runtime (outputs, descriptors, launches) is answered here.
"""

from __future__ import annotations

import ctypes
import functools
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.extras import host_allocates_outputs, host_mapped_parameters
from tiletools.core.compatibility.release import ir_name
from tiletools.core.compiler.lowering import Lowered, identity
from tiletools.core.compiler.refusals import internal_error
from tiletools.core.compiler.store import stored
from tiletools.core.compiler.tensor_maps import MAKERS, descriptor_faults, descriptor_message
from tiletools.core.cuda.nvcc_errors import read_error, without_folder
from tiletools.core.cuda.source_map import CUDA_FILE, MappedText, split_line_directives
from tiletools.core.cuda.toolchain import host_compiler
from tiletools.core.ir.resources import LaunchResources, launch_resources
from tiletools.core.model.failure import Failed, Failure, Stage
from tiletools.core.model.kernel import ALIGNMENT, Kernel

if TYPE_CHECKING:
    import torch

_RUNTIME = Path(__file__).with_name("packed_host.h")
_DL_CUDA = 2
_FIND = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)
_LAUNCH_FLAGS = ("use_programtic_dependent_launch", "use_cooperative_launch")  # they take no argument


class PackedHost:
    """A kernel's host function. `check` gets each launch of a device function, with its extents as numbers."""

    def __init__(self, kernel: Kernel, lowered: Lowered, check: Callable[[LaunchResources], None]) -> None:
        self._has_outputs, self._check = bool(kernel.outputs) and host_allocates_outputs(), check
        self._maps_host_memory = bool(host_mapped_parameters(kernel.func))
        device = lowered.artifact.device_mod
        pairs = zip(launch_resources(device), device.functions.values(), strict=True)
        self._device_functions = {resources.name: (resources, func) for resources, func in pairs}
        self._stand_ins: dict[str, Any] = {}
        with tempfile.TemporaryDirectory(prefix="tiletools-") as folder:
            path = Path(folder, "host.so")
            path.write_bytes(compile_host(kernel, lowered))
            self._module, self._library = ties.load_ffi_module(str(path)), ctypes.CDLL(str(path))
        self._find = _FIND(lambda name: self._stand_in(name.decode()).__chandle__())
        self._library.tiletools_connect(self._find)

    def __call__(self, values: Sequence[Any], devices: Sequence[str]) -> None:
        """Run it on host tensors, of which those whose device is `cuda` are labelled so. Raises what TileLang would."""
        import torch

        if self._has_outputs:  # the adapter adds a tensor, on whose device they are allocated
            given = [on for value, on in zip(values, devices, strict=True) if isinstance(value, torch.Tensor)]
            anchor = given[0] if given and not self._maps_host_memory else "cuda"
            values, devices = [*values, torch.empty(0, device="cpu")], [*devices, anchor]
        pairs = zip(values, devices, strict=True)
        self._module["main"](
            *(self._labelled(each, on) if isinstance(each, torch.Tensor) else each for each, on in pairs)
        )

    def _labelled(self, tensor: torch.Tensor, device: str) -> Any:
        converted = ties.from_dlpack(tensor)
        if device == "cuda":
            self._library.tiletools_label(ctypes.c_void_p(converted.__chandle__()), _DL_CUDA)
        return converted

    def _stand_in(self, name: str) -> Any:
        """The function that the host code gets when it looks one up."""
        if name not in self._stand_ins:
            answers: dict[str, Callable[..., Any]] = {
                **{maker: functools.partial(_make_descriptor, maker) for maker in MAKERS},
                **{function: functools.partial(self._launch, function) for function in self._device_functions},
                "tl.cuda.get_host_mapped_pointer": lambda pointer: pointer,
            }
            own = ties.get_global_func(name) if name.startswith("__tvm_error") else None
            # The rest sets or asks for the device, or sets a cache policy.
            self._stand_ins[name] = own or ties.convert(answers.get(name, lambda *_: 0))
        return self._stand_ins[name]

    def _launch(self, name: str, *arguments: Any) -> int:
        resources, func = self._device_functions[name]
        tags = (str(e).removeprefix(ir_name("")) for e in func.attrs[ir_name("kernel_launch_params")])
        given = dict(zip((tag for tag in tags if tag not in _LAUNCH_FLAGS), arguments[len(func.params) :], strict=True))
        grid, block = (tuple(given.get(f"{level}.{axis}", 1) for axis in "xyz") for level in ("blockIdx", "threadIdx"))
        shared_bytes = given.get("use_dyn_shared_memory", 0)
        self._check(replace(resources, grid=grid, block=block, dynamic_shared_bytes=shared_bytes))
        return 0


def _make_descriptor(maker: str, _: object, *arguments: Any) -> int:
    if faults := descriptor_faults(maker, arguments):
        raise internal_error()(descriptor_message(maker, faults))
    return 0


def compile_host(kernel: Kernel, lowered: Lowered) -> bytes:
    """The library of a kernel's host function, which `lower` made with `host`. Raises `Failed`."""
    return _compiled(kernel, split_line_directives(str(lowered.artifact.rt_mod.inspect_source())))


@functools.lru_cache(maxsize=8)
def _compiled(kernel: Kernel, source: MappedText) -> bytes:
    includes = [f"-I{folder}" for folder in ties.find_include_path()]
    command = [host_compiler(), "-x", "c++", "-shared", "-fPIC", "-w", f"-DTILETOOLS_ALIGNMENT={ALIGNMENT}", *includes]
    command += ["-include", str(_RUNTIME), CUDA_FILE, "-o", "host.so"]
    command += ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []

    def compile_text() -> bytes:
        with tempfile.TemporaryDirectory(prefix="tiletools-") as folder:
            Path(folder, CUDA_FILE).write_text(source.text, "utf-8")
            for quick in (["-nostdinc++"], []):  # C++'s own headers take most of a second, and are seldom needed
                done = subprocess.run([*command, *quick], cwd=folder, capture_output=True, errors="replace")
                if not done.returncode:
                    return Path(folder, "host.so").read_bytes()
            error = read_error(without_folder(done.stderr, folder), source)
        message = f"the host code does not compile: {error.message.partition('error: ')[2] or error.message}"
        failure = Failure(
            Stage.CODEGEN, "exception", "", message, origin="host", detail=error.output, **identity(kernel)
        )
        raise Failed(failure.at(error.position or kernel.position)) from RuntimeError(
            f"Compilation error:\n{error.output}"
        )

    return stored(("host", source.text), compile_text, lasts=True)
