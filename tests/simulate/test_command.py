"""`tiletools simulate` at the source level, as a user runs it."""

import io
import json
from pathlib import Path

import pytest

RUNTIME = Path(__file__).parents[2] / "fixtures" / "runtime"
CASES = {case["name"]: case for case in json.loads((RUNTIME / "cases.json").read_text())}
OPERATORS = sorted((RUNTIME.parent / "operators").glob("*.py"))
ROWS = """
import torch, tilelang
import tilelang.language as T

@tilelang.jit(out_idx=[1])
def running_sums(rows, extern=False):
    @T.prim_func
    def sums(A: T.Tensor((rows, 2, 4), "float32"), B: T.Tensor((rows, 4), "float32")):
        with T.Kernel(rows, threads=32) as b:
            total = T.alloc_shared((4,), "float32")
            late = T.alloc_shared((2,), "int32")
            T.clear(total)
            for k in T.serial(2):
                for j in T.Parallel(4):
                    total[j] += A[b, k, j]
            late[0] = 7
            if extern:
                T.call_extern("handle", "my_function", T.access_ptr(total, "rw"))
            T.copy(total, B[b, :])
    return sums

a = torch.arange(24.0, device="cuda").view(3, 2, 4)
"""


@pytest.fixture
def level():
    return ["--level", "source"]


@pytest.mark.parametrize("name", CASES)
def test_an_authors_mistake_is_found_and_a_compilers_is_not_laid_to_them(simulate, name):
    case = CASES[name]
    result = simulate(RUNTIME / case["file"], "--arch", case["arch"])
    if case["blame"] == "compiler":
        assert (result["status"], result["verdict"], result["findings"]) == (0, "clean", [])
        return
    first = result["findings"][0]
    assert (result["status"], result["verdict"], first["blame"]) == (1, "faulty", "author")
    assert first["kind"] in case["kinds"]
    assert first["line"] in case["lines"] or first["kind"] == "mismatch"
    assert [result["failure"][key] for key in ("stage", "line", "message")] == ["run", first["line"], first["message"]]


@pytest.mark.parametrize("path", [*sorted((RUNTIME / "mended").glob("*.py")), *OPERATORS], ids=lambda path: path.stem)
def test_a_right_script_is_clean(simulate, path):
    result = simulate(path)
    assert (result["status"], result["verdict"], result["checks_passed"], result["failure"]) == (0, "clean", True, None)
    assert all(each["complete"] and each["blocks_run"] == each["blocks"] for each in result["launches"])
    assert "ok\n" in result["stderr"]


def test_a_fault_of_the_frontend_is_the_compilers(simulate, bugs):
    assert [(each["kind"], each["blame"]) for each in simulate(bugs / "clipped_qkv.py")["findings"]] == [
        ("mismatch", "compiler")
    ]


def test_a_mismatch_is_drawn(tiletools, write, tmp_path):
    script = write(
        ROWS + "b = running_sums(3)(a)\ntorch.testing.assert_close(b, a.sum(1) * torch.tensor([[1], [1], [2]]).cuda())"
    )
    done = tiletools("simulate", script, "--level", "source", "--plot", "wrong.svg")
    assert "script.py:18: error: 4 of the 12 elements of B are wrong: only the last index of axis 0" in done.stdout
    assert "   18 | T.copy(total, B[b, :])" in done.stdout
    assert "4 of the 12 elements" in (tmp_path / "wrong.svg").read_text()


def test_c_code_is_incomplete_and_so_is_all_that_follows(simulate, write):
    result = simulate(write(ROWS + "b = running_sums(3, True)(a)\nassert (running_sums(3)(a * b[:, None]) == 5).all()"))
    assert (result["status"], result["verdict"], result["checks_passed"]) == (3, "incomplete", None)
    assert [each["reason"] for each in result["launches"]] == [
        "script.py:17: the C function my_function is not modelled at the source level",
        "the values of A are not real",
    ]


