"""What every command shares: exit statuses, `--json` and the handling of errors and signals.

A tool's `command.py` has `main(argv) -> int`, which builds a parser with `script_parser` and calls `run_command`.
It imports the rest of its package only in the function that does the work, so that `--help` is quick.
"""

from __future__ import annotations

import argparse
import copy
import functools
import json
import linecache
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tiletools.core.console import terminal
from tiletools.core.console.several import each_input, joined
from tiletools.core.console.watching_files import changed_figures, figures_in, wait_for_a_save
from tiletools.core.errors import NoKernels, ToolError, UsageError
from tiletools.core.model.failure import Failed, Failure
from tiletools.core.model.ipynb import cell_at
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
            changes = changed_figures(known.get(name, {}), figures := dict(figures_in(result.json)))
            for line in changes or ["no figure has changed"] * (name in known and not result.exit_status):
                terminal.say(f"since the last run: {line}", "bold cyan", stderr=wants_json)
            known[name] = {**known.get(name, {}), **figures}  # a run that fails early leaves them as they were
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
