"""Generated code as text that names the user's line for each of its own."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal

from tiletools.compile_only.summary import summary
from tiletools.core.cuda.source_map import CUDA_FILE, MappedText
from tiletools.core.model.position import Position
from tiletools.core.model.script import source_line

if TYPE_CHECKING:
    from tiletools.compile_only.compiled import Compiled

Style = Literal["directives", "comments", "none", "locations"]  # the last is for Compiler Explorer
Naming = Callable[[str], "str | None"]  # what to call one of the user's files; None to leave its lines out

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_PTX_LOCATION = re.compile(r"\s*\.(loc|file)\s")
_PTX_NAMES = re.compile(r"\s*\.section\s+\.debug_str")  # of inlined functions, which only `.loc` refers to
_PTX_OPERATION = re.compile(r"\s*(@!?%?\w+\s+)?[a-z][\w.:]*(;|\s)")
_ANY_CODE = re.compile(r"\s*[^\s{}]")
_SASS_OPERATION = re.compile(r"\s*/\*[0-9a-f]{4,}\*/")


def listing(kernels: Sequence[Compiled], emit: str, style: Style, name: Naming = str) -> str:
    """The code of these kernels, one after the other."""
    files: dict[str, int] = {}
    parts = []
    for each in kernels:
        code = each.texts[emit]
        marker = "#" if emit == "tir" or "cutedsl" in each.kernel.target.get("keys", ()) else "//"
        if emit == "ptx":
            code = _without_locations(code)
        if style == "none":
            text = code.text
        elif style == "directives" and emit == "cuda" and marker == "//":
            text = with_line_directives(code, name)
        elif style in ("directives", "locations") and emit == "ptx":
            text = _with_locations(code, name, files)
        elif style == "locations" and emit == "cuda":
            text = _with_locations(code, name, files, _ANY_CODE)
        else:
            text = _with_comments(code, emit, marker)
        heading = summary(each) if has_headings(kernels, emit, style) else []
        parts.append("".join(f"{_comment(marker, line, emit)}\n" for line in heading) + text)
    return "\n".join(parts)


def has_headings(kernels: Sequence[Compiled], emit: str, style: Style) -> bool:
    """Whether a listing says what each kernel is. A single kernel's CUDA stays the text that TileLang compiles."""
    return emit != "cuda" or style == "comments" or len(kernels) > 1


def with_line_directives(code: MappedText, name: Naming = str) -> str:
    """C or CUDA with a `#line` above each line that has a position, since one directive would count upward."""
    lines: list[str] = []
    inside = False
    for number, (line, position) in enumerate(code.lines(), 1):
        file = position and name(position.file)
        if line.strip() and not (lines and lines[-1].endswith("\\")):
            if position and file:
                lines.append(f"#line {position.line} {_quoted(file)}")
            elif inside:
                lines.append(f'#line {number} "{CUDA_FILE}"')
            inside = bool(file)
        lines.append(line)
    return "".join(f"{line}\n" for line in lines)


def _with_comments(code: MappedText, emit: str, marker: str) -> str:
    """The code with the user's line quoted wherever it changes."""
    operation = {"ptx": _PTX_OPERATION, "sass": _SASS_OPERATION}.get(emit)
    quote = functools.cache(lambda position: f"{position}: {source_line(position)}" if position else "(no line)")
    lines: list[str] = []
    shown: Position | None = None
    for line, position in code.lines():
        worth_it = operation.match(line) if operation else position and line.strip(" {}")
        if worth_it and position != shown and not (lines and lines[-1].endswith("\\")):
            lines.append(line[: len(line) - len(line.lstrip())] + _comment(marker, quote(shown := position), emit))
        lines.append(line)
    return "".join(f"{line}\n" for line in lines)


def _without_locations(ptx: MappedText) -> MappedText:
    """PTX without nvcc's own line information, which points into the generated CUDA and into headers."""
    kept = []
    skipping = False
    for line, position in ptx.lines():
        skipping = skipping or bool(_PTX_NAMES.match(line))
        if not (skipping or _PTX_LOCATION.match(line)):
            kept.append((line, position))
        skipping = skipping and line.strip() != "}"
    return MappedText.of_lines(kept)


def _with_locations(
    code: MappedText, name: Naming, files: dict[str, int], operation: re.Pattern[str] = _PTX_OPERATION
) -> str:
    """Code whose `.loc` directives name the user's lines, or line 0. `files` numbers the files of a whole listing.

    Compiler Explorer reads these in any language, and no `#line`.
    """
    lines: list[str] = []
    used: dict[str, int] = {}
    shown, inside = None, False
    for line, position in code.lines():
        if line.startswith((".visible", ".entry", ".func", ".weak")):
            shown = None
        elif "// begin inline asm" in line or (not inside and operation.match(line)):
            file = position and name(position.file)
            if file:
                used[file] = files.setdefault(file, len(files) + 1)
            wanted = (used[file], position.line) if file and position else (0, 0)
            if wanted != shown:
                lines.append("\t.loc\t{} {} 0".format(*(shown := wanted)))
        inside = "// begin inline asm" in line or (inside and "// end inline asm" not in line)
        lines.append(line)
    used = used or {CUDA_FILE: files.setdefault(CUDA_FILE, len(files) + 1)}
    nowhere = f"\t.loc\t{min(used.values())} 0 0"  # line 0 needs a file too
    lines = [nowhere if line == "\t.loc\t0 0 0" else line for line in lines]
    lines += [f"\t.file\t{number} {_quoted(file, ascii_only=True)}" for file, number in used.items()]
    return "".join(f"{line}\n" for line in lines)


def _comment(marker: str, text: str, emit: str) -> str:
    """A comment that ends with its line. ptxas refuses anything but ASCII, even here."""
    text = _UNPRINTABLE.sub(" ", text).rstrip("\\ ")
    return f"{marker} {text.encode('ascii', 'backslashreplace').decode() if emit == 'ptx' else text}"


def _quoted(path: str, ascii_only: bool = False) -> str:
    """A path as a string of C or PTX."""

    def escaped(found: re.Match[str]) -> str:
        return "".join(f"\\{byte:03o}" for byte in found[0].encode(errors="surrogateescape"))

    return '"{}"'.format(re.sub(r'["\\\x00-\x1f]|[^\x00-\x7e]' if ascii_only else r'["\\\x00-\x1f]', escaped, path))
