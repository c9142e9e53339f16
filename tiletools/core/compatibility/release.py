"""Loads TileLang, and says so when it is not a release that we can hook into."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib.util
import re
from collections.abc import Mapping
from pathlib import Path

from tiletools.core.errors import ToolError

OLDEST, NEWEST = (0, 1, 9), (0, 1, 16)  # a newer one is tried


def installed_version(package: str) -> str:
    """The version of a distribution, without importing it."""
    from importlib import metadata  # it takes 50 ms, which most commands can do without

    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def package_folder() -> Path | None:
    """Where TileLang is, without importing it; None if it is not installed."""
    spec = importlib.util.find_spec("tilelang")
    return Path(spec.origin).parent if spec and spec.origin else None


@functools.cache
def predates_tirx() -> bool:
    """Whether the installed release has the older TVM. This imports nothing."""
    package = package_folder()
    homes = [each / "3rdparty/tvm/python/tvm" for each in (package, package.parent)] if package else []
    return any(each.is_dir() and not (each / "tirx").is_dir() for each in homes)


def ir_name(name: str) -> str:
    """The full name of an attribute, an operator or a pass config of the IR's own."""
    return f"{'tir' if predates_tirx() else 'tirx'}.{name}"


def written_target(target: Mapping[str, object]) -> object:
    """A target in the form in which a script gives it to the installed release."""
    if not predates_tirx():
        return dict(target)
    options = {k: ",".join(v) if isinstance(v, list) else v for k, v in target.items() if k != "kind"}
    return " ".join([str(target["kind"]), *(f"-{key}={value}" for key, value in options.items())])


def hidden_requirements(release: tuple[int, ...]) -> list[str]:
    """What a release needs and does not declare."""
    return ["apache-tvm-ffi<=0.1.11"] if release[:3] < (0, 1, 12) else []


def unsupported(reason: str) -> ToolError:
    """The error that names the installed and the supported versions."""
    version = installed_version("tilelang")
    installed = f"TileLang {version} is installed" if version[0].isdigit() else "TileLang is not installed"
    oldest, newest = (".".join(map(str, each)) for each in (OLDEST, NEWEST))
    return ToolError(
        f"tiletools needs TileLang {oldest} or later and is tested up to {newest}, but {installed}{reason}; "
        f"run: pip install 'tilelang=={newest}'"
    )


@functools.cache
def require_tilelang() -> None:
    """Import TileLang, or raise a `ToolError` with the installed and the supported versions."""
    if () < tuple(map(int, re.findall(r"\d+", installed_version("tilelang"))[:3])) < OLDEST:  # a checkout has none
        raise unsupported("")
    if predates_tirx():
        _load_nvrtc_first()
    try:
        importlib.import_module("tilelang")
    except Exception as error:
        raise unsupported(f" (importing it raised {type(error).__name__}: {error})") from error


def _load_nvrtc_first() -> None:
    """That TVM gives the whole process a stub of NVRTC, which ends it when it is called and no real one came before."""
    with contextlib.suppress(ImportError, RuntimeError):
        found = importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib("nvrtc")
        ctypes.CDLL(found.abs_path, ctypes.RTLD_GLOBAL)
