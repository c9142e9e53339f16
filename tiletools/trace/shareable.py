"""One page of a script's trace that can be sent to strangers."""

from __future__ import annotations

import ast
import collections
import io
import tempfile
import tokenize
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from tiletools.core.console.privacy import Privacy
from tiletools.core.model.failure import Stage
from tiletools.core.model.request import Request, Run
from tiletools.core.model.syntax import parse_python, statements_at
from tiletools.core.workers.runner import Limits
from tiletools.trace.at_findings import trace_findings
from tiletools.trace.file_format import Event, read_record
from tiletools.trace.filling import trace_script
from tiletools.trace.kernel_tracing import TracePlan
from tiletools.trace.page import render_page
from tiletools.trace.run_files import header, start_run

_TEXTS = ("script", "text", "unabridged", "message", "label", "name", "kernel_name")


def shareable_page(
    request: Request,
    privacy: Privacy,
    *,
    whole_source: bool,
    nvcc: bool = False,
    at_pass: str | None = None,
    simulated: Run[None] | None = None,
    limits: Limits | None = None,
) -> tuple[Run[None], str]:
    """Trace a script, and give the run and an HTML page of its failing kernel, open at the failure or `at_pass`.

    Without `whole_source`, the page has only that kernel's own lines of the script. With `nvcc`, the CUDA is compiled.
    `simulated` is the request's run in the simulator. The page then has its kernels and findings.
    """
    script = request.script.path
    with tempfile.TemporaryDirectory(prefix="tiletools-") as folder:
        files = start_run(Path(folder), header(script.name), script.parent, page=False)
        if simulated:
            trace_findings(simulated, TracePlan(files), limits)
        run = simulated or trace_script(request, TracePlan(files, nvcc=nvcc), limits=limits)
        events = list(read_record(files.record).events)
    failure = None if simulated else run.failure or next((each.failure for each in run.kernels if each.failure), None)
    if failure or not whole_source:
        name = request.kernel or (failure and failure.kernel)
        kernels = [e["kernel"] for e in events if e["event"] == "kernel" and (simulated or e["name"] == name)]
        kept = [str(failure.kernel_index)] if failure else kernels[:1]
        events = [event for event in events if event.get("kernel") in (None, *kept)]
    if not whole_source:
        events = list(_with_kernels_only(events))
    if at_pass:
        events.append({"event": "view", "link": f"pass={'input' if at_pass == 'frontend' else at_pass}"})

    def cleaned(event: Event) -> Event:
        scrub = privacy.scrub_message if event.get("stage") == Stage.SCRIPT else privacy.scrub
        texts: dict[str, Any] = {key: scrub(event[key]) for key in _TEXTS if isinstance(event.get(key), str)}
        return {**event, **texts}

    return run, render_page(map(cleaned, events))


def _with_kernels_only(events: Sequence[Event]) -> Iterator[Event]:
    """The events, with nothing of the user's files but the functions that the IR came from."""
    origins: dict[str, set[int]] = collections.defaultdict(set)
    failed: dict[str, set[int]] = collections.defaultdict(set)
    for event in events:
        for path, lines in event.get("origins", {}).items():
            origins[path].update(lines)
        if event["event"] == "failure" and event["line"]:
            failed[event["file"]].add(event["line"])
    for event in events:
        if event["event"] != "source":
            yield {**event, "label": ""} if event["event"] == "kernel" else event
        elif (path := event["path"]) in origins or path in failed:
            # An excerpt may not parse. Of the rest, the page gets only which lines stand for which.
            yield {**event, "text": _excerpt(event["text"], origins[path], failed[path]), "unabridged": event["text"]}


def _excerpt(text: str, origins: Collection[int], failed: Collection[int]) -> str:
    """The innermost functions round `origins` and the statements at `failed`, each on its own lines, with no prose."""
    tree, kept = parse_python(text), set(failed)
    for line in origins:
        functions = [each for each in statements_at(tree, line) if isinstance(each, ast.FunctionDef)]
        # A factory's own lines, such as a constant, are no reason to show all of it.
        if functions and not any(
            isinstance(each, ast.FunctionDef) and _holds(each, origins) for each in functions[-1].body
        ):
            kept.update(_lines(functions[-1]))
        else:
            kept.add(line)
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            kept.difference_update(_lines(node))
    lines = text.split("\n")
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        if token.type == tokenize.COMMENT:
            row, column = token.start
            lines[row - 1] = lines[row - 1][:column].rstrip()
    return "\n".join(line if number in kept else "" for number, line in enumerate(lines, 1)).rstrip("\n") + "\n"


def _lines(node: ast.stmt) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def _holds(node: ast.stmt, lines: Collection[int]) -> bool:
    return any(line in lines for line in _lines(node))
