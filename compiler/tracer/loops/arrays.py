"""Computing arrays: into new memory, into a view, or folded along some axes."""

import operator
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce

import numpy as np

from opgauge.compiler.ir.types import F32, I64, DType
from opgauge.compiler.loops.arithmetic import DOT, SUM, Combiner
from opgauge.compiler.loops.complexes import COMPLEX, convert, joined, parts
from opgauge.compiler.loops.control import LANE, ONE, ZERO, Place, Sweep, element
from opgauge.compiler.loops.expr import FALSE, TRUE, Expr, Term, select, transform, walk
from opgauge.compiler.loops.integers import (
    at_most,
    equal,
    integer,
    known,
    minus,
    plus,
    times,
    within,
)
from opgauge.compiler.tracer.loops.context import Context
from opgauge.compiler.tracer.loops.numbers import EXACT_AS_FLOAT, across, whole_number
from opgauge.compiler.tracer.loops.values import (
    NUMBER_KINDS,
    Array,
    Elements,
    Lazy,
    Made,
    Number,
    Option,
    number,
)
from opgauge.compiler.tracer.state.breaks import GraphBreak
from opgauge.compiler.tracer.state.variables import ConstantVariable, Variable


def fitted(cx: Context, x: Option, dtype: DType) -> Expr:
    """A scalar in a dtype. One that does not fit is left to NumPy, which may raise or wrap."""
    if x.kind not in NUMBER_KINDS:
        raise GraphBreak(f"a {x.kind.__name__} is used as a number")
    source = x.value.dtype
    if source.kind == "c":
        return convert(x.value, dtype)
    if dtype.kind in "iu" and source.kind == "f":
        return whole_number(cx, x.value, dtype)
    if dtype.kind in "iu":
        cx.require(within(x.value, (np.iinfo(dtype).min, np.iinfo(dtype).max)))
    elif dtype in (F32, COMPLEX[0]) and source.kind in "iu":  # it may be rounded twice
        cx.require(within(x.value, EXACT_AS_FLOAT))
    return convert(x.value, dtype)


def stored(cx: Context, x: Number, dtype: DType) -> Expr:
    return across(cx, lambda y: Option(dtype.type, fitted(cx, y, dtype)), [x]).options[0].value


def filled(shape: Sequence[Expr], value: Expr) -> Lazy:
    return Lazy(value.dtype, tuple(shape), lambda index: value, ())


def converted(x: Elements, dtype: DType) -> Lazy:
    if (x.dtype.kind == "f" and dtype.kind in "iu") or x.dtype.kind == "c" != dtype.kind:
        raise GraphBreak(f"{x.dtype} is cast to {dtype}")
    return Lazy(dtype, x.shape, lambda index: convert(x.at(index), dtype), x.reads)


def broadcast(cx: Context, *shapes: Sequence[Expr]) -> tuple[Expr, ...]:
    """Only an axis that is known to have one element is stretched."""
    result = []
    for axis in range(-max(map(len, shapes)), 0):
        extents = [s[axis] for s in shapes if len(s) >= -axis and s[axis] is not ONE] or [ONE]
        for other in extents[1:]:
            cx.require(equal(extents[0], other))
        result.append(extents[0])
    return tuple(result)


def _lane_axis(shape: Sequence[Expr], arrays: Sequence[Array]) -> int:
    """The axis along which the fewest of the arrays have to jump."""

    def jumps(axis: int) -> int:
        steps = (x.strides[axis] for x in arrays if len(x.axes) >= -axis)
        return 99 if shape[axis] is ONE else sum(step not in (ZERO, ONE) for step in steps)

    return min(range(-1, -len(shape) - 1, -1), key=jumps) + len(shape)


