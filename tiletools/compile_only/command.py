"""`tiletools compile-only`: the flags, and the choice between a person and Compiler Explorer."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

from tiletools.core.console.arguments import add_watch, script_parser
from tiletools.core.console.command import Result, run_command


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    parser = _parser()
    if "--compiler-explorer" in words[: words.index("--") if "--" in words else None]:
        from tiletools.compile_only import explorer

        return explorer.main(parser, words)
    return run_command(parser, words, _work)


def cli_main(argv: Sequence[str] | None = None) -> int:
    """What the wrapper of Compiler Explorer's `tilelang` type calls. It writes one file, by default of C."""
    from tiletools.compile_only import explorer
    from tiletools.compile_only.target_flag import DEFAULT_TARGET

    words = [os.fspath(word) for word in (sys.argv[1:] if argv is None else argv)]
    own = words[: words.index("--") if "--" in words else None]
    chosen = any(word.partition("=")[0] in ("--target", "--arch") for word in own)
    parser = _parser()
    parser.set_defaults(emit="cuda", lines="directives")
    return explorer.main(parser, words if chosen else ["--target", DEFAULT_TARGET, *words], device_view=False)


def _work(args: argparse.Namespace) -> Result:
    from tiletools.compile_only.printing import compile_and_print

    return compile_and_print(args)


def _parser() -> argparse.ArgumentParser:
    description = "Print the CUDA, PTX or SASS of every kernel that a script compiles. No GPU is needed."
    parser = script_parser("compile-only", description, arch=False, output_ending="/")
    add_watch(parser)
    add = parser.add_argument_group("what to make").add_argument
    targets: dict[str, Any] = {"dest": "targets", "action": "append", "default": []}
    text = "sm_80, sm_90a, hopper, b200, ... (default: the script's own, else this GPU's, else sm_80)"
    add("--arch", metavar="ARCH", type=lambda value: ("--arch", value), help=text, **targets)
    text = "a target as TileLang writes it: c, cuda, 'cuda -arch=sm_90a' or JSON"
    add("--target", metavar="TARGET", type=lambda value: ("--target", value), help=text, **targets)
    text = "sass and cubin also give registers and spills (default: by the suffix of -o, else cuda)"
    add("--emit", choices=("tir", "cuda", "ptx", "sass", "cubin"), type=str.lower, help=text)
    add("--list", action="store_true", help="name the kernels, and compile none")
    text = "how your lines are named: comments that quote them (default on a terminal), or #line and .loc directives"
    add("--lines", choices=("comments", "directives", "none"), help=text)
    add("-o", "--output", metavar="FILE", help="write there, not to stdout; FOLDER/ gets a file for each kernel")
    add("--output_file", metavar="FILE", help="TileLang's spelling of -o")
    add = parser.add_argument_group("Compiler Explorer").add_argument
    add("--compiler-explorer", action="store_true", help="write the files and diagnostics that it reads")
    add("--opt_pipeline_file", metavar="FILE", help="write the IR before and after each pass, and nothing else")
    text = "print its configuration for this Python and this compiler type (default: triton), and exit"
    add("--properties", action=_Print, make=_properties, nargs="?", choices=("triton", "tilelang"), help=text)
    text = "print the versions of tiletools and TileLang, and exit"
    add("--version", action=_Print, make=lambda _: _version(), nargs=0, help=text)
    return parser


class _Print(argparse.Action):
    """Like argparse's `version`, but the text is made only when it is asked for, and is not wrapped."""

    def __init__(self, option_strings: Sequence[str], dest: str, make: Callable[[Any], str], **options: Any) -> None:
        super().__init__(option_strings, dest, **options)
        self._make = make

    def __call__(self, parser: argparse.ArgumentParser, namespace: object, value: Any, flag: object = None) -> None:
        print(self._make(value))
        parser.exit()


def _properties(compiler_type: str | None) -> str:
    from tiletools.compile_only.explorer import properties

    return properties(compiler_type or "triton")


def _version() -> str:
    from tiletools.core.compatibility.release import installed_version as version

    return f"tiletools {version('tiletools')} with TileLang {version('tilelang')}"
