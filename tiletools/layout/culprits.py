"""Finds the statements behind a layout failure by leaving the others out and running the passes again.

The compiler's messages name few buffers and no lines, and its reasoning is not visible. But the passes are quick.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.nodes import Buffer, Module, Stmt
from tiletools.core.compiler.diagnose import diagnose
from tiletools.core.compiler.lines.kernel_parts import Parts
from tiletools.core.compiler.lines.line_search import fewest_that_fail
from tiletools.core.ir.effects import WRITE, uses_within
from tiletools.core.ir.expressions import operator_name
from tiletools.core.ir.statements import OPERATIONS, position_of, walk
from tiletools.core.model.failure import Failure, Stage
from tiletools.core.model.kernel import Kernel
from tiletools.core.model.position import Position
from tiletools.core.model.syntax import read_tree
from tiletools.layout.agreement import agree
from tiletools.layout.arrays import LayoutArrays, evaluate_layout
from tiletools.layout.given_layouts import with_layouts
from tiletools.layout.inferred import allocations, has_layout_scope, layout_map, parallel_nest
from tiletools.layout.snapshots import INFERENCE, TILE_LOWERING

_PASSES = (INFERENCE, "ReducerPlanAndMaterialize", TILE_LOWERING)


@dataclass(frozen=True, eq=False)
class LayoutOperation:
    """A tile operator, a parallel loop or a lone statement that uses fragments or shared buffers."""

    node: Stmt
    position: Position | None
    buffers: tuple[Buffer, ...]

    @property
    def name(self) -> str:
        if parallel_nest(self.node):
            return "T.Parallel"
        called = operator_name(getattr(self.node, "value", None))
        return f"T.{called}" if called and type(self.node).__name__ == "Evaluate" else "a statement"

    @property
    def is_loop(self) -> bool:
        """Whether the compiler makes a parallel loop of it."""
        return not any(word in self.name for word in ("gemm", "reduce", "cumsum", "scan"))

    def uses(self, buffer: Buffer) -> bool:
        return any(each.data.same_as(buffer.data) for each in self.buffers)

    def writes(self, buffer: Buffer) -> bool:
        return any(use.effect & WRITE and use.data.same_as(buffer.data) for use in uses_within(self.node))


class InferenceTrials:
    """Runs layout inference on parts of a kernel. `module` is the kernel just before that pass."""

    def __init__(self, kernel: Kernel, module: Module, failure: Failure) -> None:
        self._kernel, self._module, self.failure = kernel, module, failure
        self._parts = {name: Parts(func) for name, func in module.functions.items()}
        self.operations = find_operations(module)
        self.allocations = list(allocations(module))

    def culprits(self) -> list[LayoutOperation]:
        """A few operations that, by themselves, fail as the whole kernel does."""
        if self.failure.pass_name not in _PASSES or not self._fails(self.operations):
            return [each for each in self.operations if each.position == self.failure.position]
        places = list(dict.fromkeys(each.position or each for each in self.operations))  # a pipeline makes copies

        def at(kept: list[int]) -> list[LayoutOperation]:
            return [each for each in self.operations if places.index(each.position or each) in kept]

        return at(fewest_that_fail(len(places), lambda kept: self._fails(at(kept))))

    def annotates(self, buffer: Buffer, arrays: LayoutArrays | None = None) -> bool:
        """Whether the user's `T.annotate_layout` gives a buffer this layout, or any."""
        return _gives(self._module, buffer, arrays)

    def giving(
        self, operations: Sequence[LayoutOperation], buffer: Buffer, arrays: LayoutArrays
    ) -> list[LayoutOperation]:
        """A few of the operations, which by themselves give a buffer this layout. It is empty if none are found."""

        def gives(kept: Sequence[LayoutOperation]) -> bool:
            inferred = self._run(kept, _PASSES[:1], ignoring=buffer)
            return not isinstance(inferred, Failure) and _gives(inferred, buffer, arrays)

        users = [each for each in operations if each.uses(buffer)]
        apart = [each for each in operations if each not in users]
        trials = [*([user] for user in users), *([*apart, user] for user in users if apart), list(operations)]
        return next((kept for kept in trials if gives(kept)), [])

    def _fails(self, kept: Sequence[LayoutOperation]) -> bool:
        outcome = self._run(kept, _PASSES[: _PASSES.index(str(self.failure.pass_name)) + 1])
        return isinstance(outcome, Failure) and outcome.message == self.failure.message

    def _run(self, kept: Sequence[LayoutOperation], passes: Sequence[str], ignoring: Buffer | None = None) -> Any:
        """The module after the passes, or their failure. The annotation of the buffer `ignoring` is left out."""
        dropped = {each.node for each in self.operations if each not in kept}
        functions = {name: parts.without(dropped) for name, parts in self._parts.items()}
        module = ties.IRModule(functions, attrs=self._module.attrs)
        module = module if ignoring is None else with_layouts(module, {ignoring.data: None})
        context = ties.PassContext(opt_level=3, config=dict(self._kernel.pass_configs))
        steps = [getattr(ties.transforms, name)() for name in passes]
        try:
            with context, ties.Target(dict(self._kernel.target)):
                for step in steps:
                    module = step(module)
        except Exception as error:
            return diagnose(error, Stage.LOWER)
        return module


def _gives(module: Module, buffer: Buffer, arrays: LayoutArrays | None) -> bool:
    layouts = (layout for key, layout in layout_map(module).items() if buffer.data.same_as(getattr(key, "data", key)))
    return any(arrays is None or agree(evaluate_layout(layout), arrays) for layout in layouts)


def annotation_of(buffer: Buffer) -> Position | None:
    """The line of the `T.annotate_layout` that names a buffer, which leaves no trace in the IR; else the buffer's."""
    position = position_of(buffer)
    if position is None:
        return None
    calls = (node for node in ast.walk(read_tree(position.file)) if isinstance(node, ast.Call))
    annotations = (call for call in calls if ast.unparse(call.func).endswith("annotate_layout"))
    keys = (key for call in annotations for node in ast.walk(call) if isinstance(node, ast.Dict) for key in node.keys)
    lines = [key.lineno for key in keys if isinstance(key, ast.Name) and key.id == buffer.name]
    return Position(position.file, min((line for line in lines if line > position.line), default=position.line))


def find_operations(module: Module) -> list[LayoutOperation]:
    operations = []
    for statement in walk(module):
        node = statement.node
        whole = type(node).__name__ in OPERATIONS or parallel_nest(node)
        if whole and not any(map(parallel_nest, statement.parents)):
            used = (use.buffer for use in uses_within(node) if use.buffer)
            buffers = tuple(dict.fromkeys(filter(has_layout_scope, used)))
            operations += [LayoutOperation(node, statement.position, buffers)] * bool(buffers)
    return operations
