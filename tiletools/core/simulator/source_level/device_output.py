"""`T.print`, in the words that a GPU prints, and assertions."""

from __future__ import annotations

import numpy as np

from tiletools.core.compatibility.nodes import Node
from tiletools.core.ir.expressions import operator_name
from tiletools.core.model.finding import Fault, Finding
from tiletools.core.simulator.metering import Halted
from tiletools.core.simulator.number_types import widened
from tiletools.core.simulator.source_level.frame import Frame
from tiletools.core.simulator.source_level.lanewise import BLOCK, THREAD, first_lane, in_lane, spread
from tiletools.core.simulator.source_level.translator import Compute, Translator, intrinsic, statement, type_of

_C_NAMES = {"int8": "signed char", "int16": "short", "int32": "int", "int64": "long"}
_C_NAMES |= {"uint8": "unsigned char", "uint16": "unsigned short", "uint32": "uint", "uint64": "ulong"}
_C_NAMES |= {"float16": "half_t", "bfloat16": "bfloat16_t", "float32": "float", "float64": "double"}
_C_NAMES |= {"float8_e4m3fn": "fp8_e4_t", "float8_e5m2": "fp8_e5_t"}


@intrinsic("extern debug_print_var", "extern debug_print_buffer_value", "extern debug_print_msg")
def _print(t: Translator, node: Node) -> Compute:
    message, rest = node.args[1].value, list(node.args[2:])
    buffer = rest.pop(0).value if len(rest) == 3 else None
    operands, kind = [t.value(each) for each in rest], type_of(rest[-1]) if rest else None

    def compute(frame: Frame) -> None:
        engine, arrays = frame.engine, [widened(each(frame).array) for each in operands]
        engine.has_printed = True
        lanes = np.argwhere(np.broadcast_to(np.True_ if frame.mask is None else frame.mask, frame.shape))
        engine.spend(10_000 * len(lanes), 0)
        for lane in () if engine.is_replay or engine.setting.is_silent else lanes:
            thread = np.unravel_index(lane[THREAD], frame.batch.threads, order="F")
            block = frame.batch.coordinates[frame.rows[lane[BLOCK]]]
            text = f"msg='{message}' BlockIdx={tuple(map(int, block))}, ThreadIdx={tuple(map(int, thread))}"
            if kind:
                *index, value = (in_lane(each, tuple(lane)) for each in arrays)
                shown = f"{value:f}" if kind.is_float else str(value).lower()
                place = f"buffer={buffer}, index={index[0]}, " if buffer else ""
                text += f": {place}dtype={_C_NAMES.get(kind.name, kind.name)} value={shown}"
            print(text)

    return compute


def _asserting(t: Translator, condition: Node, headline: str) -> Compute:
    holds, site = t.steer(condition, "an assertion"), t.site

    def compute(frame: Frame) -> None:
        if (failing := frame.among(spread(~holds(frame).array.astype(bool)))) is not None:
            lane = first_lane(failing)
            thread = "" if frame.is_joint else f"thread {lane[THREAD]} of "
            first, *rest = headline.strip().split("\n")
            message = "\n".join([f"{first}, in {thread}{frame.block_of(lane)}", *rest])
            raise Halted(Finding(Fault.ASSERTION, message, site.position))

    return compute


@intrinsic("device_assert", "device_assert_with_msg", "assume")
def _device_assert(t: Translator, node: Node) -> Compute:
    if operator_name(node) == "assume":
        return _asserting(t, node.args[0], "what T.assume promises does not hold")
    said = node.args[1].value.partition("\n")[0].strip() if len(node.args) > 1 else ""
    return _asserting(t, node.args[0], f"a device assert fails: {said}" if said else "a device assert fails")


@statement("AssertStmt")
def _assert(t: Translator, node: Node) -> Compute:
    parts = node.message_parts if hasattr(node, "message_parts") else [node.message]
    return _asserting(t, node.condition, f"an assert fails: {''.join(each.value for each in parts)}")
