"""From a trace to a compiled graph: its inputs, its results, and the arrays that it updates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from opgauge.compiler import ops
from opgauge.compiler.ir import Array, Graph, Node, Value
from opgauge.compiler.ir.graph import ancestors, free_values
from opgauge.compiler.ir.types import F32, F64
from opgauge.compiler.passes import PassLike, apply_passes
from opgauge.compiler.passes.products import MAX_OWN_PRODUCTS, is_modest_product
from opgauge.compiler.patterns import Decline, pattern
from opgauge.compiler.runtime import Target, compile, specialise
from opgauge.compiler.runtime.launcher import Launch
from opgauge.compiler.runtime.rows import for_any_size
from opgauge.compiler.runtime.sizes import SizedGraph
from opgauge.compiler.runtime.special import write_back
from opgauge.compiler.tracer.state import layouts, memory
from opgauge.compiler.tracer.state.function_graph import Feed, FunctionGraph
from opgauge.compiler.tracer.state.memory import USED, WRITTEN, Storage
from opgauge.compiler.tracer.state.trackers import Tracker

# These raise IndexError, so they must run even if nothing uses their results.
_CHECKED_OPS = ("take", "take_along_axis", "scatter_assign", "scatter_add", "check_index")
# Rough costs in nanoseconds, which only have to tell a gain from a loss.
NUMPY_CALL, NUMPY_SCALAR_CALL, NUMPY_BYTE, LAUNCH, LIBRARY_STEP = 600, 60, 0.05, 300, 3000


class Store(NamedTuple):
    """An output that is assigned once the graph has run, where the output `mask` holds."""

    output: int
    place: Tracker
    mask: int | None


@dataclass
class Kernel:
    """A graph, and how it meets the arrays around it."""

    graph: Graph
    feeds: list[Feed]
    strides: list[tuple[int, ...] | None]  # of each output
    updates: dict[int, int] = field(default_factory=dict)  # from an output to an input
    overlapping: list[tuple[int, int]] = field(default_factory=list)
    stores: list[Store] = field(default_factory=list)  # in order, as their places may overlap
    masked: list[int] = field(default_factory=list)  # updates whose masks are the last outputs
    sized: SizedGraph | None = None  # if it serves every size, of which `graph` shows one

    def given(self, arrays: Sequence[Array]) -> "Kernel":
        """The kernel for just the sizes of these inputs."""
        if self.sized is None:
            return self
        feeds = [feed._replace(example=x) for feed, x in zip(self.feeds, arrays)]
        graph = self.sized.at(self.sized.size_in(arrays))
        return replace(self, graph=graph, feeds=feeds, sized=None)

    def gain(self, target: Target) -> float:
        """About how much less time it takes than NumPy."""
        products = [node for node in self.graph.nodes if node.op == "matmul"]
        are_own = target.name == "cpu" and len(products) <= MAX_OWN_PRODUCTS
        own = set(filter(is_modest_product, products if are_own else ()))
        return sum(_gain(node, node in own) for node in self.graph.nodes) - LAUNCH


@pattern
def _product(a: Value, b: Value) -> Value:
    return ops.matmul(a, b)


@_product.rewrite
def fuse_inner_product(a: Value, b: Value) -> Value | Decline:
    """As a BLAS call, it would cut a solver's step into kernels that cannot update in place."""
    if a.ndim == b.ndim == 1 and a.dtype == b.dtype and a.dtype in (F32, F64):
        return ops.sum(a * b)
    return Decline("it is not a product of two vectors of one float dtype")


def _gain(node: Node, is_own: bool) -> float:
    op = ops.OPS[node.op]
    if op.is_view or node.op == "check_index":
        return 0
    if op.has_library_routine(node) and node.output.ndim and not is_own:
        return -LIBRARY_STEP
    size = max(value.size * value.dtype.itemsize for value in (*node.values, *node.outputs))
    is_scalar = not any(value.ndim for value in (*node.values, *node.outputs))
    return NUMPY_SCALAR_CALL if is_scalar else NUMPY_CALL + NUMPY_BYTE * size


