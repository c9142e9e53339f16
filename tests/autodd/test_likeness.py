"""A reproducer has the script's bug, and not just its error."""

import json
import re

import pytest

from tiletools.autodd import reduce

EMPTY_TILE = """
import tilelang
import tilelang.language as T

@T.prim_func
def f():
    with T.Kernel(1):
        a = T.alloc_fragment((0,), "float32")
        T.copy(a, a)

tilelang.compile(f)
"""


def test_the_command_reports_each_arch(tiletools, write):
    result = json.loads(tiletools("autodd", write(EMPTY_TILE), "--check", "--json").stdout)
    assert [(each["arch"], each["same"], each["ran"]) for each in result["archs"]] == [
        (arch, True, False) for arch in ("sm_80", "sm_90a", "sm_100a")
    ]
    assert all(each["reproducer"]["pass"] == result["failure"]["pass"] for each in result["archs"])


def test_a_reproducer_that_fails_where_the_script_does_not_is_told(tiletools, write):
    only_on_ampere = EMPTY_TILE.replace("(0,)", "(size,)")
    script = write(f"import torch\nsize = torch.cuda.get_device_capability()[0] // 9 * 128\n{only_on_ampere}")
    done = tiletools("autodd", script, "--arch", "sm_80")
    assert "sm_80: fails, as the script does.\nsm_90a: unlike the script, which compiles, the repr" in done.stdout
    assert "the script works on sm_90a, and no reproducer was found that does" in done.stderr


def test_it_goes_back_to_a_text_that_works_where_the_script_does(write):
    script = write("""
        import tilelang
        import tilelang.language as T

        @T.prim_func
        def gate():
            with T.Kernel(1, prelude="#if __CUDA_ARCH__ >= 900\\n__device__ void gated() {}\\n#endif\\n"):
                T.call_extern("handle", "gated")

        tilelang.compile(gate)
    """)
    result = reduce(script, arch="sm_80")
    assert (result.confirmed, result.notes, "__CUDA_ARCH__" in result.text) == (True, (), True)
    assert [(each.same, each.reproducer is None) for each in result.archs] == [
        (True, False),
        (True, True),
        (True, True),
    ]


@pytest.mark.slow
def test_an_error_that_names_no_cause_keeps_the_size_that_causes_it(verdicts):
    result = reduce(verdicts / "tuned_row_sum.py", arch="sm_80")
    sizes = map(int, re.findall(r"alloc_\w+\(\(2, (\d+)\)", result.text))
    assert (result.confirmed, "T.reduce_sum" in result.text, "+=" in result.text) == (True, True, False)
    assert any(size & (size - 1) for size in sizes)


def test_a_refused_launch_is_reduced_and_stays_a_fault_of_strides(write):
    script = write("""
        import torch, tilelang, tilelang.language as T

        @T.prim_func
        def fill(A: T.Tensor((2,), "float32")):
            with T.Kernel(1):
                T.clear(A)

        tilelang.compile(fill)(torch.ones(4, device="cuda")[::2])
    """)
    result = reduce(script, arch="sm_80", check=False)
    assert (result.failure.line, "empty_strided((2,), (2,)" in result.text) == (8, True)
