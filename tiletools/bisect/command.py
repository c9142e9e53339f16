"""`tiletools bisect`."""

from __future__ import annotations

import argparse
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tiletools.check import add_lowering_limit
from tiletools.core.console import terminal
from tiletools.core.console.arguments import at_least, script_from, script_parser
from tiletools.core.console.command import Result, run_command
from tiletools.core.errors import UsageError
from tiletools.core.model.arch import find_arch
from tiletools.core.model.finding import Simulating
from tiletools.core.model.request import Request
from tiletools.simulate import add_budget

if TYPE_CHECKING:
    from tiletools.bisect.history import History

_STYLES = {"fails": "red", "ok": "green", "other": "yellow", "skipped": "dim"}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    description = "Run a script under other releases of TileLang, and name the one that broke or mended it."
    parser = script_parser("bisect", description, configs=1)
    parser.set_defaults(needs_script=False)
    add = parser.add_argument_group("releases: a version, a wheel or a built checkout").add_argument
    add("--good", metavar="RELEASE", help="one on which the script works")
    add("--bad", metavar="RELEASE", help="one on which it fails (default: the installed one)")
    add("--all", action="store_true", help="try each release, and not only those that the search needs")
    add("--clean", action="store_true", help="remove the releases that were downloaded, and do nothing else")
    parser.add_argument("-j", "--jobs", metavar="N", type=at_least(1), help="releases at a time (default: up to 4)")
    add_lowering_limit(parser)
    add_budget(parser)
    return run_command(parser, argv, _work)


def _work(args: argparse.Namespace) -> Result:
    from tiletools.bisect.history_search import find_history
    from tiletools.bisect.release_cache import cache_folder, empty_cache

    if args.clean == bool(args.script):
        raise UsageError("give either a script or --clean (see tiletools bisect --help)")
    if args.clean:
        freed = empty_cache()
        return Result({"freed_bytes": freed}, lambda: print(f"Removed {freed / 1e6:.0f} MB from {cache_folder()}"))
    if args.allow_writes:
        raise UsageError("--allow-writes does not go with bisect, which runs the script under many releases")
    choices = {"calls": tuple(args.call), "kernel": args.kernel, "configs": args.configs or None}
    script, arch = script_from(args), args.arch and find_arch(args.arch)
    request = Request(script, arch, simulating=Simulating(args.budget or None), **choices)
    options = {"good": args.good, "bad": args.bad, "every": args.all, "jobs": args.jobs, "lowering": args.lower_timeout}
    with terminal.progress("starting") as tell:
        history = find_history(request, tell, terminal.note, **options)
    return Result(history.as_json(), functools.partial(_show, history), history.failure, 0, shows_failure=True)


def _show(history: History) -> None:
    say = functools.partial(terminal.say, stderr=False)
    if history.failure:
        release = next(name for name, each in history.attempts.items() if each.failure is history.failure)
        say(f"With TileLang {release}:", "bold")
        terminal.show_failure(history.failure, stderr=False)
        say("")
    names = {name: name + " (installed)" * (name == history.installed) for name in history.attempts}
    for name, each in history.attempts.items():
        standing = each.standing(history.failure)
        detail = "" if standing == "fails" else each.detail
        say(f"{names[name]:{max(map(len, names.values()))}}  {standing:8} {detail}".rstrip(), _STYLES[standing])
    if history.is_offline:
        say("The package index cannot be reached, so releases that are not in the cache were skipped.", "yellow")
    say("")
    for text in history.conclusions():
        say(f"{text[0].upper()}{text[1:]}.", "bold")
    for moved in history.moved:
        say(f"{moved}.")
    if history.difference:
        say(f"The traces first differ at {history.first_differing_pass}:")
        terminal.show_code(terminal.printable(history.difference), "diff")
