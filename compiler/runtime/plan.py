"""Cutting a graph into the steps that run it: kernels, and library calls between them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opgauge.compiler.ir import Graph, Node, Value
from opgauge.compiler.ir.graph import free_values, subgraph
from opgauge.compiler.ops import OPS, is_library_call
from opgauge.compiler.ops.memory import check_memory
from opgauge.compiler.passes import apply_passes
from opgauge.compiler.passes.fusion import is_view_for_library

_LEGALISE = ("Decomposer", "TransToCustomCallPass", "OpFusionPass", "FusionMergePass")


class Step(NamedTuple):
    """Computes `outputs` from `inputs`: a graph is a kernel, and a node is a library call."""

    work: Graph | Node
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]


def plan(graph: Graph, gpu_bytes: int | None = None) -> list[Step]:
    steps = _steps(graph)
    made = [s.outputs for s in steps if isinstance(s.work, Graph) or not OPS[s.work.op].is_view]
    for values in (graph.outputs, *made):
        check_memory((value.type for value in values), f"graph {graph.name!r}", gpu_bytes)
    return steps


def _steps(graph: Graph) -> list[Step]:
    if _is_one_kernel(graph):
        return [Step(graph, graph.inputs, graph.outputs)]
    fetched = set(graph.outputs)
    steps: list[Step] = []
    for group in graph.groups:
        inside = set(group)
        outputs = tuple(
            value
            for node in group
            for value in node.outputs
            if value in fetched or not inside.issuperset(graph.users[value])
        )
        if not outputs:
            continue
        if is_library_call(group[0]) or is_view_for_library(group, graph):
            steps += [Step(node, tuple(node.values), node.outputs) for node in group]
        else:
            steps += _kernel_steps(group, outputs, graph.name)
    return steps


def _is_one_kernel(graph: Graph) -> bool:
    computed = {value for value in graph.outputs if value.node}
    return len(graph.groups) == 1 and is_all_loops(graph) and len(computed) == len(graph.outputs)


def is_all_loops(graph: Graph) -> bool:
    return all(OPS[node.op].lowers and not is_library_call(node) for node in graph.nodes)


def _kernel_steps(group: Sequence[Node], outputs: tuple[Value, ...], name: str) -> Iterator[Step]:
    inputs = tuple(free_values(group))
    part = subgraph(group, outputs, name)
    if not all(OPS[node.op].lowers for node in group):
        part = apply_passes(part, _LEGALISE[:1], check=False)
    if not any(map(is_library_call, part.nodes)):
        yield Step(part, inputs, outputs)
        return
    # A composite turned out to hold library calls, so its parts need a plan of their own.
    part = apply_passes(part, _LEGALISE[1:], check=False)
    outer = dict(zip(part.inputs, inputs))
    for step in _steps(part):
        yield step._replace(inputs=tuple(outer.get(value, value) for value in step.inputs))
    for inner, output in zip(part.outputs, outputs):
        alias = Node("identity", [inner], {}, [inner.type])
        yield Step(alias, (outer.get(inner, inner),), (output,))
