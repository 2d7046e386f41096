"""Passes that merge ops which compute the same thing."""

from collections.abc import Callable, Hashable

from opgauge.compiler import ops
from opgauge.compiler.ir import Graph, Node, Value
from opgauge.compiler.ir.values import exact_key
from opgauge.compiler.ops import OPS
from opgauge.compiler.passes.registry import register_pass
from opgauge.compiler.patterns import Replacement, Uses, rewrite


@register_pass("CommonSubexpressionEliminationPass")
def merge_common_subexpressions(graph: Graph) -> Graph:
    """Merge ops with the same operands and attributes, bit for bit. Random ops stay apart."""
    return _merge_duplicates(graph, lambda node: not OPS[node.op].random)


register_pass(
    "CSE",
    merge_common_subexpressions.transform,
    description="The same as CommonSubexpressionEliminationPass.",
)


@register_pass("FillConstantFolding")
def merge_fills(graph: Graph) -> Graph:
    """Merge fills with the same shape, value and dtype."""
    return _merge_duplicates(graph, lambda node: node.op == "full")


def _merge_duplicates(graph: Graph, may_merge: Callable[[Node], bool]) -> Graph:
    # Ops become equal only after others have merged, and most graphs have no pair to start with.
    keys = [_key(node) for node in graph.nodes if may_merge(node)]
    if len(set(keys)) == len(keys):
        return graph
    first: dict[Hashable, Node] = {}

    def propose(node: Node, uses: Uses) -> Replacement | None:
        if not may_merge(node) or (twin := first.setdefault(_key(node), node)) is node:
            return None
        return Replacement("merge_duplicate", twin.outputs)

    merged = rewrite(graph, propose)
    return graph if merged is graph else _with_outputs_apart(graph, merged)


def _key(node: Node) -> Hashable:
    operands = tuple([x if isinstance(x, Value) else exact_key(x) for x in node.inputs])
    # A complex product rounds only one of each part's two terms, so its order shows in the bits.
    commutes = OPS[node.op].commutative and len(operands) == 2 and node.output.dtype.kind != "c"
    attrs = exact_key(node.attrs) if node.attrs else ()
    return node.op, frozenset(operands) if commutes else operands, attrs


def _with_outputs_apart(graph: Graph, merged: Graph) -> Graph:
    """Outputs that were different values stay so: each later one becomes a copy of the first."""
    owners: dict[Value, Value] = {}
    outputs: dict[Value, Value] = {}
    copies = []
    for old, new in zip(graph.outputs, merged.outputs):
        if old not in outputs and owners.setdefault(new, old) is not old:
            copies.append(ops.identity.apply([new], {}, old.name))
            outputs[old] = copies[-1].output
        outputs.setdefault(old, new)
    return merged.replace(nodes=[*merged.nodes, *copies], outputs=map(outputs.get, graph.outputs))
