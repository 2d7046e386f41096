"""The special methods of the user's classes, such as `__getitem__`."""

from collections.abc import Sequence
from types import FunctionType

from opgauge.compiler.tracer.python import attributes
from opgauge.compiler.tracer.python.binding import Keywords
from opgauge.compiler.tracer.state.breaks import GraphBreak
from opgauge.compiler.tracer.state.factory import describe, unread
from opgauge.compiler.tracer.state.function_graph import FunctionGraph
from opgauge.compiler.tracer.state.trackers import AttributeTracker
from opgauge.compiler.tracer.state.variables import InstanceVariable, ObjectVariable, Variable


def special(
    graph: FunctionGraph, owner: Variable, name: str, args: Sequence[Variable], kwargs: Keywords
) -> Variable:
    return graph.call(special_method(graph, owner, name), (owner, *args), kwargs)


def special_method(graph: FunctionGraph, owner: Variable, name: str) -> Variable:
    """A special method that the user's class defines."""
    if isinstance(owner, ObjectVariable | InstanceVariable):
        kind = attributes.kind_of(owner)
        function = attributes.guarded_attribute(graph, kind, name)
        if type(function) is FunctionType and graph.policy.may_inline(function):
            return unread(graph, function, AttributeTracker(kind, name))
    action = "a call of" if name == "__call__" else f"{name.strip('_')} on"
    raise GraphBreak(f"{action} {describe(owner)}", varying=name == "__getitem__")
