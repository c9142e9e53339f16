"""The report's files."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from tiletools.autodd import can_fail_on_a_gpu
from tiletools.check import SLOW_PROBE_SECONDS
from tiletools.core.console.privacy import Privacy
from tiletools.core.errors import ToolError
from tiletools.core.files import remove_if_ours, write_output
from tiletools.core.model.failure import Failed, Stage
from tiletools.core.model.finding import Simulating
from tiletools.core.model.request import Mode, Request, Run
from tiletools.core.model.script import load_script
from tiletools.core.workers.runner import Limits
from tiletools.layout import draw_conflict
from tiletools.report.dossier import Dossier
from tiletools.report.markdown import bug_report
from tiletools.report.parts import FIX, PARTS, PICTURE, REPORT, REPRODUCER, TEST, TRACE
from tiletools.report.regression import regression_test
from tiletools.simulate import run_simulated
from tiletools.trace import shareable_page


class Folder:
    """Writes each part as it is made. Where the user has a file of a part's name, the part gets another."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.gaps: dict[str, str] = {}  # why a part is missing
        self._names: dict[str, str] = {}

    @property
    def files(self) -> dict[str, str]:
        """The name of the file of each part that was written."""
        return {part: self._names[part] for part in PARTS if part in self._names}

    @contextlib.contextmanager
    def making(self, part: str) -> Iterator[None]:
        """Let the report go on without a part that cannot be made, even through a bug of ours."""
        try:
            yield
        except (ToolError, Failed) as error:
            self.gaps[part] = str(error)
        except (OSError, RuntimeError, ValueError, LookupError) as error:
            self.gaps[part] = f"{type(error).__name__}: {str(error).strip().rpartition(chr(10))[2]}"

    def illustrate(self, findings: Dossier, limits: Limits, tell: Callable[[str], None]) -> Dossier:
        """Write the trace and the picture. With no reproducer, the trace is of the script's failing kernel."""
        failure, reduction, request = findings.failure, findings.reduction, findings.run.request
        assert failure
        if failure.stage is Stage.SCRIPT:
            self.gaps[TRACE] = "the failure is in plain Python, outside the compiler"
            return findings
        if reduction and reduction.output:
            script = load_script(reduction.output, request.script.args if reduction.needs_arguments else ())
            arch = findings.own.arch if reduction.simulated else None if reduction.confirmed else request.arch
            request = Request(script, arch)
        elif failure.kernel_index is not None:
            request = replace(request, kernel=failure.kernel)
        request = replace(request, mode=Mode.DRY, movable=False, strict=False, write_test_report=False)
        if failure.type == "timeout":
            limits = replace(limits, lowering=min(limits.lowering or SLOW_PROBE_SECONDS, SLOW_PROBE_SECONDS))
        tell("tracing the passes")
        with self.making(TRACE):
            nvcc, whole = failure.stage is Stage.NVCC, reduction is not None
            options: dict[str, Any] = {
                "simulated": _with_findings(findings, request) if failure.blame else None,
                "whole_source": whole,
                "nvcc": nvcc,
                "at_pass": failure.blame and failure.pass_name,
            }
            traced, page = shareable_page(request, _privacy(findings), limits=limits, **options)
            self._write(TRACE, page)
            if not failure.blame and failure.same_as(traced.failure) and failure.type != "timeout":
                findings = replace(findings, reproduced=traced.failure)
        if reduction and (again := findings.reproduced) and again.kernel_index is not None:
            with self.making(PICTURE), tempfile.TemporaryDirectory(prefix="tiletools-") as scratch:
                if case := draw_conflict(traced.kernels[again.kernel_index].kernel, again, Path(scratch, PICTURE)):
                    self._write(PICTURE, Path(scratch, PICTURE).read_bytes())
                    findings = replace(findings, conflict=case)
        return findings

    def finish(self, findings: Dossier) -> Dossier:
        """Write the first fix, the regression test and `report.md`, and remove what is left of an earlier report."""
        reduction, privacy = findings.reduction, _privacy(findings)
        assert findings.failure
        if findings.fixes:
            with self.making(FIX):
                self._write(FIX, findings.fixes[0].patch)
        if reduction and reduction.output:
            self._names[REPRODUCER] = reduction.output.name
            with self.making(TEST):
                if not can_fail_on_a_gpu(reduction.text, findings.failure):
                    raise ToolError("the reproducer checks no value, so it would pass on a GPU")
                failure = replace(findings.failure, kernel=privacy.scrub(findings.failure.kernel or "") or None)
                text = regression_test(reduction.text, failure, reduction.output.name, reduction.needs_arguments)
                self._write(TEST, text)
        if findings.interrupted:
            self.gaps["the rest"] = "the command was interrupted"
        if findings.failure.blame != "author":
            with self.making(REPORT):
                self._write(REPORT, bug_report(replace(findings, gaps=self.gaps), privacy))
        for part in set(PARTS) - {*self._names.values()}:
            with contextlib.suppress(OSError):
                remove_if_ours(self.path / part)
        return findings

    def _write(self, part: str, data: str | bytes) -> None:
        self._names[part] = write_output(self.path / part, data).name


def _with_findings(findings: Dossier, traced: Request) -> Run[None] | None:
    """A simulated run of what is traced, if it shows a fault of the compiler. A reproducer has lines of its own."""
    simulated = findings.own.simulated
    if not simulated or traced.script is not findings.run.request.script:
        simulating = Simulating(findings.run.request.simulating.budget, level="both")
        simulated = run_simulated(replace(traced, arch=findings.own.arch, simulating=simulating))
    return simulated.run if any(each.blame == "compiler" for each in simulated.simulation.findings) else None


def _privacy(findings: Dossier) -> Privacy:
    return Privacy(findings.run.request.script, findings.run.ending.modules.values())
