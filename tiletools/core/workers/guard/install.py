"""Puts the guard's layers up in this process."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

from tiletools.core.workers.guard import landlock, mounts, watcher
from tiletools.core.workers.guard.c_openers import Libraries
from tiletools.core.workers.guard.copies import Copies
from tiletools.core.workers.guard.places import SHARED_MEMORY, Kind, Places, WriteRefused, is_device, is_within
from tiletools.core.workers.guard.python_files import PythonFiles, is_unredirected, unredirected

# Compilers' caches, and where they lie by default. Programs write them, so without an overlay they are moved.
_CACHES = {
    "CUDA_CACHE_PATH": "~/.nv",
    "CUDA_TILE_CACHE_DIR": "~/.cache",
    "CUPY_CACHE_DIR": "~/.cupy",
    "TORCH_EXTENSIONS_DIR": "~/.cache",
    "TORCHINDUCTOR_CACHE_DIR": "/tmp",
    "TRITON_CACHE_DIR": "~/.triton",
    "TVM_FFI_CACHE_DIR": "~/.cache",
}
_CACHE_FOLDER = re.compile(r"/(__pycache__|\.pytest_cache|\.hypothesis|torchinductor_[^/]*)(/|$)|/\.git/(.*/)?index$")
_HOME_CACHES = (".cache", ".config/matplotlib", ".cupy", ".matplotlib", ".nv", ".tilelang", ".triton")
_SYSTEM = ("/dev", "/proc")  # /dev has the GPU's files: /dev/nvidia*, and /dev/dxg under WSL2
_NEW_PROCESS = {"subprocess.Popen": 1, "os.system": 0, "os.exec": 1, "os.posix_spawn": 1}  # the place of its words
_ONLY_READS = re.compile(r"(\S*/)?(nvidia-smi|nvcc --version)[-\w =,.]*")
_NOT_FOUND = re.compile(r"no such file|not exist|not found|(unable to|cannot|could not|failed to) open", re.IGNORECASE)


class Guard:
    """From its making on, this process and its children change no file outside `scratch` and the `shared` folders.

    The first of `shared` outlives the process. `inputs` are paths near which the script is likely to write.
    `watch` hands the arguments of a `Watcher` to another process, and `stop` ends the run at once.
    """

    def __init__(
        self,
        scratch: str,
        shared: Sequence[str],
        inputs: Iterable[str],
        watch: Callable[[int, Places, str], object],
        stop: Callable[[WriteRefused], NoReturn],
    ) -> None:
        self._stop, self._audits = stop, False
        store = os.path.realpath(tempfile.mkdtemp(prefix=".guard-", dir=scratch))
        pipes = os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps")  # an overlay would hide its sockets
        real = _outermost((scratch, *shared, pipes))
        anchors = _folders_of([os.curdir, os.path.expanduser("~"), "/tmp", *inputs])
        # Seen through an overlay, a library that is loaded already would pass for another file, and be loaded again.
        packages = (each for each in sys.path if each.endswith("-packages"))
        libraries = _outermost((f"{sys.prefix}/lib", f"{sys.base_prefix}/lib", *packages))
        on_linux = sys.platform == "linux"
        memo = f"{shared[0]}/user-namespace"
        self._mounts = mounts.cover(anchors, real, libraries, store, memo) if on_linux else mounts.Mounts()
        roots = [each.folder for each in self._mounts.overlays]
        folders = {
            **dict.fromkeys(_SYSTEM, Kind.REAL),
            **dict.fromkeys((SHARED_MEMORY, *libraries), Kind.CLOSED),
            **dict.fromkeys(roots, Kind.MOUNTED),
            **dict.fromkeys(real, Kind.REAL),
        }
        places = Places(folders, self._mounts.owner)
        self._caches = _move_caches(places, scratch)
        self._copies = Copies(store, places)
        self._locked = on_linux and landlock.restrict_to((*_SYSTEM, *roots, *real))
        listener = watcher.listen() if on_linux else None
        self._watched = listener is not None
        if listener is not None:
            watch(listener, places, self._copies.root)
            os.close(listener)
        self._confined = self._locked or self._watched or places.is_open(os.getcwd())
        files = PythonFiles(self._copies, self._start_audit)
        files.install()
        Libraries(files).install()
        if not self._confined:
            self._start_audit()

    def kept_writes(self) -> tuple[str, ...]:
        """The user's files and folders that would have changed so far. What lies in a removed folder is not listed."""
        with unredirected():
            changed = {*self._mounts.changes(), *self._copies.changes()}
        kept = (each for each in changed if not (_CACHE_FOLDER.search(each) or f"{each}/".startswith(self._caches)))
        return tuple(sorted(each for each in kept if os.path.dirname(each) not in changed))

    def refusal_behind(self, error: str) -> WriteRefused | None:
        """The guard's part in a script's error, in the cases that it could not see when they happened."""
        if self._locked and not self._watched and re.search("Permission denied|Read-only file system", error):
            return WriteRefused.because(f"was denied a write that cannot be redirected ({error.strip()[-300:]})")
        with unredirected():
            for name in self._copies.changes() if _NOT_FOUND.search(error) else ():
                if os.path.basename(name) in error and os.path.exists(self._copies.root + name):
                    return WriteRefused.because(f"reads {name} in a C library, which cannot see its private copy")
        return None

    def _start_audit(self) -> None:
        """Python asks a hook about many things, so there is none until it has work."""
        if not self._audits:
            self._audits = True
            sys.addaudithook(self._audit)

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event not in _NEW_PROCESS or is_unredirected():
            return
        words = args[_NEW_PROCESS[event]]
        command = " ".join(map(os.fsdecode, [words] if isinstance(words, str | bytes | os.PathLike) else words))
        if not (self._confined or _ONLY_READS.fullmatch(command) or _called_by_a_library()):
            self._stop(WriteRefused.because(f"runs `{command[:200]}`, whose writes this system cannot redirect"))
        folder = args[2] if event == "subprocess.Popen" and args[2] else os.curdir
        for word in re.findall(r"[^\s'\"<>|;&=()]+", command):
            with contextlib.suppress(OSError, ValueError), unredirected():
                name = self._copies.name_of(os.path.join(os.fsdecode(folder), word))
                shown = self._copies.shown(name)
                if shown != name and os.path.exists(shown):
                    self._stop(WriteRefused.because(f"hands {name} to a program, which cannot see its private copy"))


