"""Compiling a graph for one exact layout of its arguments, as traced functions need."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from opgauge.compiler import ops
from opgauge.compiler.ir import Array, Graph, Value
from opgauge.compiler.ir.graph import free_values, subgraph
from opgauge.compiler.ops.reference import evaluate
from opgauge.compiler.passes import PassLike, apply_passes
from opgauge.compiler.passes.fusion import MAX_GROUP_OPS
from opgauge.compiler.runtime import launcher
from opgauge.compiler.runtime.backends import BACKENDS, Backend
from opgauge.compiler.runtime.executable import Executable
from opgauge.compiler.runtime.index_flag import with_index_flag
from opgauge.compiler.runtime.kernel import has_whole_strides, in_layout, layout_of
from opgauge.compiler.runtime.launcher import Launch
from opgauge.compiler.runtime.plan import is_all_loops
from opgauge.compiler.runtime.targets import Target, get_target
from opgauge.compiler.schedule.inplace import Update
from opgauge.compiler.schedule.lowering import Layouts


def specialise(
    graph: Graph,
    examples: Sequence[Array],
    *,
    target: str | Target = "cpu",
    passes: Iterable[PassLike] | None = None,
    output_strides: Layouts | None = None,
    updates: Mapping[int, int] | None = None,
    overlapping: Iterable[tuple[int, int]] = (),
    masked: Sequence[int] = (),
) -> Launch:
    """A function for arrays with the dtypes, shapes and strides of `examples`.

    It returns the outputs, or None, having done nothing, if an argument differs. `output_strides`
    gives each output a dense layout, in elements. `updates` maps an output to the input that it is
    written into, and `overlapping` lists the pairs of inputs that may share memory. The updates in
    `masked` store only where a mask holds. Those masks are the last outputs, and are not returned.
    """
    chosen, updates = get_target(target), dict(sorted((updates or {}).items()))
    pipeline = chosen.passes if passes is None else passes
    graph = apply_passes(graph, pipeline, check=passes is not None)
    results = [x and tuple(x) for x in output_strides or [None] * len(graph.outputs)]
    backend = BACKENDS.get(chosen.name)
    if backend is None:
        built = chosen.build(graph)

        def run(*arrays: Array) -> list[Array]:
            return [in_layout(x, layout, False) for x, layout in zip(built(*arrays), results)]

        return _guarded(run, examples, updates, masked)
    bare, constants = _without_constants(graph)
    pairs = {pair for a, b in overlapping for pair in ((a, b), (b, a))}
    writes = tuple(
        Update(output, target, tuple(sorted(b for a, b in pairs if a == target)), output in masked)
        for output, target in updates.items()
    )
    bare = with_masks_applied(bare, updates, masked)
    launch = _as_one_kernel(
        backend, bare, [*examples, *constants], results[: len(bare.outputs)], writes
    )
    if launch is None:
        return _guarded(Executable(backend, graph, results), examples, updates, masked)
    return (lambda *arrays: launch(*arrays, *constants)) if constants else launch


def _without_constants(graph: Graph) -> tuple[Graph, list[Array]]:
    """`graph` with its array constants as further inputs, and their data."""
    constants = {n.output: n.attrs["value"] for n in graph.nodes if n.op == "constant"}
    rest = [node for node in graph.nodes if node.op != "constant"]
    if not constants or any(x.node is None or x in constants for x in graph.outputs):
        return graph, []
    part = subgraph(rest, graph.outputs, graph.name)
    copies = dict(zip(free_values(rest), part.inputs))
    inputs = [copies[x] if x in copies else Value(x.type) for x in (*graph.inputs, *constants)]
    return part.replace(inputs=inputs), list(constants.values())


def with_masks_applied(graph: Graph, updates: Mapping[int, int], masked: Sequence[int]) -> Graph:
    """Puts masked updates in the form that `Update` names, once no pass can rewrite it."""
    if not masked:
        return graph
    outputs, nodes = list(graph.outputs[: -len(masked)]), list(graph.nodes)
    for output, mask in zip(masked, graph.outputs[len(outputs) :]):
        operands = [mask, outputs[output], graph.inputs[updates[output]]]
        nodes.append(ops.where.apply(operands, {}))
        outputs[output] = nodes[-1].output
    return graph.replace(nodes=nodes, outputs=outputs)


def _as_one_kernel(
    backend: Backend,
    graph: Graph,
    examples: Sequence[Array],
    results: Layouts,
    updates: tuple[Update, ...],
) -> Launch | None:
    if not all(map(has_whole_strides, examples)):
        return None
    layouts = [layout_of(x) for x in examples]
    if _fits_one_kernel(graph):
        return _one_kernel(backend, graph, layouts, results, updates)
    # An update must not happen if an index turns out to be bad, so then the check goes first.
    flagged = graph if updates else with_index_flag(graph)
    if _fits_one_kernel(flagged):
        return _raising(_one_kernel(backend, flagged, layouts, [*results, None], ()), graph)
    return None


def _one_kernel(
    backend: Backend, graph: Graph, inputs: Layouts, results: Layouts, updates: tuple[Update, ...]
) -> Launch:
    held = {update.output: inputs[update.input] for update in updates}
    layouts = (*inputs, *(held.get(k, x) for k, x in enumerate(results)))
    return launcher.bind(backend.load(graph, layouts, updates), graph, layouts, updates)


def _raising(flagged: Launch, graph: Graph) -> Launch:
    def launch(*arrays: Array) -> tuple[Array, ...] | None:
        results = flagged(*arrays)
        if results and results[-1]:
            evaluate(graph, arrays)  # raises, and says which index it was
        return results and results[:-1]

    return launch


def _fits_one_kernel(graph: Graph) -> bool:
    """Unrelated groups can share a kernel too, which saves entering native code for each."""
    return len(graph.nodes) <= MAX_GROUP_OPS and is_all_loops(graph)


def _guarded(
    run: Callable[..., Sequence[Array]],
    examples: Sequence[Array],
    updates: Mapping[int, int],
    masked: Sequence[int],
) -> Launch:
    def describe(arrays: Sequence[Any]) -> list[Any]:
        return [type(x) is np.ndarray and (x.dtype, x.shape, x.strides) for x in arrays]

    expected = describe(examples)

    def launch(*arrays: Array) -> tuple[Array, ...] | None:
        if describe(arrays) != expected:
            return None
        if updates and not all(arrays[i].flags.writeable for i in updates.values()):
            return None
        return write_back(run(*arrays), arrays, updates, masked)

    return launch


def write_back(
    computed: Sequence[Array],
    arrays: Sequence[Array],
    updates: Mapping[int, int],
    masked: Sequence[int],
) -> tuple[Array, ...]:
    """Makes the updates that `specialise` describes, from outputs that are new arrays."""
    results = list(computed[: len(computed) - len(masked)])
    masks = dict(zip(masked, computed[len(results) :]))
    for output, target in updates.items():
        if output in masks:
            np.copyto(arrays[target], results[output], where=masks[output])
        else:
            arrays[target][...] = results[output]
        results[output] = arrays[target]
    return tuple(results)
