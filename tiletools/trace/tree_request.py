"""Which kernel the visualizer is to show, and for which arch: TileLang's options as a `Request`."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import cloudpickle

from tiletools.core.compiler.target_text import parse_target
from tiletools.core.errors import UsageError
from tiletools.core.model.arch import Arch, find_arch
from tiletools.core.model.request import Request
from tiletools.core.model.script import Script, parse


def narrowed(request: Request, factory: str | None, target: Any, arguments: Mapping[str, Any]) -> Request:
    """The request for `factory(**arguments)`. With neither, the script runs as it does under any command."""
    request = replace(request, arch=_arch_of(target) or request.arch)
    if not (factory or arguments):
        return request
    if request.calls:
        raise UsageError("--call goes with neither --factory nor --set")
    decorators = _decorators(request.script)
    factory = factory or min((name for name, words in decorators.items() if "jit" in words), default=None)
    if factory is None:
        raise UsageError(f"{request.script.path.name} defines no @tilelang.jit function; name one with --factory")
    if not arguments and "prim_func" in decorators.get(factory, ["prim_func"]):
        return replace(request, calls=(factory,))  # it is a kernel already
    given = ", ".join(f"{name}={_expression(value)}" for name, value in arguments.items())
    return replace(request, calls=(f"{factory}({given})",))


def _arch_of(target: Any) -> Arch | None:
    if target is None or str(target).strip().lower() == "auto":
        return None
    try:
        options: Any = target if isinstance(target, Mapping) else parse_target(str(target))
    except ValueError as error:
        raise UsageError(f"--target: {error}") from None
    if isinstance(options, str) or options.get("kind") != "cuda":
        raise UsageError(f"--target takes auto or a CUDA target, not {target}; a script's own target may be any")
    return find_arch(options["arch"]) if "arch" in options else None


def _decorators(script: Script) -> dict[str, list[str]]:
    """For each function at the top of a script, the last word of each of its decorators."""
    functions = (each for each in parse(script.text, script.path).body if isinstance(each, ast.FunctionDef))
    return {
        each.name: [ast.unparse(getattr(node, "func", node)).rpartition(".")[2] for node in each.decorator_list]
        for each in functions
    }


def _expression(value: object) -> str:
    """Python that gives a value in the worker."""
    with contextlib.suppress(ValueError, SyntaxError):
        if type(literal := ast.literal_eval(repr(value))) is type(value) and literal == value:
            return repr(value)
    return f"__import__('pickle').loads({cloudpickle.dumps(value)!r})"
