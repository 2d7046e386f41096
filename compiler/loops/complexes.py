"""Complex numbers as pairs of reals. No emitter ever sees a pair, only its two parts."""

from opgauge.compiler.ir.types import BOOL, C64, C128, F32, DType, part_dtype
from opgauge.compiler.loops import arithmetic
from opgauge.compiler.loops.expr import Expr, const, intern, select

COMPLEX: tuple[DType, ...] = (C64, C128)


def part_dtypes(dtype: DType) -> tuple[DType, ...]:
    return (part_dtype(dtype),) * 2 if dtype.kind == "c" else (dtype,)


def parts(x: Expr) -> tuple[Expr, ...]:
    """The real and the imaginary part. Any other number is its own one part."""
    if x.dtype.kind != "c":
        return (x,)
    if x.op == "const":
        return tuple(map(const, (x.number.real, x.number.imag), part_dtypes(x.dtype)))
    if x.op == "select":
        return tuple(select(x.args[0], *pair) for pair in zip(*map(parts, x.args[1:])))
    if x.op == "add":
        return tuple(map(arithmetic.add, *map(parts, x.args)))
    if x.op == "load":
        return tuple(intern(Expr, op, part_dtype(x.dtype), (x,)) for op in ("real", "imag"))
    assert x.op == "pair", x.op
    return x.args


def joined(*halves: Expr) -> Expr:
    if len(halves) == 1:
        return halves[0]
    return intern(Expr, "pair", C64 if halves[0].dtype == F32 else C128, halves)


def convert(x: Expr, dtype: DType) -> Expr:
    """`arithmetic.convert`, for complex numbers too."""
    if x.dtype == dtype:
        return x
    if dtype.kind == "c":
        real, imaginary = (*parts(x), const(0, BOOL))[:2]
        return joined(*map(arithmetic.convert, (real, imaginary), part_dtypes(dtype)))
    if x.dtype.kind != "c":
        return arithmetic.convert(x, dtype)
    if dtype != BOOL:
        raise TypeError("the imaginary part would be lost")
    return parts(x)[0].ne(0) | parts(x)[1].ne(0)


def product(x: Expr, y: Expr) -> Expr:
    (a, b), (c, d) = parts(x), parts(y)
    return joined(a * c - b * d, a * d + b * c)


def quotient_terms(x: Expr, y: Expr) -> tuple[Expr, Expr, Expr]:
    """Two numerators and their denominator, by Smith's method, which squares nothing."""
    (a, *b), (c, d) = parts(x), parts(y)
    is_wide = abs(c) >= abs(d)
    ratio = select(is_wide, d, c) / select(is_wide, c, d)
    below = select(is_wide, c + d * ratio, c * ratio + d)
    if not b:
        return select(is_wide, a, a * ratio), -select(is_wide, a * ratio, a), below
    real = select(is_wide, a + b[0] * ratio, a * ratio + b[0])
    return real, select(is_wide, b[0] - a * ratio, b[0] * ratio - a), below


def quotient(x: Expr, y: Expr) -> Expr:
    real, imaginary, below = quotient_terms(x, y)
    return joined(real / below, imaginary / below)


def whole_power(x: Expr, exponent: int) -> Expr:
    result = const(1, x.dtype)
    for bit in range(exponent.bit_length()):
        result = product(result, x) if exponent >> bit & 1 else result
        x = product(x, x)
    return result


def equal(x: Expr, y: Expr) -> Expr:
    (a, b), (c, d) = parts(x), parts(y)
    return a.eq(c) & b.eq(d)


def conjugate(x: Expr) -> Expr:
    real, *imaginary = parts(x)
    return joined(real, *(-part for part in imaginary))
