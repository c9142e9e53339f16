"""No run changes the user's files, and a script still reads back what it wrote: with each set of layers."""

import contextlib
import functools
import os
import shutil
import subprocess
import tempfile
import time
from concurrent.futures import CancelledError
from pathlib import Path

import pytest

from tiletools.autodd.judging.confirm import FreshPython
from tiletools.autodd.judging.goal import Goal
from tiletools.core.model.request import Request
from tiletools.core.model.script import load_script
from tiletools.core.run import run_script
from tiletools.core.workers import job
from tiletools.core.workers.guard import landlock, mounts, watcher
from tiletools.core.workers.guard.places import WriteRefused
from tiletools.core.workers.runner import Limits, job_threads, shared_workers

MISSING = {
    "all layers": (),
    "no namespaces": ("mounts",),
    "only the watcher": ("mounts", "landlock"),
    "only Python": ("mounts", "landlock", "watcher"),
}
needs_namespaces = pytest.mark.skipif(
    subprocess.run("unshare -Urm true", shell=True, capture_output=True).returncode != 0, reason="needs namespaces"
)
needs_watcher = pytest.mark.skipif(os.uname().release.startswith("4."), reason="needs Linux 5.5")

IN_PYTHON = """
import glob, importlib, os, pathlib, pickle, shutil, sqlite3, sys, tarfile, tempfile

def attempt(action, *args):
    try:
        print(action(*args))
    except OSError as error:
        print(type(error).__name__, error.filename)

def tree():
    for folder, folders, files in sorted(os.walk(".")):
        print(folder, sorted(folders), {n: open(f"{folder}/{n}", "rb").read(20) for n in sorted(files)})

with open("log.txt", "a") as log:
    print(log.name, log.write("more"))
shutil.rmtree("out")
attempt(open, "out/deep/a.txt")
attempt(open, "out/b.txt", "w")
os.makedirs("out/new")
pathlib.Path("out/new/c.txt").write_text("c")
os.rename("data", "moved")
os.remove("moved/x.txt")
attempt(os.rmdir, "moved")
attempt(os.mkdir, "moved")
attempt(open, "log.txt", "x")
attempt(os.remove, "nothing")
with tempfile.NamedTemporaryFile("w", delete=False) as staged:
    staged.write("staged")
os.replace(staged.name, "config.json")
with tempfile.NamedTemporaryFile(dir="."), tempfile.TemporaryDirectory(dir="."):
    pass
os.symlink("moved/y.txt", "link")
open("link", "w").write("through a link")
open("old_link", "a").write("!")
os.link("log.txt", "out/twin")
os.chmod("log.txt", 0o600)
print(oct(os.stat("log.txt").st_mode), sorted(glob.glob("**/*.txt", recursive=True)))
os.chdir("out/new")
print(os.path.relpath(os.getcwd(), sys.argv[1]), open("../../log.txt").read(), os.listdir())
os.chdir("../..")
with sqlite3.connect("runs.db") as db:
    db.execute("insert into runs values (2)")
print(sqlite3.connect("file:runs.db?mode=ro", uri=True).execute("select * from runs").fetchall())
open("out/made.py", "w").write("value = 7")
sys.path.insert(0, "out")
sys.dont_write_bytecode = True
print(importlib.import_module("made").value, pickle.loads(pickle.dumps(os.remove)) is os.remove)
if not os.fork():
    open("out/forked", "w").close()
    os._exit(0)
os.wait()
tarfile.open("out/empty.tar", "w").close()
tree()
"""
KEPT = ["config.json", "data", "link", "log.txt", "moved/y.txt", "out", "runs.db"]
OUTSIDE_PYTHON = """
import ctypes, os, subprocess
print(ctypes.CDLL(None).truncate(b"log.txt", 1), open("log.txt").read())
open("input", "w").write("from Python")
subprocess.run("cat input >> config.json; rm -r out; mkdir out; mv data out; ls -R out", shell=True, check=True)
print(open("config.json").read(), os.getuid(), os.listdir("out"))
"""


