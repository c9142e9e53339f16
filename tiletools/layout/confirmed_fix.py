"""Confirms a remedy for a bank conflict by compiling the kernel again with it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tiletools.core.compiler.lowering import lower
from tiletools.core.ir.resources import launch_resources
from tiletools.core.model.arch import known_arch
from tiletools.core.model.kernel import Boxed, Kernel
from tiletools.core.workers.runner import Limits, run_in_worker
from tiletools.layout.accesses import SharedUse, find_accesses
from tiletools.layout.given_layouts import with_layouts
from tiletools.layout.inferred import allocations, extents
from tiletools.layout.remedies import Remedy
from tiletools.layout.snapshots import Snapshots

MAX_TRIALS = 4  # for each buffer
_LIMITS = Limits(seconds=60)


@dataclass(frozen=True)
class Fix:
    """A remedy with which the kernel lowered, and what that did to the buffer's worst access."""

    remedy: Remedy
    ways_before: int
    ways_after: int
    costs: tuple[str, ...]  # what else got worse


def find_fix(kernel: Kernel, before: SharedUse, remedies: Sequence[Remedy]) -> Fix | None:
    """The best of the first few remedies for one buffer. Each is tried in a worker, because the compiler may crash."""
    fixes: list[Fix] = []
    for remedy in remedies[:MAX_TRIALS]:
        if any(fix.ways_after <= remedy.promise for fix in fixes):
            break
        after = run_in_worker(_use_with, kernel, remedy, limits=_LIMITS).value
        if after and _is_better(before, after, remedy.buffer):
            ways = after.ways(remedy.buffer)
            fixes.append(Fix(remedy, before.ways(remedy.buffer), ways, _costs(before, after, remedy)))
    return min(fixes, key=lambda fix: (fix.ways_after, len(fix.costs)), default=None)


def _is_better(before: SharedUse, after: SharedUse, buffer: str) -> bool:
    def unknown(use: SharedUse) -> set[tuple[str, str]]:
        return {(access.buffer, access.kind) for access in use.accesses if access.ways is None}

    no_worse = all(after.ways(access.buffer) <= before.ways(access.buffer) for access in after.accesses)
    return after.ways(buffer) < before.ways(buffer) and no_worse and unknown(after) <= unknown(before)


def _costs(before: SharedUse, after: SharedUse, remedy: Remedy) -> tuple[str, ...]:
    buffer = remedy.buffer
    costs = [f"{callee} is no longer used" for callee in sorted(before.callees(buffer) - after.callees(buffer))]
    widths = {(each.position, each.kind): each.bytes for each in after.accesses if each.buffer == buffer}
    for access in (each for each in before.accesses if each.buffer == buffer):
        where = f"the {access.kind}" + (f" on {access.position.in_words}" if access.position else "")
        if (width := widths.get((access.position, access.kind))) is None:
            costs.append(f"{where} becomes another instruction")
        elif width < access.bytes:
            costs.append(f"{where} moves {width} bytes at a time, not {access.bytes}")
    if remedy.pads and any(kind == "cp.async" for _, kind in widths):
        costs.append("cp.async into padded rows can take extra wavefronts, which are not counted here")
    return tuple(costs)


def _use_with(kernel: Kernel, remedy: Remedy) -> SharedUse | None:
    """None if the kernel no longer fits in shared memory."""
    snapshots = Snapshots()
    meant = (
        each for each in allocations(kernel.func) if (each.name, extents(each.shape)) == (remedy.buffer, remedy.shape)
    )
    layouts = {buffer.data: remedy.layout(buffer) for buffer in meant}
    lowered = lower(replace(kernel, ir=Boxed(with_layouts(kernel.func, layouts))), [snapshots])
    arch = known_arch(kernel.arch)
    sizes = [launch.dynamic_shared_bytes for launch in launch_resources(lowered.artifact.device_mod)]
    if arch and any(isinstance(size, int) and size > arch.shared_per_block for size in sizes):
        return None
    return find_accesses(kernel.func, snapshots.flat)[0]
