"""Hooks around each compiler pass."""

from __future__ import annotations

import collections
import contextlib
import functools
import linecache
import re
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from types import FrameType
from typing import Any

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.extras import is_for_host
from tiletools.core.compatibility.nodes import Module
from tiletools.core.compatibility.release import installed_version
from tiletools.core.errors import ToolError

OBSERVER_FAULT = "a bug in tiletools: it cannot follow the passes of"


@dataclass(frozen=True)
class PassRun:
    """One run of a pass in one compilation."""

    name: str  # without its namespace: "LayoutInference"
    index: int  # in the order in which the passes start
    depth: int  # 0, or more for a pass that another pass runs
    occurrence: int  # how often a pass of this name has started before at this depth


@dataclass(frozen=True)
class Codegen:
    """One call of a code generator."""

    module: Module
    target: Any
    host: bool
    compiles: bool  # it goes on to make a binary


class PassObserver:
    """Sees one compilation. Override what you need. Some passes change the module in place."""

    def should_run(self, module: Module, run: PassRun) -> bool:
        """Return False to skip the pass; `before` and `after` are then not called."""
        return True

    def before(self, module: Module, run: PassRun) -> None:
        """A pass is about to run."""

    def after(self, module: Module, run: PassRun) -> None:
        """A pass has run. This is not called for one that raised."""

    def codegen(self, module: Module, generate: Callable[[], Any]) -> Any:
        """Wraps device code generation, which includes nvcc when TileLang itself compiles. Return `generate()`."""
        return generate()

    def any_codegen(self, call: Codegen, generate: Callable[[], Any]) -> Any:
        """Like `codegen`, for the host code too."""
        return generate() if call.host else self.codegen(call.module, generate)

    def finish(self, error: BaseException | None) -> None:
        """The compilation has ended."""


class Skipping(PassObserver):
    """Leaves out every run of the passes with these names."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = names

    def should_run(self, module: Module, run: PassRun) -> bool:
        return run.name not in self._names


class Stopped(Exception):
    """`StopAfter` has ended a compilation."""

    MESSAGE = "tiletools has stopped the compilation"  # all that is left of it after it has crossed C++


class StopAfter(PassObserver):
    """Raises `Stopped` after the pass for which `is_last` holds. A nested pass's caller is left to finish.

    It must come before other observers. `is_last` is asked about each pass once, also about one that is skipped.
    """

    def __init__(self, is_last: Callable[[PassRun], bool]) -> None:
        self._is_last, self._asked, self._due = is_last, -1, False

    def should_run(self, module: Module, run: PassRun) -> bool:
        self.before(module, run)
        return True

    def before(self, module: Module, run: PassRun) -> None:
        if run.index > self._asked:
            if self._due and not run.depth:
                raise Stopped(Stopped.MESSAGE)
            self._asked = run.index
            self._due |= self._is_last(run)

    def any_codegen(self, call: Codegen, generate: Callable[[], Any]) -> Any:
        if self._due:
            raise Stopped(Stopped.MESSAGE)
        return generate()


_factories: list[Callable[[], PassObserver]] = []
_observers: ContextVar[Sequence[PassObserver]] = ContextVar("observers", default=())


def watch_passes(factory: Callable[[], PassObserver]) -> Callable[[], None]:
    """Give each compilation in this process, in any thread, an observer. Returns the function that ends this."""
    _register()
    _factories.append(factory)
    return functools.partial(_factories.remove, factory)


@contextlib.contextmanager
def observing(*observers: PassObserver) -> Iterator[None]:
    """Add observers to the compilations that start inside this block, in this thread."""
    _register()
    token = _observers.set((*_observers.get(), *observers))
    try:
        yield
    finally:
        _observers.reset(token)


def _written_name(frame: FrameType | None) -> str | None:
    """A pass written in Python is often named `pass_fn`; the line that runs it has the name that people know.

    A GEMM goes through four such passes. Without this, a trace or a failure could not tell them apart.
    """
    for _ in range(6):
        if frame is None:
            break
        if match := re.search(r"([A-Z]\w+)\([^()]*\)\(", linecache.getline(frame.f_code.co_filename, frame.f_lineno)):
            return match[1]
        frame = frame.f_back
    return None


@contextlib.contextmanager
def _as_ours() -> Iterator[None]:
    """What an observer trips over, as in the IR of a release that we do not know, is no failure of the kernel's."""
    try:
        yield
    except (AttributeError, TypeError, LookupError, ValueError) as error:
        raise ToolError(f"{OBSERVER_FAULT} TileLang {installed_version('tilelang')}: {error!r}") from error


class _Dispatcher:
    """Numbers the passes of one compilation and calls its observers."""

    def __init__(self, observers: Sequence[PassObserver]) -> None:
        self.observers = observers
        self.running: list[tuple[str, PassRun]] = []  # with TVM's name for each
        self.counts: collections.Counter[tuple[str, int]] = collections.Counter()
        self.allowed: tuple[str, PassRun] | None = None

    def start(self, given: str) -> tuple[str, PassRun]:
        name = given.rpartition(".")[2]
        if not name[:1].isupper():
            name = _written_name(sys._getframe()) or name
        depth = len(self.running)
        run = PassRun(name, self.counts.total(), depth, self.counts[name, depth])
        self.counts[name, depth] += 1
        return given, run

    def should_run(self, module: Module, info: Any) -> bool:
        given, run = self.start(str(info.name))
        votes = [observer.should_run(module, run) for observer in self.observers]
        self.allowed = (given, run) if all(votes) else None
        return all(votes)

    def before(self, module: Module, info: Any) -> None:
        self.running.append(self.allowed or self.start(str(info.name)))  # TVM does not ask about required passes
        self.allowed = None
        with _as_ours():
            for observer in self.observers:
                observer.before(module, self.running[-1][1])

    def after(self, module: Module, info: Any) -> None:
        while self.running:  # a nested pass whose error was caught never ends
            given, run = self.running.pop()
            if given == str(info.name):
                with _as_ours():
                    for observer in self.observers:
                        observer.after(module, run)
                return


@functools.cache
def _register() -> None:
    @ties.pass_instrument
    class Instrument:
        def __init__(self, dispatcher: _Dispatcher) -> None:
            self.dispatcher = dispatcher

        def should_run(self, module: Module, info: Any) -> bool:
            return self.dispatcher.should_run(module, info)

        def run_before_pass(self, module: Module, info: Any) -> None:
            self.dispatcher.before(module, info)

        def run_after_pass(self, module: Module, info: Any) -> None:
            self.dispatcher.after(module, info)

    class Tool(ties.PassInstrumentationTool.resolve()):  # type: ignore[misc]
        def __init__(self) -> None:
            self.observers = [*_observers.get(), *(factory() for factory in tuple(_factories))]
            self.dispatcher = _Dispatcher(self.observers)

        def create_pass_instrument(self) -> object | None:
            self.dispatcher.running.clear()  # the autotuner's groups go on after a pass has raised
            return Instrument(self.dispatcher) if self.observers else None

        def run_codegen(self, event: Any, generate: Callable[[], Any]) -> Any:
            host = is_for_host(event)
            call = Codegen(event.mod, event.target, host, not host and not event.name.endswith("without_compile"))
            for observer in reversed(self.observers):
                generate = functools.partial(observer.any_codegen, call, generate)
            return generate()

        def finish(self, error: BaseException | None) -> None:
            for observer in self.observers:
                observer.finish(error)

    ties.register_pass_instrumentation_tool("tiletools", Tool)
