import json
import textwrap
from dataclasses import replace

import pytest

from tiletools.core.compiler.lines.locate import locate
from tiletools.core.compiler.lowering import build, lower
from tiletools.core.model.arch import find_arch
from tiletools.core.model.position import Position
from tiletools.core.model.request import Request
from tiletools.core.model.script import load_script
from tiletools.core.run import run_script


def test_each_case_fails_at_its_stage_pass_and_line(compile_case, bugs):
    def visit(kernel):
        cuda = lower(kernel).cuda
        if compile_case["stage"] == "nvcc" and kernel.index:
            build(kernel, cuda)

    failure = run_script(Request(load_script(compile_case["path"]), find_arch(compile_case["arch"])), visit).failure
    assert (failure.stage, failure.pass_name, failure.line) == (
        compile_case["stage"],
        compile_case["pass"],
        compile_case["line"],
    )
    assert failure.file == str(bugs / compile_case.get("line_file", compile_case["file"]))
    assert compile_case["err_msg"] in failure.message


def test_in_a_long_kernel_the_first_faulty_statement_is_found(write, line_of):
    stores = [f"A[{index}] = T.sqrt(A[{index}])" for index in range(24)]
    stores[13], stores[21] = "A[13] = T.popcount(A[0])", "A[21] = T.popcount(A[1])"
    body = "".join(f"        {each}\n" for each in stores)
    head = "import tilelang\nimport tilelang.language as T\n@T.prim_func\ndef f(A: T.Tensor((24,), 'float32')):\n"
    path = write(f"{head}    with T.Kernel(1):\n{body}tilelang.compile(f)")
    assert run_script(Request(load_script(path)), lambda kernel: lower(kernel) and None).failure.line == line_of(
        path, "A[13]"
    )


@pytest.mark.parametrize(
    ("name", "line"), [("patch_embed", 23), ("bias_gelu", 15), ("ema_update", 17), ("tuned_row_sum", 31)]
)
def test_compile_only_names_the_line(tiletools, verdicts, name, line):
    done = tiletools(
        "compile-only", verdicts / f"{name}.py", "--arch", "sm_80", "--emit", "ptx", "--configs", 1, "--json"
    )
    assert json.loads(done.stdout)["failure"]["line"] == line


def test_a_timeout_or_a_settled_line_is_not_searched_for(verdicts):
    run = run_script(Request(load_script(verdicts / "tuned_row_sum.py"), locate=False), lambda k: lower(k) and None)
    kernel, failure = run.kernels[0].kernel, run.failure
    assert locate(kernel, replace(failure, type="timeout")).position == kernel.position
    settled = replace(failure, located=True).at(Position(kernel.position.file, 22))
    assert locate(kernel, settled).line == 22


def kernel(body, *, before="", parameter="", dtype="float32"):
    """A script with one kernel. `T.popcount` of a float passes the frontend, and fails in codegen."""
    tensors = f'A: T.Tensor((128, 128), "{dtype}"),\n    B: T.Tensor((128, 128), "float32"),\n    {parameter}'
    return (
        f"{textwrap.dedent(before)}\n@T.prim_func\ndef f(\n    {tensors}\n):\n    with T.Kernel(2, threads=128) as b:\n"
        f"{textwrap.indent(textwrap.dedent(body), ' ' * 8)}\ntilelang.compile(f)"
    )


def gemm(step, loop="num_stages=2):", dtype="float16", before=""):
    statements = f"\n{' ' * 12}".join(step)
    body = f"""
        a = T.alloc_shared((64, 32), A.dtype)
        w = T.alloc_shared((64, 32), A.dtype)
        acc = T.alloc_fragment((64, 64), "float32")
        T.clear(acc)
        for k in T.Pipelined(4, {loop}
            T.copy(A[0, k * 32], a)
            T.copy(A[64, k * 32], w)
            {statements}
        T.copy(acc, B[0, 0])
    """
    return kernel(body, dtype=dtype, before=before)


def eager(body, call="f(a)", parameters="A"):
    head = f'@tilelang.jit\ndef f({parameters}):\n    N = T.const("N")\n    A: T.Tensor[[N], T.float32]\n'
    return f'{head}{textwrap.indent(body, "    ")}\na = torch.ones(4, device="cuda")\n{call}'


