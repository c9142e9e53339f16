"""Each tool once, on scripts that every supported release takes."""

import json
import os
import re
import runpy

import pytest

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.lazy_name import NOTHING, Tie
from tiletools.core.compatibility.release import installed_version
from tiletools.core.model.request import Request
from tiletools.core.model.script import load_script
from tiletools.core.run import run_script
from tiletools.core.workers.runner import run_in_worker

GEMM = """
    import torch, tilelang, tilelang.language as T

    @tilelang.jit(out_idx=[2])
    def build(tile={tile}):
        @T.prim_func
        def gemm(A: T.Tensor((128, 128), "float16"), B: T.Tensor((128, 64), "float16"), C: T.Tensor((128,), "float32")):
            with T.Kernel(T.ceildiv(128, tile), threads=128) as row:
                a = T.alloc_shared((tile, 64), "float16")
                b = T.alloc_shared((64, 64), "float16")
                c = T.alloc_fragment((tile, 64), "float32")
                sums = T.alloc_fragment((tile,), "float32")
                first = row * tile
                {clear}
                for k in T.Pipelined(2, num_stages=2):
                    T.copy(A[first, k * 64], a)
                    T.copy(B[k * 64, 0], b)
                    T.gemm(a, b, c)
                T.reduce_sum(c, sums, dim=1)
                T.copy(sums, C[first])
        return gemm

    a, b = torch.randn(128, 128, device="cuda").half(), torch.randn(128, 64, device="cuda").half()
    torch.testing.assert_close(build()(a, b{view}), (a.float() @ b.float()).sum(1), atol=0.1, rtol=0.01)
"""


@pytest.fixture
def gemm(write):
    return lambda tile=64, clear="T.clear(c)", view="": write(GEMM.format(tile=tile, clear=clear, view=view))


@pytest.fixture
def ask(tiletools):
    return lambda *words: json.loads(tiletools(*words, "--arch", "sm_90a", "--json").stdout)


def test_it_is_that_release_and_every_row_resolves():
    def missing():
        rows = ((name, row) for name, row in vars(ties).items() if isinstance(row, Tie))
        return [name for name, row in rows if not (row.optional or row._older == NOTHING or row.is_present())]

    assert (installed_version("tilelang"), run_in_worker(missing).unwrap()) == (os.environ["EXPECTED_RELEASE"], [])


def test_our_hooks_change_no_kernel(python, write, operators):
    """Against a process that has none of them."""
    builder = f"runpy.run_path({str(operators / 'decode_attention.py')!r})['build_merge'].get_tir(4, 128, 2)"
    target = "with tilelang.tvm.target.Target({'kind': 'cuda', 'arch': 'sm_80'}) as target"
    plain = python("-c", f"import runpy, tilelang\n{target}: print(tilelang.lower({builder}, target).kernel_source)")

    def ours():
        from tiletools.core.compiler.lowering import lower
        from tiletools.core.compiler.spans import SpanKeeper
        from tiletools.core.model.kernel import Boxed, Kernel

        func = eval(builder, {"runpy": runpy})
        return lower(Kernel("merge", Boxed(func), {"kind": "cuda", "arch": "sm_80"}), [SpanKeeper()]).cuda.text

    assert run_in_worker(ours).unwrap().strip() in plain.stdout, plain.stderr


def test_simulate(ask, gemm):
    result = ask("simulate", gemm())
    assert (result["verdict"], [each["level"] for each in result["launches"]]) == ("clean", ["source", "ptx"])


def test_a_finding_has_its_lines(ask, gemm, line_of):
    [finding] = ask("simulate", script := gemm(clear=""), "--level", "source")["findings"]
    assert (finding["line"], finding["other_line"]) == (line_of(script, "T.gemm"), line_of(script, " c = "))


def test_a_layout_of_the_users_reaches_another_worker(ask, write):
    script = write("""
        import tilelang.language as T

        @T.prim_func
        def turn(X: T.Tensor((8, 32), "float32")):
            with T.Kernel(1, threads=32):
                padded, held = T.alloc_shared((8, 32), "float32"), T.alloc_fragment((8, 32), "float32")
                T.annotate_layout({padded: T.Layout((8, 32), lambda i, j: i * 33 + j)})
                T.annotate_layout({held: T.Fragment((8, 32), forward_fn=lambda i, j: (j, i))})
                T.copy(X, padded)
                T.copy(padded, held)
                T.copy(held, X)
    """)
    assert ask("check", script, "--no-run")["failure"] is None


