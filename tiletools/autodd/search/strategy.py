"""Where the search starts, under which judge, and in which order its stages run."""

from __future__ import annotations

import bisect
import contextlib
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from tiletools.autodd.isolation import standalone
from tiletools.autodd.judging import libraries
from tiletools.autodd.judging.bare_kernels import Reuse
from tiletools.autodd.judging.by_simulator.simulated_judge import SimulatedJudge
from tiletools.autodd.judging.likeness import Likeness, Stricter, Trait
from tiletools.autodd.judging.oracle import Oracle
from tiletools.autodd.judging.running.script_judge import ScriptJudge
from tiletools.autodd.judging.survey import Survey
from tiletools.autodd.reduction import Options
from tiletools.autodd.rewrites import KERNEL_STAGES, SCRIPT_STAGES, STAGES
from tiletools.autodd.search.descent import Search
from tiletools.autodd.source import freeze
from tiletools.autodd.source.canonical import canonical
from tiletools.check import Depth
from tiletools.core.console.privacy import HIDDEN
from tiletools.core.errors import ToolError
from tiletools.core.model.arch import known_arch
from tiletools.core.model.failure import Stage
from tiletools.core.model.request import Mode
from tiletools.core.workers.runner import Limits, Runner

Judging = TypeVar("Judging", bound=Oracle | ScriptJudge)

CANDIDATE_BYTES = 2 << 30
_SHORTEST_HANG = 2.0


