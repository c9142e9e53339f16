"""Sessions: which compilations are instrumented, and what becomes of their recordings."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tiletools.core.compatibility.ties import tilelang
from tiletools.core.compiler.passes import watch_passes
from tiletools.core.compiler.spans import keep_user_lines
from tiletools.core.errors import UsageError
from tiletools.timeline import site_table

if TYPE_CHECKING:
    from tiletools.timeline.instrument import Recording
    from tiletools.timeline.model import Timeline

DEFAULT_BUFFER_MIB = 256
DEFAULT_MAX_SLICES = 1_000_000  # about 90 MB of JSON
NO_GPU = "no NVIDIA GPU was found, and a timeline is measured on one"

active: list[TimelineSession] = []  # outermost first; shared by all threads, since the autotuner compiles in several
_payloads = True


@dataclass(eq=False)
class TimelineSession:
    """The kernels that were compiled while one session was open."""

    output_dir: Path
    operations: bool
    buffer_bytes: int
    max_slices: int
    recordings: list[Recording] = field(default_factory=list, repr=False)
    _saved: dict[str, int] = field(default_factory=dict, repr=False)

    def timelines(self, *, every: bool = False) -> list[Timeline]:
        """The last launch of each kernel, in the order in which they ran.

        Of kernels with one name (an autotuner's configs, other sizes), only the one that ran last, unless `every`.
        """
        launched = sorted(
            ((time, recording) for recording in self.recordings if (time := recording.buffer.launched_at())),
            key=lambda pair: pair[0],
        )
        last = {recording.identity: recording for _, recording in launched}
        chosen = [recording for _, recording in launched if every or last[recording.identity] is recording]
        return [recording.timeline(self.max_slices) for recording in chosen]

    def save(self) -> list[Path]:
        """Writes the trace, the picture and the table of each timeline that is new, and returns the traces' paths."""
        from tiletools.timeline.output import stems, write_files

        timelines, written = self.timelines(), []
        for stem, timeline in zip(stems(timelines, self.output_dir), timelines, strict=True):
            if self._saved.get(stem) != timeline.launched_at:
                self._saved[stem] = timeline.launched_at
                written.append(write_files(timeline, self.output_dir, stem).trace)
                for warning in timeline.warnings:
                    warnings.warn(f"{timeline.kernel}: {warning}; see session(buffer_mib=...)", stacklevel=2)
        return written


def record_payloads(wanted: bool) -> None:
    """Decide whether the kernels that are compiled from now on record their payloads."""
    global _payloads
    _payloads = wanted


def enable_runtime_payloads() -> None:
    """Record payloads, as is the default."""
    record_payloads(True)


def disable_runtime_payloads() -> None:
    """Record marks and ranges without their payloads."""
    record_payloads(False)


def runtime_payloads_enabled() -> bool:
    """Whether a kernel that is compiled now records its payloads."""
    return _payloads


def event_table() -> list[dict[str, Any]]:
    """A row for each mark and range of the kernels that were built since the latest session began, or `reset()`."""
    return site_table.rows(payloads=_payloads)


def buffer_bytes(mib: float) -> int:
    if not 0 < mib <= 16384:
        raise UsageError(f"a buffer is more than 0 and at most 16384 MiB, not {mib}")
    return int(mib * 2**20)


def start(current: TimelineSession) -> Callable[[], None]:
    """Instruments each compilation from now on. Returns the function that ends this."""
    watch_compilations()
    was_enabled = tilelang.env.is_cache_enabled()
    tilelang.disable_cache()  # an instrumented kernel holds its buffer's address, so it must never be stored
    active.append(current)

    def stop() -> None:
        active.remove(current)
        if was_enabled:
            tilelang.enable_cache()

    return stop


@functools.cache
def watch_compilations() -> None:
    """From now on, marks become probes in a session, and are taken out before they can matter outside one."""
    from tiletools.timeline.instrument import Instrumenter

    def observer() -> Instrumenter:
        return Instrumenter(tuple(active), payloads=_payloads)

    keep_user_lines()
    watch_passes(observer)
