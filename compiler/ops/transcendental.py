"""Functions that each target takes from its math library."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from opgauge.compiler.ir.types import F64, Array, DType, Scalar, is_complex, is_float, is_integer
from opgauge.compiler.ir.values import Node, Operand, Value, has_complex
from opgauge.compiler.loops.arithmetic import maximum
from opgauge.compiler.loops.expr import Expr, call, const, prim, select
from opgauge.compiler.ops.arithmetic import sqrt, unary
from opgauge.compiler.ops.comparison import equal
from opgauge.compiler.ops.complex_math import WHOLE_EXPONENTS
from opgauge.compiler.ops.definition import define
from opgauge.compiler.ops.elementwise import Elementwise, Ufunc, as_value, where
from opgauge.compiler.ops.numerics import Numerics
from opgauge.errors import OpgaugeError

LN2, LN10 = math.log(2), math.log(10)


def _unary(
    ufunc: np.ufunc,
    description: str,
    slope: Callable[..., Value],
    numerics: Numerics = "approximate",
) -> Ufunc:
    in_c = ufunc.__name__.replace("arc", "a")
    return unary(ufunc, partial(call, in_c), description, slope, numerics=numerics)


exp = _unary(np.exp, "e to the power `x`.", lambda g, r, x: g * r, "relative")
exp2 = _unary(np.exp2, "2 to the power `x`.", lambda g, r, x: g * r * LN2, "relative")
expm1 = _unary(np.expm1, "`exp(x) - 1`, accurate near 0.", lambda g, r, x: g * exp(x))
log = _unary(np.log, "The natural logarithm.", lambda g, r, x: g / x)
log2 = _unary(np.log2, "The logarithm to base 2.", lambda g, r, x: g / (x * LN2))
log10 = _unary(np.log10, "The logarithm to base 10.", lambda g, r, x: g / (x * LN10))
log1p = _unary(np.log1p, "`log(1 + x)`, accurate near 0.", lambda g, r, x: g / (1 + x))
cbrt = _unary(np.cbrt, "The cube root.", lambda g, r, x: g / (3 * r * r), "relative")
sin = _unary(np.sin, "The sine.", lambda g, r, x: g * cos(x), "periodic")
cos: Ufunc = _unary(np.cos, "The cosine.", lambda g, r, x: -g * sin(x), "periodic")
tan = _unary(np.tan, "The tangent.", lambda g, r, x: g * (1 + r * r), "periodic")
arcsin = _unary(np.arcsin, "The inverse sine.", lambda g, r, x: g / sqrt((1 - x) * (1 + x)))
arccos = _unary(np.arccos, "The inverse cosine.", lambda g, r, x: -g / sqrt((1 - x) * (1 + x)))
arctan = _unary(np.arctan, "The inverse tangent.", lambda g, r, x: g / (1 + x * x))
sinh = _unary(np.sinh, "The hyperbolic sine.", lambda g, r, x: g * cosh(x))
cosh: Ufunc = _unary(np.cosh, "The hyperbolic cosine.", lambda g, r, x: g * sinh(x))
tanh = _unary(np.tanh, "The hyperbolic tangent.", lambda g, r, x: g * (1 - r * r))
arcsinh = _unary(np.arcsinh, "The inverse of `sinh`.", lambda g, r, x: g / hypot(x, 1))
arccosh = _unary(
    np.arccosh, "The inverse of `cosh`.", lambda g, r, x: g / (sqrt(x - 1) * sqrt(x + 1))
)
arctanh = _unary(np.arctanh, "The inverse of `tanh`.", lambda g, r, x: g / ((1 - x) * (1 + x)))

arctan2 = define(
    Ufunc(
        np.arctan2,
        partial(call, "atan2"),
        "The angle of the point with ordinate `x` and abscissa `y`.",
        lambda g, r, x, y: g * y / (x * x + y * y),
        lambda g, r, x, y: -g * x / (x * x + y * y),
        numerics="relative",
    )
)
hypot: Ufunc = define(
    Ufunc(
        np.hypot,
        partial(call, "hypot"),
        "`sqrt(x * x + y * y)`, without overflow on the way.",
        lambda g, r, x, y: g * x / r,
        lambda g, r, x, y: g * y / r,
        commutative=True,
        numerics="relative",
    )
)


def _logaddexp(x: Expr, y: Expr) -> Expr:
    # Equal infinities would give NaN as their difference.
    return select(x.eq(y), x + LN2, maximum(x, y) + call("log1p", call("exp", -abs(x - y))))


logaddexp = define(
    Ufunc(
        np.logaddexp,
        _logaddexp,
        "`log(exp(x) + exp(y))`, without overflow on the way.",
        lambda g, r, x, y: g * exp(x - r),
        lambda g, r, x, y: g * exp(y - r),
        commutative=True,
        numerics="formula",
    )
)


def _root(x: Expr) -> Expr:
    """`pow(x, 0.5)`, which unlike `sqrt` takes -0 and -inf for positive."""
    return prim("sqrt", select(x.eq(-math.inf), math.inf, x + 0.0))


# Exponents for which a few exact operations are as accurate as the library, and far quicker.
_SHORT_POWERS: dict[float, Callable[[Expr], Expr]] = {
    0: lambda x: const(1, x.dtype),
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    4: lambda x: (x * x) * (x * x),
    -1: lambda x: 1 / x,
    0.5: lambda x: prim("sqrt", x),
    -0.5: lambda x: 1 / _root(x),
    1.5: lambda x: abs(x) * _root(x),
    -1.5: lambda x: 1 / abs(x) / _root(x),
}


def _power(x: Expr, y: Expr) -> Expr:
    if is_float(x.dtype):
        short = _SHORT_POWERS.get(float(y.number)) if y.op == "const" else None
        return short(x) if short else call("pow", x, y)
    known = int(y.number) if y.op == "const" else None
    result, square = const(1, x.dtype), x
    for bit in range(8 * x.dtype.itemsize if known is None else known.bit_length()):
        if known is None:
            result = select(((y >> bit) & 1).ne(0), result * square, result)
        elif known >> bit & 1:
            result = result * square
        square = square * square
    return result


class NegativePowerError(ValueError):
    """NumPy's ValueError, in a class by which the harness knows it as data that an op refuses."""


