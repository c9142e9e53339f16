"""The versions that a bug report needs, found without importing the packages."""

from __future__ import annotations

import json
import platform
import re
import subprocess
from importlib import metadata

from tiletools.core.compatibility.release import installed_version
from tiletools.core.cuda.installation import MissingTool, find_program
from tiletools.core.cuda.present import present_gpu


def versions() -> dict[str, str]:
    """TileLang's version first. None of them tells who or where the user is."""
    gpu = present_gpu()
    return {
        "TileLang": installed_version("tilelang"),
        "TileLang was installed": install_method("tilelang"),
        "apache-tvm-ffi": installed_version("apache-tvm-ffi"),
        "torch": installed_version("torch"),
        "CUDA": _nvcc(),
        "Python": f"{platform.python_version()} ({platform.system()} {platform.machine()})",
        "GPU": f"{gpu.name} (compute capability {gpu.capability[0]}.{gpu.capability[1]})" if gpu else "none",
        "tiletools": installed_version("tiletools"),
    }


def install_method(package: str) -> str:
    """How a package got here, by what its installer has recorded. It names no path and no address."""
    try:
        installed = metadata.distribution(package)
    except metadata.PackageNotFoundError:
        return "by no installer: it is a source checkout on the path"
    installer = (installed.read_text("INSTALLER") or "").strip() or "an unknown installer"
    try:
        origin = json.loads(installed.read_text("direct_url.json") or "{}")
    except ValueError:
        return f"with {installer}"
    if "vcs_info" in origin:
        return f"with {installer}, from source at commit {origin['vcs_info'].get('commit_id', 'unknown')[:12]}"
    if "dir_info" in origin:
        return f"with {installer}, from source" + ", editable" * bool(origin["dir_info"].get("editable"))
    if "archive_info" in origin:
        return f"with {installer}, from {'a wheel file' if origin.get('url', '').endswith('.whl') else 'source'}"
    return f"with {installer}, from a package index"


def _nvcc() -> str:
    try:
        said = subprocess.run([find_program("nvcc"), "--version"], capture_output=True, text=True).stdout
    except (MissingTool, OSError):
        return "no nvcc"
    found = re.search(r"\bV(\d[\d.]+)", said)
    return f"{found[1]} (nvcc)" if found else "unknown"
