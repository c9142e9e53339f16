"""The statements of earlier cells on which a cell rests."""

from __future__ import annotations

import ast
import symtable
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from tiletools.core.model.ipynb import plain_python
from tiletools.core.model.syntax import parse_python


@dataclass(frozen=True)
class PastCell:
    """A cell as it was run. `number` is the one in `In [3]`."""

    number: int
    text: str
    has_failed: bool = False


@dataclass(frozen=True)
class _TopStatement:
    cell: PastCell
    lines: range
    binds: frozenset[str]
    reads: frozenset[str]
    reads_later: frozenset[str]  # in the bodies of its functions
    changes: frozenset[str]  # what it may change in place
    is_import: bool
    always_binds: bool


def needed_by(cell: PastCell, earlier: Sequence[PastCell], existing: Collection[str]) -> dict[int, str]:
    """The earlier cells by number, with all other lines blank. Of one that failed, only `existing` names count."""
    statements = [each for past in earlier for each in _statements(past)]
    imported = {name for each in statements if each.is_import for name in each.binds}
    code = imported | {name for each in statements if each.reads_later for name in each.binds}
    wanted = [(name, len(statements)) for each in _statements(cell) for name in each.reads | each.reads_later]
    kept, seen = set[int](), set[tuple[str, int]]()

    def keep(at: int) -> None:
        kept.add(at)
        wanted.extend((name, at) for name in statements[at].reads)
        wanted.extend((name, end) for name in statements[at].reads_later for end in (at, len(statements)))

    for at, each in enumerate(statements):  # such as a seed, or a variable of the environment
        if each.changes and each.reads <= imported and not each.binds and not each.cell.has_failed:
            keep(at)
    while wanted:
        if (need := wanted.pop()) in seen:
            continue
        seen.add(need)
        name, end = need
        for at in reversed(range(end)):
            each = statements[at]
            binds = name in each.binds and (name in existing or not each.cell.has_failed)
            if binds or (name in each.changes - code and not each.cell.has_failed):
                keep(at)
            if binds and each.always_binds:
                break
    cells = dict.fromkeys(statements[at].cell for at in sorted(kept))
    lines = {(statements[at].cell, line) for at in kept for line in statements[at].lines}
    return {
        past.number: "\n".join(text * ((past, at) in lines) for at, text in enumerate(_lines(past), 1))
        for past in cells
    }


def _lines(cell: PastCell) -> list[str]:
    return plain_python(cell.text).split("\n")


def _statements(cell: PastCell) -> Iterator[_TopStatement]:
    try:
        tree = parse_python("\n".join(_lines(cell)))
        tables = [symtable.symtable(ast.unparse(node), "<cell>", "exec") for node in tree.body]
    except SyntaxError:
        return
    for node, table in zip(tree.body, tables, strict=True):
        symbols = table.get_symbols()
        binds = frozenset(each.get_name() for each in symbols if each.is_assigned() or each.is_imported())
        reads = frozenset(each.get_name() for each in symbols if each.is_referenced())
        reads |= binds if isinstance(node, ast.AugAssign) else frozenset()
        is_definition = isinstance(node, ast.FunctionDef | ast.ClassDef)
        is_import = isinstance(node, ast.Import | ast.ImportFrom)
        first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
        changes = frozenset() if is_definition else reads & frozenset(_changed(node))
        lines = range(first, (node.end_lineno or first) + 1)
        always = is_definition or isinstance(node, ast.Assign | ast.AnnAssign)
        yield _TopStatement(cell, lines, binds, reads, frozenset(_globals_in(table)), changes, is_import, always)


def _changed(statement: ast.stmt) -> Iterator[str]:
    """The names in a store to an item or an attribute, and in a call whose value is dropped and not shown."""
    for node in ast.walk(statement):
        is_store = isinstance(node, ast.Subscript | ast.Attribute) and isinstance(node.ctx, ast.Store)
        is_call = isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)
        only_looks = is_call and any(word in ast.unparse(node).partition("(")[0] for word in _LOOKING)
        if is_store or (is_call and not only_looks):
            yield from (each.id for each in ast.walk(node) if isinstance(each, ast.Name))


_LOOKING = ("print", "display", "assert", "plot", "show", "bench")


def _globals_in(table: symtable.SymbolTable) -> Iterator[str]:
    for child in table.get_children():
        yield from (each.get_name() for each in child.get_symbols() if each.is_global())
        yield from _globals_in(child)
