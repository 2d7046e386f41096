"""Circular functions and their inverses."""

import math

from opgauge.compiler.codegen.mathlib import coefficients, pairs
from opgauge.compiler.codegen.mathlib.floats import (
    FORMATS,
    bits,
    copysign,
    flipped,
    fma,
    itself_if_tiny,
    polynomial,
    round_product,
)
from opgauge.compiler.codegen.mathlib.pairs import Pair
from opgauge.compiler.ir.types import F32, F64
from opgauge.compiler.loops.expr import FALSE, Expr, cast, const, prim, rarely, select

# Beyond this, three parts of π are too few, and the C library takes over.
_REDUCIBLE = {F32: 1e5, F64: 1e9}


def sin(x: Expr) -> Expr:
    size = abs(x)
    result = _sine_float32(size, 0.0) if x.dtype == F32 else _sine(size, 0)
    return _unless_huge("sin", x, flipped(result, bits(x)))


def cos(x: Expr) -> Expr:
    size = abs(x)
    return _unless_huge("cos", x, _sine_float32(size, 0.5) if x.dtype == F32 else _sine(size, 1))


def tan(x: Expr) -> Expr:
    sine, cosine, n = _quadrant(x)
    sine, cosine, odd = pairs.ordered_sum(*sine), pairs.ordered_sum(*cosine), (n & 1).ne(0)
    ratio = pairs.divide(pairs.choose(odd, cosine.negated, sine), pairs.choose(odd, sine, cosine))
    return _unless_huge("tan", x, itself_if_tiny(x, ratio.rounded))


def atan(x: Expr) -> Expr:
    size = select(abs(x) > 2.0**60, 2.0**60, abs(x))
    return copysign(_angle(size, const(1, x.dtype), FALSE), x)


def atan2(y: Expr, x: Expr) -> Expr:
    angle = copysign(_angle(abs(y), abs(x), bits(x) < 0), y)
    size, limit = abs(x) + abs(y), 2.0 ** (FORMATS[x.dtype].bias // 2)
    return rarely(~((size < limit) & (size > 1 / limit)), "atan2", (y, x), angle)


def asin(x: Expr) -> Expr:
    is_far, t, tail = _arcsine_terms(x)
    high, low = (const(part, x.dtype) for part in coefficients.HALF_PI[x.dtype][:2])
    coarse = pairs.ordered_sum(high, t * -2)
    far = coarse.high + fma(t * -2, tail, coarse.low + low)
    return copysign(select(is_far, far, fma(t, tail, t)), x)


def acos(x: Expr) -> Expr:
    is_far, t, tail = _arcsine_terms(x)
    high, low = coefficients.HALF_PI[x.dtype][:2]
    quarters = select(is_far, select(x < 0, const(2, x.dtype), 0), 1)
    step = select(is_far, copysign(t + t, x), -x)
    return fma(quarters, high, step) + fma(step, tail, quarters * low)


def _arcsine_terms(x: Expr) -> tuple[Expr, Expr, Expr]:
    """Whether `x` is beyond 1/2, then `t` and `asin(t) / t - 1`. If it is, `t` is the sine of half
    the angle that is left to a right one. Otherwise it is the size of `x`."""
    is_far = abs(x) > 0.5
    square = select(is_far, fma(abs(x), -0.5, 0.5), x * x)
    t = select(is_far, prim("sqrt", square), abs(x))
    return is_far, t, square * polynomial(square, coefficients.ASIN[x.dtype])


def _unless_huge(name: str, x: Expr, result: Expr) -> Expr:
    return rarely(abs(x) > _REDUCIBLE[x.dtype], name, (x,), result)


def _sine_float32(x: Expr, turns: float) -> Expr:
    """`sin(x + turns * π)`. float32 may be 2 ULPs off, which one polynomial achieves."""
    whole, n = round_product(x + turns * math.pi if turns else x, 1 / math.pi)
    r, multiple = x, whole - turns if turns else whole
    for part in coefficients.HALF_PI[F32]:
        r = fma(multiple, -2 * float(const(part, F32).number), r)
    return flipped(fma(r * r * r, polynomial(r * r, coefficients.SIN_WIDE[F32]), r), n << 31)


def _sine(x: Expr, quarter_turns: int) -> Expr:
    """All but the last steps are the same for a sine and a cosine, which then share them."""
    whole, n = round_product(x, 2 / math.pi)
    r = x
    for part in coefficients.HALF_PI[x.dtype]:
        r = fma(whole, -part, r)
    square = r * r
    sine = fma(r, square * polynomial(square, coefficients.SIN[x.dtype]), r)
    cosine = polynomial(square, (1.0, -0.5, *coefficients.COS[x.dtype]))
    if quarter_turns:
        return flipped(select(n << 63 < 0, sine, cosine), (n + 1) << 62)
    return flipped(select(n << 63 < 0, cosine, sine), n << 62)


def _quadrant(x: Expr) -> tuple[Pair, Pair, Expr]:
    """The sine and cosine of `x - n π / 2`, for the nearest integer `n`; and `n`."""
    whole, n = round_product(x, 2 / math.pi)
    first, second, third = coefficients.HALF_PI[x.dtype]
    coarse, step = fma(whole, -first, x), pairs.exact_product(whole, -second)
    r, low = pairs.exact_sum(coarse, step.high)
    low = low + fma(whole, -third, step.low)
    square = r * r
    one_less = fma(square, -0.5, 1)
    sine_tail = fma(r * square, polynomial(square, coefficients.SIN[x.dtype]), low * one_less)
    lost = fma(r * -0.5, r, 1 - one_less)
    cosine_tail = fma(square * square, polynomial(square, coefficients.COS[x.dtype]), lost)
    return Pair(r, sine_tail), Pair(one_less, fma(-r, low, cosine_tail)), n


def _angle(rise: Expr, run: Expr, leftwards: Expr) -> Expr:
    """The angle of a point above the axis, from the sizes of its coordinates."""
    steep, dtype = rise > run, rise.dtype
    small, large = select(steep, run, rise), select(steep, rise, run)
    # Measure from the nearest multiple of π/4, so that the tangent is small.
    diagonal = small > large * math.tan(math.pi / 8)
    t, low = pairs.divide(
        pairs.ordered_sum(select(diagonal, -large, 0), small),
        pairs.ordered_sum(large, select(diagonal, small, 0)),
    )
    low = fma(t * t, fma(t, polynomial(t * t, coefficients.ATAN[dtype]), -low), low)
    quarters = cast(diagonal, dtype) * 0.5
    quarters = select(steep, 1 - quarters, quarters)
    quarters = select(leftwards, 2 - quarters, quarters)
    base = pairs.multiply(pairs.exactly(quarters), *coefficients.HALF_PI[dtype][:2])
    rest = pairs.choose(steep ^ leftwards, Pair(t, low).negated, Pair(t, low))
    total = pairs.ordered_sum(base.high, rest.high)
    return total.high + (rest.low + (total.low + base.low))
