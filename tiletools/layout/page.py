"""The HTML form of a picture: one file to zoom and search, in which a cell tells its thread, register and bank."""

from __future__ import annotations

import base64
import functools
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from tiletools.layout import colors
from tiletools.layout.arrays import LayoutArrays
from tiletools.layout.views import Grid, banks_of


@dataclass(frozen=True, eq=False)
class Sheet:
    """A named view of a layout."""

    name: str
    arrays: LayoutArrays
    grid: Grid


def render_page(title: str, subtitle: str, sheets: Sequence[Sheet], bits: int, focus: int | None) -> str:
    """The page opens at the element with the row-major number `focus`."""
    legend = dict(entry for sheet in sheets for entry in sheet.grid.legend)
    return _template().render(
        title=title,
        subtitle=subtitle,
        sheets=sheets,
        legend={name: colors.hex_code(color) for name, color in legend.items()},
        data={"sheets": [_data(sheet, bits) for sheet in sheets], "focus": focus},
    )


@functools.cache
def _template() -> Any:
    import jinja2

    loader = jinja2.PackageLoader("tiletools.layout", "assets")
    return jinja2.Environment(loader=loader, autoescape=True).get_template("page.html")


def _data(sheet: Sheet, bits: int) -> dict[str, Any]:
    arrays, grid = sheet.arrays, sheet.grid
    tables = {
        "elements": grid.elements,
        "colors": (grid.colors * 255).astype(np.int32) @ np.array([1 << 16, 1 << 8, 1]),
        "position": arrays.position if arrays.output_shape else None,
        "thread": arrays.thread,
        "bank": banks_of(arrays, bits),
        "marked": grid.marked,
    }
    return {
        "shape": arrays.shape,
        "grid": grid.shape,
        "bands": len(grid.colors),
        "bits": bits,
        "ofOutput": grid.of_output,
        "ofBanks": grid.repeating == "banks",
        "rowNames": asdict(grid.row_name),
        "tables": {name: _pack(table) for name, table in tables.items() if table is not None},
    }


def _pack(table: Any) -> str:
    """Differences between neighbours, deflated: layouts are regular, so little is left."""
    steps = np.diff(table.astype(np.int64).ravel(), prepend=0).astype("<i4")
    return base64.b64encode(zlib.compress(steps.tobytes())).decode()
