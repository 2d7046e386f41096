"""Small programs to search around, in place of a large one."""

from collections.abc import Callable, Container, Hashable, Sequence
from itertools import chain, islice

import numpy as np

from opgauge.compiler.ir import Graph, Node
from opgauge.compiler.ir.graph import FUSION_GROUPS, subgraph
from opgauge.harness.programs.draft import Draft
from opgauge.harness.programs.neighbours import elements
from opgauge.harness.programs.repair import all_sizes, repaired, resized

# A larger program is varied in excerpts, and one with larger values is scaled down first.
MAX_OPS, EXCERPT_OPS, MAX_EXCERPTS, MAX_ELEMENTS = 30, 10, 3, 500
FACTORS = (64, 32, 16, 8, 4)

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
        maps = (apart, _in_ratio(large), _in_ratio(even))
        guesses = chain(
            (resized(draft, sizes) for sizes in maps),
            (_divided(draft, large, factor) for factor in FACTORS),
            [resized(draft, dict.fromkeys(large, 16))],
        )
        for guess in guesses:
            small = attempt.graph if (attempt := repaired(guess)) else None
            if small and elements(small) < elements(graph) and effect(small) is not None:
                return small
    return graph


def _divided(draft: Draft, large: Sequence[int], factor: int) -> Draft:
    """Widths keep their ratios, in the constants that spell out a shape too: 384 is 12 heads of 32.

    Some passes also want them to stay multiples of a block, so there are several factors to try.
    """

    def is_width(n: int) -> bool:
        return n % factor == 0 and n > factor

    rest = _in_ratio([n for n in large if not is_width(n) and n > 12])
    draft = resized(draft, {n: n // factor for n in large if is_width(n)} | rest)
    for step in (step for step in draft.steps if not step.operands):
        array = step.attrs.get("value")
        if isinstance(array, np.ndarray) and array.dtype.kind == "i" and array.size <= 8:
            sizes = [
                n // factor if is_width(n) and n < 2**20 else n for n in array.ravel().tolist()
            ]
            draft = draft.with_attrs(step, value=np.array(sizes, array.dtype).reshape(array.shape))
    return draft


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
