from tiletools.core.arch import find_arch
from tiletools.core.lowering import build, lower
from tiletools.core.request import Request
from tiletools.core.run import run_script
from tiletools.core.script import load_script


def test_each_case_fails_at_its_stage_pass_and_line(compile_case, bugs):
    def visit(kernel):
        cuda = lower(kernel).cuda
        if compile_case["stage"] == "nvcc" and kernel.index:
            build(kernel, cuda)

    failure = run_script(Request(load_script(compile_case["path"]), find_arch(compile_case["arch"])), visit).failure
    # For a variable that is used outside its region we name the use, as TileLang does; the case names the binding.
    line = compile_case["line"] + (compile_case["name"] == "logit_penalties")
    assert (failure.stage, failure.pass_name, failure.line) == (compile_case["stage"], compile_case["pass"], line)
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
