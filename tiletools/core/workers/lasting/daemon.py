"""The lasting server's own process. It runs no job: it forks a branch for each command, and warms itself in between."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import struct
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from tiletools.core.files import remove_scratch
from tiletools.core.workers import fork_server, lessons
from tiletools.core.workers.fork_server import ForkServer
from tiletools.core.workers.lasting.rendezvous import STALE, WELCOME, Berth, is_own_user, new_scratch, receive_variables
from tiletools.core.workers.lasting.suitability import Footing

_TICK = 0.2
_PATIENCE = 2  # seconds for a command to say what it wants

chores: list[Callable[[], object]] = []  # done in a process of low priority after commands have ended
fresh_starts: list[Callable[[], object]] = []  # done in each command's branch


class Daemon:
    """The `rehearsals` fill caches, and are called when there is time."""

    def __init__(
        self, door: int, berth: Berth, idle_seconds: float, rehearsals: Sequence[Callable[[], object]]
    ) -> None:
        self._door, self._berth, self._idle_seconds = socket.socket(fileno=door), berth, idle_seconds
        self._rehearsals, self._lessons = rehearsals, list(rehearsals)
        self._commands: set[int] = set()
        self._helper, self._has_chores = 0, False
        self._used, self._is_leaving = time.time(), False
        self._has_served = False

    def serve(self, load: Callable[[], None]) -> NoReturn:
        """Until it has been idle for long enough, or is told to leave and its commands have ended."""
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(self, "_is_leaving", True))
        self._scratch, self._footing = new_scratch(self._berth.stem.parent), Footing()
        lessons.keep_lessons_in(Path(self._scratch, "lessons"))
        before = dict(os.environ)
        with self._footing.reading():
            self._problem = fork_server.load_once(load, self._scratch)
        self._set_by_loading = {name: value for name, value in os.environ.items() if before.get(name) != value}
        os.chdir("/")
        self._admit()  # the command that has started it
        self._is_leaving |= bool(self._problem)
        while not self._is_leaving and (self._commands or time.time() - self._used < self._idle_seconds):
            if select.select([self._door], [], [], _TICK)[0]:
                self._admit()
            elif not self._berth.path("socket").exists():  # its folder has been emptied
                break
            elif not self._reap():
                self._use_spare_time()
        self._leave()

    def _admit(self) -> None:
        self._note_use()
        self._door.settimeout(_PATIENCE)
        with contextlib.suppress(OSError, ValueError, struct.error), self._door.accept()[0] as link:
            link.settimeout(_PATIENCE)
            if not is_own_user(link):
                return
            environment = receive_variables(link)
            # The first command has not waited for an answer, and may have sent its files already.
            if is_welcome := not self._has_served or self._footing.holds_for(environment):
                self._has_served = True
            with contextlib.suppress(OSError):
                link.sendall(WELCOME if is_welcome else STALE)
            self._is_leaving |= not is_welcome
            if is_welcome and len(files := socket.recv_fds(link, 1, 2)[1]) == 2:
                if not (pid := os.fork()):
                    link.close()
                    self._become_branch(files, environment)
                self._commands.add(pid)
                for each in files:
                    os.close(each)

    def _become_branch(self, files: list[int], environment: dict[str, str]) -> NoReturn:
        try:
            os.setpgid(0, 0)
            self._door.close()
            os.environ.clear()
            os.environ.update({**environment, **self._set_by_loading})
            for each in fresh_starts:
                each()
            ForkServer(files[0], files[1], self._scratch, self._problem).serve_a_command()
        finally:
            os._exit(0)

    def _note_use(self) -> None:
        self._used, self._has_chores = time.time(), True
        with contextlib.suppress(Exception), self._berth.locked():
            if (record := self._berth.record()).get("pid") == os.getpid():
                self._berth.note(os.getpid(), python=record["python"], used=self._used)

    def _reap(self) -> bool:
        """Whether a command is running."""
        for pid in list(self._commands):
            if os.waitpid(pid, os.WNOHANG)[0]:
                self._commands.remove(pid)
                self._note_use()
        if self._helper and os.waitpid(self._helper, os.WNOHANG)[0]:
            self._helper = 0
        return bool(self._commands)

    def _use_spare_time(self) -> None:
        """One short step, since a command may come."""
        if new := lessons.new_lessons():  # an import empties some of Python's caches
            self._lessons = [*(each for each in self._lessons if each not in self._rehearsals), *new, *self._rehearsals]
        if self._lessons:
            with contextlib.suppress(Exception), self._footing.reading():  # a branch then does it for itself
                self._lessons.pop(0)()
            fork_server.settle()
        elif self._has_chores and chores and not self._helper:
            self._has_chores, self._helper = False, os.fork()
            if not self._helper:
                self._do_chores()

    def _do_chores(self) -> NoReturn:
        try:
            self._door.close()
            os.nice(19)
            for each in chores:
                each()
        finally:
            os._exit(0)

    def _leave(self) -> NoReturn:
        with contextlib.suppress(OSError), self._berth.locked():
            if self._berth.record().get("pid") == os.getpid():
                self._berth.vacate()
        self._door.close()
        if self._helper:
            os.kill(self._helper, signal.SIGKILL)
        for pid in (*self._commands, *filter(None, [self._helper])):
            os.waitpid(pid, 0)
        remove_scratch(self._scratch)
        os._exit(0)


def serve(load: Callable[[], None], rehearsals: Sequence[Callable[[], object]] = ()) -> NoReturn:
    """The program of a fork server, lasting or not, as its arguments say. `load` imports what workers need."""
    if len(sys.argv) > 3:
        Daemon(int(sys.argv[1]), Berth(Path(sys.argv[2])), float(sys.argv[3]), rehearsals).serve(load)
    ForkServer(int(sys.argv[1]), int(sys.argv[2])).serve(load)
