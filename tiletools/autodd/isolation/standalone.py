"""Steps that make a whole script stand alone: without siblings, arguments, pytest's command line or a GPU."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping, Sequence

from tiletools.autodd.source.canonical import canonical, parse_marked, unparse_marked
from tiletools.core.compatibility.release import written_target
from tiletools.core.model.script import read_source
from tiletools.core.model.syntax import parse_python


def with_arguments(text: str, arguments: Sequence[str]) -> str:
    """The program with its command line written into it."""
    lines = text.split("\n")
    futures = sum(line.startswith("from __future__") for line in lines)
    return canonical("\n".join([*lines[:futures], f"import sys\nsys.argv[1:] = {list(arguments)!r}", *lines[futures:]]))


def with_test_calls(text: str, call: str | None, test: str | None) -> Iterator[str]:
    """A file of tests that runs its failing test: by a plain call if that is known, else through pytest."""
    if call:
        yield canonical(re.sub(r"^if __name__ == '__main__':$", "if False:", text, flags=re.MULTILINE) + call)
    node = f"__file__ + {f'::{test}'!r}" if test else "__file__"
    yield canonical(f"{text}import pytest\nif __name__ == '__main__':\n    raise SystemExit(pytest.main([{node}]))")


def without_gpu(text: str, arch: str | None) -> Iterator[str]:
    """Forms that may fail alike with no GPU: the program as it is, with its arch pinned, and with CPU tensors."""
    yield text
    tree = parse_marked(text)
    target = ast.keyword("target", parse_python(repr(written_target({"kind": "cuda", "arch": arch})), mode="eval").body)
    for node in ast.walk(tree) if arch else ():
        if isinstance(node, ast.FunctionDef):
            node.decorator_list = [ast.Call(d, [], [target]) if _compiles(d) else d for d in node.decorator_list]
        elif isinstance(node, ast.Call) and _compiles(node.func):
            node.keywords = [*(each for each in node.keywords if each.arg != "target"), target]
    yield (pinned := unparse_marked(tree))
    on_cpu = re.sub(r"(?<!'kind': )(?<!target=)'cuda(:\d+)?'|(?<=\.)cuda(?=\(\))", _cpu, pinned)
    yield canonical(on_cpu.replace("torch.cuda.is_available()", "True"))


def _cpu(found: re.Match[str]) -> str:
    return "cpu" if found[0] == "cuda" else "'cpu'"


def _compiles(callee: ast.expr) -> bool:
    return bool(
        re.fullmatch(r"(tilelang|tl)\.(jit|compile|lower|par_compile)|jit|.*\.set_compile_args", ast.unparse(callee))
    )


def bundled(text: str, modules: Mapping[str, str], name: str | None = None) -> str:
    """The program with the code of the user's modules in place of their imports. `name` is its own in a package."""
    return _Bundle(modules).of(text, name or "__main__")


class _Bundle:
    def __init__(self, modules: Mapping[str, str]) -> None:
        self._paths = modules
        self._body: list[ast.stmt] = []
        self._futures: list[ast.stmt] = []
        self._taken: dict[str, str] = {}  # each global name, with the module or the import that binds it
        self._exports: dict[str, dict[str, str]] = {}  # for each module, the new name of each of its globals

    def of(self, text: str, name: str) -> str:
        self._add(name, parse_marked(text))
        return canonical(unparse_marked(ast.Module([*self._futures, *self._body], [])))

    def _include(self, module: str) -> dict[str, str]:
        if module not in self._exports:
            tree = parse_marked(read_source(self._paths[module])[0])
            tree.body = [each for each in tree.body if not ast.unparse(each).startswith("if __name__ ==")]
            self._add(module, tree)
        return self._exports[module]

    def _add(self, module: str, tree: ast.Module) -> None:
        names = self._exports[module] = {}
        for name, binder in _globals(tree, module):
            is_ours = any(
                each.lstrip(".").partition(".")[0] in {p.partition(".")[0] for p in self._paths} or each.startswith(".")
                for each in binder.split()[1:2]
            )
            if not is_ours:
                free = self._taken.setdefault(name, binder) == binder
                names[name] = name if free else f"{name}_{module.rpartition('.')[2].strip('_')}"
        renamer = _Renamer(self, module, names)
        for statement in tree.body:
            if isinstance(statement, ast.ImportFrom) and statement.module == "__future__":
                self._futures.append(statement)
            else:
                changed = renamer.visit(statement)  # which first adds the modules that it imports
                self._body.append(changed)


