import contextlib
import os
import signal
import sys
import time
from dataclasses import replace

import pytest

from tiletools.autodd.judging import trial
from tiletools.autodd.judging.bare_kernels import Reuse, is_bare_kernel
from tiletools.autodd.judging.goal import Goal
from tiletools.core.compatibility.patches import patch
from tiletools.core.model.failure import Failure, Stage
from tiletools.core.model.request import Mode, Request
from tiletools.core.model.script import load_script
from tiletools.core.run import run_script
from tiletools.core.workers.runner import Limits, shared_workers

KERNEL = """\
import tilelang
import tilelang.language as T
@T.macro
def put(x: T.Ref):
    value: T.float32 = x * 2.5
    x = value
@T.prim_func
def fill(X: T.Tensor((8,))):
    with T.Kernel(1):
        for i in T.Parallel(8):
            put(X[i])
tilelang.compile(fill, target={'kind': 'cuda', 'arch': 'sm_80'})
"""
AN_ERROR = Goal(Failure(Stage.LOWER, "exception", "", "any"))


@pytest.fixture
def request_(write):
    return Request(load_script(write(KERNEL)), mode=Mode.PLAIN, locate=False)


@pytest.fixture
def workers(request_):
    with contextlib.closing(Reuse(shared_workers(), request_, AN_ERROR)) as reuse:
        yield reuse.workers_for(request_)


@pytest.mark.parametrize(
    "line",
    [
        "import os",
        "import tilelang as tl",
        "from tilelang import env",
        "T.copy = T.fill",
        "del T.copy",
        "setattr(T, 'copy', 0)",
        "tilelang.disable_cache()",
        "alias = tilelang",
        "T.__dict__.clear()",
        "open('x', 'w')",
        "def broken(:",
    ],
)
def test_a_text_that_could_leave_something_behind_is_no_bare_kernel(line):
    assert is_bare_kernel(KERNEL)
    assert not is_bare_kernel(f"{KERNEL}{line}\n")


def test_a_crash_is_sought_in_new_workers(request_):
    crash = Goal(Failure(Stage.LOWER, "signal", "SIGSEGV", "killed"))
    assert Reuse(shared_workers(), request_, crash).workers_for(request_) is None


def cuda_and_pid(kernel):
    return trial.lower(kernel).cuda.text, os.getpid()


@pytest.mark.parametrize("mode", [Mode.PLAIN, Mode.DRY])
def test_one_worker_gives_each_text_what_a_new_one_gives(request_, workers, mode):
    def result(text, place):
        request = replace(request_, mode=mode, script=replace(request_.script, text=text))
        run = run_script(request, cuda_and_pid, workers=place)
        cuda, pid = next((each.value for each in run.kernels if each.value), (None, None))
        return (run.failure and run.failure.signature, cuda), pid

    texts = [
        KERNEL,
        KERNEL.replace("X[i]", "X[i, i]"),  # it fails with the frontend's frames open
        KERNEL.replace("T.float32", "T.missing"),  # the macro's bytecode stays as it was
        KERNEL.replace("put(X[i])", "T.gemm(X, X, X)"),
        KERNEL,
    ]
    reused, pids = zip(*(result(each, workers) for each in texts), strict=True)
    assert list(reused) == [result(each, shared_workers())[0] for each in texts]
    assert len(set(reused)) == 4 and pids[0] == pids[-1]


def leave_traces():
    seen = hasattr(signal, "trace"), "TRACE" in os.environ, "trace" in sys.path
    patch(signal, "trace", 1)
    os.environ["TRACE"] = "1"
    sys.path.append("trace")
    return seen, os.getpid()


def test_a_job_finds_no_trace_of_the_one_before(workers):
    first = workers.run(leave_traces).value
    assert first[0] == (False, False, False)
    assert workers.run(leave_traces).value == first


def test_every_job_is_guarded(workers, tmp_path):
    def overwrite():
        with contextlib.suppress(OSError):
            os.system(f"echo lost > {tmp_path / 'script.py'}")
        return os.getpid()

    assert workers.run(overwrite).value == workers.run(overwrite).value
    assert (tmp_path / "script.py").read_text() == KERNEL


def test_a_crash_that_an_earlier_job_has_caused_does_not_count(workers):
    spoilt = workers.run(os.getpid).value
    assert workers.run(lambda: os.abort() if os.getpid() == spoilt else "well").value == "well"
    assert workers.run(os.abort).failure.name == "SIGABRT"


def test_a_hang_ends_its_worker_alone(workers):
    before = workers.run(os.getpid).value
    assert workers.run(time.sleep, 60, limits=Limits(0.2)).failure.type == "timeout"
    assert workers.run(os.getpid).value not in (None, before)
