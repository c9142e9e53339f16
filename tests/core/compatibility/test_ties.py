import re
import sys
from pathlib import Path

import pytest

import tiletools
from tiletools.core.compatibility import ties
from tiletools.core.compatibility.lazy_name import Tie
from tiletools.core.compatibility.patches import once, patch, undone_afterwards
from tiletools.core.errors import ToolError
from tiletools.core.workers.runner import run_in_worker

ROWS = {name: row for name, row in vars(ties).items() if isinstance(row, Tie)}
ONLY_WITH_CUDA = {"current_device_index", "current_raw_stream"}
ONLY_IN_OLDER_RELEASES = {"tir", "default_host"}


def test_every_row_resolves():
    def missing():
        return {name for name, row in ROWS.items() if row.is_older or not row.is_present()}

    assert run_in_worker(missing).unwrap() <= ONLY_WITH_CUDA | ONLY_IN_OLDER_RELEASES


def test_every_folder_and_copy_exists():
    def missing():
        import importlib

        root = Path(sys.modules["tilelang"].__file__).parents[1]
        folders = (ties.LANGUAGE_FOLDER, ties.BUILDER_FOLDER, ties.JIT_FOLDER, "tilelang/utils/tensor.py")
        copies = [(module, name) for name, modules in ties.COPIES.items() for module in modules]
        unknown = [
            name
            for name in ties.COPIES
            if not any(hasattr(importlib.import_module(m), n) for m, n in copies if n == name)
        ]
        return [each for each in folders if not (root / each).exists()] + unknown

    assert run_in_worker(missing).unwrap() == []


def test_every_row_is_used_and_no_tie_is_made_elsewhere():
    files = (
        each for each in Path(tiletools.__file__).parent.rglob("*.py") if each.name not in ("ties.py", "lazy_name.py")
    )
    text = "".join(each.read_text() for each in files)
    assert [name for name in ROWS if not re.search(rf"ties\.{name}\b|ties import .*\b{name}\b", text)] == []
    assert "Tie(" not in text


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("tilelang.jit:gone", r"TileLang \S+ is installed and has no tilelang\.jit\.gone; run: pip install"),
        ("tilelang.gone:name", r"is installed and has no tilelang\.gone\.name"),
        ("torch._C:gone", r"needs torch\._C\.gone, which the installed PyTorch \S+ lacks"),
    ],
)
def test_a_missing_row_is_named_with_the_versions(path, message):
    with pytest.raises(ToolError, match=message):
        run_in_worker(Tie(path).patch, None)


def test_patches_are_undone_and_can_be_made_again():
    class Base:
        inherited = "base"

    class Derived(Base):
        own = staticmethod(len)

    @once
    def install():
        for name in ("inherited", "own", "new"):
            patch(Derived, name, [getattr(Derived, name, None)])

    before = dict(vars(Derived))
    for _ in range(2):
        with undone_afterwards():
            install()
            install()
            assert (Derived.inherited, Derived.own, Derived.new) == (["base"], [len], [None])
        assert vars(Derived) == before
