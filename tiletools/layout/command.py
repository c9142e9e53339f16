"""`tiletools layout`."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tiletools.core.console import terminal
from tiletools.core.console.arguments import request_from, script_parser
from tiletools.core.console.command import Result, run_command
from tiletools.core.console.notes import show_notes
from tiletools.core.errors import UsageError
from tiletools.core.files import check_output, free_path
from tiletools.layout.formats import parse_formats

if TYPE_CHECKING:
    from tiletools.layout.kernel_layouts import KernelLayouts

_DESCRIPTION = "Show the layouts that the compiler inferred, explain layout conflicts, and find bank conflicts."


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    parser = script_parser("layout", _DESCRIPTION)
    parser.add_argument("--buffer", metavar="NAME", help="only the fragment or shared buffer of this name")
    parser.add_argument("-o", "--output", metavar="DIR", type=Path, help="write a picture of each layout here")
    text = "with -o: png, svg, pdf or html, or several with commas (default: png)"
    parser.add_argument("--formats", metavar="LIST", type=_formats, help=text)
    text = "what a cell of a picture is (default: bank for shared buffers, else element)"
    parser.add_argument("--view", choices=("element", "output", "thread", "bank"), help=text)
    parser.add_argument("--no-fixes", action="store_true", help="do not recompile in search of a padding or swizzle")
    return run_command(parser, argv, _work)


def _formats(text: str) -> list[str]:
    try:
        return parse_formats(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _work(args: argparse.Namespace) -> Result:
    if args.output is None and args.formats:
        raise UsageError("--formats needs a folder for the pictures: add -o DIR")
    if args.output is not None:
        if args.output.exists() and not args.output.is_dir():
            raise UsageError(f"the output {args.output} is a file; name a folder")
        check_output(args.output / "conflict.png")
    request = request_from(args)

    from tiletools.layout.as_json import kernel_json
    from tiletools.layout.kernel_layouts import failure_of, gather_findings
    from tiletools.layout.text import show_findings

    with terminal.progress(f"running {args.script}") as tell:
        options = {"buffer": args.buffer, "fixes": not args.no_fixes}
        run, found = gather_findings(request, **options, tell=tell, on_output=terminal.echo)
        tell("drawing")
        paths = [] if args.output is None else _write_pictures(found, args, request.script.path)
    show_notes(run)
    failure = failure_of(run, found)

    def show() -> None:
        for findings in found:
            show_findings(findings, args.view, searched=not args.no_fixes)
            if findings.failure and findings.failure != failure:
                terminal.show_failure(findings.failure)
        if paths:
            terminal.say(
                f"wrote {paths[0] if len(paths) == 1 else f'{len(paths)} pictures to {args.output}'}", stderr=False
            )
        elif args.output is not None:
            terminal.warn("there is no layout to draw, so no picture was written")
        elif any(findings.conflict and findings.conflict.sides for findings in found):
            terminal.say("note: -o DIR writes a picture of the whole conflict", "dim")

    return Result({"kernels": list(map(kernel_json, found)), "pictures": list(map(str, paths))}, show, failure)


def _write_pictures(found: Sequence[KernelLayouts], args: argparse.Namespace, script: Path) -> list[Path]:
    from tiletools.layout.drawing import named_pictures

    paths = []
    for name, picture in named_pictures(found, args.view):
        for kind in ["png"] if args.formats is None else args.formats:
            check_output(path := free_path(args.output / f"{name}.{kind}"), script)
            paths.append(picture.save(path))
    return paths
