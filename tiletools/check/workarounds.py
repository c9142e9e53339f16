"""Searches for the pass configs, and on a GPU the passes to skip, with which a script no longer fails."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tiletools.check.compiling import Depth, depth_to_show, examine, judging_hooks
from tiletools.check.gpu_column import read_values
from tiletools.check.switches import Switch, caution_for, switches_for
from tiletools.check.usual_archs import gpu_for
from tiletools.core.compatibility.ties import structural_hash
from tiletools.core.compiler.arch_limits import LIMIT_EXCEEDED
from tiletools.core.compiler.lowering import look_for_errors, lower
from tiletools.core.compiler.passes import PassObserver, PassRun, Skipping
from tiletools.core.compiler.refusals import LAUNCH_REFUSED
from tiletools.core.compiler.store import build_stored, prepare_quick_builds
from tiletools.core.errors import ToolError
from tiletools.core.model.failure import Failure, Stage
from tiletools.core.model.kernel import Kernel
from tiletools.core.model.request import Mode, Request, Run
from tiletools.core.run import run_script
from tiletools.core.workers.runner import Limits, Runner, in_parallel, shared_workers
from tiletools.simulate import run_simulated

SLOW_PROBE_SECONDS = 10.0  # of CPU time, for each try at a kernel whose lowering did not end
_NO_REPEAT = "the failure does not come every time, so no switch can be shown to avoid it"
_CONTROLS = 3  # tries with no switch, all of which must fail
_GROUP = 5  # switches that are first tried together
_PROBE = Limits(seconds=60)
_LAUNCH_SECONDS = 5.0  # a kernel that lacks a pass may well hang


@dataclass(frozen=True)
class Workaround:
    """A change with which the whole script compiles or, for a failure at run time, runs or is simulated without one."""

    pass_configs: Mapping[str, Any] = field(default_factory=dict)
    skipped_pass: str | None = None  # points at the compiler's fault; TileLang has no switch for it

    @property
    def caution(self) -> str:
        """What else a user gets with it; empty if there is nothing to say."""
        return caution_for(self.pass_configs)


def find_workarounds(
    request: Request,
    failure: Failure,
    *,
    skipping: bool = True,
    steady: bool = True,
    confirm: bool = True,
    limits: Limits | None = None,
    workers: Runner | None = None,
    seen: Run[Any] | None = None,
) -> tuple[Workaround, ...]:
    """The workarounds for a failure of this request, each confirmed on the whole script through nvcc.

    A failure of the frontend has none, nor has a missing feature or a finding that is the author's.
    Without `skipping`, only pass configs are tried. Without `confirm`, they are left to `confirmed_workarounds`.
    A dry run in which the kernel was `seen` spares another.
    Raises `ToolError` for a failure that does not repeat, which any switch would seem to avoid; on a GPU, only if it is
    to be `steady`.
    """
    if failure.stage in (Stage.SCRIPT, Stage.FRONTEND) or failure.kernel_index is None or failure.need:
        return ()
    if failure.blame == "author" or failure.pass_name == "frontend":
        return ()
    runner, request = workers or shared_workers(), _for_trials(request)
    runner.prepare(prepare_quick_builds)
    if _is_only_seen_on_a_gpu(failure):
        return _when_running(request, failure, limits, runner, skipping, steady)
    if failure.blame:
        promising = _when_simulated(request, failure, limits, runner)
    else:
        promising = _when_compiling(replace(request, mode=Mode.DRY), failure, limits or Limits(), runner, seen)
    found = tuple(Workaround(dict(each)) for each in promising)
    return confirmed_workarounds(request, failure, found, limits, runner) if confirm else found


def confirmed_workarounds(
    request: Request,
    failure: Failure,
    promising: Sequence[Workaround],
    limits: Limits | None = None,
    workers: Runner | None = None,
) -> tuple[Workaround, ...]:
    """Those with which the whole script compiles, or simulates clean. What was found on a GPU is confirmed already."""
    runner, request = workers or shared_workers(), replace(_for_trials(request), mode=Mode.DRY, configs=1)

    def holds(each: Workaround) -> bool:
        changed = replace(request, pass_configs={**request.pass_configs, **each.pass_configs})
        if failure.blame:
            return not _simulated_failure(changed, failure, limits, runner, is_hasty=False)
        visit, setup = judging_hooks(Depth.FULL)
        run = run_script(changed, visit, setup=setup, limits=limits, workers=runner)
        return not run.failure and any(e.kernel.name == failure.kernel and not e.failure for e in run.kernels)

    if _is_only_seen_on_a_gpu(failure):
        return tuple(promising)
    return tuple(itertools.compress(promising, in_parallel(holds, promising, runner.slots())))


def _for_trials(request: Request) -> Request:
    return replace(request, locate=False, allow_writes=False, write_test_report=False, strict=False)


def _is_only_seen_on_a_gpu(failure: Failure) -> bool:
    return not failure.blame and failure.stage is Stage.RUN and failure.name not in (LIMIT_EXCEEDED, LAUNCH_REFUSED)


def other_switches(workarounds: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """All the switches that are part of none of these workarounds, at once."""
    return {key: value for key, value in switches_for({}) if not any(key in each for each in workarounds)}


def _when_compiling(
    request: Request, failure: Failure, limits: Limits, runner: Runner, run: Run[Any] | None
) -> list[list[Switch]]:
    assert failure.kernel_index is not None
    configs = request.configs and max(request.configs, failure.kernel_index + 1)
    if not (run and run.request.mode is Mode.DRY and failure.same_as(run.failure)):
        run = run_script(replace(request, configs=configs), limits=limits, workers=runner)
    same = [each.kernel for each in run.kernels if each.kernel.name == failure.kernel]
    kernel = next((each for each in same if each.index == failure.kernel_index), same[0] if same else None)
    if kernel is None:
        raise ToolError(_NO_REPEAT)
    launches = [each for each in run.launches if each.kernel_index == kernel.index]
    slow = failure.type == "timeout"
    brief = replace(limits, lowering=min(limits.lowering or SLOW_PROBE_SECONDS, SLOW_PROBE_SECONDS)) if slow else limits

    depth = depth_to_show(kernel, failure, limits, runner)

    def probe(switches: Sequence[Switch]) -> Failure | None:
        changed = kernel.with_configs(dict(switches))
        if not depth:
            return runner.run(_probe, changed, failure, limits=brief).failure
        found = examine(changed, launches, depth, brief, runner)
        return found.failure or next(iter(found.refusals.values()), None)

    def unchanged(found: Failure | None) -> bool:
        if found is None:
            return False
        return (
            failure.same_as(found) or found.stage is failure.stage is Stage.NVCC or (slow and found.type == "timeout")
        )

    promising = promising_sets(switches_for(kernel.pass_configs), probe, unchanged, runner.slots())
    if promising and not slow and not all(map(unchanged, in_parallel(probe, [()] * _CONTROLS, runner.slots()))):
        raise ToolError(_NO_REPEAT)
    return promising


def promising_sets(
    switches: list[Switch],
    probe: Callable[[Sequence[Switch]], Failure | None],
    unchanged: Callable[[Failure | None], bool],
    jobs: int,
) -> list[list[Switch]]:
    """The switches with which a kernel compiles; if no single one does it, the fewest of a group that together do.

    Most switches do nothing to a failure, so they are tried in groups, and one by one only where that changes it.
    """
    groups = [switches[start : start + _GROUP] for start in range(0, len(switches), _GROUP)]
    outcomes = in_parallel(probe, groups, jobs)
    suspects = [[each] for group, found in zip(groups, outcomes, strict=True) if not unchanged(found) for each in group]
    singles = [each for each, found in zip(suspects, in_parallel(probe, suspects, jobs), strict=True) if not found]
    together = next((group for group, found in zip(groups, outcomes, strict=True) if not found), None)
    if singles or not together:
        return singles
    for switch in list(together):
        rest = [each for each in together if each != switch]
        together = rest if len(rest) > 1 and not probe(rest) else together
    return [together]


def _probe(kernel: Kernel, failure: Failure) -> None:
    """Compile a kernel a little past the place of a failure, at the least cost."""
    cuda = lower(kernel, host=True).cuda
    if failure.stage is Stage.NVCC and failure.origin == "ptxas":
        build_stored(kernel, cuda, quick=True)
    elif failure.stage is Stage.NVCC:
        look_for_errors(kernel, cuda)


def _when_simulated(request: Request, failure: Failure, limits: Limits | None, runner: Runner) -> list[list[Switch]]:
    request = replace(request, mode=Mode.DRY, configs=1, movable=False)
    dry: Run[None] = run_script(request, limits=limits, workers=runner)
    own = next((each.kernel.pass_configs for each in dry.kernels if each.kernel.name == failure.kernel), {})

    def probe(switches: Sequence[Switch]) -> Failure | None:
        changed = replace(request, pass_configs={**request.pass_configs, **dict(switches)})
        changed = replace(changed, kernel=request.kernel or failure.kernel)  # the others run at the source level alone
        return _simulated_failure(changed, failure, limits, runner, is_hasty=True)

    return promising_sets(switches_for(own), probe, failure.same_as, runner.slots())


def _simulated_failure(
    request: Request, failure: Failure, limits: Limits | None, runner: Runner, *, is_hasty: bool
) -> Failure | None:
    """The simulator must get as far with a switch as without, and find nothing."""
    request = replace(request, movable=False, simulating=replace(request.simulating, is_hasty=is_hasty))
    visit, setup = (None, None) if is_hasty else judging_hooks(Depth.QUICK)
    done = run_simulated(request, visit, setup=setup, limits=limits, workers=runner)
    judged = [each for each in done.simulation.launches if each.kernel == failure.kernel and each.level == "ptx"]
    return done.failure or (None if judged and all(each.sampled or not each.gap for each in judged) else failure)


def _when_running(
    request: Request, failure: Failure, limits: Limits | None, runner: Runner, skipping: bool, steady: bool
) -> tuple[Workaround, ...]:
    gpu = gpu_for(failure.arch, runner) if failure.arch and failure.arch.startswith("sm_") else None
    if gpu is None:
        return ()
    request, place = replace(request, mode=Mode.REAL), runner.on(gpu)

    def passes(change: Workaround, quick: bool) -> bool:
        skipped = frozenset(filter(None, [change.skipped_pass]))
        seconds = min(request.launching.seconds, _LAUNCH_SECONDS)
        launching = replace(request.launching, quick=quick, seconds=seconds, skipped_passes=skipped)
        changed = replace(request, pass_configs={**request.pass_configs, **change.pass_configs}, launching=launching)
        run: Run[None] = run_script(changed, finish=read_values, limits=limits, workers=place)
        launched = any(launch.kernel == failure.kernel for launch in run.launches)
        # Without a pass a kernel may do nothing at all, which only a script with checks would notice.
        return run.failure is None and launched and (run.ending.value or not skipped)

    dry: Run[None] = run_script(replace(request, mode=Mode.DRY), workers=place)
    kernels = [each.kernel for each in dry.kernels if each.kernel.name == failure.kernel or failure.type == "mismatch"]
    usual = runner.run(_active_passes, kernels, limits=limits).value if kernels else None
    if usual is None:
        return ()
    own = next((each.pass_configs for each in kernels if each.name == failure.kernel), {})
    changes = [Workaround(dict([each])) for each in switches_for(own)]
    changes += [Workaround({}, name) for name in usual[1] if skipping]

    def works(change: Workaround) -> bool:
        code = runner.run(_digest, kernels, change, limits=limits or _PROBE).value
        # The second run is nvcc's word, and also keeps out a change under which a race was merely lucky once.
        return code not in (None, usual[0]) and passes(change, quick=True) and passes(change, quick=False)

    def require_repeats() -> None:
        if steady and any(in_parallel(lambda _: passes(Workaround(), quick=False), range(_CONTROLS), runner.slots())):
            raise ToolError(_NO_REPEAT)

    require_repeats()
    verdicts = in_parallel(works, changes, runner.slots())
    require_repeats()
    return tuple(each for each, good in zip(changes, verdicts, strict=True) if good)


def _digest(kernels: Sequence[Kernel], change: Workaround, observers: Sequence[PassObserver] = ()) -> str:
    """What tells the code of these kernels under one change from that under another."""
    skipping = Skipping([change.skipped_pass] if change.skipped_pass else [])
    changed = [kernel.with_configs(change.pass_configs) for kernel in kernels]
    code = [
        (lower(each, [skipping, *observers]).cuda.text, bool(each.pass_configs.get("tl.enable_fast_math")))
        for each in changed
    ]
    return hashlib.sha256(repr(code).encode()).hexdigest()


def _active_passes(kernels: Sequence[Kernel]) -> tuple[str, list[str]]:
    """The digest of the kernels as they are, and the passes that change any of them."""
    changes = _Changes()
    return _digest(kernels, Workaround(), [changes]), list(changes.names)


class _Changes(PassObserver):
    def __init__(self) -> None:
        self.names: dict[str, None] = {}

    def before(self, module: Any, run: PassRun) -> None:
        if not run.depth:
            self._before = _hash(module)

    def after(self, module: Any, run: PassRun) -> None:
        if not run.depth and _hash(module) != self._before:
            self.names[run.name] = None


def _hash(module: Any) -> int:
    return int(structural_hash(module))
