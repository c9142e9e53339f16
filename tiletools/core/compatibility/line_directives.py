"""Asks TileLang's code generator for `#line` directives."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.older.line_markers import asking_for_markers

DIRECTIVES = "tl.emit_line_directives"


@functools.cache
def has_line_directives() -> bool:
    """Whether the release writes them itself. Only then do its passes take care of spans."""
    return DIRECTIVES in ties.PassContext.list_configs()


@contextlib.contextmanager
def emitting_lines(is_wanted: bool = True) -> Iterator[dict[str, int]]:
    """Generate code inside this block, under a `PassContext` that has the configs which it yields."""
    if has_line_directives() or not is_wanted:
        yield {DIRECTIVES: 2} if is_wanted else {}
    else:
        with asking_for_markers():
            yield {}
