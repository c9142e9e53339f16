"""AutoDD beside TileLang's, on the compile-time scripts of fixtures/bugs (Linux only).

    python benchmarks/autodd.py peer [--lanes N] [--cutoff SECONDS] [NAME ...]
    python benchmarks/autodd.py ours [--lanes N] [NAME ...]
    python benchmarks/autodd.py jobs [--jobs N,N,...] [NAME ...]
    python benchmarks/autodd.py growth

Each reduction is a new process with two jobs on two cores of its own; `--lanes` runs several at a time. Ours runs cold,
with no server, and then warm, with the server that it has left and an emptied cache. TileLang's reducer needs
a GPU for a script that makes CUDA tensors. A script whose failure it cannot see is listed and left out.
"""

from __future__ import annotations

import argparse
import json
import os
import queue
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tiletools.autodd import reduce
from tiletools.autodd.source.size import size_of

BUGS = Path(__file__).resolve().parent.parent / "fixtures" / "bugs"
CASES = {case["name"]: case for case in json.loads((BUGS / "cases.json").read_text()) if case["stage"] != "run"}
CHORES = 20  # seconds in which a new server loads the rest, and precompiles headers
# From its own command line, `--err-msg` reaches the script's argparse, whose complaint then matches.
PEER = "import sys; from tilelang.autodd import cli_main; words = sys.argv[1:]; del sys.argv[1:]; cli_main(words)"


@dataclass
class Figures:
    seconds: float
    candidates: int
    tokens: int
    cut_off: bool = False


