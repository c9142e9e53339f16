"""The files of a timeline, and its table of time by line."""

from __future__ import annotations

import io
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console, Group
from rich.table import Table
from rich.text import Text

from tiletools.core.files import is_free, write_output
from tiletools.timeline.model import LineTime, Timeline
from tiletools.timeline.perfetto import trace_json


@dataclass(frozen=True)
class Summary:
    """What is said of one timeline, and where the rest of it is."""

    kernel: str
    grid: tuple[int, int, int]
    warps: int
    sms: int
    seconds: float
    lines: tuple[LineTime, ...]
    warnings: tuple[str, ...]
    note: str | None
    trace: Path
    picture: Path


def stems(timelines: Sequence[Timeline], folder: Path) -> list[str]:
    """A file name for each timeline: its kernel's, numbered if an earlier timeline or a file of the user's has it."""
    names: list[str] = []

    def is_unused(stem: str) -> bool:
        return stem not in names and all(is_free(folder / f"{stem}.{end}") for end in ("trace.json", "png", "txt"))

    for timeline in timelines:
        numbered = (f"{timeline.kernel}-{number}" for number in itertools.count(2))
        names.append(next(filter(is_unused, itertools.chain([timeline.kernel], numbered))))
    return names


def write_files(timeline: Timeline, folder: Path, stem: str) -> Summary:
    """Writes STEM.trace.json, STEM.png and STEM.txt."""
    from tiletools.timeline.chart import png

    summary = Summary(
        timeline.kernel,
        timeline.grid,
        len(timeline.warps),
        len(set(timeline.warps["sm"].tolist())),
        timeline.seconds,
        timeline.lines,
        timeline.warnings,
        timeline.note,
        write_output(folder / f"{stem}.trace.json", trace_json(timeline)),
        write_output(folder / f"{stem}.png", png(timeline)),
    )
    text = io.StringIO()
    Console(file=text, width=160).print(render(summary))
    write_output(folder / f"{stem}.txt", text.getvalue())
    return summary


def render(summary: Summary) -> Group:
    """The table of time by line, under a heading."""
    roles = any(line.role for line in summary.lines)
    table = Table(box=None, pad_edge=False, header_style="dim")
    for heading in ["line", "what"] + ["warps"] * roles:
        table.add_column(heading, overflow="fold")
    for heading in ("count", "mean ns", "share of warp time"):
        table.add_column(heading, justify="right")
    files = {line.site.position.file for line in summary.lines if line.site.position}
    for line in summary.lines:
        site, position = line.site, line.site.position
        where = "" if position is None else str(position if len(files) > 1 else position.in_file)
        what = site.name + ("" if site.kind == "operation" else f" ({site.kind})")
        times = ["", ""] if site.kind == "mark" else [f"{line.seconds / line.count * 1e9:,.0f}", f"{line.share:.1%}"]
        cells = [where, what] + [line.role] * roles + [f"{line.count:,}", *times]
        table.add_row(*map(Text, cells), style="bold" if line.share >= 0.2 else None)
    title = Text.assemble(
        (summary.kernel, "bold"),
        f": {summary.seconds * 1e6:,.1f} µs, grid {summary.grid}, {summary.warps:,} warps on {summary.sms} SMs",
    )
    remarks = [Text(f"warning: {warning} (--buffer-mib)", "yellow") for warning in summary.warnings]
    return Group(title, table, *remarks, *[Text(f"note: {summary.note} (--max-slices)", "dim")] * bool(summary.note))
