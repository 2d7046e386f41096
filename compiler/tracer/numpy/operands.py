"""The arguments of NumPy's functions: as graph values, as constants, and as small stand-ins."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from opgauge.compiler import ops
from opgauge.compiler.ir import DType, Value
from opgauge.compiler.ir.types import as_dtype, is_complex
from opgauge.compiler.ir.values import has_complex
from opgauge.compiler.ops.attrs import is_scalar
from opgauge.compiler.ops.layout import as_shaped
from opgauge.compiler.tracer.state import layouts, memory
from opgauge.compiler.tracer.state.breaks import GraphBreak, Retrace
from opgauge.compiler.tracer.state.containers import items_of
from opgauge.compiler.tracer.state.factory import (
    constant,
    describe,
    example,
    is_data,
    look,
    source_of,
)
from opgauge.compiler.tracer.state.function_graph import FunctionGraph
from opgauge.compiler.tracer.state.trackers import CallTracker, ItemTracker
from opgauge.compiler.tracer.state.variables import (
    ArrayVariable,
    ConstantVariable,
    DynamicVariable,
    ListVariable,
    TupleVariable,
    Variable,
)


def array_of(graph: FunctionGraph, variable: Variable) -> ArrayVariable:
    variable = look(graph, variable)
    if not isinstance(variable, ArrayVariable):
        raise GraphBreak(f"an operand is {describe(variable)}")
    return variable


def is_none(graph: FunctionGraph, variable: Variable) -> bool:
    variable = look(graph, variable)
    return isinstance(variable, ConstantVariable) and variable.value is None


def fixed(graph: FunctionGraph, variable: Variable) -> Any:
    variable = look(graph, variable)
    if isinstance(variable, ListVariable | TupleVariable):
        return tuple(fixed(graph, item) for item in items_of(graph, variable))
    return constant(graph, variable)


def fixed_call(
    graph: FunctionGraph, function: Any, args: Sequence[Variable], kwargs: Mapping[str, Variable]
) -> Any:
    """Calls `function` now, on arguments that the trace is specialised to."""
    keywords = {name: fixed(graph, item) for name, item in kwargs.items()}
    return function(*(fixed(graph, item) for item in args), **keywords)


def sample(graph: FunctionGraph, variable: Variable) -> Any:
    """A stand-in that is cheap for NumPy to compute with."""
    variable = look(graph, variable)
    if isinstance(variable, ArrayVariable):
        small = layouts.miniature(variable.ghost)
        return small[()] if variable.is_scalar else small
    if isinstance(variable, ListVariable | TupleVariable):
        items = [sample(graph, item) for item in items_of(graph, variable)]
        return items if isinstance(variable, ListVariable) else tuple(items)
    return example(graph, variable)


def probe(graph: FunctionGraph, function: Any, *args: Variable, **kwargs: Variable) -> Any:
    """What NumPy returns for stand-ins. It has the real result's type, dtype and memory order."""
    with np.errstate(all="ignore"):
        keywords = {name: sample(graph, item) for name, item in kwargs.items()}
        return function(*(sample(graph, item) for item in args), **keywords)


def check_fits_int64(number: Any) -> None:
    """NumPy gives a larger integer another dtype, and refuses to convert it to bool."""
    if type(number) is int and not -(2**63) <= number < 2**63:
        raise GraphBreak("an integer does not fit 64 bits")


def scalar_input(graph: FunctionGraph, variable: DynamicVariable, dtype: DType) -> Value:
    """A number that changes from run to run. One that does not fit `dtype` fails its guard."""
    if type(variable.value) is int:
        check_fits_int64(variable.value)
        graph.guard("-2**63 <= {} < 2**63", variable.tracker)
    with np.errstate(all="raise"):
        array = np.asarray(variable.value, dtype)
    return graph.add_input(CallTracker(np.asarray, (variable.tracker, dtype)), array)


