"""One place at which the autotuner's compiling can be replaced, for a release that does it in the middle of `run`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from types import SimpleNamespace
from typing import Any

from tiletools.core.compatibility import ties

prepare_compiling: Callable[..., Any] | None = None


class _WaitingConfig(Future[Any]):
    def __init__(self, compile_config: Callable[..., Any], /, **config: Any) -> None:
        super().__init__()
        self.compile_config, self.config = compile_config, config


def _pool(**options: Any) -> Any:
    if prepare_compiling:
        return SimpleNamespace(submit=_WaitingConfig, shutdown=lambda: None)
    return _futures.ThreadPoolExecutor(**options)


def _completed(waiting: Sequence[Any]) -> Iterator[Future[Any]]:
    if not prepare_compiling:
        yield from _futures.as_completed(waiting)
        return
    options = {"config_args": [each.config for each in waiting], "compile_func": waiting[0].compile_config}
    _, (done,), *_ = prepare_compiling(None, grouped_compile_active=False, **options)
    for index, _, kernel, error in done.result():
        waiting[index].set_exception(error) if error else waiting[index].set_result(kernel)
        yield waiting[index]


_futures = ties.tuner_module.concurrent.futures
_stand_in = SimpleNamespace(ThreadPoolExecutor=_pool, as_completed=_completed)
ties.tuner_module.resolve().concurrent = SimpleNamespace(futures=_stand_in)
