"""What tiletools_trace.pth runs when a variable asks for a trace: tracing starts once TileLang has been imported."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Callable
from types import ModuleType

from tiletools.core.compatibility.imports import after_import, around_import
from tiletools.core.compatibility.patches import once
from tiletools.trace import settings


@once  # a venv reads its .pth files twice
def install() -> None:
    """Wait for `import tilelang`. A process that never imports it is left alone."""
    around_import("tilelang", _import)
    after_import("tiletools.core.run", _say_what_is_not_traced)


def _say_what_is_not_traced() -> None:
    """This process runs scripts in workers, where the variables are off. `tiletools trace` traces those by itself."""
    name = settings.LOWER_TRACE if settings.lower_trace_mode() else settings.pass_diff_mode() and settings.PASS_DIFF
    if name and "tiletools.trace.command" not in sys.modules:
        print(f"note: {name} traces nothing under this command; use `tiletools trace SCRIPT`", file=sys.stderr)


def _import(execute: Callable[[], None], module: ModuleType) -> None:
    if settings.handed_back() or not (settings.lower_trace_mode() or settings.pass_diff_mode()):
        execute()
        return
    # TileLang reads them as it is imported, and would start its own tools. Child processes need them again.
    hidden = {name: os.environ.pop(name) for name in (settings.LOWER_TRACE, settings.PASS_DIFF) if name in os.environ}
    try:
        execute()
    finally:
        os.environ.update(hidden)
    if hasattr(module, "lower"):  # under `python -m tilelang.autodd` it has loaded no compiler
        from tiletools.trace.live import serve_variables

        serve_variables()
        gc.freeze()  # the recorder's allocations bring on full collections, which need not walk all of torch
