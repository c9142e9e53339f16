"""`tiletools simulate` with both levels, as it runs by default."""

import json
from pathlib import Path

import pytest

FIXTURES = Path(__file__).parents[2] / "fixtures"
CASES = {case["name"]: case for case in json.loads((FIXTURES / "runtime" / "cases.json").read_text())}
MISCOMPILED = json.loads((FIXTURES / "miscompiled" / "cases.json").read_text())
PRODUCT = """
import torch, tilelang
import tilelang.language as T
from tilelang.engine.callback import register_cuda_postproc_callback

@register_cuda_postproc_callback
def without(code, target):
    before, found, after = code.rpartition(LEFT_OUT)
    assert found
    return before + "// " + found + after

@tilelang.jit(out_idx=[2])
def build():
    @T.prim_func
    def product(A: T.Tensor((64, 256), "float16"), B: T.Tensor((256, 64), "float16"), C: T.Tensor((64, 64), "float16")):
        with T.Kernel(1, threads=128):
            a = T.alloc_shared((64, 64), "float16")
            b = T.alloc_shared((64, 64), "float16")
            c = T.alloc_shared((64, 64), "float16")
            total = T.alloc_fragment((64, 64), "float32")
            T.clear(total)
            for k in T.Pipelined(4, num_stages=2):
                T.copy(A[0, k * 64], a)
                T.copy(B[k * 64, 0], b)
                T.gemm(a, b, total)
            T.copy(total, c)
            T.copy(c, C)
    return product

build()(torch.randn(64, 256).half().cuda(), torch.randn(256, 64).half().cuda())
"""
IN_C = """
import torch, tilelang
import tilelang.language as T

@tilelang.jit(out_idx=[1])
def build():
    @T.prim_func
    def mix(A: T.Tensor((64,), "int32"), B: T.Tensor((64,), "int32")):
        with T.Kernel(2, threads=32) as b:
            T.import_source("__device__ int mixed(int x) { return __byte_perm(x, 0, 0x4401) + __popc(x); }")
            for i in T.Parallel(32):
                B[b * 32 + i] = T.call_extern("int32", "mixed", A[b * 32 + i])
    return mix

a = list(range(1000, 1064))
assert build()(torch.tensor(a).int().cuda()).tolist() == [x // 256 + x % 256 * 256 + x.bit_count() + OFF for x in a]
"""


@pytest.fixture
def level():
    return []


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case["blame"] == "compiler"])
def test_a_fault_of_the_compiler_is_laid_to_its_pass(simulate, name):
    case = CASES[name]
    first = simulate(FIXTURES / "runtime" / case["file"], "--arch", case["arch"])["findings"][0]
    assert (first["blame"], first["kind"] in case["kinds"], first["pass"] in case["passes"]) == ("compiler", True, True)


@pytest.mark.parametrize("case", MISCOMPILED, ids=lambda case: case["file"])
@pytest.mark.slow("running_state.py", "two_group")
def test_a_miscompiled_kernel_is_not_its_authors_fault(simulate, case):
    result = simulate(FIXTURES / "miscompiled" / case["file"], "--arch", case["arch"], "--level", "ptx")
    first = result["findings"][0]
    assert (first["kind"], first["line"] in case["lines"]) == (case["kind"], True)
    assert first["pass"] in (case["passes"] or [None])
    assert ({each["blame"] for each in result["findings"]}, result["checks_passed"]) == ({"compiler"}, False)


@pytest.mark.parametrize(
    ("arch", "culprit"), [("sm_90a", "ProducerConsumerWarpSpecialized"), ("sm_80", "InjectSoftwarePipeline")]
)
def test_a_copy_that_nothing_waits_for_is_a_race(simulate, bugs, arch, culprit):
    first = simulate(bugs / "token_shift.py", "--arch", arch, "--", "--steps", "8")["findings"][0]
    assert [first[key] for key in ("kind", "blame", "pass", "other_line")] == ["race", "compiler", culprit, 57]


@pytest.mark.parametrize(
    ("name", "arch"),
    [("chunked_prefill", "sm_80"), ("int8_weight_linear", "sm_90a"), ("late_interaction_scores", "sm_100a")],
)
def test_a_right_script_is_clean_at_both_levels(simulate, name, arch):
    result = simulate(FIXTURES / "runtime" / "mended" / f"{name}.py", "--arch", arch)
    assert (result["verdict"], result["checks_passed"]) == ("clean", True)
    assert [(each["level"], each["complete"]) for each in result["launches"]] == [("source", True), ("ptx", True)]


