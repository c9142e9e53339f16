"""A fragment that passes through shared memory, where it needs no layout that its users agree on."""

from __future__ import annotations

import re
from collections.abc import Iterator

import libcst as cst

from tiletools.core.compiler.arch_limits import LIMIT_EXCEEDED
from tiletools.fixes.scene import Proposal, Scene


def through_shared(scene: Scene) -> Iterator[Proposal]:
    """First move it there. If it has to stay in registers, give the failing line a copy."""
    if scene.is_about_values or scene.failure.name == LIMIT_EXCEEDED:
        return
    program, statement = scene.program, scene.statement_at(scene.failure.position)
    rank = 0.8 if re.search(r"[Ll]ayout|[Ff]ragment", scene.failure.message) or scene.failure.blame else 3.5
    for call in (each for each in scene.calls("alloc_fragment") if scene.name_of(each) in scene.suspects):
        name, shared = scene.name_of(call), f"{scene.language}.alloc_shared"
        if name not in scene.totals:
            yield scene.proposal(f"keep {name} in shared memory", [program.replace(call.func, shared)], rank, name)
        if statement:
            user, copy = scene.outside_parallel(statement), f"{name}_shared"
            uses = [each for each in program.find(cst.Name, user) if each.value == name]
            made = scene.after(
                program.statement(call), f"{copy} = {shared}{program.code(call)[len(program.code(call.func)) :]}"
            )
            if uses and _only_reads(scene, user, name):
                patches = [made, scene.before(user, f"{scene.language}.copy({name}, {copy})")]
                yield scene.proposal(
                    f"pass {name} through shared memory",
                    [*patches, *(program.replace(e, copy) for e in uses)],
                    rank + 1,
                    name,
                )


def _only_reads(scene: Scene, user: cst.CSTNode, name: str) -> bool:
    text = scene.program.code(user)
    stores = re.search(rf"^\s*{name}\[.*\]\s*[-+*/]?=(?!=)", text, re.MULTILINE)
    is_result = re.match(rf"\w+\.(\w*gemm\([^,]+,[^,]+|(copy|reduce\w*)\([^,]+),\s*{name}\b", text)
    return not (stores or is_result)
