"""The features of the language that only some archs have, and where a kernel uses one."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tiletools.core.compatibility.nodes import Expr, PrimFunc
from tiletools.core.ir.expressions import as_region, operator_name, subexpressions
from tiletools.core.ir.statements import position_of, walk
from tiletools.core.model.arch import Arch, known_arch
from tiletools.core.model.failure import Failure
from tiletools.core.model.kernel import Kernel
from tiletools.core.model.need import CANDIDATES, Need
from tiletools.core.model.position import Position


def _from(number: int) -> Callable[[Arch], bool]:
    return lambda arch: arch.number >= number


def _only(*numbers: int, suffixes: str = "af") -> Callable[[Arch], bool]:
    return lambda arch: arch.number in numbers and arch.suffix in tuple(suffixes)


def _sets_registers(arch: Arch) -> bool:
    return arch.number >= 90 and bool(arch.suffix)


_WGMMA = _only(90)
_TCGEN05 = _only(100, 103, 110)
_SM120 = _only(120, 121)

_OWN_SOURCE = ("pragma_import_c", "code_block_source")  # the annotations that hold a kernel's C++
_REFUSED = re.compile(
    r"ptxas .*?(Feature|Instruction|Modifier) '(?P<name>[\w.:]+)[^']*' "
    r"(requires \.target sm_(?P<oldest>\d+) or higher|not supported on \.target)"
)
_CHIPS_OWN = {"wgmma": _WGMMA, "tcgen05": _TCGEN05, "setmaxnreg": _sets_registers}  # ptxas names no arch for these


@dataclass(frozen=True)
class _Feature:
    pattern: str  # of what `_uses` yields
    name: str  # `\g<0>` stands for what matched
    has: Callable[[Arch], bool]


# Of several that a kernel lacks, the one that needs the newest arch is named, and of those the first here.
_FEATURES = (
    _Feature(r"tcgen05_gemm\w*", r"T.\g<0>", _TCGEN05),
    _Feature(r"wgmma_gemm\w*", r"T.\g<0>", _WGMMA),
    _Feature(r"gemm\w* into shared\.tmem", "a GEMM into tensor memory", _TCGEN05),
    _Feature(r"gemm_blockscaled into local\.fragment|ptx_mma_block_scale", "a block-scaled GEMM", _SM120),
    _Feature(r"gemm(_sp)? of float8\w*", "an fp8 GEMM", lambda arch: not 80 <= arch.number < 89),  # Turing uses FMA
    _Feature(r"ptx_mma(_sp)? of (e4m3|e5m2)", "an fp8 mma", _from(89)),
    _Feature(r"tma_copy", r"T.\g<0>", _from(90)),
    _Feature(r"copy with is_gather4", "T.tma_gather4", _from(100)),
    _Feature(r"copy with is_scatter4", "T.tma_scatter4", _TCGEN05),
    _Feature(r"copy with (dst_block|cluster_mask)", "T.copy_cluster", _from(90)),
    _Feature(r"copy with prefer_instruction=tma", "T.copy by TMA", _from(90)),
    _Feature(r"atomicadd with use_tma", "T.atomic_add by TMA", _from(90)),
    _Feature(r"(ptx_)?tcgen05_\w+|clc_\w+", r"T.\g<0>", _TCGEN05),
    _Feature(r"shared\.tmem", "T.alloc_tmem", _TCGEN05),
    _Feature(r"ptx_wgmma_\w+|wait_wgmma|warpgroup_(arrive|commit_batch|wait)", r"T.\g<0>", _WGMMA),
    _Feature(r"cast with round=rs", "stochastic rounding", _only(100, 103, suffixes="a")),
    _Feature(r"cluster_dims", "a cluster", _from(90)),
    _Feature(r"tma_(load|store)\w*|cluster_(arrive\w*|wait|sync)|block_rank_in_cluster", r"T.\g<0>", _from(90)),
    _Feature(r"pdl_(sync|trigger)|fence_proxy_async", r"T.\g<0>", _from(90)),
    _Feature(r"tl_shuffle_elect", "T.shuffle_elect", _from(90)),
    _Feature(r"set_max_nreg", r"T.\g<0>", _sets_registers),
    _Feature(r"shared\.(cluster_)?barrier", r"T.alloc_\g<1>barrier", _from(90)),
    _Feature(r"clamp_symmetric", r"T.\g<0>", _from(86)),
)


def missing_feature(kernel: Kernel) -> Need | None:
    """What the kernel uses that its arch lacks, provided that some other arch has all that it uses."""
    arch = known_arch(kernel.arch) if kernel.is_cuda else None
    if arch is None:
        return None
    uses: dict[str, Position | None] = {}
    for use, position in _uses(kernel.func):
        uses.setdefault(use, position)
    used = [(each, found) for each in _FEATURES for use in uses if (found := re.fullmatch(each.pattern, use))]
    lacking = [(each, found) for each, found in used if not each.has(arch)]
    archs = tuple(other for other in CANDIDATES if all(each.has(other) for each, _ in used))
    if not (lacking and archs):
        return None
    feature, found = max(lacking, key=lambda item: next(filter(item[0].has, CANDIDATES)).number)
    return Need(found.expand(feature.name), uses[found[0]], archs)


def missing_instruction(kernel: Kernel, failure: Failure) -> Need | None:
    """The need behind ptxas' refusal of an instruction in the kernel's own C++. One that TileLang chose is a bug."""
    refused = _REFUSED.search(failure.message)
    if not refused:
        return None
    annotations = (getattr(each.node, "annotations", None) or {} for each in walk(kernel.func))
    own = "".join(str(each[key]) for each in annotations for key in _OWN_SOURCE if key in each)
    name, oldest = refused["name"], refused["oldest"]
    has = _CHIPS_OWN.get(name.partition(".")[0]) or (_from(int(oldest)) if oldest else None)
    if not (has and all(part in own for part in name.split("."))):
        return None
    archs = tuple(filter(has, CANDIDATES))
    return Need(f"the PTX instruction {name}", failure.position, archs) if archs else None


def _uses(func: PrimFunc) -> Iterator[tuple[str, Position | None]]:
    """In program order: the scopes, annotations and calls of a `PrimFunc` from the frontend, in a few words each."""
    for statement in walk(func):
        node = statement.node
        yield from ((buffer.scope(), position_of(buffer)) for buffer in getattr(node, "alloc_buffers", ()))
        yield from ((str(key), statement.position) for key in getattr(node, "annotations", None) or ())
        for expression in subexpressions(node):
            yield from ((use, statement.position) for use in _uses_of(expression))


def _uses_of(expression: Expr) -> Iterator[str]:
    name = "cast" if type(expression).__name__ == "Cast" else operator_name(expression)
    if not name:
        return
    yield name
    for key, annotation in (getattr(expression, "annotations", None) or {}).items():
        value = getattr(annotation, "value", annotation)
        if isinstance(value, str):
            yield f"{name} with {key}={value}"
        elif key == "dst_block" or not isinstance(value, int) or value:
            yield f"{name} with {key}"
    if name.startswith("gemm"):
        regions = (each for each in map(as_region, expression.args) if operator_name(each) == "region")
        first, *others = (region.args[0].buffer for region in regions)
        yield f"{name} of {first.dtype}"
        yield f"{name} into {others[2 if name == 'gemm_sp' else 1].scope()}"
    elif name.startswith("ptx_mma"):
        yield from (f"{name} of {each.value}" for each in expression.args if type(each).__name__ == "StringImm")
