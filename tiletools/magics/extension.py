"""`%load_ext tiletools`: a virtual GPU for the notebook, and the magics."""

from __future__ import annotations

import contextlib
import linecache
import re
from collections.abc import Iterator
from typing import Any

from IPython.core.error import UsageError
from IPython.display import HTML, display

from tiletools.core.cuda.present import default_arch, present_gpu
from tiletools.core.errors import ToolError
from tiletools.core.model.arch import find_arch
from tiletools.core.model.ipynb import live_cells
from tiletools.magics.cell_command import run_on_cell
from tiletools.magics.earlier_cells import PastCell
from tiletools.simulate import Simulator, simulating, simulation_html


class Extension:
    """Of one shell."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._simulator: Simulator | None = None
        self._arch: str | None = None
        # Of the cells before this one, it is not known which have failed.
        earlier = enumerate(shell.history_manager.input_hist_raw[:-1])
        self._cells = [PastCell(number, text, has_failed=True) for number, text in earlier]

    def use_gpu(self, line: str) -> None:
        """`%tiletools_gpu ARCH` simulates that GPU from now on, and `%tiletools_gpu off` none."""
        with _as_usage_error():
            name = line.strip()
            arch = None if name == "off" else (find_arch(name) if name else default_arch()).name
            self.stop()
            if arch:
                self._simulator, self._arch = simulating(arch=arch, quiet=True).start(gives_way=True), arch
                print(f"tiletools: kernels are simulated on the CPU, for {arch}; %tiletools_gpu ARCH picks another")

    def stop(self) -> None:
        """Take the virtual GPU away."""
        if self._simulator:
            self._simulator.stop()
        self._simulator = self._arch = None

    def run_command(self, line: str, cell: str) -> None:
        """`%%tiletools COMMAND [OPTIONS]` gives a command this cell, with what it uses of those before."""
        with _as_usage_error():
            this = PastCell(len(self._shell.history_manager.input_hist_raw) - 1, f"\n{cell}")
            arch = self._arch if self._arch != default_arch().name else None
            display(HTML(run_on_cell(line, this, self._cells, self._shell.user_ns, arch)))

    def _name_cells(self) -> None:
        """Learn the names under which the cells so far have run."""
        for file in list(linecache.cache):
            if (name := self._shell.compile.format_code_name(file)) and (number := re.search(r"\d+", name[1])):
                live_cells[file] = int(number[0])

    def after_cell(self, result: Any) -> None:
        """Remember it, and show what its launches came to."""
        self._name_cells()
        text = result.info.raw_cell
        if not text.lstrip().startswith("%%tiletools"):
            self._cells.append(PastCell(result.execution_count or 0, text, has_failed=not result.success))
        if self._simulator and ((done := self._simulator.take()).launches or done.findings):
            display(HTML(simulation_html(done)))


_loaded: dict[object, Extension] = {}


def load_ipython_extension(shell: Any) -> None:
    """A real GPU is left as it is."""
    _loaded[shell] = extension = Extension(shell)
    if not present_gpu():
        extension.use_gpu("")
    shell.register_magic_function(extension.run_command, "cell", "tiletools")
    shell.register_magic_function(extension.use_gpu, "line", "tiletools_gpu")
    shell.events.register("post_run_cell", extension.after_cell)


def unload_ipython_extension(shell: Any) -> None:
    """For `%unload_ext` and `%reload_ext`."""
    extension = _loaded.pop(shell)
    extension.stop()
    shell.events.unregister("post_run_cell", extension.after_cell)


@contextlib.contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except ToolError as error:
        raise UsageError(str(error)) from None
