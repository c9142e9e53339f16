"""The search for the line that causes a failure. It chooses what to compile, and compiles nothing itself."""

from __future__ import annotations

import bisect
import enum
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tiletools.core.compiler.lines.kernel_parts import Operation, Probe, Surroundings
from tiletools.core.model.position import Position
from tiletools.core.model.syntax import calls_of, function_at

_STRETCH = 4  # operations
_ROUNDS = 2
_RIVALS = 4


class Fate(enum.Enum):
    """What becomes of the failure in a trial."""

    STAYS = enum.auto()
    CHANGES = enum.auto()
    GOES = enum.auto()


@dataclass(frozen=True)
class Trial:
    """A smaller kernel to compile: a probe, or the operations that are kept."""

    kernel: Probe | frozenset[int]
    to_the_end: bool = False  # else only as far as the failure


@dataclass(frozen=True)
class Clues:
    """What is known before anything is compiled."""

    operations: Sequence[Operation]
    words: str  # the message, and the place that raised it
    buffers: frozenset[str]  # those that the message or TileLang's marker names
    allocations: Mapping[str, Position | None]  # of the buffers whose shape alone may be the cause


def _failing_start(suspects: list[int], fails: Callable[[list[int]], bool]) -> list[int]:
    """The shortest start of the suspects that fails. It is empty if not even all of them do."""
    last = bisect.bisect_left(range(len(suspects)), True, key=lambda last: fails(suspects[: last + 1]))
    return suspects[: last + 1] if last < len(suspects) else []


def fewest_that_fail(count: int, fails: Callable[[list[int]], bool]) -> list[int]:
    """Of so many suspects that fail together, a part that fails too, and of which each is needed."""
    suspects, needed = list(range(count)), list[int]()
    while start := _failing_start(suspects, lambda start: fails([*start, *needed])):
        *suspects, last = start
        needed.insert(0, last)
        if fails(needed):
            break
    return needed


