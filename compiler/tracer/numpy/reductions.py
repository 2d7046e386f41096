"""NumPy's and SciPy's reductions, in terms of ops. Each keeps its parameter names."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from opgauge.compiler import ops
from opgauge.compiler.ir import Value
from opgauge.compiler.ir.types import F32, F64, I64, Shape, is_complex, is_float, is_inexact
from opgauge.compiler.ops.layout import permuted
from opgauge.compiler.ops.reduction import squared_size
from opgauge.compiler.tracer.state.breaks import GraphBreak
from opgauge.compiler.tracer.state.layouts import axis_order
from opgauge.compiler.tracer.state.memory import converted, fitted


def floating(x: Value) -> Value:
    """For formulas that are right only in the dtypes that NumPy itself computes in."""
    if x.dtype not in (F32, F64):
        raise GraphBreak(f"this function is not modelled for {x.dtype}")
    return x


def inexact(x: Value) -> Value:
    return x if is_complex(x.dtype) else floating(x)


def refuse(condition: Value) -> None:
    """If it holds anywhere the graph fails, so Python runs that stretch and NumPy raises."""
    ops.check_index(converted(condition, I64), 1)


def _masked(a: Value, where: Value | None, neutral: Any) -> Value:
    if where is None:
        return a
    return ops.where(fitted(where, where.dtype, a.shape), a, a.dtype.type(neutral))


def _per(total: Value, count: Value) -> Value:
    """NumPy divides by a count in float64, and rounds afterwards."""
    return converted(total / count, total.dtype if is_float(total.dtype) else None)


def _total(
    op: str,
    a: Value,
    axis: int | Shape | None = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    where: Value | None = None,
) -> Value:
    a = converted(a, dtype)
    if op != "mean" or where is None:
        return ops.get_op(op)(_masked(a, where, op == "prod"), axis, keepdims)
    a = floating(a if is_float(a.dtype) or dtype else converted(a, F64))
    count = ops.sum(fitted(where, where.dtype, a.shape), axis, keepdims)
    return _per(_total("sum", a, axis, keepdims=keepdims, where=where), count)


def in_memory_order(
    formula: Callable[..., Value],
    sample: Any,
    a: Value,
    axis: int | Shape | None = None,
    **options: Any,
) -> Value:
    """NumPy multiplies in the order of `sample`'s memory, which decides whether that overflows."""
    axes = range(a.ndim) if axis is None else normalize_axis_tuple(axis, max(a.ndim, 1))
    outermost_first = iter([i for i in axis_order(sample) if i in axes])
    order = [next(outermost_first) if i in axes else i for i in range(a.ndim)]
    if isinstance(where := options.get("where"), Value):
        options["where"] = permuted(fitted(where, where.dtype, a.shape), order)
    return formula(permuted(a, order), axis, **options)


def _reduce(op: str, a: Value, axis: int | Shape | None = None, *, keepdims: bool = False) -> Value:
    return ops.get_op(op)(a, axis, keepdims)


def _extreme(
    op: str,
    a: Value,
    axis: int | Shape | None = None,
    *,
    keepdims: bool = False,
    initial: float | None = None,
    where: Value | None = None,
) -> Value:
    if initial is None:  # NumPy itself refuses a mask then
        return _reduce(op, a, axis, keepdims=keepdims)
    found = _reduce(op, _masked(a, where, initial), axis, keepdims=keepdims)
    return ops.get_op(f"{op}imum")(found, a.dtype.type(initial))


def _spread(
    op: str,
    a: Value,
    axis: int | Shape | None = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: int = 0,
    keepdims: bool = False,
) -> Value:
    result = ops.get_op(op)(converted(a, dtype), axis, keepdims, ddof)
    if a.size // result.size <= ddof:
        raise GraphBreak("there are no degrees of freedom left")
    return result


def _nan_total(
    op: str,
    a: Value,
    axis: int | Shape | None = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
) -> Value:
    return _total(op, floating(a), axis, dtype, keepdims=keepdims, where=~ops.isnan(a))


def _nan_extreme(
    op: str, a: Value, axis: int | Shape | None = None, *, keepdims: bool = False
) -> Value:
    missing, worst = ops.isnan(floating(a)), math.inf if op == "min" else -math.inf
    found = _reduce(op, ops.where(missing, worst, a), axis, keepdims=keepdims)
    return ops.where(ops.all(missing, axis, keepdims), math.nan, found)


