"""Deleting statements."""

from __future__ import annotations

from collections.abc import Iterator

import libcst as cst

from tiletools.autodd.source import dialect
from tiletools.autodd.source.program import Edit, Program


def _is_needed_for_names(program: Program, statement: cst.CSTNode) -> bool:
    """Whether a statement is the first binding of a variable that is used."""
    variables = program.graph.successors(statement)
    return any(each.uses and program.statement(each.bindings[0]) is statement for each in variables)


def _effects(program: Program) -> list[cst.CSTNode]:
    """The statements that could go without leaving a name unbound; for a block, those inside it."""
    found: list[cst.CSTNode] = []
    for statement in program.statements:
        if isinstance(statement, cst.SimpleStatementLine):
            if not _is_needed_for_names(program, statement) and not _is_the_compilation(program, statement):
                found.append(statement)
        elif isinstance(statement, cst.FunctionDef | cst.ClassDef) and not _is_needed_for_names(program, statement):
            found += [] if statement.decorators or "test" in statement.name.value.lower() else [statement]
    return found


def _is_the_compilation(program: Program, statement: cst.CSTNode) -> bool:
    return program.code(statement).startswith("tilelang.compile(") and program.text.count("compile(") == 1


def delete_statements(program: Program) -> Iterator[Edit]:
    """Delete a statement that binds nothing that is used."""
    for statement in _effects(program):
        yield (program.delete(statement),)


def delete_keeping_orphans(program: Program) -> Iterator[Edit]:
    """Delete the only user of a definition, which may fail by itself."""
    for statement in _effects(program):
        if any(len(each.uses) == 1 and each.name != "tilelang" for each in program.graph.predecessors(statement)):
            yield (program.delete(statement),)


def keep_the_slice(program: Program) -> Iterator[Edit]:
    """Delete all that does not feed the failing line: first keep only its definitions, then what shares its data."""
    if program.line is None or program.line > program.text.count("\n"):
        return
    start, end = program.line_span(program.line)
    failing = next((each for each in program.statements if start <= program.span(each)[0] < end), None)
    if failing is None:
        return
    function = next((each for each in program.ancestors(failing) if isinstance(each, cst.FunctionDef)), program.module)
    others = [
        each for each in _effects(program) if program.contains(function, each) and not program.contains(failing, each)
    ]
    data = {each for each in program.graph.predecessors(failing) if not isinstance(each.bindings[0], cst.Import)}
    feeding = {
        each for variable in data for each in program.graph.successors(variable) if program.span(each)[0] < start
    }
    yield tuple(program.delete(each) for each in others)
    yield tuple(program.delete(each) for each in others if each not in feeding)


def empty_special_loops(program: Program) -> Iterator[Edit]:
    """Keep of a kernel only the header of a loop that has options, which may be what fails."""
    for loop in program.find(cst.For):
        launches = [each for each in program.ancestors(loop) if isinstance(each, cst.With)]
        if launches and isinstance(loop.iter, cst.Call) and any(each.keyword for each in loop.iter.args):
            yield tuple(program.delete(each) for each in _effects(program) if program.contains(launches[-1], each))


def delete_blocks(program: Program) -> Iterator[Edit]:
    """Delete a whole compound statement, or one of its later clauses."""
    for statement in program.statements:
        if isinstance(statement, cst.SimpleStatementLine) or dialect.is_kernel(program, statement):
            continue
        inner = [program.code(each) for each in program.find(cst.SimpleStatementLine, statement)]
        goes_with_its_body = len(inner) == 1 and inner != ["pass"] and isinstance(statement, cst.For | cst.If)
        is_a_whole_kernel = (
            dialect.is_kernel(program, program.statement(program.parent(statement)))
            and isinstance(statement, cst.With)
            and program.text.count(".Kernel(") == 1
        )
        if not goes_with_its_body and not (is_a_whole_kernel and "compile(" in program.text):
            yield (program.delete(statement),)
    for clause in program.find(cst.ExceptHandler):
        yield (program.replace(clause, ""),)


def delete_first_bindings(program: Program) -> Iterator[Edit]:
    """Delete the first assignment or import of a variable that has others."""
    for variable in program.variables:
        first, *others = variable.bindings
        if others and (isinstance(first, cst.Import) or isinstance(program.parent(first), cst.AssignTarget)):
            yield (program.delete(program.statement(first)),)


def delete_with_users(program: Program) -> Iterator[Edit]:
    """Delete a buffer or another variable, and every statement that depends on it."""
    for variable in program.variables:
        if variable.uses and isinstance(variable.bindings[0], cst.Name | cst.Param):
            users = program.dependents(variable)
            if len(users) > 1 and not any(isinstance(each, cst.FunctionDef | cst.With) for each in users):
                yield tuple(sorted(map(program.delete, users)))


def drop_what_never_ran(program: Program) -> Iterator[Edit]:
    """Delete the statements that a run did not reach."""
    reached = program.observation.lines if program.observation else None
    for statement in program.statements if reached else ():
        start, end = program.span(statement)
        lines = range(program.line_of(start), program.line_of(end) + 1)
        # A function that was never called may still be read as source, as Triton's kernels are.
        owners = [each for each in program.ancestors(statement) if isinstance(each, cst.FunctionDef)]
        compiled = any(each.decorators and "jit" in program.code(each.decorators[-1]) for each in owners[:1])
        if reached and reached.isdisjoint(lines) and not compiled:
            yield (program.delete(statement),)
