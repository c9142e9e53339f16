"""Keeps what is private out of files that are made to be published.

Private is what came from the environment or the script's arguments and is no plain word or number, the user's folders,
and the user's name.
"""

from __future__ import annotations

import ast
import contextlib
import getpass
import os
import re
from collections.abc import Iterable, Iterator

from tiletools.core.errors import ToolError
from tiletools.core.model.script import Script, read_source
from tiletools.core.model.syntax import parse_python

HIDDEN = "..."

_COMMON_NAMES = frozenset({"root", "user", "admin", "test", "runner", "main", "data"})  # words of the IR, too
_PLAIN = re.compile(
    r"[A-Z]?[a-z]{1,20}|[A-Z]{1,20}"  # a word
    r"|[-+]?\d[\d.,x]*([eE][-+]?\d+)?"  # a number, or a shape
    r"|(torch\.|T\.)?(u?int|[bt]?float|fp|bf)\d\w{0,14}|sm_?\d+[af]?|cuda:\d+"
    r"|--?[a-z][a-z_-]{0,30}\d?"  # a flag
)
_SHORTEST = 4  # a shorter text is found everywhere by chance
_STRETCH = 8  # so many characters of a secret give it away
_PART = re.compile(r"[A-Za-z0-9]+")


class Privacy:
    """For one script, with the user's modules at these paths, in the present environment."""

    def __init__(self, script: Script, modules: Iterable[str] = ()) -> None:
        texts = [script.text]
        for path in modules:
            with contextlib.suppress(ToolError):
                texts.append(read_source(path)[0])
        self._code = "\0".join(each for text in texts for each in _words_and_strings(text))
        folder, home = str(script.root), os.path.expanduser("~")
        folders = {os.path.join(folder, ""): "", folder: ".", home: "~", os.path.realpath(home): "~"}
        self._folders = {path: shown for path, shown in folders.items() if len(path) > 1}
        self._names = {os.path.basename(home)} - {""}
        with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
            self._names.add(getpass.getuser())
        given = [part for each in script.args for part in (each.split("=", 1) if each.startswith("-") else [each])]
        named = [value for name, value in os.environ.items() if len(name) > 2 and name in self._code]
        self._read = {*given, *named, *self._folders, os.getcwd()}
        values = {*self._read, *os.environ.values()}
        self._values = {each for each in values if len(each) >= _SHORTEST and not _PLAIN.fullmatch(each)}
        # The script may cut up what it reads. In other variables, such as PATH, only what looks like a key is one.
        pieces = (piece for value in (*given, *named) for piece in re.split(r"[\s:;,=@/]+", value))
        self._pieces = {each for each in pieces if len(each) >= _SHORTEST and not _PLAIN.fullmatch(each)}
        self._pieces |= {part for value in self._values for part in _PART.findall(value) if _looks_random(part)}
        stretches = (each[at : at + _STRETCH] for each in self._pieces for at in range(len(each) - _STRETCH + 1))
        self._stretches = {each.lower() for each in stretches if not _PLAIN.fullmatch(each) and each not in self._code}
        hidden = {each for each in (*self._values, *self._pieces) if each not in self._code} | {*self._folders}
        self._secrets = re.compile("|".join(map(_as_a_whole, sorted(hidden, key=len, reverse=True))) or "(?!)")

    def allows(self, program: str) -> bool:
        """Whether each string of a program is the script's own text, or harmless."""
        return not any(map(self.is_secret, _strings(program)))

    def is_secret(self, text: str) -> bool:
        """Whether a value that the script had at run time may not be written down."""
        if text in self._code or _PLAIN.fullmatch(text):
            return False
        holds_one = any(each in text for each in (*self._values, *self._pieces))
        is_part = len(text) >= _SHORTEST and any(text in each for each in self._read)
        return holds_one or is_part or self._without_stretches(text) != text or self._without_keys(text) != text

    def scrub(self, text: str) -> str:
        """A text without any of it."""
        return self._without_names(self._without_stretches(self._secrets.sub(self._replacement, text)))

    def _replacement(self, found: re.Match[str]) -> str:
        return self._folders.get(found[0], HIDDEN)

    def scrub_message(self, text: str) -> str:
        """Like `scrub`, for words of the script's own, into which it may have put a key in any encoding."""
        return self._without_keys(self.scrub(text))

    def _without_stretches(self, text: str) -> str:
        def hidden(word: re.Match[str]) -> str:
            lower = word[0].lower()
            stretches = (lower[at : at + _STRETCH] for at in range(len(lower) - _STRETCH + 1))
            return word[0] if self._stretches.isdisjoint(stretches) or word[0] in self._code else HIDDEN

        return re.sub(rf"[\w.+~-]{{{_STRETCH},}}", hidden, text) if self._stretches else text

    def _without_keys(self, text: str) -> str:
        return _PART.sub(lambda part: HIDDEN if _looks_random(part[0]) and part[0] not in self._code else part[0], text)

    def _without_names(self, text: str) -> str:
        for name in self._names:
            word = re.escape(name)
            common = name in _COMMON_NAMES or len(name) < 3
            text = re.sub(rf"(?<=/){word}(?=/)" if common else rf"(?i)(?<![a-z0-9]){word}(?![a-z0-9])", "user", text)
        return text


def _as_a_whole(text: str) -> str:
    """A pattern for a text. A short one or a folder does not count inside a longer word."""
    by_chance = len(text) < _STRETCH or text.startswith("/")
    return rf"(?<![A-Za-z0-9]){re.escape(text)}" + r"(?![a-z])" * text[-1].isalnum() if by_chance else re.escape(text)


def _looks_random(part: str) -> bool:
    """Whether letters and digits alternate as they do in a key or a hash, and not in a name."""
    return len(part) >= 2 * _STRETCH and len(re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", part)) * 3 > len(part)


def _strings(program: str) -> Iterator[str]:
    for node in ast.walk(parse_python(program)):
        if isinstance(node, ast.Constant) and isinstance(node.value, str | bytes):
            yield node.value if isinstance(node.value, str) else node.value.decode(errors="replace")


def _words_and_strings(program: str) -> Iterator[str]:
    """A program's code without its comments, and each of its strings without quotes and escapes."""
    with contextlib.suppress(SyntaxError):  # that is the failure of the script which imports it
        yield ast.unparse(parse_python(program))
        yield from _strings(program)
