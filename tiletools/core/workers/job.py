"""One job as its client sees it: its limits, its events and output, and how it ended."""

from __future__ import annotations

import codecs
import contextlib
import functools
import os
import pickle
import signal
import socket
import struct
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from multiprocessing.connection import Pipe, wait
from typing import Any, Generic, TypeVar

import psutil

from tiletools.core.errors import ToolError
from tiletools.core.model.failure import Failed, Failure, FailureType
from tiletools.core.workers import progress_file
from tiletools.core.workers.cancellation import Cancellation, cancellation
from tiletools.core.workers.fork_server import FORK, MEMORY, NUMBER, kill_worker, open_memory
from tiletools.core.workers.guard.places import Places
from tiletools.core.workers.guard.watcher import Watcher

T = TypeVar("T")

_TICK = 0.05
_ABSENCE = 1.0  # seconds
_LENGTH = struct.Struct("!i")  # before each message of a `Connection`
_KEPT_OUTPUT = 1 << 20  # characters from each end


@functools.cache
def _half_the_memory() -> int:
    return int(psutil.virtual_memory().total) // 2


@dataclass(frozen=True)
class Limits:
    """What one worker may use. `memory` is resident bytes; the default is half of the machine's."""

    seconds: float | None = None
    memory: int = field(default_factory=_half_the_memory)
    lowering: float | None = None  # seconds of CPU time for the passes of one kernel
    renewed_by: tuple[type, ...] = ()  # the events at which `seconds` count anew


@dataclass(frozen=True)
class Outcome(Generic[T]):
    """How a job ended: with a value or with a failure. Both are None after `os._exit(0)`."""

    value: T | None
    failure: Failure | None
    output: str  # stdout and stderr together
    seconds: float

    def unwrap(self) -> T:
        """The value; a failure is raised as `Failed`."""
        if self.failure:
            raise Failed(self.failure)
        return self.value  # type: ignore[return-value]


def _time_without_a_core(pid: int) -> float:
    """How long a thread of a process has been ready and kept waiting. A busy machine is no hang."""
    longest = 0
    with contextlib.suppress(OSError, IndexError):  # only Linux tells
        for thread in os.listdir(f"/proc/{pid}/task"):
            with open(f"/proc/{pid}/task/{thread}/schedstat") as figures:
                longest = max(longest, int(figures.read().split()[1]))
    return longest / 1e9


class ServerGone(Exception):
    """The fork server has ended."""


