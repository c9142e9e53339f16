"""One place at which `do_bench` can be replaced, for a release that has none."""

from __future__ import annotations

import functools
import inspect
from typing import Any

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.older.copied_names import replace_everywhere

do_bench_impl = _usual = ties.do_bench.resolve()


@functools.wraps(_usual)
def _do_bench(*args: Any, **options: Any) -> Any:
    return do_bench_impl(**inspect.signature(_usual).bind(*args, **options).arguments)


replace_everywhere(_usual, _do_bench)
