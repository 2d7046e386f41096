"""Python's operators, subscripts and attributes, on any kind of variable."""

import operator
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from opgauge.compiler.tracer.numpy import creation, elementwise, indexing, numpy_calls
from opgauge.compiler.tracer.python import attributes, records
from opgauge.compiler.tracer.python.methods import extend, tuple_of
from opgauge.compiler.tracer.python.predicates import (
    OBJECTS,
    SEQUENCES,
    identical,
    is_equal_only_to_itself,
    truth,
    type_of,
)
from opgauge.compiler.tracer.python.special_methods import special
from opgauge.compiler.tracer.state import containers
from opgauge.compiler.tracer.state.breaks import GraphBreak, Handover
from opgauge.compiler.tracer.state.containers import as_key, items_of, new_list
from opgauge.compiler.tracer.state.factory import (
    compute,
    constant,
    describe,
    is_data,
    literal,
    look,
)
from opgauge.compiler.tracer.state.function_graph import FunctionGraph, is_plain
from opgauge.compiler.tracer.state.variables import (
    NONE,
    ArrayVariable,
    ConstantVariable,
    DictVariable,
    DynamicVariable,
    ListVariable,
    MethodVariable,
    ObjectVariable,
    SelectionVariable,
    SuperVariable,
    TupleVariable,
    Variable,
)

_ARRAY_METHODS = {name for name in dir(np.ndarray) if callable(getattr(np.ndarray, name))}


def operate(function: Callable[..., Any], graph: FunctionGraph, *args: Variable) -> Variable:
    args = tuple(look(graph, item) for item in args)
    first, last, name = args[0], args[-1], elementwise.OPERATORS[function]
    if function is operator.iadd and isinstance(first, ListVariable):
        if isinstance(last, ArrayVariable):
            raise GraphBreak("an array is added to a list")
        extend(graph, first, last)
        return first
    if any(isinstance(item, ArrayVariable) for item in args):
        return elementwise.operate(graph, function, *args)
    if isinstance(first, SEQUENCES) and (function is not operator.imul):
        make = TupleVariable if isinstance(first, TupleVariable) else partial(new_list, graph)
        if name == "add" and isinstance(last, SEQUENCES) and type(first) is type(last):
            return make(items_of(graph, first) + items_of(graph, last))
        if name == "multiply" and type(count := constant(graph, last)) is int and count <= 256:
            return make(items_of(graph, first) * count)
    if all(is_data(graph, item) for item in args):
        return compute(graph, function, args)
    if name in ("equal", "not_equal") and all(is_equal_only_to_itself(graph, x) for x in args):
        return literal(identical(graph, *args) is (name == "equal"))
    culprit = next(item for item in args if not is_data(graph, item))
    raise GraphBreak(f"an operand is {describe(culprit)}", varying=True)


def get_item(graph: FunctionGraph, container: Variable, key: Variable, /) -> Variable:
    x = records.as_tuple(graph, look(graph, container))
    if isinstance(x, ArrayVariable):
        return indexing.get(x, key)
    if isinstance(x, ObjectVariable) and (x.value is np.mgrid or x.value is np.ogrid):
        return creation.grid(graph, x, key)
    if isinstance(x, ObjectVariable) and x.value is np.s_:
        graph.guard_value(x.tracker, x.value)
        return key
    if isinstance(x, SEQUENCES):
        return containers.get_item(graph, x, key)
    if isinstance(x, DictVariable):
        if (found := containers.look_up(graph, x, as_key(graph, key))) is None:
            raise KeyError(as_key(graph, key))
        return found
    if isinstance(x, ConstantVariable | DynamicVariable) and is_plain(x.value):
        return compute(graph, operator.getitem, (x, key))
    return special(graph, x, "__getitem__", (key,), {})


def set_item(graph: FunctionGraph, container: Variable, key: Variable, new: Variable, /) -> Any:
    x = look(graph, container)
    if isinstance(x, ArrayVariable):
        indexing.assign(x, key, new)
    elif isinstance(x, ListVariable):
        is_slice = type(constant(graph, key)) is slice
        containers.list_method(
            graph, x, "__setitem__", key, tuple_of(graph, new) if is_slice else new
        )
    elif isinstance(x, DictVariable):
        containers.set_entry(graph, x, as_key(graph, key), new)
    else:
        special(graph, x, "__setitem__", (key, new), {})
    return NONE


