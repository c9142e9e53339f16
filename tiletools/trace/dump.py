"""Writes a trace's states as plain files, for diff, grep and editors."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from tiletools.core.files import write_output
from tiletools.trace.listing import State, text_of
from tiletools.trace.model import HOST_CODEGEN, Trace, TracedKernel


def dump(trace: Trace, folder: Path) -> int:
    """Write a folder for each kernel, with its input and what each step that changed something gave. Counts files."""
    count = 0
    for number, kernel in enumerate(trace.kernels):
        for name, state in _files(kernel):
            write_output(folder / f"{number}_{file_word(kernel.name)}" / name, text_of(state))
            count += 1
    return count


def _files(kernel: TracedKernel) -> Iterator[tuple[str, State]]:
    if kernel.input:
        yield "000_0_input.tir", kernel.input
    for step in kernel.steps:
        if step.after and step.changed:
            ending = "tir" if step.after[0].language == "tir" else "c" if step.kind == HOST_CODEGEN else "cu"
            yield f"{step.index:03}_{file_word(step.name)}.{ending}", step.after


def file_word(name: str) -> str:
    """A name as a part of a file's."""
    return re.sub(r"\W+", "_", name)[:80]
