"""Scripts in many styles find a GPU."""

import resource
import sys
import textwrap

import pytest

STYLES = {
    "devices": """
        assert x.is_cuda and x.device == torch.device("cuda:0") and (x + 1)[2:].is_cuda and not x.cpu().is_cuda
        assert torch.ones(2).cuda().is_cuda and torch.ones(2).to(0).is_cuda and torch.ones(2).to(x).is_cuda
        assert torch.empty_like(x).is_cuda and torch.tensor([1], device=x.device).is_cuda and out.is_cuda
        assert torch.ones(2, device="cuda:1").is_cuda and not torch.ones(2, pin_memory=True).is_cuda
        torch.randn(2, device="cuda", generator=torch.Generator(device="cuda").manual_seed(0))
        double(128)
    """,
    "default device": """
        with torch.device("cuda"):
            assert torch.ones(2).is_cuda and torch.nn.Linear(2, 2).weight.is_cuda
        assert not torch.ones(2).is_cuda
        torch.set_default_device("cuda")
        assert torch.get_default_device().type == "cuda" and torch.tensor([1]).is_cuda
        double(torch.arange(4).sum().item() + 122)
    """,
    "legacy types": """
        assert torch.cuda.FloatTensor(2, 3).is_cuda and torch.cuda.LongTensor([1, 2]).tolist() == [1, 2]
        torch.set_default_tensor_type(torch.cuda.HalfTensor)
        assert torch.ones(2).is_cuda and torch.ones(2).dtype == torch.float16
        double(128)
    """,
    "saved tensors": """
        import io
        torch.save({"weight": x}, file := io.BytesIO()); file.seek(0)
        assert torch.load(file, map_location="cuda")["weight"].is_cuda
        double(128)
    """,
    "lengths": """
        lengths = torch.tensor([100, 0, 28], device="cuda")
        offsets = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
        assert lengths.nonzero().flatten().tolist() == [0, 2]
        double(offsets[-1].item())
    """,
    "routing": """
        scores = torch.randn(8192, 1024, device="cuda") @ torch.randn(1024, 128, device="cuda")
        experts = scores.softmax(-1).topk(2).indices
        double(len(experts.flatten().bincount()))
    """,
    "module": """
        class Layer(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.linear = torch.nn.Linear(64, 128)
                self.register_buffer("scale", torch.ones(128))
            def forward(self, t):
                assert self.linear.weight.is_cuda and self.scale.is_cuda
                y = self.linear(t) * self.scale
                return double(y.shape[0], "float16")(y)
        import copy
        model = copy.deepcopy(Layer().to("cuda").half())
        with torch.inference_mode():
            assert torch.compile(model, mode="max-autotune")(x.half()).is_cuda
    """,
    "autograd": """
        class Double(torch.autograd.Function):
            @staticmethod
            def forward(ctx, t):
                return double(64)(t)
            @staticmethod
            def backward(ctx, grad):
                assert grad.is_cuda
                return double(128)(grad.repeat(2))[:64]
        x.requires_grad_()
        Double.apply(x).backward(torch.ones_like(x))
        assert x.grad.is_cuda and x.grad.abs().sum() > 0
    """,
    "checkpoint": """
        from torch.utils.checkpoint import checkpoint
        checkpoint(torch.nn.Linear(64, 2).cuda(), x.requires_grad_(), use_reentrant=False).sum().backward()
        double(128)
    """,
    "custom op": """
        from torch import library as registry
        library = registry.Library("mine", "DEF")
        library.define("twice(Tensor t) -> Tensor")
        library.impl("twice", lambda t: double(128)(t.flatten()[:128].contiguous()), "CUDA")
        assert torch.ops.mine.twice(torch.randn(4096, 4096, device="cuda")).is_cuda
    """,
    "autocast": """
        with torch.autocast("cuda", dtype=torch.bfloat16):
            assert (x.view(8, 8) @ x.view(8, 8)).dtype == torch.get_autocast_dtype("cuda") == torch.bfloat16
        double(128)
    """,
    "streams and graphs": """
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.device(0), torch.cuda.stream(stream), torch.cuda.graph(graph), torch.cuda.nvtx.range("a"):
            double(128)
        start.record(); graph.replay(); end.record(); torch.accelerator.synchronize()
        print(1 / start.elapsed_time(end), torch.cuda.max_memory_allocated())
    """,
    "a graph's results after a replay": """
        graph, given = torch.cuda.CUDAGraph(), torch.zeros(128, device="cuda")
        with torch.cuda.graph(graph):
            shifted, doubled = given + 1, double(128)(given)
        given.fill_(3); doubled.zero_(); graph.replay()
        assert (shifted - 1).sum() > 0 and doubled.sum() > 0
    """,
    "profilers": """
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            with torch.profiler.record_function("step"):
                profiler = double(128).get_profiler()
        print(profile.key_averages().table(sort_by="cuda_time_total"))
        profiler.assert_allclose(lambda a: a * 2)
        assert profiler.do_bench(backend="cupti") > 0
    """,
    "attention": """
        from torch.nn.attention import SDPBackend, sdpa_kernel
        q = torch.randn(8, 16, 4096, 128, device="cuda", dtype=torch.float16, requires_grad=True)
        with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
            o = torch.nn.functional.scaled_dot_product_attention(q, q, q, is_causal=True)
        o.sum().backward()
        double(q.grad.shape[-1])
    """,
    "own code": """
        kernel = double(128)
        assert "__global__" in kernel.get_kernel_source() and "TVMFFIAny" in kernel.get_host_source()
    """,
    "chdir": "import os, tempfile\nos.chdir(tempfile.mkdtemp())\nassert out.sum() > 0\ndouble(128)",
    "thread": """
        import threading
        thread = threading.Thread(target=lambda: double(torch.ones(128, device="cuda").numel()))
        thread.start(); thread.join()
    """,
    "process": """
        import multiprocessing
        def work(queue):
            queue.put(double(128)(torch.ones(128, device="cuda")).shape[0])
        context = multiprocessing.get_context("spawn")
        queue = context.SimpleQueue()
        process = context.Process(target=work, args=(queue,))
        process.start(); process.join()
        assert (process.exitcode, queue.get()) == (0, 128)
    """,
    "pools": """
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor
        def work(n):
            return double(n)(torch.ones(n, device="cuda")).shape[0]
        with multiprocessing.Pool(2) as pool, ProcessPoolExecutor(2) as executor:
            assert pool.map(work, [128]) == list(executor.map(work, [128])) == [128]
    """,
    "ranks": """
        import torch.distributed as dist
        def work(rank, size):
            dist.init_process_group("nccl", rank=rank, world_size=size)
            torch.cuda.set_device(rank)
            dist.all_reduce(x); dist.barrier()
            double(512 // dist.get_world_size())
            dist.destroy_process_group()
        torch.multiprocessing.spawn(work, args=(4,), nprocs=4)
    """,
}


