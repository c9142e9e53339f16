"""From CUDA to PTX, cubin and SASS, with the flags that TileLang uses. Nothing here imports TileLang."""

from __future__ import annotations

import itertools
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from tiletools.core.compatibility.release import package_folder
from tiletools.core.cuda.installation import MissingTool, cuda_home, find_program
from tiletools.core.cuda.nvcc_errors import Step, read_error, without_folder
from tiletools.core.cuda.nvrtc import Nvrtc
from tiletools.core.cuda.source_map import CUDA_FILE, MappedText, map_ptx, map_sass
from tiletools.core.errors import ToolError

Emit = Literal["ptx", "cubin", "object"]

FLAG_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
SEARCH_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH")
_HOST_COMPILER_FLAG = re.compile(r"(?<!\S)(-ccbin|--compiler-bindir)[=\s]+\S+")  # conda sets it
_GOALS = {"cubin": "--cubin", "object": "--compile"}
_PTXAS_OPTIONS = ("-Xptxas", "--ptxas-options")
_checker: Nvrtc | None = None


@dataclass(frozen=True)
class Usage:
    """What ptxas says one device function needs."""

    name: str
    registers: int  # for each thread
    spill_store_bytes: int
    spill_load_bytes: int
    stack_bytes: int
    static_shared_bytes: int


@dataclass(frozen=True)
class Binary:
    """Compiled CUDA. `cubin` and `usage` are empty unless ptxas ran."""

    ptx: MappedText
    cubin: bytes
    usage: tuple[Usage, ...]
    output: str  # warnings and remarks


def compile_cuda(source: MappedText, arch: str, pass_configs: Mapping[str, Any], emit: Emit = "cubin") -> Binary:
    """Run nvcc. Raises `NvccError` if the source does not compile, and `MissingTool` without nvcc.

    With `object`, the source's host code is compiled too, and the result is still that of the device code.
    """
    with tempfile.TemporaryDirectory(prefix="tiletools-") as folder:
        ptx_file, cubin_file = (Path(folder, CUDA_FILE).with_suffix(suffix) for suffix in (".ptx", ".cubin"))
        flags = ["--ptx"] if emit == "ptx" else [_GOALS[emit], "--keep", "--ptxas-options=--verbose"]
        done = _run_nvcc(source, arch, pass_configs, flags, folder)
        output = without_folder(done.stdout, folder)
        if emit == "object":  # nvcc puts the arch into the names of what it keeps
            cubin_file = next(Path(folder).glob("*.cubin"), cubin_file)
        text = ptx_file.read_text("utf-8", "replace") if ptx_file.exists() else ""
        ptx = map_ptx(without_folder(text, folder), source)
        if done.returncode:
            raise read_error(output, source, ptx)
        if not (ptx_file if emit == "ptx" else cubin_file).exists():
            raise ToolError(f"nvcc wrote no {emit}: check the kernel's compile flags\n{output}".rstrip())
        return Binary(ptx, b"" if emit == "ptx" else cubin_file.read_bytes(), _read_usage(output), output)


def macros_in(header: str, arch: str, pass_configs: Mapping[str, Any]) -> frozenset[str]:
    """The names of the macros without parameters that nvcc has after these lines."""
    with tempfile.TemporaryDirectory(prefix="tiletools-") as folder:
        flags = ["--preprocess", "--compiler-options=-dM", "--output-file", f"{folder}/macros"]
        done = _run_nvcc(MappedText(header), arch, pass_configs, flags, folder)
        if done.returncode:
            raise read_error(without_folder(done.stdout, folder), MappedText(header))
        return frozenset(re.findall(r"#define (\w+)\s", Path(folder, "macros").read_text("utf-8", "replace")))


def warm_up(folder: Path) -> bool:
    """Make `check_cuda` quick in this process and in those forked from it, and say whether that was possible.

    It takes 0.1 s and starts no thread. Precompiled headers are kept in `folder`, which the caller removes.
    """
    global _checker
    _checker = _checker or Nvrtc.start(folder)
    return _checker is not None


