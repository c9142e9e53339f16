"""The options that every command shares, and the `Request` that they describe."""

from __future__ import annotations

import argparse
import contextlib
import json
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

from tiletools.core.console import terminal
from tiletools.core.errors import UsageError
from tiletools.core.model.arch import find_arch
from tiletools.core.model.ipynb import LEFT_OUT, is_notebook
from tiletools.core.model.request import DEFAULT_CONFIGS, Request
from tiletools.core.model.script import Script, load_script
from tiletools.core.workers.writes import command_writes


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


def script_parser(
    command: str, description: str, *, arch: bool = True, configs: int = DEFAULT_CONFIGS, output_ending: str = ""
) -> argparse.ArgumentParser:
    """A parser with the shared arguments. A command can add its own `--arch`.

    With several scripts, `-o` names a folder, and each script's output there is its name and `output_ending`.
    """
    epilog = "The script's own arguments follow `--`. The script is Python, and runs with your rights."
    parser = _Parser(prog=f"tiletools {command}", description=description, epilog=epilog)
    text = "a Python file, a notebook, a folder of tests, or FILE::TEST for one pytest test"
    parser.add_argument("script", metavar="SCRIPT", nargs="?", help=text)
    parser.add_argument("scripts", metavar="MORE", nargs="*", help="more of them, which are taken in turn")
    parser.add_argument("-m", metavar="MODULE", dest="module", help="a module in place of a file, as for `python -m`")
    parser.set_defaults(output_ending=output_ending, needs_script=True, takes_as_it_is=lambda _: False, is_found=False)
    shared = parser.add_argument_group("choosing kernels")
    if arch:
        text = "sm_80, sm_90a, hopper, b200, ... (default: the script's own, else this GPU's, else sm_80)"
        shared.add_argument("--arch", help=text)
    shared.add_argument("--kernel", metavar="NAME", help="only the kernel of this name")
    text = "make a kernel with this expression, in place of the script's main block: 'matmul(1024, 1024)'"
    shared.add_argument("--call", metavar="EXPR", action="append", default=[], help=text)
    text = f"take the first N autotuner configs that compile; 0 for all (default: {configs})"
    shared.add_argument("--configs", metavar="N", type=at_least(0), default=configs, help=text)
    text = "let the script change your files, in one run (default: its writes go to private copies)"
    parser.add_argument("--allow-writes", action="store_true", help=text)
    parser.add_argument("--json", action="store_true", help="print one JSON object on stdout, and nothing else")
    return parser


def add_watch(parser: argparse.ArgumentParser) -> None:
    """Add `--watch`."""
    text = "run again whenever the script or one of its modules is saved, and say which figures have changed"
    parser.add_argument("--watch", action="store_true", help=text)


def at_least(lowest: float, kind: Callable[[str], Any] = int) -> Callable[[str], Any]:
    """An argparse type for a number with a lower limit."""

    def number(text: str) -> Any:
        if not lowest <= (value := kind(text)) < float("inf"):
            raise argparse.ArgumentTypeError(f"must be at least {lowest}")
        return value

    return number


def pass_config(text: str) -> tuple[str, Any]:
    """An argparse type for `KEY=VALUE`; the value is JSON or Python's `True` or `False`, else text."""
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE, as in tl.disable_wgmma=true")
    with contextlib.suppress(ValueError):
        return key, json.loads(value.lower() if value in ("True", "False") else value)
    return key, value


def script_from(args: argparse.Namespace) -> Script:
    """The script that the shared arguments name."""
    script = load_script(args.script, args.script_args, args.module)
    skipped = re.findall(f"{LEFT_OUT}(?!%load_ext|%matplotlib|%autoreload)(.*)", script.text)
    if skipped and is_notebook(script.path):
        terminal.say(f"note: magics and shell commands are not run: {', '.join(dict.fromkeys(skipped))}"[:300], "dim")
    return replace(script, test="") if args.is_found else script


def request_from(args: argparse.Namespace, **fields: Any) -> Request:
    """The `Request` that the shared arguments describe. `fields` are set as well, or instead."""
    from tiletools.core.workers.runner import let_servers_last, shared_workers

    if "arch" not in fields:
        fields["arch"] = None if args.arch is None else find_arch(args.arch)
    script = script_from(args)
    let_servers_last(not getattr(args, "compiler_explorer", False))
    command_writes.begin(script, allowed=args.allow_writes)
    if not getattr(args, "scheduler", None):
        shared_workers()  # TileLang is imported there while the command goes on
    elif args.allow_writes:
        raise UsageError("--allow-writes does not go with --scheduler, whose machines have only copies of your files")
    return Request(
        script, **{"calls": tuple(args.call), "kernel": args.kernel, "configs": args.configs or None, **fields}
    )
