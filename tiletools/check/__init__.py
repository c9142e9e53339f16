"""Each kernel on each arch: whether it compiles, fits and runs, and which switches avoid a failure."""

from typing import TYPE_CHECKING

from tiletools.core.exports import lazy_exports

if TYPE_CHECKING:
    from tiletools.check.cells import Cell as Cell
    from tiletools.check.cells import Column as Column
    from tiletools.check.cells import warnings_of as warnings_of
    from tiletools.check.command import add_lowering_limit as add_lowering_limit
    from tiletools.check.compiling import Depth as Depth
    from tiletools.check.compiling import compile_as_check as compile_as_check
    from tiletools.check.compiling import depth_to_show as depth_to_show
    from tiletools.check.compiling import is_usual as is_usual
    from tiletools.check.compiling import judging_hooks as judging_hooks
    from tiletools.check.render import show_output as show_output
    from tiletools.check.render import show_warnings as show_warnings
    from tiletools.check.table import Checker as Checker
    from tiletools.check.usual_archs import DEFAULT_ARCHS as DEFAULT_ARCHS
    from tiletools.check.usual_archs import failure_on_each as failure_on_each
    from tiletools.check.usual_archs import gpu_for as gpu_for
    from tiletools.check.workarounds import SLOW_PROBE_SECONDS as SLOW_PROBE_SECONDS
    from tiletools.check.workarounds import Workaround as Workaround
    from tiletools.check.workarounds import confirmed_workarounds as confirmed_workarounds
    from tiletools.check.workarounds import find_workarounds as find_workarounds
    from tiletools.check.workarounds import other_switches as other_switches

__all__: list[str] = []

# These are for `autodd` and `report`, and may change.
__getattr__ = lazy_exports(
    __name__,
    {
        **dict.fromkeys(("DEFAULT_ARCHS", "failure_on_each", "gpu_for"), "usual_archs"),
        **dict.fromkeys(("Cell", "Column", "warnings_of"), "cells"),
        "add_lowering_limit": "command",
        **dict.fromkeys(("Depth", "judging_hooks", "compile_as_check", "depth_to_show", "is_usual"), "compiling"),
        **dict.fromkeys(("show_output", "show_warnings"), "render"),
        "Checker": "table",
        **dict.fromkeys(("SLOW_PROBE_SECONDS", "Workaround", "find_workarounds", "other_switches"), "workarounds"),
        "confirmed_workarounds": "workarounds",
    },
)
