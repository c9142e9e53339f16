"""The script's own comparisons of kernels' results: which have passed, and what a failed one says."""

from __future__ import annotations

import functools
import inspect
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy
import torch

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.extras import patch_copies
from tiletools.core.compatibility.patches import patch
from tiletools.core.devices.dry.dependence import depends_on_unreal
from tiletools.core.devices.dry.error_causes import Raised
from tiletools.core.devices.dry.instructions import user_sites
from tiletools.core.devices.dry.reads import Origin, Reads
from tiletools.core.devices.dry.unreal import is_unreal
from tiletools.core.devices.simulated.check_syntax import can_end_the_script, expects_failure, is_plainly_asserted
from tiletools.core.devices.simulated.mismatches import Mismatch, Tolerance, mismatch_of
from tiletools.core.devices.simulated.provenance import KernelOutput, Standing, holds_spoilt_values, outputs_behind
from tiletools.core.devices.torch_cuda.storage import Unobserved, marks, tensors_in
from tiletools.core.model.position import Position, user_line

_PAIRING = {"sub", "rsub", "mul", "div", "eq", "ne", "isclose", "dot", "mse_loss", "dist"}
_MOVING = {
    "index",
    "index_select",
    "masked_select",
    "gather",
    "where",
    "masked_fill",
    "clone",
    "_to_copy",
    "copy_",
    "cat",
}
_MOVING |= {"stack", "index_put_", "masked_fill_", "take", "flip", "roll"}
_SEEN = "__tiletools_compared__"  # on an exception that a comparison has accounted for


