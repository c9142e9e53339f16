"""The suite as one arch sees it. A branch of the fork server collects it, and each test gets a worker from there."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Generator, Sequence
from typing import Any

import greenlet
import pytest

from tiletools.check import Depth, judging_hooks
from tiletools.core.capture import pytest_plugin
from tiletools.core.capture.execute import ending_of
from tiletools.core.capture.guarded_run import GuardedRun
from tiletools.core.capture.session import Session
from tiletools.core.capture.single_run import strictly
from tiletools.core.capture.source_loader import SourceLoader
from tiletools.core.cuda.installation import cuda_home
from tiletools.core.errors import Abort, UsageError
from tiletools.core.model.request import Mode, Request
from tiletools.simulate import explains, seed_inputs
from tiletools.suites.standing import Inventory, Tried

_OUTER_OPTIONS = {  # the user's own pytest serves these
    **dict.fromkeys(("lf", "failedfirst", "newfirst", "stepwise", "usepdb", "trace", "cacheclear"), False),
    **dict.fromkeys(("xmlpath", "log_file", "htmlpath", "report_log", "basetemp"), None),
    "maxfail": 0,
}


class _Suite:
    """A plugin of the inner pytest, which it leaves for good where the tests would begin."""

    def __init__(self, request: Request) -> None:
        compile_kernel, refuse_launches = judging_hooks(Depth.QUICK if cuda_home() else Depth.SOURCE)
        visit = compile_kernel if request.mode is Mode.DRY else lambda kernel: None
        self.session = Session(request, functools.partial(strictly, visit, request))
        self.loader = SourceLoader(self.session)
        if request.mode is Mode.DRY:
            refuse_launches(self.session)
        else:  # at once, while the latest comparison is the one that has failed
            pytest_plugin.listeners.append(self.session.record)
        self.items: dict[str, pytest.Item] | None = None
        self.reports: list[Any] = []
        self.problem = ""
        self.deselected: list[str] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> None:
        vars(config.option).update({name: off for name, off in _OUTER_OPTIONS.items() if name in config.option})

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self.config = session.config

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection(self) -> Generator[None, Any, None]:
        outcome = yield
        self.problem = str(outcome.exception or "")

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self.reports.append(self.config.hook.pytest_report_to_serializable(config=self.config, report=report))

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self.deselected += [each.nodeid for each in items]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        self.items = {each.nodeid: each for each in session.items}
        self.config.pluginmanager.unregister(name="terminalreporter")
        greenlet.getcurrent().parent.switch()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.reports.append(self.config.hook.pytest_report_to_serializable(config=self.config, report=report))


_suite: _Suite
_pytest: greenlet.greenlet


def collect(request: Request, words: Sequence[str]) -> None:
    """For `Workers.prepare`."""
    global _suite, _pytest
    os.environ.pop("PYTEST_CURRENT_TEST", None)
    seed_inputs()
    _suite, _pytest = _Suite(request), greenlet.greenlet(pytest.main)
    own = ["--assert=plain", "--capture=no", "-p", pytest_plugin.__name__]
    status = _pytest.switch([*own, *words, *own[:2]], [_suite])
    if _suite.items is None:
        raise UsageError(_suite.problem or f"pytest has ended with status {status} for {request.arch}")


def inventory() -> Inventory:
    """In a worker: what was collected."""
    tests = {name: each.location for name, each in (_suite.items or {}).items()}
    return Inventory(tests, tuple(_suite.reports), tuple(_suite.deselected))


def run_test(name: str) -> Tried:
    """In a worker: one test, with its fixtures."""
    session, item = _suite.session, (_suite.items or {})[name]
    guard = GuardedRun(session.request)
    session.device.forget()
    _suite.reports.clear()
    pytest_plugin.failed.clear()
    seed_inputs()
    with contextlib.suppress(Abort):
        item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
    return Tried(tuple(_suite.reports), ending_of(session, None, guard, _suite.loader, explains))
