"""The worker's side of an `Experiment`. The cheap questions come first, and CUDA starts only after them."""

from __future__ import annotations

import ast
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy
import torch

from tiletools.autodd.judging.gpu.experiment import Evidence, Experiment
from tiletools.autodd.judging.running.harness import Harness, written_names
from tiletools.autodd.judging.running.opinion import Opinion
from tiletools.core.capture.session import Session
from tiletools.core.compatibility.ties import tilelang
from tiletools.core.compiler.lowering import compiling
from tiletools.core.compiler.passes import Skipping, observing
from tiletools.core.devices.real.building import build_for_gpu
from tiletools.core.devices.real.watch import watched
from tiletools.core.model.failure import Failed
from tiletools.core.model.kernel import Kernel
from tiletools.core.model.request import Launching
from tiletools.core.model.syntax import parse_python

_STEADY_LAUNCHES = 3
_GROSS_ERROR = 0.05
_LISTED_ELEMENTS = 4
_USUAL_MESSAGE = "Tensor-likes are not close!"

Tensors = dict[str, torch.Tensor]


def carry_out(experiment: Experiment, text: str, session: Session) -> Evidence | None:
    """What a candidate shows, or None if it does not count."""
    kernel = session.kernels[0]
    if experiment.target not in (None, kernel.target):
        return None
    if not (harness := Harness.of(text, kernel, experiment.sample, experiment.filled)):
        return None
    if experiment.opinion:
        return _Contest(experiment, session, harness).finding()
    if not experiment.filled:
        return Evidence(_launching_program(experiment, harness, kernel))
    harmless = Harness(text, kernel, experiment.sample, dict.fromkeys(experiment.filled, 0))
    program, harmless_program = (_launching_program(experiment, each, kernel) for each in (harness, harmless))
    return Evidence(program, harmless_program) if program != harmless_program else None


def _launching_program(experiment: Experiment, harness: Harness, kernel: Kernel) -> str:
    return harness.program([harness.launch(), *["torch.cuda.synchronize()"] * kernel.is_cuda], experiment.launches)


@dataclass(frozen=True)
class _Launchable:
    launch: Callable[..., Any]
    code: object  # equal for two builds that cannot differ


