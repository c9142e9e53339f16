"""The views of a layout. Each gives a Grid, which the picture, the page and the terminal all draw."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tiletools.core.ir.evaluate import Integers
from tiletools.core.ir.threads import WARP
from tiletools.layout import colors
from tiletools.layout.agreement import Difference
from tiletools.layout.arrays import NOBODY, LayoutArrays, Mask, dimensions, refuse_past_limit
from tiletools.layout.banks import BANKS, bank_of
from tiletools.layout.colors import Colors

VIEWS = {"input": "input", "element": "input", "output": "output", "thread": "thread", "bank": "bank"}
MAX_BANDS = 4
EMPTY, OUTSIDE = -1, -2  # in Grid.elements: a hole, and the rest of a wrapped last row

Legend = tuple[tuple[str, Colors], ...]


@dataclass(frozen=True)
class RowNames:
    """Names a row by its coordinates in `shape`; with no shape, by a number that grows by `step`."""

    shape: tuple[int, ...] = ()
    form: str = "{}"
    first: int = 0
    step: int = 1

    def __call__(self, row: int) -> str:
        return self.form.format(_coordinates(row, self.shape) if self.shape else self.first + row * self.step)


@dataclass(frozen=True, eq=False)
class Grid:
    """Rows and columns of coloured, labelled cells."""

    elements: Integers  # the row-major number of the element in each cell
    colors: Colors  # (bands, rows, columns, RGB): a cell that several warps hold has a band for each
    label: Callable[[int, int], Sequence[str]]  # the lines of text in a cell
    row_name: RowNames
    caption: str
    pattern: Integers  # the zoom shows the part after which this repeats
    repeating: str  # what `pattern` holds
    shifts: bool = False  # whether a repeat may differ by a constant
    of_output: bool = False  # whether cells are places in the output, and not elements
    warps: Integers | None = None
    marked: Mask | None = None
    legend: Legend = ()

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = self.elements.shape
        return rows, columns

    @property
    def brief(self) -> str:
        """What the first line of a label is."""
        return self.caption.partition(";")[0]

    def around(self, cell: tuple[int, int], size: tuple[int, int]) -> tuple[range, range]:
        """The rows and columns of a window with this cell near its middle."""
        starts = (
            max(0, min((at - n // 2) // 2 * 2, whole - n)) for at, n, whole in zip(cell, size, self.shape, strict=True)
        )
        rows, columns = (range(at, min(at + n, whole)) for at, n, whole in zip(starts, size, self.shape, strict=True))
        return rows, columns

    def period(self) -> tuple[int, int]:
        """The size of the smallest part that, repeated, gives the whole pattern."""
        return _period(self.pattern, self.shifts), _period(self.pattern.T, self.shifts)


@dataclass(frozen=True)
class Style:
    """The caller's choices for a view."""

    view: str = "input"
    colormap: Any = None
    grid_shape: tuple[int, int] | None = None
    bits: int = 16  # of one element, for banks
    threads: range | None = None  # colour as if these were the threads, so that two pictures match
    shaded: bool = True  # whether the threads of one hue go from strong to pale


def make_grid(arrays: LayoutArrays, style: Style) -> Grid:
    if style.view not in VIEWS:
        raise ValueError(f"unknown view {style.view!r}; choose from {', '.join(VIEWS)}")
    view = VIEWS[style.view]
    if view in ("output", "thread"):
        return (_by_output if view == "output" and arrays.thread is None else _by_thread)(arrays, style)
    grid = (_by_bank if view == "bank" else _by_position if arrays.thread is None else _by_owner)(arrays, style)
    hint = "; the output view shows the holes" * bool(arrays.output_shape and arrays.holes)
    return replace(grid, caption=grid.caption + hint)


def difference_grids(difference: Difference, style: Style) -> list[Grid]:
    """Both layouts in one scheme of colours. Only where they differ is there any, and none of it is pale."""
    first, second = difference.sides
    if first.thread is not None:
        start, stop = min(first.threads.start, second.threads.start), max(first.threads.stop, second.threads.stop)
        style = replace(style, threads=range(start, stop), shaded=not difference.marked.any())
    grids = [make_grid(side, style) for side in difference.sides]
    return [_mark(grid, difference.marked) for grid in grids] if difference.marked.any() else grids


def _mark(grid: Grid, elements: Mask) -> Grid:
    marked = elements.ravel()[grid.elements] & (grid.elements >= 0)
    agreed = ~marked & (grid.elements >= 0)
    painted = np.where(agreed[..., None], colors.AGREED, grid.colors)
    legend = grid.legend + (("the layouts agree", colors.AGREED),) * bool(agreed.any())
    caption = f"{grid.caption}; colour with a black corner: the layouts differ"
    return replace(grid, colors=painted, marked=marked, caption=caption, legend=legend)


