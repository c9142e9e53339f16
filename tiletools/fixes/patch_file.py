"""A unified diff that applies to the user's files as they are saved, whatever their line ends and encoding."""

from __future__ import annotations

import codecs
import difflib
import io
import json
import os
from collections.abc import Mapping
from pathlib import Path

from tiletools.core.model.ipynb import edited_notebook, is_notebook
from tiletools.core.model.script import read_source


def patch_for(texts: Mapping[str, str], folder: Path, context: int = 3) -> tuple[bytes, str]:
    """For the new text of some files under a folder: the patch, and the same for people."""
    patch, shown = b"", ""
    for path, text in texts.items():
        (old, encoding), saved, name = read_source(path), Path(path).read_bytes(), os.path.relpath(path, folder)
        new = edited_notebook(path, text) if is_notebook(path) else _saved_alike(saved, old, text, encoding)
        patch += _diff(saved, new, name, context)
        shown += _diff(old.encode(), text.encode(), name, context).decode(errors="replace")
    return patch, shown


def _saved_alike(saved: bytes, old: str, new: str, encoding: str) -> bytes:
    """Lines that stay keep their bytes, and a new one ends as the one before it does."""
    mark = codecs.BOM_UTF8 * saved.startswith(codecs.BOM_UTF8)
    lines, wanted, result = saved[len(mark) :].splitlines(keepends=True), io.StringIO(new).readlines(), [mark]
    for kind, start, end, first, last in difflib.SequenceMatcher(
        None, io.StringIO(old).readlines(), wanted, False
    ).get_opcodes():
        before = lines[max(start - 1, 0)]
        ending = before[len(before.rstrip(b"\r\n")) :] or b"\n"
        changed = (each.encode(encoding.removesuffix("-sig")).replace(b"\n", ending) for each in wanted[first:last])
        result += lines[start:end] if kind == "equal" else changed
    return b"".join(result)


def _diff(old: bytes, new: bytes, name: str, context: int) -> bytes:
    names = [f"{side}/{name}" for side in "ab"]
    names = [json.dumps(each, ensure_ascii=False) if any(c in each for c in ' "\\\t\n') else each for each in names]
    sides = io.BytesIO(old).readlines(), io.BytesIO(new).readlines()
    lines = difflib.diff_bytes(difflib.unified_diff, *sides, os.fsencode(names[0]), os.fsencode(names[1]), n=context)
    return b"".join(each if each.endswith(b"\n") else each + b"\n\\ No newline at end of file\n" for each in lines)
