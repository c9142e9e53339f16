"""The flops and the global accesses of one statement."""

from __future__ import annotations

import math
import re
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

from tiletools.analyze.forms import ENDLESS, Space, identity
from tiletools.analyze.loops import BELIEVED_SIZE
from tiletools.analyze.model import Unit
from tiletools.analyze.values import Values, unknown
from tiletools.analyze.work import Arithmetic, GlobalAccess, Nest
from tiletools.core.compatibility.nodes import Buffer, DataType, Expr, Node, Stmt
from tiletools.core.compatibility.ties import tirx
from tiletools.core.ir.effects import READ, WRITE, argument_use, pointee
from tiletools.core.ir.expressions import as_region, operands, operator_name, subexpressions

_OPERATORS = ("Add", "Sub", "Mul", "Div", "Mod", "FloorDiv", "FloorMod", "Min", "Max")
_ONE_FLOP = re.compile(
    r"(__|ieee_f?|fast_)?(a?(sin|cos|tan)h?|atan2|exp(2|10)?|log(2|10|1p)?|r?sqrt|rcp|erf|sigmoid|pow(_of_int)?|hypot"
    r"|f?(add|sub|mul|div|mod)2?|(min|max)2?(_nan)?|warp_reduce_(sum|min|max)|reducer_update)"
)
_TWO_FLOPS = re.compile(r"(ieee_)?fma[f2]?|clamp_symmetric")
_FORMATS = {
    "float64": "fp64",
    "float32": "fp32",
    "float16": "fp16",
    "bfloat16": "bf16",
    "uint8": "int8",
    "uint4": "int4",
}


def _format(dtype: DataType | str) -> str:
    """A type as the table of peak rates names it. PTX's names (`e4m3`) are taken too."""
    name = re.sub(r"x\d+$", "", str(dtype))
    if match := re.search(r"e(\d)m(\d)", name):
        return f"fp{int(match[1]) + int(match[2]) + 1}"
    return "tf32" if "tfloat32" in name else _FORMATS.get(name, name)


def _is_float(dtype: DataType | str) -> bool:
    return "float" in str(dtype)


def _tensor_unit(a: DataType | str, b: DataType | str, accumulator: DataType | str, sparse: bool) -> Unit:
    """Operands of two widths run at the rate of the wider one."""
    widest = max(_format(a), _format(b), key=lambda name: int(re.sub(r"\D", "", name) or 0))
    return Unit("tf32" if widest == "fp32" else widest, True, _format(accumulator), sparse)


