"""A simulation for a person, and as JSON."""

from __future__ import annotations

import collections
from collections.abc import Iterator

from tiletools.core.console import terminal
from tiletools.core.console.notes import notes_on_setup
from tiletools.core.model.failure import Failure
from tiletools.core.model.finding import Fault, Finding, SimulatedLaunch, Simulation
from tiletools.core.model.position import Position
from tiletools.core.model.request import Run
from tiletools.core.model.script import source_line

_MOST_FINDINGS = 8
_MOST_GAPS = 5
_OTHER = {Fault.UNINITIALISED: "allocated here", Fault.OUT_OF_BOUNDS: "allocated here", Fault.MISMATCH: "compared here"}
_STYLES = {"clean": "bold green", "faulty": "bold red", "incomplete": "bold yellow"}


def as_json(simulation: Simulation) -> dict[str, object]:
    """The command's own keys."""
    return {
        "verdict": simulation.verdict,
        "checks_passed": simulation.checks_passed,
        "launches": [each.as_json() for each in simulation.launches],
        "findings": [each.as_json() for each in simulation.findings],
        "not_checked": list(simulation.gaps),
    }


def show_notes(run: Run[None], simulation: Simulation, block: tuple[int, ...]) -> None:
    """Say on stderr what was not as the user may think."""
    for level, _, text in notes_on_setup(run):
        terminal.say(f"{level}: {text}", "yellow" if level == "warning" else "dim")
    for each in simulation.missed:
        hint = "is the line inside T.Kernel, and the block in the grid?"
        terminal.warn(f"block {block} of no launch has run {each.position}: {hint}")
    for found in simulation.unchecked:
        terminal.say(
            f"note: {found.position}: {found.message.partition(chr(10))[0]}; no check looks at those elements", "dim"
        )
    launched = {each.kernel for each in simulation.launches}
    if launched and (idle := list(dict.fromkeys(e.kernel.name for e in run.kernels if e.kernel.name not in launched))):
        terminal.say(f"note: never launched, and so not simulated: {', '.join(idle)}", "dim")


def show(simulation: Simulation, failure: Failure | None, verdict: str) -> None:
    """Print the findings, the launches and the verdict on stdout."""
    for text, style in _paragraphs(simulation, failure, verdict):
        terminal.say(text, style, stderr=False)


def simulation_html(simulation: Simulation) -> str:
    """The same, for a notebook."""
    from rich.text import Text

    paragraphs = _paragraphs(simulation, None, simulation.verdict)
    return terminal.as_html(Text("\n").join(Text(terminal.printable(text), style) for text, style in paragraphs))


def _paragraphs(simulation: Simulation, failure: Failure | None, verdict: str) -> Iterator[tuple[str, str]]:
    """Each with its style."""
    for finding in simulation.findings[:_MOST_FINDINGS]:
        first, *rest = finding_lines(finding)
        yield from ((first, "bold red"), ("\n".join([*rest, ""]), ""))
    if (more := len(simulation.findings) - _MOST_FINDINGS) > 0:
        yield f"... and {more} more findings (--json has them)\n", ""
    if failure:
        first, _, others = terminal.failure_text(failure).partition("\n")
        yield from ((first, "bold red"), (others, ""))
    yield from ((line, "") for line in (*_launch_lines(simulation), *simulation.gaps[:_MOST_GAPS]))
    yield f"{verdict}: {_reason(simulation, failure, verdict)}", _STYLES[verdict]


def show_finding(finding: Finding, *, stderr: bool) -> None:
    """Print one, with its source lines."""
    first, *rest = finding_lines(finding)
    terminal.say(first, "bold red", stderr=stderr)
    terminal.say("\n".join(rest), stderr=stderr)


def finding_lines(finding: Finding) -> Iterator[str]:
    """The message, the source lines and the blame."""
    first, *rest = finding.message.split("\n")
    yield f"{finding.position}: error: {first}" if finding.position else f"error: {first}"
    yield from _quoted(finding.position)
    yield from (f"  {line}" for line in rest)
    if finding.other and finding.other != finding.position and finding.kind is not Fault.DEADLOCK:
        is_stored = finding.kind is Fault.MISMATCH and finding.pass_name not in (None, "frontend")
        yield f"{finding.other}: note: {'stored here' if is_stored else _OTHER.get(finding.kind, 'the other access')}"
        yield from _quoted(finding.other)
    culprit = f", pass {finding.pass_name}" if finding.pass_name else ""
    subject = f"{finding.kind.value} in kernel {finding.kernel}"
    yield f"  {subject}, simulated for {finding.arch}; blame: {finding.blame}{culprit}"


def _quoted(position: Position | None) -> Iterator[str]:
    if position and (source := source_line(position)):
        yield f"{position.shown_line:>5} | {source}"


def _launch_lines(simulation: Simulation) -> Iterator[str]:
    groups: dict[tuple[object, ...], list[SimulatedLaunch]] = collections.defaultdict(list)
    for each in simulation.launches:
        groups[each.kernel, each.level, each.reason, each.position].append(each)
    for first, *others in groups.values():
        ran, blocks = (sum(getattr(each, key) for each in (first, *others)) for key in ("blocks_run", "blocks"))
        launches = f"{len(others) + 1} launches, " if others else ""
        count = f"{ran:,} of {blocks:,} blocks" if ran < blocks else f"{blocks:,} block{'s' * (blocks != 1)}"
        reason = f"; {f'{first.position}: ' if first.position else ''}{first.reason}" if first.reason else ""
        arch = f"for {first.arch} " if first.level == "ptx" else ""
        yield f"{first.kernel}: {launches}{count} simulated {arch}at the {first.level} level{reason}"


def _reason(simulation: Simulation, failure: Failure | None, verdict: str) -> str:
    checks = {True: "the script's checks passed", False: "the script's checks failed", None: ""}[
        simulation.checks_passed
    ]
    if count := len(simulation.findings):
        is_compilers = simulation.checks_passed and simulation.findings[0].blame == "compiler"
        checks = "the script's checks pass with the values that the source gives" if is_compilers else checks
        return "; ".join(filter(None, (f"{count} finding{'s' * (count > 1)}", checks)))
    if failure:
        return "the script fails" if verdict == "faulty" else "the script was stopped; a lower --budget computes less"
    if verdict == "clean":
        checks = checks or "no check of the script's was seen, so the values may still be wrong"
        levels = "the source level" if {each.level for each in simulation.launches} == {"source"} else "either level"
        return f"nothing found at {levels}; {checks}"
    if not simulation.launches:
        return "no kernel was launched"
    advice = ". Some work was past the budget: --budget 0 does all of it" if simulation.is_past_budget else ""
    return f"nothing found in what was simulated{f'; {checks}' if checks else ''}{advice}"
