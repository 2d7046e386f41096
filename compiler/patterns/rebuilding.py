"""Rebuilding a graph around replaced values, for a pass that plans over the whole of it."""

from collections.abc import Mapping

from opgauge.compiler.ir import Graph, Node, Value
from opgauge.compiler.ir.graph import ancestors, require_graph
from opgauge.errors import OpgaugeError, PassError, TypeChange


def rebuild(graph: Graph, replacements: Mapping[Value, Value]) -> Graph:
    """The graph in which whatever read a key of `replacements` reads its value instead.

    A new value may be made from any values of the graph, later ones too: ops move as they must.
    One that is made from the value that it replaces is put after it. What this orphans is removed.
    """
    require_graph(graph, "rebuild")
    _check(graph, replacements)
    replacements = {old: new for old, new in replacements.items() if old is not new}
    if not replacements:
        return graph
    written = set(graph.nodes)
    makers = {old: set(ancestors([new.node], written)) for old, new in replacements.items()}

    def source(value: Value, reader: Node | None) -> Value:
        for _ in range(len(replacements) + 1):
            if value not in replacements or reader in makers[value]:
                return value
            value = replacements[value]
        raise PassError(f"rebuild: the replacements of {value!r} form a cycle")

    copies: dict[Value, Value] = {value: value for value in graph.inputs}
    names = {new: old.name for old, new in replacements.items() if old.node and not new.name}
    order: list[Node] = []
    outputs = [source(value, None) for value in graph.outputs]
    # The values on their way, each of which waits for the next.
    for root in (*(source(node.output, None) for node in graph.nodes), *outputs):
        path = {root: None}
        while path:
            value = next(reversed(path))
            if value in copies:
                path.popitem()
            elif (node := value.node) is None:
                raise PassError(f"rebuild: {value!r} is not an input of the graph")
            elif waiting := [x for v in node.values if (x := source(v, node)) not in copies]:
                if waiting[0] in path:
                    raise PassError(f"rebuild: {waiting[0]!r} would be computed from itself")
                path[waiting[0]] = None
            else:
                new = [copies[source(x, node)] if isinstance(x, Value) else x for x in node.inputs]
                named = [names.get(x, x.name) for x in node.outputs]
                kept = node in written and tuple(new) == node.inputs
                order.append(node if kept else node.replace(inputs=new, names=named))
                copies.update(zip(node.outputs, order[-1].outputs))
    read = {*graph.outputs, *(value for node in graph.nodes for value in node.values)}
    dead = [source(node.output, None) for node in graph.nodes if read.isdisjoint(node.outputs)]
    live = set(ancestors(copies[value].node for value in (*outputs, *dead)))
    nodes = tuple(node for node in order if node in live)
    return Graph(graph.name, graph.inputs, nodes, tuple(copies[value] for value in outputs))


def _check(graph: Graph, replacements: Mapping[Value, Value]) -> None:
    if not isinstance(replacements, Mapping):
        raise OpgaugeError(f"rebuild takes a dict from old values to new, not {replacements!r}")
    for old, new in replacements.items():
        if not isinstance(old, Value) or old not in graph.users:
            raise PassError(f"rebuild: {old!r} is not a value of the graph")
        if not isinstance(new, Value):
            raise PassError(f"rebuild: {old!r} must be replaced by a value, not {new!r}")
        if old.type != new.type:
            raise TypeChange(f"rebuild: {old!r} cannot be replaced by {new!r}, of another type")
