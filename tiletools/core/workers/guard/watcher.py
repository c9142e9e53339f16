"""Sees each system call by which a guarded process would change a file, whatever code makes it (Linux 5.5).

A seccomp filter holds the call up until the `Watcher`, in another process, has read its path and judged it.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import glob
import os
import re
import select
import struct
from collections.abc import Callable
from dataclasses import dataclass

from tiletools.core.workers.guard.linux import call, give_up_new_privileges
from tiletools.core.workers.guard.places import SHARED_MEMORY, Places, WriteRefused, is_device, upwards

WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


@dataclass(frozen=True)
class _SystemCall:
    """A system call. Each path is the argument that holds its folder, or None, and the one that holds its name."""

    numbers: tuple[int | None, int | None]  # on x86-64 and on ARM64
    paths: tuple[tuple[int | None, int | None], ...]
    effect: str  # it "opens", "makes", "changes" or "removes" its file, or "moves" one to another
    flags: int | None = None


_FIRST, _SECOND, _AT, _OPEN_FILE = (None, 0), (None, 1), (0, 1), (0, None)
_CALLS = {
    "open": _SystemCall((2, None), (_FIRST,), "opens", flags=1),
    "openat": _SystemCall((257, 56), (_AT,), "opens", flags=2),
    "creat": _SystemCall((85, None), (_FIRST,), "opens"),
    "mkdir": _SystemCall((83, None), (_FIRST,), "makes"),
    "mkdirat": _SystemCall((258, 34), (_AT,), "makes"),
    "mknod": _SystemCall((133, None), (_FIRST,), "makes"),
    "mknodat": _SystemCall((259, 33), (_AT,), "makes"),
    "link": _SystemCall((86, None), (_SECOND,), "makes"),
    "linkat": _SystemCall((265, 37), ((2, 3),), "makes"),
    "symlink": _SystemCall((88, None), (_SECOND,), "makes"),
    "symlinkat": _SystemCall((266, 36), ((1, 2),), "makes"),
    "truncate": _SystemCall((76, 45), (_FIRST,), "changes"),
    "chmod": _SystemCall((90, None), (_FIRST,), "changes"),
    "fchmod": _SystemCall((91, 52), (_OPEN_FILE,), "changes"),
    "fchmodat": _SystemCall((268, 53), (_AT,), "changes"),
    "chown": _SystemCall((92, None), (_FIRST,), "changes"),
    "fchownat": _SystemCall((260, 54), (_AT,), "changes"),
    "utimensat": _SystemCall((280, 88), (_AT,), "changes"),
    "rmdir": _SystemCall((84, None), (_FIRST,), "removes"),
    "unlink": _SystemCall((87, None), (_FIRST,), "removes"),
    "unlinkat": _SystemCall((263, 35), (_AT,), "removes"),
    "rename": _SystemCall((82, None), (_FIRST, _SECOND), "moves"),
    "renameat": _SystemCall((264, 38), (_AT, (2, 3)), "moves"),
    "renameat2": _SystemCall((316, 276), (_AT, (2, 3)), "moves"),
}
# For each machine: its place in `_Call.numbers`, its name in a filter, and the number of seccomp().
_MACHINES = {"x86_64": (0, 0xC000003E, 317), "aarch64": (1, 0xC00000B7, 277)}
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _ASK = 0x7FFF0000, 0x7FC00000
_SET_FILTER, _KEEP_SPECULATION, _NEW_LISTENER = 1, 4, 8
_RECEIVE, _SEND, _GO_ON = 0xC0502100, 0xC0182101, 1
_QUESTION, _ANSWER = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_WORKING_FOLDER = -100
_RELEASE = [*map(int, re.findall(r"\d+", os.uname().release)[:2])]
_SEGMENT = re.compile(r"/(sem\.|cuda|nv|nccl|__KMP)[^/]*$")
# Their writers do without them.
_OPTIONAL = re.compile(r"/(__pycache__|\.nv|fontconfig)(/|$)|/\.git/(.*/)?index\.lock$|^/(sys|run|var/log)/")


def _calls_by_number() -> dict[int, _SystemCall]:
    column = _MACHINES[os.uname().machine][0]
    return {number: each for each in _CALLS.values() if (number := each.numbers[column]) is not None}


def listen() -> int | None:
    """Hold up this thread's and its children's writes from now on. Returns the file for a `Watcher`, if Linux can."""
    if os.uname().machine not in _MACHINES or _RELEASE < [5, 5]:
        return None
    _, machine, seccomp = _MACHINES[os.uname().machine]
    ask, allow = (_RETURN, 0, 0, _ASK), (_RETURN, 0, 0, _ALLOW)
    steps = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, machine), allow, (_LOAD, 0, 0, 0)]
    for number, each in _calls_by_number().items():
        body = [ask]
        if each.flags is not None:
            body = [(_LOAD, 0, 0, 16 + 8 * each.flags), (_IF_ANY_BIT, 0, 1, WRITE_FLAGS), ask, allow]
        steps += [(_IF_EQUAL, 0, len(body), number), *body]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in (*steps, allow)))
    program = struct.pack("HP", len(steps) + 1, ctypes.addressof(code))
    try:
        give_up_new_privileges()
        return call("syscall", seccomp, _SET_FILTER, _KEEP_SPECULATION | _NEW_LISTENER, program)
    except OSError:  # a process can have only one listener
        return None


class Watcher:
    """Judges the calls of one guarded process and its children. `copies` is the folder of its private copies.

    `memory_of` gives an open file with a process's memory.
    """

    def __init__(self, listener: int, places: Places, copies: str, memory_of: Callable[[int], int]) -> None:
        self._listener, self._places, self._copies, self._memory_of = listener, places, copies, memory_of
        self._calls = _calls_by_number()
        self._stored = set(glob.glob(f"{SHARED_MEMORY}/*"))
        self._waiting = select.poll()
        self._waiting.register(listener, select.POLLIN)

    def fileno(self) -> int:
        """A file that is ready when a call waits, or when no process is left."""
        return self._listener

    def answer(self) -> bool:
        """Judge the call that waits, and say whether there can be more. Raises `WriteRefused`, and answers not."""
        events = dict(self._waiting.poll(0)).get(self._listener, 0)
        if events & select.POLLIN:
            with contextlib.suppress(FileNotFoundError):  # a signal has ended the call
                fcntl.ioctl(self._listener, _RECEIVE, question := bytearray(_QUESTION.size))
                key, pid, _, number, _, _, *args = _QUESTION.unpack(question)
                error = self._error_for(pid, self._calls[number], args)
                fcntl.ioctl(self._listener, _SEND, bytearray(_ANSWER.pack(key, 0, -error, 0 if error else _GO_ON)))
        return not events & select.POLLHUP

    def _error_for(self, pid: int, made: _SystemCall, args: list[int]) -> int:
        """0 for a call that may go on, or the error that it would get without the guard too."""
        for index, (folder, name) in enumerate(made.paths):
            try:
                given = self._text_at(pid, args[name]) if name is not None and args[name] else ""
                path = _path_in(pid, None if folder is None else args[folder], given)
            except (OSError, OverflowError):  # the address is bad, or the process has ended or may not be read
                continue
            if is_device(os.path.normpath(path)) or not path.startswith("/"):
                continue
            parent, last = os.path.split(path.rstrip("/") or "/")
            follows = made.effect in ("opens", "changes")
            path = os.path.realpath(path) if follows else os.path.join(os.path.realpath(parent), last)
            if is_device(path) or self._places.is_open(path) or self._is_shared_memory(path):
                continue
            creates = made.effect == "makes" or index > 0
            creates |= made.effect == "opens" and (made.flags is None or bool(args[made.flags] & os.O_CREAT))
            return self._own_error(path, made.effect, creates)
        return 0

    def _text_at(self, pid: int, address: int) -> str:
        with open(self._memory_of(pid), "rb", buffering=0) as memory:
            return os.fsdecode(os.pread(memory.fileno(), 4096, address).partition(b"\0")[0])

    def _is_shared_memory(self, path: str) -> bool:
        """Libraries keep theirs where users may keep files too."""
        return os.path.dirname(path) == SHARED_MEMORY and (path not in self._stored or bool(_SEGMENT.search(path)))

    def _own_error(self, path: str, effect: str, creates: bool) -> int:
        needed = os.path.dirname(path) if creates else path
        if effect == "makes" and os.path.lexists(path):
            return errno.EEXIST
        if not (os.path.lexists(needed) or os.path.lexists(self._copies + needed)):
            return errno.ENOENT
        start = path if effect in ("opens", "changes") else os.path.dirname(path)
        if _OPTIONAL.search(path) or not os.access(next(filter(os.path.exists, upwards(start)), "/"), os.W_OK):
            return errno.EACCES
        raise WriteRefused.because(f"changes {path} from a C library or another program, which cannot be redirected")


def _path_in(pid: int, folder: int | None, name: str) -> str:
    """The path that a call names, from one of the caller's open folders."""
    if name.startswith("/"):
        return name
    number = _WORKING_FOLDER if folder is None else ctypes.c_int(folder).value
    start = os.readlink(f"/proc/{pid}/cwd" if number == _WORKING_FOLDER else f"/proc/{pid}/fd/{number}")
    return "" if start.endswith(" (deleted)") else os.path.join(start, name)
