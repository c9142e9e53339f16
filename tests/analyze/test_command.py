import json
from xml.etree import ElementTree

import pytest

SCALE = """
    import tilelang, tilelang.language as T, torch

    @tilelang.jit
    def build():
        n = T.dynamic("n")

        @T.prim_func
        def scale(X: T.Tensor((n,), "float32"), Lengths: T.Tensor((1,), "int32")):
            with T.Kernel(T.ceildiv(n, 128), threads=128) as b:
                for i in T.Parallel(128):
                    if b * 128 + i < Lengths[0]:
                        X[b * 128 + i] *= 2  # <b>"&amp;\\N[bold]

        return scale

    if __name__ == "__main__":
        for size in (256, 1024, 256):
            build()(torch.ones(size, device="cuda"), torch.tensor([100], dtype=torch.int32, device="cuda"))
"""


def kernels(done, status=0):
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)["kernels"]


def test_a_gemm_on_an_h100(tiletools, operators):
    (kernel,) = kernels(tiletools("analyze", operators / "matmul.py", "--gpu", "h100", "--json"))
    assert (kernel["name"], kernel["arch"], kernel["limited_by"]) == ("matmul", "sm_90a", "tensor cores")
    assert (kernel["gemm_flops"], kernel["flops"], kernel["global_bytes"]) == (2 * 2**30, 2 * 2**30, 34 * 2**20)
    assert kernel["seconds"] == pytest.approx(2 * 2**30 / 989.4e12)
    assert [(line["line"], line["global_bytes"], line["least_bytes"]) for line in kernel["lines"]] == [
        (19, 2**24, 2**21),
        (20, 2**24, 2**21),
        (21, 0, 0),
        (22, 2**21, 2**21),
    ]
    (filled,) = kernel["occupancy"]
    # Three stages of two tiles and six barriers, and a group of producer warps.
    assert (filled["shared_bytes"], filled["threads"], filled["blocks"]) == (3 * 16384 + 48, 256, 64)
    assert (filled["blocks_per_sm"], filled["waves"]) == (4, 64 / 4 / 132)


def test_the_text_names_lines_limits_and_sources(tiletools, operators):
    done = tiletools("analyze", operators / "rms_norm.py", "--registers", "--gpu", "a100")
    assert done.returncode == 0, done.stderr
    rows = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert rows[0].startswith("rms_norm (tokens=1023), ")
    assert rows[0].endswith("sm_80, A100 SXM 80GB")
    assert "23 4.19 MB 4.19 MB T.copy(X[block * rows, 0], x)" in rows
    assert "time at least 4.11 µs, set by memory" in rows
    assert "registers a thread" in done.stdout
    assert "A100 Tensor Core GPU datasheet" in rows[-1]


def test_long_paths_cut_off_no_line_number_and_no_figure(tiletools, write):
    folder = "/".join(["a_folder_with_a_long_name"] * 8)
    write("import tilelang.language as T\n@T.macro\ndef clear(X):\n    X[0] = 0\n", f"{folder}/parts.py")
    text = SCALE.replace("T, torch", "T, torch, parts").replace("as b:", "as b:\n                parts.clear(X)")
    rows = [" ".join(line.split()) for line in tiletools("analyze", write(text, f"{folder}/k.py")).stdout.splitlines()]
    assert rows[1] == "line tensor flops other flops bytes moved least bytes"
    assert f"{folder}/parts.py:4 8 B 4 B X[0] = 0" in rows
    assert any(row.startswith(f"{folder}/k.py:13 100 800 B 800 B X[b * 128 + i] *= 2") for row in rows)


def test_each_size_that_is_launched_and_the_bound_for_other_data(tiletools, write):
    found = kernels(tiletools("analyze", write(SCALE), "--json"))
    assert [(each["sizes"], each["flops"], each["exact"]) for each in found] == [
        ({"n": 256}, 100, True),
        ({"n": 1024}, 100, True),
    ]
    assert found[1]["for_any_data"]["bounds"]["flops"] == [0, 1024]


def test_a_kernel_that_is_not_launched_needs_its_sizes(tiletools, write):
    words = "analyze", write(SCALE), "--call", "build()"
    without = tiletools(*words)
    assert (without.returncode, "--size n=N" in without.stdout) == (1, True)
    given = tiletools(*words, "--size", "n=512")
    assert (given.returncode, "≤ 512" in given.stdout, "depend on the data in Lengths" in given.stdout) == (
        0,
        True,
        True,
    )
    wrong = tiletools(*words, "--size", "m=512")
    assert (wrong.returncode, "its sizes are n" in wrong.stderr) == (2, True)


def test_the_graph_and_the_roofline_keep_text_as_text(tiletools, write, tmp_path):
    script = write(SCALE.replace("X[b * 128 + i] *= 2  #", "X[b] *= 2  #"))
    assert tiletools("analyze", script, "--graph", "g.svg", "--roofline", "out/r.svg", "--gpu", "a100").returncode == 0
    graph, plot = (list(ElementTree.parse(tmp_path / name).getroot().itertext()) for name in ("g.svg", "out/r.svg"))
    assert 'X[b] *= 2 # <b>"&amp;\\N[bold]' in [" ".join(text.split()) for text in graph]
    assert "fp32 outside tensor cores: 19.5 TFLOPS" in plot


def test_a_kernel_that_does_not_compile_is_counted_all_the_same(tiletools, write):
    script = write("""
        import tilelang, tilelang.language as T

        @T.prim_func
        def odd(X: T.Tensor((7, 5), "float16")):
            with T.Kernel(2, threads=128):
                a = T.alloc_shared((7, 5), "float16")
                c = T.alloc_fragment((7, 7), "float32")
                T.gemm(a, a, c, transpose_B=True)

        tilelang.compile(odd)
    """)
    done = tiletools("analyze", script, "--json")
    (kernel,) = kernels(done, 1)
    assert (kernel["gemm_flops"], kernel["occupancy"]) == (2 * 2 * 7 * 7 * 5, [])
    assert json.loads(done.stdout)["failure"]["stage"] == "lower"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--gpu", "v100"], "choose from a100, "),
        (["--gpu", "a100", "--arch", "sm_90a"], "cannot run code for sm_90a"),
        (["--graph", "flow.txt"], "one of .svg"),
        (["--roofline", "."], "is a folder"),
        (["--graph", "a.png", "--roofline", "a.png"], "the same file"),
        (["--size", "n=-1"], "not NAME=N"),
    ],
)
def test_wrong_usage(tiletools, operators, words, cause):
    done = tiletools("analyze", operators / "matmul.py", *words)
    assert (done.returncode, done.stdout, cause in done.stderr) == (2, "", True)
