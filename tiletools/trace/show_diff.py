"""Draws diffs and IR on the terminal."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence

from tiletools.core.console import terminal
from tiletools.core.model.position import Position
from tiletools.trace import diff
from tiletools.trace.listing import Line

_STYLES = {"-": "red", "+": "green", " ": "dim"}

Row = tuple[str, Line, Sequence[Line]]  # the sign, the line, and the lines on the other side of its hunk


def out(text: str = "", style: str = "") -> None:
    """Print one line of a result."""
    terminal.say(text, style, stderr=False)


def show_diff(
    old: Sequence[Line],
    new: Sequence[Line],
    hunks: Sequence[diff.Hunk],
    *,
    context: int = 3,
    only: Collection[Position] = (),
    limit: int | None = None,
) -> None:
    """Print the changed lines and their context, each after the user's line that it comes from.

    With `only`, print just the changed lines that come from those lines. With `limit`, print at most so many.
    """
    rows = list(_rows(old, new, hunks))
    changed = [at for at, (sign, line, _) in enumerate(rows) if sign != " " and (not only or line.origin in only)]
    reach = 0 if only else context
    shown = sorted({near for at in changed for near in range(max(at - reach, 0), min(at + reach + 1, len(rows)))})
    several_files = len({line.origin.file for _, line, _ in rows if line.origin}) > 1
    places = {at: _place(rows[at][1].origin, several_files) for at in shown}
    width = max(map(len, places.values()), default=0)
    for count, at in enumerate(shown[:limit]):
        if count and at != shown[count - 1] + 1:
            out(f"{'':>{width + 2}}   ...", "dim")
        _show_row(f"  {places[at]:>{width}} ", *rows[at])
    if limit is not None and len(shown) > limit:
        out(f"  ... {len(shown) - limit} more lines (--diff or the page has them)", "dim")


def _place(origin: Position | None, with_file: bool) -> str:
    return "" if origin is None else f"{os.path.basename(origin.file) if with_file else ''}:{origin.line}"


def _rows(old: Sequence[Line], new: Sequence[Line], hunks: Sequence[diff.Hunk]) -> Iterator[Row]:
    at = 0
    for hunk in hunks:
        removed, added = [old[index] for index in hunk.removed], [new[index] for index in hunk.added]
        yield from ((" ", line, ()) for line in new[at : hunk.added.start])
        yield from (("-", line, added) for line in removed)
        yield from (("+", line, removed) for line in added)
        at = hunk.added.stop
    yield from ((" ", line, ()) for line in new[at:])


def _show_row(margin: str, sign: str, line: Line, others: Sequence[Line]) -> None:
    if not (terminal.is_fancy() and others and line.text.isprintable()):
        out(f"{margin}{sign} {line.text}".rstrip(), _STYLES[sign])
        return
    from rich.text import Text

    text = Text(f"{margin}{sign} {line.text}", _STYLES[sign])
    start = len(text) - len(line.text.lstrip())
    for begin, end in diff.changed_words(line.key, [other.key for other in others]):
        text.stylize("bold underline", start + begin, start + end)
    terminal.console().print(text, soft_wrap=True)
