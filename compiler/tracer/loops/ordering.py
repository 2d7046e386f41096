"""Sorting, medians and searches."""

import bisect
from collections.abc import Callable
from functools import cache

import numpy as np

from opgauge.compiler.ir.types import F32, F64, I64
from opgauge.compiler.loops.arithmetic import convert, isnan
from opgauge.compiler.loops.control import ONE, ZERO, Place
from opgauge.compiler.loops.expr import Expr, prim, select
from opgauge.compiler.loops.integers import at_most, least, minus
from opgauge.compiler.runtime.support import sort_function
from opgauge.compiler.tracer.loops import arrays, numbers
from opgauge.compiler.tracer.loops.context import Context
from opgauge.compiler.tracer.loops.reductions import elements, in_memory
from opgauge.compiler.tracer.loops.values import (
    NUMBER_KINDS,
    Array,
    Number,
    Option,
    number,
    size_of,
)
from opgauge.compiler.tracer.state.breaks import GraphBreak
from opgauge.compiler.tracer.state.variables import ConstantVariable, Variable

_COST_OF_SORTING = 8  # of an element, beside a sum
_LEFT = ConstantVariable("left")


def _sorted(cx: Context, a: Variable) -> Array:
    """A copy with all its elements in order. NumPy's own routine sorts it, so ties agree."""
    if (x := elements(a)).dtype.kind == "c" or not (function := sort_function(x.dtype)):
        raise GraphBreak(f"a sort of {x.dtype}")
    cx.require(at_most(ONE, size := size_of(x.shape)))
    cx.work_on(x.shape, _COST_OF_SORTING)
    result = arrays.computed(cx, x)
    cx.invoke(cx.inputs.add(function), result.memory.address, size, ZERO)
    return result


def _sort(cx: Context, a: Variable) -> Array:
    if len(elements(a).shape) > 1:
        raise GraphBreak("a sort of a matrix")
    return _sorted(cx, a)


def _median(cx: Context, a: Variable) -> Number:
    x = _sorted(cx, a)
    size, dtype = size_of(x.shape), F32 if x.dtype == F32 else F64
    low, high, last = (
        convert(cx.code.read(Place(x.memory.address, at, x.dtype)), dtype)
        for at in (minus(size, ONE) >> 1, size >> 1, minus(size, ONE))
    )
    cx.require(~isnan(last))
    # NumPy takes a mean of the middle, and its sum starts from +0.
    return number(dtype.type, select((size & 1).ne(0), high + 0.0, (low + high + 0.0) / 2.0))


@cache
def _numpy_bisects() -> bool:
    """In a table that is not sorted, the result depends on how it is searched."""
    table, keys = np.arange(23) * 7 % 23, range(23)
    return all(np.searchsorted(table, x) == bisect.bisect_left(table, x) for x in keys)


def _precedes(a: Expr, b: Expr) -> Expr:
    return (a < b) | (isnan(b) & ~isnan(a))


def _searchsorted(cx: Context, a: Variable, v: Variable, side: Variable = _LEFT) -> Number:
    table, code, which = in_memory(cx, a), cx.code, getattr(side, "value", None)
    if which not in ("left", "right") or not isinstance(v, Number) or not _numpy_bisects():
        raise GraphBreak("this search is not modelled here")
    (size,) = table.shape

    def search(key: Option) -> Option:
        dtype = np.result_type(table.dtype, key.value.dtype)
        if dtype.kind in "bc" or key.kind not in NUMBER_KINDS:
            raise GraphBreak(f"a search for a {key.kind.__name__}")
        wanted, ends = convert(key.value, dtype), [ZERO, size]
        with code.repeat(64 - prim("clz", size), ends):  # the last pass may have nothing to do
            low, high = ends
            middle = least((low + high) >> 1, minus(size, ONE))
            found = convert(code.read(table.place([middle])), dtype)
            is_later = _precedes(found, wanted) if which == "left" else ~_precedes(wanted, found)
            is_later &= low < high
            ends[:] = select(is_later, middle + 1, low), select(is_later, high, middle)
        return Option(I64.type, ends[0])

    return numbers.across(cx, search, [v])


FUNCTIONS: dict[object, Callable[..., Variable]] = {
    np.sort: _sort,
    np.median: _median,
    np.searchsorted: _searchsorted,
}
