import json

import pytest

from tiletools.core.cuda.present import present_gpu
from tiletools.core.model.arch import Gpu
from tiletools.core.workers.runner import Workers

OPERATORS = (
    "matmul batched_matmul flash_attention decode_attention rms_norm softmax rope swiglu grouped_gemm cross_entropy"
)

STAGING = """
import sys, torch, tilelang, tilelang.language as T

@tilelang.jit(out_idx=[1])
def make(kib, threads=128):
    @T.prim_func
    def stage(A: T.Tensor((kib * 256,), "float32"), B: T.Tensor((kib * 256,), "float32")):
        with T.Kernel(1, threads=threads):
            tile = T.alloc_shared((kib * 256,), "float32")
            for i in T.Parallel(kib * 256):
                tile[i] = A[i]
            for i in T.Parallel(kib * 256):
                B[i] = tile[kib * 256 - 1 - i]
    return stage

if __name__ == "__main__":
    a = torch.randn(200 * 256, device="cuda")
    torch.testing.assert_close(make(200)(a), a.flip(0))
"""

ON_CPU = """
import sys, torch, tilelang, tilelang.language as T

def make(step):
    @T.prim_func
    def add(A: T.Tensor((4,), "float32"), B: T.Tensor((4,), "float32")):
        with T.Kernel(4) as i:
            B[i] = A[i] + step
    return tilelang.compile(add, out_idx=[1], target="c")

a = torch.randn(4)
make(5)
torch.testing.assert_close(make(1)(a), a + int(sys.argv[1]))
"""


def results(done):
    return {(each["kernel"], each["arch"]): each for each in json.loads(done.stdout)["results"]}


def test_shared_memory_is_held_against_each_archs_limit(tiletools, write):
    done = tiletools("check", write(STAGING), "--arch", "ampere,hopper", "--no-run", "--json")
    small, large = results(done).values()
    assert (done.returncode, small["status"], large["status"]) == (1, "failed", "compiled")
    assert small["failure"]["message"] == "a block needs 200 KiB of shared memory, and sm_80 allows 163 KiB"
    assert (small["failure"]["line"], json.loads(done.stdout)["failure"]) == (8, small["failure"])
    assert (large["arch"], large["shared_bytes"], large["ran_on"], large["failure"]) == ("sm_90a", 204800, None, None)
    assert large["registers"] > 0


def test_the_table_has_the_stage_the_pass_and_the_line(tiletools, bugs):
    done = tiletools("check", bugs / "minima" / "window_attention.py", "--arch", "sm_80", "--arch", "b200")
    head, row, *rest = done.stdout.splitlines()
    assert (done.returncode, head.split()) == (1, ["kernel", "|", "sm_80", "|", "sm_100a"])
    assert row.count("failed; lower LayoutInference; window_attention.py:12") == 2
    assert "window_attention.py:12: error: Layout infer conflict" in done.stdout
    assert rest[-1].endswith("arch sm_80/sm_100a")


def test_a_crash_of_the_compiler_hides_no_other_kernel(tiletools, write, bugs):
    script = write(f"{(bugs / 'minima' / 'partial_rotary.py').read_text()}\n{ON_CPU}")
    cells = json.loads(tiletools("check", script, "--arch", "sm_80", "--no-run", "--json", "--", "1").stdout)["results"]
    assert [each["status"] for each in cells] == ["failed", "compiled", "compiled"]
    assert cells[0]["failure"]["type"] == "signal"


def test_a_failure_of_the_frontend_has_a_cell(tiletools, bugs):
    done = tiletools("check", bugs / "minima" / "eager_lm_head.py", "--no-run", "--json")
    assert [(each["status"], each["failure"]["stage"]) for each in results(done).values()] == [
        ("failed", "frontend")
    ] * 3


def test_an_autotuner_needs_only_one_config(tiletools, write):
    script = write("""
        import tilelang, tilelang.language as T

        @tilelang.autotune(configs=[{"bad": True}, {"bad": False}])
        @tilelang.jit(target="c")
        def make(bad=False):
            @T.prim_func
            def fill(A: T.Tensor((4,), "float32")):
                with T.Kernel(4) as i:
                    for j in T.Parallel(4):
                        if bad:
                            for k in T.Pipelined(2, num_stages=2):
                                A[k] = 0
                        A[j] = 1
            return fill

        make()
    """)
    done = tiletools("check", script, "--arch", "sm_80", "--no-run", "--configs", "1")
    rows = [row.split(";")[0].split() for row in done.stdout.splitlines()[1:3]]
    assert (done.returncode, rows) == (0, [["fill(bad=True)", "|", "failed"], ["fill(bad=False)", "|", "compiled"]])


@pytest.mark.parametrize(("expected", "status"), [(1, 0), (2, 1)])
def test_what_ran_says_where_and_whether_the_checks_passed(tiletools, write, monkeypatch, expected, status):
    monkeypatch.setattr(Workers, "gpus", lambda _: (Gpu("A100", (8, 0)),))
    done = tiletools("check", write(ON_CPU), "--arch", "sm_80,sm_90a", "--json", "--", expected)
    seeded, launched, *idle = json.loads(done.stdout)["results"]
    assert (done.returncode, launched["status"], launched["ran_on"]) == (status, "ran", "the CPU")
    assert launched["checks_passed"] is not bool(status)
    assert (launched["failure"] or {}).get("line") == (12 if status else None)
    assert (seeded["status"], seeded["seeded"]) == (("compiled", False) if status else ("ran", True))
    assert (launched["arch"], idle) == ("c", [])
    assert "no GPU at hand can run sm_90a" in done.stderr


