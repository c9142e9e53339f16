"""Findings as the objects of `--json`."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from tiletools.core.model.position import Position
from tiletools.layout.accesses import Access, SharedUse
from tiletools.layout.confirmed_fix import Fix
from tiletools.layout.conflicts import Claim, Conflict
from tiletools.layout.inferred import LOOP, Tile
from tiletools.layout.kernel_layouts import KernelLayouts

Json = dict[str, Any]


def kernel_json(findings: KernelLayouts) -> Json:
    shared = findings.shared or SharedUse()
    return {
        "name": findings.kernel.name,
        "arch": findings.kernel.arch,
        "buffers": [_tile(tile) for tile in findings.tiles if tile.scope != LOOP],
        "loops": [_tile(tile) for tile in findings.tiles if tile.scope == LOOP],
        "accesses": [_access(access) for access in shared.accesses],
        "unmeasured": [
            {"buffer": each.buffer, **_place(each.position), "by": each.callee} for each in shared.handovers
        ],
        "fixes": [_fix(fix) for fix in findings.fixes],
        "conflict": findings.conflict and _conflict(findings.conflict),
        "failure": findings.failure and findings.failure.as_json(),
    }


def _place(position: Position | None) -> Json:
    return {"file": position and position.file, "line": position and position.line}


def _tile(tile: Tile) -> Json:
    own = {"name": tile.name, "scope": tile.scope, "shape": tile.shape, "dtype": tile.dtype}
    return {**own, **_place(tile.position), "layout": tile.formula and asdict(tile.formula)}


def _access(access: Access) -> Json:
    own = {"kind": access.kind, "bytes": access.bytes, "ways": access.ways, "depends_on": access.depends_on}
    return {"buffer": access.buffer, **_place(access.position), **own}


def _fix(fix: Fix) -> Json:
    ways = {"ways_before": fix.ways_before, "ways_after": fix.ways_after}
    return {"buffer": fix.remedy.buffer, "remedy": fix.remedy.name, "code": fix.remedy.code, **ways, "costs": fix.costs}


def _side(side: Claim) -> Json:
    follows = side.follows and {"buffer": side.follows[0], **_place(side.follows[1])}
    return {"role": side.role, **_place(side.position), "follows": follows}


def _conflict(conflict: Conflict) -> Json:
    return {
        "buffer": conflict.buffer or None,
        "case": conflict.case,
        "sides": [_side(side) for side in conflict.sides],
        "buffers": [tile.name for tile in conflict.buffers],
        "lines": [_place(position) for position in conflict.lines],
        "note": conflict.note,
    }
