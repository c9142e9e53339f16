"""`tiletools analyze`."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from tiletools.core.console import terminal
from tiletools.core.console.arguments import add_watch, request_from, script_parser
from tiletools.core.console.command import Result, run_command
from tiletools.core.console.notes import show_notes
from tiletools.core.errors import UsageError
from tiletools.core.files import check_output, write_output
from tiletools.core.model.arch import Gpu, find_arch
from tiletools.core.model.peaks import PEAKS, find_peaks, peaks_named

_PLOT_FORMATS = ("png", "svg", "pdf")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    parser = script_parser("analyze", "Count each kernel's flops and bytes by line, and bound its time. Needs no GPU.")
    text = f"{', '.join(peaks.name for peaks in PEAKS)}; it sets the arch too (default: the arch's usual GPU)"
    parser.add_argument("--gpu", help=text)
    text = "a dynamic size or an integer scalar, in place of the launch's: tokens=4096"
    parser.add_argument("--size", metavar="NAME=N", type=_size, action="append", default=[], help=text)
    text = "run nvcc, so that occupancy counts registers too (a few seconds a kernel)"
    parser.add_argument("--registers", action="store_true", help=text)
    parser.add_argument("--roofline", metavar="FILE", help="write a roofline plot: .png, .svg or .pdf")
    add_watch(parser)
    parser.add_argument("--graph", metavar="FILE", help="write the dataflow graph: .svg, .png, .pdf or .dot")
    return run_command(parser, argv, _work)


def _size(text: str) -> tuple[str, int]:
    name, _, value = text.partition("=")
    if not (name and value.isascii() and value.isdigit()):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=N with a whole number, as in tokens=4096")
    return name, int(value)


def _work(args: argparse.Namespace) -> Result:
    peaks = peaks_named(args.arch or "") if args.gpu is None else find_peaks(args.gpu)
    arch = find_arch(args.arch) if args.arch is not None else peaks and peaks.arch
    if peaks and arch and not Gpu(peaks.model, peaks.arch.capability).runs(arch):
        raise UsageError(f"the {peaks.model} cannot run code for {arch}; leave out --arch or --gpu")
    request = request_from(args, arch=arch)

    from tiletools.analyze import graph_drawing, render
    from tiletools.analyze.script_analysis import AnalysisOptions, analyse_script
    from tiletools.core.cuda.installation import find_program

    for path, formats in ((args.graph, graph_drawing.FORMATS), (args.roofline, _PLOT_FORMATS)):
        if path is not None:
            check_output(path, request.script.path)
            graph_drawing.format_of(path, formats)
    if args.graph is not None and args.graph == args.roofline:
        raise UsageError("--graph and --roofline name the same file")
    if args.registers:
        find_program("nvcc")
    with terminal.progress("running the script") as tell:
        analysed = analyse_script(
            request, AnalysisOptions(peaks, dict(args.size), args.registers, bool(args.graph)), tell
        )
    show_notes(analysed.run)
    analyses, files = analysed.analyses, {}
    if args.graph and analyses:
        graphs = {(each.kernel.name, each.kernel.position): each.graph for each in reversed(analyses)}
        files["graph"] = graph_drawing.save_graphs(list(graphs.values())[::-1], args.graph)
    if args.roofline and analyses:
        from tiletools.analyze.roofline import roofline

        plot = roofline(analyses, graph_drawing.format_of(args.roofline, _PLOT_FORMATS))
        files["roofline"] = write_output(args.roofline, plot, named=True)

    def show() -> None:
        render.show(analyses)
        for path in files.values():
            terminal.say(f"wrote {path}", stderr=False)

    nothing = not (files or any(each.counted for each in analyses))
    document = {"kernels": [render.as_json(each) for each in analyses], **files}
    return Result(document, show, analysed.failure, status=1 if nothing else None)
