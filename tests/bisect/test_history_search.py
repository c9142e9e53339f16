"""The choice of releases. In a history, `+` works, `x` fails, `o` fails in another way and `?` cannot be installed."""

import pytest

from tiletools.bisect.history import Attempt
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
