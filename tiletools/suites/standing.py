"""What a test has come to on a virtual GPU. It passes only if all that it checks was really computed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from tiletools.core.console.terminal import failure_text
from tiletools.core.model.failure import Failure, Stage
from tiletools.core.model.finding import Fault, Finding
from tiletools.core.model.position import Position
from tiletools.core.model.request import Ending
from tiletools.simulate import finding_lines


@dataclass(frozen=True)
class Inventory:
    """The tests for one arch, each with pytest's `location`. Reports are in pytest's serialised form."""

    tests: Mapping[str, tuple[str, int | None, str]]
    reports: tuple[dict[str, Any], ...]  # of the files that failed or were skipped
    deselected: tuple[str, ...]


@dataclass(frozen=True)
class Tried:
    """pytest's reports for the phases of one test, and what the device knows of it."""

    reports: tuple[dict[str, Any], ...]
    ending: Ending


@dataclass(frozen=True)
class Ruling:
    """An outcome that takes the place of pytest's own."""

    outcome: Literal["failed", "skipped"]
    text: str
    position: Position | None = None
    keeps_traceback: bool = False


def ruling_on(ending: Ending, *, has_launched: bool, is_named: bool, arch: str) -> Ruling | None:
    """None if pytest's outcome stands. An arch that `is_named` must have the features that a test uses."""
    simulation, failure = ending.simulation, ending.failure
    # What a comparison of its own means is for the test to say.
    findings = [each for each in (simulation.findings if simulation else ()) if failure or not _is_a_comparison(each)]
    if findings:
        texts = ["\n".join(finding_lines(each)) for each in findings]
        texts += [failure_text(failure)] if failure and not ending.value else []
        return Ruling("failed", "\n\n".join(texts), findings[0].position)
    if failure:
        return _of_failure(failure, is_named)
    if gap := next(iter(_gaps(ending, has_launched, arch)), None):
        return Ruling("skipped", gap)
    return None


def _is_a_comparison(finding: Finding) -> bool:
    return finding.kind is Fault.MISMATCH and finding.blame == "author"


def _of_failure(failure: Failure, is_named: bool) -> Ruling:
    if failure.need and not is_named:
        return Ruling("skipped", f"{failure.need.text(None)}; name an arch with --tiletools-arch")
    if failure.type == "memory":
        return Ruling("skipped", f"not checked: it {failure.message}; a lower --tiletools-budget computes less")
    return Ruling("failed", failure_text(failure), failure.position, failure.stage is Stage.SCRIPT)


def _gaps(ending: Ending, has_launched: bool, arch: str) -> list[str]:
    if simulation := ending.simulation:
        gaps = [*(f"{each.kernel}: {each.gap}" for each in simulation.launches if each.gap), *simulation.gaps]
        return [f"not fully simulated, and nothing was found: {each}" for each in gaps]
    gaps = [f"it stopped at {each.position}: {each.reason}" for each in filter(None, (ending.stop, *ending.skipped))]
    if has_launched or ending.passed_over:
        gaps.append(f"its kernels compile for {arch}, but nothing ran, so its results were not checked")
    return gaps
