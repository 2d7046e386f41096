"""Sliding windows along one axis: the data movement behind convolution and pooling."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opgauge.compiler.ir.types import Array, TensorType
from opgauge.compiler.ir.values import Value
from opgauge.compiler.loops.buffer import Buffer
from opgauge.compiler.loops.build import compute
from opgauge.compiler.loops.expr import Expr, const, select
from opgauge.compiler.loops.index import Index
from opgauge.compiler.loops.stmt import Body
from opgauge.compiler.ops import reduction
from opgauge.compiler.ops.attrs import AXIS, POSITIVE, Attr
from opgauge.compiler.ops.definition import Op, define
from opgauge.compiler.ops.layout import along, as_shaped, permuted, replaced
from opgauge.compiler.ops.padding import pad
from opgauge.errors import OpgaugeError

_STEPS = (Attr("stride", POSITIVE, 1), Attr("dilation", POSITIVE, 1))


def window_count(length: int, size: int, stride: int, dilation: int = 1) -> int:
    span = (size - 1) * dilation + 1
    if span > length:
        raise OpgaugeError(f"a window that spans {span} does not fit an axis of size {length}")
    return (length - span) // stride + 1


class Windows(Op):
    """Replace `axis` by two, whose element `[k, i]` is element `i * stride + k * dilation`."""

    name = "windows"
    takes_complex = True
    numerics = "exact"
    attrs = (Attr("axis", AXIS), Attr("size", POSITIVE), *_STEPS)

    def infer(self, x: Value, *, axis: int, size: int, **steps: Any) -> TensorType:
        count = window_count(x.shape[axis], size, **steps)
        return TensorType(x.dtype, replaced(x.shape, axis, size, count))

    def reference(self, x: Array, *, axis: int, size: int, stride: int, dilation: int) -> Array:
        view = sliding_window_view(x, (size - 1) * dilation + 1, axis)[..., ::dilation]
        return np.moveaxis(view[(*[slice(None)] * axis, slice(None, None, stride))], -1, axis)

    def lower(
        self, out: Buffer, x: Buffer, *, axis: int, size: int, stride: int, dilation: int
    ) -> Body:
        def element(index: tuple[Index, ...]) -> Expr:
            k, i = index[axis : axis + 2]
            return x[(*index[:axis], i * stride + k * dilation, *index[axis + 2 :])]

        return compute(out, element)

    def gradient(
        self, g: Value, result: Value, x: Value, *, axis: int, size: int, **steps: Any
    ) -> list[Value]:
        length, count = x.shape[axis], g.shape[axis + 1]
        if steps["dilation"] > 1 or (count > 1 and steps["stride"] != size):
            return [reduction.sum(unwindows(g, axis, length, **steps), axis)]
        # Windows that tile the axis only need laying end to end.
        order = (*range(axis), axis + 1, axis, *range(axis + 2, g.ndim))
        joined = as_shaped(permuted(g, order), replaced(x.shape, axis, size * count))
        return [pad(joined, replaced([(0, 0)] * x.ndim, axis, (0, length - size * count)))]


class Unwindows(Op):
    """Move each element `[k, i]` of `windows` back to its place in a row `k` of `length` zeros."""

    name = "unwindows"
    takes_complex = True
    attrs = (Attr("axis", AXIS), Attr("length", POSITIVE), *_STEPS)

    def infer(self, x: Value, *, axis: int, length: int, **steps: Any) -> TensorType:
        if axis + 1 == x.ndim or not x.shape[axis]:
            raise OpgaugeError(f"axis {axis} must not be empty, and must be followed by another")
        if (count := window_count(length, x.shape[axis], **steps)) != x.shape[axis + 1]:
            raise OpgaugeError(f"a length of {length} has {count} windows, not {x.shape[axis + 1]}")
        return TensorType(x.dtype, replaced(x.shape, axis + 1, length))

    def reference(self, x: Array, *, axis: int, length: int, stride: int, dilation: int) -> Array:
        k, i = np.indices(x.shape[axis : axis + 2])
        key: Any = (*[slice(None)] * axis, k, i * stride + k * dilation)
        result = np.zeros(replaced(x.shape, axis + 1, length), x.dtype)
        result[key] = x
        return result

    def lower(
        self, out: Buffer, x: Buffer, *, axis: int, length: int, stride: int, dilation: int
    ) -> Body:
        def element(index: tuple[Index, ...]) -> Expr:
            offset = index[axis + 1] - index[axis] * dilation
            inside = (offset >= 0) & (offset < x.shape[axis + 1] * stride) & (offset % stride < 1)
            found = x.load(replaced(index, axis + 1, offset // stride), inside)
            return select(inside, found, const(0, x.dtype))

        return compute(out, element)

    def gradient(
        self, g: Value, result: Value, x: Value, *, axis: int, length: int, **steps: Any
    ) -> list[Value]:
        size = x.shape[axis]
        pairs = as_shaped(windows(g, axis + 1, size, **steps), replaced(x.shape, axis, size * size))
        return [along(pairs, axis, None, None, size + 1)]


windows = define(Windows())
unwindows = define(Unwindows())
