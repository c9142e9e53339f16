"""The findings in a few lines, for the terminal and for the report."""

from __future__ import annotations

import json
from collections.abc import Iterator

from tiletools.bisect import is_about_a_name
from tiletools.check import SLOW_PROBE_SECONDS
from tiletools.core.model.failure import Failure, Stage
from tiletools.core.model.position import shown_path
from tiletools.report.dossier import Dossier
from tiletools.report.responsibility import responsibility_for


def good_news(findings: Dossier) -> str:
    """What was established of a script in which no failure was found. Only code that was executed "works"."""
    script, own = findings.run.request.script.path, findings.own
    name = shown_path(script)
    if own.need:
        return f"{name} {own.need.text(script)}."
    archs = {name: each for name, each in findings.archs.items() if name in (cell.target for cell in own.cells)}
    where = ", ".join(archs)
    if all(each.ran for each in archs.values()):
        checks = "its checks passed" if any(cell.checks_passed for cell in own.cells) else "it checks no result"
        return f"{name} works for {where}: its kernels ran, and {checks}."
    if all(each.simulated for each in archs.values()) and own.simulated:
        simulation = own.simulated.simulation
        checks = (
            "its checks passed"
            if simulation.checks_passed
            else "no check of its own was made, so its values may be wrong"
        )
        return f"{name} is simulated for {where}: nothing was found, and {checks}."
    if not all(each.built for each in archs.values()):
        reason = next(cell.unbuilt for cell in own.cells if cell.unbuilt and not cell.tuned)
        return f"{name} lowers to source code for {where}; {reason}."
    unknown = "Not all its kernels were launched" if own.ran else "Nothing ran, so its results were not checked"
    gaps = sorted((each for each in own.cells if each.unsimulated), key=lambda each: each.tuned)
    if gaps and own.simulated and own.simulated.simulation.launches:
        unknown = f"The simulator found nothing, but has not got through {gaps[0].kernel}: {gaps[0].unsimulated}"
    elif gaps:
        unknown = f"{unknown}: {gaps[0].unsimulated}"
    return f"{name} compiles for {where}. {unknown}."


def whose_fault(failure: Failure) -> str:
    """The sentences that a verdict leads with."""
    party, why = responsibility_for(failure)
    if is_about_a_name(failure):
        return "The script asks for a name that this release of TileLang does not have."
    place = "its frontend" if failure.pass_name == "frontend" else f"the pass {failure.pass_name}"
    lead = {
        "author": "This is a mistake in the script, and no bug of TileLang's.",
        "compiler": f"This is TileLang's fault{f', in {place}' if failure.pass_name else ''}.",
        "unclear": "It is not clear whether this is the script's fault or TileLang's.",
    }
    return f"{lead[party]} {why}".rstrip()


def arch_lines(findings: Dossier, *, with_lines: bool = True) -> Iterator[tuple[str, str]]:
    """Where the script fails, compiles and works, as labels and texts. `with_lines` names lines of the script."""
    archs, failure, script = findings.archs, findings.failure, findings.run.request.script.path
    failing = {name: each.failure for name, each in archs.items() if each.failure}
    if same := [name for name, each in failing.items() if _looks_alike(each, failure)]:
        seen = {each.arch.name: f" (seen on the {each.seen_on})" for each in findings.columns if each.seen_on}
        how = " (simulated)" * bool(failure and failure.blame)
        yield "Fails on", ", ".join(each + seen.get(each, how) for each in same) if seen else ", ".join(same) + how
    for name, other in failing.items():
        if name not in same:
            place = f"{other.position}: " if with_lines and other.position else ""
            yield f"On {name}", f"{'another failure' if failure else 'it fails'}: {place}{_headline(other)}"
    for name, each in archs.items():
        if each.need and not each.failure:
            yield (
                f"On {name}",
                each.need.text(script) if with_lines else f"needs {each.need.wanted}: {each.need.feature}",
            )
    well = {name: each for name, each in archs.items() if each.status == "ok"}
    for label, names in (
        ("Works on", [name for name, each in well.items() if each.ran]),
        ("Clean on", [name for name, each in well.items() if each.simulated]),
        ("Compiles for", [name for name, each in well.items() if each.built and not (each.ran or each.simulated)]),
        ("Lowers for", [name for name, each in well.items() if not (each.built or each.ran or each.simulated)]),
    ):
        if names:
            yield label, ", ".join(names) + " (simulated)" * (label == "Clean on")
    for column in findings.columns:
        if column.disagreement:
            yield "They disagree", f"for {column.arch}, {column.disagreement}"


def _looks_alike(one: Failure, other: Failure | None) -> bool:
    """The code for each arch may have its own copy of a check."""
    return one.same_as(other) or (other is not None and (one.position, one.summary) == (other.position, other.summary))


def release_lines(findings: Dossier) -> Iterator[tuple[str, str]]:
    """What other releases of TileLang have to do with it."""
    yield from (("Moved", str(each)) for each in findings.moved)
    if history := findings.history:
        yield from (("Releases", each) for each in history.conclusions())
        if history.first_differing_pass:
            yield "Releases", f"their traces first differ at {history.first_differing_pass}"
        if history.is_offline:
            yield "Releases", "the package index cannot be reached, so only those in the cache were tried"


def caught_lines(findings: Dossier) -> Iterator[tuple[str, str]]:
    """The failures that the script or its autotuner gets over, each kind once."""
    caught = {cell.failure.signature: cell.failure for cell in findings.own.cells if cell.failure and cell.caught}
    for failure in (each for each in caught.values() if not each.same_as(findings.failure)):
        yield "Gets over", f"{failure.position or failure.kernel}: {_headline(failure)} (--err-msg TEXT reports on it)"


def _headline(failure: Failure) -> str:
    return (failure.summary if failure.stage in (Stage.SCRIPT, Stage.FRONTEND) else failure.lines[0])[:160]


def workaround_lines(findings: Dossier) -> Iterator[tuple[str, str]]:
    """Each switch as a line to paste into `tilelang.jit(...)` or `tilelang.compile(...)`, and each pass at fault."""
    for each in findings.workarounds or ():
        if each.skipped_pass:
            yield "Pass at fault", f"it runs right without {each.skipped_pass}, for which there is no switch"
        else:
            items = ", ".join(f"{json.dumps(key)}: {value!r}" for key, value in each.pass_configs.items())
            yield "Workaround", f"pass_configs={{{items}}}" + (f"  # {each.caution}" if each.caution else "")
    if findings.workarounds == () and not findings.fixes and (failure := findings.failure):
        if failure.need:
            yield "Workaround", f"none; it takes {failure.need.wanted}"
        elif failure.pass_name == "frontend":
            yield "Workaround", "none; it goes wrong before any pass runs"
        elif failure.stage is Stage.FRONTEND:
            yield "Workaround", "none; it fails before any pass runs"
        elif failure.type == "timeout" and failure.stage is not Stage.RUN:
            yield "Workaround", f"none; no pass config brings it under {SLOW_PROBE_SECONDS:g} s"
        else:
            yield "Workaround", "none; no pass config avoids it"
