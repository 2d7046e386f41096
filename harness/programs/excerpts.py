"""Small programs to search around, in place of a large one."""

from collections.abc import Callable, Container, Hashable, Sequence
from itertools import islice

from opgauge.compiler.ir import Graph, Node
from opgauge.compiler.ir.graph import FUSION_GROUPS, subgraph
from opgauge.harness.programs.draft import Draft
from opgauge.harness.programs.neighbours import elements
from opgauge.harness.programs.repair import all_sizes, repaired, resized

# A larger program is varied in excerpts, and one with larger values is scaled down first.
MAX_OPS, EXCERPT_OPS, MAX_EXCERPTS, MAX_ELEMENTS = 30, 10, 3, 500

# What the passes do to a graph: a key that is equal for alike places, or None if they do not fire.
Effect = Callable[[Graph], Hashable | None]


def is_large(graph: Graph) -> bool:
    return sum(bool(node.inputs) for node in graph.nodes) > MAX_OPS


def excerpts(graph: Graph, untouched: Container[Node], effect: Effect) -> list[Graph]:
    """Small parts of the graph on which the passes fire, each in a way of its own."""
    found: dict[Hashable, Graph] = {}
    covered: set[Node] = set()
    for node in islice((n for n in graph.nodes if n not in untouched and n.inputs), 400):
        if node not in covered:
            part = _around(graph, node)
            if (key := effect(excerpt := _excerpt(graph, part))) is not None:
                covered.update(part)
                found.setdefault(key, excerpt)
                if len(found) == MAX_EXCERPTS:
                    break
    return list(found.values())


def scaled_down(graph: Graph, effect: Effect) -> Graph:
    if elements(graph) > MAX_ELEMENTS:
        draft = Draft.of(graph)
        large = sorted(n for n in all_sizes(draft) if n > 4)
        apart = {n: min(n, 5 + i) for i, n in enumerate(large)}
        even = [n for n in large if n % 2 == 0]
        for sizes in (apart, _in_ratio(large), _in_ratio(even), dict.fromkeys(large, 16)):
            small = attempt.graph if (attempt := repaired(resized(draft, sizes))) else None
            if small and elements(small) < elements(graph) and effect(small) is not None:
                return small
    return graph


def _in_ratio(sizes: Sequence[int]) -> dict[int, int]:
    """Small sizes, of which one is still twice another where it was, as after a stride."""
    odd = {n: n // (n & -n) for n in sizes}
    least = {part: min(n for n in sizes if odd[n] == part) for part in sorted(set(odd.values()))}
    return {n: min(n, n // least[odd[n]] * (3 + [*least].index(odd[n]))) for n in sizes}


def _around(graph: Graph, centre: Node) -> list[Node]:
    """The ops nearest to `centre`, with the constants that they read, in graph order."""
    near = [centre]
    for node in near:
        adjacent = [value.node for value in node.values if value.node and value.node.inputs]
        adjacent += [user for value in (*node.outputs, *node.values) for user in graph.users[value]]
        near += [n for n in dict.fromkeys(adjacent) if n not in near][: EXCERPT_OPS - len(near)]
    made = {v.node for node in near for v in node.values if v.node and not v.node.inputs}
    return [node for node in graph.nodes if node in made or node in near]


def _excerpt(graph: Graph, nodes: Sequence[Node]) -> Graph:
    read = {value for node in nodes for value in node.values}
    # An op's further results are returned only if the whole graph has a use for them.
    used = (
        x for n in nodes for x in n.outputs if x is n.output or graph.users[x] or x in graph.outputs
    )
    outputs = [value for value in used if value not in read]
    attrs = {key: item for key, item in graph.attrs.items() if key != FUSION_GROUPS}
    return subgraph(nodes, outputs, graph.name).replace(attrs=attrs)
