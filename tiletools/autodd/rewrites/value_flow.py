"""Edits that keep values flowing, for a kernel whose result must stay wrong."""

from __future__ import annotations

import re
from collections.abc import Iterator

import libcst as cst

from tiletools.autodd.rewrites.buffers import merge_buffers
from tiletools.autodd.rewrites.items import drop_keywords
from tiletools.autodd.source import dialect
from tiletools.autodd.source.program import Edit, Patch, Program

_FLOAT = re.compile(r"'b?float(16|32)'|\w+\.b?float(16|32)")


def copy_an_operand(program: Program) -> Iterator[Edit]:
    """Replace a GEMM or a reduction by a copy of an operand into its result."""
    for call in program.find(cst.Call):
        operator = dialect.operator(program, call)
        count = 3 if "gemm" in operator else 2 if operator.startswith("reduce") else 0
        if count and len(tiles := [program.code(each.value) for each in dialect.positional(call)[:count]]) == count:
            yield from (
                (program.replace(call, f"{dialect.alias(program)}.copy({e}, {tiles[-1]})"),) for e in tiles[:-1]
            )


def load_ones(program: Program) -> Iterator[Edit]:
    """Write 1 for each element that is read of one buffer."""
    for buffer in dialect.buffers(program):
        loads = [each for each in dialect.accesses(program, buffer) if _is_loaded(program, each)]
        yield tuple(program.replace(each, "1") for each in loads)


def _is_loaded(program: Program, access: cst.Subscript) -> bool:
    parent = program.parent(access)
    is_target = isinstance(parent, cst.AssignTarget) or (isinstance(parent, cst.AugAssign) and parent.target is access)
    return not (
        is_target or (isinstance(parent, cst.Arg) and isinstance(program.parent(program.parent(parent)), cst.Expr))
    )


def drop_options(program: Program) -> Iterator[Edit]:
    """Leave out a keyword argument, but for a variable's first value."""
    return (each for each in drop_keywords(program) if not program.text.startswith("init=", each[0].start))


def _dtype(program: Program, buffer: dialect.DeclaredBuffer) -> tuple[cst.Call, cst.Arg | None]:
    declaration = program.parent(program.parent(buffer.shape))
    assert isinstance(declaration, cst.Call)
    return declaration, next(iter(dialect.positional(declaration)[1:]), None)


def use_float32(program: Program) -> Iterator[Edit]:
    """Give floats the type that a tensor has by default: first all, then those that have it already."""
    wide, narrow = list[Patch](), list[Patch]()
    for declaration, dtype in (_dtype(program, each) for each in dialect.buffers(program)):
        if dtype and _FLOAT.fullmatch(text := program.code(dtype.value)):
            if dialect.operator(program, declaration) == "Tensor":
                (wide if "32" in text else narrow).append(program.delete(dtype))
            elif "32" not in text:
                narrow.append(program.replace(dtype.value, "'float32'"))
    yield (*wide, *narrow)
    yield tuple(wide)


def merge_like_buffers(program: Program) -> Iterator[Edit]:
    """Use one buffer in place of another, but no floats for integers."""
    dtypes = {each.variable.name: _dtype(program, each)[1] for each in dialect.buffers(program)}
    integers = {name for name, each in dtypes.items() if each and "int" in program.code(each)}
    for edit in merge_buffers(program):
        if (program.text[edit[0].start : edit[0].end] in integers) == (edit[0].text in integers):
            yield edit
