"""A new interpreter that runs one program, with nothing of tiletools but the guard. `confirm` starts this file.

Its arguments are the guard's folder, a pipe that closes when the caller is done or dead, and modules to import while it
waits for the program on stdin.
"""

import contextlib
import gc
import importlib
import json
import os
import runpy
import shutil
import signal
import sys
import tempfile
import threading
import traceback


def _run(scratch: str) -> int:
    os.environ.update(TMPDIR=scratch, TILELANG_CACHE_DIR=os.path.join(scratch, "cache"))
    tempfile.tempdir = sys.path[0] = scratch
    sys.modules["tiletools"] = None  # type: ignore[assignment]
    gc.disable()
    for module in sys.argv[3:]:
        importlib.import_module(module)
    if "tvm" in sys.modules:
        runpy.run_path(os.path.join(sys.argv[1], "backtraces.py"))["skip_cpp_stacks"]()
    gc.freeze()
    gc.enable()
    name, text = json.loads(sys.stdin.readline())
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    path = os.path.join(scratch, name)
    with open(path, "w", encoding="utf-8") as file:
        file.write(text)
    runpy.run_path(os.path.join(sys.argv[1], "guard.py"))["guard"](scratch)
    sys.argv = [path]
    try:
        runpy.run_path(path, run_name="__main__")
    except SystemExit as stop:
        if stop.code is None or isinstance(stop.code, int):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


def _supervise() -> None:
    """Run the program in a child, end as that does, and leave nothing behind."""
    scratch = tempfile.mkdtemp(prefix="tiletools-")
    if not (child := os.fork()):
        os.setsid()
        os._exit(_run(scratch))

    def kill() -> None:
        for send in (os.killpg, os.kill):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                send(child, signal.SIGKILL)

    def wait_for_caller() -> None:
        os.read(int(sys.argv[2]), 1)
        kill()

    threading.Thread(target=wait_for_caller, daemon=True).start()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child, signal.SIGKILL)
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(status if status >= 0 else 128 - status)


if __name__ == "__main__":
    _supervise()
