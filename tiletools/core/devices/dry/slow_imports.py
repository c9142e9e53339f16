"""Spares a dry run the imports of SymPy and Dynamo, which turn 0.1 s for a training step into 1.5 s.

`backward`, optimizers, custom ops, shape functions and `assert_close` import them at each call, for a few helpers.
Those do next to nothing while no size is symbolic, no tensor is distributed and nothing is compiled, which holds until
something else imports their module.
"""

from __future__ import annotations

import operator
from types import SimpleNamespace
from typing import Any

import torch

from tiletools.core.compatibility.imports import Import

_ONLY_DISABLE_DYNAMO = ("torch._compile", "torch.optim.optimizer")
_NO_EXPRESSIONS = SimpleNamespace(Basic=())  # for `isinstance`
_SHAPES = "torch.fx.experimental.symbolic_shapes"
_TRUTHS = "expect_true guard_or_false guard_or_true guard_size_oblivious statically_known_true"
_ON_PLAIN_NUMBERS: dict[str, Any] = {
    **dict.fromkeys(_TRUTHS.split(), lambda value, *args, **kwargs: bool(value)),
    "statically_known_false": operator.not_,
    "sym_eq": lambda x, y: list(x) == list(y) if isinstance(x, list | tuple) else x == y,
    "sym_and": lambda *values: all(values),
    "sym_or": lambda *values: any(values),
    **dict.fromkeys(("has_guarding_hint", "has_hint"), lambda size: True),
    **dict.fromkeys(("guarding_hint_or_throw", "size_hint"), lambda size, *args, **kwargs: size),
    "is_nested_int": lambda size: False,
}


class _TorchWithoutDynamo:
    _dynamo = SimpleNamespace(disable=lambda function, *args, **kwargs: function, graph_break=lambda: None)

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)


def plain_helpers(wanted: Import) -> object:
    """What answers such an import, when it stands inside a function; None for any other."""
    importer = wanted.frame.f_globals.get("__name__") if wanted.in_function else None
    if importer and wanted.name == _SHAPES and wanted.members and _ON_PLAIN_NUMBERS.keys() >= set(wanted.members):
        return SimpleNamespace(**_ON_PLAIN_NUMBERS)
    if wanted.name == "torch._dynamo" and not wanted.members and importer in _ONLY_DISABLE_DYNAMO:
        return _TorchWithoutDynamo()
    if wanted.name == "torch.distributed.tensor" and importer == "torch.testing._comparison":
        return SimpleNamespace(DTensor=())
    return _NO_EXPRESSIONS if wanted.name == "sympy" and importer == "torch._prims_common" else None
