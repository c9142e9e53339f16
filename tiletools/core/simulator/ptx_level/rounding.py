"""Rounds a result once, as IEEE 754 wants it, though NumPy has only float64 to compute it in.

An inexact wide value is first rounded *to odd*: to that neighbour whose last bit is 1. It then lies on the same side of
every narrower number and of every tie as the exact one.
"""

from __future__ import annotations

from fractions import Fraction

import ml_dtypes
import numpy as np

from tiletools.core.simulator.number_types import Array, NumberType, converted, widened

_SPLITTER = 2.0**27 + 1
_ORDINARY = 2.0**400  # up to this size and down to its inverse, the halves of a product are exact


def _to_odd(near: Array, rest: Array) -> Array:
    """For a value that is `rest` more than `near`."""
    bits = near.view(f"i{near.itemsize}")
    is_inexact = np.abs(rest) > 0
    return ((bits - (is_inexact & (np.signbit(rest) != np.signbit(near)))) | is_inexact).view(near.dtype)


def _sum_and_rest(a: Array, b: Array) -> tuple[Array, Array]:
    total = a + b
    share = total - a
    return total, (a - (total - share)) + (b - share)


def odd_sum(a: Array, b: Array, mode: str | None = None) -> Array:
    """Of two float64. When rounding down, a sum that cancels is -0."""
    return -odd_sum(-a, -b) if mode == "rm" else _to_odd(*_sum_and_rest(a, b))


def rounded(wide: Array, kind: NumberType, mode: str | None) -> Array:
    """A float or an integer, to nearest, or as `rz`, `rm` or `rp` say."""
    rest = np.float64(0)
    if wide.dtype.kind != "f":
        low = wide & 0x7FFFFFFF if wide.itemsize == 8 else wide * 0
        wide, rest = _sum_and_rest((wide - low).astype(np.float64), low.astype(np.float64))
        wide, rest = (wide, rest) if kind.bits == 64 else (_to_odd(wide, rest), np.float64(0))
    if wide.itemsize == 8 and kind.bits < 32:
        wide = _to_odd(single := wide.astype(np.float32), wide - single)
    near = converted(wide, kind)
    if mode is None:
        return near
    shown = widened(near)
    excess, is_negative = np.where(shown == wide, -rest, shown.astype(np.float64) - wide), np.signbit(wide)
    is_outward = np.where(is_negative, excess < 0, excess > 0)
    is_over = {"rz": is_outward, "rm": excess > 0, "rp": excess < 0}[mode]
    return (near.view(kind.raw) + (is_over & ~is_outward) - (is_over & is_outward)).astype(kind.raw).view(kind.dtype)


def flushed(values: Array, kind: NumberType) -> Array:
    """Without what is below the type's normal numbers."""
    return values * (np.abs(values) >= float(ml_dtypes.finfo(kind.dtype).tiny))


def fused_float64(a: Array, b: Array, c: Array) -> Array:
    """`a * b + c`, to nearest."""
    a, b, c = np.broadcast_arrays(a, b, c)
    a_high, b_high = (each * _SPLITTER - (each * _SPLITTER - each) for each in (a, b))
    product, a_low, b_low = a * b, a - a_high, b - b_high
    lost = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    total, rest = _sum_and_rest(product, c)
    has_product = np.isfinite(a) & np.isfinite(b) & (a != 0) & (b != 0)
    result = np.array(np.where(has_product, np.where(np.isfinite(c), total + odd_sum(rest, lost), c), total))
    sizes = np.abs([a, b, np.where(c == 0, 1, c)])
    for at in np.flatnonzero(has_product & np.isfinite(c) & ((sizes > _ORDINARY) | (sizes < 1 / _ORDINARY)).any(0)):
        exact = Fraction(a.flat[at]) * Fraction(b.flat[at]) + Fraction(c.flat[at])
        try:
            result.flat[at] = float(exact)
        except OverflowError:
            result.flat[at] = np.inf if exact > 0 else -np.inf
    return result[()]
