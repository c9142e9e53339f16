"""Runs short_suite.py under the oldest release; with ALL_RELEASES set, under each. They come from the package index."""

import os
from pathlib import Path

import pytest
from packaging.version import Version

from tiletools.bisect.release_cache import Edition
from tiletools.core.compatibility.release import NEWEST, OLDEST, require_tilelang

LAST = NEWEST if os.environ.get("ALL_RELEASES") else OLDEST


@pytest.mark.parametrize("version", [f"0.1.{each}" for each in range(OLDEST[2], LAST[2] + 1)])
def test_the_short_suite(python, version):
    require_tilelang()  # what that leaves in the environment must not reach the other release
    environment = {**Edition(Version(version)).environment(), "EXPECTED_RELEASE": version}
    done = python("-m", "pytest", "-q", "--tb=short", Path(__file__).with_name("short_suite.py"), env=environment)
    assert done.returncode == 0, done.stdout[-6000:]
