"""Passes that remove ops which do nothing."""

import numpy as np

from opgauge.compiler.ir import Graph, Node, Value
from opgauge.compiler.ir.types import is_complex
from opgauge.compiler.ops.layout import as_shaped
from opgauge.compiler.ops.reduction import Fold, Mean
from opgauge.compiler.passes.editing import with_number
from opgauge.compiler.passes.layout import drop_identity_transpose
from opgauge.compiler.passes.registry import register_pass
from opgauge.compiler.patterns import Decline, Outcome, rule_for

# With one operand, and the same type in and out, these leave every element where it was.
_COPIES = frozenset(
    {"identity", "positive", "cast", "bitcast", "add_n"}
    | {"broadcast_to", "reshape", "squeeze", "tile", "concatenate", "split"}
)

# The right operand that changes nothing. For a float sum that is -0.0, as -0.0 + 0.0 is 0.0.
_NEUTRAL = {
    "add": -0.0,
    "subtract": 0,
    "multiply": 1,
    "divide": 1,
    "power": 1,
    "bitwise_and": -1,
    "bitwise_or": 0,
    "bitwise_xor": 0,
    "left_shift": 0,
    "right_shift": 0,
}


def _same_in_and_out(node: Node) -> bool:
    return [getattr(x, "type", None) for x in node.inputs] == [x.type for x in node.outputs]


@rule_for(where=lambda op: op.name in _COPIES)
def drop_copy(node: Node) -> Outcome:
    """An identity, or a cast, reshape, broadcast or the like to the operand's own type."""
    return node.values if _same_in_and_out(node) else Decline("the op changes the type")


@rule_for("slice")
def drop_whole_slice(node: Node) -> Outcome:
    """A slice of everything, in order."""
    if not _same_in_and_out(node):
        return Decline("the slice leaves something out")
    if any(step < 0 and n > 1 for step, n in zip(node.attrs["steps"], node.output.shape)):
        return Decline("the slice reverses an axis")
    return node.values


@rule_for("scale")
def drop_unit_scale(node: Node) -> Outcome:
    """`scale(x, 1, 0)`."""
    if node.attrs["scale"] != 1 or node.attrs["bias"] or is_complex(node.output.dtype):
        return Decline("the scale changes the values")
    return node.values if _same_in_and_out(node) else Decline("the scale changes the dtype")


@rule_for(*_NEUTRAL)
def drop_neutral_operand(node: Node) -> Outcome:
    """`x * 1`, `x / 1`, `x ** 1`, `x - 0`, `x + -0.0`, and `x + 0`, `x | 0`, ... of integers."""
    if not (found := with_number(node)):
        return Decline("no operand is a number that leaves the type alone")
    x, number = found
    if number.tobytes() != np.array(_NEUTRAL[node.op]).astype(x.dtype).tobytes():
        return Decline("the number changes the values")
    return x


@rule_for(where=lambda op: isinstance(op, Fold | Mean))
def drop_trivial_reduction(node: Node) -> Outcome:
    """A reduction over single elements is a reshape."""
    x = node.values[0]
    if any(x.shape[axis] != 1 for axis in node.attrs["axis"]):
        return Decline("the reduction does not have one element to reduce")
    if x.dtype != node.output.dtype:
        return Decline("the reduction changes the dtype")
    if is_complex(x.dtype):
        return Decline("a complex product or quotient by 1 changes an infinity")
    return as_shaped(x, node.output.shape)


IDENTITY_RULES = (
    drop_copy,
    drop_identity_transpose,
    drop_whole_slice,
    drop_unit_scale,
    drop_neutral_operand,
    drop_trivial_reduction,
)

register_pass("RemoveIdentity", IDENTITY_RULES, description="Remove ops that return their operand.")


@register_pass("DeadCodeEliminate")
def dead_code_eliminate(graph: Graph) -> Graph:
    """Remove the ops that no output needs."""
    needed: set[Value] = set(graph.outputs)
    live = []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            live.append(node)
            needed.update(node.values)
    return graph if len(live) == len(graph.nodes) else graph.replace(nodes=live[::-1])


register_pass("DCE", dead_code_eliminate.transform, description="The same as DeadCodeEliminate.")
