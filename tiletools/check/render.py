"""Shows the table, and each distinct failure below it."""

from __future__ import annotations

import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tiletools.check.cells import Cell, Column, Key, Status, by_target, keys_of, warnings_of
from tiletools.core.compiler.arch_limits import LIMIT_EXCEEDED
from tiletools.core.compiler.refusals import LAUNCH_REFUSED
from tiletools.core.console import terminal
from tiletools.core.model.arch import KIB
from tiletools.core.model.failure import Failure
from tiletools.core.model.request import Mode
from tiletools.core.model.script import source_line

_STYLES = {
    Status.RAN: "bold green",
    Status.SIMULATED: "green",
    Status.COMPILED: "bold cyan",
    Status.NEEDS: "bold yellow",
    Status.FAILED: "bold red",
}
_STEPS = {LIMIT_EXCEEDED: "over a limit", LAUNCH_REFUSED: "launch refused"}
_SCRIPT = "(the script)"
_WARNING_LINES = 6


def show(columns: Sequence[Column]) -> None:
    """Print the result on stdout."""
    rows: dict[Key, list[Cell | None]] = {}
    targets = by_target(columns)
    for index, cells in enumerate(targets.values()):
        for key, cell in zip(keys_of(cells), cells, strict=True):
            rows.setdefault(key, [None] * len(targets))[index] = cell
    labels = _labels([next(filter(None, row)) for row in rows.values()])
    (_draw if terminal.is_fancy() else _print)(["kernel", *targets], list(zip(labels, rows.values(), strict=True)))
    script = columns[0].run.request.script.path
    needs = dict.fromkeys(cell.need.text(script) for column in columns for cell in column.cells if cell.need)
    if needs:
        terminal.say("\n" + "\n".join(f"{script.name} {each}" for each in needs), stderr=False)
    for (kernel, reason), archs in _gaps(targets).items():
        terminal.say(f"note: {kernel} is not simulated in full for {', '.join(archs)}: {reason}", "dim", stderr=False)
    show_warnings(columns)
    for failure in _distinct_failures(targets):
        terminal.say("", stderr=False)
        terminal.show_failure(failure, stderr=False)


def show_output(column: Column) -> None:
    """Pass on, to stderr, what the script printed in the run that the column's verdict is from."""
    if output := column.run.output.strip("\n"):
        how = {Mode.DRY: ", in a dry run that launched no kernel", Mode.SIMULATED: ", simulated"}
        terminal.say(f"the script's output for {column.arch}{how.get(column.run.request.mode, '')}:", "dim")
        terminal.echo(f"{output}\n")


def show_warnings(columns: Sequence[Column]) -> None:
    """Print TileLang's warnings on stdout, each once, as a failure is printed."""
    for warning, archs in warnings_of(columns).items():
        first, *rest = warning.message.split("\n")
        terminal.say(f"\n{f'{warning.position}: ' if warning.position else ''}warning: {first}", "yellow", stderr=False)
        source = source_line(warning.position)
        lines = [f"{warning.position.line:>5} | {source}"] if warning.position and source else []
        lines += [f"  {line}" for line in rest[:_WARNING_LINES]]
        place = f"pass {warning.pass_name}" if warning.pass_name else "stage frontend"
        terminal.say("\n".join([*lines, f"  in {place}, arch {'/'.join(archs)}"]), stderr=False)


def _gaps(targets: Mapping[str, Sequence[Cell]]) -> dict[tuple[str | None, str], dict[str, None]]:
    found: dict[tuple[str | None, str], dict[str, None]] = {}
    for cell in (cell for cells in targets.values() for cell in cells):
        if cell.unsimulated:
            found.setdefault((cell.kernel, cell.unsimulated), {})[cell.target] = None
    return found


def _labels(cells: Sequence[Cell]) -> list[str]:
    """Each kernel's name, with the arguments that set it apart from others of that name."""
    labels = []
    for cell in cells:
        namesakes = [each.call.arguments for each in cells if each.kernel == cell.kernel and each.call]
        arguments = cell.call.arguments.items() if cell.call else ()
        own = [f"{name}={value}" for name, value in arguments if any(each.get(name) != value for each in namesakes)]
        labels.append(f"{cell.kernel or _SCRIPT}({', '.join(own)})" if own else cell.kernel or _SCRIPT)
    return labels


