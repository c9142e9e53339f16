"""Operands of each type: every pair of its edge values, then random bits, then ordinary numbers."""

import functools

import ml_dtypes
import numpy as np

from probes.probe import FLOATS, element, narrowed, random_bytes

BLOCKS = 20
COUNT = 128 * BLOCKS
_EDGES = 40
_TIES = (0.5, 1.5, 2.5, 464.0, 65520.0, 2.0**31, 2.0**32, 2.0**63, 1 + 2.0**-8 + 2.0**-30, 1 + 2.0**-11 + 2.0**-30)


def _edges(name):
    dtype = element(name)
    if name.partition("x")[0] in FLOATS:
        info = ml_dtypes.finfo(dtype)
        least, tiny, eps, most = map(float, (info.smallest_subnormal, info.tiny, info.eps, info.max))
        sizes = np.array([0, least, tiny - least, tiny, 1 - eps / 2, 1, 1 + eps, most, np.inf, np.nan, *_TIES])
        return narrowed(np.concatenate([sizes, -sizes]), dtype)
    top = 1 << 8 * dtype.itemsize - 1
    sizes = (0, 1, 2, 7, 8, 15, 16, 24, 31, 32, 33, 63, 64, 128, 255, 256, 2**24 + 1, 2**62 + 2**38 + 1, top - 1, top)
    return np.array([sign * each % (2 * top) for sign in (1, -1) for each in sizes], "u8").astype(dtype)


@functools.cache
def operand(name, at):
    """The values of an instruction's operand number `at`, as integers if there are two in a register."""
    random, dtype = np.random.RandomState(at), element(name)
    if name == "pred":
        return random.rand(COUNT) < 0.5
    if "x2" in name:
        halves = [operand(name[:-2], each) for each in (at, at + 4)]
        return np.stack(halves, 1).view(f"u{2 * dtype.itemsize}").ravel()
    pairs, rest = np.arange(_EDGES**2), (COUNT - _EDGES**2) // 2
    places = (pairs % _EDGES, pairs // _EDGES, random.randint(_EDGES, size=len(pairs)))[min(at, 2)]
    ordinary = random.randn(rest) * 3 if name in FLOATS else random.randint(-40, 80, rest)
    with np.errstate(all="ignore"):
        return np.concatenate([_edges(name)[places], random_bytes(at, rest, dtype), narrowed(ordinary, dtype)])
