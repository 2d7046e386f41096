"""Passes that bring ops closer to what a target runs."""

import math

from opgauge.compiler import ops
from opgauge.compiler.ir import Graph, Node, Value
from opgauge.compiler.ir.types import F32, F64, is_half
from opgauge.compiler.ops import OPS, is_library_call
from opgauge.compiler.ops.layout import as_shaped, stretched
from opgauge.compiler.ops.reduction import Fold
from opgauge.compiler.passes.editing import producer, rebuilt
from opgauge.compiler.passes.registry import register_pass
from opgauge.compiler.patterns import Decline, Outcome, Replacement, Uses, rewrite, rule_for

# ReduceSplit leaves alone a reduction of at most this many elements for each result.
MAX_UNSPLIT = 1024


@register_pass("Decomposer")
def decomposer(graph: Graph) -> Graph:
    """Replace composite ops, such as `softmax`, with the primitives that they are made of."""
    composite = any(OPS[name].decomposes for name in {node.op for node in graph.nodes})
    return rewrite(graph, _decompose) if composite else graph


def _decompose(node: Node, uses: Uses) -> Replacement | None:
    op = OPS[node.op]
    if not op.decomposes or is_library_call(node):
        return None
    if (result := op.decompose(*node.inputs, **node.attrs)) is None:
        return None
    return Replacement(f"decompose_{node.op}", [result] if isinstance(result, Value) else result)


def with_signs_shown(graph: Graph) -> Graph:
    """`exp(x - max(x))` as `exp(-abs(x - max(x)))`. It has the same bits, and a code generator
    sees that it cannot overflow, which saves a CPU more than the two ops cost."""
    return rewrite(graph, _show_sign) if {"exp", "max"} <= graph.op_counts().keys() else graph


def _show_sign(node: Node, uses: Uses) -> Replacement | None:
    shift = node.op == "exp" and producer(node.inputs[0], "subtract")
    top = shift and producer(shift.inputs[1], "max")
    if not (shift and top and top.attrs["keepdims"] and top.inputs[0] is shift.inputs[0]):
        return None
    is_float = shift.output.dtype in (F32, F64)
    return Replacement("show_sign", [ops.exp(-abs(shift.output))]) if is_float else None


@rule_for(where=lambda op: op.library is not None)
def mark_library_call(node: Node) -> Outcome:
    """An op with a library routine is marked `library`."""
    if is_library_call(node):
        return Decline("the op is a library call already")
    if not OPS[node.op].has_library_routine(node):
        return Decline("the library has no routine for these operands")
    return node.replace(library=True).outputs


register_pass(
    "TransToCustomCallPass",
    [mark_library_call],
    description="Mark the ops that a library runs better than a kernel: float matmuls go to BLAS.",
    changes_structure=False,
)


@rule_for(where=lambda op: op.elementwise)
def spell_out_broadcast(node: Node) -> Outcome:
    """An operand of another shape than the result gets a `broadcast_to`."""
    shape = node.output.shape
    if all(x.shape == shape for x in node.values):
        return Decline("the operands have the shape of the result")
    operands = [stretched(x, shape) if isinstance(x, Value) else x for x in node.inputs]
    return rebuilt(node, operands).output


register_pass(
    "AutoBroadcast",
    [spell_out_broadcast],
    description="Make the broadcasts of elementwise ops explicit.",
)


@rule_for(where=lambda op: op.elementwise)
def expand_scalar_operand(node: Node) -> Outcome:
    """A rank-0 operand that meets an array is reshaped to `[1]`."""
    if not node.output.ndim or all(x.ndim for x in node.values):
        return Decline("no rank-0 value meets an array")
    operands = [as_shaped(x, x.shape or (1,)) if isinstance(x, Value) else x for x in node.inputs]
    return rebuilt(node, operands).output


register_pass(
    "ExpandZeroDim",
    [expand_scalar_operand],
    description="Give rank-0 values shape [1] where they meet arrays. Every target runs rank 0 "
    "as it is, so inputs, outputs and ops between scalars keep it.",
)


@rule_for(where=lambda op: isinstance(op, Fold))
def split_reduction(node: Node) -> Outcome:
    """A long reduction over adjacent axes becomes a reshape and two of about equal length."""
    x, axes = node.values[0], node.attrs["axis"]
    length = math.prod(x.shape[axis] for axis in axes)
    if length <= MAX_UNSPLIT:
        return Decline("the reduction is short")
    if axes[-1] - axes[0] >= len(axes):
        return Decline("the reduced axes are not adjacent")
    if is_half(x.dtype):
        return Decline("the partial results would be rounded to 16 bits; run Decomposer first")
    parts = next(n for n in range(min(math.isqrt(length), MAX_UNSPLIT), 0, -1) if length % n == 0)
    if parts == 1:
        return Decline("the length has no small factor")
    first, reduce = axes[0], OPS[node.op]
    blocks = ops.reshape(x, (*x.shape[:first], parts, length // parts, *x.shape[axes[-1] + 1 :]))
    return as_shaped(reduce(reduce(blocks, first + 1), first), node.output.shape)


register_pass(
    "ReduceSplit",
    [split_reduction],
    description=f"Reduce in stages where there are over {MAX_UNSPLIT:,} elements to a result.",
    freedoms=["reassociate"],
)
