"""What import-linter cannot hold."""

import ast
import collections
import importlib
from pathlib import Path

import pytest

import tiletools

FILES = sorted(Path(tiletools.__file__).parent.rglob("*.py"))
ROLES = {"__main__", "command", "device", "model", "page", "render"}  # the same job in each package that has one


def repeated(names):
    counts = collections.Counter(name.lstrip("_").removesuffix("s") for name in names)
    return [name for name, count in counts.items() if count > 1]


def test_no_two_modules_share_a_name_or_differ_by_a_plural():
    names = (each.parent.name if each.stem == "__init__" else each.stem for each in FILES)
    assert repeated(name for name in names if name not in ROLES) == []


def test_no_two_classes_do():
    statements = (each for file in FILES for each in ast.parse(file.read_text()).body)
    assert repeated(each.name for each in statements if isinstance(each, ast.ClassDef)) == []


@pytest.mark.parametrize(
    "file", [each for each in FILES if "= lazy_exports(" in each.read_text()], ids=lambda each: each.parent.name
)
def test_a_package_gives_each_name_that_it_declares(file):
    package = importlib.import_module(f"tiletools.{file.parent.name}".removesuffix(".tiletools"))
    (declared,) = (each.body for each in ast.parse(file.read_text()).body if isinstance(each, ast.If))
    for statement in declared:
        for name in (each.name for each in statement.names):
            assert getattr(package, name) is getattr(__import__(statement.module, fromlist=[name]), name)
