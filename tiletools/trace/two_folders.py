"""Where two saved traces first differ, for another tool."""

from __future__ import annotations

from pathlib import Path

from tiletools.trace.compare import compare, pair_kernels, real_hunks
from tiletools.trace.file_format import FILE_NAME, read_record
from tiletools.trace.listing import lines_of
from tiletools.trace.model import build_trace

_SHOWN_LINES = 20


def first_difference(one: Path, other: Path) -> tuple[str, str] | None:
    """The pass, and the start of its diff. Each folder has one trace, at any depth."""
    paths = [next(each.rglob(FILE_NAME), None) for each in (one, other)]
    traces = [build_trace(read_record(each).events).kernels for each in paths if each]
    pairs = pair_kernels(*traces) if len(traces) == 2 else ()
    rows = (compare(left, right).first_difference for left, right in pairs if left and right)
    if not (row := next(filter(None, rows), None)):
        return None
    before, after = row.states
    if before is None or after is None:
        return row.name, f"it fails on the {'older' if before is None else 'newer'} side alone"
    lines = [
        f"{sign}{side[at].text}"[:400]
        for hunk in real_hunks(before, after)
        for sign, side, places in (("-", lines_of(before), hunk.removed), ("+", lines_of(after), hunk.added))
        for at in places
    ]
    return row.name, "\n".join(lines[:_SHOWN_LINES])