class WorkCollector:
    """Collects the work of a kernel's statements."""

    def __init__(self, space: Space, values: Values) -> None:
        self.space, self.values = space, values
        self.arithmetic: list[Arithmetic] = []
        self.accesses: list[GlobalAccess] = []
        self.uncounted: dict[str, None] = {}
        self._loaded: set[Hashable] = set()

    def add(self, stmt: Stmt, nest: Nest) -> None:
        """Notes a statement, without its body. An element that it names twice is loaded once."""
        self._loaded = set()
        for expr in operands(stmt):
            self._expression(expr, nest)
        if isinstance(stmt, tirx.BufferStore):
            self._element(stmt, nest, WRITE)

    def _expression(self, expr: Expr, nest: Nest) -> None:
        kind, name, inner = type(expr).__name__, operator_name(expr), operands(expr)
        if name == "if_then_else":
            condition = self.values.of(inner[0])
            self._expression(inner[0], nest)
            for arm, holds in zip(inner[1:], (condition, tirx.Not(condition)), strict=True):
                loaded = set(self._loaded)
                self._expression(arm, nest.given(holds))
                self._loaded = loaded
            return
        if kind == "BufferLoad":
            if (key := identity(expr)) not in self._loaded:
                self._loaded.add(key)
                self._element(expr, nest, READ)
        elif kind == "Call":
            inner = self._call(expr, name, nest)
        elif kind in _OPERATORS and not _is_negation(expr) and not _is_constant(expr):
            self._flops(nest, expr.dtype, 1)
        for operand in inner:
            self._expression(operand, nest)

    def _call(self, call: Expr, name: str, nest: Nest) -> list[Expr]:
        """Notes a call, and returns the expressions in it that are still to be looked at."""
        args = list(call.args)
        if name.startswith(("assume", "prefetch")):
            return []
        if str(getattr(call.op, "name", "")).startswith("tl.tileop."):
            self._tile_operation(call, name, nest)
        elif name.startswith(("ptx_mma", "ptx_wgmma")):
            self._instruction(call, name, nest)
        elif name.endswith("_extern") and getattr(args[0], "value", "") != "tiletools_event":
            self.uncounted[str(getattr(args[0], "value", name))] = None
            self._pointers(call, name, nest)
        elif name.startswith("ptx_tcgen05_mma"):
            self.uncounted[name] = None
        elif _ONE_FLOP.fullmatch(name) or _TWO_FLOPS.fullmatch(name):
            if not _is_constant(call):
                self._flops(nest, args[0].dtype, 2 if _TWO_FLOPS.fullmatch(name) else 1)
        elif not pointee(call):
            self._pointers(call, name, nest)
        inner: list[Expr] = []
        for arg in [call] if pointee(call) else args:
            to = pointee(arg)
            inner += [arg] if to is None else [] if to.element is None else to.element.indices
        return inner

    def _flops(self, nest: Nest, dtype: DataType, flops: int) -> None:
        if _is_float(dtype):
            self.arithmetic.append(Arithmetic(nest, Unit(_format(dtype)), flops * dtype.lanes))

    def _along(self, nest: Nest, extents: Sequence[Expr | int]) -> tuple[Nest, list[Any]]:
        """A nest with a variable for each extent."""
        offsets = []
        for extent in extents:
            extent = self.values.of(tirx.convert(extent))
            form = self.space.form(extent)
            size = ENDLESS if form.unknown and form.high > BELIEVED_SIZE else max(form.high, 0)
            offsets.append(0 if form.low == size == 1 else self.space.variable(size))
            nest = nest if isinstance(offsets[-1], int) else nest.over(offsets[-1]).given(offsets[-1] < extent)
        return nest, offsets

    def _access(self, nest: Nest, buffer: Buffer, indices: list[Expr], use: int) -> None:
        if buffer.scope() == "global":
            shape = tuple(self.values.of(size) for size in buffer.shape)
            for kind in (READ, WRITE):
                if use & kind:
                    self.accesses.append(GlobalAccess(nest, buffer, tuple(indices), shape, kind == WRITE))

    def _element(self, access: Node, nest: Nest, use: int) -> None:
        if access.buffer.scope() != "global":
            return
        indices = []
        for index in access.indices:
            if isinstance(index, tirx.Ramp):
                nest, (lane,) = self._along(nest, [index.lanes])
                indices.append(self.values.of(index.base) + self.values.of(index.stride) * lane)
            elif index.dtype.lanes > 1:
                nest, _ = self._along(nest, [index.dtype.lanes])
                indices.append(unknown("a vector of indices"))
            else:
                indices.append(self.values.of(index))
        self._access(nest, access.buffer, indices, use)

    def _starts(self, load: Node) -> list[Expr]:
        return [self.values.of(index.base if isinstance(index, tirx.Ramp) else index) for index in load.indices]

    def _pointers(self, call: Expr, name: str, nest: Nest) -> None:
        """An intrinsic or a function that takes addresses: an atomic, a wide load, an asynchronous copy."""
        args = list(call.args)
        atomic, wide = re.match(r"atomic_([a-z]+?)(?:x(\d))?_", name), re.fullmatch(r"(?:ld|st)g(\d+)", name)
        guard = {"ldg": 1, "stg": 2}.get(name[:3]) if wide else 3 if name == "ptx_cp_async" else None
        if guard is not None and len(args) > guard:
            nest = nest.given(self.values.of(args[guard]))
        for position, arg in enumerate(args):
            found = argument_use(call, position) if pointee(arg) else None
            if found is None or found.element is None:
                continue
            load, use = found.element, found.effect
            elements = arg.args[1] if operator_name(arg) == "access_ptr" else 1
            if atomic:
                elements = int(atomic[2] or 1)
                if position == 0 and atomic[1] in ("add", "max", "min"):
                    self._flops(nest, load.buffer.dtype, elements)
            elif wide:
                elements = max(int(wide[1]) // load.buffer.dtype.bits, 1)
            elif name == "ptx_cp_async":
                elements = args[2]
            elif operator_name(arg) == "address_of":
                use = READ  # it may be written too, but the bytes are a lower bound
            if load.buffer.scope() == "global":
                self._run(nest, load, elements, use)

    def _run(self, nest: Nest, load: Node, elements: Expr | int, use: int) -> None:
        """So many elements from an address on, which may go on into the next rows."""
        nest, (offset,) = self._along(nest, [elements])
        indices, shape = self._starts(load), [self.values.of(size) for size in load.buffer.shape]
        indices[-1] += offset
        if not isinstance(offset, int) and self.space.form(shape[-1]).high < self.space.variables[offset].size:
            for axis in range(len(shape) - 1, 0, -1):
                indices[axis - 1], indices[axis] = (
                    indices[axis - 1] + indices[axis] // shape[axis],
                    indices[axis] % shape[axis],
                )
        self._access(nest, load.buffer, indices, use)

    def _instruction(self, call: Expr, name: str, nest: Nest) -> None:
        """One `mma` or `wgmma` of PTX, of which each thread does its share."""
        words = [arg.value for arg in call.args if isinstance(arg, tirx.StringImm)]
        shape = next(filter(None, (re.fullmatch(r"m(\d+)n(\d+)k(\d+)", word) for word in words)), None)
        types = [word for word in words if re.fullmatch(r"(b?f(p|loat)?|tf|u?int)\d+\w*|e\dm\d", word)]
        if not shape or len(types) < 2:
            self.uncounted[name] = None
            return
        unit = _tensor_unit(types[0], types[1], types[2] if len(types) > 2 else call.dtype, "_sp" in name)
        flops = 2 * math.prod(map(int, shape.groups())) // (128 if "wgmma" in name else 32)
        self.arithmetic.append(Arithmetic(replace(nest, together=False), unit, flops))

    def _tile_operation(self, call: Expr, name: str, nest: Nest) -> None:
        given = map(as_region, call.args) if name.startswith(("reduce", "cum")) else call.args
        regions = [arg for arg in given if operator_name(arg) == "region"]
        buffers, notes = [region.args[0].buffer for region in regions], call.annotations or {}
        if not any(buffer.scope() in ("local", "local.var") for buffer in buffers):
            nest = replace(nest, together=True)
        if "im2col" in name:
            return self._im2col(call, nest)
        if "gemm" in name:
            self._gemm(call, name, nest, paired=bool(int(notes.get("use_2cta", 0))))
        elif name.startswith(("reduce", "cum", "atomic")) and name != "reducer_init":
            operand = regions[-1 if name.startswith("atomic") else 0]
            self._flops(self._along(nest, operand.args[2:])[0], operand.args[0].buffer.dtype, 1)
        if mask := int(notes.get("cluster_mask", 0)):  # the first block of a multicast loads for the others
            others = [rank for rank in range(mask.bit_length()) if mask >> rank & 1][1:]
            nest = nest.given(*(tirx.NE(self.values.cluster_rank, rank) for rank in others))
        on_chip = next((region for region in regions if region.args[0].buffer.scope() != "global"), None)
        for position, region in enumerate(call.args):
            found = argument_use(call, position) if operator_name(region) == "region" else None
            if found is None or (load := region.args[0]).buffer.scope() != "global":
                continue
            extents = _copied(region, on_chip) if name.endswith("copy") else list(region.args[2:])
            inside, offsets = self._along(nest, extents)
            starts = self._starts(load)
            offsets = [0] * (len(starts) - len(offsets)) + offsets[-len(starts) :] if starts else []
            indices = [start + offset for start, offset in zip(starts, offsets, strict=True)]
            if "gather4_rows" in notes:
                indices = [self.values.of(notes["gather4_rows"][0]), self.values.of(notes["gather4_col"]) + offsets[1]]
                for number, row in enumerate(notes["gather4_rows"]):
                    indices[0] = tirx.Select(tirx.EQ(offsets[0], number), self.values.of(row), indices[0])
            self._access(inside, load.buffer, indices, found.effect)
        return None

    def _gemm(self, call: Expr, name: str, nest: Nest, *, paired: bool) -> None:
        sparse = name.endswith("_sp")
        a, b, c = (next(x for x in subexpressions(call.args[i]) if isinstance(x, tirx.BufferLoad)).buffer
                   for i in ((0, 2, 3) if sparse else (0, 1, 2)))  # fmt: skip
        inside, _ = self._along(nest, list(call.args[7:10] if sparse else call.args[5:8]))
        if paired:  # the first of two blocks issues it, for its own rows and for its neighbour's
            inside = inside.given(tirx.EQ(self.values.cluster_rank % 2, 0))
        unit = _tensor_unit(a.dtype, b.dtype, c.dtype, sparse)
        self.arithmetic.append(Arithmetic(replace(inside, together=True), unit, 4 if paired else 2))

    def _im2col(self, call: Expr, nest: Nest) -> None:
        """A tile of the matrix whose rows are output pixels, and whose columns are a window's taps and channels."""
        image, tile = call.args[0].args[0].buffer, list(call.args[1].args[-2:])
        down, across, window, stride, dilation, padding = (self.values.of(arg) for arg in call.args[2:8])
        _, height, width, channels = (self.values.of(size) for size in image.shape)
        rows, columns = ((size + 2 * padding - dilation * (window - 1) - 1) // stride + 1 for size in (height, width))
        nest, (i, j) = self._along(nest, tile)
        pixel, tap = down * tile[0] + i, across * tile[1] + j
        y = pixel // columns % rows * stride + tap // channels // window * dilation - padding
        x = pixel % columns * stride + tap // channels % window * dilation - padding
        indices = [self.space.simplify(index) for index in (pixel // columns // rows, y, x, tap % channels)]
        self._access(nest.given(tap < window * window * channels), image, indices, READ)


def _copied(region: Expr, on_chip: Expr | None) -> list[Expr]:
    """The extents of the global side of a copy. Where the sides differ, TileLang goes by the one on the chip."""
    extents = list(region.args[2:])
    axes = [axis for axis, extent in enumerate(extents) if getattr(extent, "value", None) != 1]
    others = [] if on_chip is None else [each for each in on_chip.args[2:] if getattr(each, "value", None) != 1]
    if len(others) == len(axes):
        for axis, extent in zip(axes, others, strict=True):
            extents[axis] = extent
    return extents


def _is_negation(expr: Expr) -> bool:
    return isinstance(expr, tirx.Mul) and any(isinstance(x, tirx.FloatImm) and x.value == -1 for x in (expr.a, expr.b))


def _is_constant(expr: Expr) -> bool:
    return (not _is_float(expr.dtype) and expr.dtype != "handle") or not any(
        isinstance(node, (tirx.Var, tirx.BufferLoad)) for node in subexpressions(expr)
    )