class Job:
    """The client's side of one request. A worker that has answered it waits for another call, until `close`."""

    def __init__(self, request: bytes = FORK) -> None:
        self.request = request
        self.files = contextlib.ExitStack()
        self.decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.received = bytearray()
        self.pid = 0
        self.calls = 0
        self.watching: list[Watcher] = []

    def call(
        self,
        control: socket.socket,
        message: bytes,
        limits: Limits,
        on_event: Callable[[object], None] | None,
        on_output: Callable[[str], None] | None,
    ) -> Outcome[Any]:
        """Have the worker make a call, and follow it to its end."""
        self.limits, self.on_event, self.on_output = limits, on_event, on_output
        self.text, self.ticks = "", 0
        self.cancelled = cancellation.get() or Cancellation()
        if not self.calls:
            self.submit(control)
        self.calls += 1
        self.started = self.awake = time.monotonic()
        self.granted = -_time_without_a_core(self.pid)  # seconds that no longer count
        with contextlib.suppress(OSError):  # a worker that is dead already is reported by its status
            self.channel.send_bytes(message)
        return self.finish()

    def submit(self, control: socket.socket) -> None:
        self.control = control
        self.channel, their_channel = Pipe()
        self.output, their_output = os.pipe()
        self.status, their_status = os.pipe()
        self.notes = self.files.enter_context(tempfile.TemporaryFile()).fileno()  # noqa: SIM115
        self.files.enter_context(self.channel)
        self.files.callback(os.close, self.output)
        self.files.callback(os.close, self.status)
        os.set_blocking(self.output, False)
        try:
            socket.send_fds(control, [self.request], [their_channel.fileno(), their_output, self.notes, their_status])
        except OSError:
            raise ServerGone from None
        finally:
            their_channel.close()
            os.close(their_output)
            os.close(their_status)
        while not wait([self.status], _TICK):
            if self.cancelled.is_set():
                raise CancelledError
        self.pid = self.read_status()

    def read_status(self) -> int:
        data = os.read(self.status, NUMBER.size)
        if not data:
            raise ServerGone
        return int(NUMBER.unpack(data)[0])

    def finish(self) -> Outcome[Any]:
        watched: list[Any] = [self.channel, self.output, self.status, self.cancelled, *self.watching]
        while True:
            ready = self.wait_for(watched)
            if self.output in ready and not self.read_output():
                watched.remove(self.output)
            for each in ready:
                if isinstance(each, Watcher) and not each.answer():
                    watched.remove(each)
            if self.channel in ready:
                try:
                    kind, payload = self.read_message()
                except (EOFError, OSError):
                    watched.remove(self.channel)
                    continue
                if kind == "error":
                    raise payload
                if kind == "watch":
                    self.watching = self.watchers(*payload)
                    watched += self.watching
                elif kind == "call":
                    self.serve(payload)
                elif kind in ("value", "failure"):
                    return self.outcome(*((payload, None) if kind == "value" else (None, payload)))
                elif kind == "event":
                    if isinstance(payload, self.limits.renewed_by):
                        self.granted = time.monotonic() - self.started - _time_without_a_core(self.pid)
                    if self.on_event:
                        self.on_event(payload)
            elif self.status in ready:
                return self.outcome(None, self.death(os.waitstatus_to_exitcode(self.read_status())))
            if self.cancelled.is_set():
                raise CancelledError
            if failure := self.over_limit():
                return self.outcome(None, failure)

    def wait_for(self, watched: list[Any]) -> list[Any]:
        """Time in which this process was stopped, as by Ctrl-Z, does not count: the worker may have waited for it."""
        ready = wait(watched, _TICK)
        now = time.monotonic()
        self.started += now - self.awake if now - self.awake > _ABSENCE else 0
        self.awake = now
        return ready

    def read_message(self) -> tuple[str, Any]:
        """Read on in the worker's next message; its kind is "partial" until it is whole.

        This must not wait for the rest: the thread that sends it may wait for another, which waits for our watcher.
        """

        def missing() -> int:
            size = _LENGTH.unpack_from(self.received)[0] if len(self.received) >= _LENGTH.size else 0
            return int(_LENGTH.size + size - len(self.received))

        if not (data := os.read(self.channel.fileno(), min(missing(), 1 << 20))):
            raise EOFError
        self.received += data
        if missing():
            return "partial", None
        whole, self.received = self.received, bytearray()
        return pickle.loads(whole[_LENGTH.size :])

    def watchers(self, places: Places, copies: str) -> list[Watcher]:
        """The watcher of the worker's writes; none if the worker has died meanwhile."""
        with socket.socket(fileno=os.dup(self.channel.fileno())) as channel:
            listeners = socket.recv_fds(channel, 1, 1)[1]
        for listener in listeners:
            self.files.callback(os.close, listener)
        return [Watcher(listener, places, copies, self.memory_of) for listener in listeners]

    def memory_of(self, pid: int) -> int:
        """With Yama, as on Ubuntu, only a process's ancestors may open it. A lasting server is one, and we are not."""
        with contextlib.suppress(PermissionError):
            return open_memory(pid)
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                ours.sendall(NUMBER.pack(pid))
                socket.send_fds(self.control, [MEMORY], [theirs.fileno()])
            if not (files := socket.recv_fds(ours, 1, 1)[1]):
                raise ProcessLookupError(pid)
        return files[0]

    def serve(self, call: Callable[[], object]) -> None:
        try:
            answer: tuple[object, Exception | None] = call(), None
        except (OSError, ToolError) as error:
            answer = None, error
        with contextlib.suppress(OSError):  # a worker that has died is reported by its status
            self.channel.send(answer)

    def read_output(self) -> bool:
        """Take what the worker has printed, and say whether there may be more."""
        try:
            data = os.read(self.output, 1 << 20)
        except BlockingIOError:
            return True
        text = self.decoder.decode(data)
        self.text += text
        if len(self.text) > 3 * _KEPT_OUTPUT:
            self.text = f"{self.text[:_KEPT_OUTPUT]}\n[...]\n{self.text[-_KEPT_OUTPUT:]}"
        if text and self.on_output:
            self.on_output(text)
        return bool(data)

    def outcome(self, value: Any, failure: Failure | None) -> Outcome[Any]:
        self.read_output()
        return Outcome(value, failure, self.text, time.monotonic() - self.started)

    def death(self, code: int) -> Failure | None:
        kill_worker(self.pid, alive=False)
        self.pid = 0
        if code >= 0:
            message = f"the script exited with status {code}"
            return progress_file.last_failure(self.notes, "exception", "SystemExit", message) if code else None
        name = signal.Signals(-code).name if -code in tuple(signal.Signals) else f"signal {-code}"
        return progress_file.last_failure(self.notes, "signal", name, f"killed by {name} ({signal.strsignal(-code)})")

    def over_limit(self) -> Failure | None:
        elapsed = time.monotonic() - self.started
        if not self.pid or elapsed < (self.ticks + 1) * _TICK:
            return None
        self.ticks = int(elapsed / _TICK)
        late = -1.0 if self.limits.seconds is None else elapsed - self.granted - self.limits.seconds
        if late > 0 and late > _time_without_a_core(self.pid):
            return self.stop("timeout", f"still running after {self.limits.seconds:.3g} s")
        with contextlib.suppress(psutil.Error):
            worker = psutil.Process(self.pid)
            family = [worker, *(worker.children(recursive=True) if self.ticks % 10 == 0 else ())]
            if max(process.memory_info().rss for process in family) > self.limits.memory:
                return self.stop("memory", f"used more than {self.limits.memory / 2**30:.3g} GiB of memory")
            if self.limits.lowering is not None:
                return progress_file.slow_lowering(self.notes, sum(worker.cpu_times()[:2]), self.limits.lowering)
        return None

    def stop(self, kind: FailureType, message: str) -> Failure:
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, progress_file.STACK_SIGNAL)
        for _ in range(20):
            time.sleep(0.01)
            if progress_file.has_stack(self.notes):
                break
        self.kill()
        return progress_file.last_failure(self.notes, kind, "", message)

    def close(self) -> None:
        """End the worker."""
        with self.files:
            self.kill()

    def kill(self) -> None:
        if self.pid:
            kill_worker(self.pid)
            self.pid = 0
