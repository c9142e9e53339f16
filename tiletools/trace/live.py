"""Tracing in the user's own process, where kernels are really compiled and run."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from tiletools.core.compatibility.nodes import Module
from tiletools.core.compiler.diagnose import diagnose
from tiletools.core.compiler.hand_made_context import instrument_for
from tiletools.core.compiler.in_process import bypassing_caches, kernel_in_progress, lone_passes_as_compilations
from tiletools.core.compiler.lines.locate import locate
from tiletools.core.compiler.passes import PassRun, watch_passes
from tiletools.core.compiler.pipeline_phase import current_phase, follow_phases
from tiletools.core.compiler.spans import keep_user_lines
from tiletools.core.console import terminal
from tiletools.core.errors import ToolError
from tiletools.core.model.failure import Failure, Stage
from tiletools.core.model.kernel import Kernel
from tiletools.core.model.position import shown_path
from tiletools.core.workers.runner import Workers
from tiletools.trace import settings, show
from tiletools.trace.file_format import Event, failure_event, read_record
from tiletools.trace.lower_record import LowerRecord, lower_records
from tiletools.trace.model import Trace, build_trace
from tiletools.trace.observer import Tracer
from tiletools.trace.page import framed, page_head, render_page
from tiletools.trace.pass_files import PassFiles
from tiletools.trace.recorder import Recorder
from tiletools.trace.run_files import WORKING_COPY, Writer, header, start_run
from tiletools.trace.working_copy import WorkingCopies

_UNSET: Any = object()
_open: list[Tracing] = []
_resets: ContextVar[int] = ContextVar("resets", default=0)


class Tracing:
    """The trace of the kernels that this process compiles while it is open. In a notebook it shows as the viewer."""

    def __init__(
        self,
        mode: str,
        trace_dir: Any = None,
        codegen_output: Any = _UNSET,
        extra_pages: Sequence[Path] = (),
        *,
        pass_files: bool = True,
    ) -> None:
        script = Path(sys.argv[0] if sys.argv and sys.argv[0] not in ("", "-", "-c") else "kernel").absolute()
        self._script = Path.cwd() / "notebook" if script.name == "ipykernel_launcher.py" else script
        self._folder = Path(trace_dir or settings.trace_folder()).absolute() / self._script.stem
        self._mode, self._extra_pages = mode, extra_pages
        if codegen_output is _UNSET:
            codegen_output = None if mode == "terminal" else self._folder / WORKING_COPY
        self._copies = WorkingCopies(Path(codegen_output)) if codegen_output else None
        self._writer: Writer | None = None
        self._wants_pass_files = pass_files
        self._pass_files: PassFiles | None = None
        self._problem: ToolError | None = None
        self._unplaced: list[tuple[str, Kernel, Failure]] = []  # failures that name none of the user's lines
        self._errors: list[BaseException] = []
        self._lock, self._pid = threading.RLock(), os.getpid()
        self._hooks = contextlib.ExitStack()
        self._header = header(self._script.name)
        if mode != "terminal":
            page_head()  # loaded now, and not inside the first compilation
        keep_user_lines()
        follow_phases()
        self._hooks.enter_context(bypassing_caches())
        self._hooks.callback(watch_passes(lambda: _LiveTracer(self)))
        _open.append(self)
        self._hooks.callback(_open.remove, self)
        atexit.register(self._at_exit)

    @property
    def report(self) -> Path | None:
        """This trace's page; None until a kernel has been compiled, and in terminal mode."""
        return next(iter(self._writer.files.pages), None) if self._writer else None

    @property
    def path(self) -> Path | None:
        """The saved trace, for `tiletools trace`; None until a kernel has been compiled."""
        return self._writer.files.record if self._writer else None

    @property
    def records(self) -> list[LowerRecord]:
        """Each pass and code generation so far, with its texts."""
        return lower_records(read_record(self.path).events) if self.path else []

    def __repr__(self) -> str:
        kernels = build_trace(read_record(self.path).events).kernels if self.path else ()
        return f"<trace of {', '.join(kernel.name for kernel in kernels) or 'no kernel'}>"

    def _repr_html_(self) -> str | None:
        return framed(render_page(read_record(self.path).events)) if self.path else None

    def _write(self, events: list[Event]) -> None:
        """A trace that cannot be written costs one warning, and the script goes on."""
        with self._lock:
            if self._problem:
                return
            try:
                self._writer = self._writer or self._start()
                self._writer.write(events)
                self._problem = self._writer.error
                if self._pass_files and not self._problem:
                    self._pass_files.write(events)
            except ToolError as error:
                self._problem = error
            if self._problem:
                terminal.warn(f"no trace is kept: {self._problem}")

    def _start(self) -> Writer:
        page = self._mode != "terminal"
        files = start_run(self._folder, self._header, self._script.parent, page=page, copies=self._extra_pages)
        terminal.say(f"trace: {shown_path(files.report or files.trace)}", "dim")  # now, in case of a crash
        self._pass_files = PassFiles(files.record.parent) if self._wants_pass_files else None
        return Writer(files)

    def _close(self, error: BaseException | None = None) -> None:
        atexit.unregister(self._at_exit)
        self._hooks.close()
        if os.getpid() != self._pid or isinstance(error, KeyboardInterrupt):
            return
        if isinstance(error, Exception) and not any(error is known for known in self._errors):
            failure = diagnose(error)
            if self._writer or failure.stage is Stage.FRONTEND:
                self._write([failure_event(failure, None)])
        if self._unplaced and not self._problem:
            self._place(*self._unplaced[0])
        self._errors, self._unplaced = [], []

    def _place(self, key: str, kernel: Kernel, failure: Failure) -> None:
        """Find a failure's line, in workers: that compiles parts of the kernel, which could crash this process."""
        terminal.say(f"trace: finding the line at which {failure.pass_name or failure.stage} fails", "dim")
        with contextlib.closing(Workers()) as workers:
            try:
                self._write([failure_event(locate(kernel, failure, workers), key)])
            except ToolError as error:
                terminal.warn(f"the failure's line was not found: {error}")

    def _at_exit(self) -> None:
        self._close(getattr(sys, "last_value", None) if not hasattr(sys, "ps1") else None)


