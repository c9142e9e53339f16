"""What a script asks for (`Call`), what it gets (`Kernel`), and how it uses that (`Launch`)."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from types import FunctionType
from typing import Any

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.nodes import PrimFunc
from tiletools.core.compatibility.older.saved_layouts import load_ir
from tiletools.core.model.arch import Arch
from tiletools.core.model.position import Position

ALIGNMENT = 256  # in bytes, of all memory that CUDA allocates
WITH_CONTENTS = 64  # so many of a kernel's first launches are reported with the elements of their integer tensors


@dataclass(frozen=True)
class Call:
    """The script asking for a kernel. Arguments are kept as short texts."""

    function: str
    arguments: Mapping[str, str]
    position: Position | None
    config: Mapping[str, str] | None = None  # the autotuner's, which is among the arguments too

    def __str__(self) -> str:
        return f"{self.function}({', '.join(f'{name}={value}' for name, value in self.arguments.items())})"


@dataclass(frozen=True)
class Definition:
    """One run of a kernel's Python function in TileLang's frontend."""

    function: FunctionType
    scope: Mapping[str, Any]  # the local variables where it was defined; its annotations may use them
    call: Call
    eager: bool = False
    arguments: Mapping[str, Any] = field(default_factory=dict)  # an eager kernel's compile-time arguments
    constants: Mapping[str, Any] = field(default_factory=dict)  # its `T.const` values, once they are known


class Boxed:
    """A TVM object that can travel through a process that has not imported TileLang."""

    def __init__(self, value: object = None, saved: str | None = None) -> None:
        self._value, self._saved = value, saved

    def get(self) -> Any:
        """The object. This imports TileLang, so call it in a worker."""
        if self._value is None:
            self._value = load_ir(self._saved or "")
        return self._value

    @property
    def saved(self) -> str:
        """The object as TVM's JSON."""
        if self._saved is None:
            self._saved = "".join(ties.save_json(self._value))  # TVM's own string would import it where it lands
        return self._saved

    def __reduce__(self) -> tuple[object, ...]:
        return Boxed, (None, self.saved)


@dataclass(frozen=True, eq=False)
class Kernel:
    """A `PrimFunc` with all that is needed to compile it. It can be sent to another worker."""

    name: str
    ir: Boxed = field(repr=False)
    target: Mapping[str, Any]  # as `tvm.target.Target` takes it
    pass_configs: Mapping[str, Any] = field(default_factory=dict)  # compile flags are under "tl.device_compile_flags"
    outputs: tuple[int, ...] = ()  # the parameters that a launch allocates and returns
    backend: str = "auto"  # TileLang's execution backend
    index: int = 0  # among the distinct kernels of its run
    digest: int = 0  # of its IR, by which another run knows it again
    call: Call | None = None
    position: Position | None = None  # its `def`
    only_lowered: bool = False  # the script called `tilelang.lower`, which runs no nvcc and launches nothing
    group: tuple[Boxed, ...] = field(default=(), repr=False)  # the autotuner's programs that share its CUDA file
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)  # those of nvcc's that the script has set

    @property
    def func(self) -> PrimFunc:
        """The `PrimFunc`, as the frontend made it."""
        return self.ir.get()

    @property
    def arch(self) -> str:
        """The arch's name, which `find_arch` may not know (sm_70); for other hardware, the target's kind."""
        return str(self.target.get("arch", self.target["kind"]))

    @property
    def is_cuda(self) -> bool:
        """Whether its code is CUDA C++, and not for a CPU, another maker's GPU or CuTe's DSL."""
        return bool(self.target["kind"] == "cuda" and "cutedsl" not in self.target.get("keys", ()))

    @property
    def is_for_cpu(self) -> bool:
        """Whether it runs on the host."""
        return self.target["kind"] in ("c", "llvm")

    @property
    def other_target(self) -> str | None:
        """What it is compiled for, unless that is CUDA C++: "hip gfx942", "cutedsl sm_90a", "c", "llvm" or "metal"."""
        if self.is_cuda:
            return None
        kind = "cutedsl" if self.target["kind"] == "cuda" else self.target["kind"]
        return " ".join(filter(None, (kind, self.target.get("arch") or self.target.get("mcpu"))))

    @property
    def compiler(self) -> str:
        """The name of the compiler that TileLang gives its CUDA to, which only the default backend lets one choose."""
        chosen = str(self.pass_configs.get("tl.cuda_compiler", "nvcc"))
        return {"cython": "nvcc", "nvrtc": "nvrtc"}.get(self.backend, chosen)

    @property
    def is_guarded(self) -> bool:
        """Whether TileLang keeps its accesses inside the global tensors."""
        return not self.pass_configs.get("tl.disable_safe_memory_legalize")

    @property
    def is_tuned(self) -> bool:
        """Whether it is one config of an autotuner."""
        return self.call is not None and self.call.config is not None

    def for_arch(self, arch: Arch | str) -> Kernel:
        """The same `PrimFunc` for another arch. A script that asks about its GPU needs a new run instead."""
        return replace(self, target={"kind": "cuda", "arch": str(arch)})

    def with_configs(self, pass_configs: Mapping[str, Any]) -> Kernel:
        """The same kernel with these pass configs laid over its own."""
        return replace(self, pass_configs={**self.pass_configs, **pass_configs})


@dataclass(frozen=True)
class Argument:
    """One argument of a launch: a tensor, or a scalar if `shape` is None."""

    name: str
    dtype: str  # for a tensor, torch's name without "torch."
    shape: tuple[int, ...] | None = None
    strides: tuple[int, ...] | None = None
    value: Any = None  # a scalar's value; for a small integer tensor, its elements as a flat tuple
    device: str = "cuda"  # a tensor's, as torch names its type
    offset: int = 0  # of a tensor or an address, in bytes past a multiple of `ALIGNMENT`
    other: str | None = None  # the class of what is neither a tensor, a number nor None


@dataclass(frozen=True)
class Spread:
    """The values of a tensor, in a few numbers."""

    low: float
    high: float
    mean: float
    deviation: float
    skips_zero: bool = False  # it has none, as a divisor must not

    def is_like(self, other: Spread) -> bool:
        """Whether both may be of one tensor, but for the order of a sum."""
        pairs = [(getattr(self, each), getattr(other, each)) for each in ("low", "high", "mean", "deviation")]
        return all(math.isclose(a, b, rel_tol=1e-5, abs_tol=1e-6 * self.deviation) for a, b in pairs)


@dataclass(frozen=True, eq=False)
class Launch:
    """One call of a compiled kernel. Launches that differ only in their tensors' contents are equal."""

    kernel: str
    kernel_index: int
    arguments: tuple[Argument, ...]  # the inputs, in order
    symbols: Mapping[str, int]  # dynamic sizes, strides and integer scalars, by their names in the IR
    position: Position | None
    keywords: tuple[tuple[str, bool], ...] = ()  # such as `stream`, each with whether it is True
    unreal_sizes: bool = False  # its sizes or scalars may come from a dry run's unreal values

    @property
    def _key(self) -> tuple[object, ...]:
        # By `repr`, NaN equals itself and 1 differs from 1.0.
        given = tuple(
            (each.dtype, each.shape, each.strides, each.device, each.offset)
            if each.shape is not None
            else (repr(each.value), each.other, each.offset)
            for each in self.arguments
        )
        return self.kernel, self.kernel_index, given, self.position, self.keywords, self.unreal_sizes

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Launch) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)
