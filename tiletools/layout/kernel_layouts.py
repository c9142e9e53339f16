"""Runs a script and gathers, for each kernel, its layouts, its layout conflict and its bank conflicts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tiletools.core.compiler.lines.locate import locate
from tiletools.core.errors import UsageError
from tiletools.core.model.failure import Failure
from tiletools.core.model.kernel import Kernel
from tiletools.core.model.request import Request, Run, Visited
from tiletools.core.run import run_script
from tiletools.core.workers.runner import in_parallel
from tiletools.layout.accesses import SharedUse
from tiletools.layout.confirmed_fix import Fix, find_fix
from tiletools.layout.conflicts import Conflict, explain_conflict
from tiletools.layout.inferred import LOOP, Tile
from tiletools.layout.inspection import Inspection, survey


@dataclass(frozen=True)
class KernelLayouts:
    """All that this tool knows of one kernel."""

    kernel: Kernel
    tiles: tuple[Tile, ...]
    shared: SharedUse | None  # None if lowering did not get that far, or the target is not CUDA
    failure: Failure | None
    conflict: Conflict | None = None
    fixes: tuple[Fix, ...] = ()


def gather_findings(
    request: Request,
    *,
    buffer: str | None = None,
    fixes: bool = True,
    tell: Callable[[str], None] = lambda text: None,
    on_output: Callable[[str], None] | None = None,
) -> tuple[Run[None], list[KernelLayouts]]:
    """With `buffer`, only what concerns the buffer of that name. `tell` gets what is being done."""
    surveys: dict[int, Inspection] = {}

    def note(event: object) -> None:
        if isinstance(event, Kernel):
            tell(f"lowering {event.name} for {event.arch}")
        elif isinstance(event, Inspection):
            surveys[event.kernel_index] = event

    run = run_script(replace(request, locate=False), survey, on_event=note, on_output=on_output)
    run.require_kernels()

    def complete(visited: Visited[None]) -> KernelLayouts:
        kernel = visited.kernel
        own = surveys.get(kernel.index, Inspection(kernel.index))
        findings = KernelLayouts(kernel, own.tiles, own.shared, visited.failure or own.failure)
        if findings.failure:
            tell(f"looking for the cause of the failure in {kernel.name}")
            failure = locate(kernel, findings.failure)
            return replace(findings, failure=failure, conflict=explain_conflict(kernel, failure))
        names = dict.fromkeys(remedy.buffer for remedy in own.remedies if fixes and buffer in (None, remedy.buffer))

        def fix(name: str) -> Fix | None:
            tell(f"recompiling {kernel.name} with other layouts for {name}")
            return find_fix(kernel, own.shared or SharedUse(), [each for each in own.remedies if each.buffer == name])

        return replace(findings, fixes=tuple(filter(None, map(fix, names))))

    names = dict.fromkeys(tile.name for each in surveys.values() for tile in each.tiles if tile.scope != LOOP)
    failed = run.failure or any(each.failure for each in surveys.values())
    if buffer is not None and buffer not in names and not failed:
        raise UsageError(f"no fragment or shared buffer is named {buffer!r}; there are {', '.join(names) or 'none'}")
    found = in_parallel(complete, run.kernels)
    if buffer is not None:
        found = [kept for each in found if (kept := _only(buffer, each)).tiles or kept.failure]
    return run, found


def failure_of(run: Run[None], found: Sequence[KernelLayouts]) -> Failure | None:
    """The failure that would end the script. The autotuner passes over a config that fails, if another works."""
    fatal = [each.failure for each in found if each.failure and not each.kernel.is_tuned]
    located = [each.failure for each in found if run.failure and run.failure.same_as(each.failure)]
    return next(iter(fatal + located), run.failure)


def _only(buffer: str, findings: KernelLayouts) -> KernelLayouts:
    shared = findings.shared and SharedUse(
        tuple(access for access in findings.shared.accesses if access.buffer == buffer),
        tuple(handover for handover in findings.shared.handovers if handover.buffer == buffer),
    )
    return replace(findings, tiles=tuple(tile for tile in findings.tiles if tile.name == buffer), shared=shared)
