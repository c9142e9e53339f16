"""Text with the user's line behind each of its lines: a function of the IR, or generated code."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from tiletools.core.model.position import Position
from tiletools.trace.file_format import Event


@dataclass(frozen=True)
class Line:
    """One line of a listing."""

    text: str
    origin: Position | None

    @property
    def key(self) -> str:
        """What a diff compares: the text without its indentation."""
        return self.text.strip()


@dataclass(frozen=True, eq=False)
class Listing:
    """A trace holds each listing once, so listings compare by identity."""

    name: str
    language: str  # "tir", or "cpp" for generated code
    text: str
    origins: dict[str, list[int]]  # for each of the user's files, its line behind each line of the text, or 0

    @functools.cached_property
    def lines(self) -> tuple[Line, ...]:
        texts = split_lines(self.text)
        origins: list[Position | None] = [None] * len(texts)
        for file, numbers in self.origins.items():
            for index, number in enumerate(numbers[: len(texts)]):
                if number:
                    origins[index] = Position(file, number)
        return tuple(map(Line, texts, origins))


State = tuple[Listing, ...]
"""What a step takes or gives: the functions of an IRModule, or one piece of generated code."""


def listing_from(event: Event) -> Listing:
    """The listing that an event holds."""
    return Listing(event["name"], event["language"], event["text"], event["origins"])


def split_lines(text: str) -> list[str]:
    """Split at line feeds alone, as compilers count lines."""
    return text.removesuffix("\n").split("\n")


def lines_of(state: State) -> list[Line]:
    """The lines of a state's listings, one listing after another."""
    return [line for listing in state for line in listing.lines]


def text_of(state: State) -> str:
    """A state as the content of a file."""
    return "\n".join(listing.text.removesuffix("\n") + "\n" for listing in state)
