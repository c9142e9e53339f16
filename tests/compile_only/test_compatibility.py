"""What users of `tilelang.tools.compile_only` rely on."""

import os
import re
import runpy

import pytest

from tiletools.compile_only import cli_main, resolve_target
from tiletools.core.workers.runner import run_in_worker


@pytest.fixture
def run(tiletools):
    return lambda *words: tiletools("compile-only", "--output_file", *words)


@pytest.mark.parametrize(
    ("text", "target"),
    [
        (" c ", "c"),
        ("CUDA", {"kind": "cuda", "arch": "sm_80"}),
        ("cuda -arch=sm_90", {"kind": "cuda", "arch": "sm_90"}),
        ('{"kind": "cuda"}', {"kind": "cuda", "arch": "sm_80"}),
        ('{"kind": "cuda", "arch": "sm_75"}', {"kind": "cuda", "arch": "sm_75"}),
        ('{"kind": "c"}', {"kind": "c"}),
    ],
)
def test_targets_are_resolved(text, target):
    assert resolve_target(text) == target


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *((text, "must be explicit") for text in ("auto", "", '{"kind": "AUTO"}')),
        ("cuda sm_90", "not an option"),
        ("{", "not valid JSON"),
        ("{}", 'no "kind"'),
    ],
)
def test_bad_targets_are_refused(text, message):
    with pytest.raises(ValueError, match=message):
        resolve_target(text)


@pytest.mark.parametrize(
    ("words", "arch"),
    [
        ([], "sm_89"),
        (["--target", "c"], "c"),
        (["--target", '{"kind": "c"}', "--arch", "sm_80"], "c"),
        (["--target", "cuda"], "sm_80"),
        (["--target", "cuda -arch=sm_75"], "sm_75"),
        (["--arch", "hopper", "--target", "cuda"], "sm_90a"),
        (["--arch", "sm_80", "--target", '{"kind": "cuda", "arch": "sm_90"}'], "sm_90"),
        (["--target", "cuda -arch=sm_90", "--arch", "sm_86"], "sm_86"),
    ],
)
def test_the_last_arch_named_replaces_the_scripts(run, script, tmp_path, words, arch):
    done = run("out.s", *words, script("tilelang.compile(scale(), target={'kind': 'cuda', 'arch': 'sm_89'})"))
    assert (done.returncode, f"kernel scaled for {arch}," in done.stdout) == (0, True)
    text = (tmp_path / "out.s").read_text()
    assert ("scaled_kernel" in text, "#line" in text, "__global__" in text) == (True, True, arch != "c")


@pytest.mark.parametrize(
    ("text", "words"),
    [("x = 1", []), ("def (", []), ("", []), (None, []), ("x = 1", ["--target", "auto"])],
    ids=["no kernel", "syntax", "empty", "missing", "auto"],
)
def test_a_failure_exits_with_1_and_leaves_no_stale_output(run, write, text, words):
    stale = write("yesterday", "out.s")
    done = run(stale, *words, "missing.py" if text is None else write(text))
    assert (done.returncode, "error: " in done.stderr, stale.exists()) == (1, True, False)


def test_the_output_is_never_the_input_or_a_module_of_it(run, script, write, tmp_path):
    path, helper = script("import helper\ntilelang.compile(scale())"), write("N = 1", "helper.py")
    before = path.read_text()
    (tmp_path / "soft.s").symlink_to(path)
    (tmp_path / "hard.s").hardlink_to(path)
    for output in (path, "soft.s", "hard.s", helper):
        done = run(output, path)
        assert (done.returncode, f"--output_file {output} is the input" in done.stderr) == (1, True)
    assert run(path, "swapped.cu").returncode == 1
    assert (path.read_text(), helper.read_text()) == (before, "N = 1")


def use_the_functions(path):
    from tilelang import tvm
    from tilelang.tools import compile_only as peer

    from tiletools import compile_only as ours

    names = runpy.run_path(path)
    func = names["scale"]()
    calls = [(func,), (func, "cuda"), (func, {"kind": "cuda", "arch": "sm_90"}), (tvm.IRModule({"scaled": func}),)]
    texts = [[tool.compile_kernel_source(*call) for tool in (ours, peer)] for call in calls]
    errors = []
    for tool in (ours, peer):
        with pytest.raises(Exception, match="n") as raised:
            tool.compile_kernel_source(names["unbound"](), "cuda")
        errors.append(raised.type.__name__)
    return texts, errors, ours.cuda_codegen_available()


def test_the_functions_give_what_tilelangs_give(script, line_of):
    path = script("")
    texts, errors, available = run_in_worker(use_the_functions, str(path)).unwrap()
    for ours, theirs in texts:
        assert re.sub(r"(?m)^#line .*\n", "", ours) == re.sub(r"(?m)^#line .*\n", "", theirs)
        assert f'#line {line_of(path, "in the macro")} "{path}"' in ours
    assert ["__global__" in ours for ours, _ in texts] == [False, True, True, False]
    assert (errors[0], available) == (errors[1], True)


def test_cli_main_takes_the_words_of_compiler_explorers_wrapper(script, write, tmp_path, capfd):
    path, output = script(), tmp_path / "out.s"
    seen = []
    for words in ([], ["--target", "c"], ["--target", "cuda"], ["--arch=sm_90a"]):
        assert cli_main([str(path), "--output_file", str(output), *words]) == 0
        seen.append(("scaled_kernel" in output.read_text(), "__global__" in output.read_text()))
    assert seen == [(True, False), (True, False), (True, True), (True, True)]
    assert (tuple(capfd.readouterr()), sorted(os.listdir(tmp_path))) == (("", ""), ["out.s", "script.py"])
    assert f'"{path}"' in re.search("#line .*", output.read_text())[0]
    assert cli_main([str(write("def (")), "--output_file", str(output)]) == 1
    assert ("script.py:1: error: " in capfd.readouterr().err, output.exists()) == (True, False)


def first_kernel(path):
    from tiletools.compile_only import compile_kernel_source, discover_prim_func, load_example

    try:
        return compile_kernel_source(discover_prim_func(load_example(path)))
    except RuntimeError as error:
        return str(error)


@pytest.mark.parametrize(
    ("main", "found"),
    [
        ("one = scale()\nother = tilelang.jit(unbound)", "scaled_kernel"),
        ("one = tilelang.jit(scale)\nother = call('abs')", "scaled_kernel"),
        ("if __name__ == '__main__':\n    one = scale()", "no @tilelang.jit kernel or PrimFunc found in "),
    ],
)
def test_an_example_is_loaded_as_a_module_and_gives_its_first_kernel(script, tmp_path, main, found):
    assert found in run_in_worker(first_kernel, script(main)).unwrap()
    assert os.listdir(tmp_path) == ["script.py"]