class _Renamer(ast.NodeTransformer):
    """Gives one module's globals their names in the bundle. The value for a module of the user's is `@name`."""

    def __init__(self, bundle: _Bundle, module: str, names: dict[str, str]) -> None:
        self._bundle, self._module, self._names = bundle, module, names

    def visit_Import(self, node: ast.Import) -> ast.stmt:
        for alias in list(node.names):
            root = alias.name.partition(".")[0]
            if alias.name in self._bundle._paths:
                self._bundle._include(alias.name)
                self._names[alias.asname or root] = f"@{alias.name if alias.asname else root}"
                node.names.remove(alias)
            elif (new := self._names.get(alias.asname or root)) not in (None, alias.asname or root):
                alias.asname = new
        return node if node.names else ast.Pass()

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.stmt:
        paths = self._bundle._paths
        package = self._module.split(".") + ["__init__"] * paths.get(self._module, "").endswith("__init__.py")
        module = ".".join([*(package[: -node.level] if node.level else ()), *filter(None, [node.module])])
        if not any(each == module or each.startswith(f"{module}.") for each in paths):
            for alias in node.names:
                new = self._names.get(alias.asname or alias.name, alias.asname or alias.name)
                alias.asname = None if new == alias.name else new
            return node
        exported = self._bundle._include(module) if module in paths else {}
        for alias in node.names:
            if alias.name == "*":
                self._names.update({name: new for name, new in exported.items() if name not in self._names})
            else:
                self._names[alias.asname or alias.name] = self._member(module, alias.name)
        return ast.Pass()

    def _member(self, module: str, name: str) -> str:
        exported = self._bundle._include(module) if module in self._bundle._paths else {}
        if name not in exported and f"{module}.{name}" in self._bundle._paths:
            self._bundle._include(f"{module}.{name}")
        return exported.get(name, f"@{module}.{name}")

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        node.value = self.visit(node.value)
        if isinstance(node.value, ast.Name) and node.value.id.startswith("@"):
            return ast.Name(self._member(node.value.id[1:], node.attr), node.ctx)
        return node

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Name(self._names.get(node.id, node.id), node.ctx)

    def visit_Global(self, node: ast.Global) -> ast.stmt:
        return ast.Global([self._names.get(name, name) for name in node.names])

    def visit_ClassDef(self, node: ast.ClassDef | ast.FunctionDef) -> ast.AST:
        node.name = self._names.get(node.name, node.name) if node.col_offset == 0 else node.name
        shadowed = {each.arg for each in ast.walk(node) if isinstance(each, ast.arg)} & self._names.keys()
        hidden = {name: self._names.pop(name) for name in shadowed}
        self.generic_visit(node)
        self._names.update(hidden)
        return node

    visit_FunctionDef = visit_ClassDef


def _globals(tree: ast.Module, module: str) -> Iterator[tuple[str, str]]:
    """A module's global names, each with what it stands for: two equal imports do not clash."""
    waiting: list[ast.AST] = list(tree.body)
    for node in waiting:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name, module
        elif isinstance(node, ast.Import | ast.ImportFrom):
            source = "." * node.level + f"{node.module or ''}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                name = alias.asname or alias.name.partition(".")[0]
                yield name, f"import {source}{alias.name if alias.asname else name}"
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id, module
        else:
            waiting += ast.iter_child_nodes(node)