class Power(Ufunc):
    """A kernel cannot raise, so integer exponents that may be negative go to the library.

    So does a complex power, unless its exponent is a small whole number.
    """

    library = "NumPy"

    def __init__(self) -> None:
        description = "`x ** y`. Raises ValueError for an integer to a negative integer power."
        super().__init__(np.power, _power, description, numerics="relative")

    def dtypes(self, *operands: Any) -> Sequence[DType]:
        dtypes, exponent = super().dtypes(*operands), operands[1]
        if np.isscalar(exponent) and is_integer(dtypes[-1]) and np.less(exponent, 0):
            raise OpgaugeError("an integer cannot be raised to a negative integer power")
        return dtypes

    def has_library_routine(self, node: Node) -> bool:
        exponent = node.inputs[1]
        if is_complex(node.output.dtype):
            return isinstance(exponent, Value) or exponent not in WHOLE_EXPONENTS
        return isinstance(exponent, Value) and exponent.dtype.kind == node.output.dtype.kind == "i"

    def needs_library(self, node: Node) -> bool:
        return self.has_library_routine(node)

    def reference(self, *operands: Array | Scalar) -> Any:
        x, y = operands
        if self.dtypes(x, y)[-1].kind == "i" and np.size(x) and np.less(y, 0).any():
            raise NegativePowerError("Integers to negative integer powers are not allowed.")
        return np.power(x, y)

    def undefined(self, x: Array | Scalar, y: Array | Scalar) -> Any:
        """NumPy may take a root for a power, and the two differ at -0 and -inf."""
        if has_complex([x, y]):
            return None
        x, y = np.asarray(x, F64), np.asarray(y, F64)
        return np.signbit(x) & ((x == 0) | np.isinf(x)) & (np.floor(y) < y)

    def gradient(self, cotangent: Value, result: Value, *operands: Operand) -> list[Value | None]:
        x, y = operands
        base = as_value(x, result.dtype)
        if not isinstance(y, Value):
            n = np.asarray(y).item()
            return [cotangent * float(n) * self(base, float(n) - 1) if n else None, None]
        y = as_value(y, result.dtype)
        by_base = where(equal(y, 0), 0, y * self(base, y - 1))
        return [cotangent * by_base, cotangent * where(equal(base, 0), 0, result * log(base))]


class FloatFunction(Elementwise):
    """A function of one float that NumPy lacks. Integers promote as they do for `exp`."""

    family = "unary"
    numerics: Numerics = "formula"

    def dtypes(self, x: Any, **attrs: Any) -> Sequence[DType]:
        return exp.dtypes(x)

    def reference(self, x: Array | Scalar, **attrs: Any) -> Any:
        dtype = self.dtypes(x)[-1]
        exact = self.in_float64(np.asarray(x).astype(dtype).astype(F64), **attrs)
        return np.asarray(exact).astype(dtype)

    def in_float64(self, *x: Any, **attrs: Any) -> Array:
        raise TypeError(f"op {self.name} has no reference")


class Erf(FloatFunction):
    """The error function."""

    name = "erf"

    def scalar(self, x: Expr) -> Expr:
        return call("erf", x)

    def in_float64(self, x: Any) -> Any:
        from scipy.special import erf  # slow to import

        return erf(x)

    def gradient(self, cotangent: Value, result: Value, x: Value) -> list[Value]:
        return [cotangent * (2 / math.sqrt(math.pi)) * exp(-x * x)]


class Rsqrt(FloatFunction):
    """`1 / sqrt(x)`."""

    name = "rsqrt"
    numerics = "relative"

    def scalar(self, x: Expr) -> Expr:
        return 1 / prim("sqrt", x)

    def in_float64(self, x: Any) -> Any:
        return 1 / np.sqrt(x)

    def gradient(self, cotangent: Value, result: Value, x: Value) -> list[Value]:
        return [cotangent * result * -0.5 / x]


power = define(Power())
erf = define(Erf())
rsqrt = define(Rsqrt())
