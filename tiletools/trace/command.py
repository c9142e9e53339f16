"""`tiletools trace`."""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence

from tiletools.core.console.arguments import at_least, pass_config, script_parser
from tiletools.core.console.command import Result, run_command
from tiletools.core.errors import UsageError
from tiletools.core.model.ipynb import with_plain_line
from tiletools.trace import settings


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    return run_command(_parser(), argv, _work)


def _parser() -> argparse.ArgumentParser:
    description = (
        "Record what each compiler pass does to a script's kernels, with no GPU, and write one page to explore it. "
        "A PASS is a name, NAME#2 for its second run, or an index. In place of a script, it takes a saved trace "
        "(trace.jsonl, its folder or its page), and a second one to compare with."
    )
    parser = script_parser("trace", description, output_ending=".html")
    parser.set_defaults(needs_script=False, takes_as_it_is=_names_a_trace)

    add = parser.add_argument_group("questions").add_argument
    add("--pass", dest="passes", metavar="PASS", action="append", default=[], help="show this pass's diff")
    add("--line", metavar="[FILE:]LINE", help="show what each pass did to this line, and its CUDA")
    add("--blame", metavar="TEXT", help="which pass brought this text in, which removed it, and from which line")
    text = (
        "show the first real difference between two sides, or between the input and one side: "
        "an arch, KEY=VALUE of a pass config, skip=PASS (commas join them), or a saved trace"
    )
    add("--compare", metavar="SIDE", nargs="+", action="extend", default=[], help=text)

    add = parser.add_argument_group("changing the compilation; a saved trace is then replayed").add_argument
    add("--skip", metavar="PASS", action="append", default=[], help="leave this pass out")
    add("--stop-after", metavar="PASS", help="run no pass after this one, and print the IR")
    add("--pass-config", metavar="KEY=VALUE", type=pass_config, action="append", default=[], help="set a pass config")
    add("--nvcc", action="store_true", help="compile the CUDA too")
    add("--replay", action="store_true", help="compile a saved trace's kernels again, unchanged")

    add = parser.add_argument_group("output").add_argument
    text = (
        "html: a summary and the page; terminal: a summary and all diffs; both (default: TL_LOWER_TRACE's, else html)"
    )
    add("--mode", choices=settings.MODES, default=settings.lower_trace_mode() or "html", help=text)
    add("--diff", action="store_true", help="print all diffs")
    add("--all", action="store_true", help="also list the passes that changed nothing")
    add("--context", metavar="N", type=at_least(0), default=3, help="unchanged lines around a change (default: 3)")
    add("-o", "--output", metavar="FILE", help="write the page here too")
    add("--trace-dir", metavar="DIR", help="keep traces here (default: TL_LOWER_TRACE_DIR, else tmp/lower_trace_dir)")
    add(
        "--codegen-output",
        metavar="FILE",
        help="the copy of the CUDA to edit (default: codegen_device.cpp by the page)",
    )
    add("--dump", metavar="DIR", help="write each changed state there as a .tir file, and the CUDA")
    return parser


def _names_a_trace(args: argparse.Namespace) -> bool:
    from tiletools.trace.file_format import find_record

    return any(each.endswith((".html", ".jsonl")) or find_record(each) for each in (args.script, *args.scripts))


def _work(args: argparse.Namespace) -> Result:
    if not args.script and len(args.compare) > 1 and ".py" in args.compare[-1] and "=" not in args.compare[-1]:
        args.script = args.compare.pop()  # it stood after the sides
    args.compare += args.scripts
    if args.line and args.script:
        args.line = with_plain_line(args.line, os.path.abspath(args.script))
    narrowed = bool(args.passes or args.line)
    if bool(args.compare) + (args.blame is not None) + narrowed > 1:
        raise UsageError("ask one question at a time: --compare, --blame, or --pass and --line")
    from tiletools.trace.queries import answer

    return answer(args)
