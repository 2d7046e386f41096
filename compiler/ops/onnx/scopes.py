"""Walking nodes: their subgraphs, what those take from outside, and which draw numbers."""

from collections.abc import Iterator, Mapping

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto

from opgauge.compiler.ops.onnx.protos import DOMAINS

RANDOM = {"Bernoulli", "Multinomial"} | {
    f"Random{kind}{like}" for kind in ("Normal", "Uniform") for like in ("", "Like")
}


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [g for item in node.attribute for g in ([item.g] if item.HasField("g") else item.graphs)]


def all_nodes(graph: GraphProto | FunctionProto) -> Iterator[NodeProto]:
    for node in graph.node:
        yield node
        for inner in subgraphs(node):
            yield from all_nodes(inner)


def draws(node: NodeProto) -> bool:
    trains = node.op_type == "Dropout" and len(node.input) > 2
    return node.domain in DOMAINS and (node.op_type in RANDOM or trains)


def random_nodes(model: ModelProto) -> list[NodeProto]:
    scopes = (model.graph, *model.functions)
    return [node for scope in scopes for node in all_nodes(scope) if draws(node)]


def _own(graph: GraphProto) -> set[str]:
    given = {x.name for side in (graph.input, graph.initializer) for x in side}
    return given | {name for node in graph.node for name in node.output}


def captures(node: NodeProto) -> list[str]:
    """What its subgraphs take from outside them, each once."""
    names: list[str] = []
    for graph in subgraphs(node):
        own, used = _own(graph), [name for inner in graph.node for name in reads(inner)]
        names += [name for name in (*used, *(x.name for x in graph.output)) if name not in own]
    return list(dict.fromkeys(names))


def reads(node: NodeProto) -> list[str]:
    return [*filter(None, node.input), *captures(node)]


def rename_captures(node: NodeProto, names: Mapping[str, str]) -> None:
    for graph in subgraphs(node):
        own = _own(graph)
        outer = {old: new for old, new in names.items() if old not in own}
        for inner in graph.node:
            inner.input[:] = [outer.get(name, name) for name in inner.input]
            rename_captures(inner, outer)
        for info in graph.output:
            info.name = outer.get(info.name, info.name)
