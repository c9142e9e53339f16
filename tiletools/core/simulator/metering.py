"""Counts a launch's work, and chooses which of its blocks run, and which of them together.

The first and the last block go ahead. Their work says whether the budget allows all, and how many fit into a batch.
"""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from tiletools.core.model.finding import Finding
from tiletools.core.simulator.number_types import Array, NotModelled

Company = Literal[
    "any", "alone", "in order", "all"
]  # with whom a cluster may run; `in order` it may wait for earlier ones

_LANES_IN_A_BATCH = 1 << 20
_BYTES_IN_A_BATCH = 1 << 27
_SAMPLE_SHARE = 1 / 16  # of the budget: what is past it gives no values anyway


@dataclass(frozen=True)
class Ration:
    """What a launch may take, in steps of about a nanosecond."""

    budget: float = math.inf
    limit: float = math.inf  # at which even the blocks that go ahead are stopped
    block: tuple[int, int, int] = (0, 0, 0)  # one that is in any sample
    on_progress: Callable[[int, int], None] = lambda done, blocks: None
    jobs: int = 1  # the cores for the `ptx` level


class OverBudget(Exception):
    """The launch has done all the work that it may."""


class Halted(Exception):
    """The launch cannot end: it would hang, or an assertion has failed."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.message)
        self.finding = finding


@dataclass
class Meter:
    """One pass through a launch. A later pass is given the `plans` of the first, and so runs the same blocks."""

    ration: Ration
    plans: list[list[Array]] = field(default_factory=list)  # the clusters of each batch of each grid
    limit: float = math.inf
    work: int = 0  # the steps that grow with the lanes
    overhead: int = 0  # those that a batch takes whatever its size
    widest: int = 1  # the most lanes of one access in a block
    footprint: int = 0  # the most bytes that one block may come to
    blocks: int = 0
    blocks_run: int = 0
    grids: int = 0
    follows_a_sample: bool = False  # a grid has begun without all the results of an earlier one

    def spend(self, work: int, overhead: int) -> None:
        """Count work."""
        self.work += work
        self.overhead += overhead

    def run_grid(
        self,
        sizes: Sequence[int],
        cluster: Sequence[int],
        company: Company,
        run: Callable[[Array], None],
        run_elsewhere: Callable[[Sequence[Array]], Iterable[None]] = lambda batches: (),
    ) -> None:
        """Give `run` the x, y and z of each batch's blocks. Those of a cluster are neighbours, by their ranks.

        `run_elsewhere` may do the first few of some independent batches in its place, and yields after each.
        """
        if any(size <= 0 or size % each for size, each in zip(sizes, cluster, strict=True)):
            raise NotModelled(f"no GPU launches a grid of {tuple(sizes)} blocks in clusters of {tuple(cluster)}")
        counts = [size // each for size, each in zip(sizes, cluster, strict=True)]
        members = np.stack(np.unravel_index(np.arange(math.prod(cluster)), cluster, order="F"), -1)
        self.follows_a_sample |= self.blocks_run < self.blocks
        self.blocks, self.grids = self.blocks + math.prod(sizes), self.grids + 1
        if is_new := len(self.plans) < self.grids:
            self.plans.append([])
        plan = self.plans[self.grids - 1]
        planned = self._batches(counts, cluster, company) if is_new else iter(plan)

        def blocks_of(clusters: Array) -> Array:
            corners = np.stack(np.unravel_index(clusters, counts, order="F"), -1) * cluster
            return (corners[:, None] + members).reshape(-1, 3)

        for count in (1, None):  # what is planned after the first batch depends on its work
            waiting = collections.deque(itertools.islice(planned, count))
            elsewhere = run_elsewhere([*map(blocks_of, waiting)]) if company == "any" else ()
            for is_done in itertools.chain((True for _ in elsewhere), itertools.repeat(False)):
                if not waiting:
                    break
                plan += [clusters := waiting.popleft()] * is_new
                if not is_done:
                    self.footprint = 0
                    run(blocks_of(clusters))
                self.blocks_run += len(clusters) * len(members)
                self.ration.on_progress(self.blocks_run, self.blocks)

    def _batches(self, counts: Sequence[int], cluster: Sequence[int], company: Company) -> Iterator[Array]:
        total, budget = math.prod(counts), self.ration.budget
        if company == "all":
            yield np.arange(total)
            return
        ahead, before = np.unique([0, total - 1] if company == "any" else [0]), (self.work, self.overhead)
        yield ahead
        work, overhead = (self.work - before[0]) / len(ahead), self.overhead - before[1]
        most = min(_LANES_IN_A_BATCH // self.widest, _BYTES_IN_A_BATCH // max(1, self.footprint)) // math.prod(cluster)
        size = max(1, most) if company == "any" else 1
        each, left = work + overhead / size, budget - self.work - self.overhead
        if each * (total - len(ahead)) <= left:
            for first in range(1, end := total - len(ahead) + 1, size):
                yield np.arange(first, min(first + size, end))
            return
        affordable = int(max(0, min(left, budget * _SAMPLE_SHARE)) / each)
        if company == "in order":
            sample = np.arange(1, min(total, 1 + affordable))
        else:
            watched = [at // each for at, each in zip(self.ration.block, cluster, strict=True)]
            corners = itertools.product(*((0, count - 1) for count in counts))
            chosen, *edges = (np.ravel_multi_index(at, counts, "clip", "F") for at in (watched, *corners))
            seeded = np.random.default_rng(0).integers(total, size=affordable)
            others = [number for number in dict.fromkeys([*edges, *seeded]) if number not in ahead]
            sample = np.setdiff1d([chosen, *others[: affordable if each > left / 8 else max(affordable, 6)]], ahead)
        for first in range(0, len(sample), size):
            yield sample[first : first + size]
