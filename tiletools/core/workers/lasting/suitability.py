"""All that a fork server takes from the process that starts it, or from the disk, and cannot change later."""

from __future__ import annotations

import contextlib
import hashlib
import os
import resource
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from tiletools.core.compatibility.patches import patched
from tiletools.core.cuda.software import software_digest

# Read by the interpreter or by C libraries, where `Footing.reading` cannot see it
_AT_START = (
    *("PYTHON", "LD_", "GLIBC_", "MALLOC_", "LANG", "LC_", "TZ", "PATH", "HOME", "TMPDIR", "XDG_CACHE_HOME"),
    *("CUDA", "NVIDIA_", "NVRTC", "TORCH", "PYTORCH", "ATEN_", "C10_", "TVM_", "TL_", "TILELANG_"),
    *("OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "NPY_", "ONEDNN_", "DNNL_"),
)
_REPLACED = "TILELANG_CACHE_DIR"  # the server and each worker set their own
_LIMITS = ("AS", "CPU", "DATA", "FSIZE", "NOFILE", "NPROC", "STACK", "MEMLOCK")


def kind_of_command(program: object, environment: Mapping[str, str]) -> str:
    """Commands for which this is the same can share a server."""
    status = Path("/proc/self/status").read_text().splitlines()
    facts = [
        (sys.prefix, os.path.realpath(sys.executable), tuple(sys.flags), sys.warnoptions, __file__, os.uname()),
        sorted(each for each in environment.items() if each[0].startswith(_AT_START) and each[0] != _REPLACED),
        [os.path.abspath(each) for each in environment.get("PYTHONPATH", "").split(os.pathsep) if each],
        [each for each in status if each.startswith(("Umask", "Gid", "Groups", "Cap", "NoNewPrivs", "Seccomp"))],
        (os.sched_getaffinity(0), os.getpriority(os.PRIO_PROCESS, 0), os.stat("/")[1:3]),
        [resource.getrlimit(getattr(resource, f"RLIMIT_{each}")) for each in _LIMITS],
        [os.readlink(each) for each in sorted(Path("/proc/self/ns").glob("*"))],
        [each.read_text() for each in Path("/proc/self").glob("cgroup")],
    ]
    return hashlib.sha256(repr((facts, program)).encode()).hexdigest()[:16]


class Footing:
    """What a server has read. It is stale once any of that has changed."""

    def __init__(self) -> None:
        self._since, self._software = time.time_ns(), software_digest()
        self._environment = dict(os.environ)
        self._variables: set[str] = set()
        self._files: set[str] = set()

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Note the variables that the block looks up by name, and the code that it loads."""

        copying = set()  # the instructions that take them all, as for starting a program

        def keys(environment: Mapping[str, str]) -> object:
            copying.add((sys._getframe(1).f_code, sys._getframe(1).f_lasti))
            return usual_keys(environment)

        def look_up(environment: Mapping[str, str], name: str) -> str:
            caller = sys._getframe(1)
            if caller.f_code.co_name != "__iter__" and (caller.f_code, caller.f_lasti) not in copying:
                self._variables.add(os.fsdecode(name))
            return str(usual(environment, name))

        with (
            patched(type(os.environ), "__getitem__", look_up) as usual,
            patched(type(os.environ), "keys", keys) as usual_keys,
        ):
            yield
        self._files |= {*_module_files(), *_mapped_libraries()}

    def holds_for(self, environment: Mapping[str, str]) -> bool:
        """Whether a new server, started with these variables, would be the same."""
        if any(environment.get(name) != self._environment.get(name) for name in self._variables - {_REPLACED}):
            return False
        software_digest.cache_clear()
        with contextlib.suppress(OSError):
            is_unchanged = all(os.stat(each).st_ctime_ns < self._since for each in self._files)
            return is_unchanged and software_digest() == self._software
        return False


def _module_files() -> Iterable[str]:
    names = (getattr(each, "__dict__", {}).get("__file__") for each in list(sys.modules.values()))
    return (each for each in names if isinstance(each, str) and os.path.isabs(each) and os.path.isfile(each))


def _mapped_libraries() -> Iterable[str]:
    names = {line.split(None, 5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    return (each for each in names if ".so" in each and os.path.isfile(each))