def _nan_var(
    a: Value, axis: int | Shape | None = None, *, ddof: int = 0, keepdims: bool = False
) -> Value:
    known = ~ops.isnan(a)
    gaps = _masked(a - _nan_total("mean", a, axis, keepdims=True), known, 0)
    freedom = ops.sum(known, axis, keepdims) - ddof
    return ops.where(freedom > 0, _per(ops.sum(gaps * gaps, axis, keepdims), freedom), math.nan)


def _average(
    a: Value, axis: Any = None, weights: Value | None = None, *, keepdims: bool = False
) -> Value:
    if weights is None:
        return ops.mean(a, axis, keepdims)
    if weights.shape != a.shape:
        if weights.shape != (a.shape[axis],):
            raise GraphBreak("the weights do not match one axis")
        weights = weights[(..., *[None] * (a.ndim - 1 - axis % a.ndim))]
        weights = weights[(None,) * (a.ndim - weights.ndim)]
    dtype = np.result_type(a.dtype, weights.dtype, *[F64] * (not is_float(a.dtype)))
    a, weights = (floating(converted(x, dtype)) for x in (a, weights))
    scale = ops.sum(weights, axis, keepdims)
    refuse(ops.equal(scale, 0))
    return ops.sum(a * weights, axis, keepdims) / scale


def _norm(x: Value, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Value:
    x = x if is_inexact(x.dtype) else converted(x, F64)
    of_vectors = x.ndim == 1 or isinstance(axis, int)
    if ord is None or ord == (2 if of_vectors else "fro"):
        return ops.sqrt(ops.sum(squared_size(x), axis, keepdims))
    if not of_vectors or type(ord) not in (int, float) or ord <= 0:
        raise GraphBreak("only the Frobenius norm and vector norms of positive order are modelled")
    if ord in (1, math.inf):
        return _reduce("sum" if ord == 1 else "max", abs(x), axis, keepdims=keepdims)
    total = ops.sum(abs(inexact(x)) ** ord, axis, keepdims)
    return ops.power(total, np.reciprocal(ord, dtype=total.dtype))


def _log_softmax(x: Value, axis: int | Shape | None = None) -> Value:
    """Unlike the op, SciPy does not shift by an infinite maximum."""
    top = ops.max(floating(x), axis, True)
    shifted = x - ops.where(ops.isfinite(top), top, 0)
    return shifted - ops.log(ops.sum(ops.exp(shifted), axis, True))


def _logsumexp(a: Value, axis: int | Shape | None = None, *, keepdims: bool = False) -> Value:
    """One of the largest terms is left out of the sum, so that `log1p` keeps a small rest."""
    top = ops.max(floating(a), axis, True)
    is_top = ops.equal(a, top)
    rest = ops.sum(ops.where(is_top, 0, ops.exp(a - top)), axis, keepdims)
    ties = ops.sum(converted(is_top, a.dtype), axis, keepdims) - 1
    return ops.log1p(rest + ties) + ops.reshape(top, rest.shape)


REDUCTIONS: dict[Any, Callable[..., Value]] = {
    **{getattr(np, op): partial(_total, op) for op in ("sum", "prod", "mean")},
    **{getattr(np, op): partial(_reduce, op) for op in ("any", "all", "argmax", "argmin")},
    **{getattr(np, a + op): partial(_extreme, op) for op in ("max", "min") for a in ("", "a")},
    **{getattr(np, op): partial(_spread, op) for op in ("var", "std")},
    **{getattr(np, f"nan{op}"): partial(_nan_total, op) for op in ("sum", "prod", "mean")},
    **{getattr(np, f"nan{op}"): partial(_nan_extreme, op) for op in ("max", "min")},
    np.nanvar: _nan_var,
    np.nanstd: lambda *args, **kwargs: ops.sqrt(_nan_var(*args, **kwargs)),
    np.ptp: lambda a, axis=None, *, keepdims=False: (
        ops.max(a, axis, keepdims) - ops.min(a, axis, keepdims)
    ),
    np.count_nonzero: lambda a, axis=None, *, keepdims=False: ops.sum(
        converted(a, bool), axis, keepdims
    ),
    np.average: _average,
    np.linalg.norm: _norm,
}
SCIPY_REDUCTIONS: dict[str, Callable[..., Value]] = {
    "softmax": lambda x, axis=None: ops.softmax(floating(x), axis),
    "log_softmax": _log_softmax,
    "logsumexp": _logsumexp,
}
