"""The pass observer that instruments a compilation."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import torch

from tiletools.core.compatibility.nodes import Module, PrimFunc, Stmt
from tiletools.core.compatibility.ties import tirx
from tiletools.core.compiler.passes import PassObserver, PassRun
from tiletools.core.ir.statements import position_of, span_of, walk
from tiletools.core.model.position import Position
from tiletools.timeline import probes, ranges
from tiletools.timeline.event_buffer import EventBuffer, ProbePlan
from tiletools.timeline.model import Timeline, build_timeline


@dataclass(frozen=True, eq=False)
class Recording:
    """One instrumented device function and its buffer."""

    kernel: str
    position: Position | None
    plan: ProbePlan
    buffer: EventBuffer

    @property
    def identity(self) -> tuple[str, Position | None]:
        """What the kernels that come from one piece of source share."""
        return self.kernel, self.position

    def timeline(self, most_slices: int) -> Timeline:
        return build_timeline(self.kernel, self.plan, self.buffer.read(), most_slices)


class Collector(Protocol):
    """What a session tells the instrumenter, and where that leaves its recordings."""

    operations: bool
    buffer_bytes: int
    recordings: list[Recording]


# A kernel writes to its buffer for as long as it can be launched, which may be long after its session.
_buffers: list[EventBuffer] = []


class Instrumenter(PassObserver):
    """Tags operations before any pass moves them, places events before they are lowered, and adds probes last."""

    def __init__(self, sessions: tuple[Collector, ...], *, payloads: bool) -> None:
        self.sessions, self.payloads = sessions, payloads
        self.operations = any(session.operations for session in sessions)
        self.position: Position | None = None
        self.waits: frozenset[Position | None] = frozenset()
        self.placed = False  # a module that was lowered before may come back for code generation alone
        self._latest = ""

    def before(self, module: Module, run: PassRun) -> None:
        follows_binding, self._latest = self._latest == "BindTarget", run.name
        if follows_binding:  # the function has its target, and is still as it was written
            _change_bodies(module, self._tag)
        elif run.name == "LowerTileOp" and self.sessions:
            _change_bodies(module, lambda func: ranges.place(func.body, waits=self.operations, written=self.waits))
            self.placed = True

    def codegen(self, module: Module, generate: Callable[[], Any]) -> Any:
        if self.placed:
            _change_bodies(module, self._add_probes)
        return generate()

    def _tag(self, func: PrimFunc) -> Stmt:
        target = func.attrs["target"]
        if target.kind.name != "cuda" or "cutedsl" in target.keys:
            self.sessions = ()
        if not self.sessions:
            return ranges.strip(func.body)
        self.position, self.waits = position_of(func), ranges.written_waits(func.body)
        return ranges.tag(func.body, operations=self.operations, payloads=self.payloads)

    def _add_probes(self, func: PrimFunc) -> Stmt:
        body, plan = probes.add_probes(func.body)
        if "code_block_source" in func.attrs or not (plan.records or self.operations):
            return func.body
        if not torch.cuda.is_available():
            return probes.add_recorder(body, plan, 0, 2)
        buffer = EventBuffer(plan, _warps(func), max(session.buffer_bytes for session in self.sessions))
        _buffers.append(buffer)
        name = re.sub(r"_kernel(_\d+)?$", r"\1", str(func.attrs["global_symbol"]))
        for session in self.sessions:
            session.recordings.append(Recording(name, self.position, plan, buffer))
        return probes.add_recorder(body, plan, buffer.address, buffer.records)


def _change_bodies(module: Module, change: Callable[[PrimFunc], Stmt]) -> None:
    for name, func in list(module.functions.items()):
        if isinstance(func, tirx.PrimFunc) and not (body := change(func)).same_as(func.body):
            module[name] = func.with_body(body, span_of(func))


def _warps(func: PrimFunc) -> int | None:
    """The warps of a launch, if the grid is a constant."""
    extents: dict[str, Any] = {
        node.node.thread_tag: getattr(node.value, "value", None)
        for node in (statement.node for statement in walk(func))
        if isinstance(node, tirx.AttrStmt) and node.attr_key == "thread_extent"
    }
    if not all(isinstance(extent, int) for extent in extents.values()):
        return None
    blocks, threads = (
        math.prod(n for tag, n in extents.items() if tag.startswith(level)) for level in ("block", "thread")
    )
    return blocks * -(-threads // 32)
