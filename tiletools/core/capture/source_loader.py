"""How the user's own modules are compiled in a run."""

from __future__ import annotations

import ast
import importlib.machinery
import os
import types
from typing import Any

from tiletools.core.capture.session import Session
from tiletools.core.compatibility.patches import patch
from tiletools.core.compiler import alterations
from tiletools.core.model.ipynb import pin_lines
from tiletools.core.model.position import is_user_file
from tiletools.core.model.request import Imported
from tiletools.core.model.script import bound_names, read_source


class SourceLoader:
    """Compiles the user's modules from the request's texts, as the device wants them, and writes no `__pycache__`."""

    def __init__(self, session: Session) -> None:
        request = session.request
        self._device = session.device
        self._texts = {os.path.realpath(path): text for path, text in request.sources.items()}
        self._texts[os.path.realpath(request.script.path)] = request.script.text
        self._trees: list[ast.Module] = []

        def get_code(loader: Any, name: str) -> Any:
            if not is_user_file(loader.path):
                return usual(loader, name)
            session.tell(Imported(name, os.path.abspath(loader.path)))
            return self.code(loader.path)

        usual = patch(importlib.machinery.SourceFileLoader, "get_code", get_code)

    @property
    def names(self) -> set[str]:
        return set().union(*map(bound_names, self._trees))

    def code(self, path: str) -> types.CodeType:
        text = self._texts.get(os.path.realpath(path))
        text = read_source(path)[0] if text is None else text
        pin_lines(path, text)  # TileLang reads a kernel's source through linecache
        tree = ast.parse(text, path)
        alterations.note_module(text, tree)
        self._trees.append(tree)
        return compile(self._device.prepare(tree), path, "exec", dont_inherit=True)
