"""Searches for the small changes to a user's own files with which a failing script works. It serves `report`."""

from typing import TYPE_CHECKING

from tiletools.core.exports import lazy_exports

if TYPE_CHECKING:
    from tiletools.fixes.checked_fix import CheckedFix as CheckedFix
    from tiletools.fixes.fix_search import find_fixes as find_fixes

__all__: list[str] = []

__getattr__ = lazy_exports(__name__, {"CheckedFix": "checked_fix", "find_fixes": "fix_search"})
