"""What has been compiled, so that nothing is compiled twice.

The workers of one fork server share it. A lasting server keeps it in the user's cache, under a key that has all the
software in it, and the variables that the compilers read.
"""

from __future__ import annotations

import contextlib
import copy
import fcntl
import functools
import hashlib
import os
import pickle
import re
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from tiletools.core.compiler.lowering import running_nvcc
from tiletools.core.cuda import toolchain
from tiletools.core.cuda.nvcc_errors import NvccError
from tiletools.core.cuda.preamble import directives_in, own_code_in
from tiletools.core.cuda.software import software_digest
from tiletools.core.cuda.source_map import MappedText, map_ptx
from tiletools.core.cuda.toolchain import Binary
from tiletools.core.files import cache_folder
from tiletools.core.ir.statements import declared_names
from tiletools.core.model.kernel import Kernel
from tiletools.core.workers import fork_server
from tiletools.core.workers.lasting import daemon

T = TypeVar("T")

MOST_BYTES = 512 << 20
_FORMAT = 1
_COMPILER_CONFIGS = ("tl.device_compile_flags", "tl.enable_fast_math", "tl.ptxas_register_usage_level")
_VARIABLES = ("TL_", "TILELANG_", "TVM_", "NVCC_", "CUDA_HOME", "CUDAFE", "PTXAS", "CICC", "CC", "CXX", "PATH")
_IRRELEVANT = ("TILELANG_CACHE_DIR", "TILELANG_PRINT_ON_COMPILATION", "TVM_FFI_CACHE_DIR")
_READING_FLAG = re.compile(r"(?<![\w-])(-I|-i[a-z]|--\w*-?include|-optf|--options-file|@)")
_OWN_INCLUDE = re.compile(r'#\s*include\s*("|<[./]|\w)')
_folder: Path | None = None
_lasting: Path | None = None


def prepare_quick_builds() -> None:
    """For `Workers.prepare`: let workers reuse what others have compiled, and let quick builds use NVRTC."""
    global _folder
    if _folder is None:
        scratch = os.path.dirname(os.environ["TILELANG_CACHE_DIR"])
        _folder = Path(tempfile.mkdtemp(dir=scratch))
        toolchain.warm_up(Path(tempfile.mkdtemp(dir=scratch)))


def keep_builds() -> None:
    """In a lasting server: keep what is compiled from one command to the next."""
    global _lasting
    prepare_quick_builds()
    daemon.chores.append(toolchain.precompile_wanted)
    with contextlib.suppress(OSError):
        builds_folder().mkdir(0o700, parents=True, exist_ok=True)
        _lasting = builds_folder() if os.access(builds_folder(), os.W_OK) else None


def builds_folder() -> Path:
    """Where a lasting server keeps them. It can be removed at any time."""
    return cache_folder() / f"builds-{_FORMAT}"


def folders() -> list[str]:
    """Where the store is, if there is one. It may be another fork server's."""
    return [str(each) for each in (_folder, _lasting) if each and each.is_dir()]


def sharing() -> Callable[[], None]:
    """In a worker: the preparation with which a fork server that it starts uses the same store."""
    return functools.partial(_use, _folder, _lasting, fork_server.command_token)


def _use(folder: Path | None, lasting: Path | None, token: str) -> None:
    global _folder, _lasting
    _folder, _lasting, fork_server.command_token = folder, lasting, token


def reads_other_files(text: str, pass_configs: Mapping[str, Any]) -> bool:
    """Whether compiling this CUDA may read a header of the user's, which no key has."""
    flags = [pass_configs.get("tl.device_compile_flags"), *map(os.environ.get, toolchain.FLAG_VARIABLES)]
    searches = any(map(os.environ.get, toolchain.SEARCH_VARIABLES))
    return searches or bool(_OWN_INCLUDE.search(text) or _READING_FLAG.search(str(flags)))