def delete_item(graph: FunctionGraph, container: Variable, key: Variable, /) -> Variable:
    x = look(graph, container)
    if isinstance(x, ListVariable):
        containers.list_method(graph, x, "__delitem__", key)
    elif isinstance(x, DictVariable):
        containers.delete_entry(graph, x, as_key(graph, key))
    else:
        special(graph, x, "__delitem__", (key,), {})
    return NONE


def contains(graph: FunctionGraph, container: Variable, item: Variable, /) -> Variable:
    x = look(graph, container)
    if isinstance(x, DictVariable):
        return literal(containers.look_up(graph, x, as_key(graph, item)) is not None)
    if not truth(graph, on_data(operator.eq, graph, item, item)):
        raise GraphBreak("a NaN is found by its identity")
    items = tuple_of(graph, x) if isinstance(x, SEQUENCES) else x
    return on_data(operator.contains, graph, items, item)


def on_data(function: Callable[..., Any], graph: FunctionGraph, *args: Variable) -> Variable:
    for item in args:
        if not is_data(graph, item):
            raise GraphBreak(
                f"Python needs the value of {describe(look(graph, item))}", varying=True
            )
    return compute(graph, function, args)


def get_attribute(graph: FunctionGraph, owner: Variable, which: Variable, *default: Any) -> Any:
    found = find_attribute(graph, look(graph, owner), name := constant(graph, which))
    if (found is None and not default) or len(default) > 1:
        raise AttributeError(name)
    return found or default[0]


def find_attribute(graph: FunctionGraph, x: Variable, name: str) -> Variable | None:
    is_unmodelled_array = isinstance(x, ObjectVariable) and issubclass(type(x.value), np.ndarray)
    if name == "resize" and (is_unmodelled_array or isinstance(x, ArrayVariable)):
        raise Handover("resize() counts the references to an array")
    if isinstance(x, ArrayVariable):
        return numpy_calls.attribute(x, name) or MethodVariable(x, name)
    if isinstance(x, SelectionVariable) and name in ("sum", "mean"):
        return MethodVariable(x, name)
    if isinstance(x, SuperVariable):
        return attributes.of_super(graph, x, name)
    if isinstance(x, ObjectVariable) and type(x.value) is np.ndarray and name in _ARRAY_METHODS:
        return MethodVariable(x, name)
    if isinstance(x, OBJECTS):
        if getter := attributes.property_getter(graph, x, name):
            return graph.call(getter, (x,), {})
        return attributes.of_object(graph, x, name)
    if isinstance(x, ConstantVariable) and type(x.value) is ModuleType:
        return attributes.of_module(graph, x, name)
    if isinstance(x, ConstantVariable) and isinstance(x.value, type):
        if (x.value, name) == (dict, "fromkeys"):
            return MethodVariable(x, name)
        if (x.value, name) == (object, "__setattr__"):
            return literal(object.__setattr__)
        return attributes.of_class(graph, x.value, name)
    if isinstance(x, ConstantVariable) and isinstance(x.value, np.finfo | np.iinfo):
        return compute(graph, partial(getattr, x.value), (literal(name),))
    if isinstance(x, ConstantVariable) and isinstance(x.value, np.dtype) and name == "type":
        return literal(x.value.type)
    if isinstance(x, SEQUENCES | DictVariable | ConstantVariable | DynamicVariable):
        member = getattr(type_of(x), name, None)
        if callable(member) and not name.startswith("_"):
            return MethodVariable(x, name)
        if member is not None and is_data(graph, x):
            return compute(graph, getattr, (x, literal(name)))
    raise GraphBreak(f"the attribute {name} of {describe(x)} is not modelled")


def set_attribute(
    graph: FunctionGraph, owner: Variable, name: Variable, new: Variable, /, direct: bool = False
) -> Any:
    if type(text := constant(graph, name)) is not str:
        raise TypeError("an attribute name must be a string")
    if isinstance(owner := look(graph, owner), ArrayVariable) and not owner.is_scalar:
        numpy_calls.set_attribute(owner, text, new)
    else:
        attributes.set_attribute(graph, owner, text, new, direct)
    return NONE