def test_past_the_budget_a_sample_runs_and_the_check_is_not_made(tiletools, simulate, write):
    script = write(ROWS + "x = torch.ones(10**6, 2, 4, device='cuda')\nassert running_sums(10**6)(x).min() == 2")
    (launch,) = (result := simulate(script, "--budget", "0.1"))["launches"]
    assert (result["verdict"], result["checks_passed"], launch["complete"]) == ("incomplete", None, False)
    assert 2 <= launch["blocks_run"] < launch["blocks"] == 10**6
    assert "--budget 0" in tiletools("simulate", script, "--level", "source", "--budget", "0.1").stdout
    assert simulate(script, "--budget", "0")["checks_passed"] is True


def test_a_loop_simulates_each_distinct_launch_once(simulate, write):
    loop = "for step in range(50):\n    a[0] += step == 30\n    assert torch.equal(running_sums(3)(a), a.sum(1))"
    result = simulate(write(ROWS + loop))
    assert (result["verdict"], len(result["launches"])) == ("clean", 2)


def test_a_check_that_fails_by_rounding_alone_decides_nothing(simulate, write):
    result = simulate(
        write(ROWS + "torch.testing.assert_close(running_sums(3)(a), a.sum(1) * (1 + 2**-22), rtol=0, atol=0)")
    )
    assert (result["verdict"], result["findings"], result["checks_passed"]) == ("incomplete", [], None)


def test_a_launch_that_a_gpu_would_refuse_fails_on_its_line(simulate, write):
    result = simulate(write(ROWS + "running_sums(3)(a.half())"))
    assert (result["verdict"], result["failure"]["name"], result["failure"]["line"]) == ("faulty", "LaunchRefused", 22)


def test_each_test_of_a_file_runs(simulate, write):
    tests = "".join(f"def test_{n}():\n    assert running_sums(3)(a).sum() == {n}\n" for n in (275, 276))
    result = simulate(write(ROWS + tests, "test_sums.py"))
    assert [(each["kind"], each["other_line"]) for each in result["findings"]] == [("mismatch", 23)]


def test_a_launch_that_a_test_expects_to_be_refused_is_no_fault(simulate, write):
    test = "def test_it():\n    with pytest.raises(Exception):\n        running_sums(3)(a.half())\n"
    test += "    assert torch.equal(running_sums(3)(a), a.sum(1))"
    assert simulate(write(f"import pytest{ROWS}{test}", "test_sums.py"))["verdict"] == "clean"


def test_a_check_that_only_counts_does_not_hide_unwritten_values(simulate, write):
    result = simulate(write(ROWS.replace("T.clear(total)", "pass") + "assert (running_sums(3)(a) < -1).sum() == 0"))
    assert [each["kind"] for each in result["findings"]] == ["uninitialised"]


def test_the_autotuner_compares_for_real(simulate, write):
    text = ROWS.replace(
        "@tilelang.jit", "@tilelang.autotune(configs=[{'extern': False}], ref_prog=lambda a: a.sum(SUM))\n@tilelang.jit"
    )
    assert simulate(write(text.replace("SUM", "1") + "running_sums(3)"))["checks_passed"] is True
    result = simulate(write(text.replace("sum(SUM)", "sum(1) + 1") + "running_sums(3)"))
    assert [each["kind"] for each in result["findings"]] == ["mismatch"]


def test_the_autotuners_time_limit_is_not_held_against_the_simulator(simulate, write):
    slow = "timeout=0.01, ref_prog=lambda a: __import__('time').sleep(0.1) or a.sum(1)"
    text = ROWS.replace("@tilelang.jit", f"@tilelang.autotune(configs=[{{'extern': False}}], {slow})\n@tilelang.jit")
    assert simulate(write(text + "running_sums(3)"))["verdict"] == "clean"


