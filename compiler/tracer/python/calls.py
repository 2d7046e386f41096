"""Tracing a call: of a Python function by inlining it, and of a builtin through its model."""

import inspect
import math
import operator
from collections.abc import Sequence
from functools import partial
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from opgauge.compiler.tracer.numpy import elementwise, floats, numpy_calls, selections
from opgauge.compiler.tracer.numpy.operands import leaves_of
from opgauge.compiler.tracer.python import attributes, builtin_calls, contexts, methods, records
from opgauge.compiler.tracer.python.binding import Keywords, bind
from opgauge.compiler.tracer.python.special_methods import special
from opgauge.compiler.tracer.state import containers, sizes
from opgauge.compiler.tracer.state.breaks import Cut, GraphBreak, Pause
from opgauge.compiler.tracer.state.factory import (
    attribute,
    compute,
    describe,
    is_data,
    look,
    unread,
)
from opgauge.compiler.tracer.state.function_graph import FunctionGraph
from opgauge.compiler.tracer.state.trackers import AttributeTracker, ItemTracker, Tracker
from opgauge.compiler.tracer.state.variables import (
    ArrayVariable,
    ConstantVariable,
    DictVariable,
    FloatVariable,
    FunctionVariable,
    GeneratorVariable,
    InstanceVariable,
    MethodVariable,
    ObjectVariable,
    PartialVariable,
    SelectionVariable,
    TupleVariable,
    Variable,
)

# Set on what `jit` returns, so that a trace can look through it.
ORIGINAL = "__opgauge_original__"
_PARTIAL_FIELDS = ("func", "args", "keywords")
_PURE = {int, float, complex, str, repr, ascii, format, round, divmod, range, slice, chr, ord}
_PURE |= {np.dtype, np.result_type, np.promote_types, np.isscalar, np.prod, np.round, np.clip}
_PURE |= {np.issubdtype, np.can_cast, np.broadcast_shapes, np.ndim, np.shape, np.size, np.iterable}
_PURE |= {normalize_axis_index, normalize_axis_tuple, operator.index, issubclass}
_PURE |= {f for f in vars(math).values() if isinstance(f, BuiltinFunctionType)}
# How many of their first arguments may give the size of the result.
_SHAPES: dict[object, int] = {np.zeros: 1, np.ones: 1, np.empty: 1, np.full: 1}
_SHAPES |= {np.arange: 2, np.reshape: 2, np.broadcast_to: 2}
# NumPy writes these in terms of what the tracer models, so their own source is traced.
_INLINED = {"atleast_1d", "atleast_2d", "atleast_3d", "append", "dstack", "unstack"}
_INLINED |= {"fliplr", "flipud", "hsplit", "vsplit", "dsplit"}
_INLINED |= {"diff", "polyval", "trapezoid", "gradient", "sinc", "vector_norm"}
_INLINED |= {"put_along_axis", "_make_along_axis_idx", "rollaxis", "ix_", "matmul", "outer"}


def call(
    graph: FunctionGraph, callee: Variable, args: Sequence[Variable], kwargs: Keywords
) -> Variable:
    callee = look(graph, callee)
    if isinstance(callee, ConstantVariable):
        return _call_constant(graph, callee, args, kwargs)
    if isinstance(callee, MethodVariable):
        if isinstance(callee.function, str):
            owner = look(graph, callee.owner)
            return methods.method(graph, owner, callee.function, args, kwargs)
        return call(graph, callee.function, (callee.owner, *args), kwargs)
    if isinstance(callee, FunctionVariable):
        if callee.code.co_flags & inspect.CO_GENERATOR:
            bind(graph, callee, args, kwargs)
            return GeneratorVariable(callee, tuple(args), kwargs)
        return graph.inline(callee, bind(graph, callee, args, kwargs))
    if isinstance(callee, ObjectVariable) and type(callee.value) is FunctionType:
        wrapper, original = getattr(callee.value, ORIGINAL, (None, None))
        if wrapper is callee.value:
            graph.guard("{} is {}", callee.tracker, wrapper)
            tracker = ItemTracker(AttributeTracker(callee.tracker, ORIGINAL), 1)
            return call(graph, unread(graph, original, tracker), args, kwargs)
        if quiet := contexts.undecorated(graph, callee):
            return call(graph, quiet, args, kwargs)
    if isinstance(callee, PartialVariable):
        return call(graph, callee.function, (*callee.args, *args), {**callee.kwargs, **kwargs})
    if isinstance(callee, ObjectVariable) and type(callee.value) is partial:
        fields = (attribute(graph, callee.value, callee.tracker, n) for n in _PARTIAL_FIELDS)
        function, first, named = (look(graph, field) for field in fields)
        assert isinstance(first, TupleVariable) and isinstance(named, DictVariable)
        keywords = {**containers.entries_of(graph, named), **kwargs}
        if not any(type(x).__name__ == "_PlaceholderType" for x in callee.value.args):
            return call(graph, function, (*first.items, *args), keywords)
    return special(graph, callee, "__call__", args, kwargs)


