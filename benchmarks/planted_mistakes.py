"""Plants ordinary mistakes in kernels that work, and counts those for which `tiletools report` finds a fix.

    python benchmarks/planted_mistakes.py FOLDER --examples EXAMPLES [--only WORD ...]
    python benchmarks/planted_mistakes.py FOLDER --on-gpu

The first form leaves each script in the folder, with a copy for each fix. The second runs those copies under plain
Python.
"""

import argparse
import json
import re
import shutil
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tiletools.core.workers.runner import available_cores

OPERATORS = Path(__file__).resolve().parent.parent / "fixtures" / "operators"
AMPERE, HOPPER = "sm_80", "sm_90a"
COPY_THEN_GEMM = "warp_specialize/example_warp_specialize_gemm_copy_0_gemm_1.py"
BARRIER_PIPE = "warp_specialize/example_warp_specialize_gemm_barrierpipe_stage2.py"
SOFT_PIPE = "warp_specialize/example_warp_specialize_gemm_softpipe_stage2.py"
GEMM, SPLIT_K = "gemm/example_gemm.py", "gemm_splitk/example_tilelang_gemm_splitk.py"
# The script, the arch, and either a name with its new value or the start of a statement to drop. The first one changes.
MISTAKES = (
    ("matmul.py", AMPERE, "tile_m", 24),
    ("matmul.py", HOPPER, "tile_n", 100),
    ("matmul.py", AMPERE, "tile_k", 8),
    ("matmul.py", HOPPER, "tile_k", 512),
    ("swiglu.py", AMPERE, "tile", 40),
    ("swiglu.py", HOPPER, "depth", 20),
    ("batched_matmul.py", AMPERE, "tile", 8),
    ("flash_attention.py", AMPERE, "tile", 32),
    ("grouped_gemm.py", HOPPER, "depth", 24),
    (GEMM, AMPERE, "block_M", 24),
    (GEMM, HOPPER, "block_K", 12),
    ("quickstart.py", AMPERE, "block_N", 20),
    (SPLIT_K, HOPPER, "block_M", 72),
    ("matmul.py", AMPERE, "threads", 96),
    ("matmul.py", HOPPER, "threads", 2048),
    ("swiglu.py", HOPPER, "threads", 160),
    ("batched_matmul.py", AMPERE, "threads", 16),
    ("flash_attention.py", AMPERE, "threads", 512),
    ("softmax.py", AMPERE, "threads", 96),
    (GEMM, HOPPER, "threads", 192),
    ("quickstart.py", AMPERE, "threads", 224),
    ("matmul.py", AMPERE, "stages", 12),
    ("swiglu.py", AMPERE, "num_stages", 8),
    ("flash_attention.py", HOPPER, "stages", 16),
    ("batched_matmul.py", HOPPER, "num_stages", 16),
    (GEMM, AMPERE, "num_stages", 11),
    ("quickstart.py", HOPPER, "num_stages", 20),
    ("matmul.py", AMPERE, "T.clear(total", None),
    ("swiglu.py", HOPPER, "T.clear(up", None),
    ("flash_attention.py", HOPPER, "T.clear(scores", None),
    ("flash_attention.py", AMPERE, "T.clear(mass", None),
    ("flash_attention.py", HOPPER, "T.fill(peak", None),
    ("cross_entropy.py", AMPERE, "T.clear(mass", None),
    ("decode_attention.py", AMPERE, "T.clear(mixed", None),
    (GEMM, HOPPER, "T.clear(", None),
    (SPLIT_K, AMPERE, "T.clear(", None),
    (COPY_THEN_GEMM, HOPPER, "T.barrier_wait(data", None),
    (COPY_THEN_GEMM, HOPPER, "T.clear(", None),
    (SOFT_PIPE, HOPPER, "T.barrier_wait(data", None),
    (BARRIER_PIPE, HOPPER, "T.mbarrier_wait_parity(mbarrier=mbars[ko % num_stages],", None),
)


def planted(text, name, value):
    if value is None:
        text, count = re.subn(rf"(?m)^( *){re.escape(name)}.*", r"\1pass", text, count=1)
    else:
        text, count = re.subn(rf"\b({name} ?= ?)\d+", rf"\g<1>{value}", text, count=1)
    assert count, name
    return text


def measure(folder, source, arch, name, value):
    """The seconds, whether the script fails, and the number of fixes."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    (script := folder / "script.py").write_text(planted(source.read_text(), name, value))
    command = [sys.executable, "-m", "tiletools.report", script, "--arch", arch, "-o", folder / "report", "--json"]
    started = time.perf_counter()
    output = subprocess.run(command, capture_output=True, text=True).stdout
    seconds, result = time.perf_counter() - started, json.loads(output)
    (folder / "result.json").write_text(output)
    for number, fix in enumerate(fixes := result.get("fixes", []), 1):
        patch = ["patch", "--silent", "-p1", "-o", f"fixed_{number}.py"]
        subprocess.run(patch, input=fix["patch"], text=True, cwd=folder, check=True)
    found = "; ".join(each["title"] for each in fixes) or ("none" if result["failure"] else "it does not fail")
    mistake = f"no {name}" if value is None else f"{name}={value}"
    print(f"| {source.stem} | {arch} | {mistake} | {result.get('blame')} | {seconds:.0f} | {found} |", flush=True)
    return seconds, bool(result["failure"]), len(fixes)


def passes(script):
    done = subprocess.run(["timeout", "120", sys.executable, script], capture_output=True, text=True, cwd=script.parent)
    print(script.parent.name, script.name, done.stderr.strip()[-300:] if done.returncode else "passes", flush=True)
    return not done.returncode


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    parser.add_argument("--examples", type=Path, help="the examples folder of TileLang's source")
    parser.add_argument("--only", nargs="+", default=[""], help="those whose folder's name holds one of these")
    parser.add_argument("--on-gpu", action="store_true")
    args = parser.parse_args()
    if args.on_gpu:
        with ThreadPoolExecutor(available_cores()) as pool:
            results = list(pool.map(passes, sorted(args.folder.glob("*/fixed_*.py"), key=lambda each: each.name)))
        print(f"{sum(results)} of {len(results)} fixes pass")
        return not all(results)
    if not args.examples:
        parser.error("give --examples or --on-gpu")
    print("| script | arch | mistake | blame | seconds | fixes |\n" + "| --- " * 6 + "|")
    rows = []
    for number, (file, *mistake) in enumerate(MISTAKES, 1):
        source = OPERATORS / file if (OPERATORS / file).exists() else args.examples / file
        if any(word in (name := f"{number:02}_{source.stem}") for word in args.only):
            rows.append(measure(args.folder / name, source, *mistake))
    failing = [each for each in rows if each[1]]
    median = statistics.median(each[0] for each in failing)
    print(
        f"{sum(each[2] > 0 for each in failing)} of {len(failing)} get a fix; `report` takes a median of {median:.0f} s"
    )
    return False


if __name__ == "__main__":
    sys.exit(main())
