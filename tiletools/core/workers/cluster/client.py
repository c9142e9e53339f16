"""The side of the cluster that is on the user's machine."""

from __future__ import annotations

import copy
import functools
import logging
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any

import distributed

from tiletools.core.errors import ClusterLost, ToolError, UsageError
from tiletools.core.model.arch import Gpu
from tiletools.core.model.script import Script
from tiletools.core.workers.cancellation import cancellation
from tiletools.core.workers.cluster import attachments, machine
from tiletools.core.workers.cluster.machine import Machine
from tiletools.core.workers.runner import Limits, Outcome

CONNECT_SECONDS = 10
PATIENCE_SECONDS = 60  # for a machine to come back, when no other can run a job


class Cluster:
    """Runs jobs as `Workers` does, on the machines of a scheduler. Events and output arrive when a job has ended."""

    def __init__(self, address: str, script: Script, warn: Callable[[str], None]) -> None:
        self._address, self._warn = address, warn
        self._root, self._files = script.root, attachments.pack(script)
        self._gpu: Gpu | None = None  # that jobs ask for
        self._software = machine.software()
        self._preparations: list[Callable[[], object]] = []
        self._machines: dict[str, Machine | None] = {}  # by address; None for one that is refused
        self._survey_lock, self._surveyed = threading.Lock(), 0.0
        self._client = _connect(address)
        try:
            self._wait_for_a_machine()
        except BaseException:
            self.close()
            raise

    def _wait_for_a_machine(self) -> None:
        deadline = time.monotonic() + CONNECT_SECONDS
        while not self._usable():
            if self._machines:
                raise ToolError(f"no Dask worker at {self._address} has {self._software}")
            if time.monotonic() > deadline:
                raise ToolError(f"the scheduler has no Dask workers; start one with `dask worker {self._address}`")
            time.sleep(0.2)

    def _usable(self) -> list[Machine]:
        """The machines that may run jobs. New ones are looked for once a second."""
        with self._survey_lock:
            if time.monotonic() - self._surveyed > 1:
                try:
                    self._survey()
                except (OSError, RuntimeError) as error:
                    raise ClusterLost(f"lost the scheduler at {self._address}: {error}") from None
                self._surveyed = time.monotonic()
            return [found for found in self._machines.values() if found]

    def _survey(self) -> None:
        addresses = self._client.nthreads()
        for gone in self._machines.keys() - addresses.keys():
            del self._machines[gone]
        new = [address for address in addresses if address not in self._machines]
        answers = self._client.run(machine.advertise, workers=new, on_error="return") if new else {}
        for address, answer in answers.items():
            if isinstance(answer, OSError):  # it has just gone
                continue
            has = answer.software if isinstance(answer, Machine) else f"no working tiletools ({answer})"
            self._machines[address] = answer if has == self._software else None
            if has != self._software:
                self._warn(f"refused the Dask worker {address}: it has {has}, and this machine has {self._software}")

    def gpus(self) -> tuple[Gpu, ...]:
        """The kinds of GPU that jobs can ask for."""
        return tuple({found.gpu.capability: found.gpu for found in self._usable() if found.gpu}.values())

    def on(self, gpu: Gpu) -> Cluster:
        """The same cluster, for jobs that need one of `gpus`."""
        view = copy.copy(self)
        view._gpu = gpu
        return view

    def slots(self) -> int:
        """How many jobs can run at once."""
        return max(1, sum(found.slots for found in self._usable() if self._suits(found)))

    def _suits(self, found: Machine) -> bool:
        return self._gpu is None or (found.gpu is not None and found.gpu.capability == self._gpu.capability)

    def prepare(self, function: Callable[[], object]) -> None:
        """Have each machine's fork server call `function` before its next job."""
        if function not in self._preparations:
            self._preparations.append(function)

    def run(
        self,
        function: Callable[..., Any],
        *args: Any,
        limits: Limits | None = None,
        on_event: Callable[[Any], None] | None = None,
        on_output: Callable[[str], None] | None = None,
    ) -> Outcome[Any]:
        """Call `function(*args)` in a worker on one of the machines, among copies of the script's files."""
        folder = Path.cwd() if Path.cwd().is_relative_to(self._root) else self._root
        job = attachments.dumps((self._preparations, folder, functools.partial(function, *args)), self._root)
        needs = [self._software, *([machine.resource_of(self._gpu)] if self._gpu else [])]
        task = functools.partial(machine.run_job, job, self._files, limits)
        future = self._client.submit(task, pure=False, resources=dict.fromkeys(needs, 1))
        try:
            events, outcome = attachments.loads(self._result(future), self._root)
        finally:
            future.release()
        if on_output and outcome.output:
            on_output(outcome.output)
        for event in events:
            if on_event:
                on_event(event)
        return outcome

    def _result(self, future: Any) -> bytes:
        """Wait for a job. If its machine dies, the scheduler gives it to another."""
        cancelled, possible = cancellation.get() or threading.Event(), time.monotonic()
        while not cancelled.is_set():
            try:
                return future.result(timeout=None if future.done() else 0.5)
            except (TimeoutError, distributed.TimeoutError):
                pass
            except distributed.KilledWorker as error:
                raise ToolError(f"{error.allowed_failures + 1} Dask workers died while they ran one job") from None
            except (CancelledError, OSError):
                raise ClusterLost(f"lost the scheduler at {self._address}") from None
            if any(map(self._suits, self._usable())):
                possible = time.monotonic()
            elif time.monotonic() - possible > PATIENCE_SECONDS:
                which = f" with an {machine.resource_of(self._gpu)} GPU" if self._gpu else ""
                raise ClusterLost(f"the cluster has had no Dask worker{which} for {PATIENCE_SECONDS} s")
        raise CancelledError

    def close(self) -> None:
        """Leave the cluster, which ends the jobs that still run."""
        self._client.close()


class _Client(distributed.Client):
    def __del__(self) -> None:
        """Nothing: `Cluster` closes it, and closing one that never connected hangs."""


def _connect(address: str) -> Any:
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # its errors come back as exceptions too
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", distributed.versions.VersionMismatchWarning)
            return _Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except ValueError as error:
        raise UsageError(f"--scheduler takes an address such as tcp://host:8786, not {address!r}: {error}") from None
    except (OSError, RuntimeError, TypeError) as error:
        raise ToolError(f"cannot reach a Dask scheduler at {address}: {error}") from None
