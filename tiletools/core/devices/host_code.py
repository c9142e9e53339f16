"""Whether a launch would be refused, by TileLang's host code or by the driver. Call this in a worker."""

from __future__ import annotations

import ctypes
import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from tiletools.core.compatibility.extras import host_allocates_outputs
from tiletools.core.compatibility.nodes import Expr
from tiletools.core.compiler.arch_limits import grid_faults, shared_memory_fault
from tiletools.core.compiler.lowering import Lowered, identity
from tiletools.core.compiler.packed_host import PackedHost
from tiletools.core.compiler.refusals import LAUNCH_REFUSED, internal_error, refused
from tiletools.core.compiler.tensor_maps import descriptor_faults
from tiletools.core.ir.resources import LaunchResources, launch_resources
from tiletools.core.model.arch import known_arch
from tiletools.core.model.failure import Failure, Stage
from tiletools.core.model.kernel import ALIGNMENT, Argument, Kernel, Launch
from tiletools.core.workers import progress_file

__all__ = ["LAUNCH_REFUSED", "refusal"]

_NEVER_ARGUMENTS = ("str", "bytes", "list", "tuple", "dict", "set", "Size", "dtype", "device", "complex")
_KEYWORDS = {"cython": ("stream", "skip_tensor_validation"), "nvrtc": ("stream",)}


def refusal(kernel: Kernel, lowered: Lowered, launch: Launch) -> Failure | None:
    """The failure of a launch that would be refused. The kernel was lowered with `host`.

    Raises `Failed` if the host code cannot be built. A launch is not judged if too little is known of an argument, as
    of a placeholder, or if its kernel's launcher cannot run here.
    """
    runs_here = kernel.is_cuda or (kernel.other_target, kernel.backend) == ("c", "cython")
    known = (each.other in (None, *_NEVER_ARGUMENTS) and each.device in ("cuda", "cpu") for each in launch.arguments)
    if not (runs_here and all(known)):
        return None
    attempt = {"cython": _for_cython, "nvrtc": _for_nvrtc}.get(kernel.backend, _for_packed)(kernel, lowered, launch)
    place = vars(launch.position) if launch.position else {}
    with progress_file.doing(stage=Stage.RUN.value, **identity(kernel), **place):  # host code can crash
        try:
            _check_call(kernel, launch)
            attempt()
        except (
            RuntimeError,
            ValueError,
            TypeError,
            AttributeError,
            AssertionError,
            OverflowError,
            SystemError,
        ) as error:
            if not launch.unreal_sizes or "dtype mismatch" in str(error):
                failure = refused(kernel, launch.position, error)
                return replace(failure, message="\n".join([failure.message, *_given(failure.message, launch)]))
    return None


def _given(message: str, launch: Launch) -> list[str]:
    """What was passed for the tensor that a message is about, which TileLang leaves out."""
    named = re.search(r"(?:input|parameter) (\w+)", message)
    tensors = [each for each in launch.arguments if each.shape is not None]
    meant = (
        tensors[:1] if "allocator anchor" in message else [each for each in tensors if named and each.name == named[1]]
    )
    return [
        f"{each.name} was given {each.dtype}{list(each.shape or ())} on {each.device}, with strides {each.strides}"
        for each in meant
    ]


def _check_call(kernel: Kernel, launch: Launch) -> None:
    for name, _ in launch.keywords:
        if name not in _KEYWORDS.get(kernel.backend, ()):
            raise TypeError(f"the kernel's launcher got an unexpected keyword argument {name!r}")
    for each in launch.arguments:
        if each.other and kernel.backend != "nvrtc":
            error = ValueError if kernel.backend == "cython" else RuntimeError
            raise error(f"kernel {kernel.name} input {each.name} was given a {each.other}, not a tensor or a number")


def _value(argument: Argument) -> Any:
    """A host tensor with the argument's layout and alignment, whose pages take no memory; or its scalar."""
    import torch

    from tiletools.core.devices.torch_cuda.storage import zeros

    if argument.shape is None or argument.strides is None:
        return argument.value
    dtype = getattr(torch, argument.dtype)
    span = 1 + sum((size - 1) * stride for size, stride in zip(argument.shape, argument.strides, strict=True))
    memory = zeros(((span if all(argument.shape) else 0) * dtype.itemsize + 2 * ALIGNMENT,), torch.uint8)
    start = (-memory.data_ptr() % ALIGNMENT + argument.offset) // dtype.itemsize
    tensor = torch.empty(0, dtype=dtype, device="cpu")
    return tensor.set_(memory.untyped_storage(), start, argument.shape, argument.strides)


