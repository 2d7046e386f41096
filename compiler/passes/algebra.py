"""Algebra that holds bit for bit: for NaN, infinities, signed zeros and wrapping integers too."""

import math

from opgauge.compiler import ops
from opgauge.compiler.ir import Node, Operand, Value
from opgauge.compiler.ir.types import is_complex, is_float, is_inexact
from opgauge.compiler.passes.cleanup import drop_neutral_operand
from opgauge.compiler.passes.editing import (
    filled_like,
    is_normal,
    producer,
    times,
    uniform,
    with_number,
)
from opgauge.compiler.passes.layout import LAYOUT_RULES
from opgauge.compiler.passes.registry import register_pass
from opgauge.compiler.patterns import Decline, Outcome, pattern, rule_for

NO_NUMBER = Decline("no operand is a number that leaves the type alone")


@rule_for("negative", "invert", "logical_not")
def cancel_involution(node: Node) -> Outcome:
    """`--x`, `~~x`, and `not not x` of booleans."""
    if not (inner := producer(node.inputs[0], node.op)):
        return Decline("the operand is not the same op")
    return _if_it_fits(inner.inputs[0], node)


@rule_for("absolute", "sign", "floor", "ceil", "trunc", "rint", "relu")
def drop_repeat(node: Node) -> Outcome:
    """`abs(abs(x))`, `floor(floor(x))`, `relu(relu(x))`, ..."""
    if not producer(node.inputs[0], node.op):
        return Decline("the operand is not the same op")
    if is_complex(node.output.dtype) and node.op == "sign":
        return Decline("a complex sign is rounded")
    return node.values


@rule_for("maximum", "minimum", "fmax", "fmin", "bitwise_and", "bitwise_or")
def drop_op_with_itself(node: Node) -> Outcome:
    """`maximum(x, x)`, `x & x`, ..."""
    x, y = node.inputs
    return _if_it_fits(x, node) if x is y else Decline("the operands differ")


@pattern
def size_of_negation(x: Value) -> Value:
    return abs(-x)


@size_of_negation.rewrite
def drop_sign_under_abs(x: Value) -> Value | Decline:
    """`abs(-x)` is `abs(x)`."""
    return Decline("an unsigned negation wraps") if x.dtype.kind == "u" else abs(x)


@pattern
def plus_negation(x: Value, y: Value) -> Value:
    return x + -y


@plus_negation.rewrite
def subtract_instead(x: Value, y: Value) -> Value | Decline:
    """`x + -y` is `x - y`."""
    return x - y if x.dtype == y.dtype else Decline("the negation wraps in another dtype")


@pattern
def minus_negation(x: Value, y: Value) -> Value:
    return x - -y


@minus_negation.rewrite
def add_instead(x: Value, y: Value) -> Value | Decline:
    """`x - -y` is `x + y`."""
    return x + y if x.dtype == y.dtype else Decline("the negation wraps in another dtype")


@rule_for("power")
def expand_simple_power(node: Node) -> Outcome:
    """`x ** 2`, `x ** 0.5` and `x ** -1` are `square`, `sqrt` and `reciprocal`, as in NumPy."""
    if not (found := with_number(node)):
        return NO_NUMBER
    x, exponent = found
    if exponent == 2:
        return ops.square(x)
    if exponent == 0.5:
        return ops.sqrt(x)
    if exponent == -1 and is_float(x.dtype):
        return ops.reciprocal(x)
    return Decline("the exponent has no op of its own")


@rule_for("divide")
def multiply_by_exact_reciprocal(node: Node) -> Outcome:
    """`x / c` is `x * (1 / c)` when `c` is a power of two."""
    if not (found := with_number(node)):
        return NO_NUMBER
    x, divisor = found
    if abs(math.frexp(divisor)[0]) != 0.5 or not is_normal(1 / float(divisor), x.dtype):
        return Decline("the reciprocal is not exact")
    return times(x, 1 / float(divisor))


@rule_for("multiply", "bitwise_and")
def absorb_into_zero(node: Node) -> Outcome:
    """`x * 0` and `x & 0` of integers."""
    if not (found := with_number(node)):
        return NO_NUMBER
    if found[1] != 0:
        return Decline("the number is not zero")
    if is_float(node.output.dtype):
        return Decline("NaN, an infinity or a sign would survive")
    return filled_like(node.output, 0)


@rule_for("subtract", "bitwise_xor")
def cancel_with_itself(node: Node) -> Outcome:
    """`x - x` and `x ^ x` of integers."""
    x, y = node.inputs
    if x is not y:
        return Decline("the operands differ")
    if is_inexact(node.output.dtype):
        return Decline("NaN or an infinity would give NaN")
    return filled_like(node.output, 0)


@rule_for("power")
def zeroth_power(node: Node) -> Outcome:
    """`x ** 0` is 1, even for NaN."""
    if uniform(node.inputs[1]) != 0:
        return Decline("the exponent is not zero")
    return filled_like(node.output, 1)


@rule_for("where")
def choose_known_side(node: Node) -> Outcome:
    """`where` with a fixed condition, or the same value on both sides."""
    condition, x, y = node.inputs
    if x is y:
        return _if_it_fits(x, node)
    if (truth := uniform(condition)) is None:
        return Decline("the condition is not fixed")
    return _if_it_fits(x if truth else y, node)


def _if_it_fits(x: Operand, node: Node) -> Outcome:
    if isinstance(x, Value) and x.type == node.output.type:
        return x
    return Decline("the op also changes the type")


# These still compute every operand, so that an index out of range in one still raises.
STRICT_RULES = (
    cancel_involution,
    drop_repeat,
    drop_op_with_itself,
    drop_sign_under_abs,
    subtract_instead,
    add_instead,
    expand_simple_power,
    multiply_by_exact_reciprocal,
)
_DISCARDING_RULES = (absorb_into_zero, cancel_with_itself, zeroth_power, choose_known_side)

register_pass(
    "AlgebraicSimplify",
    [drop_neutral_operand, *STRICT_RULES, *_DISCARDING_RULES, *LAYOUT_RULES],
    description="Apply identities that hold bit for bit, for NaN, infinities and -0.0 too.",
)
