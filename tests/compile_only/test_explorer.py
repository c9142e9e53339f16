"""The contract with Compiler Explorer's `triton` and `tilelang` compiler types, by their own command lines."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tiletools import compile_only

SHIPPED = Path(compile_only.__file__).with_name("python.local.properties")
HEADER = re.compile(r"^// -----// IR Dump (Before|After) (.+) //----- //$", re.MULTILINE)


def read_properties(text):
    pairs = (line.split("=", 1) for line in text.split("\n") if line and not line.startswith("#"))
    return {re.sub(r"^group\.\w+\.", "", key): value for key, value in pairs}


PROPERTIES = read_properties(SHIPPED.read_text())


def arguments(folder, *options, viewer=False):
    words = ["--output_file", f"{folder}/output.s", *PROPERTIES["options"].split(), *options, f"{folder}/example.py"]
    return [*words, "--opt_pipeline_file", f"{folder}/opt_pipeline.txt"] if viewer else words


@pytest.fixture(scope="module")
def attention(tmp_path_factory, operators):
    """The folder after both calls have run in it at once, with as bare an environment as the site's."""
    folder = tmp_path_factory.mktemp("explorer")
    shutil.copy(operators / "flash_attention.py", folder / "example.py")
    start = [sys.executable, "-I", PROPERTIES["compilerWrapper"]]
    environment = {name: os.environ[name] for name in ("PATH", "CUDA_HOME", "LD_LIBRARY_PATH") if name in os.environ}
    commands = [[*start, *arguments(folder, "--arch", "sm_90a", viewer=viewer)] for viewer in (False, True)]
    calls = [subprocess.Popen(command, cwd=folder, env=environment) for command in commands]
    assert [call.wait() for call in calls] == [0, 0]
    return folder


@pytest.fixture
def call(tiletools, tmp_path):
    return lambda *options, **mode: tiletools("compile-only", *arguments(tmp_path, *options, **mode))


def test_the_two_calls_leave_just_their_files(attention):
    names = ["example.py", "kernel.cu.source", "kernel.sass.source", "opt_pipeline.txt", "output.s"]
    assert sorted(each.name for each in attention.iterdir()) == names


def test_the_main_pane_is_ptx_for_the_users_arch_linked_to_the_source(attention, line_of):
    ptx, source = (attention / "output.s").read_text(), attention / "example.py"
    assert ".target sm_90a" in ptx
    assert re.findall(r'\.file\s+(\d+)\s+"(.*)"', ptx) == [("1", str(source))]
    blocks = [(int(block.split()[0]), block) for block in re.split(r"\.loc\s+1 ", ptx)[1:]]
    assert len(blocks) == len(re.findall(r"\.loc\s", ptx))

    def lines_with(text):
        return {line for line, block in blocks if text in block}

    assert lines_with("wgmma.mma_async") == {line_of(source, "T.gemm(queries"), line_of(source, "T.gemm(weights")}
    assert lines_with("shfl.sync.bfly") == {line_of(source, "T.reduce_max"), line_of(source, "T.reduce_sum")}
    assert lines_with("cp.async.bulk.tensor") == {line_of(source, f"T.copy({name}[") for name in "QKV"}


@pytest.mark.parametrize(("name", "multiply"), [("kernel.cu.source", "tl::wgmma_"), ("kernel.sass.source", "HGMMA")])
def test_each_line_of_the_device_view_has_a_location(attention, line_of, name, multiply):
    lines = [
        re.fullmatch(r'(.*) loc\("example.py":(\d+):0\)', line) for line in (attention / name).read_text().splitlines()
    ]
    assert all(lines)
    gemms = {line_of(attention / "example.py", f"T.gemm({first}") for first in ("queries", "weights")}
    assert {int(line[2]) for line in lines if multiply in line[1]} == gemms
    assert "sass" not in name or any("@P0 " in line[1] for line in lines)


