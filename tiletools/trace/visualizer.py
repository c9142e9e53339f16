"""`python -m tiletools.trace.visualizer`: a kernel's structure tree after each pass, with TileLang's flags."""

from __future__ import annotations

import argparse
import ast
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tiletools.core.console import terminal
from tiletools.core.console.arguments import request_from, script_parser
from tiletools.core.console.command import Result, run_command
from tiletools.core.console.notes import show_notes
from tiletools.core.errors import UsageError
from tiletools.core.files import check_output, writable_folder, write_output
from tiletools.core.model.failure import Failed
from tiletools.core.model.position import shown_path
from tiletools.core.model.request import Request, Run
from tiletools.core.model.script import load_script
from tiletools.trace.tree_capture import capture_trees
from tiletools.trace.tree_output import emit_html, emit_txt
from tiletools.trace.tree_request import narrowed
from tiletools.trace.tree_stages import TreeStage, stages_of

__all__ = ["build_pass_data", "emit_html", "emit_txt", "main"]


def build_pass_data(
    path: str | os.PathLike[str],
    factory: str | None = None,
    target: Any = "auto",
    kwargs: Mapping[str, Any] | None = None,
    source: str | None = None,
) -> tuple[str, list[TreeStage]]:
    """The kernel's name and its stages, from a dry run of the file. `source` is the text to show as the first stage.

    A kernel that does not compile raises `Failed`, which has the pass and the line.
    """
    run, steps = capture_trees(narrowed(Request(load_script(path)), factory, target, kwargs or {}), lambda _: None)
    if failure := (run.kernels[0].failure if run.kernels else run.failure):
        raise Failed(failure)
    if source is not None:
        run = replace(run, request=replace(run.request, script=replace(run.request.script, text=source)))
    return _name(run), stages_of(run, steps)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    description = "Write a page with a kernel's structure tree after each compiler pass. No GPU is needed."
    parser = script_parser("trace.visualizer", description, configs=1)
    parser.prog = "python -m tiletools.trace.visualizer"
    add = parser.add_argument
    add(
        "--factory", metavar="NAME", help="the function that makes the kernel (with --set: the first @tilelang.jit one)"
    )
    add("--set", metavar="K=V", type=_setting, action="append", default=[], help="an argument for that function")
    add("--target", default="auto", help="auto, cuda, 'cuda -arch=sm_90a' or JSON (default: auto)")
    add("-o", "--out", metavar="FILE", help="the page, with a .txt beside it (default: SCRIPT_passes.html)")
    return run_command(parser, argv, _work)


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not (equals and name.isidentifier()):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE, as in block_M=128")
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name, value


def _work(args: argparse.Namespace) -> Result:
    request = narrowed(request_from(args), args.factory, args.target, dict(args.set))
    script = request.script.path
    wanted = Path(args.out or writable_folder(script.parent, Path.cwd()) / f"{script.stem}_passes.html")
    check_output(wanted, script)
    if wanted.suffix == ".txt":
        raise UsageError("--out names the page; the text goes beside it, as a .txt")
    with terminal.progress("loading TileLang") as tell:
        run, steps = capture_trees(request, tell)
    show_notes(run)
    if not steps:
        return Result({}, failure=run.failure)
    first, name, stages = run.kernels[0], _name(run), stages_of(run, steps)
    if others := [each.kernel.name for each in run.kernels[1:]]:
        terminal.say(f"note: this is the script's first kernel; --kernel picks one of {', '.join(others)}", "dim")
    page = write_output(wanted, emit_html(name, stages, first.failure), named=bool(args.out))
    text = write_output(page.with_suffix(".txt"), emit_txt(name, stages))
    passes = [{"name": step.name, "flag": stage["flag"]} for step, stage in zip(steps, stages[2:], strict=True)]
    changed = sum(each["flag"] == "changed" for each in passes)
    said = f"{name} for {first.kernel.arch}: {changed} of {len(passes)} passes changed the tree"
    said += f"\nwrote {shown_path(page)} and {shown_path(text)}"
    kernels = [{"name": name, "arch": first.kernel.arch, "passes": passes}]
    document = {"report": os.path.abspath(page), "text": os.path.abspath(text), "kernels": kernels}
    return Result(document, lambda: terminal.say(said, stderr=False), first.failure or run.failure)


def _name(run: Run[object]) -> str:
    kernel = run.kernels[0].kernel
    return kernel.call.function if kernel.call else kernel.name


if __name__ == "__main__":
    sys.exit(main())
