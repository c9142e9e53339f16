"""Arithmetic and comparisons, for floats of each size and for pairs of them."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from tiletools.core.simulator.arithmetic import FUNCTIONS
from tiletools.core.simulator.number_types import Array, NumberType, number_type, widened
from tiletools.core.simulator.ptx_level.decoder import PRED, U64, Action, Decoding, dtype_of, rule
from tiletools.core.simulator.ptx_level.integer_ops import on_integers
from tiletools.core.simulator.ptx_level.rounding import flushed, fused_float64, odd_sum, rounded
from tiletools.core.simulator.ptx_level.strands import Strand

FLOATS = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64", "tf32": "float32"}
FLOATS |= {"e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2", "e2m1": "float4_e2m1fn", "ue8m0": "float8_e8m0fnu"}
FLOATS["ue4m3"] = FLOATS["e4m3"]
_FUNCTIONS: dict[str, Callable[..., Array]] = {
    **{name: FUNCTIONS[name] for name in ("fma", "abs", "sqrt", "rsqrt", "sin", "cos", "tanh")},
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "mad": FUNCTIONS["fma"],
    "rcp": FUNCTIONS["fast_rcp"],
    "lg2": FUNCTIONS["log2"],
    "ex2": FUNCTIONS["exp2"],
    "copysign": lambda sign, value: np.copysign(value, sign),
}
_EXTREMES = {"min": (np.fmin, np.minimum), "max": (np.fmax, np.maximum)}
_ORDERS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_ORDERS |= {"lo": np.less, "ls": np.less_equal, "hi": np.greater, "hs": np.greater_equal}
_LOGIC = {"and": np.logical_and, "or": np.logical_or, "xor": np.logical_xor}
_TINY = np.finfo(np.float32).tiny


@functools.cache
def float_type(name: str) -> NumberType | None:
    """The type of the elements of one of PTX's, if they are floats."""
    return number_type(FLOATS[own]) if (own := name.partition("x")[0]) in FLOATS else None


def unpacked(bits: Array, name: str) -> list[Array]:
    """The widened floats in a register, the lowest first."""
    kind = float_type(name)
    assert kind
    if "x" not in name:
        return [widened(bits.view(kind.dtype))]
    parts = ((bits >> at * kind.bits).astype(kind.raw) for at in range(2))
    return [widened((each & 15 if kind.bits == 4 else each).view(kind.dtype)) for each in parts]


def packed(values: list[Array], name: str) -> Array:
    """The counterpart, for values of the elements' type."""
    kind, dtype = float_type(name), dtype_of(name)
    assert kind
    if len(values) == 1:
        return values[0].view(dtype)
    return values[0].view(kind.raw).astype(dtype) | values[1].view(kind.raw).astype(dtype) << kind.bits


def clamped(values: Array, d: Decoding) -> Array:
    """As `sat` or `relu` say, if the opcode has one."""
    if d.has("sat"):
        return np.where(values > 0, np.minimum(values, 1), 0)
    return np.where(values <= 0, 0, values) if d.has("relu") else values


def extreme(name: str, *values: Array, keeps_nan: bool = False) -> Array:
    """`min` or `max`, for which -0 is less than 0."""
    result = functools.reduce(_EXTREMES[name][keeps_nan], values)
    if result.all():
        return result
    is_winning = [(each == 0) & (np.signbit(each) == (name == "min")) for each in values]
    zero = result.dtype.type(-0.0 if name == "min" else 0.0)
    return np.where((result == 0) & functools.reduce(np.logical_or, is_winning), zero, result)


