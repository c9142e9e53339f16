"""What a result of the simulator's does under plain Python. A GPU at hand only confirms that."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from tiletools.autodd.judging.confirm import HANG_SECONDS, shows_with_gpu
from tiletools.autodd.judging.goal import Goal
from tiletools.check import gpu_for
from tiletools.core.model.failure import Failure, Stage
from tiletools.core.model.finding import Fault
from tiletools.core.workers.runner import Limits, Runner

_TARGET = re.compile(r", target=(\{'kind': 'cuda', 'arch': '\w+'\}|'cuda -arch=\w+')")
_STOPPING = (Fault.OUT_OF_BOUNDS.value, Fault.MISALIGNED.value, Fault.ASSERTION.value)


def for_any_card(text: str, failures: Mapping[str, Failure | None], failure: Failure | None) -> str:
    """A program without its target, if it fails alike for Ampere and Hopper: code for sm_80 loads on no other chip."""
    fails_on_both = failure and all(
        failure.arch == each or failure.same_as(failures.get(each)) for each in ("sm_80", "sm_90a")
    )
    return _TARGET.sub("", text) if fails_on_both else text


def can_fail_on_a_gpu(text: str, failure: Failure) -> bool:
    """Whether a program with this finding checks a value, hangs, or stops the GPU."""
    return not failure.blame or "assert" in text or failure.name in (Fault.DEADLOCK.value, *_STOPPING)


def confirm_on_card(text: str, failure: Failure | None, args: Sequence[str], workers: Runner) -> tuple[bool, list[str]]:
    """Whether it fails in a fresh interpreter on a GPU at hand, and what else the user should know."""
    assert failure
    hangs, has_check = failure.name == Fault.DEADLOCK.value, not failure.blame or "assert" in text
    notes = ["it is a race, which a GPU may win: then it does not show there"] * (failure.name == Fault.RACE.value)
    if failure.name == Fault.OUT_OF_BOUNDS.value and not has_check:
        notes.append("a GPU notices it only if the address lies outside all of its allocations")
    if not can_fail_on_a_gpu(text, failure):
        return False, [*notes, "it checks no value, so only the simulator shows its fault"]
    arch, is_pinned = failure.arch or "sm_80", re.search("arch[\"']: |-arch=", text)
    gpu = gpu_for(arch, workers) if arch.startswith("sm_") else None
    if arch.startswith("sm_") and not (gpu and (gpu.runs_natively(arch) or not is_pinned)):
        return False, notes
    if hangs:
        goal = Goal(Failure(Stage.RUN, "timeout", "", ""))
    else:
        words = "CUDA error" if failure.name in _STOPPING and not has_check else "AssertionError"
        goal = Goal(None, words, printed=True) if failure.blame else Goal(failure)
    place, limits = workers.on(gpu) if gpu else workers, Limits(HANG_SECONDS if hangs else 120)
    if place.run(shows_with_gpu, "reproducer.py", text, goal, limits, args).value:
        return True, notes
    return False, [*notes, f"it does not fail {f'on the {gpu.name}' if gpu else 'in a fresh interpreter'}"]
