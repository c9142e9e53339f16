"""The visualizer's stages as the trace's page, and as text."""

from __future__ import annotations

import linecache
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from tiletools.core.model.failure import Failure
from tiletools.trace.file_format import Event, failure_event
from tiletools.trace.model import CODEGEN, PASS
from tiletools.trace.page import render_page
from tiletools.trace.run_files import header, source_event
from tiletools.trace.tree_stages import Row, TreeStage

_KERNEL = "0"
_SIGNS = {"add": "+", "del": "-", "equal": " "}


def emit_html(title: str, stages: Sequence[TreeStage], failure: Failure | None = None) -> str:
    """A page that needs no other file. `stages` may be any selection of those that `build_pass_data` gave."""
    ending = failure_event(failure, _KERNEL) if failure else {"event": "finish", "kernel": _KERNEL, "status": "done"}
    return render_page([header(title), *_sources(stages), *_kernel_events(title, stages), ending])


def emit_txt(title: str, stages: Sequence[TreeStage]) -> str:
    """Each stage under a heading, with `+` and `-` before the lines that its pass added and removed."""
    sections = (
        f"== {stage['name']}: {stage['flag']}\n" + "".join(f"{_SIGNS[row['t']]} {row['s']}\n" for row in stage["rows"])
        for stage in stages
    )
    return "\n".join([f"The passes of {title}\n", *sections])


def _sources(stages: Sequence[TreeStage]) -> Iterator[Event]:
    texts = {
        stage.get("file", "source"): "\n".join(row["s"] for row in stage["rows"])
        for stage in stages
        if stage["flag"] == "source"
    }
    files = dict.fromkeys([*texts, *(row["file"] for stage in stages for row in stage["rows"] if "file" in row)])
    for file in files:
        yield source_event(file, texts.get(file) or "".join(linecache.getlines(file)), Path(next(iter(files))).parent)


def _kernel_events(title: str, stages: Sequence[TreeStage]) -> list[Event]:
    start = next((stage for stage in stages if stage["flag"] == "input"), {})
    events: list[Event] = []
    numbers: dict[str, int] = {}

    def add(event: str, **fields: object) -> None:
        events.append({"event": event, "kernel": _KERNEL, **fields})

    def state(rows: Sequence[Row], without: str, language: str = "tir") -> list[int]:
        rows = [row for row in rows if row["t"] != without]
        text = "\n".join(row["s"] for row in rows)
        if text not in numbers:
            numbers[text] = len(numbers)
            files = sorted({row["file"] for row in rows if "file" in row})
            origins = {file: [row["line"] if row.get("file") == file else 0 for row in rows] for file in files}
            add("listing", listing=numbers[text], name=title, language=language, text=text, origins=origins)
        return [numbers[text]]

    add("kernel", name=title, arch=start.get("arch"), label="")
    passes = [stage for stage in stages if stage["flag"] not in ("source", "input")]
    for index, stage in enumerate(passes):
        name = re.sub(r"^\[\d+\] ", "", stage["name"])
        add("begin", index=index, name=name, kind=PASS, depth=0, before=state(stage["rows"], "add"))
        if stage["flag"] != "failed":
            add("end", index=index, after=state(stage["rows"], "del"), seconds=stage.get("seconds", 0))
    if "code" in start:
        last = state((passes[-1] if passes else start)["rows"], "del")
        add("begin", index=len(passes), name=CODEGEN, kind=CODEGEN, depth=0, before=last)
        add("end", index=len(passes), after=state(start["code"], "del", "cpp"), seconds=0)
    return events
