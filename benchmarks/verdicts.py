"""The verdicts of `check` and `report`, with no flags, on TileLang's examples; or on fixtures/verdicts.

    python benchmarks/verdicts.py [EXAMPLES [NAME ...]] [--part I/N] [--json FILE]

Hide a GPU with CUDA_VISIBLE_DEVICES= to get what a laptop would say. Both commands run in this process and share its
fork server, so a kernel goes through nvcc once. `--part` takes every Nth script, for several processes side by side.
"""

import argparse
import contextlib
import io
import json
import signal
import tempfile
import time
from pathlib import Path

from dry_run import example_scripts

from tiletools.cli import main as tiletools

CASES = Path(__file__).resolve().parent.parent / "fixtures" / "verdicts"


def ask(command: str, script: Path, *flags: str) -> dict:
    """The command's JSON, with its status and its time."""
    said, started = io.StringIO(), time.perf_counter()
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(said):
        status = tiletools([command, str(script), "--json", *flags, *["-o", folder] * (command == "report")])
    return {**json.loads(said.getvalue()), "status": status, "seconds": time.perf_counter() - started}


def told(result: dict) -> str:
    if not (failure := result["failure"]):
        return result.get("error", "no failure")
    place = f"{Path(failure['file'] or '').name}:{failure['line']}"
    return f"{failure['arch'] or 'script'} {place} {failure['message'].partition(chr(10))[0][:100]}"


def is_right(case: dict, failure: dict | None) -> bool:
    if not (failure and case["fails"]):
        return bool(failure) == case["fails"]
    on_line = not case["lines"] or failure["line"] in case["lines"]
    return on_line and case["message"] in failure["message"] and failure["pass"] == case["pass"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("examples", nargs="?", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--part", default="0/1")
    parser.add_argument("--json", type=argparse.FileType("a"), help="append each result to this file")
    parser.add_argument("--configs", default="16", help="passed on to both commands")
    parser.add_argument("--budget", default="10", help="likewise")
    parser.add_argument("--commands", nargs="+", default=["check", "report"])
    parser.add_argument("--patience", type=int, default=0, help="interrupt a command after so many seconds")
    args = parser.parse_args()
    cases = {CASES / each["file"]: each for each in json.loads((CASES / "cases.json").read_text())}
    scripts = example_scripts(args.examples) if args.examples else list(cases)
    scripts = [each for each in scripts if not args.names or any(name in str(each) for name in args.names)]
    first, step = map(int, args.part.split("/"))
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for script in scripts[first::step]:
        case, results = cases.get(script), {}
        for command in args.commands:
            signal.alarm(args.patience)
            results[command] = result = ask(
                command,
                script,
                "--configs",
                args.configs,
                "--budget",
                args.budget,
                *(("--arch", case["arch"]) if case else ()),
            )
            signal.alarm(0)
            judged = ("right: " if is_right(case, result["failure"]) else "WRONG: ") if case else ""
            archs = " ".join(f"{arch}={word}" for arch, word in result.get("archs", {}).items())
            print(
                f"{script.name} | {command} | {result['seconds']:.0f} s | {judged}{told(result)} | {archs}", flush=True
            )
        if args.json:
            print(json.dumps({"script": str(script), **results}), file=args.json, flush=True)


if __name__ == "__main__":
    main()
