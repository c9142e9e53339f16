"""The source of one kernel, for a caller who has TileLang loaded and holds its `PrimFunc`."""

from __future__ import annotations

from tiletools.compile_only.annotated import with_line_directives
from tiletools.compile_only.target_flag import DEFAULT_TARGET, Target, checked_target, resolve_target
from tiletools.core.compatibility import ties
from tiletools.core.compatibility.nodes import PrimFunc
from tiletools.core.compiler.lowering import lower
from tiletools.core.compiler.spans import SpanKeeper, keep_user_lines
from tiletools.core.errors import ToolError
from tiletools.core.model.failure import Failed
from tiletools.core.model.kernel import Boxed, Kernel


def compile_kernel_source(func: PrimFunc, target: Target = DEFAULT_TARGET) -> str:
    """Lower a `PrimFunc` or an `IRModule` in this process, and return its source with a `#line` for each line.

    A kernel that does not compile raises what TileLang raises. A target that cannot be used raises `ValueError` if
    it is badly written, else `RuntimeError`.
    """
    try:
        options = checked_target(resolve_target(target) if isinstance(target, str) else target)
    except ToolError as error:
        raise RuntimeError(str(error)) from None
    keep_user_lines()
    configs = ties.normalize_pass_configs(None)
    try:
        lowered = lower(Kernel("kernel", Boxed(func), options, configs, only_lowered=True), [SpanKeeper()])
    except Failed as failed:
        raise failed.__cause__ or failed from None
    return with_line_directives(lowered.cuda)
