"""The workarounds, written into the kernel's decorator or its compilation."""

from __future__ import annotations

import re
from collections.abc import Iterator

import libcst as cst

from tiletools.autodd import Patch
from tiletools.fixes.scene import Proposal, Scene


def switched(scene: Scene) -> Iterator[Proposal]:
    """Each has been confirmed already, so one is enough."""
    program = scene.program
    names = {each.name.value for each in scene.find(cst.FunctionDef)}
    places = [e.decorator for e in scene.find(cst.Decorator) if re.match(r"(\w+\.)?jit\b", program.code(e.decorator))]
    compilations = [
        each for each in program.find(cst.Call) if re.fullmatch(r"(tilelang|tl)\.compile", program.code(each.func))
    ]
    places = places or [
        each for each in compilations if len(compilations) == 1 or names & set(re.findall(r"\w+", program.code(each)))
    ]
    for configs in scene.workarounds() if places else ():
        items = ", ".join(f'"{key}": {value!r}' for key, value in configs.items())
        yield scene.proposal(f"the pass config {items}", [_added(scene, each, items) for each in places], 0, "switch")


def _added(scene: Scene, place: cst.BaseExpression, items: str) -> Patch:
    program = scene.program
    if not isinstance(place, cst.Call):
        return program.replace(place, f"{program.code(place)}(pass_configs={{{items}}})")
    known = scene.argument(place, "pass_configs")
    if known and isinstance(known.value, cst.Dict) and known.value.elements:
        end = program.span(known.value.elements[-1].value)[1]
        return Patch(end, end, f", {items}")
    return scene.setting(
        place, "pass_configs", f"{{**{program.code(known.value)}, {items}}}" if known else f"{{{items}}}"
    )
