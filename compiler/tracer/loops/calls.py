"""The operators, builtins and NumPy functions that a native loop can call."""

import operator
from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce
from types import ModuleType
from typing import Any

import numpy as np

from opgauge.compiler.loops.arithmetic import convert
from opgauge.compiler.loops.control import ZERO
from opgauge.compiler.loops.expr import FALSE, Expr
from opgauge.compiler.loops.integers import equal, integer
from opgauge.compiler.tracer.bytecode import primitives
from opgauge.compiler.tracer.loops import (
    arrays,
    assembly,
    creation,
    linalg,
    lists,
    numbers,
    ordering,
    reductions,
    series,
    ufuncs,
    views,
)
from opgauge.compiler.tracer.loops.context import Context
from opgauge.compiler.tracer.loops.creation import is_none, items_of
from opgauge.compiler.tracer.loops.reductions import elements, in_memory
from opgauge.compiler.tracer.loops.values import (
    NUMPY_KINDS,
    Array,
    Cursor,
    Lazy,
    Made,
    Number,
    Operation,
    Option,
    Series,
    number,
    size_of,
)
from opgauge.compiler.tracer.numpy.elementwise import IN_PLACE, OPERATORS
from opgauge.compiler.tracer.python import operators
from opgauge.compiler.tracer.state.breaks import GraphBreak
from opgauge.compiler.tracer.state.factory import describe, literal
from opgauge.compiler.tracer.state.variables import (
    NONE,
    ConstantVariable,
    ListVariable,
    ObjectVariable,
    TupleVariable,
    Variable,
)

Handler = Callable[..., Variable]
# Each operator that is not in place, by the name of its ufunc.
_PLAIN = {name: f for f, name in reversed(OPERATORS.items()) if f not in IN_PLACE}
_PLAIN["absolute"] = abs


def _operate(function: Operation, cx: Context, *xs: Any) -> Variable:
    name = OPERATORS[function]
    ufunc, plain = getattr(np, name), _PLAIN[name]
    if all(isinstance(x, Number) for x in xs) and name != "matmul":
        if all(x.is_constant and x.options[0].kind in (int, float) for x in xs):
            is_huge = name in ("power", "left_shift") and abs(xs[1].constant) > 1024
            with suppress(ArithmeticError, ValueError, TypeError):
                if not is_huge:
                    return literal(plain(*(x.constant for x in xs)))

        def rule(*options: Option) -> Option:
            # An `np.float64` is a `float`, so a `complex` on its left takes it as one.
            is_python = [x.kind for x in options] == [complex, np.float64]
            if any(x.kind in NUMPY_KINDS for x in options) and not is_python:
                return ufuncs.of_scalars(cx, ufunc, True, *options)
            return numbers.operate(cx, plain, *options)

        return numbers.across(cx, rule, xs)
    if name == "matmul":
        if function in IN_PLACE:
            raise GraphBreak("@= is not modelled")
        return reductions.FUNCTIONS[np.matmul](cx, *xs)
    out = xs[0] if function in IN_PLACE and not isinstance(xs[0], Number) else None
    return ufuncs.apply(cx, ufunc, *xs, is_operator=True, out=out)


def truth(x: Variable) -> Expr:
    if not isinstance(x, Number):
        raise GraphBreak(f"a branch on {describe(x)}")
    return numbers.truth(x)


def _is(cx: Context, a: Variable, b: Variable) -> Expr:
    if not (isinstance(b, Number) and b.is_constant and b.constant is None):
        raise GraphBreak("an identity is not modelled")
    return is_none(a)


def _compared(cx: Context, comparison: Operation, a: Variable, b: Variable) -> Expr:
    return truth(cx.read(_operate(comparison, cx, a, b)))


def _contains(cx: Context, container: Variable, x: Variable) -> Expr:
    """Python tries identity first, which matters only for a NaN."""
    items = items_of(cx, container)
    if not all(isinstance(y, Number) and y.is_constant and y.constant == y.constant for y in items):
        raise GraphBreak("`in` on what is not constant")
    return reduce(operator.or_, (_compared(cx, operator.eq, y, x) for y in items), FALSE)


def _extreme(beats: Operation, cx: Context, *xs: Any) -> Variable:
    """The first of the best, with its own type."""
    best, *others = xs if len(xs) > 1 else items_of(cx, xs[0])
    for x in others:
        if not isinstance(x, Number) or not isinstance(best, Number):
            raise GraphBreak("min() or max() of what is not a number")
        best = numbers.choose(_compared(cx, beats, x, best), x, best)
    return best  # type: ignore[no-any-return]


