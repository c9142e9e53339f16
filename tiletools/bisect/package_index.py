"""Lists and installs releases from the package index that the user has configured."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

import platformdirs
from packaging.version import Version

from tiletools.core.errors import ToolError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_WHEEL = re.compile(r"Found link (\S+\.whl)\b.*, version: (\S+)")
_SECONDS = 15


def published_wheels() -> dict[Version, str]:
    """The address of each release's wheel for this machine. It is empty if the index cannot be reached."""
    words = ["index", "versions", "tilelang", "-vv", "--retries", "0", "--timeout", str(_SECONDS)]
    found = {Version(version): address for address, version in _WHEEL.findall(_pip(*words).stdout)}
    return {version: address for version, address in found.items() if not version.is_prerelease}


def size_of_download(address: str) -> int | None:
    """In bytes; None if the index does not say."""
    request = urllib.request.Request(address, method="HEAD")
    with (
        contextlib.suppress(OSError, ValueError, TypeError),
        urllib.request.urlopen(request, timeout=_SECONDS) as reply,
    ):
        return int(reply.headers["Content-Length"])
    return None


def install_into(folder: Path, *requirements: str) -> None:
    """Those wheels alone, without what they need. Raises `ToolError`."""
    options = ["--no-deps", "--only-binary", ":all:", "--no-compile", "--retries", "1", "--target", str(folder)]
    if (done := _pip("install", *options, *requirements)).returncode:
        errors = [each for each in done.stderr.splitlines() if each.startswith("ERROR")] or [done.stderr.strip()]
        raise ToolError(errors[0].removeprefix("ERROR: "))


def _pip(*words: str) -> subprocess.CompletedProcess[str]:
    """A constraint of the user's, such as their pin of TileLang, is about their own environment."""
    settings = {"PIP_CONSTRAINT": os.devnull, "PIP_REQUIRE_VIRTUALENV": "0", "PIP_USER": "0", "PIP_NO_INPUT": "1"}
    command = [sys.executable, "-m", "pip", *words, "--disable-pip-version-check", *index_options()]
    return subprocess.run(command, capture_output=True, text=True, errors="replace", env={**os.environ, **settings})


def index_options() -> list[str]:
    """uv's settings as pip's options. With none, pip follows its own."""
    settings = next((each for each in map(_uv_settings, _uv_files()) if each), {})
    settings = {**settings, **settings.get("pip", {})}
    indexes = settings.get("index", [])
    default = (
        os.environ.get("UV_DEFAULT_INDEX")
        or os.environ.get("UV_INDEX_URL")
        or next((each["url"] for each in indexes if each.get("default")), settings.get("index-url"))
    )
    others = f"{os.environ.get('UV_INDEX', '')} {os.environ.get('UV_EXTRA_INDEX_URL', '')}".split()
    others += [each["url"] for each in indexes if not (each.get("default") or each.get("explicit"))]
    others += settings.get("extra-index-url", [])
    options = [
        *(("--index-url", each) for each in filter(None, [default])),
        *(("--extra-index-url", e) for e in others),
    ]
    return [f"{option}={re.sub(r'^[A-Za-z0-9_-]+=', '', address)}" for option, address in options]


def _uv_files() -> list[Path]:
    """The nearest first."""
    near = (folder / name for folder in (Path.cwd(), *Path.cwd().parents) for name in ("uv.toml", "pyproject.toml"))
    named = map(Path, filter(None, [os.environ.get("UV_CONFIG_FILE")]))
    return [*named, *near, platformdirs.user_config_path("uv") / "uv.toml", Path("/etc/uv/uv.toml")]


def _uv_settings(path: Path) -> dict:
    """Empty unless the file names an index."""
    with contextlib.suppress(OSError, tomllib.TOMLDecodeError), path.open("rb") as file:
        settings = tomllib.load(file)
        settings = settings.get("tool", {}).get("uv", {}) if path.name == "pyproject.toml" else settings
        return settings if {"index", "index-url", "extra-index-url", "pip"} & settings.keys() else {}
    return {}