@contextmanager
def _indices(cx: Context, shape: Sequence[Expr], given: dict[int, Expr]) -> Iterator[list[Expr]]:
    """Loops over the axes that are not `given`."""
    with ExitStack() as loops:
        yield [
            given.get(axis) or (ZERO if n is ONE else loops.enter_context(cx.code.repeat(n)))
            for axis, n in enumerate(shape)
        ]


def sweep(cx: Context, target: Array, x: Elements) -> None:
    axis = _lane_axis(target.shape, [target, target, *x.reads])
    with _indices(cx, target.shape, {axis: LANE}) as index:
        extent, pairs = target.shape[axis], [*zip(parts(x.at(index)), parts(target.at(index)))]
        if len(pairs) == 2:
            real, imaginary = ([_as_reals(y, n) for y in pair] for n, pair in enumerate(pairs))
            if real == imaginary and None not in real:
                extent, pairs = times(extent, integer(2)), [real]  # type: ignore[list-item]
        for value, place in pairs:
            cx.code.add(Sweep(extent, value, place))


def _as_reals(root: Expr, part: int) -> Expr | None:
    """If it reads only this part of neighbouring complex numbers, the same for both in turn."""
    new: dict[Term, Expr] = {}
    for term in walk(root, lambda x: LANE not in x.leaves):
        if term.op == "element":
            base, offset, stride, _ = term.args
            if known(stride) != 2 or offset.op != "add" or known(offset.args[1]) != part:
                return None
            new[term] = element(Place(base, offset.args[0], term.dtype), ONE)
        elif LANE in term.args:
            return None
    return transform(root, lambda x: x, lambda x: LANE not in x.leaves, new)


def computed(cx: Context, x: Elements) -> Array:
    """In new memory, in row-major order."""
    cx.work_on(x.shape)
    sweep(cx, result := cx.allocate(x.dtype, x.shape), x)
    return result


def is_pending(x: Variable) -> bool:
    """Whether it is an array that is still to be computed, or a method of one."""
    return isinstance(x, Lazy) or (isinstance(x, Made) and Lazy in map(type, x.parts))


def forced(cx: Context, x: Variable) -> Variable:
    """A value that can be kept."""
    if isinstance(x, Made) and is_pending(x):
        return Made(x.function, tuple(forced(cx, part) for part in x.parts))
    if not isinstance(x, Lazy):
        return x
    if sum(n is not ONE for n in x.shape) > 1 and not x.is_row_major:
        raise GraphBreak("a new array is not in row-major order")
    return computed(cx, x)


def _span(x: Array, along: int) -> tuple[Expr, Expr]:
    """The first and last position on an axis of the memory."""
    start = x.origin[along]
    for extent, _, step in (axis for axis in x.axes if axis.along == along):
        end = plus(start, times(minus(extent, ONE), integer(step)))
        return (start, end) if step > 0 else (end, start)
    return start, start


def _coincide(a: Array, b: Array) -> Expr:
    """Whether two views of one memory have the same element at each index."""
    steps = [[(axis.along, axis.step, axis.extent is ONE) for axis in x.axes] for x in (a, b)]
    if steps[0] != steps[1]:
        return FALSE
    return reduce(operator.and_, map(equal, a.origin, b.origin))


def are_separate(cx: Context, x: Array, y: Array) -> Expr:
    """Whether they lie in arrays that share no memory."""
    mine, theirs = x.memory.identity, y.memory.identity
    are_apart = TRUE if cx.lessons.apart else at_most(ZERO, mine) | at_most(ZERO, theirs)
    return ~equal(mine, theirs) & are_apart


def is_undisturbed(cx: Context, x: Array, target: Array) -> Expr:
    """Whether each element of `x` is read before `target` changes it."""
    is_same = equal(x.memory.identity, target.memory.identity)
    is_reshaped = x.memory.is_reshaped or target.memory.is_reshaped
    if is_same is FALSE or is_reshaped or len(x.origin) != len(target.origin):
        return are_separate(cx, x, target)
    is_safe = _coincide(x, target)
    for along in range(len(x.origin)):
        (low, high), (start, end) = _span(x, along), _span(target, along)
        is_safe |= ~at_most(start, high) | ~at_most(low, end)
    return is_safe if is_same is TRUE else select(is_same, is_safe, are_separate(cx, x, target))