def test_the_pass_viewer_gets_two_sections_for_each_pass(attention):
    text = (attention / "opt_pipeline.txt").read_text()
    _, *parts = HEADER.split(text)
    sides, names, bodies = parts[::3], parts[1::3], parts[2::3]
    assert sides == ["Before", "After"] * (len(sides) // 2)
    assert names[::2] == names[1::2]
    at = names.index("LowerTileOp")
    assert ("T.copy(" in bodies[at], "T.copy(" in bodies[at + 1]) == (True, False)


def test_the_pass_viewer_is_not_shown_what_it_would_delete(call, script, tmp_path):
    script("tilelang.compile(call('alloc(1) + abs'))", "example.py")
    assert call(viewer=True).returncode == 0
    text = (tmp_path / "opt_pipeline.txt").read_text()
    assert ("alloc (1)" in text, "loc(" in text) == (True, False)


@pytest.mark.parametrize(
    ("main", "options"),
    [("tilelang.compile(unbound())", []), ("def (", []), ("import os; os.abort()", []), ("", ["--no-such-flag"])],
)
def test_the_viewers_call_always_writes_its_file_and_nothing_else(call, script, write, tmp_path, main, options):
    script(main, "example.py")
    other = write("from the other call", "output.s")
    assert call(*options, viewer=True).returncode != 0
    assert other.read_text() == "from the other call"
    text = (tmp_path / "opt_pipeline.txt").read_text()
    if "unbound" in main:
        assert HEADER.findall(text)[-2:] == [("Before", "MakePackedAPI"), ("After", "MakePackedAPI")]
        assert "# The pass failed: " in text


@pytest.mark.parametrize(
    ("main", "marker", "message"),
    [
        ("tilelang.compile(call('missing'))", "the call", 'identifier "missing" is undefined'),
        ("tilelang.compile(unbound())", "the unbound size", "not passed in as API arguments"),
        ("def (  # here", "# here", "SyntaxError"),
    ],
)
def test_diagnostics_name_the_input_as_given(call, script, write, line_of, main, marker, message):
    path, stale = script(main, "example.py"), [write("old", name) for name in ("output.s", "kernel.cu.source")]
    done = call()
    first, *rest = (line for line in done.stderr.splitlines() if line.startswith(str(path)) or "error" in line)
    assert (done.returncode, any(each.exists() for each in stale)) == (1, False)
    assert first.startswith(f"{path}:{line_of(path, marker)}: error: ")
    assert message in first
    assert all(line.startswith(f"{path}:{line_of(path, marker)}: note: ") for line in rest)
    assert "kernel.cu" not in done.stderr


def test_the_user_can_choose_the_main_pane_and_give_the_script_arguments(call, script, tmp_path):
    script("import sys\ntilelang.compile(call(sys.argv[1]))", "example.py")
    assert call("--emit", "cuda", "--", "chosen").returncode == 0
    assert "= chosen(" in (tmp_path / "output.s").read_text()
    assert call("--", "chosen", viewer=True).returncode == 0
    assert '"chosen"' in (tmp_path / "opt_pipeline.txt").read_text()


def test_a_scripts_own_target_is_kept(call, script, tmp_path):
    script("tilelang.compile(scale(), target={'kind': 'cuda', 'arch': 'sm_89'})", "example.py")
    assert call("--emit", "tir").returncode == 0
    assert "kernel scaled for sm_89" in (tmp_path / "output.s").read_text()


@pytest.mark.parametrize("options", [[], ["--target", "c"]])
def test_the_tilelang_type_gets_source_whose_lines_the_site_can_link(tiletools, script, line_of, tmp_path, options):
    shipped = read_properties(SHIPPED.with_name("tilelang.local.properties").read_text())
    assert (shipped["compilerType"], "--compiler-explorer" in shipped["options"].split()) == ("tilelang", True)
    path = script(name="example.py")
    done = tiletools("compile-only", "--output_file", "output.s", *shipped["options"].split(), *options, path)
    text = (tmp_path / "output.s").read_text()
    assert (done.returncode, "__global__" in text, "#line" in text) == (0, not options, False)
    assert re.findall(r"\.loc\t1 (\d+)", text[: text.rindex(" * ")])[-1] == str(line_of(path, "in the macro"))
    assert f'.file\t1 "{path}"' in text


def test_the_properties_fit_this_installation(python):
    assert (PROPERTIES["compilerType"], PROPERTIES["instructionSet"]) == ("triton", "ptx")
    assert re.fullmatch(r"tiletools \S.* with TileLang \d\S+\n", python(*PROPERTIES["versionFlag"].split("|")).stdout)
    filled = read_properties(python("-m", "tiletools.compile_only", "--properties").stdout)
    assert filled.pop("compiler.tiletools.exe") == sys.executable
    assert Path(filled.pop("extraPath"), "nvdisasm").is_file()
    assert filled.items() < PROPERTIES.items()
    other = read_properties(python("-m", "tiletools.compile_only", "--properties", "tilelang").stdout)
    assert (other["compilerType"], other["compiler.tiletools_cuda.exe"]) == ("tilelang", sys.executable)
