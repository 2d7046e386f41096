"""NumPy's functions that put a new array together from pieces of others."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from opgauge.compiler.loops.complexes import convert
from opgauge.compiler.loops.control import ONE, ZERO
from opgauge.compiler.loops.expr import Expr
from opgauge.compiler.loops.integers import (
    at_most,
    combine,
    equal,
    floor_divmod,
    integer,
    minus,
    plus,
)
from opgauge.compiler.tracer.loops import arrays, numbers, ufuncs, views
from opgauge.compiler.tracer.loops.context import Context
from opgauge.compiler.tracer.loops.creation import items_of
from opgauge.compiler.tracer.loops.reductions import axes_of, elements, in_memory
from opgauge.compiler.tracer.loops.values import Array, Elements, Operation
from opgauge.compiler.tracer.state.breaks import GraphBreak
from opgauge.compiler.tracer.state.factory import literal
from opgauge.compiler.tracer.state.variables import Variable

_FIRST, _LAST = literal(0), literal(-1)


def _axis(cx: Context, x: Elements, axis: Variable | None) -> int:
    """For a result that is in the order of `x`. With no axis, that must be a vector."""
    (found,) = axes_of(cx, x, axis)
    if not x.is_row_major:
        raise GraphBreak("a new array is not in row-major order")
    return found


def _joined(cx: Context, parts: Sequence[Elements], axis: int) -> Array:
    first, dtype = parts[0], np.result_type(*(x.dtype for x in parts))
    for part in parts:
        for at, (mine, theirs) in enumerate(zip(first.shape, part.shape, strict=True)):
            cx.require(equal(mine, mine if at == axis else theirs))
    shape, start = list(first.shape), ZERO
    shape[axis] = combine(*((x.shape[axis], 1) for x in parts))
    cx.work_on(shape)
    result = cx.allocate(dtype, shape)
    for part in parts:
        place = views.stretch_of(result, axis, start, part.shape[axis])
        arrays.sweep(cx, place, arrays.converted(part, dtype))
        start = plus(start, part.shape[axis])
    return result


def _concatenate(cx: Context, parts: Variable, /, axis: Variable = _FIRST) -> Array:
    found = list(map(elements, items_of(cx, parts)))
    (along,) = {_axis(cx, x, cx.read(axis)) for x in found}
    return _joined(cx, found, along)


def _hstack(cx: Context, tup: Variable) -> Array:
    rank = len(elements(items_of(cx, tup)[0]).shape)
    return _concatenate(cx, tup, literal(int(rank > 1)))


def _roll(cx: Context, a: Variable, shift: Variable, axis: Variable | None = None) -> Array:
    x = in_memory(cx, a)
    size = x.shape[along := _axis(cx, x, axis)]
    cx.require(at_most(ONE, size))
    moved = cx.code.let(floor_divmod(numbers.index_of(cx, shift), size)[1], (0, 2**62))
    kept = minus(size, moved)
    ends = views.stretch_of(x, along, kept, moved), views.stretch_of(x, along, ZERO, kept)
    return _joined(cx, ends, along)


def _diff(cx: Context, a: Variable, *, axis: Variable = _LAST) -> Variable:
    x = in_memory(cx, a)
    count = minus(x.shape[along := _axis(cx, x, cx.read(axis))], ONE)
    cx.require(at_most(ZERO, count))
    later, earlier = (views.stretch_of(x, along, start, count) for start in (ONE, ZERO))
    return ufuncs.apply(cx, np.not_equal if x.dtype == bool else np.subtract, later, earlier)


def _scan(
    function: Operation, step: Callable[[Expr, Expr], Expr], cx: Context, a: Variable
) -> Array:
    x, code = in_memory(cx, a), cx.code
    (count,), dtype = x.shape, function(np.ones(1, x.dtype)).dtype
    if dtype.kind == "c":
        raise GraphBreak("a scan of complex numbers")
    cx.require(at_most(ONE, count))
    cx.work_on(x.shape)
    result, total = cx.allocate(dtype, x.shape), [convert(code.read(x.place([ZERO])), dtype)]
    code.write(result.place([ZERO]), total[0])
    with code.repeat(minus(count, ONE), total) as n:
        total[0] = step(total[0], convert(code.read(x.place([at := plus(n, ONE)])), dtype))
        code.write(result.place([at]), total[0])
    return result


def _cross(cx: Context, a: Variable, b: Variable) -> Array:
    x, y = in_memory(cx, a), in_memory(cx, b)
    dtype, three = np.result_type(x.dtype, y.dtype), integer(3)
    if len(x.shape + y.shape) > 2 or dtype.kind in "bc":
        raise GraphBreak("this cross product is not modelled here")
    cx.require(equal(x.shape[0], three) & equal(y.shape[0], three))
    u, v = ([convert(cx.code.read(z.place([integer(n)])), dtype) for n in range(3)] for z in (x, y))
    result = cx.allocate(dtype, [three])
    for n in range(3):
        cx.code.write(result.place([integer(n)]), u[n - 2] * v[n - 1] - u[n - 1] * v[n - 2])
    return result


FUNCTIONS: dict[object, Callable[..., Variable]] = {
    np.concatenate: _concatenate,
    np.hstack: _hstack,
    np.roll: _roll,
    np.diff: _diff,
    np.cross: _cross,
    np.cumsum: partial(_scan, np.cumsum, Expr.__add__),
    np.cumprod: partial(_scan, np.cumprod, Expr.__mul__),
}
