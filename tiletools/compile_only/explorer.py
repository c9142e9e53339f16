"""The command as Compiler Explorer's `triton` and `tilelang` compiler types call it."""

from __future__ import annotations

import argparse
import contextlib
import os
import re
import sys
from collections.abc import Iterable, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from tiletools.compile_only import output_file
from tiletools.compile_only.annotated import listing
from tiletools.compile_only.compiled import Compiled, Emit, compile_script
from tiletools.compile_only.pass_dump import dump_passes, viewer_text
from tiletools.compile_only.summary import as_json, readable, summary
from tiletools.compile_only.target_flag import choose_target
from tiletools.core.console import terminal
from tiletools.core.console.arguments import request_from
from tiletools.core.console.command import Result, run_command
from tiletools.core.console.notes import notes_of
from tiletools.core.cuda.installation import MissingTool, find_program
from tiletools.core.errors import ToolError, UsageError
from tiletools.core.files import write_whole
from tiletools.core.model.failure import Failed, Failure
from tiletools.core.model.position import Position

_PIPELINE = "--opt_pipeline_file"
_PANES = {"cuda": "kernel.cu.source", "sass": "kernel.sass.source"}  # only this suffix keeps lines and their links
_NOTES = 12
_PROPERTIES = {"triton": "python.local.properties", "tilelang": "tilelang.local.properties"}


def main(parser: argparse.ArgumentParser, words: list[str], *, device_view: bool = True) -> int:
    """Serve one call. The site puts the script, and the pass viewer's flag, after the user's `--` too.

    A call that goes well prints nothing, since the site marks any output as a warning.
    """
    parser.set_defaults(configs=1, compiler_explorer=True)  # the site allows 20 s, and no process to stay
    viewer = []
    if _PIPELINE in words[:-1]:
        at = words.index(_PIPELINE)
        viewer, words = words[at : at + 2], words[:at] + words[at + 2 :]
        if not os.path.lexists(viewer[1]):  # the viewer needs the file even after an error in the user's options
            with contextlib.suppress(ToolError):  # it is reported when there is something to write
                write_whole(viewer[1], "")
    if "--" in words[:-1] and words[-1].endswith(".py"):
        words = [words[-1], *words[:-1]]
    return run_command(parser, [*viewer, *words], lambda args: _Invocation(args, device_view).serve())


def properties(compiler_type: str) -> str:
    """The configuration file, with the paths of this Python and its nvdisasm."""
    text = resources.files(__package__).joinpath(_PROPERTIES[compiler_type]).read_text()
    paths = {"exe": sys.executable, "extraPath": str(find_program("nvdisasm").parent)}
    return re.sub(r"\.(exe|extraPath)=.*", lambda found: f".{found[1]}={paths[found[1]]}", text).rstrip()


class _Invocation:
    def __init__(self, args: argparse.Namespace, device_view: bool) -> None:
        self.args, self.device_view = args, device_view
        self.input: str = args.script

    def serve(self) -> Result:
        fields: dict[str, Any] = {}
        try:
            errors = self.write_passes() if self.args.opt_pipeline_file else self.write_panes(fields)
        except Failed as failed:
            errors = [failed.failure]
        except ToolError as error:
            self.say(None, "error", str(error))
            return Result({"error": str(error)}, status=1)
        for failure in errors:
            self.say_failure(failure, "error")
        return Result(fields, failure=next(iter(errors), None), shows_failure=True)

    def write_passes(self) -> Sequence[Failure]:
        path = self.args.opt_pipeline_file
        output_file.refuse_input(path, _PIPELINE, self.input)
        write_whole(path, "")
        arch, target = choose_target(self.args.targets)
        run, dumps = dump_passes(request_from(self.args, arch=arch, locate=False), target)
        write_whole(path, viewer_text(run, dumps))
        run.require_kernels()
        return [run.failure] if run.failure else []

    def write_panes(self, fields: dict[str, Any]) -> Sequence[Failure]:
        args = self.args
        if not args.output_file or args.output or args.list or args.emit == "cubin":
            raise UsageError("--compiler-explorer needs --output_file, and takes neither -o, --list nor --emit cubin")
        panes = {kind: Path(args.output_file).with_name(name) for kind, name in _PANES.items() if self.device_view}
        for path in (args.output_file, *panes.values()):
            output_file.refuse_input(str(path), "--output_file", self.input)
            output_file.clear_output_file(path)
        arch, target = choose_target(args.targets)
        on_gpu = target is None or (not isinstance(target, str) and target["kind"] == "cuda")
        shown: Any = args.emit or ("ptx" if on_gpu else "cuda")
        done = compile_script(request_from(args, arch=arch), self.goal(shown), target, lambda _: None)
        for level, position, text in notes_of(done.run):
            self.say(position, level, text)
        for position, text in done.warnings:
            self.say(position, "warning", text)
        for failure in done.tolerated:
            self.say_failure(failure, "warning")
        fields["kernels"] = [as_json(each, shown) for each in done.kernels]
        if not done.errors:
            for kind in panes.keys() & done.kernels[0].texts.keys():
                write_whole(panes[kind], "".join(self.pane(done.kernels, kind)))
            write_whole(args.output_file, listing(done.kernels, shown, args.lines or "locations", self.name))
        return done.errors

    def goal(self, shown: Emit) -> Emit:
        """How far to compile: beside PTX in the main pane, the device view shows SASS if it can."""
        if shown != "ptx":
            return shown
        find_program("nvcc")
        try:
            find_program("nvdisasm")
        except MissingTool as error:
            self.say(None, "warning", f"there is no SASS: {error}")
            return "cubin"
        return "sass"

    def name(self, file: str) -> str | None:
        """The site takes every location for a line of its input, so those of other files are left out."""
        return self.input if os.path.realpath(file) == os.path.realpath(self.input) else None

    def pane(self, kernels: Sequence[Compiled], kind: str) -> Iterable[str]:
        for each in kernels:
            headings = summary(each) if len(kernels) > 1 or kind == "sass" else []
            heading = [(f"// {' '.join(line.split())}", None) for line in headings]
            for line, position in (*heading, *each.texts[kind].lines()):
                number = position.line if position and self.name(position.file) else 0
                yield f'{line} loc("{os.path.basename(self.input)}":{number}:0)\n'

    def say(self, position: Position | None, level: str, text: str) -> None:
        """Print a diagnostic. Each further line is a note, or the site might read a place into it."""
        place = f"{self.name(position.file) or position.file}:{position.line}" if position else f"{self.input}:1"
        first, *rest = (line for line in text.split("\n") if line.strip())
        terminal.say(f"{place}: {level}: {first}")
        for line in rest:
            terminal.say(f"{place}: note: {line}")

    def say_failure(self, failure: Failure, level: str) -> None:
        failure = readable(failure)
        rest = failure.message.strip().split("\n")[1:]
        lines = [failure.summary or failure.type, *rest[:_NOTES], f"in {terminal.place_of(failure)}"]
        self.say(failure.position, level, "\n".join(line[:1000] for line in lines))
