"""The value that a buffer or a variable lacks."""

from __future__ import annotations

import re
from collections.abc import Iterator

import libcst as cst

from tiletools.autodd import Patch
from tiletools.fixes.scene import Proposal, Scene


def clears(scene: Scene) -> Iterator[Proposal]:
    """Set a buffer before its first use, in the innermost block that holds all its uses, or else further out."""
    program = scene.program
    allocation = scene.statement_at(scene.other) if scene.failure.name == "uninitialised" else None
    for call in (each for each in scene.calls("alloc_.*") if allocation and program.contains(allocation, each)):
        name, target = scene.name_of(call), program.find(cst.Name, program.statement(call))[0]
        uses = program.uses(target, program.parent(program.statement(call)))
        blocks = [e for e in program.ancestors(uses[0]) if isinstance(e, cst.IndentedBlock)] if uses else []
        blocks = [each for each in blocks if program.contains(program.parent(program.statement(call)), each)]
        blocks = [each for each in blocks if scene.outside_parallel(each) is each]
        blocks.sort(key=lambda each: not program.contains(each, uses[-1]))
        # Whether a value lasts from one step of a loop to the next is the author's to know.
        is_in_a_loop = any(
            isinstance(program.parent(e), cst.For | cst.While) for e in blocks if program.contains(e, uses[-1])
        )
        for place, block in enumerate(blocks):
            first = next(each for each in block.body if program.contains(each, uses[0]))
            for order, line in enumerate(_settings(scene, name)):
                rank = place + order / 2 + 2 * (not _accumulates(scene, name))
                patches = [scene.before(first, line)]
                yield scene.proposal(f"add {line}", patches, rank, "first value", is_a_guess=rank > 0 or is_in_a_loop)


def _accumulates(scene: Scene, name: str) -> bool:
    """Otherwise a first value may only hide a store or a wait that is missing."""
    updates = rf"^{name}\[.*\] *(\+=|= .*\b{name}\[)|\b{name}\b.*clear=False"
    return name in scene.totals or bool(re.search(updates, scene.text, re.MULTILINE))


def _settings(scene: Scene, name: str) -> list[str]:
    language, text = scene.language, scene.text
    lines = [f"{language}.clear({name})"]
    for word, sign in (("max", "-"), ("min", "")):
        if re.search(rf"^{name}\[.*= {language}\.{word}\(|reduce_{word}\([^,]*, {name}\b", text, re.MULTILINE):
            lines.insert(0, f"{language}.fill({name}, {sign}{language}.infinity({name}.dtype))")
    return [*lines, f"{language}.fill({name}, 1)"]


def zeroed_tensors(scene: Scene) -> Iterator[Proposal]:
    """`torch.zeros` for a tensor that the kernel adds into."""
    program = scene.other and scene.programs.get(scene.other.file)
    if (
        program
        and scene.other
        and scene.failure.name == "uninitialised"
        and "never written" not in scene.failure.message
    ):
        start, end = program.line_span(scene.other.line)
        if found := re.search(r"(?<=torch\.)empty|(?<=new_)empty", program.text[start:end]):
            patch = Patch(start + found.start(), start + found.end(), "zeros")
            yield Proposal("start from zeros", ((program, patch),), 0, "first value", changes_arguments=True)


def variables(scene: Scene) -> Iterator[Proposal]:
    """`T.alloc_var` for a name that the frontend has bound only once."""
    program = scene.program
    statement = scene.statement_at(scene.failure.position) if scene.failure.pass_name == "frontend" else None
    variable = statement and program.variable(program.find(cst.Name, statement)[0])
    for first in variable.bindings[:1] if variable and len(variable.bindings) > 1 else ():
        for place, dtype in enumerate(("float32", "int32")):
            line = f'{program.code(first)} = {scene.language}.alloc_var("{dtype}")'
            yield scene.proposal(
                f"make {program.code(first)} a variable",
                [scene.before(program.statement(first), line)],
                place,
                "variable",
            )