@pytest.mark.parametrize("body", STYLES.values(), ids=list(STYLES))
def test_a_script_runs_whole(dry_run, body):
    run = dry_run(body)
    run.assert_reaches(128)
    assert run.ending.skipped == ()
    assert len(run.ending.passed_over) == ("sum() > 0" in body or "assert_allclose" in body)


@pytest.mark.parametrize(("arch", "answer"), [("sm_80", "(8, 0) 108 108 8.0"), ("hopper", "(9, 0) 132 132 9.0")])
def test_the_device_is_of_the_arch(dry_run, arch, answer):
    body = """
        from tilelang.carver.arch import driver
        from tilelang.contrib import nvcc
        sms = torch.cuda.get_device_properties(x.device).multi_processor_count
        print(torch.cuda.get_device_capability(), sms, driver.get_num_sms(), nvcc.get_target_compute_version())
    """
    assert dry_run(body, arch=arch).output.strip() == answer


def test_large_references_take_no_memory_and_import_no_compiler(dry_run):
    def cost(session, error):
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, {"sympy", "torch._dynamo"} & set(sys.modules)

    body = """
        a = torch.randn(8192, 8192, device="cuda", dtype=torch.float16, requires_grad=True)
        c = torch.relu(a.float() @ a.float().T).half()
        c.backward(torch.ones_like(c))
        torch.testing.assert_close(torch.ones(2), torch.ones(2))
        torch.testing.assert_close(c, torch.nn.functional.layer_norm(a, [8192]))
        torch.optim.AdamW([a]).step()
        scores = torch.einsum("id,jd,kd->ijk", *[a[:4096, :8]] * 3).softmax(-1)
        array = a.detach().cpu().numpy()
        assert (array @ array).shape == (8192, 8192) and scores.shape == (4096,) * 3
        double(128)
    """
    run, nothing = dry_run(textwrap.dedent(body), finish=cost), dry_run("", finish=cost)
    run.assert_reaches(128)
    kibibytes, imported = run.ending.value
    assert kibibytes - nothing.ending.value[0] < 100 * 1024
    assert imported == nothing.ending.value[1]


def test_the_autotuner_lowers_only_for_a_script_that_reads_the_code(dry_run):
    body = """
        from tilelang.autotuner import AutoTuner
        def make(n=None):
            return double.get_tir(n)
        from tiletools.core.compiler.passes import PassObserver, watch_passes
        lowered = []
        watch_passes(lambda: lowered.append(1) or PassObserver())
        best = AutoTuner.from_kernel(make, [{"n": 128}, {"n": 256}]).set_compile_args(out_idx=[1]).run()
        print(len(lowered), "__global__" in best.libcode, len(lowered))
    """
    run = dry_run(body)
    run.assert_reaches(128, 256)
    assert run.output.splitlines()[-1] == "0 True 1"
