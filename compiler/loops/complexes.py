"""Complex numbers as pairs of reals. No emitter ever sees a pair, only its two parts."""

import numpy as np

from opgauge.compiler.ir.types import BOOL, DType
from opgauge.compiler.loops import arithmetic
from opgauge.compiler.loops.expr import Expr, const, intern, select

COMPLEX: tuple[DType, ...] = (np.dtype(np.complex64), np.dtype(np.complex128))


def part_dtypes(dtype: DType) -> tuple[DType, ...]:
    return (np.dtype(f"f{dtype.itemsize // 2}"),) * 2 if dtype.kind == "c" else (dtype,)


def parts(x: Expr) -> tuple[Expr, ...]:
    """The real and the imaginary part. Any other number is its own one part."""
    if x.dtype.kind != "c":
        return (x,)
    if x.op == "const":
        return tuple(map(const, (x.number.real, x.number.imag), part_dtypes(x.dtype)))
    if x.op == "select":
        return tuple(select(x.args[0], *pair) for pair in zip(*map(parts, x.args[1:])))
    assert x.op == "pair", x.op
    return x.args


def joined(*halves: Expr) -> Expr:
    if len(halves) == 1:
        return halves[0]
    return intern(Expr, "pair", np.dtype(f"c{2 * halves[0].dtype.itemsize}"), halves)


def convert(x: Expr, dtype: DType) -> Expr:
    """`arithmetic.convert`, for complex numbers too."""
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


def conjugate(x: Expr) -> Expr:
    real, *imaginary = parts(x)
    return joined(real, *(-part for part in imaginary))