def test_a_refused_launch(ask, gemm, line_of):
    failure = ask("check", script := gemm(view=".float()"), "--no-run")["failure"]
    assert (failure["name"], failure["line"]) == ("LaunchRefused", line_of(script, "assert_close"))


def test_a_compile_error_has_its_line_and_is_reduced(ask, gemm, line_of):
    result = ask("autodd", script := gemm(tile=24), "--no-check")
    assert (result["failure"]["pass"], result["failure"]["line"]) == ("LayoutInference", line_of(script, "T.gemm"))
    assert result["confirmed"] and result["tokens_after"] < 110


def test_the_line_of_a_conflict_that_lies_after_a_variable(tiletools, bugs):
    assert (
        json.loads(tiletools("compile-only", bugs / "window_attention.py", "--json").stdout)["failure"]["line"] == 104
    )


def test_a_kernel_is_built_for_a_gpu_with_a_timelines_probes(gemm):
    """All but its launch needs none."""

    def built(kernel):
        from tiletools import timeline
        from tiletools.core.devices.real.building import build_for_gpu

        with timeline.session(operations=True) as session:
            launcher = build_for_gpu(kernel).adapter.func
        return callable(launcher), len(session.recordings), {site.name for site in sites_of(session.recordings[0].plan)}

    def sites_of(plan):
        return (site for record in plan.records for steps in record for _, site in steps)

    is_launchable, count, names = run_script(Request(load_script(gemm())), built).kernels[0].value
    assert (is_launchable, count) == (True, 1) and {"gemm", "copy", "reduce"} <= {each.split()[0] for each in names}


def test_the_cuda_of_a_line(tiletools, gemm, line_of):
    script = gemm()
    shown = tiletools("trace", script, "--arch", "sm_90a", "--line", line_of(script, "T.gemm")).stdout
    assert "LowerTileOp" in shown and "tl::wgmma_ss" in shown and "AllReduce" not in shown


def test_compile_only_maps_its_cuda(tiletools, gemm, line_of):
    before = tiletools("compile-only", script := gemm()).stdout.partition("tl::mma_sync")[0]
    assert re.findall(r"#line (\d+)", before)[-1] == str(line_of(script, "T.gemm"))


def test_the_structure_tree_names_the_fields_of_a_gemm(gemm):
    from tiletools.trace.visualizer import build_pass_data

    stages = build_pass_data(gemm())[1]
    tree = [row["s"].strip() for row in stages[1]["rows"]]
    assert {"C = c[0:+64, 0:+64]", "K = 64", "C_row = 0", "dim = 1"} <= set(tree)
    assert any(row["s"].strip() == "c = Fragment" for stage in stages for row in stage["rows"])


def test_analyze_and_layout(ask, gemm):
    assert ask("analyze", gemm())["kernels"][0]["gemm_flops"] == 2 * 128 * 128 * 64
    assert {each["name"] for each in ask("layout", gemm())["kernels"][0]["buffers"]} >= {"a", "b", "c", "sums"}


def test_the_autotuner_stops_after_its_configs(ask, gemm):
    script = gemm()
    tuned = "@tilelang.autotune(configs=[{'tile': each} for each in (24, 64, 128)])\n@tilelang.jit"
    script.write_text(script.read_text().replace("@tilelang.jit", tuned))
    result = ask("compile-only", script, "--configs", "1")
    assert (result["failure"], len(result["kernels"])) == (None, 1)


@pytest.mark.gpu
def test_check_runs_the_script_on_a_gpu(tiletools, gemm):
    def statuses(script):
        results = json.loads(tiletools("check", script, "--json").stdout)["results"]
        return {(each["status"], each["checks_passed"]) for each in results if each["ran_on"]}

    script = gemm()
    assert statuses(script) == {("ran", True)}
    script.write_text(script.read_text().replace(".sum(1)", ".mean(1)"))
    assert statuses(script) == {("ran", False)}


@pytest.mark.gpu
def test_report_sees_a_finding_on_a_gpu_too(tiletools, gemm):
    result = json.loads(tiletools("report", gemm(clear="T.fill(c, 1)"), "--json").stdout)
    assert (result["failure"]["type"], result["blame"], bool(result["seen_on"])) == ("mismatch", "author", True)


@pytest.mark.gpu
def test_a_timeline_is_recorded(tiletools, gemm):
    done = tiletools("timeline", gemm(), "-o", "out")
    assert done.returncode == 0 and "gemm" in done.stdout, done.stderr
