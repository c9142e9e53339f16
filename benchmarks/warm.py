"""Each command cold and with a warm server, beside its peer.

    python benchmarks/warm.py [compile] [check] [report] [--only NAME ...]

Cold is with no server and an empty cache. Warm is with a server that has done such work before, for another kernel or
another edit. AutoDD's figures come from autodd.py.
"""

import argparse
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from autodd import BUGS, CASES, CHORES

OPERATORS = BUGS.parent / "operators"
EDITS = (2, 3, 4, 5, 6)
LOWER = """
import tilelang, matmul
from tvm.target import Target
with Target(dict(kind="cuda", arch="{arch}")) as target:
    print(tilelang.lower(matmul.{call}, target=target).kernel_source)
"""
LOOP = """
import tilelang, {module}
for arch in ("sm_80", "sm_90a", "sm_100a"):
    tilelang.compile({module}.{call}, target=dict(kind="cuda", arch=arch))
"""
CHECKED = {
    "rms_norm": "build_rms_norm(4096, eps={}e-6)",
    "matmul": "build_matmul(1024, 1024, 1024 * {})",
    "flash_attention": "build_attention(2, 4, 512 * {}, 64)",
}


def seconds(*words, **variables):
    started = time.perf_counter()
    options = {"cwd": OPERATORS, "env": {**os.environ, **variables}, "check": True, "capture_output": True}
    subprocess.run([sys.executable, "-B", *words], **options)
    return time.perf_counter() - started


def tiletools(*words):
    return seconds("-m", "tiletools", *words)


def forget(*, server):
    if server:
        tiletools("server", "stop")
    for each in Path(os.environ["XDG_CACHE_HOME"]).glob("tiletools/builds-*/*"):
        each.unlink()


def edits(command, peer):
    """Ours cold; the peer and ours in turns after each edit; ours again. Both take the number of an edit."""
    forget(server=True)
    cold = tiletools(*command(1))
    time.sleep(CHORES)
    turns = [(seconds("-c", peer(each), TILELANG_DISABLE_CACHE="1"), tiletools(*command(each))) for each in EDITS]
    theirs, warm = map(statistics.median, zip(*turns, strict=True))
    again = statistics.median(tiletools(*command(EDITS[-1])) for _ in EDITS)
    return f"{theirs:.1f} s | {cold:.1f} s | {warm:.2f} s | {again:.2f} s | {theirs / warm:.1f} |"


def as_tir(call):
    return call.replace("(", ".get_tir(", 1)


def compile_only(_):
    call = "build_matmul(1024, 1024, 1024 * {})"
    for arch in ("sm_80", "sm_90a", "sm_100a"):
        row = edits(
            lambda edit, arch=arch: ("compile-only", "matmul.py", "--arch", arch, "--call", call.format(edit)),
            lambda edit, arch=arch: LOWER.format(arch=arch, call=as_tir(call.format(edit))),
        )
        print(f"| `compile-only`, GEMM for {arch} | {row}", flush=True)


def check(_):
    for module, call in CHECKED.items():
        row = edits(
            lambda edit, module=module, call=call: ("check", f"{module}.py", "--no-run", "--call", call.format(edit)),
            lambda edit, module=module, call=call: LOOP.format(module=module, call=as_tir(call.format(edit))),
        )
        print(f"| `check --no-run`, {module} | {row}", flush=True)


def milestones(case):
    """Seconds to the verdict and to the reproducer. The search for fixes, which follows, is cut off."""
    with tempfile.TemporaryDirectory() as folder:
        started, times = time.perf_counter(), []
        command = [sys.executable, "-m", "tiletools", "report", BUGS / case["file"]]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as run:
            for starts in (("This is ", "It is not clear"), ("The reproducer is in",)):
                next(line for line in run.stdout if line.startswith(starts))
                times.append(time.perf_counter() - started)
            run.send_signal(signal.SIGKILL)
    return times


def report(args):
    print("| script | cold: verdict | reproducer | warm: verdict | reproducer |")
    rows = []
    for name in args.only:
        forget(server=True)
        cold = milestones(CASES[name])
        time.sleep(CHORES)
        forget(server=False)
        rows.append([*cold, *milestones(CASES[name])])
        print(f"| {name} | {' | '.join(f'{each:.1f}' for each in rows[-1])} |", flush=True)
    print(f"| median | {' | '.join(f'{statistics.median(each):.1f}' for each in zip(*rows, strict=True))} |")


def main():
    parts = {"compile": compile_only, "check": check, "report": report}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--only", nargs="+", default=list(CASES))
    args = parser.parse_args()
    home = tempfile.mkdtemp()
    os.environ.update(TMPDIR=home, XDG_CACHE_HOME=home, TILETOOLS_SERVER="1", CI="")
    print("| work | peer | cold | warm, edited | warm, again | peer / edited |")
    try:
        for each in args.parts:
            parts[each](args)
    finally:
        tiletools("server", "stop")
        shutil.rmtree(home)


if __name__ == "__main__":
    main()
