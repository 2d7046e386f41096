"""NumPy's functions, and the methods of arrays. An argument that is not listed breaks the graph."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from opgauge.compiler.ir.types import is_complex
from opgauge.compiler.tracer.numpy import creation, elementwise, floats, indexing, statistics, views
from opgauge.compiler.tracer.numpy.formulas import FORMULAS, scipy_name
from opgauge.compiler.tracer.numpy.operands import (
    array_of,
    as_array,
    is_none,
    probe,
    sample,
    stored,
)
from opgauge.compiler.tracer.numpy.reductions import REDUCTIONS, SCIPY_REDUCTIONS, in_memory_order
from opgauge.compiler.tracer.state import memory, sizes
from opgauge.compiler.tracer.state.breaks import GraphBreak, Pause
from opgauge.compiler.tracer.state.containers import items_of
from opgauge.compiler.tracer.state.factory import constant, example, is_data, literal, look
from opgauge.compiler.tracer.state.function_graph import FunctionGraph
from opgauge.compiler.tracer.state.variables import (
    NONE,
    ArrayVariable,
    ListVariable,
    TupleVariable,
    Variable,
)

Handler = Callable[..., Variable]
_ALIKE = {"sum", "prod", "mean", "max", "min", "any", "all", "var", "std", "argmax", "argmin"}
_ALIKE |= {"cumsum", "cumprod", "dot", "take", "repeat", "round", "argsort", "trace"}
_ALIKE |= {"squeeze", "swapaxes", "ravel", "diagonal"}
_UFUNC_METHODS: dict[tuple[Any, str], Any] = {
    (np.add, "reduce"): np.sum,
    (np.multiply, "reduce"): np.prod,
    (np.maximum, "reduce"): np.max,
    (np.minimum, "reduce"): np.min,
    (np.logical_and, "reduce"): np.all,
    (np.logical_or, "reduce"): np.any,
    (np.add, "accumulate"): np.cumsum,
    (np.multiply, "accumulate"): np.cumprod,
}
_JOINS = (np.concatenate, np.stack, np.vstack, np.hstack, np.column_stack)
# How many leading parameters are arrays, and so may be given as lists, where that is not one.
_ARRAY_COUNTS: dict[Any, int] = {
    **dict.fromkeys([np.dot, np.outer, np.take, np.isclose, np.inner, np.vdot, np.convolve], 2),
    **dict.fromkeys(_JOINS, 0),
    **dict.fromkeys([np.vecdot, np.tensordot, np.cross, np.kron], 2),
    **dict.fromkeys([np.cov, np.corrcoef, np.bincount], 2),
    np.interp: 3,
    np.select: 0,
}


def _plain(graph: FunctionGraph, variable: Variable) -> Any:
    """An argument with its arrays as values, and all else constant."""
    variable = look(graph, variable)
    if isinstance(variable, ArrayVariable):
        return memory.read(variable)
    if isinstance(variable, ListVariable | TupleVariable):
        return tuple(_plain(graph, item) for item in items_of(graph, variable))
    return constant(graph, variable)


def _computed(
    function: Any, formula: Any, graph: FunctionGraph, /, *given: Variable, **kwargs: Variable
) -> Variable:
    if len(given) > 2 and function in REDUCTIONS:
        named = inspect.signature(function).bind(*given, **kwargs).arguments
        given, kwargs = given[:2], dict(list(named.items())[2:])
    if (
        function in _JOINS
        and given
        and isinstance(parts := look(graph, given[0]), ListVariable | TupleVariable)
    ):
        # Only concatenate lets the arrays choose the dtype of a Python number.
        convert = as_array if function is np.concatenate else creation.convert
        given = (
            TupleVariable(tuple(convert(graph, x) for x in items_of(graph, parts))),
            *given[1:],
        )
    count, out = _ARRAY_COUNTS.get(function, 1), kwargs.pop("out", NONE)
    args = [as_array(graph, item) if i < count else item for i, item in enumerate(given)]
    if "weights" in kwargs:
        kwargs["weights"] = as_array(graph, kwargs["weights"])
    keywords = {name: _plain(graph, item) for name, item in kwargs.items()}
    operands = [_plain(graph, item) for item in args]
    if function in (np.prod, np.nanprod):
        formula = partial(in_memory_order, formula, probe(graph, np.isnan, args[0]))
    value = formula(*operands, **keywords)
    kwargs.pop("ddof", None)  # a miniature has too few elements for it
    result = memory.new_array(graph, value, probe(graph, function, *args, **kwargs))
    if is_none(graph, out):
        return result
    ghost = array_of(graph, out).ghost
    if (ghost.dtype, ghost.shape) != (value.dtype, value.shape):
        raise GraphBreak("out= has another dtype or shape than the result")
    return elementwise.store(graph, value, out, partial(probe, graph, function, *args, **kwargs))


def ufunc_method(
    graph: FunctionGraph, owner: np.ufunc, name: str, *args: Variable, **kwargs: Variable
) -> Variable:
    if (owner, name) in _UFUNC_METHODS:
        axis = {"axis": literal(0)} if len(args) == 1 else {}
        return FUNCTIONS[_UFUNC_METHODS[owner, name]](graph, *args, **(axis | kwargs))
    if (owner, name) == (np.add, "at") and not kwargs:
        x, key, new = args
        if np.result_type(*(sample(graph, v) for v in (x, new))) != array_of(graph, x).ghost.dtype:
            raise GraphBreak("add.at adds in a wider dtype")
        indexing.assign(array_of(graph, x), key, new, add=True)
        return NONE
    if name == "outer":
        x, y = (array_of(graph, item) for item in args)
        column = memory.view(
            x, "index", (*[slice(None)] * x.ghost.ndim, *[None] * y.ghost.ndim, ...)
        )
        return elementwise.ufunc(owner, graph, column, y, **kwargs)
    raise GraphBreak(f"there is no op for {owner.__name__}.{name}")


def _copy_to(
    graph: FunctionGraph, dst: Variable, src: Variable, *, where: Variable | None = None
) -> Variable:
    x = array_of(graph, dst)
    if where is None:
        probe(graph, np.copyto, x, src)
        indexing.assign(x, literal(...), src)
    else:
        value = stored(graph, x.ghost.dtype, look(graph, src))
        check = lambda out, where: probe(graph, np.copyto, out, src, where=where)  # noqa: E731
        elementwise.store(graph, value, x, check, where)
    return NONE


def _fill_diagonal(graph: FunctionGraph, a: Variable, val: Variable) -> Variable:
    x = array_of(graph, a)
    if x.ghost.ndim != 2 or not is_data(graph, val):
        raise GraphBreak("only a number is put on the diagonal of a matrix")
    probe(graph, np.fill_diagonal, x, val)
    if graph.policy.may_cut and x.storage.tracker and x.ghost.size >= memory.LARGE:
        raise Pause("NumPy visits only the diagonal")
    diagonal = graph.create("eye", n=x.ghost.shape[0], m=x.ghost.shape[1], dtype=bool)
    memory.write(x, stored(graph, x.ghost.dtype, look(graph, val)), diagonal)
    return NONE


def _diag(graph: FunctionGraph, v: Variable) -> Variable:
    x = array_of(graph, as_array(graph, v))
    if x.ghost.ndim == 1:
        return _computed(np.diag, FORMULAS[np.diag], graph, x)
    return FUNCTIONS[np.diagonal](graph, x)


def _interp(
    graph: FunctionGraph,
    x: Variable,
    xp: Variable,
    fp: Variable,
    *ends: Variable,
    **named: Variable,
) -> Variable:
    statistics.limit_table(graph, xp)
    points = creation.convert(graph, x)
    return _computed(np.interp, statistics.interp, graph, points, xp, fp, *ends, **named)


def _property(name: str, graph: FunctionGraph, a: Variable, /) -> Variable:
    return sizes.as_variable(graph, getattr(array_of(graph, a).ghost, name))


def _of_types(function: Any, graph: FunctionGraph, *args: Variable) -> Variable:
    """A function that looks only at the types and dtypes of its arguments."""
    for x in (look(graph, item) for item in args):
        if not isinstance(x, ArrayVariable) and not isinstance(example(graph, x), float):
            constant(graph, x)  # it may name a dtype
    return literal(probe(graph, function, *args))


FUNCTIONS: dict[Any, Handler] = {
    **{
        f: partial(_computed, f, formula)
        for f, formula in (FORMULAS | statistics.STATISTICS).items()
    },
    np.histogram: statistics.histogram,
    **creation.FUNCTIONS,
    **views.FUNCTIONS,
    np.where: elementwise.select,
    np.clip: elementwise.clip,
    np.copyto: _copy_to,
    np.fill_diagonal: _fill_diagonal,
    np.diag: _diag,
    np.interp: _interp,
    **{getattr(np, name): partial(_property, name) for name in ("shape", "ndim", "size")},
    **{
        f: partial(_of_types, f)
        for f in (np.isscalar, np.result_type, np.iscomplexobj, np.isrealobj)
    },
}


def handler_of(function: Any) -> Handler | None:
    """What traces a call of one of NumPy's or SciPy's functions."""
    if function in FUNCTIONS:
        return FUNCTIONS[function]
    if isinstance(function, np.ufunc):
        return partial(elementwise.ufunc, function)
    if type(function) is type and issubclass(function, np.number | np.bool_):
        return partial(creation.scalar_of, function)
    formula = SCIPY_REDUCTIONS.get(scipy_name(function))
    return formula and partial(_computed, function, formula)


def attribute(x: ArrayVariable, name: str) -> Variable | None:
    """An attribute of an array, or None if it is a method."""
    if name in ("shape", "ndim", "size", "dtype", "itemsize", "nbytes"):
        return _property(name, x.graph, x)
    if name in ("T", "mT"):
        return FUNCTIONS[np.transpose if name == "T" else np.matrix_transpose](x.graph, x)
    if name in memory.PARTS:
        return views.part(name, x.graph, x)
    owner = x.ghost.dtype.type if x.is_scalar else np.ndarray
    if name.startswith("_") or not callable(getattr(owner, name, None)):
        raise GraphBreak(f"the attribute {name} of an array is not modelled")
    return None


def set_attribute(x: ArrayVariable, name: str, new: Variable) -> None:
    if name not in memory.PARTS:
        raise GraphBreak(f"setting the attribute {name} of an array is not modelled")
    indexing.assign(array_of(x.graph, views.part(name, x.graph, x)), literal(...), new)


def method(x: ArrayVariable, name: str, *args: Variable, **kwargs: Variable) -> Variable:
    graph = x.graph
    if name in _ALIKE:
        return FUNCTIONS[getattr(np, name)](graph, x, *args, **kwargs)
    if name == "clip":
        if len(args) == 1:
            return elementwise.clip(graph, x, min=args[0], **kwargs)
        return elementwise.clip(graph, x, *args, **kwargs)
    if name in ("conj", "conjugate") and not (args or kwargs):
        if is_complex(x.ghost.dtype):
            return elementwise.ufunc(np.conjugate, graph, x)
        if not x.is_scalar:
            return x
    if name in ("reshape", "transpose") and set(kwargs) <= {"order"}:
        packed = args if len(args) <= 1 else (TupleVariable(args),)
        return FUNCTIONS[getattr(np, name)](graph, x, *packed, **kwargs)
    if name == "item" and not (args or kwargs or x.ghost.ndim) and x.ghost.dtype.kind == "f":
        return floats.float_of(x)
    if name == "astype":
        return creation.astype(graph, x, *args, **kwargs)
    if name == "copy" and not x.is_scalar:
        return FUNCTIONS[np.copy](
            graph, x, *args, **({} if args else {"order": literal("C")}) | kwargs
        )
    if name == "flatten" and not args and not kwargs:
        return views.flatten(x)
    if name == "fill" and len(args) == 1 and not kwargs and is_data(graph, args[0]):
        indexing.assign(x, literal(...), args[0])
        return NONE
    raise GraphBreak(f"Python needs the result of {name}()", varying=True)
