"""NumPy functions that return a new array, in terms of ops. Each keeps NumPy's parameter names."""

import math
import sys
from collections.abc import Callable, Sequence
from functools import partial
from string import ascii_lowercase, ascii_uppercase
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from opgauge.compiler import ops
from opgauge.compiler.ir import Value
from opgauge.compiler.ir.types import F64, I64, is_complex, is_inexact
from opgauge.compiler.ops.layout import as_shaped
from opgauge.compiler.tracer.numpy.reductions import REDUCTIONS, floating, inexact
from opgauge.compiler.tracer.state.breaks import GraphBreak
from opgauge.compiler.tracer.state.memory import converted, diagonal

MAX_TAPS = 16


def _flat(x: Value) -> Value:
    return as_shaped(x, (x.size,))


def _conjugate(x: Value) -> Value:
    return x.conj() if is_complex(x.dtype) else x


def _angle(z: Value, deg: bool = False) -> Value:
    return ops.angle(z) * (180 / math.pi) if deg else ops.angle(z)


def _along(x: Value, axis: int | None) -> tuple[Value, int]:
    return (_flat(x), 0) if axis is None else (x, axis)


def _scan(op: str, a: Value, axis: int | None = None, dtype: DTypeLike | None = None) -> Value:
    return ops.get_op(op)(converted(a, dtype), axis)


def _argsort(a: Value, axis: int = -1, kind: str | None = None, *, stable: bool = False) -> Value:
    if not stable and kind not in ("stable", "mergesort"):
        raise GraphBreak("the order of ties in NumPy's default argsort is its own")
    return ops.argsort(a, axis)


def _dot(a: Value, b: Value) -> Value:
    return ops.matmul(a, b) if a.ndim and b.ndim in (1, 2) else ops.dot(a, b)


def _inner(a: Value, b: Value) -> Value:
    if not a.ndim or b.ndim > 2:
        raise GraphBreak("only an inner product with a vector or a matrix is modelled")
    return _dot(a, b.T)


def _tensordot(a: Value, b: Value, axes: Any = 2) -> Value:
    summed = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    left, right = (normalize_axis_tuple(each, x.ndim) for each, x in zip(summed, (a, b)))
    if [a.shape[i] for i in left] != [b.shape[i] for i in right]:
        raise GraphBreak("the summed axes differ in size")
    # The letters that appear once make the result, in their order.
    first, second = ascii_uppercase[: a.ndim], list(ascii_lowercase[: b.ndim])
    for i, j in zip(left, right):
        second[j] = first[i]
    return ops.einsum([a, b], f"{first},{''.join(second)}")


def _cross(a: Value, b: Value) -> Value:
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise GraphBreak("only a cross product in three dimensions is modelled")
    pairs = ((1, 2), (2, 0), (0, 1))
    return ops.stack([a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in pairs], -1)


def _kron(a: Value, b: Value) -> Value:
    if a.ndim != b.ndim:
        raise GraphBreak("the operands of kron differ in rank")
    outer = as_shaped(a, tuple(n for size in a.shape for n in (size, 1)))
    inner = as_shaped(b, tuple(n for size in b.shape for n in (1, size)))
    return as_shaped(outer * inner, tuple(m * n for m, n in zip(a.shape, b.shape)))


def _vdot(a: Value, b: Value) -> Value:
    """BLAS would need a copy of the conjugate."""
    if is_complex(a.dtype) and a.size == b.size:
        return ops.sum(_flat(a).conj() * _flat(b))
    return ops.matmul(_flat(a), _flat(b))


def _vecdot(x1: Value, x2: Value) -> Value:
    if x1.shape[-1] != x2.shape[-1]:
        raise GraphBreak("the vectors differ in length")
    return ops.sum(inexact(_conjugate(x1) * x2), -1)


def _trace(a: Value) -> Value:
    if a.ndim != 2:
        raise GraphBreak("only the trace of a matrix is modelled")
    return ops.sum(diagonal(a))


def _diag(v: Value) -> Value:
    return ops.where(ops.eye(v.size, dtype=bool), v, v.dtype.type(0))


