import pytest

from tiletools.core.model.failure import Failure, Stage
from tiletools.report.responsibility import responsibility_for


@pytest.mark.parametrize(
    ("stage", "name", "message", "party"),
    [
        (
            Stage.LOWER,
            "InternalError",
            "Check failed: (M % kMPerWarp == 0) is false: M must be divisible by 16",
            "author",
        ),
        (Stage.LOWER, "ValueError", "The number of threads should be a multiple of 128", "author"),
        (Stage.RUN, "LimitExceeded", "a block needs 216 KiB of shared memory", "author"),
        (Stage.RUN, "LaunchRefused", "input Q dtype mismatch", "author"),
        (Stage.FRONTEND, "NameError", "name 'rows' is not defined", "author"),
        (Stage.SCRIPT, "KeyError", "'mxa'", "author"),
        (Stage.CODEGEN, "InternalError", "Cannot convert type int16x16 to CUDA type", "compiler"),
        (
            Stage.LOWER,
            "InternalError",
            "Check failed: (p != nullptr) is false: the extent must be an IntImmNode",
            "compiler",
        ),
        (Stage.NVCC, "", "kernel.cu(20): error: expected an identifier\n    float new[8];", "compiler"),
        (Stage.LOWER, "InternalError", "Layout infer conflict between scores and probs", "unclear"),
        (Stage.LOWER, "InternalError", "Stage 1 and stage 3 both write to w. This is not supported", "unclear"),
    ],
)
def test_an_error(stage, name, message, party):
    assert responsibility_for(Failure(stage, "exception", name, message)).party == party


@pytest.mark.parametrize(("keywords", "party"), [("stage=[1, 0]", "author"), ("num_stages=2", "compiler")])
def test_a_use_before_its_value_is_the_fault_of_whoever_has_set_the_stages(write, keywords, party):
    message = "Check failed: a <= b : ValueError: statement with x:\n y\n z\n w in stage 0 cannot depends on statement"
    path = write(f"for k in T.Pipelined(4, {keywords}):\n    T.gemm(a, b, c)\n")
    failure = Failure(Stage.LOWER, "exception", "InternalError", message, file=str(path), line=2)
    assert responsibility_for(failure).party == party


def test_a_crash():
    assert responsibility_for(Failure(Stage.LOWER, "signal", "SIGFPE", "killed by SIGFPE")).party == "compiler"


def test_an_error_in_the_scripts_own_c(write):
    script = write('T.call_extern("float32", "halve", x[0])')
    failure = Failure(Stage.NVCC, "exception", "", 'error: identifier "halve" is undefined', str(script), 1)
    assert responsibility_for(failure).party == "author"


@pytest.mark.parametrize(("line", "party"), [(2, "author"), (4, "compiler")])
def test_an_error_in_a_text_of_c_that_nvcc_quotes_in_other_words(write, line, party):
    script = write(
        'SRC = """\n__device__ float twice(float v) { return 2 * vv; }\n"""\nnew = T.alloc_local(8, "float32")'
    )
    message = 'error: identifier "vv" is undefined\n  __attribute__((device)) float twice(float v) { return 2 * vv; }'
    assert responsibility_for(Failure(Stage.NVCC, "exception", "", message, str(script), line)).party == party
