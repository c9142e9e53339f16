"""The names of the arguments of TileLang's tile operations, which the IR has only by position."""

from __future__ import annotations

import re

_DENSE = "A B C transpose_A transpose_B M N K policy clear_accum"
_SPARSE = "A E B C transpose_A transpose_E transpose_B M N K policy clear_accum"
_STRIDES = "stride_A stride_B offset_A offset_B k_pack wg_wait"  # only older releases have these
_BARRIER, _SCALES = "mbar C_row C_column", "SFA SFB k_start"

# By the operator's last word: each list of arguments that a supported release gives it.
_FORMS = {
    r"(\w+_)?gemm(_py|_blockscaled)?": (
        f"{_DENSE} {_BARRIER}",
        f"{_DENSE} {_BARRIER} {_SCALES}",
        f"{_DENSE} {_STRIDES} {_BARRIER}",
        f"{_DENSE} {_STRIDES} {_BARRIER} {_SCALES}",
        _DENSE,
    ),
    r"(\w+_)?gemm_sp": (
        _SPARSE,
        f"{_SPARSE} {_STRIDES}",
        "A E B C transpose_A transpose_B M N K policy clear_accum k_pack wg_wait",
        "A E B C",
    ),
    r"(\w+_)?copy|transpose|atomic(add|max|min)": ("src dst",),
    r"(c2d_)?im2col": ("src dst nhw_step c_step kernel stride dilation padding",),
    r"fill": ("dst value",),
    r"reduce": ("src dst reduce_type dim clear",),
    r"cum(sum|max)": ("src dst dim reverse",),
    r"reducer_init|reducer_update": ("reducer value",),
    r"finalize_reducer": ("reducer op",),
    r"finalize_reducer_v2": ("reducer dst",),
}


def field_names(operator: str, count: int) -> list[str]:
    """A name for each argument. Of a list that is not known, only those that all forms share are named."""
    forms = [form.split() for pattern, forms in _FORMS.items() if re.fullmatch(pattern, operator) for form in forms]
    names = next((form for form in forms if len(form) == count), forms[-1] if forms else [])
    return [names[at] if at < len(names) else f"arg{at}" for at in range(count)]
