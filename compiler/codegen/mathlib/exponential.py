"""Exponentials and hyperbolic functions."""

import math

from opgauge.compiler.codegen.mathlib import coefficients, pairs
from opgauge.compiler.codegen.mathlib.floats import (
    FORMATS,
    bits,
    clamp,
    copysign,
    flipped,
    fma,
    itself_if_tiny,
    odd_near_zero,
    polynomial,
    power_of_two,
    round_product,
)
from opgauge.compiler.codegen.mathlib.pairs import Pair
from opgauge.compiler.ir.types import F32, F64
from opgauge.compiler.loops.expr import Expr, call, const, select

# Beyond these, exp is 0 or infinite.
_RANGE = {F32: (-104.0, 89.0), F64: (-746.0, 710.0)}


def exp(x: Expr) -> Expr:
    r, n = _reduce(clamp(x, *_RANGE[x.dtype]), 2 * FORMATS[x.dtype].bias)
    return call("ldexp", _exp_near_zero(r), n)


def exp_of_negative(x: Expr) -> Expr:
    """With no overflow to allow for, one power of two reaches every result."""
    least = _RANGE[x.dtype][0]
    r, n = _reduce(select(x < least, least, x), FORMATS[x.dtype].bias + 64)
    return _exp_near_zero(r, 2.0**-64) * power_of_two(n + 64, x.dtype)


def exp_of_pair(x: Pair) -> Expr:
    """Only the last addition rounds by much, so a result that a float can hold is exact."""
    r, n = _expm1_parts(clamp(x.high, *_RANGE[x.high.dtype]))
    near = pairs.ordered_sum(const(1, x.high.dtype), r.high)
    return call("ldexp", near.high + fma(near.high + r.low, x.low, near.low + r.low), n)


def exp2(x: Expr) -> Expr:
    x = clamp(x, *(limit / math.log(2) for limit in _RANGE[x.dtype]))
    whole, n = round_product(x, 1.0)
    high, low, _ = coefficients.LN2[x.dtype]
    return call("ldexp", _exp_near_zero(fma(x - whole, high, (x - whole) * low)), n)


def expm1(x: Expr) -> Expr:
    # Halved, so that the power of two is finite even where the result barely is.
    r, n = _expm1_parts(clamp(x, -40, _RANGE[x.dtype][1]))
    scale = power_of_two(n - 1, x.dtype)
    total = pairs.exact_sum(scale - 0.5, scale * r.high)
    return itself_if_tiny(x, (total.high + fma(scale, r.low, total.low)) * 2)


def sinh(x: Expr) -> Expr:
    grown, shrunk = _quarter_exps(abs(x))
    return odd_near_zero(x, 1 / 6, copysign(pairs.add(grown, shrunk.negated).rounded * 2, x))


def cosh(x: Expr) -> Expr:
    return pairs.add(*_quarter_exps(abs(x))).rounded * 2


def tanh(x: Expr) -> Expr:
    """`a - a³ / d`, where `a` stops at 1. From there on, `d` is `(exp(2x) + 1) / 2`."""
    size = abs(x)
    a, large = select(size > 1, 1, size), select(size > 20, 20, size)  # tanh(20) rounds to 1
    whole, n = round_product(large, 2 / math.log(2), FORMATS[x.dtype].bias)
    grown = polynomial(fma(whole, -math.log(2) / 2, large), coefficients.TANH_FAR[x.dtype])
    far = fma(grown, power_of_two(n, x.dtype), 0.5)
    near = polynomial(a * a, coefficients.TANH[x.dtype])
    return flipped(fma(-a, a * a / select(far > near, far, near), a), bits(x))  # they cross at 1


def erf(x: Expr) -> Expr:
    size = abs(x)
    near_zero = fma(size, polynomial(size * size, coefficients.ERF[x.dtype]), size)
    large = select(size > 6, 6, size)  # erf(6) rounds to 1
    r, n = _reduce(-large * large, FORMATS[x.dtype].bias)
    slow_part = polynomial(1 / (large + 2) - 0.25, coefficients.ERFC[x.dtype])
    far = fma(_exp_near_zero(r) * power_of_two(n, x.dtype), -slow_part, 1)
    return copysign(select(size < 1, near_zero, far), x)


def _reduce(x: Expr, bias: int) -> tuple[Expr, Expr]:
    """A small `r` and the integer `n`, such that `x` is `r + n ln 2`."""
    whole, n = round_product(x, 1 / math.log(2), bias)
    high, low, _ = coefficients.LN2[x.dtype]
    return fma(whole, -low, fma(whole, -high, x)), n


def _exp_near_zero(r: Expr, scale: float = 1.0) -> Expr:
    return call("exp_near_zero", r, scale)


def exp_near_zero(r: Expr, scale: Expr) -> Expr:
    """`exp(r)`, times a constant power of two."""
    terms = (1.0, 1.0, *coefficients.EXP[r.dtype])
    return polynomial(r, [c * float(scale.number) for c in terms])


def exp_by_division(r: Expr, scale: Expr) -> Expr:
    """The same, as `1 + 2r / (r coth(r / 2) - r)`. In float64 that saves four multiplications."""
    if r.dtype == F32:
        return exp_near_zero(r, scale)
    below = fma(r * r, polynomial(r * r, coefficients.COTH[F64]), -r) + 2
    return fma(r / below, 2 * scale.number, scale)


def _expm1_parts(x: Expr) -> tuple[Pair, Expr]:
    """`p` and the integer `n`, such that `exp(x)` is `(1 + p) * 2 ** n`."""
    whole, n = round_product(x, 1 / math.log(2))
    high, low, _ = coefficients.LN2[x.dtype]
    coarse = fma(whole, -high, x)
    r = fma(whole, -low, coarse)
    lost = fma(whole, -low, coarse - r)
    return Pair(r, fma(r * r, polynomial(r, coefficients.EXPM1[x.dtype]), lost)), n


def _quarter_exps(size: Expr) -> tuple[Pair, Pair]:
    """`exp(size) / 4` and `exp(-size) / 4`, which are finite wherever cosh is."""
    limit = _RANGE[size.dtype][1] + 0.6
    r, n = _expm1_parts(select(size > limit, limit, size))
    one = const(1, size.dtype)
    near = pairs.ordered_sum(one, r.high)
    near = pairs.ordered_sum(near.high, near.low + r.low)
    up, down = power_of_two(n - 2, size.dtype), power_of_two(-2 - select(n > 64, 64, n), size.dtype)
    inverse = pairs.divide(pairs.exactly(one), near)
    return Pair(near.high * up, near.low * up), Pair(inverse.high * down, inverse.low * down)
