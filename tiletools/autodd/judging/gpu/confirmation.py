"""Confirms a result on the GPU: in a fresh interpreter, with nvcc and with TileLang's own launcher."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from tiletools.autodd.judging.confirm import HANG_SECONDS, shows_with_gpu
from tiletools.autodd.judging.goal import Goal
from tiletools.autodd.judging.running.script_judge import ScriptJudge
from tiletools.core.capture.sanitizer import TOOLS
from tiletools.core.model.failure import DEVICE_FAULT
from tiletools.core.model.request import Request
from tiletools.core.workers.guard.places import WriteRefused
from tiletools.core.workers.runner import Limits


def shows_on_gpu(judge: ScriptJudge, name: str, text: str, goal: Goal, args: Sequence[str] = ()) -> bool:
    """Whether a program, as a file of this name, meets the goal in one of the judge's tries."""
    failure = goal.failure
    if failure and failure.name in TOOLS:  # which starts a fresh interpreter itself
        script = replace(judge.request.script, text=text, args=tuple(args), test=None)
        with contextlib.suppress(WriteRefused):
            return failure.same_as(judge.failure_of(Request(script)))
        return False
    limits = Limits(HANG_SECONDS if failure and failure.type == "timeout" else (judge.limits.seconds or 0) + 60)
    # Where a stray address lands is a matter of chance, and with it the words of the driver's error.
    tries = judge.repeats + bool(failure and failure.name == DEVICE_FAULT)
    return any(judge.workers.run(shows_with_gpu, name, text, goal, limits, args).value for _ in range(tries))
