"""Analyses as text and as JSON."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from rich.cells import cell_len
from rich.text import Text

from tiletools.analyze.limits import MEMORY, Occupancy, TimeBound, time_bound
from tiletools.analyze.model import FIGURES, Cost, Count, Counted
from tiletools.analyze.script_analysis import Analysis
from tiletools.core.console import terminal
from tiletools.core.model.peaks import Peaks
from tiletools.core.model.script import source_line

_HEADINGS = ("tensor flops", "other flops", "bytes moved", "least bytes")
_LEAST_CODE = 24  # columns of a line's text that are shown, however long its path is


def show(analyses: Sequence[Analysis]) -> None:
    """Prints each analysis, and where the peak rates are from."""
    for analysis in analyses:
        kernel, counted = analysis.kernel, analysis.counted
        config = kernel.call and kernel.call.config
        given = {**(config or {}), **(counted.sizes if counted else {})}
        title = kernel.name + (f" ({', '.join(f'{name}={value}' for name, value in given.items())})" if given else "")
        place = [str(kernel.position)] if kernel.position else []
        _say(", ".join([title, *place, kernel.arch, *([analysis.peaks.model] if analysis.peaks else [])]), "bold")
        if counted:
            for row in _table(counted):
                terminal.console().print(row, soft_wrap=True)
        for label, text, style in _remarks(analysis):
            _say(f"  {label:10}{text}", style)
        _say("")
    for peaks in {each.peaks.name: each.peaks for each in analyses if each.peaks}.values():
        _say(f"Peak rates of the {peaks.model}, dense: {peaks.source}.", "dim")


def _say(text: str, style: str = "") -> None:
    terminal.say(text, style, stderr=False)


def _table(counted: Counted) -> Iterator[Text]:
    """Only the text of a line is ever cut short: its place and its figures are whole at any width."""
    several = len({position.file for position in counted.lines if position}) > 1
    rows = [(["line", *_HEADINGS], "", "dim")]
    for position, cost in counted.lines.items():
        where = "" if position is None else terminal.printable(str(position if several else position.in_file))
        code = "".join(char if char.isprintable() else " " for char in source_line(position))
        rows.append(([where, *_figures(cost, "")], code, ""))
    rows.append((["all", *_figures(counted.cost, "0")], "", "bold"))
    widths = [max(map(cell_len, column)) for column in zip(*(cells for cells, _, _ in rows), strict=True)]
    for cells, code, style in rows:
        padded = (" " * (width - cell_len(cell)) + cell for cell, width in zip(cells, widths, strict=True))
        row = Text(" " + "  ".join(padded), style)
        text = Text(f"  {code}" if code else "", "dim")
        text.truncate(max(terminal.console().width - row.cell_len, _LEAST_CODE), overflow="ellipsis")
        yield row + text


def _figures(cost: Cost, nothing: str) -> list[str]:
    counts = [(getattr(cost, name), "B" if name.endswith("bytes") else "") for name in FIGURES]
    return [nothing if count.high == 0 else _count(count, unit) for count, unit in counts]


def _count(count: Count, unit: str) -> str:
    if count.exact or count.high is None:
        return "≥ " * (not count.exact) + _number(count.low, unit)
    return f"≤ {_number(count.high, unit)}"


def _number(value: int, unit: str) -> str:
    power = min((len(str(value)) - 1) // 3, 6)
    return f"{value / 1000**power:.4g} {' kMGTPE'[power].strip()}{unit}".strip()


def duration(seconds: float) -> str:
    scale, unit = next((pair for pair in ((1, "s"), (1e-3, "ms"), (1e-6, "µs")) if seconds >= pair[0]), (1e-9, "ns"))
    return f"{seconds / scale:,.{0 if seconds / scale >= 100 else 1 if seconds / scale >= 10 else 2}f} {unit}"


def _remarks(analysis: Analysis) -> Iterator[tuple[str, str, str]]:
    counted, bound = analysis.counted, analysis.bound
    if analysis.missing:
        flags = " ".join(f"--size {name}=N" for name in analysis.missing)
        yield "sizes", f"the script does not launch this kernel, so give its dynamic sizes: {flags}", "yellow"
    for each in analysis.occupancy:
        name = f"{each.block.name}: " if len(analysis.occupancy) > 1 else ""
        yield from _occupancy(each, name)
    if counted and bound and analysis.peaks:
        yield "time", f"at least {duration(bound.seconds)}, set by {bound.limited_by}", "bold"
        yield from (("", text, "") for text in _parts(bound, analysis.peaks))
    elif counted:
        yield "time", f"no peak rates are known for this {analysis.kernel.arch} GPU; name one with --gpu", "yellow"
    if counted and counted.unknown:
        yield "bounds", f"figures with ≤ or ≥ depend on {', '.join(counted.unknown)}", "yellow"
    if counted and (loose := counted.for_any_data):
        changed = [name for name in FIGURES if getattr(loose, name) != getattr(counted.cost, name)]
        figures = dict(zip(FIGURES, zip(_HEADINGS, _figures(loose, "0"), strict=True), strict=True))
        bounds = ", ".join(" ".join(figures[name]) for name in changed)
        yield "data", f"counted with this launch's values in {', '.join(counted.data)}", ""
        yield "", f"the bound for any data: {bounds}", ""
    if counted and counted.uncounted:
        yield "left out", f"what happens inside {', '.join(counted.uncounted)}", "yellow"


def _occupancy(each: Occupancy, name: str) -> Iterator[tuple[str, str, str]]:
    block = each.block
    blocks = "blocks" if each.blocks is None else f"{each.blocks:,} block{'s' * (each.blocks != 1)}"
    registers = f", {block.registers} registers a thread" if block.registers else ""
    text = f"{name}{blocks} of {block.threads} threads, {block.shared_bytes:,} bytes of shared memory{registers}"
    yield "launch", text, ""
    if not each.blocks_per_sm:
        yield "occupancy", f"a block does not fit on this GPU: too much {each.limited_by}", "bold red"
        return
    most, least = ("", "") if block.registers else ("at most ", "at least ")
    waves = "" if each.waves is None else f"; {least}{each.waves:,.2f} waves"
    limit = f"set by {each.limited_by}" + ("" if block.registers else "; --registers counts those too")
    blocks = f"{each.blocks_per_sm} block{'s' * (each.blocks_per_sm != 1)}"
    yield "occupancy", f"{most}{each.share:.0%}, {blocks} an SM ({limit}){waves}", ""


def _parts(bound: TimeBound, peaks: Peaks) -> Iterator[str]:
    for part, seconds in sorted(bound.parts.items(), key=lambda pair: -pair[1]):
        units = [unit for unit in bound.tflops if unit.tensor == part.startswith("tensor") and part != MEMORY]
        rates = [
            f"{'sparse ' * unit.sparse}{unit.format} " + (f"at {rate:,g} TFLOPS" if rate else "has no published rate")
            for unit in units
            for rate in [bound.tflops[unit]]
        ]
        if part == MEMORY or rates:
            detail = ", ".join(dict.fromkeys(rates)) or f"the least bytes at {peaks.bandwidth_gb:,g} GB/s"
            yield f"{part}: {duration(seconds)} ({detail})"


def as_json(analysis: Analysis) -> dict[str, Any]:
    """One entry of `kernels`."""
    kernel, counted, bound, peaks = analysis.kernel, analysis.counted, analysis.bound, analysis.peaks
    lines = counted.lines.items() if counted else ()
    loose = counted.for_any_data if counted else None
    return {
        "name": kernel.name,
        "arch": kernel.arch,
        "config": kernel.call and kernel.call.config,
        "sizes": dict(counted.sizes) if counted else {},
        "missing_sizes": analysis.missing,
        **_cost_json(counted.cost if counted else None),
        "seconds": bound and bound.seconds,
        "limited_by": bound and bound.limited_by,
        "seconds_by_part": bound and bound.parts,
        "gpu": peaks and {"name": peaks.name, "model": peaks.model, "source": peaks.source},
        "peak_tflops": bound and {str(unit): rate for unit, rate in bound.tflops.items()},
        "peak_bandwidth_GBps": peaks and peaks.bandwidth_gb,
        "occupancy": [_occupancy_json(each) for each in analysis.occupancy],
        "lines": [{"file": at and at.file, "line": at and at.line, **_cost_json(cost)} for at, cost in lines],
        "depends_on": counted.unknown if counted else (),
        "left_out": counted.uncounted if counted else (),
        "data": counted.data if counted else (),
        "for_any_data": loose and {**_cost_json(loose), "seconds": peaks and time_bound(loose, peaks).seconds},
    }


def _cost_json(cost: Cost | None) -> dict[str, Any]:
    names = {"flops": "all_flops"} | {name: name for name in (*FIGURES, "read_bytes", "written_bytes")}
    if cost is None:
        return {**dict.fromkeys(names), "exact": False, "bounds": {}}
    counts = {key: getattr(cost, name) for key, name in names.items()}
    bounds = {key: [count.low, count.high] for key, count in counts.items() if not count.exact}
    return {**{key: count.figure for key, count in counts.items()}, "exact": cost.exact, "bounds": bounds}


def _occupancy_json(each: Occupancy) -> dict[str, Any]:
    block = each.block
    return {
        "function": block.name,
        "blocks": each.blocks,
        "threads": block.threads,
        "shared_bytes": block.shared_bytes,
        "registers": block.registers,
        "blocks_per_sm": each.blocks_per_sm,
        "limited_by": each.limited_by,
        "occupancy": each.share,
        "waves": each.waves,
    }
