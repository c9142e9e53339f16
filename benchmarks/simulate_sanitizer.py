"""Sets the simulator's findings beside compute-sanitizer's, for the scripts that go wrong at run time and their twins.

    python benchmarks/simulate_sanitizer.py [NAME ...]

It needs a GPU. A script that the simulator finds a deadlock in is not run on it.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

from tiletools.core.capture.sanitizer import sanitize
from tiletools.core.cuda.present import present_gpu
from tiletools.core.model.arch import find_arch
from tiletools.core.model.finding import Simulating
from tiletools.core.model.request import Launching, Mode, Request
from tiletools.core.model.script import load_script
from tiletools.core.workers.runner import in_parallel
from tiletools.simulate.script_simulation import run_simulated

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"


def scripts():
    for case in json.loads((FIXTURES / "runtime" / "cases.json").read_text()):
        yield from ((FIXTURES / folder / case["file"], case["arch"]) for folder in ("runtime", "runtime/mended"))
    yield from ((FIXTURES / "bugs" / "token_shift.py", arch) for arch in ("sm_80", "sm_90a"))


def compare(path, arch):
    request = Request(load_script(path), find_arch(arch), Mode.SIMULATED, simulating=Simulating(level="both"))
    ours, theirs = [each.kind.value for each in run_simulated(request).simulation.findings], ["not run", ""]
    if "deadlock" not in ours:
        done = sanitize(replace(request, launching=Launching(quick=True)), "racecheck")
        theirs = ["race" if done.findings else "nothing" if done.checked else "no answer"]
        theirs += ["fails" if done.run.failure else "passes"]
    cells = [str(path.relative_to(FIXTURES)), arch, ours[0] if ours else "nothing", *theirs]
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    names, gpu = parser.parse_args().names or [""], present_gpu() or exit("error: there is no NVIDIA GPU")
    print("| script | arch | simulator | racecheck | its own check |\n" + "| --- " * 5 + "|")
    chosen = [(path, arch) for path, arch in scripts() if gpu.runs(arch) and any(each in str(path) for each in names)]
    in_parallel(lambda job: compare(*job), chosen)


if __name__ == "__main__":
    main()