def _convolve(a: Value, v: Value, mode: str = "full") -> Value:
    """Padding would multiply zeros by weights that may be infinite, so the terms are padded."""
    n, taps = a.size, v.size
    if a.ndim != 1 or v.ndim != 1 or taps > min(n, MAX_TAPS):
        raise GraphBreak(f"only a convolution with up to {MAX_TAPS} weights is modelled")
    start = {"full": 0, "same": (taps - 1) // 2, "valid": taps - 1}[mode]
    stop = start + {"full": n + taps - 1, "same": n, "valid": n - taps + 1}[mode]
    terms = []
    for k in reversed(range(taps)):
        term = inexact(a[max(start - k, 0) : stop - k] * v[k])
        before = max(k - start, 0)
        after = stop - start - before - term.size
        terms.append(ops.pad(term, [(before, after)]) if before or after else term)
    return sum(terms[1:], terms[0]) + 0


def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Value:
    choices = [*choicelist, default]
    dtype = np.result_type(*(getattr(x, "dtype", x) for x in choices))
    *earlier, result = (
        converted(x, dtype) if isinstance(x, Value) else dtype.type(x) for x in choices
    )
    for condition, choice in reversed(list(zip(_several(condlist), earlier, strict=True))):
        result = ops.where(condition, choice, result)
    assert isinstance(result, Value)
    return result


def _nan_to_num(
    x: Value, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Value:
    largest, number = np.finfo(floating(x).dtype).max, x.dtype.type
    high = largest if posinf is None else number(posinf)
    low = -largest if neginf is None else number(neginf)
    finite = ops.where(ops.equal(x, math.inf), high, ops.where(ops.equal(x, -math.inf), low, x))
    return ops.where(ops.isnan(x), number(nan), finite)


def _einsum(subscripts: str, *operands: Value, optimize: Any = False) -> Value:
    result = ops.einsum(operands, subscripts)
    sums = len(set(filter(str.isalpha, subscripts))) > result.ndim
    alike = len(operands) <= 2 and len({x.dtype for x in operands}) == 1
    if (len(operands) < 2 and not sums) or (optimize and not alike):
        raise GraphBreak("this einsum may return a view, or take another order")
    return result


def _take(a: Value, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Value:
    x, axis = _along(a, axis)
    if not isinstance(indices, Value):
        raise GraphBreak("the indices of take are not an array")
    if mode != "raise":
        if not np.can_cast(indices.dtype, I64):
            raise GraphBreak(f"an index has dtype {indices.dtype}")
        indices, size = converted(indices, I64), x.shape[axis]
        indices = ops.clip(indices, 0, size - 1) if mode == "clip" else indices % size
    return ops.take(x, indices, axis)


def _round(a: Value, decimals: int = 0) -> Value:
    if not is_inexact(a.dtype):
        raise GraphBreak("rounding integers may return the same array")
    return ops.round(a, decimals)


def _pad(array: Value, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    return ops.pad(array, pad_width, mode, constant_values)


def _join(axis: int, lift: Callable[[Value], Value], tup: Sequence[Value]) -> Value:
    parts = [lift(x) for x in _several(tup)]
    return ops.concatenate(parts, min(axis, parts[0].ndim - 1))


def _row(x: Value) -> Value:
    return x if x.ndim > 1 else as_shaped(x, (1, x.size))


def _column(x: Value) -> Value:
    return x if x.ndim > 1 else as_shaped(x, (x.size, 1))


def _several(arrays: Any) -> list[Value]:
    if not isinstance(arrays, tuple) or not all(isinstance(x, Value) for x in arrays):
        raise GraphBreak("only a list of arrays can be joined")
    return list(arrays)


FORMULAS: dict[Any, Callable[..., Value]] = {
    **REDUCTIONS,
    **{getattr(np, op): partial(_scan, op) for op in ("cumsum", "cumprod")},
    np.angle: _angle,
    np.argsort: _argsort,
    np.inner: _inner,
    np.vdot: _vdot,
    np.vecdot: _vecdot,
    np.tensordot: _tensordot,
    np.cross: _cross,
    np.kron: _kron,
    np.trace: _trace,
    np.diag: _diag,
    np.convolve: _convolve,
    np.select: _select,
    np.nan_to_num: _nan_to_num,
    np.isposinf: lambda x: ops.equal(floating(x), math.inf),
    np.isneginf: lambda x: ops.equal(floating(x), -math.inf),
    np.fix: lambda x: ops.trunc(floating(x)),
    np.around: _round,
    np.dot: _dot,
    np.outer: ops.outer,
    np.einsum: _einsum,
    np.take: _take,
    np.repeat: lambda a, repeats, axis=None: ops.repeat(a, repeats, axis),
    np.pad: _pad,
    np.sort: lambda a, axis=-1, kind=None: ops.sort(a, axis),
    np.round: _round,
    np.isclose: lambda a, b, *args, **kwargs: ops.isclose(a, b, *args, **kwargs),
    np.take_along_axis: lambda arr, indices, axis=-1: ops.take_along_axis(arr, indices, axis),
    np.tile: lambda A, reps: ops.tile(A, reps),
    np.roll: lambda a, shift, axis=None: ops.roll(a, shift, axis),
    np.tril: lambda m, k=0: ops.tril(m, k),
    np.triu: lambda m, k=0: ops.triu(m, k),
    np.concatenate: lambda arrays, axis=0: ops.concatenate(_several(arrays), axis),
    np.stack: lambda arrays, axis=0: ops.stack(_several(arrays), axis),
    np.vstack: partial(_join, 0, _row),
    np.hstack: partial(_join, 1, lambda x: x if x.ndim else _flat(x)),
    np.column_stack: partial(_join, 1, _column),
}


def _scaled(function: Any, x: Value) -> Value:
    return x * function(floating(x).dtype.type(1))  # type: ignore[no-any-return]


def _heaviside(x: Value, at_zero: Any) -> Value:
    return ops.where(ops.equal(floating(x), 0), at_zero, ops.where(x < 0, 0, ops.sign(x)))


def _xlogy(x: Value, y: Value) -> Value:
    product = floating(x) * ops.log(converted(floating(y), np.result_type(x.dtype, y.dtype)))
    return ops.where(ops.equal(x, 0) & ~ops.isnan(y), 0, product)


# Ufuncs that have no op of their own, by name.
UFUNCS: dict[str, Callable[..., Value]] = {
    **{f.__name__: partial(_scaled, f) for f in (np.deg2rad, np.rad2deg, np.radians, np.degrees)},
    "fabs": lambda x: abs(floating(x)),
    "float_power": lambda x, y: converted(x, np.result_type(x.dtype, F64)) ** y,
    "heaviside": _heaviside,
    "xlogy": _xlogy,
}


def scipy_name(function: Any) -> str:
    """What `scipy.special` calls `function`, if anything. It is never imported for this."""
    name = getattr(function, "__name__", "")
    return name if function is getattr(sys.modules.get("scipy.special"), name, None) else ""
