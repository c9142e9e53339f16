"""A load and a store, with all that is checked on the way."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tiletools.core.ir.threads import WARP
from tiletools.core.model.finding import Fault, Finding
from tiletools.core.simulator.number_types import Array, NotModelled, converted
from tiletools.core.simulator.source_level.addressing import Addresses
from tiletools.core.simulator.source_level.engine import CodeSite
from tiletools.core.simulator.source_level.flights import early_read
from tiletools.core.simulator.source_level.frame import Frame
from tiletools.core.simulator.source_level.lanewise import BLOCK, THREAD, Lanewise, both, first_lane, merged, varies
from tiletools.core.simulator.source_level.locations import Pointer
from tiletools.core.simulator.source_level.races import ITERATIONS, differs, racing_read, racing_write
from tiletools.core.simulator.source_level.taints import UNWRITTEN

_OVERHEAD = 20_000
_SLACK = {"global": 1 << 21}  # bytes; a read that is further outside stops a GPU, whatever becomes of the value


def load(frame: Frame, source: Pointer, site: CodeSite, *, in_order: bool = False) -> Lanewise:
    """Each lane's element, perhaps as a view. An asynchronous unit reads its own earlier results `in_order`."""
    memory, kind = source.memory, source.kind
    if not memory.data.size:
        return Lanewise(converted(np.float64(source.filler), kind), _stray_read(frame, source, site))
    at = reach(frame, source)
    memory.is_read = True
    values, taint = memory.read(at, kind), stored_taint(frame, source, at, site)
    taint = merged(taint, racing_read(frame, source, at, site))
    if memory.flights and not in_order:
        taint = merged(taint, early_read(frame, source, at, site))
    if source.skipped is not None:
        values = np.where(source.skipped, converted(np.float64(source.filler), kind), values)
    value = Lanewise(values, merged(taint, _stray_read(frame, source, site)))
    if not (frame.is_joint and memory.threads > 1):
        return value
    if (agreed := frame.agreed(value)) is None:
        raise NotModelled(f"threads have different values in {memory.name}, so the result depends on its layout")
    return agreed


def store(
    frame: Frame, target: Pointer, value: Lanewise, site: CodeSite, again: Callable[[], Lanewise] | None = None
) -> None:
    """Write each lane's element. `again` computes the value anew."""
    memory, kind = target.memory, target.kind
    if not _writes_back(frame, target, value, site):
        report_stray(frame, target, site)
    if not memory.data.size:
        return
    if memory.threads == 1 and _parts_threads(frame, target, value):
        memory.split(frame.batch.thread_count)
    at, values = reach(frame, target), value.array
    note_writer(target, site)

    def write() -> None:
        memory.write(at, kind, values)
        memory.mark(at, kind, None if value.taint is None or not value.taint.any() else value.taint)

    if frame.iteration or memory.is_contended:
        values = values.copy() if np.may_share_memory(values, memory.data) else values
    racing_write(frame, target, at, site, values, write, again)
    is_parallel = frame.is_joint or (frame.iteration and frame.iteration.rivals == ITERATIONS)
    if not (is_parallel or memory.threads > 1) and varies(values, THREAD):
        _check_threads(frame, target, at, values, site)


