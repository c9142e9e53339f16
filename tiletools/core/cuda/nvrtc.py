"""NVRTC with precompiled headers: the quickest way to learn whether CUDA has an error, and to get its PTX."""

from __future__ import annotations

import contextlib
import hashlib
import importlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from tiletools.core.cuda.installation import cuda_home, toolkit_major
from tiletools.core.cuda.source_map import CUDA_FILE

_COMPILATION_ERROR = 6  # NVRTC_ERROR_COMPILATION
_HEAP_BYTES = 1 << 30  # address space, of which only the part that a header needs is touched
_MAX_HEADERS = 10  # each takes 100 to 300 MB of disk
_PREAMBLE = re.compile(r"(?:[ \t]*(?:#.*)?\n)*")
# Those that every kernel includes, and those that take long. The rest would only make more kinds of header.
_WORTH_PRECOMPILING = re.compile(
    r"#include <tl_templates/\S*/(?:reduce|scan|ldsm|threadblock_swizzle|debug|wgmma\w*|gemm\w*|cuda_fp\d)\.h>\n"
)
_MAY_CHANGE_THEM = re.compile(r'#\s*(define (?!\w*alignas)|include\s*")')


def _opening(source: str) -> str:
    """Some of a source's includes, as a text to put before it. Many kernels have the same, and share its header."""
    preamble = found[0] if (found := _PREAMBLE.match(source)) else ""
    includes = "".join(filter(_WORTH_PRECOMPILING.match, preamble.splitlines(keepends=True)))
    is_safe = includes and not _MAY_CHANGE_THEM.search(preamble)
    return f"{includes}struct tiletools_opening;\n#line 1\n" if is_safe else ""


class Nvrtc:
    """NVRTC, loaded in this process. Processes forked from it share the precompiled headers in `folder`.

    A precompiled header is valid only with NVRTC's heap at the address that it had when the header was made.
    The first compilation maps that heap, and `fork` keeps it in place.
    """

    def __init__(self, bindings: ModuleType, folder: Path | None) -> None:
        self._nvrtc, self._folder = bindings, folder
        self._version = tuple(bindings.nvrtcVersion()[1:])
        # The cache is the driver's: NVRTC would start CUDA for it, and no process forked after that could use the GPU.
        self._always = ["--no-cache"] if self._version >= (12, 9) else []

    @classmethod
    def load(cls, folder: Path | None = None) -> Nvrtc | None:
        """Load NVRTC, if there is one. Without a `folder`, it precompiles no headers."""
        try:
            return cls(importlib.import_module("cuda.bindings.nvrtc"), folder)
        except (ImportError, RuntimeError):  # macOS has no bindings, and they raise that for a missing library
            return None

    @classmethod
    def start(cls, folder: Path) -> Nvrtc | None:
        """Load NVRTC and map its heap, if it has precompiled headers (12.8 or later) and can stand in for nvcc."""
        nvrtc = cls.load(folder)
        if nvrtc is None or nvrtc._version < (12, 8) or nvrtc._version[0] != toolkit_major():
            return None
        nvrtc._nvrtc.nvrtcSetPCHHeapSize(_HEAP_BYTES)
        first = folder / f"first-{os.getpid()}.pch"
        status, *_ = nvrtc._compile("struct x;", ["--fdevice-syntax-only", f"--create-pch={first}"])
        first.unlink(missing_ok=True)
        return None if status else nvrtc

    def errors(self, source: str, arch: str, flags: Sequence[str]) -> str | None:
        """The log if the source has errors, "" if it has none, and None if only nvcc can tell.

        A check of the syntax alone would be little quicker, and would need precompiled headers of its own.
        """
        status, log, _ = self._compile_with_header(source, arch, flags)
        if status == 0:
            return ""
        # Anything else is a flag that only nvcc knows, or a host header, which NVRTC does not have.
        return log if status == _COMPILATION_ERROR and "catastrophic error" not in log else None

    def build(self, source: str, arch: str, flags: Sequence[str]) -> tuple[str, str]:
        """The log, and the PTX of a source with line information; that is empty if NVRTC cannot compile it."""
        _, log, ptx = self._compile_with_header(source, arch, flags)
        return log, ptx

    def want(self, source: str, arch: str, flags: Sequence[str]) -> None:
        """Leave a note for `precompile_wanted`."""
        wish = json.dumps([_opening(source), arch, list(flags)])
        if self._folder:
            with contextlib.suppress(OSError):
                (self._folder / f"{hashlib.sha256(wish.encode()).hexdigest()[:16]}.wish").write_text(wish)

    def precompile_wanted(self) -> None:
        """Make the headers that were last asked for."""
        wishes = sorted(self._folder.glob("*.wish"), key=os.path.getmtime) if self._folder else []
        tempfile.tempdir = str(self._folder and self._folder.parent)
        for each in wishes:
            wish = json.loads(each.read_text())
            each.unlink()
            if each in wishes[-_MAX_HEADERS:]:
                self.build(*wish)

    def _compile_with_header(self, source: str, arch: str, flags: Sequence[str]) -> tuple[int, str, str]:
        home = cuda_home()
        flags = [
            *flags,
            *([f"-I{home / 'include' / 'cccl'}"] if home else []),
            f"--gpu-architecture={arch.replace('sm_', 'compute_')}",
            "--pre-include=tl_templates/cuda/nvrtc_std.h",
            "--device-as-default-execution-space",
            "--disable-warnings",
            "--generate-line-info",
        ]
        if self._folder is None or not (opening := _opening(source)):
            return self._compile(source, flags)
        flags.append("--pch-messages=false")
        source, key = opening + source, hashlib.sha256(repr((opening, flags)).encode()).hexdigest()[:16]
        # A worker that is killed leaves half a header in its own folder, which ends with it.
        header, partial = self._folder / f"{key}.pch", Path(tempfile.gettempdir(), f"{key}-{os.getpid()}.pch")
        with contextlib.suppress(FileNotFoundError), open(header, "rb") as held:  # another may take its place meanwhile
            os.utime(held.fileno())
            return self._compile(source, [*flags, f"--use-pch=/proc/self/fd/{held.fileno()}"])
        result = self._compile(source, [*flags, f"--create-pch={partial}"])
        with contextlib.suppress(FileNotFoundError):
            shutil.move(partial, header)
            for each in sorted(self._folder.glob("*.pch"), key=os.path.getmtime)[:-_MAX_HEADERS]:
                each.unlink()
        return result

    def _compile(self, source: str, flags: Sequence[str]) -> tuple[int, str, str]:
        """The status, the log and the PTX."""
        nvrtc, options = self._nvrtc, [*map(os.fsencode, (*self._always, *flags))]
        status, program = nvrtc.nvrtcCreateProgram(source.encode(), CUDA_FILE.encode(), 0, [], [])
        if status:
            return int(status), "", ""

        def text(part: str) -> str:
            buffer = bytearray(getattr(nvrtc, f"nvrtcGet{part}Size")(program)[1])
            getattr(nvrtc, f"nvrtcGet{part}")(program, buffer)
            return buffer.rstrip(b"\0").decode("utf-8", "replace")

        try:
            (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
            return int(status), text("ProgramLog"), "" if status else text("PTX")
        finally:
            nvrtc.nvrtcDestroyProgram(program)
