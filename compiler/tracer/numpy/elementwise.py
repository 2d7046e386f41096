"""Operators and ufuncs on arrays."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from opgauge.compiler import ops
from opgauge.compiler.ir import Value
from opgauge.compiler.ir.types import is_complex, is_float, is_inexact
from opgauge.compiler.ops import OPS
from opgauge.compiler.ops.elementwise import as_value
from opgauge.compiler.passes.editing import uniform
from opgauge.compiler.tracer.numpy import creation
from opgauge.compiler.tracer.numpy.formulas import UFUNCS, scipy_name
from opgauge.compiler.tracer.numpy.operands import (
    array_of,
    as_array,
    check_fits_int64,
    is_none,
    operand,
    probe,
    sample,
    scalar_input,
)
from opgauge.compiler.tracer.numpy.reductions import refuse
from opgauge.compiler.tracer.state import memory, sizes, temporaries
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
# The operators that NumPy may compute in the memory of a temporary, of two arrays.
REUSING = {getattr(operator, f"__{name}__") for name in _ARITHMETIC.keys() - {"pow", "matmul"}}
_SCIPY_OPS = {"erf": "erf", "expit": "sigmoid", "xlogy": "xlogy"}
# NumPy computes these powers of floats with the simpler ufunc too.
_SIMPLE_POWERS = {2: "square", -1: "reciprocal"}


def apply(
    graph: FunctionGraph, function: Callable[..., Any], name: str, variables: Sequence[Variable]
) -> Value:
    operands = [operand(graph, variable) for variable in variables]
    if name == "power":
        base, exponent = operands
        if isinstance(base, Value) and type(exponent) in (int, float):
            if is_float(base.dtype) and exponent in _SIMPLE_POWERS:
                return OPS[_SIMPLE_POWERS[exponent]](base)
            # For complex numbers only the operator does, and only on an array.
            is_array = not getattr(variables[0], "is_scalar", True)
            if is_complex(base.dtype) and is_array and function in OPERATORS:
                simpler = _SIMPLE_POWERS if type(exponent) is int else {0.5: "sqrt"}
                if exponent in simpler:
                    return OPS[simpler[exponent]](base)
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
    if name == "power" and is_float(value.dtype) and isinstance(operands[0], Value):
        return _power_or_root(graph, function, variables, value)
    if name == "power" and value.dtype.kind == "i" and isinstance(operands[1], Value):
        refuse(operands[1] < 0)  # even if nothing uses the power
    return value


def _power_or_root(
    graph: FunctionGraph, function: Callable[..., Any], variables: Sequence[Variable], power: Value
) -> Value:
    """For an exponent of 0.5, some calls take `sqrt` and some `pow`. They differ at -inf and -0."""
    assert power.node is not None
    (x, y), (base, exponent) = power.node.inputs, (sample(graph, item) for item in variables)
    number = uniform(y)
    is_fixed = number is not None
    if (is_fixed and number != 0.5) or not all(
        is_float(np.result_type(v)) for v in (base, exponent)
    ):
        return power
    with np.errstate(all="ignore"):
        takes_root = np.isnan(function(_like(base, -np.inf), _like(exponent, 0.5))).all()
    if not (is_fixed or takes_root):
        return power
    x = memory.fitted(as_value(x, power.dtype), power.dtype, power.shape)
    if takes_root:
        return ops.sqrt(x) if is_fixed else ops.where(ops.equal(y, 0.5), ops.sqrt(x), power)
    return ops.where(ops.equal(x, -np.inf), np.inf, abs(ops.sqrt(x)))


def _like(small: Any, number: float) -> Any:
    return np.full_like(small, number) if type(small) is np.ndarray else type(small)(number)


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
    value = apply(graph, function, name, args)
    if out is not None:
        return store(graph, value, out, partial(probe, graph, function, *args), mask)
    if mask is not None:
        raise GraphBreak("where= without out= leaves elements unset")
    if type(like := _result_like(graph, function, args)) is complex:
        raise GraphBreak("Python's complex takes a float64 for a float of its own")
    return memory.new_array(graph, value, like)


def _result_like(
    graph: FunctionGraph, function: Callable[..., Any], args: Sequence[Variable]
) -> Any:
    """Miniatures are too small for NumPy to reuse, so where that matters it gets the full size."""
    ghosts = [x.ghost for x in args if isinstance(x, ArrayVariable)]
    if function in REUSING and len(ghosts) == 2 and temporaries.orders_conflict(*ghosts):
        first, second = (temporaries.is_temporary(graph, x, graph.held(x)) for x in args)
        if first or second:
            sizes.require_fixed(graph, ghosts[0].shape)
            with np.errstate(all="ignore"):
                return temporaries.operate(function, (first, second), *ghosts)
    return probe(graph, function, *args)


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
        memory.write(out, value)
    else:
        check(out=out, where=mask)
        memory.require_steady(mask := array_of(graph, mask), out)
        memory.write(out, value, memory.read(mask))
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
        value = apply(graph, function, name, args)
        if name == "matmul" and value.shape != first.ghost.shape:
            raise GraphBreak("@= changes the shape")
        return store(graph, value, first, lambda out: probe(graph, function, *args))
    return call(graph, function, name, args)


def ufunc(
    function: np.ufunc,
    graph: FunctionGraph,
    *args: Variable,
    out: Variable = NONE,
    where: Variable | None = None,
    dtype: Variable = NONE,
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
        if not is_inexact(made.dtype):
            raise GraphBreak("only a float or complex dtype= is modelled")
        args = tuple(creation.convert(graph, item, literal(made.dtype)) for item in args)
    return call(graph, function, name, args, None if is_none(graph, out) else out, where)


def select(graph: FunctionGraph, *args: Variable) -> Variable:
    if len(args) != 3:
        raise GraphBreak("how many elements where() finds depends on the data", ragged=True)
    return call(graph, np.where, "where", args)


def clip(
    graph: FunctionGraph,
    a: Variable,
    a_min: Variable = NONE,
    a_max: Variable = NONE,
    **more: Variable,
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