GEMM = "T.gemm(a, w, acc, transpose_B=True)"
TWICE = "@T.macro\ndef twice(x):\n    return x * 2"
FRAGMENT = 'x = T.alloc_fragment((128,), "float32")\nT.copy(A[0, :], x)\n'

# In each script, `#!` marks the line to blame.
IN_TILELANG = {
    "variable": kernel("y = A[1, b] * 2\nz = T.popcount(A[0, b])  #!\nw = z + y\nB[0, b] = w\nB[1, b] = w + 1"),
    "condition": kernel("B[2, b] = 0\nif T.popcount(A[0, b]) > 1:  #!\n    B[0, b] = 1\n    B[1, b] = 2"),
    "a buffer's type": gemm([GEMM]).replace(
        "T.clear(acc)", f'T.clear(acc)\n{" " * 8}q = T.alloc_local((2,), "float32x7")  #!\n{" " * 8}q[0] = q[1]'
    ),
    "first of two": kernel(
        f"{FRAGMENT}for i in T.Parallel(128):\n    B[0, i] = T.popcount(x[i])  #!\n    B[1, i] = T.popcount(x[i])"
    ),
    "access, not its buffer": kernel(f"{FRAGMENT}for i in T.Parallel(128):\n    B[0, i] = x[3]  #!"),
    "copy, not its parameter": kernel('s = T.alloc_shared((128,), "float32")\nT.async_copy(s, B[0, :])  #!'),
    "gemm over several lines": gemm(["T.gemm(  #!", "    a, w, acc, transpose_B=True)", GEMM], dtype="int16"),
    "gemm in a macro": gemm(["mma(a, w, acc)"], dtype="int16", before=f"@T.macro\ndef mma(a, w, acc):\n    {GEMM}  #!"),
    "gemm that a macro returns": gemm(
        ["mma(a, w, acc)"], dtype="int16", before=f"@T.macro\ndef mma(a, w, acc):\n    return {GEMM}  #!"
    ),
    "schedule": gemm([GEMM], "order=[0, 1], stage=[0, 1]):  #!"),
    "inside a schedule": gemm(["B[0, k] = T.popcount(B[1, 1])  #!", GEMM], "order=[0, 1, 2, 3], stage=[0, 0, 1, 1]):"),
    "inner loop": kernel(
        "for i in T.Parallel(128):\n    for k in T.Pipelined(4, num_stages=2):  #!\n        B[k, i] = 0"
    ),
    "loop's size": kernel("B[0, 0] = 1\nfor i in T.serial(n):  #!\n    B[0, i] = 2", before='n = T.dynamic("n")'),
    "macro's result": kernel(
        "B[0, b] = outer(A[0, b]) + 1",
        before="@T.macro\ndef bits(x):\n    return T.popcount(x)  #!\n@T.macro\ndef outer(x):\n    return bits(x) * 2",
    ),
    "user of macros' results": kernel("B[0, 0] = T.popcount(twice(A[0, 0]) + twice(A[0, 1]))  #!", before=TWICE),
    "macro's argument": kernel("put(B, T.popcount(A[0, b]))  #!", before="@T.macro\ndef put(B, x):\n    B[0, 0] = x"),
    "macro's second use": kernel(
        "put(C)\nput(A)",
        parameter='C: T.Tensor((4, 4), "uint32"),',
        before="@T.macro\ndef put(X):\n    X[0, 0] = T.popcount(X[1, 1])  #!",
    ),
    "layout": kernel(
        's = T.alloc_shared((64, 64), "float32")\nT.annotate_layout({s: T.Layout((32, 16), lambda i, j: (j, i))})  #!\n'
        "T.copy(A[0, 0], s)\nT.copy(s, B[0, 0])"
    ),
    "allocation": kernel(
        'x = T.alloc_local((n,), "float32")  #!\nx[0] = A[0, 0]\nB[0, 0] = x[b]', parameter="n: T.int32,"
    ),
    "tensor's type": kernel("B[1, b] = 0\nB[0, b] = C[b]", parameter='C: T.Tensor((4,), "float8_e3m4"),  #!'),
    "scalar's type": kernel("B[0, 0] = s", parameter="s: T.bfloat16,  #!"),
    "eager scalar's type": eager("s: T.bfloat16  #!\nwith T.Kernel(1):\n    A[0] = s", "f(a, 1.0)", "A, s"),
    "second grid": eager(
        'n = T.dynamic("n")\nwith T.Kernel(1):\n    A[1] = 1\nwith T.Kernel(n) as b:  #!\n    A[b] = 1'
    ),
}
IN_THE_FRONTEND = {
    "for with else": kernel("B[0, 0] = 1\nfor i in T.serial(4):  #!\n    B[0, i] = 0\nelse:\n    B[0, 0] = 1"),
    "unsupported in a macro": kernel("m(B)", before="@T.macro\ndef m(B):\n    B[0, 0] = 0\n    B.x = 1  #!"),
    "nested macros": kernel(
        "for k in T.serial(4):\n    outer(B)",
        before="@T.macro\ndef inner(B):\n    B[0, 0, 0] = 1  #!\n@T.macro\ndef outer(B):\n    inner(B)",
    ),
    "no reference": kernel("m(3)  #!", before="@T.macro\ndef m(x: T.Ref):\n    x = 1"),
    "no annotation": kernel("B[0, 0] = 0", parameter="scale,  #!"),
    "no shape": kernel("B[0, 0] = 0", parameter="C: T.Tensor,  #!"),
    "Python's type": kernel("B[0, 0] = scale", parameter="scale: float,  #!"),
    "annotation as text": kernel("B[0, 0] = 0", parameter="C: \"T.Tensor((rows,), 'float32')\",  #!"),
    "macro's annotation as text": "@T.macro\ndef m(\n    A,\n    B: 'Missing',  #!\n):\n    B[0] = 1",
    "result not returned": eager("B = T.empty((N,), T.float32)  #!\nwith T.Kernel(1):\n    B[0] = A[0]"),
    "unused size, bound before": eager('K = 4\nK = T.const("K")  #!\nwith T.Kernel(1):\n    A[0] = 0'),
    "wrong call": eager("with T.Kernel(1):\n    A[0] = 1", "f(a, 1, 2)  #!"),
}
IN_NVCC = {
    "keyword as a parameter": kernel("B[0, 0] = A[0, 0] * this", parameter="this: T.float32,  #!"),
    "macro of C as a parameter": kernel("B[0, 0] = NAN[0]", parameter='NAN: T.Tensor((4,), "float32"),  #!'),
    "keyword as a size": kernel(
        "B[0, 0] = C[n - 1]", parameter='C: T.Tensor((n,), "float32"),', before='n = T.dynamic("new")  #!'
    ),
    "keyword as a shared buffer": kernel(
        's = T.alloc_shared((128,), "float32")\ntemplate = T.alloc_shared((128,), "float32")  #!\n'
        "T.copy(A[0, :], s)\nT.copy(A[1, :], template)\nB[0, b] = s[b] + template[b]"
    ),
    "hidden type": kernel('float4 = T.alloc_fragment((128, 128), "float32")  #!\nT.copy(A, float4)\nT.copy(float4, B)'),
    "call in an inlined variable": kernel('y = T.call_pure_extern("float32", "nope", b)  #!\nB[0, b] = y + 1'),
    "own C++": kernel(
        'T.import_source(SOURCE)\nB[0, 0] = T.call_extern("float32", "g", A[0, 0])',
        before='SOURCE = """\n__device__ float g(float x) {\n  return x * gain;  //  #!\n}\n"""',
    ),
    "static shared memory": kernel(
        't = T.alloc_shared((4,), "float32", scope="shared")\n'
        's = T.alloc_shared((128, 128), "float32", scope="shared")  #!\n'
        "T.copy(A, s)\nt[0] = 1\nfor i, j in T.Parallel(128, 128):\n    B[i, j] = s[j, i] + t[b]"
    ),
}
CASES = {**IN_TILELANG, **IN_THE_FRONTEND, **IN_NVCC}


@pytest.mark.parametrize("case", CASES)
def test_the_line_that_a_person_would_blame(write, line_of, case):
    def visit(kernel):
        cuda = lower(kernel, host=True).cuda
        if case in IN_NVCC:
            build(kernel, cuda)

    path = write(f"import torch\nimport tilelang\nimport tilelang.language as T\n{CASES[case]}")
    failure = run_script(Request(load_script(path), find_arch("sm_80")), visit).failure
    assert failure.position == Position(str(path), line_of(path, "#!")), failure.message
