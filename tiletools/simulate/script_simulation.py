"""A script on the simulated device, in a worker."""

from __future__ import annotations

import functools
import importlib
import random
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from tiletools.core.compiler.store import prepare_quick_builds
from tiletools.core.console import terminal
from tiletools.core.model.failure import Failure
from tiletools.core.model.finding import LaunchProgress, Simulation
from tiletools.core.model.kernel import Kernel, Launch
from tiletools.core.model.request import Mode, Request, Run
from tiletools.core.run import run_script
from tiletools.core.workers.fork_server import in_client
from tiletools.core.workers.runner import shared_workers

if TYPE_CHECKING:
    from tiletools.core.capture.session import Session


@dataclass(frozen=True)
class SimulatedScript:
    """A run, and what the simulator has found in it."""

    run: Run[None]
    simulation: Simulation

    @property
    def own_failure(self) -> Failure | None:
        """What has ended the script, unless a finding says it better."""
        return None if self.simulation.findings and self.run.ending.value else self.run.failure

    @property
    def failure(self) -> Failure | None:
        """The first finding, or else what has ended the script."""
        return self.simulation.findings[0].as_failure() if self.simulation.findings else self.run.failure

    @property
    def has_run_out(self) -> bool:
        """Whether this machine's time or memory has ended the script."""
        return self.failure is not None and self.failure.type in ("memory", "timeout")

    @property
    def verdict(self) -> str:
        """A script that fails on any GPU is `faulty` too."""
        return "incomplete" if self.has_run_out else "faulty" if self.failure else self.simulation.verdict


def simulate_script(request: Request, tell: Callable[[str], None] = lambda text: None) -> SimulatedScript:
    """Run it, with its output on stderr. `tell` gets a line of progress."""

    def on_event(event: object) -> None:
        if isinstance(event, Launch):
            tell(f"simulating {event.kernel}")
        elif isinstance(event, LaunchProgress):
            tell(
                f"simulating {event.kernel} at the {event.level} level: {event.blocks_run:,} of {event.blocks:,} blocks"
            )

    simulated = run_simulated(request, on_event=on_event, on_output=terminal.echo)
    run = simulated.run
    (replace(run, failure=None) if run.ending.others else run).require_kernels()
    return simulated


def run_simulated(
    request: Request,
    visit: Callable[[Kernel], Any] | None = None,
    *,
    setup: Callable[[Session], object] | None = None,
    finish: Callable[[Session, BaseException | None], object] | None = None,
    **options: Any,
) -> SimulatedScript:
    """`run_script` on the simulated device. What `finish` returns is dropped."""
    workers = options.get("workers") or shared_workers()
    workers.prepare(_load_comparisons)
    if request.simulating.level != "source":
        workers.prepare(prepare_quick_builds)
    hooks: dict[str, Any] = {"setup": functools.partial(_set_up, setup), "finish": functools.partial(_end, finish)}
    run: Run[None] = run_script(replace(request, mode=Mode.SIMULATED), visit or _admit, **hooks, **options)
    return SimulatedScript(run, run.ending.simulation or Simulation())


def _load_comparisons() -> None:
    """In the fork server: each simulated run wraps them."""
    importlib.import_module("numpy.testing")


def _admit(kernel: Kernel) -> None:
    """With a visit, a kernel fails if it uses what a named arch lacks."""


def seed_inputs() -> None:
    """A script with no seed gets the same inputs every time."""
    import numpy
    import torch

    for seed in (random.seed, numpy.random.seed, torch.default_generator.manual_seed):
        seed(0)


def _set_up(more: Callable[[Session], object] | None, session: Session) -> None:
    seed_inputs()
    device: Any = session.device
    device.debugger.read_line = lambda: in_client(_typed_line)
    if more:
        more(session)


def _typed_line() -> str:
    return sys.stdin.readline()


def explains(session: Session, error: BaseException | None) -> bool:
    """Whether a finding explains the exception."""
    device: Any = session.device
    return error is not None and session.request.mode is Mode.SIMULATED and bool(device.has_found(error))


def _end(more: Callable[..., object] | None, session: Session, error: BaseException | None) -> bool:
    is_explained = explains(session, error)
    if more:
        more(session, error)
    return is_explained