def _get_item(cx: Context, x: Variable, key: Variable) -> Variable:
    if isinstance(x, Array | Lazy):
        return views.get(cx, in_memory(cx, x), _key(cx, key))
    if not isinstance(x, TupleVariable | Series) or getattr(x, "is_iterator", False):
        raise GraphBreak(f"an item of {describe(x)}")
    items = series.of(cx, x)
    return items.item(cx.position(numbers.index_of(cx, key), items.length))


def _set_item(cx: Context, x: Variable, key: Variable, new: Variable) -> Variable:
    if not isinstance(x, Array):
        raise GraphBreak(f"an item of {describe(x)} is set")
    views.put(cx, x, _key(cx, key), new)
    return NONE


def _slice(cx: Context, *parts: Variable) -> Variable:
    return Made(slice, parts if len(parts) > 1 else (NONE, *parts))


def _length(cx: Context, x: Variable, /) -> Variable:
    if isinstance(x, Lazy) or (isinstance(x, Series) and x.is_iterator):
        return number(int, elements(x).shape[0])
    return number(int, series.of(cx, x).length)


def _unpack(cx: Context, count: ConstantVariable, after: ConstantVariable, x: Variable) -> Variable:
    if after.value is not None or getattr(x, "is_iterator", False):
        raise GraphBreak("this unpacking is not modelled")
    items = series.of(cx, x)
    cx.require(equal(items.length, integer(count.value)))
    return TupleVariable(tuple(items.item(integer(n)) for n in range(count.value))[::-1])


def _is_method(x: Variable, name: str) -> bool:
    if isinstance(x, ConstantVariable):
        return isinstance(x.value, np.ufunc) and name == "outer"
    return (
        name in numbers.METHODS
        if isinstance(x, Number)
        else (type(x), name) == (ListVariable, "append")
    )


def _attribute(cx: Context, x: Variable, which: ConstantVariable) -> Variable:
    name = which.value
    if isinstance(x, Array | Lazy):
        facts: dict[str, Callable[[], Variable]] = {
            "shape": lambda: TupleVariable(tuple(number(int, n) for n in x.shape)),
            "size": lambda: number(int, size_of(x.shape)),
            "ndim": lambda: literal(len(x.shape)),
            "dtype": lambda: literal(x.dtype),
            "T": lambda: views.transposed(in_memory(cx, x)),
        }
        if name in facts or name in METHODS:
            return facts[name]() if name in facts else Made(getattr, (x, literal(name)))
    elif isinstance(x, Number) and name in numbers.ATTRIBUTES:
        return _of_numbers(numbers.ATTRIBUTES[name], cx, x)
    elif _is_method(x, name):
        return Made(getattr, (x, literal(name)))
    elif isinstance(x, ObjectVariable) or isinstance(getattr(x, "value", 0), ModuleType | type):
        return operators.get_attribute(cx.graph, x, which)  # type: ignore[no-any-return]
    raise GraphBreak(f"the attribute {name} is not modelled here")


def _scalar(kind: type, cx: Context, x: Variable, /) -> Variable:
    """A NumPy scalar that is made from another wraps around, as in `astype`."""

    def rule(y: Option) -> Option:
        wraps = y.kind in NUMPY_KINDS and y.value.dtype.kind in "iub" and dtype.kind in "iu"
        return Option(kind, convert(y.value, dtype) if wraps else arrays.fitted(cx, y, dtype))

    dtype = NUMPY_KINDS[kind]
    return _of_numbers(lambda cx, y: rule(y), cx, x)


def _of_numbers(rule: Callable[..., Option], cx: Context, *xs: Any) -> Variable:
    if not xs or not all(isinstance(x, Number) for x in xs):
        raise GraphBreak("a number is needed")
    return numbers.across(cx, partial(rule, cx), xs)


def _ufunc(ufunc: np.ufunc, cx: Context, *xs: Variable, out: Variable | None = None) -> Variable:
    if len(xs) == ufunc.nin + 1 and out is None and ufunc not in (np.maximum, np.minimum):
        xs, out = xs[:-1], xs[-1]  # for those two, NumPy warns of this
    return ufuncs.apply(cx, ufunc, *xs, out=out)


def _reshape(cx: Context, a: Variable, *shape: Variable) -> Variable:
    sizes = creation.sizes_of(cx, shape[0] if len(shape) == 1 else TupleVariable(shape))
    return views.reshaped(cx, in_memory(cx, a), sizes)


