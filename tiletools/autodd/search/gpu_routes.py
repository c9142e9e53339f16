"""Chooses how to reduce a failure that shows only on a GPU, from the route that gets furthest to the safest."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

from tiletools.autodd.judging.gpu.experiment import Experiment
from tiletools.autodd.judging.gpu.kernel_judge import KernelJudge
from tiletools.autodd.judging.running.opinion import Opinion
from tiletools.autodd.judging.running.samples import Sample
from tiletools.autodd.judging.running.script_judge import Observed, ScriptJudge
from tiletools.autodd.rewrites import SCRIPT_STAGES, STAGES
from tiletools.autodd.search.descent import Search
from tiletools.autodd.search.kept_arithmetic import keep_arithmetic
from tiletools.autodd.source.canonical import canonical
from tiletools.autodd.source.size import size_of
from tiletools.check import DEFAULT_ARCHS, failure_on_each, find_workarounds
from tiletools.core.compatibility.release import written_target
from tiletools.core.errors import ToolError
from tiletools.core.model.failure import Stage
from tiletools.core.workers.runner import in_parallel

_MEASURED_LAUNCHES = {True: 16, False: 400}  # by whether the script fails every time
_FLAKY_LAUNCHES = 100
_TRIED_BUILDS = 3


class Routes:
    """`gather` starts a search from the whole script under a judge. `note` tells the user how it was reduced."""

    def __init__(
        self, observed: Observed, search: Search, gather: Callable[[ScriptJudge], None], note: Callable[[str], None]
    ) -> None:
        self._observed, self._search, self._gather, self._note = observed, search, gather, note
        self._judge, self._text = observed.judge, observed.run.request.script.text
        failure = self._judge.goal.failure
        self.kernel = failure.kernel if failure else None  # the one at fault

    def reduce(self, named: Opinion | None) -> None:
        """Search until nothing more can go."""
        observed, goal = self._observed, self._judge.goal
        if self._judge.repeats > 1:
            counts = f"{observed.hits} of {observed.runs} runs"
            self._note(f"the failure came in {counts}, so each candidate got up to {self._judge.repeats} tries")
        if named and (objection := self._objection(named)):
            raise ToolError(f"{named} gives no second opinion, as the script fails with it too: {objection}")
        if goal.printed or (goal.failure and goal.failure.type == "mismatch"):
            self._wrong_result(named)
        elif not (self._isolated(self._fault_experiments()) and self._is_smaller()):
            self._whole_script(replace(self._judge, opinion=named))

    def _wrong_result(self, named: Opinion | None) -> None:
        first = None
        for opinion in [named] if named else self._opinions():
            first = first or opinion
            if self._isolated(self._comparisons(opinion)):
                if self._observed.hits and not self._is_smaller():
                    break
                self._note(f"second opinion: {opinion}; each step kept {self.kernel} in disagreement with it")
                return
        if not self._observed.hits:
            raise ToolError(f"the script does not fail, and its kernels agree with {named}")
        if first:
            self._note(f"second opinion: {first}; at each step the script's own check passed with it")
            self._whole_script(replace(self._judge, opinion=first))
        else:
            self._gather(self._judge)
            self._note(keep_arithmetic(self._search, self._observed.run, "no build gives the right answer"))

    def _opinions(self) -> Iterator[Opinion]:
        """The ways in which the script passes its own checks. The later ones say less, or take more to write down."""
        builds = (each for each in self._good_builds() if self._judge.repeats == 1 or not self._objection(each))
        return itertools.islice(builds, _TRIED_BUILDS)

    def _good_builds(self) -> Iterator[Opinion]:
        judge, failure = self._judge, self._judge.goal.failure
        if failure is None or not (failure.arch or "").startswith("sm_"):
            return
        search = functools.partial(
            find_workarounds, judge.request, failure, steady=False, limits=judge.limits, workers=judge.workers
        )
        yield from (Opinion(pass_configs=each.pass_configs) for each in search(skipping=False))
        others = [each for each in DEFAULT_ARCHS if each.name != failure.arch]
        failures = failure_on_each(judge.request, others, judge.limits, judge.workers)
        yield from (Opinion(arch) for arch, each in failures.items() if each is None)
        yield from (Opinion(skipped_pass=each.skipped_pass) for each in search() if each.skipped_pass)

    def _objection(self, opinion: Opinion) -> str | None:
        return self._judge.objection(self._text, opinion)

    def _samples(self) -> list[Sample]:
        """The latest of each kernel."""
        latest = {each.launch.kernel_index: each for each in reversed(self._observed.samples())}
        return [each for each in self._observed.samples() if each is latest[each.launch.kernel_index]]

    def _experiment(self, sample: Sample) -> Experiment:
        target = self._observed.run.kernels[sample.launch.kernel_index].kernel.target
        return Experiment(self._judge.for_a_kernel().request, sample, self._judge.limits, target=target)

    def _comparisons(self, opinion: Opinion) -> list[Experiment]:
        compared, goal = self._observed.record.comparison, self._judge.goal
        tolerance = compared.tolerance if compared else None
        launches = _MEASURED_LAUNCHES[self._judge.repeats == 1]
        return [
            replace(self._experiment(each), opinion=opinion, tolerance=tolerance, message=goal.text, launches=launches)
            for each in self._samples()
        ]

    def _fault_experiments(self) -> list[Experiment]:
        failure = self._judge.goal.failure
        if failure is None or failure.stage is not Stage.RUN:
            return []
        found = []
        for sample in (each for each in self._samples() if each.launch.kernel_index == failure.kernel_index):
            launches = 1 if self._judge.repeats == 1 else _FLAKY_LAUNCHES
            plain = replace(self._experiment(sample), launches=launches)
            zeros = replace(plain, sample=sample.without_floats())
            found += [*(replace(zeros, filled=each) for each in sample.extremes()), zeros, plain]
        return found

    def _isolated(self, experiments: list[Experiment]) -> bool:
        """Reduce the kernel of the first experiment that shows the failure, if there is one."""

        def calibrated(experiment: Experiment) -> KernelJudge | None:
            script = replace(self._judge, request=experiment.request)
            return KernelJudge.calibrated(experiment, script, self._start(experiment.sample))

        for judge in filter(None, in_parallel(calibrated, experiments, self._judge.workers.slots())):
            if self._search.adopt(self._start(judge.experiment.sample), judge):
                self.kernel = judge.experiment.sample.launch.kernel
                self._search.run(STAGES)
                return True
        return False

    def _is_smaller(self) -> bool:
        """A script that is small already may do with fewer lines than a harness has."""
        return size_of(self._search.history[-1].program).tokens <= size_of(self._text).tokens

    def _start(self, sample: Sample) -> str:
        """A kernel's program. It names no arch if TileLang would pick that by itself, so that other GPUs can run it."""
        text = canonical(sample.alone or "")
        for gpu in self._judge.workers.gpus()[:1]:
            text = text.replace(f", target={written_target({'kind': 'cuda', 'arch': str(gpu.arch)})!r}", "")
        return text

    def _whole_script(self, judge: ScriptJudge) -> None:
        self._gather(judge)
        self._search.run(SCRIPT_STAGES)
        self._search.run(STAGES)
