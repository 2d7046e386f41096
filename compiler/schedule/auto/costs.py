"""Rough measures of blocks and loops, for choosing between schedules."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from opgauge.compiler.ir.types import part_dtype
from opgauge.compiler.loops.buffer import Buffer, Load
from opgauge.compiler.loops.expr import Expr, walk
from opgauge.compiler.loops.index import Index, Var
from opgauge.compiler.loops.stmt import Block

# A loop shorter than this is not worth a vector of its own.
TINY = 8
# In additions. Everything else costs one.
_COSTS = {"div": 4, "sqrt": 4, "rem": 8, "call": 16}
_COSTS |= dict.fromkeys(["const", "bitcast", "test", "load", "pair", "real", "imag"], 0)
_UNEVEN_STRIDE = 16


class Access(NamedTuple):
    buffer: Buffer
    address: Index


def accesses(blocks: Iterable[Block]) -> list[Access]:
    found: dict[tuple[Buffer, tuple[Index, ...]], None] = {}
    for block in blocks:
        found[block.buffer, block.indices] = None
        found.update({(load.buffer, load.indices): None for load in block.loads})
    return [Access(buffer, buffer.address(indices)) for buffer, indices in found]


def scalars(block: Block) -> Iterator[Expr]:
    """The block's expressions, less those that compute addresses."""
    return walk(block.value, lambda term: isinstance(term, Index))


def arithmetic_cost(block: Block) -> int:
    return sum(_COSTS.get(term.op, 1) for term in scalars(block)) + bool(block.combiner)


def total_cost(block: Block) -> int:
    return 1 + arithmetic_cost(block) + sum(isinstance(term, Load) for term in scalars(block))


def widest_item(blocks: Iterable[Block]) -> int:
    """The size in bytes of the widest value that the blocks compute."""
    return max(part_dtype(term.dtype).itemsize for block in blocks for term in scalars(block))


def trips(loops: Iterable[Var]) -> int:
    return math.prod(var.extent for var in loops)


def by_stride(loops: Sequence[Var], memory: Sequence[Access]) -> list[Var]:
    """The loops in the order that walks memory best: the longest steps outermost."""

    def typical_step(var: Var) -> float:
        steps = [(access.address.stride(var), access.buffer.nbytes) for access in memory]
        moving = [(abs(step or _UNEVEN_STRIDE), size) for step, size in steps if step != 0]
        if not moving:
            return math.inf
        return sum(math.log(step) * size for step, size in moving) / sum(s for _, s in moving)

    return sorted(loops, key=lambda var: -round(min(typical_step(var), 99), 6))


def power_of_two(limit: int) -> int:
    """The largest that is at most `limit`, or 1."""
    return 1 << max(limit.bit_length() - 1, 0)
