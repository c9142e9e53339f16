"""The user's file, read as Python reads it."""

from __future__ import annotations

import ast
import io
import linecache
import os
import re
import tokenize
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tiletools.core.errors import ToolError, UsageError
from tiletools.core.model.failure import Failed, Failure, Stage
from tiletools.core.model.ipynb import is_notebook, lines_of, notebook_text, pin_lines
from tiletools.core.model.packaged import module_name
from tiletools.core.model.position import Position
from tiletools.core.model.syntax import parse_python

MAX_BYTES = 2 * 1024 * 1024
_WRITTEN_ARCH = re.compile(r"""(?:["']arch["']\s*:\s*["']|-arch=)(sm_\d+[af]?)""")


@dataclass(frozen=True)
class Script:
    """A Python file and its arguments. `text` is what runs, whatever is on disk; its lines end in LF."""

    path: Path  # absolute
    text: str
    encoding: str = "utf-8"
    args: tuple[str, ...] = ()
    test: str | None = None  # the part of a pytest node id after the file's name; empty for all tests
    module: str | None = None  # its dotted name, if it runs as `python -m` would run it

    @property
    def root(self) -> Path:
        """The folder that holds it, or its outermost package."""
        return self.path.parents[(self.module or "").count(".")]

    def alone(self, args: tuple[str, ...] = ()) -> Script:
        """As a plain file, with no package and no test named."""
        return replace(self, args=args, test=None, module=None)

    @property
    def arch(self) -> str | None:
        """The arch of the script's own target, if it writes just one out."""
        named = set(_WRITTEN_ARCH.findall(self.text))
        return named.pop() if len(named) == 1 else None

    @property
    def holds_only_tests(self) -> bool:
        """Whether the file defines pytest tests, and has neither a main block nor a call of one."""
        if self.test == "":
            return True
        if "def test" not in self.text or is_notebook(self.path):
            return False
        body = parse(self.text, self.path).body
        definitions = [each for each in body if isinstance(each, ast.FunctionDef | ast.ClassDef)]
        tests = {each.name for each in definitions if each.name.startswith(("test", "Test"))}
        rest = (node for each in body if each not in definitions for node in ast.walk(each))
        return bool(tests) and not any(isinstance(node, ast.Name) and node.id in {*tests, "__name__"} for node in rest)


def load_script(spec: str | os.PathLike[str], args: Sequence[str] = (), module: str | None = None) -> Script:
    """Read a notebook, `file.py` or `file.py::test`. A syntax error raises `Failed`, any other fault `ToolError`."""
    name, test = os.fspath(spec), None
    if "::" in name and not os.path.exists(name):
        name, test = name.split("::", 1)
    text, encoding = read_source(name)
    if is_notebook(path := Path(os.path.abspath(name))):
        pin_lines(str(path), text)
    if not (tree := parse(text, path)).body:
        raise ToolError(f"{name} is empty: it has no code to run")
    return Script(path, text, encoding, tuple(args), test, module or module_name(path, tree))


def read_source(path: str | os.PathLike[str]) -> tuple[str, str]:
    """A Python file's text, without a BOM and with LF line ends, and its encoding."""
    if is_notebook(path):
        return notebook_text(path), "utf-8"
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except IsADirectoryError:
        raise UsageError(f"{path} is a folder; name a Python script") from None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise ToolError(f"{path} is larger than 2 MB, the limit for a script")
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise ToolError(f"{path} is saved as UTF-16, which Python cannot run; save it as UTF-8")
    if b"\0" in data:
        raise ToolError(f"{path} is a binary file, not a Python script")
    data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    try:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
        return data.decode(encoding), encoding
    except (SyntaxError, UnicodeDecodeError) as error:
        raise ToolError(f"{path} is not text in UTF-8 or in the encoding of its coding line: {error}") from None


def parse(text: str, path: str | os.PathLike[str]) -> ast.Module:
    """Parse a script, and turn what Python refuses into an error for the user."""
    try:
        return parse_python(text, os.fspath(path))
    except SyntaxError as error:
        name = type(error).__name__
        raise Failed(Failure(Stage.SCRIPT, "exception", name, error.msg, os.fspath(path), error.lineno)) from None
    except (RecursionError, MemoryError):
        raise ToolError(f"{path} is nested deeper than Python can parse") from None


def bound_names(tree: ast.AST) -> set[str]:
    """The names of the functions, classes, parameters and variables that some code defines."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.add(node.name)
    return names


def source_line(position: Position | None) -> str:
    """The text of one of the user's lines, also in a notebook's cell, without its indent; empty if there is none."""
    if not position:
        return ""
    linecache.checkcache(position.file)
    return "".join(lines_of(position.file)[position.line - 1 : position.line]).strip()
