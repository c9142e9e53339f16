"""Fills a trace with the kernels in which the simulator has found a fault of the compiler, and with their findings."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tiletools.core.model.request import Run
from tiletools.core.model.script import read_source
from tiletools.core.workers.runner import Limits, run_in_worker
from tiletools.trace.file_format import Event, failure_event
from tiletools.trace.filling import add_events
from tiletools.trace.kernel_tracing import TracePlan, trace_kernel
from tiletools.trace.run_files import source_event


def trace_findings(simulated: Run[Any], plan: TracePlan, limits: Limits | None) -> None:
    """Lower the very kernels that were simulated, since a dry run might not come to them. The root cause's is first."""
    findings = simulated.ending.simulation.findings if simulated.ending.simulation else ()
    kernels = {each.kernel.index: each.kernel for each in simulated.kernels}
    blamed = (each.kernel_index for each in findings if each.blame == "compiler")
    events: list[Event] = []
    for index in dict.fromkeys(each for each in blamed if each is not None and each in kernels):
        key, own = plan.key(index), [each for each in findings if each.kernel_index == index]
        if failure := run_in_worker(trace_kernel, plan, kernels[index], limits=limits).failure:
            events.append(failure_event(failure, key))
        paths = sorted({place.file for each in own for place in (each.position, each.other) if place})
        events += (source_event(e, read_source(e)[0], plan.files.source_root) for e in paths if Path(e).is_file())
        events += ({"event": "finding", **each.as_json(), "kernel": key} for each in own)
    add_events(plan.files, events)
