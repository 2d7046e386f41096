"""Python's own numbers: its operators on them, `math`, and the builtins that take them."""

import math
import operator
import platform
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import product
from types import NoneType

import numpy as np

from opgauge.compiler.ir.types import BOOL, F64, I64, U64, DType
from opgauge.compiler.loops import integers
from opgauge.compiler.loops.arithmetic import divmod_
from opgauge.compiler.loops.complexes import conjugate, convert, joined, parts
from opgauge.compiler.loops.control import ONE, WORD, ZERO
from opgauge.compiler.loops.expr import (
    FALSE,
    TRUE,
    Expr,
    call,
    cast,
    const,
    prim,
    rarely,
    select,
)
from opgauge.compiler.loops.integers import at_most, bounds, integer, known, overflows, within
from opgauge.compiler.tracer.loops import complexes
from opgauge.compiler.tracer.loops.context import AlwaysSpecial, Context
from opgauge.compiler.tracer.loops.values import NUMBER_KINDS, Number, Operation, Option, either
from opgauge.compiler.tracer.state.breaks import GraphBreak
from opgauge.compiler.tracer.state.variables import Variable

EXACT_AS_FLOAT = (-(2**53), 2**53)
COMPARISONS: dict[object, Callable[[Expr, Expr], Expr]] = {
    **{f: f for f in (operator.lt, operator.le, operator.gt, operator.ge)},
    operator.eq: Expr.eq,
    operator.ne: Expr.ne,
}
# CPython calls the C library for these, and raises only if the result is not finite.
_FROM_C = "exp exp2 expm1 log log2 log10 log1p cbrt erf erfc atan2 pow fmod"
_FROM_C += " sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
_POW_IS_CLOSE = platform.libc_ver()[0] == "glibc" and tuple(
    map(int, platform.libc_ver()[1].split(".")[:2])
) >= (2, 28)


def across(cx: Context, rule: Callable[..., Option], operands: Sequence[Number]) -> Number:
    """Applies a rule for each mix of types that the operands may have."""
    results = []
    for picks in product(*(x.options for x in operands)):
        if (when := reduce(operator.and_, (x.when for x in picks))) is FALSE:
            continue
        with cx.only_if(when):
            try:
                results.append(rule(*picks)._replace(when=when))
            except (GraphBreak, AlwaysSpecial):
                if when is TRUE:
                    raise
                cx.require(FALSE)
    if not results:
        raise GraphBreak("no type that a value may have is modelled here")
    return either(results)


def truth(x: Number) -> Expr:
    return x.of(lambda y: TRUE if y.kind is str else convert(y.value, BOOL))


def is_none(x: Number) -> Expr:
    return reduce(operator.or_, (y.when for y in x.options if y.kind is NoneType), FALSE)


def choose(condition: Expr, chosen: Number, other: Number) -> Number:
    """The same kind on both sides is one `select`, which LLVM knows as a minimum or a maximum."""
    mine, theirs = ({x.kind: x for x in side.options} for side in (chosen, other))
    options = []
    for kind in mine | theirs:
        a, b = mine.get(kind) or theirs[kind], theirs.get(kind) or mine[kind]
        when = (condition & a.when if kind in mine else FALSE) | (
            ~condition & b.when if kind in theirs else FALSE
        )
        options.append(Option(kind, select(condition, a.value, b.value), when))
    return either(options)


def as_int(cx: Context, x: Option) -> Expr:
    """What `operator.index` gives."""
    if x.kind not in NUMBER_KINDS or x.kind is np.bool_ or x.value.dtype.kind in "fc":
        raise GraphBreak(f"a {x.kind.__name__} is used as an integer")
    if x.value.dtype == U64:
        cx.require(within(x.value, WORD))
    return cast(x.value, I64)


def index_of(cx: Context, x: Variable) -> Expr:
    if not isinstance(x, Number):
        raise GraphBreak("an integer is needed")
    return across(cx, lambda y: Option(int, as_int(cx, y)), [x]).options[0].value


def as_float(x: Option) -> Expr:
    if x.kind not in NUMBER_KINDS or x.value.dtype.kind == "c":
        raise GraphBreak(f"a {x.kind.__name__} is used as a number")
    return cast(x.value, F64)


def whole_number(cx: Context, x: Expr, dtype: DType = I64) -> Expr:
    """A float without its fraction."""
    x, limits = cast(x, F64), np.iinfo(dtype)
    cx.require((x > float(limits.min) - 1) & (x < float(limits.max + 1)))
    return cast(x, dtype)


def _checked(cx: Context, op: str, a: Expr, b: Expr) -> Expr:
    cx.require(~(wraps := overflows(op, a, b)))
    return integers.FORMS[op](a, b) if wraps is FALSE else prim(op, a, b)


