"""`--watch`: a command again whenever its script is saved, and what has changed in its figures."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Iterator, Mapping
from typing import Any

_NAMES = ("name", "kernel", "arch", "level")
_TIMED = ("launches", "results")  # their `seconds` are ours, and no figure of the kernel's
_NO_FIGURES = ("file", "line", "code", "call", "reason", "message", *_NAMES)


def wait_for_a_save(files: Collection[str], since: int) -> None:
    """Return when one of the files has been written after this time, in nanoseconds, and is there."""
    import watchfiles

    def is_saved() -> bool:
        with contextlib.suppress(OSError):  # an editor may be replacing one
            return max(os.stat(each).st_ctime_ns for each in files if os.path.exists(each) or len(files) == 1) > since
        return False

    folders = {os.path.dirname(os.path.realpath(each)) for each in files}
    options: dict[str, Any] = {"recursive": False, "rust_timeout": 500, "yield_on_timeout": True, "watch_filter": None}
    for _ in watchfiles.watch(*filter(os.path.isdir, folders), **options):
        if is_saved():
            return


def changed_figures(old: Mapping[str, object], new: Mapping[str, object]) -> list[str]:
    """A line for each figure that both have, and in which they differ."""
    return [
        f"{name}: {_shown(old[name])} -> {_shown(new[name])}" for name in new if old.get(name, new[name]) != new[name]
    ]


def _shown(value: object) -> str:
    return f"{value:,}" if type(value) is int else f"{value:.4g}" if isinstance(value, float) else str(value)


def figures_in(document: Mapping[str, Any]) -> Iterator[tuple[str, object]]:
    """Those of a command's JSON object, by name."""
    yield from ((key, document[key]) for key in ("verdict", "checks_passed") if key in document)
    if "findings" in document:
        yield "findings", len(document["findings"])
    for key in ("kernels", *_TIMED):
        seen: list[str] = []
        for item in document.get(key, ()):
            seen.append(name := " ".join(str(item[each]) for each in _NAMES if item.get(each)))
            name += f" #{seen.count(name)}" * (seen.count(name) > 1)
            inner = {each: value for part in item.get("functions", ())[:1] for each, value in part.items()}
            for figure, value in {**inner, **item}.items():
                is_plain = isinstance(value, int | float | str) or figure in ("grid", "block")
                if is_plain and figure not in _NO_FIGURES and not (figure == "seconds" and key in _TIMED):
                    yield f"{name}, {figure.replace('_', ' ')}", value
