"""Makes the trace that a command line asks for: from a script or a saved trace, with one side or two."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tiletools.core.console import terminal
from tiletools.core.console.arguments import request_from
from tiletools.core.console.notes import show_notes
from tiletools.core.errors import ToolError, UsageError
from tiletools.core.files import check_output
from tiletools.core.model.failure import Failure
from tiletools.core.model.kernel import Kernel
from tiletools.core.model.position import shown_path
from tiletools.core.model.request import Request
from tiletools.trace import settings
from tiletools.trace.file_format import FILE_NAME, Event, Record, find_record, read_record
from tiletools.trace.filling import add_events, replay, trace_script
from tiletools.trace.kernel_tracing import TracePlan
from tiletools.trace.model import Trace, TracedKernel, build_trace
from tiletools.trace.run_files import PAGE_NAME, WORKING_COPY, RunFiles, header, start_run
from tiletools.trace.sides import Side

SIDE_NAMES = ("a", "b")


@dataclass(frozen=True)
class Gathered:
    """A trace and its files. In a comparison, a kernel's id begins with the name of its side."""

    trace: Trace
    files: RunFiles
    failure: Failure | None


def gather(args: argparse.Namespace, base: Side, sides: Sequence[Side]) -> Gathered:
    """Run, replay or read each side into one new trace."""
    saved = find_record(args.script) if args.script else None
    sides = [replace(side, saved=side.saved or saved).over(base) for side in sides]
    request = None
    if not all(side.saved for side in sides):
        if not args.script:
            raise UsageError("name a script or a saved trace (see tiletools trace --help)")
        if args.script.endswith((".html", ".jsonl")):
            raise UsageError(f"{args.script} is no saved trace, and has no trace.jsonl beside it")
        request = request_from(args)
    elif args.call or args.script_args:
        raise UsageError("a saved trace takes neither --call nor a script's arguments")
    records = {side.saved: _read(side.saved) for side in sides if side.saved}
    for output in filter(None, (args.output, args.codegen_output)):
        check_output(output, *records, *([request.script.path] if request else []))
    if len(sides) == 1 and sides[0].saved and not _replays(args, sides[0]):
        (record,) = records.values()
        page = record.path.with_name(PAGE_NAME)
        has_page = record.path.name == FILE_NAME and page.is_file()
        if has_page or args.mode == "terminal":  # nothing needs to be written
            trace = build_trace(record.events)
            trace = replace(trace, kernels=_chosen(args, record, trace))
            path = record.path.absolute()
            return Gathered(
                trace, RunFiles(path, (), path, page.absolute() if has_page else None, path.parent), trace.failure
            )
    experiment = len(sides) > 1 or bool(base.pass_configs or base.skip or args.stop_after)
    files = _start(args, request, list(records.values()), len(sides) > 1)
    copy = args.codegen_output or (None if args.mode == "terminal" else files.record.parents[2] / WORKING_COPY)
    plan = TracePlan(files, stop_after=args.stop_after, nvcc=args.nvcc)
    failures = []
    with terminal.progress("loading TileLang" if request else "reading the trace") as update:
        for name, side in zip(SIDE_NAMES if len(sides) > 1 else ("",), sides, strict=False):
            own = replace(plan, side=name, label=side.label, skip=side.skip)
            if side.saved:
                _from_saved(args, records[side.saved], side, own, update, labelled=len(records) > 1)
            elif request:
                own = own if experiment or not copy else replace(own, working_copy=Path(copy).absolute())
                failures.append(_from_script(request, side, own, update))
    trace = build_trace(read_record(files.record).events)
    return Gathered(trace, files, next(filter(None, failures), None) if not records else trace.failure)


