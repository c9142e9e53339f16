"""What a script does under each release that was tried, and what follows from that."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from tiletools.bisect.moved_names import MovedName, is_about_a_name
from tiletools.core.model.failure import Failure
from tiletools.core.model.finding import PRESUMED

Standing = Literal["fails", "ok", "other", "skipped"]


@dataclass(frozen=True)
class Attempt:
    """One release's verdict. With no failure, `established` says how far the script was checked."""

    arch: str = ""
    failure: Failure | None = None
    established: str = ""
    doubt: str = ""  # why no failure is no proof: a kernel was not simulated, or its values were not real
    is_skipped: bool = False  # then `doubt` says why

    def standing(self, sought: Failure | None) -> Standing:
        """Only a run that would have shown the failure counts as `ok`."""
        if self.failure:
            return "fails" if sought is None or _alike(self.failure, sought) else "other"
        return "skipped" if self.is_skipped else "other" if self.doubt else "ok"

    @property
    def detail(self) -> str:
        if not (failure := self.failure):
            return self.doubt or self.established
        return f"{f'{failure.position}: ' if failure.position else ''}{failure.summary[:160]}"


def _alike(one: Failure, other: Failure) -> bool:
    """The place inside TileLang that raises an error moves between releases."""
    return one.same_as(other) if one.blame else replace(one, origin="").same_as(replace(other, origin=""))


@dataclass(frozen=True)
class History:
    """`attempts` has every release, from the oldest. `failure` is the one that was followed."""

    attempts: dict[str, Attempt]
    installed: str | None
    arch: str
    failure: Failure | None = None
    last_good: str | None = None
    first_bad: str | None = None
    last_bad: str | None = None
    mended_in: str | None = None
    moved: tuple[MovedName, ...] = ()
    difference: str | None = None  # between the traces on both sides of the change
    first_differing_pass: str | None = None
    is_offline: bool = False

    def conclusions(self) -> Iterator[str]:
        """Each in a few words."""
        names = list(self.attempts)
        having = {
            standing: [name for name, each in self.attempts.items() if each.standing(self.failure) == standing]
            for standing in ("fails", "ok", "other")
        }
        lacks_a_name = self.failure is not None and is_about_a_name(self.failure)
        if sum(map(len, having.values())) == 1:
            yield "no other release could be tried, so nothing was compared"
        elif self.last_good and self.first_bad:
            if names.index(self.first_bad) - names.index(self.last_good) == 1:
                yield f"a regression since {self.first_bad}: it works on {self.last_good}"
            else:
                yield f"a regression after {self.last_good}: it fails since {self.first_bad}; those between cannot tell"
            if lacks_a_name and not self.moved:
                yield f"no new home of that name was found: do without it, or pin tilelang=={self.last_good}"
        elif self.first_bad and not self.mended_in:
            yield f"no release that was tried works; the oldest with this failure is {self.first_bad}"
            if failing := [each for each in having["other"] if self.attempts[each].failure]:
                yield f"it fails in another way on {', '.join(failing)}"
            if lacks_a_name or (
                self.failure and self.failure.blame == "author" and PRESUMED not in self.failure.message
            ):
                yield "so the mistake is probably the script's; `tiletools report` says more"
        if self.mended_in and self.last_bad:
            is_ahead = self.installed in names and names.index(self.installed) < names.index(self.mended_in)
            is_exact = names.index(self.mended_in) - names.index(self.last_bad) == 1
            where = f"in {self.mended_in}" if is_exact else f"after {self.last_bad}, in {self.mended_in} at the latest"
            yield f"{'that name is new' if lacks_a_name else 'mended'} {where}{': upgrade' * is_ahead}"
        if not self.failure and having["ok"]:
            yield f"no failure on {', '.join(having['ok'])}, for {self.arch}"
        if not self.failure and having["other"]:
            yield f"it is not known whether it works on {', '.join(having['other'])}"

    def as_json(self) -> dict[str, object]:
        """The keys of `--json`."""
        releases = [
            {"version": name, "status": each.standing(self.failure), "detail": each.detail}
            for name, each in self.attempts.items()
        ]
        keys = ("installed", "arch", "first_bad", "last_good", "last_bad", "mended_in", "first_differing_pass")
        return {
            "releases": releases,
            **{key: getattr(self, key) for key in keys},
            "moved": [vars(e) for e in self.moved],
        }
