"""A whole reduction: the first run, the big first step, the search and the confirmation."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path
from typing import Literal

from tiletools.autodd.failure_finding import FirstRun
from tiletools.autodd.judging.bare_kernels import Reuse
from tiletools.autodd.judging.by_simulator.first_simulation import lacks_source_level, observe_simulated
from tiletools.autodd.judging.by_simulator.on_the_card import confirm_on_card, for_any_card
from tiletools.autodd.judging.confirm import FreshPython, take_python
from tiletools.autodd.judging.goal import Goal
from tiletools.autodd.judging.gpu import first_runs
from tiletools.autodd.judging.gpu.confirmation import shows_on_gpu
from tiletools.autodd.judging.gpu.kernel_judge import MISMATCH
from tiletools.autodd.judging.likeness import Likeness, Trait
from tiletools.autodd.judging.running.opinion import Opinion
from tiletools.autodd.judging.running.script_judge import Observed, ScriptJudge
from tiletools.autodd.judging.survey import (
    NothingToReduce,
    Survey,
    nothing_simulated,
)
from tiletools.autodd.judging.unshrunk import kernel_alone, why_unshrunk
from tiletools.autodd.reduction import Options, Reduction
from tiletools.autodd.search import strategy
from tiletools.autodd.search.descent import Search
from tiletools.autodd.search.final_choice import FinalChoice, Showing
from tiletools.autodd.search.gpu_routes import Routes
from tiletools.autodd.search.simulated_routes import reduce_simulated
from tiletools.autodd.source import freeze
from tiletools.autodd.source.pretty import pretty
from tiletools.autodd.source.size import size_of
from tiletools.core.compiler.refusals import LAUNCH_REFUSED
from tiletools.core.console.privacy import Privacy
from tiletools.core.cuda.present import present_gpu
from tiletools.core.errors import UsageError
from tiletools.core.files import check_output, is_free, write_output
from tiletools.core.model.arch import find_arch
from tiletools.core.model.failure import Stage
from tiletools.core.model.request import Request, Run
from tiletools.core.model.script import load_script
from tiletools.core.workers.runner import Limits, Runner, available_cores, job_threads, shared_workers


def reduce(
    script: str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    *,
    args: Sequence[str] = (),
    arch: str | None = None,
    err_msg: str | None = None,
    jobs: int | None = None,
    timeout: float = 60.0,
    backend: Literal["runner", "subproc"] = "runner",
    check: bool | None = None,
    good_arch: str | None = None,
    good_config: Mapping[str, object] | None = None,
    sanitize: bool = False,
    on_progress: Callable[[Reduction], None] | None = None,
) -> Reduction:
    """Shrink a failing script. The arguments mean what the command's flags do, but no `output` writes no file.

    Raises `NothingToReduce` if the script does not fail, and its base `ToolError` if it cannot be read.
    """
    if backend not in ("runner", "subproc") or timeout <= 0 or (jobs is not None and jobs < 1):
        raise UsageError("backend must be 'runner' or 'subproc', timeout above 0, and jobs at least 1")
    request = Request(load_script(script, args), None if arch is None else find_arch(arch))
    options = Options(None if output is None else Path(output), err_msg, jobs or available_cores(), timeout, backend)
    options = replace(options, check=check, good=Opinion.named(good_arch, good_config), sanitize=sanitize)
    options = replace(options, output_named=True)
    if options.output:
        check_output(options.output, request.script.path)
    return Reducer(request, options, on_progress).run()


class Reducer:
    """Reduces the script of a request. `best` is always whole, also when `run` has been interrupted."""

    def __init__(
        self, request: Request, options: Options, on_progress: Callable[[Reduction], None] | None = None
    ) -> None:
        self.request, self.options, self._on_progress = request, options, on_progress
        self.best: Reduction | None = None
        self.survey: Survey | None = None
        self._echo: Callable[[str], None] | None = None
        self._started = time.monotonic()
        self._saved = ""
        self._name = options.output.name if options.output else "reproducer.py"

    @property
    def has_result(self) -> bool:
        """Whether `best` is a text that was seen to fail, and not just the script."""
        return bool(self._saved)

    def run(self, begun: FirstRun | None = None) -> Reduction:
        """Do it all. The first run may have `begun` already."""
        try:
            self._reduce(begun)
        except KeyboardInterrupt:
            self._write(finished=True)
            raise
        self._write(finished=True)
        assert self.best
        return self.best

    def _reduce(self, begun: FirstRun | None) -> None:
        script, options = self.request.script, self.options
        workers = options.workers or shared_workers()
        with contextlib.ExitStack() as lent, job_threads(options.jobs) as pool:
            lent.callback((fresh := take_python(preload="tilelang" in script.text)).release)
            first = begun or FirstRun(self.request, options, pool)
            self._echo = first.echo
            pool.submit(importlib.import_module, "networkx")  # for the search, while the first run has one core
            try:
                found = first.found.result()
            except NothingToReduce as nothing:
                lent.close()
                self._reduce_running(nothing, workers, pool)
            else:
                with contextlib.closing(Reuse(workers, found.run.request, found.goal)) as reuse:
                    self._reduce_dry(first, workers, pool, fresh, reuse)
            self._update(rewrite="")

    def _begin(self, found: Survey) -> Privacy:
        script, output = self.request.script, self.options.output
        self.survey = found
        if output:
            check_output(output, *found.run.ending.modules.values())
        tokens = size_of(script.text).tokens
        self._update(Reduction(found.goal.failure, script.text, output, tokens, tokens))
        if line := freeze.unclosed_start(script.text):
            self._note(f"the freeze-start on line {line} has no end-freeze, so the rest of the file is frozen")
        return Privacy(script, found.run.ending.modules.values())

    def _likeness(
        self, found: Survey, workers: Runner, pool: Executor, real: ScriptJudge | None, reuse: Reuse | None = None
    ) -> Likeness | None:
        options, failure = self.options, found.goal.failure
        of_a_kernel = failure and (failure.arch or "").startswith("sm_") and failure.type != "timeout"
        if options.check is False or not (options.check or (of_a_kernel and not found.goal.printed)):
            return None
        return Likeness(found, Limits(seconds=options.timeout + 60), workers, pool, real, options.behaviour, reuse)

    def _reduce_dry(self, first: FirstRun, workers: Runner, pool: Executor, fresh: FreshPython, reuse: Reuse) -> None:
        likeness = self._likeness(first.found.result(), workers, pool, None, reuse)  # it need not wait for the line
        found = first.located.result()
        failure = found.goal.failure
        privacy = self._begin(found)
        if self.options.verdict and failure and (whole := why_unshrunk(failure)):
            self._save(kernel_alone(found, privacy.allows, workers))
            self._note(f"it is the same kernel, and is not shrunk: {whole}")
            return
        oracle = strategy.oracle_for(found, self.options, workers, reuse)
        search = Search(oracle, pool, self.options.jobs, self._searched, privacy.allows)
        plain = strategy.shrink(search, found, oracle)
        args = strategy.arguments_left(search)
        shows = self._in_fresh_python(plain, found, fresh, args)
        if choice := shows and FinalChoice(shows, found.goal, pool):
            choice.start(search.history[-1])
        if likeness:
            self._update(rewrite="compare with the script")
            self._note_unlike(strategy.keep_alike(search, likeness, args, searching=True))
        if choice:
            self._settle(search, choice, args)
        elif failure and failure.stage is Stage.RUN:
            self._note(f"it fails in a dry run; under plain Python it takes a GPU of {failure.arch} to see that")
        else:
            self._note("it fails in a dry run; plain Python needs a GPU, or the script's arguments or modules")
        if likeness:
            self._update(archs=likeness.on_archs(self._saved, args))

    def _reduce_running(self, nothing: NothingToReduce, workers: Runner, pool: Executor) -> None:
        """For a script that compiles. A GPU is the judge if the user asks for that, or the simulator finds nothing."""
        options, dry = self.options, nothing.run
        known = options.verdict.failure if options.verdict and options.verdict.simulated else None
        place = None if known else first_runs.place_for(dry, workers)
        has_launches = known or (not dry.failure and (dry.launches or dry.ending.stop))
        if has_launches and options.simulates and not (place and (options.good or options.sanitize)):
            seen = observe_simulated(dry.request, known, options.err_msg or None, options.timeout, workers)
            is_open = (
                seen.judge.goal.failure and seen.judge.goal.failure.type == "mismatch" and lacks_source_level(seen.run)
            )
            if seen.hits and not (place and is_open):
                self._reduce_simulated(seen, workers, pool)
                return
            nothing = nothing_simulated(seen.run, options.err_msg or None)
        if not place:
            raise nothing
        self._reduce_on_gpu(dry, place, workers, pool)

    def _reduce_simulated(self, seen: Observed, workers: Runner, pool: Executor) -> None:
        found = Survey(seen.run, seen.judge.goal, False, None, [], None, 0)
        search = Search(seen.judge, pool, self.options.jobs, self._searched, self._begin(found).allows)
        self._update(rewrite="simulate the kernel alone", simulated=True)
        likeness = self._likeness(found, workers, pool, seen.judge)
        gather = functools.partial(strategy.gather, search, found)
        if note := reduce_simulated(seen, search, gather, self.options.err_msg or None):
            self._note(note)
        args = strategy.arguments_left(search)
        self._update(needs_arguments=bool(args))
        if likeness:
            self._update(rewrite="compare with the script")
            self._note_unlike(strategy.keep_alike(search, likeness, args, searching=True))
            self._searched(search)
            self._update(archs=(archs := likeness.on_archs(self._saved, args)))
            self._save(for_any_card(self._saved, {each.arch: each.reproducer for each in archs}, found.goal.failure))
        self._update(rewrite="confirm on the GPU")
        is_confirmed, notes = confirm_on_card(pretty(self._saved), found.goal.failure, args, workers)
        self._update(confirmed=is_confirmed)
        for note in notes:
            self._note(note)

    def _reduce_on_gpu(self, dry: Run[object], place: Runner, workers: Runner, pool: Executor) -> None:
        """The whole reduction of a script that compiles, and whose kernels can be launched."""
        options, text = self.options, self.options.err_msg or None
        seen = first_runs.observe(dry, text, options.timeout, place, sanitized=options.sanitize, echo=self._echo)
        if not seen.hits:
            if not options.good or seen.run.failure:
                raise first_runs.nothing_to_reduce(seen, text, options.sanitize)
            seen = replace(seen, judge=replace(seen.judge, goal=Goal(MISMATCH)))  # the script has no check of its own
        found = Survey(seen.run, seen.judge.goal, False, None, [], None, 0)
        search = Search(seen.judge, pool, options.jobs, self._searched, self._begin(found).allows)
        self._update(rewrite="run the kernels")
        located = pool.submit(first_runs.located, seen)
        routes = Routes(seen, search, lambda judge: strategy.gather(search, found, judge), self._note)
        routes.reduce(options.good)
        failure = located.result()
        self._update(failure=failure and replace(failure, kernel=routes.kernel))
        args = strategy.arguments_left(search)
        if likeness := self._likeness(found, workers, pool, seen.judge):
            self._update(rewrite="compare with the script")
            self._note_unlike(strategy.keep_alike(search, likeness, args, searching=False))
            self._searched(search)
        shows = functools.partial(shows_on_gpu, seen.judge, self._name, args=args)
        self._settle(search, FinalChoice(shows, found.goal, pool), args)
        if likeness:
            self._update(archs=likeness.on_archs(self._saved, args))

    def _note_unlike(self, traits: Sequence[Trait]) -> None:
        for trait in traits:
            self._note(f"the script {trait}, and no reproducer was found that does; it may have another cause")

    def _in_fresh_python(self, plain: bool, found: Survey, fresh: FreshPython, args: Sequence[str]) -> Showing | None:
        """None if no plain interpreter here can show the failure."""
        failure = found.goal.failure
        hangs = failure is not None and failure.type == "timeout"
        seconds = min(self.options.timeout, 10) if hangs else self.options.timeout + 60
        gpu = present_gpu() if failure and failure.name == LAUNCH_REFUSED else None
        refused = bool(failure and gpu and gpu.runs_natively(str(failure.arch)))

        def shows(text: str, goal: Goal) -> bool:
            limits = Limits(seconds) if refused else Limits(seconds, 2 * strategy.CANDIDATE_BYTES)
            if fresh.suits(text) and not refused:
                return fresh.shows(self._name, text, goal, limits, args)
            with contextlib.closing(FreshPython(preload=False, gpu=refused)) as bare:
                return bare.shows(self._name, text, goal, limits, args)

        return shows if plain or refused else None

    def _settle(self, search: Search, choice: FinalChoice, args: Sequence[str]) -> None:
        self._update(rewrite="confirm in a fresh interpreter", needs_arguments=bool(args))
        if args:
            self._note("it takes the script's arguments, which are private and so are not written into it")
        if result := choice.smallest(search.history):
            self._save(result.program)
            self._update(confirmed=True)
            if result is not search.history[-1]:
                self._note("a smaller result did not fail in a fresh interpreter")
        else:
            self._note("it fails in a forked worker, but not in a fresh interpreter")

    def _searched(self, search: Search) -> None:
        self._save(search.history[-1].program)
        self._update(candidates=search.candidates, rewrite=search.rewrite)

    def _save(self, text: str) -> None:
        if text != self._saved:
            self._saved, shown = text, pretty(text)
            assert self.best
            self.best = replace(self.best, text=shown, tokens_after=size_of(shown).tokens)
            self._write(finished=False)
            self._update()

    def _write(self, *, finished: bool) -> None:
        """Write the best text. A file of the user's gives way only to the finished one, and only if it was named."""
        output, named = self.options.output, self.options.output_named
        if output and self.best and self._saved and (finished or not named or is_free(output)):
            self.best = replace(self.best, output=write_output(output, self.best.text, named=named))

    def _note(self, sentence: str) -> None:
        self._update(notes=(*(self.best.notes if self.best else ()), sentence))

    def _update(self, first: Reduction | None = None, **fields: object) -> Reduction:
        current = first or self.best
        assert current
        self.best = replace(current, seconds=time.monotonic() - self._started, **fields)  # type: ignore[arg-type]
        if self._on_progress:
            self._on_progress(self.best)
        return self.best
