"""Runs PyTorch's ops as a GPU would, as far as the budget goes, and follows kernels' outputs through them."""

from __future__ import annotations

from typing import Any

import torch

from tiletools.core.compatibility.nodes import AtenOp
from tiletools.core.devices.dry import shapes
from tiletools.core.devices.dry.ops import SkippingOps, lacks_cpu_kernel
from tiletools.core.devices.dry.reads import Reads
from tiletools.core.devices.simulated.allowance import Allowance
from tiletools.core.devices.simulated.provenance import note_read, note_written, outputs_behind
from tiletools.core.devices.simulated.script_checks import OwnChecks
from tiletools.core.devices.torch_cuda.placement import Placement
from tiletools.core.devices.torch_cuda.residence import OpCall
from tiletools.core.devices.torch_cuda.storage import marks, tensors_in
from tiletools.core.model.position import user_line

_HALVES = (torch.float16, torch.bfloat16)
_PRODUCTS = {"mm", "bmm", "addmm", "baddbmm", "addbmm", "mv", "addmv", "dot", "convolution", "convolution_backward"}
_EMPTY = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_ZEROS = {"zeros", "zeros_like", "new_zeros", "full", "full_like", "new_full"}
_COPIES = {"clone", "_to_copy"}
_STEPS_FOR_AN_ELEMENT = 4


class RealOps(SkippingOps):
    """The ops of a simulated run."""

    def __init__(self, placement: Placement, reads: Reads, allowance: Allowance, checks: OwnChecks) -> None:
        super().__init__(placement, reads)
        self._allowance, self._checks = allowance, checks

    def compute(self, call: OpCall) -> Any:
        result, name = super().compute(call), call.traits.name
        is_overwritten = name in ("copy_", "fill_", "zero_", "normal_", "uniform_", "random_")
        sources = call.inputs[is_overwritten:] if call.traits.reads_inputs else []
        made, behind = call.written or tensors_in((result,)), outputs_behind(sources)
        for tensor in sources if behind else ():
            note_read(tensor)
        for tensor in call.written:
            note_written(tensor)
        for tensor in made if behind else ():
            marks(tensor)["derived"] = outputs_behind([tensor, *sources])
        is_tf32 = name in _PRODUCTS and any(each.dtype == torch.float32 for each in made) and _allows_tf32(name)
        for tensor in made if is_tf32 or any(marks(each).get("tf32") for each in sources) else ():
            marks(tensor)["tf32"] = True  # a GPU would have computed it with fewer bits than we have
        if behind:
            self._checks.saw_op(name, sources, made)
        if name in _EMPTY | _ZEROS or (name in _COPIES and call.input_marks[0].get("blank")):
            marks(result)["blank"] = True
        if name in _EMPTY or (name in _COPIES and call.input_marks[0].get("unwritten") is True):
            marks(result).update(unwritten=True, allocated_at=user_line())
        return result

    def _affords(self, op: AtenOp, args: tuple, kwargs: dict, inputs: list[torch.Tensor], unreal: bool) -> bool:
        if unreal:
            return super()._affords(op, args, kwargs, inputs, unreal)
        name, work, allowed = op.overloadpacket.__name__, shapes.work(op, args, inputs), self._allowance.steps()
        elements = max([each.numel() for each in inputs], default=work)
        if name in ("mm", "bmm", "addmm", "baddbmm"):
            steps, elements = work / 3, max(elements, inputs[-2].shape[:-1].numel() * inputs[-1].shape[-1])
        elif "attention" in name and len(inputs) > 2:
            steps = inputs[0].numel() * inputs[1].shape[-2] / (6 if "backward" in name else 16)
        elif name.startswith("_scaled_mm"):
            steps = work / 48
        else:
            steps, elements = work * _STEPS_FOR_AN_ELEMENT, elements if "convolution" in name else work
        width = (
            4
            if name in _PRODUCTS
            else max([e.element_size() for e in inputs] + [getattr(kwargs.get("dtype"), "itemsize", 0)]) or 4
        )
        if steps > allowed or not self._allowance.has_room_for(width * elements):
            self._allowance.has_refused = True
            return False
        self._allowance.spend(steps)
        return True

    def _run(self, call: OpCall) -> Any:
        result = self._as_on_a_gpu(call)
        for each in tensors_in((result,)):
            self._allowance.hold(each)
        return result

    def _as_on_a_gpu(self, call: OpCall) -> Any:
        name, narrow = call.traits.name, [each.dtype for each in call.inputs if _is_narrow(each)]
        if name in ("div", "div_") and _is_by_a_scalar(call):  # CUDA multiplies by the reciprocal
            return (torch.Tensor.mul if name == "div" else torch.Tensor.mul_)(call.args[0], _reciprocal(*call.args))
        if name == "_scaled_mm" and (result := _scaled_product(*call.args, **call.kwargs)) is not None:
            return result
        is_uniform = len({each.dtype for each in call.inputs if each.is_floating_point()}) == 1
        if narrow and is_uniform and narrow[0] in _HALVES and (name in _PRODUCTS or "attention" in name):
            return _in_float32(call, narrow[0])
        try:
            return super()._run(call)
        except RuntimeError as error:
            if not (narrow and lacks_cpu_kernel(error)) or name.startswith("_scaled_mm"):
                raise
        return _in_float32(call, narrow[0])


