"""What stands before the kernels of a CUDA text. nvcc and NVRTC have other system headers, and may part over it."""

from __future__ import annotations


def own_code_in(cuda: str) -> list[str]:
    """The lines of C that a script has put there."""
    return [each for each in _lines(cuda) if each.strip() and not each.startswith("#")]


def directives_in(cuda: str) -> str:
    """The includes, with the conditions round them."""
    return "".join(f"{each}\n" for each in _lines(cuda) if each.startswith("#"))


def _lines(cuda: str) -> list[str]:
    return cuda.partition('extern "C" __global__')[0].split("\n")
