"""What every command shares: flags, exit statuses, `--json` and the handling of errors and signals.

A tool's `command.py` has `main(argv) -> int`, which builds a parser with `script_parser` and calls `run_command`.
It imports the rest of its package only in the function that does the work, so that `--help` is quick.
"""

from __future__ import annotations

import argparse
import contextlib
import copy
import functools
import json
import linecache
import os
import re
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

from tiletools.core.console import terminal
from tiletools.core.console.several import each_input, joined
from tiletools.core.console.watching_files import changed_figures, wait_for_a_save
from tiletools.core.errors import NoKernels, ToolError, UsageError
from tiletools.core.model.arch import find_arch
from tiletools.core.model.failure import Failed, Failure
from tiletools.core.model.ipynb import LEFT_OUT, cell_at, is_notebook
from tiletools.core.model.position import Position
from tiletools.core.model.request import DEFAULT_CONFIGS, Request, Run
from tiletools.core.model.script import Script, load_script
from tiletools.core.workers.guard.places import WriteRefused
from tiletools.core.workers.imported_files import imported_files
from tiletools.core.workers.writes import command_writes

JSON_FORMAT = 1
_GRAVITY = (0, 3, 1, 2, 130)  # exit statuses


@dataclass(frozen=True)
class Result:
    """What a command has to say."""

    json: Mapping[str, Any]  # its own keys of `--json`
    show: Callable[[], None] = lambda: None  # prints it for a person, who gets `failure` after that
    failure: Failure | None = None
    status: int | None = None  # by default 1 with a failure, else 0
    shows_failure: bool = field(default=False, kw_only=True)  # `show` prints the failure itself
    is_empty: bool = field(default=False, kw_only=True)  # the script has nothing for this command

    @property
    def exit_status(self) -> int:
        return int(self.failure is not None) if self.status is None else self.status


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


def show_notes(run: Run[object]) -> None:
    """Say on stderr where a dry run was not the real thing."""
    for level, _, text in notes_of(run):
        terminal.say(f"{level}: {text}", "yellow" if level == "warning" else "dim")


def notes_on_setup(run: Run[object]) -> Iterator[tuple[str, Position | None, str]]:
    """What a run on a virtual GPU has changed or left out: `warning` or `note`, the line, and the text."""
    ending = run.ending
    if need := run.moved_for:
        script = run.request.script.path
        yield "note", need.position, f"{script.name} {need.text(script)}; so the arch is {run.request.arch}"
    if ending.placeholders:
        yield "warning", None, f"not installed, and replaced by a placeholder: {', '.join(ending.placeholders)}"
    if ending.configs_left_out:
        yield "note", None, f"{ending.configs_left_out} autotuner configs were left out; --configs 0 takes all"


def notes_of(run: Run[object]) -> Iterator[tuple[str, Position | None, str]]:
    """Those notes, and where a dry run was not the real thing."""
    ending, stop = run.ending, run.ending.stop
    yield from notes_on_setup(run)
    if checks := list(dict.fromkeys(ending.passed_over)):
        places = ", ".join(map(str, checks[:3]))
        yield "note", checks[0], f"a dry run has no real values, so the script's checks were passed over ({places})"
    if not run.kernels:
        return
    if ending.uncalled:
        yield "note", None, f"other kernels need arguments, as in --call '{ending.uncalled[0]}'"
    for each in ending.skipped:
        yield "note", each.position, f"the dry run left out {each.position}: {each.reason} ({each.message[:200]})"
    if stop:
        place = f" at {stop.position}" if stop.position else ""
        level, what = ("warning", "cannot make the kernel") if stop.resumed else ("note", "stopped")
        yield level, stop.position, f"the dry run {what}{place}: {stop.reason} ({stop.message[:200]})"


