"""A comparison that has failed: the kernel that wrote the wrong elements, the line that stored them, their pattern."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from tiletools.core.devices.simulated.attribution import attributed
from tiletools.core.devices.simulated.provenance import GARBAGE, KernelOutput, outputs_behind
from tiletools.core.devices.torch_cuda.storage import marks
from tiletools.core.model.finding import ErrorMap, Fault, Finding
from tiletools.core.model.position import Position
from tiletools.core.simulator.number_types import Array
from tiletools.core.simulator.wrong_elements import error_map, pattern

_ROUNDINGS = {2: 2, 4: 32, 8: 32}  # by the size of a float: how many of its epsilons a sum in another order may be off
_TF32_ROUNDING = 2**-8
_TIES = 0.005  # the share of elements that may lie so near the middle of two steps
_BY_HAND = 0.01  # the error that counts as wrong where the script's own measure is not known


class Tolerance(NamedTuple):
    """As `torch.isclose` takes it."""

    relative: float
    absolute: float


@dataclass
class Mismatch:
    """`is_explained` if each wrong element is one that a suspicion is about."""

    output: KernelOutput
    finding: Finding
    picture: ErrorMap | None = None
    is_rounding: bool = False
    is_explained: bool = False
    has_spoilt: bool = True  # some are
    shape: tuple[int, ...] = ()
    reference: object = None  # stands for the tensor that it was compared with

    @classmethod
    def of_a_check(cls, output: KernelOutput, check: Position, said: str) -> Mismatch:
        """For a check whose reference is not known."""
        message = f"{output.name} fails the script's check at {check}{f': {said}' if said else ''}"
        finding = _finding(output, message, output.last_store, check)
        return cls(output, finding, is_explained=bool(output.suspicions))


def mismatch_of(
    actual: torch.Tensor, expected: torch.Tensor, tolerance: Tolerance | None, check: Position | None
) -> Mismatch | None:
    """None if the values agree, or the shapes do not. PyTorch must be `Unobserved`."""
    if actual.shape != expected.shape or not actual.numel():
        return None
    output, got, wanted = marks(actual).get("output") or outputs_behind([actual])[-1], _wide(actual), _wide(expected)
    with np.errstate(all="ignore"):
        finite = np.where(np.isfinite(wanted), np.abs(wanted), 0)
        error, scale = np.abs(got - wanted), np.maximum(finite, np.sqrt(np.square(finite, dtype=np.float64).mean()))
        differ = (got != wanted) & ~(np.isnan(got) & np.isnan(wanted))
        has_tf32 = any(marks(each).get("tf32") for each in (actual, expected))
        rounding = max(_rounding(output, actual, expected), _TF32_ROUNDING * has_tf32)
        beyond_rounding = differ & ~(error <= rounding * scale)
        if tolerance:
            allowed = tolerance.absolute + tolerance.relative * finite
            wrong = differ & ~(error <= allowed)
        else:
            allowed = rounding * scale
            clear = differ & ~(error <= _BY_HAND * scale) if actual.is_floating_point() else differ
            wrong = next((each for each in (clear, beyond_rounding) if each.any()), differ)
        if not wrong.any():
            return None
        is_itself = tuple(actual.shape) == output.shape
        line = _storing_line(output, wrong if is_itself else None)
        tile = output.tiles.get(line, ()) if is_itself else ()
        tile = tile if len(tile) == wrong.ndim else ()
        phrases = pattern(wrong, got, wanted, tile)
    worst = np.unravel_index(np.argmax(np.where(wrong, np.nan_to_num(error, nan=np.inf), -1)), wrong.shape)
    name = output.name if is_itself else f"what the script computes from {output.name}"
    headline = f"{int(wrong.sum()):,} of the {wrong.size:,} elements of {name} are wrong"
    lines = [
        f"{headline}: {'; '.join(phrases)}" if phrases else headline,
        f"the worst is [{', '.join(map(str, worst))}]: {got[worst]:.6g}, where {check} expects {wanted[worst]:.6g}",
    ]
    finding = _finding(output, "\n".join(lines), line, check)
    is_rounding = not (wrong & beyond_rounding).any() or _are_ties(output, got[wrong], wanted[wrong], wrong.size)
    if not (is_rounding or output.suspicions) and _is_right_as_written(output, actual, wanted, allowed):
        said = "the kernel's Python text, run as it is written, passes the check: TileLang's frontend has misread it"
        finding = replace(finding, message=f"{finding.message}\n{said}", blame="compiler", pass_name="frontend")
        if misread := output.misread_line():
            said = "the frontend makes this assignment once, whether or how often its block runs; use T.alloc_var"
            finding = replace(finding, message=f"{finding.message}\n{said}", position=misread)
    is_float = output.dtype.is_floating_point
    garbage = int.from_bytes([GARBAGE] * output.dtype.itemsize, "big")
    spoilt = ~np.isfinite(got) if is_float else got == garbage if is_itself and output.dtype != torch.bool else wrong
    return Mismatch(
        output,
        finding,
        error_map(f"{output.kernel.name}: {headline}", wrong, tile),
        is_rounding=is_rounding,
        is_explained=any(each.suspicions for each in outputs_behind([actual])) and not (wrong & ~spoilt).any(),
        has_spoilt=bool((wrong & spoilt).any()),
        shape=tuple(actual.shape),
    )


def _are_ties(output: KernelOutput, got: Array, wanted: Array, size: int) -> bool:
    """Whether a few quantised values have gone to the neighbouring step, as the last bit of a float can make them."""
    if output.dtype.is_floating_point:
        is_coarse = output.dtype.itemsize == 1 and "x2" not in str(output.dtype)
        limits = torch.finfo(output.dtype) if is_coarse else None
        step = limits and limits.eps * np.maximum(np.maximum(np.abs(got), np.abs(wanted)), limits.tiny)
    else:
        step = 1 if output.is_quantised else None
    return step is not None and len(got) <= _TIES * size and bool((np.abs(got - wanted) <= step).all())


def _is_right_as_written(output: KernelOutput, actual: torch.Tensor, wanted: Array, allowed: Array) -> bool:
    is_itself, is_a_part = tuple(actual.shape) == output.shape, marks(actual).get("output") is output
    if not (is_itself or is_a_part) or (written := output.as_written()) is None:
        return False
    if not is_itself:
        if written.nbytes != actual.untyped_storage().nbytes() or written.dtype != actual.dtype:
            return False
        written = written.contiguous().as_strided(actual.shape, actual.stride(), actual.storage_offset())
    with np.errstate(all="ignore"):
        return bool(((np.abs(_wide(written) - wanted) <= allowed) | (_wide(written) == wanted)).all())


def _wide(tensor: torch.Tensor) -> Array:
    is_small = tensor.element_size() < 4 or tensor.dtype == torch.float32
    return np.atleast_1d(tensor.detach().to(torch.float32 if is_small else torch.float64).numpy())


def _rounding(output: KernelOutput, *tensors: torch.Tensor) -> float:
    floats = (each for each in (output.dtype, *(each.dtype for each in tensors)) if each.is_floating_point)
    return max((torch.finfo(each).eps * _ROUNDINGS[each.itemsize] for each in floats if each.itemsize > 1), default=0)


def _storing_line(output: KernelOutput, wrong: Array | None) -> Position | None:
    if output.lines is None or wrong is None:
        return output.last_store
    indices, positions = output.lines
    commonest = positions[int(np.bincount(indices.reshape(wrong.shape)[wrong]).argmax())]
    return commonest or output.last_store


def _finding(output: KernelOutput, message: str, line: Position | None, check: Position | None) -> Finding:
    kernel, message = output.kernel, f"{message}\n{output.caveat}".rstrip()
    return attributed(Finding(Fault.MISMATCH, message, line or kernel.position, check), kernel)
