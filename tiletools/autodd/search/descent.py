"""The search: the best text so far, and the judge that has accepted it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, NamedTuple

from tiletools.autodd.judging.oracle import Judge, Verdict
from tiletools.autodd.rewrites import Rewrite
from tiletools.autodd.search.draft import Draft
from tiletools.autodd.search.lookahead import Crossroads, Lookahead, Question
from tiletools.autodd.search.plan import Experience, Plan
from tiletools.autodd.source.observe import Observation
from tiletools.autodd.source.program import Program
from tiletools.core.model.failure import Failure

Stages = Sequence[Sequence[Rewrite]]

_KEPT_PARSES = 12


class Accepted(NamedTuple):
    """The file that shows the failure, and the candidate that it was made from."""

    program: str
    failure: Failure | None
    text: str


class Search:
    """Makes `text` smaller while the judge accepts it. `on_change` is told each better text and each new rewrite.

    No judge is asked about a text that is not `allowed`.
    """

    def __init__(
        self,
        judge: Judge,
        pool: Executor,
        jobs: int,
        on_change: Callable[[Search], None],
        allowed: Callable[[str], bool] = lambda _: True,
    ) -> None:
        self.text, self.judge, self.rewrite = "", judge, ""
        self.history: list[Accepted] = []  # by the present judge
        self._line: int | None = None
        self._on_change, self.allowed = on_change, allowed
        self._lookahead = functools.cache(lambda judge: Lookahead(_Screened(judge, allowed), pool, jobs))
        self._asked: set[tuple[Judge, str]] = set()
        self._experience = Experience()
        self._parse = functools.lru_cache(_KEPT_PARSES)(lambda judge, text, line: Draft(Program(text, line)))

    @property
    def candidates(self) -> int:
        """How many the search has asked for, which is the same for any number of jobs."""
        return len(self._asked)

    def adopt(
        self,
        text: str,
        judge: Judge | None = None,
        line: int | None = None,
        then: Stages = (),
        *,
        is_stricter: bool = False,
    ) -> bool:
        """Go on from another text, or under another judge, if it shows the failure. It need not be smaller.

        `then` is what to `run` next, which can begin before the verdict is in. A judge that `is_stricter` is not asked
        about the edits that have lost so far.
        """
        judge = judge or self.judge
        refused = self._experience.refused if judge is self.judge else set()
        experience, parse = Experience(refused, {}, self._experience.record), functools.partial(self._parse, judge)
        experience = self._experience.copy() if is_stricter else experience
        adoption = _Adoption(text, lambda told: Plan(text, told or line, then, experience, parse))
        with contextlib.closing(self._follow(adoption, judge)) as steps:
            answers, plan = next(steps)
            if not answers[Question(text)].holds:
                return False
            self.judge, self.history, self.text = judge, [], ""
            self._advance(answers, plan)
            for answers, plan in steps:
                self._advance(answers, plan)
        return True

    def run(self, stages: Stages) -> None:
        """Apply these rewrites until none wins."""
        first = Plan(self.text, self._line, stages, self._experience, functools.partial(self._parse, self.judge))
        with contextlib.closing(self._follow(first, self.judge)) as steps:
            for answers, plan in steps:
                self._advance(answers, plan)

    def _follow(self, first: Crossroads, judge: Judge) -> Generator[tuple[dict[Question, Any], Plan], None, None]:
        with contextlib.closing(self._lookahead(judge).follow(first)) as steps:
            for answers, step in steps:
                self._asked.update((judge, each.text) for each in answers if not each.observes)
                yield answers, step

    def _advance(self, answers: dict[Question, Any], plan: Plan) -> None:
        if plan.text != self.text or not self.history:
            verdict = answers[Question(plan.text)]
            self.history.append(Accepted(verdict.program or plan.text, verdict.failure, plan.text))
        self.text, self._line, self._experience = plan.text, plan.line, plan.experience
        self.rewrite = plan.rewrite or self.rewrite
        self._on_change(self)


@dataclass(frozen=True)
class _Screened:
    judge: Judge
    allowed: Callable[[str], bool]

    def verdict(self, text: str) -> Verdict:
        return self.judge.verdict(text) if self.allowed(text) else Verdict(False)

    def observe(self, text: str) -> Observation:
        return self.judge.observe(text)


@dataclass(frozen=True)
class _Adoption:
    """The step before a plan's first: does its text show the failure at all? It nearly always does."""

    text: str
    plan: Callable[[int | None], Plan]

    def questions(self) -> Iterator[Question]:
        yield Question(self.text)

    def guesses(self, question: Question) -> list[tuple[float, Any]]:
        return [(0.9, Verdict(True))]

    def after(self, answers: Sequence[Verdict]) -> Plan:
        return self.plan(answers[0].line)
