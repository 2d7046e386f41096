"""Straight-line code: each value is computed once, in the outermost loop that allows it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

from opgauge.compiler.loops.arithmetic import Combiner
from opgauge.compiler.loops.buffer import Buffer, guarded, reads_nothing
from opgauge.compiler.loops.expr import TRUE, Expr, Term, walk
from opgauge.compiler.loops.index import Index, Var
from opgauge.compiler.loops.stmt import Block, For, LoopKind, Stmt, blocks, map_blocks
from opgauge.compiler.schedule.tree import loops_in, written

# Emitters spell these where they are used, so they get no `Let`.
INLINE = frozenset({"const", "var", "affine"})


class Let(NamedTuple):
    """Computes a term. Its arguments were computed by earlier `Let`s, or are `INLINE`."""

    term: Any


class Store(NamedTuple):
    """Writes where `guard` holds. With a combiner, folds into what is there; so do all lanes."""

    buffer: Buffer
    address: Index
    value: Expr
    guard: Expr
    combiner: Combiner | None


class Loop(NamedTuple):
    var: Var
    kind: LoopKind
    body: tuple["Instruction", ...]
    guard: Expr = TRUE  # only with vectors: whether the loop runs at all


Instruction: TypeAlias = Let | Store | Loop


def linearise(body: Iterable[Stmt], has_vectors: bool = False) -> tuple[Instruction, ...]:
    """With `has_vectors`, what one vector loop computes stays available to a later one."""
    writer = _Writer(has_vectors)
    for stmt in body:
        writer.add(stmt)
    return tuple(writer.scopes[0].code)


def _common_guard(loop: For) -> Expr:
    """A test that skips the whole of a tile's reduction, and is the same for all its lanes."""
    inside = blocks(loop)
    if loop.kind is not LoopKind.VECTOR or not any(block.carried for block in inside):
        return TRUE
    changing = {each.var for each in loops_in(loop)}
    steady = (c for c in inside[0].conditions if reads_nothing(c) and changing.isdisjoint(c.leaves))
    return next((c for c in steady if all(c in block.conditions for block in inside)), TRUE)


def _without(block: Block, condition: Expr) -> Block:
    return replace(block, conditions=tuple(c for c in block.conditions if c is not condition))


@dataclass
class _Scope:
    """One open loop. A term that involves anything in `changing` cannot leave it."""

    changing: frozenset[Any]
    lanes: Var | None = None
    code: list[Instruction] = field(default_factory=list)
    defined: list[Term] = field(default_factory=list)


class _Writer:
    def __init__(self, has_vectors: bool) -> None:
        self.has_vectors = has_vectors
        self.scopes = [_Scope(frozenset())]
        self.available: set[Term] = set()
        self.readers: dict[Buffer, list[Term]] = defaultdict(list)

    def add(self, stmt: Stmt) -> None:
        if isinstance(stmt, For):
            self.add_loop(stmt)
        else:
            self.add_block(stmt)

    def add_loop(self, loop: For) -> None:
        buffers = written(loop)
        for buffer in buffers:
            self.forget(buffer)
        guard = _common_guard(loop) if self.has_vectors else TRUE
        if guard is not TRUE:
            self.define_all(guard)
            loop = replace(loop, body=map_blocks(loop.body, lambda block: _without(block, guard)))
            # Its loads are safe only under the guard, so they must stay inside too.
            buffers |= {load.buffer for block in blocks(loop) for load in block.loads}
        lanes = loop.var if self.has_vectors and loop.kind is LoopKind.VECTOR else None
        self.scopes.append(scope := _Scope(frozenset([loop.var, *buffers]), lanes))
        for stmt in loop.body:
            self.add(stmt)
        self.scopes.pop()
        self.available.difference_update(scope.defined)
        self.scopes[-1].code.append(Loop(loop.var, loop.kind, tuple(scope.code), guard))

    def add_block(self, block: Block) -> None:
        bounds = reduce(Expr.__and__, filter(reads_nothing, block.conditions), TRUE)
        guard, value = guarded(block.guard, bounds), guarded(block.value, bounds)
        address = guarded(block.indices[0], bounds)
        for root in (guard, address, value):
            self.define_all(root)
        self.scopes[-1].code.append(Store(block.buffer, address, value, guard, block.combiner))
        self.forget(block.buffer)

    def define_all(self, root: Term) -> None:
        for term in walk(root, self.available.__contains__):
            if term.op not in INLINE:
                self.define(term)

    def define(self, term: Term) -> None:
        inside = (s for s in reversed(self.scopes) if not s.changing.isdisjoint(term.leaves))
        scope = next(inside, self.scopes[0])
        if scope.lanes is not None and scope.changing & term.leaves == {scope.lanes}:
            # It differs between lanes, but may be the same vector all through some outer loops.
            home = next(inside, self.scopes[0])
            home.code.append(Loop(scope.lanes, LoopKind.VECTOR, (Let(term),)))
        else:
            scope.code.append(Let(term))
        scope.defined.append(term)
        self.available.add(term)
        for leaf in term.leaves:
            if isinstance(leaf, Buffer):
                self.readers[leaf].append(term)

    def forget(self, buffer: Buffer) -> None:
        self.available.difference_update(self.readers.pop(buffer, ()))
