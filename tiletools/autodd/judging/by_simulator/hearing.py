"""The worker's side of a `Charge`. The source level goes first, as it needs no compiler."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy
import torch

from tiletools.autodd.judging.by_simulator.charge import Charge, Exhibit
from tiletools.autodd.judging.running.harness import Harness, written_names
from tiletools.core.capture.session import Session
from tiletools.core.compatibility import ties
from tiletools.core.compiler.store import stored
from tiletools.core.devices.simulated.device import SimulatedDevice
from tiletools.core.devices.torch_cuda.storage import Unobserved, marks
from tiletools.core.ir.effects import READ, WRITE, uses
from tiletools.core.ir.statements import parameter_names, walk
from tiletools.core.model.finding import Fault, Simulating, Simulation
from tiletools.core.model.kernel import Kernel

_GROSS_ERROR = 0.05  # of the tensor's greatest value
_ROUNDING_OF_A_SUM = 0.02  # of the tensor's norm

Tensors = dict[str, Any]
Outcome = tuple[Exhibit, list[str]]  # with no program yet, and the lines that follow the launch


def hear(charge: Charge, text: str, session: Session) -> Exhibit | None:
    """None if the candidate does not show the fault."""
    kernel = session.kernels[0]
    if kernel.target != charge.target or not (harness := Harness.of(text, kernel, charge.sample, charge.filled)):
        return None
    if charge.first and not habits_of(kernel) <= charge.first.habits:
        return None
    standard = (
        charge.failure.signature,
        charge.budget,
        charge.message,
        charge.first and replace(charge.first, program="", habits=frozenset()),
    )
    key = ties.structural_hash(kernel.func), kernel.target, kernel.pass_configs, harness.inputs, standard
    if not (outcome := stored(key, _Hearing(charge, session, harness).outcome)):  # many edits leave the IR as it is
        return None
    return replace(outcome[0], habits=habits_of(kernel), program=harness.program([harness.launch(), *outcome[1]]))


def habits_of(kernel: Kernel) -> frozenset[str]:
    """What a candidate may do only if the script's kernel does, since each can bring in a fault of its own."""
    names, found = parameter_names(kernel.func), set()
    for statement in walk(kernel.func):
        is_parallel = any(getattr(each, "kind", None) == ties.tirx.ForKind.PARALLEL for each in statement.parents)
        for use in uses(statement.node):
            if (name := str((use.buffer or use.data).name)) in names:
                found |= {f"{each.name} {name}" for each in (READ, WRITE) if use.effect & each}
            elif use.buffer and use.buffer.scope() == "local.fragment" and not is_parallel:
                found |= (
                    set() if type(statement.node).__name__ == "Evaluate" else {"every thread uses a fragment's element"}
                )
    return frozenset(found)


