"""A kernel as an arch gets it: the PTX of its device functions, and what the host code gives each of them."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.nodes import Expr
from tiletools.core.compiler.kernel_warnings import KernelWarning
from tiletools.core.compiler.shared_lowering import lower_whole
from tiletools.core.compiler.store import build_stored
from tiletools.core.devices.launches import value_of
from tiletools.core.ir.resources import launch_resources
from tiletools.core.ir.statements import is_launch, walk
from tiletools.core.model.kernel import Kernel
from tiletools.core.simulator.number_types import NotModelled, converted, number_type
from tiletools.core.simulator.ptx_level.assembly import read_entry
from tiletools.core.simulator.ptx_level.bulk_copies import TensorMap
from tiletools.core.simulator.ptx_level.chip import DeviceCall, DeviceTensor, PtxRun
from tiletools.core.simulator.ptx_level.ptx_launch import PtxCode

_IN_DYNAMIC_SHARED = re.compile(r"(\w+) = \(\(void\*\)\(\(char\*\)buf_dyn_shmem \+ (\d+)\)\)")
_SIZES = ("grid", "block", "cluster", "dynamic_shared_bytes")
_HOST_STATEMENTS = (
    "SBlockRealize",
    "SBlock",
    "SeqStmt",
    "AttrStmt",
    "Bind",
    "Evaluate",
    "AssertStmt",
    "DeclBuffer",
    "AllocBuffer",
)


def _say(warning: KernelWarning) -> None:
    print(f"{warning.position}: warning: {warning.message}", file=sys.stderr)


class CompiledKernel:
    """Making one lowers and compiles the kernel, perhaps without some passes. It raises `Failed`."""

    def __init__(self, kernel: Kernel, without: Collection[str] = ()) -> None:
        self._kernel = kernel
        self.lowered, host = lower_whole(kernel, _say, without)
        self._hosts = list(host.functions.values())
        self._ptx = build_stored(kernel, self.lowered.cuda, quick=True).ptx
        self._codes: dict[str, PtxCode] = {}

    def calls(
        self, arguments: Mapping[str, Any], symbols: Mapping[str, int], run: PtxRun
    ) -> list[tuple[PtxCode, DeviceCall]]:
        """In their order. `arguments` has a number or an address for each parameter, by its name."""

        def number(expression: Expr) -> Any:
            try:
                return expression if isinstance(expression, int) else value_of(expression, symbols)
            except (KeyError, TypeError):
                raise NotModelled(f"the host code works out {expression}, which is not modelled") from None

        artifact, hosts, given = self.lowered.artifact, self._hosts, {**symbols, **arguments}
        for each in self._workspaces():
            size = math.prod(map(number, each.shape)) * each.dtype.itemsize
            given[str(each.data.name)] = run.address_of(DeviceTensor(str(each.name), np.zeros(size, np.uint8), 0, size))
        for name, facts in (each for host in hosts for each in host.attrs.get("tma_descriptor_args", {}).items()):
            given[str(getattr(name, "name", name))] = _tensor_map(facts, given, number)
        mentions: list[str] = []
        for host in hosts:
            ties.post_order_visit(
                host.body,
                lambda node: mentions.append(
                    str(getattr(node, "value", "")) if type(node).__name__ == "StringImm" else ""
                ),
            )
        pairs = zip(launch_resources(artifact.device_mod, number), artifact.device_mod.functions.values(), strict=True)
        calls = []
        for resources, func in sorted(pairs, key=lambda each: [*mentions, each[0].name].index(each[0].name)):
            code = self._code(resources.name)
            values = (_as_parameter(each, given) for each in func.params)
            text = self.lowered.cuda.text.rpartition(f" {resources.name}(")[2].partition("__global__")[0]
            names = [(int(offset), name) for name, offset in _IN_DYNAMIC_SHARED.findall(text)]
            parameters = dict(zip(code.entry.parameters, values, strict=True))
            grid, block, cluster, shared = (getattr(resources, each) for each in _SIZES)
            calls.append((code, DeviceCall(grid, block, cluster, shared, parameters, names)))
        return calls

    def _code(self, name: str) -> PtxCode:
        if name not in self._codes:
            self._codes[name] = PtxCode(read_entry(self._ptx, name))
        return self._codes[name]

    def _workspaces(self) -> Iterator[Any]:
        """The buffers that the host allocates."""
        for each in walk(self._kernel.func):
            is_on_device = any(map(is_launch, (*each.parents, each.node)))
            if not is_on_device and type(each.node).__name__ not in _HOST_STATEMENTS:
                raise NotModelled("a branch or a loop round T.Kernel is not modelled at the ptx level")
            buffers = (
                [each.node.buffer]
                if type(each.node).__name__ == "AllocBuffer"
                else getattr(each.node, "alloc_buffers", ())
            )
            yield from (buffer for buffer in buffers if buffer.scope() == "global")


def _lookup(name: str, given: Mapping[str, Any]) -> Any:
    if name not in given:
        raise NotModelled(f"the host code provides {name}, which is not modelled")
    return given[name]


def _tensor_map(facts: Sequence[Any], given: Mapping[str, Any], number: Callable[[Expr], int]) -> TensorMap:
    maker, _, dtype, rank, data, *rest = facts
    address = _lookup(str(getattr(data, "name", data)), given)
    return TensorMap.of(str(getattr(maker, "value", maker)), number(dtype), address, [*map(number, rest)], number(rank))


def _as_parameter(param: Any, given: Mapping[str, Any]) -> TensorMap | bytes:
    if isinstance(value := _lookup(str(param.name), given), TensorMap):
        return value
    wide = np.float64(value) if isinstance(value, float) else np.uint64((value or 0) % (1 << 64)).view(np.int64)
    return bytes(converted(wide, number_type(str(param.dtype))).tobytes())
