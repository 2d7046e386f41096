"""Searching and sorting."""

from typing import Any

import numpy as np

from opgauge.compiler.ir.types import I32, I64, Array, TensorType, is_float, widened
from opgauge.compiler.ir.values import Node, Value
from opgauge.compiler.ops import reduction
from opgauge.compiler.ops.attrs import AXIS, COUNT, FLAG, Attr, optional
from opgauge.compiler.ops.comparison import equal, not_equal
from opgauge.compiler.ops.creation import arange, full
from opgauge.compiler.ops.definition import Op, define
from opgauge.compiler.ops.elementwise import where
from opgauge.compiler.ops.gather import gather_clamped, scatter_clamped
from opgauge.compiler.ops.layout import Flattening, along, as_shaped, laid_along, replaced
from opgauge.compiler.ops.reduction import Fold, as_type, reduced_shape
from opgauge.errors import OpgaugeError

# Partitioning first pays when `top_k` wants at most one element in this many.
FEW = 8


def _comparable(x: Array) -> Array:
    """bfloat16's own comparisons put NaN in no fixed place."""
    return x.astype(widened(x.dtype), copy=False)


class Search(Op):
    family = "search"
    numerics = "position"
    attrs = (Attr("axis", optional(AXIS), None), Attr("keepdims", FLAG, False))
    scalar_has_axis = True

    def __init__(self, function: Any, extreme: Fold, description: str) -> None:
        self.name, self.__doc__ = function.__name__, description
        self.function, self.extreme = function, extreme

    def infer(self, x: Value, *, axis: int | None, keepdims: bool) -> TensorType:
        axes = tuple(range(x.ndim)) if axis is None else (axis,)
        if any(x.shape[i] == 0 for i in axes):
            raise OpgaugeError(f"an empty axis has no {self.name}")
        return TensorType(I64, reduced_shape(x.shape, axes, keepdims))

    def reference(self, x: Array, *, axis: int | None, keepdims: bool) -> Any:
        return self.function(_comparable(x), axis, keepdims=keepdims)

    def decompose(self, x: Value, *, axis: int | None, keepdims: bool) -> Value:
        shape = self.infer(x, axis=axis, keepdims=keepdims).shape
        if axis is None:
            x, axis = as_shaped(x, (x.size,)), 0
        size = x.shape[axis]
        # Narrow positions put twice as many in a vector.
        positions = laid_along(arange(size, dtype=I32 if size < 2**31 else I64), axis, x.ndim)
        found = where(equal(x, self.extreme(x, axis, keepdims=True)), positions, size)
        if is_float(x.dtype):
            found = where(not_equal(x, x), positions, found)
        return as_shaped(as_type(reduction.min(found, axis), I64), shape)


class Sorting(Flattening):
    family = "sort"
    attrs = (Attr("axis", AXIS, -1), Attr("descending", FLAG, False))
    keywords = ("kind", "stable")
    library = "NumPy"
    costly = True

    def build(self, operands: list[Any], attrs: dict[str, Any], **where: Any) -> Any:
        """A stable sort serves whatever `kind` and `stable` ask for."""
        own = {key: item for key, item in attrs.items() if key not in self.keywords}
        return super().build(operands, own, **where)


class Sort(Sorting):
    """The elements in order along `axis`. NaN sorts as the largest."""

    name = "sort"
    numerics = "extreme"

    def infer(self, x: Value, *, axis: int, descending: bool) -> TensorType:
        return x.type

    def reference(self, x: Array, *, axis: int, descending: bool) -> Array:
        ordered = np.sort(_comparable(x), axis).astype(x.dtype, copy=False)
        return np.flip(ordered, axis) if descending else ordered

    def gradient(self, g: Value, result: Value, x: Value, **attrs: Any) -> list[Value]:
        return [scatter_clamped(full(x.shape, 0, g.dtype), g, argsort(x, **attrs), attrs["axis"])]


class Argsort(Sorting):
    """The indices that sort along `axis`. Equal elements keep their order in either direction."""

    name = "argsort"

    def infer(self, x: Value, *, axis: int, descending: bool) -> TensorType:
        return TensorType(I64, x.shape)

    def reference(self, x: Array, *, axis: int, descending: bool) -> Any:
        if not descending:
            return np.argsort(_comparable(x), axis, stable=True)
        backwards = np.argsort(np.flip(_comparable(x), axis), axis, stable=True)
        return x.shape[axis] - 1 - np.flip(backwards, axis)


class TopK(Op):
    """The `k` largest (or smallest) elements along `axis` in order, and their indices."""

    name = "top_k"
    several_results = True
    numerics = "extreme"
    attrs = (Attr("k", COUNT), Attr("axis", AXIS, -1), Attr("largest", FLAG, True))
    library = "NumPy"
    costly = True

    def result(self, node: Node) -> tuple[Value, ...]:
        return node.outputs

    def infer(self, x: Value, *, k: int, axis: int, largest: bool) -> list[TensorType]:
        if k > x.shape[axis]:
            raise OpgaugeError(f"k is {k}, but the axis has only {x.shape[axis]} elements")
        return [TensorType(dtype, replaced(x.shape, axis, k)) for dtype in (x.dtype, I64)]

    def reference(self, x: Array, *, k: int, axis: int, largest: bool) -> list[Array]:
        indices = argsort.reference(x, axis=axis, descending=largest).take(np.arange(k), axis)
        return [np.take_along_axis(x, indices, axis), indices]

    def call_library(self, x: Array, *, k: int, axis: int, largest: bool) -> list[Array]:
        """Sorts only what is not behind the `k`th element of its lane, ties and NaN included."""
        size = x.shape[axis]
        if not x.size or not 0 < k <= size // FEW:
            return self.reference(x, k=k, axis=axis, largest=largest)
        lanes = np.moveaxis(_comparable(x), axis, -1)
        rows, place = lanes.reshape(-1, size), size - k if largest else k - 1
        bound = np.partition(rows, place)[:, place, None]
        row, column = np.divmod(np.flatnonzero(~(rows < bound if largest else rows > bound)), size)
        order = argsort.reference(rows[row, column], axis=0, descending=largest)
        order = order[np.argsort(row[order], stable=True)]
        best = column[order[np.searchsorted(row, np.arange(len(rows)))[:, None] + np.arange(k)]]
        indices = np.moveaxis(best.reshape(*lanes.shape[:-1], k), -1, axis)
        return [np.take_along_axis(x, indices, axis), indices]

    def decompose(self, x: Value, *, k: int, axis: int, largest: bool) -> list[Value]:
        indices = along(argsort(x, axis, descending=largest), axis, 0, k)
        return [gather_clamped(x, indices, axis), indices]


argmax = define(Search(np.argmax, reduction.max, "The index of the first maximum or NaN."))
argmin = define(Search(np.argmin, reduction.min, "The index of the first minimum or NaN."))
sort = define(Sort())
argsort = define(Argsort())
top_k = define(TopK())
