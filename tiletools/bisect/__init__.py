"""Runs a script under other releases of TileLang, to find the one that broke or mended it. See docs/bisect.md."""

from typing import TYPE_CHECKING

from tiletools.core.exports import lazy_exports

if TYPE_CHECKING:
    from tiletools.bisect.history import Attempt as Attempt
    from tiletools.bisect.history import History as History
    from tiletools.bisect.history_search import find_history as find_history
    from tiletools.bisect.moved_names import MovedName as MovedName
    from tiletools.bisect.moved_names import find_moved_names as find_moved_names
    from tiletools.bisect.moved_names import is_about_a_name as is_about_a_name

__all__: list[str] = []  # these serve `report`, and may change

__getattr__ = lazy_exports(
    __name__,
    {
        "Attempt": "history",
        "History": "history",
        "find_history": "history_search",
        "MovedName": "moved_names",
        **dict.fromkeys(("find_moved_names", "is_about_a_name"), "moved_names"),
    },
)
