"""A file for each side of each pass, written as the passes run, where TileLang's tracer puts them."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from tiletools.core.files import write_whole
from tiletools.trace.dump import file_word
from tiletools.trace.file_format import Event
from tiletools.trace.lower_record import phase_and_name


class PassFiles:
    """Writes the first kernel of a run into the run's folder, and each later one into a folder beside that."""

    def __init__(self, run: Path) -> None:
        self._run = run
        self._kernels: dict[str, _KernelFiles] = {}
        self._has_first = False

    def write(self, events: Iterable[Event]) -> None:
        """Take the next events of the trace. Raises `ToolError`."""
        for event in events:
            key = event.get("kernel")
            if event["event"] == "kernel":
                later = self._run.with_name(f"{self._run.name}_{file_word(event['name'])}_{key}")
                self._kernels[event["kernel"]] = _KernelFiles(later if self._has_first else self._run)
                self._has_first = True
            elif key in self._kernels and event["event"] in ("finish", "failure"):
                del self._kernels[key]
            elif key in self._kernels:
                self._kernels[key].take(event)


class _KernelFiles:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._texts: dict[int, str] = {}  # by listing
        self._after: dict[int, Path] = {}  # by step
        self._written: dict[tuple[int, ...], Path] = {}  # by state

    def take(self, event: Event) -> None:
        if event["event"] == "listing":
            self._texts[event["listing"]] = event["text"].removesuffix("\n") + "\n"
        elif event["event"] == "begin" and (place := phase_and_name(event)):
            phase, name = place
            folder, stem = self._folder / file_word(phase), f"{event['index']:02}_{file_word(name)}"
            self._put(folder / f"{stem}_before.tir", tuple(event["before"]))
            self._after[event["index"]] = folder / f"{stem}_after.{'cpp' if phase == 'codegen' else 'tir'}"
        elif event["event"] == "end" and event["index"] in self._after:
            self._put(self._after[event["index"]], tuple(event["after"]))

    def _put(self, path: Path, state: tuple[int, ...]) -> None:
        """Three files in four repeat an earlier one, and a link costs neither time nor room."""
        if state in self._written:
            with contextlib.suppress(OSError):  # its folder is new, or the file system has no links
                os.link(self._written[state], path)
                return
        self._written[state] = write_whole(path, "\n".join(self._texts[number] for number in state))
