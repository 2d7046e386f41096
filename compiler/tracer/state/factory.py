"""Where outside values enter a trace. Reading a value is what creates its guard."""

import operator
from collections.abc import Callable, Mapping, Sequence
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from opgauge.compiler.ir.types import is_supported
from opgauge.compiler.tracer.bytecode.primitives import build_tuple
from opgauge.compiler.tracer.state import memory, sizes
from opgauge.compiler.tracer.state.breaks import GraphBreak, Retrace
from opgauge.compiler.tracer.state.function_graph import (
    FunctionGraph,
    fingerprint,
    is_plain,
)
from opgauge.compiler.tracer.state.trackers import (
    AttributeTracker,
    CallTracker,
    ItemTracker,
    Tracker,
)
from opgauge.compiler.tracer.state.variables import (
    ArrayVariable,
    BuiltinVariable,
    CellVariable,
    ConstantVariable,
    DictVariable,
    DynamicVariable,
    FloatVariable,
    FunctionVariable,
    InstanceVariable,
    ListVariable,
    MethodVariable,
    ObjectVariable,
    TupleVariable,
    UnreadVariable,
    Variable,
)

MAX_ITEMS = 256  # longer containers are not looked into
# Keys in the log: the mutable outside objects that have been read, and those that have changed.
OBJECTS, MUTATED = "outside objects", "mutated objects"
FLOATS = "floats"  # likewise: how many calls of `float` the graph has taken over
RAGGED = "an array whose shape keeps changing"
_NUMPY_CALLABLES = (np.ufunc, type(np.sum))
_MUTABLES: dict[type, Callable[..., Variable]] = {
    list: ListVariable,
    dict: DictVariable,
    CellType: CellVariable,
}


class VariableFactory:
    """Chooses the variable that stands for a value, and guards what the choice relies on."""

    @staticmethod
    def from_value(value: Any, graph: FunctionGraph, tracker: Tracker) -> Variable:
        key = "variable", graph.name(tracker)
        variable: Variable | None = graph.get(key)
        if variable is None:
            graph.put(key, variable := _wrap(value, graph, tracker))
        return variable


def _wrap(value: Any, graph: FunctionGraph, tracker: Tracker) -> Variable:
    kind, source = type(value), graph.name(tracker)
    if value is None or kind is bool:
        graph.guard_value(tracker, value)
        return ConstantVariable(value, tracker=tracker)
    if kind is not tuple and is_plain(value):
        # A NumPy float is mostly a result, which will be another next time.
        varies = graph.history.changed(source, fingerprint(value)) or isinstance(value, np.inexact)
        if varies and not graph.policy.whole and not isinstance(value, np.dtype):
            return dynamic(graph, value, tracker)
        graph.guard_value(tracker, value)
        return ConstantVariable(value, tracker=tracker)
    if _is_singleton(graph, value) and not graph.history.keeps_changing(source, id(value)):
        graph.guard_value(tracker, value)
        if callable(value):
            return BuiltinVariable(value, graph, tracker)
        return ConstantVariable(value, tracker=tracker)
    graph.guard("type({}) is {}", tracker, kind)
    if kind is tuple and len(value) <= MAX_ITEMS:
        return TupleVariable(outside_items(graph, value, tracker), tracker=tracker)
    if kind is FunctionType and graph.policy.may_inline(value):
        template = "{0}.__code__ is {1} and {0}.__globals__ is {2}"
        graph.guard(template, tracker, value.__code__, value.__globals__)
        return FunctionVariable(value.__code__, value.__globals__, value, tracker=tracker)
    if kind is MethodType:
        owner, function = (attribute(graph, value, tracker, n) for n in ("__self__", "__func__"))
        return MethodVariable(owner, function, tracker=tracker)
    if kind is BuiltinFunctionType and type(value.__self__) in (np.ndarray, np.ufunc, list, dict):
        graph.guard("{}.__name__ == {}", tracker, value.__name__)
        owner = attribute(graph, value, tracker, "__self__")
        if source in graph.history.ragged:
            graph.history.ragged.add(graph.name(owner.tracker))
        return MethodVariable(owner, value.__name__, tracker=tracker)
    known = graph.get(("object", id(value)))
    if known is not None:
        graph.guard("{} is {}", tracker, known.tracker)
        return known  # type: ignore[no-any-return]
    if kind is np.ndarray or (graph.policy.device and hasattr(kind, "__cuda_array_interface__")):
        variable = wrap_array(graph, value, tracker)
    else:
        variable = _MUTABLES.get(kind, ObjectVariable)(value, tracker=tracker)
        graph.note(OBJECTS, variable)
    graph.put(("object", id(value)), variable)
    return variable


