"""Lines up the passes of two compilations and finds where they first really differ."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tiletools.trace import diff
from tiletools.trace.file_format import Event
from tiletools.trace.listing import State
from tiletools.trace.model import CODEGEN, Step, TracedKernel

_TARGET = re.compile(r"T\.target\(\{.*?\}\)")
# A name that is no attribute, keyword argument or callee. Strings are matched so as to be passed over.
_VARIABLE = re.compile(r'"(?:[^"\\]|\\.)*"|(?<![\w.])(?<!::)([A-Za-z_]\w*)\b(?![(<]|=[^= ]|::)')
_NUMBERING = re.compile(r"(_\d+)+$")
_BINDING = re.compile(r"(?:for ([\w, ]+) in |(\w+)(?:: .*?)? = |with .* as ([\w, ()]+):$)")


@dataclass(frozen=True)
class Row:
    """A step that both sides ran, or one side alone; both are None for the inputs."""

    left: Step | None
    right: Step | None
    states: tuple[State | None, State | None]  # what each side has after it; None where it has failed
    same: bool

    @property
    def name(self) -> str:
        step = self.left or self.right
        return step.name if step else "input"


@dataclass(frozen=True)
class TraceComparison:
    """Two compilations of a kernel, from the input to the device code."""

    left: TracedKernel
    right: TracedKernel
    rows: tuple[Row, ...]

    @property
    def first_difference(self) -> Row | None:
        return next((row for row in self.rows if not row.same), None)

    @property
    def same_code(self) -> bool | None:
        """Whether the device code is the same in the end; None unless both sides have some."""
        left, right = self.left.code, self.right.code
        return canonical((left,)) == canonical((right,)) if left and right else None

    def as_event(self) -> Event:
        """What the page needs to show the same rows and the same verdict."""
        return {
            "event": "comparison",
            "left": self.left.id,
            "right": self.right.id,
            "left_steps": [row.left.index if row.left else -1 for row in self.rows],
            "right_steps": [row.right.index if row.right else -1 for row in self.rows],
            "differing": [place for place, row in enumerate(self.rows) if not row.same],
            "same_code": self.same_code,
        }


def compare(left: TracedKernel, right: TracedKernel) -> TraceComparison:
    """Compare what the two sides have after each outermost pass."""
    states: list[State | None] = [left.input, right.input]
    rows = [Row(None, None, (left.input, right.input), canonical(left.input) == canonical(right.input))]
    for steps in _line_up(_main_line(left), _main_line(right)):
        previous = list(states)
        states = [step.after if step else state for step, state in zip(steps, states, strict=True)]
        one, other = states
        if states == previous:
            same = rows[-1].same
        else:
            same = one is other if one is None or other is None else canonical(one) == canonical(other)
        rows.append(Row(*steps, (one, other), same))
    return TraceComparison(left, right, tuple(rows))


def pair_kernels(
    left: Sequence[TracedKernel], right: Sequence[TracedKernel]
) -> Iterator[tuple[TracedKernel | None, TracedKernel | None]]:
    """Pair kernels that have one name: those with the same input first, since threads compile in any order."""
    free = {kernel.id: (kernel, canonical(kernel.input)) for kernel in right}
    partners: dict[str, TracedKernel] = {}
    for exact in (True, False):
        for kernel in left:
            wanted = canonical(kernel.input)
            fits = (
                other for other, text in free.values() if other.name == kernel.name and (text == wanted or not exact)
            )
            if kernel.id not in partners and (other := next(fits, None)):
                partners[kernel.id] = free.pop(other.id)[0]
    if len(left) == len(right) == len(free) == 1:  # one kernel, renamed
        partners[left[0].id] = free.popitem()[1][0]
    yield from ((kernel, partners.get(kernel.id)) for kernel in left)
    yield from ((None, kernel) for kernel, _ in free.values())


def canonical(state: State) -> list[str]:
    """A state's lines without the target, and with variables numbered in the order in which they are bound.

    So `i_3` for `i_2` throughout is no difference, while `i_2` used in the place of `i_1` is one.
    """
    names: dict[str, str] = {}
    counts: Counter[str] = Counter()

    def rename(match: re.Match[str]) -> str:
        name = match[1]
        if name and name not in names:
            stem = _NUMBERING.sub("", name)
            counts[stem] += 1
            names[name] = f"{stem}#{counts[stem]}"
        return names.get(name, match[0])

    lines = []
    for listing in state:
        for line in listing.lines:
            if listing.language == "tir" and (bound := _BINDING.match(line.key)):
                for name in re.findall(r"\w+", bound[1] or bound[2] or bound[3]):
                    names.pop(name, None)  # the printer uses a name again once its scope has ended
            lines.append(_VARIABLE.sub(rename, _TARGET.sub("T.target()", line.text)))
    return lines


def real_hunks(one: State, other: State) -> list[diff.Hunk]:
    """The diff to show. One new variable renumbers all that follow, so numbers count only if nothing else differs."""

    def unnumbered(state: State) -> list[str]:
        return [re.sub(r"#\d+", "", line).strip() for line in canonical(state)]

    return diff.hunks(unnumbered(one), unnumbered(other)) or diff.hunks(canonical(one), canonical(other))


def _main_line(kernel: TracedKernel) -> list[Step]:
    """The outermost steps up to the device code. Whether host code follows depends on how the kernel was traced."""
    steps = [step for step in kernel.steps if step.depth == 0]
    end = next((place + 1 for place, step in enumerate(steps) if step.kind == CODEGEN), len(steps))
    return steps[:end]


def _line_up(left: list[Step], right: list[Step]) -> Iterator[tuple[Step | None, Step | None]]:
    """Pair steps by name. A name such as Simplify recurs, so a step takes the earliest partner that fits."""
    backward = diff.matches([step.name for step in reversed(left)], [step.name for step in reversed(right)])
    pairs = [(len(left) - 1 - i, len(right) - 1 - j) for i, j in reversed(backward)]
    i = j = 0
    for next_i, next_j in (*pairs, (len(left), len(right))):
        yield from ((step, None) for step in left[i:next_i])
        yield from ((None, step) for step in right[j:next_j])
        if next_i < len(left):
            yield left[next_i], right[next_j]
        i, j = next_i + 1, next_j + 1
