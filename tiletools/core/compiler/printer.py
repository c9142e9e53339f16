"""Prints a `PrimFunc` with the user's line behind each line of text, and with its layouts written out."""

from __future__ import annotations

import codecs
import itertools
import re
from collections import deque
from collections.abc import Iterator, Mapping
from operator import attrgetter, itemgetter
from typing import Any

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.nodes import LayoutMap, PrimFunc, Span, Stmt
from tiletools.core.compatibility.older.saved_layouts import load_ir
from tiletools.core.compiler.spans import SpanKeeper
from tiletools.core.cuda.source_map import Line, MappedText
from tiletools.core.ir.statements import position_of
from tiletools.core.model.position import Position, user_position

_TAG = "@tiletools "
_ATTRIBUTE = re.compile(r"(with |\w+ = )?T\.(attr|launch_thread)\(")
_BUFFER = re.compile(r"(\w+) = T\.(sblock_alloc_buffer|match_buffer|Buffer)\(")
_METADATA_START = 'metadata = tvm.ir.load_json("""'
_OMITTED = "# Metadata omitted. Use show_meta=True in script() method to show it."
_REFERENCE = re.compile(r'metadata\["[\w.]+"\]\[\d+\]')
_LAYOUT_MAP = re.compile(r'(?<="layout_map": \{)(?:\w+: metadata\[[^]]*\]\[\d+\](?:, )?)+(?=\})')
_IMPLIED_BUFFER = re.compile(r" *\w+ = T\.Buffer\(")
_BOUND_NAMES = {
    "For": attrgetter("loop_var.name"),
    "Bind": attrgetter("var.name"),
    "AllocBuffer": attrgetter("buffer.name"),
    "DeclBuffer": attrgetter("buffer.name"),
}


class Printer:
    """Prints the states of one compilation. It remembers what it has read, which makes later states cheap."""

    def __init__(self) -> None:
        self._positions: dict[Span | None, Position | None] = {None: None}  # by span
        self._texts: dict[LayoutMap, str] = {}  # by layout

    def print(self, func: PrimFunc, keeper: SpanKeeper | None = None) -> MappedText:
        """`func.script()` without its preamble. A `keeper` that has seen the function saves reading it again."""
        tags: dict[Stmt, str] = {}
        tagged: list[Position | None] = []
        attributes: deque[Position | None] = deque()  # a tag would change how these are printed
        buffers = list(func.buffer_map.values())
        annotated = []
        head = position_of(func)
        stack = [((keeper or SpanKeeper()).read(func.body), head)]
        while stack:
            node, inherited = stack.pop()
            position = self._position(node.span) or inherited
            if node.kind == "AttrStmt":
                attributes.append(position)
            elif node.kind == "SBlock":
                buffers += node.stmt.alloc_buffers
            elif node.kind != "SeqStmt":
                tags[node.stmt] = f"{_TAG}{len(tagged)}"
                tagged.append(position)
            if node.kind in ("For", "SBlock"):
                annotated.append(node.stmt)
            if node.inner:
                stack += zip(reversed(node.inner), itertools.repeat(position))
        _, start, text = func.script(obj_to_annotate=tags).partition("@T.prim_func")
        text = start + text.removesuffix(_OMITTED)
        declared = {str(buffer.name): self._position(buffer.span) for buffer in buffers}
        lines = list(_place(text, tagged, attributes, declared, head))
        if references := _REFERENCE.findall(text):
            objects = _in_annotations(references, annotated) or _in_metadata(func)
            lines = list(_write_out(lines, {reference: self._describe(each) for reference, each in objects.items()}))
        return MappedText.of_lines(lines)

    def _position(self, span: Any) -> Position | None:
        if span not in self._positions:
            source = span.source_name
            self._positions[span] = None if source is None else user_position(str(source.name), span.line)
        return self._positions[span]

    def _describe(self, layout: LayoutMap) -> str:
        if layout not in self._texts:
            describe = ties.get_global_func("ffi.ReprPrint")  # `str` of a layout is a debugging dump
            self._texts[layout] = " ".join(str(describe(layout)).split())
        return self._texts[layout]


