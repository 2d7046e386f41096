"""Python's `complex`, step by step as CPython computes it."""

import math
import operator
import platform
from typing import Any

from opgauge.compiler.ir.types import F64
from opgauge.compiler.loops.complexes import joined, parts, product
from opgauge.compiler.loops.expr import Expr, call, const, select
from opgauge.compiler.tracer.bytecode.decoding import VERSION
from opgauge.compiler.tracer.loops.context import Context
from opgauge.compiler.tracer.state.breaks import GraphBreak

_ZERO, _ONE = const(0, F64), const(1, F64)
# From then on a real operand is not first made complex, which changes the signs of zeros.
_KEEPS_REALS = VERSION >= (3, 14)


def plain_product(x: Expr, y: Expr) -> Expr:
    """Elsewhere, the C compiler will have fused some of the steps, and we cannot tell which."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        raise GraphBreak("a complex product is not modelled on this machine")
    return product(x, y)


def _quotient(x: Expr, y: Expr) -> Expr:
    plain_product(y, y)
    (a, *b), (c, d) = parts(x), parts(y)
    is_wide = abs(c) >= abs(d)
    ratio = select(is_wide, d, c) / select(is_wide, c, d)
    below = select(is_wide, c + d * ratio, c * ratio + d)
    real = (
        select(is_wide, a + b[0] * ratio, a * ratio + b[0]) if b else select(is_wide, a, a * ratio)
    )
    imaginary = (
        select(is_wide, b[0] - a * ratio, b[0] * ratio - a) if b else -select(is_wide, a * ratio, a)
    )
    return joined(real / below, imaginary / below)


def _power(x: Expr, y: Expr) -> Expr:
    if y.op != "const" or y.number not in range(1, 9):
        raise GraphBreak("a power of a complex number")
    result, exponent = joined(_ONE, _ZERO), int(y.number.real)
    for bit in range(exponent.bit_length()):
        result = plain_product(result, x) if exponent >> bit & 1 else result
        x = product(x, x)
    return result


def _finite(cx: Context, x: Expr) -> Expr:
    """Python raises for some other results, and some versions mend others."""
    for part in parts(x):
        cx.require(abs(part) < math.inf)
    return x


def operate(cx: Context, function: Any, *xs: Expr) -> Expr:
    """Each operand is a float or a pair, and one is a pair."""
    if function is operator.pow and xs[0].dtype != F64:
        return _finite(cx, _power(*xs))
    if function is abs:
        return _finite(cx, call("hypot", *parts(xs[0])))
    if function in (operator.neg, operator.pos):
        return joined(*map(operator.neg, parts(xs[0]))) if function is operator.neg else xs[0]
    if not _KEEPS_REALS or function in (operator.eq, operator.ne):
        xs = tuple(joined(*(*parts(x), _ZERO)[:2]) for x in xs)
    (a, *b), (c, *d) = map(parts, xs)
    if function in (operator.eq, operator.ne):
        is_equal = a.eq(c) & b[0].eq(d[0])
        return is_equal if function is operator.eq else ~is_equal
    if function in (operator.add, operator.sub):
        alone = b[0] if b else d[0] if function is operator.add else -d[0]
        return joined(function(a, c), function(*b, *d) if b and d else alone)
    if function is operator.mul:
        scaled = joined(a * c, b[0] * c if b else a * d[0])
        return _finite(cx, plain_product(*xs)) if b and d else scaled
    if function is operator.truediv:
        _finite(cx, xs[1])
        return _finite(cx, _quotient(*xs) if d else joined(a / c, b[0] / c))
    raise GraphBreak(f"{function.__name__} of complex numbers")
