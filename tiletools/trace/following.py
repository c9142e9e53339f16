"""Which lines to follow in place of one whose IR or CUDA stands under other lines' numbers.

The statements of a macro have the lines of its body, and a variable that is inlined leaves none. The compiler keeps no
note of either, so they are read from the user's text. That works for every saved trace.
"""

from __future__ import annotations

import builtins
import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass

from tiletools.core.model.position import Position
from tiletools.trace.listing import State
from tiletools.trace.outline import Clause, outline_of


@dataclass(frozen=True)
class Followed:
    """The lines that stand for one of the user's. `how` says why, if there are others than itself."""

    lines: frozenset[Position]
    how: str = ""


class Follower:
    """For one kernel, of which `given` is the input."""

    def __init__(self, sources: Mapping[str, str], given: State) -> None:
        written = _origins(given)
        self._files = {path: outline_of(path, sources.get(path, "")) for path in sorted({e.file for e in written})}
        clauses = [clause for file in self._files.values() for clause in file.clauses]
        self._at = {line: clause for clause in clauses for line in clause.lines}
        self._bodies: dict[Clause | None, list[Clause]] = defaultdict(list)
        self._named: dict[str | None, list[Clause]] = defaultdict(list)
        for clause in clauses:
            self._bodies[clause.scope].append(clause)
            self._named[clause.function].append(clause)
        heads = (next((line.origin for line in listing.lines if line.origin), None) for listing in given)
        kernels = self._functions_at(filter(None, heads))
        self._outer = kernels | {scope for kernel in kernels for scope in kernel.scopes}
        self._nameless: set[Clause] = set()  # macros that the kernel calls under another name, as an argument's
        self._nameless = self._functions_at(written) - self._outer - _closure(kernels, self._called_in)
        self._running = _closure(kernels, self._called_in)
        self._macros_of = functools.cache(self._find_macros)
        self._calls = Counter(each for function in self._running for each in self._called_in(function))
        self._clauses = dict.fromkeys(filter(self._bears_on_kernel, clauses))
        self._mentions: dict[object, list[Clause]] = defaultdict(list)
        for clause in self._clauses:
            for name in clause.reads | clause.binds:
                self._mentions[clause.variable(name)].append(clause)

    def every_line(self, state: State) -> dict[Position, Followed]:
        """For each line that has a part in a state, what stands for it there."""
        present = _origins(state)
        lines = sorted(present.union(*(clause.lines for clause in self._clauses)))
        found = {line: self._follow(line, present) for line in lines}
        return {line: followed for line, followed in found.items() if followed.lines & present}

    def one_line(self, line: Position, state: State) -> Followed:
        """What stands for it in a state."""
        return self._follow(line, _origins(state))

    def _follow(self, line: Position, present: Collection[Position]) -> Followed:
        def shown(clauses: Iterable[Clause]) -> frozenset[Position]:
            return frozenset(each for clause in clauses for each in clause.lines if each in present)

        def with_macros(clause: Clause) -> list[Clause]:
            return [clause, *(each for macro in self._macros_of(clause) for each in self._bodies[macro])]

        itself = frozenset({line})
        if (clause := self._at.get(line)) is None or clause not in self._clauses:
            return Followed(itself)
        if macros := [each for each in self._macros_of(clause) if shown(self._bodies[each])]:
            names = " and ".join(sorted({str(each.function) for each in macros}))
            is_shared = any(self._calls[each] > 1 for each in self._macros_of(clause))
            how = f"with the body of {names}{', for all of its calls' * is_shared}"
            return Followed(itself | shown(with_macros(clause)), how)
        if line in present:
            return Followed(itself)
        if lines := shown([clause]):
            return Followed(itself | lines, "with the rest of its statement")
        heirs = _closure([clause], lambda each: () if shown(with_macros(each)) else self._heirs(each))
        if lines := shown(each for heir in heirs for each in with_macros(heir)):
            return Followed(itself | lines, f"through the lines {'inside it' if clause.inner else 'that use it'}")
        return Followed(itself)

    def _functions_at(self, lines: Iterable[Position]) -> set[Clause]:
        clauses = filter(None, map(self._at.get, lines))
        return {function for each in clauses if (function := each if each.function else each.scope)}

    def _bears_on_kernel(self, clause: Clause) -> bool:
        """Whether it is in the kernel or a macro, or gives a value to a variable that they can see."""
        if clause.function:
            return clause in self._running
        is_visible = clause.scope is None or clause.scope in self._outer
        return clause.scope in self._running or (is_visible and bool(clause.binds) and not clause.inner)

    def _callees(self, clause: Clause) -> set[Clause]:
        path, found = clause.lines[0].file, set[Clause]()
        for first, *rest in clause.calls:
            dotted = (*self._files[path].imports.get(first, (first,)), *rest)
            if dotted[0] == "tilelang":
                continue
            if named := self._named.get(dotted[-1]):
                found.update([each for each in named if each.lines[0].file == path and len(dotted) == 1] or named)
            elif first == "self" or not (rest or hasattr(builtins, first)):
                found |= self._nameless
        return found - self._outer

    def _called_in(self, function: Clause) -> list[Clause]:
        return [each for clause in self._bodies[function] for each in self._callees(clause)]

    def _find_macros(self, clause: Clause) -> set[Clause]:
        return _closure(self._callees(clause), self._called_in) if clause.scope in self._running else set()

    def _heirs(self, clause: Clause) -> list[Clause]:
        """Where the work of a clause went, if it has left no line."""
        if clause.inner:
            return [each for each in clause.inner if not each.function]
        if clause.returns:
            return [each for each in self._clauses if clause.scope in self._callees(each)]
        return [each for name in clause.binds for each in self._users(clause, name)]

    def _users(self, binder: Clause, name: str) -> list[Clause]:
        """Up to where the variable gets its next value. Two bindings in a row are the branches of an `if`."""
        users = []
        for clause in self._mentions[binder.variable(name)]:
            if clause.scope is binder.scope and clause.lines[0] <= binder.lines[0]:
                continue
            if name in clause.reads:
                users.append(clause)
            if name in clause.binds and users:
                break
        return users


def _origins(state: State) -> set[Position]:
    files = (each for listing in state for each in listing.origins.items())
    return {Position(path, line) for path, lines in files for line in set(lines) if line}


def _closure(start: Iterable[Clause], following: Callable[[Clause], Iterable[Clause]]) -> set[Clause]:
    found, pending = set[Clause](), list(start)
    while pending:
        if (clause := pending.pop()) not in found:
            found.add(clause)
            pending += following(clause)
    return found
