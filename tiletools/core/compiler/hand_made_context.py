"""Observers for the passes of a `PassContext` that a script has made itself, outside TileLang's compilations."""

from __future__ import annotations

import collections
import sys
from collections.abc import Callable, Sequence
from typing import Any

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.nodes import Module
from tiletools.core.compiler.passes import PassObserver, PassRun


def instrument_for(make_observers: Callable[[], Sequence[PassObserver]]) -> Any:
    """A `PassInstrument` that makes one compilation of each context that it is in.

    It leaves out the passes of a compilation of TileLang's inside that context, which has its own observers.
    """

    @ties.pass_instrument
    class ByHand:
        def enter_pass_ctx(self) -> None:
            self.observers = make_observers()
            self.running: list[PassRun] = []
            self.counts: collections.Counter[tuple[str, int]] = collections.Counter()

        def run_before_pass(self, module: Module, info: Any) -> None:
            if ties.current_compile_pass_instrumentation():
                return
            key = name, depth = _short_name(info), len(self.running)
            self.running.append(run := PassRun(name, self.counts.total(), depth, self.counts[key]))
            self.counts[key] += 1
            for observer in self.observers:
                observer.before(module, run)

        def run_after_pass(self, module: Module, info: Any) -> None:
            while self.running and not ties.current_compile_pass_instrumentation():
                if (run := self.running.pop()).name == _short_name(info):  # one whose error was caught never ends
                    for observer in self.observers:
                        observer.after(module, run)
                    return

        def exit_pass_ctx(self) -> None:
            error = (sys.exc_info()[1] or RuntimeError("the pass raised an error")) if self.running else None
            for observer in self.observers:
                observer.finish(error)

    return ByHand()


def _short_name(info: Any) -> str:
    return str(info.name).rpartition(".")[2]
