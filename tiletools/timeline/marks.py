"""The calls that a kernel's author writes: marks, ranges and their payloads."""

from __future__ import annotations

import contextlib
import numbers
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.nodes import Expr
from tiletools.core.compatibility.ties import IRBuilder
from tiletools.core.errors import UsageError
from tiletools.core.model.position import user_line
from tiletools.timeline import site_table
from tiletools.timeline.collecting import watch_compilations
from tiletools.timeline.events import Action, Event, Kind, TimedSite

_PAYLOAD_TYPES = ("int32", "uint32", "float32")


@dataclass(frozen=True)
class PayloadSpec:
    """A 32-bit value to record with an event."""

    expr: Expr | float
    dtype: str


class _OpenRanges(threading.local):
    """The ranges that are open in the kernel that this thread is building."""

    builder: Any = None
    sites: list[TimedSite]


_open = _OpenRanges()


def payload(expr: Expr | float, dtype: Any = None) -> PayloadSpec:
    """A value to record with a mark or the start of a range, as `int32`, `uint32` or `float32`."""
    if dtype is None:
        dtype = getattr(expr, "dtype", None)
    if dtype is None and isinstance(expr, numbers.Real):
        dtype = "uint32" if isinstance(expr, bool) else "int32" if isinstance(expr, numbers.Integral) else "float32"
    name = str(dtype).lower()
    name += "32" * name.isalpha()  # "int" is "int32"
    if name not in _PAYLOAD_TYPES:
        found = type(expr).__name__ if dtype is None else dtype
        raise UsageError(f"a payload is int32, uint32 or float32, not {found}; convert it with payload(x, dtype=...)")
    return PayloadSpec(expr, name)


def mark(name: str, payload: PayloadSpec | Expr | float | None = None) -> None:
    """Records the moment at which each warp gets here."""
    _emit(Action.MARK, *_site(name, "mark", payload))


def range_push(name: str, payload: PayloadSpec | Expr | float | None = None) -> None:
    """Starts a range, which `range_pop` ends."""
    site, value = _site(name, "range", payload)
    _open_sites().append(site)
    _emit(Action.BEGIN, site, value)


def range_pop(name: str | None = None) -> None:
    """Ends the innermost range. A name, if given, must be that range's."""
    sites = _open_sites()
    if not sites:
        raise UsageError("range_pop() has no range_push() before it")
    if name is not None and name != sites[-1].name:
        raise UsageError(f"range_pop({name!r}) comes while the range {sites[-1].name!r} is open; end that one first")
    _emit(Action.END, sites.pop(), None)


range_start, range_end = range_push, range_pop  # IKET has both pairs of names


@contextlib.contextmanager
def range(name: str, payload: PayloadSpec | Expr | float | None = None) -> Iterator[None]:
    """Records how long each warp stays in the `with` block."""
    range_push(name, payload)
    yield
    range_pop(name)


def _open_sites() -> list[TimedSite]:
    if not IRBuilder.is_in_scope():
        raise UsageError("timeline marks and ranges belong inside a kernel, under `with T.Kernel(...)`")
    builder = IRBuilder.current()
    if not builder.same_as(_open.builder):
        _open.builder, _open.sites = builder, []
    return _open.sites


def _site(name: str, kind: Kind, value: PayloadSpec | Expr | float | None) -> tuple[TimedSite, Expr | None]:
    if not isinstance(name, str) or not name:
        raise UsageError(f"the name of a {kind} is a string that is not empty, not {name!r}")
    position = user_line()
    if value is None:
        return TimedSite(name, kind, position), None
    given = value if isinstance(value, PayloadSpec) else payload(value)
    return TimedSite(name, kind, position, given.dtype), ties.language.cast(given.expr, given.dtype)


def _emit(action: Action, site: TimedSite, value: Expr | None) -> None:
    _open_sites()
    watch_compilations()
    site_table.remember(site)
    ties.language.evaluate(Event(((action, site),), value).statement(pure=True).value)
