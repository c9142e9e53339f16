"""The user's own pytest, which gets each test and its reports from the suite of an arch."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pytest

from tiletools.core.compiler.lines.locate import locate
from tiletools.core.compiler.store import prepare_quick_builds
from tiletools.core.console.terminal import printable
from tiletools.core.cuda.present import default_arch
from tiletools.core.errors import ToolError
from tiletools.core.model.arch import Arch, find_arch
from tiletools.core.model.finding import Simulating
from tiletools.core.model.kernel import Kernel, Launch
from tiletools.core.model.request import Ending, Mode, Request
from tiletools.core.model.script import Script
from tiletools.core.workers.runner import Limits, Workers, in_parallel, let_servers_last, shared_workers
from tiletools.simulate import simulating
from tiletools.suites import collected
from tiletools.suites.annotations import annotation
from tiletools.suites.standing import Inventory, Ruling, Tried, ruling_on

_ORDERING_PLUGINS = ("lfplugin", "nfplugin", "stepwiseplugin")  # --lf, --ff, --nf and --sw go by our names of the tests


class ArchTest(pytest.Item):
    """Stands for one test on one arch."""

    arch: Arch
    inner: str  # its name in that arch's suite

    def runtest(self) -> None:
        raise AssertionError("`Relay` runs it")


class Relay:
    """A plugin. This process only reads `conftest.py`, for which it has a virtual GPU too."""

    def __init__(self, config: pytest.Config) -> None:
        options = config.known_args_namespace
        names = [name for each in options.tiletools_arch for name in each.replace(",", " ").split()]
        if options.tiletools_budget < 0 or options.tiletools_timeout <= 0:
            raise pytest.UsageError("--tiletools-budget must be at least 0, and --tiletools-timeout above 0")
        with _as_usage_error():
            self._archs = list(dict.fromkeys(map(find_arch, names))) or [default_arch()]
            let_servers_last()
            self._trunk = shared_workers()
            config.add_cleanup(simulating(arch=self._archs[0].name, level="source", quiet=True).start().stop)
        self._config, self._is_named, self._suites = config, bool(names), dict[Arch, Workers]()
        self._mode = Mode.SIMULATED if options.tiletools == "simulate" else Mode.DRY
        self._simulating = Simulating(options.tiletools_budget or None, level="both")
        self._limits = Limits(seconds=options.tiletools_timeout, renewed_by=(Kernel,))

    def pytest_report_header(self) -> str:
        how = "simulated" if self._mode is Mode.SIMULATED else "compiled and not run"
        return f"tiletools: kernels are {how}, for {', '.join(map(str, self._archs))}; no GPU is used"

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> bool | None:
        config, hook = session.config, session.config.hook
        if config.pluginmanager.has_plugin("dsession"):  # xdist's workers collect
            return None
        with _as_usage_error():
            self._trunk.prepare(prepare_quick_builds)
            inventories = in_parallel(self._inventory, self._archs)
        items, left_out = list[pytest.Item](), list[pytest.Item]()
        for arch, inventory in zip(self._archs, inventories, strict=True):
            for report in map(self._report, inventory.reports):
                report.nodeid = self._name(report.nodeid, arch)
                hook.pytest_collectreport(report=report)
            items += [self._item(session, arch, name, place) for name, place in inventory.tests.items()]
            left_out += [self._item(session, arch, name, (name, None, name)) for name in inventory.deselected]
        hook.pytest_collectreport(report=pytest.CollectReport("", "passed", None, [*items, *left_out]))
        if left_out:
            hook.pytest_deselected(items=left_out)
        others = [plugin for name, plugin in config.pluginmanager.list_name_plugin() if name not in _ORDERING_PLUGINS]
        ordering = config.pluginmanager.subset_hook_caller("pytest_collection_modifyitems", others)
        ordering(session=session, config=config, items=items)
        session.items, session.testscollected = items, len(items)
        hook.pytest_collection_finish(session=session)
        return True

    def _inventory(self, arch: Arch) -> Inventory:
        config = self._config
        self._suites[arch] = suite = self._trunk.branch()
        config.add_cleanup(suite.close)
        script = Script(config.rootpath / "<pytest>", "")
        request = Request(script, arch, self._mode, configs=1, simulating=self._simulating, placeholders=False)
        given = [str(each) for each in config.invocation_params.args]
        words = [self._inner_name(each) for each in given if self._is_for(arch, each)]
        if not any(self._is_for(arch, each) for each in config.args):  # only other archs' tests are named
            return Inventory({}, (), ())
        suite.prepare(functools.partial(collected.collect, request, words + ["-n0"] * ("dist" in config.option)))
        return suite.run(collected.inventory).unwrap()

    def _name(self, inner: str, arch: Arch) -> str:
        if len(self._archs) == 1:
            return inner
        return f"{inner[:-1]}-{arch}]" if inner.endswith("]") else f"{inner}[{arch}]"

    def _inner_name(self, word: str) -> str:
        """A test's name on the command line may be one that was printed."""
        archs = "|".join(map(str, self._archs))
        return re.sub(rf"\[(?:{archs})\]$|-(?:{archs})(?=\]$)", "", word) if "::" in word and self._archs[1:] else word

    def _is_for(self, arch: Arch, word: str) -> bool:
        return self._inner_name(word) == word or self._name(self._inner_name(word), arch) == word

    def _item(self, session: pytest.Session, arch: Arch, inner: str, place: tuple[str, int | None, str]) -> ArchTest:
        name, path = self._name(inner, arch), session.config.rootpath / inner.partition("::")[0]
        item = ArchTest.from_parent(session, name=name.rpartition("::")[2], nodeid=name, path=path)
        item.arch, item.inner, item.location = arch, inner, (*place[:2], self._name(place[2], arch))
        return item

    def _report(self, data: dict[str, Any]) -> Any:
        return self._config.hook.pytest_report_from_serializable(config=self._config, data=data)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: ArchTest) -> bool:
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        for report in self._reports(item):
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def _reports(self, item: ArchTest) -> list[pytest.TestReport]:
        started, events = time.monotonic(), list[object]()
        try:
            ran = self._suites[item.arch].run(
                collected.run_test, item.inner, limits=self._limits, on_event=events.append
            )
            tried, output = ran.value or Tried((), Ending(ran.failure)), ran.output
            ruling = self._ruling(tried, events, item.arch)
        except (ToolError, RuntimeError) as error:  # it says nothing of the test
            tried, output, ruling = Tried((), Ending()), "", Ruling("skipped", f"tiletools cannot run it: {error}")
        reports = [self._report(each) for each in tried.reports] or [
            pytest.TestReport(item.nodeid, item.location, {}, "passed", None, when, [], time.monotonic() - started)
            for when in ("setup", "call", "teardown")
        ]
        for each in reports:
            each.nodeid, each.location = item.nodeid, item.location
            each.sections = [*each.sections, *[("Captured output", printable(output))] * bool(output)]
        deciding = next((each for each in reports if not each.passed), None) or reports[1]
        is_own_skip = deciding.skipped and not hasattr(deciding, "wasxfail")
        if ruling and not (is_own_skip and ruling.outcome == "skipped"):
            _impose(ruling, deciding, item)
            for each in (each for each in reports if each.failed and each is not deciding):
                each.outcome, each.longrepr = (
                    ("passed", None) if ruling.outcome == "skipped" else ("failed", each.longrepr)
                )
        return reports

    def _ruling(self, tried: Tried, events: Sequence[object], arch: Arch) -> Ruling | None:
        ending, failure = tried.ending, tried.ending.failure
        if not (tried.reports or failure):
            return Ruling("failed", "the test has ended its process with status 0")
        for kernel in (each for each in events if isinstance(each, Kernel)):
            if failure and kernel.index == failure.kernel_index and failure.type != "timeout":
                ending = replace(ending, failure=locate(kernel, failure, self._trunk))
        has_launched = any(isinstance(each, Launch) for each in events)
        return ruling_on(ending, has_launched=has_launched, is_named=self._is_named, arch=arch.name)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if os.environ.get("GITHUB_ACTIONS") == "true":
            for report in (*terminalreporter.stats.get("failed", ()), *terminalreporter.stats.get("error", ())):
                terminalreporter.write_line(annotation(report, self._config.rootpath))


def _impose(ruling: Ruling, report: Any, item: ArchTest) -> None:
    """A test that is expected to fail still is, and one whose checks were not made has neither failed nor passed."""
    text = printable(ruling.text)
    is_unexpected_pass = report.failed and str(report.longrepr).startswith("[XPASS(strict)]")
    if ruling.outcome == "skipped":
        vars(report).pop("wasxfail", None)
        report.outcome, report.longrepr = "skipped", (str(item.path), (item.location[1] or 0) + 1, f"Skipped: {text}")
    elif hasattr(report, "wasxfail") or is_unexpected_pass:
        report.outcome, report.longrepr, report.wasxfail = "skipped", text, getattr(report, "wasxfail", "")
    else:
        report.outcome, report.tiletools_text = "failed", text
        report.longrepr = report.longrepr if ruling.keeps_traceback and report.longrepr else text
        report.tiletools_place = ruling.position and [ruling.position.file, ruling.position.line]


@contextlib.contextmanager
def _as_usage_error() -> Iterator[None]:
    try:
        yield
    except ToolError as error:
        raise pytest.UsageError(str(error)) from None
