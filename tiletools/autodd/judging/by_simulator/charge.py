"""What a candidate kernel must show in the simulator, and what it has shown."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from tiletools.autodd.judging.running.samples import Sample
from tiletools.core.model.failure import Failure


@dataclass(frozen=True)
class Exhibit:
    """How a kernel shows the fault."""

    program: str  # the kernel with its harness
    is_whole: bool  # all blocks have run
    is_wrong: bool = False  # a value is, and the program checks it
    needs_ptx: bool = True  # the source level finds nothing
    needs_indices: bool = False  # with zeros in the integer tensors, nothing is found
    needs_guards: bool = False  # it reaches past the end of a tensor, where TileLang guards it
    habits: frozenset[str] = frozenset()  # see `hearing.habits_of`


@dataclass(frozen=True, eq=False)
class Charge:
    """The script's finding, and inputs like those of its launch. The `first` exhibit sets the standard."""

    failure: Failure
    sample: Sample
    target: Mapping[str, object]
    budget: float | None
    filled: Mapping[str, int] = field(default_factory=dict)  # tensors that get one value
    message: str | None = None  # text that the program's error must have
    first: Exhibit | None = None
