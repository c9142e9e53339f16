import contextlib
import functools
import os
import shutil
import signal
import sys
import time

import psutil
import pytest

from tiletools.core.compiler.lowering import lower
from tiletools.core.compiler.passes import PassObserver
from tiletools.core.home import PACKAGE_FOLDER
from tiletools.core.model.request import Request
from tiletools.core.model.script import load_script
from tiletools.core.run import run_script
from tiletools.core.workers import fork_server
from tiletools.core.workers.runner import Limits, Workers, in_parallel, job_threads, run_in_worker


def eat_memory():
    kept = []
    while True:
        kept.append(b"x" * (1 << 24))


@pytest.mark.parametrize(
    ("trouble", "kind", "name"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGSEGV), "signal", "SIGSEGV"),
        (os.abort, "signal", "SIGABRT"),
        (lambda: time.sleep(60), "timeout", ""),
        (eat_memory, "memory", ""),
    ],
    ids=["segfault", "abort", "hang", "memory"],
)
def test_a_worker_that_dies_names_its_pass(bugs, trouble, kind, name):
    class Saboteur(PassObserver):
        def before(self, module, run):
            if run.name == "LowerTileOp":
                trouble()

    request = Request(load_script(bugs / "minima" / "expert_remap.py"), locate=False)
    limits = Limits(seconds=4 if kind == "timeout" else None, memory=1 << 30)
    run = run_script(request, lambda kernel: lower(kernel, [Saboteur()]), limits=limits)
    assert (run.failure.type, run.failure.name, run.failure.pass_name) == (kind, name, "LowerTileOp")
    assert run.kernels[0].failure == run.failure


def test_a_worker_has_one_thread_and_takes_its_children_with_it():
    def start_child():
        import subprocess

        return psutil.Process().num_threads(), subprocess.Popen(["sleep", "60"]).pid

    threads, child = run_in_worker(start_child).unwrap()
    assert threads == 1
    for _ in range(500):
        if not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE:
            return
        time.sleep(0.01)
    pytest.fail("the child is still running")


def test_workers_that_are_forked_ahead_get_what_is_prepared_later_and_end_with_the_server():
    def meet(_):
        return workers.run(time.sleep, 0.3).failure

    with contextlib.closing(Workers()) as workers:
        assert in_parallel(meet, range(8), 8) == [None] * 8
        workers.prepare(functools.partial(sys.setswitchinterval, 0.25))
        assert in_parallel(lambda _: workers.run(sys.getswitchinterval).value, range(8), 8) == [0.25] * 8
        server = psutil.Process(workers.run(os.getppid).value)
        while len(server.children()) < 4:
            time.sleep(0.01)
        spares = server.children()
    assert not any(each.is_running() for each in spares)


def test_a_worker_that_stalls_in_the_middle_of_a_message_still_meets_its_limit():
    def stall():
        os.write(fork_server._channel.fileno(), b"\0\0\1\0half")
        time.sleep(600)

    assert run_in_worker(stall, limits=Limits(seconds=0.3)).failure.type == "timeout"


def test_ctrl_c_while_a_thread_starts_is_still_an_interrupt():
    with pytest.raises(KeyboardInterrupt), job_threads(1):
        try:
            raise KeyboardInterrupt
        finally:
            raise RuntimeError("release unlocked lock")


def test_a_server_loads_the_copy_of_tiletools_that_its_client_has(tmp_path, python):
    shutil.copytree(PACKAGE_FOLDER, tmp_path / "tiletools")
    program = """if True:
        from tiletools.core.workers.runner import ServerProgram, Workers
        workers = Workers(ServerProgram("tiletools.autodd.judging.fresh:serve_bare"))
        print(workers.run(lambda: __import__("tiletools").__file__).value)
    """
    assert python("-c", program).stdout == f"{tmp_path}/tiletools/__init__.py\n"


def test_workers_share_a_session_so_that_their_niceness_counts():
    assert run_in_worker(os.getsid, 0).value == run_in_worker(os.getsid, 0).value != os.getsid(0)


def test_time_in_which_the_client_is_stopped_does_not_count(python):
    program = """if True:
        import os, subprocess, time
        from tiletools.core.workers.fork_server import in_client
        from tiletools.core.workers.runner import Limits, ServerProgram, Workers

        def job(client):
            subprocess.run(f"kill -STOP {client}; sleep 2.5; kill -CONT {client}", shell=True)
            time.sleep(0.3)
            return in_client(str, "done")

        workers = Workers(ServerProgram("tiletools.autodd.judging.fresh:serve_bare"))
        print(workers.run(job, os.getpid(), limits=Limits(2)).value)
    """
    assert python("-c", program).stdout == "done\n"
