"""Subscripts of arrays, and the functions that give views."""

import operator
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opgauge.compiler.loops.control import ONE, ZERO
from opgauge.compiler.loops.expr import TRUE, Expr, select
from opgauge.compiler.loops.integers import (
    at_most,
    bounds,
    floor_divmod,
    greatest,
    integer,
    known,
    least,
    minus,
    plus,
    times,
)
from opgauge.compiler.tracer.loops import arrays
from opgauge.compiler.tracer.loops.context import Context
from opgauge.compiler.tracer.loops.numbers import as_int, index_of, is_none
from opgauge.compiler.tracer.loops.values import Array, Axis, Lazy, Made, Number, Option, number
from opgauge.compiler.tracer.state.breaks import GraphBreak
from opgauge.compiler.tracer.state.factory import literal
from opgauge.compiler.tracer.state.variables import ConstantVariable, TupleVariable, Variable


def _is_absent(x: Variable) -> bool:
    return isinstance(x, Number) and is_none(x) is TRUE


def _bound(cx: Context, at: Expr, size: Expr, low: Expr) -> Expr:
    """An end of a slice, moved to lie from `low` to `low + size`."""
    if bounds(at)[1] < 0:
        at = plus(at, size)
    elif bounds(at)[0] < 0 and not cx.assume(at_most(ZERO, at)):
        at = select(at < 0, at + size, at)
    elif cx.assume(at_most(at, plus(size, low))):
        return at
    if cx.assume(at_most(low, at) & at_most(at, plus(size, low))):
        return at
    return least(greatest(at, low), plus(size, low))


def _sliced(cx: Context, parts: Sequence[Variable], size: Expr) -> tuple[Expr, Expr, int]:
    """The first position, the count and the step."""
    first, last, *rest = map(cx.read, parts)
    step = 1 if not rest or _is_absent(rest[0]) else known(index_of(cx, rest[0]))
    if not step or abs(step) > 2**20:
        raise GraphBreak("the step of a slice is not a constant")
    low = integer(-(step < 0))
    ends = [low, plus(size, low)][:: 1 if step > 0 else -1]
    start, stop = (
        end if _is_absent(x) else _bound(cx, index_of(cx, x), size, low)
        for x, end in zip((first, last), ends)
    )
    span = minus(stop, start) if step > 0 else minus(start, stop)
    if not (_is_absent(first) or _is_absent(last) or cx.assume(at_most(ZERO, span))):
        span = greatest(span, ZERO)
    count = floor_divmod(plus(span, integer(abs(step) - 1)), integer(abs(step)))[0]
    return start, span if abs(step) == 1 else count, step


def _keys(cx: Context, x: Array, key: Variable) -> list[Variable]:
    """One for each axis, and None for each new one."""
    keys = list(map(cx.read, key.items if isinstance(key, TupleVariable) else [key]))
    dots = [n for n, k in enumerate(keys) if isinstance(k, ConstantVariable) and k.value is ...]
    missing = len(x.axes) - sum(not _is_absent(k) for k in keys) + len(dots)
    if missing < 0 or len(dots) > 1 or (dots and missing == len(keys) - len(x.axes) - 1 == 0):
        raise GraphBreak("a subscript does not match the array")
    at = dots[0] if dots else len(keys)
    keys[at : at + 1] = [Made(slice, (literal(None),) * 2)] * missing
    return keys


def _index(cx: Context, key: Variable, size: Expr) -> Expr:
    if not isinstance(key, Number) or any(x.kind is bool for x in key.options):
        raise GraphBreak("a subscript is not modelled")
    return cx.position(index_of(cx, key), size)


def _moved(origin: list[Expr], axis: Axis, by: Expr) -> None:
    if axis.along is not None:
        origin[axis.along] = plus(origin[axis.along], times(by, integer(axis.step)))


def view(cx: Context, x: Array, key: Variable) -> Array:
    """With no axes left, it stands for one element."""
    origin, axes, old = list(x.origin), [], iter(x.axes)
    for item in _keys(cx, x, key):
        if _is_absent(item):
            axes.append(Axis(ONE, None))
        elif isinstance(item, Made) and item.function is slice:
            start, count, step = _sliced(cx, item.parts, (axis := next(old)).extent)
            _moved(origin, axis, start)
            axes.append(Axis(count, axis.along, axis.step * step))
        else:
            _moved(origin, axis := next(old), _index(cx, item, axis.extent))
    source = Made(operator.getitem, (x, key))
    return Array(source, x.dtype, x.memory, tuple(origin), tuple(axes))


def _value(cx: Context, x: Array) -> Variable:
    return x if x.axes else number(x.dtype.type, cx.code.read(x.place()))


def row(cx: Context, x: Array, at: Expr) -> Variable:
    """`x[at]`, where that is known to be in range."""
    _moved(origin := list(x.origin), x.axes[0], at)
    source = Made(operator.getitem, (x, number(int, at)))
    return _value(cx, Array(source, x.dtype, x.memory, tuple(origin), x.axes[1:]))


def get(cx: Context, x: Array, key: Variable) -> Variable:
    if isinstance(key, Array | Lazy):
        return _gathered(cx, x, key if isinstance(key, Array) else arrays.computed(cx, key))
    return _value(cx, view(cx, x, key))


def _gathered(cx: Context, x: Array, positions: Array) -> Array:
    if len(x.axes) > 1 or len(positions.axes) > 1 or positions.dtype.kind not in "iu":
        raise GraphBreak("an index array is not modelled here")
    cx.work_on(positions.shape)
    code, result = cx.code, cx.allocate(x.dtype, positions.shape)
    with code.repeat(positions.shape[0]) as n:
        at = as_int(cx, Option(positions.dtype.type, code.read(positions.place([n]))))
        code.write(result.place([n]), code.read(x.place([cx.position(at, x.shape[0])])))
    return result


def put(cx: Context, x: Array, key: Variable, new: Variable) -> None:
    if (target := view(cx, x, key)).axes:
        arrays.assign(cx, target, new)
        return
    arrays.check_writeable(x)
    if not isinstance(new, Number):
        raise GraphBreak("what is not a number is stored as an element")
    cx.code.write(target.place(), arrays.stored(cx, new, x.dtype))
    cx.wrote()


def transposed(x: Array) -> Array:
    source = Made(np.transpose, (x,))
    return replace(x, source=source, axes=x.axes[::-1], is_whole=False)


def flipped(cx: Context, x: Array) -> Array:
    return view(cx, x, TupleVariable((literal(slice(None, None, -1)),) * len(x.axes)))


def stretched(x: Array, count: int) -> Array:
    """With `count` new axes at the end."""
    return replace(x, axes=(*x.axes, *[Axis(ONE, None)] * count), is_whole=False)
