"""Models of Python's builtins, and the table that finds the model of any of its functions."""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from opgauge.compiler.tracer.bytecode import primitives
from opgauge.compiler.tracer.numpy import elementwise
from opgauge.compiler.tracer.python import attributes, contexts, iterators
from opgauge.compiler.tracer.python.methods import extend, method, tuple_of, update
from opgauge.compiler.tracer.python.operators import (
    contains,
    delete_item,
    find_attribute,
    get_attribute,
    get_item,
    on_data,
    operate,
    set_attribute,
    set_item,
)
from opgauge.compiler.tracer.python.predicates import (
    OBJECTS,
    identical,
    is_instance,
    length,
    truth,
    type_of,
)
from opgauge.compiler.tracer.state import containers
from opgauge.compiler.tracer.state.breaks import GraphBreak
from opgauge.compiler.tracer.state.containers import as_key, new_dict, new_list
from opgauge.compiler.tracer.state.factory import (
    compute,
    constant,
    describe,
    is_data,
    literal,
    look,
)
from opgauge.compiler.tracer.state.function_graph import FunctionGraph
from opgauge.compiler.tracer.state.variables import (
    ArrayVariable,
    ConstantVariable,
    DictVariable,
    FunctionVariable,
    IteratorVariable,
    MethodVariable,
    ObjectVariable,
    PartialVariable,
    SuperVariable,
    TupleVariable,
    Variable,
)

_ZERO, _FALSE = literal(0), literal(False)


def _slice(graph: FunctionGraph, start: Variable, stop: Variable) -> Variable:
    return graph.call(literal(slice), (start, stop), {})


def _merge(graph: FunctionGraph, x: Variable, other: Variable) -> Variable:
    if not isinstance(source := look(graph, other), DictVariable):
        raise GraphBreak(f"** on {describe(source)}")
    return update(graph, x, source)


def _dict(graph: FunctionGraph, /, *others: Variable, **named: Variable) -> Variable:
    update(graph, result := new_dict(graph, {}), *others, **named)
    return result


def _zipped_dict(graph: FunctionGraph, keys: Sequence[Variable], values: Sequence[Variable]) -> Any:
    return new_dict(graph, {as_key(graph, key): value for key, value in zip(keys, values)})


def _unpack(graph: FunctionGraph, before: Any, after: Any, iterable: Variable) -> Variable:
    targets = primitives.unpack(before.value, after.value, tuple_of(graph, iterable).items)
    return TupleVariable(tuple(new_list(graph, x) if type(x) is list else x for x in targets))


def _sum(graph: FunctionGraph, iterable: Variable, /, start: Variable = _ZERO) -> Variable:
    """Python adds floats more exactly than `+` does, so leading numbers are left to it."""
    total, numbers = start, []
    for item in iterators.drain(graph, iterable):
        if is_data(graph, item) and is_data(graph, total):
            numbers.append(item)
            continue
        if numbers:
            total, numbers = compute(graph, sum, (TupleVariable(tuple(numbers)), total)), []
        total = operate(operator.add, graph, total, item)
    return compute(graph, sum, (TupleVariable(tuple(numbers)), total)) if numbers else total


def _divmod(graph: FunctionGraph, x: Variable, y: Variable, /) -> Variable:
    if not any(isinstance(look(graph, item), ArrayVariable) for item in (x, y)):
        return on_data(divmod, graph, x, y)
    return TupleVariable(tuple(operate(f, graph, x, y) for f in (operator.floordiv, operator.mod)))


def _reduce(graph: FunctionGraph, function: Variable, iterable: Variable, /, *first: Any) -> Any:
    def step(total: Variable, item: Variable) -> Variable:
        return graph.call(function, (total, item), {})

    return reduce(step, iterators.drain(graph, iterable), *first)


def _partial(graph: FunctionGraph, function: Variable, /, *args: Any, **kwargs: Any) -> Variable:
    callee = look(graph, function)
    is_callable = isinstance(callee, FunctionVariable | MethodVariable) or (
        isinstance(callee, ConstantVariable) and callable(callee.value)
    )
    if not is_callable or any(isinstance(look(graph, item), ObjectVariable) for item in args):
        raise GraphBreak("this partial is not modelled")  # an object may be a placeholder
    return PartialVariable(callee, args, kwargs)


def _extreme(function: Any, graph: FunctionGraph, *args: Variable) -> Variable:
    items = tuple_of(graph, args[0]).items if len(args) == 1 else args
    if any(isinstance(look(graph, item), ArrayVariable) for item in items):
        advice = f"np.{function.__name__}imum does not"
        raise GraphBreak(f"{function.__name__}() branches on array data; {advice}", varying=True)
    return on_data(function, graph, TupleVariable(items))


def _quantify(stop_at: bool, graph: FunctionGraph, iterable: Variable, /) -> Variable:
    iterator = iterators.iterate(graph, iterable)
    for item in iterators.drain(graph, iterator):
        if truth(graph, item) is stop_at:
            if not isinstance(iterator, IteratorVariable):
                raise GraphBreak("a generator is left half-run")
            return literal(stop_at)
    return literal(not stop_at)


