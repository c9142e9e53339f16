"""A notebook as one Python text, in which each code cell follows a comment with its number and keeps its lines."""

from __future__ import annotations

import ast
import difflib
import itertools
import linecache
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tiletools.core.errors import ToolError, UsageError

LEFT_OUT = "# left out: "  # stands before a magic or a shell command that is not run

_HEADING = re.compile(r"# %% cell (\d+)\n")
_ESCAPED = re.compile(r"(\s*)(.*?)get_ipython\(\)\.(\w+)(\(.*\))\s*")
_RUN_THEIR_CODE = ("time", "timeit", "prun", "capture", "tiletools")
_OPTIONS = re.compile(r"(-[nrp] ?\d+ +|-[a-z] +)*")


live_cells: dict[str, int] = {}  # in a running notebook, each cell's number by the file that IPython has made up for it


def is_notebook(path: str | os.PathLike[str]) -> bool:
    """By its name."""
    return os.fspath(path).endswith(".ipynb")


def notebook_text(path: str | os.PathLike[str]) -> str:
    """Raises `ToolError` if the file is no notebook of Python."""
    cells = _code_cells(_read(path))
    return "".join(f"# %% cell {number}\n{plain_python(cell.source)}" for number, cell in cells)


def lines_of(file: str) -> list[str]:
    """`linecache.getlines`, which would give a notebook's JSON."""
    if is_notebook(file) and linecache.cache.get(file, ())[1:2] != (None,):
        try:
            pin_lines(file, notebook_text(file))
        except ToolError:
            return []
    return linecache.getlines(file)


def pin_lines(file: str, text: str) -> None:
    """Make these the lines of a file, whatever is on disk. linecache never drops an entry that has no time."""
    linecache.cache[file] = (len(text), None, [f"{line}\n" for line in text.split("\n")], file)


def cell_at(file: str, line: int) -> tuple[int, int] | None:
    """The cell, counting all kinds from 1, and the line in it. None for a file that is no notebook."""
    before = reversed(lines_of(file)[:line]) if is_notebook(file) else ()
    return next(((int(found[1]), own) for own, text in enumerate(before) if (found := _HEADING.fullmatch(text))), None)


def with_plain_line(argument: str, file: str | os.PathLike[str]) -> str:
    """An option's value, with a line of the whole text in place of `cell 3:5`."""

    def line(found: re.Match[str]) -> str:
        if (heading := f"# %% cell {found[1]}\n") not in (lines := lines_of(os.fspath(file))):
            raise UsageError(f"{os.path.basename(file)} has no code in cell {found[1]}")
        return str(lines.index(heading) + 1 + int(found[2]))

    return re.sub(r"\bcell ?(\d+):(\d+)", line, argument)


def edited_notebook(path: str, text: str) -> bytes:
    """The saved form of a notebook whose text has been changed to this. Magics and outputs stay."""
    import nbformat

    notebook = _read(path)
    for (_, cell), new in zip(_code_cells(notebook), _HEADING.split(text)[2::2], strict=True):
        if new != (old := plain_python(cell.source)):
            own, wanted = cell.source.split("\n"), new.split("\n")[:-1]
            changes = difflib.SequenceMatcher(None, old.split("\n")[:-1], wanted, False).get_opcodes()
            parts = (own[i:j] if kind == "equal" else wanted[k:m] for kind, i, j, k, m in changes)
            cell.source = "\n".join(itertools.chain(*parts))
    return f"{nbformat.writes(notebook)}\n".encode()


def plain_python(cell: str) -> str:
    """A cell with as many lines, which runs outside IPython. A magic that only wraps code gives way to that code."""
    from IPython.core.inputtransformer2 import TransformerManager

    lines = cell.replace("\r\n", "\n").split("\n")
    blank = sum(1 for _ in itertools.takewhile(lambda each: not each.strip(), lines))
    first, body = "".join(lines[blank : blank + 1]), "\n".join(lines[blank + 1 :])
    if first.startswith("%%"):
        name, _, words = first[2:].partition(" ")
        if name in _RUN_THEIR_CODE:
            return "\n" * (blank + 1) + plain_python(body)
        if name == "writefile":
            mode, target = ("a", words.split(None, 1)[1]) if words.startswith("-a ") else ("w", words)
            write = (
                f"with open({target.strip()!r}, {mode!r}, encoding='utf-8') as _file: _file.write({body + chr(10)!r})"
            )
            return write + "\n" * len(lines)
        return f"{LEFT_OUT}{first}" + "\n" * len(lines)
    made = TransformerManager().transform_cell("\n".join(lines[blank:]) + "\n").split("\n")[:-1]
    result = [""] * blank
    for line in made:
        start = len(result)
        result.append(_without_ipython(line, lines[min(start, len(lines) - 1)]))
        while result[start] != line and "".join(lines[len(result) - 1 : len(result)]).endswith("\\"):
            result.append("")  # IPython joins the lines of a magic
    return "\n".join([*result, *[""] * (len(lines) - len(result))]) + "\n"


def _without_ipython(line: str, written: str) -> str:
    if "get_ipython()" in written or not (found := _ESCAPED.fullmatch(line)):
        return line
    indent, assigned, method, arguments = found.groups()
    name, words = ast.literal_eval(arguments) if method == "run_line_magic" else ("", "")
    if name in _RUN_THEIR_CODE and not (assigned and name != "time"):
        return indent + assigned + _OPTIONS.sub("", words, count=1)
    if name == "env" and (setting := re.fullmatch(r"(\w+)[= ] *(.+)", words)):
        return f"{indent}import os; os.environ[{setting[1]!r}] = {setting[2]!r}"
    if name == "cd":
        return f"{indent}import os; os.chdir({words!r})"
    return f"{indent}{assigned + '[]' if assigned else 'pass'}  {LEFT_OUT}{written.strip()}"


def _read(path: str | os.PathLike[str]) -> Any:
    import nbformat

    try:
        notebook = nbformat.reads(Path(path).read_text("utf-8-sig"), as_version=4)
        list(_code_cells(notebook))  # Jupyter opens many that the schema refuses, so only this is demanded
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, TypeError, AttributeError, KeyError, AssertionError, nbformat.ValidationError) as error:
        raise ToolError(f"{path} is not a Jupyter notebook: {str(error).partition(chr(10))[0][:100]}") from None
    if (language := notebook.metadata.get("kernelspec", {}).get("language", "python")).lower() != "python":
        raise ToolError(f"{path} is a notebook of {language}, not of Python")
    return notebook


def _code_cells(notebook: Any) -> Iterator[tuple[int, Any]]:
    return ((at, cell) for at, cell in enumerate(notebook.cells, 1) if cell.cell_type == "code" and cell.source.strip())
