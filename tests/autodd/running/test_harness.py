"""The inputs that a reproducer makes for its kernel."""

from tiletools.autodd.judging.running.hooks import with_kernel_of
from tiletools.autodd.judging.running.samples import Sample
from tiletools.core.model.kernel import Argument, Launch, Spread
from tiletools.core.model.request import Request
from tiletools.core.model.script import load_script
from tiletools.core.workers.runner import Limits, shared_workers

KERNEL = """\
import tilelang
import tilelang.language as T
n = T.dynamic('n')
@T.prim_func
def f(W: T.Tensor((n, 8), 'float16'), P: T.Tensor((4,), 'float32'), Ids: T.Tensor((3,), 'int32'), \
Starts: T.Tensor((5,), 'int64'), gain: T.float32, Y: T.Tensor((3,), 'bfloat16')):
    with T.Kernel(3) as i:
        Y[i] = W[Ids[i], 0] * P[Starts[i] // 16] * gain
tilelang.compile(f, pass_configs={'tl.disable_safe_memory_legalize': True})
"""
ARGUMENTS = (
    Argument("Ids", "int32", (4,), (1,), (4, 0, 900, 2)),
    Argument("Starts", "int64", (5,), (1,), (0, 16, 32, 48, 64)),
    Argument("gain", "float32", value=0.5),
)
SPREADS = {
    "W": Spread(-0.1, 0.1, 0, 0.02),
    "P": Spread(3, 5, 4, 0.5),
    "Ids": Spread(0, 900, 226, 389),
    "Starts": Spread(0, 64, 32, 22),
}


def program(write, filled, text=KERNEL):
    sample = Sample(Launch("f", 0, ARGUMENTS, {"n": 6}, None), SPREADS, text)

    def written(session):
        from tiletools.autodd.judging.running.harness import Harness

        harness = Harness(text, session.kernels[0], sample, filled)
        return harness.program([harness.launch()])

    return with_kernel_of(text, written, Request(load_script(write(text))), Limits(60), shared_workers())


def test_inputs_are_like_those_of_the_recorded_launch(write):
    assert program(write, {}).partition("* gain\n")[2].splitlines() == [
        "torch.manual_seed(0)",
        "W = torch.randn(6, 8).mul(0.02).half().cuda()",
        "P = torch.rand(4).mul(2).add(3).cuda()",
        "Ids = torch.tensor([4, 0, 900]).int().cuda()",
        "Starts = torch.arange(0, 80, 16).cuda()",
        "gain = 0.5",
        "Y = torch.zeros(3).bfloat16().cuda()",
        "tilelang.compile(f, pass_configs={'tl.disable_safe_memory_legalize': True})(W, P, Ids, Starts, gain, Y)",
    ]


def test_a_tensor_can_be_filled_with_one_index(write):
    assert "Ids = torch.full((3,), 900).int().cuda()" in program(write, {"Ids": 900})


def test_a_tensor_has_the_strides_that_the_kernel_declares(write):
    strided = KERNEL.replace("T.Tensor((n, 8), 'float16')", "T.StridedTensor((n, 8), (16, 1), 'float16')")
    assert "W = torch.empty_strided((6, 8), (16, 1), dtype=torch.float16, device='cuda')" in program(write, {}, strided)
