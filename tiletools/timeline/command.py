"""`tiletools timeline`."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tiletools.core.console import terminal
from tiletools.core.console.arguments import at_least, request_from, script_parser
from tiletools.core.console.command import Result, run_command
from tiletools.core.console.notes import show_notes
from tiletools.core.cuda.present import present_gpu
from tiletools.core.errors import ToolError
from tiletools.core.files import check_output
from tiletools.core.model.kernel import Kernel
from tiletools.core.model.position import shown_path
from tiletools.core.model.request import Launching, Mode, Run
from tiletools.timeline.collecting import DEFAULT_BUFFER_MIB, DEFAULT_MAX_SLICES, NO_GPU, TimelineSession, buffer_bytes
from tiletools.timeline.folder_setting import DEFAULT_FOLDER

if TYPE_CHECKING:
    from tiletools.timeline.output import Summary


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    parser = script_parser("timeline", "Run a script on the GPU, and record when each warp does each tile operation.")
    text = f"the folder for the traces, pictures and tables (default: {DEFAULT_FOLDER})"
    parser.add_argument("-o", "--output", metavar="FOLDER", default=DEFAULT_FOLDER, help=text)
    parser.add_argument("--marks-only", action="store_true", help="record only the script's own marks and ranges")
    text = "keep each variant of a kernel (sizes, autotuner configs), not only the one that ran last"
    parser.add_argument("--every", action="store_true", help=text)
    text = f"the most GPU memory to record one kernel in (default: {DEFAULT_BUFFER_MIB})"
    parser.add_argument("--buffer-mib", metavar="N", type=float, default=DEFAULT_BUFFER_MIB, help=text)
    text = f"beyond this many slices, a trace has those of only some SMs (default: {DEFAULT_MAX_SLICES})"
    parser.add_argument("--max-slices", metavar="N", type=at_least(1), default=DEFAULT_MAX_SLICES, help=text)
    return run_command(parser, argv, _work)


def _work(args: argparse.Namespace) -> Result:
    from tiletools.core.run import run_script
    from tiletools.timeline.script_run import Recorded, TimelineHooks

    limits = buffer_bytes(args.buffer_mib), args.max_slices
    session = TimelineSession(Path(args.output).absolute(), not args.marks_only, *limits)
    request = request_from(args, mode=Mode.REAL, launching=Launching(seeded=True), allow_writes=True)
    check_output(session.output_dir / "kernel.trace.json")
    if not present_gpu():
        raise ToolError(f"{NO_GPU}; `tiletools analyze` estimates a kernel's time without a GPU")
    recorder = TimelineHooks(session, args.every)
    with terminal.progress("running the script") as tell:
        run: Run[None] = run_script(
            request,
            setup=recorder.setup,
            finish=recorder.finish,
            on_event=lambda event: tell(f"compiling and running {event.name}") if isinstance(event, Kernel) else None,
            on_output=terminal.echo,
        )
    run.require_kernels()
    show_notes(run)
    recorded = run.ending.value or Recorded()
    if recorded.uses_iket:
        terminal.warn("IKET's marks are not recorded; import `from tiletools import timeline as iket` in its place")
    if recorded.lost:
        terminal.warn(f"nothing could be read back from the GPU: {recorded.lost}")
    if not (recorded.summaries or run.failure):
        raise ToolError(_why_nothing(recorded.not_launched, marks_only=args.marks_only, lost=bool(recorded.lost)))
    if recorded.not_launched:
        terminal.say(f"note: compiled, but never launched: {', '.join(recorded.not_launched)}", "dim")
    archs = ", ".join(dict.fromkeys(each.kernel.arch for each in run.kernels))
    gpu = present_gpu()
    document = {"gpu": gpu and gpu.name, "arch": archs, "kernels": [_as_json(each) for each in recorded.summaries]}
    return Result(document, lambda: _show(recorded.summaries, f"{document['gpu']}, {archs}"), run.failure)


def _why_nothing(not_launched: Sequence[str], *, marks_only: bool, lost: bool) -> str:
    if lost:
        return "a kernel faulted on the GPU, so there is no timeline; `tiletools check` looks for the fault"
    if not_launched:
        return f"{', '.join(not_launched)} was compiled but never launched; a timeline needs a script that calls it"
    if marks_only:
        return "no kernel has a mark or a range; without --marks-only each tile operation gets one"
    return "no kernel was compiled to CUDA for a launch, so there is nothing to record"


def _show(summaries: Sequence[Summary], machine: str) -> None:
    from tiletools.timeline.output import render

    for summary in summaries:
        terminal.console().print(render(summary))
        terminal.say(f"wrote {shown_path(summary.trace)} and {shown_path(summary.picture)}\n", stderr=False)
    if summaries:
        terminal.say(f"Recorded on {machine}. Open a trace at https://ui.perfetto.dev", "dim", stderr=False)


def _as_json(summary: Summary) -> dict[str, Any]:
    lines = [
        {
            "file": line.site.position and line.site.position.file,
            "line": line.site.position and line.site.position.line,
            "name": line.site.name,
            "kind": line.site.kind,
            "warps": line.role or None,
            "count": line.count,
            "seconds": line.seconds,
            "share": line.share,
        }
        for line in summary.lines
    ]
    shape = {"grid": summary.grid, "warps": summary.warps, "sms": summary.sms, "seconds": summary.seconds}
    files = {"trace": summary.trace, "picture": summary.picture}
    return {
        "name": summary.kernel,
        **shape,
        "lines": lines,
        "warnings": summary.warnings,
        "note": summary.note,
        **files,
    }
