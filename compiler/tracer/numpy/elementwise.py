"""Operators and ufuncs on arrays."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from opgauge.compiler import ops
from opgauge.compiler.ir import Value
from opgauge.compiler.ir.types import is_float
from opgauge.compiler.ops import OPS
from opgauge.compiler.tracer.numpy import creation
from opgauge.compiler.tracer.numpy.formulas import UFUNCS, scipy_name
from opgauge.compiler.tracer.numpy.operands import (
    array_of,
    as_array,
    check_fits_int64,
    is_none,
    operand,
    probe,
    scalar_input,
)
from opgauge.compiler.tracer.numpy.reductions import refuse
from opgauge.compiler.tracer.state import memory
from opgauge.compiler.tracer.state.breaks import GraphBreak
from opgauge.compiler.tracer.state.factory import describe, literal, look
from opgauge.compiler.tracer.state.function_graph import FunctionGraph
from opgauge.compiler.tracer.state.variables import (
    NONE,
    ArrayVariable,
    ConstantVariable,
    DynamicVariable,
    Variable,
)

_ARITHMETIC = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "pow": "power",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "matmul": "matmul",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "left_shift",
    "rshift": "right_shift",
}
_OTHERS = {
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "eq": "equal",
    "ne": "not_equal",
    "neg": "negative",
    "pos": "positive",
    "invert": "invert",
    "abs": "absolute",
}
IN_PLACE = {getattr(operator, f"__i{name}__"): op for name, op in _ARITHMETIC.items()}
OPERATORS: dict[Callable[..., Any], str] = {
    **{getattr(operator, f"__{name}__"): op for name, op in (_ARITHMETIC | _OTHERS).items()},
    **IN_PLACE,
    abs: "absolute",
    pow: "power",
}
_SCIPY_OPS = {"erf": "erf", "expit": "sigmoid", "xlogy": "xlogy"}
# NumPy computes these powers of floats with the simpler ufunc too.
_SIMPLE_POWERS = {2: "square", 0.5: "sqrt", -1: "reciprocal"}


def apply(graph: FunctionGraph, name: str, variables: Sequence[Variable]) -> Value:
    operands = [operand(graph, variable) for variable in variables]
    if name == "power":
        base, exponent = operands
        if isinstance(base, Value) and type(exponent) in (int, float):
            if is_float(base.dtype) and exponent in _SIMPLE_POWERS:
                return OPS[_SIMPLE_POWERS[exponent]](base)
            if base.dtype.kind == "b":
                raise GraphBreak("a power of booleans")
    for item in operands if name.startswith("logical") else ():
        check_fits_int64(item)
    if name in UFUNCS:
        return UFUNCS[name](*operands)
    op: Any = OPS[name]
    if any(isinstance(x, DynamicVariable) for x in operands):
        weak = [type(x.value)(1) if isinstance(x, DynamicVariable) else x for x in operands]
        operands = [
            scalar_input(graph, x, dtype) if isinstance(x, DynamicVariable) else x
            for x, dtype in zip(operands, op.dtypes(*weak))
        ]
    value: Value = op.apply(operands, {}, tape=graph.tape).output
    if name == "power" and value.dtype.kind == "i" and isinstance(operands[1], Value):
        refuse(operands[1] < 0)  # even if nothing uses the power
    return value


def call(
    graph: FunctionGraph,
    function: Callable[..., Any],
    name: str,
    args: Sequence[Variable],
    out: Variable | None = None,
    mask: Variable | None = None,
) -> Variable:
    """Traces `function`, which computes the op `name`."""
    args = [as_array(graph, item) for item in args]
    value = apply(graph, name, args)
    if out is not None:
        return store(graph, value, out, partial(probe, graph, function, *args), mask)
    if mask is not None:
        raise GraphBreak("where= without out= leaves elements unset")
    return memory.new_array(graph, value, probe(graph, function, *args))


def store(
    graph: FunctionGraph,
    value: Value,
    out: Variable,
    check: Callable[..., Any],
    mask: Variable | None = None,
) -> Variable:
    """Writes a result to `out=`, `where=mask`. `check` lets NumPy refuse the cast or the rank."""
    out = look(graph, out)
    if not isinstance(out, ArrayVariable):
        raise GraphBreak(f"out= is {describe(out)}")
    if mask is None:
        check(out=out)
    else:
        check(out=out, where=mask)
        new = memory.fitted(value, out.ghost.dtype, out.ghost.shape)
        value = ops.where(memory.read(array_of(graph, mask)), new, memory.read(out))
    memory.write(out, value)
    return out


def operate(graph: FunctionGraph, function: Callable[..., Any], *args: Variable) -> Variable:
    if not all(isinstance(x, ArrayVariable | ConstantVariable | DynamicVariable) for x in args):
        # Only an array makes an array of a list: a NumPy integer may repeat it.
        if not any(isinstance(x, ArrayVariable) and x.ghost.ndim for x in args):
            raise GraphBreak(f"an operand is {' or '.join(map(describe, args))}", varying=True)
        if function in IN_PLACE and not isinstance(args[0], ArrayVariable):
            raise GraphBreak(f"{describe(args[0])} is updated by an array")
        args = tuple(as_array(graph, item) for item in args)
    name, first = OPERATORS[function], args[0]
    if function in IN_PLACE and isinstance(first, ArrayVariable) and not first.is_scalar:
        value = apply(graph, name, args)
        if name == "matmul" and value.shape != first.ghost.shape:
            raise GraphBreak("@= changes the shape")
        return store(graph, value, first, lambda out: probe(graph, function, *args))
    return call(graph, function, name, args)


def ufunc(
    function: np.ufunc,
    graph: FunctionGraph,
    *args: Variable,
    out: Any = NONE,
    where: Any = None,
    dtype: Any = NONE,
) -> Variable:
    if len(args) == function.nin + 1 and out is NONE:
        *inputs, out = args
        args = tuple(inputs)
    name = function.__name__
    if function is not getattr(np, name, None):
        name = _SCIPY_OPS.get(scipy_name(function), "")
    if name not in OPS and name not in UFUNCS:
        raise GraphBreak(f"there is no op for {function.__name__}")
    if not is_none(graph, dtype):
        made = probe(graph, function, *args, dtype=dtype)
        if not is_float(made.dtype):
            raise GraphBreak("only a float dtype= is modelled")
        args = tuple(creation.convert(graph, item, literal(made.dtype)) for item in args)
    return call(graph, function, name, args, None if is_none(graph, out) else out, where)


def select(graph: FunctionGraph, *args: Variable) -> Variable:
    if len(args) != 3:
        raise GraphBreak("how many elements where() finds depends on the data", ragged=True)
    return call(graph, np.where, "where", args)


def clip(
    graph: FunctionGraph, a: Variable, a_min: Variable = NONE, a_max: Variable = NONE, **more: Any
) -> Variable:
    a, a_min, a_max = (as_array(graph, item) for item in (a, a_min, a_max))
    given = {"a_min": a_min, "a_max": a_max}
    bounds = {name: item for name, item in given.items() if item is not NONE}
    probe(graph, np.clip, a, **bounds, **more)
    low, high, out = more.pop("min", a_min), more.pop("max", a_max), more.pop("out", NONE)
    if is_none(graph, low):
        return ufunc(np.minimum, graph, a, high, out=out, **more)
    if is_none(graph, high):
        return ufunc(np.maximum, graph, a, low, out=out, **more)
    target = None if is_none(graph, out) else out
    return call(graph, np.clip, "clip", (a, low, high), target, more.pop("where", None), **more)
