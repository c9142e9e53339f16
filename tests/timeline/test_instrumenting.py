"""What marks and sessions do to the CUDA. Nothing is launched."""

import re

import pytest

from tiletools import timeline
from tiletools.core.cuda.present import present_gpu
from tiletools.core.errors import UsageError


def code(cuda):
    """The lines of a kernel without its probes."""
    lines = (line.strip() for line in cuda[cuda.index('extern "C" __global__') :].splitlines())
    return [line for line in lines if line and not line.startswith("TT_")]


@pytest.fixture(scope="module")
def marked(operators):
    return operators.parent / "timeline" / "marked.py"


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
def test_outside_a_session_marks_leave_the_cuda_as_it_was(cuda, load, marked, write, arch):
    text = re.sub(r"with timeline\.range.*", "if True:", marked.read_text())
    bare = write(re.sub(r".*timeline\.(mark|range_).*\n", "", text))
    assert "timeline.range" not in bare.read_text()
    assert cuda(load(marked).build(256), arch) == cuda(load(bare).build(256), arch)


@pytest.mark.slow("sm_80")
@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
def test_pipelining_and_warp_specialisation_stay_as_they_were(cuda, instrument, load, operators, arch):
    func = load(operators / "flash_attention.py").build_attention.get_tir(1, 2, 512, 64)
    probed = instrument(func, arch, operations=True)
    assert code(probed.cuda) == code(cuda(func, arch))
    assert {"40: copy keys (issue)", "40: copy keys (wait)", "47: reduce tile_peak", "51: parallel scores"} <= {
        *probed.labels
    }


def test_copies_are_timed_in_the_producer_and_issue_and_wait_apart(small_gemm):
    producer, consumer = small_gemm.cuda.split("warpgroup_reg_dealloc")[1].split("warpgroup_reg_alloc")

    def labels(part):
        numbers = map(int, re.findall(r"TT_STORE_\d\((\d+)", part))
        return {site.label for number in numbers for steps in small_gemm.plan.records[number] for _, site in steps}

    assert labels(producer) == {"19: room for copy a_tile (wait)", "19: copy a_tile (issue)", "20: copy b_tile (issue)"}
    assert labels(consumer) == {
        "17: fill total",
        "20: copy a_tile + b_tile (wait)",
        "21: gemm total (issue)",
        "21: gemm total (wait)",
        "22: copy C",
    }


def test_on_ampere_a_wait_is_named_after_the_copies_that_it_is_for(instrument, load, operators):
    func = load(operators / "swiglu.py").build_swiglu.get_tir(128, 256, 128)
    labels = instrument(func, "sm_80", operations=True).labels
    assert [label for label in labels if "wait" in label] == ["29: copy x_tile + gate_tile + up_tile (wait)"]


def test_a_range_round_pipelined_copies_follows_them_to_the_producer(instrument, load, marked):
    probed = instrument(load(marked).build(256), "sm_90a")
    assert probed.labels == ["start", "load", "multiply", "store"]
    producer = probed.cuda.split("warpgroup_reg_dealloc")[-1].split("wgmma_descriptor")[0]
    load_record = next(n for n, record in enumerate(probed.plan.records) if record[0][0][1].name == "load")
    assert re.search(rf"TT_HOLD\(0\);.*tma_load\(A_desc.*tma_load\(B_desc.*TT_STORE_3\({load_record}\)", producer, re.S)


def test_nvcc_takes_the_probes_and_does_not_serialise_wgmma(small_gemm):
    from tiletools.core.cuda.source_map import split_line_directives
    from tiletools.core.cuda.toolchain import compile_cuda

    binary = compile_cuda(split_line_directives(small_gemm.cuda), "sm_90a", {})
    assert "serialized" not in binary.output
    assert binary.usage[0].spill_store_bytes == 0


def test_nvcc_takes_the_probes_of_two_kernels_in_one_function(instrument, load, marked):
    from tiletools.core.cuda.source_map import split_line_directives
    from tiletools.core.cuda.toolchain import compile_cuda

    func = load(marked.with_name("two_kernels.py")).build.get_tir(32, 4)
    ptx = compile_cuda(split_line_directives(instrument(func, "sm_80", operations=True).cuda), "sm_80", {}, "ptx").ptx
    assert ["%clock64" in entry for entry in ptx.text.split(".entry")[1:]] == [True, True]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("timeline.range_pop()", "no range_push"),
        ("timeline.range_push('a'); timeline.range_pop('b')", "range 'a' is open"),
        ("timeline.mark('')", "not empty"),
        ("timeline.mark('x', payload=X[0])", "not float16"),
    ],
)
def test_wrong_calls_say_why(load, write, line, message):
    script = write(f"""
        import tilelang.language as T
        from tiletools import timeline

        @T.prim_func
        def main(X: T.Tensor((8,), "float16")):
            with T.Kernel(1):
                {line}
    """)
    with pytest.raises(UsageError, match=message):
        load(script)


def test_a_mark_outside_a_kernel():
    with pytest.raises(UsageError, match="inside a kernel"):
        timeline.mark("host")


@pytest.mark.skipif(bool(present_gpu()), reason="a GPU is present")
def test_with_no_gpu_it_says_so(tiletools, operators, tmp_path):
    done = tiletools("timeline", operators / "matmul.py")
    assert (done.returncode, done.stdout, "no NVIDIA GPU was found" in done.stderr) == (1, "", True)
    with pytest.warns(UserWarning, match="no NVIDIA GPU was found"), timeline.session():
        pass
    assert not list(tmp_path.iterdir())