def run_command(
    parser: argparse.ArgumentParser, argv: Sequence[str] | None, work: Callable[[argparse.Namespace], Result]
) -> int:
    """Parse the arguments, do the work, print what came of it, and return the exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    own, theirs = (words[: words.index("--")], words[words.index("--") + 1 :]) if "--" in words else (words, [])
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is signal.SIG_DFL:
                signal.signal(number, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        getattr(stream, "reconfigure", lambda **_: None)(errors="backslashreplace")
    wants_json, inputs = "--json" in own, list[argparse.Namespace]()

    def read_arguments() -> Result:
        args = parser.parse_intermixed_args(own, argparse.Namespace(script_args=tuple(theirs)))
        inputs.extend(each_input(parser, args))
        return Result({})

    try:
        if (refusal := _attempt(read_arguments)).status:
            return _conclude([("", refusal)], wants_json)
        if getattr(inputs[0], "watch", False):
            return _keep_watch(inputs, work, wants_json)
        return _conclude(list(_results(inputs, work, wants_json)), wants_json)
    except KeyboardInterrupt:
        return 130
    except OSError as error:  # stdout is a closed pipe, or on a full disk
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        if not isinstance(error, BrokenPipeError):
            terminal.say(f"error: cannot write the result: {error.strerror}", "bold red")
        return 1


def _keep_watch(
    inputs: Sequence[argparse.Namespace], work: Callable[[argparse.Namespace], Result], wants_json: bool
) -> int:
    """Until Ctrl-C, or if the command was called wrongly."""
    known: dict[str, Mapping[str, Any]] = {}
    scripts = [os.path.abspath(each.script.partition("::")[0]) for each in inputs]
    while True:
        started, results = time.time_ns(), list(_results(copy.deepcopy(inputs), work, wants_json))
        if (status := _conclude(results, wants_json)) == 130 or (status == 2 and not known):
            return status
        for name, result in results:
            changes = changed_figures(known.get(name, {}), result.json)
            for line in changes or ["no figure has changed"] * (name in known and not result.exit_status):
                terminal.say(f"since the last run: {line}", "bold cyan", stderr=wants_json)
            news = {key: each for key, each in result.json.items() if each != [] or key == "findings"}
            known[name] = {**known.get(name, {}), **news}  # a run that fails early leaves the figures as they were
        terminal.say("watching for a save; Ctrl-C ends it", "dim")
        wait_for_a_save({*scripts, *imported_files}, started)
        linecache.checkcache()
        terminal.say(f"\n== {time.strftime('%X')}", "bold", stderr=wants_json)


def _results(
    inputs: Sequence[argparse.Namespace], work: Callable[[argparse.Namespace], Result], wants_json: bool
) -> Iterator[tuple[str, Result]]:
    """Each script with its result, which has been shown."""
    for args in inputs:
        if len(inputs) > 1:
            terminal.say(f"\n== {args.script}", "bold", stderr=wants_json)
        try:
            result = _attempt(functools.partial(work, args), may_be_empty=args.is_found)
            if not wants_json:
                result.show()
                sys.stdout.flush()
            if result.failure and not result.shows_failure:
                terminal.show_failure(result.failure)
            if kept := command_writes.closing_line():
                terminal.say(kept, "dim")
        finally:
            command_writes.begin(None)
        yield args.script, result
        if result.status == 130:
            return


def _conclude(results: Sequence[tuple[str, Result]], wants_json: bool) -> int:
    """Print the JSON or the summary. The gravest status counts, but not that of a script with nothing to work on."""

    def document(result: Result) -> dict[str, Any]:
        return {"format": JSON_FORMAT, "failure": result.failure and result.failure.as_json(), **result.json}

    counted = [(name, each) for name, each in results if not each.is_empty] or results
    deciding = max((each for _, each in counted), key=lambda e: (_GRAVITY.index(e.exit_status), bool(e.failure)))
    if wants_json:
        every = [{"script": name, "status": each.exit_status, **document(each)} for name, each in results]
        whole = joined(every, document(deciding)) if len(results) > 1 else document(deciding)
        print(json.dumps(_with_cells(whole), default=str), flush=True)
    elif len(results) > 1:
        failing = [name for name, each in counted if each.failure or each.exit_status in (1, 2)]
        summary = f"{len(failing)} of {len(results)} scripts have a failure or an error"
        terminal.say(f"\n{summary}{': ' * bool(failing)}{', '.join(failing)}", "bold", stderr=False)
    return deciding.exit_status


def _with_cells(value: Any) -> Any:
    """JSON in which a notebook's `line` counts from the start of its `cell`."""
    if isinstance(value, list | tuple):
        return [_with_cells(each) for each in value]
    if not isinstance(value, Mapping):
        return value
    made = {key: _with_cells(each) for key, each in value.items()}
    for side in ("", "other_"):
        file, line = made.get(f"{side}file"), made.get(f"{side}line")
        if file and isinstance(line, int) and (place := cell_at(str(file), line)):
            made[f"{side}cell"], made[f"{side}line"] = place
    return made


def _attempt(work: Callable[[], Result], *, may_be_empty: bool = False) -> Result:
    try:
        return work()
    except Failed as failed:
        return Result({}, failure=failed.failure)
    except KeyboardInterrupt:
        message, status = "interrupted", 130
    except WriteRefused as error:
        later = ", and this command runs the script more than once" if command_writes.allowed else ""
        message, status = f"{error}{later}", 1
    except ToolError as error:
        if may_be_empty and isinstance(error, NoKernels):
            terminal.say(f"note: {error}", "dim")
            return Result({"error": str(error)}, status=1, is_empty=True)
        message, status = str(error), 2 if isinstance(error, UsageError) else 1
    except OSError as error:
        message, status = f"{error.filename or 'cannot go on'}: {error.strerror or error}", 1
    terminal.say(f"error: {message}", "bold red")
    return Result({"error": message}, status=status)
