"""Ends jobs whose result is no longer wanted."""

from __future__ import annotations

import socket
import threading
import weakref
from contextvars import ContextVar


class Cancellation(threading.Event):
    """An event that `select` can wait for, beside a job's pipes."""

    def __init__(self) -> None:
        super().__init__()
        self._readable, self._held_open = socket.socketpair()
        for end in (self._readable, self._held_open):
            weakref.finalize(self, end.close)

    def fileno(self) -> int:
        """A file that is ready from the moment when the event is set."""
        return self._readable.fileno()

    def set(self) -> None:
        """Cancel."""
        super().set()
        self._held_open.close()


# While this event is set, the jobs of the current thread are killed and raise `CancelledError`.
cancellation: ContextVar[Cancellation | None] = ContextVar("cancellation", default=None)
