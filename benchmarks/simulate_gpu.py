"""Runs scripts on a GPU, gives both levels of the simulator the inputs of their launches, and compares the outputs.

    python benchmarks/simulate_gpu.py [EXAMPLES [NAME ...]] [--arch ARCH ...] [--budget N] [--jobs N] [--json FILE]

It takes the working kernels of fixtures/, or TileLang's examples, and the first launch of each kernel. The GPU runs the
very PTX that is simulated. Past the budget, the elements that the sampled blocks have stored are compared. The exit
status is 1 if a launch differs.
"""

import argparse
import collections
import functools
import json
import os
import sys
import tempfile
from pathlib import Path

from dry_run import ARCH_IN_PATH, example_scripts

from tiletools.core.compiler.store import prepare_quick_builds
from tiletools.core.cuda.present import default_arch, present_gpu
from tiletools.core.model.arch import find_arch
from tiletools.core.model.request import Launching, Mode, Request
from tiletools.core.model.script import load_script
from tiletools.core.run import run_script
from tiletools.core.workers.runner import Limits, in_parallel, shared_workers

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"
OWN_SCRIPTS = ("operators/*.py", "runtime/mended/*.py", "simulated/right.py")
LEVELS = ("source", "ptx")


def set_up(budget, session):
    from launch_comparison import watch_launches  # it imports torch

    watch_launches(session, budget)


def check(path, arch, args):
    events = []
    request = Request(load_script(path), arch, Mode.REAL, configs=1, locate=False, launching=Launching(quick=True))
    hooks = {"setup": functools.partial(set_up, args.budget * 1e9), "on_event": events.append}
    run = run_script(request, lambda kernel: None, limits=Limits(seconds=args.timeout), **hooks)
    name = str(path.relative_to(args.examples or FIXTURES))
    launches = [{"script": name, "arch": arch.name, **each} for each in events if isinstance(each, dict)]
    for each in launches:
        results = "  ".join(f"{level}: {each[level]['result']}, {each[level]['detail']}" for level in LEVELS)
        print(f"{arch.name} {name} {each['kernel']}  {results}", flush=True)
        if args.json:
            print(json.dumps(each), file=args.json, flush=True)
    if not launches:
        print(f"{arch.name} {name} has no launch: {run.failure and run.failure.summary[:150]}", flush=True)
    return launches


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("examples", nargs="?", type=lambda text: Path(text).resolve())
    parser.add_argument("names", nargs="*", help="only the scripts whose path holds one of these")
    parser.add_argument("--arch", nargs="+", type=find_arch, default=[default_arch()])
    parser.add_argument("--budget", type=float, default=3)
    parser.add_argument("--timeout", type=float, default=600, help="seconds for each script")
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--json", type=argparse.FileType("a"), help="append each launch to this file")
    args = parser.parse_args()
    gpu = present_gpu() or sys.exit("error: there is no NVIDIA GPU")
    own = sorted(path for pattern in OWN_SCRIPTS for path in FIXTURES.glob(pattern))
    scripts = [
        path
        for path in (example_scripts(args.examples) if args.examples else own)
        if any(name in str(path) for name in args.names or [""])
        and all(gpu.runs(arch) for word, arch in ARCH_IN_PATH.items() if word in str(path))
    ]
    os.environ["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).resolve().parent), *sys.path[1:]])
    shared_workers().prepare(prepare_quick_builds)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)  # some examples write files
        jobs = [(path, arch) for arch in args.arch for path in scripts]
        launches = [each for own in in_parallel(lambda job: check(*job, args), jobs, args.jobs) for each in own]
    for level, arch in ((level, arch.name) for level in LEVELS for arch in args.arch):
        counts = collections.Counter(each[level]["result"] for each in launches if each["arch"] == arch)
        print(f"{level} level, {arch}: {dict(counts)}")
    return any(each[level]["result"] == "differs" for each in launches for level in LEVELS)


if __name__ == "__main__":
    sys.exit(main())
