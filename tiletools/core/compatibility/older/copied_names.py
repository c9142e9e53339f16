"""Replaces a function of TileLang's in each of the modules that have imported it by name."""

from __future__ import annotations

import sys


def replace_everywhere(original: object, replacement: object) -> None:
    """Modules that are imported later get the replacement by themselves."""
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "tilelang":
            names = vars(module)
            names.update({key: replacement for key, value in names.items() if value is original})
