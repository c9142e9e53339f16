"""The sides of a comparison, as the command line gives them."""

from __future__ import annotations

import argparse
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tiletools.core.console.arguments import pass_config
from tiletools.core.errors import UsageError
from tiletools.core.model.arch import Arch, find_arch
from tiletools.trace.file_format import find_record


@dataclass(frozen=True)
class Side:
    """One way to compile the input, or a saved trace."""

    arch: Arch | None = None
    pass_configs: Mapping[str, Any] = field(default_factory=dict)
    skip: tuple[str, ...] = ()
    saved: Path | None = None

    @property
    def label(self) -> str:
        """What sets it apart, but for the arch, which is always shown."""
        configs = (f"{key}={json.dumps(value)}" for key, value in self.pass_configs.items())
        return ", ".join((*configs, *(f"without {name}" for name in self.skip)))

    def over(self, base: Side) -> Side:
        """This side, with what it leaves open taken from the command's own options."""
        configs = {**base.pass_configs, **self.pass_configs}
        return replace(self, arch=self.arch or base.arch, pass_configs=configs, skip=(*base.skip, *self.skip))


def parse_sides(words: Sequence[str]) -> tuple[Side, Side]:
    """The two sides of `--compare`. If it has one, the other is the input as it is."""
    if len(words) == 1 and not os.path.exists(words[0]) and re.fullmatch(r"\w+[,:]\w+", words[0]):
        words = re.split("[,:]", words[0])
    if len(words) > 2:
        raise UsageError(f"--compare takes one side or two, not {len(words)}")
    left, right = [Side(), *map(_parse_side, words)][-2:]
    return left, right


def _parse_side(text: str) -> Side:
    if text.lstrip().startswith("{"):
        try:
            return Side(pass_configs=json.loads(text))
        except ValueError as error:
            raise UsageError(f"--compare {text} is not a JSON object of pass configs: {error}") from None
    if saved := find_record(text):
        return Side(saved=saved)
    if "=" not in text and re.search(r"[./]", text):
        raise UsageError(f"--compare {text}: that is no saved trace; trace each script first, then compare the traces")
    side = Side()
    for part in re.split(r",(?=[\w.]+(?:=|,|$))", text):
        if part.startswith("skip="):
            side = replace(side, skip=(*side.skip, part.removeprefix("skip=")))
        elif "=" in part:
            try:
                key, value = pass_config(part)
            except argparse.ArgumentTypeError as error:
                raise UsageError(f"--compare: {error}") from None
            side = replace(side, pass_configs={**side.pass_configs, key: value})
        elif part != "default":
            side = replace(side, arch=find_arch(part))
    return side
