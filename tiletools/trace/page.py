"""The HTML page: the viewer, followed by the trace's events in a compact form.

The events stand last, in an element that the end of the file closes. So a page can grow as passes run, and is whole
at every moment: if the process dies, the page opens at the pass that was running.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator
from importlib import resources

from tiletools.core.model.position import Position
from tiletools.trace.file_format import Event, encode, is_known
from tiletools.trace.following import Follower
from tiletools.trace.listing import Listing, State, listing_from, split_lines

_SCRIPTS = (
    *("diff", "trace", "comparison", "view", "address"),  # what there is to show
    *("code", "steps", "panes", "bars", "theme"),  # drawing it
    *("cursor", "keys", "viewer"),  # changing it
)


@functools.cache
def page_head() -> str:
    """All of the page that stands before the events."""
    return _fill("page.html", style=_asset("viewer.css"), script="\n".join(_asset(f"{each}.js") for each in _SCRIPTS))


def framed(page: str) -> str:
    """A page as an element of another, such as a notebook."""
    return _fill("frame.html", page=page)


def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _fill(template: str, **values: str) -> str:
    import jinja2

    return jinja2.Environment(autoescape=True, keep_trailing_newline=True).from_string(_asset(template)).render(values)


class PageEncoder:
    """Turns events into the page's text. A page holds each line of a kernel once, and no absolute path."""

    def __init__(self) -> None:
        self._files: dict[str, str] = {}  # the name on the page, by path
        self._named: dict[str, str] = {}  # the text, by that name
        self._sources: dict[str, str] = {}  # the text, by path
        self._lines: dict[str, dict[str, int]] = {}
        self._inputs: dict[str, list[Listing]] = {}  # of the kernels whose first step has not begun
        self._followers: dict[str, Follower] = {}

    def __call__(self, event: Event) -> str:
        # Without a `<`, no text of the user's can end the element.
        return "".join(map(encode, self._for_page(event))).replace("<", "\\u003c")

    def _for_page(self, event: Event) -> Iterator[Event]:
        kernel = event.get("kernel") or ""
        match event["event"]:
            case "source":
                yield {"event": "source", "name": self._name(event), "text": event["text"]}
                self._sources[event["path"]] = event.get("unabridged") or event["text"]
            case "kernel":
                self._inputs[kernel] = []
                yield {key: value for key, value in event.items() if key != "replay"}
            case "listing":
                compact = self._listing(event)
                if kernel in self._inputs:
                    self._inputs[kernel].append(listing_from(event))
                elif event["language"] == "cpp" and kernel in self._followers:
                    compact["followed"] = self._followed(kernel, (listing_from(event),))
                yield compact
            case "begin" if kernel in self._inputs:
                given = tuple(self._inputs.pop(kernel))
                self._followers[kernel] = Follower(self._sources, given)
                yield {"event": "followed", "kernel": kernel, "followed": self._followed(kernel, given)}
                yield event
            case "failure" | "finding":
                message = event["message"]
                for path, name in self._files.items():
                    message = message.replace(path, name)
                files = {key: self._files.get(event.get(key) or "") for key in ("file", "other_file")}
                yield {**event, "message": message, **files}
            case _:
                yield event

    def _name(self, source: Event) -> str:
        """A file's name on the page. Only the same text, as on two sides of a comparison, has that name too."""
        if source["path"] not in self._files:
            names = (source["name"] + (f" ({count})" if count > 1 else "") for count in itertools.count(1))
            fitting = (name for name in names if self._named.setdefault(name, source["text"]) == source["text"])
            self._files[source["path"]] = next(fitting)
        return self._files[source["path"]]

    def _followed(self, kernel: str, state: State) -> dict[str, tuple[list[str], str]]:
        def named(lines: Iterable[Position]) -> list[str]:
            return [f"{self._files[each.file]}:{each.line}" for each in sorted(lines) if each.file in self._files]

        found = self._followers[kernel].every_line(state)
        return {name: (named(each.lines), each.how) for line, each in found.items() for name in named([line])}

    def _listing(self, event: Event) -> Event:
        known = self._lines.setdefault(event["kernel"], {})
        lines = [line.rstrip() for line in split_lines(event["text"].expandtabs(4))]
        keys = [line.lstrip() for line in lines]
        new = [key for key in dict.fromkeys(keys) if key not in known]
        known.update({key: number for number, key in enumerate(new, len(known))})
        return {
            **{key: event[key] for key in ("event", "kernel", "listing", "name", "language")},
            "new": new,
            "lines": [known[key] for key in keys],
            "indents": [len(line) - len(key) for line, key in zip(lines, keys, strict=True)],
            "origins": {self._files[path]: lines for path, lines in event["origins"].items() if path in self._files},
        }


def render_page(events: Iterable[Event]) -> str:
    """The whole page for a trace's events."""
    return page_head() + "".join(map(PageEncoder(), filter(is_known, events)))
