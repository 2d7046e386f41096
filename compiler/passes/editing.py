"""Small questions and edits that many rules share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opgauge.compiler import ops
from opgauge.compiler.ir import Array, DType, Node, Operand, Value
from opgauge.compiler.ir.types import as_parts, float_info, is_complex
from opgauge.compiler.ops import OPS
from opgauge.compiler.ops.elementwise import literal_as


def producer(x: Operand, *names: str) -> Node | None:
    """The node that computes `x`, if its op is one of `names`."""
    node = x.node if isinstance(x, Value) else None
    return node if node is not None and node.op in names else None


def rebuilt(node: Node, inputs: Sequence[Operand], **changes: Any) -> Node:
    """The op of `node` on other operands or attributes. A library call stays one."""
    new = OPS[node.op].apply(inputs, {**node.attrs, **changes})
    stays = node.library and OPS[node.op].has_library_routine(new)
    return new.replace(library=True) if stays else new


def filled_like(x: Value, number: Any) -> Value:
    return ops.full(x.shape, number, x.dtype)


def times(x: Value, factor: float) -> Value:
    """`x * factor` in the dtype of `x`. A Python float would promote bfloat16."""
    return ops.multiply(x, literal_as(factor, x.dtype))


def uniform(x: Operand) -> Any:
    """The number that `x` holds everywhere, or None. That of a value keeps its dtype."""
    if not isinstance(x, Value):
        return x
    if node := producer(x, "full"):
        return literal_as(node.attrs["fill_value"], x.dtype)
    return only_element(node.attrs["value"]) if (node := producer(x, "constant")) else None


def only_element(array: Array) -> Any:
    """The element that fills `array` bit for bit, or None. A literal would lose a NaN's bits."""
    flat = array.reshape(-1)
    bits = as_parts(flat).view(f"u{flat.real.itemsize}")
    # A look at the first few spares reading the whole of a table of weights.
    if not flat.size or (bits[:16] != bits[0]).any() or (bits != bits[0]).any():
        return None
    return None if np.isnan(flat[0]) else flat[0]


def with_number(node: Node) -> tuple[Value, Any] | None:
    """For `x <op> number`, or the reverse if the op commutes: `x`, and the number as it is used.

    It is None unless `x` already has the type of the result, and is real: a complex product or
    quotient mixes the parts, so that even `x * 1` changes an infinity.
    """
    if is_complex(node.output.dtype):
        return None
    op = OPS[node.op]
    for side in (1, 0) if op.commutative else (1,):
        x, number = node.inputs[1 - side], uniform(node.inputs[side])
        if number is not None and isinstance(x, Value) and x.type == node.output.type:
            return x, literal_as(number, x.dtype)
    return None


def is_normal(number: float, dtype: DType) -> bool:
    """Whether the float `dtype` holds `number` with all its digits. Zero is not normal."""
    limits = float_info(dtype)
    return float(limits.smallest_normal) <= abs(number) <= float(limits.max)
