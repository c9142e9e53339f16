"""The marks and ranges that scripts have written, for them to look at. Recording does not depend on it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tiletools.timeline.events import TimedSite

_PAYLOAD_NUMBERS = {None: 0, "int32": 5, "uint32": 6, "float32": 13}  # as IKET numbers them

_sites: dict[tuple[str, str, str | None], TimedSite] = {}


def remember(site: TimedSite) -> None:
    """Enter a site, unless one of its name, kind and payload is there."""
    _sites.setdefault((site.name, site.kind, site.payload), site)


def reset() -> None:
    """Empty the table that `event_table` gives. Kernels that are already built keep their marks."""
    _sites.clear()


def rows(*, payloads: bool) -> list[dict[str, Any]]:
    """The sites in the order in which they were written, under IKET's keys and with their lines."""
    return [
        {
            "name": site.name,
            "event_id": number,
            "kind": site.kind,
            "range_id": number if site.kind == "range" else 0,
            "payload_type": site.payload or "NoPayload",
            "payload_iket_id": _PAYLOAD_NUMBERS[site.payload],
            "runtime_payload_iket_id": _PAYLOAD_NUMBERS[site.payload if payloads else None],
            "file": site.position and site.position.file,
            "line": site.position and site.position.line,
        }
        for number, site in enumerate(tuple(_sites.values()), 1)
    ]
