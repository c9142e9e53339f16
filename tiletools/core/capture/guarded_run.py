"""The guard of a run in a worker, and what it tells the client."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tiletools.core.capture import pytest_plugin
from tiletools.core.compiler import store
from tiletools.core.model.kernel import Kernel
from tiletools.core.model.request import Request
from tiletools.core.workers.fork_server import end_with, send_event, watch_in_client
from tiletools.core.workers.guard.install import Guard
from tiletools.core.workers.writes import KeptWrites, PytestReport

_standing: list[GuardedRun] = []


def guard_of(request: Request) -> GuardedRun:
    """This process's guard, which the first call puts up. It holds for the calling thread, and those that it starts."""
    _standing[:] = _standing or [GuardedRun(request)]
    return _standing[0]


class GuardedRun:
    """Guards this process from now on. It must be made before any thread starts."""

    def __init__(self, request: Request) -> None:
        scratch = Path(tempfile.gettempdir())
        shared = [str(scratch.parent), *store.folders()]  # the fork server's folder has NVRTC's headers
        if request.launching.sanitizer:
            import torch

            torch.zeros(1, device="cuda")  # the sanitizer attaches itself now, for which it needs files of its own
            shared.append(str(scratch.parents[1]))  # the folder of the worker that started it, which has its log
        inputs = [str(request.script.path), *(each.rpartition("=")[2] for each in request.script.args)]
        self._guard = Guard(str(scratch), shared, inputs, watch_in_client, end_with)
        self._told: tuple[str, ...] = ()

    def before_each(self, visit: Callable[[Kernel], Any] | None) -> Callable[[Kernel], Any]:
        """A visit that first tells what was kept so far, since the compiler may crash."""

        def telling(kernel: Kernel) -> Any:
            self._tell()
            return visit(kernel) if visit else None

        return telling

    def end(self) -> None:
        """Hand over what the script has left."""
        self._tell()
        for path in filter(os.path.isfile, pytest_plugin.reports):
            send_event(PytestReport(path, Path(path).read_bytes()))

    def take_blame(self, error_text: str) -> None:
        """Raise `WriteRefused` if the guard is the cause of the script's error."""
        if refusal := self._guard.refusal_behind(error_text):
            raise refusal

    def _tell(self) -> None:
        kept = tuple(each for each in self._guard.kept_writes() if each not in pytest_plugin.reports)
        if kept != self._told:
            self._told = kept
            send_event(KeptWrites(kept))
