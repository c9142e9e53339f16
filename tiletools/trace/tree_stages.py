"""The visualizer's result as plain data, in the form that TileLang's has: a list of stages, each with its rows."""

from __future__ import annotations

import html
from collections.abc import Iterator, Sequence
from typing import Any

from tiletools.core.compiler.structure_tree import TILE_OPERATION
from tiletools.core.cuda.source_map import Line, MappedText
from tiletools.core.model.request import Run
from tiletools.trace import diff
from tiletools.trace.listing import split_lines
from tiletools.trace.tree_capture import TreeStep

TreeStage = dict[str, Any]
Row = dict[str, Any]


def stages_of(run: Run[MappedText | None], steps: Sequence[TreeStep]) -> list[TreeStage]:
    """The script's text, the tree that the first pass gets, and a stage for each pass."""
    script, first = run.request.script, run.kernels[0]
    rows = [_row("equal", (text, None)) for text in split_lines(script.text)]
    stages: list[TreeStage] = [{"name": "source code", "flag": "source", "rows": rows, "file": str(script.path)}]
    if steps:
        rows = [_row("add", line) for line in steps[0].before.lines()]
        stages.append({"name": "(input)", "flag": "input", "rows": rows, "arch": first.kernel.arch})
        if first.value:
            stages[-1]["code"] = [_row("equal", line) for line in first.value.lines()]
    for number, step in enumerate(steps, 1):
        rows = list(_diff_rows(step.before, step.after or step.before))
        flag = "changed" if any(row["t"] != "equal" for row in rows) else "no-op"
        facts = {"flag": flag, "seconds": step.seconds} if step.after else {"flag": "failed"}
        stages.append({"name": f"[{number:02}] {step.name}", **facts, "rows": rows})
    return stages


def _diff_rows(before: MappedText, after: MappedText) -> Iterator[Row]:
    old, new = list(before.lines()), list(after.lines())
    done = 0
    for hunk in diff.hunks([text for text, _ in old], [text for text, _ in new]):
        yield from (_row("equal", line) for line in new[done : hunk.added.start])
        yield from (_row("del", old[at]) for at in hunk.removed)
        yield from (_row("add", new[at]) for at in hunk.added)
        done = hunk.added.stop
    yield from (_row("equal", line) for line in new[done:])


def _row(kind: str, line: Line) -> Row:
    text, position = line
    place = {"file": position.file, "line": position.line} if position else {}
    return {"t": kind, "s": text, "h": html.escape(text), "op": text.endswith(TILE_OPERATION), **place}
