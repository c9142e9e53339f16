"""The forms of `--target`, and what they mean beside `--arch`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.extras import cuda_codegen_available as cuda_codegen_available
from tiletools.core.compiler.target_text import parse_target
from tiletools.core.compiler.targets import plain_target
from tiletools.core.errors import ToolError
from tiletools.core.model.arch import Arch, find_arch, known_arch

Target = str | Mapping[str, Any]

DEFAULT_TARGET = "c"  # of the functions that follow TileLang's tool
_PINNED = "sm_80"


def resolve_target(target: str) -> str | dict[str, Any]:
    """What to give TileLang for `c`, `cuda`, `cuda -arch=sm_90` or a JSON object.

    CUDA with no arch means sm_80. `auto` would depend on the machine, so it raises `ValueError`, as bad syntax does.
    """
    parsed: Any = parse_target(target)
    return {**parsed, "arch": parsed.get("arch", _PINNED)} if _is_cuda(parsed) else parsed


def choose_target(options: Sequence[tuple[str, str]]) -> tuple[Arch | None, Target | None]:
    """The virtual GPU's arch and the target, from each `--arch` and `--target` in order. The last arch named wins."""
    arch: str | None = None
    target: Any = None
    for flag, text in options:
        if flag == "--arch":
            arch = find_arch(text).name
        else:
            target = _parse_flag(text)
            arch = target.get("arch", arch) if _is_cuda(target) else arch
    if _is_cuda(target):
        arch = arch or _PINNED
        target = {**target, "arch": arch}
    return known_arch(arch), target


def checked_target(target: Any) -> dict[str, Any]:
    """A target in any form as plain values, if this TileLang can compile for it. It imports TileLang."""
    try:
        options = plain_target(target if isinstance(target, ties.Target.resolve()) else ties.Target(target))
    except (ValueError, TypeError, RuntimeError) as error:
        raise ToolError(f"TileLang has no target {target!r}: {str(error).strip().splitlines()[0]}") from None
    if options["kind"] == "cuda" and not cuda_codegen_available():
        raise ToolError("CUDA codegen FFI missing: this build of TileLang cannot generate CUDA; use --target c")
    return options


def _parse_flag(text: str) -> str | dict[str, Any]:
    try:
        return parse_target(text)
    except ValueError as error:
        raise ToolError(f"--target: {error}") from None


def _is_cuda(target: object) -> bool:
    return isinstance(target, dict) and target["kind"] == "cuda"
