"""Reads the argument of `--show` and of `--break`."""

from __future__ import annotations

import ast
import os
import re
from pathlib import Path

from tiletools.core.errors import UsageError
from tiletools.core.model.finding import Watchpoint
from tiletools.core.model.ipynb import with_plain_line
from tiletools.core.model.position import Position, shown_path
from tiletools.core.model.script import parse, read_source


def parse_watchpoint(text: str, script: Path | None, *, pauses: bool = False) -> Watchpoint:
    """`[FILE:]LINE[:BUFFER]`. A line inside a statement stands for the statement's first."""
    found = re.fullmatch(r"(?:(.+):)??([0-9]+)(?::([^\W\d]\w*))?", with_plain_line(text, script or ""))
    if not found or (pauses and found[3]) or not (found[1] or script):
        form = "a line, as in 31 or kernels.py:31" if pauses else "a line and perhaps a buffer, as in 31 or 31:acc"
        raise UsageError(f"{text!r} is not {form}")
    path, line = Path(os.path.abspath(found[1])) if found[1] else script, int(found[2])
    assert path
    if found[1] and script and not path.exists():
        path = Path(os.path.abspath(script.parent / found[1]))
    statements = (each for each in ast.walk(parse(read_source(path)[0], path)) if isinstance(each, ast.stmt))
    around = [each for each in statements if each.lineno <= line <= (each.end_lineno or 0)]
    inner = max(around, key=lambda each: each.lineno, default=None)
    body = getattr(inner, "body", None)
    if inner is None or (body and line >= body[0].lineno):
        raise UsageError(f"{shown_path(path)} has no statement on line {line}")
    return Watchpoint(Position(str(path), inner.lineno), found[3], pauses)
