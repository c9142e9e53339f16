"""`cvt`."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from tiletools.core.simulator.number_types import Array, converted, number_type
from tiletools.core.simulator.ptx_level.decoder import U32, Action, Decoding, dtype_of, rule
from tiletools.core.simulator.ptx_level.float_ops import clamped, float_type, packed, unpacked
from tiletools.core.simulator.ptx_level.rounding import flushed, rounded

_TO_WHOLE = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
_MOST_TF32 = (2 - 2.0**-10) * 2.0**127


@rule("cvt")
def _convert(d: Decoding) -> Action:
    if len(d.types) != 2 or d.has("pack", "rs") or any("e" in each and not float_type(each) for each in d.types):
        raise d.unknown()
    (target, source), whole = d.types, d.has(*_TO_WHOLE)
    kind, dtype, operands = float_type(target), dtype_of(target), [dtype_of(source)] * (len(d.operands) - 1)
    if not (kind or float_type(source)):
        low, high = (
            max(np.iinfo(dtype).min, np.iinfo(operands[0]).min),
            min(np.iinfo(dtype).max, np.iinfo(operands[0]).max),
        )
        return d.computing(lambda a: (np.clip(a, low, high) if d.has("sat") else a).astype(dtype), *operands)
    if target == "f32" and source in ("f16", "bf16") and len(d.parts) == 2:
        return d.computing(lambda bits: unpacked(bits, source)[0], *operands)

    own, mode = float_type(source), d.has("rz", "rm", "rp")

    def one(value: Array) -> Array:
        value = flushed(value, own) if own and d.has("ftz") and source == "f32" else value
        value = _TO_WHOLE[whole](value) if whole else value
        if not kind:
            limited = np.clip(value, np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.itemsize < 4 else value
            result, top = converted(limited, number_type(dtype.name)), dtype.type(1) << 8 * dtype.itemsize - 1
            return np.where(np.isnan(value), top, result) if source == "f64" else result
        value = clamped(value, d)
        if d.has("satfinite") and kind.bits >= 16:
            most = _MOST_TF32 if target == "tf32" else float(ml_dtypes.finfo(kind.dtype).max)
            value = np.clip(value, -most, most)
        if target == "tf32":
            return _as_tf32(value, d)
        if kind.name == "float8_e8m0fnu":
            return converted(np.exp2(np.floor(np.log2(np.abs(value)))) if d.has("rz") else value, kind)
        result = rounded(value, kind, mode)
        return flushed(result, kind) if d.has("ftz") and target == "f32" else result

    def convert(*bits: Array) -> Array:
        values = [each for own in reversed(bits) for each in (unpacked(own, source) if float_type(source) else [own])]
        return packed([*map(one, values)], target) if kind else one(values[0])

    return d.computing(convert, *operands)


def _as_tf32(value: Array, d: Decoding) -> Array:
    bits = value.view(U32)
    half = 0 if d.has("rz") else 0x1000 if d.has("rna") else 0xFFF + (bits >> 13 & 1)
    return np.where(np.isnan(value), bits, (bits + half) & np.uint32(0xFFFFE000)).astype(U32)
