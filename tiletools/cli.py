"""The table of commands. A tool is imported only when it is called."""

from __future__ import annotations

import atexit
import gc
import importlib
import json
import sys
from collections.abc import Sequence
from typing import NoReturn

COMMANDS = {
    "report": "whose fault a failure is and what to change: line, pass, archs, fixes, reproducer",
    "autodd": "shrink a failing script to a minimal reproducer",
    "compile-only": "print a script's CUDA, PTX or SASS",
    "trace": "see what each compiler pass did to each line",
    "layout": "show inferred layouts, layout conflicts and bank conflicts",
    "check": "compile, and where possible run, each kernel on each arch",
    "bisect": "find the release of TileLang that broke a script, or that mends it",
    "simulate": "run a script's kernels on the CPU, and find their mistakes",
    "analyze": "count flops and bytes, and bound a kernel's time",
    "timeline": "record where a kernel's time goes, on a GPU",
    "server": "show or stop the process that keeps TileLang loaded between commands",
}


def start(*command: str) -> NoReturn:
    """The program. Collecting garbage while it imports, and as it ends, would take a tenth of a short command."""
    gc.set_threshold(100_000)
    sys.setswitchinterval(0.0005)  # a worker waits for the thread that serves it, while another imports
    atexit.register(gc.freeze)
    sys.exit(main([*command, *sys.argv[1:]]))


def main(argv: Sequence[str] | None = None) -> int:
    """Run `tiletools COMMAND ...`, and return its exit status."""
    name, *rest = (sys.argv[1:] if argv is None else argv) or [""]
    if name.replace("_", "-") in COMMANDS:
        if sys.platform == "win32":
            return _refuse_windows(rest)
        return int(importlib.import_module(f"tiletools.{name.replace('-', '_')}.command").main(rest))
    if name == "--version":
        from importlib.metadata import version

        print(f"tiletools {version('tiletools')}")
        return 0
    table = "".join(f"  {command:14}{summary}\n" for command, summary in COMMANDS.items())
    usage = f"usage: tiletools COMMAND SCRIPT [options] [-- the script's arguments]\n\ncommands:\n{table}"
    if name in ("-h", "--help"):
        print(f"{usage}\n`tiletools COMMAND --help` lists a command's options.")
        return 0
    print(f"error: {f'unknown command {name!r}' if name else 'no command given'}\n{usage}", end="", file=sys.stderr)
    return 2


def _refuse_windows(words: list[str]) -> int:
    """Before any tool is imported: those need `fork`, and modules that Windows lacks."""
    message = "tiletools does not run on Windows itself; install it in WSL2, where the GPU works too"
    print(f"error: {message}", file=sys.stderr)
    if "--json" in words[: words.index("--") if "--" in words else None]:
        print(json.dumps({"format": 1, "failure": None, "error": message}))
    return 1
