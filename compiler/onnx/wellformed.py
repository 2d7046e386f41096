"""What a model must be before anything walks it, ONNX's own native code included."""

import graphlib
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TypeVar

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto

from opgauge.compiler.ops.onnx.protos import DOMAINS
from opgauge.compiler.ops.onnx.scopes import reads, subgraphs
from opgauge.errors import OpgaugeError, UnsupportedError

Scope = TypeVar("Scope", GraphProto, FunctionProto)

MAX_NESTING = 30  # about what protobuf itself reads from a file
MAX_INLINED = 200_000
BYTES_PER_NODE = 10_000  # so that what is inlined also fits in a model's 2 GB


def wellformed(model: ModelProto) -> ModelProto:
    """The model, or a copy with its nodes in an order that can run: runtimes take any order."""
    graph = model.graph
    if not graph.output:
        raise OpgaugeError("the ONNX model has no outputs; is it an empty or damaged file?")
    declared = {entry.domain for entry in model.opset_import}
    if declared.isdisjoint(DOMAINS) and any(node.domain in DOMAINS for node in graph.node):
        # The opset comes last in a file, so one that was cut short may lack nothing else.
        raise OpgaugeError("the ONNX model does not give its opset; is it a damaged file?")
    for scope in _scopes(graph):
        _check_names(scope)
    if model.functions:
        _check_functions(model)
    order = _order(graph)
    if order is None:
        return model
    ordered = ModelProto()
    ordered.CopyFrom(model)
    del ordered.graph.node[:]
    ordered.graph.node.extend(graph.node[i] for i in order)
    return ordered


def _scopes(outermost: Scope) -> Iterator[Scope | GraphProto]:
    """A graph or a function, and every graph inside it."""
    level: list[Scope | GraphProto] = [outermost]
    for _ in range(MAX_NESTING + 1):
        yield from level
        level = [inner for scope in level for node in scope.node for inner in subgraphs(node)]
    if level:
        raise UnsupportedError(f"subgraphs are nested deeper than the limit of {MAX_NESTING}")


def _check_names(graph: GraphProto) -> None:
    inputs, stored = ([x.name for x in side] for side in (graph.input, graph.initializer))
    made = [name for node in graph.node for name in node.output if name]
    sizes = [dim.dim_param for x in graph.input for dim in x.type.tensor_type.shape.dim]
    _check_text([graph.name, *inputs, *stored, *made, *sizes], graph.node)
    if "" in inputs or "" in stored:
        raise OpgaugeError("an input or initializer of the ONNX model has no name")
    for names in (inputs, stored, [*{*inputs, *stored}, *made]):
        if len({*names}) < len(names):
            name = Counter(names).most_common(1)[0][0]
            raise OpgaugeError(f"the ONNX model defines {name!r} more than once")


def _check_text(names: list[str], nodes: Iterable[NodeProto]) -> None:
    for name in (*names, *(part for node in nodes for part in (node.op_type, node.domain))):
        if not isinstance(name, str):  # protobuf hands over bytes that it cannot decode
            raise OpgaugeError(f"the name {name!r} in the ONNX model is not UTF-8")


def _check_functions(model: ModelProto) -> None:
    """Functions that each call the next twice would make a tiny file grow without bound."""
    bodies = {
        (f.domain, f.name, f.overload): [node for scope in _scopes(f) for node in scope.node]
        for f in model.functions
    }

    def calls(nodes: Iterable[NodeProto]) -> list[tuple[str, str, str]]:
        return [key for n in nodes if (key := (n.domain, n.op_type, n.overload)) in bodies]

    sizes: dict[tuple[str, str, str], int] = {}
    try:
        callees = {key: calls(body) for key, body in bodies.items()}
        for key in graphlib.TopologicalSorter(callees).static_order():
            _check_text([name for node in bodies[key] for name in node.output], bodies[key])
            own = sum(1 + node.ByteSize() // BYTES_PER_NODE for node in bodies[key])
            sizes[key] = own + sum(sizes[callee] for callee in callees[key])
    except graphlib.CycleError as error:
        raise OpgaugeError(f"the ONNX function {error.args[1][0][1]!r} calls itself") from None
    outer = calls(node for scope in _scopes(model.graph) for node in scope.node)
    if sum(sizes[key] for key in outer) > MAX_INLINED:
        problem = f"are over the limit of {MAX_INLINED:,} nodes when they are inlined"
        raise UnsupportedError(f"the functions of the ONNX model {problem}")


def _order(graph: GraphProto) -> list[int] | None:
    """The positions of the nodes, each after those that it reads, or None if they are so now."""
    makers = {name: i for i, node in enumerate(graph.node) for name in node.output if name}
    sources = {
        i: [makers[name] for name in reads(node) if name in makers]
        for i, node in enumerate(graph.node)
    }
    if all(source < i for i, each in sources.items() for source in each):
        return None
    try:
        return list(graphlib.TopologicalSorter(sources).static_order())
    except graphlib.CycleError as error:
        name = next(filter(None, graph.node[error.args[1][0]].output))
        raise OpgaugeError(f"the ONNX model has a cycle: {name!r} depends on itself") from None
