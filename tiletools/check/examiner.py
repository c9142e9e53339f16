"""Examines kernels for the verdicts on several archs, which share the workers and the lines that were found."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace

from tiletools.check.compiling import Depth, Examined, examine
from tiletools.core.compiler.lines.locate import LineFinder
from tiletools.core.model.arch import Arch
from tiletools.core.model.kernel import Kernel, Launch
from tiletools.core.workers.runner import Limits, Runner


class Examiner:
    """Any thread may use it. `tell` hears what is being done."""

    def __init__(self, workers: Runner, limits: Limits, tell: Callable[[str], None]) -> None:
        self.workers, self.limits, self.tell = workers, limits, tell
        self._slots = threading.Semaphore(workers.slots() + 1)  # or the last of three archs has two cores to itself
        self._lines = LineFinder(workers, tell)
        self._yielding_archs: set[str] = set()

    def expect(self, archs: Sequence[Arch]) -> None:
        """Where these outnumber the cores, Ampere gets a whole one: its GEMMs take several times as long to lower."""
        names = {each.name for each in archs}
        self._yielding_archs = names - {"sm_80"} if "sm_80" in names and len(names) > self.workers.slots() else set()

    def examine(self, kernel: Kernel, launches: Sequence[Launch], depth: Depth) -> Examined:
        """Examine a kernel when a slot is free. A failure's line is left to `located`."""
        with self._slots:
            self.tell(f"compiling {kernel.name} for {kernel.other_target or kernel.arch}")
            niceness = 10 if kernel.arch in self._yielding_archs else 0
            return examine(kernel, launches, depth, self.limits, self.workers, niceness)

    def located(self, kernel: Kernel, found: Examined) -> Examined:
        """With its failure on its line."""
        return replace(found, failure=found.failure and self._lines.located(kernel, found.failure))
