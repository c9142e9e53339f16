"""The choice of releases. In a history, `+` works, `x` fails, `o` fails in another way and `?` cannot be installed."""

import pytest

from tiletools.bisect.history import Attempt, History
from tiletools.bisect.history_search import ReleaseSearch
from tiletools.core.model.failure import Failure, Stage

ATTEMPTS = {
    "+": Attempt(established="simulated"),
    "x": Attempt(failure=Failure(Stage.LOWER, "exception", "InternalError", "no layout")),
    "o": Attempt(failure=Failure(Stage.FRONTEND, "exception", "AttributeError", "no such name")),
    "~": Attempt(doubt="it compiles, but its values are not known"),
    "?": Attempt(is_skipped=True),
}


def followed(history, start, jobs):
    search = ReleaseSearch(len(history), lambda places: [ATTEMPTS[history[each]] for each in places], jobs)
    search.visit([start])
    return search.follow(start), len(search.attempts)


@pytest.mark.parametrize("jobs", [1, 2, 4])
@pytest.mark.parametrize(
    ("history", "start", "found"),
    [
        ("+++xxxxx", 7, (2, 3, 7, None)),
        ("++o~?xxx", 7, (1, 5, 7, None)),
        ("ooo~~~~x", 7, (None, 7, 7, None)),
        ("+xxxx+++", 2, (0, 1, 4, 5)),
        ("xxxxx+++", 7, (None, None, 4, 5)),
        ("++++++x+", 7, (5, 6, 6, 7)),
        ("++++++++", 7, (None, None, None, None)),
    ],
)
def test_the_ends_of_a_failure(history, start, found, jobs):
    assert followed(history, start, jobs)[0] == found


def test_it_halves():
    assert followed("+" * 21 + "x" * 43, 63, 1) == ((20, 21, 63, None), 7)


@pytest.mark.parametrize(
    ("history", "ends", "said"),
    [
        ("+~+", {}, ["no failure on 0, 2, for sm_80", "it is not known whether it works on 1"]),
        ("??x", {"first_bad": "2"}, ["no other release could be tried, so nothing was compared"]),
        (
            "oxx",
            {"first_bad": "1"},
            ["no release that was tried works; the oldest with this failure is 1", "it fails in another way on 0"],
        ),
    ],
)
def test_the_conclusions_say_no_more_than_was_seen(history, ends, said):
    attempts = {str(at): ATTEMPTS[each] for at, each in enumerate(history)}
    failure = ATTEMPTS["x"].failure if "x" in history else None
    assert list(History(attempts, "2", "sm_80", failure, **ends).conclusions()) == said
