"""Turns the IR into closures, by three tables that the modules of operations fill."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from tiletools.core.compatibility.nodes import Buffer, Expr, Node, Stmt, Var
from tiletools.core.ir.expressions import operator_name
from tiletools.core.ir.statements import holds_the_rest, position_of
from tiletools.core.model.position import Position
from tiletools.core.simulator.metering import OverBudget
from tiletools.core.simulator.number_types import Array, NotModelled, NumberType, number_type
from tiletools.core.simulator.source_level.engine import CodeSite
from tiletools.core.simulator.source_level.frame import Frame
from tiletools.core.simulator.source_level.lanewise import Lanewise

Compute = Callable[[Frame], Any]  # gives a `Lanewise`, a `Pointer`, or nothing
Step = Callable[[Frame], "Array | None"]  # gives the lanes that leave a loop, if there are any
Rule = TypeVar("Rule", bound=Callable[..., Any])

# What a stretch of code may do, beside reading and writing
WAITS, ESCAPES, PER_THREAD, ORDERED, CALLS = "waits", "escapes", "per thread", "ordered", "calls"

_STATEMENTS: dict[str, Callable[[Translator, Any], Step]] = {}
_EXPRESSIONS: dict[str, Callable[[Translator, Any], Compute]] = {}
_INTRINSICS: dict[str, Callable[[Translator, Any], Compute]] = {}


def _row_of(table: dict[str, Any]) -> Callable[..., Callable[[Rule], Rule]]:
    def rows(*names: str) -> Callable[[Rule], Rule]:
        def add(rule: Rule) -> Rule:
            table.update(dict.fromkeys(names, rule))
            return rule

        return add

    return rows


statement, expression = _row_of(_STATEMENTS), _row_of(_EXPRESSIONS)  # by the node's class
intrinsic = _row_of(_INTRINSICS)  # by the operator's last word, or the name of an external function


class Touch(NamedTuple):
    """A use of memory."""

    slot: int  # of its pointer
    buffer: Buffer | None
    indices: Sequence[Expr] | None  # if it is one element
    writes: bool
    is_atomic: bool = False


@dataclass
class CodeUsage:
    """What a stretch of code uses."""

    slots: set[int] = field(default_factory=set)  # variables, and the pointers of the memory that it reads
    touches: list[Touch] = field(default_factory=list)
    traits: set[str] = field(default_factory=set)


class Translator:
    """Translates one `PrimFunc`. `wrap` may add to each statement."""

    def __init__(self, wrap: Callable[[Translator, Stmt, Step, CodeUsage], Step]) -> None:
        self.sites: list[CodeSite] = []
        self.site = self.new_site(None)
        self.usage = CodeUsage()
        self.slots: dict[object, int] = {}
        self.bound: set[int] = set()
        self.definitions: dict[int, Expr] = {}  # of the variables that a `Bind` gives
        self.buffers: dict[str, Buffer] = {}  # by name
        self.shapes: dict[int, list[int]] = {}  # by slot, where they are not the declared ones
        self.loops: list[Any] = []  # those round the statement
        self.parents: list[Position | None] = []  # the lines of the statements round it
        self.facts: dict[Hashable, Any] = {}  # what one operation tells another, such as an annotation
        self.kinds: set[NumberType] = set()  # those that it computes in
        self.flows: dict[int, set[int]] = defaultdict(set)  # for each slot, those that it is computed from
        self.steering: set[int] = set()  # the slots that decide an address or a branch
        self.is_whole = True  # all that it has met is modelled
        self._wrap = wrap

    def new_site(self, position: Position | None, *, is_atomic: bool = False) -> CodeSite:
        """A site with the next index."""
        self.sites.append(CodeSite(len(self.sites), position, is_atomic))
        return self.sites[-1]

    def slot(self, key: object = None) -> int:
        """Where a frame keeps a variable; with no key, a new place."""
        return self.slots.setdefault(object() if key is None else key, len(self.slots))

    def bind(self, variable: Var) -> int:
        """The slot of a variable that gets its value here."""
        self.bound.add(slot := self.slot(variable))
        return slot

    @contextlib.contextmanager
    def watching(self) -> Iterator[CodeUsage]:
        """Yield what is used by the code that is translated inside the block."""
        outer, self.usage = self.usage, CodeUsage()
        try:
            yield self.usage
        finally:
            outer.slots |= self.usage.slots
            outer.touches += self.usage.touches
            outer.traits |= self.usage.traits
            self.usage = outer

    def value(self, node: Node) -> Compute:
        """The closure of an expression. What is not modelled fails only if it is reached."""
        kind = type(node).__name__
        try:
            if kind != "Call":
                return _rule(_EXPRESSIONS, kind, f"the expression {kind}")(self, node)
            if (name := operator_name(node)) in ("call_extern", "call_pure_extern"):
                name = f"extern {node.args[0].value}"
                return _rule(_INTRINSICS, name, f"the C function {node.args[0].value}")(self, node)
            return _rule(_INTRINSICS, name, f"T.{name}")(self, node)
        except NotModelled as error:
            self.is_whole = False
            return _refusing(error)

    def steer(self, node: Node, what: str) -> Callable[[Frame], Lanewise]:
        """The closure of an expression that decides `what`: an address or a branch."""
        with self.watching() as usage:
            compute, site = self.value(node), self.site
        self.steering |= usage.slots
        return (lambda frame: frame.steered_by(compute(frame), site, what)) if usage.slots else compute

    def number(self, node: Node, what: str) -> Callable[[Frame], int]:
        """The closure of an integer that is the same in all lanes."""
        if (known := constant(node)) is not None:
            return lambda frame: known
        compute = self.steer(node, what)
        return lambda frame: frame.number(compute(frame), what)

    def step(self, node: Stmt) -> Step:
        """The closure of a statement."""
        is_sequence = type(node).__name__ == "SeqStmt" or holds_the_rest(node)
        return _STATEMENTS["SeqStmt"](self, node) if is_sequence else self.single_step(node)

    def single_step(self, node: Stmt) -> Step:
        """That of one statement of a sequence."""
        kind, outer = type(node).__name__, self.site
        self.site = site = self.new_site(position_of(node) or outer.position)
        self.parents.append(site.position)
        with self.watching() as usage:
            try:
                run = _rule(_STATEMENTS, kind, f"the statement {kind}")(self, node)
            except NotModelled as error:
                run, self.is_whole = _refusing(error), False
        self.parents.pop()
        if kind in ("BufferStore", "Evaluate", "Bind"):
            for target in [self.slot(node.var)] if kind == "Bind" else (e.slot for e in usage.touches if e.writes):
                self.flows[target] |= usage.slots
        run, self.site = self._wrap(self, node, run, usage), outer

        def counted(frame: Frame) -> Array | None:
            engine = frame.engine
            engine.site = site
            engine.overhead += 2000
            if engine.work + engine.overhead > engine.limit:
                raise OverBudget
            return run(frame)

        return counted


def _rule(table: dict[str, Rule], key: str, what: str) -> Rule:
    if key not in table:
        raise NotModelled(f"{what} is not modelled at the source level")
    return table[key]


def _refusing(error: NotModelled) -> Callable[[Frame], Any]:
    def refuse(frame: Frame) -> None:
        raise NotModelled(*error.args)

    return refuse


def constant(node: Any) -> int | None:
    """The value of a written integer."""
    return int(node.value) if type(node).__name__ == "IntImm" else int(node) if isinstance(node, int) else None


def required(node: Any, what: str) -> int:
    """The value of an integer that must be a written one."""
    if (value := constant(node)) is None:
        raise NotModelled(f"{what} is not a constant")
    return value


def type_of(node: Any) -> NumberType:
    """That of an expression's or a buffer's elements."""
    return number_type(str(node.dtype))


def annotations_of(call: Node) -> dict[str, Any]:
    """A call's annotations."""
    return {str(key): value for key, value in (getattr(call, "annotations", None) or {}).items()}


def do_nothing(frame: Frame) -> None:
    """The closure of a hint."""
