"""Tests, logic and bits."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opgauge.compiler.ir.types import BOOL, Array, DType, Scalar, TensorType, is_float, is_integer
from opgauge.compiler.ir.values import Value
from opgauge.compiler.loops.arithmetic import convert
from opgauge.compiler.loops.expr import FALSE, TRUE, Expr, cast, prim, select
from opgauge.compiler.ops.arithmetic import sign_bit
from opgauge.compiler.ops.attrs import FLAG, NUMBER, Attr
from opgauge.compiler.ops.comparison import equal
from opgauge.compiler.ops.definition import Op, define
from opgauge.compiler.ops.elementwise import Elementwise, Ufunc, as_value, result_type, weakly_typed
from opgauge.errors import OpgaugeError


def _test(ufunc: np.ufunc, test: Callable[[Expr], Expr], of_integer: Expr, about: str) -> Ufunc:
    return define(
        Ufunc(ufunc, lambda x: test(x) if is_float(x.dtype) else of_integer, about, family="test")
    )


def _logical(ufunc: np.ufunc, combine: Callable[..., Expr], description: str) -> Ufunc:
    def formula(*operands: Expr) -> Expr:
        return combine(*(convert(x, BOOL) for x in operands))

    binary = ufunc.nin == 2
    family = "logic" if binary else "test"
    return define(Ufunc(ufunc, formula, description, family=family, commutative=binary))


def _bitwise(ufunc: np.ufunc, formula: Callable[..., Expr], description: str) -> Ufunc:
    return define(Ufunc(ufunc, formula, description, family="logic", commutative=True))


def _unsigned(dtype: DType) -> DType:
    return np.dtype(f"u{dtype.itemsize}")


def _shift(op: str, x: Expr, count: Expr) -> Expr:
    """A count that is negative, or as large as the width, shifts every bit out."""
    width = 8 * x.dtype.itemsize
    fits = cast(count, _unsigned(count.dtype)) < width
    shifted = prim(op, x, select(fits, count, width - 1))
    return shifted if op == "shr" and x.dtype.kind == "i" else select(fits, shifted, 0)


def _bit_count(x: Expr) -> Expr:
    return prim("popcount", select(x < 0, -x, x) if x.dtype.kind == "i" else x)


isnan = _test(np.isnan, lambda x: x.ne(x), FALSE, "Whether `x` is NaN.")
isinf = _test(np.isinf, lambda x: abs(x).eq(math.inf), FALSE, "Whether `x` is infinite.")
isfinite = _test(np.isfinite, lambda x: abs(x) < math.inf, TRUE, "Whether `x` is finite.")
signbit = define(Ufunc(np.signbit, sign_bit, "Whether the sign bit is set.", family="test"))
logical_not = _logical(np.logical_not, operator.invert, "Whether `x` is zero.")
logical_and = _logical(np.logical_and, operator.and_, "Whether neither is zero.")
logical_or = _logical(np.logical_or, operator.or_, "Whether either is not zero.")
logical_xor = _logical(np.logical_xor, operator.xor, "Whether exactly one is not zero.")
bitwise_and = _bitwise(np.bitwise_and, operator.and_, "`x & y`.")
bitwise_or = _bitwise(np.bitwise_or, operator.or_, "`x | y`.")
bitwise_xor = _bitwise(np.bitwise_xor, operator.xor, "`x ^ y`.")
invert = define(Ufunc(np.invert, operator.invert, "`~x`."))
bitwise_count = define(Ufunc(np.bitwise_count, _bit_count, "The number of 1 bits in `abs(x)`."))
left_shift = define(Ufunc(np.left_shift, lambda *a: _shift("shl", *a), "`x << y`.", family="shift"))
right_shift = define(
    Ufunc(
        np.right_shift, lambda *a: _shift("shr", *a), "`x >> y`, keeping the sign.", family="shift"
    )
)


class LogicalRightShift(Elementwise):
    """`x >> y`, filling with zeros whatever the sign."""

    name = "logical_right_shift"
    operands = ("x", "y")
    family = "shift"

    def dtypes(self, x: Any, y: Any) -> Sequence[DType]:
        return right_shift.dtypes(x, y)

    def scalar(self, x: Expr, y: Expr) -> Expr:
        return _shift("shr", *(cast(z, _unsigned(x.dtype)) for z in (x, y)))

    def reference(self, x: Array | Scalar, y: Array | Scalar) -> Any:
        dtype = self.dtypes(x, y)[-1]
        x, y = (np.asarray(z, dtype).view(_unsigned(dtype)) for z in (x, y))
        return np.asarray(x >> y).view(dtype)


class Clz(Elementwise):
    """The number of 0 bits above the highest 1 bit."""

    name = "clz"

    def dtypes(self, x: Any) -> Sequence[DType]:
        if not is_integer(dtype := result_type(x)):
            raise OpgaugeError(f"needs an integer dtype, not {dtype}")
        return dtype, dtype

    def scalar(self, x: Expr) -> Expr:
        return prim("clz", x)

    def reference(self, x: Array | Scalar) -> Any:
        dtype = result_type(x)
        smeared = np.asarray(x).view(_unsigned(dtype))
        for step in (1, 2, 4, 8, 16, 32):
            smeared = smeared | (smeared >> step)
        return np.asarray(np.bitwise_count(~smeared)).astype(dtype)


class IsClose(Op):
    """Whether `abs(x - y) <= atol + rtol * abs(y)`, or both are the same infinity."""

    name = "isclose"
    takes_complex = True
    operands = ("x", "y")
    attrs = (Attr("rtol", NUMBER, 1e-5), Attr("atol", NUMBER, 1e-8), Attr("equal_nan", FLAG, False))

    def build(self, operands: list[Any], attrs: dict[str, Any], **where: Any) -> Any:
        return super().build(weakly_typed(operands, 1.0), attrs, **where)

    def infer(self, x: Value, y: Value, **attrs: Any) -> TensorType:
        return self.decompose(Value(x.type), Value(y.type), **attrs).type

    def reference(
        self, x: Array | Scalar, y: Array | Scalar, *, rtol: float, atol: float, equal_nan: bool
    ) -> Any:
        return np.isclose(x, y, float(rtol), float(atol), equal_nan)

    def decompose(self, x: Value, y: Value, *, rtol: float, atol: float, equal_nan: bool) -> Value:
        y = as_value(y, result_type(y, 1.0))
        close = (abs(x - y) <= atol + rtol * abs(y)) & isfinite(y) | equal(x, y)
        return close | isnan(x) & isnan(y) if equal_nan else close


logical_right_shift = define(LogicalRightShift())
clz = define(Clz())
isclose = define(IsClose())
