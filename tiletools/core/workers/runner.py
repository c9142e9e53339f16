"""Runs a function in a worker, under a time and a memory limit. A crash or a hang becomes a `Failure`."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import pickle
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import cloudpickle

from tiletools.core.cuda.present import present_gpu
from tiletools.core.errors import ToolError
from tiletools.core.home import PACKAGE_FOLDER
from tiletools.core.model.arch import Gpu
from tiletools.core.workers.cancellation import Cancellation, cancellation
from tiletools.core.workers.fork_server import BRANCH, PREPARE
from tiletools.core.workers.job import Job, Limits, Outcome, ServerGone
from tiletools.core.workers.lasting.joining import SWITCH, join, why_off

T = TypeVar("T")
Item = TypeVar("Item")

# The last argument is the folder with this copy of tiletools. It must win over another copy, and shadow nothing else.
_BOOT = (
    "import sys; sys.path[:] = [sys.argv.pop(), *filter(None, sys.path)]; import tiletools; "
    "sys.path.append(sys.path.pop(0)); from {} import {} as main; main()"
)
_CLOSING_SECONDS = 1.0
_SERVER_ENVIRONMENT = {
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # or importing TileLang starts CUDA, which a fork does not survive
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    # Each of TVM's analyzers takes 17 MB for Z3. Getting that from the kernel every time is half of a pass's cost.
    "GLIBC_TUNABLES": ":".join(
        f"glibc.malloc.{each}" for each in ("mmap_threshold=0x2000000", "trim_threshold=0x8000000", "hugetlb=1")
    ),
    "TILELANG_DISABLE_CACHE": "1",
    "TILELANG_PRINT_ON_COMPILATION": "0",
    "TL_LOWER_TRACE": "0",
    "TILELANG_PASS_DIFF": "0",
    SWITCH: "0",  # for a command that the script runs
    "PYTHONUNBUFFERED": "1",
    "PYTHONIOENCODING": "utf-8:backslashreplace",
}


@dataclass(frozen=True)
class ServerProgram:
    """How a fork server starts: with a function that calls `daemon.serve`, and with these variables."""

    entry: str = "tiletools.core.preload:main"
    environment: Mapping[str, str] = field(default_factory=_SERVER_ENVIRONMENT.copy)
    wrapper: tuple[str, ...] = ()  # a command that starts it, and ends by itself when the server has


class Runner(Protocol):
    """What runs jobs: `Workers`, or the machines of a cluster."""

    def run(
        self,
        function: Callable[..., T],
        *args: Any,
        limits: Limits | None = None,
        on_event: Callable[[Any], None] | None = None,
        on_output: Callable[[str], None] | None = None,
    ) -> Outcome[T]: ...

    def prepare(self, function: Callable[[], object]) -> None: ...

    def gpus(self) -> tuple[Gpu, ...]: ...

    def on(self, gpu: Gpu) -> Runner: ...

    def slots(self) -> int: ...


class Workers:
    """A fork server, which starts at once and ends with this process. Any thread may run jobs on it.

    If it `may_last`, and this is a command, it is a branch of a server that outlives the command.
    """

    def __init__(
        self, program: ServerProgram | None = None, *, trunk: Workers | None = None, may_last: bool = False
    ) -> None:
        self._program: ServerProgram = trunk._program if trunk else program or ServerProgram()
        self._control, theirs = socket.socketpair()
        lifeline, self._lifeline = os.pipe()
        self._environment: dict[str, str] = trunk._environment if trunk else dict(os.environ)
        self._prepared: set[Callable[[], object]] = set(trunk._prepared if trunk else ())
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed with the server
        self._process: subprocess.Popen[bytes] | None = None
        files = [theirs.fileno(), lifeline]
        if trunk:
            socket.send_fds(trunk._control, [BRANCH], files)
        elif not (may_last and _is_a_command and not why_off() and self._join(files)):
            self._process = self._start([*map(str, files)], files, self._log.fileno())
        theirs.close()
        os.close(lifeline)
        self.closed = False

    def _join(self, files: Sequence[int]) -> bool:
        def start(words: Sequence[str], door: Sequence[int], log: int) -> int:
            (process := self._start(words, door, log)).returncode = 0  # nobody waits for it
            return process.pid

        if log := join(self._program, {**os.environ, **self._program.environment}, files, start):
            with contextlib.suppress(OSError), open(log, "rb") as theirs:
                os.dup2(theirs.fileno(), self._log.fileno(), inheritable=False)
        return bool(log)

    def _start(self, words: Sequence[str], files: Sequence[int], log: int) -> subprocess.Popen[bytes]:
        flags = ["-I", "-u"] if sys.flags.isolated else []
        python = [sys.executable, *flags, "-c", _BOOT.format(*self._program.entry.split(":"))]
        return subprocess.Popen(
            [*self._program.wrapper, *python, *words, PACKAGE_FOLDER.parent],
            pass_fds=files,
            env={**os.environ, **self._program.environment},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )

    def branch(self) -> Workers:
        """A copy of this server, for preparations that other jobs must not see. The caller closes it."""
        return Workers(trunk=self)

    def run(
        self,
        function: Callable[..., T],
        *args: Any,
        limits: Limits | None = None,
        on_event: Callable[[Any], None] | None = None,
        on_output: Callable[[str], None] | None = None,
    ) -> Outcome[T]:
        """Call `function(*args)` in a new worker, with this process's working folder and environment.

        `Failed`, a crash and a limit give `Outcome.failure`. A `ToolError` is raised again here.
        """
        with contextlib.closing(Job()) as job:
            return self.carry_out(job, functools.partial(function, *args), limits, on_event, on_output)

    def prepare(self, function: Callable[[], object]) -> None:
        """Call `function` once in the server itself, so that all later workers start with what it loaded."""
        if function not in self._prepared:
            with contextlib.closing(Job(PREPARE)) as job:
                self.carry_out(job, function)
            self._prepared.add(function)

    def gpus(self) -> tuple[Gpu, ...]:
        """The kinds of GPU that jobs can have."""
        return (gpu,) if (gpu := present_gpu()) else ()

    def on(self, gpu: Gpu) -> Runner:
        """What runs jobs that need one of `gpus`."""
        return self

    def slots(self) -> int:
        """How many jobs are worth running at once."""
        return available_cores()

    def carry_out(
        self,
        job: Job,
        function: Callable[[], T],
        limits: Limits | None = None,
        on_event: Callable[[Any], None] | None = None,
        on_output: Callable[[str], None] | None = None,
    ) -> Outcome[T]:
        """Like `run`, in the worker of a job that the caller closes."""
        now = dict(os.environ)
        changed = {name: now.get(name) for name, _ in now.items() ^ self._environment.items()}
        fixed = {*self._program.environment, "TMPDIR"}
        changed = {name: value for name, value in changed.items() if name not in fixed}
        message = pickle.dumps((os.getcwd(), changed, cloudpickle.dumps(function)))
        try:
            return job.call(self._control, message, limits or Limits(), on_event, on_output)
        except ServerGone:
            if self.closed:
                raise CancelledError from None
            log = os.pread(self._log.fileno(), 1 << 16, 0).decode(errors="replace").strip()[-2000:]
            self.close()
            raise ToolError(f"the process that holds TileLang ended unexpectedly\n{log}".strip()) from None

    def close(self) -> None:
        """End the server and all its workers, and wait until they are gone."""
        if not self.closed:
            self.closed = True
            os.close(self._lifeline)
            if self._process is None:
                with contextlib.suppress(OSError):
                    self._control.settimeout(_CLOSING_SECONDS)  # a lasting server may still be loading
                    self._control.recv(1)  # a branch is not our child, and its socket closes when it ends
            else:
                if not self._program.wrapper:
                    self._process.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):  # in a long call of C it has no workers to end
                    self._process.wait(_CLOSING_SECONDS)
            self._control.close()
            self._log.close()


_is_a_command = False
_shared: Workers | None = None
_shared_lock = threading.Lock()


def let_servers_last(lasts: bool = True) -> None:
    """For a command. A user's own process that calls our functions leaves no server behind."""
    global _is_a_command
    _is_a_command = lasts


