"""How much work a run may still do, and how much memory its PyTorch code may hold. A step takes about a nanosecond."""

from __future__ import annotations

import math
import weakref

import torch

_BUDGETS_IN_A_RUN = 10
_SHARE_WHEN_SPENT = 1 / 50
_BYTES_FOR_A_STEP = 0.4  # of the budget: 4 GB by default
_NEGLIGIBLE_BYTES = 1 << 20


class Allowance:
    """Each launch and each op of PyTorch's may take the budget, until the run has taken ten."""

    def __init__(self, budget: float | None) -> None:
        self.budget, self._spent = math.inf if budget is None else budget * 1e9, 0.0
        self.has_refused = False  # some work was left out for it
        self._held: weakref.WeakKeyDictionary[object, int] = weakref.WeakKeyDictionary()

    def renew(self) -> None:
        """As if no work had been done."""
        self._spent, self.has_refused = 0.0, False

    def steps(self, *, sparing: bool = False) -> float:
        """What the next one may take; little, if one is `sparing` because no real value can come of it."""
        is_spent = self._spent > _BUDGETS_IN_A_RUN * self.budget
        return self.budget * (_SHARE_WHEN_SPENT if sparing or is_spent else 1)

    def spend(self, steps: float) -> None:
        """Count work that was done."""
        self._spent += steps

    def has_room_for(self, size: int) -> bool:
        """Whether a new tensor of so many bytes may be computed. It gets a third of the room that is left at most."""
        return size < _NEGLIGIBLE_BYTES or 3 * size + sum(self._held.values()) <= _BYTES_FOR_A_STEP * self.budget

    def hold(self, tensor: torch.Tensor) -> None:
        """Count a tensor's memory for as long as it lives."""
        if tensor.layout == torch.strided and (storage := tensor.untyped_storage()).nbytes() >= _NEGLIGIBLE_BYTES:
            self._held[storage] = storage.nbytes()
