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
_SIGNALLING = ("barrier", "mbar")  # the keywords of a copy or a GEMM that arrives when it is done


def _places(scene: Scene) -> list[cst.CSTNode]:
    """The two parties' statements."""
    statements = filter(None, map(scene.statement_at, (scene.failure.position, scene.other)))
    allocations = set(map(scene.program.statement, scene.calls("alloc_.*")))
    return [each for each in dict.fromkeys(map(scene.outside_parallel, statements)) if each not in allocations]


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
    program, waits = scene.program, scene.calls(_WAITING)
    waited = [_barrier(scene, each) for each in waits]
    function = program.code(waits[0].func) if waits else f"{scene.language}.barrier_wait"
    signalled = [_barrier(scene, each) for each in scene.calls("m?barrier_arrive.*|tcgen05_mma_arrive")]
    signalled += [program.code(e.value) for e in scene.find(cst.Arg) if e.keyword and e.keyword.value in _SIGNALLING]
    for barrier in dict.fromkeys(signalled):
        for place, statement in enumerate(_places(scene)):
            loop = next((each for each in program.ancestors(statement) if isinstance(each, cst.For)), None)
            near = sorted(waits, key=lambda each: not (loop and program.contains(loop, each)))
            given = (scene.argument(each, "parity", 1) for each in near[:2])
            parities = [program.code(each.value) for each in given if each]
            parities += [f"{program.code(loop.target)} % 2"] if loop else ["0"]
            parities += [e.removesuffix(" ^ 1") if e.endswith(" ^ 1") else f"({e}) ^ 1" for e in parities]
            for order, parity in enumerate(dict.fromkeys(parities)):
                line, rank = f"{function}({barrier}, {parity})", place + order / 2 + 4 * (barrier in waited)
                yield scene.proposal(f"add {line}", [scene.before(_first_alike(scene, statement), line)], rank, "wait")


def _barrier(scene: Scene, call: cst.Call) -> str:
    """The one that a wait or an arrival names."""
    return scene.program.code(call.args[0].value) if call.args else ""


def _first_alike(scene: Scene, statement: cst.CSTNode) -> cst.CSTNode:
    """The first of a row of copies, since one wait most often guards them all."""
    body = list(getattr(scene.program.parent(statement), "body", [statement]))
    at = body.index(statement)
    while at and all(re.match(r"\w+\.\w*copy\(", scene.program.code(each)) for each in body[at - 1 : at + 1]):
        at -= 1
    return body[at]


def arrivals(scene: Scene) -> Iterator[Proposal]:
    """For a deadlock: the count that the barrier does get, or an arrival at the end of the loops that make none."""
    program = scene.program
    counts = re.findall(r"for (\w+)\[\d+\], which has (\d+) of its (\d+) arrivals", scene.failure.message)
    for name, has, wanted in counts if scene.is_about_values else ():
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
