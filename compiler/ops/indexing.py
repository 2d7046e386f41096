"""Ops whose indices are data. A negative index wraps, and one out of range raises IndexError."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from opgauge.compiler.ir.types import Array, DType, TensorType, widened
from opgauge.compiler.ir.values import Value
from opgauge.compiler.ops.attrs import (
    AXIS,
    COUNT,
    DTYPE,
    INTEGER,
    NEW_AXIS,
    NUMBER,
    Attr,
    optional,
)
from opgauge.compiler.ops.comparison import equal
from opgauge.compiler.ops.creation import arange, full
from opgauge.compiler.ops.definition import Op, define
from opgauge.compiler.ops.elementwise import Store, literal_as, where
from opgauge.compiler.ops.gather import (
    check_index,
    checked,
    gather_clamped,
    gathered_shape,
    require_indices,
    require_scatters,
    scatter_clamped,
    take_clamped,
)
from opgauge.compiler.ops.layout import (
    Flattening,
    as_shaped,
    laid_along,
    replaced,
    require_broadcasts,
    stretched,
)
from opgauge.compiler.ops.reduction import as_type
from opgauge.errors import OpgaugeError


class Take(Op):
    """`x[..., indices, ...]` along `axis`, or in the flattened operand."""

    name = "take"
    takes_complex = True
    operands = ("x", "indices")
    attrs = (Attr("axis", optional(AXIS), None),)
    scalar_has_axis = True

    def infer(self, x: Value, indices: Value, *, axis: int | None) -> TensorType:
        require_indices(indices)
        shape = indices.shape if axis is None else replaced(x.shape, axis, *indices.shape)
        return TensorType(x.dtype, shape)

    def reference(self, x: Array, indices: Array, *, axis: int | None) -> Array:
        return np.take(x, checked(indices, x.size if axis is None else x.shape[axis]), axis)

    def decompose(self, x: Value, indices: Value, *, axis: int | None) -> Value:
        if axis is None:
            x, axis = as_shaped(x, (x.size,)), 0
        return take_clamped(x, check_index(indices, x.shape[axis]), axis)


class TakeAlongAxis(Flattening):
    """Pick by an index of its own in each lane along `axis`. The other axes broadcast."""

    name = "take_along_axis"
    takes_complex = True
    operands = ("x", "indices")
    attrs = (Attr("axis", AXIS, -1),)

    def infer(self, x: Value, indices: Value, *, axis: int) -> TensorType:
        require_indices(indices)
        return TensorType(x.dtype, gathered_shape(x.shape, indices.shape, axis))

    def reference(self, x: Array, indices: Array, *, axis: int) -> Array:
        return np.take_along_axis(x, checked(indices, x.shape[axis]), axis)

    def decompose(self, x: Value, indices: Value, *, axis: int) -> Value:
        return gather_clamped(x, check_index(indices, x.shape[axis]), axis)


class PutAlongAxis(Store):
    """A copy of `x` with `values` where `take_along_axis` would read. The last one stays."""

    name = "put_along_axis"
    operands = ("x", "indices", "values")
    stored = 2
    attrs = (Attr("axis", AXIS, -1),)

    def infer(self, x: Value, indices: Value, values: Value, *, axis: int) -> TensorType:
        require_indices(indices)
        require_scatters(x, values, indices, axis)
        return x.type

    def reference(self, x: Array, indices: Array, values: Array, *, axis: int) -> Array:
        result = x.copy()
        np.put_along_axis(result, checked(indices, x.shape[axis]), values.astype(x.dtype), axis)
        return result

    def decompose(self, x: Value, indices: Value, values: Value, *, axis: int) -> Value:
        positions = check_index(indices, x.shape[axis])
        return scatter_clamped(x, as_type(values, x.dtype), positions, axis)


class GatherNd(Op):
    """`x[i, j, ...]`, where the last axis of `indices` lists `i, j, ...`."""

    name = "gather_nd"
    takes_complex = True
    operands = ("x", "indices")

    def infer(self, x: Value, indices: Value) -> TensorType:
        require_indices(indices)
        if not indices.ndim or not 1 <= indices.shape[-1] <= x.ndim:
            raise OpgaugeError(f"the last axis of the indices must have a size from 1 to {x.ndim}")
        return TensorType(x.dtype, indices.shape[:-1] + x.shape[indices.shape[-1] :])

    def reference(self, x: Array, indices: Array) -> Array:
        return x[tuple(checked(indices[..., i], x.shape[i]) for i in range(indices.shape[-1]))]

    def decompose(self, x: Value, indices: Value) -> Value:
        depth = indices.shape[-1]
        digits = [check_index(indices[..., i], x.shape[i]) for i in range(depth)]
        flat = reduce(lambda high, i: high * x.shape[i] + digits[i], range(1, depth), digits[0])
        return take_clamped(as_shaped(x, (math.prod(x.shape[:depth]), *x.shape[depth:])), flat, 0)


class Scatter(Store):
    """The reverse of `take`. `updates` broadcasts to what that gives, and is cast like `x`."""

    family = "scatter"
    operands = ("x", "updates", "indices")
    attrs = (Attr("axis", AXIS, 0),)

    def __init__(self, name: str, description: str, *, add: bool) -> None:
        self.name, self.__doc__, self.add = name, description, add

    def infer(self, x: Value, updates: Value, indices: Value, *, axis: int) -> TensorType:
        require_broadcasts(updates.shape, take.infer(x, indices, axis=axis).shape)
        return x.type

    def reference(self, x: Array, updates: Array, indices: Array, *, axis: int) -> Array:
        # NumPy takes repeated indices in memory order, so that must be the row-major one.
        positions = np.asarray(checked(indices, x.shape[axis]), order="C")
        key: Any = (*[slice(None)] * axis, positions)
        result = x.astype(widened(x.dtype) if self.add else x.dtype, order="C")
        updates = updates.astype(x.dtype, copy=False).astype(result.dtype, "C", copy=False)
        if self.add:
            shape = replaced(x.shape, axis, *indices.shape)
            np.add.at(result, key, np.broadcast_to(updates, shape))
        else:
            result[key] = updates
        return result.astype(x.dtype, copy=False)

    def decompose(self, x: Value, updates: Value, indices: Value, *, axis: int) -> Value:
        positions = laid_along(check_index(indices, x.shape[axis]), axis, x.ndim)
        whole = stretched(as_type(updates, x.dtype), replaced(x.shape, axis, *indices.shape))
        rows = as_shaped(whole, replaced(x.shape, axis, indices.size))
        return scatter_clamped(x, rows, positions, axis, self.add)


def _require_run(x: Value, start: Value, axis: int, size: int) -> None:
    require_indices(start)
    if start.ndim:
        raise OpgaugeError(f"start must be one integer, not {start.type}")
    if size > x.shape[axis]:
        raise OpgaugeError(f"{size} elements do not fit an axis of size {x.shape[axis]}")


def _run(x: Value, start: Value, axis: int, size: int) -> Value:
    return laid_along(check_index(start, x.shape[axis], size) + arange(size), axis, x.ndim)


def _run_key(x: Array, start: Array, axis: int, size: int) -> Any:
    first = int(checked(start, x.shape[axis], size))
    return (*[slice(None)] * axis, slice(first, first + size))


class DynamicSlice(Op):
    """`size` elements along `axis`, from a `start` that is data. They must all exist."""

    name = "dynamic_slice"
    takes_complex = True
    operands = ("x", "start")
    attrs = (Attr("axis", AXIS), Attr("size", COUNT))

    def infer(self, x: Value, start: Value, *, axis: int, size: int) -> TensorType:
        _require_run(x, start, axis, size)
        return TensorType(x.dtype, replaced(x.shape, axis, size))

    def reference(self, x: Array, start: Array, *, axis: int, size: int) -> Any:
        return x[_run_key(x, start, axis, size)]

    def decompose(self, x: Value, start: Value, *, axis: int, size: int) -> Value:
        return gather_clamped(x, _run(x, start, axis, size), axis)


class DynamicUpdateSlice(Store):
    """A copy of `x` with `value`, of the same rank, where `dynamic_slice` would read."""

    name = "dynamic_update_slice"
    operands = ("x", "value", "start")
    attrs = (Attr("axis", AXIS),)

    def infer(self, x: Value, value: Value, start: Value, *, axis: int) -> TensorType:
        if value.ndim != x.ndim:
            raise OpgaugeError(f"the value must have the rank of the operand, {x.ndim}")
        _require_run(x, start, axis, value.shape[axis])
        require_broadcasts(value.shape, replaced(x.shape, axis, value.shape[axis]))
        return x.type

    def reference(self, x: Array, value: Array, start: Array, *, axis: int) -> Array:
        result = x.copy()
        result[_run_key(x, start, axis, value.shape[axis])] = value.astype(x.dtype, copy=False)
        return result

    def decompose(self, x: Value, value: Value, start: Value, *, axis: int) -> Value:
        positions = _run(x, start, axis, value.shape[axis])
        return scatter_clamped(x, as_type(value, x.dtype), positions, axis)


class Embedding(Op):
    """The rows of `table` that `ids` name, with zeros for the row `padding_idx`."""

    name = "embedding"
    takes_complex = True
    operands = ("table", "ids")
    attrs = (Attr("padding_idx", optional(INTEGER), None),)

    def infer(self, table: Value, ids: Value, *, padding_idx: int | None) -> TensorType:
        if table.ndim != 2:
            raise OpgaugeError("the table must have rank 2")
        if padding_idx is not None and not -table.shape[0] <= padding_idx < table.shape[0]:
            raise OpgaugeError(f"padding_idx {padding_idx} is not a row of the table")
        return take.infer(table, ids, axis=0)

    def reference(self, table: Array, ids: Array, *, padding_idx: int | None) -> Array:
        positions = checked(ids, len(table))
        rows = np.take(table, positions, 0)
        if padding_idx is not None:
            rows[positions == padding_idx % len(table)] = 0
        return rows

    def decompose(self, table: Value, ids: Value, *, padding_idx: int | None) -> Value:
        positions = check_index(ids, table.shape[0])
        rows = take_clamped(table, positions, 0)
        if padding_idx is None:
            return rows
        padded = equal(positions[..., None], padding_idx % table.shape[0])
        return where(padded, full((), 0, table.dtype), rows)


class OneHot(Op):
    """A new axis of size `depth`, with `on_value` at each index and `off_value` elsewhere."""

    name = "one_hot"
    operands = ("indices",)
    attrs = (
        Attr("depth", COUNT),
        Attr("axis", NEW_AXIS, -1),
        Attr("on_value", NUMBER, 1),
        Attr("off_value", NUMBER, 0),
        Attr("dtype", DTYPE, "float32"),
    )

    def normalise(self, operands: Sequence[Any], attrs: dict[str, Any]) -> dict[str, Any]:
        keys = ("on_value", "off_value")
        return {**attrs, **{key: literal_as(attrs[key], attrs["dtype"]).item() for key in keys}}

    def infer(self, indices: Value, *, depth: int, axis: int, dtype: DType, **_: Any) -> TensorType:
        require_indices(indices)
        return TensorType(dtype, (*indices.shape[:axis], depth, *indices.shape[axis:]))

    def reference(
        self, indices: Array, *, depth: int, axis: int, dtype: DType, **fill: Any
    ) -> Array:
        hot = np.moveaxis(checked(indices, depth)[..., None] == np.arange(depth), -1, axis)
        return np.where(hot, np.array(fill["on_value"], dtype), np.array(fill["off_value"], dtype))

    def decompose(self, indices: Value, *, depth: int, axis: int, dtype: DType, **fill: Any) -> Any:
        shape = (*indices.shape[:axis], 1, *indices.shape[axis:])
        positions = as_shaped(check_index(indices, depth), shape)
        hot = equal(positions, laid_along(arange(depth), axis, len(shape)))
        return where(hot, full((), fill["on_value"], dtype), full((), fill["off_value"], dtype))


take = define(Take())
take_along_axis = define(TakeAlongAxis())
put_along_axis = define(PutAlongAxis())
gather_nd = define(GatherNd())
scatter_assign = define(
    Scatter(
        "scatter_assign",
        "A copy of `x` after `x[..., indices, ...] = updates`. Of repeats, the last stays.",
        add=False,
    )
)
scatter_add = define(
    Scatter("scatter_add", "A copy of `x` with every update added, as by `np.add.at`.", add=True)
)
dynamic_slice = define(DynamicSlice())
dynamic_update_slice = define(DynamicUpdateSlice())
embedding = define(Embedding())
one_hot = define(OneHot())
