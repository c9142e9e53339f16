"""The folder for the files of sessions. It is kept in IKET's variable, so that child processes share it."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

DEFAULT_FOLDER = "tiletools-timeline"
_VARIABLE = "TL_IKET_OUTPUT_DIR"

Folder = str | os.PathLike[str]


def set_output_dir(path: Folder | None) -> Path | None:
    """Create this folder, and have sessions write there. None goes back to the default."""
    if path is None:
        os.environ.pop(_VARIABLE, None)
        return None
    os.environ[_VARIABLE] = str(folder := _created(path))
    return folder


def output_dir(default: Folder | None = None) -> Path | None:
    """The folder that has been set, else `default`."""
    path = os.environ.get(_VARIABLE) or default
    return None if path is None else _absolute(path)


def folder_in_use() -> Path:
    """Where a session that ended now would write."""
    return output_dir() or _absolute(DEFAULT_FOLDER)


def output_path(name: str, *, directory: Folder | None = None) -> Path:
    """A place for a file of the script's own beside the timelines, or in `directory`. The folder is created."""
    return _created(directory or folder_in_use()) / name


def trace_files(*, directory: Folder | None = None) -> list[Path]:
    """The traces that have been written, the largest first."""
    traces = _absolute(directory or folder_in_use()).glob("*.trace.json")
    return sorted(traces, key=lambda trace: (-trace.stat().st_size, trace))


def profile_command(
    command: str | Sequence[str], *, directory: Folder, postprocess: str = "all", clobber: bool = True
) -> str:
    """A shell command that runs `command` and leaves its timelines in `directory`.

    A session records by itself, so no profiler stands in front, and `postprocess` and `clobber` change nothing.
    """
    words = command if isinstance(command, str) else shlex.join(map(str, command))
    return f"{shlex.join(['env', f'{_VARIABLE}={_absolute(directory)}'])} {words}"


def _absolute(path: Folder) -> Path:
    return Path(path).expanduser().absolute()


def _created(path: Folder) -> Path:
    (folder := _absolute(path)).mkdir(parents=True, exist_ok=True)
    return folder