def want_header(source: MappedText, arch: str, pass_configs: Mapping[str, Any]) -> None:
    """Ask `precompile_wanted` for the header that `compile_quickly` would need for a source like this."""
    if _checker:
        _checker.want(source.text, arch, _stand_in_flags(pass_configs))


def precompile_wanted() -> None:
    """In a process with time to spare."""
    if _checker:
        _checker.precompile_wanted()


def check_cuda(source: MappedText, arch: str, pass_configs: Mapping[str, Any], step: Step = "ptxas") -> None:
    """Raise the `NvccError` that `compile_cuda` would raise in or before `step`, at the least cost.

    After `warm_up`, the step `frontend` is left to NVRTC. That has nvcc's C++ front end and other system headers,
    so confirm with `compile_cuda` whatever is shown to the user.
    """
    log = _checker.errors(source.text, arch, _stand_in_flags(pass_configs)) if _checker and step == "frontend" else None
    if log is None:
        compile_cuda(source, arch, pass_configs, "ptx" if step == "frontend" else "cubin")
    elif log:
        raise read_error(log, source)


def compile_quickly(source: MappedText, arch: str, pass_configs: Mapping[str, Any]) -> Binary:
    """Like `compile_cuda`, but after `warm_up` with NVRTC, which shares nvcc's optimizer. Errors are nvcc's."""
    text = _checker and _checker.build(source.text, arch, _stand_in_flags(pass_configs))[1]
    if not text:
        return compile_cuda(source, arch, pass_configs)
    return assemble(source, map_ptx(text, source), arch, pass_configs)


def compile_with_nvrtc(source: MappedText, arch: str, pass_configs: Mapping[str, Any]) -> Binary:
    """Like `compile_cuda`, for a kernel that asks for NVRTC. Errors are NVRTC's, which has no host headers."""
    compiler = _checker or Nvrtc.load()
    if compiler is None:
        raise MissingTool("the kernel asks for NVRTC, which was not found. Get it with `pip install 'tiletools[cuda]'`")
    log, text = compiler.build(source.text, arch, _source_flags(pass_configs))
    if not text:
        raise read_error(log, source)
    return assemble(source, map_ptx(text, source), arch, pass_configs)


def assemble(source: MappedText, ptx: MappedText, arch: str, pass_configs: Mapping[str, Any]) -> Binary:
    """Run ptxas on the PTX of `source`. For a plain arch's PTX, `arch` may be a newer one. Raises `NvccError`."""
    flags = _source_flags(pass_configs)
    given = [after for flag, after in itertools.pairwise(flags) if flag in _PTXAS_OPTIONS]
    given += [flag.partition("=")[2] for flag in flags if flag.partition("=")[0] in _PTXAS_OPTIONS]
    options = [option for each in given for option in each.split(",") if option]
    options += [flag for flag in flags if flag.lstrip("-").startswith(("fmad=", "maxrregcount="))]
    with tempfile.TemporaryDirectory(prefix="tiletools-") as folder:
        Path(folder, "kernel.ptx").write_text(ptx.text, "utf-8")
        command = [str(find_program("ptxas")), f"-arch={arch}", "-lineinfo", "--verbose", *options, "kernel.ptx"]
        done = subprocess.run(
            [*command, "-o", "kernel.cubin"], cwd=folder, capture_output=True, encoding="utf-8", errors="replace"
        )
        if done.returncode:
            raise read_error(done.stderr, source, ptx)
        return Binary(ptx, Path(folder, "kernel.cubin").read_bytes(), _read_usage(done.stderr), done.stderr)


