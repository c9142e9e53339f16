"""Draws for a person: results on stdout, and progress, warnings and failures on stderr."""

from __future__ import annotations

import contextlib
import functools
import io
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from tiletools.core.model.failure import Failure, Stage
from tiletools.core.model.need import MISSING_FEATURE
from tiletools.core.model.position import shown_path
from tiletools.core.model.script import source_line

if TYPE_CHECKING:
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

_MESSAGE_LINES = 12
_MESSAGE_WIDTH = 400
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_live: list[Live] = []


def is_fancy(*, stderr: bool = False) -> bool:
    """Whether the stream is a terminal on which colours and live lines are wanted."""
    stream = sys.stderr if stderr else sys.stdout
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


@functools.cache
def console(*, stderr: bool = False) -> Console:
    """rich's console for a stream. Text is never read as markup, and a pipe gets no escape codes or wrapping."""
    from rich.console import Console

    fancy = is_fancy(stderr=stderr)
    width = None if fancy else 200
    return Console(stderr=stderr, force_terminal=fancy, markup=False, highlight=False, emoji=False, width=width)


def printable(text: str) -> str:
    """A text in which control characters from a script cannot steer the terminal."""
    return _CONTROL.sub("\ufffd", text)


def say(text: str, style: str = "", *, stderr: bool = True) -> None:
    """Print one message."""
    text = printable(text)
    if is_fancy(stderr=stderr):
        console(stderr=stderr).print(text, style=style or None, soft_wrap=True)
    else:
        print(text, file=sys.stderr if stderr else sys.stdout, flush=True)


def warn(text: str) -> None:
    """Print a warning on stderr."""
    say(f"warning: {text}", "yellow")


def show_code(text: str, language: str) -> None:
    """Print source code on stdout, highlighted on a terminal."""
    if is_fancy():
        from rich.syntax import Syntax

        console().print(Syntax("", language, theme="ansi_dark").highlight(text.rstrip("\n")), soft_wrap=True, end="")
    else:
        print(text, end="" if text.endswith("\n") else "\n", flush=True)


def as_html(text: Text) -> str:
    """What a terminal would show, for a notebook with a light or a dark theme."""
    from rich.console import Console

    page = Console(file=io.StringIO(), record=True, force_jupyter=False, color_system="standard")
    page.print(text, soft_wrap=True)
    return page.export_html(inline_styles=True, code_format='<pre style="white-space:pre-wrap">{code}</pre>')


def echo(text: str) -> None:
    """Pass the script's own output on to stderr."""
    sys.stderr.write(text)
    sys.stderr.flush()


@contextlib.contextmanager
def progress(first: str) -> Iterator[Callable[[str], None]]:
    """Show what is being done, and yield the function that changes it. A pipe gets a line every few seconds."""
    if is_fancy(stderr=True):
        from rich.live import Live
        from rich.spinner import Spinner
        from rich.text import Text

        spinner = Spinner("dots", Text(first))
        live = Live(spinner, console=console(stderr=True), transient=True, redirect_stdout=False, refresh_per_second=8)
        with live, contextlib.ExitStack() as ending:
            _live.append(live)
            ending.callback(_live.pop)
            yield lambda text: spinner.update(text=Text(text))
        return
    latest, done, started = [first], threading.Event(), time.monotonic()

    def tell() -> None:
        told, pause = None, 2.0
        while not done.wait(pause):
            if told != latest[0]:
                say(f"[{time.monotonic() - started:.0f} s] {(told := latest[0])}")
            pause = 5.0

    threading.Thread(target=tell, daemon=True).start()
    try:
        yield functools.partial(latest.__setitem__, 0)
    finally:
        done.set()


@contextlib.contextmanager
def pausing_progress() -> Iterator[None]:
    """Take the line of progress off the terminal, so that the block can print on stdout."""
    for live in _live:
        live.stop()
    yield
    for live in _live:
        live.start()


def note(text: str) -> None:
    """Say something that is to stay, while progress is shown."""
    with pausing_progress():
        say(text)


def place_of(failure: Failure) -> str:
    """The stage, the pass, the kernel and the arch, in words."""
    fields = {"stage": failure.stage.value, "pass": failure.pass_name, "kernel": failure.kernel, "arch": failure.arch}
    place = ", ".join(f"{label} {value}" for label, value in fields.items() if value)
    return f"{place}; simulated: {failure.name}, blame {failure.blame}" if failure.blame else place


def failure_text(failure: Failure) -> str:
    """`file.py:LINE: error: message`, then the source line, the rest of the message, the stage and the pass."""
    first, *rest = failure.lines
    named = failure.stage in (Stage.SCRIPT, Stage.FRONTEND) or not first
    where = failure.position or (failure.file and shown_path(failure.file))
    lines = [f"{f'{where}: ' if where else ''}error: {failure.summary if named else first}"]
    if failure.position and (source := source_line(failure.position)):
        lines.append(f"{failure.position.shown_line:>5} | {source}")
    lines += [f"  {line}" for line in rest[:_MESSAGE_LINES] if line.strip()]
    if len(rest) > _MESSAGE_LINES:
        lines.append(f"  ... {len(rest) - _MESSAGE_LINES} more lines (--json has them)")
    if failure.need and failure.name != MISSING_FEATURE:
        lines.append(f"  {failure.need.text(failure.file)}")
    lines.append(f"  in {place_of(failure)}")
    return "\n".join(line if len(line) <= _MESSAGE_WIDTH else f"{line[:_MESSAGE_WIDTH]} ..." for line in lines)


def show_failure(failure: Failure, *, stderr: bool = True) -> None:
    """Print a failure."""
    first, _, rest = failure_text(failure).partition("\n")
    say(first, "bold red", stderr=stderr)
    say(rest, stderr=stderr)