def positive_divmod(cx: Context, a: Expr, b: Expr) -> tuple[Expr, Expr] | None:
    """For 64-bit integers. Other divisors take several times the instructions."""
    if not cx.assume(at_most(ONE, b)):
        return None
    quotient, rest = integers.floor_divmod(a, b)
    return quotient, rest if rest.op == "and" else cx.code.let(rest, (0, max(bounds(b)[1] - 1, 0)))


def _int_divmod(cx: Context, a: Expr, b: Expr) -> tuple[Expr, Expr]:
    if quick := positive_divmod(cx, a, b):
        return quick
    cx.require(b.ne(0) & (b.ne(-1) | a.ne(WORD[0])))
    return divmod_(a, b)


def _int_power(cx: Context, a: Expr, b: Expr) -> Expr:
    if known(a) == 2:
        return _shift_left(cx, ONE, b)
    if known(a) == -1:
        cx.require(at_most(ZERO, b))
        return 1 - 2 * (b & 1)
    if (exponent := known(b)) is not None and 0 <= exponent <= 8:
        return reduce(partial(_checked, cx, "mul"), [a] * exponent, ONE)
    cx.require(within(b, (0, 63)))
    result, is_exact = ONE, TRUE  # by squaring, from the highest bit
    for bit in range(6)[::-1]:
        for factor in (result, select((b & 1 << bit).ne(0), a, ONE)):
            result, is_exact = result * factor, is_exact & ~overflows("mul", result, factor)
    cx.require(is_exact)
    return result


def _shift_left(cx: Context, a: Expr, b: Expr) -> Expr:
    cx.require(within(b, (0, 62)))
    return _checked(
        cx, "mul", a, integer(1 << n) if (n := known(b)) is not None else ONE << (b & 63)
    )


def _of_ints(cx: Context, function: Operation, a: Expr, b: Expr) -> Expr:
    match function.__name__:
        case "add" | "sub" | "mul" as op:
            return _checked(cx, op, a, b)
        case "floordiv" | "mod" as op:
            return _int_divmod(cx, a, b)[op == "mod"]
        case "and_" | "or_" | "xor" as op:
            return prim(op.rstrip("_"), a, b)
        case "pow":
            return _int_power(cx, a, b)
        case "lshift":
            return _shift_left(cx, a, b)
        case "rshift":
            cx.require(at_most(ZERO, b))
            return a >> integers.least(b, integer(63))
    raise GraphBreak(f"{function.__name__} of ints")


def float_power(x: Expr, y: Expr) -> Expr:
    """The C library's `pow`, which for about one `x` in a thousand is not `x * x` when `y` is 2."""
    if not _POW_IS_CLOSE or x.dtype != F64 or y is not const(2, F64):
        return call("pow", x, y)
    # What it rounds is off by under 0.0135 ULP: five roundings of 2**-62, the product that it drops
    # (2**-61.5) and, without FMA, one of 2**-61. So it agrees unless the square is that near a tie.
    # A square so small that its error would underflow is tipped by 2**-900, and so fails the test.
    square = prim("fma", x, x, 2.0**-900)
    moved = prim("fma", prim("fma", x, x, -square), 1 / (1 - 2 * 0.0135), square)
    return rarely((moved < square) | (moved > square), "pow", (x, y), square)


def _finite(cx: Context, x: Expr) -> Expr:
    cx.require(abs(x) < math.inf)
    return x


def _of_floats(cx: Context, function: Operation, a: Expr, b: Expr) -> Expr:
    op = function.__name__
    if op in ("truediv", "floordiv", "mod"):
        cx.require(b.ne(0))
    if op in ("add", "sub", "mul", "truediv"):
        return prim(op.removeprefix("true"), a, b)
    if op in ("floordiv", "mod"):
        return divmod_(a, b)[op == "mod"]
    if op == "pow":
        return _finite(cx, float_power(a, b))
    raise GraphBreak(f"{op} of floats")


def operate(cx: Context, function: Operation, *xs: Option) -> Option:
    """An operator on values that are not NumPy's."""
    kinds = {x.kind for x in xs}
    if kinds == {str} and function in COMPARISONS:
        return Option(bool, COMPARISONS[function](*(x.value for x in xs)))
    if complex in kinds:
        for each in xs if function in COMPARISONS else ():
            cx.require(within(each.value, EXACT_AS_FLOAT) if each.kind is int else TRUE)
        values = (x.value if x.kind is complex else as_float(x) for x in xs)
        result = complexes.operate(cx, function, *values)
        return Option({"b": bool, "f": float, "c": complex}[result.dtype.kind], result)
    if not kinds <= {bool, int, float}:
        raise GraphBreak(f"{function.__name__} of what is not a number")
    if kinds == {bool} and function in (operator.and_, operator.or_, operator.xor):
        return Option(bool, function(*(x.value for x in xs)))
    if len(xs) == 1:
        return _unary(cx, function, xs[0])
    ints = [as_int(cx, x) for x in xs if x.kind is not float]
    if len(ints) == 2 and function in COMPARISONS:
        return Option(bool, COMPARISONS[function](*ints))
    is_root = len(ints) == 2 and function is operator.pow and bounds(ints[1])[1] < 0
    if len(ints) == 2 and function is not operator.truediv and not is_root:
        return Option(int, _of_ints(cx, function, *ints))
    if function in COMPARISONS or len(ints) == 2:  # these use an int's exact value
        for x in ints:
            cx.require(within(x, EXACT_AS_FLOAT))
    if function in COMPARISONS:
        return Option(bool, COMPARISONS[function](*map(as_float, xs)))
    return Option(float, _of_floats(cx, function, *map(as_float, xs)))


