"""Runs a script in a dry run, and takes the structure tree of its first kernel after each pass."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from tiletools.core.compatibility.nodes import Module
from tiletools.core.compiler.lowering import lower
from tiletools.core.compiler.passes import PassObserver, PassRun
from tiletools.core.compiler.spans import SpanKeeper
from tiletools.core.compiler.structure_tree import TreePrinter
from tiletools.core.console import terminal
from tiletools.core.cuda.source_map import MappedText
from tiletools.core.model.kernel import Kernel
from tiletools.core.model.need import Need
from tiletools.core.model.request import Request, Run
from tiletools.core.run import run_script
from tiletools.core.workers.fork_server import send_event


@dataclass(frozen=True)
class TreeStep:
    """One pass that no other pass has run. `after` is None if it never ended."""

    name: str
    before: MappedText
    after: MappedText | None = None
    seconds: float = 0.0


class _TreeTaker(PassObserver):
    """Sends each pass when it begins and again when it has ended, so that a crash loses nothing."""

    def __init__(self) -> None:
        self._printer = TreePrinter()
        self._trees: dict[tuple[Any, ...], MappedText] = {}  # while we hold a function, no pass changes it in place

    def before(self, module: Module, run: PassRun) -> None:
        if not run.depth:
            self._step = TreeStep(run.name, self._tree(module))
            send_event(self._step)
            self._started = time.perf_counter()

    def after(self, module: Module, run: PassRun) -> None:
        if not run.depth:
            seconds = round(time.perf_counter() - self._started, 6)
            send_event(replace(self._step, after=self._tree(module), seconds=seconds))

    def _tree(self, module: Module) -> MappedText:
        if (key := tuple(module.functions.values())) not in self._trees:
            self._trees[key] = self._printer.print(module)
        return self._trees[key]


def capture_trees(request: Request, tell: Callable[[str], None]) -> tuple[Run[MappedText | None], list[TreeStep]]:
    """The run, whose first kernel has its generated code as its value, and that kernel's passes."""
    steps: list[TreeStep] = []

    def collect(event: object) -> None:
        if isinstance(event, Need):  # the script starts over on another arch
            steps.clear()
        elif isinstance(event, TreeStep) and event.after is None:
            steps.append(event)
            tell(f"running {event.name}")
        elif isinstance(event, TreeStep):
            steps[-1] = event

    run = run_script(request, _visit, on_event=collect, on_output=terminal.echo)
    run.require_kernels()
    return run, steps


def _visit(kernel: Kernel) -> MappedText | None:
    return None if kernel.index else lower(kernel, [SpanKeeper(), _TreeTaker()]).cuda
