"""Finds the failure that a reduction is to keep. It imports nothing of the search, which takes a while to load."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Executor

from tiletools.autodd.judging import trial
from tiletools.autodd.judging.goal import error_text
from tiletools.autodd.judging.survey import NothingToReduce, Survey, nothing_in, survey, survey_of, warm_up
from tiletools.autodd.reduction import Options
from tiletools.check import Checker, Depth
from tiletools.core.model.request import Request
from tiletools.core.workers.runner import Limits, shared_workers


class FirstRun:
    """Starts at once. The failure is `found`, and then `located`. `echo` gets what the script prints."""

    def __init__(
        self, request: Request, options: Options, pool: Executor, echo: Callable[[str], None] | None = None
    ) -> None:
        self.echo = echo
        self.found = found = pool.submit(_first_survey, request, options, echo)
        self.located = pool.submit(lambda: found.result().located(options.workers or shared_workers()))


def _first_survey(request: Request, options: Options, echo: Callable[[str], None] | None) -> Survey:
    """The quick survey finds most failures. For the rest, and for "it does not fail", `check` has the last word."""
    workers, limits = options.workers or shared_workers(), Limits(seconds=options.timeout)
    workers.prepare(warm_up)
    verdict, text = options.verdict, options.err_msg or None
    if verdict and (verdict.simulated or not (text or verdict.failure)):
        raise nothing_in(verdict.run, None, "")
    if not (verdict and verdict.failure) or (text and text not in error_text(verdict.failure)):
        try:
            return survey(request, text, limits, workers, options.jobs, echo)
        except NothingToReduce as nothing:
            if verdict is None and nothing.run.kernels:
                depth = trial.deepest(Depth.QUICK)
                verdict = Checker(nothing.run.request, workers, options.timeout, depth=depth, every_figure=False).own()
            if not (verdict and verdict.failure and (text or "") in error_text(verdict.failure)):
                raise
    return survey_of(verdict, limits, workers)
