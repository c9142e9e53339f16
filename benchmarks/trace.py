"""What a trace costs, beside TileLang's tracer: time, disk, a page of 50 kernels, and Python's start."""

import argparse
import gc
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ATTENTION = ROOT / "fixtures" / "operators" / "flash_attention.py"
TRACERS = {"none": None, "tiletools": "tiletools.trace", "TileLang": "tilelang.tools.lower_trace"}
KERNELS = 50


def lower_once(tracer, folder):
    """In a new process: print the seconds of one lowering, with all that the tracer writes."""
    import importlib
    import runpy

    import tilelang
    from tilelang import tvm

    if TRACERS[tracer]:
        importlib.import_module(TRACERS[tracer]).enable(mode="html", trace_dir=folder)
    func = runpy.run_path(str(ATTENTION))["build_attention"].get_tir(2, 8, 1024, 64)
    gc.collect()  # the imports leave a full collection due, which would fall inside some runs and outside others
    started = time.perf_counter()
    with tvm.transform.PassContext(opt_level=3), tvm.target.Target({"kind": "cuda", "arch": "sm_90a"}) as target:
        tilelang.lower(func, target=target)
    print(time.perf_counter() - started)


def lowering(scratch, rounds):
    seconds = {name: [] for name in TRACERS}
    for number in range(rounds):
        for name in TRACERS:
            command = [sys.executable, __file__, "--lower", name, scratch / f"{name}{number}"]
            done = subprocess.run(command, capture_output=True, text=True, check=True, cwd=scratch)
            seconds[name].append(float(done.stdout.split()[-1]))
    plain, ours, theirs = (statistics.median(seconds[name]) for name in TRACERS)
    print(f"Lowering flash attention for sm_90a, median of {rounds} new processes")
    print(f"  no trace   {plain:5.2f} s")
    for name, median in (("tiletools", ours), ("TileLang", theirs)):
        files = [path for path in (scratch / f"{name}0").rglob("*") if path.is_file() and not path.is_symlink()]
        page = max(path.stat().st_size for path in files if path.name == "report.html")
        on_disk = {path.stat().st_ino: path.stat().st_size for path in files}
        sizes = f"page {page / 1e6:.2f} MB, all files {sum(on_disk.values()) / 1e6:.2f} MB"
        print(f"  {name:10} {median:5.2f} s  {median / plain:.2f} times  {sizes}")
    print(f"  tiletools adds {(ours - plain) / (theirs - plain):.2f} of what TileLang adds")


def many_kernels(scratch):
    from playwright.sync_api import sync_playwright

    calls = [f"--call=build_attention(2, 8, {64 * (number + 4)}, 64)" for number in range(KERNELS)]
    report = scratch / "many.html"
    command = [sys.executable, "-m", "tiletools.trace", ATTENTION, "--arch", "sm_90a", "-o", report, *calls]
    subprocess.run(command, capture_output=True, check=True, cwd=scratch)
    seconds = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(5):
            page = browser.new_page()
            started = time.perf_counter()
            page.goto(report.as_uri())
            page.wait_for_selector("#diff .line")
            page.evaluate("new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)))")
            seconds.append(time.perf_counter() - started)
            assert page.locator("#kernel option").count() == KERNELS
            page.close()
    size = report.stat().st_size / 1e6
    print(f"A page of {KERNELS} such kernels ({size:.1f} MB) opens in {statistics.median(seconds):.2f} s, median of 5")


def start_up(scratch, runs=200):
    texts = {"no .pth file": None, "an empty one": "", "the hook": (ROOT / "tiletools_trace.pth").read_text()}
    seconds = {name: [] for name in texts}
    for name, text in texts.items():
        venv.create(scratch / name, symlinks=True)
        if text is not None:
            (next((scratch / name).glob("lib/*/site-packages")) / "hook.pth").write_text(text)
    for _ in range(runs):
        for name, times in seconds.items():
            started = time.perf_counter()
            subprocess.run([scratch / name / "bin" / "python", "-c", "pass"], check=True)
            times.append(time.perf_counter() - started)
    medians = (f"{statistics.median(times) * 1000:.2f} ms with {name}" for name, times in seconds.items())
    print(f"Python starts in {', '.join(medians)}; median of {runs}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="processes for each tracer")
    parser.add_argument("--lower", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.lower:
        lower_once(*args.lower)
        return
    for name in ("TL_LOWER_TRACE", "TL_LOWER_TRACE_DIR", "TILELANG_PASS_DIFF"):
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory() as folder:
        lowering(Path(folder), args.rounds)
        start_up(Path(folder))
        many_kernels(Path(folder))


if __name__ == "__main__":
    main()