def _lines(cell: Cell | None) -> list[str]:
    """A cell's status, and then what there is to say about it."""
    if cell is None:
        return ["-"]
    failure = cell.failure
    where = f" on {cell.ran_on}{' through PTX' if cell.through_ptx else ''}" if cell.ran_on else ""
    if cell.status is Status.FAILED and failure:
        step = _STEPS.get(failure.name) or " ".join(filter(None, (failure.stage.value, failure.pass_name)))
        step = f"timeout in {step}" if failure.type == "timeout" else step
        line = f"{os.path.basename(failure.position.file)}:{failure.position.in_file}" if failure.position else ""
        return list(filter(None, [f"failed{where}", step, line, "the script goes on" * cell.caught]))
    if cell.need:
        return [f"needs {cell.need.wanted}"]
    lines = [f"{cell.status.value}{where}{' to source only' if cell.unbuilt and not where else ''}"]
    if cell.status in (Status.RAN, Status.SIMULATED):
        verdicts = {True: "checks passed", False: "checks failed", None: "not checked"}
        is_moot = failure and failure.blame and cell.checks_passed  # they have seen the values of the source level
        lines += [] if is_moot else ["seeded inputs" if cell.seeded else verdicts[cell.checks_passed]]
    if cell.sanitized or cell.findings:
        tools = dict.fromkeys(each.name for each in cell.findings)
        lines.append(f"findings: {', '.join(tools)}" if tools else "sanitizers clean")
    return [*lines, *_figures(cell)]


def _figures(cell: Cell) -> list[str]:
    if not cell.resources:
        return []
    shared, columns, spilled = (
        cell.most(name) or 0 for name in ("shared_bytes", "tensor_memory_columns", "spill_bytes")
    )
    figures = [f"{cell.most('registers')} registers", f"{shared / KIB:.4g} KiB shared" if shared else ""]
    figures += [f"{columns} TMEM columns" if columns else "", f"{spilled} B spilled" if spilled else ""]
    return [", ".join(filter(None, figures))]


def _draw(head: Sequence[str], rows: Sequence[tuple[str, Sequence[Cell | None]]]) -> None:
    from rich import box
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.ROUNDED, show_lines=True, border_style="dim")
    for title in head:
        table.add_column(title, overflow="fold")
    for label, cells in rows:
        texts = []
        for cell in cells:
            text = Text(terminal.printable("\n".join(_lines(cell))))
            if cell:
                text.stylize("bold red" if cell.failure else _STYLES[cell.status], 0, len(cell.status.value))
                text.highlight_regex(r"checks failed|findings: .*", "red")
            texts.append(text)
        table.add_row(Text(terminal.printable(label)), *texts)
    terminal.console().print(table)


def _print(head: Sequence[str], rows: Sequence[tuple[str, Sequence[Cell | None]]]) -> None:
    """For a pipe: one line for each kernel."""
    texts = [head, *([label, *("; ".join(_lines(cell)) for cell in cells)] for label, cells in rows)]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    for row in texts:
        terminal.say(" | ".join(itertools.starmap(str.ljust, zip(row, widths, strict=True))).rstrip(), stderr=False)


def _distinct_failures(targets: Mapping[str, Sequence[Cell]]) -> list[Failure]:
    """The failures and findings, each once, with all the archs that have it."""
    groups: dict[object, list[Failure]] = {}
    for target, cells in targets.items():
        for cell in cells:
            for failure in filter(None, (cell.failure, *cell.findings)):
                own = failure.message if failure.name == LIMIT_EXCEEDED and not cell.tuned else failure.signature
                groups.setdefault((own, failure.position, failure.kernel, failure.pass_name), []).append(
                    replace(failure, arch=target)
                )
    return [
        replace(group[0], arch="/".join(dict.fromkeys(str(each.arch) for each in group))) for group in groups.values()
    ]
