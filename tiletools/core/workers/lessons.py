"""What a lasting server learns from its commands: each preparation and import that one of them had to wait for."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import cast

from tiletools.core.errors import ToolError
from tiletools.core.files import write_whole

_lessons: Path | None = None
_learnt: set[bytes] = set()


def keep_lessons_in(folder: Path) -> None:
    """In a lasting server: its branches leave there what they had to prepare, so that it can do that for later ones."""
    global _lessons
    folder.mkdir()
    _lessons = folder


def is_lasting() -> bool:
    """Whether this is a lasting server, or was forked from one."""
    return _lessons is not None


def new_lessons() -> list[Callable[[], object]]:
    """Those that have been left since the last call."""
    jobs = []
    for each in sorted(_lessons.glob("[!.]*"), key=os.path.getmtime) if _lessons else ():
        jobs.append(each.read_bytes())
        each.unlink()
    return [functools.partial(learn, each) for each in jobs]


def learn(job: bytes) -> None:
    """Call a pickled function, unless this process or its server has."""
    if job not in _learnt:
        pickle.loads(job)()
        _learnt.add(job)


def teach(job: bytes) -> None:
    """Leave a pickled function for the lasting server, if there is one."""
    if _lessons and job not in _learnt:
        with contextlib.suppress(ToolError):
            write_whole(_lessons / hashlib.sha256(job).hexdigest(), job)


def _import_all(names: tuple[str, ...]) -> None:
    for each in names:
        importlib.import_module(each)


def unpickled(job: bytes) -> Callable[[], object]:
    """A job's function. The next command's workers need not import the code of ours that this takes."""
    known = set(sys.modules) if _lessons else ()
    function = pickle.loads(job)
    if known and (new := sorted(each for each in sys.modules.keys() - known if each.startswith("tiletools."))):
        teach(pickle.dumps(functools.partial(_import_all, tuple(new))))
    return cast(Callable[[], object], function)
