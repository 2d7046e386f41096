"""Reverse-mode differentiation, as a transform from one graph to another."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from opgauge.compiler.ir import Graph, Node, Value
from opgauge.compiler.ir.collector import collector_paused
from opgauge.compiler.ir.graph import ancestors, require_graph
from opgauge.compiler.ir.types import is_float, is_inexact
from opgauge.compiler.ir.values import has_complex
from opgauge.compiler.ops.creation import full
from opgauge.compiler.ops.definition import OPS
from opgauge.compiler.ops.elementwise import broadcast_shapes
from opgauge.compiler.ops.layout import stretched
from opgauge.compiler.ops.reduction import as_type, sum_to
from opgauge.errors import OpgaugeError, UnsupportedError, unknown

Choice = Value | str | int | Iterable[Value | str | int] | None


@collector_paused()
def grad(
    graph: Graph,
    wrt: Choice = None,
    *,
    of: Choice = None,
    cotangents: bool = False,
    keep_outputs: bool = False,
) -> Graph:
    """A graph with the same inputs, whose outputs are the gradients for the inputs in `wrt`.

    `wrt` gives float inputs by value, name or position; by default, all the float inputs in
    order. Each gradient has its input's dtype and shape, and is zero if no output depends on it.

    `of` gives float outputs in the same way. What is differentiated is the sum of all their
    elements: for one scalar output, that output. With `cotangents`, the graph takes one more input
    for each of them, in order and of its type, to weight its elements (a vector-Jacobian product).
    With `keep_outputs`, the original outputs come first, and then the gradients.
    """
    require_graph(graph, "grad")
    chosen, outputs = _chosen(graph, "input", wrt), _chosen(graph, "output", of)
    seeds = _cotangent_inputs(graph, outputs) if cotangents else [_like(y, 1) for y in outputs]
    sweep = _Sweep(chosen)
    sweep.enter(graph.nodes)
    for output, seed in zip(outputs, seeds):
        sweep.add(output, seed)
    sweep.run()
    inputs = [*graph.inputs, *(seeds if cotangents else ())]
    results = [*(graph.outputs if keep_outputs else ()), *map(sweep.cotangent, chosen)]
    return Graph.of(inputs, results, f"{graph.name}_grad")


class _Sweep:
    """Visits nodes from last to first, so each value's cotangent is whole before it is read."""

    def __init__(self, wrt: Iterable[Value]) -> None:
        self.active = set(wrt)  # the float values that depend on `wrt`
        self.known: set[Node] = set()
        self.pending: list[Node] = []
        self.sums: dict[Value, Value] = {}

    def enter(self, nodes: Sequence[Node]) -> None:
        self.known.update(nodes)
        for node in nodes:
            if not self.active.isdisjoint(node.values):
                self.active.update(value for value in node.outputs if is_inexact(value.dtype))
                self.pending.append(node)

    def add(self, value: Any, part: Value | None) -> None:
        if part is not None and isinstance(value, Value) and value in self.active:
            part = _fitted(part, value)
            self.sums[value] = self.sums[value] + part if value in self.sums else part

    def cotangent(self, value: Value) -> Value:
        return self.sums[value] if value in self.sums else _like(value, 0)

    def run(self) -> None:
        while self.pending:
            node = self.pending.pop()
            if any(value in self.sums for value in node.outputs):
                self.visit(node)

    def visit(self, node: Node) -> None:
        if has_complex(node.values):
            raise UnsupportedError(f"grad: no gradient flows through the complex {node.op}")
        op, given = OPS[node.op], tuple(map(self.cotangent, node.outputs))
        pair = (given, node.outputs) if len(given) > 1 else (given[0], node.output)
        parts = op.gradient(*pair, *node.inputs, **node.attrs)
        if parts is not None:
            for operand, part in zip(node.inputs, parts, strict=True):
                self.add(operand, part)
            return
        simpler = op.decompose(*node.inputs, **node.attrs)
        if simpler is None:
            raise UnsupportedError(f"grad: op {node.op} has no gradient")
        results = [simpler] if isinstance(simpler, Value) else simpler
        self.enter(ancestors((value.node for value in results), self.known))
        for old, new in zip(node.outputs, results):
            self.add(new, self.sums.get(old))


def _like(value: Value, fill: int) -> Value:
    return full(value.shape, fill, value.dtype)


def _fitted(part: Value, value: Value) -> Value:
    """A rule's result in the type of its operand, which the op may have broadcast or promoted."""
    whole = stretched(part, broadcast_shapes(part.shape, value.shape))
    return as_type(sum_to(whole, value.shape), value.dtype)


def _cotangent_inputs(graph: Graph, outputs: Sequence[Value]) -> list[Value]:
    taken, seeds = set(graph.names.values()), []
    for position, output in enumerate(outputs):
        name = f"cotangent_{position}"
        while name in taken:
            name += "_"
        seeds.append(Value(output.type, name))
    return seeds


def _chosen(graph: Graph, side: str, choice: Choice) -> list[Value]:
    values = graph.inputs if side == "input" else graph.outputs
    if choice is None:
        chosen = [value for value in values if is_float(value.dtype)]
    else:
        several = np.iterable(choice) and not isinstance(choice, Value | str)
        items: Any = choice if several else [choice]
        known: dict[Value | str, Value] = {x: x for x in values}
        known.update({graph.names[x]: x for x in values})
        chosen = [_find(graph, side, values, known, item) for item in items]
    if not chosen:
        raise OpgaugeError(f"grad: graph {graph.name!r} needs a float {side}, and none is chosen")
    for value in chosen:
        if not is_float(value.dtype):
            name = graph.names[value]
            raise OpgaugeError(f"grad: {side} {name!r} is {value.dtype}, not a float")
    return chosen


def _find(
    graph: Graph,
    side: str,
    values: Sequence[Value],
    known: Mapping[Value | str, Value],
    item: object,
) -> Value:
    if isinstance(item, Value | str) and item in known:
        return known[item]
    if isinstance(item, str):
        raise unknown(side, item, [key for key in known if isinstance(key, str)])
    if (type(item) is int or isinstance(item, np.integer)) and -len(values) <= item < len(values):
        return values[int(item)]
    raise OpgaugeError(f"grad: {item!r} is not an {side} of graph {graph.name!r}")
