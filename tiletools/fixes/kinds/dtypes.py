"""The dtypes that a GEMM takes."""

from __future__ import annotations

import re
from collections.abc import Iterator

import libcst as cst

from tiletools.autodd import dialect
from tiletools.core.model.failure import Stage
from tiletools.fixes.scene import Proposal, Scene


def _dtype(scene: Scene, operand: cst.Arg) -> cst.Arg | None:
    allocation = scene.allocation(scene.program.code(dialect.base(operand.value)))
    return scene.argument(allocation, "dtype", 1) if allocation else None


def _products(scene: Scene) -> Iterator[list[cst.Arg | None]]:
    """The dtype of each operand, for each GEMM."""
    for each in scene.calls("(wgmma_|tcgen05_)?gemm"):
        if len(operands := dialect.positional(each)[:3]) == 3:
            yield [_dtype(scene, operand) for operand in operands]


def _rank(scene: Scene) -> float:
    message = scene.failure.message
    return 0.2 if re.search(r"dtype|\btype|float|int8", message) and "divisible" not in message else 4


def wider_accumulators(scene: Scene) -> Iterator[Proposal]:
    """Sum in 32 bits."""
    is_of_range = scene.failure.name in ("not_finite", "mismatch")
    for first, _, total in _products(scene) if is_of_range or _rank(scene) < 1 else ():
        if total and not (is_of_range and re.search(r"32|acc", scene.program.code(total.value), re.IGNORECASE)):
            name = "int32" if first and "int" in scene.program.code(first.value) else "float32"
            if name not in scene.program.code(total.value):
                yield scene.proposal(f"sum in {name}", [scene.program.replace(total.value, f'"{name}"')], _rank(scene))


def cast_operands(scene: Scene) -> Iterator[Proposal]:
    """Give an operand's tile the other's dtype, or both a half's. The copy that fills it casts."""
    program = scene.program
    for first, second, _ in _products(scene) if scene.failure.stage is not Stage.RUN else ():
        if first and second and (a := program.code(first.value)) != (b := program.code(second.value)):
            for which, operand, dtype in (("first", first, b), ("second", second, a)):
                title, patch = f"cast the {which} operand to {dtype}", program.replace(operand.value, dtype)
                yield scene.proposal(title, [patch], _rank(scene), "cast", is_a_guess=True)
        elif first and second and _rank(scene) < 1:
            patches = [program.replace(each.value, '"float16"') for each in dict.fromkeys((first, second))]
            yield scene.proposal("cast both operands to float16", patches, 1, "cast", is_a_guess=True)


def cast_values(scene: Scene) -> Iterator[Proposal]:
    """Cast what the failing line stores, or its indices."""
    program, statement = scene.program, scene.statement_at(scene.failure.position)
    if not isinstance(statement, cst.SimpleStatementLine) or scene.failure.stage is Stage.RUN or _rank(scene) > 1:
        return
    cast = f"{scene.language}.cast"
    for store in (each for each in statement.body if isinstance(each, cst.Assign)):
        if isinstance(target := store.targets[0].target, cst.Subscript):
            text = f"{cast}({program.code(store.value)}, {program.code(target.value)}.dtype)"
            yield scene.proposal("cast the value", [program.replace(store.value, text)], 1, "cast")
    for load in program.find(cst.Subscript, statement):
        for dtype in ("int32",) if isinstance(program.parent(load), cst.Index) else ("float32",):
            if not isinstance(program.parent(load), cst.AssignTarget):
                patch = program.replace(load, f'{cast}({program.code(load)}, "{dtype}")')
                yield scene.proposal(f"cast {program.code(load.value)} to {dtype}", [patch], 2, "cast")