def _is_singleton(graph: FunctionGraph, value: Any) -> bool:
    """Whether `value` is known by its identity."""
    kind = type(value)
    if kind is BuiltinFunctionType:
        return value.__self__ is None or type(value.__self__) is ModuleType
    if kind is FunctionType:
        return str(value.__module__).partition(".")[0] in ("numpy", "scipy", "functools")
    return kind in (ModuleType, CodeType, *_NUMPY_CALLABLES) or issubclass(kind, type)


def wrap_array(
    graph: FunctionGraph, array: Any, tracker: Tracker, parent: memory.Storage | None = None
) -> Variable:
    is_modelled = is_supported(array.dtype) and not array.dtype.metadata
    if is_modelled and (ghost := sizes.stretched(graph, array, tracker)) is not None:
        return memory.outside_array(graph, array, tracker, parent, ghost)
    if graph.history.keeps_changing(graph.name(tracker), array.shape):
        return ObjectVariable(array, RAGGED, tracker=tracker)
    graph.guard("{}.dtype == {}", tracker, array.dtype)
    if not is_modelled:
        return ObjectVariable(array, f"an array of dtype {array.dtype}", tracker=tracker)
    graph.guard("{0}.shape == {1} and {0}.strides == {2}", tracker, array.shape, array.strides)
    uneven = any(step % array.dtype.itemsize for step in array.strides)
    if type(array) is np.ndarray and not array.flags.aligned:
        graph.guard("not {}.flags.aligned", tracker)
        uneven = True
    if uneven:
        return ObjectVariable(array, "an unaligned array", tracker=tracker)
    return memory.outside_array(graph, array, tracker, parent)


def dynamic(graph: FunctionGraph, value: Any, tracker: Tracker) -> Variable:
    if value is None:
        graph.guard_value(tracker, value)
        return ConstantVariable(value)
    graph.guard("type({}) is {}", tracker, type(value))
    if type(value) is tuple:
        graph.guard("len({}) == {}", tracker, len(value))
        items = (dynamic(graph, x, ItemTracker(tracker, i)) for i, x in enumerate(value))
        return TupleVariable(tuple(items), tracker=tracker)
    if type(value) in (slice, frozenset):  # whose parts could be anything
        graph.guard("{}({})", is_plain, tracker)
    return DynamicVariable(value, tracker=tracker)


def unread(graph: FunctionGraph, value: Any, tracker: Tracker) -> Variable:
    """A value that must be there on every run, even if nothing looks at it."""
    graph.name(tracker)
    return UnreadVariable(value, tracker=tracker)


def attribute(graph: FunctionGraph, owner: Any, tracker: Tracker, name: str) -> Variable:
    return unread(graph, getattr(owner, name), AttributeTracker(tracker, name))


def outside_items(graph: FunctionGraph, items: Any, tracker: Tracker) -> tuple[Variable, ...]:
    guard_length(graph, items, tracker)
    return tuple(UnreadVariable(x, tracker=ItemTracker(tracker, i)) for i, x in enumerate(items))


def guard_length(graph: FunctionGraph, items: Any, tracker: Tracker) -> None:
    source = f"len({graph.name(tracker)})"
    if len(items) > MAX_ITEMS or graph.history.keeps_changing(source, len(items)):
        raise GraphBreak(f"a {type(items).__name__} is long, or its length keeps changing")
    graph.guard("len({}) == {}", tracker, len(items))


def look(graph: FunctionGraph, variable: Variable) -> Variable:
    """The variable, read if it has not been yet."""
    if isinstance(variable, FloatVariable):
        graph.history.escaping.add((FLOATS, graph.get(FLOATS)))
        raise Retrace
    if isinstance(variable, UnreadVariable):
        return VariableFactory.from_value(variable.value, graph, variable.tracker)
    return variable


def literal(value: Any) -> Variable:
    if type(value) is tuple:
        return TupleVariable(tuple(map(literal, value)))
    return ConstantVariable(value)