class _Hearing:
    def __init__(self, charge: Charge, session: Session, harness: Harness) -> None:
        self._charge, self._harness, self._kernel = charge, harness, session.kernels[0]
        assert isinstance(session.device, SimulatedDevice)
        self._device = session.device
        self._waiting = ["torch.cuda.synchronize()"] * self._kernel.is_cuda

    def outcome(self) -> Outcome | None:
        return self._of_the_author() if self._charge.failure.blame == "author" else self._of_the_compiler()

    def _of_the_author(self) -> Outcome | None:
        """Shrinking a buffer makes any kernel overrun it. So a fault that takes a bad index must go on taking one."""
        first = self._charge.first
        for level in ("source", "both") if first is None else ("both" if first.needs_ptx else "source",):
            if self._shows(found := self._launch(level)[0]):
                asks = self._charge.failure.name == Fault.OUT_OF_BOUNDS.value and (first is None or first.needs_indices)
                needs_indices = asks and not self._launch(level, harmless=True)[0].findings
                exhibit = Exhibit("", _is_whole(found), needs_ptx=level == "both", needs_indices=needs_indices)
                return None if asks and first and not needs_indices else (exhibit, self._waiting)
        return None

    def _of_the_compiler(self) -> Outcome | None:
        failure, first = self._charge.failure, self._charge.first
        source, tensors = self._launch("source")
        needs_guards = any(each.has_clipped for each in source.launches)
        if needs_guards and first and not first.needs_guards:
            return None
        if source.findings or not source.launches or any(each.gap and not each.sampled for each in source.launches):
            return None
        right = {name: tensors[name] for name in written_names(self._kernel)}
        if failure.pass_name == "frontend":
            with Unobserved():
                right = {
                    name: marks(each)["output"].as_written() for name, each in right.items() if "output" in marks(each)
                }
            found, needs_values = source, True
        else:
            needs_values = failure.type == "mismatch" or bool(first and first.is_wrong)
            if needs_values and not any(map(_can_be_checked, right.values())):
                return None
            found, tensors = self._launch("ptx")
            if not self._shows(found):
                return None
        is_whole, has_ended = _is_whole(found), failure.name != Fault.DEADLOCK.value
        check = self._check(tensors, right) if is_whole and has_ended else None
        check = check and ((failure.name == Fault.RACE.value and self._check_of_a_sum(tensors, right)) or check)
        if not check and needs_values and (is_whole or found is source or (first and first.is_whole)):
            return None
        return Exhibit("", is_whole, is_wrong=bool(check), needs_guards=needs_guards), [
            check
        ] if check else self._waiting

    def _launch(self, level: str, *, harmless: bool = False) -> tuple[Simulation, Tensors]:
        values = self._harness.arguments(harmless=harmless)
        simulating = Simulating(self._charge.budget, level=level, is_hasty=True)
        return self._device.try_launch(self._kernel, list(values.values()), simulating), values

    def _shows(self, simulation: Simulation) -> bool:
        return any(self._charge.failure.same_as(each.as_failure()) for each in simulation.findings[:1])

    def _check(self, actual: Tensors, expected: Tensors) -> str | None:
        """A line that fails for the element that is furthest off, if rounding cannot explain that."""
        worst = (_worst(name, actual[name], each) for name, each in expected.items() if _can_be_checked(each))
        if not (found := max(filter(None, worst), default=None)):
            return None
        _, name, index, value, error = found
        element, message = f"{name}[{', '.join(map(str, index)) or '()'}]", self._charge.message
        element += ".float()" * (actual[name].is_floating_point() and actual[name].itemsize == 1)
        if not actual[name].is_floating_point():
            return f"assert {element} == {int(value)}" + f", {message!r}" * bool(message)
        limit = 10.0 ** math.floor(math.log10(error / 2))
        limit = float(f"{limit * math.floor(error / 2 / limit):.1g}")
        value = float(f"{value:.4g}")
        if self._charge.failure.pass_name == "frontend" and not message:  # `simulate` can see through this check
            return f"torch.testing.assert_close({element}, {name}.new_tensor({value}), atol={limit}, rtol=0)"
        distance = f"{element} {'-' if value > 0 else '+'} {abs(value)}" if value else element
        return f"assert abs({distance}) < {limit}" + f", {message!r}" * bool(message)

    def _check_of_a_sum(self, actual: Tensors, expected: Tensors) -> str | None:
        """A line that fails for any of the elements, since a GPU loses a race in other places than we do."""
        message = f", {self._charge.message!r}" * bool(self._charge.message)
        for name, right in ((name, each) for name, each in expected.items() if _can_be_checked(each)):
            with Unobserved():
                wide = right.double()
                value, error = float(wide.sum()), abs(float(actual[name].double().nan_to_num(0).sum() - wide.sum()))
                limit = float(f"{_ROUNDING_OF_A_SUM * float(wide.norm()) + 1e-5 * abs(value):.1g}")
            total = f"{name}.sum()" if right.itemsize >= 4 else f"{name}.float().sum()"
            if not right.is_floating_point() and error:
                return f"assert {name}.sum() == {int(value)}{message}"
            if error > 2 * limit > 0:
                return f"assert abs({total} {'-' if value > 0 else '+'} {abs(value):.7g}) < {limit}{message}"
        return None


def _is_whole(simulation: Simulation) -> bool:
    return not any(each.gap for each in simulation.launches)


def _can_be_checked(tensor: torch.Tensor | None) -> bool:
    return tensor is not None and tensor.numel() > 0 and "x2" not in str(tensor.dtype)


def _worst(
    name: str, actual: torch.Tensor, right: torch.Tensor
) -> tuple[float, str, tuple[int, ...], float, float] | None:
    """The error's share of the greatest value, the name, the index, the right value and the error.

    What the simulator has made NaN, as nothing has written it, is most often 0 on a GPU.
    """
    with Unobserved():
        a, b = actual.double().nan_to_num(0, math.inf, -math.inf), right.double()
        scale = float(b.nan_to_num(0, 0, 0).abs().max()) or 1.0
        errors = torch.where(b.isfinite(), (a - b).abs().clamp(max=2 * scale), 0)
        index = tuple(map(int, numpy.unravel_index(int(errors.argmax()), errors.shape)))
        error, value = float(errors[index]), float(b[index])
    is_gross = error > (_GROSS_ERROR * scale if right.is_floating_point() else 0)
    return (error / scale, name, index, value, error) if is_gross else None
