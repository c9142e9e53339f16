"""Modules of packages as inputs. Nothing is imported to find them."""

from __future__ import annotations

import ast
import importlib.util
import itertools
import os
from importlib.machinery import PathFinder
from pathlib import Path

from tiletools.core.errors import UsageError


def find_module(name: str) -> tuple[str, str]:
    """The file that `python -m NAME` would run, and its module's name."""
    top, *inner = name.split(".")
    if not all(map(str.isidentifier, (top, *inner))) or (inner[-1:] == ["py"] and os.path.isfile(name)):
        raise UsageError(f"-m takes a module's name, such as package.module, not {name!r}")
    near = PathFinder.find_spec(top, [os.getcwd()])
    spec = near if near and near.origin else importlib.util.find_spec(top) or near  # a bare folder comes last
    for part in inner:
        spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
    if spec and spec.submodule_search_locations:
        if not (spec := PathFinder.find_spec("__main__", list(spec.submodule_search_locations))):
            raise UsageError(f"{name} is a package with no __main__.py; name one of its modules")
        name += ".__main__"
    if not (spec and spec.origin and spec.origin.endswith(".py")):
        raise UsageError(f"there is no Python module named {name}, here or among the installed packages")
    return spec.origin, name


def module_name(path: Path, tree: ast.Module) -> str | None:
    """The name of a file that imports from its own package. None for one that runs as a plain script."""
    packages = list(itertools.takewhile(lambda folder: (folder / "__init__.py").is_file(), path.parents))
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    depth = max((getattr(node, "level", 0) for node in imports), default=0)
    named = (name for node in imports for name in ([node.module] if hasattr(node, "module") else node.names))
    tops = {str(getattr(name, "name", name)).partition(".")[0] for name in named}
    if not (depth or (packages and packages[-1].name in tops)):
        return None
    folders = list(path.parents)[: max(depth, len(packages))]
    parts = [*(folder.name for folder in reversed(folders)), path.stem]
    return ".".join(parts) if all(part and "." not in part for part in parts) else None
