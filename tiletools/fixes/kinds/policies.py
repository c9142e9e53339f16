"""Another way to deal a GEMM's tile out among the warps."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tiletools.core.model.failure import Stage
from tiletools.fixes.scene import Proposal, Scene


def other_policies(scene: Scene) -> Iterator[Proposal]:
    """The GEMMs of a kernel most often have to agree."""
    products = [] if scene.is_about_values or scene.failure.stage is not Stage.LOWER else scene.calls("gemm")
    is_likely = re.search(r"Layout|layout|warp", scene.failure.message)
    for place, name in enumerate(("FullRow", "FullCol", "Square")):
        policy = f"{scene.language}.GemmWarpPolicy.{name}"
        own = ((each, scene.argument(each, "policy", 5)) for each in products)
        others = [
            each for each, given in own if not (scene.program.code(given.value) if given else "Square").endswith(name)
        ]
        patches = [scene.setting(each, "policy", policy, 5) for each in others]
        yield scene.proposal(f"the policy {name}", patches, (0.5 if is_likely else 2.5) + place, "policy")
