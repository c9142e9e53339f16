"""`tiletools check`."""

from __future__ import annotations

import argparse
import difflib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tiletools.core.compatibility.ties import PassContext
from tiletools.core.console import terminal
from tiletools.core.console.arguments import add_watch, at_least, pass_config, request_from, script_parser
from tiletools.core.console.command import Result, run_command
from tiletools.core.console.notes import show_notes
from tiletools.core.console.scheduler import add_scheduler_option, connect
from tiletools.core.errors import ToolError, UsageError
from tiletools.core.model.arch import Arch, find_arch
from tiletools.core.model.finding import Simulating
from tiletools.core.model.kernel import Launch
from tiletools.core.model.request import Launching, Request, Run
from tiletools.core.model.script import load_script
from tiletools.simulate import add_budget

if TYPE_CHECKING:
    from tiletools.check.cells import Column


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    description = "Compile each kernel of a script for each arch, and run it on a GPU or else in the simulator."
    parser = script_parser("check", description, arch=False)
    text = "a list such as sm_80,hopper,b200; may be repeated (default: sm_80,sm_90a,sm_100a)"
    parser.add_argument("--arch", metavar="ARCHS", action="append", default=[], help=text)
    text = "lay a pass config over each kernel's own, as in tl.disable_wgmma=true"
    parser.add_argument("--pass-config", metavar="KEY=VALUE", type=pass_config, action="append", default=[], help=text)
    add_watch(parser)
    add_lowering_limit(parser)
    add_budget(parser)
    add_scheduler_option(parser)
    group = parser.add_argument_group("running")
    either = group.add_mutually_exclusive_group().add_argument
    either(
        "--sanitize", action="store_true", help="also run under compute-sanitizer's memcheck, racecheck and initcheck"
    )
    either("--no-run", action="store_true", help="only compile: use neither a GPU nor the simulator")
    text = f"a launch that takes longer has hung (default: {Launching.seconds:g})"
    group.add_argument("--timeout", metavar="SECONDS", type=at_least(0.1, float), default=Launching.seconds, help=text)
    text = "for kernels that SCRIPT only compiles: take sizes and index tensors from this script's launches"
    group.add_argument("--inputs-from", metavar="ORIGINAL", help=text)
    return run_command(parser, argv, _work)


def add_lowering_limit(parser: argparse.ArgumentParser, *other_names: str) -> None:
    """Add `--lower-timeout`."""
    text = "a kernel fails if its passes take more CPU time; the script's own time does not count (default: 60)"
    seconds = at_least(0.1, float)
    parser.add_argument("--lower-timeout", *other_names, metavar="SECONDS", type=seconds, default=60.0, help=text)


def _work(args: argparse.Namespace) -> Result:
    archs = _archs(args.arch)
    request = request_from(args, arch=None, pass_configs=dict(args.pass_config))
    original = args.inputs_from and load_script(args.inputs_from)

    from tiletools.check.cells import by_target, warnings_of
    from tiletools.check.render import show
    from tiletools.check.table import Checker
    from tiletools.check.usual_archs import DEFAULT_ARCHS

    with connect(args.scheduler, request.script) as workers, terminal.progress("starting") as tell:
        if request.pass_configs:
            workers.run(_accept, request.pass_configs).unwrap()
        recorded = _launches_of(Request(original)) if original else ()
        request = replace(request, launching=Launching(args.timeout, seeded=True, recorded=recorded))
        request = replace(request, simulating=Simulating(args.budget or None))
        checker = Checker(request, workers, args.lower_timeout, tell, launch=not args.no_run)
        columns = checker.dry(archs or DEFAULT_ARCHS, named=bool(archs))
        while (need := all(each.need for each in columns) and columns[-1].need) and (
            need.oldest not in (each.arch for each in columns)
        ):
            columns += checker.dry([need.oldest], named=False)
        columns = checker.launched(columns, sanitized=args.sanitize)
        if not any(each.cells for each in columns):
            columns[0].run.require_kernels()
        checker.write_test_report(columns)
        idle = [each.arch.name for each in columns if not (each.need or checker.gpu(each.arch))]
    _show_notes(columns, idle, args)
    facts = {
        "results": [cell.as_json() for cells in by_target(columns).values() for cell in cells],
        "warnings": [{**each.as_json(), "archs": where} for each, where in warnings_of(columns).items()],
    }
    failure = next((each.failure for each in columns if each.failure), None)
    return Result(facts, lambda: show(columns), failure, shows_failure=True)


def _archs(lists: Sequence[str]) -> list[Arch]:
    names = [name for each in lists for name in each.replace(",", " ").split()]
    if lists and not names:
        raise UsageError("--arch needs at least one arch, as in --arch sm_80,hopper")
    return list(dict.fromkeys(map(find_arch, names)))


def _accept(pass_configs: Mapping[str, Any]) -> None:
    """In a worker: refuse what TileLang would, which is no failure of a kernel's."""
    for key, value in pass_configs.items():
        if key not in PassContext.list_configs():
            close = difflib.get_close_matches(key, map(str, PassContext.list_configs()), 1)
            raise UsageError(f"--pass-config: TileLang has no {key}{f'; did you mean {close[0]}?' if close else ''}")
        try:
            PassContext(config={key: value})
        except (AttributeError, TypeError, RuntimeError) as error:
            raise UsageError(f"--pass-config: {key} cannot be {value!r}: {error}") from None


def _launches_of(request: Request) -> tuple[Launch, ...]:
    from tiletools.core.run import run_script

    run: Run[None] = run_script(request)
    if not run.launches:
        raise ToolError(f"--inputs-from: {request.script.path.name} launches no kernel")
    return run.launches


def _show_notes(columns: Sequence[Column], idle: Sequence[str], args: argparse.Namespace) -> None:
    """The script's output, of one run, and what was not done."""
    shown = max(columns, key=lambda each: (each.ran, each.failure is not None, each.need is None))
    from tiletools.check.render import show_output

    show_output(shown)
    show_notes(shown.run)
    if idle and not args.no_run:
        text = f"no GPU at hand can run {', '.join(idle)}"
        if args.sanitize and not any(each.ran for each in columns):
            terminal.warn(f"{text}, so nothing was sanitized")
        else:
            terminal.say(f"note: {text}, so the simulator stands in", "dim")
