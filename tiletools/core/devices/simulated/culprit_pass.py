"""Finds the pass that has brought a fault into a kernel, and says what the evidence is."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.nodes import Module, PrimFunc
from tiletools.core.compiler.lowering import lower
from tiletools.core.compiler.passes import PassObserver, PassRun
from tiletools.core.ir.statements import walk
from tiletools.core.model.finding import Finding
from tiletools.core.model.kernel import Kernel
from tiletools.core.model.position import Position

_SPECIALISING, _PIPELINING = "ProducerConsumerWarpSpecialized", "InjectSoftwarePipeline"  # one takes the other's loops
PIPELINING_PASSES = (_SPECIALISING, _PIPELINING)
LACKS_A_BARRIER = "no barrier stands between"  # in the message of a race
# Those without which a kernel still means the same, in the order in which they are tried
_DISPENSABLE = (
    *(*PIPELINING_PASSES, "VectorizeLoop", "LoopUnswitching"),
    *("StorageRewrite", "MergeIfStmt", "LowerLDGSTG", "UnrollLoop"),
)


@dataclass(frozen=True)
class Culprit:
    """`name` is None if no single pass could be told."""

    name: str | None
    evidence: str

    def loop_in(self, kernel: Kernel) -> Position | None:
        """The line that the pass rewrites, if it is one that takes pipelined loops and the kernel has just one."""
        loops = pipelined_loops(kernel)
        return loops.pop() if self.name in PIPELINING_PASSES and len(loops) == 1 else None


def pipelined_loops(kernel: Kernel) -> set[Position | None]:
    """Their lines."""
    return {e.position for e in walk(kernel.func) if "num_stages" in (getattr(e.node, "annotations", None) or ())}


class _BetweenPasses(PassObserver):
    """Keeps the kernel's function after each pass that changes it; None once the host's part is split off."""

    def __init__(self, first: PrimFunc) -> None:
        self.stages: list[tuple[str, PrimFunc | None]] = []
        self._latest: list[PrimFunc] = [first]

    def after(self, module: Module, run: PassRun) -> None:
        functions = list(module.functions.values())
        if not run.depth and not ties.structural_equal([e.body for e in functions], [e.body for e in self._latest]):
            is_whole = len(functions) == 1 and all(func is not None for _, func in self.stages)
            self.stages.append((run.name, functions[0] if is_whole else None))
            self._latest = functions


def _stages_of(kernel: Kernel) -> list[tuple[str, PrimFunc | None]]:
    lower(kernel, [observer := _BetweenPasses(kernel.func)])
    return observer.stages


def find_pass(
    kernel: Kernel,
    is_right: Callable[[PrimFunc], bool | None],
    is_right_without: Callable[[Sequence[str]], bool | None],
) -> Culprit:
    """`is_right` runs the IR between two passes. `is_right_without` compiles the kernel anew, and runs its PTX.

    Each gives None if it cannot tell.
    """
    stages = _stages_of(kernel)
    names, first, end, right = [name for name, _ in stages], 0, len(stages), None
    for at, (_, func) in enumerate(stages):
        if (right := None if func is None else is_right(func)) is False:
            end = at + 1
            break
        first = at + 1 if right else first
    if end - first == 1 and right is False:
        return Culprit(names[first], f"the IR is right before the pass {names[first]}, and wrong after it")
    if culprit := _by_leaving_out([each for each in _DISPENSABLE if each in names[first:end]], is_right_without):
        return culprit
    if right is False:
        return Culprit(None, f"a pass from {names[first]} to {names[end - 1]} breaks it: the IR is wrong after those")
    since = f"the IR is right after the pass {names[first - 1]}" if first else "the source is right"
    return Culprit(None, f"{since}, and a later pass, codegen or a template breaks it")


def find_barriers_of_pass(kernel: Kernel, is_right_without: Callable[[Sequence[str]], bool | None]) -> Culprit | None:
    """For a kernel with barriers of its author's: the pass, if the fault is in those that the compiler has added."""
    return _by_leaving_out([name for name, _ in _stages_of(kernel) if name == _SPECIALISING], is_right_without)


def pipelining_pass(kernel: Kernel) -> Culprit:
    """For a kernel that gives other values without `PIPELINING_PASSES`."""
    name = _SPECIALISING if _SPECIALISING in dict(_stages_of(kernel)) else _PIPELINING
    return Culprit(name, f"the pass {name} pipelines that loop, which must not change a value")


def placer_of_barriers(race: Finding) -> Culprit | None:
    """For a race that stays whichever pass is left out. One on a single line may lie inside a template."""
    if LACKS_A_BARRIER not in race.message or race.other in (None, race.position):
        return None
    return Culprit("ThreadSync", "the source is right, and it is for the pass ThreadSync to place that barrier")


def _by_leaving_out(names: Sequence[str], is_right_without: Callable[[Sequence[str]], bool | None]) -> Culprit | None:
    for name in names:
        if is_right_without([name]):
            return Culprit(name, f"the kernel is right when the pass {name} is left out")
        if name == _SPECIALISING and is_right_without([name, _PIPELINING]) and is_right_without([_PIPELINING]) is False:
            return Culprit(name, f"without {_PIPELINING}, the kernel is right only if the pass {name} is left out too")
    return None
