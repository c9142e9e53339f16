import importlib.util
import itertools
import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tiletools.core.cuda.present import present_gpu

os.environ["TILETOOLS_SERVER"] = "0"  # tests/server turns it on

ROOT = Path(__file__).parent.parent
BUGS = ROOT / "fixtures" / "bugs"
CASES = {case["name"]: case for case in json.loads((BUGS / "cases.json").read_text())}
VISITS = itertools.count()


def is_slow(item):
    """A marker with words is only for the cases that have one of them in their name."""
    marker = item.get_closest_marker("slow")
    return bool(marker) and any(word in item.name for word in marker.args or [""])


def pytest_collection_modifyitems(config, items):
    if not os.environ.get("SLOW_TESTS"):
        left_out = [each for each in items if is_slow(each) and not each.get_closest_marker("gpu")]
        items[:] = [each for each in items if each not in left_out]
        config.hook.pytest_deselected(items=left_out)
    for item in items:
        if item.get_closest_marker("gpu") and not present_gpu():
            item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))


def pytest_generate_tests(metafunc):
    if "compile_case" in metafunc.fixturenames:
        cases = {name: {**case, "path": BUGS / case["file"]} for name, case in CASES.items() if case["stage"] != "run"}
        metafunc.parametrize("compile_case", cases.values(), ids=list(cases))


@pytest.fixture(scope="session")
def bugs():
    """The folder of failing scripts."""
    return BUGS


@pytest.fixture(scope="session")
def verdicts():
    """The folder of scripts on which a verdict is easy to get wrong."""
    return ROOT / "fixtures" / "verdicts"


@pytest.fixture(scope="session")
def operators():
    """The folder of working kernels."""
    return ROOT / "fixtures" / "operators"


@pytest.fixture(scope="session")
def load():
    """Imports a script, so that its kernels can be used in this process."""

    def load(path):
        spec = importlib.util.spec_from_file_location(path.stem, path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    return load


@pytest.fixture(scope="session")
def line_of():
    """The number of the only line of a file that holds a text."""

    def line_of(path, text):
        (number,) = (number for number, line in enumerate(path.read_text().split("\n"), 1) if text in line)
        return number

    return line_of


@pytest.fixture
def write(tmp_path):
    """Writes a dedented text into the test's folder, and returns its path."""

    def write(text, name="script.py"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    return write


@pytest.fixture
def tiletools(tmp_path, monkeypatch, capfd):
    """Runs a command in the test's folder, in this process, so that all tests share one warm fork server."""
    from tiletools.cli import main

    monkeypatch.chdir(tmp_path)

    def tiletools(*words):
        capfd.readouterr()
        status = main([str(word) for word in words])
        return subprocess.CompletedProcess(words, status, *capfd.readouterr())

    return tiletools


@pytest.fixture(scope="module")
def tab():
    """Chromium on a laptop's screen. It lasts for one module, since Playwright keeps an event loop in this thread."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser.new_page(viewport={"width": 1366, "height": 700})


@pytest.fixture
def visit(tab):
    """Loads a file at an address. A script error or a request for another file fails the test."""
    addresses, trouble = [], []
    listeners = {
        "pageerror": lambda error: trouble.append(error),
        "request": lambda request: request.url.partition("#")[0] in addresses or trouble.append(request.url),
    }

    def visit(path, link=""):
        addresses.append(f"{Path(path).absolute().as_uri()}?{next(VISITS)}")  # else only the link might change
        tab.goto(addresses[-1] + link)
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield visit
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    tab.emulate_media(color_scheme="light")
    tab.evaluate("localStorage.clear()")
    assert not trouble


@pytest.fixture
def python(tmp_path):
    """Runs a new interpreter in the test's folder. Importing TileLang there takes seconds."""

    def python(*words, **options):
        command = [sys.executable, *map(str, words)]
        return subprocess.run(command, **{"cwd": tmp_path, "capture_output": True, "text": True, **options})

    return python
