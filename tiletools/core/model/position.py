"""Places in the user's files, and which files are the user's."""

from __future__ import annotations

import enum
import functools
import importlib.util
import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import FrameType, ModuleType

from tiletools.core.home import PACKAGE_FOLDER
from tiletools.core.model.ipynb import cell_at, live_cells

_NOT_PYTHON = (".cc", ".cpp", ".h", ".c", ".pxi", ".pyx")
_FRAMEWORKS = ("tilelang", "tvm_ffi", "torch")
_CHECKED_OUT_TVM = os.path.join(os.sep, "3rdparty", "tvm", "")  # a checkout of TileLang has it beside the package
_BUILDER = "__tb"  # a variable of each kernel and macro, once TileLang has rewritten it

_scripts: set[str] = set()
_adopted: set[str] = set()  # the folders of installed packages that count as the user's


@dataclass(frozen=True, order=True)
class Position:
    """A line of a file. The path is absolute."""

    file: str
    line: int

    def __str__(self) -> str:
        if self.file in live_cells:
            return f"cell {live_cells[self.file]}:{self.line}"
        return f"{shown_path(self.file)}:{self.in_file}"

    @property
    def in_file(self) -> str:
        """`12`, or in a notebook `cell 3:5`."""
        return "cell {}:{}".format(*cell) if (cell := cell_at(self.file, self.line)) else str(self.line)

    @property
    def in_words(self) -> str:
        """`line 12`, or `cell 3:5`."""
        return "line " * self.in_file.isdigit() + self.in_file

    @property
    def shown_line(self) -> str:
        """The number that the user's editor shows beside it."""
        return self.in_file.rpartition(":")[2]


def shown_path(path: str | os.PathLike[str]) -> str:
    """A path as a person would type it: relative when it lies below the working folder."""
    relative = os.path.relpath(path)
    return os.path.abspath(path) if relative.startswith(os.pardir) else relative


def _real_folders(folders: Iterable[str]) -> tuple[str, ...]:
    return tuple(os.path.join(os.path.realpath(folder), "") for folder in folders)


@functools.cache
def _framework_folders() -> tuple[str, ...]:
    """Ours, TileLang's and PyTorch's. Each may be a source checkout."""
    specs = filter(None, map(importlib.util.find_spec, _FRAMEWORKS))
    theirs = (folder for spec in specs for folder in spec.submodule_search_locations or ())
    return _real_folders([str(PACKAGE_FOLDER), *theirs])


@functools.cache
def _standard_library() -> tuple[str, ...]:
    # Not `sysconfig`: its first use imports modules, and a dry run asks `is_user_file` about each import that fails.
    return _real_folders([os.path.dirname(os.__file__)])


@functools.cache
def _package_folders() -> tuple[str, ...]:
    """`pip install --target` makes a folder of packages with any name."""
    readable = (each for each in sys.path if os.path.isdir(each) and os.access(each, os.R_OK))
    return _real_folders(each for each in readable if any(name.endswith(".dist-info") for name in os.listdir(each)))


class _Owner(enum.Enum):
    SCRIPT = enum.auto()
    PACKAGE = enum.auto()
    PLATFORM = enum.auto()  # Python, TileLang, PyTorch and we


@functools.cache
def _owner(path: str) -> _Owner:
    if not path or path.startswith("<") or path.endswith(_NOT_PYTHON):
        return _Owner.PLATFORM
    real = os.path.realpath(path)
    if real in _scripts or real.startswith(tuple(_adopted)):
        return _Owner.SCRIPT
    if real.startswith(_framework_folders()) or _CHECKED_OUT_TVM in real:
        return _Owner.PLATFORM
    if {"site-packages", "dist-packages"} & set(real.split(os.sep)):
        return _Owner.PACKAGE
    if real.startswith(_standard_library()):
        return _Owner.PLATFORM
    return _Owner.PACKAGE if real.startswith(_package_folders()) else _Owner.SCRIPT


def note_script(path: str) -> None:
    """The file that is run is the user's own wherever it lies, also inside an installed package."""
    if not is_user_file(path):
        _scripts.add(os.path.realpath(path))
        _owner.cache_clear()


def adopt_package(folder: str | os.PathLike[str]) -> None:
    """From now on, the files of an installed package are the user's own."""
    if _owner(os.path.join(folder, "__init__.py")) is _Owner.PACKAGE:
        _adopted.update(_real_folders([os.fspath(folder)]))
        _owner.cache_clear()


def adopt_kernel_packages() -> None:
    """`adopt_package` for each loaded one that uses TileLang."""
    platform = {*_FRAMEWORKS, "tvm", "tiletools", *sys.stdlib_module_names}  # they have thousands of modules
    for name, module in list(sys.modules.items()):
        names = vars(module) if type(module) is ModuleType and name.partition(".")[0] not in platform else {}
        if _uses_tilelang(names) and _owner(file := str(names.get("__file__") or "")) is _Owner.PACKAGE:
            folders = getattr(sys.modules.get(name.partition(".")[0]), "__path__", ())
            for folder in folders:
                adopt_package(folder)
            note_script(file)


def is_user_file(path: str) -> bool:
    """Whether a Python file is the script or one of its own modules, which we may rewrite, bundle or copy."""
    return _owner(path) is _Owner.SCRIPT


def is_blamable(path: str) -> bool:
    """Whether a file's lines can be shown and blamed: those of installed packages can, but for TileLang and PyTorch."""
    return _owner(path) is not _Owner.PLATFORM


@functools.lru_cache(maxsize=4096)
def user_position(file: str, line: int) -> Position | None:
    """A line that the compiler names, if it is one of the user's."""
    return Position(os.path.abspath(file), line) if line > 0 and is_blamable(file) else None


def _is_place(frame: FrameType) -> bool:
    """Whether a frame runs the user's code, or a package's that deals with kernels, as pytest and NumPy do not."""
    code = frame.f_code
    owner = _owner(code.co_filename)
    if owner is _Owner.PACKAGE:
        return _BUILDER in code.co_freevars or _uses_tilelang(frame.f_globals)
    return owner is _Owner.SCRIPT


def _uses_tilelang(names: Mapping[str, object]) -> bool:
    return any(map(_is_tilelangs, list(names.values())))


def _is_tilelangs(value: object) -> bool:
    home = vars(value).get("__name__") if type(value) is ModuleType else getattr(type(value), "__module__", "")
    return str(home).partition(".")[0] == "tilelang"


def user_positions(frames: Iterable[tuple[FrameType, int]]) -> tuple[Position, ...]:
    """The lines of the frames that can be blamed, in the order given."""
    places = ((frame.f_code.co_filename, line) for frame, line in frames if line and _is_place(frame))
    return tuple(Position(os.path.abspath(file), line) for file, line in places)


def user_line() -> Position | None:
    """The innermost of the user's lines that led to the caller."""
    return next(iter(user_stack()), None)


def user_stack() -> tuple[Position, ...]:
    """The user's lines that led to the caller, innermost first."""
    frames = []
    frame: FrameType | None = sys._getframe(1)
    while frame:
        frames.append((frame, frame.f_lineno))
        frame = frame.f_back
    return user_positions(frames)