def summary(arrays: LayoutArrays) -> str:
    """One line on a layout's size, and on what keeps it from being one-to-one."""
    if arrays.thread is None:
        parts = [f"{dimensions(arrays.shape)} → {dimensions(arrays.output_shape)}"]
    else:
        parts = [f"{dimensions(arrays.shape)} elements", count(len(arrays.threads), "thread")]
        parts += [count(math.prod(arrays.output_shape), "register") + " each"]
        parts += [f"{arrays.replicas} replicas"] * (arrays.replicas > 1)
    flaws = (
        (int(arrays.overlaps.sum()), "overlapping element"),
        (arrays.holes, "hole"),
        (int((arrays.position < 0).any(axis=0).sum()), "negative position"),
    )
    return ", ".join(parts + [count(number, noun) for number, noun in flaws if number])


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def banks_of(arrays: LayoutArrays, bits: int) -> Integers:
    """Each element's bank. A fragment is taken as copied to a row-major tile."""
    offsets = arrays.position[0].ravel() if arrays.thread is None else np.arange(math.prod(arrays.shape))
    return bank_of(offsets * bits // 8)


def _period(pattern: Integers, shifts: bool) -> int:
    size = len(pattern)
    for step in (step for step in range(1, size // 2 + 1) if size % step == 0):
        gap = pattern[step] - pattern[0]
        offset = gap[0] if shifts else 0
        if (gap == offset).all() and (pattern[step:] - pattern[:-step] == offset).all():
            return step
    return size


def _coordinates(number: int, shape: Sequence[int]) -> str:
    return ",".join(str(i) for i in np.unravel_index(number, shape)) if shape else "0"


def _arrange(shape: Sequence[int], columns: int | None = None) -> tuple[Integers, RowNames]:
    """Row-major numbers as rows and columns, and the rows' names. A single long row or column is wrapped."""
    total = math.prod(shape)
    last = shape[-1] if shape else 1
    columns = columns or (min(total, WARP) if total == max(shape, default=1) else last)
    numbers = np.arange(-(-total // columns) * columns).reshape(-1, columns)
    numbers[numbers >= total] = OUTSIDE
    return numbers, RowNames(tuple(shape[:-1])) if columns == last else RowNames(form="{}+", step=columns)


def _arrange_elements(arrays: LayoutArrays, style: Style) -> tuple[Integers, RowNames]:
    if style.grid_shape is None:
        return _arrange(arrays.shape)
    total = math.prod(arrays.shape)
    if len(style.grid_shape) != 2 or min(style.grid_shape) < 1 or math.prod(style.grid_shape) != total:
        raise ValueError(f"grid_shape {style.grid_shape} is not (rows, columns) for the layout's {total} elements")
    return _arrange(arrays.shape, style.grid_shape[1])


def _finish(grid: Grid, overlaps: Mask) -> Grid:
    """Paints the overlaps and holes, and adds them to the legend."""
    overlaps = overlaps & (grid.elements >= 0)
    painted, legend = grid.colors.copy(), grid.legend
    for name, cells, color in (("overlap", overlaps, colors.OVERLAP), ("hole", grid.elements == EMPTY, colors.HOLE)):
        painted[:, cells] = color
        legend += ((name, color),) * bool(cells.any())
    painted[:, grid.elements == OUTSIDE] = colors.PAPER

    def label(row: int, column: int) -> Sequence[str]:
        element = grid.elements[row, column]
        return grid.label(row, column) if element >= 0 else ["×"] * int(element == EMPTY)

    return replace(grid, colors=painted, legend=legend, label=label)


def _thread_colors(thread: Integers, threads: range, style: Style) -> tuple[Colors, Legend]:
    if style.colormap is not None:
        return colors.ramp(thread - threads.start, len(threads), style.colormap), ()
    size = colors.group_size(threads)
    groups = range(threads.start // size, (threads.stop - 1) // size + 1)
    legend = []
    for first, group in enumerate(groups[: len(colors.HUES)]):
        warps = ", ".join(map(str, groups[first :: len(colors.HUES)][:4]))
        name = f"warp {warps}" if size == WARP else f"T{group * size}-{group * size + size - 1}"
        legend.append((name, colors.in_groups(np.array(group * size + size // 4 * style.shaded), size)))
    return colors.in_groups(thread if style.shaded else thread // size * size, size), tuple(legend)


def _owners_label(threads: Integers) -> str:
    distinct = sorted(set(threads.tolist()))
    return "T" + ",".join(map(str, distinct)) if len(distinct) <= 2 else f"T{distinct[0]}×{len(distinct)}"


def _by_owner(arrays: LayoutArrays, style: Style) -> Grid:
    elements, row_name = _arrange_elements(arrays, style)
    thread = np.sort(arrays.owners.reshape(arrays.replicas, -1), axis=0)
    register = arrays.position[0].ravel()
    bands = min(MAX_BANDS, int(np.count_nonzero(np.diff(thread // WARP, axis=0), axis=0).max()) + 1)
    banded = thread[np.arange(bands) * arrays.replicas // bands][:, elements]
    painted, legend = _thread_colors(banded, style.threads or arrays.threads, style)
    has_registers = bool(arrays.output_shape)

    def label(row: int, column: int) -> Sequence[str]:
        element = elements[row, column]
        return [_owners_label(thread[:, element])] + [f"L{register[element]}"] * has_registers

    caption = "T: thread" + "; L: register" * has_registers
    caption += "; T0×4: four threads, the lowest is 0" * (arrays.replicas > 2) + "; stripes: several warps" * (
        bands > 1
    )
    shown = np.where((banded[0] == NOBODY) & (elements >= 0), EMPTY, elements)
    grid = Grid(
        shown, painted, label, row_name, caption, banded[0] % WARP, "lanes", warps=banded[0] // WARP, legend=legend
    )
    return _finish(grid, arrays.overlaps.ravel()[elements])


def _by_position(arrays: LayoutArrays, style: Style) -> Grid:
    elements, row_name = _arrange_elements(arrays, style)
    position = arrays.position.ravel()[elements]
    columns = elements.shape[1]
    painted = colors.ramp(position % columns, columns, style.colormap)[None]
    caption = f"label: output position; colour: that position modulo {columns}"
    grid = Grid(
        elements, painted, lambda *cell: [str(position[cell])], row_name, caption, position, "positions", shifts=True
    )
    return _finish(grid, arrays.overlaps.ravel()[elements])


def _by_bank(arrays: LayoutArrays, style: Style) -> Grid:
    elements, row_name = _arrange_elements(arrays, style)
    bank = banks_of(arrays, style.bits)[elements]
    thread = None if arrays.thread is None else arrays.thread.reshape(arrays.replicas, -1)

    def label(*cell: int) -> Sequence[str]:
        return [str(bank[cell])] if thread is None else [_owners_label(thread[:, elements[cell]]), f"B{bank[cell]}"]

    legend: Legend = ()
    if style.colormap is None:
        painted = colors.in_groups(bank, 4)
        legend = tuple((f"banks {b}-{b + 3}", colors.in_groups(np.array(b + 1), 4)) for b in range(0, BANKS, 4))
    else:
        painted = colors.ramp(bank, BANKS, style.colormap)
    caption = "label: bank" if thread is None else "T: thread; B: bank in a row-major tile"
    grid = Grid(elements, painted[None], label, row_name, f"{caption}, for {style.bits}-bit elements", bank, "banks")
    return _finish(replace(grid, legend=legend), arrays.overlaps.ravel()[elements])


def _occupants(arrays: LayoutArrays, slots: Integers) -> tuple[Integers, Mask, Callable[[int, int], Sequence[str]]]:
    """For a grid of the output's slots: the first element in each, whether it has company, and the labels."""
    inside = arrays.slots >= 0
    numbers = np.broadcast_to(np.arange(math.prod(arrays.shape)).reshape(arrays.shape), inside.shape)[inside]
    first, last = np.full(arrays.slot_count, numbers.max(initial=0)), np.full(arrays.slot_count, EMPTY)
    np.minimum.at(first, arrays.slots[inside], numbers)
    np.maximum.at(last, arrays.slots[inside], numbers)
    cells = np.maximum(slots, 0)
    elements, others = np.where(slots < 0, OUTSIDE, np.minimum(first, last)[cells]), last[cells]
    return (
        elements,
        elements != others,
        lambda *cell: [_coordinates(n, arrays.shape) for n in sorted({elements[cell], others[cell]})],
    )


def _by_output(arrays: LayoutArrays, style: Style) -> Grid:
    refuse_past_limit(arrays.slot_count, "the layout's output")
    width = _arrange(arrays.shape)[0].shape[1]
    last = arrays.output_shape[-1] if arrays.output_shape else 1
    # Swizzles and paddings give outputs with very long rows, which read better at the width of the input.
    slots, row_name = _arrange(arrays.output_shape, width if last > max(2 * width, 64) else None)
    elements, shared, label = _occupants(arrays, slots)
    painted = colors.ramp(elements % width, width, style.colormap)[None]
    caption = "label: the element at this output position; colour: its column"
    return _finish(
        Grid(elements, painted, label, row_name, caption, elements, "elements", shifts=True, of_output=True), shared
    )


def _by_thread(arrays: LayoutArrays, style: Style) -> Grid:
    threads = arrays.threads
    refuse_past_limit(arrays.slot_count, "the fragment's table of threads and registers")
    elements, shared, label = _occupants(arrays, np.arange(arrays.slot_count).reshape(len(threads), -1))
    thread = np.broadcast_to(np.array(threads)[:, None], elements.shape)
    painted, legend = _thread_colors(thread[None], threads, style)
    caption = "label: the element that this thread (row) has in this register (column)"
    row_name = RowNames(form="T{}", first=threads.start)
    grid = Grid(elements, painted, label, row_name, caption, elements, "elements", shifts=True)
    return _finish(replace(grid, of_output=True, warps=thread // WARP, legend=legend), shared)
