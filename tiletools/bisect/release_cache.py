"""The releases that can be tried, each in a folder that goes before the user's own packages."""

from __future__ import annotations

import contextlib
import hashlib
import importlib.util
import os
import shutil
import sys
import sysconfig
import tempfile
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import platformdirs
from packaging.requirements import Requirement
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from tiletools.bisect.package_index import install_into, published_wheels
from tiletools.core.compatibility.release import OLDEST, hidden_requirements, installed_version
from tiletools.core.compatibility.ties import FOLDER_VARIABLES
from tiletools.core.errors import UsageError
from tiletools.core.workers.lasting.joining import SWITCH

_FORMAT = 1
_SHARED = ("torch", "setuptools")  # always the user's


@dataclass(frozen=True, order=True)
class Edition:
    """A release, or a wheel or a checkout that stands for one. That comes after the release of its number."""

    version: Version
    path: str = ""  # of the wheel or the checkout
    address: str = ""  # of a published wheel
    is_installed: bool = False

    @property
    def name(self) -> str:
        return self.path or str(self.version)

    @property
    def folder(self) -> Path | None:
        """None for the one that is installed."""
        if self.is_installed or os.path.isdir(self.path):
            return Path(self.path).absolute() if self.path else None
        digest = f"wheel-{hashlib.sha256(Path(self.path).read_bytes()).hexdigest()[:16]}" if self.path else ""
        return _for_this_python() / (digest or str(self.version))

    @property
    def needs_download(self) -> bool:
        return not self.path and bool(self.folder) and not os.path.isdir(self.folder or "")

    def environment(self) -> dict[str, str]:
        """That of a process which is to import it. It is fetched if need be, which may raise `ToolError`."""
        if not (folder := self.folder):
            return dict(os.environ)
        if not folder.is_dir():
            _fetch(self, folder)
        if not os.path.isdir(self.path):
            _link_z3(folder)
        own = {name: value for name, value in os.environ.items() if name not in FOLDER_VARIABLES}
        paths = [each for each in own.get("PYTHONPATH", "").split(os.pathsep) if each and "3rdparty/tvm" not in each]
        return {**own, "PYTHONPATH": os.pathsep.join([str(folder), *paths]), SWITCH: "0"}


def cache_folder() -> Path:
    """All that `--clean` removes."""
    return platformdirs.user_cache_path("tiletools") / "releases"


def _for_this_python() -> Path:
    return cache_folder() / f"{_FORMAT}-{sys.implementation.cache_tag}-{sysconfig.get_platform()}"


def known_editions() -> tuple[list[Edition], bool]:
    """Those from the oldest that we support on, in order, and whether the index could be reached."""
    published = published_wheels()
    editions = {version: Edition(version, address=address) for version, address in published.items()}
    for each in _for_this_python().glob("[0-9]*"):
        editions.setdefault(Version(each.name), Edition(Version(each.name)))
    with contextlib.suppress(InvalidVersion):
        own = Version(installed_version("tilelang"))
        editions[own] = Edition(own, is_installed=True)
    return sorted(each for version, each in editions.items() if version.release[:3] >= OLDEST), bool(published)


def edition_for(text: str, known: list[Edition], *, is_online: bool) -> Edition:
    """What a user has named: a version, a wheel or a built checkout."""
    path = Path(text)
    try:
        if path.is_dir() and (path / "tilelang").is_dir() and (path / "VERSION").is_file():
            return Edition(Version((path / "VERSION").read_text().strip()), text)
        if path.is_file() and (wheel := parse_wheel_filename(path.name))[0] == "tilelang":
            return Edition(wheel[1], text)
        version = Version(text)
    except (InvalidVersion, InvalidWheelFilename):
        raise UsageError(f"{text} is no version, no wheel of TileLang and no checkout of it") from None
    if not (found := [each for each in known if Version(each.version.public) == version]):
        if version.release[:3] < OLDEST:
            raise UsageError(f"tiletools cannot run {text}: the oldest that it takes is {'.'.join(map(str, OLDEST))}")
        why = "" if is_online else "the package index cannot be reached, so "
        raise UsageError(f"{why}there is no release {text} to try; there are {', '.join(e.name for e in known)}")
    return found[0]


def _fetch(edition: Edition, folder: Path) -> None:
    """The folder appears whole or not at all, also if two commands fetch it at once."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="partial-", dir=folder.parent) as scratch:
        made = Path(scratch, "packages")
        install_into(made, os.path.abspath(edition.path) if edition.path else f"tilelang=={edition.version}")
        [installed] = metadata.distributions(name="tilelang", path=[str(made)])
        wanted = [
            each
            for each in map(Requirement, installed.requires or ())
            if not each.marker or each.marker.evaluate({"extra": ""})
        ]
        wanted += map(Requirement, hidden_requirements(edition.version.release))
        lacking = {each.name for each in wanted if each.name not in _SHARED and not _is_met(each)}
        if names := lacking | {"apache-tvm-ffi"} & {each.name for each in wanted}:  # the user's may be upgraded later
            install_into(made, *(f"{each.name}{each.specifier}" for each in wanted if each.name in names))
        with contextlib.suppress(OSError):
            made.rename(folder)


def _is_met(requirement: Requirement) -> bool:
    version = installed_version(requirement.name)
    return version[:1].isdigit() and requirement.specifier.contains(version, prereleases=True)


def _link_z3(folder: Path) -> None:
    """Some releases look for its library beside their own folder."""
    link, spec = folder / "z3", importlib.util.find_spec("z3")
    if not link.exists() and spec and spec.origin:
        with contextlib.suppress(FileExistsError):
            link.unlink(missing_ok=True)
            link.symlink_to(Path(spec.origin).parent)


def empty_cache() -> int:
    """Remove every release, and return the bytes that are freed."""
    size = sum(os.lstat(os.path.join(top, each)).st_size for top, _, files in os.walk(cache_folder()) for each in files)
    if cache_folder().exists():
        shutil.rmtree(cache_folder())
    return size
