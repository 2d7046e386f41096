"""Subscripts of arrays, and the functions that give views."""

import operator
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from opgauge.compiler.ir.types import BOOL, I64
from opgauge.compiler.loops.arithmetic import SUM
from opgauge.compiler.loops.control import ONE, ZERO
from opgauge.compiler.loops.expr import TRUE, Expr, cast, select
from opgauge.compiler.loops.integers import (
    at_most,
    bounds,
    equal,
    floor_divmod,
    greatest,
    hull,
    integer,
    known,
    least,
    minus,
    overflows,
    plus,
    times,
)
from opgauge.compiler.tracer.loops import arrays
from opgauge.compiler.tracer.loops.context import Context
from opgauge.compiler.tracer.loops.numbers import as_int, index_of, is_none
from opgauge.compiler.tracer.loops.values import (
    Array,
    Axis,
    Elements,
    Lazy,
    Made,
    Number,
    Option,
    dense_strides,
    number,
    size_of,
    whole,
)
from opgauge.compiler.tracer.state.breaks import GraphBreak
from opgauge.compiler.tracer.state.factory import literal
from opgauge.compiler.tracer.state.variables import ConstantVariable, TupleVariable, Variable

# Of an element under a mask, beside a sum. A graph's kernels take them in vectors.
_COST_OF_MASKS = 32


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


def _row(x: Array, at: Expr) -> Array:
    _moved(origin := list(x.origin), x.axes[0], at)
    source = Made(operator.getitem, (x, number(int, at)))
    return Array(source, x.dtype, x.memory, tuple(origin), x.axes[1:])


def row(cx: Context, x: Array, at: Expr) -> Variable:
    """`x[at]`, where that is known to be in range."""
    return _value(cx, _row(x, at))


def stretch_of(x: Array, axis: int, start: Expr, count: Expr) -> Array:
    """A slice that is known to be in range, and that Python never sees."""
    _moved(origin := list(x.origin), x.axes[axis], start)
    axes = (*x.axes[:axis], x.axes[axis]._replace(extent=count), *x.axes[axis + 1 :])
    return Array(x.source, x.dtype, x.memory, tuple(origin), axes)


def get(cx: Context, x: Array, key: Variable) -> Variable:
    if isinstance(key, Array | Lazy):
        held = key if isinstance(key, Array) else arrays.computed(cx, key)
        return _selected(cx, x, held) if key.dtype == BOOL else _gathered(cx, x, held)
    return _value(cx, view(cx, x, key))


def _check_index(cx: Context, x: Array, key: Array) -> tuple[Expr, ...]:
    """The shape of the rows that it picks."""
    if len(key.axes) > 1 or key.dtype.kind not in "iu" or not x.is_row_major:
        raise GraphBreak("an index array is not modelled here")
    cx.work_on(shape := (*key.shape, *x.shape[1:]))
    return shape


def _position(cx: Context, x: Array, key: Array, n: Expr) -> Expr:
    at = as_int(cx, Option(key.dtype.type, cx.code.read(key.place([n]))))
    return cx.position(at, x.shape[0])


def _copy(cx: Context, target: Array, x: Array) -> None:
    """One row, or one element, to memory that is apart from it."""
    if target.axes:
        arrays.sweep(cx, target, x)
    else:
        cx.code.write(target.place(), cx.code.read(x.place()))


def _gathered(cx: Context, x: Array, key: Array) -> Array:
    result = cx.allocate(x.dtype, _check_index(cx, x, key))
    with cx.code.repeat(key.shape[0]) as n:
        _copy(cx, _row(result, n), _row(x, _position(cx, x, key, n)))
    return result


def _check_mask(cx: Context, x: Array, mask: Elements) -> None:
    for mine, theirs in zip(x.shape, mask.shape, strict=True):
        cx.require(equal(mine, theirs))
    cx.work_on(x.shape, _COST_OF_MASKS)


@contextmanager
def _counting(cx: Context, mask: Array, count: list[Expr]) -> Iterator[tuple[list[Expr], Expr]]:
    """Visits each index in order, with its flag. `count` has how many flags held before it."""
    with ExitStack() as loops:
        index: list[Expr] = [loops.enter_context(cx.code.repeat(n, count)) for n in mask.shape]
        yield index, (flag := cx.code.read(mask.place(index)))
        count[0] = count[0] + cast(flag, I64)


def _selected(cx: Context, x: Array, mask: Array) -> Array:
    _check_mask(cx, x, mask)
    room, count = cx.allocate(x.dtype, [size := size_of(x.shape)]), [ZERO]
    with _counting(cx, mask, count) as (index, _):
        cx.code.write(room.place(count), cx.code.read(x.place(index)))
    shape = (cx.code.let(count[0], (0, bounds(size)[1])),)
    return cx.holder(x.dtype, room.memory._replace(shape=shape))


