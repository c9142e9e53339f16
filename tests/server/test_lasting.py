"""The server that outlives a command. Most tests share one, since it takes seconds to start."""

import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the server needs Linux")

KERNEL = """\
import os, sys, tilelang, tilelang.language as T
from sizes import BLOCK

@T.prim_func
def fill(X: T.Tensor((256,), "float32")):
    with T.Kernel(256 // BLOCK, threads=BLOCK, prelude=os.environ.get("PRELUDE")) as b:
        for i in T.Parallel(BLOCK):
            X[b * BLOCK + i] = 1

print("seen", os.path.basename(os.getcwd()), os.environ.get("COLOUR"), sys.argv[1:], flush=True)
tilelang.compile(fill, compile_flags=os.environ.get("FLAGS"))
"""
# A server with nothing to load, for the tests of its life
BARE = """
import os, sys
from tiletools.core.workers import runner
from tiletools.core.workers.lasting import joining
joining.IDLE_SECONDS, joining._ANSWER_SECONDS = float(os.environ.get("IDLE", 600)), 1
runner.let_servers_last()
workers = runner.Workers(runner.ServerProgram("program:main"), may_last=True)
print(*workers.run(lambda: sys.modules["program"].LOADED).unwrap())
workers.close()
"""
PROGRAM = """
import os
from tiletools.core.workers.lasting.daemon import serve

def load():
    global LOADED
    import library
    LOADED = os.getpid(), library.VERSION, os.environ.get("READ_AT_IMPORT")

def main():
    serve(load)
"""


class Shell:
    def __init__(self, home):
        self.home, self.environment = home, {**os.environ, "TMPDIR": str(home), "XDG_CACHE_HOME": str(home / "cache")}
        self.environment.update(CI="", TILETOOLS_SERVER="", PYTHONDONTWRITEBYTECODE="1")

    def start(self, *words, cwd=None, **variables):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        environment = {**self.environment, **variables}
        return subprocess.Popen([sys.executable, *map(str, words)], cwd=cwd or self.home, env=environment, **pipes)

    def run(self, *words, **options):
        process = self.start(*words, **options)
        process.out, process.err = process.communicate(timeout=200)
        return process

    def tiletools(self, *words, **options):
        return self.run("-m", "tiletools", *words, **options)

    def servers(self):
        return [each["pid"] for each in json.loads(self.tiletools("server", "status", "--json").out)["servers"]]


def until(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    yield (shell := Shell(tmp_path_factory.mktemp("home")))
    shell.tiletools("server", "stop")


@pytest.fixture
def project(tmp_path):
    (tmp_path / "kernel.py").write_text(KERNEL)
    (tmp_path / "sizes.py").write_text("BLOCK = 64\n")
    return tmp_path


@pytest.fixture
def bare(tmp_path):
    (code := tmp_path / "code").mkdir()
    (code / "program.py").write_text(PROGRAM)
    (code / "library.py").write_text("VERSION = 1\n")
    shell = Shell(tmp_path)
    shell.environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(code), os.environ.get("PYTHONPATH")]))

    def loaded(**variables):
        done = shell.run("-c", BARE, **variables)
        assert (done.returncode, done.err) == (0, "")
        pid, *rest = done.out.split()
        return int(pid), *rest

    shell.loaded = loaded
    yield shell
    shell.tiletools("server", "stop")


def test_each_command_has_its_own_folder_variables_arguments_and_modules(shell, project):
    first = shell.tiletools("compile-only", "kernel.py", "--", "a", cwd=project, COLOUR="red")
    servers = shell.servers()
    (project / "sizes.py").write_text("BLOCK = 32\n")
    second = shell.tiletools("compile-only", project / "kernel.py")
    assert f"seen {project.name} red ['a']" in first.err and "__launch_bounds__(64" in first.out
    assert f"seen {shell.home.name} None []" in second.err and "__launch_bounds__(32" in second.out
    assert shell.servers() == servers and len(servers) == 1
    assert shell.tiletools("compile-only", project / "kernel.py").out == second.out


def test_nothing_is_compiled_twice_unless_it_may_differ(shell, project):
    def check(**variables):
        done = shell.tiletools("check", "kernel.py", "--no-run", "--arch=sm_80", "--json", cwd=project, **variables)
        return json.loads(done.out)["failure"]

    def entries():
        return {each.name for each in (shell.home / "cache").glob("tiletools/builds-1/*") if each.stat().st_size}

    assert check() is None
    kept = entries()
    assert (check(), entries()) == (None, kept) and kept
    own = {"PRELUDE": "#include <own.h>", "FLAGS": f"-I{project}"}
    (project / "own.h").write_text("")
    assert check(**own) is None
    (project / "own.h").write_text("#error changed\n")
    assert "changed" in check(**own)["message"]
    # Only nvcc has the C library's headers, and so refuses these names.
    assert check(PRELUDE="__device__ int one() { constexpr int gamma = 1; return gamma; }") is None
    assert check(PRELUDE="constexpr int gamma = 1; __device__ int one() { return gamma; }")["stage"] == "nvcc"
    (project / "kernel.py").write_text(KERNEL.replace("X", "BUFSIZ"))
    assert check()["stage"] == "nvcc"


@pytest.mark.slow
def test_the_figures_after_an_edit_are_nvccs(shell, operators):
    def registers(size, **variables):
        call = f"--call=build_matmul({size}, {size}, {size}, tile_m=64, tile_n=64, stages=2)"
        words = "check", operators / "matmul.py", "--no-run", "--arch=sm_80", "--json", call
        return [each["registers"] for each in json.loads(shell.tiletools(*words, **variables).out)["results"]]

    assert registers(128) != registers(256) == registers(256, TILETOOLS_SERVER="0")


