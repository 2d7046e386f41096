"""Powers, roots and remainders."""

import math

from opgauge.compiler.codegen.mathlib import coefficients, pairs
from opgauge.compiler.codegen.mathlib.exponential import exp, exp_of_pair
from opgauge.compiler.codegen.mathlib.floats import (
    FORMATS,
    bits,
    clamp,
    copysign,
    fma,
    polynomial,
    power_of_two,
    round_product,
)
from opgauge.compiler.codegen.mathlib.logarithm import log, split_exponent
from opgauge.compiler.codegen.mathlib.pairs import Pair
from opgauge.compiler.ir.types import F32, F64
from opgauge.compiler.loops.expr import Expr, cast, const, prim, rarely, select


def pow(x: Expr, y: Expr) -> Expr:
    size = abs(x)
    # The exponential magnifies the logarithm's error by up to 700, so that needs extra digits.
    if x.dtype == F32:
        result = _single_power(size, y)
    else:
        exponent = pairs.multiply(_precise_log(size), y, 0.0)
        low = select(abs(exponent.high) < 1000, exponent.low, 0)
        result = exp_of_pair(Pair(exponent.high, low))
    result = select(x.eq(0), select(y > 0, 0, select(y < 0, math.inf, const(1, x.dtype))), result)
    whole = prim("rint", y).eq(y)
    odd = whole & prim("rint", y * 0.5).ne(y * 0.5)
    result = select((x < 0) & ~whole, math.nan, select(odd & (bits(x) < 0), -result, result))
    return rarely(~((size < math.inf) & (abs(y) < math.inf)), "pow", (x, y), result)


def _single_power(x: Expr, y: Expr) -> Expr:
    """In float64, by Taylor series that are only as long as a float32 result needs."""
    k, f = (cast(part, F64) for part in split_exponent(x))
    s, ln2 = f / (f + 2), math.log(2)
    log2 = fma(s, polynomial(s * s, [2 / ln2 / (2 * i + 1) for i in range(6)]), k)
    exponent = clamp(cast(y, F64) * log2, -200, 200)
    whole, n = round_product(exponent, 1.0)
    fraction = polynomial(exponent - whole, [ln2**i / math.factorial(i) for i in range(9)])
    return cast(fraction * power_of_two(n, F64), F32)


def _precise_log(x: Expr) -> Pair:
    """`k ln 2 + 2 atanh(s)`, with the first two terms of the series as pairs."""
    k, f = split_exponent(x)
    s = pairs.divide(pairs.exactly(f), pairs.exact_sum(f, 2.0))
    square = s.high * s.high
    series = square * polynomial(square, coefficients.ATANH_TAIL[F64])
    third = pairs.ordered_sum(const(coefficients.THIRD[F64][0], F64), series)
    cube = pairs.multiply(pairs.multiply(s, *s), *s)
    half = pairs.add(s, pairs.multiply(cube, third.high, third.low + coefficients.THIRD[F64][1]))
    whole = pairs.multiply(pairs.exactly(k), *coefficients.LN2[F64][:2])
    return pairs.ordered_sum(*pairs.add(whole, Pair(half.high * 2, half.low * 2)))


def cbrt(x: Expr) -> Expr:
    size = abs(x)
    near = exp(log(size) * (1 / 3))
    refined = fma(size / (near * near) - near, 1 / 3, near)  # one step of Newton's method
    return select((size > 0) & (size < math.inf), copysign(refined, x), x)


def hypot(x: Expr, y: Expr) -> Expr:
    size, limit = abs(x) + abs(y), 2.0 ** (FORMATS[x.dtype].bias // 3)
    usual = (size < limit) & ((size > 1 / limit) | size.eq(0))
    return rarely(~usual, "hypot", (x, y), prim("sqrt", fma(x, x, y * y)))


def fmod(x: Expr, y: Expr) -> Expr:
    """Exact, as long as the quotient is a whole number that the float can hold."""
    quotient = prim("trunc", abs(x) / abs(y))
    rest = fma(-quotient, abs(y), abs(x))
    rest = select(rest < 0, rest + abs(y), rest)  # the division rounded up
    usual = (quotient < 2.0 ** FORMATS[x.dtype].mantissa) & (abs(y) < math.inf)
    return rarely(~usual, "fmod", (x, y), copysign(rest, x))
