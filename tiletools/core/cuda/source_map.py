"""The one source map: from a line of CUDA, PTX or SASS to the user's line. `printer` maps printed IR."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tiletools.core.model.position import Position, user_position

CUDA_FILE = "kernel.cu"  # what the generated source is called in PTX, SASS and nvcc's messages

Line = tuple[str, "Position | None"]


@dataclass(frozen=True)
class MappedText:
    """Generated text, and for each item of `text.split("\\n")` but a last empty one, the user's line or None."""

    text: str
    positions: tuple[Position | None, ...] = ()

    @classmethod
    def of_lines(cls, lines: Iterable[Line], final_newline: bool = True) -> MappedText:
        pairs = list(lines)
        text = "\n".join(line for line, _ in pairs) + ("\n" if final_newline and pairs else "")
        return cls(text, tuple(position for _, position in pairs))

    def lines(self) -> Iterator[Line]:
        """Each line, without its end, and its position."""
        return ((line, self.position(number)) for number, line in enumerate(_split(self.text), 1))

    def position(self, number: int) -> Position | None:
        """The user's line for a line of the text, counted from 1."""
        return self.positions[number - 1] if 0 < number <= len(self.positions) else None

    def edited(self, text: str) -> MappedText:
        """The map of a changed text. A rewritten line keeps its position, and an added one has none."""
        old, new = _split(self.text), _split(text)
        positions: list[Position | None] = []
        for kind, start, end, first, last in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
            numbers = (min(start + 1 + offset, end) for offset in range(last - first))
            positions += (None if kind == "insert" else self.position(number) for number in numbers)
        return MappedText(text, tuple(positions))


def _split(text: str) -> list[str]:
    """Lines as a compiler counts them: `splitlines` also breaks at form feeds and the like."""
    return text.removesuffix("\n").split("\n") if text else []


_DIRECTIVE = re.compile(r' *#line (\d+) "(.*)"(?: //\(\);)?')  # the longer form is that of an older release


def split_line_directives(source: str) -> MappedText:
    """Source generated with `tl.emit_line_directives` at 2, as the text without directives and its map."""
    lines: list[Line] = []
    position = None
    for line in _split(source):
        if directive := _DIRECTIVE.fullmatch(line):
            position = user_position(re.sub(r"\\(.)", r"\1", directive[2]), int(directive[1]))
        else:
            lines.append((line, position if line.strip() else None))
    return MappedText.of_lines(lines, source.endswith("\n"))


_PTX_FILE = re.compile(r'^\s*\.file\s+(\d+)\s+"(.*?)"', re.MULTILINE)
_PTX_LOC = re.compile(r"\s*\.loc\s+(\d+ (\d+) \d+)(?:.*inlined_at (\d+ \d+ \d+))?")
_PTX_REGISTER = re.compile(r"%\w+")
_PTX_RESULT = re.compile(r"\s*(?:@\S+\s+)?[a-z]\S*\s+\{?(%\w+)")


def map_ptx(ptx: str, cuda: MappedText) -> MappedText:
    """The map of PTX that nvcc made from `cuda` with `-lineinfo`. Code from a header has the line that called it."""
    ours = {number for number, path in _PTX_FILE.findall(ptx) if os.path.basename(path) == CUDA_FILE}
    seen: dict[str, Position | None] = {}  # nvcc writes a chain of inlined calls outermost first
    lines: list[Line] = []
    position, inline = None, False
    for line in _split(ptx):
        if line.endswith(" inline asm"):  # what stands between "begin" and "end" is indented at will
            inline = line.endswith("begin inline asm")
        elif loc := _PTX_LOC.match(line):
            own = cuda.position(int(loc[2])) if loc[1].split()[0] in ours else None
            position = seen[loc[1]] = own or seen.get(loc[3])
        elif not inline and line.startswith((".", "\t.file", "\t.section", "\t// .globl")):
            position = None
        lines.append((line, position if line.strip() else None))
    return MappedText.of_lines(_placed_by_use(lines))


def _placed_by_use(ptx: list[Line]) -> list[Line]:
    """nvcc gives no line to an instruction that it has moved. It gets that of the next one to use its result."""
    users: dict[str, Position] = {}
    placed = []
    for line, position in reversed(ptx):
        if not position and (result := _PTX_RESULT.match(line)):
            position = users.get(result[1])
        if position:
            users.update(dict.fromkeys(_PTX_REGISTER.findall(line), position))
        elif line.startswith((".visible", ".entry", ".func")):
            users.clear()
        placed.append((line, position))
    return placed[::-1]


_SASS_PLACE = re.compile(r'"(.*?)", line (\d+)')
_SASS_INSTRUCTION = re.compile(r"\s*/\*[0-9a-f]{4,}\*/")
# ptxas gives a warpgroup's multiplication no line, so it would take that of whatever was scheduled just before it.
_SASS_MULTIPLY, _CUDA_MULTIPLY = re.compile(r" [A-Z]GMMA\."), re.compile(r"\bwgmma_(sp_)?[rs]s\b|wgmma\.mma_async")


def map_sass(listing: str, cuda: MappedText) -> MappedText:
    """The output of `nvdisasm --print-line-info-inline` without its line comments, and its map."""
    lines: list[Line] = []
    chain: list[Position | None] = []  # the places of one instruction, innermost first
    multiplying = {position for line, position in cuda.lines() if position and _CUDA_MULTIPLY.search(line)}
    position = multiplier = None
    for line in _split(listing):
        if line.lstrip().startswith("//## "):
            places = _SASS_PLACE.findall(line)
            chain += [cuda.position(int(number)) for path, number in places if os.path.basename(path) == CUDA_FILE]
            position = next(filter(None, chain), None)
            multiplier = position if position in multiplying else multiplier
            continue
        chain = []
        if line.lstrip().startswith(".section"):
            position = multiplier = None
        own = multiplier if multiplier and _SASS_MULTIPLY.search(line) else position
        lines.append((line, own if _SASS_INSTRUCTION.match(line) else None))
    return MappedText.of_lines(lines)
