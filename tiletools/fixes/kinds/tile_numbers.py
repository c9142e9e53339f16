"""Other tile sizes, threads and stages, where the user has written them."""

from __future__ import annotations

import re
from collections.abc import Iterator

import libcst as cst

from tiletools.autodd import dialect
from tiletools.core.compiler.arch_limits import LIMIT_EXCEEDED
from tiletools.core.model.failure import Stage
from tiletools.core.model.syntax import literal_value
from tiletools.fixes.constant_origins import OriginFinder, WrittenInteger
from tiletools.fixes.scene import Proposal, Scene


def other_numbers(scene: Scene) -> Iterator[Proposal]:
    """The nearest values first, and first for the numbers that look odd or that the message quotes."""
    failure = scene.failure
    is_too_large = failure.name == LIMIT_EXCEEDED or "shared memory" in failure.message
    may_be_any = is_too_large or failure.blame == "compiler" or failure.stage is not Stage.RUN
    for (role, name, value), (origins, is_suspect) in _knobs(scene).items():
        is_quoted = role == "tile" and re.search(rf"(got |K=){value}\b", failure.message)
        is_odd = _is_odd(role, value) or is_quoted
        first = 0 if is_odd else 1 if is_suspect or (is_too_large and role == "stages") else 2
        for place, new in enumerate(_nearest(role, value, only_less=is_too_large) if is_odd or may_be_any else ()):
            patches = tuple((each.program, each.program.replace(each.node, str(new))) for each in origins)
            rank = first + place * (0.3 if is_odd else 0.6) + 2 * scene.is_about_values
            side = new if is_too_large and is_odd else new > value  # a smaller one may fit more archs
            group = f"{role} {name} {value} {side}"
            yield Proposal(f"{name or role}: {new} in place of {value}", patches, rank, group)


def _is_odd(role: str, value: int) -> bool:
    if role == "stages":
        return value > 4
    return bool(value & value - 1) or not (32 <= value <= 256 if role == "threads" else value <= 256)


def _nearest(role: str, value: int, *, only_less: bool) -> list[int]:
    if role == "stages":
        return [each for each in (4, 3, 2, 1) if each < value] + [2] * (value < 2 and not only_less)
    usual = (32, 64, 128, 256, 512) if role == "threads" else [1 << each for each in range(11)]
    others = [each for each in usual if each < value or (each > value and not only_less)]
    if role == "tile" and value >= 8 and not only_less:
        others = [each for each in others if each >= 16]

    def distance(each: int) -> tuple[bool, float, int]:
        return role == "threads" and each not in (128, 256), max(each / value, value / each), -each

    return sorted(others, key=distance)[:4] if value else []


def _knobs(scene: Scene) -> dict[tuple[str, str, int], tuple[list[WrittenInteger], bool]]:
    """By their role, name and value: the integers to change together, and whether the failure's line uses them."""
    program, found = scene.program, dict[tuple[str, str, int], tuple[list[WrittenInteger], bool]]()

    def origins(expression: cst.CSTNode) -> list[WrittenInteger]:
        return list(OriginFinder(scene.programs.values()).of(program, expression))

    shapes: list[cst.CSTNode] = [
        e.value for each in scene.calls("(Strided)?Tensor|Buffer|empty") for e in dialect.positional(each)
    ]
    shapes += [
        getattr(e.slice[0].slice, "value", e)
        for e in scene.find(cst.Subscript)
        if program.code(e.value).endswith("Tensor")
    ]
    sizes = {each.node for shape in shapes for each in origins(shape)}
    for role, argument, is_suspect in _uses(scene):
        for each in (each for each in origins(argument.value) if each.node not in sizes) if argument else ():
            key, alike = (role, each.name, literal_value(each.node.value)), [each]
            if role == "tile" and not each.name:  # it is written out, and so again in the loops and the indices
                alike = [each._replace(node=node) for node in _equal(scene, each.node) if node not in sizes]
            known, was_suspect = found.get(key, ([], False))
            found[key] = list(dict.fromkeys([*known, *alike])), was_suspect or is_suspect
    given = {(name, value) for _, name, value in found if scene.arguments.get(name) == str(value)}
    return {key: each for key, each in found.items() if key[1:] in given or key[1] not in dict(given)}


def _uses(scene: Scene) -> Iterator[tuple[str, cst.Arg | None, bool]]:
    for each in scene.calls("alloc_(shared|fragment|local|tmem|reducer)"):
        yield "tile", scene.argument(each, "shape", 0), scene.name_of(each) in scene.suspects
    for each in scene.calls("Kernel"):
        yield "threads", scene.argument(each, "threads"), bool(re.search(r"thread|warp", scene.failure.message))
    for each in scene.calls("Pipelined"):
        yield "stages", scene.argument(each, "num_stages"), "Pipelined" in scene.suspects


def _equal(scene: Scene, node: cst.Integer) -> Iterator[cst.Integer]:
    for each in scene.find(cst.Integer):
        is_option = getattr(scene.program.parent(each), "keyword", None)
        if (
            each.value == node.value
            and not is_option
            and any(isinstance(e, cst.With) for e in scene.program.ancestors(each))
        ):
            yield each
