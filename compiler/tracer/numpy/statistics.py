"""NumPy's statistics and its lookups in tables, step for step as NumPy computes them."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from opgauge.compiler import ops
from opgauge.compiler.ir import Value
from opgauge.compiler.ir.types import F64, I32, I64, Shape, is_float, is_integer
from opgauge.compiler.ops.gather import take_clamped
from opgauge.compiler.ops.layout import as_shaped, permuted
from opgauge.compiler.ops.reduction import reduced_shape
from opgauge.compiler.tracer.numpy.operands import array_of, as_array, fixed, is_none
from opgauge.compiler.tracer.numpy.reductions import floating, refuse
from opgauge.compiler.tracer.state import memory
from opgauge.compiler.tracer.state.breaks import GraphBreak, Pause
from opgauge.compiler.tracer.state.factory import constant, literal
from opgauge.compiler.tracer.state.function_graph import FunctionGraph
from opgauge.compiler.tracer.state.memory import converted
from opgauge.compiler.tracer.state.variables import NONE, ArrayVariable, TupleVariable, Variable

MAX_TABLE = 128
_TEN = literal(10)


def _median(a: Value, axis: int | Shape | None = None, *, keepdims: bool = False) -> Value:
    """NumPy's sort uses vectors, and so is quicker than the selection in its own median."""
    axes = tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(axis, a.ndim)
    kept = reduced_shape(a.shape, axes, False)
    moved = permuted(a, [*(i for i in range(a.ndim) if i not in axes), *axes])
    ordered = ops.sort(ops.reshape(moved, (*kept, -1)), -1)
    count, largest = ordered.shape[-1], ordered[..., -1]
    middle = ops.mean(ordered[..., (count - 1) // 2 : count // 2 + 1], -1)
    middle = ops.where(ops.isnan(largest), largest, middle) if is_float(a.dtype) else middle
    return as_shaped(middle, reduced_shape(a.shape, axes, keepdims))


def _cov(
    m: Value, y: Value | None = None, rowvar: bool = True, bias: bool = False, ddof: Any = None
) -> Value:
    def variables(x: Value, are_rows: bool) -> Value:
        if x.ndim not in (1, 2):
            raise GraphBreak("only the covariance of vectors and matrices is modelled")
        return converted(x[None] if x.ndim == 1 else x if are_rows else x.T, F64)

    rows = variables(m, rowvar)
    if y is not None:
        rows = ops.concatenate([rows, variables(y, rowvar or y.shape[0] == 1)], 0)
    freedom = rows.shape[1] - (int(not bias) if ddof is None else operator.index(ddof))
    if freedom <= 0:
        raise GraphBreak("there are no degrees of freedom left")
    centred = rows - ops.mean(rows, 1, True)
    return ops.squeeze(ops.matmul(centred, centred, trans_b=True) * (1 / freedom))


def _corrcoef(x: Value, y: Value | None = None, rowvar: bool = True) -> Value:
    c = _cov(x, y, rowvar)
    if not c.ndim:
        return c / c
    spreads = ops.sqrt(memory.diagonal(c))
    return ops.clip(c / spreads[:, None] / spreads, -1, 1)


def _last_at_most(table: Value, x: Value) -> Value:
    """By bisection, the last place in a sorted `table` that holds at most `x`, or else 0."""
    place: Any = np.int64(0)
    length = table.size
    while half := length // 2:
        ahead = place + half
        found = take_clamped(table, ahead, 0) if isinstance(ahead, Value) else table[half]
        place, length = ops.where(found <= x, ahead, place), length - half
    assert isinstance(place, Value)
    return place


def limit_table(graph: FunctionGraph, table: Variable) -> None:
    if graph.policy.may_cut and array_of(graph, as_array(graph, table)).ghost.size > MAX_TABLE:
        raise Pause("NumPy searches a long table faster, if the data is in order")


def _require_table(table: Value) -> None:
    if table.ndim != 1 or table.size < 2:
        raise GraphBreak("only a table of two or more numbers is modelled")
    refuse(~ops.all(table[:-1] <= table[1:]))


def interp(x: Value, xp: Value, fp: Value, left: Any = None, right: Any = None) -> Value:
    x, xp, fp = (converted(each, F64) for each in (x, xp, fp))
    if xp.shape != fp.shape or any(np.ndim(end) for end in (left, right)):
        raise GraphBreak("the points and values do not match")
    _require_table(xp)
    refuse(ops.any((abs(xp) > 1e300) | (abs(fp) > 1e300)))  # NumPy has rules for infinite steps
    place, slopes = _last_at_most(xp, x), (fp[1:] - fp[:-1]) / (xp[1:] - xp[:-1])
    x0, y0, slope = (take_clamped(table, place, 0) for table in (xp, fp, slopes))
    y = ops.where(ops.equal(x, x0), y0, slope * (x - x0) + y0)
    y = ops.where(x < xp[0], fp[0] if left is None else left, y)
    return ops.where(x > xp[-1], fp[-1] if right is None else right, y)


def _tally(bins: Value, count: int, weights: Value | None) -> Value:
    """How many of `bins` are each number below `count`. Those that equal it are left out."""
    if weights is not None and weights.shape != bins.shape:
        raise GraphBreak("the weights do not match the data")
    amounts = ops.full(bins.shape, 1, I64) if weights is None else converted(weights, F64)
    zeros = ops.full((count + 1,), 0, amounts.dtype)
    return ops.scatter_clamped(zeros, amounts, converted(bins, I64), 0, add=True)[:count]


def _bincount(x: Value, weights: Value | None = None, minlength: int = 0) -> Value:
    if not minlength or x.ndim != 1 or not np.can_cast(x.dtype, I64):
        raise GraphBreak("the length of bincount() depends on the data", ragged=True)
    x = converted(x, I64)
    refuse(ops.any((x < 0) | (x >= minlength)))
    return _tally(x, operator.index(minlength), weights)


def histogram(
    graph: FunctionGraph,
    a: Variable,
    bins: Variable = _TEN,
    range: Variable = NONE,
    density: Variable = NONE,
    weights: Variable = NONE,
) -> Variable:
    x, bins = memory.read(array_of(graph, as_array(graph, a))), as_array(graph, bins)
    amounts = None if is_none(graph, weights) else floating(memory.read(array_of(graph, weights)))
    if amounts is not None and (amounts.shape != x.shape or isinstance(bins, ArrayVariable)):
        raise GraphBreak("only weights of the data's shape, in even bins, are modelled")
    x = ops.reshape(x if is_integer(x.dtype) else floating(x), -1)
    if isinstance(bins, ArrayVariable):
        limit_table(graph, bins)
        _require_table(edges := memory.read(bins))
        found = _last_at_most(edges, x)
    else:
        edges = _even_edges(graph, x, operator.index(constant(graph, bins)), fixed(graph, range))
        bins = memory.new_array(graph, edges, np.zeros(1, edges.dtype))
        found = _even_bin(edges, x := converted(x, edges.dtype))
    count, inside = edges.size - 1, (x >= edges[0]) & (x <= edges[-1])
    found = ops.where(inside, ops.minimum(found, count - 1), count)
    totals = _tally(found, count, None if amounts is None else ops.reshape(amounts, -1))
    totals = totals if amounts is None else converted(totals, amounts.dtype)
    if constant(graph, density):
        totals = totals / converted(edges[1:] - edges[:-1], F64) / ops.sum(totals)
    return TupleVariable((memory.new_array(graph, totals, np.zeros(1, totals.dtype)), bins))


def _even_edges(graph: FunctionGraph, x: Value, count: int, ends: Any) -> Value:
    fixed_edges = np.histogram_bin_edges(np.zeros(0, x.dtype), count, ends)
    if ends is not None:
        return graph.add_constant(fixed_edges)
    first, last = (converted(end(x), fixed_edges.dtype) for end in (ops.min, ops.max))
    is_flat = ops.equal(first, last)
    first, last = ops.where(is_flat, first - 0.5, first), ops.where(is_flat, last + 0.5, last)
    steps = graph.create("arange", start=0, stop=count + 1)
    edges = converted(steps, first.dtype) * ((last - first) / count) + first
    edges = ops.where(steps < count, edges, last)
    refuse(~ops.all(edges[:-1] < edges[1:]))
    return edges


def _even_bin(edges: Value, x: Value) -> Value:
    """A guess that rounding may have put one off, and then the edges' own word."""
    count = edges.size - 1
    guess = ops.minimum(ops.cast((x - edges[0]) / (edges[-1] - edges[0]) * count, I32), count - 1)
    low, high = (take_clamped(table, converted(guess, I64), 0) for table in (edges, edges[1:]))
    return ops.where(x < low, guess - 1, ops.where(x >= high, guess + 1, guess))


STATISTICS: dict[Any, Callable[..., Value]] = {
    np.median: _median,
    np.cov: _cov,
    np.corrcoef: _corrcoef,
    np.bincount: _bincount,
}
