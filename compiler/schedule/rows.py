"""One kernel for any number of rows, from kernels for blocks of them."""

from collections.abc import Sequence
from dataclasses import replace

from opgauge.compiler.loops.buffer import Buffer, Load, reads_nothing
from opgauge.compiler.loops.expr import Term, transform
from opgauge.compiler.loops.index import Index, Var, as_index
from opgauge.compiler.loops.stmt import Block, Body, For, Kernel, LoopKind, map_blocks

MAX_ROWS = 2**36
# In place of a parameter's axis of rows: each block gives one of these.
PARTIAL = -1


def over_rows(
    kernels: Sequence[Kernel], heights: Sequence[int], axes: Sequence[int | None]
) -> Kernel:
    """A parallel loop over blocks around each kernel, of which the launcher runs only a part.

    Each kernel takes the rows that the one before has left, and the last takes one at a time.
    `axes` has each parameter's axis of rows, if it has any.
    """
    params = [_whole(x, axis) for x, axis in zip(kernels[-1].params, axes)]
    body = []
    for kernel, height in zip(kernels, heights):
        step = Var("step", MAX_ROWS // height)
        left, blocks = step * height, as_index(0)  # before this one
        for each in heights:
            left, blocks = left % each, blocks + left // each
        if inside := _placed(kernel, params, axes, step, blocks):  # an update may change nothing
            body.append(For(step, inside, LoopKind.PARALLEL))
    count = len(kernels[0].inputs)
    return Kernel(kernels[0].name, tuple(params[:count]), tuple(params[count:]), tuple(body))


def _whole(row: Buffer, axis: int | None) -> Buffer:
    if axis == PARTIAL:
        return Buffer(row.name, row.dtype, (MAX_ROWS, *row.shape))
    shape = [size * MAX_ROWS if k == axis else size for k, size in enumerate(row.shape)]
    return replace(row, shape=tuple(shape))


def _placed(
    kernel: Kernel, params: Sequence[Buffer], axes: Sequence[int | None], step: Var, partial: Index
) -> Body:
    places = dict(zip(kernel.params, zip(params, axes)))

    def moved(old: Buffer, indices: tuple[Index, ...]) -> tuple[Buffer, tuple[Index, ...]]:
        new, axis = places.get(old, (old, None))
        if axis == PARTIAL:
            return new, (partial, *indices)
        return new, tuple(
            x + step * old.shape[k] if k == axis else x for k, x in enumerate(indices)
        )

    def load(term: Term) -> Term:
        if not isinstance(term, Load):
            return term
        buffer, indices = moved(term.buffer, term.indices)
        return buffer.load(indices, term.guard)

    def change(block: Block) -> Block:
        block = block.map(lambda root: transform(root, load, reads_nothing, done))
        buffer, indices = moved(block.buffer, block.indices)
        return replace(block, buffer=buffer, indices=indices)

    done: dict[Term, Term] = {}
    return tuple(
        replace(x, kind=LoopKind.SERIAL)
        if isinstance(x, For) and x.kind is LoopKind.PARALLEL
        else x
        for x in map_blocks(kernel.body, change)
    )