def _ravel(cx: Context, a: Variable) -> Variable:
    return _reshape(cx, a, cx.read(literal(-1)))


def _transpose(cx: Context, a: Variable, axes: Variable | None = None) -> Variable:
    order = [operator.index(x.constant) for x in items_of(cx, axes)] if axes else None
    return views.transposed(in_memory(cx, a), order)


def _key(cx: Context, key: Variable) -> Variable:
    return creation.array(cx, key) if creation.is_list(key) else key


def _flag(test: Callable[..., Expr]) -> Handler:
    return lambda cx, *args: number(bool, test(cx, *args))


METHODS: dict[str, Handler] = {
    **reductions.METHODS,
    **{name: assembly.FUNCTIONS[getattr(np, name)] for name in ("cumsum", "cumprod")},
    "searchsorted": ordering.FUNCTIONS[np.searchsorted],
    "reshape": _reshape,
    "ravel": _ravel,
    "astype": creation.astype,
    "copy": lambda cx, a: arrays.computed(cx, a),
    "fill": lambda cx, a, x: _set_item(cx, a, _slice(cx, NONE), _of_numbers(lambda _, y: y, cx, x)),
}
FUNCTIONS: dict[Any, Handler] = {
    **{function: partial(_operate, function) for function in OPERATORS},
    **{function: partial(_of_numbers, rule) for function, rule in numbers.FUNCTIONS.items()},
    **{kind: partial(_scalar, kind) for kind in NUMPY_KINDS},
    **reductions.FUNCTIONS,
    **creation.FUNCTIONS,
    **assembly.FUNCTIONS,
    **ordering.FUNCTIONS,
    **linalg.FUNCTIONS,
    bool: _flag(lambda cx, x: truth(x)),
    operator.not_: _flag(lambda cx, x: ~truth(x)),
    operator.is_: _flag(_is),
    operator.is_not: _flag(lambda cx, a, b: ~_is(cx, a, b)),
    operator.contains: _flag(_contains),
    primitives.lacks: _flag(lambda cx, a, b: ~_contains(cx, a, b)),
    primitives.holds: _flag(lambda cx, f, a, b: _compared(cx, f.value, a, b)),
    min: partial(_extreme, operator.lt),
    max: partial(_extreme, operator.gt),
    divmod: lambda cx, a, b: TupleVariable(
        tuple(arrays.forced(cx, _operate(f, cx, a, b)) for f in (operator.floordiv, operator.mod))
    ),
    len: _length,
    getattr: _attribute,
    slice: _slice,
    iter: lambda cx, x: Cursor(series.of(cx, x), ZERO),
    range: lambda cx, *args: series.of_range(cx, *args),
    reversed: series.of_reversed,
    enumerate: series.of_enumerate,
    zip: series.of_zip,
    operator.getitem: _get_item,
    operator.setitem: _set_item,
    primitives.get_slice: lambda cx, x, *ends: _get_item(cx, x, _slice(cx, *ends)),
    primitives.set_slice: lambda cx, new, x, *ends: _set_item(cx, x, _slice(cx, *ends), new),
    primitives.unpack: _unpack,
    np.flip: lambda cx, m: views.flipped(cx, in_memory(cx, m)),
    np.transpose: _transpose,
    np.reshape: lambda cx, a, shape: _reshape(cx, a, shape),
    np.ravel: _ravel,
}


def method_name(callee: Variable) -> str | None:
    match callee:
        case Made(function, (_, ConstantVariable(name))) if function is getattr:
            return str(name)
    return None


def handler_of(callee: Variable) -> Handler | None:
    """A handler takes the context, then arguments that have been read."""
    if isinstance(callee, Made) and (name := method_name(callee)):
        owner = callee.parts[0]
        if isinstance(owner, ConstantVariable):
            return partial(reductions.outer, owner.value)
        if isinstance(owner, ListVariable):
            return lambda cx, item: lists.append(cx, owner, item)
        if isinstance(owner, Number):
            return lambda cx: _of_numbers(numbers.METHODS[name], cx, owner)
        return lambda cx, *args, **kwargs: METHODS[name](cx, owner, *args, **kwargs)
    if not isinstance(callee, ConstantVariable):
        return None
    function = callee.value
    if function in FUNCTIONS:
        return FUNCTIONS[function]
    if isinstance(function, np.ufunc) and function is getattr(np, function.__name__, None):
        return partial(_ufunc, callee.value)
    raise GraphBreak(f"a call of {describe(callee)}")
