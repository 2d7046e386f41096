"""What a native `for` can walk. Each has a length, and an item for each position."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from opgauge.compiler.loops.control import ONE, ZERO
from opgauge.compiler.loops.expr import Expr, select
from opgauge.compiler.loops.integers import (
    at_most,
    bounds,
    fits,
    floor_divmod,
    greatest,
    integer,
    known,
    least,
    minus,
    plus,
    set_in,
    times,
    within,
)
from opgauge.compiler.tracer.loops import arrays, numbers, views
from opgauge.compiler.tracer.loops.context import Context
from opgauge.compiler.tracer.loops.values import Array, Made, Number, Series, number
from opgauge.compiler.tracer.state.breaks import GraphBreak
from opgauge.compiler.tracer.state.factory import attribute, describe, literal
from opgauge.compiler.tracer.state.trackers import CallTracker, ItemTracker
from opgauge.compiler.tracer.state.variables import (
    ConstantVariable,
    TupleVariable,
    UnreadVariable,
    Variable,
)

# Positions and items of a range within these cannot overflow.
_REACH = (-(2**60), 2**60)
_MAX_PICKED = 64
_RANGE_PARTS = ("start", "stop", "step")
_RANGE_ITERATOR = type(iter(range(0)))
_SEQUENCE_ITERATORS = {type(iter(x)) for x in (np.ones(1), (), b"", "a")}


def _in_reach(cx: Context, x: Variable) -> Expr:
    value = numbers.index_of(cx, cx.read(x))
    if fits(bounds(value), _REACH):
        return value
    cx.require(within(value, _REACH))
    return cx.code.let(value, _REACH)


def of_range(cx: Context, *args: Variable, source: Variable | None = None) -> Series:
    given = [_in_reach(cx, x) for x in args]
    start, stop, step = [ZERO] * (len(given) == 1) + given + [ONE] * (len(given) < 3)
    if bounds(step)[0] <= 0 <= bounds(step)[1]:
        cx.require(step.ne(0))
    rises = at_most(ZERO, step)
    span, stride = (
        select(rises, minus(stop, start), minus(start, stop)),
        select(rises, step, minus(ZERO, step)),
    )
    count = span if stride is ONE else floor_divmod(minus(plus(span, stride), ONE), stride)[0]
    if known(count := greatest(count, ZERO)) is None:
        # If the loop around does not change it, it is set before, so that checks can move there.
        is_steady = cx.counted and set_in(count) < cx.counted.counter.block
        with cx.code.at(cx.code.blocks[set_in(count)] if is_steady else cx.code.block):
            count = cx.code.let(count, (0, max(bounds(span)[1], 0)))

    def item(at: Expr) -> Variable:
        return number(int, plus(start, times(at, step)))

    return Series(source or Made(range, args), count, item)


def of(cx: Context, variable: Variable) -> Series:
    x = arrays.forced(cx, cx.read(variable))
    if isinstance(x, Series):
        return x
    if isinstance(x, Array):
        return Series(x, x.shape[0], lambda at: views.row(cx, x, at))
    if isinstance(x, TupleVariable) and x.items:
        return Series(x, integer(len(x.items)), lambda at: pick(cx, x.items, at))
    if isinstance(x, ConstantVariable) and type(x.value) is range:
        return of_range(cx, *map(literal, (x.value.start, x.value.stop, x.value.step)), source=x)
    if isinstance(x, UnreadVariable) and type(x.value) is range:
        start, stop, step = (attribute(cx.graph, x.value, x.tracker, n) for n in _RANGE_PARTS)
        if abs(x.value.step) == 1:
            cx.graph.guard_value(step.tracker, x.value.step)
            step = literal(x.value.step)
        return of_range(cx, start, stop, step, source=x)
    raise GraphBreak(f"iteration over {describe(x)}")


def pick(cx: Context, items: Sequence[Variable], at: Expr) -> Variable:
    """An item of a tuple of numbers, or of tuples of them."""
    if (fixed := known(at)) is not None:
        return items[fixed]
    found: list[Any] = list(map(cx.read, items[: _MAX_PICKED + 1]))
    if len(found) <= _MAX_PICKED and all(isinstance(x, Number) for x in found):
        picked: Number = found[0]
        for n, x in enumerate(found[1:], 1):
            picked = numbers.choose(at.eq(n), x, picked)
        return picked
    if len(found) <= _MAX_PICKED and all(isinstance(x, TupleVariable) for x in found):
        columns = zip(*(x.items for x in found), strict=True)
        return TupleVariable(tuple(pick(cx, column, at) for column in columns))
    raise GraphBreak("an item is picked from a tuple of objects")


def _backwards(x: Series, length: Expr, source: Variable) -> Series:
    return Series(source, length, lambda at: x.item(minus(minus(length, ONE), at)), True)


def of_reversed(cx: Context, sequence: Variable, /) -> Series:
    if (x := of(cx, sequence)).is_iterator:
        raise GraphBreak("an iterator is reversed")
    return _backwards(x, x.length, Made(reversed, (x,)))


def _counted(x: Series, start: Expr, source: Variable) -> Series:
    return Series(
        source, x.length, lambda at: TupleVariable((number(int, plus(start, at)), x.item(at))), True
    )


def of_enumerate(cx: Context, iterable: Variable, start: Variable | None = None) -> Series:
    x, start = of(cx, iterable), start or literal(0)
    return _counted(x, _in_reach(cx, start), Made(enumerate, (x, start)))


def _zipped(parts: Sequence[Series], source: Variable) -> Series:
    length = reduce(least, (x.length for x in parts))
    return Series(source, length, lambda at: TupleVariable(tuple(x.item(at) for x in parts)), True)


def of_zip(cx: Context, *iterables: Variable) -> Series:
    parts = tuple(of(cx, x) for x in iterables)
    return _zipped(parts, Made(zip, parts))


def parts_of(iterator: Any) -> tuple[Any, ...]:
    """What is left of an iterator, as it tells `pickle`."""
    _, parts, *state = iterator.__reduce__()
    if type(iterator) is _RANGE_ITERATOR:
        return (parts[0][state[0] or 0 :],)
    return *parts, *state


def _are_distinct(iterator: Any, seen: set[int] | None = None) -> bool:
    seen = set() if seen is None else seen
    if id(iterator) in seen:
        return False
    seen.add(id(iterator))
    inner = parts_of(iterator) if type(iterator) in (zip, enumerate) else ()
    return all(type(x) is int or _are_distinct(x, seen) for x in inner)


def of_iterator(cx: Context, x: Variable, may_count: bool) -> Series:
    """The rest of a real iterator. An `enumerate` cannot be moved on, so it must not be shared."""
    assert isinstance(x, UnreadVariable)
    graph, kind = cx.graph, type(x.value)
    graph.guard("type({}) is {}", x.tracker, kind)
    is_known = kind in (_RANGE_ITERATOR, reversed, zip, *_SEQUENCE_ITERATORS)
    if not is_known and not (kind is enumerate and may_count):
        raise GraphBreak(f"iteration over {describe(x)}")
    real, tracker = parts_of(x.value), CallTracker(parts_of, (x.tracker,))
    graph.guard("len({}) == {}", tracker, len(real))
    parts = [UnreadVariable(part, tracker=ItemTracker(tracker, n)) for n, part in enumerate(real)]
    if kind is zip:
        graph.guard("{}({}) is {}", _are_distinct, x.tracker, _are_distinct(x.value))
        if not _are_distinct(x.value):
            raise GraphBreak("zip() takes from one iterator twice")
        return _zipped([of_iterator(cx, part, may_count) for part in parts], x)
    if kind is enumerate:
        return _counted(of_iterator(cx, parts[0], may_count), _in_reach(cx, parts[1]), x)
    whole = of(cx, parts[0])
    if kind is _RANGE_ITERATOR:
        return Series(x, whole.length, whole.item, True)
    done = _in_reach(cx, parts[1])
    if kind is reversed:
        cx.require(at_most(plus(done, ONE), whole.length))
        return _backwards(whole, plus(done, ONE), x)
    left = greatest(minus(whole.length, done), ZERO)
    return Series(x, left, lambda at: whole.item(plus(done, at)), True)
