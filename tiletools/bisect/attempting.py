"""Judges a script under one release, in a process of its own. `python -m` of this module is that process."""

from __future__ import annotations

import pickle
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from tiletools.bisect.history import Attempt
from tiletools.bisect.release_cache import Edition
from tiletools.check import DEFAULT_ARCHS, Checker, Column, Depth
from tiletools.core.cuda.installation import cuda_home
from tiletools.core.errors import ToolError
from tiletools.core.model.request import Request
from tiletools.core.run import names_an_arch
from tiletools.core.workers.runner import shared_workers
from tiletools.core.workers.writes import command_writes

_running: set[subprocess.Popen[bytes]] = set()


def attempt(edition: Edition, request: Request, lowering: float, *, any_arch: bool = False) -> Attempt:
    """With `any_arch`, a script that names none and works is tried for the other usual ones too."""
    try:
        environment = edition.environment()
    except ToolError as error:
        return Attempt(doubt=f"it cannot be installed: {error}", is_skipped=True)
    with tempfile.TemporaryDirectory(prefix="tiletools-") as folder:
        (path := Path(folder, "attempt")).write_bytes(pickle.dumps((request, lowering, any_arch)))
        said = run_module(__name__, [str(path)], environment)
        if isinstance(found := pickle.loads(path.read_bytes()), Attempt):
            return found
    return Attempt(doubt=f"tiletools cannot run it: {said.strip().rpartition(chr(10))[2]}", is_skipped=True)


def run_module(module: str, words: list[str], environment: dict[str, str] | None = None) -> str:
    """Run one of ours in a new process, and return all that it prints. The working folder shadows no package."""
    code = f"import runpy, sys; sys.path[:] = filter(None, sys.path); runpy.run_module({module!r}, run_name='__main__')"
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([sys.executable, "-c", code, *words], env=environment, **options) as process:  # type: ignore[call-overload]
        _running.add(process)
        try:
            return str(process.communicate()[0].decode(errors="replace"))
        finally:
            process.terminate()
            _running.discard(process)


def stop_attempts() -> None:
    """End those of other threads."""
    for each in list(_running):
        each.terminate()


def _judged(request: Request, lowering: float, any_arch: bool) -> Attempt:
    command_writes.begin(request.script)
    depth = Depth.QUICK if cuda_home() else Depth.SOURCE
    checker = Checker(request, shared_workers(), lowering, depth=depth, every_figure=False)

    def simulated(column: Column) -> Column:
        return column if column.failure else checker.simulated(column, is_hasty=True)

    if not (column := checker.own()).cells:
        column.run.require_kernels()
    if column.failure and column.failure.name == "SystemExit" and "usage:" in column.run.output:
        said = column.run.output.strip().rpartition("\n")[2]
        raise ToolError(f"the script refuses its arguments, which follow `--`: {said}")
    column = simulated(column)
    if any_arch and not (column.failure or names_an_arch(request)):
        others = map(simulated, checker.dry([each for each in DEFAULT_ARCHS if each != column.arch], named=False))
        column = next((each for each in others if each.failure), column)
    return replace(_evidence(column), arch=column.arch.name)


def _evidence(column: Column) -> Attempt:
    if column.failure or column.need:
        return Attempt(failure=column.failure, doubt=f"it needs {column.need.wanted}" if column.need else "")
    simulation = column.simulated and column.simulated.simulation
    if not (simulation and column.run.launches):
        return (
            Attempt(doubt="it was not simulated")
            if column.run.launches
            else Attempt(established="it compiles, and launches nothing")
        )
    if gap := next((each.gap for each in simulation.launches if each.gap and not each.sampled), None):
        return Attempt(doubt=f"it compiles, but its values are not known: {gap}")
    how = "on sampled blocks" if any(each.gap for each in simulation.launches) else "whole"
    return Attempt(established=f"simulated {how}" + ", and its checks pass" * bool(simulation.checks_passed))


if __name__ == "__main__":
    _path = Path(sys.argv[1])
    try:
        _found = _judged(*pickle.loads(_path.read_bytes()))
    except ToolError as _error:
        _found = Attempt(doubt=str(_error), is_skipped=True)
    _path.write_bytes(pickle.dumps(_found))
