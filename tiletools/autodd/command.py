"""`tiletools autodd`."""

from __future__ import annotations

import argparse
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tiletools.core.console import terminal
from tiletools.core.console.arguments import at_least, pass_config, request_from, script_parser
from tiletools.core.console.command import Result, run_command
from tiletools.core.console.notes import show_notes
from tiletools.core.console.scheduler import add_scheduler_option, connect
from tiletools.core.errors import UsageError
from tiletools.core.files import check_output, writable_folder
from tiletools.core.model.finding import Simulating
from tiletools.core.model.position import shown_path
from tiletools.simulate import add_budget

if TYPE_CHECKING:
    from tiletools.autodd.reducer import Reducer
    from tiletools.autodd.reduction import Reduction

_SHOWN_LINES = 60


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    parser = script_parser(
        "autodd", "Shrink a failing script to a minimal reproducer. That needs no GPU.", output_ending=".min.py"
    )
    parser.add_argument("-o", "--output", type=Path, help="where to keep the best result (default: NAME.min.py)")
    parser.add_argument(
        "--err-msg", metavar="TEXT", help="keep the failure whose error, or the script's output, has this text"
    )
    parser.add_argument(
        "-j", "--jobs", metavar="N", type=at_least(1), help="candidates at a time (default: the number of cores)"
    )
    parser.add_argument(
        "--timeout",
        metavar="SECONDS",
        type=at_least(0.1, float),
        default=60.0,
        help="a longer run is a hang (default: 60)",
    )
    text = "run candidates in forks of a warm process (runner, the default), or start a new interpreter (subproc)"
    parser.add_argument("--backend", choices=("runner", "subproc"), default="runner", help=text)
    text = "the result must fail and work where the script does, on sm_80, sm_90a and sm_100a (default: for a kernel)"
    parser.add_argument("--check", action=argparse.BooleanOptionalAction, help=text)
    add_budget(parser)
    add_scheduler_option(parser)
    gpu = parser.add_argument_group("judging on a GPU, in place of the simulator")
    gpu.add_argument("--good-arch", metavar="ARCH", help="the build for this arch gives the right answer")
    text = "the build with this pass config gives the right answer, as in tl.disable_wgmma=true"
    gpu.add_argument("--good-config", metavar="KEY=VALUE", type=pass_config, action="append", default=[], help=text)
    gpu.add_argument("--sanitize", action="store_true", help="keep a finding of compute-sanitizer, such as a race")
    return run_command(parser, argv, _work)


def _work(args: argparse.Namespace) -> Result:
    request = request_from(args, simulating=Simulating(args.budget or None))
    from tiletools.autodd.failure_finding import FirstRun
    from tiletools.autodd.judging.running.opinion import Opinion
    from tiletools.autodd.judging.survey import NothingToReduce
    from tiletools.autodd.reduction import Options
    from tiletools.core.workers.runner import job_threads

    path = request.script.path
    output = args.output or Path(shown_path(writable_folder(path.parent, Path.cwd()) / f"{path.stem}.min.py"))
    good = Opinion.named(args.good_arch, dict(args.good_config))
    if args.scheduler and args.backend == "subproc":
        raise UsageError("--backend subproc runs on this machine, so it does not go with --scheduler")
    with (
        connect(args.scheduler, request.script) as workers,
        terminal.progress(f"running {shown_path(request.script.path)}") as update,
        job_threads(1) as pool,
    ):
        options = Options(output, args.err_msg, args.jobs or workers.slots(), args.timeout, args.backend)
        options = replace(options, check=args.check, good=good, sanitize=args.sanitize, workers=workers)
        options = replace(options, output_named=bool(args.output))
        check_output(output, path)
        begun = FirstRun(request, options, pool, terminal.echo)
        from tiletools.autodd.reducer import Reducer

        reducer = Reducer(request, options, lambda best: _show_progress(reducer, best, update))
        try:
            best = reducer.run(begun)
        except NothingToReduce as nothing:
            show_notes(nothing.run)
            terminal.say(*((f"note: {nothing}", "dim") if args.is_found else (f"error: {nothing}", "bold red")))
            facts = {**dict.fromkeys(_KEYS), "error": str(nothing)}
            return Result(facts, failure=nothing.run.failure, status=1, is_empty=args.is_found)
        except KeyboardInterrupt:
            if reducer.best is None or reducer.best.text == request.script.text:
                raise
            kept = (
                f"interrupted; the best result so far ({reducer.best.tokens_after} tokens) is in {reducer.best.output}"
            )
            return _result(reducer.best, lambda: terminal.say(kept, "yellow"), 130)
    return _result(best, lambda: _show(best), 0)


_KEYS = ("output", "tokens_before", "tokens_after", "candidates", "seconds", "confirmed", "simulated", "notes", "archs")


def _result(best: Reduction, show: Callable[[], None], status: int) -> Result:
    facts = {**{key: getattr(best, key) for key in _KEYS}, "archs": [each.as_json() for each in best.archs]}
    return Result(facts, show, best.failure, status, shows_failure=True)


def _show_progress(reducer: Reducer, best: Reduction, update: Callable[[str], None]) -> None:
    if not best.rewrite and not best.candidates and not best.notes and best.text == reducer.request.script.text:
        assert reducer.survey
        show_notes(reducer.survey.run)
        if reducer.survey.goal.printed or not best.failure:
            terminal.say(f"Keeping the text {reducer.options.err_msg!r}, which the script prints.", "bold")
        else:
            terminal.say("Keeping this failure:", "bold")
            terminal.show_failure(best.failure)
            if best.failure.type == "timeout":
                terminal.say("This is taken for a hang. If it is only slow, stop now and raise --timeout.", "yellow")
    rate = f"candidates: {best.candidates}, {best.candidates / max(best.seconds, 0.1):.1f}/s"
    update(" | ".join(filter(None, (f"{best.tokens_after} tokens left", rate, best.rewrite))))


def _show(best: Reduction) -> None:
    if best.text.count("\n") <= _SHOWN_LINES:
        terminal.show_code(best.text, "python")
        print()
    figures = f"{best.tokens_before} -> {best.tokens_after} tokens, {best.candidates} candidates, {best.seconds:.1f} s"
    terminal.say(f"Wrote {best.output}: {figures}.", "bold green", stderr=False)
    if best.confirmed:
        tool = best.failure.name if best.failure and best.failure.name.endswith("check") else None
        command = (
            f"compute-sanitizer --tool {tool} " * bool(tool)
            + f"python {shlex.quote(str(best.output))}"
            + " ARGS" * best.needs_arguments
        )
        terminal.say(f"Confirmed in a fresh interpreter: `{command}` gives the same failure.", stderr=False)
    elif best.simulated and best.failure:
        again = f"tiletools simulate {shlex.quote(str(best.output))} --arch {best.failure.arch}"
        terminal.say(f"It was simulated, and has not failed on a GPU here: `{again}` shows it.", stderr=False)
    for each in best.archs:
        terminal.say(str(each), "" if each.same else "yellow", stderr=False)
    if not all(each.same for each in best.archs):
        terminal.warn("the reproducer may have the same error for another cause; read it before you file it")
    for note in best.notes:
        terminal.warn(note)
