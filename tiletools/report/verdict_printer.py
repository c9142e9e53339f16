"""Prints each part of a verdict as soon as it is known, and only once."""

from __future__ import annotations

import shlex
from collections.abc import Iterable
from pathlib import Path

from tiletools.check import show_output, show_warnings
from tiletools.core.console import terminal
from tiletools.core.model.failure import Failure, Stage
from tiletools.core.model.position import shown_path
from tiletools.fixes import CheckedFix
from tiletools.report.advice import advice_for
from tiletools.report.dossier import Dossier
from tiletools.report.parts import FIX
from tiletools.report.verdict import arch_lines, caught_lines, good_news, release_lines, whose_fault, workaround_lines
from tiletools.simulate import show_finding

_SHOWN_LINES = 30


class VerdictPrinter:
    """With `stderr`, what comes early goes there."""

    def __init__(self, *, stderr: bool) -> None:
        self._stderr, self._said = stderr, list[tuple[str, str]]()
        self._failure: Failure | None = None
        self._has_fixes = False

    def announce(self, findings: Dossier) -> None:
        """Print the failure, and the archs and the fixes if they are known."""
        with terminal.pausing_progress():
            if findings.failure != self._failure:
                self._lead(findings)
            if findings.others is not None:
                self._say(arch_lines(findings), stderr=self._stderr)
            if findings.fixes and not self._has_fixes and not self._stderr:
                self._has_fixes = True
                _show_fixes(findings.fixes)

    def _lead(self, findings: Dossier) -> None:
        failure, finding, stderr = findings.failure, findings.own.finding, self._stderr
        assert failure
        if self._failure:
            terminal.say(
                f"\nFor {failure.arch} the values are wrong too, so the report is about that arch.", stderr=stderr
            )
        elif not (failure.blame == "compiler" and findings.own.simulated and not findings.own.run.failure):
            show_output(findings.own)  # else it has seen the right values, and says so
        self._failure = failure
        terminal.say(whose_fault(failure), "bold", stderr=stderr)
        show_finding(finding, stderr=stderr) if finding else terminal.show_failure(failure, stderr=stderr)
        if finding and finding.blame == "author":
            terminal.say(f"  try: {advice_for(finding)}", "green", stderr=stderr)
        if failure.type == "timeout" and failure.stage is not Stage.RUN:
            terminal.say("  If you can wait longer, raise --timeout.", stderr=stderr)

    def _say(self, lines: Iterable[tuple[str, str]], *, stderr: bool) -> None:
        if (new := [each for each in lines if each not in self._said]) and not self._said:
            terminal.say("", stderr=stderr)
        for label, text in new:
            terminal.say(f"{label + ':':15}{text}", "bold green" if "pass_configs=" in text else "", stderr=stderr)
        self._said += new

    def finish(self, findings: Dossier, folder: Path) -> None:
        """Print the rest on stdout."""
        if not findings.failure:
            terminal.say(good_news(findings), "bold green", stderr=False)
        show_warnings(findings.columns)
        lines = [*arch_lines(findings), *caught_lines(findings), *workaround_lines(findings), *release_lines(findings)]
        if reduction := findings.reduction:
            before = f" of {reduction.tokens_before}" * (reduction.tokens_after < reduction.tokens_before)
            size = f"{len(reduction.text.splitlines())} lines, {reduction.tokens_after}{before} tokens"
            how = "confirmed in a fresh interpreter" if reduction.confirmed else "not confirmed in a fresh interpreter"
            lines.append(
                ("Reproducer", f"{size}, {'simulated' if reduction.simulated and not reduction.confirmed else how}")
            )
            lines += [("Note", note) for note in reduction.notes]
        if findings.conflict:
            lines.append(("Its conflict", findings.conflict))
        lines += [("Left out", f"{part}: {reason}") for part, reason in findings.gaps.items()]
        self._say(lines, stderr=False)
        if reduction and reduction.text.count("\n") <= _SHOWN_LINES:
            print()
            terminal.show_code(reduction.text, "python")
        if findings.fixes and not self._has_fixes:
            _show_fixes(findings.fixes)
        if findings.files:
            terminal.say(f"\nWrote {folder}/: {', '.join(findings.files.values())}", "bold", stderr=False)
        if FIX in findings.files:
            patch, place = (
                (folder / findings.files[FIX]).absolute(),
                shown_path(findings.run.request.script.root),
            )
            command = shlex.join(["patch", "-p1", "-d", place, "-i", str(patch)])
            terminal.say(f"To apply the first fix: {command}", stderr=False)


def _show_fixes(fixes: Iterable[CheckedFix]) -> None:
    for number, each in enumerate(fixes, 1):
        terminal.say(f"\nFix {number}: {each.title}", "bold green", stderr=False)
        terminal.show_code(terminal.printable(each.diff), "diff")
        terminal.say(f"  checked: {each.checked}" + f"\n  costs: {each.price}" * bool(each.price), stderr=False)
    terminal.say("", stderr=False)
