"""`tiletools report` on the scripts that go wrong when they run: its times, and whether its verdict is the known one.

    python benchmarks/report_runtime.py FOLDER [NAME ...]
    python benchmarks/report_runtime.py FOLDER --on-gpu

The first form leaves each report in the folder. The second runs their reproducers under plain Python, with and without
the first workaround.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tiletools.autodd.source.size import size_of

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"
OF_BUGS = {"clipped_qkv": ("compiler", ["frontend"]), "multimodal_embed": ("author", [])}
OF_BUGS["token_shift"] = "compiler", ["ProducerConsumerWarpSpecialized"]
HANG_SECONDS = 40


def cases():
    """The path, the arch, the blame, the passes and the lines."""
    for each in json.loads((FIXTURES / "runtime" / "cases.json").read_text()):
        lines = [] if (each["blame"], each["kinds"]) == ("author", ["mismatch"]) else each["lines"]
        yield FIXTURES / "runtime" / each["file"], each["arch"], each["blame"], each["passes"], lines
    for each in json.loads((FIXTURES / "miscompiled" / "cases.json").read_text()):
        yield FIXTURES / "miscompiled" / each["file"], each["arch"], "compiler", each["passes"], each["lines"]
    for each in json.loads((FIXTURES / "bugs" / "cases.json").read_text()):
        if each["name"] in OF_BUGS:
            yield FIXTURES / "bugs" / each["file"], each["arch"], *OF_BUGS[each["name"]], [each["line"]]


def measure(folder, path, arch, blame, passes, lines):
    command = [sys.executable, "-m", "tiletools.report", path, "--arch", arch, "-o", folder / path.stem, "--json"]
    started, known = time.perf_counter(), None
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr:
            known = known or (line.startswith("Fails on:") and time.perf_counter() - started)
        result = json.loads(process.stdout.read())
    seconds, failure = time.perf_counter() - started, result["failure"]
    (folder / f"{path.stem}.json").write_text(json.dumps(result))
    is_right = (
        result["blame"] == blame
        and failure["pass"] in (passes or [None])
        and failure["line"] in (lines or [failure["line"]])
    )
    tokens = result["reproducer"] and size_of(Path(result["reproducer"]).read_text()).tokens
    cells = [path.stem, blame, "as known" if is_right else "WRONG", f"{known:.0f}", f"{seconds:.0f}", tokens or ""]
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
    return blame, known, seconds


def ending(text, path):
    path.write_text(text)
    try:
        done = subprocess.run([sys.executable, path], capture_output=True, text=True, timeout=HANG_SECONDS)
    except subprocess.TimeoutExpired:
        return "hangs"
    return f"fails with {done.stderr.strip().splitlines()[-1][:60]}" if done.returncode else "passes"


def on_gpu(report):
    text, workarounds = (
        (report / "reproducer.py").read_text(),
        json.loads(report.with_suffix(".json").read_text())["workarounds"],
    )
    said = f"{report.name}: it {ending(text, report / 'plain.py')}"
    for each in workarounds[:1]:
        switched = re.sub(r"(tilelang\.compile\(\s*\w+)", rf"\1, pass_configs={each}", text)
        said += f"; with its workaround it {ending(switched, report / 'switched.py')}"
    print(said, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    parser.add_argument("names", nargs="*")
    parser.add_argument("--on-gpu", action="store_true")
    args = parser.parse_args()
    if args.on_gpu:
        with ThreadPoolExecutor() as pool:
            list(pool.map(on_gpu, (each.parent for each in sorted(args.folder.glob("*/reproducer.py")))))
        return
    args.folder.mkdir(parents=True, exist_ok=True)
    print("| script | blame | verdict | seconds to it | seconds in all | tokens |\n" + "| --- " * 6 + "|")
    rows = [measure(args.folder, *each) for each in cases() if each[0].stem in (args.names or [each[0].stem])]
    for blame in dict.fromkeys(each[0] for each in rows):
        known, whole = (statistics.median(each[at] for each in rows if each[0] == blame) for at in (1, 2))
        print(f"{blame}: a median of {known:.0f} s to the verdict, and {whole:.0f} s in all")


if __name__ == "__main__":
    main()
