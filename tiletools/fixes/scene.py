"""What a kind of fix reads: the failure, and the user's files as they are written."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import libcst as cst

from tiletools.autodd import Patch, Program, dialect
from tiletools.core.model.failure import Failure
from tiletools.core.model.position import Position

Node = TypeVar("Node", bound=cst.CSTNode)


class Proposal(NamedTuple):
    """Those of a lower `rank` are tried first. Of a `group`, one that works is enough."""

    title: str
    patches: tuple[tuple[Program, Patch], ...]
    rank: float = 1
    group: str = ""
    changes_arguments: bool = False  # the script then makes other calls of PyTorch
    is_a_guess: bool = False  # at the values that are meant, so only the script's own checks can confirm it


@dataclass(frozen=True, eq=False)
class Scene:
    """`program` is the file that holds the kernel."""

    failure: Failure
    other: Position | None  # the second line of a finding
    programs: Mapping[str, Program]
    kernel_at: Position
    arguments: Mapping[str, str] = field(default_factory=dict)  # of the kernel's factory
    conversions: Sequence[str] = ()  # for each argument of a refused launch, the methods that would make it fit
    workarounds: Callable[[], Sequence[Mapping[str, Any]]] = tuple

    @property
    def program(self) -> Program:
        return self.programs[self.kernel_at.file]

    @property
    def language(self) -> str:
        """`T`."""
        return dialect.alias(self.program)

    @property
    def is_about_values(self) -> bool:
        """Whether the kernel's source is wrong, so that no other way to compile it can help."""
        return self.failure.blame == "author" or self.failure.pass_name == "frontend"

    @functools.cached_property
    def _definitions(self) -> list[cst.CSTNode]:
        """The top-level statements round the kernel and round the failure, and the macros that those call."""
        lines = [
            each.line for each in (self.kernel_at, self.failure.position) if each and each.file == self.kernel_at.file
        ]
        program = self.program
        found = [each for each in program.module.body if any(self._holds(each, line) for line in lines)]
        for each in found:
            called = {program.code(call.func) for call in program.find(cst.Call, each)}
            found += (
                macro
                for macro in program.module.body
                if isinstance(macro, cst.FunctionDef) and macro.name.value in called and macro not in found
                if any("macro" in program.code(decorator) for decorator in macro.decorators)
            )
        return list(found)

    def find(self, kind: type[Node]) -> list[Node]:
        """The nodes of a class in the kernel, its factory and its macros. The factory's other kernels are left out."""
        program = self.program
        others = [
            each
            for each in program.find(cst.FunctionDef)
            if dialect.is_kernel(program, each) and not self._holds(each, self.kernel_at.line)
        ]
        nodes = (each for definition in self._definitions for each in program.find(kind, definition))
        return [each for each in nodes if not any(program.contains(other, each) for other in others)]

    def calls(self, pattern: str) -> list[cst.Call]:
        """Those of TileLang's operators whose whole name matches."""
        return [each for each in self.find(cst.Call) if re.fullmatch(pattern, dialect.operator(self.program, each))]

    def statement_at(self, position: Position | None) -> cst.CSTNode | None:
        """The innermost one, if that is in the kernel's file."""
        if not position or position.file != self.kernel_at.file:
            return None
        return next((each for each in reversed(self.program.statements) if self._holds(each, position.line)), None)

    def outside_parallel(self, node: cst.CSTNode) -> cst.CSTNode:
        """The outermost `T.Parallel` round a node, or else the node. A wait or a tile operation cannot stand inside."""
        loops = (each for each in self.program.ancestors(node) if isinstance(each, cst.For))
        return [node, *(each for each in loops if dialect.operator(self.program, each.iter) == "Parallel")][-1]

    def allocation(self, name: str) -> cst.Call | None:
        """The call that allocates a buffer."""
        return next((each for each in self.calls("alloc_.*") if self.name_of(each) == name), None)

    def name_of(self, call: cst.Call) -> str:
        """What a call's result is assigned to."""
        owner = self.program.parent(call)
        return self.program.code(owner.targets[0].target) if isinstance(owner, cst.Assign) else ""

    @functools.cached_property
    def suspects(self) -> list[str]:
        """The names in the failure's message and on its line."""
        statement = self.statement_at(self.failure.position)
        line = self.program.code(statement).partition(":\n")[0] if statement else ""
        return list(dict.fromkeys(re.findall(r"[^\W\d]\w*", f"{' '.join(sorted(self.failure.user_names))} {line}")))

    @functools.cached_property
    def totals(self) -> set[str]:
        """The buffers that a GEMM adds into."""
        given = (self.argument(each, "C", 2) for each in self.calls(".*gemm"))
        return {self.program.code(dialect.base(each.value)) for each in given if each}

    @functools.cached_property
    def text(self) -> str:
        """The simple statements, each on its own line."""
        return "\n".join(map(self.program.code, self.find(cst.SimpleStatementLine)))

    def argument(self, call: cst.Call, keyword: str, position: int | None = None) -> cst.Arg | None:
        """One that is given by its name or by its place."""
        placed = dialect.positional(call)[position:][:1] if position is not None else []
        return next(
            (each for each in call.args if each.keyword and each.keyword.value == keyword), next(iter(placed), None)
        )

    def setting(self, call: cst.Call, keyword: str, value: str, position: int | None = None) -> Patch:
        """The patch that gives a call this argument."""
        program = self.program
        if known := self.argument(call, keyword, position):
            return program.replace(known.value, value)
        last = call.args[-1].value if call.args else None
        end = program.span(last.rpar[-1] if last.rpar else last)[1] if last else program.span(call)[1] - 1
        return Patch(end, end, f"{', ' * bool(last)}{keyword}={value}")

    def indent(self, statement: cst.CSTNode) -> str:
        start = self.program.span(statement)[0]
        return self.program.text[self.program.line_span(self.program.line_of(start))[0] : start]

    def before(self, statement: cst.CSTNode, *lines: str) -> Patch:
        """The patch that puts lines before a statement."""
        start = self.program.span(statement)[0]
        return Patch(start, start, "".join(f"{line}\n{self.indent(statement)}" for line in lines))

    def after(self, statement: cst.CSTNode, line: str) -> Patch:
        """The patch that puts a line after a statement."""
        end = self.program.line_span(self.program.line_of(self.program.span(statement)[1]))[1]
        return Patch(end, end, f"\n{self.indent(statement)}{line}")

    def proposal(
        self, title: str, patches: Iterable[Patch], rank: float, group: str = "", *, is_a_guess: bool = False
    ) -> Proposal:
        """One that changes the kernel's file."""
        return Proposal(title, tuple((self.program, each) for each in patches), rank, group, is_a_guess=is_a_guess)

    def _holds(self, node: cst.CSTNode, line: int) -> bool:
        first, last = map(self.program.line_of, self.program.span(node))
        return first <= line <= last