def check_writeable(x: Array) -> None:
    if not x.memory.is_writeable:
        raise GraphBreak("an array that is read-only, or overlaps itself, is written")


def source_for(cx: Context, target: Array, x: Variable) -> Elements:
    """The right side of an assignment, once it is known to fit."""
    if isinstance(x, Number):
        x = filled((), stored(cx, x, target.dtype))
    if not isinstance(x, Array | Lazy) or len(x.shape) > len(target.shape):
        raise GraphBreak("an assignment to a slice is not modelled")
    for mine, theirs in zip(target.shape[::-1], x.shape[::-1]):
        cx.require(TRUE if theirs is ONE else equal(mine, theirs))
    return x


def assign(cx: Context, target: Array, new: Variable) -> None:
    """As in NumPy, all is as if the whole right side were computed first."""
    check_writeable(target)
    x = source_for(cx, target, new)
    if isinstance(x, Array) and x.memory is target.memory and _coincide(x, target) is TRUE:
        return  # as after `+=` on a slice
    given, x = x, converted(x, target.dtype)
    is_safe = reduce(operator.and_, (is_undisturbed(cx, y, target) for y in x.reads), TRUE)
    cx.work_on(target.shape)
    if is_safe is TRUE:
        sweep(cx, target, x)
    elif cx.inputs.evaluate(is_safe) == 0:
        _assign_overlapping(cx, target, given)
    else:
        direct, cx.code.block = cx.code.fork(is_safe)
        _assign_overlapping(cx, target, given)
        other, cx.code.block = cx.code.block, direct
        sweep(cx, target, x)
        cx.code.join(other)
    cx.wrote()


def _assign_overlapping(cx: Context, target: Array, x: Elements) -> None:
    if isinstance(x, Array) and len(target.axes) == 1 and x.strides != target.strides:
        # Here NumPy may make no copy, and what comes out depends on how it walks the two.
        cx.call_back(Made(operator.setitem, (target, ConstantVariable(...), x)))
    else:
        sweep(cx, spare := cx.allocate(target.dtype, target.shape), converted(x, target.dtype))
        sweep(cx, target, spare)


def folded(cx: Context, x: Elements, axes: Sequence[int], combiner: Combiner) -> Array | Number:
    cx.work_on(x.shape)
    kept = [extent for axis, extent in enumerate(x.shape) if axis not in axes]
    result = cx.allocate(x.dtype, kept) if kept else None
    total = fold_into(cx, result, x, axes, combiner)
    return result or number(x.dtype.type, total)


def fold_into(
    cx: Context, result: Array | None, x: Elements, axes: Sequence[int], combiner: Combiner
) -> Expr:
    """If no axis is left, there is no `result`, and the total is returned."""
    if x.dtype.kind == "c" and combiner not in (SUM, DOT):
        raise GraphBreak(f"the {combiner.name} of complex numbers")
    code, lane = cx.code, _lane_axis(x.shape, x.reads)
    counters = {axis: code.register(I64, (0, 2**62)) for axis in axes if axis != lane}
    over = tuple((counter, x.shape[axis]) for axis, counter in counters.items())
    with _indices(cx, x.shape, {**counters, lane: LANE}) as index:
        where = [at for axis, at in enumerate(index) if axis not in axes]
        values = parts(x.at(index))
        total = joined(*(code.register(value.dtype) for value in values))
        target = result.at(where) if result and lane not in axes else total
        for value, place in zip(values, parts(target)):
            code.add(Sweep(x.shape[lane], value, place, combiner, over))
        if result and lane in axes:
            code.write(result.place(where), target)
    return target
