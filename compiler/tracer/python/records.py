"""Named tuples: objects with attributes, which can be taken apart like tuples too."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from opgauge.compiler.tracer.python import attributes
from opgauge.compiler.tracer.state.function_graph import FunctionGraph
from opgauge.compiler.tracer.state.variables import (
    InstanceVariable,
    ObjectVariable,
    TupleVariable,
    Variable,
)


def is_named_tuple(graph: FunctionGraph, kind: Any) -> bool:
    """Whether `kind` is made, indexed and iterated over just as `namedtuple` left it."""
    maker = getattr(kind.__new__, "__globals__", {}).get("__name__", "")
    if not maker.startswith("namedtuple_"):
        return False
    find = partial(attributes.guarded_attribute, graph, kind)
    find("__new__")
    inherited = ("__init__", "__iter__", "__getitem__", "__len__")
    is_tuple = all(find(name) is getattr(tuple, name) for name in inherited)
    return is_tuple and all(type(find(name)) is attributes.FIELD for name in kind._fields)


def new(graph: FunctionGraph, kind: Any, items: Sequence[Variable]) -> Variable:
    graph.put(record := InstanceVariable(kind), dict(zip(kind._fields, items)))
    return record


def as_tuple(graph: FunctionGraph, x: Variable) -> Variable:
    """The items of a named tuple. All else stays as it is."""
    if not isinstance(x, ObjectVariable | InstanceVariable):
        return x
    kind: Any = attributes.kind_of(x)
    if not is_named_tuple(graph, kind):
        return x
    return TupleVariable(tuple(attributes.of_object(graph, x, n) or x for n in kind._fields))
