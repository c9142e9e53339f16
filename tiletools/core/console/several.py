"""The scripts that a command line names: files, folders of tests, or a module."""

from __future__ import annotations

import argparse
import copy
import fnmatch
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tiletools.core.errors import UsageError
from tiletools.core.model.packaged import find_module

_TEST_FILES = ("test_*.py", "*_test.py")  # both as pytest has them
_NO_TESTS = ("*.egg", ".*", "_darcs", "build", "CVS", "dist", "node_modules", "venv", "__pycache__")
_FILE_OPTIONS = ("output_file", "plot", "graph", "roofline", "codegen_output")
_FOLDER_OPTIONS = ("output", "dump")


def each_input(parser: argparse.ArgumentParser, args: argparse.Namespace) -> list[argparse.Namespace]:
    """The arguments once for each script. `is_found` is set on those that only a folder names."""
    given = [*filter(None, [args.script]), *args.scripts]
    if args.module and given:
        raise UsageError("give either -m MODULE or a file; the module's own arguments follow `--`")
    if args.module:
        args.script, args.module = find_module(args.module)
        return [args]
    if not given and args.needs_script:
        parser.error("name a script, a notebook, a folder of tests, or -m MODULE")
    if not given or args.takes_as_it_is(args):
        return [args]
    found = {file: file not in given for each in given for file in (_tests_in(each) if os.path.isdir(each) else [each])}
    if len(found) > 1 and (option := next((each for each in _FILE_OPTIONS if getattr(args, each, None)), None)):
        raise UsageError(f"--{option} names one file, and there are {len(found)} scripts")
    inputs, stems = [], set[str]()
    for file, is_found in found.items():
        inputs.append(own := copy.deepcopy(args))
        own.script, own.scripts, own.is_found = file, [], is_found
        stem = Path(file.partition("::")[0]).stem
        stems.add(stem := stem if stem not in stems else f"{stem}-{len(inputs)}")
        for option in (each for each in _FOLDER_OPTIONS if len(found) > 1 and getattr(args, each, None)):
            if os.path.isfile(folder := getattr(args, option)) or Path(folder).suffix or folder == "-":
                raise UsageError(f"for {len(found)} scripts the output is a folder, not {folder}")
            name = stem + args.output_ending * (option == "output")
            setattr(own, option, type(folder)(os.path.join(folder, name)))
    return inputs


def _tests_in(folder: str) -> list[str]:
    def matches(name: str, patterns: Sequence[str]) -> bool:
        return any(fnmatch.fnmatch(name, each) for each in patterns)

    def walk() -> Iterator[str]:
        for parent, folders, files in os.walk(folder):
            own = (each for each in folders if not Path(parent, each, "pyvenv.cfg").exists())
            folders[:] = sorted(each for each in own if not matches(each, _NO_TESTS))
            yield from (os.path.join(parent, each) for each in sorted(files) if matches(each, _TEST_FILES))

    if not (files := list(walk())):
        raise UsageError(f"{folder} is a folder with no tests (test_*.py or *_test.py); name the scripts in it")
    return files


def joined(documents: Sequence[Mapping[str, Any]], deciding: Mapping[str, Any]) -> dict[str, Any]:
    """The JSON for several scripts: that of the one which decides the status, with the lists of all."""
    keys = dict.fromkeys(key for each in documents for key, value in each.items() if isinstance(value, list))
    lists = {key: [item for each in documents for item in each.get(key) or ()] for key in keys}
    return {**deciding, **lists, "scripts": list(documents)}