def stored(key: object, make: Callable[[], T], *, lasts: bool = False) -> T:
    """What `make` gave for a key with this `repr`, in any worker. While one makes it, the others wait.

    It is forgotten when the command ends, unless it `lasts`. Then the key and the software must decide it alone.
    """
    with contextlib.ExitStack() as stack:
        file = None
        with contextlib.suppress(OSError):  # the cache has been removed, or its disk is full
            if path := _entry(key, lasts):
                fcntl.flock(file := stack.enter_context(open(path, "a+b", buffering=0)), fcntl.LOCK_EX)
        if not (file and path):
            return make()
        file.seek(0)
        with contextlib.suppress(EOFError, pickle.UnpicklingError):  # it is new, or its maker failed or was killed
            value = pickle.loads(file.read())
            os.utime(file.fileno())
            return value
        value = make()
        with contextlib.suppress(OSError):
            file.truncate(0)
            file.write(pickle.dumps(value))
            _prune(path.parent)
    return value


def compiler_variables() -> list[tuple[str, str]]:
    """Those of the environment that TileLang or a compiler may read."""
    names = (name for name in os.environ if name.startswith(_VARIABLES) and name not in _IRRELEVANT)
    return sorted((name, os.environ[name]) for name in names)


def _entry(key: object, lasts: bool) -> Path | None:
    folder, scope = (_lasting, software_digest()) if lasts and _lasting else (_folder, fork_server.command_token)
    return folder and folder / hashlib.sha256(repr((key, scope, compiler_variables())).encode()).hexdigest()


def _is_stored(key: object, *, lasts: bool = True) -> bool:
    return bool((path := _entry(key, lasts)) and path.is_file() and path.stat().st_size)


def _prune(folder: Path) -> None:
    """Drop the entries that were used longest ago, until the rest fits."""
    total = 0
    for entry in sorted(os.scandir(folder), key=lambda each: -each.stat().st_mtime):
        if (total := total + max(entry.stat().st_size, MOST_BYTES >> 12)) > MOST_BYTES:
            os.unlink(entry)


def _once_if_refused(key: object, build: Callable[[], Binary]) -> Binary:
    """A compiler's error is kept until the command ends."""
    if _is_stored(key, lasts=False):
        refusal: NvccError | None = stored(key, lambda: None)
        if refusal:
            raise refusal
    try:
        return build()
    except NvccError as error:
        stored(key, functools.partial(copy.copy, error))
        raise


def _has_a_macros_name(kernel: Kernel, cuda: MappedText) -> bool:
    """nvcc reads the C library's headers, and NVRTC does not. If they cannot be read, nvcc will say why."""
    lines = directives_in(cuda.text)
    with contextlib.suppress(NvccError):
        macros = stored(("macros", lines), lambda: toolchain.macros_in(lines, kernel.arch, {}), lasts=True)
        return not macros.isdisjoint(declared_names(kernel.func))
    return True


def build_stored(kernel: Kernel, cuda: MappedText, *, quick: bool = False, with_host: bool = False) -> Binary:
    """Compile a kernel's CUDA with the compiler that it asks for, once for each text. Raises `Failed`.

    With `quick`, NVRTC stands in for nvcc, unless that has built the text already, has yet to see the script's own C,
    or has a macro with one of the kernel's names. Its code differs from nvcc's, so its figures are not to be shown.
    `with_host` says that the text has host code too.
    """
    with running_nvcc(kernel):
        return _built(kernel, cuda, quick, with_host)


def _built(kernel: Kernel, cuda: MappedText, quick: bool, with_host: bool) -> Binary:
    configs = kernel.pass_configs
    settings = (kernel.arch, kernel.compiler, with_host, [configs.get(name) for name in _COMPILER_CONFIGS])
    compile_cuda: Callable[..., Binary] = toolchain.compile_cuda
    if with_host:
        compile_cuda = functools.partial(toolchain.compile_cuda, emit="object")
    elif kernel.compiler == "nvrtc":
        compile_cuda = toolchain.compile_with_nvrtc
    is_plain = compile_cuda is toolchain.compile_cuda
    own = (lines, settings) if is_plain and (lines := own_code_in(cuda.text)) else None
    quick = quick and is_plain and not _is_stored((cuda.text, settings, False)) and (not own or _is_stored(own))
    if quick := quick and not _has_a_macros_name(kernel, cuda):
        compile_cuda = toolchain.compile_quickly

    def build() -> Binary:
        return compile_cuda(cuda, kernel.arch, configs)

    if reads_other_files(cuda.text, configs):
        return build()
    binary = _once_if_refused((cuda, settings), lambda: stored((cuda.text, settings, quick), build, lasts=True))
    if own and not quick:
        stored(own, bool, lasts=True)
    return replace(binary, ptx=map_ptx(binary.ptx.text, cuda))
