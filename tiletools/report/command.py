"""`tiletools report`."""

from __future__ import annotations

import argparse
import contextlib
import itertools
from collections.abc import Sequence
from pathlib import Path

from tiletools.check import add_lowering_limit
from tiletools.core.console import terminal
from tiletools.core.console.arguments import at_least, request_from, script_parser
from tiletools.core.console.command import Result, run_command
from tiletools.core.console.notes import show_notes
from tiletools.core.errors import UsageError
from tiletools.core.files import check_output, writable_folder
from tiletools.core.model.finding import Simulating
from tiletools.core.model.position import shown_path
from tiletools.report.parts import PARTS, REPRODUCER
from tiletools.simulate import add_budget


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    parser = script_parser(
        "report", "Say whose fault a failure is, where and on which GPUs it happens, and what to change."
    )
    parser.add_argument("-o", "--output", metavar="FOLDER", type=Path, help="default: a new folder, NAME-report")
    parser.add_argument("--err-msg", metavar="TEXT", help="of several failures, take the one with this text")
    text = "candidates at a time (default: the number of cores)"
    parser.add_argument("-j", "--jobs", metavar="N", type=at_least(1), help=text)
    add_lowering_limit(parser, "--timeout")
    add_budget(parser)
    parser.add_argument("--no-run", action="store_true", help="only compile: use neither a GPU nor the simulator")
    text = "also find the release of TileLang that broke or mends it, as `bisect` does; this downloads some"
    parser.add_argument("--releases", action="store_true", help=text)
    return run_command(parser, argv, _work)


def _work(args: argparse.Namespace) -> Result:
    request = request_from(args, simulating=Simulating(args.budget or None))
    from tiletools.check import show_output, warnings_of
    from tiletools.core.workers.runner import available_cores, job_threads
    from tiletools.report.inquest import Inquest

    path = request.script.path
    if args.output and args.output.is_file():
        raise UsageError(f"the output {args.output} is a file; name a folder")
    for name in PARTS if args.output else ():
        check_output(args.output / name, path)
    folder = args.output or _new_folder(writable_folder(Path.cwd(), path.parent), f"{path.stem}-report")
    try:
        with terminal.progress(f"running {shown_path(path)}") as update, job_threads(1) as pool:
            inquest = Inquest(request, args.lower_timeout, update, launch=not args.no_run)
            dry = pool.submit(inquest.own)  # the script runs while the rest is imported
            from tiletools.autodd import Options
            from tiletools.report.folder import Folder
            from tiletools.report.investigation import Investigation
            from tiletools.report.verdict import whose_fault
            from tiletools.report.verdict_printer import VerdictPrinter

            options = Options(err_msg=args.err_msg, jobs=args.jobs or available_cores(), timeout=args.lower_timeout)
            printer = VerdictPrinter(stderr=args.json)
            investigation = Investigation(inquest, Folder(folder), options, printer.announce, releases=args.releases)
            findings = investigation.run(dry.result())
    finally:
        if not args.output:
            with contextlib.suppress(OSError):  # unless something was written
                folder.rmdir()
    if not findings.failure:
        show_output(findings.own)
    show_notes(findings.run)
    need = findings.own.need or findings.run.moved_for
    facts = {
        "folder": folder if findings.files else None,
        "reproducer": folder / findings.files[REPRODUCER] if REPRODUCER in findings.files else None,
        "files": list(findings.files.values()),
        "archs": {name: each.status for name, each in findings.archs.items()},
        "ran": [name for name, each in findings.archs.items() if each.ran],
        "simulated": [name for name, each in findings.archs.items() if each.simulated],
        "blame": findings.blame,
        "explanation": findings.failure and whose_fault(findings.failure),
        "fixes": [each.as_json() for each in findings.fixes or ()],
        "moved": [vars(each) for each in findings.moved],
        "history": findings.history and findings.history.as_json(),
        "seen_on": findings.own.seen_on,
        "disagreements": {each.arch.name: each.disagreement for each in findings.columns if each.disagreement},
        "needs": need and need.as_json(),
        "warnings": [{**each.as_json(), "archs": where} for each, where in warnings_of(findings.columns).items()],
        "workarounds": [each.pass_configs for each in findings.workarounds or () if not each.skipped_pass],
        "passes_at_fault": [each.skipped_pass for each in findings.workarounds or () if each.skipped_pass],
        "left_out": findings.gaps,
    }
    is_done = not findings.failure or findings.files or findings.failure.blame == "author"
    status = 130 if findings.interrupted else int(not is_done)
    return Result(facts, lambda: printer.finish(findings, folder), findings.failure, status, shows_failure=True)


def _new_folder(parent: Path, name: str) -> Path:
    """A folder that this run has made, so that it takes the place of no earlier report."""
    for number in itertools.count(1):
        with contextlib.suppress(FileExistsError):
            (folder := parent / (name if number == 1 else f"{name}-{number}")).mkdir()
            break
    return Path(shown_path(folder))
