"""Writing files whole or not at all, and never over the user's own.

A file is *ours* while it holds exactly what `write_output` put there. A receipt in the user's cache says what that was,
so nothing is added to an output's folder. Without a receipt a file counts as the user's.
"""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import json
import os
import secrets
import shutil
import stat
import tempfile
from collections.abc import Collection
from pathlib import Path

from tiletools.core.errors import ToolError, UsageError

_RECEIPT_FORMAT = 1


def write_output(path: str | os.PathLike[str], data: str | bytes, *, named: bool = False) -> Path:
    """Write a result as ours, and return where it is: at `free_path(path)`.

    With `named`, the user asked for this very file and `data` is a finished result, so it replaces whatever is there.
    """
    written = write_whole(path if named else free_path(path), data)
    if written.is_file():
        _keep_receipt(os.path.realpath(written), _encoded(data))
    return written


def is_ours(path: str | os.PathLike[str]) -> bool:
    """Whether `write_output` wrote this file, and nobody has changed it since."""
    name = os.path.realpath(path)
    try:
        receipt = json.loads(_receipt_path(name).read_bytes())
        return os.path.isfile(name) and bool(receipt == _receipt(name, Path(name).read_bytes()))
    except (OSError, ValueError):
        return False


def is_free(path: str | os.PathLike[str]) -> bool:
    """Whether writing there would cost the user nothing."""
    return not os.path.exists(path) or is_ours(path)


def free_path(path: str | os.PathLike[str], taken: Collection[Path] = ()) -> Path:
    """`path` if it is free, else the first of `NAME-2.png`, `NAME-3.png`, ... that is free and not `taken`."""
    first = Path(path)
    others = (first.with_stem(f"{first.stem}-{number}") for number in itertools.count(2))
    return first if is_free(first) else next(each for each in others if each not in taken and is_free(each))


def remove_if_ours(path: str | os.PathLike[str]) -> None:
    """Remove an earlier result, unless the user has changed it."""
    if is_ours(path):
        Path(os.path.realpath(path)).unlink(missing_ok=True)


def cache_folder() -> Path:
    """Ours, in the user's cache."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tiletools")


def _receipt(name: str, content: bytes) -> dict[str, object]:
    return {"format": _RECEIPT_FORMAT, "path": name, "sha256": hashlib.sha256(content).hexdigest()}


def _receipt_path(name: str) -> Path:
    key = hashlib.sha256(os.fsencode(name)).hexdigest()
    return cache_folder() / "written" / key[:2] / key[2:32]


def _keep_receipt(name: str, content: bytes) -> None:
    """Also drop the neighbouring receipts whose files are gone, so that they do not pile up."""
    path = _receipt_path(name)
    with contextlib.suppress(OSError, ValueError, KeyError):  # with no cache to write to, every file is the user's
        _replace(path, json.dumps(_receipt(name, content)).encode())
        for other in path.parent.iterdir():
            if not os.path.exists(json.loads(other.read_bytes())["path"]):
                other.unlink()


def _encoded(data: str | bytes) -> bytes:
    return data.encode(errors="backslashreplace") if isinstance(data, str) else data


def write_whole(path: str | os.PathLike[str], data: str | bytes) -> Path:
    """Replace `path` with `data` (text as UTF-8), so that nobody ever sees a part of it. Folders are created."""
    content = _encoded(data)
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # /dev/null or a pipe must not be replaced
            Path(path).write_bytes(content)
        else:
            _replace(Path(os.path.realpath(path)), content)
    except OSError as error:
        raise ToolError(f"cannot write {path}: {error.strerror}") from error
    return Path(path)


def _replace(target: Path, content: bytes) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    staged = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}")
    try:
        if not _stage_unnamed(staged, content):
            staged.write_bytes(content)
        if target.exists():
            staged.chmod(stat.S_IMODE(target.stat().st_mode))
        staged.replace(target)
    finally:
        with contextlib.suppress(FileNotFoundError):
            staged.unlink()


def _stage_unnamed(staged: Path, content: bytes) -> bool:
    """Write a file that gets its name only when it is complete, so a kill leaves no part behind (Linux only)."""
    try:
        with open(os.open(staged.parent, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb") as file:
            file.write(content)
            file.flush()
            # Any src_dir_fd makes Python use linkat(), which follows the link in /proc.
            os.link(f"/proc/self/fd/{file.fileno()}", staged, src_dir_fd=file.fileno(), follow_symlinks=True)
    except (AttributeError, OSError):
        return False
    return True


def remove_scratch(folder: str) -> None:
    """Remove a temporary folder of ours, though overlays and scripts leave folders in it that may not be changed."""
    shutil.rmtree(folder, ignore_errors=True)
    for parent, names, _ in os.walk(folder):
        for each in (Path(parent, name) for name in names):
            with contextlib.suppress(OSError):
                if not each.is_symlink():
                    each.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)


def writable_folder(*choices: Path) -> Path:
    """Where to put output that the user named no place for: the first of these folders that can take it."""
    return next((each for each in choices if os.access(each, os.W_OK | os.X_OK)), Path(tempfile.gettempdir()))


def check_output(path: str | os.PathLike[str], *inputs: str | os.PathLike[str]) -> None:
    """Refuse, before any work is done, an output file that is an input or cannot be written."""
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise UsageError(f"the output {path} is a folder; name a file")
    if target.exists() and any(os.path.exists(source) and target.samefile(source) for source in inputs):
        raise UsageError(f"the output {path} is the input; name another file")
    if target.exists() and not target.is_file():
        return
    folder = next(parent for parent in target.parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        raise ToolError(f"cannot write {path}: {folder} is not a folder that you can write to; use -o")
