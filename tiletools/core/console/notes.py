"""What a command says about a run that was not the real thing."""

from __future__ import annotations

from collections.abc import Iterator

from tiletools.core.console import terminal
from tiletools.core.model.position import Position
from tiletools.core.model.request import Run


def show_notes(run: Run[object]) -> None:
    """Say on stderr where a dry run was not the real thing."""
    for level, _, text in notes_of(run):
        terminal.say(f"{level}: {text}", "yellow" if level == "warning" else "dim")


def notes_on_setup(run: Run[object]) -> Iterator[tuple[str, Position | None, str]]:
    """What a run on a virtual GPU has changed or left out: `warning` or `note`, the line, and the text."""
    ending = run.ending
    if need := run.moved_for:
        script = run.request.script.path
        yield "note", need.position, f"{script.name} {need.text(script)}; so the arch is {run.request.arch}"
    if ending.placeholders:
        yield "warning", None, f"not installed, and replaced by a placeholder: {', '.join(ending.placeholders)}"
    if ending.configs_left_out:
        yield "note", None, f"{ending.configs_left_out} autotuner configs were left out; --configs 0 takes all"


def notes_of(run: Run[object]) -> Iterator[tuple[str, Position | None, str]]:
    """Those notes, and where a dry run was not the real thing."""
    ending, stop = run.ending, run.ending.stop
    yield from notes_on_setup(run)
    if checks := list(dict.fromkeys(ending.passed_over)):
        places = ", ".join(map(str, checks[:3]))
        yield "note", checks[0], f"a dry run has no real values, so the script's checks were passed over ({places})"
    if not run.kernels:
        return
    if ending.uncalled:
        yield "note", None, f"other kernels need arguments, as in --call '{ending.uncalled[0]}'"
    for each in ending.skipped:
        yield "note", each.position, f"the dry run left out {each.position}: {each.reason} ({each.message[:200]})"
    if stop:
        place = f" at {stop.position}" if stop.position else ""
        level, what = ("warning", "cannot make the kernel") if stop.resumed else ("note", "stopped")
        yield level, stop.position, f"the dry run {what}{place}: {stop.reason} ({stop.message[:200]})"