def reach(frame: Frame, to: Pointer) -> Addresses:
    """The addresses of an access, whose work is counted."""
    at, engine = to.addresses(frame), frame.engine
    engine.spend(at.cost, _OVERHEAD)
    engine.widest = max(engine.widest, at.count // at.shape[BLOCK])
    return at


def note_writer(target: Pointer, site: CodeSite) -> None:
    """Keep the shape of the tile that a statement stores in a tensor, which explains a wrong result."""
    if target.memory.is_global and site not in target.memory.writers:
        ends = (each.of_blocks(slice(1)).bounds() for each in target.indices)
        target.memory.writers[site] = tuple(high - low + 1 for low, high in ends)


def stored_taint(frame: Frame, source: Pointer, at: Addresses, site: CodeSite) -> Array | None:
    """The taint that the running lanes find in memory. What was never written gets a code that names this read."""
    memory = source.memory
    if (taint := memory.taint_at(at, source.kind)) is None:
        return None
    if at.mask is not None and not (taint := taint * at.mask).any():
        return None
    if not (unwritten := taint == UNWRITTEN).any():
        return taint

    def describe() -> Finding:
        lane = first_lane(unwritten)
        message = f"{source.element(lane)} is read before it is written, in {frame.block_of(lane)}"
        return memory.inherited or Finding(Fault.UNINITIALISED, message, site.position, memory.position)

    return np.where(unwritten, frame.engine.taints.code((UNWRITTEN, site, memory.name), describe), taint)


def report_stray(frame: Frame, target: Pointer, site: CodeSite) -> None:
    """A write outside a buffer is a finding whatever becomes of the value."""
    if target.stray is not None:
        frame.engine.report(Fault.OUT_OF_BOUNDS, site, lambda: _outside(frame, target, "written"))


def _writes_back(frame: Frame, target: Pointer, value: Lanewise, site: CodeSite) -> bool:
    """Whether the lanes that are outside only store what they have just read there, as in `a[i] = x if c else a[i]`."""
    if target.stray is None or value.taint is None or not site.keeps_otherwise:
        return False
    code = frame.engine.taints.known((Fault.OUT_OF_BOUNDS, site, target.name))
    return code is not None and not (target.stray & (value.taint != code)).any()


def _stray_read(frame: Frame, source: Pointer, site: CodeSite) -> Array | None:
    if source.stray is None:
        return None
    slack = _SLACK.get(source.memory.scope, 1 << 18) * 8
    bit = source.offset.array * source.kind.bits
    if (far := frame.among(source.stray & ((bit < -slack) | (bit > source.ends[1] + slack)))) is not None:
        frame.engine.report(Fault.OUT_OF_BOUNDS, site, lambda: _outside(frame, replace(source, stray=far), "read"))
        return None

    def describe() -> Finding:
        return Finding(Fault.OUT_OF_BOUNDS, _outside(frame, source, "read"), site.position, source.memory.position)

    return source.stray * frame.engine.taints.code((Fault.OUT_OF_BOUNDS, site, source.name), describe)


def _outside(frame: Frame, to: Pointer, verb: str) -> str:
    lane = first_lane(to.stray)
    size = f"the shape {list(to.shape)}" if to.indices else f"{(to.ends[1] - to.ends[0]) // to.kind.bits} elements"
    return f"{to.element(lane)} is {verb} out of bounds, in {frame.block_of(lane)}: {to.name} has {size}"


def _parts_threads(frame: Frame, target: Pointer, value: Lanewise) -> bool:
    """Whether the threads' copies of a buffer in registers differ after this store."""
    memory = target.memory
    if frame.is_joint or not (memory.is_private or (memory.scope == "local.fragment" and not frame.iteration)):
        return False
    if value.varies(THREAD) or target.offset.varies(THREAD) or varies(value.taint, THREAD):
        return True
    if not varies(frame.mask, THREAD):
        return False
    on = frame.threads_on()  # whole warps that store in a fragment are those that hold it
    return memory.is_private or bool(on.shape[1] % WARP or (on.reshape(-1, WARP).sum(1) % WARP).any())


def _check_threads(frame: Frame, target: Pointer, at: Addresses, values: Array, site: CodeSite) -> None:
    """Threads that store different values in one element leave any of them."""
    memory, kind = target.memory, target.kind
    if at.shape[THREAD] > 1 and at.are_distinct(ignoring=BLOCK):
        return
    frame.engine.spend(2 * at.cost, _OVERHEAD)
    lost = both(at.mask, differs(memory.read(at, kind), values, kind))
    if lost.any() and (taint := memory.taint_at(at, kind)) is not None:
        lost = lost & (taint == 0)

    def describe() -> Finding:
        lane = first_lane(lost)
        message = f"threads race for {target.element(lane)}: they store different values, in {frame.block_of(lane)}"
        return Finding(Fault.RACE, message, site.position, site.position)

    if lost.any():
        memory.mark(at.only(lost), kind, frame.engine.taints.code((THREAD, site), describe))
