"""The pictures of what was found in a script's kernels, and the names of their files."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from tiletools.core.model.failure import Failure
from tiletools.core.model.kernel import Kernel
from tiletools.core.model.position import Position
from tiletools.core.model.script import source_line
from tiletools.layout.arrays import MAX_CELLS
from tiletools.layout.conflicts import Claim, Conflict, explain_conflict
from tiletools.layout.formats import check_format
from tiletools.layout.inferred import LOOP, Tile
from tiletools.layout.kernel_layouts import KernelLayouts
from tiletools.layout.pictures import Comparison, LayoutPlot, Picture
from tiletools.layout.views import Style


def draw_conflict(kernel: Kernel, failure: Failure, path: str | os.PathLike[str]) -> str | None:
    """Writes the picture of the layout conflict behind a kernel's failure, and returns one concrete case in words.

    It writes nothing and returns None if the failure is no layout conflict, or the compiler names no layouts.
    """
    check_format(Path(path).suffix)
    conflict = explain_conflict(kernel, failure)
    if not (conflict and conflict.case and (picture := conflict_picture(conflict))):
        return None
    picture.save(path)
    return conflict.case


def conflict_picture(conflict: Conflict) -> Picture | None:
    names = [f"{conflict.buffer}, {side.role}{_leader(side)}\n{_quote(side)}".strip() for side in conflict.sides]
    style = Style(bits=next((tile.bits for tile in conflict.buffers if tile.name == conflict.buffer), 32))
    if conflict.difference:
        return Comparison(conflict.difference, f"Layout conflict on {conflict.buffer}", names, conflict.case, style)
    if conflict.sides:
        [side] = conflict.sides
        return LayoutPlot(
            side.arrays, f"Invalid layout of {conflict.buffer}, {_short(side.position)}".rstrip(", "), style
        )
    return None


def tile_style(tile: Tile, view: str | None) -> Style:
    """By default a shared buffer is seen by bank, and anything else by element. So is one that `view` cannot show."""
    threadless = tile.arrays is not None and tile.arrays.thread is None
    sparse = tile.arrays is not None and tile.arrays.slot_count > MAX_CELLS
    view = None if (threadless and view == "thread") or (sparse and view in ("thread", "output")) else view
    return Style(view or ("bank" if threadless else "input"), bits=tile.bits)


def named_pictures(found: Sequence[KernelLayouts], view: str | None) -> Iterator[tuple[str, Picture]]:
    """Each picture with its file's name, less the suffix: TileLang's, in a folder for each of several kernels."""
    folders: Counter[str] = Counter()
    for findings in found:
        folder = f"{_file_name(findings.kernel.name, folders)}/" if len(found) > 1 else ""
        files: Counter[str] = Counter()
        for tile in findings.tiles:
            if tile.arrays:
                name = f"loop_line{tile.position.line}" if tile.scope == LOOP and tile.position else tile.name
                title = f"{tile.name} in {findings.kernel.name}, {_short(tile.position)}".rstrip(", ")
                yield (
                    f"{folder}{_file_name(name, files)}_layout",
                    LayoutPlot(tile.arrays, title, tile_style(tile, view)),
                )
        if findings.conflict and (picture := conflict_picture(findings.conflict)):
            yield f"{folder}conflict", picture


def _file_name(name: str, taken: Counter[str]) -> str:
    """A name that is safe in a path, numbered from its second use on."""
    name = re.sub(r"\W", "_", name)[:60]
    taken[name.lower()] += 1  # some file systems ignore case
    return name if taken[name.lower()] == 1 else f"{name}-{taken[name.lower()]}"


def _short(position: Position | None) -> str:
    return f"{os.path.basename(position.file)}:{position.in_file}" if position else ""


def _leader(side: Claim) -> str:
    leader, why = side.follows or ("", None)
    return f" on the threads of {leader}" * bool(leader) + (f" ({why.in_words})" if why else "")


def _quote(side: Claim) -> str:
    code = source_line(side.position)
    return f"{_short(side.position)}  {code if len(code) <= 44 else f'{code[:41]}...'}"
