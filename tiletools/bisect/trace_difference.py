"""Compares the traces of the two releases between which a fault of the compiler has come or gone."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from tiletools.bisect.attempting import run_module
from tiletools.bisect.history import History
from tiletools.bisect.release_cache import Edition
from tiletools.core.model.failure import Stage
from tiletools.core.model.request import Request
from tiletools.core.workers.runner import in_parallel
from tiletools.trace import first_difference


def with_difference(
    history: History, sides: Sequence[Edition], request: Request, tell: Callable[[str], None]
) -> History:
    """The history as it is, if its failure is not one of compiling or of compiled code."""
    failure = history.failure
    if not (failure and failure.kernel) or failure.stage in (Stage.SCRIPT, Stage.FRONTEND) or failure.blame == "author":
        return history
    tell(f"comparing the traces of {sides[0].name} and {sides[1].name}")
    script = request.script
    words = [f"{script.path}{f'::{script.test}' if script.test else ''}", f"--kernel={failure.kernel}", "--configs=1"]
    words += [f"--arch={history.arch}", *(f"--call={each}" for each in request.calls)]
    with tempfile.TemporaryDirectory(prefix="tiletools-") as scratch:

        def traced(at: int) -> Path:
            folder = Path(scratch, str(at))
            run_module(
                "tiletools.trace", [*words, f"--trace-dir={folder}", "--", *script.args], sides[at].environment()
            )
            return folder

        found = first_difference(*in_parallel(traced, range(2)))
    return replace(history, first_differing_pass=found[0], difference=found[1]) if found else history
