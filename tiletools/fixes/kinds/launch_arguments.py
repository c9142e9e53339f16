"""What makes the arguments of a refused launch fit."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from tiletools.autodd import dialect
from tiletools.fixes.scene import Proposal, Scene

_STANDS_ALONE = cst.Name | cst.Call | cst.Attribute | cst.Subscript


def converted_arguments(scene: Scene) -> Iterator[Proposal]:
    """`.contiguous()`, `.to(dtype)` or `.cuda()`, on the line of the launch."""
    position = scene.failure.position
    program = position and scene.programs.get(position.file)
    for call in program.find(cst.Call) if program and any(scene.conversions) else ():
        assert program and position
        first, last = map(program.line_of, program.span(call))
        if first <= position.line <= last and len(given := dialect.positional(call)) == len(scene.conversions):
            pairs = [(each.value, methods) for each, methods in zip(given, scene.conversions, strict=True) if methods]
            if any(isinstance(each, cst.BaseNumber | cst.BaseString) for each, _ in pairs):
                continue
            texts = (program.code(e) if isinstance(e, _STANDS_ALONE) else f"({program.code(e)})" for e, _ in pairs)
            patches = tuple(
                (program, program.replace(e, text + methods)) for (e, methods), text in zip(pairs, texts, strict=True)
            )
            title = f"pass {' and '.join(program.code(each) + methods for each, methods in pairs)}"
            yield Proposal(title, patches, 0, "arguments", changes_arguments=True)
