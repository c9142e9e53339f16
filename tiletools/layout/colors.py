"""Colours that stay apart for the colour-blind, as arrays of RGB between 0 and 1."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiletools.core.ir.evaluate import Integers
from tiletools.core.ir.threads import WARP

Colors = NDArray[np.floating[Any]]


def _rgb(*codes: str) -> Colors:
    return np.array([list(bytes.fromhex(code)) for code in codes], np.float32) / 255


# Okabe and Ito's palette, with grey in place of black.
HUES = _rgb("0072B2", "E69F00", "009E73", "CC79A7", "56B4E9", "D55E00", "F0E442", "777777")
OVERLAP, HOLE, AGREED, PAPER = _rgb("1A1A1A", "E4E4E4", "F3F3F3", "FFFFFF")


def tint(colors: Colors, amount: Any) -> Colors:
    """Colours mixed with white; 1 gives white."""
    return colors + (1 - colors) * np.asarray(amount, np.float32)[..., None]


def in_groups(values: Integers, size: int) -> Colors:
    """One hue for each `size` values in a row, from strong to pale."""
    return tint(HUES[values // size % len(HUES)], 0.25 + 0.45 * (values % size) / size)


def group_size(threads: range) -> int:
    """Threads share a hue by warp; where there is only one warp, by quad."""
    return WARP if threads.start // WARP != (threads.stop - 1) // WARP else 4


def ramp(values: Integers, count: int, colormap: Any = None) -> Colors:
    """Values below `count` on a Matplotlib colormap. The default leaves out the dark end, which means an overlap."""
    import matplotlib

    start = 0.3 if colormap is None else 0.0
    scale = matplotlib.colormaps.get_cmap(colormap or "viridis")
    table = scale(np.linspace(start, 1, 256))[:, :3].astype(np.float32)
    table = tint(table, 0.25) if colormap is None else table
    return table[np.clip(values * 255 // max(count - 1, 1), 0, 255)]


def is_dark(colors: Colors) -> Any:
    """Whether white text reads better on these colours than black."""
    return colors @ np.array([0.299, 0.587, 0.114]) < 0.42


def hex_code(color: Any) -> str:
    return "#" + bytes(round(float(channel) * 255) for channel in color).hex()
