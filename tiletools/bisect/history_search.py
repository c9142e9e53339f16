"""Chooses the releases to try. Like `git bisect`, it takes a failure to last from one release to another."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tiletools.bisect.attempting import attempt, stop_attempts
from tiletools.bisect.history import Attempt, History, Standing
from tiletools.bisect.moved_names import find_moved_names
from tiletools.bisect.package_index import size_of_download
from tiletools.bisect.release_cache import Edition, cache_folder, edition_for, known_editions
from tiletools.bisect.trace_difference import with_difference
from tiletools.core.errors import ToolError, UsageError
from tiletools.core.model.arch import find_arch
from tiletools.core.model.failure import Failure
from tiletools.core.model.request import Request
from tiletools.core.workers.runner import available_cores, job_threads

_NOT_NEEDED = Attempt(doubt="the search did not need it", is_skipped=True)


class ReleaseSearch:
    """Over the releases `0` to `count - 1`. `judge` tries several at once."""

    def __init__(self, count: int, judge: Callable[[Sequence[int]], Sequence[Attempt]], jobs: int) -> None:
        self._count, self._judge, self._jobs = count, judge, jobs
        self.attempts: dict[int, Attempt] = {}
        self.sought: Failure | None = None

    def visit(self, places: Sequence[int]) -> None:
        """Try those that have not been."""
        new = [each for each in dict.fromkeys(places) if each not in self.attempts]
        self.attempts.update(zip(new, self._judge(new), strict=True))

    def having(self, standing: Standing) -> list[int]:
        """In their order."""
        return sorted(at for at, each in self.attempts.items() if each.standing(self.sought) == standing)

    def follow(self, start: int) -> tuple[int | None, int | None, int | None, int | None]:
        """The last good and the first bad release, and the last bad and the one that mends it."""
        if works := not self.attempts[start].failure:
            self._narrow(lambda: self._round_the_latest_failure(start))
            if (start := max((each for each in self.having("fails") if each < start), default=-1)) < 0:
                return None, None, None, None
            self.sought = self.attempts[start].failure
            self._narrow(lambda: self._before(start) if self._before(start)[0] >= 0 else (0, 0))
        else:
            self.sought = self.attempts[start].failure
            self._narrow(lambda: self._before(start))
            self.visit([self._count - 1])
            self._narrow(lambda: self._after(start) if self._after(start)[1] < self._count else (0, 0))
        (good, first), (last, mended) = self._before(start), self._after(start)
        return (
            good if good >= 0 else None,
            None if works and good < 0 else first,
            last,
            mended if mended < self._count else None,
        )

    def _before(self, start: int) -> tuple[int, int]:
        good = max((each for each in self.having("ok") if each < start), default=-1)
        return good, min(each for each in self.having("fails") if each > good)

    def _after(self, start: int) -> tuple[int, int]:
        good = min((each for each in self.having("ok") if each > start), default=self._count)
        return max(each for each in self.having("fails") if each < good), good

    def _round_the_latest_failure(self, start: int) -> tuple[int, int]:
        """Until one fails, a release that works says nothing of those after it."""
        failing = [each for each in self.having("fails") if each < start]
        return self._after(failing[-1]) if failing else (-1, start)

    def _narrow(self, ends: Callable[[], tuple[int, int]]) -> None:
        while between := [each for each in range(*ends())[1:] if each not in self.attempts]:
            count = min(self._jobs, len(between))
            self.visit([between[(each + 1) * len(between) // (count + 1)] for each in range(count)])


def find_history(
    request: Request,
    tell: Callable[[str], None],
    say: Callable[[str], None],
    *,
    good: str | None = None,
    bad: str | None = None,
    every: bool = False,
    jobs: int | None = None,
    lowering: float = 60,
    known: Attempt | None = None,
) -> History:
    """`tell` hears what is being done, and `say` what is downloaded. `known` is the installed release's verdict."""
    tell("listing the releases")
    editions, is_online = known_editions()
    ends = {text: edition_for(text, editions, is_online=is_online) for text in filter(None, (good, bad))}
    editions = sorted({*editions, *ends.values()})
    if good and bad:
        if ends[good] == ends[bad]:
            raise UsageError("--good and --bad name the same release")
        editions = [each for each in editions if min(ends.values()) <= each <= max(ends.values())]
    own = next((each for each in editions if each.is_installed), None)
    start = editions.index(ends[bad] if bad else own or editions[-1])
    jobs, request = jobs or min(available_cores(), 4), replace(request, allow_writes=False)

    def judge(places: Sequence[int], *, any_arch: bool = False) -> list[Attempt]:
        chosen = [editions[each] for each in places]
        _announce([each for each in chosen if each.needs_download], say)
        tell(f"trying TileLang {' and '.join(each.name for each in chosen)}")
        with job_threads(jobs) as pool:
            try:
                return list(pool.map(lambda each: attempt(each, request, lowering, any_arch=any_arch), chosen))
            finally:
                stop_attempts()

    search = ReleaseSearch(len(editions), judge, jobs)
    first = search.attempts[start] = known if known and editions[start] is own else judge([start], any_arch=True)[0]
    if first.is_skipped:
        raise ToolError(f"TileLang {editions[start].name}: {first.doubt}")
    if bad and not first.failure:
        raise ToolError(f"no failure was found on {bad}, which --bad names: {first.detail}")
    request = replace(request, arch=find_arch(first.arch)) if not (first.failure and first.failure.need) else request
    search.visit(range(len(editions)) if every else [editions.index(ends[good])] if good else [])
    if good and (named := search.attempts[editions.index(ends[good])]).failure:
        raise ToolError(f"the script fails on {good}, which --good names: {named.detail}")
    places = search.follow(start)
    attempts = {each.name: search.attempts.get(at, _NOT_NEEDED) for at, each in enumerate(editions)}
    keys = ("last_good", "first_bad", "last_bad", "mended_in")
    found: dict[str, Any] = {key: editions[at].name for key, at in zip(keys, places, strict=True) if at is not None}
    history = History(attempts, own.name if own else None, first.arch, search.sought, is_offline=not is_online, **found)
    if search.sought and places[2] is not None:
        history = replace(history, moved=find_moved_names(search.sought, editions[places[2]].folder))
    sides = next((each for each in (places[:2], places[2:]) if None not in each), None)
    return with_difference(history, [editions[each or 0] for each in sides], request, tell) if sides else history


def _announce(editions: Sequence[Edition], say: Callable[[str], None]) -> None:
    for each in editions:
        size = size_of_download(each.address)
        amount = f"{size / 1e6:.0f} MB" if size else "of a size that the index does not give"
        say(f"downloading TileLang {each.name} ({amount}) and its TVM-FFI into {cache_folder()}")
