"""Tries the proposals by their ranks, on AutoDD's lookahead, so that any number of jobs gives one result."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import libcst as cst

from tiletools.autodd import Lookahead, Program, Question, Verdict, merge, patched
from tiletools.check import Column
from tiletools.core.compiler.refusals import LAUNCH_REFUSED
from tiletools.core.console.privacy import Privacy
from tiletools.core.errors import ToolError
from tiletools.core.model.arch import Arch
from tiletools.core.model.failure import Stage
from tiletools.core.model.request import Mode, Run
from tiletools.core.model.script import read_source
from tiletools.core.run import run_script
from tiletools.core.workers.runner import Limits, job_threads, run_in_worker
from tiletools.fixes.checked_fix import CheckedFix, Price
from tiletools.fixes.fix_judge import FixJudge, Proof, in_worker
from tiletools.fixes.kinds import KINDS, LAST_KINDS
from tiletools.fixes.patch_file import patch_for
from tiletools.fixes.scene import Proposal, Scene

_MOST_FIXES = 3
_MOST_TRIES = 24
_TRIES_AFTER_A_FIX = 3
_RANKS_AFTER_A_FIX = 1.5  # what is much less likely than a fix is poor advice, even if it works
_CHANCE = 0.4


def find_fixes(
    column: Column,
    working: Sequence[Arch],
    workarounds: Callable[[], Sequence[Mapping[str, Any]]],
    limits: Limits,
    jobs: int,
) -> tuple[CheckedFix, ...]:
    """For a column's failure, the best first. On the `working` archs the script must go on compiling."""
    failure = column.failure
    if not failure or failure.stage is Stage.SCRIPT or failure.need or failure.type == "timeout":
        return ()
    request = replace(column.run.request, arch=column.arch, mode=Mode.DRY, configs=1, strict=False, locate=False)
    request = replace(request, movable=False, allow_writes=False, write_test_report=False)
    hooks = {"setup": functools.partial(in_worker, "watch_calls"), "finish": functools.partial(in_worker, "calls_seen")}
    dry: Run[None] = run_script(request, limits=limits, **hooks)  # type: ignore[arg-type]
    if not (scene := _scene(column, dry, workarounds)):
        return ()
    judge = _Trying(
        FixJudge(replace(request, strict=True), failure, working, dry.ending.value or frozenset(), limits), scene
    )
    found: list[str] = []
    with job_threads(jobs) as pool:
        lookahead = Lookahead(judge, pool, jobs)  # type: ignore[arg-type]
        for kinds in (KINDS, LAST_KINDS):
            if not found or (failure.blame == "compiler" and len(found) < _MOST_FIXES):
                waiting = judge.admit([each for kind in kinds for each in kind(scene)])
                for _, step in lookahead.follow(_NextTry(judge, tuple(waiting[:_MOST_TRIES]), tuple(found))):
                    found = list(step.found)
    privacy = Privacy(request.script, dry.ending.modules.values())
    fixes = [judge.fix(key, request.script.root, privacy) for key in found]
    return tuple(sorted(fixes, key=_expense))


def _expense(fix: CheckedFix) -> tuple[float, ...]:
    """Equal ones stay in the order of their ranks."""
    price = fix.price or Price(0, 0)
    return -len(fix.archs), fix.changed_lines, price.spill_bytes > 0, price.bound_seconds or 0


def _scene(column: Column, dry: Run[None], workarounds: Callable[[], Sequence[Mapping[str, Any]]]) -> Scene | None:
    """The files are the script and the modules under its folder, which is where a patch applies."""
    failure, script = column.failure, dry.request.script
    assert failure
    texts = {str(script.path): script.text}
    texts |= {each: read_source(each)[0] for each in dry.ending.modules.values() if script.root in Path(each).parents}
    kernels = [each.kernel for each in dry.kernels if each.kernel.name == failure.kernel]
    kernel = next((each for each in kernels if each.index == failure.kernel_index), next(iter(kernels), None))
    position = (kernel and kernel.position) or failure.position
    if not position or position.file not in texts:
        return None
    conversions: list[str] = []
    for launch in dry.launches if kernel and failure.name == LAUNCH_REFUSED else ():
        if (
            kernel
            and launch.kernel_index == kernel.index
            and launch.position == failure.position
            and not any(conversions)
        ):
            conversions = run_in_worker(in_worker, "conversions_for", kernel, launch).value or []
    try:
        programs = {path: Program(text) for path, text in texts.items()}
    except cst.ParserSyntaxError:  # it is newer Python than libcst knows
        return None
    arguments = kernel.call.arguments if kernel and kernel.call else {}
    return Scene(
        failure,
        column.finding.other if column.finding else None,
        programs,
        position,
        arguments,
        conversions,
        workarounds,
    )


@dataclass(eq=False)
class _Trying:
    """The lookahead's judge. A proposal's key is the texts that it makes."""

    judge: FixJudge
    scene: Scene
    proposals: dict[str, tuple[Proposal, dict[str, str]]] = field(default_factory=dict)
    proofs: dict[str, Proof] = field(default_factory=dict)

    def admit(self, proposals: Sequence[Proposal]) -> list[str]:
        """The keys of those that are new, in the order in which to try them."""
        keys = []
        for each in sorted(proposals, key=lambda each: each.rank):
            texts = {
                path: patched(program.text, merged)
                for path, program in self.scene.programs.items()
                if (merged := merge(patch for own, patch in each.patches if own is program))
            }
            if texts and (key := repr(texts)) not in self.proposals:
                self.proposals[key] = each, texts
                keys.append(key)
        return keys

    def verdict(self, key: str) -> Verdict:
        proposal, texts = self.proposals[key]
        with contextlib.suppress(ToolError):  # the script has lost what was asked for
            proof = self.judge.proof(texts, changes_arguments=proposal.changes_arguments)
            if proof and (proof.checks_passed or not proposal.is_a_guess):
                self.proofs[key] = proof
        return Verdict(key in self.proofs)

    def fix(self, key: str, folder: Path, privacy: Privacy) -> CheckedFix:
        """The lines round a change are left out if they hold a secret."""
        (proposal, texts), proof = self.proposals[key], self.proofs[key]
        patch, diff = patch_for(texts, folder)
        patch, diff = (patch, diff) if privacy.scrub(diff) == diff else patch_for(texts, folder, context=0)
        return CheckedFix(proposal.title, patch, diff, proof.checked, proof.price, proof.archs, proof.checks_passed)


@dataclass(frozen=True)
class _NextTry:
    """Asks about the first of the proposals that are waiting."""

    trying: _Trying
    waiting: tuple[str, ...]
    found: tuple[str, ...]

    def questions(self) -> Iterator[Question]:
        return map(Question, self.waiting[: len(self.found) < _MOST_FIXES])

    def guesses(self, question: Question) -> list[tuple[float, Any]]:
        return [(_CHANCE, Verdict(True)), (1 - _CHANCE, Verdict(False))]

    def after(self, answers: Sequence[Verdict]) -> _NextTry:
        first, *rest = self.waiting
        if not answers[0].holds:
            return replace(self, waiting=tuple(rest))
        proposals = self.trying.proposals
        best = proposals[first][0]
        rest = [each for each in rest if proposals[each][0].rank <= best.rank + _RANKS_AFTER_A_FIX]
        rest = [each for each in rest if not best.group or proposals[each][0].group != best.group]
        return _NextTry(self.trying, tuple(rest[:_TRIES_AFTER_A_FIX]), (*self.found, first))
