"""Arithmetic."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from opgauge.compiler.ir.types import Array, DType, Scalar, TensorType, is_float, is_integer
from opgauge.compiler.ir.values import Operand, Value
from opgauge.compiler.loops import arithmetic
from opgauge.compiler.loops.expr import Expr, bitcast, const, prim, select
from opgauge.compiler.ops.attrs import ANY_NUMBER, FLAG, Attr
from opgauge.compiler.ops.comparison import equal, not_equal
from opgauge.compiler.ops.definition import OPS, Op, define
from opgauge.compiler.ops.elementwise import (
    Elementwise,
    Ufunc,
    as_value,
    result_type,
    weakly_typed,
    where,
)


def _binary(ufunc: np.ufunc, *definition: Any, **options: Any) -> Ufunc:
    return define(Ufunc(ufunc, *definition, family="arithmetic", **options))


def unary(ufunc: np.ufunc, *definition: Any, **options: Any) -> Ufunc:
    return define(Ufunc(ufunc, *definition, family="unary", **options))


def _absolute(x: Expr) -> Expr:
    if is_float(x.dtype):
        return abs(x)
    return select(x < 0, -x, x) if x.dtype.kind == "i" else x


def _sign(x: Expr) -> Expr:
    if x.dtype.kind == "u":
        return select(x > 0, 1, x)
    return select(x > 0, 1, select(x < 0, -1, select(x.eq(0), 0, x)))


class Sign(Ufunc):
    def reference(self, *operands: Any) -> Any:
        # For bfloat16 alone the ufunc keeps the sign of a zero. Adding 0 drops it.
        signs = np.asarray(np.sign(*operands))
        return signs + signs.dtype.type(0) if is_float(signs.dtype) else signs


class Reciprocal(Ufunc):
    def undefined(self, x: Array | Scalar) -> Any:
        """On Arm, NumPy's scalar and vector loops may differ on the integer 1 / 0."""
        x = np.asarray(x)
        if x.dtype.kind not in "iu" or x.all():
            return None
        with np.errstate(all="ignore"):
            alone, many = np.reciprocal(x.dtype.type(0)), np.reciprocal(np.zeros(64, x.dtype))
        return None if (many == alone).all() else x == 0


def _reciprocal(x: Expr) -> Expr:
    if is_float(x.dtype):
        return 1 / x
    # NumPy divides in floating point and casts back, so 1 / 0 is whatever the cast makes of inf.
    with np.errstate(all="ignore"):
        of_zero = np.reciprocal(x.dtype.type(0))
    unit = x.eq(1) | x.eq(-1) if x.dtype.kind == "i" else x.eq(1)
    return select(unit, x, select(x.eq(0), const(of_zero, x.dtype), 0))


def sign_bit(x: Expr) -> Expr:
    return bitcast(x, np.dtype(f"i{x.dtype.itemsize}")) < 0


def _ignoring_nan(choose: Any, x: Expr, y: Expr) -> Expr:
    return select(arithmetic.isnan(x), y, select(arithmetic.isnan(y), x, choose(x, y)))


def _share_if_chosen(cotangent: Value, result: Value, x: Value, other: Value) -> Value:
    """The operand that is the result takes the cotangent. A tie splits it evenly."""
    return where(not_equal(x, result), 0, where(equal(x, other), cotangent / 2, cotangent))


def _extreme(ufunc: np.ufunc, formula: Any, description: str) -> Ufunc:
    slopes = _share_if_chosen, lambda g, r, x, y: _share_if_chosen(g, r, y, x)
    return _binary(ufunc, formula, description, *slopes, commutative=True, numerics="extreme")


def _unchanged(cotangent: Value, *_: Value) -> Value:
    return cotangent


def _negated(cotangent: Value, *_: Value) -> Value:
    return -cotangent


