"""Where something cannot work, there is one message, and it blames no line of the script."""

import json
import sys

import pytest

from tiletools.core.compiler.lowering import lower
from tiletools.core.cuda import installation
from tiletools.core.errors import ToolError
from tiletools.core.model.request import Request
from tiletools.core.model.script import load_script
from tiletools.core.run import run_script

AS_WINDOWS = """
import runpy, sys
sys.platform = "win32"
sys.modules.update(fcntl=None, resource=None)
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""


@pytest.mark.parametrize("words", [("tiletools", "report"), ("tiletools.check",), ("tiletools.compile_only",)])
def test_windows_is_told_to_use_wsl(python, words):
    done = python("-c", AS_WINDOWS, *words, "k.py", "--json")
    assert (done.returncode, done.stderr.count("\n"), json.loads(done.stdout)["failure"]) == (1, 1, None)
    assert "WSL2" in done.stderr


def test_a_tilelang_without_cuda_is_no_fault_of_the_kernel(operators):
    def as_on_macos(session):
        sys.modules["tvm_ffi"].remove_global_func("tl.cuda.transform.InjectFenceProxy")

    with pytest.raises(ToolError, match=r"^this build of TileLang cannot generate CUDA"):
        run_script(
            Request(load_script(operators / "softmax.py")), lambda kernel: bool(lower(kernel)), setup=as_on_macos
        )


def test_macos_is_not_told_to_install_cuda(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(ToolError, match="does not exist for macOS"):
        installation.find_program("no-such-program")
