"""NumPy's ufuncs on complex numbers, as formulas of their parts.

Arithmetic takes the steps of NumPy's vector loops. Functions have C's values at zeros, infinities
and NaN, and overflow only where the result does.
"""

import math
import operator
from collections.abc import Callable

import numpy as np

from opgauge.compiler.ir.types import BOOL
from opgauge.compiler.loops import complexes
from opgauge.compiler.loops.arithmetic import isnan
from opgauge.compiler.loops.complexes import joined, parts
from opgauge.compiler.loops.expr import Expr, call, const, prim, select
from opgauge.errors import UnsupportedError

Formula = Callable[..., Expr]
# NumPy multiplies for these.
WHOLE_EXPONENTS = range(-99, 100)
# From here on, `sinh` and `cosh` are both half of `exp`, and `tanh` is 1.
_FAR = 22


def _copysign(size: Expr | float, sign: Expr) -> Expr:
    return prim("copysign", size, sign)


def _isinf(x: Expr) -> Expr:
    return abs(x).eq(math.inf)


def _isfinite(x: Expr) -> Expr:
    return abs(x) < math.inf


def _multiply(x: Expr, y: Expr) -> Expr:
    (a, b), (c, d) = parts(x), parts(y)
    return joined(prim("fma", a, c, -(b * d)), prim("fma", a, d, b * c))


def _divide(x: Expr, y: Expr) -> Expr:
    *above, below = complexes.quotient_terms(x, y)
    is_zero = ~complexes.convert(y, BOOL)
    scale = select(is_zero, math.inf, 1 / below)
    return joined(*(select(is_zero, own, mixed) * scale for own, mixed in zip(parts(x), above)))


def _reciprocal(x: Expr) -> Expr:
    return complexes.quotient(const(1, parts(x)[0].dtype), x)


def _power(x: Expr, y: Expr) -> Expr:
    if y.op != "const" or y.number not in WHOLE_EXPONENTS:
        raise UnsupportedError("a complex power has loops only for a small whole exponent")
    n, one = int(y.number.real), const(1, x.dtype)
    if n == 0:
        return one
    if 1 <= n <= 3:
        result = x
        for _ in range(n - 1):
            result = complexes.product(x, result)
    else:
        result = complexes.whole_power(x, abs(n))
    at_zero = const(0 if n > 0 else complex(math.nan, math.nan), x.dtype)
    return select(complexes.convert(x, BOOL), result if n > 0 else _divide(one, result), at_zero)


def _sizes(x: Expr) -> tuple[Expr, Expr, Expr]:
    """The sizes of the larger and the smaller part, and their ratio. An infinity hides a NaN."""
    a, b = map(abs, parts(x))
    is_first = (a > b) | _isinf(a) | (isnan(a) & ~_isinf(b))
    large, small = select(is_first, a, b), select(is_first, b, a)
    return large, small, select(large.eq(0) | _isinf(large), 0, small / large)


def _absolute(x: Expr) -> Expr:
    large, _, ratio = _sizes(x)
    return prim("sqrt", prim("fma", ratio, ratio, 1)) * large


def _sign(x: Expr) -> Expr:
    (a, b), size = parts(x), call("hypot", *parts(x))
    on_axis = joined(select(_isinf(a), _copysign(1, a), 0), select(_isinf(a), 0, _copysign(1, b)))
    far = select(_isinf(a) & _isinf(b), complex(math.nan, math.nan), on_axis)
    return select(_isinf(size), far, select(size.eq(0), 0, joined(a / size, b / size)))


def _sqrt(x: Expr) -> Expr:
    (a, b), large = parts(x), _sizes(x)[0]
    # A power of four keeps the sum below from overflowing, and from losing digits.
    step = 2.0 ** (np.finfo(a.dtype).nmant + 1)
    back, scale = (
        select(large > step, if_large, select(large < 1 / step, if_small, const(1, a.dtype)))
        for if_large, if_small in ((2, 1 / step), (0.25, step * step))
    )
    size = _absolute(joined(a * scale, b * scale))
    root = prim("sqrt", (abs(a * scale) + size) * 0.5) * back
    other = select(root.eq(0), 0, abs(b) / (root + root))
    real, imag = select(a >= 0, root, other), select(a >= 0, other, root)
    return joined(select(_isinf(b), math.inf, real), select(_isinf(b), b, _copysign(imag, b)))


def _log(x: Expr) -> Expr:
    large, small, ratio = _sizes(x)
    is_near_one = (large > 0.5) & (large < 2)
    rest = select(is_near_one, prim("fma", small, small, (large - 1) * (large + 1)), ratio * ratio)
    real = call("log", select(is_near_one, 1, large)) + call("log1p", rest) * 0.5
    return joined(real, call("atan2", *parts(x)[::-1]))


def _log1p(x: Expr) -> Expr:
    a, b = parts(x)
    return joined(call("log", call("hypot", a + 1, b)), call("atan2", b, a + 1))


def _scaled(x: Expr, factor: float) -> Expr:
    return joined(*(part * factor for part in parts(x)))


