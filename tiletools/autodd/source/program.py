"""A canonical program, parsed by libcst, with the graph of who defines and who uses each name."""

from __future__ import annotations

import ast
import bisect
import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import libcst as cst
from libcst.metadata import Assignment, MetadataWrapper, PositionProvider, ScopeProvider

from tiletools.autodd.source import freeze
from tiletools.autodd.source.canonical import unbound_names
from tiletools.autodd.source.observe import Observation
from tiletools.core.model.syntax import parse_python

if TYPE_CHECKING:
    import networkx as nx

Node = TypeVar("Node", bound=cst.CSTNode)


class Patch(NamedTuple):
    """Replaces the characters from `start` up to `end`."""

    start: int
    end: int
    text: str


Edit = tuple[Patch, ...]  # patches that only make sense together


@dataclass(eq=False)
class Variable:
    """One name of one scope."""

    name: str
    bindings: list[cst.CSTNode] = field(default_factory=list)  # names, parameters, definitions and imports
    uses: list[cst.CSTNode] = field(default_factory=list)


def _parents(module: cst.Module) -> dict[cst.CSTNode, cst.CSTNode]:
    """Each node's parent, but for whitespace. libcst's provider takes ten times as long, as it copies the tree."""
    parents: dict[cst.CSTNode, cst.CSTNode] = {}
    nodes: list[cst.CSTNode] = [module]
    for node in nodes:
        for name in _field_names(type(node)):
            value = getattr(node, name)
            for child in value if isinstance(value, list | tuple) else (value,):
                if cst.CSTNode in type(child).__mro__:
                    parents[child] = node
                    nodes.append(child)
    return parents


@functools.cache
def _field_names(kind: Any) -> list[str]:
    return [each.name for each in fields(kind) if "whitespace" not in each.name]


