"""docs/switching.md: each name of TileLang's tools has its counterpart, and no switch is dropped without a word."""

import importlib
import inspect
import os

import pytest

from tiletools.core.compiler.debug_switches import say_once
from tiletools.core.workers.runner import run_in_worker

MODULES = {
    "tilelang.tools.compile_only": ("tiletools.compile_only", None),
    "tilelang.tools.lower_trace": ("tiletools.trace", None),
    "tilelang.tools.cuda.iket": ("tiletools.timeline", None),
    "tilelang.utils.pass_diff": ("tiletools.trace", ["pass_diff"]),
    "tilelang.tools.pass_visualizer.viewer": ("tiletools.trace.visualizer", ["build_pass_data", "emit_html"]),
}

SWITCHED = """
    import tilelang, tilelang.language as T

    @T.prim_func
    def halve(X: T.Tensor((4, 32), "float32")):
        with T.Kernel(1, threads=32):
            held = T.alloc_fragment((4, 32), "float32")
            T.copy(X, held)
            T.copy(held, X)

    keys = tilelang.PassConfigKey
    tilelang.compile(halve, pass_configs={
        keys.TL_ENABLE_DUMP_IR: True,
        keys.TL_PASS_PROFILE: True,
        keys.TL_LAYOUT_VISUALIZATION_ENABLE: True,
        keys.TL_LAYOUT_VISUALIZATION_FORMATS: "txt,svg",
    })
"""


def differences():
    def parameters(function):
        return list(inspect.signature(function).parameters)

    found = []
    for theirs, (ours, names) in MODULES.items():
        peer, own = importlib.import_module(theirs), importlib.import_module(ours)
        for name in names or peer.__all__:
            wanted, given = getattr(peer, name), getattr(own, name, None)
            if not callable(wanted):
                same = wanted == given
            elif name == "PayloadSpec":  # scripts get one from `payload`
                same = callable(given)
            else:
                same = callable(given) and set(parameters(wanted)) <= set(parameters(given))
            found += [] if same else [f"{ours}.{name}"]
    return found


def test_every_exported_name_is_there_and_takes_the_same_arguments():
    assert run_in_worker(differences).unwrap() == []


@pytest.mark.parametrize("command", [["compile-only"], ["check", "--no-run", "--arch", "sm_80"]], ids=lambda c: c[0])
def test_each_debugging_switch_gets_one_line_and_writes_nothing(tiletools, write, tmp_path, monkeypatch, command):
    monkeypatch.setenv("TILELANG_PASS_PROFILE", "1")
    say_once.cache_clear()
    done = tiletools(*command, write(SWITCHED))
    notes = [line.split() for line in done.stderr.splitlines() if " under tiletools; " in line]
    assert (done.returncode, os.listdir(tmp_path)) == (0, ["script.py"])
    assert {words[1]: words[words.index("SCRIPT") - 1] for words in notes} == {
        "tl.enable_dump_ir": "trace",
        "tl.pass_profile": "trace",
        "TILELANG_PASS_PROFILE": "trace",
        "tl.layout_visualization_enable": "layout",
    }
    assert len(notes) == 4 and "kept the script" not in done.stderr


def test_a_format_that_tilelang_refuses_is_still_the_scripts_failure(tiletools, write):
    done = tiletools("compile-only", write(SWITCHED.replace("txt,svg", "svg,gif")))
    assert (done.returncode, "Invalid formats" in done.stderr) == (1, True)
