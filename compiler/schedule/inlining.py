"""The primitives `compute_inline` and `write_out`."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import product
from typing import Any

from opgauge.compiler.loops.buffer import Buffer, Load, guarded
from opgauge.compiler.loops.expr import Expr, Term
from opgauge.compiler.loops.index import Var, as_index, substitute
from opgauge.compiler.loops.stmt import Block, Kernel, blocks, map_blocks, nest
from opgauge.compiler.schedule.placement import require_movable, writer_counts
from opgauge.compiler.schedule.tree import Site, replace_stmt, with_body
from opgauge.errors import ScheduleError

MAX_TERMS = 64


def compute_inline(kernel: Kernel, chosen: Sequence[Site]) -> Kernel:
    """Takes all the blocks at once, which keeps the work linear in the length of a chain."""
    writers = writer_counts(kernel)
    for site in chosen:
        require_movable(site, writers)
        if site.block.buffer in kernel.outputs:
            raise ScheduleError(f"block {site.block.name} is an output, so it must be stored")
        if site.block.combiner:
            raise ScheduleError(f"block {site.block.name} is a reduction")
    inliner = _Inliner({site.block.buffer: site.block for site in chosen})
    staying = [stmt for stmt in kernel.body if blocks(stmt)[0].buffer not in inliner.definitions]
    return with_body(kernel, map_blocks(staying, lambda block: block.map(inliner.resolve)))


def write_out(kernel: Kernel, site: Site) -> Kernel:
    block, loops = site.block, [loop.var for loop in site.around]
    if block.combiner is None or block.ordered:
        raise ScheduleError(f"block {block.name} is not a reduction")
    require_movable(site, writer_counts(kernel))
    if math.prod(var.extent for var in block.carried) > MAX_TERMS:
        raise ScheduleError(f"block {block.name} has over {MAX_TERMS} terms")
    carried = [var for var in loops if var in block.carried]
    passes = product(*(map(as_index, range(var.extent)) for var in carried))
    terms = (substitute(block.value, dict(zip(carried, at))) for at in passes)
    value = reduce(block.combiner.apply, terms, block.combiner.identity(block.buffer.dtype))
    free = [var for var in loops if var not in carried]
    body = nest(free, Block(block.name, block.buffer, block.indices, value))
    return replace_stmt(kernel, Site(site.top, ()), body)


def at_indices(term: Any, block: Block, load: Load) -> Any:
    """A part of `block`, for the element that `load` reads."""
    pairs = zip(block.indices, load.indices)
    return substitute(term, {var: index for var, index in pairs if isinstance(var, Var)})


class _Inliner:
    def __init__(self, definitions: dict[Buffer, Block]) -> None:
        self.definitions = definitions
        self.buffers = frozenset(definitions)
        self.done: dict[Term, Any] = {}
        self.bodies: dict[Load, Expr] = {}

    def resolve(self, root: Term) -> Any:
        done, stack = self.done, [root]
        while stack:
            term = stack[-1]
            if term in done or term.leaves.isdisjoint(self.buffers):
                done.setdefault(stack.pop(), term)
            elif waiting := [arg for arg in term.args if arg not in done]:
                stack += waiting
            else:
                result = term.with_args([done[arg] for arg in term.args])
                if isinstance(result, Load) and result.buffer in self.buffers:
                    body = self.body(result)
                    if body not in done:
                        stack.append(body)
                        continue
                    result = done[body]
                done[term] = result
        return done[root]

    def body(self, load: Load) -> Expr:
        if load not in self.bodies:
            block = self.definitions[load.buffer]
            self.bodies[load] = guarded(at_indices(block.value, block, load), load.guard)
        return self.bodies[load]
