"""Prints findings for a person."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tiletools.core.console import terminal
from tiletools.core.model.position import Position
from tiletools.core.model.script import source_line
from tiletools.layout.accesses import Access, SharedUse
from tiletools.layout.agreement import thread_list
from tiletools.layout.arrays import dimensions
from tiletools.layout.confirmed_fix import Fix
from tiletools.layout.conflicts import Conflict
from tiletools.layout.drawing import tile_style
from tiletools.layout.inferred import LOOP, Tile
from tiletools.layout.kernel_layouts import KernelLayouts
from tiletools.layout.text_grids import show_corner, show_difference
from tiletools.layout.views import count, make_grid

_say = functools.partial(terminal.say, stderr=False)
_UNPROVEN = "no element is out of place, but the compiler cannot prove that; try simpler indices"


def show_findings(findings: KernelLayouts, view: str | None, *, searched: bool) -> None:
    """`searched` says whether fixes were looked for."""
    kernel = findings.kernel
    config = kernel.call and kernel.call.config
    settings = f" with {', '.join(f'{name}={value}' for name, value in config.items())}" if config else ""
    _say(f"kernel {kernel.name}{settings} for {kernel.arch}{_at(kernel.position)}\n", "bold")
    drawn: dict[object, str] = {}
    for tile in findings.tiles:
        if tile.formula or not findings.failure:
            _show_tile(tile, view, drawn)
    if not findings.tiles and not findings.failure:
        _say("It has no fragments, shared buffers or parallel loops.\n")
    if findings.shared:
        _show_banks(findings.shared, findings.fixes, searched)
    if findings.conflict:
        _show_conflict(findings.conflict)


def _at(position: Position | None) -> str:
    return f", {position}" if position else ""


def _kind(tile: Tile) -> str:
    return f"{dimensions(tile.shape)} {'iterations' if tile.scope == LOOP else f'{tile.dtype} in {tile.scope}'}"


def _show_tile(tile: Tile, view: str | None, drawn: dict[object, str]) -> None:
    formula = tile.formula
    _say(
        f"{tile.name} {'inferred layout:' if formula else 'has no layout'}  # {_kind(tile)}{_at(tile.position)}", "bold"
    )
    if formula:
        fields = (("Shape: ", formula.shape), ("Thread: ", formula.thread), ("Index:  ", formula.index))
        for label, value in (*fields, ("Replicate:  ", formula.replicate)):
            if value is not None:
                _say(f"  {label}{value}")
    if tile.note:
        _say(f"  ({tile.note})", "dim")
    if tile.arrays and terminal.is_fancy():
        style = tile_style(tile, view)
        key = formula, tile.arrays.shape, style.view == "bank" and style.bits
        if key in drawn:
            _say(f"  (drawn above, for {drawn[key]})", "dim")
        else:
            drawn[key] = tile.name
            show_corner(make_grid(tile.arrays, style))
    _say("")


def _show_banks(shared: SharedUse, fixes: Sequence[Fix], searched: bool) -> None:
    if not shared.accesses and not shared.handovers:
        return
    _say("shared-memory accesses:", "bold")
    rows = [
        (each.position, each.buffer, f"{each.kind}, {count(each.bytes, 'byte')}", *_verdict(each))
        for each in shared.accesses
    ]
    rows += [(each.position, each.buffer, *_handed_to(each.callee), "dim") for each in shared.handovers]
    rows.sort(key=lambda row: row[0] or Position("", 0))
    widths = [max(len(str(row[column] or "?")) for row in rows) for column in range(3)]
    for *cells, verdict, style in rows:
        columns = "".join(f"  {cell or '?'!s:{width}}" for cell, width in zip(cells, widths, strict=True))
        _say(f"{columns}  {verdict}", style)
    for fix in fixes:
        remedy = fix.remedy
        effect = "removes the conflict" if fix.ways_after == 1 else "eases the conflict"
        change = f"from {fix.ways_before} ways to {fix.ways_after}, confirmed by recompiling"
        _say(f"\nfix for {remedy.buffer}: {remedy.name} {effect} ({change}). After its allocation, add", "bold green")
        _say(f"    {remedy.code}")
        for cost in fix.costs:
            _say(f"  but {cost}", "yellow")
    left = {access.buffer for access in shared.accesses if shared.ways(access.buffer) > 1}
    if searched and (left := left - {fix.remedy.buffer for fix in fixes}):
        _say(f"\nno padding or swizzle was found that helps {', '.join(sorted(left))}")
    _say("")


def _verdict(access: Access) -> tuple[str, str]:
    """What is known of an access, and the style in which to say it."""
    if access.collision is None:
        return f"unknown: it depends on {access.depends_on}", "yellow"
    if access.ways == 1:
        return "1 way: no conflict", ""
    meeting = f"{thread_list(access.collision.threads)} meet in bank {access.collision.bank}"
    if access.depends_on:
        return f"up to {access.ways}-way conflict, depending on {access.depends_on}: {meeting}", "yellow"
    return f"{access.ways}-way conflict: {meeting}", "bold red"


def _handed_to(callee: str) -> tuple[str, str]:
    for unit in ("tma", "wgmma", "tcgen05"):
        if unit in callee:
            return callee if unit == "tma" else unit, "not counted: the hardware makes the addresses"
    return callee, "not counted: the callee makes the addresses"


def _show_conflict(conflict: Conflict) -> None:
    if conflict.sides:
        what = "layout conflict on" if conflict.difference else "invalid layout of"
        _say(f"{what} {conflict.buffer}: {conflict.case or _UNPROVEN}", "bold red")
    else:
        _say(f"layout inference failed; {conflict.note}", "bold red")
    for side in conflict.sides:
        _say(f"  {side.role}{_at(side.position)}")
        _say(f"      {source_line(side.position)}", "cyan")
        if side.follows:
            leader, why = side.follows
            _say(f"    on the threads of {leader}" + (f", which is laid out by {why}" if why else ""))
            if why:
                _say(f"      {source_line(why)}", "cyan")
    if conflict.difference and conflict.case:
        _say("")
        show_difference(conflict.difference, [side.role for side in conflict.sides])
    told = {line for side in conflict.sides for line in (side.position, side.follows and side.follows[1])}
    others = [line for line in conflict.lines if line not in told]
    _say("\n" + f"  {'other ' * bool(conflict.sides)}lines involved:" if others else "")
    for position in others:
        _say(f"    {position}: {source_line(position)}")
    if conflict.buffers:
        _say("  buffers involved:")
    for tile in conflict.buffers:
        _say(f"    {tile.name}: {_kind(tile)}{_at(tile.position)}")
    _say("")
