"""A failed test as a command for GitHub Actions, which shows it on the line."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

_IN_TEXT = {ord("%"): "%25", ord("\r"): "%0D", ord("\n"): "%0A"}
_IN_PROPERTY = {**_IN_TEXT, ord(":"): "%3A", ord(","): "%2C"}


def annotation(report: Any, root: Path) -> str:
    """On the line of the finding or the failure, or else on the test's. `root` is pytest's."""
    file, line = getattr(report, "tiletools_place", None) or (root / report.fspath, (report.location[1] or 0) + 1)
    place = {"file": os.path.relpath(file, os.environ.get("GITHUB_WORKSPACE")), "line": line, "title": report.nodeid}
    properties = ",".join(f"{name}={str(value).translate(_IN_PROPERTY)}" for name, value in place.items())
    return f"::error {properties}::{getattr(report, 'tiletools_text', report.longreprtext).translate(_IN_TEXT)}"
