"""The layout of float32 and float64, and the steps that math functions share."""

from collections.abc import Sequence
from typing import NamedTuple

from opgauge.compiler.ir.types import F32, F64, I32, I64, DType, Scalar
from opgauge.compiler.loops.expr import Expr, bitcast, const, prim, select


class Format(NamedTuple):
    integer: DType  # the signed integer of the same width
    mantissa: int  # stored bits
    bias: int


FORMATS = {F32: Format(I32, 23, 127), F64: Format(I64, 52, 1023)}


def fma(a: Expr | Scalar, b: Expr | Scalar, c: Expr | Scalar) -> Expr:
    """`a * b + c`, rounded once."""
    return prim("fma", a, b, c)


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """By Horner's rule; the lowest power comes first."""
    result = const(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result


def bits(x: Expr) -> Expr:
    return bitcast(x, FORMATS[x.dtype].integer)


def round_product(x: Expr, factor: float, bias: int = 0) -> tuple[Expr, Expr]:
    """The whole number nearest to a modest `x * factor`, as a float and as an integer.

    Adding `bias` to the integer, before it is shifted into an exponent, then costs nothing.
    """
    # Adding this pushes the fraction out of the mantissa, and leaves the integer in its low bits.
    shifter = const(1.5 * 2.0 ** FORMATS[x.dtype].mantissa + bias, x.dtype)
    shifted = fma(x, factor, shifter)
    # LLVM drops an added constant that a later shift pushes out, but not a subtracted one.
    return shifted - shifter, bits(shifted) + -int(bits(shifter).number)


def power_of_two(n: Expr, dtype: DType) -> Expr:
    """`2 ** n` for an integer `n` in the range of normal numbers."""
    return bitcast((n + FORMATS[dtype].bias) << FORMATS[dtype].mantissa, dtype)


def copysign(size: Expr, sign: Expr) -> Expr:
    return prim("copysign", size, sign)


def flipped(x: Expr, sign: Expr) -> Expr:
    """`x`, negated where the integer `sign` has its top bit set."""
    return bitcast(bits(x) ^ (sign & -(1 << 8 * x.dtype.itemsize - 1)), x.dtype)


def clamp(x: Expr, low: float, high: float) -> Expr:
    """NaN fails both comparisons, and so passes through."""
    x = select(x < low, low, x)
    return select(x > high, high, x)


def itself_if_tiny(x: Expr, result: Expr) -> Expr:
    """For a function that is `x + O(x²)`. This also keeps subnormals and the sign of zero."""
    return select(abs(x) < 2.0 ** -(FORMATS[x.dtype].mantissa + 2), x, result)


def odd_near_zero(x: Expr, cubic: float, result: Expr) -> Expr:
    """`x + cubic * x³` for a very small `x`, which a sum with 1 would leave too few digits of."""
    small = abs(x) < 2.0 ** -(FORMATS[x.dtype].mantissa // 3)
    return select(small, copysign(fma(x * x * x, cubic, x), x), result)


def ldexp(x: Expr, n: Expr) -> Expr:
    """`x * 2 ** n` for `x` near 1. In two steps, because `2 ** n` may itself be out of range."""
    _, mantissa, bias = FORMATS[x.dtype]
    half = (n + 2 * bias) << mantissa - 1
    first = half & -(1 << mantissa)
    return x * bitcast(first, x.dtype) * bitcast(half + half - first, x.dtype)
