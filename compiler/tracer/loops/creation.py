"""NumPy's functions that make arrays."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from opgauge.compiler.ir.types import F64, I64, DType
from opgauge.compiler.loops.complexes import convert
from opgauge.compiler.loops.control import ZERO
from opgauge.compiler.loops.expr import FALSE, Expr, const, select
from opgauge.compiler.loops.integers import at_most, greatest, integer, minus, overflows
from opgauge.compiler.tracer.bytecode.primitives import build_list
from opgauge.compiler.tracer.loops import arrays, numbers, ufuncs
from opgauge.compiler.tracer.loops.context import Context
from opgauge.compiler.tracer.loops.reductions import elements
from opgauge.compiler.tracer.loops.values import (
    NUMBER_KINDS,
    NUMPY_KINDS,
    Array,
    Lazy,
    Made,
    Number,
    either,
)
from opgauge.compiler.tracer.state.breaks import GraphBreak
from opgauge.compiler.tracer.state.factory import describe
from opgauge.compiler.tracer.state.variables import ConstantVariable, TupleVariable, Variable

_CLIP = importlib.import_module("numpy._core.umath").clip


def is_list(x: Variable) -> bool:
    """A list can change, so one is modelled only on its way into a call."""
    return isinstance(x, Made) and x.function is build_list


def _is_sequence(x: Variable) -> bool:
    return isinstance(x, TupleVariable) or is_list(x)


def items_of(cx: Context, x: Any) -> list[Any]:
    if not _is_sequence(x):
        raise GraphBreak(f"the items of {describe(x)} are needed")
    return list(map(cx.read, x.parts if is_list(x) else x.items))


def is_none(x: Variable) -> Expr:
    return numbers.is_none(x) if isinstance(x, Number) else FALSE


def _dtype(x: Variable | None, default: DType) -> DType:
    if x is None or is_none(x) is not FALSE:
        return default
    if not isinstance(x, ConstantVariable) or np.dtype(x.value).type not in NUMPY_KINDS:
        raise GraphBreak("a dtype is not modelled")
    if np.dtype(x.value) != (dtype := NUMPY_KINDS[np.dtype(x.value).type]):
        raise GraphBreak("a dtype is not in this machine's byte order")
    return dtype


def sizes_of(cx: Context, shape: Variable) -> list[Expr]:
    parts = items_of(cx, shape) if _is_sequence(shape) else [shape]
    if not parts or any(y.kind is bool for x in parts for y in getattr(x, "options", ())):
        raise GraphBreak("a shape is not modelled")
    return [numbers.index_of(cx, x) for x in parts]


def _extents(cx: Context, shape: Variable) -> list[Expr]:
    for extent in (extents := sizes_of(cx, shape)):
        cx.require(at_most(ZERO, extent))
    return extents


def _new(fill: int, cx: Context, shape: Variable, dtype: Variable | None = None) -> Variable:
    return arrays.computed(cx, arrays.filled(_extents(cx, shape), const(fill, _dtype(dtype, F64))))


def _full(cx: Context, shape: Variable, fill_value: Number, dtype: Variable | None = None) -> Array:
    (own,) = {x.value.dtype for x in fill_value.options}
    value = arrays.stored(cx, fill_value, _dtype(dtype, own))
    return arrays.computed(cx, arrays.filled(_extents(cx, shape), value))


def _like(fill: int, cx: Context, a: Variable, dtype: Variable | None = None) -> Variable:
    value = const(fill, _dtype(dtype, (x := elements(a)).dtype))
    return Lazy(value.dtype, x.shape, lambda index: value, x.reads)


def _arange(cx: Context, *ends: Number) -> Array:
    if not 0 < len(ends) < 3 or any(y.kind is not int for x in ends for y in x.options):
        raise GraphBreak("this range is not modelled here")
    start, stop = [ZERO, *(numbers.index_of(cx, x) for x in ends)][-2:]
    cx.require(~overflows("sub", stop, start))
    count = greatest(minus(stop, start), ZERO)
    return arrays.computed(cx, Lazy(I64, (count,), lambda index: index[-1] + start, ()))


def _eye(cx: Context, N: Number, *, dtype: Variable | None = None) -> Array:
    (size,), kind = _extents(cx, N), _dtype(dtype, F64)
    ones = Lazy(kind, (size, size), lambda index: convert(index[-1].eq(index[-2]), kind), ())
    return arrays.computed(cx, ones)


def astype(cx: Context, a: Variable, dtype: Variable | None = None) -> Variable:
    return arrays.converted(elements(a), _dtype(dtype, elements(a).dtype))


def _where(cx: Context, condition: Variable, x: Any, y: Any, /) -> Variable:
    def samples(z: Any) -> list[Any]:
        return [o.kind(0) for o in z.options] if isinstance(z, Number) else [elements(z).dtype]

    (dtype,) = {np.result_type(a, b) for a in samples(x) for b in samples(y)}
    test, first, second = (
        arrays.filled((), arrays.stored(cx, z, kind))
        if isinstance(z, Number)
        else arrays.converted(z, kind)
        for z, kind in ((elements(condition), np.dtype(bool)), (x, dtype), (y, dtype))
    )
    shape = arrays.broadcast(cx, test.shape, first.shape, second.shape)
    reads = (*test.reads, *first.reads, *second.reads)
    return Lazy(dtype, shape, lambda at: select(test.at(at), first.at(at), second.at(at)), reads)


def array(cx: Context, object: Variable, dtype: Variable | None = None) -> Variable:
    """Of another array, or of rows of numbers."""
    if not _is_sequence(object):
        return astype(cx, object, dtype)
    leaves, shape = [object], list[int]()
    while leaves and all(map(_is_sequence, leaves)):
        rows = [items_of(cx, x) for x in leaves]
        (length,) = set(map(len, rows))
        leaves, shape = [x for row in rows for x in row], [*shape, length]
    found = [x for x in leaves if isinstance(x, Number)]
    kinds = [[NUMBER_KINDS[y.kind] for y in x.options] for x in found]
    # The dtype is the same on every run if some item always has it.
    widest = np.result_type(*(each for options in kinds for each in options))
    is_sure = any(set(options) == {widest} for options in kinds)
    if len(found) < len(leaves) or not (is_sure or dtype):
        raise GraphBreak("the items of a new array are not modelled")
    result = cx.allocate(_dtype(dtype, widest), list(map(integer, shape)))
    for x, index in zip(found, np.ndindex(*shape)):
        value = arrays.stored(cx, x, result.dtype)
        cx.code.write(result.place(list(map(integer, index))), value)
    return result


def _clip(cx: Context, a: Variable, a_min: Variable, a_max: Variable) -> Variable:
    if isinstance(a, Number):  # NumPy first makes it an array, so a Python number is not weak
        a = either(x._replace(kind=NUMBER_KINDS[x.kind].type) for x in a.options)
    return ufuncs.apply(cx, _CLIP, a, a_min, a_max)


FUNCTIONS: dict[object, Callable[..., Variable]] = {
    np.where: _where,
    np.clip: _clip,
    np.array: array,
    np.full: _full,
    np.arange: _arange,
    np.eye: _eye,
    np.identity: _eye,
    np.copy: lambda cx, a: astype(cx, a),
    **{f: partial(_new, f is np.ones) for f in (np.zeros, np.empty, np.ndarray, np.ones)},
    **{f: partial(_like, f is np.ones_like) for f in (np.zeros_like, np.empty_like, np.ones_like)},
}
