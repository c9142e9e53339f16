"""Runs a script on the GPU with a range round each tile operation. `TimelineHooks` lives in the worker."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tiletools.core.compatibility import ties
from tiletools.core.model.kernel import Kernel
from tiletools.timeline import collecting

if TYPE_CHECKING:
    from tiletools.core.capture.session import Session
    from tiletools.timeline.output import Summary


@dataclass(frozen=True)
class Recorded:
    """What a run left behind."""

    summaries: tuple[Summary, ...] = ()
    not_launched: tuple[str, ...] = ()  # kernels that were instrumented, and never ran
    lost: str | None = None  # why the GPU's memory could not be read
    uses_iket: bool = False  # the script has imported TileLang's own tool


@dataclass(frozen=True)
class TimelineHooks:
    """The `setup` and `finish` of a run."""

    session: collecting.TimelineSession
    every: bool

    def setup(self, script: Session) -> None:
        usual = script.adapter

        def adapter(kernel: Kernel, compiled: Any) -> Any:
            if kernel.index < 0:  # --kernel left it out
                return usual(kernel, compiled)
            stop = collecting.start(self.session)
            try:
                return usual(kernel, compiled)
            finally:
                stop()

        script.adapter = adapter

    def finish(self, script: Session, error: BaseException | None) -> Recorded:
        from tiletools.timeline.output import stems, write_files

        try:
            timelines = self.session.timelines(every=self.every)
        except RuntimeError as crash:  # a kernel faulted, and took the CUDA context with it
            return Recorded(lost=str(crash).partition("\n")[0])
        folder: Path = self.session.output_dir
        named = zip(timelines, stems(timelines, folder), strict=True)
        summaries = [write_files(each, folder, stem) for each, stem in named]
        names = dict.fromkeys(recording.kernel for recording in self.session.recordings)
        launched = {each.kernel for each in timelines}
        idle = tuple(name for name in names if name not in launched)
        return Recorded(tuple(summaries), idle, uses_iket=ties.IKET_MODULE in sys.modules)