def oracle_for(found: Survey, options: Options, workers: Runner, reuse: Reuse | None = None) -> Oracle:
    """The judge of the script's own runs, with limits that fit the first one."""
    failure, request = found.goal.failure, found.run.request
    arch = request.arch or known_arch(failure.arch if failure else None)
    uses_nvcc = found.depth in (Depth.QUICK, Depth.FULL) or (failure and failure.stage is Stage.NVCC)
    seconds = 4 * found.run.seconds + (60 if uses_nvcc else 10 if found.run.kernels or found.isolated else 2)
    limits = Limits(min(options.timeout, seconds), max(CANDIDATE_BYTES, found.peak_bytes * 3 // 2))
    shared = None if options.backend == "subproc" else workers
    request = replace(request, arch=arch if request.mode is Mode.DRY else None, configs=None if found.caught else 1)
    request = replace(request, movable=False, write_test_report=False)
    oracle = Oracle(request, found.goal, limits, shared, found.caught, found.depth, reuse if shared else None)
    seconds = _SHORTEST_HANG
    while failure and failure.type == "timeout" and seconds < options.timeout:  # how soon does the hang begin?
        hasty = replace(oracle, limits=replace(limits, seconds=seconds))
        if hasty.verdict(found.isolated[0].text if found.isolated else request.script.text).holds:
            return hasty
        seconds *= 3
    return oracle


def shrink(search: Search, found: Survey, oracle: Oracle) -> bool:
    """Search, and say whether the result fails without our virtual GPU."""
    script = found.run.request.script
    if _shrink_kernel(search, found, oracle.plain()):
        return True
    if _shrink_kernel(search, found, _bare(oracle)):  # it asks about the device
        return _free_of_gpu(search, found, oracle)
    with libraries.preloaded(oracle.workers, found.libraries) as workers:
        if workers and search.adopt(canonical(script.text), quicker := replace(oracle, workers=workers)):
            stands_alone, last = _shrink_in_place(search, found, quicker), search.judge
            assert isinstance(last, Oracle)
            if replace(last, workers=oracle.workers).verdict(search.text).holds:  # it may have lost an import
                return stands_alone
    return _shrink_in_place(search, found, oracle)


def _shrink_kernel(search: Search, found: Survey, oracle: Oracle) -> bool:
    """Search from the failing kernel alone, if that shows the failure."""
    failure = found.goal.failure
    script = oracle.request.script.alone(oracle.request.script.args)  # its package need not be imported
    oracle = replace(oracle, request=replace(oracle.request, script=script))
    for each in () if freeze.has_markers(found.run.request.script.text) else found.isolated:
        text = canonical(each.text)
        statement = each.lines.get(failure.position) if failure and failure.position else None
        lines = [number for number, line in enumerate(text.split("\n"), 1) if line.strip() == statement]
        if search.adopt(text, oracle, max(lines, default=None), then=STAGES):
            return True
    return False


def _shrink_in_place(search: Search, found: Survey, oracle: Oracle) -> bool:
    gather(search, found, oracle)
    return _free_of_gpu(search, found, oracle)


def _free_of_gpu(search: Search, found: Survey, oracle: Oracle) -> bool:
    """Go on searching, under plain Python as soon as a form of the text fails there, and say whether one has."""
    assert isinstance(search.judge, Oracle)
    plain = oracle.plain(search.judge.request.script.args)  # those that could not be written into the text
    arch = oracle.request.arch or found.run.ending.arch
    for stages in ((), SCRIPT_STAGES, STAGES):
        if search.judge is not plain:
            search.run(stages)
            forms = dict.fromkeys(standalone.without_gpu(search.text, arch and str(arch)))
            any(search.adopt(text, plain) for text in forms)
    before = None
    while search.judge is plain and search.text != before:  # a name that had many values may be left with one
        before = search.text
        search.run(SCRIPT_STAGES)
        search.run(STAGES)
    return search.judge is plain


def _bare(oracle: Judging) -> Judging:
    """The judge of a file that takes nothing from the command line."""
    script = replace(oracle.request.script, args=(), test=None)
    return replace(oracle, request=replace(oracle.request, script=script, calls=()))


def gather(search: Search, found: Survey, oracle: Judging) -> None:
    """Start from the whole script, with its sibling modules, its arguments and its test's name written into it."""
    script, request = found.run.request.script, oracle.request
    if not search.adopt(canonical(script.text), oracle):
        raise ToolError("the script did not fail in the same way a second time; AutoDD needs a failure that repeats")
    if modules := {name: path for name, path in found.run.ending.modules.items() if path != str(script.path)}:
        with contextlib.suppress(SyntaxError):  # a module is used as a value
            search.adopt(standalone.bundled(search.text, modules, script.module))
    bare = _bare(oracle)
    text = search.text + "".join(f"{call}\n" for call in request.calls)
    if script.test or script.holds_only_tests or found.test_call:
        forms = list(standalone.with_test_calls(text, found.test_call, script.test))
    else:
        public = [
            each
            if search.allowed(repr(each))
            else re.sub(r"^(-[\w-]+=)?.*", rf"\1{HIDDEN}", each, count=1, flags=re.DOTALL)
            for each in script.args
        ]
        forms = [canonical(text), standalone.with_arguments(text, public)] if script.args or request.calls else []
    any(search.adopt(text, bare) for text in forms)


def arguments_left(search: Search) -> tuple[str, ...]:
    """The script's arguments, if the best text still does not fail without them."""
    judge = search.judge
    if not (isinstance(judge, Oracle | ScriptJudge) and judge.request.script.args) or judge.request.script.test:
        return ()
    return () if _bare(judge).verdict(search.text).holds else judge.request.script.args


def keep_alike(search: Search, likeness: Likeness, args: Sequence[str], *, searching: bool) -> list[Trait]:
    """Go back to the last text that has the script's traits, and with `searching` go on under a judge that keeps them.

    The result is the traits that not even the first text has.
    """
    judge, kept, lost = search.judge, list[Trait](), list[Trait]()
    while lacked := [
        each for each in likeness.lacked_by(search.history[-1].program, args) if each not in (*kept, *lost)
    ]:
        texts = [each.program for each in search.history]
        # The first text is the slowest to compile, and a later one that has a trait mostly speaks for it.
        asks_first = any(each.round_sizes or each.same_pass for each in lacked)
        if asks_first or _count_alike(texts, likeness, args, lacked) == 1:
            lost += [each for each in lacked if not likeness.has(texts[0], args, each)]
        if new := [each for each in lacked if each not in lost]:
            kept += new
            del search.history[_count_alike(texts, likeness, args, new) :]
            if searching:
                stricter, runs = Stricter(judge, likeness, args, tuple(kept)), isinstance(judge, SimulatedJudge)
                search.adopt(
                    search.history[-1].text, stricter, then=KERNEL_STAGES if runs else STAGES, is_stricter=runs
                )
    return [each for each in lost if not each.round_sizes]


def _count_alike(texts: Sequence[str], likeness: Likeness, args: Sequence[str], traits: Sequence[Trait]) -> int:
    """How many of the texts have these traits, if the first has them and the last has not."""

    def lacks_any(text: str) -> bool:
        return not all(likeness.has(text, args, each) for each in traits)

    return bisect.bisect_left(texts, True, 1, len(texts) - 1, key=lacks_any)
