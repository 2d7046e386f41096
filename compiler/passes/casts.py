"""Passes that add and merge casts."""

import numpy as np

from opgauge.compiler import ops
from opgauge.compiler.ir import DType, Node, Operand, Value
from opgauge.compiler.ir.types import (
    BOOL,
    F32,
    float_info,
    is_complex,
    is_half,
    is_inexact,
    is_integer,
)
from opgauge.compiler.ops.elementwise import literal_as
from opgauge.compiler.passes.editing import rebuilt
from opgauge.compiler.passes.registry import register_pass
from opgauge.compiler.patterns import Decline, Outcome, pattern, rule_for

# Ops that compute in float32 anyway, so that spelling the casts out changes no result.
WIDENED_OPS = frozenset(
    {"exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "rsqrt", "cbrt", "erf"}
    | {"sin", "cos", "tan", "arcsin", "arccos", "arctan", "power", "remainder"}
    | {"sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh", "sigmoid", "gelu"}
    | {"sum", "prod", "mean", "softmax", "log_softmax", "matmul"}
)


@rule_for(where=lambda op: op.name in WIDENED_OPS)
def widen_to_float32(node: Node) -> Outcome:
    """An op on 16-bit floats becomes the same op in float32, between casts."""
    dtype = node.output.dtype
    if not is_half(dtype):
        return Decline("the result is not a 16-bit float")

    def widen(x: Operand) -> Operand:
        return ops.cast(x, F32) if isinstance(x, Value) else np.float32(literal_as(x, dtype))

    return ops.cast(rebuilt(node, [widen(x) for x in node.inputs]).output, dtype)


register_pass(
    "AutoCast",
    [widen_to_float32],
    description="Run transcendentals, sums and matmuls of 16-bit floats in float32, between casts.",
)


def holds_every_value(wide: DType, narrow: DType) -> bool:
    """Unlike `np.can_cast`, this knows that float64 does not hold every int64."""
    if BOOL in (wide, narrow):
        return narrow == BOOL
    if is_integer(wide):
        return np.can_cast(narrow, wide)
    if is_complex(narrow) and not is_complex(wide):
        return False
    room = float_info(wide)
    if is_inexact(narrow):
        need = float_info(narrow)
        return bool(need.nmant <= room.nmant and need.maxexp <= room.maxexp)
    return bool(np.iinfo(narrow).max <= 2 ** (room.nmant + 1))


@pattern
def cast_twice(x: Value, inner: DType, outer: DType) -> Value:
    return ops.cast(ops.cast(x, inner), outer)


@cast_twice.rewrite
def merge_lossless_cast(x: Value, inner: DType, outer: DType) -> Value | Decline:
    """Two casts are one, if the first keeps every value."""
    if not holds_every_value(inner, x.dtype):
        return Decline(f"{inner} does not hold every {x.dtype}")
    return ops.cast(x, outer)


@cast_twice.rewrite
def merge_wrapping_casts(x: Value, inner: DType, outer: DType) -> Value | Decline:
    """Two casts of integers are one, if the second keeps no more bits than the first."""
    if not all(map(is_integer, (x.dtype, inner, outer))) or inner.itemsize < outer.itemsize:
        return Decline("the first cast drops something that the second would keep")
    return ops.cast(x, outer)


@pattern
def cast_once(x: Value, dtype: DType) -> Value:
    return ops.cast(x, dtype)


@cast_once.rewrite
def drop_identity_cast(x: Value, dtype: DType) -> Value | Decline:
    """A cast to the operand's own dtype."""
    return x if x.dtype == dtype else Decline("the cast changes the dtype")


CAST_RULES = (drop_identity_cast, merge_lossless_cast, merge_wrapping_casts)

register_pass(
    "CastCollapsing",
    CAST_RULES,
    description="Merge consecutive casts, unless the first rounds, truncates or wraps.",
)
