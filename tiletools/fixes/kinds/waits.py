"""The wait, the barrier or the arrival that a race or a deadlock lacks."""

from __future__ import annotations

import re
from collections.abc import Iterator

import libcst as cst

from tiletools.autodd import dialect
from tiletools.fixes.scene import Proposal, Scene

# By the words of the finding
_WAITS = {
    "cp.async.wait_group": ("ptx_wait_group(0)", "sync_threads()"),
    "wgmma.wait_group": ("wait_wgmma(0)",),
    "cp.async.bulk.wait_group": ("tma_store_wait(0)", "sync_threads()"),
    "fence.proxy.async": ("fence_proxy_async()",),
    "no barrier": ("sync_threads()",),
}
_WAITING = "barrier_wait|mbarrier_wait_parity"


def _places(scene: Scene) -> list[cst.CSTNode]:
    """The two parties' statements."""
    statements = filter(None, map(scene.statement_at, (scene.failure.position, scene.other)))
    return list(dict.fromkeys(map(scene.outside_parallel, statements)))


def plain_waits(scene: Scene) -> Iterator[Proposal]:
    """What the finding names, before either party or after it."""
    lacking = scene.failure.message if scene.failure.name == "race" and scene.is_about_values else ""
    for calls in (calls for words, calls in _WAITS.items() if words in lacking.replace("with a barrier", "")):
        for place, statement in enumerate(_places(scene)):
            for count in range(1, len(calls) + 1):
                lines = [f"{scene.language}.{each}" for each in calls[:count]]
                yield scene.proposal(f"add {' and '.join(lines)}", [scene.before(statement, *lines)], 1 + place, "wait")
            line = f"{scene.language}.{calls[0]}"
            yield scene.proposal(f"add {line}", [scene.after(statement, line)], 1.5 + place, "wait")


def barrier_waits(scene: Scene) -> Iterator[Proposal]:
    """A wait like the kernel's others, for a barrier that has too few."""
    if scene.failure.name not in ("race", "uninitialised", "deadlock") or not scene.is_about_values:
        return
    program, waits = scene.program, [each for each in scene.calls(_WAITING) if len(each.args) > 1]
    waited = [program.code(dialect.base(each.args[0].value)) for each in waits]
    function = program.code(waits[0].func) if waits else f"{scene.language}.barrier_wait"
    for name in map(scene.name_of, scene.calls("alloc_(cluster_)?barrier")):
        own = [program.code(e) for e in scene.find(cst.Subscript) if program.code(e.value) == name] or [name]
        for place, statement in enumerate(_places(scene)):
            loop = next((each for each in program.ancestors(statement) if isinstance(each, cst.For)), None)
            near = sorted(waits, key=lambda each: not (loop and program.contains(loop, each)))
            parities = [program.code(each.args[1].value) for each in near[:2]]
            parities += [f"{program.code(loop.target)} % 2"] if loop else ["0"]
            parities += [
                each.removesuffix(" ^ 1") if each.endswith(" ^ 1") else f"({each}) ^ 1" for each in parities[:1]
            ]
            for order, line in enumerate(dict.fromkeys(f"{function}({e}, {p})" for p in parities for e in own[:2])):
                rank = place + order / 2 + 4 * (name in waited)
                yield scene.proposal(f"add {line}", [scene.before(statement, line)], rank, "wait")


def arrivals(scene: Scene) -> Iterator[Proposal]:
    """For a deadlock: the count that the barrier does get, or an arrival at the end of the loops that make none."""
    program = scene.program
    found = re.search(r"for (\w+)\[\d+\], which has (\d+) of its (\d+) arrivals", scene.failure.message)
    for name, has, wanted in re.findall(found.re, scene.failure.message) if found and scene.is_about_values else ():
        if (allocation := scene.allocation(name)) and has != "0":
            numbers = [each for each in program.find(cst.Integer, allocation) if each.value == wanted]
            yield scene.proposal(
                f"let {name} expect {has} arrivals", [program.replace(e, has) for e in numbers], 0, "arrival"
            )
        waits = [each for each in scene.calls(_WAITING) if program.code(dialect.base(each.args[0].value)) == name]
        for other in (each for each in scene.calls(_WAITING) if each not in waits) if waits and has == "0" else ():
            block, barrier = program.parent(program.statement(other)), program.code(waits[0].args[0].value)
            line = f"{scene.language}.barrier_arrive({barrier})"
            if isinstance(block, cst.IndentedBlock):
                yield scene.proposal(f"add {line}", [scene.after(block.body[-1], line)], 0.5, "arrival")
