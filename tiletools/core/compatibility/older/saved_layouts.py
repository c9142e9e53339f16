"""Loads saved IR whose layouts use the process's own variables `_i`, `_j` and `_rep`, as older releases' do.

Loading makes new variables of those names, which TileLang would take for unbound ones.
"""

from __future__ import annotations

import functools
import json
from typing import Any

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.nodes import Expr, Var

_KINDS = ("tl.Layout", "tl.Fragment")
_MOST_AXES = 12


def load_ir(text: str) -> Any:
    """`load_json`, for any release."""
    if '"forward_vars' in text or not any(f'"{each}"' in text for each in _KINDS):
        return ties.load_json(text)
    graph = json.loads(text)
    layouts = [at for at, node in enumerate(graph["nodes"]) if node["type"] in _KINDS]
    graph["nodes"].append({"type": "ffi.Array", "data": [graph["root_index"], *layouts]})
    root, *loaded = ties.load_json(json.dumps({**graph, "root_index": len(graph["nodes"]) - 1}))
    for layout in loaded:
        info = type(layout).__tvm_ffi_type_info__
        for field in (*info.fields, *info.parent_type_info.fields):
            if field.name == "forward_index":
                field.setter(layout, ties.convert([_rebound(each) for each in field.getter(layout)]))
            elif field.name == "forward_thread":
                field.setter(layout, _rebound(field.getter(layout)))
    return root


def _rebound(expression: Expr) -> Expr:
    own = _placeholders()
    return ties.substitute(expression, {e: own[e.name] for e in ties.undefined_vars(expression) if e.name in own})


@functools.cache
def _placeholders() -> dict[str, Var]:
    sample = ties.Fragment([1] * _MOST_AXES, forward_fn=lambda *indices: (indices[-1], indices[0]), replicate=2)
    return {str(each.name): each for each in sample.get_forward_vars()}
