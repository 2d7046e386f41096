"""`with` statements. Kernels give no warnings, so a quiet `np.errstate` costs a graph nothing."""

from typing import Any

import numpy as np

from opgauge.compiler.tracer.python.special_methods import special_method
from opgauge.compiler.tracer.state.breaks import GraphBreak
from opgauge.compiler.tracer.state.factory import constant, describe, literal, look, unread
from opgauge.compiler.tracer.state.function_graph import FunctionGraph
from opgauge.compiler.tracer.state.trackers import ItemTracker
from opgauge.compiler.tracer.state.variables import (
    NONE,
    ErrstateVariable,
    InstanceVariable,
    MethodVariable,
    ObjectVariable,
    TupleVariable,
    Variable,
)

QUIET = frozenset({"ignore", "warn"})
# A key in the log: the errstates that the trace is inside of, and that a break must really enter.
ENTERED = "entered errstates"
_DECORATED = np.errstate()(len).__code__


def errstate(graph: FunctionGraph, /, **given: Variable) -> Variable:
    settings = {name: constant(graph, item) for name, item in given.items()}
    if not QUIET.issuperset(settings.values()):
        raise GraphBreak("np.errstate asks for more than warnings")
    np.errstate(**settings)  # NumPy's own check
    return ErrstateVariable(settings)


def errstate_method(graph: FunctionGraph, x: ErrstateVariable, name: str, count: int) -> Variable:
    entered = graph.get(ENTERED, ())
    if (name, count) == ("__enter__", 0) and not graph.get(x):
        graph.put(x, True)
        graph.put(ENTERED, (*entered, x))
    elif name == "__exit__" and entered[-1:] == (x,):
        graph.put(ENTERED, entered[:-1])
    else:
        raise GraphBreak("an errstate is used out of turn")
    return NONE


def spent(state: Any) -> Any:
    """A real errstate that has been entered and left."""
    with state:
        return state


def undecorated(graph: FunctionGraph, function: ObjectVariable) -> Variable | None:
    """The function under a quiet `@np.errstate(...)`."""
    value = function.value
    if value.__code__ is not _DECORATED:
        return None
    names = _DECORATED.co_freevars
    state, inner = (value.__closure__[names.index(name)].cell_contents for name in ("self", "func"))
    if not QUIET.issuperset(state(np.geterr)().values()):
        return None
    graph.guard_value(function.tracker, value)
    return unread(graph, inner, ItemTracker((inner,), 0))


def method_of(graph: FunctionGraph, name: Variable, manager: Variable) -> Variable:
    x, text = look(graph, manager), constant(graph, name)
    if isinstance(x, ErrstateVariable):
        return MethodVariable(x, text)
    if isinstance(x, ObjectVariable | InstanceVariable):
        return MethodVariable(x, special_method(graph, x, text))
    raise GraphBreak(f"a with statement on {describe(x)}")


def enter(graph: FunctionGraph, manager: Variable) -> Variable:
    begin, end = (method_of(graph, literal(name), manager) for name in ("__enter__", "__exit__"))
    return TupleVariable((end, graph.call(begin, (), {})))
