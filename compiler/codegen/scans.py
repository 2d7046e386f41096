"""Keeping a scan's running value in a register, so that no step waits for a store."""

from collections.abc import Iterable
from dataclasses import replace

from opgauge.compiler.loops.buffer import Buffer, reads_nothing
from opgauge.compiler.loops.expr import transform
from opgauge.compiler.loops.index import Var, as_index, substitute
from opgauge.compiler.loops.stmt import (
    Block,
    Body,
    For,
    LoopKind,
    Stmt,
    nest,
    placed_blocks,
    rebind,
)

# A longer scan goes in pieces, between which it can be stopped.
PIECE_STEPS = 2**20


def carry_in_registers(body: Iterable[Stmt]) -> Body:
    result: list[Stmt] = []
    for stmt in body:
        if isinstance(stmt, Block):
            result.append(stmt)
        else:
            result += _carried(stmt) or [replace(stmt, body=carry_in_registers(stmt.body))]
    return tuple(result)


def _carried(loop: For) -> Body:
    """The loop with a running value, if each of its steps reads just what the last one wrote."""
    (block, inner), *others = placed_blocks(loop.body)
    carried = [each for each in (loop, *inner) if each.var in block.carried]
    if others or not block.ordered or block.combiner or carried != [loop]:
        return ()
    step = loop.var
    previous = substitute(block.buffer[block.indices], {step: step - 1})
    is_scan = [load for load in block.loads if load.buffer is block.buffer] == [previous]
    is_unrolled = all(each.kind is LoopKind.UNROLLED for each in inner)
    if not is_scan or not is_unrolled or step in block.guard.leaves:
        return ()
    axes: tuple[Var, ...] = tuple(each.var for each in inner)
    running = Buffer(f"{block.name}_running", block.buffer.dtype, tuple(v.extent for v in axes))

    def around(*stmts: Stmt) -> Body:
        for each in reversed(inner):
            stmts = (replace(each, body=stmts),)
        return stmts

    value = transform(block.value, lambda x: running[axes] if x is previous else x, reads_nothing)
    update = replace(block, name=running.name, buffer=running, indices=axes, value=value)
    steps = around(update, replace(block, value=running[axes]))
    # Only a buffer that some loop encloses is private, and so can be kept in a register.
    piece = Var("piece", -(-step.extent // PIECE_STEPS))
    if piece.extent == 1:
        first, loop = as_index(0), replace(loop, body=steps)
    else:
        first, within = piece * PIECE_STEPS, Var(step.name, PIECE_STEPS)
        inside = first + within < step.extent
        loop = For(within, rebind(steps, {step: first + within}, inside, carriers=[piece, within]))
    start = replace(update, value=substitute(previous, {step: first}))
    return nest([piece], *around(start), loop)