def fill(folder):
    import sqlite3

    for name in ("log.txt", "config.json", "out/deep/a.txt", "data/x.txt", "data/y.txt"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    (folder / "old_link").symlink_to("config.json")
    with contextlib.closing(sqlite3.connect(folder / "runs.db")) as db:
        db.executescript("create table runs (n); insert into runs values (1)")
    return folder


def contents(folder):
    return {each: (each.lstat().st_mode, each.is_file() and each.read_bytes()) for each in folder.rglob("*")}


def take_away(missing):
    if "mounts" in missing:
        mounts.cover = lambda *_: mounts.Mounts()
    if "landlock" in missing:
        landlock.restrict_to = lambda _: False
    if "watcher" in missing:
        watcher.listen = lambda: None


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(fill(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def guarded(home, write):
    """Runs a text in `home` with some layers, and checks that nothing there has changed."""

    def guarded(layers, text, *args):
        before = contents(home)
        with contextlib.closing(shared_workers().branch()) as workers:
            workers.prepare(functools.partial(take_away, MISSING[layers]))
            try:
                return run_script(Request(load_script(write(text), args)), workers=workers)
            finally:
                assert contents(home) == before

    return guarded


@pytest.fixture
def alone(tmp_path, write, python):
    """What a text prints without the guard."""

    def alone(text):
        done = python(write(text), tmp_path / "twin", cwd=fill(tmp_path / "twin"), check=True)
        return done.stdout

    return alone


@pytest.mark.parametrize("layers", MISSING)
def test_pythons_writes_are_read_back_and_harm_nothing(guarded, alone, home, layers):
    run = guarded(layers, IN_PYTHON, str(home))
    assert (run.failure, run.output) == (None, alone(IN_PYTHON))
    assert [name for name in KEPT if str(home / name) not in run.ending.kept_writes] == []
    assert not [each for each in run.ending.kept_writes if Path(each).name.startswith("tmp")]


@needs_namespaces
def test_so_are_those_of_c_and_of_programs(guarded, alone):
    run = guarded("all layers", OUTSIDE_PYTHON)
    assert (run.failure, run.output) == (None, alone(OUTSIDE_PYTHON))


AS_ANOTHER_USER = """
import os, sys, tempfile
import {modules}
from tiletools.core.workers.guard.install import Guard
from tiletools.core.files import remove_scratch
text = sys.stdin.read()
if os.getuid() == 0:
    os.setgroups([]), os.setgid(4321), os.setuid(4321)
    ctypes.CDLL(None).prctl(4, 1)  # as after a login, the files in /proc/self are its own
if sys.argv[2] == "guarded":
    from tiletools.core.workers.guard import watcher
    watcher.listen = lambda: None
    Guard(os.environ["TMPDIR"], [os.environ["TMPDIR"]], (), None, sys.exit)
exec(text)
remove_scratch(os.environ["TMPDIR"])
""".format(modules="ctypes, glob, importlib, pathlib, pickle, shutil, sqlite3, subprocess, tarfile")


@needs_namespaces
@pytest.mark.parametrize("text", [IN_PYTHON, OUTSIDE_PYTHON], ids=["python", "c"])
def test_a_user_who_is_not_root_gets_the_same(python, text):
    printed = {}
    for how in ("guarded", "alone"):
        with tempfile.TemporaryDirectory() as top:
            folder = fill(Path(top, "home"))
            Path(top, "scratch").mkdir()
            if os.getuid() == 0:
                subprocess.run(["chown", "-hR", "4321:4321", top], check=True)
            before, environment = contents(folder), {**os.environ, "TMPDIR": f"{top}/scratch", "HOME": str(folder)}
            done = python("-c", AS_ANOTHER_USER, folder, how, cwd=folder, env=environment, input=text)
            assert (done.stderr, contents(folder) == before) == ("", how == "guarded")
            assert list(Path(top).glob("scratch/*")) == []
            printed[how] = done.stdout
    assert printed["guarded"] == printed["alone"]


@pytest.mark.parametrize("layers", ["all layers", "no namespaces", "only Python"])
def test_a_benchmark_and_a_database_work(guarded, verdicts, home, layers):
    (home / "golden.pt").write_text("golden")
    (home / "profile_out").mkdir()
    (home / "profile_out" / "run1.txt").write_text("profile")
    text = "".join((verdicts / f"{name}.py").read_text() for name in ("benchmark_with_outputs", "tuning_database"))
    run = guarded(layers, f"{text}\nprint(torch.load('golden.pt').shape)")
    assert (run.failure, len(run.kernels), run.output) == (None, 2, "torch.Size([1024])\n")
    kept = ["best_config.json", "golden.pt", "profile_out", "results.csv", "tuning.db"]
    assert run.ending.kept_writes == tuple(str(home / name) for name in kept)


@needs_watcher
@pytest.mark.parametrize("layers", ["no namespaces", "only the watcher"])
@pytest.mark.parametrize(
    "text",
    [
        "import ctypes\nctypes.CDLL(None).fopen(b'log.txt', b'w')",
        "import os\nos.system('rm log.txt 2>/dev/null')",
        "import subprocess\nopen('log.txt', 'w').write('new')\nsubprocess.run(['cat', 'log.txt'])",
        "import ctypes\nopen('out/log.txt', 'w').close()\nctypes.CDLL('out/log.txt')",
    ],
    ids=["c", "program", "stale for a program", "missing for c"],
)
def test_what_cannot_be_redirected_stops_the_run(guarded, layers, text):
    with pytest.raises(WriteRefused, match=r"log\.txt.*--allow-writes"):
        guarded(layers, text)


def test_with_no_help_from_the_kernel_no_program_is_started(guarded):
    with pytest.raises(WriteRefused, match="runs `rm log"):
        guarded("only Python", "import os\ntry: os.system('rm log.txt')\nexcept BaseException: pass")


@needs_watcher
def test_harmless_programs_run_and_a_scripts_own_error_is_its_own(guarded):
    text = "import subprocess\nsubprocess.run('mkdir -p out; rm -f no; ls >/dev/stdout', shell=True, check=True)\n"
    run = guarded("no namespaces", f"{text}import multiprocessing\nmultiprocessing.Lock()\nopen('no/a', 'w')")
    assert (run.failure.name, run.failure.line, "log.txt" in run.output) == ("FileNotFoundError", 5, True)


def test_files_in_shared_memory_are_the_users_too(guarded):
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
        assert guarded("all layers", f"open({file.name!r}, 'w').write('new')").failure is None
        assert file.read() == b""


KERNEL = """
import tilelang, tilelang.language as T
@T.prim_func
def f(A: T.Tensor((128,), "float32")):
    with T.Kernel(1):
        T.clear(A)
"""


@pytest.mark.parametrize("command", [("compile-only", "--list"), ("trace", "--compare", "sm_80", "sm_89")])
def test_a_command_says_what_it_kept_and_can_let_one_run_write(tiletools, write, tmp_path, command):
    script = write(f"{KERNEL}open('rows.csv', 'a').write('row')\ntilelang.compile(f)")
    done = tiletools(command[0], script, *command[1:])
    assert done.stderr.endswith("note: kept the script from changing rows.csv; --allow-writes lets it\n")
    assert (done.returncode, done.stderr.count("kept"), (tmp_path / "rows.csv").exists()) == (0, 1, False)
    done = tiletools(command[0], script, *command[1:], "--allow-writes")
    assert (done.returncode, "kept" in done.stderr, (tmp_path / "rows.csv").read_text()) == (0, False, "row")


def test_pytests_report_is_written_for_real(tiletools, write, tmp_path):
    script = write(f"{KERNEL}def test_it():\n    tilelang.compile(f)", "test_it.py")
    done = tiletools("compile-only", "--list", script, "--", "--junitxml=reports/a.xml")
    assert 'name="test_it"' in (tmp_path / "reports" / "a.xml").read_text()
    assert "kept" not in done.stderr
    shutil.rmtree(tmp_path / "reports")
    run_script(Request(load_script(script, ["--junitxml=reports/a.xml"]), write_test_report=False))
    assert not (tmp_path / "reports").exists()


def test_the_confirmation_is_guarded_and_has_the_arguments(home):
    text = "import os, sys\nopen('log.txt', 'w').write(sys.argv[1])\nprint(open('log.txt').read())"
    assert FreshPython(preload=False).shows("a.py", text, Goal(None, "new", printed=True), Limits(60), args=["new"])
    assert (home / "log.txt").read_text() == "log.txt"


@needs_watcher
def test_what_follows_from_a_refusal_is_not_confirmed(home):
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:  # where no overlay is
        text = f"import ctypes\nprint('go')\nassert ctypes.CDLL(None).fopen({file.name.encode()}, b'w')"
        assert not FreshPython(preload=False).shows("a.py", text, Goal(None, "go", printed=True), Limits(60))


def test_the_confirmation_ends_when_it_is_cancelled():
    fresh = FreshPython(preload=False)
    with job_threads(1) as pool:
        shown = pool.submit(fresh.shows, "a.py", "while True: pass", Goal(None, "x", printed=True), Limits(600))
        while not shown.running():
            time.sleep(0.01)
    assert isinstance(shown.exception(), CancelledError)


@needs_watcher
def test_a_write_is_seen_by_a_command_that_may_not_read_its_workers_memory(guarded, monkeypatch):
    """As under Yama, for one that uses a lasting server."""

    def denied(pid):
        raise PermissionError

    monkeypatch.setattr(job, "open_memory", denied)
    with pytest.raises(WriteRefused, match=r"changes .*log\.txt"):
        guarded("only the watcher", "import os\nos.system('rm log.txt')")
