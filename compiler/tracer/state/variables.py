"""What the tracer holds in place of values. Variables never change: their contents are logged."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import CodeType
from typing import TYPE_CHECKING, Any

from opgauge.compiler.ir import Array
from opgauge.compiler.tracer.state.function_graph import FunctionGraph
from opgauge.compiler.tracer.state.trackers import DanglingTracker, Tracker

if TYPE_CHECKING:
    from opgauge.compiler.tracer.state.memory import Storage, View


@dataclass(eq=False, repr=False)
class Variable:
    tracker: Tracker = field(default=DanglingTracker(), kw_only=True)

    @property
    def is_outside(self) -> bool:
        """Whether the value exists without the graph having run."""
        return not isinstance(self.tracker, DanglingTracker)


@dataclass(eq=False, repr=False)
class UnreadVariable(Variable):
    """An outside value that nothing has looked at yet, and so has no guard."""

    value: Any


@dataclass(eq=False, repr=False)
class ConstantVariable(Variable):
    """The same on every run: immutable data, or one particular module, class or function."""

    value: Any


class BuiltinVariable(ConstantVariable):
    """A function that is not made of bytecode. Calling it on variables traces the call."""

    def __init__(self, function: Callable[..., Any], graph: FunctionGraph, tracker: Tracker):
        super().__init__(function, tracker=tracker)
        self.graph = graph

    def __call__(self, *args: Variable, **kwargs: Variable) -> Variable:
        return self.graph.call(self, args, kwargs)


@dataclass(eq=False, repr=False)
class DynamicVariable(Variable):
    """Immutable data of a known type, computed afresh before each run. `value` is this run's."""

    value: Any


@dataclass(eq=False, repr=False)
class ObjectVariable(Variable):
    """An object of which only the type is known, and the attributes that have been read."""

    value: Any
    why: str = ""  # what keeps it from being modelled, where that is not just its type


@dataclass(eq=False, repr=False)
class InstanceVariable(Variable):
    """An object of a plain class that was made while tracing."""

    kind: type


@dataclass(eq=False, repr=False)
class ArrayVariable(Variable):
    """A view of a storage. `ghost` has the view's dtype, shape and strides, but not its data."""

    graph: FunctionGraph
    storage: Storage
    views: tuple[View, ...]
    ghost: Array
    is_scalar: bool = False  # a NumPy scalar, not an array of rank 0


@dataclass(eq=False, repr=False)
class SelectionVariable(Variable):
    """`everything[mask]`, of two arrays that nothing else refers to."""

    everything: ArrayVariable
    mask: ArrayVariable  # with axes of size 1 added, so that it broadcasts
    rank: int  # of the mask as it was given
    number: int  # how many subscripts had made a selection before the one that it stems from


@dataclass(eq=False, repr=False)
class FloatVariable(Variable):
    """A Python float that the graph computes, as a NumPy scalar of float64."""

    scalar: ArrayVariable


@dataclass(eq=False, repr=False)
class TupleVariable(Variable):
    items: tuple[Variable, ...]


@dataclass(eq=False, repr=False)
class ListVariable(Variable):
    value: Any = None  # the real list, if it is an outside one


@dataclass(eq=False, repr=False)
class DictVariable(Variable):
    value: Any = None


@dataclass(eq=False, repr=False)
class DictViewVariable(Variable):
    owner: DictVariable
    kind: str  # keys, values or items


@dataclass(eq=False, repr=False)
class CellVariable(Variable):
    value: Any = None


@dataclass(eq=False, repr=False)
class FunctionVariable(Variable):
    code: CodeType
    globals: dict[str, Any]
    value: Any = None
    parts: Mapping[str, Variable] = field(default_factory=dict)  # if it was made while tracing


@dataclass(eq=False, repr=False)
class MethodVariable(Variable):
    """`function` is a Python function, or the name of a method of a type that is modelled."""

    owner: Variable
    function: Variable | str


@dataclass(eq=False, repr=False)
class PartialVariable(Variable):
    function: Variable
    args: tuple[Variable, ...]
    kwargs: Mapping[str, Variable]


@dataclass(eq=False, repr=False)
class ErrstateVariable(Variable):
    """An `np.errstate` that only ignores or warns. The log has whether it was entered."""

    settings: Mapping[str, str]


@dataclass(eq=False, repr=False)
class SuperVariable(Variable):
    kind: type
    owner: ObjectVariable | InstanceVariable


@dataclass(eq=False, repr=False)
class IteratorVariable(Variable):
    """What `maker(*sources)` returns. The log has how many items it has given."""

    maker: Callable[..., Any]
    sources: tuple[Variable, ...]
    strict: bool = False


@dataclass(eq=False, repr=False)
class GeneratorVariable(Variable):
    """It is traced only if one instruction runs it from start to end."""

    function: FunctionVariable
    args: tuple[Variable, ...]
    kwargs: Mapping[str, Variable]


# An unbound local, an empty cell, a deleted name, or the empty slot of a call.
NULL = Variable()
NONE = ConstantVariable(None)
