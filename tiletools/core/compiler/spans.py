"""Keeping the user's lines on the IR while TileLang builds and lowers it. Spans never affect generated code."""

from __future__ import annotations

import functools
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.line_directives import has_line_directives
from tiletools.core.compatibility.nodes import Expr, Module, Span, Stmt
from tiletools.core.compatibility.patches import once
from tiletools.core.compiler.passes import PassObserver, PassRun
from tiletools.core.compiler.span_tracking import TILE_LOWERING, Look, forerunners, spans_after_tile_lowering
from tiletools.core.ir.effects import buffers_used
from tiletools.core.ir.expressions import operands, operator_name
from tiletools.core.ir.statements import OPERATIONS, children, span_of
from tiletools.core.model.position import is_blamable

_DECLARATIONS = ("AllocBuffer", "DeclBuffer")
_SIGNAL = re.compile(r"arrive(?!.*expect)|commit")
_WAIT = re.compile(r"wait|sync|fence|expect")


class _Redirected(str):
    """The name of a file in TileLang's builder, with the line that new statements are to get in place of its own.

    The builder's file and line cannot be changed themselves: `T.device_assert` writes them into the kernel.
    """

    target: tuple[str, int] | None = None


class _BareName(str):
    """A file's name without its folder, which is all that an older release gives its builder."""

    path = ""


def _redirected(file: str, target: tuple[str, int] | None) -> _Redirected:
    redirected = _Redirected(file)
    redirected.target = target
    return redirected


def _meant(file: str, line: int) -> tuple[str, int] | None:
    """The user's line that a file and a line of the builder stand for."""
    return file.target if isinstance(file, _Redirected) else (getattr(file, "path", file), line)


def _is_action(expression: Expr) -> bool:
    """Whether an expression is a call such as `T.gemm`, which has no value."""
    return bool(operator_name(expression)) and expression.dtype in ("handle", "void", "")


@once
def keep_user_lines() -> None:
    """From now on, give each statement the user's line that wrote it, also before and after a macro.

    Statements from TileLang's macros get the line of the user's call. The macros that `T.gemm` and the like expand to
    during lowering have no such call. Their statements get no span, which makes `LowerTileOp` give them that of the
    operator. A macro's arguments, and the statement that uses its result, are its caller's; the expression that it
    returns has a span of its own.
    """
    ties.make_span.resolve()  # an older release gets its spans now, beneath these patches
    (span_field,) = (each for each in ties.expression_type_info.fields if each.name == "span")

    def caller(builder: Any) -> tuple[str, int] | None:
        return _meant(*builder.macro_fileline_stack[-1][:2]) if builder.macro_fileline_stack else None

    def redirect(builder: Any, target: tuple[str, int] | None) -> None:
        file = _redirected(builder.current_file, target)
        set_fileline(builder, file, builder.current_line, builder.current_macro_name)

    def set_line(builder: Any, file: str, line: int, name: str) -> None:
        if (path := sys._getframe(1).f_code.co_filename) != file == os.path.basename(path):
            file = _BareName(file)
            file.path = os.path.abspath(path)
        set_fileline(
            builder,
            file if is_blamable(getattr(file, "path", file)) else _redirected(file, caller(builder)),
            line,
            name,
        )

    def user_span(file: str, line: int) -> Span | None:
        meant = _meant(file, line)
        return make_span(*meant) if meant else None

    def bind_argument(builder: Any, name: str, value: Any) -> Any:
        if not isinstance(builder.current_file, _Redirected):
            redirect(builder, caller(builder))
        return macro_arg(builder, name, value)

    def expand(macro: Any, /, *args: Any, **kwargs: Any) -> Any:
        builder = ties.Builder.current()
        call = builder and _meant(builder.current_file, builder.current_line)
        result = call_macro(macro, *args, **kwargs)
        returned = _meant(builder.current_file, builder.current_line)
        if not returned or returned == call:
            return result
        if isinstance(result, ties.PrimExpr.resolve()) and _is_action(result):
            return result  # the statement that the caller makes of it is the macro's
        for each in result if isinstance(result, tuple) else (result,):
            if isinstance(each, ties.PrimExpr.resolve()) and each.span is None and operands(each):
                span_field.setter(each, make_span(*returned))
        redirect(builder, call)
        return result

    def innermost_frame(builder: Any) -> Any:
        """Where new statements land. TileLang misses that `T.ws` opens several frames, and loses their lines."""
        frame = current_frame(builder)
        while (inner := getattr(frame, "frames", None)) and hasattr(inner[-1], "stmts"):
            frame = inner[-1]
        return frame

    call_macro = ties.macro_call.patch(expand)
    macro_arg = ties.builder_macro_arg.patch(bind_argument)
    current_frame = ties.builder_statement_frame.patch(innermost_frame)
    set_fileline = ties.builder_set_fileline.patch(set_line)
    make_span = ties.make_span.patch(user_span)