def test_a_kernel_prints_as_on_a_gpu(simulate, write):
    script = write(
        ROWS.replace("late[0] = 7", "if b == 1:\n                T.print(total, msg='t')") + "running_sums(3)(a)"
    )
    line = "msg='t' BlockIdx=(1, 0, 0), ThreadIdx=(0, 0, 0): buffer=total, index=3, dtype=float value=26.000000\n"
    assert line in simulate(script)["stderr"]


def test_show_prints_a_blocks_buffers_each_time(simulate, write):
    said = simulate(write(ROWS + "running_sums(3)(a)"), "--show", "14:total", "--show", "15", "--block", "1")["stderr"]
    assert "after script.py:14 in sums, block (1, 0, 0), k = 0:\ntotal [4] =\n[ 8.  9. 10. 11.]\n" in said
    assert "k = 1:\ntotal [4] =\n[20. 22. 24. 26.]\n" in said
    assert "late [2], of which 1 are not written yet =\n[7 --]\n" in said


def test_break_opens_pdb_on_the_buffers(simulate, write, monkeypatch):
    monkeypatch.setattr(
        "sys.stdin", io.StringIO("p int(total.sum()), int(k)\ncontinue\np int(total[0] + A[2, 0, 0])\nquit\n")
    )
    result = simulate(write(ROWS + "running_sums(3)(a)"), "--break", "13", "--block", "2")
    assert "(Pdb) (70, 0)\n" in result["stderr"]
    assert "(Pdb) 52\n" in result["stderr"]
    assert result["verdict"] == "clean"


def test_a_line_that_cannot_be_watched_is_named(simulate, write):
    script = write(ROWS + "running_sums(3)(a)")
    assert "no statement on line 99" in simulate(script, "--show", "99")["error"]
    assert simulate(script, "--break", "13:total")["status"] == 2
    assert "no launch has run script.py:13" in simulate(script, "--show", "13", "--block", "3")["stderr"]


@pytest.mark.parametrize(("allowed", "verdict"), [(True, "incomplete"), (False, "faulty")])
def test_a_reference_that_a_gpu_would_compute_in_tf32_cannot_decide(tiletools, write, allowed, verdict):
    """Another product in TF32 has no bearing on it."""
    script = write(f"""
        import torch, tilelang, tilelang.language as T

        @T.prim_func
        def square(A: T.Tensor((64, 64)), B: T.Tensor((64, 64))):
            with T.Kernel(1):
                a, b = T.alloc_shared((64, 64), "float32"), T.alloc_fragment((64, 64), "float32")
                T.copy(A, a)
                T.gemm(a, a, b, transpose_B=True, clear_accum=True)
                T.copy(b, B)

        x = torch.randn(64, 64, device="cuda")
        torch.backends.cuda.matmul.allow_tf32 = True
        unrelated = x @ x
        torch.backends.cuda.matmul.allow_tf32 = {allowed}
        torch.testing.assert_close(tilelang.compile(square, out_idx=[1])(x), (x @ x.T) * 1, atol=1e-3, rtol=1e-4)
    """)
    assert json.loads(tiletools("simulate", script, "--level", "source", "--json").stdout)["verdict"] == verdict


@pytest.mark.parametrize(
    ("check", "verdict"),
    [
        ("assert torch.equal(y, x) == False", "clean"),
        ("same = torch.allclose(y, x)\nassert not same", "clean"),
        ("if torch.allclose(y, x):\n    raise RuntimeError", "clean"),
        ("if not torch.allclose(y, x):\n    print('differs')", "faulty"),
    ],
)
def test_a_script_may_want_two_tensors_to_differ(tiletools, write, check, verdict):
    script = write("""
        import torch, tilelang, tilelang.language as T

        @T.prim_func
        def twice(X: T.Tensor((8,)), Y: T.Tensor((8,))):
            with T.Kernel(8) as i:
                Y[i] = X[i] * 2

        y = tilelang.compile(twice, out_idx=[1])(x := torch.randn(8, device="cuda"))
    """)
    script.write_text(script.read_text() + check)
    assert json.loads(tiletools("simulate", script, "--level", "source", "--json").stdout)["verdict"] == verdict
