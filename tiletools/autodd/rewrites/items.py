"""Dropping items from calls, collections, imports and definitions."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from tiletools.autodd.source import dialect
from tiletools.autodd.source.program import Edit, Patch, Program


def _pins_the_arch(program: Program, node: cst.CSTNode) -> bool:
    arguments = (each for each in (node, *program.ancestors(node)) if isinstance(each, cst.Arg))
    return any(each.keyword and each.keyword.value == "target" and "arch" in program.code(each) for each in arguments)


def drop_keywords(program: Program) -> Iterator[Edit]:
    """Leave out a keyword argument, such as `threads`, `num_stages` or `pass_configs`."""
    for argument in program.find(cst.Arg):
        if argument.keyword and not _pins_the_arch(program, argument):
            yield (program.delete(argument),)


def unname_dtypes(program: Program) -> Iterator[Edit]:
    """Write a buffer's data type after its shape, without `dtype=`."""
    for call in program.find(cst.Call):
        for argument in call.args[1:2] if dialect.declares_buffer(program, call) else ():
            if argument.keyword and argument.keyword.value == "dtype":
                yield (Patch(program.span(argument.keyword)[0], program.span(argument.equal)[1], ""),)  # type: ignore[arg-type]


def drop_arguments(program: Program) -> Iterator[Edit]:
    """Leave out a positional argument. TileLang's operators need theirs, but for a last one that is a constant."""
    for call in program.find(cst.Call):
        arguments = [each for each in call.args if not each.keyword]
        if dialect.operator(program, call) or program.code(call.func) == "tilelang.compile":
            optional = len(arguments) > 1 and not dialect.declares_buffer(program, call)
            optional &= dialect.operator(program, call) not in {
                "Kernel",
                "if_then_else",
                "cast",
                "fill",
                *dialect.LOOPS,
            }
            arguments = [each for each in arguments[-1:] if optional and not program.find(cst.Name, each)]
        for argument in reversed(arguments):
            yield (program.delete(argument),)


def drop_elements(program: Program) -> Iterator[Edit]:
    """Leave out an element of a list, a tuple, a set or a dictionary, such as one pass config."""
    shapes = {buffer.shape for buffer in dialect.buffers(program)}
    for element in (*program.find(cst.BaseElement), *program.find(cst.BaseDictElement)):  # type: ignore[type-abstract]
        owner = program.parent(element)
        is_target = isinstance(program.parent(owner), cst.AssignTarget | cst.For | cst.AsName | cst.CompFor)
        if (
            owner not in shapes
            and not _pins_the_arch(program, element)
            and not (is_target and isinstance(owner, cst.Tuple))
        ):
            yield (program.delete(element),)


def drop_decorations(program: Program) -> Iterator[Edit]:
    """Leave out a decorator, a base class, a type hint or an assertion's message."""
    for decorator in program.find(cst.Decorator):
        if not program.code(decorator).endswith(("prim_func", ".macro")):
            start, end = program.span(decorator)
            yield (Patch(start, end, ""),)
    for hint in program.find(cst.Annotation):
        owner = program.parent(hint)
        if isinstance(owner, cst.Param) and not dialect.is_kernel(program, program.statement(owner)):
            yield (Patch(program.span(owner.name)[1], program.span(hint)[1], ""),)
        elif isinstance(owner, cst.AnnAssign) and owner.value:
            yield (Patch(program.span(owner.target)[1], program.span(hint)[1], ""),)
        elif isinstance(owner, cst.FunctionDef):
            yield (Patch(program.text.rindex("->", 0, program.span(hint)[0] + 2), program.span(hint)[1], ""),)
    for definition in program.find(cst.ClassDef):
        yield from ((program.delete(each),) for each in definition.bases)
    for assertion in program.find(cst.Assert):
        if isinstance(assertion.comma, cst.Comma):
            yield (Patch(program.span(assertion.comma)[0], program.span(assertion)[1], ""),)


def drop_unused_names(program: Program) -> Iterator[Edit]:
    """Leave out a name that is bound and never used: in an import, a kernel's signature or an assignment."""
    for variable in program.variables:
        for binding in () if variable.uses else variable.bindings:
            owner = program.parent(binding)
            if isinstance(binding, cst.Param) and dialect.is_uncalled_kernel(program, program.statement(binding)):
                yield (program.delete(binding),)
            elif isinstance(owner, cst.AssignTarget) and "const(" not in program.code(program.parent(owner)):
                yield (Patch(program.span(binding)[0], program.text.index("= ", program.span(binding)[1]) + 2, ""),)
            elif isinstance(owner, cst.AsName):
                yield (Patch(program.text.rindex(" as ", 0, program.span(binding)[0]), program.span(binding)[1], ""),)
    used = {variable.name for variable in program.variables if variable.uses}
    imports: list[cst.Import | cst.ImportFrom] = [*program.find(cst.Import), *program.find(cst.ImportFrom)]
    for statement in imports:
        aliases = [] if isinstance(statement.names, cst.ImportStar) else statement.names
        kept = [each for each in aliases if (each.evaluated_alias or each.evaluated_name.partition(".")[0]) in used]
        if kept and len(kept) < len(aliases):
            names = ", ".join(program.code(each).rstrip(", ") for each in kept)
            yield (Patch(program.span(aliases[0])[0], program.span(statement)[1], names),)


def drop_last_bindings(program: Program) -> Iterator[Edit]:
    """In `acc = f(acc)`, where nothing reads the new value, keep only the call."""
    for variable in program.variables:
        match program.parent(program.parent(last := variable.bindings[-1])):
            case cst.Assign(targets=[_], value=cst.Call() as value) as assignment if len(variable.bindings) > 1:
                if all(program.span(use) < program.span(last) or program.contains(value, use) for use in variable.uses):
                    yield program.hoist(assignment, value)


def split_assignments(program: Program) -> Iterator[Edit]:
    """In `a, b = 1, 2` and `a, b = T.const("a, b")`, keep only some of the names."""
    for assignment in program.find(cst.Assign):
        target, value = assignment.targets[0].target, assignment.value
        if not isinstance(target, cst.Tuple) or len(target.elements) < 2:
            continue
        names = [program.code(each.value) for each in target.elements]
        paired = isinstance(value, cst.Tuple) and len(value.elements) == len(names)
        values = [f"({program.code(each.value)})" for each in getattr(value, "elements", ())]
        for index, name in enumerate(names):
            rest = ", ".join(names[:index] + names[index + 1 :])
            uses = program.uses(target.elements[index].value, program.module)
            if paired:
                others = ", ".join(values[:index] + values[index + 1 :])
                inlined = (program.replace(use, values[index]) for use in uses)
                yield (program.replace(assignment, f"{rest} = {others}"), *inlined)
            elif isinstance(value, cst.Call) and dialect.operator(program, value) in ("const", "dynamic") and name:
                fixed = (program.replace(use, "64") for use in uses)
                yield (program.replace(assignment, f"{rest} = {program.code(value.func)}({rest!r})"), *fixed)
