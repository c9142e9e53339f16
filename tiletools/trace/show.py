"""Draws a trace, a blame and a comparison on the terminal."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tiletools.core.console import terminal
from tiletools.core.model.position import Position
from tiletools.trace.blame import Blame
from tiletools.trace.compare import Row, TraceComparison, real_hunks
from tiletools.trace.following import Followed, Follower
from tiletools.trace.listing import lines_of, text_of
from tiletools.trace.model import NVCC, PASS, Step, Trace, TracedKernel
from tiletools.trace.patterns import PassPattern
from tiletools.trace.show_diff import out, show_diff

_EXAMPLE_WIDTH = 160
_FIRST_DIFFERENCE_LINES = 40


def kernels(
    trace: Trace,
    *,
    diffs: bool = False,
    passes: Sequence[PassPattern] = (),
    line: Position | None = None,
    context: int = 3,
    idle: bool = False,
) -> None:
    """For each kernel, a line for each step that did something, and then the diffs. `idle` lists the others too."""
    for kernel in trace.kernels:
        named = {step.index for pattern in passes for step in pattern.find(kernel)}
        steps = [step for step in kernel.steps if step.index in named or not passes]
        out(_heading(kernel), "bold")
        origins: Collection[Position] = ()
        if line:
            followed = Follower(trace.sources, kernel.input).one_line(line, kernel.input)
            out(f"  {line} | {trace.source_line(line)}", "cyan")
            _show_followed(trace, line, followed)
            origins = followed.lines
            steps = [step for step in steps if step.touches(origins)]
        listed = [step for step in steps if idle or passes or _worth_a_line(step)]
        width = max((len(step.name) + 2 * step.depth for step in listed), default=0)
        for step in listed:
            name = "  " * step.depth + step.name
            time = "" if step.seconds is None or step.skipped else _duration(step.seconds)
            out(
                f"  {step.index:>3}  {name:<{width}}  {time:>8}  {_effect(step, origins)}".rstrip(),
                "" if step.after is not None else "red",
            )
        if line and not listed:
            out("  no pass changed IR that comes from this line")
        for step in listed if diffs else ():
            _show_step(step, context, origins, whole=bool(passes))
        if line:
            _show_code_of(trace, kernel, line)
        out()


def _show_followed(trace: Trace, line: Position, followed: Followed) -> None:
    if followed.how:
        out(f"  {followed.how}:")
    for other in sorted(followed.lines - {line}):
        out(f"    {other} | {trace.source_line(other)}", "cyan")


def _show_code_of(trace: Trace, kernel: TracedKernel, line: Position) -> None:
    if not kernel.code:
        return
    followed = Follower(trace.sources, kernel.input).one_line(line, (kernel.code,))
    if own := [each for each in kernel.code.lines if each.origin in followed.lines]:
        out(", ".join(filter(None, (f"\nCUDA from {line}", followed.how))), "bold")
        for each in own:
            out(f"  {each.text}")


def _heading(kernel: TracedKernel) -> str:
    passes = kernel.passes
    seconds = sum(step.seconds or 0 for step in passes if not step.depth)
    ending = {"done": "", "stopped": "; stopped there", "failed": "; failed", "unfinished": "; unfinished"}
    changed = sum(step.changed for step in passes)
    counts = f"{changed} of {len(passes)} passes changed the IR, in {_duration(seconds)}"
    return f"{kernel.title}: {counts}{ending.get(kernel.status, '')}"


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.1f} ms"


def _worth_a_line(step: Step) -> bool:
    return step.changed or step.skipped or step.after is None or step.kind != PASS


def _effect(step: Step, origins: Collection[Position] = ()) -> str:
    if step.after is None:
        return "did not finish"
    if step.skipped or not step.changed:
        return "skipped" if step.skipped else "compiled" if step.kind == NVCC else "no change"
    if step.selects:
        return f"keeps {', '.join(listing.name for listing in step.after) or 'nothing'}"
    if not step.rewrites:
        return f"{len(lines_of(step.after))} lines"
    added, removed = (
        sum(not origins or each.origin in origins for each in side) for side in (step.added, step.removed)
    )
    return f"+{added} -{removed}" if step.hunks else "nesting only"


def _show_step(step: Step, context: int, origins: Collection[Position], *, whole: bool) -> None:
    if step.after is not None and step.rewrites and step.hunks:
        out(f"\n{step.index} {step.name}", "bold")
        show_diff(lines_of(step.before), lines_of(step.after), step.hunks, context=context, only=origins)
    elif whole and (step.after is None or (step.changed and not step.selects)):
        out(f"\n{step.index} {step.name}{': what it was given' if step.after is None else ''}", "bold")
        state(step)


def state(step: Step) -> None:
    """Print the IR or the code after a step; for one that failed, before it."""
    listings = step.before if step.after is None else step.after
    terminal.show_code(text_of(listings), "cuda" if listings and listings[0].language == "cpp" else "python")


def blamed(trace: Trace, result: Blame) -> None:
    """Print where a piece of text came from and went."""
    out(f"{result.text!r} in {result.kernel.title}", "bold")
    for finding in result.findings:
        step = finding.step
        who = f"{step.index} {step.name}" if step else "the kernel's input"
        what = {"input": "has it", "introduced": "brought it in", "removed": "removed it"}.get(finding.action)
        what = what or ("added more" if finding.action == "added" else "removed some")
        counts = f"{finding.before} -> {finding.after}" if step else finding.after
        out(f"  {who} {what} ({counts} lines)", "red" if finding.after < finding.before else "green")
        for origin in finding.origins:
            out(f"      from {origin} | {trace.source_line(origin)}")
        out(f"      as in: {_shortened(finding.example, result.text)}", "dim")
    if not result.findings:
        out("  no state of the IR holds it")
    elif result.kernel.code:
        origins = sorted({each.origin.line for each in result.in_code if each.origin})
        source = f", from line {', '.join(map(str, origins))}" if origins else ""
        out(f"  the CUDA has it in {len(result.in_code)} lines{source}")
    out()


def _shortened(text: str, wanted: str) -> str:
    start = max(min(text.find(wanted) - _EXAMPLE_WIDTH // 3, len(text) - _EXAMPLE_WIDTH), 0)
    end = start + _EXAMPLE_WIDTH
    return f"{'...' * (start > 0)}{text[start:end]}{'...' * (end < len(text))}"


def comparison(result: TraceComparison, *, context: int = 3, whole: bool = False) -> None:
    """Print the passes side by side, and the first real difference."""
    out(f"- {result.left.title}", "bold red")
    out(f"+ {result.right.title}", "bold green")
    first = result.first_difference
    if first is None:
        out(f"  no real difference in {len(result.rows) - 1} steps\n")
        return
    rows = [row for row in result.rows[1:] if row is first or any(map(_did_something, (row.left, row.right)))]
    width = max((len(row.name) for row in rows), default=0)
    for row in rows:
        left, right = (
            f"{step.index:>3} {_effect(step)[:18]}" if step else "    not run" for step in (row.left, row.right)
        )
        verdict = "<- first difference" if row is first else "same" if row.same else ""
        out(f"  {row.name:<{width}}  {left:<22}  {right:<22}  {verdict}".rstrip(), "bold" if row is first else "")
    _first_difference(first, context, None if whole else _FIRST_DIFFERENCE_LINES)
    if result.same_code is not None:
        out(f"\nThe CUDA {'is the same in the end' if result.same_code else 'differs'}.")
    out()


def _did_something(step: Step | None) -> bool:
    return step is not None and _worth_a_line(step) and not step.selects


def _first_difference(row: Row, context: int, limit: int | None) -> None:
    out(f"\nfirst difference: {row.name}", "bold")
    one, other = row.states
    if one is None or other is None:
        out(f"  it fails on the {'-' if one is None else '+'} side alone")
    else:
        show_diff(lines_of(one), lines_of(other), real_hunks(one, other), context=context, limit=limit)
