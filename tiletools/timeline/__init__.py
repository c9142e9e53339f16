"""Where a kernel's time goes: marks and ranges that each warp records with the GPU's timers."""

from typing import TYPE_CHECKING

from tiletools.core.exports import lazy_exports

if TYPE_CHECKING:
    from tiletools.timeline.collecting import (
        disable_runtime_payloads,
        enable_runtime_payloads,
        event_table,
        runtime_payloads_enabled,
    )
    from tiletools.timeline.folder_setting import output_dir, output_path, profile_command, set_output_dir, trace_files
    from tiletools.timeline.marks import (
        PayloadSpec,
        mark,
        payload,
        range,
        range_end,
        range_pop,
        range_push,
        range_start,
    )
    from tiletools.timeline.scopes import disable, enable, is_enabled, session
    from tiletools.timeline.site_table import reset

__all__ = [
    "PayloadSpec",
    "disable",
    "disable_runtime_payloads",
    "enable",
    "enable_runtime_payloads",
    "event_table",
    "is_enabled",
    "mark",
    "output_dir",
    "output_path",
    "payload",
    "profile_command",
    "range",
    "range_end",
    "range_pop",
    "range_push",
    "range_start",
    "reset",
    "runtime_payloads_enabled",
    "session",
    "set_output_dir",
    "trace_files",
]

__getattr__ = lazy_exports(
    __name__,
    {
        **dict.fromkeys(__all__, "marks"),
        **dict.fromkeys(("disable", "enable", "is_enabled", "session"), "scopes"),
        **dict.fromkeys(
            ("disable_runtime_payloads", "enable_runtime_payloads", "event_table", "runtime_payloads_enabled"),
            "collecting",
        ),
        **dict.fromkeys(
            ("output_dir", "output_path", "profile_command", "set_output_dir", "trace_files"), "folder_setting"
        ),
        "reset": "site_table",
    },
)
