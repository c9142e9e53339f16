"""Puts ranges round tile operations, in two steps, so that pipelining and warp specialisation never see them.

`tag` notes each operation's line on the operation itself. `place`, after those passes have moved it, turns the
note into events beside it.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from tiletools.core.compatibility.nodes import Buffer, Expr, Stmt
from tiletools.core.compatibility.release import ir_name
from tiletools.core.compatibility.ties import arith, tirx
from tiletools.core.ir.effects import READ, WRITE, Effect, argument_use, buffers_used
from tiletools.core.ir.statements import Statement, span_of, walk
from tiletools.core.model.position import Position
from tiletools.timeline.events import (
    Action,
    Event,
    TimedSite,
    begin,
    call_name,
    decode,
    encode,
    end,
    event_of,
    rewrite,
    sequence,
    substitute,
)

_TAG = "tiletools.sites"
_TILE_OP = "tl.tileop."
_BARRIER_WAIT = "tl.mbarrier_wait_parity"
_COPY_WAIT = ir_name("ptx_wait_group")
_ASYNC_GEMMS = ("wgmma_gemm", "tcgen05_gemm")
# Calls that wait for asynchronous work, and the operations that start it.
WAITS = {
    _BARRIER_WAIT: (),
    _COPY_WAIT: ("copy", "async_copy", "im2col"),
    "tl.wait_wgmma": _ASYNC_GEMMS,
    "tl.warpgroup_wait": _ASYNC_GEMMS,
    "tl.tma_store_wait": ("tma_copy",),
}


def strip(body: Stmt) -> Stmt:
    """The body as it would be had the user written no marks or ranges."""
    return rewrite(body, "Evaluate", lambda stmt: tirx.Evaluate(0) if event_of(stmt) else None)


def tag(body: Stmt, *, operations: bool, payloads: bool) -> Stmt:
    """Notes on each tile operation the sites that are to go round it. With `operations`, it gets one of its own."""
    replacements: dict[Stmt, Stmt] = {}
    travelling: dict[Stmt, list[TimedSite]] = {}
    statements = list(walk(body))
    for statement in statements:
        if isinstance(statement.node, tirx.SeqStmt) and any(map(_is_pipelined, statement.parents)):
            for site, (first, *inside, last) in _ranges_round_copies(list(statement.node.seq)):
                replacements[first] = replacements[last] = tirx.Evaluate(0)
                for inner in (each.node for stmt in inside for each in walk(stmt) if _is_operation(each)):
                    travelling.setdefault(inner, []).append(replace(site, travels=True))
    for statement in filter(_is_operation, statements):
        own = [TimedSite(_name(statement.node), "operation", statement.position)] if operations else []
        if sites := travelling.get(statement.node, []) + own:
            replacements[statement.node] = _with_tag(statement.node, sites)

    def keep(stmt: Stmt) -> Stmt | None:
        event = event_of(stmt)
        if event and not payloads:
            event = Event(tuple((action, replace(s, payload=None)) for action, s in event.steps))
        return event.statement() if event else None

    return rewrite(substitute(body, replacements), "Evaluate", keep)


def written_waits(body: Stmt) -> frozenset[Position | None]:
    """The lines on which the user waits, before the compiler has added waits of its own."""
    return frozenset(statement.position for statement in walk(body) if call_name(statement.node) in WAITS)


def place(body: Stmt, *, waits: bool, written: frozenset[Position | None]) -> Stmt:
    """Turns each tag into events. With `waits`, the statements that wait for an operation get a range too."""
    statements = list(walk(body))
    tagged = [statement for statement in statements if _sites(statement.node)]
    replacements = {}
    for statement in tagged:
        sites = [_issued(site, statement.node) for site in _sites(statement.node)]
        replacements[statement.node] = sequence([begin(*sites), _with_tag(statement.node, []), end(*sites[::-1])])
    for index, statement in enumerate(statements if waits else ()):
        if call_name(statement.node) in WAITS and not any(map(_is_parallel, statement.parents)):
            site = _awaited(statement, statements[:index], statements[index + 1 :], statement.position in written)
            replacements[statement.node] = sequence([begin(site), statement.node, end(site)])
    return substitute(body, replacements)


def _is_parallel(stmt: Stmt) -> bool:
    return isinstance(stmt, tirx.For) and stmt.kind == tirx.ForKind.PARALLEL


def _is_pipelined(stmt: Stmt) -> bool:
    return isinstance(stmt, tirx.For) and any(key in stmt.annotations for key in ("num_stages", "tl_pipeline_stage"))


def _is_operation(statement: Statement) -> bool:
    """Whether it is a tile operation or a T.Parallel loop, and not a part of one."""
    is_one = call_name(statement.node).startswith(_TILE_OP) or _is_parallel(statement.node)
    return is_one and not any(map(_is_parallel, statement.parents))


def _operator(stmt: Stmt) -> str:
    return "parallel" if isinstance(stmt, tirx.For) else call_name(stmt).removeprefix(_TILE_OP)


def _buffers(stmt: Stmt, effect: Effect) -> list[Buffer]:
    """The buffers that a tile operation reads or writes, without those in its indices."""
    found = (argument_use(stmt.value, position) for position in range(len(stmt.value.args)))
    return [use.buffer for use in found if use and use.buffer and use.effect & effect]


def _name(stmt: Stmt) -> str:
    """The operation and what it writes, such as `copy A_shared`."""
    operator = _operator(stmt)
    if operator == "parallel":
        written = [each.node.buffer for each in walk(stmt) if isinstance(each.node, tirx.BufferStore)][-1:]
    else:
        written = _buffers(stmt, WRITE)[-1:]
    return " ".join([operator, *(buffer.name for buffer in written)])


def _loads_global(stmt: Stmt) -> bool:
    is_copy = call_name(stmt).startswith(_TILE_OP) and _operator(stmt).endswith(("copy", "im2col"))
    return is_copy and any(buffer.scope() == "global" for buffer in _buffers(stmt, READ))


def _ranges_round_copies(seq: list[Stmt]) -> Iterator[tuple[TimedSite, list[Stmt]]]:
    """The user's ranges that hold a copy which the pipeline will move, each with its statements."""
    events = [event_of(stmt) for stmt in seq]
    for first, event in enumerate(events):
        if event and event.payload is None and event.steps[0][0] == Action.BEGIN:
            site = event.steps[0][1]
            closing = (i for i, e in enumerate(events) if i > first and e and e.steps[0] == (Action.END, site))
            inside = seq[first : next(closing, first) + 1]
            if any(_loads_global(each.node) for stmt in inside for each in walk(stmt)):
                yield site, inside


