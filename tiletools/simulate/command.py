"""`tiletools simulate`."""

from __future__ import annotations

import argparse
import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from tiletools.core.console import terminal
from tiletools.core.console.arguments import add_watch, at_least, request_from, script_parser
from tiletools.core.console.command import Result, run_command
from tiletools.core.errors import ToolError, UsageError
from tiletools.core.files import check_output, writable_folder, write_output
from tiletools.core.model.finding import DEFAULT_BUDGET, LEVELS, Simulating
from tiletools.core.model.position import shown_path
from tiletools.core.model.request import Mode, Run

_PLOT_FORMATS = ("png", "svg", "pdf")
_STATUS = {"clean": 0, "faulty": 1, "incomplete": 3}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    text = "Run a script with its kernels on the CPU, and find their mistakes. Needs no GPU."
    parser = script_parser("simulate", text, configs=1)
    text = "source: the kernel as it was written; ptx: as the arch gets it; both: the one against the other (default)"
    parser.add_argument("--level", choices=LEVELS, default="both", help=text)
    add_watch(parser)
    add_budget(parser)
    text = "cores for a launch's blocks at the ptx level; the result is the same (default: all)"
    parser.add_argument("-j", "--jobs", metavar="N", type=at_least(1), help=text)
    parser.add_argument("--plot", metavar="FILE", help="draw a failed comparison over the tiles: .png, .svg or .pdf")
    text = "print the buffers of a kernel's line after it has run, or one buffer; FILE:LINE for another file"
    parser.add_argument("--show", metavar="LINE[:BUFFER]", action="append", default=[], help=text)
    text = "open pdb after a kernel's line has run, with the buffers as arrays"
    parser.add_argument("--break", metavar="LINE", dest="breaks", action="append", default=[], help=text)
    text = "the block for --show and --break (default: 0)"
    parser.add_argument("--block", metavar="X[,Y[,Z]]", type=_block, default=(0, 0, 0), help=text)
    return run_command(parser, argv, _work)


def add_budget(parser: argparse.ArgumentParser) -> None:
    """Add `--budget`."""
    text = f"billions of steps for a simulated launch, about a second each; 0 for all (default: {DEFAULT_BUDGET:g})"
    parser.add_argument("--budget", metavar="N", type=at_least(0, float), default=DEFAULT_BUDGET, help=text)


def _block(text: str) -> tuple[int, ...]:
    parts = text.strip("() ").replace(" ", "").split(",")
    if len(parts) > 3 or not all(each.isascii() and each.isdigit() for each in parts):
        raise argparse.ArgumentTypeError(f"{text!r} is not a block's index, as in 3 or 3,1")
    return (*map(int, parts), 0, 0)[:3]


def _work(args: argparse.Namespace) -> Result:
    from dataclasses import replace

    from tiletools.core.workers.runner import available_cores
    from tiletools.simulate import render
    from tiletools.simulate.script_simulation import simulate_script
    from tiletools.simulate.watchpoints import parse_watchpoint

    request = request_from(args, mode=Mode.SIMULATED)
    plot_format = args.plot is not None and os.path.splitext(args.plot)[1][1:].lower()
    if args.plot is not None:
        check_output(args.plot, request.script.path)
        if plot_format not in _PLOT_FORMATS:
            raise UsageError(f"--plot takes a file that ends in .png, .svg or .pdf, not {args.plot!r}")
    asked = [*((each, False) for each in args.show), *((each, True) for each in args.breaks)]
    watchpoints = tuple(parse_watchpoint(text, request.script.path, pauses=pauses) for text, pauses in asked)
    jobs = args.jobs or available_cores()
    request = replace(request, simulating=Simulating(args.budget or None, watchpoints, args.block, args.level, jobs))
    quiet = contextlib.nullcontext(lambda text: None)
    with quiet if args.breaks else terminal.progress("running the script") as tell:
        simulated = simulate_script(request, tell)
    simulation, files = simulated.simulation, {}
    render.show_notes(simulated.run, simulation, args.block)
    if plot_format and simulation.error_map:
        from tiletools.simulate.error_picture import draw

        files["plot"] = write_output(args.plot, draw(simulation.error_map, plot_format), named=True)
    elif plot_format:
        terminal.say(f"note: no comparison of two tensors has failed, so {args.plot} is not written", "dim")
    culprit = next((each.pass_name for each in simulation.findings if each.pass_name), None)
    page = _write_trace(simulated.run, culprit) if culprit else None

    def show() -> None:
        render.show(simulation, simulated.own_failure, simulated.verdict)
        for path in files.values():
            terminal.say(f"wrote {path}", stderr=False)
        if page:
            terminal.say(f"wrote {shown_path(page)}: the trace, open at {culprit}", stderr=False)

    document = {**render.as_json(simulation), "verdict": simulated.verdict, "arch": simulated.run.ending.arch, **files}
    document |= {"trace": page} if page else {}
    return Result(document, show, simulated.failure, _STATUS[simulated.verdict], shows_failure=not args.json)


def _write_trace(run: Run[None], culprit: str) -> Path | None:
    """The page for findings that name a pass. The verdict does not depend on it."""
    from tiletools.core.console.privacy import Privacy
    from tiletools.trace import shareable_page

    script = run.request.script
    try:
        with terminal.progress("tracing the passes"):
            privacy = Privacy(script, run.ending.modules.values())
            _, page = shareable_page(run.request, privacy, whole_source=True, at_pass=culprit, simulated=run)
        return write_output(writable_folder(Path.cwd(), script.path.parent) / f"{script.path.stem}-trace.html", page)
    except ToolError as error:
        terminal.warn(f"the trace is left out: {error}")
        return None
