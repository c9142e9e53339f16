"""Runs a command on a cell, in a process of its own, and gives what it prints as HTML."""

from __future__ import annotations

import base64
import os
import pty
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import IO

import nbformat
from rich.text import Text

from tiletools.core.console.terminal import as_html
from tiletools.core.errors import UsageError
from tiletools.core.files import free_path
from tiletools.magics.earlier_cells import PastCell, needed_by
from tiletools.trace import framed

_COLUMNS = 120


def run_on_cell(
    line: str, cell: PastCell, earlier: Sequence[PastCell], existing: Collection[str], arch: str | None
) -> str:
    """`line` has the command and its options. `arch` is the one to use if they name none."""
    try:
        command, *words = shlex.split(line) or [""]
    except ValueError as error:
        raise UsageError(f"cannot read the options: {error}") from None
    if not command:
        raise UsageError("name a command, as in %%tiletools report")
    texts = {**needed_by(cell, earlier, existing), cell.number: cell.text}
    cells = [nbformat.v4.new_code_cell(texts.get(number, "")) for number in range(1, cell.number + 1)]
    with tempfile.TemporaryDirectory(prefix="tiletools-") as folder:
        nbformat.write(nbformat.v4.new_notebook(cells=cells), script := Path(folder, "notebook.ipynb"))
        shown = Path(folder, "shown")
        outputs = {"trace": shown / "trace.html", "layout": shown, "autodd": free_path("notebook.min.py")}
        own = [f"--output={outputs[command]}"] if command in outputs else []
        own += [f"--arch={arch}"] if arch and command != "check" else []
        said = _output_of([sys.executable, "-m", "tiletools", command, str(script), *own, *words], f"{folder}/")
        pages = [framed(each.read_text("utf-8")) for each in shown.glob("trace.html")]
        pictures = (base64.b64encode(each.read_bytes()).decode() for each in sorted(shown.glob("*.png")))
        images = [f'<img style="max-width:100%" src="data:image/png;base64,{each}">' for each in pictures]
    return "".join([as_html(Text.from_ansi(said.replace("\r\n", "\n"))), *pages, *images])


def _output_of(words: list[str], hidden: str) -> str:
    """Its stdout, with the colours of a terminal. Its stderr goes to the cell as it comes."""

    def pass_on(stream: IO[str]) -> None:
        for line in stream:
            sys.stderr.write(line.replace(hidden, ""))

    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": str(_COLUMNS)}
    streams = {"stdin": subprocess.DEVNULL, "stdout": theirs, "stderr": subprocess.PIPE}
    said = bytearray()
    with subprocess.Popen(words, env=environment, errors="replace", start_new_session=True, **streams) as process:  # type: ignore[call-overload]
        os.close(theirs)
        (notes := threading.Thread(target=pass_on, args=[process.stderr])).start()
        while True:
            try:
                said += (data := os.read(ours, 1 << 16))
            except KeyboardInterrupt:  # it then writes the best result that it has
                process.send_signal(signal.SIGINT)
                continue
            except OSError:  # that is how Linux ends a terminal
                break
            if not data:
                break
        notes.join()
    os.close(ours)
    lines = said.decode(errors="replace").splitlines(keepends=True)
    return "".join(each.replace(hidden, "") for each in lines if f"{hidden}shown" not in each)  # those files are gone