def _sorted(graph: FunctionGraph, iterable: Variable, /) -> Variable:
    result = new_list(graph, iterators.drain(graph, iterable))
    containers.list_method(graph, result, "sort")
    return result


def _next(graph: FunctionGraph, iterator: Variable, default: Variable | None = None, /) -> Variable:
    if item := iterators.advance(graph, look(graph, iterator)) or default:
        return item
    raise GraphBreak("an iterator is exhausted")


def _zip(graph: FunctionGraph, *iterables: Variable, strict: Variable = _FALSE) -> Variable:
    sources = tuple(iterators.iterate(graph, item) for item in iterables)
    if not sources:
        raise GraphBreak("zip() of nothing")
    return IteratorVariable(zip, sources, truth(graph, strict))


def _enumerate(graph: FunctionGraph, iterable: Variable, start: Variable = _ZERO) -> Variable:
    first = compute(graph, operator.index, (start,))
    return IteratorVariable(enumerate, (iterators.iterate(graph, iterable), first))


def _map(graph: FunctionGraph, function: Variable, first: Variable, /, *more: Variable) -> Variable:
    return IteratorVariable(map, (function, *(iterators.iterate(graph, x) for x in (first, *more))))


def _super(graph: FunctionGraph, kind: Variable, instance: Variable, /) -> Variable:
    owner, start = look(graph, instance), constant(graph, kind)
    if not isinstance(owner, OBJECTS) or start not in attributes.kind_of(owner).__mro__:
        raise GraphBreak(f"super() of {describe(owner)}")
    return SuperVariable(start, owner)


def _limits(function: Any, graph: FunctionGraph, dtype: Variable) -> Variable:
    return ConstantVariable(function(constant(graph, dtype)))


FUNCTIONS: dict[Any, Callable[..., Variable]] = {
    **{function: partial(operate, function) for function in elementwise.OPERATORS},
    operator.getitem: get_item,
    operator.setitem: set_item,
    operator.delitem: delete_item,
    getattr: get_attribute,
    setattr: lambda graph, x, name, new, /: set_attribute(graph, x, name, new),
    object.__setattr__: lambda graph, x, name, new, /: set_attribute(graph, x, name, new, True),
    divmod: _divmod,
    reduce: _reduce,
    partial: _partial,
    np.errstate: contexts.errstate,
    primitives.context_method: contexts.method_of,
    primitives.enter_context: contexts.enter,
    isinstance: is_instance,
    len: length,
    tuple: tuple_of,
    dict: _dict,
    sum: _sum,
    sorted: _sorted,
    next: _next,
    list.extend: extend,
    zip: _zip,
    enumerate: _enumerate,
    map: _map,
    operator.contains: contains,
    min: partial(_extreme, min),
    max: partial(_extreme, max),
    any: partial(_quantify, True),
    all: partial(_quantify, False),
    np.finfo: partial(_limits, np.finfo),
    np.iinfo: partial(_limits, np.iinfo),
    iter: lambda graph, x, /: iterators.iterate(graph, x),
    reversed: lambda graph, x, /: iterators.reverse(graph, x),
    type: lambda graph, x, /: ConstantVariable(type_of(look(graph, x))),
    bool: lambda graph, x=_FALSE, /: literal(truth(graph, x)),
    list: lambda graph, *iterable: new_list(graph, tuple_of(graph, *iterable).items),
    hasattr: lambda graph, x, name, /: literal(
        find_attribute(graph, look(graph, x), constant(graph, name)) is not None
    ),
    list.append: lambda graph, x, item, /: method(graph, look(graph, x), "append", (item,), {}),
    operator.not_: lambda graph, x, /: literal(not truth(graph, x)),
    operator.is_: lambda graph, x, y, /: literal(identical(graph, x, y)),
    operator.is_not: lambda graph, x, y, /: literal(not identical(graph, x, y)),
    primitives.lacks: lambda graph, x, item: literal(not truth(graph, contains(graph, x, item))),
    primitives.holds: lambda graph, test, x, y: literal(
        truth(graph, operate(test.value, graph, x, y))
    ),
    primitives.get_slice: lambda graph, x, *bounds: get_item(graph, x, _slice(graph, *bounds)),
    primitives.set_slice: lambda graph, new, x, *bounds: set_item(
        graph, x, _slice(graph, *bounds), new
    ),
    primitives.build_tuple: lambda graph, *items: TupleVariable(items),
    primitives.build_list: lambda graph, *items: new_list(graph, items),
    primitives.build_dict: lambda graph, *items: _zipped_dict(graph, items[::2], items[1::2]),
    primitives.build_keyed_dict: lambda graph, keys, *values: _zipped_dict(
        graph, tuple_of(graph, keys).items, values
    ),
    **{f: partial(on_data, f) for f in (primitives.build_string, primitives.format_converted)},
    primitives.update_dict: _merge,
    primitives.extend_list: extend,
    primitives.unpack: _unpack,
    super: _super,
    primitives.super_attribute: lambda graph, name, make, *args: get_attribute(
        graph, graph.call(make, args, {}), name
    ),
}
