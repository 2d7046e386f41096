"""Checking that compiled code touches only the memory that it should, and all of that."""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from opgauge.compiler.ir import Array, Graph, Node, Value
from opgauge.compiler.ir.types import as_parts
from opgauge.compiler.ops import OPS
from opgauge.compiler.ops.reference import as_results
from opgauge.compiler.runtime.executable import Executable
from opgauge.compiler.runtime.kernel import CompiledKernel, has_whole_strides, layout_of

GUARD_BYTES = 512  # several of the widest vectors, and a multiple of every alignment
# As floats these are NaN and an ordinary number, and they differ in every byte.
POISONS = (0xFF, 0x5A)


class Guarded:
    """An array with the strides of `like`, in the middle of a block of poison."""

    def __init__(self, like: Array, poison: int, fill: bool = True) -> None:
        low, high = byte_bounds(like) if like.size else (like.ctypes.data,) * 2
        self.block = np.full(high - low + 2 * GUARD_BYTES, poison, np.uint8)
        start = GUARD_BYTES + like.ctypes.data - low
        self.array: Array = np.ndarray(like.shape, like.dtype, self.block.data, start, like.strides)
        if fill:
            self.array[...] = like
        self._before = self.block.copy()

    @property
    def changed(self) -> bool:
        return not np.array_equal(self.block, self._before)

    @property
    def overrun(self) -> bool:
        bands = slice(GUARD_BYTES), slice(-GUARD_BYTES, None)
        return any((self.block[band] != self._before[band]).any() for band in bands)


def run_guarded(
    compiled: Callable[..., Any], graph: Graph, feeds: Sequence[Array], twice: bool = True
) -> Any:
    """Calls `compiled` on copies of `feeds`. Raises AssertionError if it misuses memory."""
    if isinstance(compiled, Executable):
        _check_kernels(compiled, feeds)
    inputs = [Guarded(x, POISONS[0]) for x in feeds]
    _spoil_free_memory(graph)
    returned = compiled(*(x.array for x in inputs))
    _require_unchanged(inputs, [f"input {graph.names[value]!r}" for value in graph.inputs], "it")
    results = as_results(returned)
    held = {f"input {graph.names[v]!r}": x.block for v, x in zip(graph.inputs, inputs)}
    if twice:
        again = as_results(compiled(*(x.array for x in inputs)))
        held |= {f"output {i} of the next call": x for i, x in enumerate(again)}
    for position, result in enumerate(results):
        for name, other in held.items():
            # A read-only result, such as a constant, cannot be spoilt through the other name.
            exposed = result.flags.writeable or name.startswith("input")
            if exposed and np.shares_memory(result, other):
                raise AssertionError(f"output {position} shares memory with {name}")
    for (i, a), (j, b) in combinations(enumerate(results), 2):
        if (a.flags.writeable or b.flags.writeable) and np.shares_memory(a, b):
            raise AssertionError(f"output {i} shares memory with output {j}")
    return results


def _spoil_free_memory(graph: Graph) -> None:
    """An output that is left unwritten must not find the reference's result in reused memory."""
    sizes = [value.size * value.dtype.itemsize for value in graph.outputs]
    blocks = [np.full(size, POISONS[1], np.uint8) for size in sizes * 8 if size < 2**20]
    del blocks


def _check_kernels(executable: Executable, feeds: Sequence[Array]) -> None:
    known = dict(zip(executable.graph.inputs, feeds))
    kernels = iter(enumerate(executable.kernels))
    for step in executable.steps:
        arrays = [known[value] for value in step.inputs]
        if isinstance(step.work, Node):
            results = _call_library(step.work, arrays)
        else:
            results = _check_kernel(*next(kernels), arrays)
        known.update(zip(step.outputs, results))


def _call_library(node: Node, arrays: Sequence[Array]) -> list[Array]:
    inputs = [Guarded(x, POISONS[0]) for x in arrays]
    given = (x.array for x in inputs)
    operands = [next(given) if isinstance(x, Value) else x for x in node.inputs]
    with np.errstate(all="ignore"):
        results = as_results(OPS[node.op].call_library(*operands, **node.attrs))
    _require_unchanged(inputs, [f"operand {i}" for i in range(len(inputs))], f"the call {node.op}")
    return results


def _check_kernel(number: int, kernel: CompiledKernel, arrays: Sequence[Array]) -> list[Array]:
    """Runs it amid two kinds of poison. What it computes must not depend on which."""
    who = f"kernel {number} ({', '.join(kernel.graph.op_counts())})"
    arrays = [x if has_whole_strides(x) else x.copy() for x in arrays]
    blanks = [np.empty(value.shape, value.dtype) for value in kernel.graph.outputs]
    launch = kernel.prepare((*map(layout_of, arrays), *[None] * len(blanks)))
    runs = []
    for poison in POISONS:
        inputs = [Guarded(x, poison) for x in arrays]
        outputs = [Guarded(x, poison, fill=False) for x in blanks]
        if launch(*(x.array for x in (*inputs, *outputs))) is None:
            raise AssertionError(f"{who} refused arrays of the types that it was compiled for")
        _require_unchanged(inputs, [f"its input {i}" for i in range(len(inputs))], who)
        for position, output in enumerate(outputs):
            if output.overrun:
                raise AssertionError(f"{who} wrote outside its output {position}")
        runs.append([x.array for x in outputs])
    for position, pair in enumerate(zip(*runs)):
        first, second = (as_parts(x).view(f"u{x.real.itemsize}") for x in pair)
        if (differs := first != second).any():
            index = tuple(map(int, np.unravel_index(differs.argmax(), differs.shape)))
            untouched = first[index].tobytes() == bytes([POISONS[0]]) * first.itemsize and (
                second[index].tobytes() == bytes([POISONS[1]]) * first.itemsize
            )
            fault = "left unwritten" if untouched else "read outside its inputs, or raced, for"
            raise AssertionError(
                f"{who} {fault} {differs.sum()} of {differs.size} elements of its output "
                f"{position}, the first at {list(index)}"
            )
    return runs[0]


def _require_unchanged(inputs: Sequence[Guarded], names: Sequence[str], who: str) -> None:
    for name, item in zip(names, inputs):
        if item.changed:
            raise AssertionError(f"{who} {'wrote outside' if item.overrun else 'changed'} {name}")
