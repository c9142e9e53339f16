"""Keeps the processes that a script starts inside the worker, where their kernels can be seen."""

from __future__ import annotations

import concurrent.futures.process  # or patching its class would import it in each run
import multiprocessing.context
import multiprocessing.process
import os
import threading
import traceback
from collections.abc import Callable
from multiprocessing.pool import ThreadPool
from typing import Any

import torch

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.patches import patch, patch_all
from tiletools.core.devices.torch_cuda.answers import returning
from tiletools.core.model.position import is_user_file


def install_processes() -> None:
    """Turn the script's processes into threads, and a job of several ranks into its first rank."""
    patch(concurrent.futures, "ProcessPoolExecutor", _Executor)
    patch(multiprocessing.context.BaseContext, "Pool", staticmethod(_pool))
    patch(multiprocessing, "Pool", _pool)
    patch_all(torch.multiprocessing, {"Pool": _pool, "spawn": _first_rank, "start_processes": _first_rank})
    if torch.distributed.is_available():
        _lone_rank(torch.distributed.init_process_group)

    def start_as_thread(process: Any) -> None:
        code = getattr(process._target or process.run, "__code__", None)
        if code and is_user_file(code.co_filename):  # not a library's helper, such as a data loader's
            process._Popen = _ThreadAsProcess
        start(process)

    start = patch(multiprocessing.process.BaseProcess, "start", start_as_thread)


class _Executor(concurrent.futures.ThreadPoolExecutor):
    def __init__(self, max_workers: Any = None, mp_context: Any = None, *start: Any, **options: Any) -> None:
        options.pop("max_tasks_per_child", None)
        super().__init__(1, "", *start, **options)  # one thread, so that kernels come in order


def _pool(processes: Any = None, initializer: Any = None, initargs: Any = (), *_: object, **__: Any) -> Any:
    return ThreadPool(1, initializer, initargs)


def _first_rank(fn: Callable[..., object], args: tuple = (), nprocs: int = 1, join: bool = True, **_: object) -> Any:
    fn(0, *args)
    return None if join else type("Finished", (), {"join": returning(True)})()


def _lone_rank(initialize: Callable[..., None]) -> None:
    def init_process_group(*args: Any, rank: int = -1, world_size: int = -1, **options: Any) -> None:
        size = world_size if world_size > 0 else int(os.environ.get("WORLD_SIZE", 1))
        if not torch.distributed.is_initialized():
            initialize("fake", store=ties.FakeStore(), rank=max(rank, 0), world_size=size)  # collectives do nothing

    patch(torch.distributed, "init_process_group", init_process_group)


class _ThreadAsProcess:
    """What `multiprocessing.Process` expects of the object that runs it."""

    terminate = kill = close = returning(None)

    def __init__(self, process: Any) -> None:
        self.pid = os.getpid()
        self.returncode: int | None = None
        self.sentinel, ended = os.pipe()
        self._thread = threading.Thread(target=self._run, args=(ended,), daemon=True)
        # `Process.start` deletes these as soon as we return.
        self._call = (process._target, process._args, process._kwargs) if process._target else (process.run, (), {})
        self._thread.start()

    def _run(self, ended: int) -> None:
        target, args, kwargs = self._call
        try:
            target(*args, **kwargs)
            self.returncode = 0
        except SystemExit as error:
            self.returncode = error.code if isinstance(error.code, int) else int(error.code is not None)
        except BaseException:
            traceback.print_exc()
            self.returncode = 1
        finally:
            os.close(ended)

    def poll(self) -> int | None:
        return self.returncode

    def wait(self, timeout: float | None = None) -> int | None:
        self._thread.join(timeout)
        return self.returncode
