"""A trace's steps in the terms of TileLang's tracer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tiletools.trace.file_format import Event
from tiletools.trace.listing import text_of
from tiletools.trace.model import CODEGEN, HOST_CODEGEN, PASS, TracedKernel, build_trace

STATUS_COMPLETED, STATUS_FAILED, STATUS_SKIPPED, STATUS_CODEGEN = "completed", "failed", "skipped", "codegen"

_CODEGEN_NAMES = {CODEGEN: "codegen_device", HOST_CODEGEN: "codegen_host"}


@dataclass
class LowerRecord:
    """One pass or code generation, with the text on both sides of it."""

    phase: str
    name: str
    index: int
    before_text: str
    after_text: str
    changed: bool
    add_lines: int = 0
    del_lines: int = 0
    status: str = STATUS_COMPLETED
    error_msg: str = ""
    depth: int = 0
    parent_index: int | None = None


def phase_and_name(begin: Event) -> tuple[str, str] | None:
    """Where the step that an event begins belongs; None for an edit and for nvcc."""
    if begin["kind"] == PASS:
        return begin.get("phase") or "unscoped", begin["name"]
    return ("codegen", name) if (name := _CODEGEN_NAMES.get(begin["kind"])) else None


def lower_records(events: Sequence[Event]) -> list[LowerRecord]:
    """The records of each kernel in turn. A kernel's indices start at 0."""
    begins = {(event["kernel"], event["index"]): event for event in events if event["event"] == "begin"}
    return [record for kernel in build_trace(events).kernels for record in _records_of(kernel, begins)]


def _records_of(kernel: TracedKernel, begins: dict[tuple[str, int], Event]) -> Iterator[LowerRecord]:
    enclosing: list[int] = []
    for step in kernel.steps:
        enclosing[step.depth :] = [step.index]
        if not (place := phase_and_name(begins[kernel.id, step.index])):
            continue
        ended = STATUS_SKIPPED if step.skipped else STATUS_COMPLETED if step.kind == PASS else STATUS_CODEGEN
        yield LowerRecord(
            *place,
            step.index,
            text_of(step.before),
            text_of(step.after or ()),
            step.changed,
            len(step.added),
            len(step.removed),
            STATUS_FAILED if step.after is None else ended,
            kernel.failure.message if step.after is None and kernel.failure else "",
            step.depth,
            enclosing[-2] if step.depth else None,
        )