def _is_by_a_scalar(call: OpCall) -> bool:
    dividend, divisor = call.args
    is_on_gpu = (
        isinstance(dividend, torch.Tensor) and call.input_marks[0].get("on_gpu") and dividend.is_floating_point()
    )
    return bool(is_on_gpu and not call.kwargs and type(divisor) in (int, float) and divisor)


def _reciprocal(dividend: torch.Tensor, divisor: float) -> float:
    return 1 / divisor if dividend.element_size() == 8 else float(1 / torch.tensor(divisor, dtype=torch.float32))


def _allows_tf32(name: str) -> bool:
    return "convolution" not in name and (
        torch.backends.cuda.matmul.fp32_precision == "tf32"
        if hasattr(torch.backends, "fp32_precision")  # from PyTorch 2.9 on, where the older flag may then raise
        else torch.backends.cuda.matmul.allow_tf32
    )


def _is_narrow(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_floating_point() and tensor.element_size() < 4 and "x2" not in str(tensor.dtype))


def _in_float32(call: OpCall, dtype: torch.dtype) -> Any:
    """A GPU accumulates halves in float32, and a CPU is up to a hundred times as fast at that."""
    wide = {id(each): each.float() for each in call.inputs if _is_narrow(each)}

    def widened(value: object) -> Any:
        return type(value)(map(widened, value)) if type(value) in (list, tuple) else wide.get(id(value), value)  # type: ignore[call-overload,call-arg]

    result = call.op(*widened(call.args), **{name: widened(value) for name, value in call.kwargs.items()})
    if call.written:
        written = [each.copy_(widened(each)) for each in call.written]
        return written[0] if isinstance(result, torch.Tensor) else tuple(written)
    parts = list(result) if isinstance(result, tuple) else [result]
    kept = 1 if call.traits.name.endswith("attention_for_cpu") else len(parts)  # its logarithms of sums are float32
    parts[:kept] = [e.to(dtype) if getattr(e, "dtype", None) == torch.float32 else e for e in parts[:kept]]
    return tuple(parts) if isinstance(result, tuple) else parts[0]


def _scaled_product(
    a: torch.Tensor,
    b: torch.Tensor,
    scale_a: torch.Tensor,
    scale_b: torch.Tensor,
    bias: torch.Tensor | None = None,
    scale_result: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
    **others: object,
) -> torch.Tensor | None:
    """With one scale for each tensor, or for each row and column."""
    shapes_fit = scale_a.numel() in (1, len(a)) and scale_b.numel() in (1, b.shape[1]) and _is_narrow(a)
    if others or scale_result is not None or scale_a.dtype != torch.float32 or not shapes_fit:
        return None
    product = a.float() @ b.float() * scale_a.reshape(-1, 1) * scale_b.reshape(1, -1)
    return (product if bias is None else product + bias).to(out_dtype or a.dtype)
