"""Sees generated source before it is compiled, with the user's lines, and can replace it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.callbacks import Callback, wrapping_callback
from tiletools.core.compatibility.line_directives import DIRECTIVES, emitting_lines
from tiletools.core.compiler.passes import Codegen
from tiletools.core.cuda.source_map import MappedText, split_line_directives

Review = Callable[[MappedText, str], "str | None"]
"""Gets the generator's source, and that text after the script's own postprocessor. Returns another text, or None."""


def generate_reviewed(call: Codegen, generate: Callable[[], Any], review: Review) -> Any:
    """`generate()`, with the source shown to `review` on the way. Unless that replaces it, nothing changes."""
    kind = "c_host" if call.host else "cutedsl" if "cutedsl" in call.target.keys else call.target.kind.name
    context = ties.PassContext.current()
    wanted_by_caller = bool(int(context.config.get(DIRECTIVES, 0)))
    reviewed = False

    def postprocess(theirs: Callback | None, code: str, target: object) -> str:
        nonlocal reviewed
        reviewed = True
        source = split_line_directives(code)
        final = code if wanted_by_caller else source.text
        final = str(theirs(final, target)) if theirs else final
        edited = review(source, split_line_directives(final).text if wanted_by_caller else final)
        return final if edited is None else edited

    with contextlib.ExitStack() as stack:
        stack.enter_context(wrapping_callback(ties.POSTPROCESSING_CALLBACK.format(kind), postprocess))
        if kind in ("cuda", "hip") and not wanted_by_caller:
            configs = {**context.config, **stack.enter_context(emitting_lines())}
            stack.enter_context(type(context)(opt_level=context.opt_level, config=configs))
        module = generate()
    if not reviewed:  # this generator has no callback
        source = split_line_directives(module.inspect_source())
        if (edited := review(source, source.text)) is not None and module.kind == "c":
            return ties.make_c_module(edited, "c", [], None)
    return module