@dataclass(eq=False)
class SpanNode:
    """A statement with its span and children read once: each look at the IR is a call into C++."""

    stmt: Stmt
    kind: str
    span: Span | None
    inner: list[SpanNode]
    complete: bool  # whether it and all inside it had a span when it was read

    @property
    def line(self) -> tuple[str, int] | None:
        return _line(self.span)

    @functools.cached_property
    def look(self) -> Look:
        return operator_name(self.stmt.value) if self.kind == "Evaluate" else "", buffers_used(self.stmt)

    def all(self) -> Iterator[SpanNode]:
        stack = [self]
        while stack:
            yield (node := stack.pop())
            stack += reversed(node.inner)

    def operations(self) -> list[SpanNode]:
        return [node for node in self.all() if node.kind in OPERATIONS]

    def stamp(self, span: Span | None) -> None:
        if span is not None:
            ties.set_stmt_span(self.stmt, span)
            self.span = span


class SpanKeeper(PassObserver):
    """Gives a span to each statement that a pass builds without one. It must come before observers that read spans."""

    def __init__(self) -> None:
        self._roots: list[SpanNode] = []
        self._known: dict[Stmt, SpanNode] = {}
        self._operation_spans: set[Span | None] = set()
        self._moved: list[SpanNode] = []  # new operations with a span that no operation had before
        self._tracks = not has_line_directives()
        self._expected: list[tuple[str, Span | None]] = []

    def before(self, module: Module, run: PassRun) -> None:
        if not self._roots:
            self.after(module, run)
        if self._tracks and run.name == TILE_LOWERING and not run.depth:
            self._expected = spans_after_tile_lowering(module)

    def after(self, module: Module, run: PassRun) -> None:
        if not run.depth:  # a nested pass may run on a piece of the kernel, which its caller stamps
            self.stamp(module)

    def stamp(self, module: Module) -> None:
        """Give spans to a module's new statements, from those of the module before it."""
        functions = [func for func in module.functions.values() if hasattr(func, "buffer_map")]
        old, self._roots = self._roots, [self.read(func.body) for func in functions]
        moved, self._moved = self._moved, []
        self._operation_spans.update(node.span for node in moved)
        if self._tracks and not all(root.complete for root in self._roots):
            self._track(old)
        for func, root in zip(functions, self._roots, strict=True):
            if moved and old:
                _Ancestry(old, root).correct(moved)
            if not root.complete:
                _Ancestry(old, root).match(root)
                _inherit(root, span_of(func))

    def _track(self, old: Sequence[SpanNode]) -> None:
        nodes = [node for root in self._roots for node in root.all() if node.kind != "SeqStmt"]
        expected, self._expected = self._expected, []
        if [node.kind for node in nodes] == [kind for kind, _ in expected]:
            pairs = [(node, span) for node, (_, span) in zip(nodes, expected, strict=True)]
        else:
            before, after = ([node for root in roots for node in root.operations()] for roots in (old, self._roots))
            found = forerunners([each.look for each in before], [each.look for each in after])
            pairs = [(after[new], before[former].span) for former, new in found]
        for node, span in pairs:
            node.stamp(node.span or span)

    def read(self, stmt: Stmt) -> SpanNode:
        """A statement's tree. What was read before, as after an earlier pass, is not read again."""
        node = self._known.get(stmt)
        if node is None:
            kind, inner = type(stmt).__name__, [self.read(child) for child in children(stmt)]
            span = None if kind == "SeqStmt" else span_of(stmt)
            complete = (span is not None or kind == "SeqStmt") and all(child.complete for child in inner)
            node = self._known[stmt] = SpanNode(stmt, kind, span, inner, complete)
            if kind in OPERATIONS and span is not None and span not in self._operation_spans:
                self._moved.append(node)
        return node


