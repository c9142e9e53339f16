"""What a verdict's dry run does with each kernel and launch, in the script's own worker."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tiletools.check.compiling import Depth, Examined, examine_here, judging_hooks
from tiletools.check.replay import Identity, Replay, identities
from tiletools.core.compiler.alterations import is_altered
from tiletools.core.compiler.kernel_warnings import send_frontend_warnings
from tiletools.core.ir.features import missing_feature
from tiletools.core.model.failure import Failed
from tiletools.core.model.kernel import Kernel
from tiletools.core.model.need import Need
from tiletools.core.workers.fork_server import send_event

if TYPE_CHECKING:
    from tiletools.core.capture.session import Session


@dataclass(frozen=True)
class Seen:
    """The value of a visit."""

    need: Need | None
    examined: Examined | None = None


class DependsOnScript:
    """The event that says that kernels build otherwise in the script's process than in another."""


@dataclass
class Visitor:
    """For one run. It replays known failures, but really builds the `doubted` kernels; if it `examines`, all others."""

    replay: Replay
    depth: Depth
    doubted: frozenset[Identity]
    examines: bool
    named: bool  # else a kernel that needs another arch is not examined
    _met: list[Kernel] = field(default_factory=list)

    def setup(self, session: Session) -> None:
        """The run's `setup`."""
        send_frontend_warnings()
        if self.examines:
            judging_hooks(self.depth)[1](session)
        else:
            self.replay.watch_launches(self._met, session)

    def visit(self, kernel: Kernel) -> Seen:
        """The run's `visit`."""
        if is_altered():
            send_event(DependsOnScript())
        if self.doubted and identities([*self._met, kernel])[-1] in self.doubted:
            self._met.append(kernel)
            examine_here(kernel, (), self.depth)
            send_event(DependsOnScript())
        else:
            self.replay.compile(self._met, kernel)
        need = missing_feature(kernel)
        if not self.examines or (need and not self.named):
            return Seen(need)
        examined = examine_here(kernel, (), self.depth)
        if examined.failure and kernel.is_tuned:  # a dry run's autotuner launches nothing
            raise Failed(examined.failure)
        return Seen(need, examined)
