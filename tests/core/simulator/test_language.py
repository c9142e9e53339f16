"""Each kernel of fixtures/simulated gets its verdict. Those that are right also run on a GPU, if there is one."""

import ast
import re
from pathlib import Path

import pytest

from tiletools.core.compiler.store import prepare_quick_builds
from tiletools.core.workers.runner import run_in_worker, shared_workers

FOLDER = Path(__file__).parents[3] / "fixtures" / "simulated"


def functions(name):
    tree = ast.parse((FOLDER / name).read_text())
    return {each.name: each for each in tree.body if getattr(each, "name", "").startswith("test_")}


def simulate_each(path, names, arch="sm_100a", level="source"):
    import importlib
    import sys
    import traceback

    import torch

    from tiletools.simulate import simulating

    sys.path.insert(0, str(path.parent))
    defined, results = vars(importlib.import_module(path.stem)), {}
    for name in names:
        torch.manual_seed(0)
        error = None
        try:
            with simulating(arch=arch, level=level, quiet=True) as simulator:
                defined[name]()
        except Exception:
            error = traceback.format_exc()
        results[name] = simulator.verdict, simulator.findings, simulator.launches, simulator.checks_passed, error
    return results


@pytest.mark.parametrize(
    ("file", "arch", "words", "level"),
    [
        ("right.py", "sm_90a", "", "source"),
        ("right.py", "sm_90a", "barrier", "both"),
        pytest.param("right.py", "sm_90a", "", "both", marks=pytest.mark.slow),
        ("right.py", "sm_80", "product", "both"),
        ("blackwell.py", "sm_100a", "", "both"),
    ],
)
def test_right_kernels_are_clean(file, arch, words, level):
    shared_workers().prepare(prepare_quick_builds)
    names = [name for name in functions(file) if words in name]
    results = run_in_worker(simulate_each, FOLDER / file, names, arch, level).unwrap()
    for name, (_, findings, launches, *rest) in results.items():
        if [each.reason for each in launches] == [
            None,
            "its CUDA includes curand_kernel.h, which is not installed here",
        ]:
            results[name] = "clean", findings, launches, *rest
    assert {name: each for name, each in results.items() if (each[0], *each[3:]) != ("clean", True, None)} == {}


def test_each_mistake_is_found_on_its_line():
    cases, lines = functions("wrong.py"), (FOLDER / "wrong.py").read_text().split("\n")
    results, missed = run_in_worker(simulate_each, FOLDER / "wrong.py", list(cases)).unwrap(), {}
    for name, function in cases.items():
        numbered = [(number, lines[number - 1]) for number in range(function.lineno, function.end_lineno + 1)]
        ((line, kind, words),) = (
            (at, *m.groups()) for at, text in numbered if (m := re.search(r"# (\w+): (.*)", text))
        )
        others = [at for at, text in numbered if text.endswith("# other")]
        found = [(e.kind.value, e.position.line, words in e.message, e.blame) for e in results[name][1]]
        if found != [(kind, line, True, "author")] or others not in (
            [],
            [getattr(results[name][1][0].other, "line", 0)],
        ):
            missed[name] = results[name]
    assert missed == {}


@pytest.mark.gpu
def test_the_right_kernels_pass_on_a_gpu(python):
    done = python("-m", "pytest", "-q", "-p", "no:cacheprovider", FOLDER / "right.py")
    assert done.returncode == 0, done.stdout
