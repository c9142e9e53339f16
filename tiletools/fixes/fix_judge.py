"""Whether a changed script works. The cheap questions come first."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from tiletools.check import DEFAULT_ARCHS, Depth, judging_hooks
from tiletools.core.model.arch import Arch
from tiletools.core.model.failure import Failure, Stage
from tiletools.core.model.kernel import Kernel
from tiletools.core.model.request import Mode, Request, Run
from tiletools.core.run import run_script
from tiletools.core.workers.runner import Limits, run_in_worker
from tiletools.fixes.checked_fix import Price
from tiletools.simulate import SimulatedScript, run_simulated

if TYPE_CHECKING:
    from tiletools.core.capture.session import Session

_PTX_BUDGET = 2.0  # past it, sampled blocks are held against the source level


def in_worker(name: str, *args: Any) -> Any:
    """Call a function of `in_the_worker`, which imports torch."""
    from tiletools.fixes import in_the_worker

    return getattr(in_the_worker, name)(*args)


@dataclass(frozen=True)
class Proof:
    """How far a change was checked."""

    checked: str
    price: Price | None
    archs: tuple[str, ...]
    checks_passed: bool | None


@dataclass(frozen=True)
class FixJudge:
    """`request` is for the arch that fails. `torch_calls` are those of the script as it is."""

    request: Request
    failure: Failure
    working: Sequence[Arch]  # on these it must go on compiling
    torch_calls: frozenset[str]
    limits: Limits

    def proof(self, texts: Mapping[str, str], *, changes_arguments: bool) -> Proof | None:
        """None unless the script works with these texts for its files."""
        request, own = self.request, str(self.request.script.path)
        request = replace(
            request, script=replace(request.script, text=texts.get(own, request.script.text)), sources=texts
        )
        if self.failure.blame == "author" and self._simulated(request, "source").failure:
            return None
        run = self._compiled(request, is_own=True)
        if run.failure or not run.kernels or not (changes_arguments or self.torch_calls <= (run.ending.value or set())):
            return None
        if (simulated := self._simulated(request, "both")).failure or not (checked := self._how_far(simulated)):
            return None
        archs = []
        for arch in sorted({*DEFAULT_ARCHS, *self.working, *filter(None, [request.arch])}):
            if arch == request.arch or not self._compiled(replace(request, arch=arch), is_own=False).failure:
                archs.append(arch.name)
            elif arch in self.working:
                return None
        said = f"compiles and fits on {', '.join(archs)}; for {request.arch} {checked}"
        return Proof(said, self._price(run), tuple(archs), simulated.simulation.checks_passed)

    def _compiled(self, request: Request, *, is_own: bool) -> Run[Any]:
        depth = Depth.FULL if is_own and self.failure.stage is Stage.NVCC else Depth.QUICK

        def setup(session: Session) -> None:
            judging_hooks(Depth.SOURCE)[1](session)
            in_worker("watch_calls", session)

        visit, finish = functools.partial(in_worker, "built", depth), functools.partial(in_worker, "calls_seen")
        return run_script(replace(request, mode=Mode.DRY), visit, setup=setup, finish=finish, limits=self.limits)

    def _simulated(self, request: Request, level: str) -> SimulatedScript:
        simulating = replace(request.simulating, level=level, is_hasty=True, ptx_budget=_PTX_BUDGET)
        return run_simulated(replace(request, simulating=simulating), limits=self.limits)

    def _how_far(self, simulated: SimulatedScript) -> str | None:
        """None if the failing kernel has not run, for another reason than that the script never launches it."""
        simulation = simulated.simulation
        own = [each for each in simulation.launches if each.kernel == self.failure.kernel] or simulation.launches
        if not own:
            return None if self.failure.stage is Stage.RUN else "it is not simulated, as the script launches nothing"
        if any(each.gap and not each.sampled for each in own):
            return None
        ran, blocks = (sum(getattr(e, key) for e in own if e.level == "ptx") for key in ("blocks_run", "blocks"))
        text = "it simulates clean" + f", on {ran:,} of its {blocks:,} blocks against the source level" * (ran < blocks)
        if simulation.checks_passed:
            return f"{text}, and the script's checks pass"
        if self.failure.type == "mismatch" and simulation.gaps and self.failure.blame == "author":
            return None
        has_checks = simulated.run.ending.passed_over or simulation.gaps
        return f"{text}; " + (
            "the script's checks could not be made" if has_checks else "the script has no check of its own"
        )

    def _price(self, run: Run[Any]) -> Price | None:
        visited = [each for each in run.kernels if each.value]
        own = next((each for each in visited if each.kernel.name == self.failure.kernel), next(iter(visited), None))
        if own is None or own.value is None:
            return None
        kernel: Kernel = own.kernel
        launch = next((each for each in run.launches if each.kernel_index == kernel.index), None)
        return replace(own.value, bound_seconds=run_in_worker(in_worker, "bound_of", kernel, launch).value)
