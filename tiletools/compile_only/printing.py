"""The command as a person uses it: code on stdout or in files, and all else on stderr."""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence
from typing import Any

from tiletools.compile_only import output_file
from tiletools.compile_only.annotated import Style, has_headings, listing
from tiletools.compile_only.compiled import Compilation, Compiled, Emit, compile_script
from tiletools.compile_only.summary import as_json, readable, summary
from tiletools.compile_only.target_flag import choose_target
from tiletools.core.console import terminal
from tiletools.core.console.arguments import request_from
from tiletools.core.console.command import Result
from tiletools.core.console.notes import show_notes
from tiletools.core.errors import ToolError, UsageError
from tiletools.core.files import check_output, free_path, write_output
from tiletools.core.model.position import shown_path

_LEXERS = {"tir": "python", "cuda": "cuda", "ptx": "ptx", "sass": "cpp"}


def compile_and_print(args: argparse.Namespace) -> Result:
    """Do what the parsed arguments ask for."""
    try:
        return _compile(args)
    except UsageError as error:
        if args.output_file is None:
            raise
        raise ToolError(str(error)) from None  # callers of TileLang's tool know only the statuses 0 and 1


def _compile(args: argparse.Namespace) -> Result:
    flag, path = ("-o", args.output) if args.output_file is None else ("--output_file", args.output_file)
    path = None if path in output_file.STDOUT else path
    emit = _emit(args, path)
    if path is not None and output_file.is_folder(path):
        check_output(os.path.join(path, "kernel"))
    elif path is not None:
        output_file.refuse_input(path, flag, args.script, args.script.partition("::")[0])
        (output_file.remove_stale if args.output_file is None else output_file.clear_output_file)(path)
    arch, target = choose_target(args.targets)
    request = request_from(args, arch=arch)
    with terminal.progress(f"running {shown_path(request.script.path)}") as tell:
        done = compile_script(request, emit, target, tell)
    show_notes(done.run)
    _warn(done)
    style: Any = args.lines or ("comments" if path is None and terminal.is_fancy() else "directives")
    written = []
    if path is not None:
        output_file.refuse_input(path, flag, *done.run.ending.modules.values())
        written = _write(done, emit, style, path)

    def show() -> None:
        on_stdout = path is None and emit != "list"
        if on_stdout and done.kernels:
            terminal.show_code(listing(done.kernels, emit, style), _LEXERS[emit])
        if not (on_stdout and has_headings(done.kernels, emit, style)):
            for each in done.kernels:
                terminal.say("\n".join(summary(each)), stderr=on_stdout)
        for failure in done.errors:
            terminal.show_failure(readable(failure))

    fields = {"kernels": [as_json(each, emit) for each in done.kernels], "outputs": written}
    return Result(fields, show, next(iter(done.errors), None), shows_failure=True)


def _emit(args: argparse.Namespace, path: str | None) -> Emit:
    if args.opt_pipeline_file:
        raise UsageError("--opt_pipeline_file needs --compiler-explorer; `tiletools trace` shows the passes here")
    if args.list and (path is not None or args.emit):
        raise UsageError("--list compiles nothing, so it takes neither --emit nor -o")
    if args.emit == "cubin" and path is None and not args.json:
        raise UsageError("a cubin is not text: name a file for it with -o, or use --emit sass")
    by_suffix = (kind for kind, suffix in output_file.SUFFIXES.items() if path and path.endswith(suffix))
    emit: Any = "list" if args.list else args.emit or next(by_suffix, "cuda")
    return emit


def _warn(done: Compilation) -> None:
    for position, text in done.warnings:
        terminal.say(f"{f'{position}: ' if position else ''}warning: {text}", "yellow")
    for position, text in dict.fromkeys((each.position, readable(each).summary[:300]) for each in done.tolerated):
        terminal.say(f"{f'{position}: ' if position else ''}warning: a kernel failed and is left out: {text}", "yellow")


def _write(done: Compilation, emit: Emit, style: Style, path: str) -> list[str]:
    """Write the files, unless something failed, and return their paths."""
    files: dict[str, Sequence[Compiled]] = {path: done.kernels}
    if output_file.is_folder(path):
        names = output_file.file_names([each.kernel.name for each in done.run.kernels], emit)
        paths = [str(free_path(os.path.join(path, name))) for name in names]
        for each in paths:
            output_file.remove_stale(each)
        files = {paths[compiled.kernel.index]: [compiled] for compiled in done.kernels}
    if done.errors:
        return []
    for file, kernels in files.items():
        if emit == "cubin" and len(kernels) > 1:
            choices = ", ".join(each.kernel.name for each in kernels)
            raise ToolError(f"a cubin holds one kernel; pick one of {choices} with --kernel, or use -o FOLDER/")
        write_output(file, kernels[0].cubin if emit == "cubin" else listing(kernels, emit, style), named=True)
    return [os.path.abspath(file) for file in files]
