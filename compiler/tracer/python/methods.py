"""The methods of the types that are modelled."""

from collections.abc import Mapping, Sequence

import numpy as np

from opgauge.compiler.tracer.numpy import numpy_calls, selections
from opgauge.compiler.tracer.python import contexts, iterators
from opgauge.compiler.tracer.python.predicates import (
    SEQUENCES,
    type_of,
)
from opgauge.compiler.tracer.state import containers, sizes
from opgauge.compiler.tracer.state.breaks import GraphBreak
from opgauge.compiler.tracer.state.containers import as_key, items_of, new_dict
from opgauge.compiler.tracer.state.factory import compute, describe, is_data, look
from opgauge.compiler.tracer.state.function_graph import FunctionGraph
from opgauge.compiler.tracer.state.variables import (
    NONE,
    ArrayVariable,
    ConstantVariable,
    DictVariable,
    DictViewVariable,
    ErrstateVariable,
    ListVariable,
    SelectionVariable,
    TupleVariable,
    Variable,
)


def method(
    graph: FunctionGraph,
    x: Variable,
    name: str,
    args: Sequence[Variable],
    kwargs: Mapping[str, Variable],
) -> Variable:
    if isinstance(x, ArrayVariable):
        args = [sizes.as_shape(graph, item) for item in args] if name == "reshape" else args
        return numpy_calls.method(x, name, *args, **kwargs)
    if isinstance(x, SelectionVariable):
        axes = selections.axes_of(graph, x, *args, **kwargs)
        return numpy_calls.method(x.everything, name, axes, where=x.mask)
    if isinstance(x, ErrstateVariable):
        return contexts.errstate_method(graph, x, name, len(args))
    if isinstance(x, ConstantVariable) and isinstance(x.value, np.ufunc):
        return numpy_calls.ufunc_method(graph, x.value, name, *args, **kwargs)
    if isinstance(x, ConstantVariable) and x.value is dict and len(args) in (1, 2) and not kwargs:
        keys = [as_key(graph, key) for key in iterators.drain(graph, args[0])]
        return new_dict(graph, dict.fromkeys(keys, (*args, NONE)[1]))
    if isinstance(x, ListVariable):
        if name == "extend":
            return extend(graph, x, *args, **kwargs)
        return containers.list_method(graph, x, name, *args, **kwargs)
    if isinstance(x, DictVariable):
        if name == "update":
            return update(graph, x, *args, **kwargs)
        return containers.dict_method(graph, x, name, *args, **kwargs)
    if name == "join":
        args = [tuple_of(graph, item) for item in args]
    is_pure = type_of(x) in (str, tuple, int, float, range, slice) or name in ("item", "astype")
    if is_pure and all(is_data(graph, item) for item in (x, *args)):
        return compute(graph, getattr(type_of(x), name), (x, *args), kwargs)
    raise GraphBreak(f"the method {name} of {describe(x)} is not modelled", varying=True)


def tuple_of(graph: FunctionGraph, iterable: Variable | None = None, /) -> TupleVariable:
    if iterable and isinstance(x := look(graph, iterable), TupleVariable):
        return x
    return TupleVariable(tuple(iterators.drain(graph, iterable)) if iterable else ())


def extend(graph: FunctionGraph, x: Variable, iterable: Variable, /) -> Variable:
    target, source = look(graph, x), look(graph, iterable)
    assert isinstance(target, ListVariable)
    # An iterator sees the list grow, but a list is copied first.
    items = items_of(graph, source) if isinstance(source, SEQUENCES) else None
    for item in iterators.drain(graph, source) if items is None else items:
        containers.list_method(graph, target, "append", item)
    return NONE


def update(graph: FunctionGraph, x: Variable, /, *others: Variable, **named: Variable) -> Variable:
    target = look(graph, x)
    assert isinstance(target, DictVariable) and len(others) <= 1
    for other in (look(graph, item) for item in others):
        pairs = DictViewVariable(other, "items") if isinstance(other, DictVariable) else other
        for pair in tuple_of(graph, pairs).items:
            key, value = tuple_of(graph, pair).items
            containers.set_entry(graph, target, as_key(graph, key), value)
    for name, value in named.items():
        containers.set_entry(graph, target, name, value)
    return NONE