class _LiveTracer(Tracer):
    """One of TileLang's compilations. The autotuner may take several kernels through one."""

    def __init__(self, owner: Tracing) -> None:
        super().__init__(None, owner._copies)
        self._owner = owner
        self._events: list[Event] = []
        self._resets = _resets.get()

    def before(self, module: Module, run: PassRun) -> None:
        if not run.depth:
            names = sorted(str(name.name_hint) for name in module.functions)
            was_reset, self._resets = self._resets != _resets.get(), _resets.get()
            if (
                not self.recorder
                or was_reset
                or self.recorder.depth
                or not self.recorder.function_names.issuperset(names)
            ):
                self.finish(RuntimeError("the pass raised an error") if self.recorder and self.recorder.depth else None)
                self.recorder = Recorder(self._write, " + ".join(names), kernel_in_progress(module))
        super().before(module, run)

    def finish(self, error: BaseException | None) -> None:
        if not (recorder := self.recorder):
            return
        if error is None:
            recorder.finish()
        else:
            failure = recorder.fail(error)
            self._owner._errors.append(error)
            if recorder.kernel and not failure.located and isinstance(error, Exception):
                self._owner._unplaced.append((recorder.id, recorder.kernel, failure))
        if self._owner._mode != "html":
            self._show(build_trace([self._owner._header, *self._events]))
        self.recorder, self._events = None, []

    def _write(self, events: list[Event]) -> None:
        if phase := current_phase():
            events = [{**event, "phase": phase} if event["event"] == "begin" else event for event in events]
        self._owner._write(events)
        self._events += events if self._owner._mode != "html" else ()

    def _show(self, trace: Trace) -> None:
        with self._owner._lock:
            show.kernels(trace, diffs=True)


_enabled: Tracing | None = None
_options: dict[str, Any] = {}


def enable(*, mode: Any = _UNSET, trace_dir: Any = _UNSET, codegen_output: Any = _UNSET) -> None:
    """Trace every compilation from now on. An argument that is left out keeps its value from the previous call.

    `mode` is "html", "terminal", "both", or None for off; by default TL_LOWER_TRACE's, else "html". `trace_dir` is by
    default TL_LOWER_TRACE_DIR. `codegen_output` is the working copy of the generated source, or None for none.
    """
    global _enabled
    given = {"mode": mode, "trace_dir": trace_dir, "codegen_output": codegen_output}
    options = {"mode": settings.lower_trace_mode() or "html", **_options}
    options.update({name: value for name, value in given.items() if value is not _UNSET})
    options["mode"] = settings.parse_mode(options["mode"])
    if options != _options:
        disable()
        if options["mode"]:
            _enabled = Tracing(**options)
            _options.update(options)


def disable() -> None:
    """Trace no further compilation. One that has begun is recorded to its end."""
    global _enabled
    if _enabled:
        _enabled._close()
    _enabled = None
    _options.clear()


def create_pass_instrument() -> Any:
    """An instrument for a `PassContext` of your own, whose passes then go into the traces that are open."""
    return instrument_for(lambda: [_LiveTracer(each) for each in _open])


def reset() -> None:
    """Have the compilation that this thread is in start over in the trace: its next pass is the first of a kernel."""
    _resets.set(_resets.get() + 1)


@contextlib.contextmanager
def tracing(*, mode: str = "html", trace_dir: Any = None, codegen_output: Any = _UNSET) -> Iterator[Tracing]:
    """Trace the kernels that are compiled inside the block. The arguments are those of `enable`."""
    if mode not in settings.MODES:
        raise ValueError(f"mode is {mode!r}; it must be one of {', '.join(settings.MODES)}")
    opened, error = Tracing(mode, trace_dir, codegen_output), None
    try:
        yield opened
    except BaseException as raised:
        error = raised
        raise
    finally:
        opened._close(error)


def serve_variables() -> None:
    """Start the trace that TL_LOWER_TRACE and TILELANG_PASS_DIFF ask for. If both are set, it is one trace."""
    global _enabled
    lower_trace, pass_diff = settings.lower_trace_mode(), settings.pass_diff_mode()
    try:
        if not pass_diff:
            enable()
            return
        folder = Path(settings.pass_diff_folder())
        pages = [folder / f"pass_diff_{time.strftime('%Y%m%d_%H%M%S')}_{os.getpid()}.html"] * (pass_diff != "terminal")
        mode = pass_diff if lower_trace in (None, pass_diff) else "both"
        if lower_trace:
            _enabled = Tracing(mode, extra_pages=pages)
        else:
            _enabled = Tracing(mode, folder, None, pages, pass_files=False)
        _enabled._hooks.enter_context(lone_passes_as_compilations())
    except ToolError as error:
        terminal.warn(f"no trace is kept: {error}; TILETOOLS_TRACE=0 uses TileLang's own tracer")
