"""Tools that watch a compilation, for a release with no `tilelang.instrumentation`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

from tiletools.core.compatibility import ties

PassInstrumentationTool = object

_factories: dict[str, Callable[[], Any]] = {}
_compilation: ContextVar[SimpleNamespace | None] = ContextVar("compilation", default=None)


def register_pass_instrumentation_tool(name: str, factory: Callable[[], Any]) -> None:
    """Each compilation gets a new tool from the factory."""
    ties.lower_with_context.resolve()  # its module tells of the compilations that TileLang starts
    _factories[name] = factory


def current_compile_pass_instrumentation() -> object:
    """None outside a compilation."""
    return _compilation.get()


@contextlib.contextmanager
def compile_pass_instrumentation(
    name: str = "", *, include_default_tools: bool = True, reuse_existing: bool = True
) -> Iterator[None]:
    """The block is one compilation."""
    if reuse_existing and _compilation.get():
        yield
        return
    tools = [factory() for factory in _factories.values() if include_default_tools]
    token, error = _compilation.set(SimpleNamespace(tools=tools)), None
    try:
        yield
    except BaseException as raised:
        error = raised
        raise
    finally:
        _compilation.reset(token)
        for tool in tools:
            tool.finish(error)


def create_pass_instruments(context: str = "") -> list[object]:
    """For a `PassContext` of this compilation."""
    return [each for tool in _tools() if (each := tool.create_pass_instrument())]


@contextlib.contextmanager
def instrument_current_pass_context() -> Iterator[None]:
    """Add those to the `PassContext` that is open."""
    context = ties.PassContext.current()
    theirs = list(context.instruments)
    context.override_instruments([*create_pass_instruments(), *theirs])
    try:
        yield
    finally:
        context.override_instruments(theirs)


def run_codegen(event: SimpleNamespace, generate: Callable[[], Any]) -> Any:
    """Let each tool wrap a call of a code generator."""
    for tool in _tools():
        generate = functools.partial(tool.run_codegen, event, generate)
    return generate()


def _tools() -> list[Any]:
    return getattr(_compilation.get(), "tools", [])
