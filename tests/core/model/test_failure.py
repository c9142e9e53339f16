import pytest

from tiletools.core.compiler.lowering import lower
from tiletools.core.model.failure import Failure, Stage
from tiletools.core.model.request import Request
from tiletools.core.model.script import load_script
from tiletools.core.run import run_script


def failure(message, *names):
    return Failure(Stage.LOWER, "exception", "InternalError", message, user_names=frozenset(names))


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        (failure("conflict between acc and s_1", "acc", "s"), failure("conflict between a and b", "a", "b"), True),
        (failure("size 64 of f(x, [1]) in /a/b/c.cc\nIR"), failure("size 2 of g() in /d/e.cc\nother IR"), True),
        (failure("Cannot convert int16x16"), failure("Cannot convert int8x32"), False),
        (failure('Unresolved call Op(name="tirx.exp")'), failure('Unresolved call Op(name="tirx.log")'), False),
        (failure("at 4:4:\n  x = y\nTypeError('no')"), failure("at 1:0:\n  z\nTypeError('no')"), True),
        (failure("at 4:4:\n  x = y\nwrong type"), failure("at 4:4:\n  x = y\nunknown name"), False),
    ],
)
def test_the_signature_leaves_out_what_a_reduction_changes(first, second, same):
    assert first.same_as(second) is second.same_as(first) is same


def test_the_cause_comes_first_where_triton_begins_with_a_place():
    shown = failure("at 4:4:\ndef f():\n  a = 1\n  x = y\n  ^\nwrong type")
    assert (shown.summary, shown.lines) == ("InternalError: wrong type", ["wrong type", "  x = y", "  ^"])


@pytest.mark.slow
def test_a_cpp_error_has_one_origin_with_and_without_its_stack(bugs, python):
    script = bugs / "minima" / "expert_remap.py"
    in_worker = run_script(Request(load_script(script), locate=False), lambda kernel: lower(kernel) and None).failure
    program = (
        "import runpy, sys\nfrom tiletools.core.compiler.diagnose import diagnose\ntry: runpy.run_path(sys.argv[1])\n"
    )
    plain = python("-c", f"{program}except Exception as error: print(diagnose(error).origin)", script)
    assert in_worker.origin == plain.stdout.split()[-1] == "codegen_cuda.cc"
