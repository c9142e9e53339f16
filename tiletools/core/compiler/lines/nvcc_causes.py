"""Reads from the CUDA that nvcc refused which of the user's lines is behind it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

from tiletools.core.compatibility.nodes import Buffer, PrimFunc
from tiletools.core.compiler.lines.kernel_parts import Parts
from tiletools.core.cuda.nvcc_errors import cuda_lines
from tiletools.core.cuda.source_map import CUDA_FILE, MappedText
from tiletools.core.ir.statements import buffers_of, declared_names, position_of
from tiletools.core.model.ipynb import lines_of
from tiletools.core.model.position import Position

_KERNEL = "__global__"
_CARET = re.compile(r"^(.*)\n( *)\^", re.MULTILINE)
_WORD = re.compile(r"(?<![\w.])(?<!::)[^\W\d]\w*")
_CALLED = re.compile(r"(\w+)(?:<[^()]*>)?\(")
_DECLARED = re.compile(r"\s*(?:for \()?(?:[\w:]+(?:<.*?>|\(\d+\))?\*? )+(\w+)(?:\[[^]]*\])?(?: =|;)")
_UNRESOLVED = re.compile(r"Unresolved extern function '(?:_Z(\d+))?(\w+)'")


class RefusedCode:
    """The place in a kernel's CUDA that an error of nvcc or ptxas is about."""

    def __init__(self, message: str, cuda: MappedText) -> None:
        self._message = message
        lines = [line for line, _ in cuda.lines()]
        first = next((number for number, line in enumerate(lines, 1) if _KERNEL in line), 0)
        numbers = [number for number in cuda_lines(message) if number <= len(lines)]
        self.in_launcher = len(numbers) < len(cuda_lines(message))  # the cython backend puts it behind the kernels
        if missing := _UNRESOLVED.search(message):
            name = missing[2][: int(missing[1])] if missing[1] else missing[2]
            numbers = [number for number, line in enumerate(lines, 1) if number > first and f"{name}(" in line]
        self._text = lines[numbers[0] - 1] if numbers else ""
        self._in_prelude = bool(numbers) and numbers[0] < first
        self.position = cuda.position(numbers[0]) if numbers else None
        self.is_one_place = bool(numbers) or ", line " in message  # and not, say, all the registers of a kernel
        said = _CARET.sub("", message)
        self.calls = [] if self._in_prelude else [name for name in _CALLED.findall(self._text) if _has(said, name)]
        self.calls += [name] if missing else []

    def evident_cause(self, func: PrimFunc, parts: Parts) -> Position | None:
        """The line, if the cause is a name, a declaration or the user's own C++, and no statement of the kernel."""
        if "too much shared data" in self._message:
            static = [buffer for buffer in buffers_of(func) if buffer.scope() == "shared"]
            return position_of(max(static, key=_bits)) if static else None
        if self._in_prelude:
            places = filter(None, [position_of(func), *(each.position for each in parts.operations)])
            files = dict.fromkeys(place.file for place in places)
            return next((found for file in files for found in _lines_holding(file, self._text.strip())), None)
        names = declared_names(func)
        for name in self._suspect_names():
            if name in names and (lines := parts.declarations_of(name)):
                return self.position if self.position in lines else lines[0]
        return None

    def _suspect_names(self) -> Iterator[str]:
        text, quoted = self._text, _CARET.search(self._message)
        if quoted and self._message.startswith(CUDA_FILE):  # it is quoted as the preprocessor left it
            # A macro such as INFINITY is gone from it. It may have been split there, and keeps its columns.
            column = len(quoted[1]) - len(quoted[1].lstrip())
            words = [found[0] for found in sorted(_WORD.finditer(text), key=lambda found: abs(found.start() - column))]
            yield from (word for word in words if not _has(self._message, word))
            # A variable is never called, nor is it a type: it hides the function or the type of its name.
            yield from (word for word in words if re.search(rf"(?<![\w.:]){word}(\(|\*\)|\*? \w+(\[| =|;))", text))
            if _KERNEL in text:
                parameter = quoted[1][: len(quoted[2])].rpartition(",")[2] + quoted[1][len(quoted[2]) :]
                yield from re.findall(r"(\w+)(?:,|\);|\) \{)", parameter.rpartition("(")[2])[:1]
        if (declared := _DECLARED.match(text)) and not self.calls:
            yield declared[1]


def _has(text: str, word: str) -> bool:
    return bool(re.search(rf"\b{word}\b", text))


def _bits(buffer: Buffer) -> int:
    return int(math.prod(getattr(size, "value", 1) for size in buffer.shape) * buffer.dtype.bits)


def _lines_holding(file: str, text: str) -> Iterator[Position]:
    lines = enumerate(lines_of(file), 1) if _WORD.search(text) else ()
    return (Position(file, number) for number, line in lines if text in line)
