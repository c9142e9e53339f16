"""One digest for all the software that decides what a kernel compiles to."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import sys
from collections.abc import Iterator

from tiletools.core.compatibility.release import package_folder
from tiletools.core.cuda.installation import MissingTool, cuda_home
from tiletools.core.cuda.toolchain import host_compiler, include_folders
from tiletools.core.home import PACKAGE_FOLDER

_INSTALLED = (".dist-info", ".egg-info", ".egg-link", ".pth")
_OF_THE_TOOLKIT = ("bin/nvcc", "bin/ptxas", "nvvm/bin/cicc", "include/cuda_runtime.h")


@functools.cache
def software_digest() -> str:
    """Of tiletools, TileLang with its headers, the toolkit, the C++ compiler and the list of installed packages."""
    stamps = []
    for path in sorted(_files()):
        with contextlib.suppress(OSError):
            stamps.append((path, (found := os.stat(path)).st_size, found.st_ctime_ns))
    return hashlib.sha256(repr((sys.version, stamps)).encode()).hexdigest()


def _files() -> Iterator[str]:
    yield from _below(PACKAGE_FOLDER)
    if package := package_folder():
        yield from _below(package)
        yield from map(str, (package.parent / "build" / "lib").glob("*"))  # of a checkout
        for headers in include_folders()[:2]:
            yield from _below(headers)
    for folder in filter(os.path.isdir, sys.path):
        with contextlib.suppress(OSError):
            yield from (os.path.join(folder, each) for each in os.listdir(folder) if each.endswith(_INSTALLED))
    yield from (os.path.realpath(home / each) for home in filter(None, [cuda_home()]) for each in _OF_THE_TOOLKIT)
    with contextlib.suppress(MissingTool):
        folders = os.get_exec_path()
        yield from (os.path.realpath(os.path.join(each, host_compiler())) for each in folders)


def _below(top: os.PathLike[str]) -> Iterator[str]:
    for folder, inner, files in os.walk(top):
        inner[:] = [each for each in inner if each not in ("__pycache__", "3rdparty")]
        yield from (f"{folder}/{each}" for each in files if not each.startswith("."))
