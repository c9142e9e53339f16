"""That a script needs another arch, which is no bug."""

from __future__ import annotations

import os
from dataclasses import dataclass

from tiletools.core.model.arch import ARCHS, CHIPS, Arch
from tiletools.core.model.position import Position, shown_path

MISSING_FEATURE = "MissingFeature"  # the `Failure.name` where the compiler itself raised no error

# A script is never moved to Turing, which lacks too much else.
CANDIDATES = tuple(arch for arch in ARCHS if arch.number >= 80)


@dataclass(frozen=True)
class Need:
    """What a script uses that its arch lacks, and the archs that have it."""

    feature: str  # "T.tma_copy"
    position: Position | None
    archs: tuple[Arch, ...]  # oldest first

    @property
    def chips(self) -> list[Arch]:
        """Those of `archs` that TileLang picks on some GPU."""
        return [arch for arch in self.archs if arch in CHIPS]

    @property
    def oldest(self) -> Arch:
        """The arch to move to."""
        return self.chips[0]

    @property
    def wanted(self) -> str:
        """The archs in words: `sm_90a or newer`, `sm_100a or sm_103a`."""
        *others, last = chips = self.chips
        if len(chips) > 2 and chips == [chip for chip in CHIPS if chip >= chips[0]]:
            return f"{chips[0]} or newer"
        return " or ".join(filter(None, (", ".join(map(str, others)), str(last))))

    def text(self, script: str | os.PathLike[str] | None) -> str:
        """The sentence for a person who is looking at this file."""
        place = self.position
        if place is None:
            return f"needs {self.wanted}: {self.feature}"
        other = "" if place.file == str(script) else f" of {shown_path(place.file)}"
        return f"needs {self.wanted}: {self.feature}, {place.in_words}{other}"

    def as_json(self) -> dict[str, object]:
        """The `needs` object of `--json`."""
        place = {"file": self.position and self.position.file, "line": self.position and self.position.line}
        return {"feature": self.feature, "archs": [arch.name for arch in self.archs], **place}