class Program:
    """What rewrites read. `line` is where it fails, if that is known."""

    def __init__(self, text: str, line: int | None = None, observation: Observation | None = None) -> None:
        self.text, self.line, self.observation = text, line, observation
        self._wrapper = MetadataWrapper(cst.parse_module(text), unsafe_skip_copy=True)
        self.module = self._wrapper.module
        self._ranges = self._wrapper.resolve(PositionProvider)
        self._parents = _parents(self.module)
        self._line_starts = [0, *itertools.accumulate(len(line) + 1 for line in text.split("\n"))]
        self._spans: dict[cst.CSTNode, tuple[int, int]] = {}
        self._found: dict[object, list[cst.CSTNode]] = {}

    def find(self, kind: type[Node], within: cst.CSTNode | None = None) -> list[Node]:
        """The nodes of a class, in source order and outermost first."""
        if kind not in self._found:
            nodes = [node for node in self._parents if kind in type(node).__mro__]
            self._found[kind] = sorted(nodes, key=lambda node: (self.span(node)[0], -self.span(node)[1]))
        found = self._found[kind]
        if within is not None:
            start, end = self.span(within)
            first, last = (bisect.bisect_left(found, at, key=lambda node: self.span(node)[0]) for at in (start, end))
            found = [node for node in found[first:last] if self.span(node)[1] <= end]
        return found  # type: ignore[return-value]

    def span(self, node: cst.CSTNode) -> tuple[int, int]:
        """Where a node's text starts and ends: with its decorators, and without its brackets."""
        if node not in self._spans:
            self._spans[node] = self._measure(node)
        return self._spans[node]

    def _measure(self, node: cst.CSTNode) -> tuple[int, int]:
        start, end = self._ranges[(getattr(node, "decorators", None) or [node])[0]].start, self._ranges[node].end
        if isinstance(node, cst.Param):  # libcst's range has the name alone
            last = node.default or node.annotation or node
            end = self._ranges[(getattr(last, "rpar", None) or [last])[-1]].end
        return self._line_starts[start.line - 1] + start.column, self._line_starts[end.line - 1] + end.column

    def code(self, node: cst.CSTNode) -> str:
        """A node's text."""
        return self.text[slice(*self.span(node))]

    def line_of(self, offset: int) -> int:
        """The number of the line that holds a character."""
        return bisect.bisect_right(self._line_starts, offset)

    def line_span(self, number: int) -> tuple[int, int]:
        """Where a line starts and ends."""
        return self._line_starts[number - 1], self._line_starts[number] - 1

    def contains(self, outer: cst.CSTNode, inner: cst.CSTNode) -> bool:
        """Whether a node is another, or lies inside it."""
        (start, end), (inner_start, inner_end) = self.span(outer), self.span(inner)
        return start <= inner_start and inner_end <= end

    def parent(self, node: cst.CSTNode) -> cst.CSTNode:
        """The node directly around a node; the module is its own."""
        return self._parents.get(node, self.module)

    def ancestors(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        """The nodes around a node, innermost first."""
        while node is not self.module:
            yield (node := self.parent(node))

    def statement(self, node: cst.CSTNode) -> cst.CSTNode:
        """The innermost statement that is, or holds, a node. An `elif` belongs to its `if`."""
        chain = itertools.chain([node], self.ancestors(node))
        return next(each for each in chain if type(self.parent(each)) in (cst.IndentedBlock, cst.Module))

    @functools.cached_property
    def statements(self) -> list[cst.BaseStatement]:
        """All statements, in source order."""
        return [node for node in self.find(cst.BaseStatement) if self.statement(node) is node]  # type: ignore[type-abstract]

    @functools.cached_property
    def variables(self) -> list[Variable]:
        """The variables that the program binds, in source order."""
        found: list[Variable] = []
        for scope in dict.fromkeys(filter(None, self._wrapper.resolve(ScopeProvider).values())):
            named: dict[str, Variable] = {}
            for assignment in scope.assignments:
                if isinstance(assignment, Assignment):
                    name = assignment.name.partition(".")[0]
                    named.setdefault(name, Variable(name)).bindings.append(assignment.node)
            for variable in named.values():
                # libcst links a use only to earlier bindings, and a loop also reads later ones.
                assignments = [each for each in scope.assignments if each.name.partition(".")[0] == variable.name]
                uses = {access.node for each in assignments for access in each.references}
                variable.uses = sorted((use for use in uses if use in self._parents), key=self.span)
                variable.bindings = sorted(set(variable.bindings), key=self.span)
            found += named.values()
        return sorted(found, key=lambda variable: (self.span(variable.bindings[0]), variable.name))

    @functools.cached_property
    def _variable_of(self) -> dict[cst.CSTNode, Variable]:
        return {node: variable for variable in self.variables for node in (*variable.bindings, *variable.uses)}

    def variable(self, node: cst.CSTNode) -> Variable | None:
        """The variable that a node binds or uses."""
        return self._variable_of.get(node)

    def uses(self, binding: cst.CSTNode, within: cst.CSTNode) -> list[cst.CSTNode]:
        """The uses, inside a node, of the variable that another node binds."""
        variable = self.variable(binding)
        return [use for use in variable.uses if self.contains(within, use)] if variable else []

    @functools.cached_property
    def graph(self) -> nx.DiGraph:
        """Edges lead from a statement to each variable that it binds, and on to each statement that uses it."""
        import networkx as nx  # it loads while a job runs

        graph = nx.DiGraph()
        graph.add_nodes_from(self.statements)
        for variable in self.variables:
            graph.add_node(variable)
            bindings = (node for node in variable.bindings if not isinstance(node, cst.Param))
            graph.add_edges_from((self.statement(node), variable) for node in bindings)
            graph.add_edges_from((variable, self.statement(node)) for node in variable.uses)
        return graph

    def dependents(self, variable: Variable) -> set[cst.CSTNode]:
        """The statements that use a variable, or anything that is made from it."""
        import networkx as nx

        return {each for each in nx.descendants(self.graph, variable) if not isinstance(each, Variable)}

    @functools.cached_property
    def unbound(self) -> set[str]:
        """The global names that it reads and never binds."""
        return unbound_names(self.text)

    @functools.cached_property
    def frozen(self) -> list[tuple[int, int]]:
        """The spans that no patch may touch: frozen statements, and the headers of the blocks round them."""
        if not freeze.has_markers(self.text):
            return []
        tree = parse_python(self.text)
        statements = freeze.frozen_statements(self.text, tree)
        lines = [(freeze.first_line(each), each.end_lineno or each.lineno) for each in statements]
        for node in ast.walk(tree):
            if isinstance(node, ast.stmt) and not isinstance(node, ast.FunctionDef | ast.ClassDef):
                lines += [(node.lineno, node.lineno) for each in statements if each in ast.walk(node)]
        return [(self.line_span(first)[0], self.line_span(last)[1]) for first, last in lines]

    def replace(self, node: cst.CSTNode, text: str) -> Patch:
        """A patch that writes this text in a node's place."""
        return Patch(*self.span(node), text)

    def delete(self, node: cst.CSTNode) -> Patch:
        """A patch that deletes a statement, a decorator, or an item of a list with its comma."""
        start, end = self.span(node)
        if isinstance(node, cst.BaseStatement):
            return Patch(start, end, "pass")
        comma = getattr(node, "comma", None)
        if isinstance(comma, cst.Comma):
            return Patch(self._outer_span(node)[0], self.span(comma)[1], "")
        return Patch(*self._outer_span(node), "")

    def _outer_span(self, node: cst.CSTNode) -> tuple[int, int]:
        """A list item's span with the brackets of its value."""
        value = getattr(node, "value", node)
        spans = [self.span(each) for each in (node, *getattr(value, "lpar", ()), *getattr(value, "rpar", ()))]
        return min(start for start, _ in spans), max(end for _, end in spans)

    def hoist(self, outer: cst.CSTNode, inner: cst.CSTNode) -> Edit:
        """An edit that puts a part of an expression in place of the whole. Edits of the part still apply."""
        (start, end), (inner_start, inner_end) = self.span(outer), self.span(inner)
        return Patch(start, inner_start, "("), Patch(inner_end, end, ")")

    def rehead(self, statement: cst.CSTNode, header: str) -> Patch:
        """A patch that replaces the first line of a compound statement."""
        start = self.span(statement)[0]
        return Patch(start, self.line_span(self.line_of(start))[1], header)
