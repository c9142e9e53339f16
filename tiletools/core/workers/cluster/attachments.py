"""The user's files that travel with a job, and the paths that change on the way."""

from __future__ import annotations

import ast
import contextlib
import io
import json
import os
import pickle
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import cloudpickle

from tiletools.core.model.ipynb import is_notebook
from tiletools.core.model.kernel import Boxed
from tiletools.core.model.script import MAX_BYTES, Script
from tiletools.core.model.syntax import parse_python


def pack(script: Script) -> dict[str, bytes]:
    """The script, the modules beside it that it imports, and the small files there that its arguments name."""
    root, own = script.root, script.path.relative_to(script.root)
    files = {str(own): script.path.read_bytes() if is_notebook(own) else script.text.encode(script.encoding)}
    named = [Path(argument.rpartition("=")[2]).absolute() for argument in script.args]
    waiting = [*_imported(script.text, script.path.parent, root), root / "conftest.py", *named]
    waiting += [root / package / "__init__.py" for package in own.parents[:-1]]
    while waiting:
        path = waiting.pop()
        with contextlib.suppress(OSError, ValueError):  # most names are no file, or none below the root
            name = path.relative_to(root)
            if (
                str(name) not in files
                and ".." not in name.parts
                and path.is_file()
                and path.stat().st_size <= MAX_BYTES
            ):
                files[str(name)] = path.read_bytes()
                if path.suffix == ".py":
                    waiting += _imported(files[str(name)], path.parent, root)
    return files


def _imported(source: str | bytes, folder: Path, root: Path) -> Iterator[Path]:
    """Every file below `root` that an import in this source could mean."""
    try:
        nodes = list(ast.walk(parse_python(source)))
    except SyntaxError:  # the run reports it
        return
    for node in nodes:
        if isinstance(node, ast.Import):
            base, names = root, [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = [folder, *folder.parents][min(node.level - 1, len(folder.parents))] if node.level else root
            names = [f"{node.module or ''}.{alias.name}" for alias in node.names]
        else:
            continue
        for name in names:
            path = base
            for part in filter(None, name.split(".")):
                path /= part
                yield from (path.with_suffix(".py"), path / "__init__.py")


def unpack(files: Mapping[str, bytes], root: Path) -> None:
    """Write what `pack` gave into a folder."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)


def dumps(value: Any, root: Path) -> bytes:
    """Pickle a value, with its paths below `root` left open for `loads` to fill in.

    That includes the paths inside texts: messages, output, and the spans of saved IR.
    """
    prefix = _prefix(root)
    occurrence = re.compile(rf"(?<![\w./<*-]){re.escape(prefix)}(?=\w|[^\s/*=])")

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, item: Any) -> Any:
            if isinstance(item, Path) and item.is_relative_to(root):
                return bytes(item.relative_to(root))
            if type(item) is str and prefix in item and len(parts := occurrence.split(item)) > 1:
                return [part.encode(errors="surrogatepass") for part in parts]
            return None

        def reducer_override(self, item: Any) -> Any:
            if isinstance(item, Boxed):  # in its JSON the paths are escaped
                return _boxed, (json.loads(item.saved),)
            return super().reducer_override(item)

    buffer = io.BytesIO()
    Pickler(buffer).dump(value)
    return buffer.getvalue()


def loads(data: bytes, root: Path) -> Any:
    """What `dumps` wrote, with its paths below another root."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, saved: bytes | list[bytes]) -> Path | str:
            if isinstance(saved, bytes):
                return root / os.fsdecode(saved)
            return _prefix(root).join(part.decode(errors="surrogatepass") for part in saved)

    return Unpickler(io.BytesIO(data)).load()


def _boxed(graph: Any) -> Boxed:
    return Boxed(saved=json.dumps(graph, ensure_ascii=False))


def _prefix(root: Path) -> str:
    return os.path.join(root, "")