def shared_workers() -> Workers:
    """This process's fork server. Call it early: TileLang is imported while the caller goes on."""
    global _shared
    with _shared_lock:
        if _shared is None or _shared.closed:
            _shared = Workers(may_last=True)
            atexit.register(_shared.close)
        return _shared


def run_in_worker(function: Callable[..., T], *args: Any, **options: Any) -> Outcome[T]:
    """`Workers.run` on the shared fork server."""
    return shared_workers().run(function, *args, **options)


def available_cores() -> int:
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def job_threads(jobs: int | None = None) -> Iterator[ThreadPoolExecutor]:
    """Threads from which to run jobs. Leaving the block, as Ctrl-C does, kills the jobs that still run."""
    cancelled = Cancellation()
    pool = ThreadPoolExecutor(jobs or available_cores(), "tiletools", cancellation.set, (cancelled,))
    try:
        yield pool
    except RuntimeError as error:
        if isinstance(error.__context__, KeyboardInterrupt):  # it has come while `Thread.start` held a lock
            raise error.__context__ from None
        raise
    finally:
        cancelled.set()
        pool.shutdown(cancel_futures=True)


def in_parallel(function: Callable[[Item], T], items: Iterable[Item], jobs: int | None = None) -> list[T]:
    """`[function(item) for item in items]`, for a function that spends its time waiting for workers."""
    with job_threads(jobs) as pool:
        return list(pool.map(function, items))
