"""Kernels that write an output over one of their inputs, or over a temporary."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from opgauge.compiler import ops
from opgauge.compiler.ir import Graph, TensorType, Value
from opgauge.compiler.loops.buffer import Buffer, Load
from opgauge.compiler.loops.stmt import Block, Body, For, Kernel, map_blocks, placed_blocks
from opgauge.compiler.schedule.lowering import Layouts
from opgauge.compiler.schedule.placement import is_local, varying_in
from opgauge.compiler.schedule.schedule import IRSchedule
from opgauge.compiler.schedule.staging import redirected
from opgauge.compiler.schedule.tree import with_body

Placed = tuple[Block, tuple[For, ...]]


class Update(NamedTuple):
    """An output that is the same array as an input. `overlapping` inputs may share its memory."""

    output: int
    input: int
    overlapping: tuple[int, ...] = ()
    masked: bool = False  # the output is `where(mask, new, input)`, and only `new` is stored


def schedule_updates(
    graph: Graph,
    layouts: Layouts,
    updates: Sequence[Update],
    schedule: Callable[[Graph, Layouts], IRSchedule],
) -> Kernel:
    """A scheduled kernel in which every read of an input sees its old contents.

    An output that would overwrite what is still needed goes to a temporary, and is copied last.
    """
    first, targets = len(graph.inputs), {update.input for update in updates}
    staged = [update for update in updates if targets.intersection(update.overlapping)]
    while True:
        dense = {first + update.output for update in staged}
        masks = {u: _mask_of(graph.outputs[u.output]) for u in staged if u.masked}
        kept = [None if i in dense else x for i, x in enumerate(layouts)] + [None] * len(masks)
        kernel = schedule(graph.replace(outputs=[*graph.outputs, *masks.values()]), kept).kernel
        unsafe = [u for u in updates if u not in staged and not _can_overwrite(kernel, u)]
        staged += unsafe
        if not any(update.masked or layouts[first + update.output] for update in unsafe):
            break
    outputs, body = list(kernel.outputs[: len(graph.outputs)]), kernel.body
    saved_masks = dict(zip(masks, kernel.outputs[len(outputs) :]))
    for update in sorted(staged):
        sources = [outputs[update.output]]
        if update.masked:
            sources = [saved_masks[update], *sources, kernel.inputs[update.input]]
        outputs[update.output], copy = _copy(sources, layouts[first + update.output], schedule)
        body += copy
    for update in (update for update in updates if update.masked):
        old, new = kernel.inputs[update.input], outputs[update.output]
        body = map_blocks(body, partial(_store_under_mask, old=old, new=new))
    kernel = Kernel(kernel.name, kernel.inputs, tuple(outputs), body)
    for position in sorted(set(range(len(outputs))) - {update.output for update in updates}):
        kernel = _lend(kernel, outputs[position])
    return kernel


def _mask_of(masked: Value) -> Value:
    assert masked.node and masked.node.op == "where"
    return masked.node.values[0]


def _copy(
    sources: Sequence[Buffer],
    layout: tuple[int, ...] | None,
    schedule: Callable[[Graph, Layouts], IRSchedule],
) -> tuple[Buffer, Body]:
    """A buffer, and the loops that fill it from one source, or from `where` of three."""
    values = [Value(TensorType(source.dtype, source.shape)) for source in sources]
    graph = Graph.of(values, [ops.where(*values)] if len(values) > 1 else values)
    kernel = schedule(graph, [*(source.strides for source in sources), layout]).kernel
    body = kernel.body
    for old, new in zip(kernel.inputs, sources):
        body = map_blocks(body, partial(redirected, old=old, new=new))
    return kernel.outputs[0], body


def _store_under_mask(block: Block, old: Buffer, new: Buffer) -> Block | None:
    """Storing an element's old value would undo what another thread has written there since."""
    if block.buffer is not new:
        return block
    value, unchanged = block.value, old[block.indices]
    if value.op != "select" or value.args[2] is not unchanged:  # the mask was a constant
        return None if value is unchanged else block
    mask = value.args[0]
    while value.op == "select" and value.args[0] is mask:
        value = value.args[1]
    return replace(block, value=value, conditions=(*block.conditions, mask))


def _lend(kernel: Kernel, output: Buffer) -> Kernel:
    """Keeps a temporary in `output`, if computing that is the last use of each of its elements."""
    placed = placed_blocks(kernel.body)
    writers = [position for position, (each, _) in enumerate(placed) if each.buffer is output]
    if len(writers) != 1:
        return kernel
    (block, loops), *after = placed[writers[0] :]
    if not loops or block.combiner or block.ordered:
        return kernel
    nest = [(each, around) for each, around in placed if around[:1] == loops[:1]]
    for old in dict.fromkeys(load.buffer for load in block.loads):
        if old in kernel.params or (old.dtype, old.shape) != (output.dtype, output.shape):
            continue
        reads = [(x, at) for each, at in nest for x in each.loads if x.buffer is old]
        in_step = all((x.indices, at) == (block.indices, loops) for x, at in reads)
        is_finished = not any(each.buffer is old for each, _ in nest)
        if in_step and is_finished and not any(old in each.leaves for each, _ in after):
            return with_body(kernel, map_blocks(kernel.body, partial(_moved, old=old, new=output)))
    return kernel


def _moved(block: Block, old: Buffer, new: Buffer) -> Block:
    block = redirected(block, old, new)
    return replace(block, buffer=new) if block.buffer is old else block


def _can_overwrite(kernel: Kernel, update: Update) -> bool:
    old, new = kernel.inputs[update.input], kernel.outputs[update.output]
    shared = {old, *(kernel.inputs[i] for i in update.overlapping)}
    placed = placed_blocks(kernel.body)
    start = next((i for i, (block, _) in enumerate(placed) if block.buffer is new), len(placed))
    if any(not block.leaves.isdisjoint(shared) for block, _ in placed[start + 1 :]):
        return False
    return all(
        _is_read_first(load, reader, placed[start], load.buffer is old)
        for reader in (placed[: start + 1] if start < len(placed) else [])
        for load in reader[0].loads
        if load.buffer in shared
    )


def _is_read_first(load: Load, reader: Placed, writer: Placed, same_array: bool) -> bool:
    """Whether a load, no later in the text than the writer, runs before its element is written."""
    block, loops = writer
    common = [loop for loop, other in zip(loops, reader[1]) if loop is other]
    if not common:
        return reader[0] is not block or not block.combiner
    if not same_array or block.combiner or block.ordered:
        return False
    if reader[1] == loops and load.indices == block.indices:
        return True
    return all(is_local(load, block, loop.var, varying_in(loop)) for loop in common)
