"""Runs each modelled instruction that the GPU has, on the GPU and in the simulator, and compares the results.

    python benchmarks/simulate_instructions.py [WORD ...] [--record FILE]

Results must be equal bit for bit, but any NaN stands for any other. Where the ISA only bounds an error, they must lie
within that bound. The exit status is 1 if any differ.
"""

import argparse
import collections
import json
import sys
from pathlib import Path

import numpy as np
from probes import all_probes
from probes.machines import on_gpu, on_simulator
from probes.probe import digest

from tiletools.core.cuda.present import default_arch, present_gpu


def describe(probe, ours, theirs):
    """The first difference, in words; None if there is none."""
    for mine, real, wrong in zip(ours, theirs, probe.differences(ours, theirs), strict=True):
        if wrong.any():
            at = np.unravel_index(wrong.argmax(), wrong.shape)
            kept = probe.defined() if probe.defined else slice(None)
            given = ", ".join(str(each[kept][at[0]]) for each in probe.operands[:3]) if wrong.ndim == 2 else at[0]
            return f"{wrong.sum()} of {wrong.size} values; for {given} the GPU gives {real[at]}, and we {mine[at]}"
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", help="only the forms whose name holds one of these")
    parser.add_argument("--record", type=Path, help="write a digest of the GPU's results for each exact form")
    args = parser.parse_args()
    gpu, arch = present_gpu() or sys.exit("error: there is no NVIDIA GPU"), default_arch().name
    counts, digests = collections.Counter(), {}
    for name, probe in all_probes().items():
        if not any(word in name for word in args.words or [""]):
            continue
        if (theirs := on_gpu(probe, arch)) is None:
            counts[f"are not in {arch}"] += 1
        elif difference := describe(probe, on_simulator(probe, arch), theirs):
            print(f"{name} differs in {difference}", flush=True)
            counts["differ"] += 1
        else:
            counts["agree within their bounds" if probe.tolerance else "agree bit for bit"] += 1
        if theirs is not None and not probe.tolerance:
            digests[name] = digest(theirs)
    print(f"Forms on the {gpu.name}: {', '.join(f'{count} {words}' for words, count in counts.most_common())}")
    if args.record:
        args.record.write_text(json.dumps({"gpu": gpu.name, "arch": arch, "digests": digests}, indent=0) + "\n")
    return bool(counts["differ"])


if __name__ == "__main__":
    sys.exit(main())
