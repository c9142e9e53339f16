"""Pictures of one layout or two, which show in a notebook and save themselves in any format."""

from __future__ import annotations

import functools
import gc
import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tiletools.core.files import write_output
from tiletools.layout.agreement import Difference
from tiletools.layout.arrays import Index, LayoutArrays
from tiletools.layout.formats import check_format
from tiletools.layout.page import Sheet, render_page
from tiletools.layout.views import Style, count, difference_grids, make_grid, summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Picture:
    """What the pictures of one layout and of two have in common. Nothing is drawn until it is asked for."""

    def __init__(self, title: str, subtitle: str, sheets: Sequence[Sheet], bits: int, focus: int | None = None) -> None:
        self._title, self._subtitle, self._sheets, self._bits = title, subtitle, sheets, bits
        self._focus = focus  # the row-major number of the element to show first
        self.paths: list[Path] = []  # the files written so far

    @functools.cached_property
    def figure(self) -> Figure:
        """The Matplotlib figure. pyplot does not know of it, so it needs no closing."""
        return self._draw()

    def html(self) -> str:
        """A self-contained page to zoom and search, which tells each cell's thread, lane, register and bank."""
        return render_page(self._title, self._subtitle, self._sheets, self._bits, self._focus)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes one file, in the format that its suffix names."""
        path = Path(path)
        data = self._encode(check_format(path.suffix))
        write_output(path, data, named=True)
        self.paths.append(path)
        return path

    def _draw(self) -> Figure:
        from tiletools.layout.figure import draw_layout

        return draw_layout(self._sheets[0].grid, self._title, self._subtitle)

    def _encode(self, kind: str) -> bytes:
        if kind == "html":
            return self.html().encode()
        stream = io.BytesIO()
        collecting = gc.isenabled()
        gc.disable()  # importing Matplotlib would set off a collection of all PyTorch's objects, a fifth of the time
        try:
            self.figure.savefig(stream, format=kind, dpi="figure")
        finally:
            if collecting:
                gc.enable()
        return stream.getvalue()

    def _repr_png_(self) -> bytes:
        return self._encode("png")

    def __repr__(self) -> str:
        return f"<{self._title}: {self._subtitle}>"


class LayoutPlot(Picture):
    """The picture of a layout, and its arrays."""

    def __init__(self, arrays: LayoutArrays, title: str, style: Style) -> None:
        super().__init__(title, summary(arrays), [Sheet("", arrays, make_grid(arrays, style))], style.bits)
        self.arrays = arrays

    def threads_of(self, *index: int | Sequence[int]) -> list[int]:
        """The threads that hold an element, in rising order."""
        return self.arrays.threads_of(*index)

    def elements_of(self, thread: int) -> list[Index]:
        """The elements that a thread holds, in the order of its registers."""
        return self.arrays.elements_of(thread)


class Comparison(Picture):
    """Two layouts side by side. `differs` marks the elements, and `case` tells of one, or is None if none differ."""

    def __init__(
        self, difference: Difference, title: str, names: Sequence[str], case: str | None, style: Style
    ) -> None:
        self.differs, self.case = difference.marked, case
        sheets = list(map(Sheet, names, difference.sides, difference_grids(difference, style)))
        share = f"{self.differs.sum():,} of {count(self.differs.size, 'element')} differ"
        subtitle = f"{case} ({share})" if case else "the layouts agree"
        super().__init__(title, subtitle, sheets, style.bits, difference.focus if case else None)

    def _draw(self) -> Figure:
        from tiletools.layout.figure import draw_pair

        grids = [sheet.grid for sheet in self._sheets]
        focus = divmod(self._focus or 0, grids[0].shape[1])
        return draw_pair(grids, [sheet.name for sheet in self._sheets], focus, self._title, self._subtitle)
