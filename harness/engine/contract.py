"""What a pass owes besides right values. The pass driver itself verifies each result."""

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from opgauge.compiler.ir import Array, Graph, Node, Value
from opgauge.compiler.ir.graph import FUSION_GROUPS, ancestors
from opgauge.compiler.ir.values import exact_key
from opgauge.compiler.ops import OPS
from opgauge.compiler.ops.reference import evaluate_node
from opgauge.compiler.passes import apply_passes


def kernel_plan(graph: Graph) -> object:
    """Which ops are library calls, and which share a kernel."""
    position = {node: i for i, node in enumerate(graph.nodes)}
    groups = {frozenset(map(position.get, group)) for group in graph.groups}
    return [node.library for node in graph.nodes], groups


def differ(before: Graph, after: Graph) -> bool:
    if before is after:
        return False
    if before.structure != after.structure or kernel_plan(before) != kernel_plan(after):
        return True
    old, new = ({k: v for k, v in g.attrs.items() if k != FUSION_GROUPS} for g in (before, after))
    return old.keys() != new.keys() or any(_key(old[k]) != _key(new[k]) for k in old)


def _key(item: object) -> object:
    """A pass may store anything. An object with no text of its own counts by its type."""
    return type(item) if repr(item) == object.__repr__(item) else exact_key(item)


def agree_when_dense(before: Graph, after: Graph, feeds: Sequence[Array]) -> bool:
    """NumPy orders a sum by its operand's strides, which a graph does not say and no pass owes."""

    @np.errstate(all="ignore")
    def outputs(graph: Graph) -> list[bytes]:
        known: dict[Value, Array] = dict(zip(graph.inputs, feeds))
        for node in graph.nodes:
            operands = [known[x].copy() if isinstance(x, Value) else x for x in node.inputs]
            known.update(zip(node.outputs, evaluate_node(node, operands)))
        return [known[x].tobytes() for x in graph.outputs]

    return outputs(before) == outputs(after)


def renamed_inputs(before: Graph, after: Graph) -> str | None:
    """Feeds go by name as well as by position, so both must stay."""
    old, new = ([value.name for value in graph.inputs] for graph in (before, after))
    return None if old == new else f"the inputs were {old}, and are now {new}"


def count_costly(graph: Graph) -> int:
    return sum(OPS[node.op].costly for node in graph.nodes)


def repeated_work(before: Graph, after: Graph) -> str | None:
    """A costly op, such as a matmul, that stays while a new one does its work again."""
    if not 0 < count_costly(before) < count_costly(after):
        return None
    # Spelling out a composite that holds several matmuls repeats none of them.
    spelled = [apply_passes(graph, ["Decomposer"], check=False) for graph in (before, after)]
    if count_costly(spelled[0]) >= count_costly(spelled[1]):
        return None
    numbers: dict[Hashable, int] = {}
    old, new = _meanings(before, numbers), _meanings(after, numbers)
    shared = {*old.values()} & {*new.values()}
    costly = [node for node in after.nodes if OPS[node.op].costly]
    old_counts, new_counts = Counter(old.values()), Counter(new.values())
    # Of two ops that were equal already, one may go while the other stays.
    for kept in (x for x in costly if 0 < old_counts[new[x]] <= new_counts[new[x]]):
        if _reads_of(new[kept], after, new, shared) < _reads_of(new[kept], before, old, shared):
            for added in (node for node in costly if new[node] not in shared):
                if kept not in ancestors([added]) and _may_redo(added, kept):
                    names = [after.names[node.output] for node in (kept, added)]
                    return (
                        f"the {kept.op} %{names[0]} is still needed, and %{names[1]} computes it "
                        "again. If that is meant, say so with pass_diff"
                    )
    return None


def _meanings(graph: Graph, numbers: dict[Hashable, int]) -> dict[Node, int]:
    """Numbers the ops so that those which compute the same expression are equal."""
    known: dict[Value, Hashable] = {value: i for i, value in enumerate(graph.inputs)}
    found = {}
    for node in graph.nodes:
        operands = tuple(known[x] if isinstance(x, Value) else exact_key(x) for x in node.inputs)
        found[node] = numbers.setdefault((node.op, operands, exact_key(node.attrs)), len(numbers))
        known.update({value: (found[node], i) for i, value in enumerate(node.outputs)})
    return found


def _reads_of(meaning: int, graph: Graph, meanings: dict[Node, int], shared: set[int]) -> int:
    """How often an op's result is used by what the passes changed, or as an output.

    An op is done again only if something that used its result no longer does.
    """
    below: set[Node | None] = set()
    for node in graph.nodes:
        if meanings[node] == meaning or any(x.node in below for x in node.values):
            below.add(node)
    kept = {node for node in graph.nodes if node in below and meanings[node] in shared}
    read = [x for node in graph.nodes if node not in kept for x in node.values]
    return sum(x.node in kept for x in (*read, *graph.outputs))


def _may_redo(added: Node, kept: Node) -> bool:
    old, new = (
        {value for above in ancestors([node]) for value in above.values if value.node is None}
        for node in (kept, added)
    )
    return old <= new if old else added.op == kept.op