def _read(path: Path) -> Record:
    record = read_record(path)
    trace = build_trace(record.events)  # a damaged one is refused before anything is written
    if not (trace.kernels or trace.failure):
        terminal.warn(f"{shown_path(path)} holds no kernel: none was compiled, or it is cut off before the first")
    elif record.cut_off:
        terminal.warn(f"{shown_path(path)} ends in the middle of an event; all before it is shown")
    return record


def _start(args: argparse.Namespace, request: Request | None, records: list[Record], comparing: bool) -> RunFiles:
    """What is made from a saved trace has a folder of its own, so that the script's latest trace stays the latest."""
    head = header(request.script.path.name) if request else records[0].events[0]
    stem = Path(str(head["script"])).stem.strip(".") or "kernel"
    folder = Path(
        args.trace_dir or settings.trace_folder(), stem + (".compare" if comparing else ".saved" if records else "")
    )
    root = request.script.path.parent if request else _source_root(records[0])
    return start_run(folder, head, root, page=args.mode != "terminal")


def _source_root(record: Record) -> Path:
    sources = (event for event in record.events if event["event"] == "source")
    return Path(next((event["path"].removesuffix(event["name"]) for event in sources), "."))


def _from_script(request: Request, side: Side, plan: TracePlan, update: Callable[[str], None]) -> Failure | None:
    def on_event(event: Any) -> None:
        if isinstance(event, Kernel):
            update(f"tracing {event.name} for {event.arch}")

    request = replace(request, arch=side.arch, pass_configs=side.pass_configs, keep_going=bool(plan.side or plan.skip))
    run = trace_script(request, plan, on_event=on_event, on_output=terminal.echo)
    if plan.side != SIDE_NAMES[1]:
        show_notes(run)
    run.require_kernels()
    return run.failure


def _from_saved(
    args: argparse.Namespace,
    record: Record,
    side: Side,
    plan: TracePlan,
    update: Callable[[str], None],
    *,
    labelled: bool,
) -> None:
    trace = build_trace(record.events)
    kernels = _chosen(args, record, trace)
    if _replays(args, side):
        if not kernels:
            raise ToolError(f"{shown_path(record.path)} holds no kernel to replay")
        replay(trace, kernels, plan, side.arch, side.pass_configs, lambda each: update(f"replaying {each.name}"))
        return
    wanted = {None, *(kernel.id for kernel in kernels)}
    events = [event for event in record.events[1:] if event.get("kernel") in wanted]
    if plan.side:  # what an earlier comparison has found does not hold for this one
        events = [event for event in events if event["event"] not in ("view", "comparison", "unpaired")]
    label = f"{shown_path(record.path)}, TileLang {trace.tilelang}" if labelled else ""
    add_events(plan.files, (_as_side(event, plan.side, label) for event in events))


def _chosen(args: argparse.Namespace, record: Record, trace: Trace) -> tuple[TracedKernel, ...]:
    kernels = tuple(kernel for kernel in trace.kernels if args.kernel in (None, kernel.name))
    if args.kernel and not kernels:
        names = ", ".join(dict.fromkeys(kernel.name for kernel in trace.kernels)) or "none"
        raise ToolError(f"{shown_path(record.path)} has no kernel named {args.kernel!r}; it has {names}")
    return kernels


def _replays(args: argparse.Namespace, side: Side) -> bool:
    return bool(side.arch or side.pass_configs or side.skip or args.stop_after or args.nvcc or args.replay)


def _as_side(event: Event, side: str, label: str) -> Event:
    """An event under its side's id. The second side's files are its own, since their texts may differ."""
    event = {**event, "kernel": side + event["kernel"]} if event.get("kernel") else dict(event)
    if event["event"] == "kernel":
        event["label"] = ", ".join(filter(None, (label, event.get("label"))))
    if side == SIDE_NAMES[1] and label:
        event.update({key: f"{event[key]} (+)" for key in ("path", "file", "other_file") if event.get(key)})
        if "origins" in event:
            event["origins"] = {f"{path} (+)": lines for path, lines in event["origins"].items()}
    return event