def _put_selected(cx: Context, x: Array, mask: Array, new: Variable) -> None:
    _check_mask(cx, x, mask)
    if isinstance(new, Number):
        value, source = arrays.stored(cx, new, x.dtype), None
    elif isinstance(new, Array | Lazy) and len(new.shape) == 1:
        source = arrays.computed(cx, arrays.converted(new, x.dtype))
        flags = arrays.converted(mask, I64)
        total = arrays.fold_into(cx, None, flags, range(len(mask.axes)), SUM)
        cx.require(total.eq(source.shape[0]))
    else:
        raise GraphBreak("an assignment under a mask is not modelled")
    code = cx.code
    with _counting(cx, mask, count := [ZERO]) as (index, flag):
        code.block, other = code.fork(flag)
        code.write(x.place(index), code.read(source.place(count)) if source else value)
        code.join(other)


def _put_rows(cx: Context, x: Array, key: Array, new: Variable) -> None:
    """All that can fail comes before the first write."""
    rows, positions = cx.allocate(x.dtype, _check_index(cx, x, key)), cx.allocate(I64, key.shape)
    arrays.sweep(cx, rows, arrays.converted(arrays.source_for(cx, rows, new), x.dtype))
    with cx.code.repeat(key.shape[0]) as n:
        cx.code.write(positions.place([n]), _position(cx, x, key, n))
    with cx.code.repeat(key.shape[0]) as n:
        _copy(cx, _row(x, cx.code.read(positions.place([n]))), _row(rows, n))


def put(cx: Context, x: Array, key: Variable, new: Variable) -> None:
    if isinstance(key, Array | Lazy):
        arrays.check_writeable(x)
        for read in (key, new):  # NumPy may read these as it writes
            if isinstance(read, Array):
                cx.require(arrays.are_separate(cx, read, x))
        held = key if isinstance(key, Array) else arrays.computed(cx, key)
        (_put_selected if key.dtype == BOOL else _put_rows)(cx, x, held, new)
        cx.wrote()
        return
    if (target := view(cx, x, key)).axes:
        arrays.assign(cx, target, new)
        return
    arrays.check_writeable(x)
    if not isinstance(new, Number):
        raise GraphBreak("what is not a number is stored as an element")
    cx.code.write(target.place(), arrays.stored(cx, new, x.dtype))
    cx.wrote()


def transposed(x: Array, order: Sequence[int] | None = None) -> Array:
    order = range(len(x.axes))[::-1] if order is None else order
    axes = tuple(x.axes[n] for n in normalize_axis_tuple(tuple(order), len(x.axes)))
    if len(axes) < len(x.axes):
        raise GraphBreak("some axes are missing")
    return replace(
        x, source=Made(np.transpose, (x, literal(tuple(order)))), axes=axes, is_whole=False
    )


def reshaped(cx: Context, x: Array, sizes: Sequence[Expr]) -> Array:
    """Only of an array that is dense, of which NumPy is sure to give a view."""
    steps = zip(x.shape, x.strides, dense_strides(x.shape))
    if not sizes or any(size is not ONE and step is not dense for size, step, dense in steps):
        raise GraphBreak("an array that may not be dense is reshaped")
    given = [size for size in sizes if known(size) != -1]
    if len(given) < len(sizes) - 1:
        raise GraphBreak("two sizes are left open")
    total, part = size_of(x.shape), ONE
    for size in given:
        cx.require(at_most(ONE, size) & ~overflows("mul", part, size))
        part = times(part, size)
    rest = (
        total
        if part is ONE
        else cx.code.let(floor_divmod(total, part)[0], hull(bounds(total), (0, 0)))
    )
    shape = tuple(rest if known(size) == -1 else size for size in sizes)
    cx.require(equal(part if len(given) == len(sizes) else times(part, rest), total))
    start = plus(x.memory.address, times(x.place().offset, integer(x.dtype.itemsize)))
    memory = x.memory._replace(address=start, shape=shape, strides=dense_strides(shape))
    source = Made(np.reshape, (x, TupleVariable(tuple(number(int, size) for size in shape))))
    result = whole(source, x.dtype, memory._replace(is_row_major=True, is_reshaped=True))
    return replace(result, is_whole=False)


def flipped(cx: Context, x: Array) -> Array:
    return view(cx, x, TupleVariable((literal(slice(None, None, -1)),) * len(x.axes)))


def stretched(x: Array, count: int) -> Array:
    """With `count` new axes at the end."""
    return replace(x, axes=(*x.axes, *[Axis(ONE, None)] * count), is_whole=False)
