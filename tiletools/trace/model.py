"""A trace in memory, built from its events. Nothing here needs TileLang."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from tiletools.core.errors import ToolError
from tiletools.core.model.failure import Failure, Stage
from tiletools.core.model.position import Position
from tiletools.trace import diff
from tiletools.trace.file_format import Event, failure_from, is_known
from tiletools.trace.listing import Line, Listing, State, lines_of, listing_from, split_lines

# The steps that are no passes. Each has its name as its kind.
PASS, CODEGEN, EDIT, NVCC, HOST_CODEGEN = "pass", "codegen", "edit", "nvcc", "host codegen"


@dataclass(frozen=True)
class Step:
    """One run of a pass, or one step from IR to binary. Indices count in the order in which steps began."""

    index: int
    name: str
    kind: str
    depth: int  # how many passes it runs inside
    before: State
    after: State | None = None  # None if it never ended
    seconds: float | None = None
    skipped: bool = False

    @property
    def changed(self) -> bool:
        return self.after is not None and self.after != self.before

    @property
    def selects(self) -> bool:
        """Whether it only picks out functions, as `Filter` does; the others go on in another module."""
        return self.after is not None and set(self.after) < set(self.before)

    @property
    def rewrites(self) -> bool:
        """Whether it gives text of the same language that differs, so that a diff says something."""
        return self.changed and not self.selects and self.kind in (PASS, EDIT)

    @functools.cached_property
    def hunks(self) -> list[diff.Hunk]:
        """The diff from `before` to `after`, which ignores indentation."""
        if not self.changed or self.after is None:
            return []
        return diff.hunks([line.key for line in lines_of(self.before)], [line.key for line in lines_of(self.after)])

    @property
    def removed(self) -> list[Line]:
        lines = lines_of(self.before)
        return [lines[index] for hunk in self.hunks for index in hunk.removed]

    @property
    def added(self) -> list[Line]:
        lines = lines_of(self.after or ())
        return [lines[index] for hunk in self.hunks for index in hunk.added]

    def touches(self, origins: Collection[Position]) -> bool:
        """Whether it rewrote, added or removed a line that comes from one of these lines of the user's."""
        return self.rewrites and any(line.origin in origins for line in (*self.removed, *self.added))


@dataclass(frozen=True)
class TracedKernel:
    """One kernel on its way through the compiler."""

    id: str
    name: str
    arch: str | None
    label: str  # what tells it from others of its name: the autotuner's config, the side of a comparison
    replay: dict[str, Any] | None = field(repr=False)  # what it takes to compile it again
    steps: tuple[Step, ...] = field(default=(), repr=False)
    status: str = "unfinished"  # or "done", "stopped", "failed"
    failure: Failure | None = None

    @property
    def passes(self) -> tuple[Step, ...]:
        return tuple(step for step in self.steps if step.kind == PASS)

    @property
    def input(self) -> State:
        return self.steps[0].before if self.steps else ()

    @property
    def code(self) -> Listing | None:
        """The device code that was compiled, with the user's edits if there are any."""
        made = [step.after for step in self.steps if step.kind in (CODEGEN, EDIT) and step.after]
        return made[-1][0] if made else None

    @property
    def title(self) -> str:
        return " ".join(filter(None, (self.name, self.arch and f"for {self.arch}", self.label and f"({self.label})")))


@dataclass(frozen=True)
class Trace:
    """Every kernel of one run."""

    script: str
    tilelang: str  # the version that compiled them
    sources: dict[str, str] = field(repr=False)  # the user's files as they were then, by path
    kernels: tuple[TracedKernel, ...] = ()
    script_failure: Failure | None = None  # one that ended the script outside any compilation

    @property
    def failure(self) -> Failure | None:
        """The first failure, if there is any."""
        return next((kernel.failure for kernel in self.kernels if kernel.failure), self.script_failure)

    def source_line(self, position: Position) -> str:
        """The text of one of the user's lines, without its indentation."""
        lines = split_lines(self.sources.get(position.file, ""))
        return lines[position.line - 1].strip() if 0 < position.line <= len(lines) else ""


def build_trace(events: Iterable[Event]) -> Trace:
    """The trace that these events describe. Kinds of event that a later tiletools added are passed over."""
    try:
        header, *rest = filter(is_known, events)
        sources = {event["path"]: event["text"] for event in rest if event["event"] == "source"}
        by_kernel: dict[str | None, list[Event]] = {}
        for event in rest:
            by_kernel.setdefault(event.get("kernel"), []).append(event)
        failures = [failure_from(event) for event in by_kernel.pop(None, []) if event["event"] == "failure"]
        kernels = tuple(map(_build_kernel, by_kernel.values()))
        return Trace(header["script"], header["tilelang"], sources, kernels, failures[-1] if failures else None)
    except KeyError as error:
        raise ToolError(f"the trace is damaged: an event refers to {error}, which no earlier one defines") from None
    except (TypeError, ValueError) as error:
        raise ToolError(f"the trace is damaged: {error}") from None


def _build_kernel(events: list[Event]) -> TracedKernel:
    head = events[0]
    listings: dict[int, Listing] = {}
    steps: dict[int, Step] = {}
    status, failure = "unfinished", None
    for event in events[1:]:
        match event["event"]:
            case "listing":
                listings[event["listing"]] = listing_from(event)
            case "begin":
                before = tuple(listings[number] for number in event["before"])
                steps[event["index"]] = Step(event["index"], event["name"], event["kind"], event["depth"], before)
            case "end":
                after = tuple(listings[number] for number in event["after"])
                ended = {"seconds": event["seconds"], "skipped": event.get("skipped", False)}
                steps[event["index"]] = replace(steps[event["index"]], after=after, **ended)
            case "finish":
                status = event["status"]
            case "failure":
                status, failure = "failed", failure_from(event)
    described = (head["kernel"], head["name"], head["arch"], head.get("label", ""), head.get("replay"))
    kernel = TracedKernel(*described, tuple(steps.values()), status, failure)
    return replace(kernel, failure=_unfinished(kernel)) if status == "unfinished" else kernel


def _unfinished(kernel: TracedKernel) -> Failure:
    """What can be said of a kernel whose events just end."""
    step = next((step for step in kernel.steps if step.after is None), None)
    last = f"after {kernel.steps[-1].name}" if kernel.steps else "before the first pass"
    message = f"the trace ends {f'inside {step.name}' if step else last}: the process died there, or is still running"
    stage = {CODEGEN: "codegen", HOST_CODEGEN: "codegen", EDIT: "codegen", NVCC: "nvcc"}.get(step.kind if step else "")
    name = step.name if step and step.kind == PASS else None
    return Failure(Stage(stage or "lower"), "signal", "", message, pass_name=name, kernel=kernel.name, arch=kernel.arch)