def _inherit(node: SpanNode, enclosing: Span | None) -> None:
    """Give the statements that are still without a span that of their parent."""
    if not node.complete and enclosing is not None:
        if node.kind != "SeqStmt" and node.span is None:
            node.stamp(enclosing)
        for child in node.inner:
            _inherit(child, enclosing if node.span is None else node.span)
        node.complete = True


class _Ancestry:
    """Finds where a new statement came from: the statement that it replaces, its contents or its neighbours."""

    def __init__(self, old: Sequence[SpanNode], new: SpanNode) -> None:
        self._old = [node for root in old for node in root.all() if node.span is not None]
        self._new = new

    @functools.cached_property
    def _named(self) -> dict[object, list[Span | None]]:
        """The spans of the old statements and buffers of each name."""
        found: dict[object, list[Span | None]] = defaultdict(list)
        for node in self._old:
            if node.kind == "SBlock":
                for buffer in node.stmt.alloc_buffers:
                    found[str(buffer.name)].append(span_of(buffer))
            for name in _names(node):
                found[name].append(node.span)
        return found

    @functools.cached_property
    def _vanished(self) -> list[tuple[SpanNode, frozenset[str]]]:
        """Operations on lines that no operation has any longer, with the buffers that each one uses."""
        kept = {node.line for node in self._new.operations()}
        return [
            (node, buffers_used(node.stmt)) for node in self._old if node.kind in OPERATIONS and node.line not in kept
        ]

    def match(self, node: SpanNode) -> None:
        """Stamp, innermost first, the statements whose origin can be told."""
        if node.complete:
            return
        for child in node.inner:
            self.match(child)
        if node.kind == "SeqStmt":
            _match_neighbours(node.inner)
        elif node.span is None:
            node.stamp(self._replaced(node) if node.kind in OPERATIONS else self._namesake(node))

    def correct(self, operations: Sequence[SpanNode]) -> None:
        """Some passes give all that they make of a loop the line of its header. Put back those of its body."""
        known = {node.line for node in self._old if node.kind in OPERATIONS}
        for node in operations:
            if node.line not in known:
                node.stamp(self._replaced(node))

    def _namesake(self, node: SpanNode) -> Span | None:
        choices = [self._named.get(name, []) for name in _names(node)]
        choices.append([operation.span for operation in node.operations()])
        return next((spans[0] for spans in choices if len(set(map(_line, spans))) == 1 and spans[0] is not None), None)

    def _replaced(self, node: SpanNode) -> Span | None:
        """The span of the vanished operation that has most buffers in common with a new one."""
        buffers = buffers_used(node.stmt) if self._vanished else frozenset()
        best = max(self._vanished, key=lambda old: (len(old[1] & buffers), -len(old[1])), default=None)
        if best is None or not best[1] & buffers:
            return None
        self._vanished.remove(best)
        self._vanished.append(best)  # of two that match equally, the other is next
        return best[0].span


def _match_neighbours(sequence: Sequence[SpanNode]) -> None:
    """A signal belongs to the statement before it, and a wait or a barrier to the one after it."""
    for pattern, order in ((_SIGNAL, sequence), (_WAIT, sequence[::-1])):
        neighbour = None
        for node in order:
            if node.span is not None:
                neighbour = neighbour if node.kind in _DECLARATIONS else node.span
            elif (calls := node.operations()) and all(pattern.search(operator_name(c.stmt.value)) for c in calls):
                _inherit(node, neighbour)


def _line(span: Span | None) -> tuple[str, int] | None:
    return None if span is None or span.source_name is None else (str(span.source_name.name), span.line)


def _names(node: SpanNode) -> tuple[object, ...]:
    """What stays the same when a pass rebuilds a declaration, a loop, a branch or an attribute; the surest first."""
    stmt = node.stmt
    if node.kind in _DECLARATIONS:
        return (str(stmt.buffer.name),)
    if node.kind == "Bind":  # a buffer that moves into the one shared allocation becomes a pointer
        return (str(stmt.var.name),)
    if node.kind == "For":
        return ("variable", hash(stmt.loop_var)), ("loop", str(stmt.loop_var.name))
    if node.kind == "AttrStmt":
        return (("attribute", str(stmt.attr_key)),)
    if node.kind in ("IfThenElse", "While"):
        return (("condition", ties.structural_hash(stmt.condition)),)
    return ()
