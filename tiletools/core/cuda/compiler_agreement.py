"""What of a CUDA text decides whether nvcc and NVRTC agree on it."""

from __future__ import annotations

import re

_KERNEL = 'extern "C" __global__'
_COMMENT = re.compile(r"/\*.*?\*/")
_TOKEN = re.compile(r"(?P<number>\.?\d(?:[eEpP][+-]|[\w.])*)|[A-Za-z_]\w*|::|\S")
_INDEX = re.compile(r"\[[^][()]*(?:\([^][]*\)[^][()]*)?\]")
_CALL = re.compile(r"(?<![\w.:])(?!(?:if|for|while|return)\b)(?:std::|::)?[A-Za-z_]\w*\s*\(")
_COPY_NUMBER = re.compile(r"(?<=\w)(_+\d+)+$")


def outline_of(cuda: str) -> tuple[str, list[str]]:
    """The same for two texts that differ only in numbers and in arithmetic on the same names.

    The two compilers have one front end and different system headers. So they part only over a name that those
    headers declare: where it is declared again, or called with other types. The outline therefore has all that stands
    before the kernels, each line that is outside a function or calls one, and the names on each other line.
    """
    start, found, rest = cuda.partition(_KERNEL)
    lines, depth = set(), 0
    for line in _COMMENT.sub("", found + rest).split("\n"):
        tokens = _tokens(line)
        if depth <= 0 or _CALL.search(line):
            lines.add(f"{min(depth, 1)}: {' '.join(_tokens(_INDEX.sub('[]', line)))}")
        lines.add(" ".join(sorted({each for each in tokens if each.isidentifier()})))
        depth += tokens.count("{") - tokens.count("}")
    return start, sorted(lines)


def own_code_in(cuda: str) -> list[str]:
    """The lines of C that a script has put before its kernels."""
    return [each for each in cuda.partition(_KERNEL)[0].split("\n") if each.strip() and not each.startswith("#")]


def directives_in(cuda: str) -> str:
    """The includes before its kernels, with the conditions round them."""
    return "".join(each for each in cuda.partition(_KERNEL)[0].splitlines(keepends=True) if each.startswith("#"))


def _tokens(line: str) -> list[str]:
    return [_kind_of(each[0]) if each["number"] else _COPY_NUMBER.sub("", each[0]) for each in _TOKEN.finditer(line)]


def _kind_of(number: str) -> str:
    """What stands for all literals of one type."""
    if re.search("[pP]" if number.startswith("0x") else "[.eE]", number):
        return f"0.0{number[-1] * number[-1].isalpha()}"
    digits = number.rstrip("uUlL")
    return f"{'0' if len(digits) < 10 else digits}{number[len(digits) :]}"
