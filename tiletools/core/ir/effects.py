"""What a statement reads and writes. Every analysis asks here.

Most operations say it themselves, in the mask of each region or pointer that they are given. `_SIGNATURES` has those
whose mask is missing or incomplete. An address with no mask that goes to any other function may be read and written.
"""

from __future__ import annotations

import enum
import functools
import re
from collections.abc import Iterator
from typing import NamedTuple, cast

from tiletools.core.compatibility.nodes import Buffer, Node, PrimFunc, Stmt, Var
from tiletools.core.ir.expressions import operands, operator_name
from tiletools.core.ir.statements import walk


class Effect(enum.IntFlag):
    """What is done to memory. The values are those of TileLang's masks."""

    READ = 1
    WRITE = 2


READ, WRITE, BOTH, NEITHER = Effect.READ, Effect.WRITE, Effect.READ | Effect.WRITE, Effect(0)

# By the operator's last word: the effect on each of its first arguments.
_SIGNATURES: dict[str, tuple[Effect, ...]] = {
    r"atomic(add|max|min)": (READ, BOTH),
    r"reducer_update|finalize_reducer": (BOTH,),
    r"ld[gs]\d+|__ldg": (READ,),
    r"st[gs]\d+": (WRITE,),
    r"ptx_cp_async": (WRITE, READ),
    r"prefetchu?_l\d": (NEITHER,),
}


class Use(NamedTuple):
    """One place at which a statement reaches memory."""

    data: Var  # the pointer, which all views of a buffer share
    effect: Effect
    element: Node | None = None  # the load or store; of a region or an address, its first element

    @property
    def buffer(self) -> Buffer | None:
        """The view that is used; None for a bare pointer."""
        return None if self.element is None else self.element.buffer


def pointee(argument: Node) -> Use | None:
    """For a region, an address or a pointer: the memory behind it, with the effect that it declares."""
    name = operator_name(argument)
    if name in ("region", "access_ptr", "address_of") and type(load := argument.args[0]).__name__ == "BufferLoad":
        mask = BOTH if name == "address_of" else Effect(int(argument.args[1 if name == "region" else 2]))
        return Use(load.buffer.data, mask, load)
    if name == "tvm_access_ptr" and type(argument.args[1]).__name__ == "Var":
        return Use(argument.args[1], Effect(int(argument.args[4])))
    return Use(cast(Var, argument), BOTH) if type(argument).__name__ == "Var" and argument.dtype == "handle" else None


def argument_use(call: Node, position: int) -> Use | None:
    """What a call does to the memory behind one argument; None if that is a plain value."""
    argument, name = call.args[position], operator_name(call)
    use, signature = pointee(argument), _signature(name)
    if position < len(signature):
        use = use or (_element(argument, READ) if type(argument).__name__ == "BufferLoad" else None)
        return use and use._replace(effect=signature[position])
    if name in ("reduce", "cumsum") and position < 2 and type(argument).__name__ == "BufferLoad":  # see `as_region`
        use = _element(argument, WRITE if position else READ)
    if use and name == "reduce" and position == 1 and not call.args[4].value:  # with `clear=False` it accumulates
        return use._replace(effect=BOTH)
    return use


def uses(node: Node) -> Iterator[Use]:
    """Each use of memory in a statement or an expression, from left to right. A statement's body is left out."""
    stack: list[Node | Use] = [node]
    seen: set[Node] = set()  # expressions share their parts, and a tree of them all could be huge
    while stack:
        if isinstance(each := stack.pop(), Use):
            yield each
        elif (kind := type(each).__name__) != "IntImm" and each not in seen:
            seen.add(each)
            stack += reversed(_parts(each, kind))


def uses_within(stmt: Stmt) -> Iterator[Use]:
    """Each use of memory in a statement and in all those inside it."""
    return (use for each in walk(stmt) for use in uses(each.node))


def buffers_used(stmt: Stmt) -> frozenset[str]:
    """The names of the buffers that a statement uses. Passes replace buffers, and keep their names."""
    return frozenset(str((use.buffer or use.data).name) for use in uses_within(stmt))


def written_parameters(func: PrimFunc) -> set[int]:
    """The indices of the parameters that a `PrimFunc` from the frontend may write to."""
    written = {use.data.name for use in uses_within(func.body) if use.effect & WRITE}
    aliased = uses_addresses(func)
    buffers = ((index, func.buffer_map.get(param)) for index, param in enumerate(func.params))
    return {index for index, buffer in buffers if buffer is None or aliased or buffer.data.name in written}


def uses_addresses(func: PrimFunc) -> bool:
    """Whether a `PrimFunc` may reach memory other than through its buffers: by a pointer, or in CUDA of its own."""
    nodes = [each.node for each in walk(func)]
    return (
        any(param.dtype == "handle" and param not in func.buffer_map for param in func.params)
        or any(type(node).__name__ == "Bind" and node.var.dtype == "handle" for node in nodes)
        or any("code_block_source" in (getattr(node, "annotations", None) or ()) for node in nodes)
    )


def _parts(node: Node, kind: str) -> list[Node | Use]:
    """A node's own uses, each followed by the expressions that are still to be searched."""
    if kind in ("BufferLoad", "BufferStore"):
        return [_element(node, READ if kind == "BufferLoad" else WRITE), *operands(node)]
    if use := pointee(node):
        return [use, *_indices(node, use)]
    if kind != "Call":
        return [*operands(node)]
    parts: list[Node | Use] = []
    for position, argument in enumerate(node.args):
        use = argument_use(node, position)
        parts += [use, *_indices(argument, use)] if use else [argument]
    return parts


def _element(access: Node, effect: Effect) -> Use:
    return Use(access.buffer.data, effect, access)


def _indices(argument: Node, use: Use) -> list[Node]:
    """What is evaluated to find the memory: its indices, offsets and extents."""
    rest = list(argument.args)[1 if use.element is not None else 2 :] if operator_name(argument) else []
    return [*(() if use.element is None else use.element.indices), *rest]


@functools.cache
def _signature(name: str) -> tuple[Effect, ...]:
    return next((effects for pattern, effects in _SIGNATURES.items() if re.fullmatch(pattern, name)), ())
