"""What a worker is to find out about an isolated kernel, and what it has found."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from tiletools.autodd.judging.running.opinion import Opinion
from tiletools.autodd.judging.running.samples import Sample
from tiletools.core.model.request import Request
from tiletools.core.workers.runner import Limits


@dataclass(frozen=True)
class Evidence:
    """The outcome of an experiment. The first one sets the standard for all candidates."""

    program: str  # the kernel with its harness
    harmless: str = ""  # the program with zeros in place of the filled indices
    message: str = ""  # with which the program's check fails
    written: frozenset[str] = frozenset()  # the tensors that it writes
    error: float = 0  # the greatest difference from the second opinion, as a share of the greatest value
    rate: float = 1  # the share of the launches that differ
    poisoned: bool = False  # the good build gives the same answer when its buffers start as NaN


@dataclass(frozen=True, eq=False)
class Experiment:
    """With an `opinion`, compare the kernel's results with it. Without one, only write the harness."""

    request: Request
    sample: Sample
    limits: Limits
    filled: Mapping[str, int] = field(default_factory=dict)  # integer tensors that get one value
    opinion: Opinion | None = None
    tolerance: tuple[float, float] | None = None  # atol and rtol
    message: str | None = None  # text that the error must have
    launches: int = 1
    target: Mapping[str, object] | None = None  # the one that a candidate must keep
    first: Evidence | None = None
