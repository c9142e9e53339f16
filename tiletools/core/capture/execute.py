"""Runs a script in a worker, as `python file.py ARGS` or pytest would."""

from __future__ import annotations

import builtins
import importlib.machinery
import importlib.util
import os
import sys
import traceback
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from tiletools.core.capture import pytest_plugin, uncompiled
from tiletools.core.capture.guarded_run import GuardedRun, guard_of
from tiletools.core.capture.session import Session
from tiletools.core.capture.source_loader import SourceLoader
from tiletools.core.errors import Abort, ToolError, UsageError
from tiletools.core.model.failure import names_in
from tiletools.core.model.ipynb import is_notebook
from tiletools.core.model.kernel import Kernel
from tiletools.core.model.position import adopt_package, note_script, shown_path
from tiletools.core.model.request import Ending, Request, Stop
from tiletools.core.model.script import Script

_PYTEST_OPTIONS = (
    "--assert=plain --capture=no --tb=no -p no:cacheprovider -p no:faulthandler -p tiletools.core.capture.pytest_plugin"
)


def execute(
    request: Request,
    visit: Callable[[Kernel], Any] | None,
    setup: Callable[[Session], object] | None,
    finish: Callable[[Session, BaseException | None], Any] | None,
) -> Ending:
    """The worker's side of `run_script`."""
    script = request.script
    note_script(str(script.path))
    if "." in (script.module or ""):
        adopt_package(script.root / str(script.module).partition(".")[0])
    guard = None if request.allow_writes else guard_of(request)
    session = Session(request, guard.before_each(visit) if guard else visit)
    loader = SourceLoader(session)
    if setup:
        setup(session)
    error, uncalled = None, []
    try:
        try:
            uncalled = _run(session, loader)
        except SystemExit as leaving:
            if leaving.code:
                raise
        session.device.finish()
    except Abort:
        pass
    except BaseException as raised:
        if isinstance(raised, ToolError):
            raise
        error = raised
    finally:
        if guard:
            guard.end()
    return ending_of(session, error, guard, loader, finish, uncalled)


def ending_of(
    session: Session,
    error: BaseException | None,
    guard: GuardedRun | None,
    loader: SourceLoader,
    finish: Callable[[Session, BaseException | None], Any] | None = None,
    uncalled: Sequence[str] = (),
) -> Ending:
    """What is known when a script, or a test, has ended with this exception or with none."""
    if session.aborted and session.aborted.__cause__:
        raise session.aborted.__cause__
    error_text = "".join(_chain_text(error))
    error, stop = _judge(session, error)
    failure = None if error is None else session.failure_of(error)
    if guard and failure:
        guard.take_blame("".join(_chain_text(error)))
    if failure and failure.kernel_index is None:
        failure = replace(failure, user_names=names_in(failure.message, loader.names))
    ending = Ending(
        failure,
        stop,
        uncalled=tuple(uncalled),
        others=tuple(session.others),
        configs_left_out=session.tuning.left_out,
        arch=session.arch.name,
        error_text=error_text,
        has_test_report=bool(pytest_plugin.reports),
    )
    return replace(session.device.account(ending), value=finish(session, error) if finish else None)


def _chain_text(error: BaseException | None) -> Iterator[str]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield from traceback.format_exception_only(error)
        error = error.__cause__ or error.__context__


def _judge(session: Session, error: BaseException | None) -> tuple[BaseException | None, Stop | None]:
    """The exception that is the script's failure, or else the reason why the dry run could not go on."""
    stop = None
    for each in pytest_plugin.failed or ([error] if error else []):
        cause = session.root_cause(each)
        failure = session.failure_of(cause)
        excuse = session.device.excuse(cause) if failure.kernel_index is None else None
        if not excuse:
            return cause, None
        stop = stop or Stop(failure.position, excuse, failure.summary)
    return None, stop


def _run(session: Session, loader: SourceLoader) -> list[str]:
    """Run the script, and return the signatures of the kernels that it defines and nobody could call."""
    request, script = session.request, session.request.script
    path = str(script.path)
    sys.argv = [shown_path(path), *script.args]
    _set_search_path(script)
    os.environ["PYTEST_ADDOPTS"] = f"{os.environ.get('PYTEST_ADDOPTS', '')} {_PYTEST_OPTIONS}"
    os.environ.pop("PYTEST_CURRENT_TEST", None)
    helping = session.device.helps
    if not request.calls and (script.test or (helping and script.holds_only_tests)):
        pytest_plugin.listeners += [session.record] if session.device.executes else []
        _run_tests(f"{path}::{script.test}" if script.test else path, script.args)
        return []
    module = types.ModuleType(script.path.stem if request.calls else "__main__")
    vars(module).update(__file__=path, __builtins__=builtins, __cached__=None)
    if is_notebook(path):
        vars(module).update(display=print, get_ipython=lambda: None)
    sys.modules[module.__name__ if module.__name__ not in sys.modules else "__main__"] = module
    session.selecting = not request.calls
    made = uncompiled.Uncompiled(session.definitions) if helping else None
    if script.module:
        module.__spec__ = importlib.util.spec_from_file_location(script.module, path, submodule_search_locations=None)
        module.__package__ = script.module.rpartition(".")[0]
        if module.__package__:
            importlib.import_module(module.__package__)
    exec(loader.code(path), vars(module))
    session.selecting = True
    for call in request.calls:
        uncompiled.evaluate_call(call, vars(module))
    if made and not (request.calls or session.kernels or session.errors):
        return uncompiled.compile_defined(vars(module), request.kernel, made)
    return []


def _set_search_path(script: Script) -> None:
    folder = os.path.dirname(os.path.realpath(script.path))
    if not script.module:
        sys.path.insert(0, folder)
    elif str(script.root) not in sys.path:
        sys.path.insert(0, str(script.root))
    if script.module or is_notebook(script.path):
        sys.path += [os.getcwd(), folder]


def _run_tests(node: str, args: tuple[str, ...]) -> None:
    if not importlib.util.find_spec("pytest"):
        raise ToolError("this is a file of tests, and pytest is not installed: pip install pytest")
    import pytest

    status = pytest.main([node, "-q", "--no-header", *args])
    if status in (pytest.ExitCode.USAGE_ERROR, pytest.ExitCode.NO_TESTS_COLLECTED) and not pytest_plugin.failed:
        raise UsageError(f"pytest found no test to run in {shown_path(node)}")
