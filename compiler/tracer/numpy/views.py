"""NumPy's functions that return views."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from opgauge.compiler import ops
from opgauge.compiler.ir.types import as_shape, is_complex
from opgauge.compiler.tracer.numpy import creation, indexing
from opgauge.compiler.tracer.numpy.operands import array_of, fixed, fixed_call
from opgauge.compiler.tracer.state import memory
from opgauge.compiler.tracer.state.breaks import GraphBreak
from opgauge.compiler.tracer.state.containers import new_list
from opgauge.compiler.tracer.state.factory import constant, literal
from opgauge.compiler.tracer.state.function_graph import FunctionGraph
from opgauge.compiler.tracer.state.variables import NONE, ArrayVariable, Variable

_ONE, _C = literal(1), literal("C")


def _reshape(
    graph: FunctionGraph, a: Variable, /, shape: Variable, order: Variable = _C
) -> Variable:
    if constant(graph, order) != "C":
        raise GraphBreak("only row-major order is modelled")
    x, sizes = array_of(graph, a), fixed(graph, shape)
    try:
        wanted = np.reshape(x.ghost, sizes, copy=False).shape
    except ValueError:
        x = array_of(graph, creation.copy_of(graph, x, _C))
        wanted = x.ghost.reshape(sizes).shape
    return memory.view(x, "reshape", wanted)


def _ravel(graph: FunctionGraph, a: Variable) -> Variable:
    x = array_of(graph, creation.convert(graph, a))
    return _reshape(graph, x, literal(-1)) if x.ghost.flags.c_contiguous else flatten(x)


def flatten(x: ArrayVariable) -> Variable:
    value = ops.reshape(memory.read(x), -1)
    return memory.new_array(x.graph, value, np.zeros(1, value.dtype))


def _flip(graph: FunctionGraph, m: Variable, axis: Variable = NONE) -> Variable:
    x, axes = array_of(graph, m), fixed(graph, axis)
    rank = x.ghost.ndim
    flipped = range(rank) if axes is None else np.lib.array_utils.normalize_axis_tuple(axes, rank)
    key = tuple(slice(None, None, -1 if i in flipped else None) for i in range(rank))
    return indexing.get(x, literal(key))


def _broadcast_to(graph: FunctionGraph, array: Variable, shape: Variable) -> Variable:
    return memory.view(array_of(graph, array), "broadcast_to", as_shape(fixed(graph, shape)))


def _reshaping(
    function: Any, graph: FunctionGraph, a: Variable, *args: Variable, **kwargs: Variable
) -> Any:
    """A function that only adds or drops axes of size 1."""
    x = array_of(graph, a)
    ghost = fixed_call(graph, partial(function, x.ghost), args, kwargs)
    return x if ghost is x.ghost and not x.is_scalar else memory.view(x, "reshape", ghost.shape)


def _permuting(
    function: Any, graph: FunctionGraph, a: Variable, *args: Variable, **kwargs: Variable
) -> Any:
    """NumPy finds the permutation, on an array whose sizes number its axes."""
    x = array_of(graph, a)
    numbered = np.empty(range(x.ghost.ndim))
    order = fixed_call(graph, partial(function, numbered), args, kwargs).shape
    return memory.view(x, "transpose", order)


def _split(
    function: Any,
    graph: FunctionGraph,
    ary: Variable,
    indices_or_sections: Variable,
    axis: Variable = NONE,
) -> Variable:
    x, along = array_of(graph, ary), 0 if axis is NONE else constant(graph, axis)
    pieces = function(np.arange(x.ghost.shape[along]), fixed(graph, indices_or_sections))
    before = [slice(None)] * (along % x.ghost.ndim)
    keys = [(*before, slice(int(piece[0]), int(piece[-1]) + 1)) for piece in pieces]
    return new_list(graph, (indexing.get(x, literal(key)) for key in keys))


def _rot90(graph: FunctionGraph, m: Variable, k: Variable = _ONE) -> Variable:
    x, turns = array_of(graph, m), constant(graph, k) % 4
    key = tuple(slice(None, None, step) for step in ((1, 1), (1, -1), (-1, -1), (-1, 1))[turns])
    flipped = indexing.get(x, literal(key))
    return _permuting(np.swapaxes, graph, flipped, literal(0), _ONE) if turns % 2 else flipped


def part(name: str, graph: FunctionGraph, val: Variable) -> Variable:
    """The attribute `real` or `imag`."""
    x = array_of(graph, val)
    if x.is_scalar:
        return memory.new_array(graph, ops.get_op(name)(memory.read(x)), x.ghost.dtype.type(0).real)
    if is_complex(x.ghost.dtype):
        return memory.view(x, name, ())
    if name == "imag":
        raise GraphBreak("the imaginary part of a real array is not modelled")
    return x


def _diagonal(graph: FunctionGraph, a: Variable) -> Variable:
    x = array_of(graph, a)
    if x.ghost.ndim != 2:
        raise GraphBreak("only the diagonal of a matrix is modelled")
    return memory.view(x, "diagonal", ())


FUNCTIONS: dict[Any, Callable[..., Variable]] = {
    np.reshape: _reshape,
    np.ravel: _ravel,
    np.flip: _flip,
    np.broadcast_to: _broadcast_to,
    np.diagonal: _diagonal,
    np.rot90: _rot90,
    **{getattr(np, name): partial(part, name) for name in memory.PARTS},
    **{f: partial(_split, f) for f in (np.split, np.array_split)},
    **{f: partial(_reshaping, f) for f in (np.squeeze, np.expand_dims)},
    **{
        f: partial(_permuting, f)
        for f in (np.transpose, np.swapaxes, np.moveaxis, np.matrix_transpose)
    },
}