def assemble(graph: FunctionGraph, results: Sequence[Storage]) -> Kernel | None:
    """The graph that returns `results` and makes the pending writes, if there is any work."""
    outputs = [graph.get(storage).whole for storage in results]
    strides = [_strides(storage) for storage in results]
    owners = {memory.first_value(graph, storage): storage for storage in graph.get(USED, ())}
    targets, stores, masks = {}, [], dict[int, Value]()
    for storage in graph.get(WRITTEN, ()):
        writes = memory.pending_writes(graph, storage)
        largest = max(writes, key=lambda write: write.ghost.size)
        for count, write in enumerate(writes):
            place = memory.tracker_of(storage, write.views)
            output = len(outputs)
            outputs.append(write.part)
            if write is largest and not _is_overwritten_by(write, writes[:count]):
                target = graph.add_input(place, memory.through(storage.example, write.views))
                targets[output], owners[target] = target, storage
                masks |= {} if write.mask is None else {output: write.mask}
            else:
                stores.append(Store(output, place, None if write.mask is None else output + 1))
                outputs += [] if write.mask is None else [write.mask]
    needed = set(ancestors(value.node for value in (*outputs, *masks.values())))
    for node in reversed(graph.statements):
        if node.op in _CHECKED_OPS and node not in needed:
            outputs.append(node.output)
            needed.update(ancestors([node], needed))
    if not outputs:
        return None
    outputs += masks.values()
    seen: set[Value] = set()
    for position, value in enumerate(outputs):
        if value.node is None or value in seen:
            outputs[position] = ops.identity(value)
        seen.add(value)
    graph.tape.recording = False
    nodes = ancestors(value.node for value in outputs)
    inputs = list(dict.fromkeys([*free_values(nodes), *targets.values()]))
    shared = [i for i, value in enumerate(inputs) if targets and value in owners]
    pairs = layouts.overlapping(*(owners[inputs[i]].root.real for i in shared))
    return Kernel(
        Graph(graph.code.co_name, tuple(inputs), tuple(nodes), tuple(outputs)),
        [graph.feeds[value] for value in inputs],
        strides + [None] * (len(outputs) - len(strides)),
        {output: inputs.index(value) for output, value in targets.items()},
        sorted((shared[i], shared[j]) for i, j in pairs),
        stores,
        list(masks),
    )


def _is_overwritten_by(write: memory.Version, earlier: Sequence[memory.Version]) -> bool:
    """The kernel's own update comes first, so no earlier write may land on top of it."""
    return any(layouts.share_elements(write.ghost, other.ghost) for other in earlier)


def _strides(storage: Storage) -> tuple[int, ...] | None:
    ghost = storage.ghost
    return None if ghost.flags.c_contiguous else tuple(n // ghost.itemsize for n in ghost.strides)


Builder = Callable[[Kernel, Target, Sequence[PassLike]], Launch]


def build(kernel: Kernel, target: Target, passes: Sequence[PassLike]) -> Launch:
    examples = [feed.example for feed in kernel.feeds]
    updates, masked = kernel.updates, kernel.masked
    if kernel.sized:
        layouts, overlaps = kernel.strides, bool(kernel.overlapping)
        return for_any_size(kernel.sized, examples, target, layouts, updates, masked, overlaps)
    graph = apply_passes(kernel.graph, passes) if passes else kernel.graph
    if any(node.op == "matmul" for node in graph.nodes):
        graph = apply_passes(graph, [fuse_inner_product], check=False)
    if any(type(x) is not np.ndarray for x in examples):
        run = compile(graph, target=target)  # its results stay on the device, in row-major order
        return lambda *arrays: write_back(run(*arrays), arrays, updates, masked)
    return specialise(
        graph,
        examples,
        target=target,
        output_strides=kernel.strides,
        updates=updates,
        masked=masked,
        overlapping=kernel.overlapping,
    )
