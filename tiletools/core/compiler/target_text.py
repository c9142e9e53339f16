"""A target as TileLang's tools take it on the command line. Reading one imports nothing."""

from __future__ import annotations

import json
from typing import Any


def parse_target(text: str) -> str | dict[str, Any]:
    """The options of `cuda`, `cuda -arch=sm_90` or a JSON object; any other target stays text.

    `auto` would depend on the machine, so it raises `ValueError`, as bad syntax does.
    """
    text = text.strip()
    if text.startswith("{"):
        try:
            options = json.loads(text)
        except ValueError as error:
            raise ValueError(f"{text} is not valid JSON: {error}") from None
        if "kind" not in options:
            raise ValueError(f'{text} has no "kind"')
        kind = str(options["kind"]).strip()
    else:
        kind, *flags = text.split() or ["auto"]
        options = dict(map(_option, flags)) if kind.lower() == "cuda" else None
    if kind.lower() == "auto":
        raise ValueError("the target must be explicit, as in c, cuda or 'cuda -arch=sm_90a', and not auto")
    return {**options, "kind": "cuda"} if kind.lower() == "cuda" else options or text


def _option(flag: str) -> tuple[str, str]:
    key, equals, value = flag.partition("=")
    if not (key.startswith("-") and key.strip("-") and equals):
        raise ValueError(f"{flag!r} is not an option such as -arch=sm_90a")
    return key.lstrip("-"), value
