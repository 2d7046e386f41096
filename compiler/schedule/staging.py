"""Primitives that put a new buffer between a block and its data."""

from collections.abc import Sequence
from dataclasses import replace

from opgauge.compiler.loops.buffer import Buffer, Load
from opgauge.compiler.loops.build import axes_of, compute, loop_vars
from opgauge.compiler.loops.expr import Term, select, transform
from opgauge.compiler.loops.index import Var, index_value, substitute
from opgauge.compiler.loops.stmt import Block, Kernel, blocks, map_blocks, nest, rebind
from opgauge.compiler.schedule.tree import Namer, Site, replace_stmt, written
from opgauge.errors import ScheduleError


def rfactor(kernel: Kernel, site: Site, loops: Sequence[Var], name: Namer) -> tuple[Kernel, str]:
    block = site.block
    if not block.is_reduction:
        raise ScheduleError(f"block {block.name} is not a reduction")
    if not loops or not block.carried.issuperset(loops):
        raise ScheduleError(f"block {block.name} does not reduce over every one of these loops")
    return _in_two_stages(kernel, site, frozenset(loops), name(f"{block.name}_rf"), name)


def cache_write(kernel: Kernel, site: Site, name: Namer) -> tuple[Kernel, str]:
    if site.block.ordered:
        raise ScheduleError(f"block {site.block.name} works on what its buffer already holds")
    return _in_two_stages(kernel, site, frozenset(), name(f"{site.block.name}_local"), name)


def _in_two_stages(
    kernel: Kernel, site: Site, factored: frozenset[Var], partial_name: str, name: Namer
) -> tuple[Kernel, str]:
    """The block keeps a partial result for each iteration of `factored`. A second folds them."""
    block, loops = site.block, [loop.var for loop in site.around]
    carried = block.carried - factored
    axes = tuple(var for var in loops if var not in carried)
    buffer = Buffer(partial_name, block.buffer.dtype, tuple(var.extent for var in axes))
    combiner = block.combiner if carried else None
    partial = Block(partial_name, buffer, axes, block.value, combiner, carried)
    partial = replace(partial, conditions=block.conditions)
    final = replace(
        block,
        value=buffer[axes],
        combiner=block.combiner if factored else None,
        carried=factored,
        conditions=tuple(c for c in block.conditions if c.leaves.isdisjoint(carried)),
    )
    # The second stage follows the outermost loop that the block reduces over.
    depth = next((i for i, var in enumerate(loops) if var in block.carried), len(loops))
    copies = {v: Var(name(f"{v.name}_final"), v.extent) for v in loops[depth:] if v in axes}
    second = rebind([final], copies, carriers=[copies[var] for var in factored])
    anchor = Site(site.around[depth], site.around[:depth]) if block.carried else site
    first = map_blocks([anchor.stmt], lambda each: partial if each is block else each)
    return replace_stmt(kernel, anchor, first + nest([*copies.values()], *second)), partial_name


def _is_symmetric(site: Site) -> bool:
    """Whether an unscheduled block gives the same, to the bit, with its last two axes swapped."""
    block, axes = site.block, site.block.indices[-2:]
    is_plain = block.is_reduction and not block.conditions and len(blocks(site.top)) == 1
    if not is_plain or block.value.op != "mul" or len(axes) < 2:
        return False
    row, column = axes
    if not (isinstance(row, Var) and isinstance(column, Var) and row.extent == column.extent):
        return False
    return substitute(block.value, {row: column, column: row}).args == block.value.args[::-1]


def mirror(kernel: Kernel, site: Site, rows: int, columns: int, name: Namer) -> tuple[Kernel, str]:
    block = site.block
    if not all(type(size) is int and size > 0 for size in (rows, columns)):
        raise ScheduleError("a tile's sizes must be positive integers")
    if not _is_symmetric(site):
        raise ScheduleError(f"block {block.name} is not a matrix times its own transpose")
    upper = Buffer(name(f"{block.name}_upper"), block.buffer.dtype, block.buffer.shape)
    *_, row, column = block.indices
    # Compared as numbers, because loops would be cut into many pieces at a test of indices.
    is_needed = index_value(column // columns * columns + columns) > index_value(row // rows * rows)
    half = replace(block, name=upper.name, buffer=upper, conditions=(is_needed,))

    *batch, i, j = index = axes_of(name(f"{block.name}_mirror"), upper.shape)
    value = select(index_value(j) >= index_value(i), upper[index], upper[(*batch, j, i)])
    copy = nest(loop_vars(index), Block(block.name, block.buffer, index, value))
    body = map_blocks([site.top], lambda _: half) + copy
    return replace_stmt(kernel, Site(site.top, ()), body), upper.name


def cache_read(
    kernel: Kernel, site: Site, source: str, along: Var | None, name: Namer
) -> tuple[Kernel, str]:
    block = site.block
    reads = [load for load in block.loads if load.buffer.name == source]
    if not reads:
        raise ScheduleError(f"block {block.name} does not read {source}")
    if along is not None and not (reads := [load for load in reads if along in load.leaves]):
        raise ScheduleError(f"the loop does not move any read of {source}")
    buffer = reads[0].buffer
    if buffer in written(site.top):
        raise ScheduleError(f"{source} is computed in the same nest as block {block.name}")
    order = sorted(range(buffer.ndim), key=lambda axis: along in reads[0].indices[axis].leaves)
    cached = Buffer(name(f"{source}_cached"), buffer.dtype, tuple(buffer.shape[i] for i in order))
    reader = redirected(block, buffer, cached, along, order)
    changed = map_blocks([site.top], lambda each: reader if each is block else each)
    copy = compute(cached, lambda index: buffer[[index[order.index(i)] for i in sorted(order)]])
    return replace_stmt(kernel, Site(site.top, ()), copy + changed), cached.name


def redirected(
    block: Block, old: Buffer, new: Buffer, along: Var | None = None, order: Sequence[int] = ()
) -> Block:
    """`block`, reading `new` in place of `old`: everywhere, or where `along` moves the read.

    `order` gives the axis of `old` that each axis of `new` is, if they differ.
    """

    def change(term: Term) -> Term:
        if isinstance(term, Load) and term.buffer is old and along in (None, *term.leaves):
            return new.load([term.indices[axis] for axis in order] or term.indices, term.guard)
        return term

    return block.map(lambda root: transform(root, change, lambda term: old not in term.leaves))
