"""Lowering by way of a backend context, for a release whose functions take a target."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.nodes import Module, PrimFunc
from tiletools.core.compatibility.older import pass_instruments
from tiletools.core.compatibility.older.copied_names import replace_everywhere
from tiletools.core.compatibility.older.line_markers import marked_if_asked

_lower = ties.lower_for_target.resolve()


def create_backend_context(target: Any, host: Any = None, backend: str = "tvm_ffi") -> SimpleNamespace:
    """What TileLang would make of a target and of the backend's name."""
    host = ties.Target(ties.default_host(target, host))
    target = ties.determine_target(target) if isinstance(target, str) else target
    kind = SimpleNamespace(name=backend, enable_host_codegen=backend == "tvm_ffi")
    return SimpleNamespace(target=ties.Target(ties.Target(target), host), target_host=host, execution_backend=kind)


def lower_with_context_impl(root: Any, context: SimpleNamespace, **options: bool) -> Any:
    artifact = _lower(root, context.target, context.target_host, **options)
    vars(artifact).setdefault("target", context.target)
    return artifact


def lower_with_context(root: Any, context: SimpleNamespace, **options: bool) -> Any:
    """`tilelang.lower` goes through it."""
    with contextlib.ExitStack() as stack:
        if not pass_instruments.current_compile_pass_instrumentation():
            stack.enter_context(pass_instruments.compile_pass_instrumentation())
            stack.enter_context(pass_instruments.instrument_current_pass_context())
        return lower_with_context_impl(root, context, **options)


def lower_to_host_device_ir(func: PrimFunc, context: SimpleNamespace) -> Any:
    return ties.split_for_target(func, context.target, context.target_host)


def host_codegen(module: Module, context: SimpleNamespace) -> Any:
    return ties.host_codegen_for_target(module, context.target_host, target=context.target)


def device_codegen(module: Module, context: SimpleNamespace) -> Any:
    return ties.device_codegen_for_target(module, context.target)


def device_codegen_without_compile(module: Module, context: SimpleNamespace) -> Any:
    return ties.device_source_for_target(module, context.target)


def normalize_output_indices(indices: Sequence[int], count: int) -> list[int]:
    if not all(-count <= each < count for each in indices):
        raise ValueError(f"out_idx is {list(indices)}, and the kernel has {count} parameters")
    return [int(each) % count for each in indices]


def prepare_outputs(func: PrimFunc, outputs: Any) -> tuple[PrimFunc, Any]:
    """The launcher allocates them, so the function stays as it is."""
    return func, outputs


@functools.wraps(_lower)
def _lower_by_context(*args: Any, **kwargs: Any) -> Any:
    given = inspect.signature(_lower).bind(*args, **kwargs).arguments
    root, target, host = given.pop("func_or_mod"), given.pop("target", "auto"), given.pop("target_host", None)
    return ties.lower_with_context(root, create_backend_context(target, host), **given)


def _generate(name: str, usual: Callable[..., Any], module: Module, target: Any) -> Any:
    event = SimpleNamespace(name=name, mod=module, target=target)
    has_lines = target.kind.name in ("cuda", "hip") and "cutedsl" not in name
    return pass_instruments.run_codegen(event, lambda: usual(marked_if_asked(module) if has_lines else module, target))


replace_everywhere(_lower, _lower_by_context)
for _name in (each for each in ties.list_global_func_names() if each.startswith("target.build.")):
    ties.register_global_func(_name, functools.partial(_generate, _name, ties.get_global_func(_name)), override=True)
