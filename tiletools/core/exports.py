"""Lets a package export names without importing their modules, so that its `--help` stays quick.

Not lazy-loader: `tiletools.trace` is imported from a .pth file, when other folders of packages may not be on the path.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from typing import Any


def lazy_exports(package: str, homes: Mapping[str, str]) -> Callable[[str], Any]:
    """A module `__getattr__` that takes each name from its submodule on first use; or the module of that name."""

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = importlib.import_module(f"{package}.{homes[name]}")
        return module if homes[name].endswith(f".{name}") else getattr(module, name)

    return find
