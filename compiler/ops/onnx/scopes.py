"""Subgraphs, and the values that they take from outside."""

from collections.abc import Iterator, Mapping

from onnx import GraphProto, NodeProto


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [g for item in node.attribute for g in ([item.g] if item.HasField("g") else item.graphs)]


def all_nodes(graph: GraphProto) -> Iterator[NodeProto]:
    for node in graph.node:
        yield node
        for inner in subgraphs(node):
            yield from all_nodes(inner)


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
