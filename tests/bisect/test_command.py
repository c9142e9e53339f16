import json
from pathlib import Path

import pytest

from tiletools.bisect.package_index import index_options

CASES = Path(__file__).parents[2] / "fixtures" / "releases"
MOVED = {"name": "tilelang.utils.target.determine_target", "now": "tilelang.backend.target.determine_target"}


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "tiletools" / "releases"


def test_a_name_that_has_moved_then_with_no_index_and_then_the_cache_is_emptied(
    tiletools, cache, monkeypatch, tmp_path
):
    done = tiletools("bisect", CASES / "pick_target.py", "--good", "0.1.11", "--bad", "0.1.12", "--json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["last_good"], result["first_bad"], result["moved"]) == (
        0,
        "0.1.11",
        "0.1.12",
        [MOVED],
    )
    assert "downloading TileLang 0.1.11 (50 MB)" in done.stderr
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    offline = tiletools("bisect", CASES / "pick_target.py", "--good", "0.1.10")
    assert (offline.returncode, "there are 0.1.11, 0.1.12, 0.1.16" in offline.stderr) == (2, True)
    assert "the package index cannot be reached" in offline.stderr
    assert (tiletools("bisect", "--clean").returncode, cache.exists()) == (0, False)


def test_report_names_the_new_home_and_downloads_nothing(tiletools, cache):
    assert json.loads(tiletools("report", CASES / "pick_target.py", "--json").stdout)["moved"] == [MOVED]
    assert not cache.exists()


def test_the_index_that_uv_is_set_to(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write('[[tool.uv.index]]\nurl = "https://index.example/simple"\ndefault = true\n', "pyproject.toml")
    monkeypatch.setenv("UV_INDEX", "nightly=https://nightly.example/simple")
    assert index_options() == [
        "--index-url=https://index.example/simple",
        "--extra-index-url=https://nightly.example/simple",
    ]