@rule(*_FUNCTIONS, *_EXTREMES)
def _arithmetic(d: Decoding) -> Action:
    name = d.types[-1]
    if not (kind := float_type(name)):
        return on_integers(d)
    mode, flushes, is_fused = d.has("rz", "rm", "rp"), d.has("ftz"), d.name in ("fma", "mad")
    if d.has("xorsign", "oob") or (mode and kind.bits == 64) or (d.name != "abs" and d.has("abs")):
        raise d.unknown()
    function = _FUNCTIONS.get(d.name) or functools.partial(extreme, d.name, keeps_nan=bool(d.has("NaN")))
    function = fused_float64 if is_fused and kind.bits == 64 else function
    is_sum = kind.bits < 64 and (is_fused or (mode and d.name in ("add", "sub")))

    def exactly(*values: Array) -> Array:
        values = tuple(flushed(each, kind) for each in values) if flushes else values
        a, *rest = (each.astype(np.float64) for each in values) if is_sum or mode or flushes else values
        if is_sum:
            result = odd_sum(a * rest[0] if is_fused else a, -rest[-1] if d.name == "sub" else rest[-1], mode)
        else:
            result = function(a, *rest)
        result = clamped(result, d)
        return rounded(flushed(result, kind) if flushes else result, kind, mode)

    def quickly(*values: Array) -> Array:
        """For float32, unless a result is a tie or lies at the edge of the normal numbers."""
        wide = function(*(flushed(each, kind) for each in values) if flushes else values)
        result = wide.astype(np.float32, copy=False)
        if (is_fused and (wide.view(U64) << 35 == 1 << 63).any()) or (flushes and (np.abs(result) == _TINY).any()):
            return exactly(*values)
        return flushed(result, kind) if flushes else result

    operands = [dtype_of(name)] * (len(d.operands) - 1)
    if name == "f32" and not (mode or d.has("sat", "relu")):
        return d.computing(quickly, *operands)
    return d.computing(lambda *bits: packed([*map(exactly, *(unpacked(e, name) for e in bits))], name), *operands)


def _comparing(d: Decoding) -> tuple[Callable[[Strand], list[Array]], Callable[[Strand, Array], Array]]:
    """What compares each element of the operands, and what combines that with the predicate."""
    name, test = d.types[-1], d.parts[0]
    first, second = (d.get(each, dtype_of(name)) for each in d.operands[1:3])
    logic, kind = d.has(*_LOGIC), float_type(name)
    third = d.get(d.operands[3], PRED) if logic else None

    def compare(a: Array, b: Array) -> Array:
        a, b = (flushed(a, kind), flushed(b, kind)) if kind and d.has("ftz") else (a, b)
        if not kind or test in ("eq", "lt", "le", "gt", "ge"):
            return _ORDERS[test](a, b)
        unordered = np.isnan(a) | np.isnan(b)
        if test in ("nan", "num"):
            return unordered ^ (test == "num")
        return (a != b) & ~unordered if test == "ne" else _ORDERS[test[:2]](a, b) | unordered

    def results(strand: Strand) -> list[Array]:
        a, b = first(strand), second(strand)
        return [*map(compare, unpacked(a, name), unpacked(b, name))] if kind else [compare(a, b)]

    return results, lambda strand, value: _LOGIC[logic](value, third(strand)) if logic and third else value


@rule("setp")
def _set_predicate(d: Decoding) -> Action:
    (results, combined), put, also = (
        _comparing(d),
        d.put(d.operands[0]),
        d.instruction.also and d.put(d.instruction.also),
    )

    def action(strand: Strand) -> None:
        low, *high = results(strand)
        first = combined(strand, low)
        if also:
            also(strand, combined(strand, high[0] if high else ~low))
        put(strand, first)

    return action


@rule("set")
def _set(d: Decoding) -> Action:
    (results, combined), put, name = _comparing(d), d.put(d.operands[0]), d.types[0]
    kind = float_type(name)

    def action(strand: Strand) -> None:
        truths = [combined(strand, each) for each in results(strand)]
        if kind:
            put(strand, packed([each.astype(kind.dtype) for each in truths], name))
        elif len(truths) == 2:
            put(strand, truths[0] * np.uint32(0xFFFF) | truths[1] * np.uint32(0xFFFF0000))
        else:
            put(strand, truths[0] * ~dtype_of(name).type(0))

    return action


@rule("testp")
def _test(d: Decoding) -> Action:
    tests: dict[str, Callable[..., Array]] = {
        "finite": np.isfinite,
        "infinite": np.isinf,
        "notanumber": np.isnan,
        "number": lambda x: ~np.isnan(x),
    }
    if d.parts[0] not in tests:
        raise d.unknown()
    return d.computing(tests[d.parts[0]], dtype_of(d.types[-1]))
