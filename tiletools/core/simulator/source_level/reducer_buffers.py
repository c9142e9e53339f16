"""`T.alloc_reducer`: a buffer into which all iterations of a `T.Parallel` may accumulate."""

from __future__ import annotations

import numpy as np

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.nodes import Node
from tiletools.core.ir.effects import BOTH, READ, WRITE
from tiletools.core.simulator.arithmetic import REDUCTIONS
from tiletools.core.simulator.number_types import NotModelled, NumberType, converted
from tiletools.core.simulator.source_level.atomics import update
from tiletools.core.simulator.source_level.elementwise import cast
from tiletools.core.simulator.source_level.frame import Frame
from tiletools.core.simulator.source_level.lanewise import Lanewise
from tiletools.core.simulator.source_level.loads_and_stores import load, store
from tiletools.core.simulator.source_level.pointers import pointer
from tiletools.core.simulator.source_level.regions import TileRegion, tile_operation
from tiletools.core.simulator.source_level.translator import CALLS, Compute, Step, Translator, do_nothing, intrinsic

_WRITTEN_AS = {"sum": "Add", "max": "Max", "min": "Min"}


def _operation(t: Translator, access: Node) -> str | None:
    return t.facts.get(("reducer", t.slot(access.buffer.data)))


def _by_its_own_thread(t: Translator, store: Node) -> str | None:
    """A fragment with the author's layout serves as one: the thread that holds an element runs all its iterations."""
    parallel = [each.loop_var for each in t.loops if getattr(each, "kind", None) == ties.tirx.ForKind.PARALLEL]
    is_laid_out = store.buffer.scope() == "local.fragment" and ("layout", t.slot(store.buffer.data)) in t.facts
    if not is_laid_out or all(any(map(each.same_as, store.indices)) for each in parallel):
        return None
    return next((name for name, kind in _WRITTEN_AS.items() if kind == type(store.value).__name__), None)


def accumulating_store(t: Translator, node: Node) -> Step | None:
    """The closure of `r[i] += x`, if `r` is a reducer of the kind that is written so."""
    name = _operation(t, node) or _by_its_own_thread(t, node)
    if name is None or not t.loops or type(node.value).__name__ != _WRITTEN_AS.get(name):
        return None
    for own, other in ((node.value.a, node.value.b), (node.value.b, node.value.a)):
        is_load = type(own).__name__ == "BufferLoad" and own.buffer.same_as(node.buffer)
        if is_load and ties.structural_equal(own.indices, node.indices):
            return _accumulating(t, own, other, name)
    return None


def _accumulating(t: Translator, element: Node, operand: Node, name: str) -> Compute:
    target, value = pointer(t, element, BOTH, atomic=True), t.value(operand)
    site = t.new_site(t.site.position, is_atomic=True)
    t.usage.traits.add(CALLS)

    def compute(frame: Frame) -> None:
        if not frame.iteration:
            raise NotModelled("what a reducer gets outside T.Parallel depends on its layout")
        update(frame, target(frame), value(frame), REDUCTIONS[name], site)

    return compute


@intrinsic("reducer_update")
def _update(t: Translator, node: Node) -> Compute:
    return _accumulating(t, node.args[0], node.args[1], _operation(t, node.args[0]) or "sum")


def _identity(name: str, kind: NumberType) -> Lanewise:
    if name in ("max", "min") and not kind.is_float:
        return Lanewise(kind.dtype.type(getattr(np.iinfo(kind.dtype), "min" if name == "max" else "max")))
    value = {"max": np.float32("-inf"), "min": np.float32("inf"), "bitand": np.int64(-1)}.get(name, np.int64(0))
    return Lanewise(converted(value, kind))


@tile_operation("reducer_init")
def _begin(t: Translator, node: Node) -> Compute:
    target, site = TileRegion(t, node.args[0], WRITE), t.site
    identity = _identity(_operation(t, node.args[0].args[0]) or "sum", target.kind)
    first = t.value(node.args[1]) if len(node.args) > 1 else lambda frame: identity

    def compute(frame: Frame) -> None:
        inner, places = target.opened(frame)
        store(inner, target.at(inner, places), cast(frame, site, first(frame), target.kind), site)

    return compute


@tile_operation("finalize_reducer", "finalize_reducer_v2")
def _finish(t: Translator, node: Node) -> Compute:
    if len(node.args) < 2:
        return do_nothing
    source, target, site = TileRegion(t, node.args[0], READ), TileRegion(t, node.args[1], WRITE), t.site

    def compute(frame: Frame) -> None:
        inner, places = source.opened(frame)
        value = cast(inner, site, load(inner, source.at(inner, places), site), target.kind)
        store(inner, target.at(inner, target.matching([*places.values()])), value, site)

    return compute