class _Contest:
    """Holds a kernel's results against the second opinion's, on the same inputs."""

    def __init__(self, experiment: Experiment, session: Session, harness: Harness) -> None:
        assert experiment.opinion
        self._experiment, self._opinion = experiment, experiment.opinion
        self._session, self._harness, self._kernel = session, harness, session.kernels[0]
        self._written = written_names(self._kernel)
        wanted = experiment.message or ""
        self._message = _USUAL_MESSAGE if wanted in f"AssertionError: {_USUAL_MESSAGE}" else wanted

    def finding(self) -> Evidence | None:
        experiment, first = self._experiment, self._experiment.first
        if not self._written:
            return None
        if first and not first.written.issuperset(self._written):  # an input that is also the output hides the fault
            return None
        bad, good = (self._build(self._kernel, each) for each in (Opinion(), self._opinion))
        if good.code == bad.code:
            return None
        expected = self._launch(good)
        if any(self._worst(self._launch(good), expected) for _ in range(_STEADY_LAUNCHES)):
            return None
        differences = [self._worst(self._launch(bad), expected) for _ in range(experiment.launches)]
        least = min(_GROSS_ERROR, first.error / 2) if first else 0  # or rounding would do, on larger values
        found = [each for each in differences if each and each[0] >= least]
        if not found or (first and first.rate == 1 and len(found) < len(differences)):
            return None
        poisoned = (not first or first.poisoned) and self._survives_poison(expected)
        if first and first.poisoned and not poisoned:
            return None
        error, name, index = found[0]
        rate = len(found) / len(differences)
        program = self._harness.program(self._lines(expected[name], name, index), 1 if rate == 1 else int(10 / rate))
        return Evidence(
            program,
            message=self._message,
            written=frozenset(self._written),
            error=error,
            rate=rate,
            poisoned=poisoned,
        )

    def _survives_poison(self, expected: Tensors) -> bool:
        """Whether the good build reads no buffer before it writes it. The second kernel fills them with NaN first."""
        try:
            return not self._worst(self._launch(self._build(self._session.kernels[-1], self._opinion)), expected)
        except Failed:
            return False

    def _build(self, kernel: Kernel, opinion: Opinion) -> _Launchable:
        kernel = (kernel.for_arch(opinion.arch) if opinion.arch else kernel).with_configs(opinion.pass_configs)
        skipped = frozenset(filter(None, [opinion.skipped_pass]))
        if kernel.is_cuda:
            built = build_for_gpu(kernel, replace(self._launching, skipped_passes=skipped))
            if built.excess:
                raise Failed(built.excess)
            return _Launchable(built.adapter, built.binary.cubin)

        with compiling(kernel), self._session.as_script(), observing(Skipping(skipped)):
            compiled = tilelang.compile(kernel.func, target=kernel.target["kind"], pass_configs=kernel.pass_configs)
        return _Launchable(compiled, object())

    @property
    def _launching(self) -> Launching:
        return self._experiment.request.launching

    @functools.cached_property
    def _inputs(self) -> dict[str, Any]:
        return self._harness.arguments()

    def _launch(self, build: _Launchable) -> Tensors:
        written = {name: self._harness.copy_of(name, self._inputs[name]) for name in self._written}
        with watched(self._kernel, self._launching.seconds):
            build.launch(*{**self._inputs, **written}.values())
        return {name: each.cpu() for name, each in written.items()}

    def _tolerance(self, tensor: torch.Tensor) -> tuple[float, float]:
        usual = 0.0 if not tensor.is_floating_point() else 1e-2
        return self._experiment.tolerance or (usual, usual)

    def _worst(self, actual: Tensors, expected: Tensors) -> tuple[float, str, tuple[int, ...]] | None:
        """The greatest difference beyond the tolerance: its share of the greatest value, its tensor and its index."""
        found = []
        for name, right in expected.items():
            atol, rtol = self._tolerance(right)
            a, b = actual[name].double(), right.double()
            wrong = b.isfinite() & ~torch.isclose(a, b, rtol, atol)
            if wrong.any():
                difference = torch.where(wrong, (a - b).abs().nan_to_num(math.inf), 0)
                index = tuple(map(int, numpy.unravel_index(int(difference.argmax()), difference.shape)))
                found.append((min(1.0, float(difference.max() / b.nan_to_num(0, 0, 0).abs().max())), name, index))
        return max(found, default=None)

    def _lines(self, right: torch.Tensor, name: str, index: tuple[int, ...]) -> list[str]:
        """The launch and the check. Of a build that plain Python cannot make, only the right value is written."""
        harness, opinion = self._harness, self._opinion
        options = "atol={:g}, rtol={:g}".format(*self._tolerance(right))
        options += f", msg={self._message!r}" if self._message != _USUAL_MESSAGE else ""
        if opinion.pass_configs and not opinion.arch and right.double().isfinite().all():
            copies = {each: "expected" if each == name else f"{each}.clone()" for each in self._written}
            return [
                f"expected = {name}.clone()",
                harness.launch(self._good_compilation(), copies),
                harness.launch(),
                f"torch.testing.assert_close({name}, expected, {options})",
            ]
        actual = name
        if right.numel() > _LISTED_ELEMENTS or not right.double().isfinite().all():
            *outer, last = index
            actual = f"{name}[{''.join(f'{each}, ' for each in outer)}{last}:{last + 1}]"
            right = right[(*outer, slice(last, last + 1))]
        values = _rounded(right.tolist(), self._tolerance(right))
        return [harness.launch(), f"torch.testing.assert_close({actual}, {name}.new_tensor({values}), {options})"]

    def _good_compilation(self) -> str:
        call: Any = parse_python(self._harness.compilation, mode="eval").body
        configs = parse_python(repr({**self._kernel.pass_configs, **self._opinion.pass_configs}), mode="eval").body
        call.keywords = [
            *(each for each in call.keywords if each.arg != "pass_configs"),
            ast.keyword("pass_configs", configs),
        ]
        return ast.unparse(call)


def _rounded(value: object, tolerance: tuple[float, float]) -> Any:
    """Nested lists with as many digits as the tolerance needs."""
    if isinstance(value, list):
        return [_rounded(each, tolerance) for each in value]
    return float(f"{value:.6g}") if isinstance(value, float) and tolerance[1] >= 1e-4 else value
