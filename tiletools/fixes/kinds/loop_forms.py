"""A plain loop in place of a pipelined one, and a grid that covers its output."""

from __future__ import annotations

import re
from collections.abc import Iterator

import libcst as cst

from tiletools.autodd import dialect
from tiletools.core.compiler.arch_limits import LIMIT_EXCEEDED
from tiletools.fixes.scene import Proposal, Scene


def serial_loops(scene: Scene) -> Iterator[Proposal]:
    """It gives up the overlap of loads and work, so it comes after fewer stages."""
    program, failure = scene.program, scene.failure
    is_likely = re.search(r"Pipeline|WarpSpecialized", failure.pass_name or "") or failure.name == LIMIT_EXCEEDED
    for call in () if scene.is_about_values else scene.calls("Pipelined"):
        bounds = ", ".join(program.code(each.value) for each in dialect.positional(call)[:2])
        patch = program.replace(call, f"{scene.language}.serial({bounds})")
        yield scene.proposal("T.serial in place of T.Pipelined", [patch], 1.9 if is_likely else 3)


def rounded_grids(scene: Scene) -> Iterator[Proposal]:
    """Round the number of blocks up."""
    program = scene.program
    extents = [each.value for call in scene.calls("Kernel") for each in dialect.positional(call)]
    floors = [e for e in extents if isinstance(e, cst.BinaryOperation) and isinstance(e.operator, cst.FloorDivide)]
    for each in floors if "never written" in scene.failure.message else ():
        text = f"{scene.language}.ceildiv({program.code(each.left)}, {program.code(each.right)})"
        yield scene.proposal("round the grid up", [program.replace(each, text)], 0, "grid")
