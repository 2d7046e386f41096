"""Tracing for every size of a leading axis.

The arrays that share the size get ghosts that are far longer than any other axis, so each size
that stems from theirs can be told by its value. Python sees only numbers that are computed afresh
for each run. The trace is made for two such lengths, and is kept if nothing else differs.
"""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opgauge.compiler.ir import Array, Shape
from opgauge.compiler.runtime.sizes import Size
from opgauge.compiler.tracer.bytecode.primitives import build_tuple
from opgauge.compiler.tracer.state import layouts
from opgauge.compiler.tracer.state.breaks import GraphBreak
from opgauge.compiler.tracer.state.function_graph import FunctionGraph
from opgauge.compiler.tracer.state.trackers import CallTracker, Tracker
from opgauge.compiler.tracer.state.variables import (
    ConstantVariable,
    DynamicVariable,
    TupleVariable,
    Variable,
)

# Keys in the log: the first array whose size changes, and how far from an end anything looks.
LEADER, REACH = "leader", "reach"
_ARITHMETIC = (operator.add, operator.sub, operator.mul)


class Leader(NamedTuple):
    tracker: Tracker
    array: Array
    ghost: Array
    length: Tracker


def stretched(graph: FunctionGraph, array: Any, tracker: Tracker) -> Array | None:
    """The ghost of an array whose leading size changes, which is then guarded but for that."""
    policy, leader, source = graph.policy, graph.get(LEADER), graph.name(tracker)
    if not policy.length or type(array) is not np.ndarray or not _has_rows(array):
        return None
    shapes: Any = graph.history.forms.get(source, ())
    has_changed = any(x != array.shape and x[1:] == array.shape[1:] for x in shapes if x)
    if not (has_changed or policy.any_size) or source in graph.history.ragged:
        return None
    if leader and len(array) != len(leader.array):
        return None
    guard = "{0}.dtype == {1} and {0}.shape[1:] == {2} and {0}.strides == {3}"
    graph.guard(guard, tracker, array.dtype, array.shape[1:], array.strides)
    ghost = layouts.lengthened(array, policy.length)
    if leader:
        graph.guard("len({}) == {}", tracker, leader.length)
    else:
        graph.put(LEADER, Leader(tracker, array, ghost, CallTracker(len, (tracker,))))
    return ghost


def _has_rows(array: Array) -> bool:
    """Whether its strides could be those of a longer one. A single row can be squeezed away."""
    if not array.ndim or len(array) < 2 or not array.size or not array.flags.aligned:
        return False
    steps = [abs(step) for step, size in zip(array.strides, array.shape) if size > 1]
    is_even = not any(step % array.itemsize for step in array.strides)
    return is_even and steps[0] == max(steps) and not layouts.overlaps_itself(array)


def size_of(graph: FunctionGraph, number: int) -> Size | None:
    return Size.near(number, graph.policy.length) if graph.get(LEADER) else None


def are_changing(graph: FunctionGraph, shape: Sequence[int]) -> bool:
    return any(size_of(graph, number) for number in shape)


def require_fixed(graph: FunctionGraph, shape: Sequence[int]) -> None:
    if are_changing(graph, shape):
        raise GraphBreak("what NumPy does here depends on a size that changes")


def as_variable(graph: FunctionGraph, fact: Any) -> Variable:
    """A fact about a ghost, such as its shape, as Python is to see it."""
    if type(fact) is tuple:
        return TupleVariable(tuple(as_variable(graph, x) for x in fact))
    return _number(graph, fact) if type(fact) is int else ConstantVariable(fact)


def _number(graph: FunctionGraph, number: int) -> ConstantVariable | DynamicVariable:
    if not (size := size_of(graph, number)):
        return ConstantVariable(number)
    tracker = (leader := graph.get(LEADER)).length
    if size.slope != 1:
        tracker = CallTracker(operator.mul, (tracker, size.slope))
    if size.offset:
        tracker = CallTracker(operator.add, (tracker, size.offset))
    return DynamicVariable(size.at(len(leader.array)), tracker=tracker)


def real_shape(graph: FunctionGraph, shape: Shape) -> tuple[Tracker | Shape, Shape]:
    """From that of a ghost: what gives it on each run, and what it is now."""
    found = [_number(graph, size) for size in shape]
    parts = tuple(x.tracker if x.is_outside else x.value for x in found)
    source = shape if parts == shape else CallTracker(build_tuple, parts)
    return source, tuple(x.value for x in found)


def as_shape(graph: FunctionGraph, x: Variable) -> Variable:
    """The reverse of `as_variable`, for an argument that gives the shape of an array."""
    leader = graph.get(LEADER)

    def stand_in(source: Any) -> int | None:
        if source is leader.length:
            return graph.policy.length
        if isinstance(source, CallTracker) and source.function in _ARITHMETIC:
            a, b = map(stand_in, source.arguments)
            return None if a is None or b is None else source.function(a, b)
        return source if type(source) is int else None

    if leader and isinstance(x, TupleVariable):
        return TupleVariable(tuple(as_shape(graph, item) for item in x.items))
    if leader and isinstance(x, DynamicVariable) and (number := stand_in(x.tracker)):
        _reach(graph, number, 0)
        return ConstantVariable(number)
    return x


def note_subscript(graph: FunctionGraph, shape: Sequence[int], key: Sequence[Any]) -> None:
    """Too short an axis would cut a slice off, or bring its two ends together."""
    for number, part in zip(shape, (x for x in key if x is not None)):
        ends = (part.start or 0, part.stop or 0) if type(part) is slice else (part,)
        _reach(graph, number, max(map(abs, ends)))


def _reach(graph: FunctionGraph, number: int, further: int) -> None:
    if size := size_of(graph, number):
        graph.put(REACH, max(graph.get(REACH, 0), abs(size.offset) + further))