def _unary(cx: Context, function: Operation, x: Option) -> Option:
    if x.kind is float and function is not operator.invert:
        return Option(float, x.value if function is operator.pos else function(x.value))
    if x.kind is bool and function is operator.invert:
        raise GraphBreak("~ on a bool may warn")
    value = as_int(cx, x)
    if function is operator.invert:
        return Option(int, integers.minus(integer(-1), value))
    negated = value if function is operator.pos else _checked(cx, "sub", ZERO, value)
    return Option(int, select(value < 0, negated, value) if function is abs else negated)


def _to_int(cx: Context, x: Option) -> Option:
    if x.kind is np.bool_:
        return Option(int, cast(x.value, I64))
    return Option(int, whole_number(cx, x.value) if x.value.dtype.kind == "f" else as_int(cx, x))


def _rounded(how: str, cx: Context, x: Option) -> Option:
    if x.kind is int:
        return x
    if not issubclass(x.kind, float) and (x.kind is not np.float32 or how == "trunc"):
        raise GraphBreak(f"a {x.kind.__name__} is rounded")
    return Option(int, whole_number(cx, prim(how, x.value)))


def _from_c(name: str, cx: Context, *xs: Option) -> Option:
    if len(xs) != 1 + (name in ("atan2", "pow", "fmod")):
        raise GraphBreak(f"math.{name} with {len(xs)} arguments")
    args = list(map(as_float, xs))
    return Option(float, _finite(cx, float_power(*args) if name == "pow" else call(name, *args)))


def _sqrt(cx: Context, x: Option) -> Option:
    cx.require(~(as_float(x) < 0))
    return Option(float, prim("sqrt", as_float(x)))


def _ord(cx: Context, x: Option) -> Option:
    if x.kind is not str:
        raise GraphBreak("ord() of a number")
    return Option(int, cast(x.value, I64))


def _part(which: int, cx: Context, x: Option) -> Option:
    if x.value.dtype.kind != "c":
        raise GraphBreak("a part of what is not a complex number")
    value = parts(x.value)[which]
    return Option(float if x.kind is complex else value.dtype.type, value)


def _conjugate(cx: Context, x: Option) -> Option:
    _part(0, cx, x)
    return Option(x.kind, conjugate(x.value))


def _complex(cx: Context, x: Option, y: Option | None = None) -> Option:
    if y is None and x.value.dtype.kind == "c":
        return Option(complex, convert(x.value, NUMBER_KINDS[complex]))
    return Option(complex, joined(as_float(x), as_float(y) if y else const(0, F64)))


ATTRIBUTES = {"real": partial(_part, 0), "imag": partial(_part, 1)}
METHODS = {"conjugate": _conjugate}
FUNCTIONS: dict[object, Callable[..., Option]] = {
    int: _to_int,
    ord: _ord,
    complex: _complex,
    float: lambda cx, x: Option(float, as_float(x)),
    round: partial(_rounded, "rint"),
    operator.index: lambda cx, x: Option(int, as_int(cx, x)),
    **{getattr(math, how): partial(_rounded, how) for how in ("floor", "ceil", "trunc")},
    **{getattr(math, name): partial(_from_c, name) for name in _FROM_C.split()},
    math.sqrt: _sqrt,
    math.fabs: lambda cx, x: Option(float, abs(as_float(x))),
    math.copysign: lambda cx, x, y: Option(float, prim("copysign", as_float(x), as_float(y))),
    math.radians: lambda cx, x: Option(float, as_float(x) * (math.pi / 180)),
    math.degrees: lambda cx, x: Option(float, as_float(x) * (180 / math.pi)),
    math.isnan: lambda cx, x: Option(bool, as_float(x).ne(as_float(x))),
    math.isinf: lambda cx, x: Option(bool, abs(as_float(x)).eq(math.inf)),
    math.isfinite: lambda cx, x: Option(bool, abs(as_float(x)) < math.inf),
}
