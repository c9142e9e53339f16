"""TileLang's warnings about a kernel, each on the user's line."""

from __future__ import annotations

import contextlib
import logging
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from tiletools.core.compatibility.nodes import Module, Node
from tiletools.core.compiler.passes import PassObserver, PassRun
from tiletools.core.ir.effects import buffers_used
from tiletools.core.ir.statements import OPERATIONS, Statement, launch_position, walk
from tiletools.core.model.kernel import Kernel
from tiletools.core.model.position import Position, user_line, user_position
from tiletools.core.workers.fork_server import send_event

_LOG_LINE = re.compile(r"^\[\d\d:\d\d:\d\d\] \S*: (Warning: )?", re.MULTILINE)
_ITEM = re.compile(r"\n  \[\d+\] ")
_MARKER = re.compile(r"\n[ \t]*-->[ \t]+(.+?):(\d+)(?::\d+)?[ \t]*(?:\n[ \t\d]*\|.*)*")
_CONDITION = re.compile(r"Condition: (.*)")
_NAME = re.compile(r"(?:[Bb]uffer(?: name:)?|Bind|storage) ['`]?(\w+)|`(\w+)`")


@dataclass(frozen=True)
class KernelWarning:
    """One warning. `pass_name` is None for the frontend's."""

    message: str
    position: Position | None
    pass_name: str | None = None

    def as_json(self) -> dict[str, object]:
        """An item of `warnings` in `--json`."""
        place = {"file": self.position and self.position.file, "line": self.position and self.position.line}
        return {"message": self.message, "pass": self.pass_name, **place}


def send_frontend_warnings() -> None:
    """In a worker: send each warning of TileLang's language as an event, before the `Kernel` that it is about."""

    class Sender(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            send_event(KernelWarning(record.getMessage().strip(), user_line()))

    logging.getLogger("tilelang.language").addHandler(Sender(logging.WARNING))


@contextlib.contextmanager
def hearing_pass_warnings(kernel: Kernel, hear: Callable[[KernelWarning], object]) -> Iterator[PassObserver]:
    """An observer, to follow a `SpanKeeper`, that hands on the warnings of each pass."""
    usual = os.dup(2)
    with tempfile.TemporaryFile() as log:
        os.dup2(log.fileno(), 2)  # the C++ code knows no other way to warn
        try:
            yield _Listener(log.fileno(), launch_position(kernel.func) or kernel.position, hear)
        finally:
            os.dup2(usual, 2)
            os.close(usual)


class _Listener(PassObserver):
    def __init__(self, log: int, launch: Position | None, hear: Callable[[KernelWarning], object]) -> None:
        self._log, self._launch, self._hear, self._read = log, launch, hear, 0
        self._given: list[Any] = []

    def before(self, module: Module, run: PassRun) -> None:
        if not run.depth:
            self._given = list(module.functions.values())

    def after(self, module: Module, run: PassRun) -> None:
        if run.depth or (size := os.fstat(self._log).st_size) == self._read:
            return
        text = os.pread(self._log, size - self._read, self._read).decode(errors="replace")
        self._read = size
        statements = [each for func in self._given for each in walk(func)]
        for warning in dict.fromkeys(_warnings_in(text)):
            position = warning.position or _place(warning.message, statements) or self._launch
            self._hear(replace(warning, position=position, pass_name=run.name))


def _warnings_in(log: str) -> Iterator[KernelWarning]:
    """The warnings of a log. One that lists several findings becomes one for each."""
    _, *parts = _LOG_LINE.split(log)
    for text in (text for is_warning, text in zip(parts[::2], parts[1::2], strict=True) if is_warning):
        title, *items = _ITEM.split(text.strip())
        for item in [f"{title.partition(':')[0]}: {each}" for each in items] or [title]:
            marked = (user_position(file, int(line)) for file, line in _MARKER.findall(item))
            lines = (line.strip() for line in _MARKER.sub("", item).split("\n"))
            yield KernelWarning("\n".join(filter(None, lines)), next(filter(None, marked), None))


def _place(message: str, statements: list[Statement]) -> Position | None:
    """The line of the condition, the loop or the first use of the buffer that a message names."""
    condition = _CONDITION.search(message)
    names = {first or second for first, second in _NAME.findall(message)}

    def is_meant(node: Node) -> bool:
        kind = type(node).__name__
        if condition:
            return kind == "IfThenElse" and str(node.condition) == condition[1]
        if kind in ("For", "Bind"):
            return str((node.loop_var if kind == "For" else node.var).name) in names
        return kind in OPERATIONS and bool(names & buffers_used(node))

    meant = [each for each in statements if is_meant(each.node)]
    index = re.search(r": (.+) (?:>=|<) .*; Buffer name", message)  # of several accesses, that with this index
    exact = [each for each in meant if index and index[1] in str(each.node)]
    return next((each.position for each in (*exact, *meant)), None)
