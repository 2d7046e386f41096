"""Sums, extremes and products of matrices. Only these may round otherwise than NumPy."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from opgauge.compiler.ir.types import BOOL, F32, F64, I64, DType
from opgauge.compiler.loops.arithmetic import DOT, MAX, MIN, PRODUCT, SUM, Combiner, isnan
from opgauge.compiler.loops.complexes import convert, product
from opgauge.compiler.loops.control import ONE
from opgauge.compiler.loops.expr import TRUE, Expr, select
from opgauge.compiler.loops.integers import at_most, equal, integer
from opgauge.compiler.tracer.loops import arrays, ufuncs, views
from opgauge.compiler.tracer.loops.context import LARGE, Context
from opgauge.compiler.tracer.loops.numbers import is_none
from opgauge.compiler.tracer.loops.values import (
    Array,
    Elements,
    Lazy,
    Made,
    Number,
    Operation,
    number,
    size_of,
)
from opgauge.compiler.tracer.state.breaks import GraphBreak
from opgauge.compiler.tracer.state.factory import literal
from opgauge.compiler.tracer.state.variables import TupleVariable, Variable

# From so many terms on, BLAS is worth calling back for, by the rank of the result.
_FOR_BLAS = {1: 2**18, 2: LARGE}


def elements(x: Variable) -> Elements:
    if not isinstance(x, Array | Lazy):
        raise GraphBreak("an array is needed")
    return x


def in_memory(cx: Context, x: Variable) -> Array:
    result = arrays.forced(cx, elements(x))
    assert isinstance(result, Array)
    return result


def axes_of(cx: Context, x: Elements, axis: Variable | None) -> Sequence[int]:
    if axis is None or (isinstance(axis, Number) and is_none(axis) is TRUE):
        return range(len(x.shape))
    items = axis.items if isinstance(axis, TupleVariable) else [axis]
    axes: list[Any] = [cx.read(item).constant for item in items]  # type: ignore[attr-defined]
    if not axes or bool in map(type, axes):
        raise GraphBreak("an axis is not modelled")
    if len(x.shape) - len(axes) > 1 and not x.is_row_major:
        raise GraphBreak("a new array is not in row-major order")
    return normalize_axis_tuple(axes, len(x.shape))


def _as(x: Variable, dtype: DType) -> Variable:
    if isinstance(x, Number):
        return number(dtype.type, convert(x.options[0].value, dtype))
    return x if elements(x).dtype == dtype else arrays.converted(elements(x), dtype)


def _check_not_empty(cx: Context, x: Elements, axes: Sequence[int]) -> Expr:
    cx.require(at_most(ONE, count := size_of(x.shape[axis] for axis in axes)))
    return count


def _reduced(
    function: Operation, combiner: Combiner, cx: Context, a: Variable, axis: Variable | None = None
) -> Variable:
    x = elements(a)
    axes, dtype = axes_of(cx, x, axis), function(np.ones(1, x.dtype)).dtype
    if combiner in (MAX, MIN):
        _check_not_empty(cx, x, axes)
    if combiner is PRODUCT and dtype.kind == "f":
        return _product(cx, in_memory(cx, x))
    # NumPy adds in pairs, which in a long sum is more accurate than a few running totals.
    working = np.result_type(dtype, F64) if combiner is SUM and dtype.kind in "fc" else dtype
    return _as(arrays.folded(cx, arrays.converted(x, working), axes, combiner), dtype)


def _product(cx: Context, x: Array) -> Variable:
    """In order, because partial products overflow and underflow apart."""
    if len(x.axes) > 1:
        raise GraphBreak("a product over a matrix")
    cx.work_on(x.shape)
    total = [PRODUCT.identity(x.dtype)]
    with cx.code.repeat(x.shape[0], total) as n:
        total[0] = total[0] * cx.code.read(x.place([n]))
    return number(x.dtype.type, total[0])


def _mean(cx: Context, a: Variable, axis: Variable | None = None) -> Variable:
    x = elements(a)
    count = _check_not_empty(cx, x, axes := axes_of(cx, x, axis))
    total = arrays.folded(cx, arrays.converted(x, F64), axes, SUM)
    mean = ufuncs.apply(cx, np.divide, total, number(int, count))
    return _as(mean, x.dtype if x.dtype == F32 else F64)


def _var(cx: Context, a: Variable) -> Variable:
    deviation = ufuncs.apply(cx, np.subtract, elements(a), _mean(cx, a))
    return _mean(cx, ufuncs.apply(cx, np.square, deviation))


def _norm(cx: Context, x: Variable) -> Variable:
    a = _as(x, F32 if elements(x).dtype == F32 else F64)
    squares = elements(ufuncs.apply(cx, np.multiply, a, a))
    return ufuncs.apply(cx, np.sqrt, arrays.folded(cx, squares, range(len(squares.shape)), DOT))


def _position(extreme: Combiner, cx: Context, a: Variable) -> Variable:
    """Of the first NaN, or else of the first extreme."""
    if len((x := elements(a)).shape) > 1:
        raise GraphBreak("the position of an extreme in a matrix")
    _check_not_empty(cx, x, [0])
    found: Any = arrays.folded(cx, x, [0], extreme)

    def candidate(index: Sequence[Expr]) -> Expr:
        value = x.at(index)
        return select(value.eq(found.options[0].value) | isnan(value), index[0], x.shape[0])

    return arrays.folded(cx, Lazy(I64, x.shape, candidate, x.reads), [0], MIN)


def _terms(cx: Context, x: Elements, y: Elements) -> Elements:
    if (dtype := np.result_type(x.dtype, y.dtype)).kind != "c":
        return elements(ufuncs.apply(cx, np.multiply, x, y))
    a, b = arrays.converted(x, dtype), arrays.converted(y, dtype)
    shape = arrays.broadcast(cx, a.shape, b.shape)
    return Lazy(dtype, shape, lambda at: product(a.at(at), b.at(at)), (*a.reads, *b.reads))


def matmul(cx: Context, a: Variable, b: Variable, /) -> Variable:
    x, y = elements(a), elements(b)
    if max(len(x.shape), len(y.shape)) > 2:
        raise GraphBreak("a product of stacks of matrices")
    cx.require(equal(x.shape[-1], y.shape[0]))
    rank = len(x.shape) + len(y.shape) - 2
    if not rank:
        return arrays.folded(cx, _terms(cx, x, y), [0], DOT)
    x, y = in_memory(cx, x), in_memory(cx, y)
    terms = _terms(cx, views.stretched(x, len(y.axes) - 1), y)
    cx.work_on(terms.shape)
    axes, result = [len(x.axes) - 1], cx.allocate(terms.dtype, (*x.shape[:-1], *y.shape[1:]))
    is_small = at_most(size_of(terms.shape), integer(_FOR_BLAS[rank]))
    if cx.inputs.evaluate(is_small):  # then it is so on every run
        arrays.fold_into(cx, result, terms, axes, DOT)
        return result
    small, cx.code.block = cx.code.fork(is_small)
    cx.call_back(Made(np.matmul, (x, y, result)))
    large, cx.code.block = cx.code.block, small
    arrays.fold_into(cx, result, terms, axes, DOT)
    cx.code.join(large)
    return result


def _with_keepdims(
    handler: Callable[..., Variable],
    cx: Context,
    a: Variable,
    axis: Variable | None = None,
    *,
    keepdims: Number | None = None,
) -> Variable:
    result = handler(cx, a, axis)
    if keepdims is None or not keepdims.constant:
        return result
    axes, rank = axes_of(cx, elements(a), axis), len(elements(a).shape)
    key = tuple(None if n in axes else slice(None) for n in range(rank))
    return views.view(cx, in_memory(cx, result), literal(key))


def _judged(
    function: Operation, handler: Callable[..., Variable], cx: Context, *args: Any, **named: Any
) -> Variable:
    """In a check, each result is shown to the judge, who puts NumPy's own in its place."""
    if cx.judge is None:
        return handler(cx, *args, **named)
    args = tuple(arrays.computed(cx, x) if isinstance(x, Lazy) else x for x in args)
    result: Any = handler(cx, *args, **named)
    is_scalar = isinstance(result, Number)
    held = arrays.computed(
        cx, arrays.filled([ONE], result.options[0].value) if is_scalar else result
    )
    keywords = tuple(TupleVariable((literal(name), x)) for name, x in named.items())
    parts = literal(function), TupleVariable(args), Made(dict, (TupleVariable(keywords),)), held
    cx.call_back(Made(cx.judge, parts))
    return number(result.options[0].kind, cx.code.read(held.place())) if is_scalar else held