class OwnChecks:
    """Follows the libraries' comparisons, and those that a script writes by hand."""

    def __init__(self, on_read: Callable[[], None]) -> None:
        self.have_passed = False
        self.mismatches: list[Mismatch] = []
        self.undecided: list[Mismatch] = []  # they fail by no more than rounding
        self._on_read, self._reads, self._inside = on_read, Reads(), threading.local()
        self._pair: tuple[torch.Tensor, torch.Tensor] | None = None  # the latest output that has met a reference
        self._last_read: tuple[KernelOutput, ...] = ()

    def install(self) -> None:
        """Wrap PyTorch's, TileLang's and NumPy's."""
        patch(torch.testing, "assert_close", self._followed(torch.testing.assert_close, None))
        patch_copies("torch_assert_close", self._followed(ties.torch_assert_close.resolve(), True))
        for name in ("assert_allclose", "assert_array_equal"):
            patch(numpy.testing, name, self._followed_arrays(getattr(numpy.testing, name)))

    def saw_op(self, name: str, inputs: Sequence[torch.Tensor], results: Sequence[torch.Tensor]) -> None:
        """PyTorch has computed with a kernel's output. One number that comes of a comparison speaks for it."""
        if getattr(self._inside, "comparison", False):
            return
        if name not in _MOVING and any(not each.is_floating_point() for each in results):
            for each in filter(holds_spoilt_values, inputs):  # what comes of them no longer shows that
                self._settle(outputs_behind([each]), fine=False)
        is_pair = name in _PAIRING and len(inputs) == 2 and inputs[0].shape == inputs[1].shape and inputs[0].numel() > 1
        if is_pair and len(own := [each for each in inputs if outputs_behind([each])]) == 1:
            if name != "mul" or not self._pair or outputs_behind(self._pair) != outputs_behind(own):
                is_first = not marks(own[0]).get("compared")
                self._pair = (own[0], inputs[own[0] is inputs[0]]) if is_first else self._pair
        elif not any(marks(each).get("compared") for each in inputs):
            return
        for each in results:
            marks(each)["compared"] = True
            if each.numel() == 1 and each.is_floating_point() and name not in _PAIRING and not is_unreal(each):
                self._settle(outputs_behind([each]), fine=bool(each.isfinite()))

    def saw_read(self, name: str, tensors: list[torch.Tensor], value: object, rest: tuple, options: dict) -> None:
        """The script has read a kernel's output, or something computed from it."""
        if getattr(self._inside, "comparison", False):
            return
        self._on_read()
        self._reads.note(Origin.DATA)
        self._last_read = outputs_behind(tensors)
        if not (line := user_line()) or expects_failure(line):
            return
        if name in ("allclose", "equal"):
            given = {"rtol": 1e-5, "atol": 1e-8, **dict(zip(("rtol", "atol"), rest, strict=False)), **options}
            tolerance = Tolerance(0, 0) if name == "equal" else Tolerance(given["rtol"], given["atol"])
            self._passed(tensors) if value else self._failed(tensors, tolerance)
        elif name == "__bool__" and is_plainly_asserted(line) and tensors[0].dtype == torch.bool:
            self.have_passed |= bool(value)
            self._settle(self._last_read, fine=True) if value else self._failed_by_hand(line, AssertionError())
        else:
            self.have_passed |= can_end_the_script(line)

    def explain(self, error: BaseException) -> bool:
        """Whether an exception is a comparison that has failed. One that was written by hand is noted now."""
        if _SEEN not in vars(error):
            raised = Raised(error)
            is_check = raised.by_script or isinstance(error, AssertionError | SystemExit)
            vars(error)[_SEEN] = bool(is_check and self._reads.count and depends_on_unreal(self._reads, raised.stack))
            if vars(error)[_SEEN]:
                self._failed_by_hand(Position(raised.stack[0].file, raised.stack[0].line), error)
        return bool(vars(error)[_SEEN])

    def is_undecided(self, error: BaseException) -> bool:
        """Whether an exception follows from a comparison that fails by no more than rounding."""
        return bool(self.undecided) and not self.mismatches and self.explain(error) and not self.mismatches

    def _failed_by_hand(self, position: Position, error: BaseException) -> None:
        known = [each.output for each in self.mismatches]
        if any(each in known for each in self._last_read) or any(e.finding.other == position for e in self.undecided):
            return
        if self._pair and set(outputs_behind(self._pair)) & set(self._last_read):
            with Unobserved():
                found = mismatch_of(*self._pair, None, position)
            if found and found.is_rounding:
                self.undecided.append(found)
                return
        else:
            found = None
        said = str(error).partition("\n")[0]
        self._count(found or Mismatch.of_a_check(self._last_read[-1], position, said), self._last_read)

    def _count(self, found: Mismatch, outputs: Sequence[KernelOutput]) -> None:
        """The doubtful elements are the cause if they are among the wrong ones, and else they are beside the point."""
        self.mismatches.append(found)
        for each in (each for output in outputs for each in output.suspicions):
            if found.has_spoilt and each.standing is not Standing.DISMISSED:
                each.standing = Standing.CONFIRMED
            elif each.is_about_gaps and each.standing is Standing.OPEN:
                each.standing = Standing.UNCHECKED

    def _passed(self, tensors: Sequence[torch.Tensor]) -> None:
        behind, self.have_passed = outputs_behind(tensors), True
        shape = tuple(tensors[0].shape)  # the same comparison with another tolerance has the last word
        self.mismatches, self.undecided = (
            [
                each
                for each in own
                if not (each.output in behind and each.shape == shape and each.reference in map(_identity, tensors))
            ]
            for own in (self.mismatches, self.undecided)
        )
        with Unobserved():  # TileLang's comparison lets some elements be wrong, even NaN
            is_doubted = any(each.suspicions for each in behind)
            nans = {int(each.float().isnan().sum()) for each in tensors} if is_doubted and len(tensors) == 2 else ()
        self._settle(behind, fine=len(nans) < 2)

    def _failed(self, tensors: Sequence[torch.Tensor], tolerance: Tolerance) -> bool | None:
        """Whether it counts as failed; None if the values are not the cause."""
        actual, expected = sorted(tensors, key=lambda each: not outputs_behind([each]))
        with Unobserved():
            found = mismatch_of(actual, expected, tolerance, user_line())
        if found and found.is_rounding:
            self.undecided.append(found)
        elif found:
            self._count(found, outputs_behind(tensors))
        if found:
            found.reference = _identity(expected)
        return None if found is None else not found.is_rounding

    def _settle(self, outputs: Sequence[KernelOutput], *, fine: bool) -> None:
        for suspicion in (each for output in outputs for each in output.suspicions):
            if fine and suspicion.standing is Standing.OPEN:
                suspicion.standing = Standing.UNCHECKED
            elif not fine and suspicion.standing in (Standing.OPEN, Standing.UNCHECKED):
                suspicion.standing = Standing.CONFIRMED

    def _followed(self, compare: Callable[..., Any], passed: object) -> Callable[..., Any]:
        @functools.wraps(compare)
        def followed(*args: Any, **options: Any) -> Any:
            tensors = tensors_in((args, options))
            line = user_line()
            if not outputs_behind(tensors) or any(map(is_unreal, tensors)) or (line and expects_failure(line)):
                return compare(*args, **options)
            self._on_read()
            try:
                self._inside.comparison = True
                result = compare(*args, **options)
            except AssertionError as error:
                given = inspect.signature(compare).bind(*args, **options)
                given.apply_defaults()
                half = len(tensors) // 2
                pairs = [pair for pair in zip(tensors[:half], tensors[half:], strict=False) if outputs_behind(pair)]
                counts = [self._failed(pair, _tolerance(given.arguments, pair)) for pair in pairs]
                if False in counts and True not in counts:
                    return passed
                vars(error)[_SEEN] = True in counts
                raise
            finally:
                self._inside.comparison = False
            self._passed(tensors)
            return result

        return followed

    def _followed_arrays(self, compare: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(compare)
        def followed(*args: Any, **options: Any) -> None:
            compare(*args, **options)
            if self._reads.count and depends_on_unreal(self._reads, user_sites(sys._getframe())):
                self.have_passed = True
                self._settle(self._last_read, fine=True)

        return followed


def _identity(tensor: torch.Tensor) -> object:
    return marks(tensor).setdefault("identity", object()), tensor.storage_offset()


def _tolerance(given: Mapping[str, Any], pair: Sequence[torch.Tensor]) -> Tolerance:
    if given["rtol"] is not None:
        return Tolerance(given["rtol"], given["atol"])
    usual = {torch.float16: 1e-3, torch.bfloat16: 1.6e-2, torch.float32: 1.3e-6, torch.float64: 1e-7}.get(pair[0].dtype)
    return Tolerance(usual, 1e-5) if usual else Tolerance(0, 0)