@pytest.mark.parametrize(
    ("arch", "statement", "kind", "words"),
    [
        ("sm_80", "tl::cp_async_wait", "race", "no cp.async.wait_group"),
        ("sm_80", "__syncthreads", "race", "no barrier"),
        ("sm_90a", "__syncthreads();\n  if (((int)threadIdx.x) <", "race", "before it is initialised"),
        ("sm_90a", "tl::fence_proxy_async", "race", "no fence.proxy.async"),
        ("sm_90a", "mbarrier[((k_1 & 1) + 2)].arrive", "deadlock", "0 of its 128 arrivals"),
    ],
)
def test_each_kind_of_barrier_is_missed(simulate, write, arch, statement, kind, words):
    first = simulate(write(PRODUCT.replace("LEFT_OUT", repr(statement))), "--arch", arch)["findings"][0]
    assert (first["kind"], words in first["message"]) == (kind, True)


@pytest.mark.parametrize(("name", "prelude"), [("Y", "constexpr int signgam = 2;"), ("BUFSIZ", None)])
def test_what_only_nvcc_refuses_is_not_clean(tiletools, write, name, prelude):
    script = f"""
        import torch, tilelang, tilelang.language as T

        @T.prim_func
        def clash({name}: T.Tensor((1,))):
            with T.Kernel(1, prelude={prelude!r}):
                {name}[0] = 0

        tilelang.compile(clash)(torch.zeros(1, device="cuda"))
    """
    done = tiletools("simulate", write(script), "--json")
    assert (done.returncode, json.loads(done.stdout)["failure"]["stage"]) == (1, "nvcc")


@pytest.mark.parametrize(("off", "verdict"), [("0", "clean"), ("1", "faulty")])
def test_c_code_gets_its_values_from_the_ptx(simulate, write, off, verdict):
    result = simulate(write(IN_C.replace("OFF", off)))
    assert (result["verdict"], result["checks_passed"]) == (verdict, off == "0")
    assert all(each["message"].endswith("a fault of the compiler is not ruled out") for each in result["findings"])


def test_a_kernel_is_compiled_where_the_script_compiles_it(simulate, write):
    broken = IN_C.partition("a = list")[0].replace("__popc", "unknown").replace("build", "broken")
    script = f"{broken}try:\n    broken()\nexcept Exception:\n    print('falls back')\n{IN_C.replace('OFF', '0')}"
    result = simulate(write(script))
    assert (result["verdict"], "falls back" in result["stderr"]) == ("clean", True)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        ("clock()", "depend on a clock"),
        ("[] { int n; asm('mov.u32 %0, %%smid;' : '=r'(n)); return n; }()", "%smid is not"),
    ],
)
def test_what_is_not_modelled_is_named(simulate, write, call, reason):
    result = simulate(write(IN_C.replace("OFF", "0").replace("__popc(x)", call.replace("'", r"\""))))
    assert (result["status"], result["checks_passed"]) == (3, None)
    assert reason in result["launches"][1]["reason"]


SPREAD = """
import hashlib, torch, tilelang
import tilelang.language as T

@tilelang.jit(out_idx=[1], pass_configs={"tl.disable_thread_storage_sync": True})
def build(blocks):
    @T.prim_func
    def mirror(A: T.Tensor((blocks, 1024), "float32"), B: T.Tensor((blocks, 1024), "float32")):
        with T.Kernel(blocks, threads=1024) as b:
            row, t = T.alloc_shared((1024,), "float32"), T.get_thread_binding()
            row[t] = T.exp(A[b, t])
            if b % 50 != RACING:
                T.sync_threads()
            B[b, t] = row[1023 - t]
    return mirror

print(hashlib.sha1(build(140)(torch.randn(140, 1024).cuda()).cpu().numpy().tobytes()).hexdigest())
"""


@pytest.mark.parametrize(("racing", "verdict"), [(50, "clean"), (45, "faulty")])
def test_the_answer_is_the_same_on_any_number_of_cores(simulate, write, racing, verdict):
    script = write(SPREAD.replace("RACING", str(racing)))
    one, three = (simulate(script, "--level", "ptx", "-j", jobs) for jobs in (1, 3))
    for each in (*one["launches"], *three["launches"]):
        del each["seconds"]
    assert one["verdict"] == verdict
    assert one.pop("stderr").split()[-1] == three.pop("stderr").split()[-1]
    assert one == three


def test_values_that_atomics_may_have_reordered_are_left_to_the_scripts_check(simulate, write):
    script = write("""
        import torch, tilelang, tilelang.language as T
        from tilelang.engine.callback import register_cuda_postproc_callback

        register_cuda_postproc_callback(lambda code, target: code.replace("12345", "1"))

        @T.prim_func
        def tickets(Next: T.Tensor((1,), "int32"), Own: T.Tensor((32,), "int32")):
            with T.Kernel(1, threads=32):
                Own[T.get_thread_binding()] = T.atomic_add(Next[0], 12345, return_prev=True)

        tilelang.compile(tickets, out_idx=[1])(counter := torch.zeros(1, dtype=torch.int32, device="cuda"))
        assert counter.item() == 32 * 12345
    """)
    [finding] = simulate(script)["findings"]
    assert finding["message"].endswith("order of its atomics, so a fault of the compiler is not ruled out")
