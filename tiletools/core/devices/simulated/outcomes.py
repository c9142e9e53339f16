"""Carries what a launch has done to a tensor over into its marks, and spoils the elements that cannot be trusted.

They become NaN, so the script's own checks show whether they matter.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from tiletools.core.devices.simulated.attribution import attributed
from tiletools.core.devices.simulated.provenance import (
    GARBAGE,
    KernelOutput,
    Standing,
    Suspicion,
    seen_through,
    storage_bytes,
)
from tiletools.core.devices.torch_cuda.storage import marks
from tiletools.core.ir.statements import launch_position
from tiletools.core.model.finding import Fault, Finding
from tiletools.core.model.kernel import Kernel
from tiletools.core.simulator.number_types import Array, NumberType
from tiletools.core.simulator.source_level.execution import Aftermath, GlobalMemory
from tiletools.core.simulator.source_level.taints import GRAVE, UNWRITTEN
from tiletools.core.simulator.wrong_elements import places

_NAN = 0xFF  # in each byte of a float


def as_global_memory(tensor: torch.Tensor, kind: NumberType, name: str) -> GlobalMemory:
    """A tensor's storage, for a launch."""
    own = marks(tensor)
    unwritten = False if own.get("unreal") else own.get("unwritten", False)
    if not isinstance(unwritten, bool):
        unwritten = np.repeat(unwritten, 2) if kind.bits < 8 else unwritten[:: kind.bits // 8]
    earlier = own["output"].suspicions if "output" in own and not own.get("unreal") else []
    inherited = earlier[0].finding if earlier else None
    return GlobalMemory(storage_bytes(tensor), kind, name, unwritten, own.get("allocated_at"), inherited)


def absorb(
    kernel: Kernel, tensor: torch.Tensor, memory: GlobalMemory, after: Aftermath, cause: Callable[[int], Finding]
) -> KernelOutput:
    """The output that a launch has left in a tensor. The codes of its taints have a `cause`."""
    own = marks(tensor)
    output = KernelOutput(kernel, memory.name, tuple(tensor.shape), tensor.dtype, after.tiles)
    if after.lines:
        output.lines = seen_through(tensor, after.lines[0])[..., 0], after.lines[1]
    had_gaps = "output" not in own or all(each.is_about_gaps for each in own["output"].suspicions)
    for key in ("unwritten", "blank", "derived", "compared", "digest"):
        own.pop(key, None)
    own["output"] = output
    if after.taints is None or not after.taints.any():
        return output
    visible = seen_through(tensor, after.taints)
    visible = visible[..., 0] if visible.shape[-1] == 1 else visible.max(-1)
    codes = [
        *np.flatnonzero(np.bincount(visible[visible > UNWRITTEN]))[::-1],
        *[1] * bool((visible == UNWRITTEN).any()),
    ]
    for code in codes:
        if code == UNWRITTEN and after.is_whole and (had_gaps or not memory.inherited):
            standing = Standing.OPEN if own.get("is_returned") and after.is_an_output else Standing.DORMANT
            output.suspicions.append(Suspicion(_gaps(output, memory, visible == code), standing, is_about_gaps=True))
        elif code > UNWRITTEN or (code and memory.inherited and after.is_whole):
            finding = cause(code) if code > UNWRITTEN else memory.inherited
            assert finding
            output.suspicions.append(Suspicion(_reaching(output, finding, visible == code)))
    if after.is_whole:
        spoilt = (after.taints == UNWRITTEN) | (after.taints >= GRAVE)
        spoilt = spoilt.reshape(-1, 2).any(1) if after.kind.bits < 8 else np.repeat(spoilt, after.kind.bits // 8)
        storage_bytes(tensor)[spoilt] = (
            _NAN if tensor.is_floating_point() else 1 if tensor.dtype == torch.bool else GARBAGE
        )
        own["unwritten"] = spoilt
    return output


def _share(output: KernelOutput, elements: Array) -> str:
    return f"{int(elements.sum()):,} of the {elements.size:,} elements of {output.name}"


def _places(output: KernelOutput, elements: Array) -> str:
    tile = output.tiles.get(output.last_store, ())
    first = ", ".join(map(str, np.unravel_index(elements.argmax(), elements.shape)))
    return "; ".join(places(elements, tile if len(tile) == elements.ndim else ())) or f"the first is [{first}]"


def _gaps(output: KernelOutput, memory: GlobalMemory, elements: Array) -> Finding:
    kernel, stores = output.kernel, output.last_store
    message = f"{_share(output, elements)} are never written: {_places(output, elements)}"
    message = f"{output.name} is never written" if elements.all() else message
    position = stores or launch_position(kernel.func)
    return attributed(Finding(Fault.UNINITIALISED, message, position, memory.position), kernel)


def _reaching(output: KernelOutput, finding: Finding, elements: Array) -> Finding:
    if finding.kernel:  # an earlier launch has found it
        return finding
    reach = f"all of {output.name}" if elements.all() else f"{_share(output, elements)}: {_places(output, elements)}"
    message = f"{finding.message}\nthat reaches {reach}"
    return attributed(replace(finding, message=message), output.kernel)
