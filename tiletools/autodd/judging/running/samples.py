"""What is known of a script's run: the arguments of its launches, and the comparison that it made."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tiletools.core.model.kernel import Launch, Spread


@dataclass(frozen=True)
class Sample:
    """The event for a launch that is about to begin."""

    launch: Launch
    spreads: Mapping[str, Spread]  # by the parameter's name
    alone: str | None  # a program that defines only this kernel, and compiles it

    def without_floats(self) -> Sample:
        """With zeros in place of the floats, which seldom matter to a bad access or a hang."""
        integers = [each.name for each in self.launch.arguments if "int" in each.dtype]
        return replace(self, spreads={name: self.spreads[name] for name in integers if name in self.spreads})

    def extremes(self) -> list[dict[str, int]]:
        """Each integer tensor at each end of its range, which is the plainest way to write a bad index."""
        spreads = self.without_floats().spreads.items()
        ends = ((name, int(end)) for name, each in spreads for end in (each.high, each.low) if end)
        return [dict([each]) for each in dict.fromkeys(ends)]


@dataclass(frozen=True)
class ScriptCheck:
    """The last time that the script held two tensors against each other."""

    shape: tuple[int, ...]
    spreads: tuple[Spread, ...]  # of the two, and of their difference
    tolerance: tuple[float, float] | None  # atol and rtol; None if the script has its own measure
    wrong: float  # the share of the elements that differ
    not_finite: bool


@dataclass
class SampleLog:
    """Collects the events of a run that `recorded` has set up."""

    samples: list[Sample] = field(default_factory=list)  # the latest of each distinct launch, in their order
    comparison: ScriptCheck | None = None

    def take(self, event: object) -> None:
        """Add an event from the worker."""
        if isinstance(event, Sample):
            self.samples = [*(each for each in self.samples if each.launch != event.launch), event]
        elif isinstance(event, Ended):
            self.comparison = event.comparison


@dataclass(frozen=True)
class Ended:
    """The event at the end of the script."""

    comparison: ScriptCheck | None
