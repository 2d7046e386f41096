"""Where temporaries live, how small they can be, and the flat address of every access."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from opgauge.compiler.loops.buffer import Buffer, Load, reads_nothing
from opgauge.compiler.loops.expr import Term, transform
from opgauge.compiler.loops.index import Index, as_index, flatten
from opgauge.compiler.loops.stmt import (
    Block,
    Body,
    For,
    Kernel,
    LoopKind,
    map_blocks,
    placed_blocks,
)
from opgauge.compiler.schedule.placement import region
from opgauge.compiler.schedule.tree import loops_in, written

Use = tuple[tuple[Index, ...], tuple[For, ...]]


@dataclass(frozen=True)
class Home:
    """The one-dimensional buffer that stands for a buffer, and the address of an element in it.

    `scope` is the loops around all its uses. Each of their iterations may reuse the memory.
    """

    flat: Buffer
    address: Callable[[Sequence[Index]], Index]
    scope: tuple[For, ...] = ()

    @property
    def is_padded(self) -> bool:
        """Inside a vector loop each lane has a copy of its own, and spare lanes have room too."""
        return any(loop.kind is LoopKind.VECTOR for loop in self.scope)


def padded(lanes: int) -> int:
    """LLVM keeps a vector in registers across a loop only if its length is a power of two."""
    return lanes and 1 << (lanes - 1).bit_length()


def flatten_buffers(kernel: Kernel, body: Body) -> tuple[Body, dict[Buffer, Home]]:
    """`body` on one-dimensional buffers, with each temporary cut down to what is live at once."""
    homes = {b: Home(Buffer(b.name, b.dtype, (b.size,)), b.address) for b in kernel.params}
    uses: dict[Buffer, list[Use]] = defaultdict(list)
    for block, loops in placed_blocks(body):
        for access in (block.buffer[block.indices], *block.loads):
            if access.data not in homes:
                uses[access.data].append((access.args[1:], loops))
    homes.update({buffer: _temporary(buffer, found) for buffer, found in uses.items()})

    done: dict[Term, Term] = {}

    def relocate(term: Term) -> Term:
        if not isinstance(term, Load):
            return term
        home = homes[term.buffer]
        return home.flat.load([home.address(term.indices)], term.guard)

    def change(block: Block) -> Block:
        home = homes[block.buffer]
        block = replace(block, buffer=home.flat, indices=(home.address(block.indices),))
        return block.map(lambda root: transform(root, relocate, reads_nothing, done))

    return map_blocks(body, change), homes


def _temporary(buffer: Buffer, uses: Sequence[Use]) -> Home:
    scope = uses[0][1]
    for _, loops in uses:
        while loops[: len(scope)] != scope:
            scope = scope[:-1]
    if not scope:
        return Home(Buffer(buffer.name, buffer.dtype, (buffer.size,)), buffer.address)
    # A start that is read from data would need its own address rewritten, so those count too.
    data = {leaf for indices, _ in uses for i in indices for leaf in i.leaves}
    inner = {f.var for f in loops_in(*scope[-1].body)} | written(scope[-1])
    inner |= {leaf for leaf in data if isinstance(leaf, Buffer)}
    regions = [region([u[0][axis] for u in uses], inner, n) for axis, n in enumerate(buffer.shape)]
    # The axis that a vector writes goes last. Inside a vector loop, each lane has its own copy.
    vectors = {f.var for _, loops in uses for f in loops if f.kind is LoopKind.VECTOR}
    order = sorted(range(buffer.ndim), key=lambda axis: bool(uses[0][0][axis].leaves & vectors))
    lane = next((f.var for f in scope if f.kind is LoopKind.VECTOR), as_index(0))
    shape = [*(regions[axis][1] for axis in order), padded(lane.hi + 1)]

    def address(indices: Sequence[Index]) -> Index:
        return flatten([*(indices[axis] - regions[axis][0] for axis in order), lane], shape)

    return Home(Buffer(buffer.name, buffer.dtype, (math.prod(shape),)), address, scope)
