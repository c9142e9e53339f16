"""The private folder with each lasting server's socket, its record and its scratch folder."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import socket
import stat
import struct
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import psutil

from tiletools.core.files import remove_scratch, write_whole

WELCOME, STALE = b"y", b"n"
_CREDENTIALS = struct.Struct("iII")
_LENGTH = struct.Struct("I")


@dataclass(frozen=True)
class Berth:
    """The files of the server for one kind of command."""

    stem: Path

    def path(self, ending: str) -> Path:
        """`socket`, `record`, `log` or `lock`."""
        return self.stem.with_suffix(f".{ending}")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Only one process at a time starts or removes the server."""
        with open(self.path("lock"), "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    @contextlib.contextmanager
    def address(self) -> Iterator[str]:
        """The socket's, which is short enough however long the folder's path is."""
        folder = os.open(self.stem.parent, os.O_PATH)
        try:
            yield f"/proc/self/fd/{folder}/{self.path('socket').name}"
        finally:
            os.close(folder)

    def note(self, pid: int, **facts: object) -> None:
        """Write the record."""
        write_whole(self.path("record"), json.dumps({"pid": pid, "since": psutil.Process(pid).create_time(), **facts}))

    def record(self) -> dict:
        """Empty if there is none."""
        with contextlib.suppress(OSError, ValueError):
            return dict(json.loads(self.path("record").read_bytes()))
        return {}

    def process(self) -> psutil.Process | None:
        """The server, if it is alive."""
        with contextlib.suppress(psutil.Error, KeyError):
            found = psutil.Process((record := self.record())["pid"])
            if abs(found.create_time() - record["since"]) < 1 and found.status() != psutil.STATUS_ZOMBIE:
                return found
        return None

    def vacate(self) -> None:
        """No command finds the server from now on."""
        for ending in ("socket", "record", "log"):
            self.path(ending).unlink(missing_ok=True)


def private_folder() -> Path | None:
    """None if someone else has taken its name, or could get into it."""
    folder = Path(tempfile.gettempdir(), f"tiletools-{os.geteuid()}")
    with contextlib.suppress(OSError):
        folder.mkdir(0o700, exist_ok=True)
        found = folder.lstat()
        if stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid() and not found.st_mode & 0o077:
            return folder
    return None


def berths() -> list[Berth]:
    """Those that have a record, the one that was used longest ago first."""
    records = folder.glob("*.record") if (folder := private_folder()) else ()
    return sorted((Berth(each.with_suffix("")) for each in records), key=lambda each: each.record().get("used", 1e99))


def is_own_user(connection: socket.socket) -> bool:
    """Whether the process at the other end has this one's user."""
    said = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return bool(_CREDENTIALS.unpack(said)[1] == os.geteuid())


def send_variables(connection: socket.socket, environment: Mapping[str, str]) -> None:
    """A command's first message."""
    data = json.dumps(dict(environment)).encode()
    connection.sendall(_LENGTH.pack(len(data)) + data)


def receive_variables(connection: socket.socket) -> dict[str, str]:
    """It reads no byte more, since the next one brings files."""
    data, (length,) = b"", _LENGTH.unpack(connection.recv(_LENGTH.size))
    while len(data) < length and (more := connection.recv(length - len(data))):
        data += more
    return dict(json.loads(data))


def new_scratch(folder: Path) -> str:
    """A folder that counts as used for as long as this process or a fork of it lives."""
    with Berth(folder / "scratch").locked():
        scratch = tempfile.mkdtemp(prefix="scratch-", dir=folder)
        fcntl.flock(os.open(scratch, os.O_RDONLY), fcntl.LOCK_SH)
    return scratch


def sweep(folder: Path) -> None:
    """Remove what servers that were killed have left."""
    with Berth(folder / "scratch").locked():
        for scratch in folder.glob("scratch-*"):
            with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
                stack.callback(os.close, held := os.open(scratch, os.O_RDONLY))
                fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
                remove_scratch(str(scratch))