def test_a_pass_that_the_script_replaces_is_not_taken_from_the_cache(shell, project):
    skip = "tilelang.transform.Simplify = lambda: 1 / 0\nprint("
    assert shell.tiletools("compile-only", "kernel.py", cwd=project).returncode == 0
    (project / "kernel.py").write_text(KERNEL.replace("print(", skip))
    assert "division by zero" in shell.tiletools("compile-only", "kernel.py", cwd=project).err


def test_a_killed_command_leaves_no_worker(shell, project):
    (project / "slow.py").write_text("import os, time\nprint(os.getpid(), flush=True)\ntime.sleep(300)\n")
    command = shell.start("-m", "tiletools", "compile-only", project / "slow.py")
    worker = int(next(line for line in command.stderr if line.strip().isdigit()))
    command.kill()
    command.communicate()
    until(lambda: is_gone(worker))


def test_watch_runs_again_when_a_module_is_saved(shell, project):
    command = shell.start("-m", "tiletools", "compile-only", "kernel.py", "--watch", "--json", cwd=project)
    assert json.loads(command.stdout.readline())["failure"] is None
    (project / "sizes.py").write_text("BLOCK = \n")
    assert json.loads(command.stdout.readline())["failure"]["name"] == "SyntaxError"
    (project / "sizes.py").write_text("from later import BLOCK\n")
    assert "later" in command.stdout.readline()
    (project / "new").write_text("BLOCK = 32\n")
    (project / "new").rename(project / "later.py")
    assert next(line for line in command.stderr if "block:" in line).endswith("(64, 1, 1) -> (32, 1, 1)\n")
    command.send_signal(signal.SIGINT)
    command.communicate()
    assert command.returncode == 130


def test_changed_code_or_variables_get_a_new_server(bare):
    first = bare.loaded()
    assert bare.loaded(UNRELATED="1", TILELANG_CACHE_DIR="elsewhere") == first
    (bare.home / "code" / "library.py").write_text("VERSION = 2\n")
    assert bare.loaded()[1] == "2"
    third = bare.loaded(READ_AT_IMPORT="x")
    assert third[2] == "x"
    (bare.home / "code" / "new-1.0.dist-info").mkdir()
    assert bare.loaded(READ_AT_IMPORT="x")[0] != third[0]
    until(lambda: is_gone(first[0]))


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
def test_a_dead_or_stuck_server_is_replaced_without_a_word(bare, blow):
    os.kill(old := bare.loaded()[0], blow)
    assert bare.loaded()[0] != old
    until(lambda: is_gone(old))
    bare.tiletools("server", "stop")
    assert not bare.servers() and not list(bare.home.glob("tiletools-*/scratch-*"))


def test_commands_that_start_at_once_share_one(bare):
    commands = [bare.start("-c", BARE) for _ in range(3)]
    assert len({each.communicate() for each in commands}) == 1 and len(bare.servers()) == 1


def test_a_command_outlives_stop_and_leaves_no_files(shell, tmp_path):
    (tmp_path / "slow.py").write_text(
        "import time\nprint('runs', flush=True)\ntime.sleep(4)\nraise SystemExit('the end')\n"
    )
    command = shell.start("-m", "tiletools", "compile-only", tmp_path / "slow.py")
    next(line for line in command.stderr if "runs" in line)
    shell.tiletools("server", "stop")
    assert "the end" in command.communicate()[1]
    until(lambda: not list(shell.home.glob("tiletools-*/scratch-*")))


def test_it_leaves_when_it_is_idle(bare):
    server = bare.loaded(IDLE="0.5")[0]
    until(lambda: is_gone(server))
    assert "No server" in bare.tiletools("server", "status").out


@pytest.mark.parametrize("variables", [{"CI": "true"}, {"TILETOOLS_SERVER": "0"}])
def test_it_is_off(bare, variables):
    assert bare.loaded(**variables) and not bare.servers()


def test_a_folder_that_others_can_enter_is_not_used(bare):
    (folder := bare.home / f"tiletools-{os.geteuid()}").mkdir()
    folder.chmod(0o755)
    assert bare.loaded() and not list(folder.iterdir())


@pytest.mark.skipif(os.geteuid() != 0, reason="it takes root to be another user")
def test_another_user_is_turned_away(bare):
    bare.loaded()
    [path] = bare.home.glob("tiletools-*/*.socket")
    path.chmod(0o777)
    visit = f"""
import os, socket
from tiletools.core.workers.lasting.rendezvous import send_variables
os.chdir({str(path.parent)!r})
os.chmod(".", 0o711)
os.seteuid(65534)
(link := socket.socket(socket.AF_UNIX)).connect({path.name!r})
os.seteuid(0)
os.chmod(".", 0o700)
try:
    send_variables(link, os.environ)
    print(link.recv(1))
except ConnectionError:
    print(b"")
"""
    assert bare.run("-c", visit).out == "b''\n"


def test_the_cache_has_a_bound(tmp_path, monkeypatch):
    from tiletools.core.compiler import store

    monkeypatch.setattr(store, "_folder", tmp_path)
    monkeypatch.setattr(store, "MOST_BYTES", 10_000)
    for number in range(20):
        store.stored(number, lambda: bytes(3000))
    assert len(list(tmp_path.iterdir())) == 3


def test_compiler_explorers_call_leaves_no_server(project):
    shell = Shell(project)
    call = "from tiletools.compile_only import cli_main; cli_main(['kernel.py', '--output_file=out.s', '--arch=sm_80'])"
    done = shell.run("-c", call)
    assert ((project / "out.s").exists(), shell.servers()) == (True, []), done.err
