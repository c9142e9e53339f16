"""Records which Python function, with which values, made each `PrimFunc`."""

from __future__ import annotations

import inspect
import logging
import sys
import threading
from collections.abc import Mapping
from dataclasses import replace
from types import FrameType, FunctionType
from typing import Any

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.nodes import PrimFunc
from tiletools.core.compatibility.ties import tirx
from tiletools.core.model.kernel import Call, Definition
from tiletools.core.model.position import Position, is_user_file, user_line


class FrontendWatcher:
    """Watches the frontend of this process."""

    def __init__(self) -> None:
        self._by_body: dict[Any, Definition] = {}
        self.whole: list[PrimFunc] = []  # each `PrimFunc` that is no template of an eager kernel
        self._thread = threading.local()
        self._mutate = ties.mutate.patch(self._watch)
        self._finish = ties.builder_get.patch(lambda builder: self._made(builder))
        # On an error TileLang logs the whole transformed function, which the user never wrote.
        logging.getLogger(ties.builder_module.path).addFilter(
            lambda record: "Failed to build prim_func" not in str(record.msg)
        )

    def of(self, func: PrimFunc) -> Definition | None:
        """What made a `PrimFunc`; None if it was built in another way."""
        return self._by_body.get(func.body)

    @property
    def latest(self) -> Definition | None:
        """The definition that this thread began last, which a frontend failure belongs to."""
        return getattr(self._thread, "latest", None)

    def _made(self, builder: Any) -> Any:
        func = self._finish(builder)
        if self.latest:
            self._by_body[func.body] = self.latest
            self.whole += [] if self.latest.eager else [func]
        return func

    def _watch(self, function: FunctionType) -> Any:
        if "eager_jit" not in sys._getframe(1).f_code.co_freevars:  # it is a macro
            return self._mutate(function)
        frame = _defining_frame(function)
        scope = dict(frame.f_locals) if frame and frame.f_locals is not frame.f_globals else {}
        self._thread.latest = defined = Definition(function, scope, _factory_call(function, frame))
        generator = self._mutate(function)
        generate = generator.gen

        def watched(builder: Any) -> Any:
            body = generate(builder)

            def run(**arguments: Any) -> Any:
                self._thread.latest = defined if builder.eager_jit == "none" else _eager(defined, builder, arguments)
                return body(**arguments)

            return run

        generator.gen = watched
        return generator


def _eager(defined: Definition, builder: Any, given: Mapping[str, Any]) -> Definition:
    symbolic = (tirx.Buffer, tirx.Var)
    arguments = {name: value for name, value in given.items() if not isinstance(value, symbolic)}
    constants = dict(builder.eager_jit_subs)
    call = Call(defined.function.__name__, _texts({**constants, **arguments}), user_line())
    return replace(defined, call=call, eager=True, arguments=arguments, constants=constants)


def _defining_frame(function: FunctionType) -> FrameType | None:
    frame: FrameType | None = sys._getframe()
    code = inspect.unwrap(function).__code__
    while frame and not any(constant is code for constant in frame.f_code.co_consts):
        frame = frame.f_back
    return frame


def _factory_call(function: FunctionType, frame: FrameType | None) -> Call:
    """The call of the function in which a kernel is defined, or the kernel itself if it stands at the top level."""
    if frame is None or frame.f_locals is frame.f_globals:
        return Call(function.__name__, {}, Position(frame.f_code.co_filename, frame.f_lineno) if frame else None)
    names = inspect.getargs(frame.f_code).args
    arguments = {name: frame.f_locals[name] for name in names if name in frame.f_locals and name != "self"}
    caller = frame.f_back
    while caller and not is_user_file(caller.f_code.co_filename):
        caller = caller.f_back
    position = Position(caller.f_code.co_filename, caller.f_lineno) if caller else None
    return Call(frame.f_code.co_name, _texts(arguments), position)


def _texts(values: Mapping[str, Any]) -> dict[str, str]:
    return {name: short_text(value) for name, value in values.items()}


def short_text(value: object) -> str:
    """A value as one short line, which is the same in every run."""
    if hasattr(value, "stride") and hasattr(value, "shape"):
        return f"tensor{list(value.shape)}"
    if type(value).__repr__ is object.__repr__ or inspect.isroutine(value):
        return getattr(value, "__name__", f"{type(value).__name__}(...)")
    text = " ".join((repr(str(value)) if type(value).__name__ == "dtype" else repr(value)).split())
    return text if len(text) <= 80 else f"{text[:77]}..."
