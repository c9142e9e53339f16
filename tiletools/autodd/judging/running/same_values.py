"""A wrong result without a second opinion: the kernel's arithmetic and the reference stay, and the rest shrinks."""

from __future__ import annotations

import ast
import collections
import hashlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import libcst as cst

from tiletools.autodd.judging.oracle import Verdict
from tiletools.autodd.judging.running.hooks import unless_refused
from tiletools.autodd.judging.running.samples import ScriptCheck
from tiletools.autodd.judging.running.script_judge import ScriptJudge
from tiletools.autodd.rewrites import Rewrite
from tiletools.autodd.source.observe import Observation
from tiletools.autodd.source.program import Edit, Program
from tiletools.core.model.failure import Failure
from tiletools.core.model.kernel import Kernel
from tiletools.core.model.request import Mode, Request
from tiletools.core.model.syntax import head, literal_value, parse_python, statements_at
from tiletools.core.run import run_script

_SMALLEST_SIZE = 16


@dataclass(frozen=True, eq=False)
class SameValues:
    """A candidate counts if it has the same kernel, and compares the same two tensors in the same way.

    While `resizing`, the values change; then about as many of them must be wrong as before.
    """

    script: ScriptJudge
    comparison: ScriptCheck
    reseeded: bool
    kernel: str | None  # the digest of the one that was launched last, if a dry run gets that far
    check: frozenset[str]  # the lines of the script's own measure of closeness
    resizing: bool = False

    @classmethod
    def calibrated(cls, script: ScriptJudge, text: str) -> SameValues | None:
        """The judge for the values that a text compares; None if those are not seen, or are others in each run."""
        for reseeded in (True, False):
            runs = (script.run(text, reseeded=reseeded) for _ in range(script.repeats))
            run, seen = next((each for each in runs if script.goal.met_by(each[0])), (None, None))
            if run and seen and seen.comparison:
                last = run.launches[-1].kernel_index if run.launches else None
                digest = _digests(script, run.request).get(last)
                check = frozenset(() if seen.comparison.tolerance else _check_lines(text, run.ending.failure))
                judge = cls(script, seen.comparison, reseeded, digest, check)
                return judge if judge.verdict(text).holds else None
        return None

    def verdict(self, text: str) -> Verdict:
        script = self.script
        request = replace(script.request, script=replace(script.request.script, text=text))
        if not self.check <= {line.strip() for line in text.split("\n")}:
            return Verdict(False)
        with unless_refused():
            if self.kernel and not self.resizing and self.kernel not in _digests(script, request).values():
                return Verdict(False)
            for _ in range(script.repeats):
                run, seen = script.run(text, reseeded=self.reseeded)
                if script.goal.met_by(run):
                    return Verdict(bool(seen.comparison and self._is_same(seen.comparison)), failure=run.failure)
        return Verdict(False)

    def observe(self, text: str) -> Observation:
        return self.script.observe(text)

    def _is_same(self, found: ScriptCheck) -> bool:
        first = self.comparison
        if (found.tolerance, found.not_finite) != (first.tolerance, first.not_finite):
            return False
        if self.resizing:
            return first.wrong / 4 <= found.wrong <= min(first.wrong * 1.5, (1 + first.wrong) / 2)
        pairs = zip(found.spreads, first.spreads, strict=True)
        alike = [a.is_like(b) for a, b in pairs]
        return found.shape == first.shape and (all(alike) if self.script.repeats == 1 else any(alike[:2]))


def shrinking(sizes: Collection[int]) -> Rewrite:
    """The rewrite that shrinks these sizes of tensors."""

    def shrink_sizes(program: Program) -> Iterator[Edit]:
        equal = collections.defaultdict(list)
        for node in program.find(cst.Integer):
            equal[literal_value(node.value)].append(node)
        for size in sorted(equal.keys() & sizes, reverse=True):
            # A tile that divides the size must go on dividing it, or a part of the output is left out.
            tiles = [each for each in equal.keys() - sizes if each and size % each == 0]
            for smaller in (size >> shift for shift in range(size.bit_length(), 0, -1) if size % (1 << shift) == 0):
                if smaller >= _SMALLEST_SIZE and all(smaller % tile == 0 for tile in tiles):
                    yield tuple(program.replace(node, str(smaller)) for node in equal[size])

    return Rewrite(shrink_sizes)


def _digests(script: ScriptJudge, request: Request) -> dict[int | None, str | None]:
    """Of the kernels of a dry run, which needs neither a compiler nor CUDA; none if it fails."""
    dry = replace(request, mode=Mode.DRY)
    run = run_script(dry, _digest, limits=script.limits, workers=script.workers)
    return {} if run.failure else {each.kernel.index: each.value for each in run.kernels}


def _digest(kernel: Kernel) -> str:
    return hashlib.sha256(kernel.func.script().encode()).hexdigest()


def _check_lines(text: str, failure: Failure | None) -> Iterator[str]:
    """The `assert` that failed, or the `if` that led to the `raise`, and the assignments that those read."""
    tree = parse_python(text)
    around = statements_at(tree, failure.line if failure and failure.line else 0)
    tests = [each for each in around if isinstance(each, ast.Assert | ast.If)]
    for test in tests[-1:]:
        read = {each.id for each in ast.walk(test.test) if isinstance(each, ast.Name)}
        yield head(test)
        for each in ast.walk(tree):
            if isinstance(each, ast.Assign) and ast.unparse(each.targets[0]) in read and ".abs(" in ast.unparse(each):
                yield ast.unparse(each)
