"""Lets candidates that are nothing but a kernel share their workers. Any other text gets a process of its own."""

from __future__ import annotations

import ast
import builtins
import functools

from tiletools.autodd.judging.goal import Goal
from tiletools.core.capture.guarded_run import guard_of
from tiletools.core.compatibility.extras import reread_macros
from tiletools.core.compiler import alterations
from tiletools.core.model.request import Request
from tiletools.core.model.syntax import parse_python
from tiletools.core.workers.reuse import ReusedWorkers
from tiletools.core.workers.runner import Runner, Workers

_MODULES = ("math", "tilelang", "tilelang.language")
_FROM_TILELANG = ("compile", "jit", "language", "layout", "lower", "PassConfigKey")
_PURE_BUILTINS = "abs bool dict divmod enumerate float int len list max min pow range round str sum tuple zip"
_OTHER_BUILTINS = set(vars(builtins)) - set(_PURE_BUILTINS.split())


class Reuse:
    """For the candidates of one reduction. A crash, a hang and a lack of memory are sought in new workers alone."""

    def __init__(self, workers: Runner, request: Request, goal: Goal) -> None:
        self._workers = None
        if isinstance(workers, Workers) and goal.failure and goal.failure.type == "exception" and not goal.printed:
            self._workers = ReusedWorkers(workers, functools.partial(_start, request))

    def workers_for(self, request: Request) -> Runner | None:
        """None if this run might leave something behind."""
        script = request.script
        is_bare = self._workers and is_bare_kernel(script.text)
        takes_more = script.module or script.test or request.calls or (is_bare and script.holds_only_tests)
        return self._workers if is_bare and not takes_more else None

    def close(self) -> None:
        """End the workers."""
        if self._workers:
            self._workers.close()


def _start(request: Request) -> None:
    alterations.cannot_be_patched = True
    guard_of(request)
    reread_macros(str(request.script.path.absolute()))


def is_bare_kernel(text: str) -> bool:
    """Whether a program reaches nothing but TileLang's language and its compiler, and changes neither."""
    try:
        nodes = list(ast.walk(parse_python(text)))
    except SyntaxError:
        return False
    owners = {each.value for each in nodes if isinstance(each, ast.Attribute) and each.attr in _FROM_TILELANG}

    def is_harmless(node: ast.AST) -> bool:
        match node:
            case ast.alias(name=name, asname=asname):
                return name in _MODULES and not (name == "tilelang" and asname)
            case ast.Attribute(attr=name, ctx=use):
                return isinstance(use, ast.Load) and not name.startswith(("_", "register"))
            case ast.Name(id=name):
                return name not in _OTHER_BUILTINS and (name != "tilelang" or node in owners)
        return not isinstance(node, ast.ImportFrom)

    return all(map(is_harmless, nodes))