def timed(command: list[str], folder: str, cores: list[int], cutoff: float, **environment: str) -> tuple[float, str]:
    environment = {**os.environ, "TILELANG_CACHE_DIR": f"{folder}/cache", "PYTHONUNBUFFERED": "1", **environment}
    with open(f"{folder}/stdout", "w+") as stdout:
        started = time.perf_counter()
        pinned = ["taskset", "-c", ",".join(map(str, cores)), sys.executable, *command]
        streams = {"stdout": stdout, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen(pinned, cwd=folder, env=environment, start_new_session=True, **streams)
        try:
            process.wait(cutoff)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
        return min(cutoff, time.perf_counter() - started), Path(stdout.name).read_text(errors="replace")


def ours(script: Path, case: dict, cores: list[int], **environment: str) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--arch", case["arch"], "-j", "2", "-o", "out.py", "--json", f"--err-msg={case['err_msg']}"]
        seconds, said = timed(["-m", "tiletools.autodd", str(script), *flags], folder, cores, 600, **environment)
    result = json.loads(said)
    assert result["confirmed"], result
    return Figures(seconds, result["candidates"], result["tokens_after"])


def cold_and_warm(case: dict, cores: list[int]) -> tuple[Figures, Figures]:
    with tempfile.TemporaryDirectory() as home:
        own = {"TMPDIR": home, "XDG_CACHE_HOME": home, "TILETOOLS_SERVER": "1", "CI": ""}
        cold = ours(BUGS / case["file"], case, cores, **own)
        time.sleep(CHORES)
        for each in Path(home).glob("tiletools/builds-*/*"):
            each.unlink()
        warm = ours(BUGS / case["file"], case, cores, **own)
        timed(["-m", "tiletools", "server", "stop"], home, cores, 60, **own)
        time.sleep(1)  # until the server has removed its files
    return cold, warm


def theirs(case: dict, cores: list[int], cutoff: float) -> Figures | None:
    """None if it never saw the failure: then it accepts no candidate that is smaller than the script."""
    if not case["err_msg"]:
        return None
    script = BUGS / case["file"]
    with tempfile.TemporaryDirectory() as folder:
        environment = {
            "TILELANG_DEFAULT_TARGET": json.dumps({"kind": "cuda", "arch": case["arch"]}),
            "PYTHONPATH": os.pathsep.join([str(script.parent), os.environ.get("PYTHONPATH", "")]),
        }
        flags = [str(script), "--err-msg", case["err_msg"], "-o", "out.py", "-j", "2"]
        seconds, said = timed(["-c", PEER, *flags], folder, cores, cutoff, **environment)
        output = Path(folder, "out.py")
        if "Accept length" not in said or not output.exists():
            return None
        candidates = max(map(int, re.findall(r"Dispatched (\d+) tasks", said)), default=0)
        return Figures(seconds, candidates, size_of(output.read_text()).tokens, seconds >= cutoff)


def compare(names: list[str], lanes: int, cutoff: float | None) -> None:
    cores = sorted(os.sched_getaffinity(0))
    free: queue.Queue[list[int]] = queue.Queue()
    for lane in range(lanes):
        free.put(cores[2 * lane : 2 * lane + 2])

    first = CASES[names[0]]
    ours(BUGS / first["file"], first, cores[:2], TILETOOLS_SERVER="0")  # it brings PyTorch from the disk

    def both(name: str) -> tuple[Figures, Figures, Figures | None, int]:
        case, lane = CASES[name], free.get()
        try:
            row = *cold_and_warm(case, lane), cutoff and theirs(case, lane, cutoff)
        finally:
            free.put(lane)
        print(name, *row, file=sys.stderr, flush=True)
        return *row, size_of((BUGS / "minima" / f"{name}.py").read_text()).tokens

    with ThreadPoolExecutor(lanes) as pool:
        rows = dict(zip(names, pool.map(both, names), strict=True))
    print("| script | cold | warm | TileLang's | ratio | candidates | TileLang's | tokens | TileLang's | minimum |")
    print("| --- " * 10 + "|")
    for name, (cold, our, peer, least) in sorted(rows.items()):
        time_, ratio = (
            (f"{peer.seconds:.0f}{'+' * peer.cut_off}", f"{peer.seconds / our.seconds:.1f}") if peer else "--"
        )
        rest = (our.candidates, peer.candidates if peer else "-", our.tokens, peer.tokens if peer else "-", least)
        print(f"| {name} | {cold.seconds:.1f} | {our.seconds:.1f} | {time_} | {ratio} | {' | '.join(map(str, rest))} |")
    print(f"\ntokens / minimum: {statistics.geometric_mean(row[1].tokens / row[3] for row in rows.values()):.2f}")
    for at, state in enumerate(("cold", "warm")):
        print(f"{state}, median: {statistics.median(row[at].seconds for row in rows.values()):.1f} s")
        if ratios := [row[2].seconds / row[at].seconds for row in rows.values() if row[2]]:
            print(f"{state}, times faster, over {len(ratios)} scripts: {statistics.geometric_mean(ratios):.1f}")


def search_seconds(script: Path, arch: str, jobs: int) -> tuple[float, float, float, str]:
    """The first run, the search, the whole reduction, and its result. TileLang is imported before the clock starts."""
    marks = []
    result = reduce(script, arch=arch, jobs=jobs, check=False, on_progress=lambda now: marks.append(now))
    confirming = next(each.seconds for each in marks if each.rewrite.startswith("confirm"))
    return marks[0].seconds, confirming - marks[0].seconds, result.seconds, result.text


def scaling(names: list[str], counts: list[int]) -> None:
    """The search alone, with each number of jobs. The speed-up is that of the last."""
    search_seconds(BUGS / "minima" / "logit_penalties.py", "sm_80", 2)
    print(f"| script | {' | '.join(f'-j {jobs}' for jobs in counts)} | speed-up | distinct results |")
    print("| --- " * (len(counts) + 3) + "|")
    for name in names:
        runs = [search_seconds(BUGS / CASES[name]["file"], CASES[name]["arch"], jobs) for jobs in counts]
        seconds = " | ".join(f"{each[1]:.1f} s" for each in runs)
        print(f"| {name} | {seconds} | {runs[0][1] / runs[-1][1]:.1f} | {len({each[3] for each in runs})} |")


def padded(lines: int) -> str:
    """window_attention.py after enough other kernels and helpers, all of which run, to have this many lines."""
    text = (BUGS / "window_attention.py").read_text()
    filler = (BUGS.parent / "snippets" / "filler.py").read_text().partition("import tilelang.language as T\n")[2]
    count = (lines - text.count("\n")) // filler.count("\n")
    others = "".join(filler.replace("_0", f"_{index}").replace("0.5", f"{index}.5") for index in range(count))
    return text.replace("\n\nif __name__", f"{others}\n\nif __name__")


def growth() -> None:
    search_seconds(BUGS / "minima" / "logit_penalties.py", "sm_80", 2)
    print("| lines | first run | the rest | tokens |\n| --- | --- | --- | --- |")
    folder, rests = Path(tempfile.mkdtemp()), []
    for lines in (300, 3000):
        (script := folder / f"padded_{lines}.py").write_text(padded(lines))
        first, _, whole, text = search_seconds(script, "sm_80", 2)
        rests.append(whole - first)
        print(f"| {script.read_text().count(chr(10))} | {first:.1f} s | {rests[-1]:.1f} s | {size_of(text).tokens} |")
    print(f"\ngrowth: {rests[1] / rests[0]:.2f}")
    shutil.rmtree(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("peer", "ours", "jobs", "growth"))
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--lanes", type=int, default=1)
    parser.add_argument("--cutoff", type=float, default=600)
    parser.add_argument("--jobs", default="1,2,4,8")
    args = parser.parse_intermixed_args()
    if args.what == "growth":
        growth()
    elif args.what == "jobs":
        scaling(args.names or list(CASES), [int(each) for each in args.jobs.split(",")])
    else:
        compare(args.names or list(CASES), args.lanes, args.cutoff if args.what == "peer" else None)


if __name__ == "__main__":
    main()
