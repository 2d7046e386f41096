"""The bytecode tracer behind `jit`: NumPy code in; graphs, guards and a log of effects out."""

from opgauge.compiler.tracer.dispatch.api import explain, jit, trace
from opgauge.compiler.tracer.dispatch.explanation import Explanation
from opgauge.compiler.tracer.python.interpreter import Trace as FunctionGraph
from opgauge.compiler.tracer.state.breaks import Break, GraphBreak, GraphBreakError
from opgauge.compiler.tracer.state.factory import VariableFactory
from opgauge.compiler.tracer.state.function_graph import Memo
from opgauge.compiler.tracer.state.trackers import (
    AttributeTracker,
    CallTracker,
    DanglingTracker,
    ItemTracker,
    LocalTracker,
    Tracker,
)
from opgauge.compiler.tracer.state.variables import BuiltinVariable, Variable

__all__ = [
    "AttributeTracker",
    "Break",
    "BuiltinVariable",
    "CallTracker",
    "DanglingTracker",
    "Explanation",
    "FunctionGraph",
    "GraphBreak",
    "GraphBreakError",
    "ItemTracker",
    "LocalTracker",
    "Memo",
    "Tracker",
    "Variable",
    "VariableFactory",
    "explain",
    "jit",
    "trace",
]
