"""Logarithms, and the inverse hyperbolic functions."""

import math
from collections.abc import Mapping, Sequence

from opgauge.compiler.codegen.mathlib import coefficients, pairs
from opgauge.compiler.codegen.mathlib.floats import (
    FORMATS,
    bits,
    copysign,
    fma,
    odd_near_zero,
    polynomial,
)
from opgauge.compiler.codegen.mathlib.pairs import Pair
from opgauge.compiler.ir.types import F32, F64, I32, DType
from opgauge.compiler.loops.expr import Expr, bitcast, cast, const, select

Constant = Mapping[DType, Sequence[float]]
# Beyond this, `x ± sqrt(x² ± 1)` is 2x.
_HUGE = 2.0**28


def log(x: Expr) -> Expr:
    k, f = split_exponent(x)
    return _with_edges(x, _assembled(k, f))


def log2(x: Expr) -> Expr:
    return _in_base(x, {F32: (1.0, 0.0), F64: (1.0, 0.0)}, coefficients.LOG2_E)


def log10(x: Expr) -> Expr:
    return _in_base(x, coefficients.LOG10_2, coefficients.LOG10_E)


def log1p(x: Expr) -> Expr:
    """`1 + x` is `(1 + f) * 2 ** k`. With `f` from -1/4 to 1/2, it comes from `x` exactly."""
    dtype, mantissa = x.dtype, FORMATS[x.dtype].mantissa
    exponent = (bits(x + 1) - bits(const(0.75, dtype))) >> mantissa
    # Four times the scale is a normal number, even for the largest `x`.
    scaled, four = (bitcast(bits(v) - (exponent << mantissa), dtype) for v in (x, const(4, dtype)))
    f, k = scaled + fma(four, 0.25, -1), cast(cast(exponent, I32), dtype)
    result = _assembled(k, f, wide=True)
    return _with_edges(x + 1, copysign(result, x))


def log1p_of_fraction(x: Expr) -> Expr:
    """From 0 to 1, `k` is 0 or 1 and there are no edges."""
    is_high = x + 1 >= 1.5
    k = select(is_high, const(1, x.dtype), 0)
    return _assembled(k, select(is_high, fma(x, 0.5, -0.5), x), wide=True)


def asinh(x: Expr) -> Expr:
    return odd_near_zero(x, -1 / 6, copysign(_log_of_sum_with_root(abs(x), 1), x))


def acosh(x: Expr) -> Expr:
    return select(x < 1, math.nan, _log_of_sum_with_root(x, -1))


def atanh(x: Expr) -> Expr:
    size = abs(x)
    ratio = pairs.divide(pairs.exact_sum(size, 1.0), pairs.exact_sum(-size, 1.0))
    result = select(size.eq(1), math.inf, _log_of_pair(pairs.ordered_sum(*ratio)) * 0.5)
    return odd_near_zero(x, 1 / 3, copysign(result, x))


def split_exponent(x: Expr) -> tuple[Expr, Expr]:
    """`k` and `f`, such that `x` is `(1 + f) * 2 ** k` and `1 + f` is within √2 of 1."""
    dtype, (_, mantissa, bias) = x.dtype, FORMATS[x.dtype]
    subnormal = x < 2.0 ** (1 - bias)
    normal = bits(select(subnormal, x * 2.0**mantissa, x))
    exponent = (normal - bits(const(math.sqrt(0.5), dtype))) >> mantissa
    k = cast(cast(exponent, I32), dtype)
    return select(subnormal, k - mantissa, k), bitcast(normal - (exponent << mantissa), dtype) - 1


def _assembled(k: Expr, f: Expr, wide: bool = False) -> Expr:
    """`k ln 2 + log(1 + f)`."""
    high, low, _ = coefficients.LN2[f.dtype]
    if f.dtype == F32:  # in which ln 2 happens to be all but exact
        return fma(k, high, fma(f * f, _single_series(f, wide), f))
    return fma(k, high, f + fma(k, low, _tail(f, wide)))


def _single_series(f: Expr, wide: bool) -> Expr:
    """The even and the odd powers are two chains, which halves the wait for a result."""
    terms = (coefficients.LOG1P_WIDE if wide else coefficients.LOG1P)[F32]
    return fma(f, fma(f, polynomial(f * f, terms[1::2]), polynomial(f * f, terms[::2])), -0.5)


def _tail(f: Expr, wide: bool = False) -> Expr:
    """`log(1 + f) - f`. A `wide` range of `f` is that of `log1p`."""
    if f.dtype == F32:
        return f * f * _single_series(f, wide)
    # The logarithm is 2 atanh(s), whose series needs a third of the terms.
    s, half_square = f / (f + 2), f * f * 0.5
    terms = (coefficients.ATANH_WIDE if wide else coefficients.ATANH)[F64]
    series = polynomial(s * s, [2 * c for c in terms])
    return fma(s, fma(s * s, series, half_square), -half_square)


def _with_edges(x: Expr, result: Expr) -> Expr:
    sign = bits(x) >> 8 * x.dtype.itemsize - 1  # all ones, a NaN, if `x` is negative
    result = bitcast(bits(select(x < math.inf, result, x)) | sign, x.dtype)
    return select(x.eq(0), -math.inf, result)


def _in_base(x: Expr, of_two: Constant, of_e: Constant) -> Expr:
    k, f = split_exponent(x)
    fraction = pairs.multiply(Pair(f, _tail(f)), *of_e[x.dtype][:2])
    return _with_edges(x, _plus_multiple(fraction, k, of_two))


def _plus_multiple(fraction: Pair, k: Expr, constant: Constant) -> Expr:
    high, low = constant[k.dtype][:2]
    whole = pairs.exact_product(k, high)
    total = pairs.ordered_sum(whole.high, fraction.high)
    return total.high + (fraction.low + (total.low + fma(k, low, whole.low)))


def _log_of_pair(x: Pair, doublings: Expr | None = None) -> Expr:
    k, f = split_exponent(x.high)
    fraction = Pair(f, _tail(f) + x.low / x.high)
    k = k if doublings is None else k + doublings
    return _with_edges(x.high, _plus_multiple(fraction, k, coefficients.LN2))


def _log_of_sum_with_root(x: Expr, offset: float) -> Expr:
    """`log(x + sqrt(x² + offset))`."""
    huge = x > _HUGE
    total = pairs.add(pairs.square_root(pairs.square_plus(x, offset)), pairs.exactly(x))
    total = pairs.choose(huge, pairs.exactly(x), pairs.ordered_sum(*total))
    return _log_of_pair(total, cast(huge, x.dtype))
