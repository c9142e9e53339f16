"""Keeps a small launch's inputs, so that its kernel's Python text can run on them if a check fails."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch

from tiletools.core.ir.statements import parameter_names
from tiletools.core.model.kernel import Definition, Kernel
from tiletools.core.model.position import Position
from tiletools.core.model.syntax import parse_python
from tiletools.core.simulator.python_text import NoOpinion, interpret_definition

KEPT_INPUTS = 1 << 24  # bytes
_SECONDS = 20.0


def second_opinion(
    kernel: Kernel,
    definition: Definition | None,
    values: Sequence[Any],
    written: Collection[int],
    symbols: Mapping[str, int],
) -> Callable[[str], torch.Tensor | None]:
    """Call this before the launch. The result gives a tensor by its name, or None if the interpreter cannot tell."""
    if definition is None or sum(each.nbytes for each in values if isinstance(each, torch.Tensor)) > KEPT_INPUTS:
        return lambda name: None
    names = parameter_names(kernel.func)
    kept = [each.detach().clone() if isinstance(each, torch.Tensor) else each for each in values]

    def output(name: str) -> torch.Tensor | None:
        arguments, changed = dict(zip(names, kept, strict=True)), [names[at] for at in written]
        try:
            options: dict[str, Any] = {"guarded": kernel.is_guarded, "seconds": _SECONDS}
            return interpret_definition(definition, arguments, changed, symbols, **options).get(name)
        except NoOpinion:
            return None

    return output


def lost_assignment(definition: Definition | None) -> Position | None:
    """The first line that binds a name anew in a branch or a loop, for a later line to read.

    The frontend runs each block once, whatever its condition, so that is where it parts from Python.
    """
    if definition is None:
        return None
    function = inspect.unwrap(definition.function)
    lines, first = inspect.getsourcelines(function)
    tree = parse_python("if 1:\n" * lines[0][0].isspace() + "".join(lines))
    assignments = [each for each in ast.walk(tree) if isinstance(each, ast.Assign | ast.AugAssign)]
    variables = {
        ast.unparse(e.targets[0]) for e in assignments if isinstance(e, ast.Assign) and "alloc_" in ast.unparse(e.value)
    }
    names = [each for each in ast.walk(tree) if isinstance(each, ast.Name) and each.id not in variables]
    lost = []
    for block in (each for each in ast.walk(tree) if isinstance(each, ast.If | ast.For | ast.While)):
        start, end = block.body[0].lineno, block.end_lineno or block.lineno
        before = {e.id for e in names if isinstance(e.ctx, ast.Store) and e.lineno < block.lineno}
        after = {e.id for e in names if isinstance(e.ctx, ast.Load) and e.lineno > end}
        targets = (e.target if isinstance(e, ast.AugAssign) else e.targets[0] for e in assignments)
        lost += [e.lineno for e in targets if getattr(e, "id", None) in before & after and start <= e.lineno <= end]
    return Position(function.__code__.co_filename, first + min(lost) - 1 - lines[0][0].isspace()) if lost else None
