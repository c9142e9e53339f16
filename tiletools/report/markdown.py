"""`report.md`, with the headings of TileLang's bug form."""

from __future__ import annotations

import re
import textwrap
from dataclasses import replace

import jinja2

from tiletools.core.console.privacy import Privacy
from tiletools.core.console.terminal import place_of, printable
from tiletools.core.model.failure import Failure, Stage
from tiletools.report.dossier import Dossier
from tiletools.report.verdict import arch_lines, release_lines, whose_fault, workaround_lines
from tiletools.report.versions import versions

_ERROR_LINES = 40


def bug_report(findings: Dossier, privacy: Privacy) -> str:
    """The text, with nothing in it that is private."""
    failure = findings.reproduced or findings.failure
    assert failure
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tiletools.report", "."),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(code=_code, block=_block, indented=_indented)
    scrub = privacy.scrub_message if failure.stage is Stage.SCRIPT else privacy.scrub

    def private(text: str) -> str:
        return printable(scrub(text))

    # What is wrong with the author's own numbers says more than what is wrong with the smallest ones.
    titled = failure if findings.blame == "compiler" else findings.failure or failure
    error = ": ".join(filter(None, (failure.name if failure.type == "exception" else "", failure.message)))
    return environment.get_template("report.md.j2").render(
        title=textwrap.shorten(private(_title(titled)), 120, placeholder=" ..."),
        place=private(place_of(replace(failure, arch=failure.arch if failure.stage is not Stage.FRONTEND else None))),
        line=failure.line if findings.reproduced and findings.reduction else None,
        error=private("\n".join(error.split("\n")[:_ERROR_LINES])),
        program=findings.reduction and private(findings.reduction.text),
        confirmed=findings.reduction and findings.reduction.confirmed,
        on_gpu=failure.stage is Stage.RUN,
        blame=findings.blame,
        whose_fault=findings.failure and private(whose_fault(findings.failure)),
        fixes=[private(each.title) for each in findings.fixes or ()],
        seen_on_gpu=findings.own.ran or findings.own.seen_on,
        simulated=failure.blame is not None,
        in_python=failure.stage is Stage.SCRIPT,
        facts=[
            (label, private(text))
            for label, text in (
                *arch_lines(findings, with_lines=False),
                *workaround_lines(findings),
                *release_lines(findings),
            )
        ],
        conflict=findings.conflict and private(findings.conflict),
        notes=[private(each) for each in (findings.reduction.notes if findings.reduction else ())],
        gaps={part: private(reason) for part, reason in findings.gaps.items()},
        versions=versions(),
    )


def _title(failure: Failure) -> str:
    if not failure.blame:
        return failure.summary.partition("is false: ")[2] or failure.summary
    fault = {"mismatch": "Wrong values", "uninitialised": "A read of unwritten memory", "race": "A race"}
    fault |= {"deadlock": "A hang", "out_of_bounds": "An access out of bounds", "misaligned": "A misaligned access"}
    cause = "the frontend" if failure.pass_name == "frontend" else failure.pass_name
    return f"{fault.get(failure.name, failure.name)}{f' from {cause}' if cause else ''}, for {failure.arch}"


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    """Text as inline code, in which no markup works."""
    ticks, line = _ticks(text, 1), " ".join(text.split())
    return f"{ticks} {line} {ticks}" if "`" in line else f"{ticks}{line}{ticks}"


def _block(text: str, language: str) -> str:
    return f"{_ticks(text, 3)}{language}\n{text.rstrip()}\n{_ticks(text, 3)}"


def _indented(text: str) -> str:
    """Text as a block of code with no fence, for a field that the form itself puts in one."""
    return textwrap.indent(text.rstrip(), "    ")
