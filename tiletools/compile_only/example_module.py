"""A file of kernels as a module of the caller's own process, and the first kernel in it."""

from __future__ import annotations

import os
import sys
from types import ModuleType

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.nodes import PrimFunc
from tiletools.core.compatibility.ties import tirx
from tiletools.core.compiler.spans import keep_user_lines

_NAME = "tiletools_example"


def load_example(path: str | os.PathLike[str]) -> ModuleType:
    """Run a file's top level, but not its main block. This is no dry run: what the file does, it does for real."""
    keep_user_lines()
    file = os.path.abspath(path)
    with open(file, "rb") as source:
        code = compile(source.read(), file, "exec", dont_inherit=True)
    sys.modules[_NAME] = module = ModuleType(_NAME)  # `dataclasses` and `inspect` look a module up there
    module.__file__ = file
    exec(code, vars(module))
    return module


def discover_prim_func(module: ModuleType) -> PrimFunc:
    """The `PrimFunc` of whichever comes first in a module: one that is there, or a `@tilelang.jit` function."""
    kinds = (tirx.PrimFunc, ties.JITImpl.resolve())
    first = next((value for value in vars(module).values() if isinstance(value, kinds)), None)
    if first is None:
        raise RuntimeError(
            f"no @tilelang.jit kernel or PrimFunc found in {getattr(module, '__file__', module.__name__)}"
        )
    return first if isinstance(first, tirx.PrimFunc) else first.get_tir()