add = _binary(
    np.add, arithmetic.add, "`x + y`.", _unchanged, _unchanged, commutative=True, numerics="sum"
)
subtract = _binary(np.subtract, Expr.__sub__, "`x - y`.", _unchanged, _negated, numerics="sum")
multiply = _binary(
    np.multiply,
    arithmetic.multiply,
    "`x * y`.",
    lambda g, r, x, y: g * y,
    lambda g, r, x, y: g * x,
    commutative=True,
    numerics="product",
)
divide = _binary(
    np.divide,
    Expr.__truediv__,
    "`x / y`, in floating point.",
    lambda g, r, x, y: g / y,
    lambda g, r, x, y: -g * r / y,
    numerics="quotient",
)
floor_divide = _binary(
    np.floor_divide,
    lambda x, y: arithmetic.divmod_(x, y)[0],
    "`x // y`, rounded down.",
    numerics="step",
)
remainder = _binary(
    np.remainder,
    lambda x, y: arithmetic.divmod_(x, y)[1],
    "`x % y`, with the sign of `y`.",
    _unchanged,
    lambda g, r, x, y: -g * (x // y),
    numerics="remainder",
)
fmod = _binary(
    np.fmod,
    arithmetic.fmod,
    "The remainder with the sign of `x`.",
    _unchanged,
    lambda g, r, x, y: -g * OPS["rint"]((x - r) / y),
    numerics="remainder",
)
copysign = _binary(
    np.copysign,
    partial(prim, "copysign"),
    "The size of `x` with the sign of `y`.",
    lambda g, r, x, y: g * sign(x) * sign(r),
    lambda g, r, x, y: OPS["full"](g.shape, 0, g.dtype),
    numerics="exact",
)
maximum = _extreme(np.maximum, arithmetic.maximum, "The larger, or NaN if either is.")
minimum = _extreme(np.minimum, arithmetic.minimum, "The smaller, or NaN if either is.")
fmax = _extreme(np.fmax, partial(_ignoring_nan, arithmetic.maximum), "The larger, ignoring NaN.")
fmin = _extreme(np.fmin, partial(_ignoring_nan, arithmetic.minimum), "The smaller, ignoring NaN.")

positive = unary(np.positive, lambda x: x, "`+x`.", _unchanged, numerics="exact")
negative = unary(np.negative, Expr.__neg__, "`-x`.", _negated, numerics="exact")
absolute = unary(np.absolute, _absolute, "`abs(x)`.", lambda g, r, x: g * sign(x), numerics="exact")
sign: Ufunc = define(
    Sign(np.sign, _sign, "-1, 0 or 1, or NaN for NaN.", family="unary", numerics="step")
)
square = unary(
    np.square, lambda x: x * x, "`x * x`.", lambda g, r, x: g * (x + x), numerics="product"
)
reciprocal: Ufunc = define(
    Reciprocal(
        np.reciprocal,
        _reciprocal,
        "`1 / x`, in x's dtype.",
        lambda g, r, x: -g * r * r,
        family="unary",
        numerics="quotient",
    )
)
sqrt = unary(
    np.sqrt,
    partial(prim, "sqrt"),
    "The square root.",
    lambda g, r, x: g / (r + r),
    numerics="rounded",
)


class Clip(Elementwise):
    """`minimum(maximum(x, min), max)`. Either bound may be None or left out."""

    name = "clip"
    operands = ("x", "min", "max")
    synonyms = (("a_min", "min"), ("a_max", "max"))

    def build(self, operands: list[Any], attrs: dict[str, Any], **where: Any) -> Any:
        x, low, high = [*operands, None, None, None][:3]
        if isinstance(x, Value) and is_integer(x.dtype):  # NumPy drops a bound that is out of reach
            limits = np.iinfo(x.dtype)
            low = None if type(low) is int and low < limits.min else low
            high = None if type(high) is int and high > limits.max else high
        if not operands or (low is not None and high is not None):
            return super().build(operands, attrs, **where)
        if low is None and high is None:
            return positive.build([x], {}, **where)
        op, bound = (minimum, high) if low is None else (maximum, low)
        return op.build([x, bound], {}, **where)

    def dtypes(self, *operands: Any) -> Sequence[DType]:
        return [result_type(*operands)] * 4

    def reference(self, x: Any, low: Any, high: Any) -> Any:
        dtype = result_type(x, low, high)
        x, low, high = (np.asarray(each).astype(dtype) for each in (x, low, high))
        return np.minimum(np.maximum(x, low), high)

    def decompose(self, x: Operand, low: Operand, high: Operand) -> Value:
        dtype = result_type(x, low, high)
        return minimum(maximum(as_value(x, dtype), low), high)


class Scale(Op):
    """`x * scale + bias`, or with `bias_after_scale=False`, `(x + bias) * scale`."""

    name = "scale"
    takes_complex = True
    attrs = (
        Attr("scale", ANY_NUMBER, 1),
        Attr("bias", ANY_NUMBER, 0),
        Attr("bias_after_scale", FLAG, True),
    )

    def infer(self, x: Value, **attrs: Any) -> TensorType:
        return self.decompose(Value(x.type), **attrs).type

    def reference(self, x: Any, *, scale: Scalar, bias: Scalar, bias_after_scale: bool) -> Any:
        if not bias:  # adding zero would turn -0.0 into 0.0
            return x * scale
        return x * scale + bias if bias_after_scale else (x + bias) * scale

    def decompose(self, x: Value, **attrs: Any) -> Value:
        result: Value = self.reference(x, **attrs)
        return result


class AddN(Op):
    """The sum of a list of arrays, added from the left."""

    name = "add_n"
    takes_complex = True
    operands = ("arrays",)
    variadic = True

    def build(self, operands: list[Any], attrs: dict[str, Any], **where: Any) -> Any:
        return super().build(weakly_typed(operands), attrs, **where)

    def infer(self, *arrays: Value) -> TensorType:
        return self.decompose(*(Value(x.type) for x in arrays)).type

    def reference(self, *arrays: Any) -> Any:
        return reduce(np.add, arrays)

    def decompose(self, *arrays: Value) -> Value:
        return reduce(add, arrays)


clip = define(Clip())
scale = define(Scale())
add_n = define(AddN())
