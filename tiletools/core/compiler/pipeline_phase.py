"""Which of TileLang's pipelines is running a pass."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from tiletools.core.compatibility import ties

_phase: ContextVar[str | None] = ContextVar("phase", default=None)


def current_phase() -> str | None:
    """Such as `pipeline_cuda`. None outside a pipeline, before `follow_phases`, and in a release that does not tell."""
    return _phase.get()


@functools.cache
def follow_phases() -> None:
    """Keep `current_phase` up to date in all later compilations."""

    class Tool(ties.PassInstrumentationTool.resolve()):  # type: ignore[misc]
        @contextlib.contextmanager
        def pipeline_scope(self, name: str) -> Iterator[None]:
            token = _phase.set(name)
            try:
                yield
            finally:
                _phase.reset(token)

        # An older release has no base class that would give these.
        def create_pass_instrument(self) -> None:
            return None

        def run_codegen(self, event: object, generate: Callable[[], Any]) -> Any:
            return generate()

        def finish(self, error: BaseException | None) -> None:
            return None

    ties.register_pass_instrumentation_tool("tiletools phases", Tool)
