"""Where paths meet: one value for several, with a parameter for whatever differs between them."""

from collections.abc import Iterator, Sequence
from typing import Any

from opgauge.compiler.ir.types import BOOL, I64
from opgauge.compiler.loops.complexes import joined, part_dtypes, parts
from opgauge.compiler.loops.control import WORD, Block
from opgauge.compiler.loops.expr import FALSE, TRUE, Expr, const
from opgauge.compiler.loops.integers import bounds, equal, hull
from opgauge.compiler.tracer.loops.context import Context, Refused
from opgauge.compiler.tracer.loops.values import (
    KINDS,
    Array,
    Cursor,
    Memory,
    Number,
    Option,
    Unbound,
    dense_strides,
    number,
)
from opgauge.compiler.tracer.state.variables import NULL, TupleVariable, Variable

Flow = Iterator[tuple[Expr, Expr]]


class Wider(Exception):
    """A value is not among those that a loop's head was made for."""


def _read(cx: Context, x: Variable) -> Variable:
    return number(Unbound, FALSE) if x is NULL else cx.read(x)


def _is_dense(x: Variable) -> bool:
    return isinstance(x, Array) and x.is_whole and x.memory.strides == dense_strides(x.shape)


def merged(cx: Context, block: Block, values: Sequence[Variable], is_head: bool) -> Variable:
    """At a loop's head, all but the first value are samples of what later passes will bring."""
    if not is_head and all(x is values[0] for x in values):
        return values[0]
    found: list[Any] = [_read(cx, x) for x in values]
    first = found[0]
    if all(isinstance(x, Number) for x in found):
        return _number(block, [option for x in found for option in x.options], is_head)
    if all(isinstance(x, TupleVariable) for x in found) and len({len(x.items) for x in found}) == 1:
        columns = zip(*(x.items for x in found))
        return TupleVariable(tuple(merged(cx, block, column, is_head) for column in columns))
    if all(isinstance(x, Cursor) for x in found):
        reach = 0, bounds(first.series.length)[1]
        return Cursor(first.series, block.parameter(I64, reach))
    if all(
        _is_dense(x) and (x.dtype, len(x.axes)) == (first.dtype, len(first.axes)) for x in found
    ):
        address, identity = block.parameter(I64), block.parameter(I64)
        if is_head:
            cx.carried.append(identity)
        is_writeable = all(x.memory.is_writeable for x in found)
        memory = Memory(address, identity, first.shape, first.memory.strides, None, is_writeable)
        return cx.holder(first.dtype, memory)
    if len(values) == 1:
        return values[0]
    raise Refused("a variable holds different kinds of object", for_now=True)


def _number(block: Block, options: Sequence[Option], is_head: bool) -> Number:
    """Kinds that have one dtype, as `float` and `np.float64` do, share a register."""
    kinds, shared = dict.fromkeys(x.kind for x in options), {}
    for dtype in dict.fromkeys(x.value.dtype for x in options):
        spans = [bounds(x.value) for x in options if x.value.dtype == dtype == I64]
        spans += [(0, 0)] * (0 < len(spans) < len(options))  # from a path that has none
        span = hull(*spans) if spans and not is_head else WORD
        shared[dtype] = joined(*(block.parameter(each, span) for each in part_dtypes(dtype)))
    if any(x.value.dtype != KINDS[x.kind] for x in options):
        raise Refused("an int has more than 63 bits")
    return Number(
        tuple(
            Option(kind, shared[KINDS[kind]], block.parameter(BOOL) if len(kinds) > 1 else TRUE)
            for kind in kinds
        )
    )


def flow(cx: Context, block: Block, into: Variable, value: Variable) -> Flow:
    """The argument for each parameter of what `merged` gave."""
    if not _is_made_in(block, into):
        if into is not value:
            raise Wider
        return
    x: Any = _read(cx, value)
    if isinstance(into, Number) and isinstance(x, Number):
        yield from _number_flow(into, x)
    elif isinstance(into, TupleVariable) and isinstance(x, TupleVariable):
        if len(into.items) != len(x.items):
            raise Wider
        for pair in zip(into.items, x.items):
            yield from flow(cx, block, *pair)
    elif isinstance(into, Cursor) and isinstance(x, Cursor) and x.series is into.series:
        yield into.position, x.position
    elif isinstance(into, Array) and _is_dense(x):
        if (into.dtype, len(into.axes)) != (x.dtype, len(x.axes)):
            raise Wider
        if into.memory.is_writeable > x.memory.is_writeable:
            raise Wider
        for mine, theirs in zip(into.shape, x.shape):
            cx.require(equal(mine, theirs))
        yield into.memory.address, x.memory.address
        yield into.memory.identity, x.memory.identity
    else:
        raise Wider


def _is_made_in(block: Block, x: Variable) -> bool:
    match x:
        case Number():
            return parts(x.options[0].value)[0] in block.parameters
        case Array():
            return x.memory.address in block.parameters
        case Cursor():
            return x.position in block.parameters
    return isinstance(x, TupleVariable) and any(_is_made_in(block, item) for item in x.items)


def _number_flow(into: Number, x: Number) -> Flow:
    given = {option.kind: option for option in x.options}
    if not given.keys() <= {option.kind for option in into.options}:
        raise Wider
    for kind, value, when in into.options:
        alike = tuple(option for option in x.options if option.value.dtype == value.dtype)
        if kind in given and given[kind].value.dtype != value.dtype:
            raise Refused("an int has more than 63 bits")
        argument = Number(alike).of(lambda y: y.value) if alike else const(0, value.dtype)
        yield from zip(parts(value), parts(argument))
        yield when, given[kind].when if kind in given else FALSE
