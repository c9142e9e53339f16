"""Confirms a result in a fresh interpreter."""

from __future__ import annotations

import atexit
import contextlib
from collections.abc import Sequence
from dataclasses import replace

from tiletools.autodd.judging import fresh
from tiletools.autodd.judging.goal import Goal
from tiletools.core.workers.guard.places import WriteRefused
from tiletools.core.workers.lasting.joining import SWITCH
from tiletools.core.workers.runner import Limits, ServerProgram, Workers

HANG_SECONDS = 15  # for a program that is to hang on a GPU; long enough for nvcc, too
_START_SECONDS = 8  # allowed for importing TileLang
_NO_CUDA = "AssertionError: Torch not compiled with CUDA"  # no check of the program's has failed then
_UNTRACED = {"PYTHONUNBUFFERED": "1", "TL_LOWER_TRACE": "0", "TILELANG_PASS_DIFF": "0", SWITCH: "0"}

_kept: list[FreshPython] = []


class FreshPython:
    """An interpreter with none of our patches. With `preload` it imports TileLang while the reduction goes on."""

    def __init__(self, *, preload: bool, gpu: bool = False) -> None:
        self.preloaded, self._has_served = preload, False
        entry = f"{fresh.__name__}:{'serve_with_tilelang' if preload else 'serve_bare'}"
        program = ServerProgram(entry, _UNTRACED if gpu else {**_UNTRACED, "CUDA_VISIBLE_DEVICES": ""})
        self._workers = Workers(program, may_last=preload and not gpu)

    def suits(self, text: str) -> bool:
        """Whether the program would do nothing but import before it imports TileLang."""
        before, found, _ = text.partition("import tilelang")
        only_imports = all(line.startswith(("import ", "from ")) for line in before.splitlines() if line)
        return not self.is_closed and (not self.preloaded or (bool(found) and only_imports))

    def shows(self, name: str, text: str, goal: Goal, limits: Limits, args: Sequence[str] = ()) -> bool:
        """Run a program as a file of this name, and say whether it meets the goal with no help from the guard."""
        if limits.seconds and ("tilelang" in text or "torch" in text):
            limits = replace(limits, seconds=limits.seconds + _START_SECONDS)
        try:
            outcome = self._workers.run(fresh.run_file, name, text, tuple(args), limits=limits)
        except WriteRefused:
            return False
        self._has_served = True
        failure, death, output = goal.failure, outcome.failure, outcome.output
        if outcome.value == fresh.REFUSED or (death and death.message.endswith(f"status {fresh.REFUSED}")):
            return False
        if goal.printed or failure is None:
            return (goal.text or "") in output.replace(_NO_CUDA, "")
        ending = death.type if death else "exception" if outcome.value else None
        if failure.type in ("timeout", "memory"):
            return ending == failure.type or (failure.name == "MemoryError" and failure.name in output)
        if failure.type == "signal":
            return death is not None and death.name == failure.name
        return ending in ("exception", "signal") and (failure.name == "SystemExit" or failure.is_shown_in(output))

    @property
    def is_closed(self) -> bool:
        """Whether it has ended."""
        return self._workers.closed

    def release(self) -> None:
        """Keep it for `take_python` if it has loaded TileLang, and else end it."""
        if self.preloaded and self._has_served:
            _kept.append(self)
            atexit.register(self.close)
        else:
            self.close()

    def close(self) -> None:
        """End the interpreter and all that it started."""
        self._workers.close()


def take_python(*, preload: bool) -> FreshPython:
    """The one that an earlier reduction has released, or a new one. Each program runs in a fork of it."""
    with contextlib.suppress(IndexError):
        if preload and not (kept := _kept.pop()).is_closed:
            return kept
    return FreshPython(preload=preload)


def shows_with_gpu(name: str, text: str, goal: Goal, limits: Limits, args: Sequence[str]) -> bool:
    """`shows` in an interpreter of its own that sees the GPU. It is a job, since that may be another machine's."""
    with contextlib.closing(FreshPython(preload=False, gpu=True)) as python:
        return python.shows(name, text, goal, limits, args)