def disassemble(cubin: bytes, source: MappedText) -> MappedText:
    """The SASS of a cubin that `compile_cuda` made from `source`."""
    with tempfile.NamedTemporaryFile(prefix="tiletools-", suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [str(find_program("nvdisasm")), "--print-code", "--print-line-info-inline", file.name]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        raise ToolError(f"nvdisasm failed: {done.stderr.strip()}")
    return map_sass(done.stdout, source)


def host_compiler() -> str:
    """The C++ compiler, which nvcc and TileLang's host code need."""
    host = os.environ.get("CXX") or os.environ.get("CC") or next(filter(shutil.which, ("g++", "clang++", "c++")), None)
    if not host:
        raise MissingTool("nvcc needs a C++ compiler to preprocess CUDA: install g++, or name one in CXX")
    return host


def _source_flags(pass_configs: Mapping[str, Any]) -> list[str]:
    """The flags that TileLang gives to nvcc and to NVRTC alike."""
    configs = {str(getattr(key, "value", key)): value for key, value in pass_configs.items()}
    flags = ["-std=c++20", *(f"-I{folder}" for folder in include_folders())]
    extra = configs.get("tl.device_compile_flags") or ()
    for flag in [extra] if isinstance(extra, str) else extra:
        flags += shlex.split(str(flag))
    if configs.get("tl.enable_fast_math"):
        flags.append("--use_fast_math")
    if (level := configs.get("tl.ptxas_register_usage_level")) is not None:
        flags.append(f"--ptxas-options=--register-usage-level={int(level)}")
    return flags


def _stand_in_flags(pass_configs: Mapping[str, Any]) -> list[str]:
    """With those that nvcc takes from variables. If NVRTC does not know one, nvcc does the work."""
    before, after = (_HOST_COMPILER_FLAG.sub("", os.environ.get(each, "")).split() for each in FLAG_VARIABLES)
    return [*before, *_source_flags(pass_configs), *after]


def include_folders() -> list[Path]:
    """TileLang's templates, CUTLASS, and the toolkit's headers."""
    if (package := package_folder()) is None:
        raise ToolError("TileLang is not installed: `pip install tilelang`")
    root = package if (package / "3rdparty").is_dir() else package.parent  # the second is a source checkout
    folders = [
        Path(os.environ.get("TL_TEMPLATE_PATH") or root / "src"),
        Path(os.environ.get("TL_CUTLASS_PATH") or root / "3rdparty" / "cutlass" / "include"),
    ]
    home = cuda_home()
    return [folder.resolve() for folder in folders] + ([home / "include"] if home else [])


def _run_nvcc(
    source: MappedText, arch: str, pass_configs: Mapping[str, Any], flags: list[str], folder: str
) -> subprocess.CompletedProcess[str]:
    """Compile into `folder`. The working folder stays, since the kernel's own flags may hold relative paths."""
    nvcc = find_program("nvcc")
    file = Path(folder, CUDA_FILE)
    file.write_text(source.text, "utf-8")
    # For an object, `-arch=sm_90a` would add PTX for plain sm_90.
    code = f"-gencode=arch={arch.replace('sm_', 'compute_')},code={arch}" if "--compile" in flags else f"-arch={arch}"
    command = [str(nvcc), f"-ccbin={host_compiler()}", *flags, "-O3", "-lineinfo", code, *_source_flags(pass_configs)]
    command += ["--keep-dir", folder, "--output-directory", folder, str(file)]
    environment = {**os.environ, "TMPDIR": folder}
    return subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8", errors="replace", env=environment
    )


def _read_usage(output: str) -> tuple[Usage, ...]:
    """The figures of each entry function in the output of `ptxas --verbose`."""

    def figure(label: str, text: str) -> int:
        found = re.search(rf"(\d+) {label}", text)
        return int(found[1]) if found else 0

    labels = ("registers", "bytes spill stores", "bytes spill loads", "bytes stack frame", "bytes smem")
    _, *parts = re.split(r"Compiling entry function '(.+?)'", output)
    return tuple(
        Usage(name, *(figure(label, text) for label in labels))
        for name, text in zip(parts[::2], parts[1::2], strict=True)
    )
