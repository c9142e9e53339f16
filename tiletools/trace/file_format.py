"""The trace on disk: one JSON object a line, each an event, appended as it happens.

docs/trace.md defines the format. A trace of any earlier format must always open, so keys and kinds of event may be
added, but none may go or change its meaning without a new FORMAT and a step in `read_record` that upgrades the old.
"""

from __future__ import annotations

import json
import os
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tiletools.core.errors import ToolError, UsageError
from tiletools.core.model.failure import Failure, Stage
from tiletools.core.model.position import shown_path

FORMAT = 1
FILE_NAME = "trace.jsonl"
_ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False)

Event = dict[str, Any]
_TEXT_OR_NULL = (str, type(None))

# The keys that each kind of event must have. A list's items are integers.
_KEYS: dict[str, dict[str, type | tuple[type, ...]]] = {
    "trace": {"script": str, "tilelang": str},
    "source": {"path": str, "name": str, "text": str},
    "kernel": {"kernel": str, "name": str, "arch": _TEXT_OR_NULL, "label": str},
    "listing": {"kernel": str, "listing": int, "name": str, "language": str, "text": str, "origins": dict},
    "begin": {"kernel": str, "index": int, "name": str, "kind": str, "depth": int, "before": list},
    "end": {"kernel": str, "index": int, "after": list, "seconds": (int, float)},
    "finish": {"kernel": str, "status": str},
    "failure": {"stage": str, "type": str, "message": str, "file": _TEXT_OR_NULL, "line": (int, type(None))},
    "view": {"link": str},
    "comparison": {"left": str, "right": str, "left_steps": list, "right_steps": list, "differing": list},
    "unpaired": {"kernel": str, "side": str},
    "finding": {"kernel": str, "kind": str, "message": str, "file": _TEXT_OR_NULL, "other_file": _TEXT_OR_NULL},
}


@dataclass(frozen=True)
class Record:
    """The events of one file."""

    path: Path
    events: tuple[Event, ...]
    cut_off: bool  # the last line was incomplete, and is left out


def is_known(event: Event) -> bool:
    """Whether this release knows the kind of an event. Raises `ValueError` for a known one that is malformed."""
    keys = _KEYS.get(event["event"], {})
    for key, kind in keys.items():
        value = event.get(key)
        lists = value.values() if isinstance(value, dict) else [value] if isinstance(value, list) else []
        if not isinstance(value, kind) or not all(
            isinstance(each, list) and {*map(type, each)} <= {int} for each in lists
        ):
            raise ValueError(f"a {event['event']!r} event has no valid {key!r}")
    return bool(keys)


def encode(event: Event) -> str:
    """One line of the file."""
    return _ENCODER.encode(event) + "\n"


def failure_event(failure: Failure, kernel_id: str | None) -> Event:
    """A kernel's failure, or with no id the script's. A later one for the same kernel replaces it."""
    fields = failure.as_json()
    return {"event": "failure", **fields, "kernel": kernel_id, "kernel_name": fields["kernel"]}


def failure_from(event: Event) -> Failure:
    """The failure that an event tells of."""
    place = (event.get("file"), event.get("line"), event.get("pass"))
    whose: dict[str, Any] = {"kernel": event.get("kernel_name"), "arch": event.get("arch")}
    return Failure(Stage(event["stage"]), event["type"], event.get("name", ""), event["message"], *place, **whose)


class Appender:
    """Adds each text to a file in one system call: processes may share the file, and a crash loses nothing."""

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
        weakref.finalize(self, os.close, self._descriptor).atexit = False  # a trace is finished at exit

    def __call__(self, text: str) -> None:
        data = text.encode()
        while data:  # a second round means a full disk, and raises the error that says so
            data = data[os.write(self._descriptor, data) :]


def find_record(path: str | os.PathLike[str]) -> Path | None:
    """The saved trace that a path stands for: the file itself, its folder, or the page beside it."""
    path = Path(path)
    if path.is_dir():
        path /= FILE_NAME
    elif path.suffix == ".html":
        path = path.with_name(FILE_NAME)
    if not path.is_file():
        return None
    try:
        with path.open("rb") as file:
            return path if path.suffix == ".jsonl" or file.read(16) == b'{"event":"trace"' else None
    except OSError as error:
        raise UsageError(f"cannot read {shown_path(path)}: {error.strerror}") from None


def read_record(path: Path) -> Record:
    """Read a trace, which may have been cut off at any byte."""
    name = shown_path(path)
    *lines, rest = path.read_bytes().split(b"\n")
    header = _decode(lines[0]) if lines else None
    if header is None or header["event"] != "trace" or not isinstance(header.get("format"), int):
        raise ToolError(f"{name} is not a trace, or was cut off within its first line")
    if header["format"] > FORMAT:
        raise ToolError(f"{name} has format {header['format']}, and this tiletools reads up to {FORMAT}: upgrade it")
    events = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        event = _decode(line)
        if event is None:
            raise ToolError(f"{name} is damaged: line {number} is not an event")
        events.append(event)
    last = _decode(rest)
    return Record(path, (*events, last) if last else tuple(events), cut_off=bool(rest.strip()) and last is None)


def _decode(line: bytes) -> Event | None:
    try:
        event = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return event if isinstance(event, dict) and "event" in event else None
