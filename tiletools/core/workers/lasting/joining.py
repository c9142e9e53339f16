"""Gets a command its branch of the lasting server, and starts that server if there is none that works."""

from __future__ import annotations

import contextlib
import os
import select
import socket
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import psutil

from tiletools.core.workers.lasting.rendezvous import (
    WELCOME,
    Berth,
    berths,
    is_own_user,
    private_folder,
    send_variables,
    sweep,
)
from tiletools.core.workers.lasting.suitability import kind_of_command

SWITCH = "TILETOOLS_SERVER"
IDLE_SECONDS = 600.0
_OFF = ("0", "false", "no", "off")
_ANSWER_SECONDS = 5  # a server that is silent for longer is stuck
_LOADING_SECONDS = 120
_MOST_SERVERS = 4  # each takes some hundred MB

Start = Callable[[Sequence[str], Sequence[int], int], int]  # from arguments, files and a log to the new process's id


def why_off() -> str | None:
    """None if commands are to use a lasting server."""
    if os.environ.get(SWITCH, "").lower() in _OFF:
        return f"{SWITCH} is {os.environ[SWITCH]}"
    if os.environ.get("CI", "").lower() not in ("", *_OFF):
        return "CI is set"
    if sys.platform != "linux":
        return "it needs Linux"
    return None if private_folder() else "its folder is not private"


def join(program: object, environment: Mapping[str, str], files: Sequence[int], start: Start) -> Path | None:
    """Have a branch serve this control socket and this lifeline. Returns the server's log, or None if there is none."""
    if not (folder := private_folder()):
        return None
    failed: int | None = None
    with contextlib.suppress(OSError, psutil.Error):
        berth = Berth(folder / kind_of_command(program, environment))
        for _ in range(3):
            with socket.socket(socket.AF_UNIX) as link:
                link.settimeout(_ANSWER_SECONDS)
                with berth.locked(), berth.address() as address:
                    server = berth.process()
                    if is_new := not server or server.pid == failed:
                        server = _replace(berth, start)
                    is_connected = not link.connect_ex(address)
                assert server
                with contextlib.suppress(OSError):
                    if is_connected and is_own_user(link):
                        send_variables(link, environment)
                        if is_new or _is_welcome(link, berth, server):  # a new one loads while the command goes on
                            socket.send_fds(link, [WELCOME], files)
                            return berth.path("log")
            failed = server.pid
    return None


def is_loading(berth: Berth, server: psutil.Process) -> bool:
    """Whether a server has good reason not to answer yet."""
    return "used" not in berth.record() and time.time() - server.create_time() < _LOADING_SECONDS


def _is_welcome(link: socket.socket, berth: Berth, server: psutil.Process) -> bool:
    deadline = time.monotonic() + _ANSWER_SECONDS
    while not select.select([link], [], [], 0.05)[0]:
        with contextlib.suppress(psutil.Error):
            if is_loading(berth, server):
                deadline = time.monotonic() + _ANSWER_SECONDS
            if time.monotonic() < deadline and server.status() != psutil.STATUS_STOPPED:
                continue
            server.kill()
        return False
    return link.recv(1) == WELCOME


def _replace(berth: Berth, start: Start) -> psutil.Process:
    for each in filter(None, (berth.process(), *[*filter(None, map(Berth.process, berths()))][: 1 - _MOST_SERVERS])):
        with contextlib.suppress(psutil.Error):
            each.terminate()  # it leaves when its commands have ended
    berth.vacate()
    sweep(berth.stem.parent)
    with socket.socket(socket.AF_UNIX) as door, berth.address() as address, open(berth.path("log"), "ab") as log:
        door.bind(address)
        door.listen()
        pid = start([str(door.fileno()), str(berth.stem), str(IDLE_SECONDS)], [door.fileno()], log.fileno())
    berth.note(pid, python=sys.executable)
    return psutil.Process(pid)
