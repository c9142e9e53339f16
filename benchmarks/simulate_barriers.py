"""Takes each barrier and each wait out of the operators' CUDA in turn, and counts how many the `ptx` level misses.

    python benchmarks/simulate_barriers.py [NAME ...] [--arch ARCH ...] [--racecheck]

The first and the last block of each launch run. Each statement whose removal gives no finding is printed with its
neighbours, so that one can see whether it was needed.
"""

import argparse
import collections
import copy
import re
from dataclasses import replace
from pathlib import Path

from tiletools.core.capture.sanitizer import sanitize
from tiletools.core.compiler.store import prepare_quick_builds
from tiletools.core.model.arch import find_arch
from tiletools.core.model.finding import Simulating
from tiletools.core.model.request import Launching, Mode, Request
from tiletools.core.model.script import load_script
from tiletools.core.run import run_script
from tiletools.core.workers.runner import Limits, in_parallel, shared_workers

OPERATORS = Path(__file__).resolve().parent.parent / "fixtures" / "operators"
WAITS = re.compile(r"\s*(__syncthreads|tl::(__sync_thread_partial|\w+_wait|fence_proxy_async)|\w+\[.*\]\.wait)\b.*;")
Removal = collections.namedtuple("Removal", "kernel line statement kind around")


def without(cuda, at):
    """The CUDA with one line left blank."""
    lines = cuda.text.split("\n")
    return replace(cuda, text="\n".join([*lines[:at], "", *lines[at + 1 :]]))


def set_up(session):
    from tiletools.core.compiler.store import build_stored
    from tiletools.core.devices.simulated.ptx_check import PtxCheck
    from tiletools.core.simulator.metering import Ration

    session.removals, check_whole = [], PtxCheck.run

    def run(check, compiled, **options):
        check._ration, cuda, kernel = Ration(budget=0), compiled.lowered.cuda, check._kernel
        result, lines = check_whole(check, compiled, **options), cuda.text.split("\n")
        assert not result.findings
        for at in (at for at, line in enumerate(lines) if WAITS.fullmatch(line)):
            mutant = copy.copy(compiled)
            mutant._ptx, mutant._codes = build_stored(kernel, without(cuda, at), quick=True).ptx, {}
            outcome, findings, _ = check._judged(mutant, compares=False)
            kind = findings[0].kind.value if findings else "incomplete" if outcome.reason else "nothing"
            around = "\n".join(f"  {'>' if n == at else ' '} {lines[n].strip()[:110]}" for n in range(at - 2, at + 3))
            statement = WAITS.fullmatch(lines[at])[1].rpartition("]")[2]
            session.removals.append(Removal(kernel.index, at, statement, kind, around))
        return result

    PtxCheck.run = run


def remove_each(path, arch):
    request = Request(load_script(path), find_arch(arch), Mode.SIMULATED, simulating=Simulating(level="both"))
    hooks = {"setup": set_up, "finish": lambda session, _: [*map(tuple, session.removals)]}
    run = run_script(request, lambda kernel: None, limits=Limits(seconds=900), **hooks)
    assert not run.failure, run.output
    removals = [Removal(*each) for each in run.ending.value]
    for each in removals:
        if each.kind not in ("race", "deadlock"):
            print(f"{path.stem} for {arch}: {each.kind} without line {each.line + 1}\n{each.around}", flush=True)
    return [(request, each) for each in removals]


def by_racecheck(request, removal):
    """What compute-sanitizer says of the same removal, on the GPU."""

    def mutate(session):
        from tiletools.core.devices.real import building

        def build(kernel, cuda, **options):
            return usual(kernel, without(cuda, removal.line) if kernel.index == removal.kernel else cuda, **options)

        usual, building.build_stored = building.build_stored, build

    if removal.kind == "deadlock" or removal.statement == ".wait":  # the kernel may hang the GPU
        return "not tried"
    done = sanitize(replace(request, launching=Launching(seconds=3, quick=True)), "racecheck", setup=mutate)
    said = "race" if done.findings else "nothing" if removal.kernel in done.checked else "no answer"
    print(f"{request.script.path} for {request.arch.name}, line {removal.line + 1}: {removal.kind}, and {said}")
    return said + ", and the script fails" * bool(done.run.failure)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--arch", nargs="+", default=["sm_80", "sm_90a", "sm_100a"])
    parser.add_argument("--racecheck", action="store_true", help="also run each under compute-sanitizer, on a GPU")
    args = parser.parse_args()
    shared_workers().prepare(prepare_quick_builds)
    paths = [each for each in sorted(OPERATORS.glob("*.py")) if each.stem in (args.names or [each.stem])]
    results = in_parallel(lambda job: remove_each(*job), [(path, arch) for arch in args.arch for path in paths])
    removals = [each for own in results for each in own]
    peers = in_parallel(lambda job: by_racecheck(*job), removals) if args.racecheck else [""] * len(removals)
    counts = collections.Counter((e.statement, e.kind, peer) for (_, e), peer in zip(removals, peers, strict=True))
    for (statement, kind, peer), count in sorted(counts.items()):
        print(f"| `{statement}` | {kind} | {count} | {peer}")


if __name__ == "__main__":
    main()
