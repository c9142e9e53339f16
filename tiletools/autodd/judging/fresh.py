"""The program of a fork server that has patched nothing, whose workers run a file as plain Python would."""

from __future__ import annotations

import os
import runpy
import sys
import tempfile
import traceback
from collections.abc import Sequence
from typing import NoReturn

from tiletools.core.compatibility.backtraces import skip_cpp_stacks
from tiletools.core.compatibility.release import require_tilelang
from tiletools.core.workers.fork_server import watch_in_client
from tiletools.core.workers.guard.install import Guard
from tiletools.core.workers.lasting.daemon import serve

REFUSED = 213  # the exit status when the guard has stopped the program


def serve_bare() -> NoReturn:
    """Serve workers that have imported nothing of TileLang."""
    serve(lambda: None)


def serve_with_tilelang() -> NoReturn:
    """Serve workers that have imported it."""

    def load() -> None:
        require_tilelang()
        skip_cpp_stacks()

    serve(load)


def run_file(name: str, text: str, args: Sequence[str]) -> int:
    """In a worker: run a text as a file of this name, under the guard and with no way to import tiletools."""
    os.environ.pop("TILELANG_DEFAULT_TARGET", None)
    scratch = tempfile.gettempdir()
    guard = Guard(scratch, [os.path.dirname(scratch)], (), watch_in_client, lambda _: os._exit(REFUSED))
    for module in [each for each in sys.modules if each.startswith("tiletools.")]:
        del sys.modules[module]
    sys.modules["tiletools"] = None  # type: ignore[assignment]
    path = os.path.join(scratch, name)
    with open(path, "w", encoding="utf-8") as file:
        file.write(text)
    sys.argv = [path, *args]
    sys.path.insert(0, scratch)
    try:
        runpy.run_path(path, run_name="__main__")
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException as error:
        traceback.print_exc()
        return REFUSED if guard.refusal_behind(str(error)) else 1
    return 0