def test_a_failure_after_a_launch_has_one_cell_of_its_own(tiletools, write, monkeypatch):
    monkeypatch.setattr(Workers, "gpus", lambda _: (Gpu("A100", (8, 0)),))
    script = write(ON_CPU.replace("make(5)\n", "") + "make('one')")
    cells = json.loads(tiletools("check", script, "--arch", "sm_80", "--json", "--", "1").stdout)["results"]
    assert [(each["status"], each["checks_passed"]) for each in cells] == [("ran", None), ("failed", None)]
    assert (cells[1]["failure"]["stage"], cells[1]["failure"]["line"]) == ("frontend", 7)


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--arch", "sm_80,volta"], 2, "unknown arch 'volta'"),
        (["--arch", ","], 2, "--arch needs at least one arch"),
        (["--sanitize", "--no-run"], 2, "not allowed with"),
        (["--kernel", "other", "--no-run"], 1, "no kernel named 'other'; it has stage"),
        (["--pass-config", "disable_wgmma=true"], 2, "did you mean tl.disable_wgmma?"),
        (["--pass-config", "tl.disable_wgmma=maybe"], 2, "tl.disable_wgmma cannot be 'maybe'"),
    ],
)
def test_bad_input(tiletools, write, words, status, message):
    done = tiletools("check", write(STAGING), *words)
    assert done.returncode == status
    assert message in done.stderr


no_gpu = pytest.mark.skipif(bool(present_gpu()), reason="a GPU would run it")


@no_gpu
def test_without_a_gpu_each_arch_is_simulated(tiletools, bugs):
    done = tiletools("check", bugs.parent / "runtime" / "block_sparse_linear.py", "--arch", "sm_80,sm_90a", "--json")
    right, wrong = results(done).values()
    assert (done.returncode, right["status"], right["checks_passed"], right["findings"]) == (1, "simulated", True, [])
    assert (wrong["status"], wrong["ran_on"], wrong["findings"]) == ("simulated", None, [wrong["failure"]])
    facts = [wrong["failure"][key] for key in ("type", "blame", "pass", "line")]
    assert facts == ["mismatch", "compiler", "ProducerConsumerWarpSpecialized", 27]


@no_gpu
def test_an_incomplete_simulation_stays_compiled_and_an_idle_kernel_gets_inputs(tiletools, write, operators):
    script = write(f"{(operators / 'softmax.py').read_text()}\n{STAGING.partition('if __name__')[0]}make(1)")
    done = tiletools("check", script, "--arch", "sm_80", "--budget", "0.01", "--json")
    large, idle = results(done).values()
    assert (done.returncode, large["status"], bool(large["reason"])) == (0, "compiled", True)
    assert (idle["status"], idle["seeded"], idle["checks_passed"]) == ("simulated", True, None)


def expected_status(arch):
    return "ran" if present_gpu().runs(arch) else "simulated"


@pytest.mark.gpu
@pytest.mark.parametrize("name", OPERATORS.split())
def test_the_operators_run_and_match(tiletools, operators, name):
    done = tiletools("check", operators / f"{name}.py", "--json")
    assert done.returncode == 0, done.stderr
    assert {arch for _, arch in results(done)} == {"sm_80", "sm_90a", "sm_100a"}
    for (_, arch), cell in results(done).items():
        ran = expected_status(arch) == "ran"
        assert (cell["status"], cell["checks_passed"]) == (expected_status(arch), True)
        assert cell["ran_on"] == (present_gpu().name if ran else None)
        assert cell["through_ptx"] == (ran and not present_gpu().runs_natively(arch))


@pytest.mark.gpu
def test_what_exceeds_its_own_arch_is_not_run_on_a_larger_gpu(tiletools, write):
    cells = results(tiletools("check", write(STAGING), "--json")).values()
    assert [each["status"] for each in cells] == ["failed", expected_status("sm_90a"), expected_status("sm_100a")]
    assert next(iter(cells))["ran_on"] is None


@pytest.mark.gpu
def test_a_reproducer_gets_the_index_tensors_of_its_original(tiletools, write, bugs):
    original = bugs / "multimodal_embed.py"
    script = write(f"{original.read_text().partition('def reference')[0]}embed(Config())")
    [alone] = results(tiletools("check", script, "--arch", "sm_80", "--json")).values()
    assert (alone["status"], alone["seeded"]) == ("ran", True)
    [cell] = results(tiletools("check", script, "--arch", "sm_80", "--inputs-from", original, "--json")).values()
    assert (cell["status"], cell["failure"]["stage"], cell["failure"]["line"]) == ("failed", "run", 53)


@pytest.mark.gpu
def test_a_kernel_that_is_only_lowered_is_launched_and_sanitized(tiletools, write):
    script = write("""
        import tilelang, tilelang.language as T

        @T.prim_func
        def reverse(A: T.Tensor((256,), "float32"), B: T.Tensor((256,), "float32")):
            with T.Kernel(1, threads=256):
                tile = T.alloc_shared((256,), "float32")
                t = T.get_thread_binding()
                tile[t] = A[t]
                B[t] = tile[255 - t]

        with tilelang.tvm.target.Target({"kind": "cuda", "arch": "sm_80"}) as target:
            tilelang.lower(reverse, target)
    """)
    racing = ["--pass-config", "tl.disable_thread_storage_sync=true"]
    done = tiletools("check", script, "--arch", "sm_80", "--sanitize", *racing)
    assert done.returncode == 1
    assert "seeded inputs; findings: racecheck;" in done.stdout
    assert "script.py:8: error: Race on shared memory" in done.stdout
