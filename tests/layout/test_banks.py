import json
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PATTERNS, TRANSPOSE = (ROOT / "fixtures" / "layouts" / name for name in ("bank_patterns.py", "transpose.py"))

# What Nsight Compute counts for these kernels; see benchmarks/layout_counters.py.
COUNTED = {
    "words in order": ("load", 4, 1),
    "every 2nd word": ("load", 4, 2),
    "every 3rd word": ("load", 4, 1),
    "every 32nd word, 5 lanes": ("load", 4, 5),
    "broadcast of 4 words in one bank": ("load", 4, 4),
    "halves in order": ("load", 2, 1),
    "every 16th half": ("load", 2, 8),
    "8 bytes in order": ("load", 8, 1),
    "every 4th 8 bytes": ("load", 8, 4),
    "16 bytes in order": ("load", 16, 1),
    "every 8th 16 bytes": ("load", 16, 8),
    "store to every 8th word": ("store", 4, 8),
    "cp.async to every 2nd 64 bytes": ("cp.async", 16, 2),
    "ldmatrix, rows of 128 bytes": ("ldmatrix", 16, 8),
    "ldmatrix, rows of 144 bytes": ("ldmatrix", 16, 1),
    "ldmatrix.x2, rows of 64 bytes": ("ldmatrix", 16, 4),
}


def kernels_of(tiletools, *words):
    done = tiletools("layout", *words, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["kernels"]


def test_ways_allow_for_width_broadcast_and_ldmatrix(tiletools):
    calls = [word for name in COUNTED for word in ("--call", f"PATTERNS[{name!r}]()")]
    kernels = kernels_of(tiletools, PATTERNS, "--arch", "sm_90a", "--no-fixes", *calls)
    found = {
        name: next((each["kind"], each["bytes"], each["ways"]) for each in kernel["accesses"] if each["kind"] == kind)
        for (name, (kind, *_)), kernel in zip(COUNTED.items(), kernels, strict=True)
    }
    assert found == COUNTED


def test_what_depends_on_data_is_unknown_and_a_common_shift_is_not(tiletools, write):
    script = write("""
        import tilelang.language as T

        @T.prim_func
        def pick(A: T.Tensor((4096,), "float32"), where: T.Tensor((32,), "int32"), n: T.int32):
            with T.Kernel(1, threads=32):
                s = T.alloc_shared((4096,), "float32")
                tx = T.get_thread_binding()
                T.copy(A, s)
                A[tx] = s[where[tx]]
                A[tx + 32] = s[tx * 2 + n]
                A[tx + 64] = s[tx * n]
                A[tx + 128] = s[tx + where[0] % 2 * 64]
                A[tx + 160] = s[tx * where[0]]
                if where[tx] > 0:
                    A[tx + 96] = s[tx * 4]
    """)
    [kernel] = kernels_of(tiletools, script, "--no-fixes")
    assert [(each["line"], each["ways"], each["depends_on"]) for each in kernel["accesses"][1:]] == [
        (9, None, "the data in where"),
        (10, 2, None),
        (11, None, "the value of n"),
        (12, 1, None),
        (13, None, "the data in where"),
        (15, 4, "the data in where"),
    ]
    assert "unknown: it depends on the data in where" in tiletools("layout", script, "--no-fixes").stdout


def test_the_text_gives_the_line_the_ways_and_a_confirmed_fix(tiletools):
    text = tiletools("layout", TRANSPOSE).stdout
    assert "transpose.py:17  tile  load, 4 bytes   32-way conflict: threads 0 to 31 meet in bank 0" in text
    assert "padding each row by 1 removes the conflict (from 32 ways to 1, confirmed by recompiling)" in text


CONFLICTED = """
    import tilelang
    import tilelang.language as T

    @T.prim_func
    def kernel(A: T.Tensor((256, 64), "{dtype}"), B: T.Tensor((256, 64), "{dtype}")):
        with T.Kernel(1, threads=128):
            s = T.alloc_shared({shape}, "{dtype}")
            pass
            {body}
"""
BODIES = {
    "pipelined transpose": (
        "float32",
        (32, 32),
        """for k in T.Pipelined(4, num_stages=2):
                T.copy(A[k * 32, 0], s)
                for i, j in T.Parallel(32, 32):
                    B[k * 32 + i, j] = s[j, i]""",
    ),
    "epilogue": (
        "float16",
        (64, 64),
        """a, c = T.alloc_shared((64, 16), "float16"), T.alloc_fragment((64, 64), "float32")
            T.copy(A[0, 0], a)
            T.gemm(a, a, c, transpose_B=True, clear_accum=True)
            T.copy(c, s)
            T.copy(s, B[0, 0])""",
    ),
    "strided line": (
        "float32",
        (1024,),
        """tx = T.get_thread_binding()
            rows = T.reshape(s, (32, 32))
            rows[tx // 32, tx % 32] = A[tx, 0]
            B[tx, 0] = s[tx * 8]""",
    ),
}


@pytest.mark.parametrize("name", BODIES)
@pytest.mark.slow("pipelined")
def test_the_suggested_line_removes_the_conflict_when_it_is_pasted_in(tiletools, write, name):
    dtype, shape, body = BODIES[name]
    text = CONFLICTED.format(dtype=dtype, shape=shape, body=body)
    [before] = kernels_of(tiletools, write(text))
    [fix] = before["fixes"]
    assert fix["ways_before"] == max(access["ways"] for access in before["accesses"]) > 1 == fix["ways_after"]
    [after] = kernels_of(tiletools, write(text.replace("pass", fix["code"])))
    assert {access["ways"] for access in after["accesses"]} == {1} and not after["fixes"]


def test_no_layout_is_suggested_that_would_split_a_row_of_ldmatrix(tiletools):
    [kernel] = kernels_of(tiletools, PATTERNS, "--call", "matrix_load(64)")
    [fix] = kernel["fixes"]
    assert (fix["remedy"], fix["ways_after"], fix["costs"]) == ("TileLang's swizzle", 1, [])


def test_what_the_hardware_addresses_is_listed_and_not_counted(tiletools, operators):
    [kernel] = kernels_of(tiletools, operators / "matmul.py", "--arch", "sm_90a", "--buffer", "a_tile")
    assert next((each["line"], each["by"]) for each in kernel["unmeasured"]) == (19, "tma_load")
    assert kernel["accesses"] == []


@pytest.mark.gpu
def test_predictions_agree_with_nsight_compute(python):
    if not shutil.which("ncu"):
        pytest.skip("needs Nsight Compute")
    done = python(ROOT / "benchmarks" / "layout_counters.py")
    assert done.returncode == 0, done.stdout + done.stderr