def is_data(graph: FunctionGraph, variable: Variable) -> bool:
    """Whether the value is known before the graph runs, and cannot change."""
    variable = look(graph, variable)
    if isinstance(variable, TupleVariable):
        return all(is_data(graph, item) for item in variable.items)
    if isinstance(variable, ConstantVariable):
        value = variable.value
        is_builtin_type = type(value) is type and value.__module__ in ("builtins", "numpy")
        return is_plain(value) or is_builtin_type or value in (repr, ascii)
    return isinstance(variable, DynamicVariable)


def example(graph: FunctionGraph, variable: Variable) -> Any:
    """The value that data has on this run."""
    variable = look(graph, variable)
    if isinstance(variable, TupleVariable):
        return tuple(example(graph, item) for item in variable.items)
    if isinstance(variable, ConstantVariable | DynamicVariable):
        return variable.value
    raise GraphBreak(f"Python needs the value of {describe(variable)}")


def source_of(graph: FunctionGraph, variable: Variable) -> Any:
    """A tracker for data that varies, and the value itself for data that does not."""
    variable = look(graph, variable)
    if isinstance(variable, TupleVariable):
        parts = tuple(source_of(graph, item) for item in variable.items)
        varies = any(isinstance(part, Tracker) for part in parts)
        return CallTracker(build_tuple, parts) if varies else parts
    return variable.tracker if isinstance(variable, DynamicVariable) else example(graph, variable)


def constant(graph: FunctionGraph, variable: Variable) -> Any:
    """The value of data, which the trace is specialised to from here on."""
    value, source = example(graph, variable), source_of(graph, variable)
    if isinstance(source, Tracker):
        if graph.history.keeps_changing(f"value of {graph.name(source)}", fingerprint(value)):
            raise GraphBreak(
                "a value that must be constant keeps changing", varying=True, ragged=True
            )
        graph.guard_value(source, value)
    return value


def compute(
    graph: FunctionGraph,
    function: Callable[..., Any],
    args: Sequence[Variable],
    kwargs: Mapping[str, Variable] | None = None,
) -> Variable:
    """Calls a function without effects on data: now, and before each run if the data varies."""
    if function is operator.mod and isinstance(example(graph, args[0]), str | bytes):
        _refuse_numpy_text(graph, args)
    keywords = {name: constant(graph, item) for name, item in (kwargs or {}).items()}
    with np.errstate(all="raise"):  # so that NumPy gives its warning on every call
        result = function(*(example(graph, item) for item in args), **keywords)
    if not is_plain(result):
        raise GraphBreak(f"{describe(ConstantVariable(function))} returns a mutable value")
    if type(result) is str:
        _refuse_numpy_text(graph, args)
    sources = tuple(source_of(graph, item) for item in args)
    if not any(isinstance(source, Tracker) for source in sources):
        return literal(result)
    if keywords:
        return dynamic(
            graph, result, CallTracker(_call, (function, (*keywords.items(),), *sources))
        )
    tracker = CallTracker(function, sources)
    if function is slice:
        return DynamicVariable(result, tracker=tracker)
    return dynamic(graph, result, tracker)


def _call(function: Callable[..., Any], keywords: Any, *args: Any) -> Any:
    return function(*args, **dict(keywords))


def _refuse_numpy_text(graph: FunctionGraph, args: Sequence[Variable]) -> None:
    for item in args:
        if isinstance(item := look(graph, item), TupleVariable):
            _refuse_numpy_text(graph, item.items)
        elif isinstance(item, ConstantVariable) and isinstance(item.value, np.generic):
            raise GraphBreak("the text of a NumPy scalar depends on the print options")


def describe(variable: Variable) -> str:
    """A few words for the reason of a break."""
    if isinstance(variable, ArrayVariable):
        return "an array"
    if isinstance(variable, ObjectVariable) and variable.why:
        return variable.why
    if isinstance(variable, InstanceVariable):
        return f"a {variable.kind.__name__}"
    if isinstance(variable, ConstantVariable | ObjectVariable | DynamicVariable | UnreadVariable):
        value = variable.value
        named = (type, FunctionType, BuiltinFunctionType, *_NUMPY_CALLABLES)
        return (
            str(value.__name__) if issubclass(type(value), named) else f"a {type(value).__name__}"
        )
    return f"a {type(variable).__name__.removesuffix('Variable').lower()}"
