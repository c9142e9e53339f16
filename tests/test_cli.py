"""What every command shares."""

import json
import os
import re

import pytest

from tiletools.cli import COMMANDS
from tiletools.core.compatibility import release
from tiletools.core.errors import ToolError

FOR_SCRIPTS = sorted(set(COMMANDS) - {"server"})
ON_A_CPU = sorted(set(FOR_SCRIPTS) - {"timeline", "bisect"})  # that one would try every release

WORKS = """
import tilelang
import tilelang.language as T

@T.prim_func
def scale(A: T.Tensor((64,), "float32")):
    with T.Kernel(1, threads=64):
        größe = T.alloc_fragment((64,), "float32")  # é
        T.copy(A, größe)
        T.copy(größe, A)

import torch
tilelang.compile(scale)(torch.ones(64, device="cuda"))
"""
FAILS = WORKS.replace("T.copy(A, größe)", "assert größe is None, '<b>[red]é</b>'")
FORMS = {
    "windows": lambda text: b"\xef\xbb\xbf" + f"#\n{text}".replace("    ", "\t").replace("\n", "\r\n").encode(),
    "latin": lambda text: f"# coding: latin-1\n{text}".encode("latin-1"),
}


def facts(done):
    """A command's JSON without paths and times."""
    text = re.sub(r'"/[^"]*"', "", done.stdout)
    return done.returncode, re.sub(r'"(output|report|record|trace|folder|reproducer|seconds)": [^,}]*', "", text)


@pytest.mark.parametrize("command", ON_A_CPU)
@pytest.mark.slow("autodd")
def test_every_form_of_script_gives_the_same_result(tiletools, tmp_path, command):
    text = {"autodd": FAILS, "report": "größe = 0\nif größe == 0:\n    raise KeyError('é')\n"}.get(command, WORKS)
    results = []
    for name, encode in {"clean": lambda text: f"#\n{text}".encode(), **FORMS}.items():
        folder = tmp_path / ("clean" if name == "clean" else f"my {name} é")
        folder.mkdir()
        (folder / "k.py").write_bytes(encode(text))
        folder.chmod(0o755 if name == "clean" else 0o555)
        results.append(tiletools(command, folder / "k.py", "--json", "--arch", "sm_100a"))
    assert (results[0].returncode, json.loads(results[0].stdout)["format"]) == (0, 1)
    assert facts(results[0]) == facts(results[1]) == facts(results[2])


BAD = {
    "empty": (b"", 1, "is empty"),
    "binary": (b"\x7fELF\0\0", 1, "is a binary file"),
    "utf-16": ("x = 1".encode("utf-16"), 1, "saved as UTF-16"),
    "huge": (b"x = 1\n" * 400_000, 1, "larger than 2 MB"),
    "deep": (b"x = " + b"-" * 100_000 + b"1", 1, "nested deeper"),
    "syntax": (b"x = 1\ndef f(:\n", 1, "k.py:2: error: SyntaxError"),
}


@pytest.mark.parametrize("command", FOR_SCRIPTS)
def test_bad_input_gets_one_clear_message(tiletools, tmp_path, command):
    def check(status, text, *words):
        done = tiletools(command, *words)
        assert (done.returncode, done.stdout, done.stderr.count("error:")) == (status, "", 1), done
        assert text in done.stderr

    for data, status, text in BAD.values():
        (tmp_path / "k.py").write_bytes(data)
        check(status, text, "k.py")
    check(2, "No such file", "missing.py")
    check(2, "unrecognized arguments", "k.py", "--no-such-flag")
    (tmp_path / "k.py").write_text("x = 1")
    check(2, "unknown arch 'sm_1'", "k.py", "--arch", "sm_1")
    (tmp_path / "folder").mkdir()
    done = tiletools(command, "folder")
    assert (bool(done.returncode), "folder" in done.stderr, done.stderr.count("error:")) == (True, True, 1)
    assert sorted(os.listdir(tmp_path)) == ["folder", "k.py"]


@pytest.mark.parametrize("command", ON_A_CPU)
def test_a_script_that_exits_or_waits_for_input(tiletools, write, command):
    for text, message in (("import sys\nsys.exit(3)", "exited with status 3"), ("x = 1\ninput()", "waits for input()")):
        failure = json.loads(tiletools(command, write(text), "--json").stdout)["failure"]
        assert (failure["stage"], failure["line"]) == ("script", 2)
        assert message in failure["message"]


@pytest.mark.parametrize("command", ["compile-only", "autodd"])
def test_a_full_disk(tiletools, write, command):
    done = tiletools(command, write(FAILS if command == "autodd" else WORKS), "-o", "/dev/full")
    assert done.returncode == 1
    assert done.stderr.endswith("error: cannot write /dev/full: No space left on device\n")


def test_help_imports_neither_tilelang_nor_another_slow_package(python):
    program = (
        "import contextlib, sys\nfrom tiletools.cli import COMMANDS, main\n"
        "for name in COMMANDS:\n    with contextlib.suppress(SystemExit):\n        main([name, '--help'])\n"
        "print(sorted({'tilelang', 'torch', 'numpy', 'libcst', 'matplotlib', 'networkx'} & sys.modules.keys()))"
    )
    said = python("-c", program).stdout
    assert said.count("usage: tiletools ") == len(COMMANDS)
    assert said.endswith("\n[]\n")


@pytest.mark.parametrize("command", FOR_SCRIPTS)
def test_a_module_is_its_command(python, command):
    done = python("-m", f"tiletools.{command.replace('-', '_')}")
    assert (done.returncode, f"tiletools {command} --help" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    "call", ["plot_layout(None)", "timeline.session().__enter__()", "timeline.mark('a')", "timeline.range_pop()"]
)
def test_a_function_names_the_tilelang_that_it_needs(python, tmp_path, call):
    (older := tmp_path / "tilelang-0.1.7.dist-info").mkdir()
    (older / "METADATA").write_text("Name: tilelang\nVersion: 0.1.7\n")
    done = python("-c", f"from tiletools import {re.split(r'[.(]', call)[0]}; {call}")
    assert "but TileLang 0.1.7 is installed" in done.stderr


def test_an_older_tilelang_is_named(monkeypatch):
    monkeypatch.setattr(release, "installed_version", lambda _: "0.1.7.post1")
    with pytest.raises(ToolError, match=r"needs TileLang 0\.1\.9 or later .* but TileLang 0\.1\.7\.post1 is installed"):
        release.require_tilelang.__wrapped__()
