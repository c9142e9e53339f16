"""Shrinking numbers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import libcst as cst

from tiletools.autodd.source import dialect
from tiletools.autodd.source.program import Edit, Program
from tiletools.core.model.syntax import literal_value

_ROUND = (1, 2, 32, 128, 1024, 8192, 65536)


def shrink_numbers(program: Program) -> Iterator[Edit]:
    """Shrink all numbers by one factor, then those that are equal together, then each alone."""
    equal = defaultdict(list)
    for node in program.find(cst.Integer):
        if literal_value(node.value) > 1:
            equal[literal_value(node.value)].append(node)
    for value, nodes in sorted(equal.items(), reverse=True):
        for smaller in sorted(each for each in {*_ROUND, value // (value & -value), value // 2} if each < value):
            yield tuple(program.replace(node, str(smaller)) for node in nodes)
    sizes = [(node, value) for value, nodes in equal.items() for node in nodes if value % 32 == 0]
    if len({value for _, value in sizes}) > 1:
        yield tuple(program.replace(node, str(value // 2)) for node, value in sizes)
    walked = set(_walked_sizes(program))  # alone at 1, they would give the kernel a second fault
    for nodes in equal.values():
        yield from ((program.replace(node, "1"),) for node in nodes if len(nodes) > 1 and node not in walked)


def shrink_equal_numbers(program: Program) -> Iterator[Edit]:
    """Shrink the numbers that are equal together, in a few large steps."""
    equal = defaultdict(list)
    for node in program.find(cst.Integer):
        equal[literal_value(node.value)].append(node)
    for value, nodes in sorted(equal.items(), reverse=True):
        for smaller in (each for each in (1, 4, 128) if each <= value // 4):
            yield tuple(program.replace(node, str(smaller)) for node in nodes)


def _walked_sizes(program: Program) -> Iterator[cst.CSTNode]:
    """The sizes of the dimensions that are indexed with a variable."""
    for buffer in dialect.buffers(program):
        for access in dialect.accesses(program, buffer):
            pairs = zip(buffer.sizes, access.slice, strict=False)
            yield from (size.value for size, index in pairs if program.find(cst.Name, index))


def round_floats(program: Program) -> Iterator[Edit]:
    """Write 1.0 for a long number."""
    for node in program.find(cst.Float):
        if len(node.value) > 5:
            yield (program.replace(node, "1.0"),)
