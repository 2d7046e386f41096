"""NumPy's functions that make, copy and convert arrays."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from opgauge.compiler import ops
from opgauge.compiler.ir import Value
from opgauge.compiler.ir.types import as_dtype, as_shape
from opgauge.compiler.ops.layout import as_shaped
from opgauge.compiler.tracer.numpy.operands import (
    array_of,
    as_array,
    fixed,
    fixed_call,
    from_nested,
    probe,
    stored,
)
from opgauge.compiler.tracer.state import layouts, memory
from opgauge.compiler.tracer.state.breaks import GraphBreak
from opgauge.compiler.tracer.state.containers import new_list
from opgauge.compiler.tracer.state.factory import constant, literal, look
from opgauge.compiler.tracer.state.function_graph import FunctionGraph
from opgauge.compiler.tracer.state.variables import (
    NONE,
    ArrayVariable,
    ListVariable,
    ObjectVariable,
    TupleVariable,
    Variable,
)

MAX_CONSTANT_SIZE = 1 << 22
_K, _C, _XY, _TRUE = map(literal, ("K", "C", "xy", True))


def copy_of(graph: FunctionGraph, a: Variable, order: Variable = _K, dtype: Any = None) -> Variable:
    x = array_of(graph, a)
    value = _cast(memory.read(x), dtype)
    small = np.array(layouts.miniature(x.ghost), dtype, order=constant(graph, order))
    return memory.new_array(graph, value, small)


def _cast(x: Value, dtype: Any) -> Value:
    return ops.identity(x) if (value := memory.converted(x, dtype)) is x else value


def astype(
    graph: FunctionGraph,
    x: Variable,
    dtype: Variable,
    order: Variable = _K,
    *,
    copy: Variable | None = None,
) -> Variable:
    array, wanted = array_of(graph, x), as_dtype(constant(graph, dtype))
    if array.is_scalar:
        return scalar_of(wanted.type, graph, array)
    keep = copy is not None and not constant(graph, copy)
    return convert(graph, x, dtype, order, copy=NONE if keep else _TRUE)


def scalar_of(kind: type[np.generic], graph: FunctionGraph, x: Variable, /) -> Variable:
    """`np.float32(x)` for an `x` that the graph computes."""
    if isinstance(look(graph, x), ListVariable | TupleVariable):
        return convert(graph, x, literal(kind))
    array, dtype = array_of(graph, x), np.dtype(kind)
    if dtype.kind in "iu" and not array.ghost.ndim and not np.can_cast(array.ghost.dtype, dtype):
        raise GraphBreak(f"a scalar of dtype {array.ghost.dtype} may not fit {dtype}")
    if array.ghost.ndim:
        return convert(graph, array, literal(dtype))
    return memory.new_array(graph, _cast(memory.read(array), dtype), np.zeros((), dtype)[()])


def convert(
    graph: FunctionGraph,
    a: Variable,
    dtype: Variable = NONE,
    order: Variable = NONE,
    *,
    copy: Variable = NONE,
) -> Variable:
    """`np.asarray`, which is `np.array` without a needless copy."""
    a, wanted, layout = look(graph, a), constant(graph, dtype), constant(graph, order) or "K"
    copies = constant(graph, copy)
    if copies not in (None, True) or layout not in ("K", "C", "F"):
        raise GraphBreak("this copy= or order= is not modelled")
    if not isinstance(a, ArrayVariable) or a.is_scalar:
        return from_nested(graph, a, wanted, layout)
    fits = wanted is None or np.dtype(wanted) == a.ghost.dtype
    if (
        fits
        and not copies
        and (layout == "K" or getattr(a.ghost.flags, f"{layout.lower()}_contiguous"))
    ):
        return a
    return copy_of(graph, a, literal(layout), wanted)


def _new_array(
    graph: FunctionGraph,
    object: Variable,
    dtype: Variable = NONE,
    *,
    copy: Variable = _TRUE,
    order: Variable = NONE,
    subok: Variable = NONE,
    ndmin: Variable = NONE,
) -> Variable:
    constant(graph, subok)  # no subclass gets this far
    x = array_of(graph, convert(graph, object, dtype, order, copy=copy))
    missing = operator.index(0 if ndmin is NONE else constant(graph, ndmin)) - x.ghost.ndim
    return memory.view(x, "reshape", (1,) * missing + x.ghost.shape) if missing > 0 else x


def _contiguous(order: str, graph: FunctionGraph, a: Variable, dtype: Variable = NONE) -> Variable:
    if not array_of(graph, a).ghost.ndim:
        raise GraphBreak("an array of rank 0 gains an axis")
    return convert(graph, a, dtype, literal(order))


def _filled(graph: FunctionGraph, shape: Any, small: Any, fill: Variable) -> Variable:
    value = stored(graph, as_dtype(small.dtype), look(graph, fill))
    if value.ndim:
        raise GraphBreak("a fill value is an array")
    if value.node and value.node.op == "full":
        value = graph.create("full", **{**value.node.attrs, "shape": shape})
    return memory.new_array(graph, memory.fitted(value, small.dtype, shape), small)


def _full(
    graph: FunctionGraph,
    shape: Variable,
    fill_value: Variable,
    dtype: Variable = NONE,
    order: Variable = _C,
) -> Variable:
    sizes = as_shape(fixed(graph, shape))
    small = literal(tuple(min(n, 2) for n in sizes))
    return _filled(graph, sizes, probe(graph, np.full, small, fill_value, dtype, order), fill_value)


def _full_like(
    graph: FunctionGraph,
    a: Variable,
    fill_value: Variable,
    dtype: Variable = NONE,
    order: Variable = _K,
) -> Variable:
    small = probe(graph, np.full_like, a, fill_value, dtype, order)
    return _filled(graph, array_of(graph, a).ghost.shape, small, fill_value)


def _uniform(
    make: Any, fill: float, graph: FunctionGraph, *args: Variable, **kwargs: Variable
) -> Any:
    if not args:
        return make(graph, fill_value=literal(fill), **kwargs)
    return make(graph, args[0], literal(fill), *args[1:], **kwargs)


def _untouched(graph: FunctionGraph, *args: Variable, **kwargs: Variable) -> Variable:
    return memory.allocated_lazily(_uniform(_full, 0.0, graph, *args, **kwargs))


def _fixed_array(function: Any, graph: FunctionGraph, *args: Variable, **kwargs: Variable) -> Any:
    """An array that depends only on constants is made once, by NumPy."""
    with np.errstate(all="raise"):
        made = fixed_call(graph, function, args, kwargs)
    if function is np.arange and made.dtype.kind == "i" and made.size > 1:
        start, step = int(made[0]), int(made[1]) - int(made[0])
        bounds = {"start": start, "stop": start + step * made.size, "step": step}
        return memory.new_array(graph, graph.create("arange", **bounds, dtype=made.dtype), made)
    return _embedded(graph, made)


def _embedded(graph: FunctionGraph, array: Any) -> Variable:
    if type(array) is tuple:
        return TupleVariable(tuple(_embedded(graph, x) for x in array))
    if type(array) is not np.ndarray or array.size > MAX_CONSTANT_SIZE:
        raise GraphBreak("a constant is not a small array")
    as_dtype(array.dtype)
    return memory.new_array(graph, graph.add_constant(array), array)


def _meshgrid(
    graph: FunctionGraph, *vectors: Variable, indexing: Variable = _XY, sparse: Variable = NONE
) -> Variable:
    values = [memory.read(array_of(graph, as_array(graph, x))) for x in vectors]
    small = probe(graph, np.meshgrid, *vectors, indexing=indexing, sparse=sparse)
    axes = list(range(len(values)))
    if constant(graph, indexing) == "xy":
        axes[:2] = axes[1::-1]
    full = tuple(values[axis].size for axis in axes)
    grids = []
    for axis, value, like in zip(axes, values, small):
        line = tuple(n if i == axis else 1 for i, n in enumerate(full))
        shape = line if constant(graph, sparse) else full
        value = memory.fitted(as_shaped(value, line), value.dtype, shape)
        grids.append(memory.new_array(graph, value, like))
    return TupleVariable(tuple(grids)) if type(small) is tuple else new_list(graph, grids)


def grid(graph: FunctionGraph, maker: ObjectVariable, key: Variable) -> Variable:
    """`np.mgrid[key]` or `np.ogrid[key]`."""
    graph.guard_value(maker.tracker, maker.value)
    return _embedded(graph, fixed_call(graph, maker.value.__getitem__, [key], {}))


_CONSTANTS: list[Any] = [np.arange, np.linspace, np.logspace, np.geomspace, np.indices]
_CONSTANTS += [
    np.eye,
    np.identity,
    np.tri,
    np.triu_indices,
    np.tril_indices,
    np.hanning,
    np.hamming,
]
FUNCTIONS: dict[Any, Callable[..., Variable]] = {
    np.astype: astype,
    np.asarray: convert,
    np.asanyarray: convert,
    np.array: _new_array,
    np.copy: lambda graph, a, order=_K: copy_of(graph, a, order),
    np.ascontiguousarray: partial(_contiguous, "C"),
    np.asfortranarray: partial(_contiguous, "F"),
    np.meshgrid: _meshgrid,
    np.full: _full,
    np.full_like: _full_like,
    np.ones: partial(_uniform, _full, 1.0),
    **dict.fromkeys([np.zeros, np.empty], _untouched),
    **{
        f: partial(_uniform, _full_like, float(f is np.ones_like))
        for f in (np.zeros_like, np.ones_like, np.empty_like)
    },
    **{f: partial(_fixed_array, f) for f in _CONSTANTS},
}
