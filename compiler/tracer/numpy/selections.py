"""What a boolean mask picks. Its length is unknown, so work on it is done on every element.

That serves while a selection is only computed with, summed, or stored under the same mask. If
Python needs one, tracing starts again and breaks the graph where it was made.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from opgauge.compiler.ir import Value
from opgauge.compiler.ir.values import exact_key
from opgauge.compiler.ops.attrs import is_scalar
from opgauge.compiler.ops.layout import as_shaped
from opgauge.compiler.tracer.numpy.operands import array_of, is_none, stored
from opgauge.compiler.tracer.state import memory
from opgauge.compiler.tracer.state.breaks import GraphBreak
from opgauge.compiler.tracer.state.factory import constant, example, literal, look
from opgauge.compiler.tracer.state.function_graph import FunctionGraph, fingerprint
from opgauge.compiler.tracer.state.variables import NONE, ArrayVariable, SelectionVariable, Variable

UNKNOWN_COUNT = "how many elements a mask selects depends on the data"
_COUNT = "selections"  # a key in the log


def select(x: ArrayVariable, mask: ArrayVariable) -> Variable:
    """The mask picks elements, or vectors along the last axis."""
    graph, rank = x.graph, mask.ghost.ndim
    number = graph.get(_COUNT, 0)
    if number in graph.history.escaping or x.ghost.ndim > rank + 1:
        raise GraphBreak(UNKNOWN_COUNT, ragged=True)
    graph.put(_COUNT, number + 1)
    chosen = _aligned(mask, x)
    return SelectionVariable(
        memory.new_array(graph, memory.read(x), x.ghost),
        memory.new_array(graph, chosen, np.zeros([1] * chosen.ndim, bool)),
        rank,
        number,
    )


def assign(x: ArrayVariable, mask: ArrayVariable, new: Variable) -> None:
    """`x[mask] = new`."""
    chosen, dtype = _aligned(mask, x), x.ghost.dtype
    if isinstance(new, SelectionVariable):
        value = memory.read(new.everything)
        fits = (value.shape, new.rank) == (x.ghost.shape, mask.ghost.ndim)
        fits = fits and _equal(chosen, memory.read(new.mask))
    else:
        value = stored(x.graph, dtype, new)
        fits = not value.ndim
    if not fits:
        raise GraphBreak(UNKNOWN_COUNT)
    memory.write(x, value, chosen)


def _aligned(mask: ArrayVariable, x: ArrayVariable) -> Value:
    """A mask over the leading axes of `x`, in a shape that broadcasts to it."""
    shape = mask.ghost.shape
    if not shape or shape != x.ghost.shape[: len(shape)]:
        raise GraphBreak(UNKNOWN_COUNT, ragged=True)
    return as_shaped(memory.read(mask), shape + (1,) * (x.ghost.ndim - len(shape)))


def axes_of(graph: FunctionGraph, x: SelectionVariable, axis: Variable = NONE) -> Variable:
    """The axes of the whole array that a reduction of `x` along `axis` takes away."""
    if is_none(graph, axis):
        return NONE
    if fingerprint(constant(graph, axis)) != fingerprint(0):
        raise GraphBreak(UNKNOWN_COUNT, ragged=True)
    return literal(tuple(range(x.rank)))


def apply(graph: FunctionGraph, function: Callable[..., Variable], *args: Variable) -> Variable:
    """Traces an elementwise `function` of selections under one mask, and of scalars."""
    picked = [x for x in args if isinstance(x, SelectionVariable)]
    first = min(picked, key=lambda x: x.number)
    for x in (look(graph, item) for item in args):
        if isinstance(x, SelectionVariable):
            fits = (x.everything.ghost.shape, x.rank) == (first.everything.ghost.shape, first.rank)
            fits = fits and _equal(memory.read(x.mask), memory.read(first.mask))
        else:
            fits = x.is_scalar if isinstance(x, ArrayVariable) else is_scalar(example(graph, x))
        if not fits:
            raise GraphBreak(UNKNOWN_COUNT, ragged=True)
    result = function(graph, *(getattr(x, "everything", x) for x in args))
    updated = (x for x in picked if x.everything is result)
    return next(updated, replace(first, everything=array_of(graph, result)))


def _equal(x: Any, y: Any, depth: int = 4) -> bool:
    """Whether two operands are computed alike, as when a mask is spelled out twice."""
    if not (isinstance(x, Value) and isinstance(y, Value)):
        return type(x) is type(y) and exact_key(x) == exact_key(y)
    if x is y or not (depth and x.node and y.node):
        return x is y
    a, b = ((node.op, len(node.inputs), exact_key(node.attrs)) for node in (x.node, y.node))
    return a == b and all(_equal(*pair, depth - 1) for pair in zip(x.node.inputs, y.node.inputs))