def outer(ufunc: np.ufunc, cx: Context, a: Variable, b: Variable, /) -> Variable:
    if len(elements(a).shape) > 1 or len(elements(b).shape) > 1:
        raise GraphBreak("an outer product of matrices")
    return ufuncs.apply(cx, ufunc, views.stretched(in_memory(cx, a), 1), b)


def _count_nonzero(cx: Context, a: Variable) -> Variable:
    flags = arrays.converted(arrays.converted(elements(a), BOOL), I64)
    total: Any = arrays.folded(cx, flags, range(len(flags.shape)), SUM)
    return number(type(np.count_nonzero(np.ones(1))), total.options[0].value)


_ROUNDED: dict[Operation, Callable[..., Variable]] = {
    np.sum: partial(_with_keepdims, partial(_reduced, np.sum, SUM)),
    np.prod: partial(_reduced, np.prod, PRODUCT),
    np.mean: partial(_with_keepdims, _mean),
    np.var: _var,
    np.std: lambda cx, a: ufuncs.apply(cx, np.sqrt, _var(cx, a)),
    np.dot: matmul,
    np.matmul: matmul,
    np.linalg.norm: _norm,
}
_EXACT: dict[Operation, Combiner] = {
    np.max: MAX,
    np.amax: MAX,
    np.min: MIN,
    np.amin: MIN,
    np.any: SUM,
    np.all: PRODUCT,
}
FUNCTIONS: dict[Operation, Callable[..., Variable]] = {
    **{function: partial(_judged, function, handler) for function, handler in _ROUNDED.items()},
    **{
        f: partial(_with_keepdims, partial(_reduced, f, combiner)) for f, combiner in _EXACT.items()
    },
    np.argmax: partial(_position, MAX),
    np.argmin: partial(_position, MIN),
    np.outer: partial(outer, np.multiply),
    np.count_nonzero: _count_nonzero,
}
METHODS = {
    f.__name__: handler for f, handler in FUNCTIONS.items() if hasattr(np.ndarray, f.__name__)
}