def _folders_of(paths: Iterable[str]) -> list[str]:
    """For each path, the nearest folder that exists."""
    found = []
    for path in map(os.path.realpath, paths):
        while not os.path.isdir(path):
            path = os.path.dirname(path)
        found += [] if is_device(f"{path}/") else [path]
    return found


def _outermost(paths: Iterable[str]) -> list[str]:
    folders = {*map(os.path.realpath, paths)}
    return [each for each in folders if not any(is_within(each, other) for other in folders - {each})]


def _move_caches(places: Places, scratch: str) -> tuple[str, ...]:
    """Keep caches from being refused. Returns the folders of all, with a slash."""
    sys.dont_write_bytecode = True
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    for name, default in _CACHES.items():
        if not places.is_open(os.path.realpath(os.environ.get(name) or os.path.expanduser(default))):
            os.environ[name] = os.path.join(scratch, name.lower())
    named = filter(None, map(os.environ.get, (*_CACHES, "XDG_CACHE_HOME", "MPLCONFIGDIR")))
    usual = (os.path.expanduser(f"~/{each}") for each in _HOME_CACHES)
    return tuple(f"{os.path.realpath(each)}/" for each in (*named, *usual))


def _called_by_a_library() -> bool:
    """Whether a program is started by a package, as nvcc is by TileLang, and not by the script."""
    frame: Any = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in sys.stdlib_module_names:
        frame = frame.f_back
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    return package in ("tiletools", "tilelang", "tvm", "torch") or "-packages/" in frame.f_code.co_filename
