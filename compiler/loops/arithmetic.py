"""NumPy's scalar semantics, composed once from machine primitives for every target."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from opgauge.compiler.ir.types import (
    BOOL,
    DTYPES,
    F16,
    F32,
    F64,
    I32,
    I64,
    U16,
    U32,
    U64,
    DType,
    Scalar,
    is_bfloat16,
    is_float,
    is_half,
)
from opgauge.compiler.loops.expr import Expr, bitcast, call, cast, const, prim, select


def add(a: Expr, b: Expr) -> Expr:
    return a | b if a.dtype == BOOL else a + b


def multiply(a: Expr, b: Expr) -> Expr:
    return a & b if a.dtype == BOOL else a * b


def isnan(x: Expr) -> Expr:
    return x.ne(x)


def maximum(a: Expr, b: Expr) -> Expr:
    return _keep_nan(a, select(a > b, a, b))


def minimum(a: Expr, b: Expr) -> Expr:
    return _keep_nan(a, select(a < b, a, b))


def _keep_nan(a: Expr, result: Expr) -> Expr:
    # A comparison with NaN is false, so a NaN second operand has already been chosen.
    return select(isnan(a), a, result) if is_float(a.dtype) else result


def divmod_(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """Floor quotient, and the remainder with the divisor's sign. Neither can trap."""
    return _float_divmod(a, b) if is_float(a.dtype) else _integer_divmod(a, b)


def fmod(a: Expr, b: Expr) -> Expr:
    """The remainder with the sign of `a`."""
    return call("fmod", a, b) if is_float(a.dtype) else prim("rem", a, _safe_divisor(b))


def _safe_divisor(b: Expr) -> Expr:
    """`b`, with 1 in place of the integers that the machine may trap on: 0 and -1."""
    return select(b.eq(0) | b.eq(-1) if b.dtype.kind == "i" else b.eq(0), 1, b)


def _integer_divmod(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    divisor = _safe_divisor(b)
    quotient = prim("div", a, divisor)
    remainder = a - quotient * divisor
    if a.dtype.kind == "i":
        overshot = remainder.ne(0) & ((remainder ^ b) < 0)
        quotient = select(b.eq(-1), -a, select(overshot, quotient - 1, quotient))
        remainder = select(overshot, remainder + b, remainder)
    return select(b.eq(0), 0, quotient), remainder


def _float_divmod(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    # floor(a / b) would be wrong where the division rounds up to a whole number.
    rest = call("fmod", a, b)
    overshot = rest.ne(0) & ((b < 0) ^ (rest < 0))
    remainder = select(rest.eq(0), prim("copysign", 0, b), select(overshot, rest + b, rest))
    near = (a - rest) / b
    near = select(overshot, near - 1, near)
    floor = prim("floor", near)
    quotient = select(near - floor > 0.5, floor + 1, floor)
    quotient = select(near.eq(0), prim("copysign", 0, a / b), quotient)
    return select(b.eq(0), a / b, quotient), remainder


def convert(x: Expr, dtype: DType) -> Expr:
    """`x.astype(dtype)`."""
    if x.dtype == dtype:
        return x
    if is_half(x.dtype):
        return convert(_widen(x), dtype)
    if is_half(dtype):
        # Rounding twice could land on a tie that the exact value is not on.
        is_wide = x.dtype == F64 or (x.dtype.kind in "iu" and x.dtype.itemsize > 2 and dtype != F16)
        return _narrow(_round_to_odd(_as_double(x)) if is_wide else convert(x, F32), dtype)
    if dtype == BOOL:
        return x.ne(0)
    if is_float(x.dtype) and not is_float(dtype):
        return _truncate(x, dtype)
    return cast(x, dtype)


def _truncate(x: Expr, dtype: DType) -> Expr:
    """A float as an integer. As in NumPy on x86, it goes through int32 or int64, and so wraps.

    What does not fit even that, NaN included, becomes its smallest value.
    """
    if dtype == U64:
        is_high = x >= 2.0**63
        low = cast(_truncate(select(is_high, x - 2.0**63, x), I64), U64)
        return select(is_high, low ^ 2**63, low)
    signed = I32 if np.can_cast(dtype, I32) else I64
    limit = -float(np.iinfo(signed).min)
    return cast(cast(select(abs(x) < limit, x, -limit), signed), dtype)


def _widen(x: Expr) -> Expr:
    if x.op == "const":
        return const(x.number, F32)
    bits = bitcast(x, U16)
    if is_bfloat16(x.dtype):
        return bitcast(cast(bits, U32) << 16, F32)
    return call("from_half", bits, dtype=F32)


def _narrow(x: Expr, dtype: DType) -> Expr:
    if dtype == F16:
        return bitcast(call("to_half", x, dtype=U16), F16)
    bits = bitcast(x, U32)
    nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return bitcast(
        cast(select(isnan(x), (bits >> 16) | 0x40, nearest_even), U16), DTYPES["bfloat16"]
    )


def _as_double(x: Expr) -> Expr:
    """An integer with too many bits is truncated, with the last bit set if anything was lost."""
    if x.dtype.kind in "iu" and x.dtype.itemsize == 8:
        low = x & 0x7FF
        sticky = (x - low) | ((low + 0x7FF) & 0x800)
        x = select(abs(cast(x, F64)) < 2.0**53, x, sticky)
    return cast(x, F64)


def _round_to_odd(x: Expr) -> Expr:
    """float64 to float32, truncated, with the last bit set if anything was lost."""
    near = cast(x, F32)
    back, bits = cast(near, F64), bitcast(near, U32)
    truncated = select(abs(back) > abs(x), bits - 1, bits)
    return bitcast(select(back.ne(x), truncated | 1, bits), F32)


def _extreme(dtype: DType, highest: bool) -> Scalar:
    if is_float(dtype):
        return np.inf if highest else -np.inf
    if dtype == BOOL:
        return highest
    return np.iinfo(dtype).max if highest else np.iinfo(dtype).min


class Combiner(NamedTuple):
    """An associative and commutative operation (up to rounding) that a reduction folds with."""

    name: str
    apply: Callable[[Expr, Expr], Expr]
    neutral: Callable[[DType], Scalar]

    def identity(self, dtype: DType) -> Expr:
        return const(self.neutral(dtype), dtype)


SUM = Combiner("sum", add, lambda dtype: 0)
# A sum of products. A target may round each step once, with a fused multiply-add, as BLAS does.
DOT = Combiner("dot", add, lambda dtype: 0)
PRODUCT = Combiner("prod", multiply, lambda dtype: 1)
MAX = Combiner("max", maximum, lambda dtype: _extreme(dtype, highest=False))
MIN = Combiner("min", minimum, lambda dtype: _extreme(dtype, highest=True))
