"""Python floats that the graph computes, as `float(x.sum())` gives.

They serve for arithmetic, beside arrays, and as results. If anything else looks at one, tracing
starts again and breaks the graph at the latest call of `float`.
"""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from opgauge.compiler import ops
from opgauge.compiler.ir.types import F64, is_float
from opgauge.compiler.ir.values import has_complex
from opgauge.compiler.ops.attrs import is_scalar
from opgauge.compiler.ops.elementwise import promotable
from opgauge.compiler.tracer.numpy import elementwise
from opgauge.compiler.tracer.numpy.operands import array_of
from opgauge.compiler.tracer.numpy.reductions import refuse
from opgauge.compiler.tracer.state import memory
from opgauge.compiler.tracer.state.breaks import GraphBreak
from opgauge.compiler.tracer.state.factory import FLOATS, compute, example, look
from opgauge.compiler.tracer.state.function_graph import FunctionGraph
from opgauge.compiler.tracer.state.variables import (
    ArrayVariable,
    ConstantVariable,
    DynamicVariable,
    FloatVariable,
    Variable,
)

# Python's floats and NumPy's agree on these, short of a zero divisor or a negative root.
_ARITHMETIC = {"add", "subtract", "multiply", "divide", "negative", "positive", "absolute", "sqrt"}


def float_of(x: ArrayVariable) -> Variable:
    graph, count = x.graph, x.graph.get(FLOATS, 0) + 1
    if x.ghost.ndim or graph.policy.whole or (FLOATS, count) in graph.history.escaping:
        raise GraphBreak("Python needs the value of float()", varying=True)
    graph.put(FLOATS, count)
    return FloatVariable(_as_scalar(graph, x, F64))


def call(graph: FunctionGraph, function: Any, args: Sequence[Variable]) -> Variable | None:
    """Traces a call with such a float among `args`, if it is one of those that can be."""
    if function is operator.setitem and isinstance(new := args[-1], FloatVariable):
        x = look(graph, args[0])
        holds_floats = isinstance(x, ArrayVariable) and is_float(x.ghost.dtype)
        return _traced(graph, function, (x, args[1], new.scalar)) if holds_floats else None
    name = "sqrt" if function is math.sqrt else elementwise.OPERATORS.get(function)
    ufunc = getattr(np, name) if name else function
    if not isinstance(ufunc, np.ufunc) or ufunc.nin != len(args) or name == "power":
        return None
    numbers = [1.0 if isinstance(x, FloatVariable) else _number_like(graph, x) for x in args]
    if any(x is None for x in numbers):
        return None
    # A Python float takes the precision of the arrays beside it.
    dtypes = ufunc.resolve_dtypes((*map(promotable, numbers), *[None] * ufunc.nout))
    scalars = [
        _as_scalar(graph, x.scalar, dtype) if isinstance(x, FloatVariable) else x
        for x, dtype in zip(args, dtypes)
    ]
    if not name or any(hasattr(x, "dtype") for x in numbers):
        return _traced(graph, function, scalars)
    if name not in _ARITHMETIC or has_complex(numbers):
        return None
    if name == "sqrt":
        refuse(memory.read(array_of(graph, scalars[0])) < 0)
    elif name == "divide":
        _refuse_zero(graph, look(graph, scalars[1]))
    return FloatVariable(array_of(graph, _traced(graph, ufunc, scalars)))


def _number_like(graph: FunctionGraph, x: Variable) -> Any:
    """A stand-in for an array or a number, or None for anything else."""
    if isinstance(x := look(graph, x), ArrayVariable):
        return x.ghost
    is_known = isinstance(x, ConstantVariable | DynamicVariable)
    return example(graph, x) if is_known and is_scalar(example(graph, x)) else None


def _refuse_zero(graph: FunctionGraph, divisor: Variable) -> None:
    if isinstance(divisor, ArrayVariable):
        refuse(ops.equal(memory.read(divisor), 0))
    else:
        compute(
            graph, operator.truediv, (ConstantVariable(1), divisor)
        )  # raises, now or as a guard


def _as_scalar(graph: FunctionGraph, x: ArrayVariable, dtype: np.dtype[Any]) -> ArrayVariable:
    value = memory.converted(memory.read(x), dtype)
    return memory.new_array(graph, value, dtype.type(0))


def _traced(graph: FunctionGraph, function: Any, args: Sequence[Variable]) -> Variable:
    return graph.call(ConstantVariable(function), args, {})
