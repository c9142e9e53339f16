"""How a script opens and ends sessions: with a block, or with `enable` and `disable`."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import warnings
from collections.abc import Iterator

from tiletools.core.compatibility.release import require_tilelang
from tiletools.core.errors import ToolError
from tiletools.timeline import collecting, folder_setting, site_table
from tiletools.timeline.collecting import DEFAULT_BUFFER_MIB, DEFAULT_MAX_SLICES, NO_GPU, TimelineSession


class _Scope:
    """An open session, which sets the folder and the payloads for as long as it is open."""

    def __init__(self, current: TimelineSession, folder: folder_setting.Folder | None, payloads: bool | None) -> None:
        require_tilelang()
        self.session, self._owner, self._undo = current, os.getpid(), contextlib.ExitStack()
        if folder is not None:
            self._undo.callback(folder_setting.set_output_dir, folder_setting.output_dir())
            folder_setting.set_output_dir(folder)
        if payloads is not None:
            self._undo.callback(collecting.record_payloads, collecting.runtime_payloads_enabled())
            collecting.record_payloads(payloads)
        self._undo.callback(collecting.start(current))
        self._is_open = True
        self._settle_folder()
        atexit.register(self._save_at_exit)

    def close(self) -> None:
        """Instrument no further kernel."""
        self._settle_folder()
        self._is_open = False
        self._undo.close()

    def save(self) -> None:
        """Write the files of what has been launched since the last time."""
        self._settle_folder()
        for path in self.session.save() if self.session.recordings else ():
            print(f"timeline: wrote {path}", file=sys.stderr)

    def _settle_folder(self) -> None:
        if self._is_open:
            self.session.output_dir = folder_setting.folder_in_use()

    def _save_at_exit(self) -> None:
        if os.getpid() != self._owner:  # a forked child has no use of its parent's GPU memory
            return
        try:
            self.save()
        except (ToolError, RuntimeError) as error:  # RuntimeError: a kernel crashed, and took the CUDA context with it
            print(f"timeline: error: {error}", file=sys.stderr)


_left_open: list[_Scope | None] = []  # for `disable`; None for an `enable` that found a session open


@contextlib.contextmanager
def session(
    *,
    output_dir: folder_setting.Folder | None = None,
    runtime_payloads: bool | None = None,
    operations: bool = False,
    buffer_mib: float = DEFAULT_BUFFER_MIB,
    max_slices: int = DEFAULT_MAX_SLICES,
    reset_events: bool = True,
    override: bool = True,
    disable_on_exit: bool = True,
    disable_cache: bool = True,
) -> Iterator[TimelineSession]:
    """Kernels compiled inside this block record their marks and ranges, whenever they are launched.

    With `operations`, each tile operation gets a range too. Files are written to `output_dir` when the block ends,
    and for later launches when Python exits. Without `disable_on_exit`, the session lasts until `disable()`.
    `override` and `disable_cache` are accepted for scripts written for IKET, and change nothing: there is no
    callback, and the cache is always off.
    """
    scope = _Scope(_new_session(operations, buffer_mib, max_slices), output_dir, runtime_payloads)
    if reset_events:
        site_table.reset()
    try:
        if not _has_gpu():
            _warn_of_no_gpu(stacklevel=4)
        yield scope.session
    finally:
        scope.close() if disable_on_exit else _left_open.append(scope)
    scope.save()
    if disable_on_exit and not scope.session.recordings and _has_gpu():
        warnings.warn(
            "no kernel with marks or ranges was compiled in this timeline session; "
            "a @tilelang.jit function that was called before it keeps the kernel that it had",
            stacklevel=3,
        )


def enable(*, override: bool = True) -> None:
    """Open a session that lasts until `disable()`, or until Python exits. Calls nest."""
    _left_open.append(None if any(_left_open) else _Scope(_new_session(), None, None))
    if not _has_gpu():
        _warn_of_no_gpu(stacklevel=3)


def disable(*, restore: bool = True) -> None:
    """Undo the latest `enable()`. If that ends a session, its files are written."""
    if _left_open and (scope := _left_open.pop()):
        scope.close()
        scope.save()


def is_enabled() -> bool:
    """Whether a kernel that is compiled now will record."""
    return bool(collecting.active)


def _new_session(
    operations: bool = False, buffer_mib: float = DEFAULT_BUFFER_MIB, max_slices: int = DEFAULT_MAX_SLICES
) -> TimelineSession:
    return TimelineSession(folder_setting.folder_in_use(), operations, collecting.buffer_bytes(buffer_mib), max_slices)


def _has_gpu() -> bool:
    import torch

    return bool(torch.cuda.is_available())


def _warn_of_no_gpu(stacklevel: int) -> None:
    warnings.warn(f"{NO_GPU}: kernels are compiled with their probes, but nothing is recorded", stacklevel=stacklevel)