def _values(launch: Launch) -> tuple[list[Any], list[str]]:
    return [_value(each) for each in launch.arguments], [each.device for each in launch.arguments]


def _for_packed(kernel: Kernel, lowered: Lowered, launch: Launch) -> Callable[[], None]:
    values, devices = _values(launch)
    for index in () if host_allocates_outputs() else sorted(kernel.outputs):
        values.insert(index, _output(kernel, index, launch))
        devices.insert(index, next(iter(devices), "cuda"))
    return functools.partial(_packed_host(kernel, lowered), values, devices)


def _output(kernel: Kernel, index: int, launch: Launch) -> Any:
    """As a launcher makes it."""
    from tiletools.core.devices.launches import tensor_type  # they import torch
    from tiletools.core.devices.torch_cuda.storage import zeros

    return zeros(*tensor_type(kernel.func.buffer_map[kernel.func.params[index]], launch.symbols))


@functools.lru_cache(maxsize=8)
def _packed_host(kernel: Kernel, lowered: Lowered) -> PackedHost:
    return PackedHost(kernel, lowered, functools.partial(_check_extents, kernel, internal_error()))


def _for_cython(kernel: Kernel, lowered: Lowered, launch: Launch) -> Callable[[], None]:
    from tiletools.core.compiler import wrappers  # it imports torch

    adapter, (values, devices) = wrappers.cython_adapter(kernel, lowered), _values(launch)

    def attempt() -> None:
        wrappers.call_cython(adapter, values, devices, {name: on for name, on in launch.keywords if name != "stream"})
        if kernel.is_cuda:
            _check_as_driver(kernel, lowered, launch)

    return attempt


def _for_nvrtc(kernel: Kernel, lowered: Lowered, launch: Launch) -> Callable[[], None]:
    """This launcher checks nothing, but needs a tensor wherever it takes an address."""
    from tiletools.core.compiler import wrappers  # it imports torch

    launcher = wrappers.nvrtc_launcher(kernel, lowered)
    indices = [index for index in range(len(kernel.func.params)) if index not in kernel.outputs]

    def attempt() -> None:
        for index, each in zip(indices, launch.arguments, strict=True):
            if each.shape is None and f"_tl_arg_{index}.data_ptr()" in launcher:
                raise AttributeError(f"{each.other or type(each.value).__name__!r} object has no attribute 'data_ptr'")
        _check_as_driver(kernel, lowered, launch)

    return attempt


def _check_as_driver(kernel: Kernel, lowered: Lowered, launch: Launch) -> None:
    """For the launchers that make every descriptor and launch every device function, with no check of their own."""
    addresses = {each.name: each.offset for each in launch.arguments}
    for host in lowered.artifact.host_mod.functions.values():
        for name, (maker, _, kind, rank, data, *rest) in host.attrs.get("tma_descriptor_args", {}).items():
            numbers = [_number(each, launch.symbols) for each in (kind, rank, *rest)]
            if hasattr(data, "name") and all(isinstance(each, int) for each in numbers):
                address = ctypes.c_void_p(ALIGNMENT + addresses.get(str(data.name), 0))
                faults = descriptor_faults(str(getattr(maker, "value", maker)), [*numbers[:2], address, *numbers[2:]])
                # TileLang alone objects to a stride of 0.
                if faults := [each for each in faults if not ("Stride" in each and each.endswith("non-zero"))]:
                    raise RuntimeError(
                        "\n".join([f"Failed to initialize the TMA descriptor {getattr(name, 'name', name)}", *faults])
                    )
    for each in launch_resources(lowered.artifact.device_mod, lambda size: _number(size, launch.symbols)):
        _check_extents(kernel, RuntimeError, each)


def _number(expression: Expr, symbols: Mapping[str, int]) -> Any:
    """The value of an integer at a launch; the expression itself if that depends on more than the symbols."""
    from tiletools.core.devices.launches import value_of  # it imports torch

    try:
        return expression if isinstance(expression, int) else value_of(expression, symbols)
    except (KeyError, TypeError):
        return expression


def _check_extents(kernel: Kernel, error: type[Exception], launch: LaunchResources) -> None:
    """Raise if a device function cannot be launched with these extents."""
    if any(isinstance(blocks, int) and blocks <= 0 for blocks in launch.grid):
        grid = ",".join(map(str, launch.grid))
        raise error(f"CUDALaunch Error: grid dimension must be positive, but got grid=({grid}) in kernel {launch.name}")
    arch, dynamic = known_arch(kernel.arch), launch.dynamic_shared_bytes
    shared = arch and isinstance(dynamic, int) and shared_memory_fault(dynamic + launch.static_shared_bytes, arch)
    if fault := shared or next(grid_faults(kernel, launch), None):
        raise error(fault)
