"""The pass configs that may avoid a failure: those that choose another way to compile the same kernel."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from tiletools.core.compatibility.extras import pass_config_names
from tiletools.core.compatibility.release import ir_name
from tiletools.core.workers.runner import run_in_worker

Switch = tuple[str, Any]

# Each key, with the value that it does not have by default. Those that most often help come first. Left out are
# the switches that only silence a check or a warning, `tl.disable_thread_storage_sync`, which breaks the kernel,
# and `tl.disable_tma_lower`, which is deprecated.
_SWITCHES: dict[str, Any] = {
    "tl.disable_warp_specialized": True,
    "tl.disable_wgmma": True,
    "tl.disable_vectorize_256": True,
    ir_name("disable_vectorize"): True,
    "tl.enable_async_copy": False,
    "tl.force_let_inline": True,
    "tl.layout_cost_model": "io-aware",
    "tl.reducer_force_baseline": True,
    "tl.enable_fp32x2_reduction": False,
    "tl.if_stmt_binding_inline_replayable_binds": False,
    "tl.Simplify": {"enable_simplify_let_inline": False},
    "tl.disable_safe_memory_legalize": True,
    "tl.disable_loop_unswitching": True,
    "tl.disable_shuffle_elect": True,
    "tl.enable_auto_warp_specialization": "role_based",  # away from `tl.disable_warp_specialized`, which undoes it
    ir_name("disable_storage_rewrite"): True,
    "tl.config_index_bitwidth": 64,
    "tl.disable_shared_memory_reuse": True,
    "tl.enable_aggressive_shared_memory_merge": True,
}
_OTHER_VALUE = {"tl.layout_cost_model": "register-count", "tl.config_index_bitwidth": 32, "tl.Simplify": {}}
_ONLY_ON = ("tl.enable_auto_warp_specialization",)  # no value turns it off
# Worth turning off where a kernel has turned them on.
_RISKY = (
    "tl.disable_thread_storage_sync",
    "tl.enable_fast_math",
    "tl.enable_lower_ldgstg",
    "tl.enable_lower_ldgstg_predicated",
    "tl.loop_unswitching_allow_non_trivial_else",
    "tl.storage_rewrite_detect_inplace",
)
_CAUTIONS = {
    "tl.disable_safe_memory_legalize": "it removes the bounds checks of global memory",
    ir_name("disable_vectorize"): "loads and stores become scalar, which is slow",
    "tl.disable_wgmma": "GEMMs lose Hopper's tensor core instructions",
}


def switches_for(own: Mapping[str, Any]) -> list[Switch]:
    """What to try for a kernel with these pass configs. A switch that it has set already is tried unset."""
    flipped = [
        (key, _OTHER_VALUE.get(key, not value) if own.get(key) == value else value)
        for key, value in _SWITCHES.items()
        if not (key in _ONLY_ON and key in own)
    ]
    switches = [*((key, False) for key in _RISKY if own.get(key)), *flipped]
    return [each for each in switches if each[0] in _known_configs()]


@functools.cache
def _known_configs() -> list[str]:
    """Those of the installed release."""
    return run_in_worker(pass_config_names).unwrap()


def caution_for(pass_configs: Mapping[str, Any]) -> str:
    """What else a user gets with these switches, if that is worth a warning."""
    return "; ".join(_CAUTIONS[key] for key, value in pass_configs.items() if value is True and key in _CAUTIONS)
