"""Functions that find or change a target, for a release that has no registry of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.older.copied_names import replace_everywhere

detectors: dict[str, Callable[[], Any]] = {}
normalizers: dict[str, Callable[[Any], Any]] = {}
_usual = ties.determine_target.resolve()


def register_target_detector(name: str, detect: Callable[[], Any], *, override: bool) -> None:
    detectors[name] = detect


def register_target_normalizer(name: str, normalize: Callable[[Any], Any], *, override: bool) -> None:
    normalizers[name] = normalize


def _determine_target(target: Any = "auto", return_object: bool = False) -> Any:
    if isinstance(target, str) and target == "auto":
        found = [] if ties.Target.current(allow_none=True) else [detect() for detect in detectors.values()]
        return next(filter(None, found), None) or _usual(target, return_object)
    own = _usual(target, return_object)  # it refuses the forms that this release does not take
    return next(filter(None, (normalize(target) for normalize in normalizers.values())), own)


replace_everywhere(_usual, _determine_target)
