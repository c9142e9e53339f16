import collections
import json
from pathlib import Path

import pytest

from tiletools.core.cuda.present import present_gpu

pytestmark = pytest.mark.gpu
FIXTURES = Path(__file__).parents[2] / "fixtures"
hopper = pytest.mark.skipif(not present_gpu() or present_gpu().capability != (9, 0), reason="needs a Hopper GPU")


def record(tiletools, *words):
    done = tiletools("timeline", *words, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["kernels"]


def events(path):
    """The slices of a trace, each with the name of its track."""
    found = json.loads(Path(path).read_text())["traceEvents"]
    tracks = {event["tid"]: event["args"]["name"] for event in found if event["name"] == "thread_name"}
    return [{**event, "track": tracks[event["tid"]]} for event in found if event["ph"] != "M"]


@pytest.mark.parametrize("script", sorted((FIXTURES / "operators").glob("*.py")), ids=lambda path: path.stem)
def test_an_operator_passes_its_own_check_while_it_is_recorded(tiletools, script):
    kernels = record(tiletools, script)
    assert kernels
    for kernel in kernels:
        assert not kernel["warnings"]
        assert 1e-7 < kernel["seconds"] < 1e-2
        assert Path(kernel["picture"]).read_bytes().startswith(b"\x89PNG")
        assert all(line["file"] == str(script) and 0 <= line["share"] <= 1 for line in kernel["lines"])


@hopper
def test_producer_and_consumer_overlap(tiletools, operators):
    (kernel,) = record(tiletools, operators / "matmul.py")
    lines = {(line["name"], line["kind"]): line for line in kernel["lines"]}
    blocks, steps = 64, 32
    issue = lines["copy a_tile", "issue"]
    assert (issue["line"], issue["warps"], issue["count"]) == (19, "producer", blocks * steps)
    for key in [("gemm total", "issue"), ("gemm total", "wait"), ("copy a_tile + b_tile", "wait")]:
        assert (lines[key]["warps"], lines[key]["count"]) == ("consumer", blocks * steps * 4)
    slices = events(kernel["trace"])
    on_one_sm = [each for each in slices if each["pid"] == slices[0]["pid"]]
    copies, gemms = ([each for each in on_one_sm if each["name"].startswith(n)] for n in ("19: copy", "21: gemm"))
    assert all(each["track"].endswith("producer") for each in copies)
    assert any(gemm["ts"] < copy["ts"] < gemm["ts"] + gemm["dur"] for copy in copies for gemm in gemms)


def test_an_older_arch_shows_its_asynchronous_copies(tiletools, operators):
    (kernel,) = record(tiletools, operators / "swiglu.py", "--arch", "sm_80")
    kinds = {line["kind"] for line in kernel["lines"] if line["name"].startswith("copy x_tile")}
    assert kinds == {"issue", "wait"}


def test_a_full_buffer_is_reported_everywhere(tiletools, operators):
    (kernel,) = record(tiletools, operators / "matmul.py", "--buffer-mib", "0.05")
    assert "the buffer was full" in kernel["warnings"][0]
    assert any("the buffer was full" in event["name"] for event in events(kernel["trace"]))
    assert "the buffer was full" in Path("tiletools-timeline/matmul.txt").read_text()


def test_kernel_picks_one(tiletools, operators):
    kernels = record(tiletools, operators / "decode_attention.py", "--kernel", "merge_splits")
    assert [kernel["name"] for kernel in kernels] == ["merge_splits"]


def test_a_session_under_plain_python(python, tmp_path):
    done = python(FIXTURES / "timeline" / "marked.py")
    assert done.returncode == 0, done.stderr
    slices = events(tmp_path / "tiletools-timeline" / "marked.trace.json")
    payloads = collections.defaultdict(set)
    for each in slices:
        payloads[each["name"]].add(each.get("args", {}).get("payload"))
    assert payloads["start"] == {row * 100 + col for row in range(4) for col in range(4)}
    assert payloads["multiply"] == {0, 1, 2, 3}
    counts = collections.Counter(each["name"] for each in slices)
    assert (counts["multiply"], counts["store"]) == (16 * 4 * 4, 16 * 4)
    assert counts["load"] >= 16 * 4


def test_marks_that_only_some_lanes_reach_and_a_launch_after_the_session(python, write, tmp_path):
    script = write("""
        import tilelang, tilelang.language as T, torch
        from tiletools import timeline

        @T.prim_func
        def halve(X: T.Tensor((200,), "float32"), Y: T.Tensor((200,), "float32")):
            with T.Kernel(2, threads=128) as block, timeline.range("all"):
                for i in T.Parallel(128):
                    index = block * 128 + i
                    if index < 200:
                        Y[index] = X[index] / 2
                        if index % 32 == 5:
                            timeline.mark("fifth", payload=timeline.payload(X[index], dtype="float32"))

        with timeline.session(output_dir="out", runtime_payloads=True):
            kernel = tilelang.compile(halve, out_idx=-1, target="cuda", execution_backend="cython")
        x = torch.arange(200.0, device="cuda")
        assert torch.equal(kernel(x), x / 2)
    """)
    done = python(script)
    assert done.returncode == 0, done.stderr
    slices = events(tmp_path / "out" / "halve.trace.json")
    assert sorted(each["args"]["payload"] for each in slices if each["name"] == "fifth") == list(range(5, 200, 32))
    assert sum(each["name"] == "all" for each in slices) == 8


def test_each_kernel_of_one_function_gets_its_timeline(tiletools):
    first, second = record(tiletools, FIXTURES / "timeline" / "two_kernels.py")
    assert [(each["name"], each["grid"]) for each in (first, second)] == [
        ("row_sums", [4, 1, 1]),
        ("row_sums_1", [1, 1, 1]),
    ]
    assert [{line["line"] for line in each["lines"]} for each in (first, second)] == [{16, 17, 18}, {20}]


def test_enable_and_disable_write_the_files_that_the_helpers_find(python, write):
    script = write(f"""
        import runpy, tilelang, torch
        from tiletools import timeline

        timeline.enable()
        timeline.set_output_dir("out")
        build = runpy.run_path({str(FIXTURES / "timeline" / "marked.py")!r})["build"]
        kernel = tilelang.compile(build(128), out_idx=[2])
        kernel(*torch.randn(2, 128, 128, device="cuda", dtype=torch.float16))
        timeline.disable()
        print(*timeline.trace_files())
    """)
    done = python(script)
    assert done.returncode == 0, done.stderr
    trace = Path(done.stdout.splitlines()[-1])
    assert trace == script.parent / "out" / "marked.trace.json"
    assert {each["args"]["payload"] for each in events(trace) if each["name"] == "start"} == {0, 1, 100, 101}


def test_a_script_that_still_imports_iket_is_told_what_to_import(tiletools, write):
    script = write("import tilelang.tools.cuda.iket\n" + (FIXTURES / "timeline" / "two_kernels.py").read_text())
    done = tiletools("timeline", script)
    assert (done.returncode, "from tiletools import timeline as iket" in done.stderr) == (0, True)
