"""The parts of TileLang that a build, an installation or a process may lack."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Sequence
from typing import Any

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.nodes import LayoutMap, PrimFunc, Var
from tiletools.core.compatibility.patches import once, patch
from tiletools.core.errors import ToolError

_PACKED = 1  # the calling convention of a host function


@once
def assume_extras() -> None:
    """Let TileLang choose a backend whose package is not installed: only a real launch would need that."""
    ties.is_nvrtc_available.patch(True)
    ties.check_cutedsl_available.patch(lambda: None)


def reread_macros(file: str) -> None:
    """For a file whose text changes. TileLang keeps a macro by its bytecode, in which its annotations do not show."""

    def template(code: object, filename: str, *names: object) -> Any:
        return (inspect.unwrap(kept) if filename == file else kept)(code, filename, *names)

    kept = ties.macro_template.patch(template)


def cuda_codegen_available() -> bool:
    """Whether the installed TileLang can generate CUDA. Its wheels for macOS cannot."""
    return any(ties.get_global_func(each, allow_missing=True) is not None for each in ties.A_PASS_OF_CUDA)


def pass_config_names() -> list[str]:
    """All that the installed release takes."""
    return ["".join(each) for each in ties.PassContext.list_configs()]


def replica_variable(fragment: LayoutMap) -> Var | None:
    """The variable that counts a fragment's copies. Where it has no name, it is the one that no axis accounts for."""
    if hasattr(fragment, "replicate_var"):
        return fragment.replicate_var
    axes = list(fragment.get_forward_vars())
    return next((each for each in ties.undefined_vars(fragment.thread) if not any(map(each.same_as, axes))), None)


def is_for_host(event: Any) -> bool:
    """Whether a code generator is making the host's code."""
    if hasattr(event, "role"):
        return bool(event.role != "device")
    return any(each.attrs.get("calling_conv", 0) == _PACKED for each in event.mod.functions.values())


def host_allocates_outputs() -> bool:
    """Whether a kernel's host function does, or else its launcher."""
    return not ties.prepare_outputs.is_older


def with_outputs(func: PrimFunc, outputs: Sequence[int], backend: object = None) -> tuple[PrimFunc, list[int] | None]:
    """The function that the default backend lowers, and its outputs. `backend` is a backend context's."""
    flag = "supports_callee_allocated_outputs"
    takes_flag = flag in inspect.signature(ties.prepare_outputs.resolve()).parameters
    return ties.prepare_outputs(
        func, list(outputs) or None, **({flag: getattr(backend, flag, True)} if takes_flag else {})
    )


def host_mapped_parameters(func: PrimFunc) -> Any:
    """Those that take pinned memory of the host."""
    return () if ties.get_host_mapped_params.is_older else ties.get_host_mapped_params(func)


def require_cuda_codegen() -> None:
    """Raise a `ToolError` if it cannot, which would otherwise look like a fault of the kernel."""
    if not cuda_codegen_available():
        raise ToolError(
            "this build of TileLang cannot generate CUDA (its wheels for macOS cannot), so the kernel was not tried; "
            "run tiletools on Linux, where it needs no GPU, for example in a container"
        )


def patch_copies(name: str, replacement: object) -> None:
    """Patch a name in each of the modules of `ties.COPIES` that is imported and has it."""
    for module in map(sys.modules.get, ties.COPIES[name]):
        if hasattr(module, name):
            patch(module, name, replacement)