def _call_constant(
    graph: FunctionGraph, callee: ConstantVariable, args: Sequence[Variable], kwargs: Keywords
) -> Variable:
    function = callee.value
    has_float = FloatVariable in map(type, args) and not kwargs
    if has_float and (result := floats.call(graph, function, args)):
        return result
    if (
        function is float
        and len(args) == 1
        and isinstance(x := look(graph, args[0]), ArrayVariable)
    ):
        return floats.float_of(x)
    if SelectionVariable in map(type, args):
        if function in (np.sum, np.mean):
            return methods.method(graph, args[0], function.__name__, args[1:], kwargs)
        if not kwargs and _is_elementwise(function, len(args)):
            return selections.apply(graph, lambda graph, *xs: call(graph, callee, xs, {}), *args)
    if function is np.errstate.__exit__:
        raise Pause("an errstate that an earlier graph entered is left")
    if function in builtin_calls.FUNCTIONS:
        return builtin_calls.FUNCTIONS[function](graph, *args, **kwargs)
    is_scalar_type = type(function) is type and issubclass(function, np.number | np.bool_)
    is_ufunc = isinstance(function, np.ufunc) and function is getattr(np, function.__name__, None)
    pure = is_scalar_type or is_ufunc or function in _PURE
    if pure and all(is_data(graph, item) for item in (*args, *kwargs.values())):
        return compute(graph, function, args, kwargs)
    if handler := numpy_calls.handler_of(function):
        count = _SHAPES.get(function, 0)
        args = [*(sizes.as_shape(graph, item) for item in args[:count]), *args[count:]]
        return handler(graph, *args, **kwargs)
    if getattr(function, "__name__", None) in _INLINED and function.__module__.startswith("numpy"):
        return _inline_numpy(graph, function, args, kwargs)
    if type(function) is type and records.is_named_tuple(graph, function):
        new = _library_function(function.__new__, AttributeTracker(function, "__new__"))
        return records.new(graph, function, bind(graph, new, (callee, *args), kwargs)[1:])
    if type(function) is type and _is_simple_class(graph, function):
        return _instantiate(graph, function, args, kwargs)
    if pure:
        raise GraphBreak(f"{describe(callee)}() needs a value from the graph", varying=True)
    raise GraphBreak(f"a call of {describe(callee)}")


def _is_elementwise(function: Any, count: int) -> bool:
    if isinstance(function, np.ufunc):
        return function.signature is None and function.nin == count
    if function in (np.where, np.clip):
        return count == 3
    return elementwise.OPERATORS.get(function, "matmul") != "matmul"


def _library_function(function: Any, tracker: Tracker) -> FunctionVariable:
    return FunctionVariable(function.__code__, function.__globals__, function, tracker=tracker)


def _inline_numpy(
    graph: FunctionGraph, function: Any, args: Sequence[Variable], kwargs: Keywords
) -> Variable:
    """Traces NumPy's own source. A break in it is reported as one at the user's call."""
    for leaf in leaves_of(graph, TupleVariable((*args, *kwargs.values()))):
        if isinstance(leaf, ObjectVariable | InstanceVariable):  # it may override the function
            raise GraphBreak(f"an operand is {describe(leaf)}")
    source = inspect.unwrap(function)
    callee = _library_function(source, ItemTracker((source,), 0))
    try:
        return call(graph, callee, args, kwargs)
    except GraphBreak as stop:
        kind = Cut if isinstance(stop, Cut) else GraphBreak
        raise kind(f"in {function.__name__}(), {stop.reason}", ragged=stop.ragged) from None


def _is_simple_class(graph: FunctionGraph, kind: type) -> bool:
    has_init = type(attributes.guarded_attribute(graph, kind, "__init__")) is FunctionType
    return has_init and not attributes.defines(graph, kind, "__new__", "__del__")


def _instantiate(
    graph: FunctionGraph, kind: type, args: Sequence[Variable], kwargs: Keywords
) -> Variable:
    instance = InstanceVariable(kind)
    returned = look(graph, special(graph, instance, "__init__", args, kwargs))
    if not isinstance(returned, ConstantVariable) or returned.value is not None:
        raise TypeError("__init__() should return None")
    return instance
