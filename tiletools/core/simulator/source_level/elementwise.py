"""Expressions of numbers: constants, variables, arithmetic, casts, choices and vectors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tiletools.core.compatibility.nodes import Node
from tiletools.core.ir.expressions import operator_name
from tiletools.core.model.finding import Fault, Finding
from tiletools.core.simulator.arithmetic import FUNCTIONS, IEEE_FUNCTIONS, divide
from tiletools.core.simulator.number_types import Array, NotModelled, NumberType, converted, reinterpreted, widened
from tiletools.core.simulator.source_level.engine import CodeSite
from tiletools.core.simulator.source_level.frame import Frame
from tiletools.core.simulator.source_level.lanewise import (
    VECTOR,
    Lanewise,
    counting,
    first_lane,
    in_lane,
    merged,
    spread,
)
from tiletools.core.simulator.source_level.pointers import address_as_pointer
from tiletools.core.simulator.source_level.taints import GRAVE
from tiletools.core.simulator.source_level.translator import (
    Compute,
    Translator,
    expression,
    intrinsic,
    required,
    type_of,
)

_OPERATORS: dict[str, tuple[Callable[..., Array], str]] = {
    "Add": (np.add, "{} + {}"),
    "Sub": (np.subtract, "{} - {}"),
    "Mul": (np.multiply, "{} * {}"),
    "Div": (divide, "{} / {}"),
    "Mod": (np.fmod, "{} % {}"),
    "FloorDiv": (np.floor_divide, "{} // {}"),
    "FloorMod": (np.mod, "{} % {}"),
    "Min": (FUNCTIONS["min"], "min({}, {})"),
    "Max": (FUNCTIONS["max"], "max({}, {})"),
    "EQ": (np.equal, ""),
    "NE": (np.not_equal, ""),
    "LT": (np.less, ""),
    "LE": (np.less_equal, ""),
    "GT": (np.greater, ""),
    "GE": (np.greater_equal, ""),
}
QUANTISES = "quantises"  # the trait of code that makes integers of floats
_INDEX_TYPES = ("int32", "int64")
_TRUE, _FALSE = Lanewise(np.True_), Lanewise(np.False_)


def computed(
    frame: Frame, site: CodeSite, function: Callable[..., Array], kind: NumberType, form: str, *operands: Lanewise
) -> Lanewise:
    """A function of some values, rounded to a type. `form` shows it, with `{}` for each operand."""
    arrays = [widened(each.array) for each in operands]
    result = converted(function(*arrays), kind)
    frame.engine.spend(result.size // (1 if kind.bits < 32 else 2), 2000)
    taint = functools.reduce(merged, (each.taint for each in operands))
    return traced(frame, site, Lanewise(result, taint), kind, form, arrays)


def cast(frame: Frame, site: CodeSite, value: Lanewise, kind: NumberType) -> Lanewise:
    """A value in another type."""
    if value.base.dtype == kind.dtype:
        return value
    frame.engine.spend(value.base.size * (8 if kind.is_float and kind.bits <= 8 else 0), 0)
    return computed(frame, site, lambda array: array, kind, f"{{}} as {kind.name}", value)


def traced(
    frame: Frame, site: CodeSite, result: Lanewise, kind: NumberType, form: str, operands: Sequence[Array]
) -> Lanewise:
    """In a replay: give a new inf or NaN a taint, and take it from a result that is a number again.

    An infinity that the author wrote, as a mask, is no fault; nor is what follows from it, up to a NaN.
    """
    if not frame.engine.traces_non_finite:
        return result
    wide = widened(result.array)
    finite = np.isfinite(wide)
    taint = None if result.taint is None else result.taint * ((result.taint >= GRAVE) | ~finite)
    if kind.is_float and not finite.all():
        from_numbers = functools.reduce(np.logical_and, map(np.isfinite, operands))
        from_no_nan = ~functools.reduce(np.logical_or, map(np.isnan, operands))
        new = frame.among(~finite & (from_numbers | (np.isnan(wide) & from_no_nan)) & (taint is None or taint == 0))

        def describe() -> Finding:
            lane = first_lane(new)
            sum_shown = form.format(*(f"{float(in_lane(each, lane)):.6g}" for each in operands))
            message = f"{sum_shown} gives {float(in_lane(wide, lane))}, in {frame.block_of(lane)}"
            return Finding(Fault.NOT_FINITE, message, site.position)

        if new is not None:
            taint = merged(taint, new * frame.engine.taints.code((site, form), describe))
    return Lanewise(result.base, taint if taint is not None and taint.any() else None, result.steps)


def chosen(condition: Lanewise, then: Lanewise, otherwise: Lanewise) -> Lanewise:
    """For each lane, one of two values."""
    on, taint = condition.array, None
    if then.taint is not None or otherwise.taint is not None:
        taint = np.where(on, *(np.uint8(0) if each.taint is None else each.taint for each in (then, otherwise)))
    return Lanewise(np.where(on, then.array, otherwise.array), merged(taint, _grave(condition.taint)))


def _grave(taint: Array | None) -> Array | None:
    return None if taint is None else taint * (taint >= GRAVE)


def _always(value: Lanewise) -> Compute:
    return lambda frame: value


@expression("IntImm", "FloatImm")
def _literal(t: Translator, node: Node) -> Compute:
    wide = np.float64 if isinstance(node.value, float) else np.int64
    return _always(Lanewise(converted(wide(node.value), type_of(node))))


@intrinsic("infinity")
def _infinity(t: Translator, node: Node) -> Compute:
    return _always(Lanewise(np.float32("inf").astype(type_of(node).dtype)))


@intrinsic("large_uint_imm")
def _large_literal(t: Translator, node: Node) -> Compute:
    return _always(Lanewise(np.uint64(node.args[0].value | node.args[1].value << 32)))


@expression("Var", "SizeVar")
def _variable(t: Translator, node: Any) -> Compute:
    slot = t.slot(node)
    if slot not in t.bound and slot in t.definitions:  # as in T.Persistent, it was defined before its loop began
        return t.value(t.definitions[slot])
    if slot not in t.bound:
        raise NotModelled(f"the launch gives no value to {node.name}")
    t.usage.slots.add(slot)
    return lambda frame: frame.variables[slot]


@expression("Let")
def _let(t: Translator, node: Node) -> Compute:
    value, slot = t.value(node.value), t.bind(node.var)
    body = t.value(node.body)

    def compute(frame: Frame) -> Lanewise:
        frame.variables[slot] = value(frame)
        return body(frame)

    return compute


@expression(*_OPERATORS)
def _binary(t: Translator, node: Node) -> Compute:
    name, kind, site = type(node).__name__, type_of(node), t.site
    (function, form), left, right = _OPERATORS[name], t.value(node.a), t.value(node.b)
    t.kinds.add(kind)
    if kind.name not in _INDEX_TYPES or name not in ("Add", "Sub", "Mul"):
        return lambda frame: computed(frame, site, function, kind, form, left(frame), right(frame))

    def keeping_steps(frame: Frame) -> Lanewise:
        a, b = left(frame), right(frame)
        if name != "Mul":
            result = a.plus(b if name == "Add" else b.times(-1))
            frame.engine.spend(result.base.size // 2, 1000)
            return result
        for many, one in ((a, b), (b, a)):
            if not (one.base.ndim or one.steps) and one.taint is None:
                return many.times(int(one.base))
        return computed(frame, site, function, kind, form, a, b)

    return keeping_steps


@intrinsic(*FUNCTIONS, *IEEE_FUNCTIONS)
def _function(t: Translator, node: Node) -> Compute:
    name, kind, site, arguments = operator_name(node), type_of(node), t.site, list(node.args)
    if name in IEEE_FUNCTIONS and (mode := arguments.pop().value) != "rn":
        raise NotModelled(f"the rounding mode {mode} is not modelled")
    function, operands = (FUNCTIONS | IEEE_FUNCTIONS)[name], [t.value(each) for each in arguments]
    form = f"{name}({', '.join(['{}'] * len(operands))})"
    given = _masked if name == "bitwise_and" else lambda *values: values
    return lambda frame: computed(frame, site, function, kind, form, *given(*(each(frame) for each in operands)))


def _masked(a: Lanewise, b: Lanewise) -> tuple[Lanewise, ...]:
    """The operands of `&`. Where one is a sound 0, it does not matter what the other is."""
    return tuple(
        own if own.taint is None or other.taint is not None else Lanewise(own.array, own.taint * (other.array != 0))
        for own, other in ((a, b), (b, a))
    )


@expression("Cast")
def _cast(t: Translator, node: Node) -> Compute:
    if rounding := dict(getattr(node, "annotations", None) or {}):
        raise NotModelled(f"a cast with {', '.join(map(str, rounding))} is not modelled")
    value, kind, site = t.value(node.value), type_of(node), t.site
    t.kinds.add(kind)
    t.usage.traits |= {QUANTISES} if type_of(node.value).is_float and not kind.is_float else set()
    if (str(node.value.dtype), kind.name) == _INDEX_TYPES:
        return lambda frame: value(frame).times(1, np.int64)
    return lambda frame: cast(frame, site, value(frame), kind)


@intrinsic("reinterpret")
def _reinterpret(t: Translator, node: Node) -> Compute:
    (argument,) = node.args
    if node.dtype == "handle":
        return address_as_pointer(t, argument)
    if argument.dtype == "handle":
        raise NotModelled("an address has no value as a number")
    value, source, target, lanes = t.value(argument), type_of(argument), type_of(node), argument.dtype.lanes

    def compute(frame: Frame) -> Lanewise:
        given = value(frame)
        if source.bits == target.bits:
            return Lanewise(reinterpreted(given.array, source, target), given.taint)
        taint = None if given.taint is None else spread(given.taint).max(VECTOR, keepdims=True)
        return Lanewise(reinterpreted(spread(given.array, vector=lanes), source, target), taint)

    return compute


@expression("Not")
def _not(t: Translator, node: Node) -> Compute:
    value, kind, site = t.value(node.a), type_of(node), t.site
    return lambda frame: computed(frame, site, np.logical_not, kind, "", value(frame))


@expression("And", "Or")
def _logical(t: Translator, node: Node) -> Compute:
    first = t.value(node.a)
    with t.watching() as usage:
        second = t.value(node.b)
    is_and = type(node).__name__ == "And"
    sides = (second, _always(_FALSE)) if is_and else (_always(_TRUE), second)
    lazy, combine = bool(usage.touches), np.logical_and if is_and else np.logical_or

    def compute(frame: Frame) -> Lanewise:
        a = first(frame)
        b = _choice(frame, a, *sides) if lazy else second(frame)
        if a.taint is None and b.taint is None:
            return b if lazy else Lanewise(combine(a.array, b.array))
        return b if lazy else chosen(a, *(each(frame) for each in sides))

    return compute


@expression("Select")
@intrinsic("if_then_else")
def _select(t: Translator, node: Node) -> Compute:
    parts = node.args if operator_name(node) else (node.condition, node.true_value, node.false_value)
    condition, then, otherwise = map(t.value, parts)
    return lambda frame: _choice(frame, condition(frame), then, otherwise)


def _choice(frame: Frame, condition: Lanewise, then: Compute, otherwise: Compute) -> Lanewise:
    """Each side is computed for its own lanes alone."""
    on = condition.array.astype(bool, copy=False)
    taken, others = frame.masked(on), frame.masked(~on)
    if taken and others:
        result = chosen(condition, then(taken), otherwise(others))
        frame.engine.spend(result.base.size, 10_000)
        return result
    value = then(taken) if taken else otherwise(frame)
    if condition.taint is None:
        return value
    return Lanewise(value.base, merged(value.taint, _grave(condition.taint)), value.steps)


@expression("Broadcast")
def _broadcast(t: Translator, node: Node) -> Compute:
    return t.value(node.value)


@expression("Ramp")
def _ramp(t: Translator, node: Node) -> Compute:
    base, stride = t.value(node.base), t.number(node.stride, "a vector's stride")
    places = counting(VECTOR, required(node.lanes, "a vector's length"), type_of(node).dtype)
    return lambda frame: base(frame).plus(places.times(stride(frame)))


@expression("Shuffle")
def _shuffle(t: Translator, node: Node) -> Compute:
    vectors = [(t.value(each), each.dtype.lanes) for each in node.vectors]
    picks = [required(each, "an index into a vector") for each in node.indices]

    def join(arrays: Sequence[Array]) -> Array:
        parts = [spread(array, vector=lanes) for array, (_, lanes) in zip(arrays, vectors, strict=True)]
        elements = (each[..., [at]] for each in parts for at in range(each.shape[VECTOR]))
        return np.concatenate(np.broadcast_arrays(*elements), VECTOR)

    def compute(frame: Frame) -> Lanewise:
        values = [each(frame) for each, _ in vectors]
        taints = join([np.uint8(0) if each.taint is None else each.taint for each in values])[..., picks]
        return Lanewise(join([each.array for each in values])[..., picks], taints if taints.any() else None)

    return compute
