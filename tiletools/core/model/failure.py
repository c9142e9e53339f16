"""What went wrong, where, and whether two failures are the same."""

from __future__ import annotations

import enum
import itertools
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

from tiletools.core.compatibility import ties
from tiletools.core.model.need import Need
from tiletools.core.model.position import Position

FailureType = Literal["exception", "signal", "timeout", "memory", "mismatch"]
DEVICE_FAULT = "CudaError"  # the `Failure.name` of a fault on the GPU, such as an illegal access


class Stage(str, enum.Enum):
    """The steps from a script to a kernel's outputs, in order."""

    SCRIPT = "script"
    FRONTEND = "frontend"
    LOWER = "lower"
    CODEGEN = "codegen"
    NVCC = "nvcc"
    RUN = "run"

    def __str__(self) -> str:
        return self.value


def stage_of(files: Iterable[str]) -> Stage:
    """`frontend` if a stack passes through TileLang's language, else `script`."""
    return Stage.FRONTEND if any(ties.LANGUAGE_FOLDER in file for file in files) else Stage.SCRIPT


@dataclass(frozen=True)
class Failure:
    """One failure of the user's script or of a kernel."""

    stage: Stage
    type: FailureType
    name: str  # the exception's class, or the signal; may be empty
    message: str
    file: str | None = None
    line: int | None = None
    pass_name: str | None = None
    pass_occurrence: int = 0  # which run of that pass, from 0
    origin: str = ""  # the place inside TileLang, or another library, that raised it
    detail: str = ""  # more text that plain Python would print, such as all of nvcc's output
    kernel: str | None = None
    kernel_index: int | None = None  # among the kernels of its run
    arch: str | None = None
    user_names: frozenset[str] = frozenset()  # the words of the message that the script defines
    located: bool = field(default=False, compare=False)  # its line is settled, and `locate` leaves it alone
    need: Need | None = None  # the feature that the arch lacks, if that is the cause
    blame: Literal["author", "compiler"] | None = None  # set if it is a finding of the simulator's

    @property
    def position(self) -> Position | None:
        """The user's line, if one is known."""
        return Position(self.file, self.line) if self.file and self.line else None

    def at(self, position: Position | None) -> Failure:
        """This failure on another line; unchanged if there is none."""
        return replace(self, file=position.file, line=position.line) if position else self

    @property
    def lines(self) -> list[str]:
        """The lines of the message that people need, with the cause first."""
        lines = self.message.strip().split("\n")
        return [lines[-1], *lines[1:-1][-2:]] if _ONLY_A_PLACE.fullmatch(lines[0]) else lines

    @property
    def summary(self) -> str:
        """The first of those, after the exception's class."""
        return ": ".join(filter(None, (self.name if self.type == "exception" else "", self.lines[0])))

    @property
    def signature(self) -> str:
        """What stays the same when the script is reduced. Compare across scripts with `same_as`."""
        return self._signature(self.user_names)

    def same_as(self, other: Failure | None) -> bool:
        """Whether both have one signature. A word that is a name in either script counts in neither."""
        if other is None:
            return False
        names = self.user_names | other.user_names
        return self._signature(names) == other._signature(names)

    def _signature(self, names: Collection[str]) -> str:
        if self.blame:  # its `origin` is its buffer
            return " | ".join(filter(None, (self.stage.value, self.name, self.blame, self.origin)))
        headline = _headline(self.message, names) if self.type in ("exception", "mismatch") else ""
        parts = (self.stage.value, self.pass_name, self.type, self.name, self.origin, headline)
        return " | ".join(filter(None, parts))

    def is_shown_in(self, output: str) -> bool:
        """Whether a program's output has a line with this failure's headline."""
        wanted = _headline(self.message.partition(": error")[2] or self.message, self.user_names).strip("_ ")
        lines = (each for line in output.split("\n") for each in (line, f"at 0\n{line}"))
        return any(wanted in _headline(line, self.user_names) for line in lines)

    def as_json(self) -> dict[str, object]:
        """The `failure` object of every command's `--json`."""
        keys = ("type", "name", "message", "file", "line", "kernel", "arch")
        facts = {"stage": self.stage.value, "pass": self.pass_name, **{key: getattr(self, key) for key in keys}}
        facts |= {"blame": self.blame} if self.blame else {}
        return {**facts, "needs": self.need.as_json()} if self.need else facts


class Failed(Exception):
    """Carries a `Failure` up the stack. Its `__cause__` is the exception that the script would have seen."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure)
        self.failure = failure

    def __str__(self) -> str:
        return self.failure.summary


_ONLY_A_PLACE = re.compile(r"at [\d:]+")  # Triton then quotes the source up to there, and ends with the cause
_PATH = re.compile(r"(?<![\w)])(?:\.{0,2}/[\w.@+-]+){2,}/?")
_BRACKETS = re.compile(r"(?:\b[A-Za-z_][\w.]*)?(?:\([^()\[\]{}]*\)|\[[^()\[\]{}]*\]|\{[^()\[\]{}]*\})")
_QUOTED = re.compile(r'"([^"]*)"')
_WORD = re.compile(r"\w+")
_COMPILER_VARIABLE = re.compile(r"_[a-z]*\d*|[bt][xyz]|v?_?[ijk]\d*|threadIdx|blockIdx|sm_\d+[af]?|\d\w*")
_CLONE_SUFFIX = re.compile(r"(?:_\d+|_handle|_kernel)+$")


def names_in(message: str, defined: Collection[str]) -> frozenset[str]:
    """The names among `defined` that a message uses, also with a suffix that the compiler adds."""
    words = set(_WORD.findall(message))
    return frozenset(name for word in words for name in (word, _CLONE_SUFFIX.sub("", word)) if name in defined)


def _headline(message: str, names: Collection[str]) -> str:
    """The words of a message's first line, with `_` for each stretch of IR, paths, numbers and names."""
    lines = message.strip().split("\n")
    only_a_place = _ONLY_A_PLACE.fullmatch(lines[0])
    line = _PATH.sub(" _ ", lines[-1 if only_a_place else 0][:4000])
    line = re.sub(r"[()']", " ", line) if only_a_place else line  # it is the exception's repr
    replaced = 1
    while replaced:  # brackets hold IR and values, but a quoted text in them is part of the message
        line, replaced = _BRACKETS.subn(lambda match: " _ " + " ".join(m[0] for m in _QUOTED.finditer(match[0])), line)

    def varies(word: str) -> bool:
        return word in names or _CLONE_SUFFIX.sub("", word) in names or bool(_COMPILER_VARIABLE.fullmatch(word))

    stretches = itertools.groupby(_WORD.findall(line), varies)
    return " ".join("_" if variable else " ".join(words) for variable, words in stretches)
