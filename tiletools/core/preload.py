"""The program of the usual fork server: what it loads once, so that no worker has to."""

from __future__ import annotations

import functools
import os
from typing import NoReturn

from tiletools.core.compatibility.backtraces import skip_cpp_stacks
from tiletools.core.compatibility.release import require_tilelang
from tiletools.core.compiler.rehearsal import rehearse
from tiletools.core.compiler.spans import keep_user_lines
from tiletools.core.compiler.store import keep_builds
from tiletools.core.cuda.installation import cuda_home
from tiletools.core.cuda.present import present_gpu
from tiletools.core.workers.lasting import daemon
from tiletools.core.workers.lessons import is_lasting


def main() -> NoReturn:
    """Serve workers that can run a script."""
    daemon.serve(_load, [functools.partial(rehearse, arch) for arch in ("sm_90a", "sm_80")])


def _load() -> None:
    if not os.environ.get("CUDA_HOME") and (home := cuda_home()):
        os.environ["CUDA_HOME"] = str(home)
    present_gpu()
    require_tilelang()
    skip_cpp_stacks()
    from tiletools.core.capture import execute  # noqa: F401 - torch must not be imported before CUDA_HOME is set
    from tiletools.core.devices.dry.device import warm_up

    keep_user_lines()
    warm_up()
    if is_lasting():
        keep_builds()
        daemon.fresh_starts.append(_draw_seeds)


def _draw_seeds() -> None:
    """As a new process has them."""
    import numpy
    import torch

    numpy.random.seed()
    torch.default_generator.seed()