def operand(graph: FunctionGraph, variable: Variable) -> Any:
    """A value, a literal, or the variable of a Python number whose dtype is yet to be chosen."""
    variable = look(graph, variable)
    if isinstance(variable, ArrayVariable):
        return memory.read(variable)
    if not isinstance(variable, ConstantVariable | DynamicVariable) or not is_scalar(
        variable.value
    ):
        raise GraphBreak(f"an operand is {describe(variable)}")
    if isinstance(variable, ConstantVariable):
        return variable.value
    if isinstance(variable.value, np.generic):
        return scalar_input(graph, variable, variable.value.dtype)
    return variable


def stored(graph: FunctionGraph, dtype: DType, new: Variable) -> Value:
    """The right side of an assignment. NumPy checks that a scalar fits, but not an array."""
    item = operand(graph, new)
    if has_complex([getattr(item, "value", item)]) and dtype.kind not in "bc":
        raise GraphBreak("a complex number is stored as a real one")
    if isinstance(item, DynamicVariable):
        return scalar_input(graph, item, dtype)
    is_array = isinstance(new, ArrayVariable) and new.ghost.ndim
    checked = dtype.kind in "iu" and not is_array and hasattr(item, "dtype")
    if checked and not np.can_cast(item.dtype, dtype):
        raise GraphBreak(f"a scalar of dtype {item.dtype} may not fit {dtype}")
    if isinstance(item, Value):
        return item
    if dtype.kind == "b":
        check_fits_int64(item)
    with np.errstate(all="raise"):
        return graph.create("full", shape=(), fill_value=np.asarray(item, dtype)[()], dtype=dtype)


def leaves_of(graph: FunctionGraph, variable: Variable) -> Iterator[Variable]:
    if isinstance(variable := look(graph, variable), ListVariable | TupleVariable):
        for item in items_of(graph, variable):
            yield from leaves_of(graph, item)
    else:
        yield variable


def as_array(graph: FunctionGraph, variable: Variable) -> Variable:
    """A list, tuple or range as the array that NumPy makes of it. All else stays as it is."""
    x = look(graph, variable)
    if isinstance(x, ConstantVariable | DynamicVariable) and type(x.value) is range:
        span = constant(graph, x)
        value = graph.create("arange", start=span.start, stop=span.stop, step=span.step)
        return memory.new_array(graph, value, np.array(span[:1]))
    return from_nested(graph, x) if isinstance(x, ListVariable | TupleVariable) else x


def _changing_numbers(
    graph: FunctionGraph, leaves: Sequence[Variable], array: Any, dtype: Any
) -> Value:
    """One input for them all. Where one has changed the others will, which saves a trace each."""
    names = {graph.name(x.tracker) for x in leaves if isinstance(x.tracker, ItemTracker)}
    if not names <= graph.history.varying:
        graph.history.varying |= names
        raise Retrace
    source = CallTracker(np.array, (source_of(graph, TupleVariable(tuple(leaves))), dtype))
    flat = array.flatten()
    graph.guard("{}.dtype == {}", source, as_dtype(flat.dtype))
    return as_shaped(graph.add_input(source, flat), array.shape)


def from_nested(
    graph: FunctionGraph, nested: Variable, dtype: Any = None, order: Any = "K"
) -> Variable:
    leaves = list(leaves_of(graph, nested))
    is_real = dtype is not None and not is_complex(np.dtype(dtype))
    if is_real and has_complex(sample(graph, leaf) for leaf in leaves):
        raise GraphBreak("a complex number is converted to a real one")
    with np.errstate(all="raise"):
        small = np.array(sample(graph, nested), dtype, order=order)
    if all(isinstance(leaf, ConstantVariable) for leaf in leaves):
        as_dtype(small.dtype)
        return memory.new_array(graph, graph.add_constant(small), small)
    if len(leaves) == small.size and is_data(graph, TupleVariable(tuple(leaves))):
        return memory.new_array(graph, _changing_numbers(graph, leaves, small, dtype), small)
    values = [memory.converted(stored(graph, small.dtype, leaf), small.dtype) for leaf in leaves]
    inner = values[0].shape
    if any(value.shape != inner for value in values):
        raise GraphBreak("the items of an array differ in shape")
    shape = (*small.shape[: small.ndim - len(inner)], *inner)
    return memory.new_array(graph, ops.reshape(ops.stack(values), shape), small)