def prints_alike(one: PrimFunc, other: PrimFunc, keeper: SpanKeeper) -> bool:
    """Whether two functions have one text, at a small part of the cost of printing them."""
    if not ties.structural_equal(one, other):
        return False
    pairs = [(keeper.read(one.body), keeper.read(other.body))]  # that leaves the names of their variables
    while pairs:
        left, right = pairs.pop()
        if left is not right:
            if (name := _BOUND_NAMES.get(left.kind)) and name(left.stmt) != name(right.stmt):
                return False
            pairs += zip(left.inner, right.inner, strict=True)
    return True


def _in_annotations(references: list[str], statements: list[Stmt]) -> dict[str, Any] | None:
    """What each reference stands for, if they are just the layouts of these loops and blocks, in order."""
    layout_class = ties.Layout.resolve()
    layouts: list[LayoutMap] = []
    for statement in statements:
        for _, value in sorted(statement.annotations.items(), key=itemgetter(0)):
            values = value.values() if isinstance(value, Mapping) else [value]
            layouts += (each for each in values if isinstance(each, layout_class))
    found = dict(zip(references, layouts, strict=False))
    agree = len(layouts) == len(references) and all(map(layout_class.same_as, layouts, map(found.get, references)))
    return found if agree else None


def _in_metadata(func: PrimFunc) -> dict[str, Any]:
    """What each reference stands for, as the printer has it. This takes twice as long as printing."""
    literal = func.script(show_meta=True).partition(_METADATA_START)[2].partition('""")\n')[0]
    loaded = load_ir(codecs.decode(literal, "unicode_escape")) if literal else {}
    return {f'metadata["{kind}"][{index}]': each for kind in loaded for index, each in enumerate(loaded[kind])}


def _place(
    text: str,
    tagged: list[Position | None],
    attributes: deque[Position | None],
    buffers: dict[str, Position | None],
    head: Position | None,
) -> Iterator[Line]:
    """Take the tags off the lines. A line that has none is known by what it says, or goes with its scope."""
    scopes: list[tuple[int, Position | None]] = []  # the indent and position of each open `for`, `if` or `with`
    own = None
    for line in text.rstrip().split("\n"):
        code, tag, number = line.rpartition(f"# {_TAG}")
        if tag and number.isdigit():
            own, line = tagged[int(number)], code.rstrip()
            if not line:  # the tag of a compound statement stands on the line above it
                continue
        bare = line.lstrip()
        indent = len(line) - len(bare)
        while scopes and scopes[-1][0] >= indent:
            _, closed = scopes.pop()
            own = closed if bare == "else:" else own
        if own is None and _ATTRIBUTE.match(bare):
            own = attributes.popleft() if attributes else None
        elif own is None and (declared := _BUFFER.match(bare)):
            own = buffers.get(declared[1])
        position = own or (scopes[-1][1] if scopes else head)
        if line.endswith(":"):
            scopes.append((indent, position))
        yield line, position if line else None
        own = None


def _write_out(lines: list[Line], objects: dict[str, str]) -> Iterator[Line]:
    """Put each object in the place of its reference, and a layout map's entries on lines of their own.

    The order of those entries, and of the buffers that they declare, depends on addresses; here it is by name.
    """

    def filled(text: str) -> str:
        return _REFERENCE.sub(lambda found: objects.get(found[0], found[0]), text) if "metadata[" in text else text

    declared = {found[1]: position for text, position in lines if (found := _BUFFER.match(text.lstrip()))}
    written: set[tuple[str, ...]] = set()  # every block repeats the map
    for implied, group in itertools.groupby(lines, lambda line: bool(_IMPLIED_BUFFER.match(line[0]))):
        for text, position in sorted(group, key=lambda line: line[0]) if implied else group:
            if "layout_map" not in text or not (entries := _LAYOUT_MAP.search(text)):
                yield filled(text), position
                continue
            each = tuple(sorted(entries[0].split(", ")))
            if each in written:
                yield filled(f"{text[: entries.start()]}...{text[entries.end() :]}  # layouts as above"), position
                continue
            written.add(each)
            indent = " " * (len(text) - len(text.lstrip()))
            yield filled(text[: entries.start()]), position
            for entry in each:
                yield f"{indent}    {filled(entry)},", declared.get(entry.partition(":")[0]) or position
            yield indent + filled(text[entries.end() :]), position
