"""Loops, named blocks and kernels."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, TypeAlias

from opgauge.compiler.loops.arithmetic import Combiner
from opgauge.compiler.loops.buffer import Buffer, Load, loads
from opgauge.compiler.loops.expr import FALSE, TRUE, Expr
from opgauge.compiler.loops.index import Index, Test, Var, substituter

INIT_SUFFIX = "__reduce_init"


class LoopKind(enum.Enum):
    SERIAL = "serial"
    PARALLEL = "parallel"
    VECTOR = "vector"
    UNROLLED = "unrolled"
    # A GPU's thread blocks, and the threads of one block.
    BLOCK = "blockIdx.x"
    THREAD = "threadIdx.x"


@dataclass(frozen=True, eq=False)
class Block:
    """`buffer[indices] = value` wherever all `conditions` hold.

    With a `combiner` the value is folded into the element instead. `carried` holds the loops
    whose iterations depend on each other through this block. A reduction starts from the
    combiner's identity and may take those iterations in any order. An `ordered` block (a scan, a
    scatter or a product of floats) works on what the buffer already holds, and must take them in
    order. A condition that reads memory masks only the store: the others also guard the loads.
    """

    name: str
    buffer: Buffer
    indices: tuple[Index, ...]
    value: Expr
    combiner: Combiner | None = None
    carried: frozenset[Var] = frozenset()
    ordered: bool = False
    conditions: tuple[Expr, ...] = ()

    @property
    def is_reduction(self) -> bool:
        return self.combiner is not None and not self.ordered

    @cached_property
    def loads(self) -> list[Load]:
        parts = (*self.conditions, *self.indices, self.value)
        return list(dict.fromkeys(load for part in parts for load in loads(part)))

    @cached_property
    def leaves(self) -> frozenset[Any]:
        """Every loop variable, index test and buffer that the block reads."""
        return self.value.leaves.union(*(x.leaves for x in (*self.indices, *self.conditions)))

    @property
    def tests(self) -> list[Test]:
        return [leaf for leaf in self.leaves if isinstance(leaf, Test)]

    @property
    def guard(self) -> Expr:
        return reduce(Expr.__and__, self.conditions, TRUE)

    def map(self, change: Callable[[Any], Any]) -> Block:
        """The block with `change` applied to its value, indices and conditions."""
        conditions = tuple(c for c in map(change, self.conditions) if c is not TRUE)
        indices = tuple(map(change, self.indices))
        value = change(self.value)
        if value is self.value and (indices, conditions) == (self.indices, self.conditions):
            return self  # which keeps what it has cached
        parts = self.combiner, self.carried, self.ordered, conditions
        return Block(self.name, self.buffer, indices, value, *parts)


@dataclass(frozen=True, eq=False)
class For:
    var: Var
    body: tuple[Stmt, ...]
    kind: LoopKind = LoopKind.SERIAL


Stmt: TypeAlias = For | Block
Body: TypeAlias = tuple[Stmt, ...]


@dataclass(frozen=True, eq=False)
class Kernel:
    """Loop nests that run in order. A buffer that is not an input or output is a temporary."""

    name: str
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    body: Body

    @property
    def params(self) -> tuple[Buffer, ...]:
        return self.inputs + self.outputs


def nest(loops: Sequence[Var], *body: Stmt) -> Body:
    """`body` inside serial loops, the first outermost."""
    for var in reversed(loops):
        body = (For(var, body),)
    return body


def placed_blocks(
    body: Iterable[Stmt], around: tuple[For, ...] = ()
) -> list[tuple[Block, tuple[For, ...]]]:
    """Each block in text order, with the loops around it, outermost first."""
    found = []
    for stmt in body:
        if isinstance(stmt, Block):
            found.append((stmt, around))
        else:
            found += placed_blocks(stmt.body, (*around, stmt))
    return found


def blocks(*body: Stmt) -> list[Block]:
    return [block for block, _ in placed_blocks(body)]


def map_blocks(body: Iterable[Stmt], change: Callable[[Block], Block | None]) -> Body:
    """Replaces each block, or removes it where `change` gives None. Emptied loops go too."""
    result: list[Stmt] = []
    for stmt in body:
        if isinstance(stmt, For):
            if inner := map_blocks(stmt.body, change):
                result.append(For(stmt.var, inner, stmt.kind))
        elif (block := change(stmt)) is not None:
            result.append(block)
    return tuple(result)


def rebind(
    body: Iterable[Stmt],
    values: Mapping[Var, Index],
    *conditions: Expr,
    carriers: Iterable[Var] = (),
) -> Body:
    """Writes old loop variables in terms of new ones, and drops blocks that then never run.

    A block that carried one of the old loops carries the `carriers` instead.
    """
    substitute: Callable[[Any], Any] = substituter(values)

    def change(block: Block) -> Block | None:
        block = replace(block, conditions=(*block.conditions, *conditions)) if conditions else block
        moved = block.map(substitute)
        if FALSE in moved.conditions:
            return None
        if block.carried.isdisjoint(values):
            return moved
        return replace(moved, carried=block.carried.difference(values).union(carriers))

    return map_blocks(body, change)


def separate_inits(body: Iterable[Stmt], around: frozenset[Var] = frozenset()) -> Body:
    """Gives each reduction a block of its own that stores the identity before it starts."""
    result: list[Stmt] = []
    for stmt in body:
        for block, loops in placed_blocks([stmt]):
            starts_here = not loops or loops[0].var in block.carried
            if block.is_reduction and starts_here and block.carried.isdisjoint(around):
                result.append(_init(block, loops))
        if isinstance(stmt, For):
            stmt = For(stmt.var, separate_inits(stmt.body, around | {stmt.var}), stmt.kind)
        result.append(stmt)
    return tuple(result)


def _init(block: Block, loops: Sequence[For]) -> Stmt:
    assert block.combiner is not None
    identity = block.combiner.identity(block.buffer.dtype)
    conditions = tuple(c for c in block.conditions if c.leaves.isdisjoint(block.carried))
    name = block.name + INIT_SUFFIX
    stmt: Stmt = Block(name, block.buffer, block.indices, identity, conditions=conditions)
    for loop in reversed(loops):
        if loop.var not in block.carried:
            stmt = For(loop.var, (stmt,), loop.kind)
    return stmt
