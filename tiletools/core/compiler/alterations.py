"""Whether the user's code has changed TileLang, so that this process compiles otherwise than another."""

from __future__ import annotations

import ast
import re
import sys
from types import FunctionType, ModuleType

from tiletools.core.compatibility import ties
from tiletools.core.compatibility.release import package_folder
from tiletools.core.compiler.lowering import script_edits_cuda
from tiletools.core.compiler.store import reads_other_files
from tiletools.core.model.kernel import Kernel
from tiletools.core.model.position import is_blamable

_PACKAGES = ("tilelang", "tvm", "tvm_ffi")
_INDIRECT = re.compile(
    r"regist(?!er_(buffer|parameter)\b)\w*\(|@.*regist|setattr|delattr|\b(monkey)?patch\b|import_module|sys\.modules"
)
_MUTATORS = ("append", "extend", "insert", "pop", "remove", "setdefault", "update")

cannot_be_patched = False  # set in a worker that runs nothing but kernels
_has_changes = _has_doubts = False


def note_module(text: str, tree: ast.Module) -> None:
    """Take account of a module of the user's that is about to run."""
    global _has_changes, _has_doubts
    _has_changes |= changes_tilelang(tree)
    _has_doubts |= bool(_INDIRECT.search(text))


def is_altered() -> bool:
    """Whether a change is evident."""
    return _has_changes or script_edits_cuda() or (not cannot_be_patched and _is_patched())


def builds_alike_elsewhere(kernel: Kernel) -> bool:
    """Whether another process with the same `compiler_variables` makes the same of it. A wrong no costs only time."""
    has_headers = reads_other_files(kernel.ir.saved.replace('\\"', '"'), kernel.pass_configs)
    return not (_has_doubts or kernel.variables or has_headers or is_altered())


def changes_tilelang(tree: ast.Module) -> bool:
    """Whether a module stores into what it has taken from TileLang, or registers something there."""
    theirs, changed = set(_PACKAGES), set()
    aliases: list[tuple[str, str | None]] = []
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names):
                theirs.update(each.asname for each in names if each.asname and _is_theirs(each.name))
            case ast.ImportFrom(module=str(module), names=names) if _is_theirs(module):
                theirs.update(each.asname or each.name for each in names)
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Name() | ast.Attribute() as value):
                aliases.append((name, _root(value)))
            case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
                changed.add(_root(node))
            case ast.Call(func=ast.Attribute(attr=method, value=owner)) if method in _MUTATORS:
                changed.add(_root(owner))
            case ast.Call(func=ast.Name(id="setattr") | ast.Attribute(attr="setattr" | "object"), args=[owner, *_]):
                changed.add(_root(owner))
            case ast.Name(id=name) | ast.Attribute(attr=name) if name.startswith("register"):
                changed.add(_root(node))
    theirs.update(name for name, root in aliases if root in theirs)
    return not theirs.isdisjoint(changed)


def _is_theirs(module: str) -> bool:
    return module.partition(".")[0] in _PACKAGES


def _root(node: ast.expr) -> str | None:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


def _is_patched() -> bool:
    """Whether a function of the user's, or of a library's, stands in one of TileLang's modules or classes."""
    modules = [each for name, each in list(sys.modules.items()) if name.startswith(("tilelang", "tvm"))]
    values = [value for each in modules if type(each) is ModuleType for value in list(vars(each).values())]
    classes = {
        id(each): each for each in values if type(each) is type and each.__module__.startswith(("tilelang", "tvm"))
    }
    values += [value for each in classes.values() for value in vars(each).values()]
    files = {each.__code__.co_filename for each in values if type(each) is FunctionType}
    own = f"{package_folder()}/"
    foreign = (
        each for each in files if not (each.startswith(own) or any(f"/{e}" in each for e in ties.LIBRARIES_USED))
    )
    return any(map(is_blamable, foreign))
