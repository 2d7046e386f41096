"""Decompositions, kept because a check meets the same few composites hundreds of times."""

from collections.abc import Hashable
from typing import NamedTuple

from opgauge.compiler.ir import Node, Value
from opgauge.compiler.ir.graph import ancestors
from opgauge.compiler.ir.types import is_inexact
from opgauge.compiler.ir.values import exact_key
from opgauge.compiler.ops import OPS
from opgauge.harness.oracle.probing import remembered

# A decomposition may read a constant operand, such as a shape or an exponent, but not weights.
MAX_READ = 64


class Decomposition(NamedTuple):
    inputs: list[Value]  # one for each of the node's values
    parts: list[Node]
    outputs: list[Value]
    formula: bool  # it has several steps, and some of them compute
    moves: bool  # it only moves data


def decomposition(node: Node) -> Decomposition | None:
    op = OPS[node.op]
    # The parts of a search compare a maximum with itself, which looks like a tie.
    if not op.decomposes or op.numerics == "position":
        return None
    if not node.inputs:  # its attributes may be weights, which must not be kept
        return _decompose(node)
    key = op, exact_key(node.attrs), *map(_key, node.inputs)
    return remembered(key, lambda: _decompose(node))


def keeps_values(node: Node) -> bool:
    op = OPS[node.op]
    kept = op.numerics in ("exact", "extreme", "choice", "cast", "gather")
    return kept or op.is_view or not is_inexact(node.outputs[0].dtype)


def _source(value: Value) -> Node | None:
    node = value.node
    return node if node is not None and not node.inputs and value.size <= MAX_READ else None


def _key(operand: object) -> Hashable:
    if not isinstance(operand, Value):
        return exact_key(operand)
    source = _source(operand)
    return operand.type, source and (source.op, exact_key(source.attrs))


def _stand_in(value: Value) -> Value:
    """A value that no builder records."""
    source = _source(value)
    return source.replace().outputs[source.outputs.index(value)] if source else Value(value.type)


def _decompose(node: Node) -> Decomposition | None:
    operands = [_stand_in(x) if isinstance(x, Value) else x for x in node.inputs]
    simpler = OPS[node.op].decompose(*operands, **node.attrs)
    if simpler is None:
        return None
    inputs = [x for x in operands if isinstance(x, Value)]
    outputs = [simpler] if isinstance(simpler, Value) else list(simpler)
    parts = ancestors((x.node for x in outputs), {x.node for x in inputs if x.node})
    formula = len(parts) > 1 and not all(map(keeps_values, parts))
    moves = all(OPS[x.op].numerics == "exact" and not OPS[x.op].elementwise for x in parts)
    return Decomposition(inputs, parts, outputs, formula, moves)
