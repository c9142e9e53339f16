"""Puts the parts of the fake `torch.cuda` in place."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any

import torch

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.patches import keep, on_undo, patch, patched
from tiletools.core.devices.torch_cuda.answers import install_answers
from tiletools.core.devices.torch_cuda.placement import Placement
from tiletools.core.devices.torch_cuda.processes import install_processes
from tiletools.core.devices.torch_cuda.residence import Residence
from tiletools.core.devices.torch_cuda.tensor_types import install_tensor_types
from tiletools.core.model.arch import Arch

_VISIBLE = "CUDA_VISIBLE_DEVICES"


def load_device_queries() -> None:
    """Import TileLang's. In an older release that would start CUDA if PyTorch had a GPU, and no fork survives that."""
    with patched(torch.cuda, "is_available", lambda: False):
        ties.cuda_device_attribute.resolve()


def install_torch_cuda(arch: Arch, placement: Placement, residence: Residence, on_made_up: Callable[[], None]) -> None:
    """Make this process see one GPU of this arch, and keep it from any real one.

    With the two classes as they are, every op runs on the CPU; a device may give subclasses. `on_made_up` is called
    when the script gets an answer that it cannot rely on, such as the memory in use.
    """
    load_device_queries()
    os.putenv(_VISIBLE, "")  # for the driver alone: os.environ stays as the script expects it
    on_undo(lambda: os.putenv(_VISIBLE, os.environ[_VISIBLE]) if _VISIBLE in os.environ else os.unsetenv(_VISIBLE))
    install_answers(arch, on_made_up)
    install_tensor_types()
    install_processes()

    def watched_thread(thread: threading.Thread) -> None:
        with placement, residence:
            run_thread(thread)

    def watched_backward(*args: Any, **kwargs: Any) -> Any:
        with placement:  # PyTorch runs a backward pass outside it
            return run_backward(*args, **kwargs)

    run_thread = patch(threading.Thread, "_bootstrap_inner", watched_thread)
    run_backward = ties.engine_run_backward.patch(watched_backward)
    keep(placement)
    keep(residence)
