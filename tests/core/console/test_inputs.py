"""Modules of packages, folders of tests, several files and notebooks."""

import json
import subprocess
import textwrap

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from tiletools.core.model.ipynb import plain_python

HELPERS = """
    import tilelang.language as T

    def blocks(size):
        return size // 64

    @T.macro
    def double(X, Y, b):
        for i in T.Parallel(64):
            Y[b * 64 + i] = X[b * 64 + i] * 2
"""
KERNELS = """
    import tilelang, tilelang.language as T
    from . import helpers
    from .helpers import double

    @tilelang.jit
    def build(size=256, tile=64):
        @T.prim_func
        def twice(X: T.Tensor((size,)), Y: T.Tensor((size,))):
            with T.Kernel(helpers.blocks(size)) as b:
                double(X, Y, b)
                a, c = T.alloc_shared((tile, 64), "float16"), T.alloc_fragment((tile, 64), "float32")
                T.gemm(a, a, c, transpose_B=True) if tile != 64 else None
        return twice

    if __name__ == "__main__":
        build()
"""
KERNEL_CELL = """
@tilelang.jit(out_idx=[1])
def build(size):
    @T.prim_func
    def twice(X: T.Tensor((size,)), Y: T.Tensor((size,))):
        with T.Kernel(size // 64) as b:
            for i in T.Parallel(64):
                Y[b * 64 + i] = X[b * 64 + i] * 2
    return twice"""


@pytest.fixture
def package(write):
    def package(place="."):
        write("", f"{place}/ops/__init__.py")
        write(HELPERS, f"{place}/ops/helpers.py")
        return write(KERNELS, f"{place}/ops/kernels.py")

    return package


@pytest.fixture
def ask(tiletools):
    def ask(*words):
        done = tiletools(*words, "--json")
        return {**json.loads(done.stdout), "status": done.returncode}

    return ask


@pytest.mark.parametrize("words", [["-m", "ops.kernels"], ["ops/kernels.py"]])
def test_a_module_of_a_package(ask, package, words):
    path = package()
    assert [(each["name"], each["file"]) for each in ask("compile-only", *words)["kernels"]] == [("twice", str(path))]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["-m", "ops.gone"], "no Python module named ops.gone"),
        (["-m", "ops"], "no __main__.py"),
        (["-m", "ops/kernels.py"], "takes a module's name"),
        (["-m", "ops.kernels", "ops/kernels.py"], "either -m MODULE or a file"),
        (["ops"], "a folder with no tests"),
        (["ops/kernels.py", "ops/helpers.py", "-o", "one.cu"], "the output is a folder"),
        ([], "name a script"),
    ],
)
def test_inputs_that_name_nothing(ask, package, words, said):
    package()
    result = ask("compile-only", *words)
    assert (result["status"], said in result["error"]) == (2, True), result


def test_a_kernel_of_an_installed_package_is_reduced_to_a_file_that_does_without_it(ask, package, write, tmp_path):
    package("site-packages")
    script = write("import sys\nsys.path.insert(0, 'site-packages')\nfrom ops.kernels import build\nbuild(tile=24)\n")
    result = ask("autodd", script, "--no-check")
    assert result["confirmed"] and result["failure"]["file"].endswith("kernels.py")
    assert "ops" not in (tmp_path / "script.min.py").read_text()


def test_a_folder_of_tests_and_another_file(ask, package, write, tmp_path):
    package()
    write("def test_sum():\n    assert 1 + 1 == 2\n", "tests/test_plain.py")
    write("from ops.kernels import build\n\ndef test_odd():\n    build(tile=24)\n", "tests/deep/test_odd.py")
    write("", "conftest.py")
    result = ask("compile-only", "tests", "ops/kernels.py", "-o", "out")
    statuses = {each["script"]: bool(each["failure"]) for each in result["scripts"]}
    assert statuses == {"tests/test_plain.py": False, "tests/deep/test_odd.py": True, "ops/kernels.py": False}
    assert (result["status"], result["failure"]["kernel"], len(result["kernels"])) == (1, "twice", 1)
    assert list((tmp_path / "out" / "kernels").iterdir())
    (tmp_path / "tests/deep/test_odd.py").write_text("from ops.kernels import build\n\ndef test_even():\n    build()\n")
    assert ask("compile-only", "tests")["status"] == 0


def test_a_notebook_has_its_cells_and_gets_a_fix_that_applies(tiletools, tmp_path):
    launch = "x = torch.randn(200, device='cuda')\n%time y = build(200)(x)\ntorch.testing.assert_close(y, x * 2)"
    first = "!touch made\n%matplotlib inline\nimport torch, tilelang, tilelang.language as T"
    cells = [new_code_cell(first), new_markdown_cell("# Twice"), new_code_cell(KERNEL_CELL), new_code_cell(launch)]
    nbformat.write(new_notebook(cells=cells), path := tmp_path / "my notes.ipynb")
    done = tiletools("report", path, "--arch", "sm_80", "--json")
    failure = json.loads(done.stdout)["failure"]
    assert (failure["name"], failure["cell"], failure["line"]) == ("uninitialised", 3, 8)
    assert "my notes.ipynb:cell 3:8: error" in done.stderr and "    8 | Y[b * 64 + i]" in done.stderr
    assert "not run: !touch made" in done.stderr
    subprocess.run(["patch", "-p1", "-i", "my notes-report/fix.patch"], cwd=tmp_path, check=True)
    sources = [each.source for each in nbformat.read(path, 4).cells]
    assert "T.ceildiv(size, 64)" in sources[2] and (sources[0], sources[3]) == (first, launch)


@pytest.mark.parametrize("text", ["", "print(1)", "[1]", '{"cells": [{"execution_count": null}]}'])
def test_a_file_that_is_no_notebook(ask, write, text):
    result = ask("report", write(text, "broken.ipynb"))
    assert (result["status"], "is not a Jupyter notebook" in result["error"]) == (1, True)


@pytest.mark.parametrize(
    ("cell", "python"),
    [
        ("\n\nx = 1", "\n\nx = 1\n"),
        ("%%time\n%timeit -n 10 f(x)", "\nf(x)\n"),
        ("!pip install \\\n  a\nx = 5 % 2", "pass  # left out: !pip install \\\n\nx = 5 % 2\n"),
        ("if x:\n    names = !ls", "if x:\n    names = []  # left out: names = !ls\n"),
        ("%%bash\nrm x", "# left out: %%bash\n\n"),
        ("%env A=b", "import os; os.environ['A'] = 'b'\n"),
        ('x = """\n%d\n"""', 'x = """\n%d\n"""\n'),
    ],
)
def test_a_cell_keeps_its_lines(cell, python):
    assert plain_python(textwrap.dedent(cell)) == python
