"""The process that imports TileLang once and forks a worker for each job. `runner` is its client.

A request is one byte on the control socket, with four files: the job's channel, its output pipe, its progress file
and its status pipe. On the status pipe the server writes the worker's pid and, later, its wait status.
A request for a branch, which is a forked copy of the server, brings that one's control socket and lifeline instead.
One for a process's memory brings a socket, on which the pid is asked and the file is sent back.
"""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import functools
import gc
import inspect
import os
import pickle
import resource
import secrets
import select
import signal
import socket
import struct
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import NoReturn, TypeVar, cast

import cloudpickle

from tiletools.core.errors import ToolError
from tiletools.core.files import remove_scratch
from tiletools.core.model.failure import Failed
from tiletools.core.workers import lessons, progress_file

T = TypeVar("T")

FORK, PREPARE, BRANCH, MEMORY = b"f", b"p", b"b", b"m"
NUMBER = struct.Struct("i")
_ENDING_SIGNALS = (signal.SIGIO, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
_FEW_JOBS = 4  # up to so many at a time, no worker is forked before its job

command_token = ""  # differs for each command that a lasting server serves

_channel: Connection | None = None
_channel_lock = threading.RLock()


def send_event(event: object) -> None:
    """In a worker: hand something to the job's `on_event` now, so that it survives a later crash."""
    _send("event", event)


def in_client(function: Callable[..., T], *args: object) -> T:
    """In a worker: have the job's client make a call, as it can write where a guarded worker cannot."""
    with _channel_lock:
        value, error = _send("call", functools.partial(function, *args)).recv()
    if error:
        raise error
    return cast(T, value)


def watch_in_client(listener: int, *args: object) -> None:
    """In a worker: have the job's client keep a `Watcher` with these arguments."""
    with _channel_lock, socket.socket(fileno=os.dup(_send("watch", args).fileno())) as channel:
        socket.send_fds(channel, [b"w"], [listener])


def end_with(error: Failed | ToolError) -> NoReturn:
    """In a worker, from any thread: end the job now with this error, whatever the other threads wait for."""
    _send("failure", error.failure) if isinstance(error, Failed) else _send("error", error)
    os._exit(0)


def _send(kind: str, payload: object) -> Connection:
    if _channel is None:
        raise RuntimeError("this process is not a worker")
    data = cloudpickle.dumps((kind, payload))
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(ValueError, OSError, AttributeError):  # the script may have closed or replaced it
            stream.flush()
    with _channel_lock:
        _channel.send_bytes(data)
    return _channel


def _answer(channel: Connection, problem: ToolError | None, *, as_client: bool, teaches: bool = False) -> None:
    """Run the job that waits on the channel, and send back how it ended.

    With `as_client`, this process takes on the client's working folder and environment. One that `teaches`
    prepares only what its lasting server has not.
    """
    global _channel
    _channel, pid = channel, os.getpid()
    try:
        folder, environment, job = pickle.loads(channel.recv_bytes())
        if problem:
            raise problem
        if as_client:
            os.chdir(folder)
            for name, value in environment.items():
                os.environ.pop(name, None) if value is None else os.environ.update({name: value})
        if teaches:
            lessons.teach(job)
        value = lessons.learn(job) if teaches else lessons.unpickled(job)()  # type: ignore[func-returns-value]
        if os.getpid() == pid:  # not a copy that the script forked
            _send("value", value)
    except Failed as failed:
        _send("failure", failed.failure)
    except ToolError as error:
        _send("error", error)
    except BaseException:
        _send("error", RuntimeError(f"a bug in tiletools, in a worker:\n{traceback.format_exc()}"))
    finally:
        _channel = None


def load_once(load: Callable[[], None], scratch: str) -> ToolError | None:
    """Make this process fit to fork workers from. An error is for each job to raise."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.environ["TILELANG_CACHE_DIR"] = os.path.join(scratch, "cache")
    gc.disable()
    try:
        load()
    except ToolError as error:
        return error
    finally:
        settle()
    return None


def settle() -> None:
    """After loading more: do what each worker would otherwise do again."""
    inspect.getmodule(None, "<none>")  # it resolves the path of every module that it has not seen, as for each macro
    gc.freeze()
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)  # workers would copy free pages before they use them


class ForkServer:
    """With the `scratch` folder of another, it is a branch of that one."""

    def __init__(self, control: int, lifeline: int, scratch: str | None = None, problem: ToolError | None = None):
        self.control, self.lifeline = socket.socket(fileno=control), lifeline
        self.status_pipes: dict[int, int] = {}  # by the worker's pid
        self.spares: dict[int, socket.socket] = {}  # workers that wait for a job, each with the socket that brings it
        self.busiest = 0  # the most jobs that have run at once
        self.wakeup = os.pipe()
        self.problem, self.teaches = problem, False
        self.is_branch, self.scratch = bool(scratch), scratch or tempfile.mkdtemp(prefix="tiletools-")

    def serve_a_command(self) -> NoReturn:
        """As a branch of a lasting server."""
        global command_token
        command_token, self.teaches = secrets.token_hex(8), True
        self.serve()

    def serve(self, load: Callable[[], None] | None = None) -> NoReturn:
        # The kernel sends SIGIO when the client's end of the lifeline closes, however the client died.
        for number in _ENDING_SIGNALS:
            signal.signal(number, self.quit)
        fcntl.fcntl(self.lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(self.lifeline, fcntl.F_SETFL, os.O_ASYNC)
        if select.select([self.lifeline], [], [], 0)[0]:
            self.quit()
        if load:
            self.problem = load_once(load, self.scratch)
        os.set_blocking(self.wakeup[1], False)
        signal.set_wakeup_fd(self.wakeup[1], warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        while True:
            # A fork takes a tenth of a short job's time, so many jobs that come together would wait for each other's.
            short = self.busiest > _FEW_JOBS and len(self.spares) < self.busiest
            ready = select.select([self.control.fileno(), self.wakeup[0]], [], [], 0 if short else None)[0]
            if not ready:
                self.add_spare()
            if self.wakeup[0] in ready:
                os.read(self.wakeup[0], 4096)
                self.reap()
            if self.control.fileno() in ready:
                self.accept()

    def accept(self) -> None:
        if self.control.recv(1, socket.MSG_PEEK) == FORK and not self.spares:
            self.add_spare()  # first, so that it inherits none of the job's files
        request, files, _, _ = socket.recv_fds(self.control, 1, 4)
        if not request:
            self.quit()
        *theirs, status = files
        if request == BRANCH:
            if not os.fork():
                self.leave()
                ForkServer(files[0], files[1], self.scratch, self.problem).serve()
            theirs = files
        elif request == MEMORY:
            with socket.socket(fileno=status) as link, contextlib.suppress(OSError):
                theirs = [open_memory(NUMBER.unpack(link.recv(NUMBER.size))[0])]
                socket.send_fds(link, [MEMORY], theirs)
        elif request == PREPARE:
            while self.spares:  # they lack what is about to be loaded, and end when their socket closes
                self.spares.popitem()[1].close()
            os.write(status, NUMBER.pack(0))
            _answer(Connection(os.dup(theirs[0])), self.problem, as_client=self.is_branch, teaches=self.teaches)
            settle()
            os.close(status)
        else:
            pid, link = self.spares.popitem()
            self.status_pipes[pid] = status
            self.busiest = max(self.busiest, len(self.status_pipes))
            self.tell(status, pid)
            with link, contextlib.suppress(OSError):  # a spare that has died is reported by its status
                socket.send_fds(link, [FORK], theirs)
        for file in theirs:
            os.close(file)

    def add_spare(self) -> None:
        ours, theirs = socket.socketpair()
        signal.pthread_sigmask(signal.SIG_BLOCK, _ENDING_SIGNALS)  # or `quit` might not know of the child
        if not (pid := os.fork()):
            ours.close()
            self.work(theirs)
        theirs.close()
        self.spares[pid] = ours
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _ENDING_SIGNALS)

    def leave(self) -> None:
        """In a child: give up the server's signals and files."""
        os.setpgid(0, 0)  # not a session of its own: Linux may weigh those equally, whatever their niceness
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGIO, signal.SIGTERM, signal.SIGHUP, signal.SIGCHLD):
            signal.signal(number, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _ENDING_SIGNALS)
        sockets = [each.detach() for each in (self.control, *self.spares.values())]
        for file in (*sockets, self.lifeline, *self.wakeup, *self.status_pipes.values()):
            os.close(file)

    def work(self, link: socket.socket) -> NoReturn:
        try:
            self.leave()
            with link:
                files = socket.recv_fds(link, 1, 3)[1]
            if not files:
                os._exit(0)
            channel, output, notes = files
            os.dup2(output, 1)
            os.dup2(output, 2)
            progress_file.keep_in(notes)
            tempfile.tempdir = os.environ["TMPDIR"] = self.folder(os.getpid())
            os.mkdir(tempfile.tempdir)
            os.environ["TILELANG_CACHE_DIR"] = os.path.join(tempfile.tempdir, "cache")
            gc.enable()
            connection, pid = Connection(channel), os.getpid()
            while os.getpid() == pid:  # until the client ends it
                _answer(connection, self.problem, as_client=True)
        finally:
            os._exit(0)

    def folder(self, pid: int) -> str:
        return os.path.join(self.scratch, str(pid))

    def reap(self) -> None:
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return
            if not pid:
                return
            if pid in self.spares:
                self.spares.pop(pid).close()
            if pid in self.status_pipes:
                kill_worker(pid, alive=False)
                pipe = self.status_pipes.pop(pid)
                self.tell(pipe, status)
                os.close(pipe)
                remove_scratch(self.folder(pid))

    @staticmethod
    def tell(pipe: int, number: int) -> None:
        with contextlib.suppress(BrokenPipeError):  # the client has what it wanted
            os.write(pipe, NUMBER.pack(number))

    def quit(self, *_: object) -> NoReturn:
        workers = [*self.status_pipes, *self.spares]
        for pid in workers:
            kill_worker(pid)
        for pid in workers:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, 0)
        for folder in map(self.folder, workers) if self.is_branch else [self.scratch]:
            remove_scratch(folder)
        self.control.close()  # the client need not wait while the memory is given back
        os._exit(0)


def open_memory(pid: int) -> int:
    """A file with a process's memory."""
    return os.open(f"/proc/{pid}/mem", os.O_RDONLY)


def kill_worker(pid: int, *, alive: bool = True) -> None:
    """Kill a worker and what it started. A new worker may not lead its process group yet."""
    for kill in (os.kill, os.killpg) if alive else (os.killpg,):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            kill(pid, signal.SIGKILL)
