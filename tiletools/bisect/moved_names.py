"""Finds where a name that has gone from TileLang lives now, by reading the release's source."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from pathlib import Path

from tiletools.core.compatibility.release import package_folder
from tiletools.core.model.failure import Failure
from tiletools.core.model.script import source_line

_MISSING = (
    r"cannot import name '(?P<name>\w+)' from '(?P<module>tilelang[\w.]*)'",
    r"module '(?P<module>tilelang[\w.]*)' has no attribute '(?P<name>\w+)'",
    r"No module named '(?P<module>tilelang\.[\w.]+)'",
)


@dataclass(frozen=True)
class MovedName:
    """Both are dotted paths."""

    name: str
    now: str

    def __str__(self) -> str:
        return f"{self.name} is now {self.now}"


def _missing_name(failure: Failure) -> re.Match[str] | None:
    return next(filter(None, (re.search(each, failure.message) for each in _MISSING)), None)


def is_about_a_name(failure: Failure) -> bool:
    """Whether the script asks for a name that TileLang does not have."""
    return _missing_name(failure) is not None


@functools.cache
def find_moved_names(failure: Failure, folder: Path | None = None) -> tuple[MovedName, ...]:
    """For a failure under the release in a folder, or under the installed one."""
    found = _missing_name(failure)
    package = folder / "tilelang" if folder else package_folder()
    if not (found and package):
        return ()
    module, files = (
        found["module"],
        [each for each in package.rglob("*.py") if "3rdparty" not in each.relative_to(package).parts],
    )
    imported = re.match(r"from\s+\S+\s+import\s+\(?(.+)", source_line(failure.position).partition("#")[0])
    names = re.findall(r"(?:^|,)\s*(\w+)", imported[1]) if imported else []
    if names := [found["name"]] if "name" in found.groupdict() else names:
        homes = {f"{module}.{name}": _homes(name, files, package) for name in names}
    else:
        homes = {
            module: [each for file in files if (each := _dotted(file, package)).endswith(module[module.rindex(".") :])]
        }
    return tuple(MovedName(name, _nearest(name, now)) for name, now in homes.items() if now and name not in now)


def _homes(name: str, files: list[Path], package: Path) -> list[str]:
    """The modules that define a name, or else those that are called so."""
    definition = re.compile(rf"^(?:(?:def|class) {name}\b|{name}\s*[:=])".encode(), re.MULTILINE)
    found = [f"{_dotted(each, package)}.{name}" for each in files if definition.search(each.read_bytes())]
    return found or [each for file in files if (each := _dotted(file, package)).endswith(f".{name}")]


def _dotted(file: Path, package: Path) -> str:
    return ".".join(file.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__")


def _nearest(old: str, paths: list[str]) -> str:
    """The one that shares most parts with the old path, then one for CUDA, then the shortest."""
    parts = set(old.split("."))
    return min(paths, key=lambda each: (-len(parts & set(each.split("."))), ".cuda." not in each, len(each), each))
