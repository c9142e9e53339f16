"""Whether a module of the user's may change how TileLang compiles. A wrong yes costs only time."""

from __future__ import annotations

import ast
import re

_PACKAGES = ("tilelang", "tvm", "tvm_ffi")
_INDIRECT = re.compile(
    r"regist(?!er_(buffer|parameter)\b)\w*\(|@.*regist|setattr|delattr|\b(monkey)?patch\b|import_module|sys\.modules"
)
_MUTATORS = ("append", "extend", "insert", "pop", "remove", "setdefault", "update")


def may_change_tilelang(text: str, tree: ast.Module) -> bool:
    """True if it registers or patches anything, or stores into what it has taken from TileLang."""
    if _INDIRECT.search(text):
        return True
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
    theirs.update(name for name, root in aliases if root in theirs)
    return not theirs.isdisjoint(changed)


def _is_theirs(module: str) -> bool:
    return module.partition(".")[0] in _PACKAGES


def _root(node: ast.expr) -> str | None:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None
