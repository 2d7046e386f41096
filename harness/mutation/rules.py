"""Mutants of passes: one small edit to the source of a function that a pass runs."""

import ast
import gc
import linecache
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import CodeType, FunctionType
from typing import NamedTuple

from opgauge.compiler.ops import OPS
from opgauge.harness.pass_sources import import_file

_ORDERED = (ast.Sub, ast.Div, ast.FloorDiv, ast.Mod, ast.MatMult, ast.Pow)


class Definition(NamedTuple):
    file: str
    line: int  # of its first decorator, if it has one


class _Edit(NamedTuple):
    description: str
    old: ast.expr
    new: ast.expr


@dataclass(frozen=True)
class RuleMutant:
    """The `number`th edit of a function."""

    function: Definition
    number: int
    name: str
    line: int
    description: str

    def __str__(self) -> str:
        return f"{self.name} ({Path(self.function.file).name}:{self.line}): {self.description}"

    @cached_property
    def _swaps(self) -> list[tuple[FunctionType, CodeType, CodeType]]:
        """Each live function that the edit changes, with its code and the mutated code."""
        file = self.function.file
        # A test may import the pass only when it runs, which would be too late.
        if not any(
            getattr(x, "__dict__", {}).get("__file__") == file for x in [*sys.modules.values()]
        ):
            import_file(Path(file))
        tree = _parse(file)
        edit = list(_edits(_definition(tree, self.function.line)))[self.number]
        old = _codes(compile(tree, file, "exec", dont_inherit=True))
        ast.fix_missing_locations(_Replacer(edit).visit(tree))
        new = _codes(compile(tree, file, "exec", dont_inherit=True))
        live = [x for x in gc.get_objects() if type(x) is FunctionType]
        keyed = [(x, _key(x.__code__)) for x in live if x.__code__.co_filename == file]
        return [(x, x.__code__, new[k]) for x, k in keyed if k in new and new[k] != old.get(k)]

    @contextmanager
    def active(self) -> Iterator[None]:
        for function, _, mutated in self._swaps:
            function.__code__ = mutated
        try:
            yield
        finally:
            for function, original, _ in self._swaps:
                function.__code__ = original


def mutants_of(function: Definition) -> list[RuleMutant]:
    """None for a nested function or a lambda: they are mutated as parts of what holds them."""
    try:
        definition = _definition(_parse(function.file), function.line)
    except LookupError:
        return []
    return [
        RuleMutant(function, number, definition.name, edit.old.lineno, edit.description)
        for number, edit in enumerate(_edits(definition))
    ]


def _parse(file: str) -> ast.Module:
    return ast.parse("".join(linecache.getlines(file)))


def _definition(tree: ast.Module, line: int) -> ast.FunctionDef:
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            lines = [decorator.lineno for decorator in node.decorator_list]
            if min([*lines, node.lineno]) == line:
                return node
    raise LookupError(line)


def _key(code: CodeType) -> tuple[str, int]:
    return code.co_qualname, code.co_firstlineno


def _codes(code: CodeType) -> dict[tuple[str, int], CodeType]:
    found = {_key(code): code}
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            found.update(_codes(inner))
    return found


class _Replacer(ast.NodeTransformer):
    def __init__(self, edit: _Edit) -> None:
        self.edit = edit

    def visit(self, node: ast.AST) -> ast.AST:
        if node is self.edit.old:
            return ast.copy_location(self.edit.new, node)
        return self.generic_visit(node)


def _edits(definition: ast.FunctionDef) -> Iterator[_Edit]:
    pending: list[ast.AST] = list(reversed(definition.body))
    while pending:
        node = pending.pop()
        # Messages and annotations decide nothing, and a nested function has mutants of its own.
        skipped = ast.FunctionDef | ast.JoinedStr | ast.Raise | ast.Assert
        if isinstance(node, skipped) or _is_decline(node):
            continue
        for operator in _OPERATORS:
            yield from operator(node)
        children = [
            x for x in ast.iter_child_nodes(node) if x is not getattr(node, "annotation", 0)
        ]
        pending += reversed(children)


def _is_decline(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func).endswith("Decline")


def _gives_up(node: ast.AST | None) -> bool:
    if isinstance(node, ast.Return):
        node = node.value
    nothing = node is None or (isinstance(node, ast.Constant) and node.value in (None, False))
    return nothing or isinstance(node, ast.Continue) or (node is not None and _is_decline(node))


def _forced(condition: ast.expr, truth: bool) -> _Edit:
    # The condition stays in the text, so that the function keeps the variables of its closure.
    forced = ast.BoolOp(ast.Or() if truth else ast.And(), [ast.Constant(truth), condition])
    return _Edit(f"drop the condition `{ast.unparse(condition)}`", condition, forced)


def _drop_condition(node: ast.AST) -> Iterator[_Edit]:
    if isinstance(node, ast.BoolOp):
        yield from (_forced(part, isinstance(node.op, ast.And)) for part in node.values)
    elif isinstance(node, ast.If | ast.IfExp):
        if isinstance(node, ast.If):
            holds = not _gives_up(node.body[-1])
            guards = not holds or (isinstance(node.body[-1], ast.Return) and not node.orelse)
        else:
            holds = _gives_up(node.orelse)
            guards = holds or _gives_up(node.body)
        # Parts of a compound condition are dropped one by one.
        if guards and not isinstance(node.test, ast.BoolOp):
            yield _forced(node.test, holds)


def _is_inequality(first: ast.cmpop, *more: ast.cmpop) -> bool:
    return not more and isinstance(first, ast.Lt | ast.LtE | ast.Gt | ast.GtE)


def _swap_operands(node: ast.AST) -> Iterator[_Edit]:
    new: ast.expr
    if isinstance(node, ast.BinOp) and isinstance(node.op, _ORDERED):
        new = ast.BinOp(node.right, node.op, node.left)
    elif isinstance(node, ast.Compare) and _is_inequality(*node.ops):
        new = ast.Compare(node.comparators[0], node.ops, [node.left])
    elif isinstance(node, ast.Call) and len(node.args) >= 2:
        op = OPS.get(ast.unparse(node.func).removeprefix("ops."))
        if op is None or op.commutative or len(op.operands) < 2:
            return
        new = ast.Call(node.func, [node.args[1], node.args[0], *node.args[2:]], node.keywords)
    else:
        return
    yield _Edit(f"swap operands: `{ast.unparse(node)}` becomes `{ast.unparse(new)}`", node, new)


def _shift_axis(node: ast.AST) -> Iterator[_Edit]:
    """An axis that is passed on, or a number that is added to or taken from something."""
    places: list[ast.expr] = []
    if isinstance(node, ast.Call) and ast.unparse(node.func).removeprefix("ops.") in OPS:
        given = [*node.args, *(keyword.value for keyword in node.keywords)]
        places = [x for x in given if isinstance(x, ast.Name) and x.id == "axis"]
    elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        places = [x for x in [node.right] if isinstance(x, ast.Constant) and type(x.value) is int]
    for place in places:
        description = f"shift `{ast.unparse(place)}` by one in `{ast.unparse(node)}`"
        yield _Edit(description, place, ast.BinOp(place, ast.Sub(), ast.Constant(1)))


_OPERATORS: tuple[Callable[[ast.AST], Iterator[_Edit]], ...] = (
    _drop_condition,
    _swap_operands,
    _shift_axis,
)
