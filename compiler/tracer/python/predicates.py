"""What Python can ask of any value: its truth, identity, length and type."""

from types import FunctionType
from typing import Any

import numpy as np

from opgauge.compiler.tracer.python import attributes, iterators, records
from opgauge.compiler.tracer.state import containers, sizes
from opgauge.compiler.tracer.state.breaks import GraphBreak
from opgauge.compiler.tracer.state.containers import entries_of
from opgauge.compiler.tracer.state.factory import compute, constant, describe, literal, look
from opgauge.compiler.tracer.state.function_graph import FunctionGraph, is_plain
from opgauge.compiler.tracer.state.variables import (
    ArrayVariable,
    ConstantVariable,
    DictVariable,
    DictViewVariable,
    DynamicVariable,
    FunctionVariable,
    InstanceVariable,
    ListVariable,
    MethodVariable,
    ObjectVariable,
    TupleVariable,
    Variable,
)

_MADE = object()
SEQUENCES = ListVariable | TupleVariable
OBJECTS = ObjectVariable | InstanceVariable
_KINDS: dict[type, type] = {TupleVariable: tuple, ListVariable: list, DictVariable: dict}


def truth(graph: FunctionGraph, variable: Variable) -> bool:
    """Which way a branch goes. On a number that varies, that is guarded."""
    x = look(graph, variable)
    if isinstance(x, DynamicVariable):
        graph.guard("{}" if x.value else "not {}", x.tracker)
    if isinstance(x, ConstantVariable | DynamicVariable):
        return bool(x.value)
    if isinstance(x, SEQUENCES | DictVariable | DictViewVariable):
        return truth(graph, length(graph, x))
    if isinstance(x, FunctionVariable | MethodVariable):
        return True
    if isinstance(x, OBJECTS) and not attributes.defines(graph, type_of(x), "__bool__", "__len__"):
        return True
    subject = "array data" if isinstance(x, ArrayVariable) else describe(x)
    raise GraphBreak(f"a branch on {subject}")


def identical(graph: FunctionGraph, x: Variable, y: Variable) -> bool:
    """`x is y`, without a guard on anything else about them."""
    if x is y:
        return True
    (first, first_value), (second, second_value) = map(_identity, (x, y))
    if first_value is not _MADE and second_value is not _MADE:
        if x.is_outside or y.is_outside:
            graph.guard("({} is {}) is {}", first, second, first_value is second_value)
        return first_value is second_value
    pair = look(graph, x), look(graph, y)
    if any(isinstance(v, ConstantVariable) and v.value is None for v in pair):
        return False
    unsure = ConstantVariable | DynamicVariable | TupleVariable | MethodVariable
    if any(isinstance(v, unsure) or getattr(v, "is_scalar", False) for v in pair):
        if type_of(pair[0]) is not type_of(pair[1]):
            return False
        raise GraphBreak("the identity of a number, a tuple or a method is not modelled")
    return pair[0] is pair[1]


def is_equal_only_to_itself(graph: FunctionGraph, x: Variable) -> bool:
    """As the member of an enum is."""
    return isinstance(x, OBJECTS) and not attributes.defines(graph, type_of(x), "__eq__", "__ne__")


def _identity(x: Variable) -> tuple[Any, Any]:
    """The source of an object that exists before the graph runs, and the object."""
    if isinstance(x, ArrayVariable) and x.is_outside:
        return x.tracker, x.storage.real
    if x.is_outside and hasattr(x, "value") and not isinstance(x, DynamicVariable):
        return x.tracker, x.value
    if isinstance(x, ConstantVariable) and _is_unique(x.value):
        return x.value, x.value
    return None, _MADE


def _is_unique(value: Any) -> bool:
    return value is None or type(value) is bool or value is ... or not is_plain(value)


def length(graph: FunctionGraph, variable: Variable, /) -> Variable:
    x = records.as_tuple(graph, look(graph, variable))
    if isinstance(x, ListVariable):
        return containers.list_length(graph, x)
    if isinstance(x, ConstantVariable | DynamicVariable):
        return compute(graph, len, (x,))
    if isinstance(x, OBJECTS):
        raise GraphBreak(f"len() of {describe(x)}", varying=True)
    if isinstance(x, DictVariable):
        return literal(len(entries_of(graph, x)))
    count = iterators.length(graph, x)
    return sizes.as_variable(graph, count) if isinstance(x, ArrayVariable) else literal(count)


def type_of(x: Variable) -> type:
    if isinstance(x, ArrayVariable):
        if x.is_scalar:
            return x.ghost.dtype.type  # type: ignore[no-any-return]
        if not x.graph.policy.device:
            return np.ndarray
    if isinstance(x, OBJECTS):
        return attributes.kind_of(x)
    if isinstance(x, ConstantVariable | DynamicVariable):
        return type(x.value)
    if isinstance(x, FunctionVariable):
        return FunctionType
    if type(x) not in _KINDS:
        raise GraphBreak(f"the type of {describe(x)} is not modelled")
    return _KINDS[type(x)]


def is_instance(graph: FunctionGraph, x: Variable, classes: Variable, /) -> Variable:
    kind, wanted = type_of(look(graph, x)), constant(graph, classes)
    for each in wanted if type(wanted) is tuple else (wanted,):
        is_numeric = getattr(each, "__module__", None) == "numbers"
        if not (type(each) is type or is_numeric) or attributes.defines(graph, kind, "__class__"):
            raise GraphBreak("isinstance() may run code of the user's")
    return literal(issubclass(kind, wanted))