def _turned(b: Expr, along: Expr, across: Expr, growth: Expr) -> tuple[Expr, Expr]:
    """`along * cos(b)` and `across * sin(b)`, each times the cube of `growth`."""
    real, imag = along * call("cos", b), across * call("sin", b)
    return real * growth * growth * growth, imag * growth * growth * growth


def _exp(x: Expr) -> Expr:
    a, b = parts(x)
    is_large = a > math.floor(math.log(np.finfo(a.dtype).max))
    size = call("exp", select(is_large, a * 0.25, a))
    real, imag = _turned(b, size, size, select(is_large, size, 1))
    is_lost = _isinf(a) & ~_isfinite(b)
    imag = select(is_lost & (a < 0), _copysign(0, b), imag)
    return joined(select(is_lost, size, real), select(b.eq(0), b, imag))


def _expm1(x: Expr) -> Expr:
    a, b = parts(x)
    half = call("sin", b * 0.5)
    real = call("expm1", a) * call("cos", b) - 2 * half * half
    return joined(real, call("exp", a) * call("sin", b))


def _hyperbolic(a: Expr) -> tuple[Expr, Expr, Expr]:
    """`sinh(a)` and `cosh(a)`, both short of the cube of the third result."""
    is_large = abs(a) > 4 * _FAR
    sinh, cosh = (call(name, select(is_large, a * 0.25, a)) for name in ("sinh", "cosh"))
    return sinh, cosh, select(is_large, cosh + cosh, 1)


def _sinh(x: Expr) -> Expr:
    a, b = parts(x)
    real, imag = _turned(b, *_hyperbolic(a))
    is_kept = (a.eq(0) | _isinf(a)) & ~_isfinite(b)
    return joined(select(is_kept, a, real), select(b.eq(0), b, imag))


def _cosh(x: Expr) -> Expr:
    a, b = parts(x)
    sinh, cosh, growth = _hyperbolic(a)
    real, imag = _turned(b, cosh, sinh, growth)
    imag = select(b.eq(0), b * _copysign(1, a), select(a.eq(0) & ~_isfinite(b), 0, imag))
    return joined(select(_isinf(a) & ~_isfinite(b), math.inf, real), imag)


def _tanh(x: Expr) -> Expr:
    a, b = parts(x)
    sinh, cosh, sin, cos = call("sinh", a), call("cosh", a), call("sin", b), call("cos", b)
    below, decay = sinh * sinh + cos * cos, call("exp", -abs(a))
    is_far = (abs(a) > _FAR) & (_isinf(a) | _isfinite(b))
    real = select(is_far, _copysign(1, a), select(a.eq(0), a, sinh * cosh / below))
    imag = select(is_far, 4 * sin * cos * decay * decay, sin * cos / below)
    return joined(real, select(b.eq(0), b, select(is_far & ~_isfinite(b), _copysign(0, b), imag)))


def _times_i(x: Expr, sign: int = 1) -> Expr:
    a, b = parts(x)
    return joined(-b, a) if sign > 0 else joined(b, -a)


def _by_part(formula: Formula) -> Formula:
    return lambda *operands: joined(*map(formula, *map(parts, operands)))


def _of_truths(combine: Formula) -> Formula:
    return lambda *operands: combine(*(complexes.convert(x, BOOL) for x in operands))


FORMULAS: dict[np.ufunc, Formula] = {
    np.add: _by_part(operator.add),
    np.subtract: _by_part(operator.sub),
    np.negative: _by_part(operator.neg),
    np.positive: lambda x: x,
    np.conjugate: complexes.conjugate,
    np.rint: _by_part(lambda part: prim("rint", part)),
    np.multiply: _multiply,
    np.square: lambda x: _multiply(x, x),
    np.divide: _divide,
    np.reciprocal: _reciprocal,
    np.power: _power,
    np.absolute: _absolute,
    np.sign: _sign,
    np.sqrt: _sqrt,
    np.exp: _exp,
    np.exp2: lambda x: _exp(_scaled(x, math.log(2))),
    np.expm1: _expm1,
    np.log: _log,
    np.log2: lambda x: _scaled(_log(x), 1 / math.log(2)),
    np.log10: lambda x: _scaled(_log(x), 1 / math.log(10)),
    np.log1p: _log1p,
    np.sinh: _sinh,
    np.cosh: _cosh,
    np.tanh: _tanh,
    np.sin: lambda x: _times_i(_sinh(_times_i(x)), -1),
    np.cos: lambda x: _cosh(_times_i(x)),
    np.tan: lambda x: _times_i(_tanh(_times_i(x)), -1),
    np.equal: complexes.equal,
    np.not_equal: lambda x, y: ~complexes.equal(x, y),
    np.isnan: lambda x: operator.or_(*map(isnan, parts(x))),
    np.isinf: lambda x: operator.or_(*map(_isinf, parts(x))),
    np.isfinite: lambda x: operator.and_(*map(_isfinite, parts(x))),
    np.logical_not: _of_truths(operator.invert),
    np.logical_and: _of_truths(operator.and_),
    np.logical_or: _of_truths(operator.or_),
    np.logical_xor: _of_truths(operator.xor),
}
