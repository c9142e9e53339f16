"""What each compiler pass did to each line of a kernel. See docs/trace.md."""

from typing import TYPE_CHECKING

from tiletools.core.exports import lazy_exports

if TYPE_CHECKING:
    from tiletools.trace.chain import lower_trace, pass_diff
    from tiletools.trace.live import Tracing, create_pass_instrument, disable, enable, reset, tracing
    from tiletools.trace.lower_record import (
        STATUS_CODEGEN,
        STATUS_COMPLETED,
        STATUS_FAILED,
        STATUS_SKIPPED,
        LowerRecord,
    )
    from tiletools.trace.page import framed as framed
    from tiletools.trace.shareable import shareable_page as shareable_page
    from tiletools.trace.two_folders import first_difference as first_difference

__all__ = [
    "STATUS_CODEGEN",
    "STATUS_COMPLETED",
    "STATUS_FAILED",
    "STATUS_SKIPPED",
    "LowerRecord",
    "Tracing",
    "create_pass_instrument",
    "disable",
    "enable",
    "lower_trace",
    "pass_diff",
    "reset",
    "tracing",
]

# The last three are for other tools, and may change.
__getattr__ = lazy_exports(
    __name__,
    {
        **dict.fromkeys(__all__, "lower_record"),
        **dict.fromkeys(("lower_trace", "pass_diff"), "chain"),
        "framed": "page",
        **dict.fromkeys(("Tracing", "create_pass_instrument", "disable", "enable", "reset", "tracing"), "live"),
        "shareable_page": "shareable",
        "first_difference": "two_folders",
    },
)