class LineSearch:
    """Finds the first operation with which a kernel fails, and asks whether it or something near it is at fault."""

    def __init__(
        self, clues: Clues, attempt: Callable[[Trial], Fate], surroundings: Callable[[int], Surroundings]
    ) -> None:
        self._clues, self._operations = clues, clues.operations
        self._attempt, self._surroundings = attempt, surroundings
        self._results: dict[Trial, Fate] = {}
        self._all = list(range(len(clues.operations)))
        self._users = [index for index in self._all if self._operations[index].buffers & clues.buffers]
        operators = ((index, each.operator) for index, each in enumerate(clues.operations))
        self._mentioned = [index for index, operator in operators if operator and operator in clues.words.lower()]

    def guesses(self) -> Iterator[Position | None]:
        """Ever better lines, so that a search which is cut short has an answer."""
        named = [index for index in self._mentioned if index in self._users]
        yield from (self._line(index) for index in named[:1])
        likely = named or self._mentioned
        earliest = start = self._shortest_start(self._all, likely)
        if not start:
            return
        yield self._line(start[-1])
        if cause := self.in_surroundings(start[-1]):
            yield cause
            return
        remaining = self._all
        for _ in range(_ROUNDS):  # what fails in a part of the kernel may be harmless in the whole
            if (needed := self._needed(start)) is not None:
                yield self._repeating_call(start, needed) or self._line(needed)
                return
            remaining = self._without_line(remaining, start[-1])
            if not self._fails(remaining) or not (start := self._shortest_start(remaining, likely)):
                break
        yield self._unusable_buffer(earliest)  # else several lines fail, each by itself, and the first is blamed

    def confirmed(self, index: int) -> Position | None:
        """The line to blame for an operation that is known to be near the cause, if that fails with no other."""
        return self.in_surroundings(index) or (self._line(index) if self._fails([index]) else None)

    def in_surroundings(self, index: int) -> Position | None:
        """The line of a loop, a variable, a buffer or the like that fails with no help from the operation."""
        around = self._surroundings(index)

        def fails(steps: int, declarations: int | None = None) -> bool:
            return self._result(Trial(Probe(index, steps, declarations))) is Fate.STAYS

        if not fails(len(around.steps)):
            return None
        if steps := bisect.bisect_left(range(len(around.steps)), True, key=fails):
            return around.steps[steps - 1]
        count = bisect.bisect_left(range(len(around.declarations)), True, key=lambda count: fails(0, count))
        return around.declarations[count - 1] if count else around.launch

    def _shortest_start(self, suspects: list[int], likely: list[int]) -> list[int]:
        """Few operations that fail together, and do not without the last. None at all if the suspects do not fail."""
        for index in [index for index in likely if index in suspects][:2]:
            if self._fails([index]):
                return [index]
        users = [index for index in self._users if index in suspects]
        if 0 < len(users) < len(suspects) and self._fails(users):  # they compile sooner
            suspects = users
        suspects = self._short_stretch(suspects) or suspects
        return _failing_start(suspects, self._fails)

    def _short_stretch(self, suspects: list[int]) -> list[int] | None:
        """In a long kernel, the first few neighbours that fail alone.

        Such a kernel can take ten seconds without its fault, and a bisection would wait for that several times.
        """
        for end in range(_STRETCH, len(suspects) + _STRETCH, _STRETCH) if len(suspects) > 4 * _STRETCH else ():
            if self._fails(stretch := suspects[end - _STRETCH : end]):
                return stretch
        return None

    def _needed(self, start: list[int]) -> int | None:
        """The operation without whose line the kernel compiles; else one without which this failure is gone.

        A whole lowering can take ten seconds. So where the message names buffers, their users stand for the kernel.
        """
        last = start[-1]
        alone = self._fails([last])
        thorough = not (alone or self._clues.buffers)
        whole = self._users if set(start) <= set(self._users) and self._fails(self._users) else self._all
        tried: dict[Position | None, Fate] = {}

        def cures(index: int) -> bool:
            if (line := self._line(index)) not in tried:
                tried[line] = self._result(Trial(frozenset(self._without_line(whole, index)), thorough))
            return tried[line] is Fate.GOES

        mentioned = [index for index in reversed(start) if index in self._mentioned][:3]
        for index in (last,) if alone else (*mentioned, last):
            if cures(index):
                return index
        if not alone:
            skipped = bisect.bisect_left(range(1, len(start)), True, key=lambda count: not self._fails(start[count:]))
            between = start[-2:skipped:-1] if Fate.CHANGES in tried.values() else []
            related = [each for each in between if self._operations[each].buffers & self._operations[last].buffers]
            for index in (*related[:_RIVALS], start[skipped]):
                if cures(index):
                    return index
        changed = next((line for line, result in tried.items() if result is Fate.CHANGES), None)
        return next((index for index in reversed(start) if changed and self._line(index) == changed), None)

    def _repeating_call(self, start: list[int], index: int) -> Position | None:
        """The call of a macro, if its statement is sound and only collides with itself from an earlier call."""
        line = self._line(index)
        uses = [other for other in self._all if self._line(other) == line]
        if not line or index == uses[0] or self._fails(other for other in start if other == index or other not in uses):
            return None
        launch = self._surroundings(index).launch
        calls = calls_of(function_at(line), launch) if launch else []
        return calls[uses.index(index)] if len(calls) == len(uses) else None

    def _unusable_buffer(self, start: list[int]) -> Position | None:
        """The allocation of a buffer that fails in a mere copy or in every use, as when no layout fits its shape."""
        *before, last = start
        if last in self._mentioned or any(index in self._users for index in before):  # the message is about a use
            return None
        for name, allocation in self._clues.allocations.items():
            if name in self._operations[last].buffers:
                later = self._without_line(self._all[last:], last)
                others = [index for index in later if name in self._operations[index].buffers][:_RIVALS]
                copies = [index for index in others if self._operations[index].operator == "copy"]
                if others and all(self._fails([*before, index]) for index in copies or others):
                    return allocation
        return None

    def _line(self, index: int) -> Position | None:
        return self._operations[index].position

    def _without_line(self, indices: list[int], index: int) -> list[int]:
        """A line gives several operations if it is in a macro, or in a loop that Python unrolls."""
        return [other for other in indices if self._line(other) != self._line(index)]

    def _fails(self, kept: Iterable[int]) -> bool:
        return self._result(Trial(frozenset(kept))) is Fate.STAYS

    def _result(self, trial: Trial) -> Fate:
        if trial not in self._results:
            self._results[trial] = self._attempt(trial)
            if self._results[trial] is Fate.STAYS:  # however far it would have gone
                self._results[Trial(trial.kernel)] = Fate.STAYS
        return self._results[trial]
