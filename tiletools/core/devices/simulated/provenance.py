"""What the simulated device knows of a tensor's storage. It keeps that in these marks:

`unwritten`: True, or a mask of the bytes that hold nothing, or nothing that can be trusted
`blank`: it is as `torch.empty`, `torch.zeros` or `torch.full` has made it
`allocated_at`: the line of the `torch.empty`
`output`: the `KernelOutput` of the last launch that wrote it
`derived`: the outputs that PyTorch has computed it from
`compared`: on the way it has met a tensor of its shape that comes from no kernel
`identity`: an object that is its alone
`made_up`: TileLang's profiler has filled it with random numbers
`digest`: of its contents, if that is known
"""

from __future__ import annotations

import enum
import hashlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from tiletools.core.devices.torch_cuda.storage import marks
from tiletools.core.model.finding import Finding
from tiletools.core.model.kernel import Kernel
from tiletools.core.model.position import Position
from tiletools.core.simulator.number_types import Array

GARBAGE = 0x5A  # in each byte of an integer that cannot be trusted


class Standing(enum.Enum):
    """Whether a suspicion counts."""

    DORMANT = enum.auto()  # not unless the script reads the unwritten elements, or a check fails
    OPEN = enum.auto()  # unless it turns out that nobody uses them
    UNCHECKED = enum.auto()  # a check of the tensor has left those elements out
    DISMISSED = enum.auto()  # a later launch has taken it over
    CONFIRMED = enum.auto()


@dataclass(eq=False)
class Suspicion:
    """A finding about some elements of an output, which may be padding."""

    finding: Finding
    standing: Standing = Standing.OPEN
    is_about_gaps: bool = False  # the launch has not stored those elements at all

    def dismiss(self) -> None:
        """Those elements do not matter, or have gone into a later launch, which takes the suspicion over."""
        self.standing = self.standing if self.standing is Standing.CONFIRMED else Standing.DISMISSED


@dataclass(eq=False)
class KernelOutput:
    """A tensor that a launch has written."""

    kernel: Kernel
    name: str  # the parameter's
    shape: tuple[int, ...]
    dtype: torch.dtype
    tiles: Mapping[Position | None, tuple[int, ...]]  # the lines that store in it, each with the shape of its tile
    lines: tuple[Array, Sequence[Position | None]] | None = None  # for each element, an index into these
    suspicions: list[Suspicion] = field(default_factory=list)
    is_quantised: bool = False  # its kernel makes integers of floats
    caveat: str = ""  # why its values are those of the PTX, if nobody has asked for those
    as_written: Callable[[], torch.Tensor | None] = lambda: None  # what the kernel's Python text gives for it
    misread_line: Callable[[], Position | None] = lambda: None  # if that is not what the frontend has made of it

    @property
    def last_store(self) -> Position | None:
        """The line that began last to store in it."""
        return next(reversed(list(self.tiles)), None)


def outputs_behind(tensors: Sequence[torch.Tensor]) -> tuple[KernelOutput, ...]:
    """The outputs that these tensors are, or are computed from."""
    found = (each for own in map(marks, tensors) for each in (own.get("output"), *own.get("derived", ())))
    return tuple(dict.fromkeys(filter(None, found)))


def holds_spoilt_values(tensor: torch.Tensor) -> bool:
    """Whether it has some of what the elements were set to that a launch has left in doubt."""
    if not any(each.suspicions for each in outputs_behind([tensor])):
        return False
    if (mask := marks(tensor).get("unwritten", False)) is not False:
        return mask is True or bool(seen_through(tensor, mask).any())
    if tensor.is_floating_point():
        return bool(tensor.float().isnan().any())
    return tensor.element_size() > 1 and bool(
        (tensor == int.from_bytes([GARBAGE] * tensor.element_size(), "big")).any()
    )


def storage_bytes(tensor: torch.Tensor) -> Array:
    """All bytes of a tensor's storage, in place. Call it while PyTorch is `Unobserved`."""
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(tensor.untyped_storage()).numpy()


def seen_through(tensor: torch.Tensor, flat: Array) -> Array:
    """A tensor's part of an array that has one entry or more for each element of its storage, on a last axis."""
    parts = flat.size * tensor.element_size() // max(1, tensor.untyped_storage().nbytes())
    strides = (*(each * parts * flat.itemsize for each in tensor.stride()), flat.itemsize)
    return np.lib.stride_tricks.as_strided(flat[tensor.storage_offset() * parts :], (*tensor.shape, parts), strides)


def digest_of(tensor: torch.Tensor) -> Hashable:
    """The same for two storages only if a launch would find the same in them."""
    own = marks(tensor)
    if own.get("unreal") or own.get("unwritten") is True:
        return "unreal" if own.get("unreal") else "unwritten"
    if "digest" not in own or not own.get("on_gpu"):  # NumPy can change one on the CPU unseen
        own["digest"] = hashlib.sha256(storage_bytes(tensor)).digest()
    return own["digest"]


def note_read(tensor: torch.Tensor) -> None:
    """The script uses a tensor's values."""
    own = marks(tensor)
    for each in own["output"].suspicions if "output" in own else ():
        mask = own.get("unwritten", False)
        if each.standing is Standing.DORMANT and (
            mask is True or (mask is not False and seen_through(tensor, mask).any())
        ):
            each.standing = Standing.OPEN


def note_written(tensor: torch.Tensor) -> None:
    """PyTorch has changed some or all of a tensor's elements."""
    own, size = marks(tensor), tensor.untyped_storage().nbytes()
    for key in ("digest", "blank"):
        own.pop(key, None)
    if (mask := own.pop("unwritten", False)) is False:
        return
    if tensor.numel() * tensor.element_size() < size:
        mask = np.ones(size, bool) if mask is True else mask
        seen_through(tensor, mask)[...] = False
        own["unwritten"] = mask
    if "output" in own and not np.any(own.get("unwritten", False)):
        for each in own["output"].suspicions:
            each.dismiss() if each.is_about_gaps else None
