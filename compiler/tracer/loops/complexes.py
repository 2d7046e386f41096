"""Python's `complex`, step by step as CPython computes it."""

import math
import operator
import platform

from opgauge.compiler.ir.types import F64
from opgauge.compiler.loops.complexes import equal, joined, parts, product, quotient, whole_power
from opgauge.compiler.loops.expr import Expr, call, const
from opgauge.compiler.tracer.bytecode.decoding import VERSION
from opgauge.compiler.tracer.loops.context import Context
from opgauge.compiler.tracer.loops.values import Operation
from opgauge.compiler.tracer.state.breaks import GraphBreak

_ZERO = const(0, F64)
# From then on a real operand is not first made complex, which changes the signs of zeros.
_KEEPS_REALS = VERSION >= (3, 14)


def plain_product(x: Expr, y: Expr) -> Expr:
    """Elsewhere, the C compiler will have fused some of the steps, and we cannot tell which."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        raise GraphBreak("a complex product is not modelled on this machine")
    return product(x, y)


def _quotient(x: Expr, y: Expr) -> Expr:
    plain_product(y, y)
    return quotient(x, y)


def _power(x: Expr, y: Expr) -> Expr:
    if y.op != "const" or y.number not in range(1, 9):
        raise GraphBreak("a power of a complex number")
    plain_product(x, x)
    return whole_power(x, int(y.number.real))


def _finite(cx: Context, x: Expr) -> Expr:
    """Python raises for some other results, and some versions mend others."""
    for part in parts(x):
        cx.require(abs(part) < math.inf)
    return x


def operate(cx: Context, function: Operation, *xs: Expr) -> Expr:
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
        return equal(*xs) if function is operator.eq else ~equal(*xs)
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
