"""A real `dask scheduler` and real `dask worker` processes on loopback. Only their GPUs are made up."""

import ast
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tiletools.core.console.scheduler import connect
from tiletools.core.model.script import load_script
from tiletools.core.workers.cluster import attachments
from tiletools.core.workers.runner import Limits, in_parallel

distributed = pytest.importorskip("distributed")

FAKE_GPU = """
import os
from tiletools.core.model.arch import Gpu
from tiletools.core.workers.cluster import machine

machine.present_gpu = lambda: Gpu(os.environ["MACHINE"], {"A100": (8, 0), "B200": (10, 0)}[os.environ["MACHINE"]])
"""


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return value


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    (folder / "fake_gpu.py").write_text(FAKE_GPU)
    other = folder / "other" / "tilelang-0.1.99.dist-info"
    other.mkdir(parents=True)
    (other / "METADATA").write_text("Name: tilelang\nVersion: 0.1.99\n")
    file, processes = folder / "scheduler.json", {}

    def start(name, *words, **environment):
        shared = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *words, *shared, "--scheduler-file", file]
        environment = {**os.environ, "MACHINE": name, "TMPDIR": str(folder), **environment}
        processes[name] = subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.DEVNULL)

    try:
        start("scheduler", "scheduler", "--port", "0")
        worker = ["worker", "--no-nanny", "--nthreads", "1"]
        for name in ("A100", "B200"):
            start(name, *worker, "--preload", "fake_gpu.py")
        start("other", *worker, PYTHONPATH=os.pathsep.join([str(other.parent), *sys.path]))
        with distributed.Client(scheduler_file=str(file), timeout=120, set_as_default=False) as client:
            client.wait_for_workers(3, timeout=120)
            address = client.scheduler.address
        yield address, processes
    finally:
        for process in processes.values():
            process.kill()
            process.wait()


def test_the_script_and_its_modules_travel_and_their_paths_come_back(tmp_path, write):
    script = write("import helper, numpy\nfrom deep.er import thing", "project/main.py")
    for name in ("helper.py", "deep/__init__.py", "deep/er.py", "unused.py", "sizes.json"):
        write("from . import more" if name == "deep/er.py" else "", f"project/{name}")
    write("", "project/deep/more.py")
    files = attachments.pack(load_script(script, [f"--sizes={script.parent}/sizes.json", str(tmp_path / "outside")]))
    assert set(files) == {"main.py", "helper.py", "deep/__init__.py", "deep/er.py", "deep/more.py", "sizes.json"}
    sent = (script, f'"{script}", /usr{script} and {script.parent}/x')
    assert attachments.loads(attachments.dumps(sent, script.parent), Path("/there")) == (
        Path("/there/main.py"),
        f'"/there/main.py", /usr{script} and /there/x',
    )


@pytest.mark.slow
def test_check_gives_the_same_on_a_cluster_and_refuses_another_tilelang(cluster, tiletools, write, bugs):
    module = write((bugs / "minima" / "window_attention.py").read_text(), "ü x/kernels.py")
    words = ("check", write("import kernels", "ü x/main.py"), "--arch", "sm_80,sm_90a", "--no-run", "--json")
    there = tiletools(*words, "--scheduler", cluster[0])
    assert (there.returncode, there.stdout) == (1, tiletools(*words).stdout)
    assert json.loads(there.stdout)["failure"]["file"] == str(module)
    assert "refused the Dask worker" in there.stderr and "it has TileLang 0.1.99" in there.stderr


def test_autodd_reduces_on_a_cluster(cluster, tiletools, write, bugs, tmp_path):
    smallest = (bugs / "minima" / "partial_rotary.py").read_text()
    write("SIZE = 3", "project/sizes.py")
    script = write(f"import sizes\nprint(sizes.SIZE)\n{smallest}", "project/main.py")
    done = tiletools("autodd", script, "-o", "small.py", "--scheduler", cluster[0], "--no-check", "--json")
    assert json.loads(done.stdout)["confirmed"]
    assert ast.dump(ast.parse((tmp_path / "small.py").read_text())) == ast.dump(ast.parse(smallest))


def test_jobs_go_to_the_machine_with_their_gpu_and_keep_their_limits(cluster, write):
    with connect(cluster[0], load_script(write("pass"))) as workers:
        gpus = sorted(workers.gpus(), key=lambda gpu: gpu.name) * 3
        machines = in_parallel(lambda gpu: workers.on(gpu).run(os.getenv, "MACHINE").value, gpus, 6)
        assert (machines, workers.slots(), workers.on(gpus[0]).slots()) == (["A100", "B200"] * 3, 2, 1)
        assert workers.run(time.sleep, 60, limits=Limits(seconds=0.1)).failure.type == "timeout"
        assert workers.run(os.abort).failure.name == "SIGABRT"


def test_a_machine_that_dies_loses_no_work_and_leaves_no_process(cluster, write, tmp_path):
    address, processes = cluster
    pids, mark = {name: process.pid for name, process in processes.items()}, str(tmp_path / "mark")

    def kill_the_first_machine(mark):
        if not os.path.exists(mark):
            Path(mark).write_text(f"{os.environ['MACHINE']} {os.getpid()}")
            os.kill(pids[os.environ["MACHINE"]], signal.SIGKILL)
            time.sleep(60)
        return os.environ["MACHINE"]

    with connect(address, load_script(write("pass", "project/script.py"))) as workers:
        survivor = workers.run(kill_the_first_machine, mark).value
    victim, pid = Path(mark).read_text().split()
    assert {victim, survivor} == {"A100", "B200"}
    wait_until(lambda: not psutil.pid_exists(int(pid)))


def test_a_bad_address_is_a_usage_error(tiletools, write):
    done = tiletools("check", write("pass"), "--scheduler", "gopher://127.0.0.1:1")
    assert (done.returncode, "--scheduler takes an address such as" in done.stderr) == (2, True)
