"""A scheduled kernel in the form that CPU emitters take: tasks, and the memory that they use.

A task is a C function `(table, start, stop, scratch)`. `table` points to the addresses of the
inputs, the outputs and the shared temporaries. A parallel task runs iterations `start` to `stop`.
`scratch` is memory that only the calling thread uses.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from opgauge.compiler.codegen.linear import Instruction, Loop, linearise
from opgauge.compiler.codegen.mathlib.division import quicker_division
from opgauge.compiler.codegen.partition import partition
from opgauge.compiler.codegen.scans import carry_in_registers
from opgauge.compiler.codegen.storage import flatten_buffers
from opgauge.compiler.loops.arithmetic import DOT
from opgauge.compiler.loops.buffer import Buffer, reads_nothing
from opgauge.compiler.loops.expr import Expr, Term, prim, transform
from opgauge.compiler.loops.index import Index
from opgauge.compiler.loops.stmt import (
    Block,
    Body,
    For,
    Kernel,
    LoopKind,
    Stmt,
    blocks,
    map_blocks,
    placed_blocks,
    separate_inits,
)
from opgauge.compiler.schedule.tree import loops_in
from opgauge.errors import UnsupportedError

ALIGNMENT = 64
# A thread's stack may be small, so only this much of a task's private memory goes on it.
STACK_BYTES = 32 * 1024

# A serial nest of so many passes can be run in pieces, between which signals are looked at.
LONG_NEST = 2**22
# Gives an expression in place of a call, or the call itself if the emitter will spell it.
Expander = Callable[[Expr], Expr]


@dataclass(frozen=True)
class Task:
    code: tuple[Instruction, ...]
    table: dict[Buffer, int]  # the slot of each buffer that it uses
    stack: tuple[Buffer, ...]
    padded: frozenset[Buffer]  # those on the stack in which a vector may run past its last lane
    scratch: dict[Buffer, int]  # byte offsets
    is_spread: bool  # else its iterations must run in order, on one thread

    @property
    def extent(self) -> int:
        """The iterations of its parallel loops, which are numbered through. 0 if it has none."""
        loops = [item for item in self.code if isinstance(item, Loop)]
        return sum(loop.var.extent for loop in loops if loop.kind is LoopKind.PARALLEL)


def instructions_run(code: Iterable[Instruction], has_vectors: bool) -> int:
    total = 0
    for item in code:
        if isinstance(item, Loop):
            passes = 1 if has_vectors and item.kind is LoopKind.VECTOR else item.var.extent
            total += passes * instructions_run(item.body, has_vectors)
        total += 1
    return total


@dataclass(frozen=True)
class Program:
    params: tuple[Buffer, ...]  # with their shapes; `inputs` and `outputs` are flat
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    shared: dict[Buffer, int]  # temporaries that outlive a nest, with their byte offsets
    tasks: tuple[Task, ...]

    @property
    def shared_bytes(self) -> int:
        return _end(self.shared)

    @property
    def scratch_bytes(self) -> int:
        return max((_end(task.scratch) for task in self.tasks), default=0)


def prepare(kernel: Kernel, expand: Expander, *, has_vectors: bool) -> Program:
    if any(f.kind in (LoopKind.BLOCK, LoopKind.THREAD) for f in loops_in(*kernel.body)):
        raise UnsupportedError("this schedule binds loops to a GPU, which a CPU target cannot run")
    body, homes = flatten_buffers(kernel, carry_in_registers(separate_inits(kernel.body)))
    params = tuple(homes.pop(buffer).flat for buffer in kernel.params)
    shared = share_memory([home.flat for home in homes.values() if not home.scope], body)
    slots = {buffer: slot for slot, buffer in enumerate([*params, *shared])}
    padded = frozenset(home.flat for home in homes.values() if home.is_padded)
    tasks = [
        _task(expand_calls(partition(_contract(part)), expand), slots, padded, has_vectors, spread)
        for part, spread in _task_bodies(body)
    ]
    count = len(kernel.inputs)
    return Program(kernel.params, params[:count], params[count:], shared, tuple(tasks))


def _contract(body: Body) -> Body:
    """Makes each step of a sum of float products one fused multiply-add."""

    def change(block: Block) -> Block:
        is_product = block.value.op == "mul" and block.value.dtype.kind == "f"
        if block.combiner is not DOT or not is_product or not block.carried.isdisjoint(lanes):
            return block
        step = prim("fma", *block.value.args, block.buffer[block.indices])
        return replace(block, value=step, combiner=None)

    lanes = {loop.var for loop in loops_in(*body) if loop.kind is LoopKind.VECTOR}
    return map_blocks(body, change)


def expand_calls(body: Body, expand: Expander, *, on_cpu: bool = True) -> Body:
    def is_index(term: Term) -> bool:
        return isinstance(term, Index) and reads_nothing(term)

    def change(term: Any) -> Any:
        if on_cpu and term.op in ("div", "rem"):
            return quicker_division(term)
        return expand(term) if term.op == "call" else term

    return map_blocks(body, lambda b: b.map(lambda root: transform(root, change, is_index)))


def buffers_of(*body: Stmt) -> list[Buffer]:
    found = ((block.buffer, *(load.buffer for load in block.loads)) for block in blocks(*body))
    return list(dict.fromkeys(buffer for buffers in found for buffer in buffers))


def share_memory(buffers: Sequence[Buffer], body: Body) -> dict[Buffer, int]:
    """Byte offsets, such that buffers overlap only if no nest needs both to be kept."""
    users = [set(buffers_of(stmt)) for stmt in body] if buffers else []
    spans = {b: [i for i, used in enumerate(users) if b in used] for b in buffers}
    offsets: dict[Buffer, int] = {}
    for buffer in sorted(buffers, key=lambda b: spans[b][0]):
        offset = 0
        for other in sorted(offsets, key=offsets.__getitem__):
            if spans[other][-1] >= spans[buffer][0] and offsets[other] < offset + buffer.nbytes:
                offset = max(offset, _end({other: offsets[other]}))
        offsets[buffer] = offset
    return offsets


def _task_bodies(body: Body) -> Iterator[tuple[Body, bool]]:
    """Each parallel or long nest alone, and each run of others together. Says if it is parallel."""
    for is_alone, run in groupby(body, _is_cut_up):
        nests = tuple(run)
        if not is_alone:
            yield nests, False
        for loop in nests if is_alone else ():
            assert isinstance(loop, For)
            yield (replace(loop, kind=LoopKind.PARALLEL),), loop.kind is LoopKind.PARALLEL


def _is_cut_up(stmt: Stmt) -> bool:
    if isinstance(stmt, Block) or stmt.kind is not LoopKind.SERIAL:
        return isinstance(stmt, For) and stmt.kind is LoopKind.PARALLEL
    passes = (math.prod(f.var.extent for f in loops) for _, loops in placed_blocks([stmt]))
    return max(passes, default=0) >= LONG_NEST


def _task(
    body: Body,
    slots: dict[Buffer, int],
    padded: frozenset[Buffer],
    has_vectors: bool,
    is_spread: bool,
) -> Task:
    used = buffers_of(*body)
    stack: list[Buffer] = []
    scratch: dict[Buffer, int] = {}
    for buffer in sorted((b for b in used if b not in slots), key=lambda b: b.nbytes):
        if sum(b.nbytes for b in stack) + buffer.nbytes <= STACK_BYTES:
            stack.append(buffer)
        else:
            scratch[buffer] = _end(scratch)
    table = {buffer: slot for buffer, slot in slots.items() if buffer in used}
    return Task(
        linearise(body, has_vectors),
        table,
        tuple(stack),
        padded.intersection(stack),
        scratch,
        is_spread,
    )


def _end(offsets: dict[Buffer, int]) -> int:
    end = max((offset + buffer.nbytes for buffer, offset in offsets.items()), default=0)
    return -(-end // ALIGNMENT) * ALIGNMENT