def _annotations(stmt: Stmt) -> Mapping[str, Any]:
    return stmt.annotations if isinstance(stmt, tirx.For) else (call_name(stmt) and stmt.value.annotations) or {}


def _sites(stmt: Stmt) -> list[TimedSite]:
    text = _annotations(stmt).get(_TAG)
    return [] if text is None else [site for _, site in decode(getattr(text, "value", text))]


def _with_tag(stmt: Stmt, sites: list[TimedSite]) -> Stmt:
    notes = {key: value for key, value in _annotations(stmt).items() if key != _TAG}
    if sites:
        notes[_TAG] = tirx.StringImm(encode((Action.BEGIN, site) for site in sites))
    if isinstance(stmt, tirx.For):
        bounds = stmt.loop_var, stmt.min, stmt.extent
        return tirx.For(*bounds, stmt.kind, stmt.body, stmt.thread_binding, notes, stmt.step, span_of(stmt))
    call = stmt.value
    return tirx.Evaluate(tirx.Call(call.dtype, call.op, call.args, notes, span_of(stmt)), span_of(stmt))


def _is_asynchronous(stmt: Stmt) -> bool:
    """Whether an operation only starts its work, and leaves the wait to another statement."""
    marked = any("async_commit_wait" in str(key) or key == "barrier" for key in _annotations(stmt))
    return marked or _operator(stmt).startswith(("tma_copy", "async_copy", *_ASYNC_GEMMS))


def _issued(site: TimedSite, stmt: Stmt) -> TimedSite:
    return site.as_kind("issue") if site.kind == "operation" and _is_asynchronous(stmt) else site


def _awaited(wait: Statement, before: list[Statement], after: list[Statement], by_user: bool) -> TimedSite:
    """The site of a wait: named after the operations that it waits for, at the line of the last of them."""
    started = [each.node for each in before + after if _sites(each.node) and _is_asynchronous(each.node)]
    if call_name(wait.node) == _BARRIER_WAIT:
        sources = _signalling(wait.node.value.args[0], started)
    else:
        earlier = [each.node for each in before if each.node in started] or started
        sources = [stmt for stmt in earlier if _operator(stmt).startswith(WAITS[call_name(wait.node)])]
        needed = _needed(sources, after) if call_name(wait.node) == _COPY_WAIT else []
        sources = needed or _last_batch(sources)
    if sites := sorted(dict.fromkeys(_sites(stmt)[-1] for stmt in sources), key=_line):
        operator = sites[-1].name.split()[0]
        return TimedSite(
            " + ".join(site.name for site in sites).replace(f"+ {operator} ", "+ "), "wait", sites[-1].position
        )
    following = next((each.node for each in after if _sites(each.node)), None)
    if following is None or by_user:
        return TimedSite("barrier", "wait", wait.position)
    # The compiler put it there: a producer waits for a free stage, or a consumer for a copy by threads.
    site = _sites(following)[-1]
    return TimedSite(f"{'room for' if _is_asynchronous(following) else 'inputs of'} {site.name}", "wait", site.position)


def _line(site: TimedSite) -> int:
    return site.position.line if site.position else 0


def _needed(copies: list[Stmt], after: list[Statement]) -> list[Stmt]:
    """The copies whose tiles are used before the next wait."""
    following = itertools.takewhile(lambda each: call_name(each.node) != _COPY_WAIT, after)
    users = [each.node for each in following if _sites(each.node) and not _is_asynchronous(each.node)]
    used = frozenset().union(*map(buffers_used, users))
    return [copy for copy in copies if any(each.name in used for each in _buffers(copy, WRITE))]


def _last_batch(sources: list[Stmt]) -> list[Stmt]:
    """The last operations, back to where one repeats: a pipeline's prologue and body hold the same ones."""
    batch: dict[TimedSite, Stmt] = {}
    for stmt in reversed(sources):
        if batch.setdefault(_sites(stmt)[-1], stmt) is not stmt:
            break
    return list(batch.values())[::-1]


def _signalling(barrier: Expr, started: list[Stmt]) -> list[Stmt]:
    """The operations that complete on this barrier."""
    if not isinstance(barrier, tirx.BufferLoad):
        return []
    analyzer = arith.Analyzer()

    def overlaps(other: Any) -> bool:
        if not isinstance(other, tirx.BufferLoad) or not other.buffer.data.same_as(barrier.buffer.data):
            return False
        bounds = [[analyzer.const_int_bound(index) for index in load.indices] for load in (barrier, other)]
        return all(a.min_value <= b.max_value and b.min_value <= a.max_value for a, b in zip(*bounds, strict=True))

    def mentions(stmt: Stmt) -> list[Any]:
        return [*_annotations(stmt).values(), *(() if isinstance(stmt, tirx.For) else stmt.value.args)]

    return [stmt for stmt in started if any(map(overlaps, mentions(stmt)))]
