"""The ways into a worker, for a caller that has not imported torch."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, TypeVar

from tiletools.core.errors import ClusterLost, ToolError
from tiletools.core.model.request import Request
from tiletools.core.run import run_script
from tiletools.core.workers.runner import Limits, Runner

if TYPE_CHECKING:
    from tiletools.core.capture.session import Session

T = TypeVar("T")


def recorded(session: Session, *, sampled: bool = True, reseeded: bool = False) -> None:
    """A `setup`. With `reseeded`, a random tensor does not depend on those of other shapes that came before it."""
    from tiletools.autodd.judging.running import sampler

    sampler.start(session, sampled, reseeded)


def ended(session: Session, error: BaseException | None) -> None:
    """The `finish` that goes with `recorded`."""
    from tiletools.autodd.judging.running import sampler

    sampler.finish()


@contextlib.contextmanager
def unless_refused() -> Iterator[None]:
    """Leave the block if a candidate cannot be run: it has lost the test that was asked for, or its target."""
    try:
        yield
    except ToolError as error:
        if isinstance(error, ClusterLost):
            raise


def with_kernel_of(
    text: str, use: Callable[[Session], T], request: Request, limits: Limits, workers: Runner, extra: str = ""
) -> T | None:
    """What `use` gives in the worker of a program that ends by compiling a kernel. `extra` makes a second kernel."""

    def setup(session: Session) -> None:
        session.adapter = lambda *_: SimpleNamespace(func=None)

    def finish(session: Session, error: BaseException | None) -> T | None:
        try:
            return use(session) if session.kernels and not error else None
        except Exception as raised:
            if not any(raised is each for each in session.errors):  # else it does not compile, or cannot be launched
                raise
        return None

    if not text.rstrip().rpartition("\n")[2].startswith("tilelang.compile("):
        return None
    request = replace(request, script=replace(request.script, text=text + extra))
    with unless_refused():
        return run_script(request, setup=setup, finish=finish, limits=limits, workers=workers).ending.value
    return None
