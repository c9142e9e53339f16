"""An atomic for a racing add."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from tiletools.autodd import dialect
from tiletools.fixes.scene import Proposal, Scene


def atomic_adds(scene: Scene) -> Iterator[Proposal]:
    """For `Y[i] += x`, for `Y[i] = Y[i] + x`, and for a copy of each block's share into one tile."""
    program = scene.program
    places = (scene.failure.position, scene.other) if scene.failure.name == "race" and scene.is_about_values else ()
    for statement in dict.fromkeys(map(scene.statement_at, places)):
        match getattr(statement, "body", None):
            case [cst.AugAssign(target=cst.Subscript() as target, operator=cst.AddAssign(), value=value) as whole]:
                pass
            case [
                cst.Assign(
                    targets=[cst.AssignTarget(target=target)], value=cst.BinaryOperation(operator=cst.Add()) as total
                ) as whole
            ]:
                if program.code(target) not in (parts := [program.code(total.left), program.code(total.right)]):
                    continue
                value = total.right if parts[0] == program.code(target) else total.left
            case [cst.Expr(value=cst.Call(args=[cst.Arg(value=value), cst.Arg(value=target)]) as call) as whole]:
                if dialect.operator(program, call) != "copy" or "blocks race" not in scene.failure.message:
                    continue
            case _:
                continue
        text = f"{scene.language}.atomic_add({program.code(target)}, {program.code(value)})"
        yield scene.proposal("add atomically", [program.replace(whole, text)], 0, "atomic")
