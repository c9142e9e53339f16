"""What counts as the same failure."""

import functools
import itertools
from dataclasses import replace

import pytest

from tiletools.autodd.judging.by_simulator.charge import Charge
from tiletools.autodd.judging.by_simulator.simulated_judge import SimulatedJudge
from tiletools.autodd.judging.goal import Goal
from tiletools.autodd.judging.gpu import first_runs
from tiletools.autodd.judging.running.same_values import SameValues, shrinking
from tiletools.autodd.judging.running.script_judge import ScriptJudge
from tiletools.autodd.source.canonical import canonical
from tiletools.autodd.source.program import Program
from tiletools.core.compiler import store
from tiletools.core.model.request import Mode, Request
from tiletools.core.model.script import load_script
from tiletools.core.run import run_script
from tiletools.core.workers.runner import Limits, Workers, shared_workers

# TileLang applies the constant in the branch to every element.
CLIP = """
import torch, tilelang, tilelang.language as T

@T.prim_func
def clip(X: T.Tensor((64,), "float32"), Y: T.Tensor((64,), "float32")):
    with T.Kernel(1):
        tile = T.alloc_local((64,), "float32")
        for i in T.serial(64):
            tile[i] = X[i]
        for i in T.serial(64):
            value = tile[i]
            if value > 1.0:
                value = 1.0
            Y[i] = value

unused = torch.randn(5)
x = torch.randn(64)
torch.testing.assert_close(tilelang.compile(clip, out_idx=[1], target="c")(x), x.clamp_max(1), atol=0.01, rtol=0)
"""


def first_run(path):
    request = Request(load_script(path), mode=Mode.SIMULATED, locate=False)
    judge = ScriptJudge(request, Goal(None), Limits(60), shared_workers())
    run, record = judge.run(request.script.text, sampled=True)
    return replace(judge, goal=Goal(run.failure)), record


def changed(text, old, new):
    assert old in text
    return text.replace(old, new)


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    path = tmp_path_factory.mktemp("clip") / "clip.py"
    path.write_text(CLIP)
    return first_run(path)


def test_the_first_run_records_the_inputs_and_the_tolerance(clip):
    _, record = clip
    assert record.samples[0].spreads["X"].deviation == pytest.approx(1, abs=0.3)
    assert (record.comparison.shape, record.comparison.tolerance) == ((64,), (0.01, 0))


def test_a_kernel_counts_only_while_it_disagrees_with_its_python_text(clip):
    script, record = clip
    text = record.samples[0].alone
    target = script.run(CLIP)[0].kernels[0].kernel.target
    charge = Charge(script.goal.failure, record.samples[0], target, 1)
    judge = SimulatedJudge(charge, script.for_a_kernel()).calibrated(text)
    assert not judge.verdict(changed(text, "Y[i] = value", "pass")).holds
    assert not judge.verdict(changed(text, "tile[i] = X[i]", "pass")).holds  # it reads unwritten memory
    assert not judge.verdict(changed(text, "X: T.Tensor((64,)", "X: T.Tensor((1,)")).holds
    assert not judge.verdict(changed(text, "Y[i] = value", "X[i] = value")).holds
    program = judge.verdict(changed(text, "value = tile[i]", "value = X[i]")).program
    assert script.verdict(program).failure.pass_name == "frontend"
    repaired = changed(program, "if value > 1.0:\n                value = 1.0", "value = T.min(value, 1.0)")
    assert script.run(repaired)[0].failure is None


def test_without_an_opinion_the_kernel_and_the_reference_stay(clip):
    script, _ = clip
    text = canonical(CLIP)
    judge = SameValues.calibrated(script, text)
    assert judge.verdict(changed(text, "unused = torch.randn(5)\n", "")).holds
    for old, new in (("Y[i] = value", "pass"), ("x.clamp_max(1)", "x"), ("atol=0.01", "atol=0")):
        assert not judge.verdict(changed(text, old, new)).holds


def _stores_under_the_guard(request):
    inner = Workers()  # as the one that the sanitizer starts
    inner.prepare(store.sharing())
    return run_script(request, finish=lambda *_: store.stored("a key", lambda: 7), workers=inner).ending.value


def test_a_guarded_candidate_of_another_fork_server_can_use_the_store(write):
    shared_workers().prepare(store.prepare_quick_builds)
    assert shared_workers().run(_stores_under_the_guard, Request(load_script(write("pass")))).unwrap() == 7


def test_sizes_shrink_only_to_multiples_of_their_tiles():
    program = Program("rows, columns, tile = (1024, 96, 32)\nf(1024)\n")
    edits = shrinking({1024, 96}).edits(program)
    assert [[patch.text for patch in edit] for edit in edits] == [[str(n)] * 2 for n in (32, 64, 128, 256, 512)]


def test_a_rare_failure_is_measured_and_then_repeated_enough(write, monkeypatch):
    """Every fourth run gets the bad branch."""
    turn, usual = itertools.count(1), ScriptJudge.run

    @functools.wraps(usual)
    def run(self, text, **options):
        return usual(self, f"rare = {next(turn) % 4 == 0}\n{text}", **options)

    dry = run_script(Request(load_script(write("assert not globals().get('rare'), 'bad luck'\n"))))
    monkeypatch.setattr(ScriptJudge, "run", run)
    observed = first_runs.observe(dry, None, 60, shared_workers(), sanitized=False, echo=None)
    assert (observed.hits, observed.runs, observed.judge.repeats) == (6, 24, 14)
    assert observed.judge.verdict(dry.request.script.text).holds
    assert not observed.judge.verdict("pass\n").holds


def test_of_a_file_of_tests_the_first_failed_comparison_is_recorded(write):
    tests = """
        import torch

        def test_wrong():
            torch.testing.assert_close(torch.ones(3), torch.zeros(3), atol=0.5, rtol=0)

        def test_right():
            torch.testing.assert_close(torch.ones(5), torch.ones(5))
    """
    _, record = first_run(write(tests, "test_two.py"))
    assert (record.comparison.shape, record.comparison.tolerance, record.comparison.wrong) == ((3,), (0.5, 0), 1)
