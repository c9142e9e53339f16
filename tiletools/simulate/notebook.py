"""The simulator in the user's own process."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import TracebackType
from typing import Any

import numpy
import torch

from tiletools.core.capture.session import Session
from tiletools.core.compatibility import ties
from tiletools.core.compatibility.patches import patch_all, undone_afterwards
from tiletools.core.compiler.in_process import bypassing_caches
from tiletools.core.compiler.spans import keep_user_lines
from tiletools.core.errors import ToolError
from tiletools.core.model.arch import find_arch
from tiletools.core.model.finding import (
    DEFAULT_BUDGET,
    LEVELS,
    Finding,
    SimulatedLaunch,
    Simulating,
    Simulation,
    Watchpoint,
)
from tiletools.core.model.position import Position, is_user_file, user_line
from tiletools.core.model.request import Ending, Mode, Request
from tiletools.core.model.script import Script
from tiletools.simulate import render
from tiletools.simulate.watchpoints import parse_watchpoint

_active: list[Simulator] = []


class Simulator:
    """A virtual GPU for as long as its `with` block lasts, or from `start` to `stop`. Its findings stay."""

    def __init__(self, request: Request, *, quiet: bool) -> None:
        self._request, self._quiet, self._undo = request, quiet, contextlib.ExitStack()
        self._device: Any = None
        self._gives_way = False
        self._seen: BaseException | None = None

    def start(self, *, gives_way: bool = False) -> Simulator:
        """Make PyTorch and TileLang see the virtual GPU. One that `gives_way` pauses while another is on."""
        if _active and not _active[0]._gives_way:
            raise ToolError("the simulator is on already; stop it first")
        self._gives_way = gives_way
        with contextlib.ExitStack() as undo:
            for other in list(_active):
                other.stop()
                undo.callback(other.start, gives_way=True)
            undo.enter_context(bypassing_caches())
            undo.enter_context(undone_afterwards())
            keep_user_lines()
            comparisons = _comparisons()
            self._device = Session(self._request, None, tell=lambda event: None).device
            _rebind(dict(zip(map(id, comparisons), _comparisons(), strict=True)))
            self._seen = getattr(sys, "last_value", None)
            _active.append(self)
            undo.callback(_active.clear)
            self._undo = undo.pop_all()
        return self

    def stop(self) -> None:
        """Put everything back, and print the findings and the verdict."""
        simulation = self._simulation
        self._undo.close()
        if not self._quiet:
            render.show(simulation, None, simulation.verdict)

    def take(self) -> Simulation:
        """What has happened since the last call, which is then forgotten."""
        simulation = self._simulation
        self._device.forget()
        return simulation

    def _repr_html_(self) -> str:
        return render.simulation_html(self._simulation)

    def __enter__(self) -> Simulator:
        return self.start()

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if error is not None:
            self._device.has_found(error)
        self.stop()

    @property
    def _simulation(self) -> Simulation:
        if self in _active and (error := getattr(sys, "last_value", None)) is not self._seen:  # it has ended a cell
            self._seen = error
            self._device.has_found(error)
        return self._device.account(Ending()).simulation if self._device else Simulation()

    @property
    def verdict(self) -> str:
        """`clean`, `faulty` or `incomplete`, so far."""
        return self._simulation.verdict

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The root cause first."""
        return self._simulation.findings

    @property
    def launches(self) -> tuple[SimulatedLaunch, ...]:
        """The distinct ones."""
        return self._simulation.launches

    @property
    def checks_passed(self) -> bool | None:
        """Whether the comparisons of kernels' results have passed; None if there was none, or one was passed over."""
        return self._simulation.checks_passed


def _comparisons() -> tuple[object, ...]:
    return torch.testing.assert_close, ties.torch_assert_close.resolve(), numpy.testing.assert_allclose


def _rebind(replacements: Mapping[int, object]) -> None:
    """Reach the functions that the user has imported by name before the simulator was on."""
    for name, module in list(sys.modules.items()):
        names = getattr(module, "__dict__", {})
        if name == "__main__" or is_user_file(str(names.get("__file__") or "")):
            patch_all(module, {key: replacements[id(each)] for key, each in names.items() if id(each) in replacements})


def simulating(
    *,
    arch: str | None = None,
    level: str = "both",
    budget: float | None = DEFAULT_BUDGET,
    configs: int | None = 1,
    show: Iterable[int | str] = (),
    breaks: Iterable[int | str] = (),
    block: tuple[int, ...] = (0,),
    quiet: bool = False,
) -> Simulator:
    """Inside `with simulating():`, kernels run on the CPU. The options are those of `tiletools simulate`."""
    if level not in LEVELS:
        raise ValueError(f"the level must be one of {LEVELS}, not {level!r}")
    here = user_line() or Position("<input>", 0)
    asked = [*((str(each), False) for each in show), *((str(each), True) for each in breaks)]
    x, y, z = (*block, 0, 0)[:3]
    options = Simulating(
        budget or None, tuple(_watchpoint(text, here, pauses) for text, pauses in asked), (x, y, z), level
    )
    chosen = None if arch is None else find_arch(arch)
    request = Request(Script(Path(here.file), ""), chosen, Mode.SIMULATED, configs=configs or None, simulating=options)
    return Simulator(request, quiet=quiet)


def _watchpoint(text: str, here: Position, pauses: bool) -> Watchpoint:
    """A notebook's cell is no file that could be read."""
    line, _, buffer = text.partition(":")
    if line.isdigit() and not Path(here.file).exists():
        return Watchpoint(Position(here.file, int(line)), buffer or None, pauses)
    return parse_watchpoint(text, Path(here.file), pauses=pauses)
