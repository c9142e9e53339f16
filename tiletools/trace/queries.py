"""Answers the command's question from a trace, for a person and as JSON."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tiletools.core.console.command import Result
from tiletools.core.errors import UsageError
from tiletools.core.files import write_output
from tiletools.core.model.arch import find_arch
from tiletools.core.model.position import Position, shown_path
from tiletools.trace import show
from tiletools.trace.blame import Blame, blame
from tiletools.trace.compare import TraceComparison, compare, pair_kernels
from tiletools.trace.dump import dump
from tiletools.trace.file_format import read_record
from tiletools.trace.filling import add_events
from tiletools.trace.following import Follower
from tiletools.trace.gather import SIDE_NAMES, Gathered, gather
from tiletools.trace.model import NVCC, Step, Trace, TracedKernel
from tiletools.trace.page import render_page
from tiletools.trace.patterns import PassPattern, find_line, require_passes
from tiletools.trace.show_diff import out
from tiletools.trace.sides import Side, parse_sides

Answer = tuple[dict[str, Any], Callable[[], None]]


def answer(args: argparse.Namespace) -> Result:
    """Do all that the arguments ask for."""
    base = Side(find_arch(args.arch) if args.arch else None, dict(args.pass_config), tuple(args.skip))
    sides = parse_sides(args.compare) if args.compare else (Side(),)
    steering = [*base.skip, *(name for side in sides for name in side.skip), *filter(None, [args.stop_after])]
    patterns = [PassPattern.parse(text) for text in (*args.passes, *steering)]
    found = gather(args, base, sides)
    trace = found.trace
    if not found.failure:  # else the pass may be one that was never reached
        require_passes(patterns, trace.kernels)
    if args.compare:
        facts, draw = _compared(args, found)
    elif args.blame is not None:
        facts, draw = _blamed(trace, args.blame)
    else:
        facts, draw = _listed(args, trace)
    dumped = dump(trace, Path(args.dump)) if args.dump else None
    report = found.files.report
    if args.output:
        page = render_page(read_record(found.files.record).events)
        report = write_output(args.output, page, named=True).absolute()

    def draw_all() -> None:
        draw()
        if dumped is not None:
            out(f"wrote {dumped} files below {args.dump}")
        out(f"trace:  {shown_path(found.files.trace)}", "dim")
        if report:
            out(f"report: {shown_path(report)}")

    paths = {"report": report and str(report), "trace": str(found.files.trace)}
    return Result({**paths, "kernels": list(map(_kernel_json, trace.kernels)), **facts}, draw_all, found.failure)


def _listed(args: argparse.Namespace, trace: Trace) -> Answer:
    line = find_line(trace, args.line) if args.line else None
    passes = [PassPattern.parse(text) for text in args.passes]
    diffs = bool(args.diff or args.mode != "html" or passes or line)

    def draw() -> None:
        show.kernels(trace, diffs=diffs, passes=passes, line=line, context=args.context, idle=args.all)
        for kernel in trace.kernels:
            if args.stop_after and kernel.status == "stopped":
                last = next(step for step in reversed(kernel.steps) if not step.depth)
                out(f"# {kernel.name} after {last.index} {last.name}", "bold")
                show.state(last)
        compiled = passes or line or any(step.kind == NVCC for kernel in trace.kernels for step in kernel.steps)
        if not compiled and any(kernel.code and str(kernel.arch).startswith("sm_") for kernel in trace.kernels):
            out("nvcc was not run for this trace; --nvcc runs it.", "dim")

    if not line:
        return {}, draw
    touched = []
    for kernel in trace.kernels:
        origins = Follower(trace.sources, kernel.input).one_line(line, kernel.input).lines
        touched += [{"kernel": kernel.name, **_step_json(step)} for step in kernel.steps if step.touches(origins)]
    return {"line": {**_position_json(line), "changed_by": touched}}, draw


def _blamed(trace: Trace, text: str) -> Answer:
    if not text:
        raise UsageError("--blame needs a text to look for")
    results = [blame(kernel, text) for kernel in trace.kernels]

    def draw() -> None:
        for result in results:
            show.blamed(trace, result)

    return {"blame": [each for result in results for each in _findings_json(result)]}, draw


def _compared(args: argparse.Namespace, found: Gathered) -> Answer:
    kernels = found.trace.kernels
    pairs = list(pair_kernels(*([each for each in kernels if each.id.startswith(name)] for name in SIDE_NAMES)))
    results = [compare(left, right) for left, right in pairs if left and right]
    alone = [
        (one, "left" if left else "right") for left, right in pairs if not (left and right) and (one := left or right)
    ]
    events = [{"event": "unpaired", "kernel": kernel.id, "side": side} for kernel, side in alone]
    add_events(found.files, [*(result.as_event() for result in results), *events])

    def draw() -> None:
        for result in results:
            show.comparison(result, context=args.context, whole=args.diff or args.mode != "html")
        for kernel, side in alone:
            out(f"{'-' if side == 'left' else '+'} {kernel.title}: only on this side\n")

    unpaired = [kernel.name for kernel, _ in alone]
    return {"comparisons": list(map(_comparison_json, results)), "unpaired": unpaired}, draw


def _step_json(step: Step) -> dict[str, Any]:
    facts = {"changed": step.changed, "seconds": step.seconds, "depth": step.depth, "skipped": step.skipped}
    return {"index": step.index, "name": step.name, **facts}


def _kernel_json(kernel: TracedKernel) -> dict[str, Any]:
    facts = {"label": kernel.label, "status": kernel.status, "failure": kernel.failure and kernel.failure.as_json()}
    return {"name": kernel.name, "arch": kernel.arch, **facts, "passes": list(map(_step_json, kernel.passes))}


def _position_json(position: Position) -> dict[str, Any]:
    return {"file": position.file, "line": position.line}


def _findings_json(result: Blame) -> list[dict[str, Any]]:
    return [
        {
            "kernel": result.kernel.name,
            "index": finding.step and finding.step.index,
            "pass": finding.step and finding.step.name,
            "action": finding.action,
            "lines_before": finding.before,
            "lines_after": finding.after,
            "origins": list(map(_position_json, finding.origins)),
        }
        for finding in result.findings
    ]


def _comparison_json(result: TraceComparison) -> dict[str, Any]:
    row = result.first_difference
    first = row and {"pass": row.name, "left": row.left and row.left.index, "right": row.right and row.right.index}
    return {"kernel": result.left.name, "first_difference": first, "same_cuda": result.same_code}
