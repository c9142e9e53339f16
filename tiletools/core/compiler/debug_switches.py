"""TileLang's switches for debugging output, and what to use in their place.

A command compiles a kernel many times, in part and in changed forms, and often in workers that have no guard. Output
from each of those would mislead, and would be written over the user's files.
"""

from __future__ import annotations

import functools
import os
import re
import sys
from collections.abc import Mapping
from typing import Any

from tiletools.core.workers.fork_server import in_client

_DUMP, _PROFILE, _PROFILE_VARIABLE = "tl.enable_dump_ir", "tl.pass_profile", "TILELANG_PASS_PROFILE"
_LAYOUTS, _FORMATS = "tl.layout_visualization_enable", "tl.layout_visualization_formats"
_PICTURES = re.compile(r"\b(png|pdf|svg|all)\b", re.IGNORECASE)
_TIMES = "prints no profile under tiletools; `tiletools trace SCRIPT --all` gives each pass's time"
_INSTEAD = {
    _DUMP: "writes nothing under tiletools; `tiletools trace SCRIPT --dump DIR` writes the IR after each pass",
    _PROFILE: _TIMES,
    _PROFILE_VARIABLE: _TIMES,
    _LAYOUTS: "draws nothing under tiletools; `tiletools layout SCRIPT -o DIR` prints and draws the layouts",
}


def without_debug_output(pass_configs: Mapping[str, Any]) -> Mapping[str, Any]:
    """The configs with which a compilation writes no file. The user is told of each switch that is not served."""
    profiling = os.environ.get(_PROFILE_VARIABLE, "").strip().lower() in ("1", "true", "yes", "on")
    for switch in _INSTEAD:
        if profiling if switch == _PROFILE_VARIABLE else pass_configs.get(switch):
            try:
                in_client(say_once, switch)
            except RuntimeError:  # this is the user's own process
                say_once(switch)
    if not isinstance(formats := pass_configs.get(_FORMATS), str):
        return pass_configs
    return {**pass_configs, _FORMATS: _PICTURES.sub("txt", formats)}  # a wrong format still fails, as it would have


@functools.cache
def say_once(switch: str) -> None:
    """Print the note for a switch, if this process has not."""
    print(f"note: {switch} {_INSTEAD[switch]}", file=sys.stderr, flush=True)
