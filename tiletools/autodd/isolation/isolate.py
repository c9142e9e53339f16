"""The big first step: the failing kernel alone, with its constants folded in and its arch pinned."""

from __future__ import annotations

import ast
import contextlib
import itertools
import operator
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tiletools.autodd.isolation.extract import Extraction
from tiletools.autodd.isolation.folding import Inextricable
from tiletools.autodd.source.literals import literal
from tiletools.core.compatibility.release import written_target
from tiletools.core.model.kernel import Argument, Kernel, Launch
from tiletools.core.model.position import Position, adopt_kernel_packages
from tiletools.core.model.syntax import head, parse_python

if TYPE_CHECKING:
    from tiletools.core.model.kernel import Definition


@dataclass(frozen=True)
class Isolated:
    """A program that may fail as the script did."""

    text: str
    lines: Mapping[Position, str]  # the first line of what each statement of the script became


def isolate(definition: Definition, kernel: Kernel | None) -> list[Isolated]:
    """Programs that define the kernel and compile it, the plainest first. `kernel` is None if the frontend failed."""
    adopt_kernel_packages()  # their macros and helpers are copied, so that the program does without them
    found: list[Isolated] = []
    forms = (_as_prim_func, _as_eager) if definition.eager else (_as_prim_func,)
    choices = dict.fromkeys(_options(kernel, exact=exact) for exact in (False, True))
    for form, options in itertools.product(forms, choices):
        extraction = Extraction(definition.scope)
        # This reads the script's objects, which may raise anything. The whole script is then reduced instead.
        with contextlib.suppress(Exception):
            text = extraction.text(*form(extraction, definition, options))
            lines = {position: head(node) for position, node in extraction.lines.items()}
            found += [] if any(each.text == text for each in found) else [Isolated(text, lines)]
    return found


def launching(isolated: Isolated, launch: Launch) -> Isolated:
    """The program with a launch like this one, on tensors that hold nothing."""
    arguments = ", ".join(map(_like, launch.arguments))
    return replace(isolated, text=f"import torch\n{isolated.text.rstrip()}({arguments})\n")


def _like(argument: Argument) -> str:
    if argument.shape is None:
        return str(literal(argument.value))
    sizes = reversed(argument.shape)
    dense = tuple(reversed([*itertools.accumulate(sizes, operator.mul, initial=1)][:-1]))
    maker = (
        f"empty({argument.shape}"
        if argument.strides == dense
        else f"empty_strided({argument.shape}, {argument.strides}"
    )
    return f"torch.{maker}, dtype=torch.{argument.dtype}, device={argument.device!r})"


def _options(kernel: Kernel | None, *, exact: bool) -> str | None:
    """The arguments with which to compile. Outputs and the backend seldom matter."""
    if kernel is None:
        return None
    options = {
        "out_idx": exact and "tilelang_out_idx" not in kernel.func.attrs and list(kernel.outputs),
        "execution_backend": exact and kernel.backend not in ("auto", "tvm_ffi") and kernel.backend,
        "target": written_target(kernel.target) if len(kernel.target) > 1 else kernel.target["kind"],
        "pass_configs": dict(kernel.pass_configs),
    }
    return ", ".join(f"{name}={value!r}" for name, value in options.items() if value)


def _as_prim_func(extraction: Extraction, definition: Definition, options: str | None) -> list[ast.stmt]:
    node = _folded(extraction, definition, {**definition.arguments, **definition.constants})
    node.decorator_list = [parse_python("T.prim_func", mode="eval").body]
    if definition.eager:
        _declare_in_signature(node)
    return [node, *parse_python("" if options is None else f"tilelang.compile({node.name}, {options})").body]


def _as_eager(extraction: Extraction, definition: Definition, options: str | None) -> list[ast.stmt]:
    node = _folded(extraction, definition, definition.arguments)
    node.decorator_list = [parse_python(f"tilelang.jit({options})" if options else "tilelang.jit", mode="eval").body]
    constants = ", ".join(f"{name}={extraction.written(value)}" for name, value in definition.constants.items())
    return [node, *parse_python(f"{node.name}.{'compile' if options else 'get_tir'}({constants})").body]


def _folded(extraction: Extraction, definition: Definition, known: Mapping[str, object]) -> ast.FunctionDef:
    node = extraction.function(definition.function, known)
    signature = node.args
    signature.args = [each for each in (*signature.args, *signature.kwonlyargs) if each.arg not in known]
    signature.kwonlyargs, signature.kw_defaults, signature.defaults = [], [], []
    return node


def _declare_in_signature(node: ast.FunctionDef) -> None:
    """Turn the tensors that an eager kernel declares in its body into parameters."""
    parameters, body = {each.arg: each for each in node.args.args}, []
    for statement in node.body:
        match statement:
            case ast.AnnAssign(target=ast.Name(id=name), annotation=kind, value=None) if name in parameters:
                if isinstance(kind, ast.Subscript) and isinstance(kind.slice, ast.Tuple):
                    kind = ast.Call(kind.value, kind.slice.elts, [])
                parameters[name].annotation = kind
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Call(func=ast.Attribute(attr="empty")) as call):
                listed = isinstance(call.args[0], ast.Tuple | ast.List) if call.args else True
                arguments: list[ast.expr] = call.args if listed else [ast.Tuple(call.args, ast.Load())]
                tensor = ast.Attribute(ast.Name("T", ast.Load()), "Tensor", ast.Load())
                parameters[name] = ast.arg(name, ast.Call(tensor, arguments, call.keywords))
            case ast.Assign(value=ast.Call(func=ast.Attribute(attr="const"))):
                raise Inextricable  # the frontend failed before the values were known
            case ast.Return():
                pass
            case _:
                body.append(statement)
    node.args.args, node.body = list(parameters.values()), body or [ast.Pass()]
