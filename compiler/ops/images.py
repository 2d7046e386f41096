"""Convolution, pooling and resizing of batches of images."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opgauge.compiler.ir.types import (
    BOOL,
    I64,
    MAX_ELEMENTS,
    Array,
    Shape,
    TensorType,
    as_ints,
    widened,
)
from opgauge.compiler.ir.values import Value
from opgauge.compiler.loops.arithmetic import MAX
from opgauge.compiler.ops import candidates, reduction
from opgauge.compiler.ops.attrs import FLAG, PAIRS, POSITIVE, Attr, Kind, as_pairs, choice, optional
from opgauge.compiler.ops.creation import constant
from opgauge.compiler.ops.definition import Op, define
from opgauge.compiler.ops.elementwise import result_type, where
from opgauge.compiler.ops.gather import take_clamped
from opgauge.compiler.ops.layout import as_shaped, permuted, replaced
from opgauge.compiler.ops.linalg import matmul
from opgauge.compiler.ops.memory import check_memory
from opgauge.compiler.ops.padding import Pairs, pad
from opgauge.compiler.ops.reduction import as_type, as_wide, require_float
from opgauge.compiler.ops.sliding import window_count, windows
from opgauge.errors import OpgaugeError

TO_NCHW, TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)
NO_PADDING = ((0, 0), (0, 0))


def _as_height_width(value: Any, rank: int) -> Shape:
    sizes = as_ints(value, "it")
    if len(sizes) not in (1, 2) or not 1 <= min(sizes) <= max(sizes) <= MAX_ELEMENTS:
        raise OpgaugeError(f"expected one or two positive integers up to 2**48, not {value!r}")
    return sizes[0], sizes[-1]


def _as_padding(value: Any, rank: int) -> Pairs | str:
    if isinstance(value, str):
        return NO_PADDING if choice("same", "valid").normalise(value, 0) == "valid" else value
    # Unlike in `pad`, two numbers are for the two axes, as in every deep learning library.
    flat = np.iterable(value) and not any(map(np.iterable, value))
    if flat and len(value) not in (1, 2):
        raise OpgaugeError(f"expected a count or a pair for each axis, not {value!r}")
    return as_pairs([[count] for count in value] if flat else value, 2)


HEIGHT_WIDTH = Kind("integers", _as_height_width, draw=candidates.integers)
PADDING = Attr("padding", PAIRS._replace(normalise=_as_padding), 0)
DATA_FORMAT = Attr("data_format", choice("NCHW", "NHWC"), "NCHW")


def _nchw(x: Value, data_format: str) -> Shape:
    if x.ndim != 4:
        raise OpgaugeError(f"the operand must have rank 4 ({data_format}), not {x.ndim}")
    return x.shape if data_format == "NCHW" else tuple(x.shape[i] for i in TO_NCHW)


def _same_padding(sizes: Shape, spans: Sequence[int], strides: Shape) -> Pairs:
    """The least that gives `ceil(size / stride)` windows. An odd one out goes at the end."""
    totals = [max((n - 1) // s * s + span - n, 0) for n, span, s in zip(sizes, spans, strides)]
    return tuple((total // 2, total - total // 2) for total in totals)


class ImageOp(Op):
    """Written for NCHW. In NHWC it runs between two transposes."""

    def infer(self, x: Value, *others: Value, data_format: str, **attrs: Any) -> TensorType:
        dtype, shape = self.planar_type(
            TensorType(x.dtype, _nchw(x, data_format)), *others, **attrs
        )
        return TensorType(
            dtype, shape if data_format == "NCHW" else tuple(shape[i] for i in TO_NHWC)
        )

    def reference(self, x: Array, *others: Array, data_format: str, **attrs: Any) -> Array:
        if data_format == "NCHW":
            return self.planar_reference(x, *others, **attrs)
        return self.planar_reference(x.transpose(TO_NCHW), *others, **attrs).transpose(TO_NHWC)

    def decompose(self, x: Value, *others: Value, data_format: str, **attrs: Any) -> Value:
        if data_format == "NCHW":
            return self.planar(x, *others, **attrs)
        return permuted(self.planar(permuted(x, TO_NCHW), *others, **attrs), TO_NHWC)

    def planar_type(self, *operands: Any, **attrs: Any) -> TensorType:
        raise TypeError(f"op {self.name} has no type rule")

    def planar_reference(self, *operands: Any, **attrs: Any) -> Array:
        raise TypeError(f"op {self.name} has no reference")

    def planar(self, *operands: Any, **attrs: Any) -> Value:
        raise TypeError(f"op {self.name} has no decomposition")


class Conv2d(ImageOp):
    """Cross-correlate images with `weight`, of shape `[out, in / groups, height, width]`.

    `padding` is a count, one for each axis, a `(before, after)` pair for each, "same" or "valid".
    """

    name = "conv2d"
    operands = ("x", "weight")
    attrs = (
        Attr("strides", HEIGHT_WIDTH, 1),
        PADDING,
        Attr("dilations", HEIGHT_WIDTH, 1),
        Attr("groups", POSITIVE, 1),
        DATA_FORMAT,
    )
    costly = True

    def normalise(self, operands: Sequence[Any], attrs: dict[str, Any]) -> dict[str, Any]:
        sizes, weight = _nchw(operands[0], attrs["data_format"])[2:], operands[1]
        if weight.ndim != 4 or 0 in weight.shape[2:]:
            raise OpgaugeError("the weight must have rank 4, and a height and width of 1 or more")
        if attrs["padding"] != "same":
            return attrs
        spans = [(k - 1) * d + 1 for k, d in zip(weight.shape[2:], attrs["dilations"])]
        return {**attrs, "padding": _same_padding(sizes, spans, attrs["strides"])}

    def planar_type(self, x: TensorType, weight: Value, *, groups: int, **attrs: Any) -> TensorType:
        (batch, channels, *sizes), (filters, depth, *window) = x.shape, weight.shape
        if channels != depth * groups or filters % groups:
            raise OpgaugeError(
                f"with {groups} groups, {filters} filters of depth {depth} "
                f"do not fit {channels} channels"
            )
        if (dtype := result_type(x, weight)) == BOOL:
            raise OpgaugeError("needs a numeric dtype, not bool")
        padded = [n + sum(pair) for n, pair in zip(sizes, attrs["padding"])]
        counts = map(window_count, padded, window, attrs["strides"], attrs["dilations"])
        return TensorType(dtype, (batch, filters, *counts))

    def planar_reference(self, x: Array, weight: Array, *, groups: int, **attrs: Any) -> Array:
        dtype, (sh, sw), (dh, dw) = np.result_type(x, weight), attrs["strides"], attrs["dilations"]
        x, weight = (array.astype(widened(dtype), copy=False) for array in (x, weight))
        spans = (weight.shape[2] - 1) * dh + 1, (weight.shape[3] - 1) * dw + 1
        view: Any = sliding_window_view
        patches = view(np.pad(x, NO_PADDING + attrs["padding"]), spans, (2, 3))
        parts = zip(
            np.split(patches[:, :, ::sh, ::sw, ::dh, ::dw], groups, 1), np.split(weight, groups)
        )
        # Not `tensordot`: with one term to each sum it skips zero factors, and so loses NaN.
        terms, planes = math.prod(weight.shape[1:]), []
        for part, filters in parts:
            rows = part.transpose(0, 2, 3, 1, 4, 5)
            flat = rows.reshape(math.prod(rows.shape[:3]), terms)
            product = flat @ filters.reshape(len(filters), terms).T
            planes.append(product.reshape(*rows.shape[:3], len(filters)))
        return np.concatenate(planes, 3).transpose(TO_NCHW).astype(dtype, copy=False)

    def planar(self, x: Value, weight: Value, *, groups: int, **attrs: Any) -> Value:
        dtype, shape = self.planar_type(x.type, weight, groups=groups, **attrs)
        (batch, filters, height, width), (_, depth, *window) = shape, weight.shape
        x, weight = (as_type(value, widened(dtype)) for value in (x, weight))
        patches = _patches(x, window, attrs["strides"], attrs["padding"], attrs["dilations"])
        if depth == 1 and groups > 1:
            # Depthwise sums are too short for BLAS, and as a kernel they store no patches.
            rows = as_shaped(patches, (batch, groups, 1, *window, height, width))
            taps = as_shaped(weight, (groups, filters // groups, *window, 1, 1))
            result = reduction.sum(rows * taps, (3, 4))
        else:
            lead, inner = [groups] * (groups > 1), depth * window[0] * window[1]
            columns = as_shaped(patches, (batch, *lead, inner, height * width))
            result = matmul(as_shaped(weight, (*lead, filters // groups, inner)), columns)
        return as_type(as_shaped(result, shape), dtype)


def _patches(
    x: Value,
    window: Sequence[int],
    strides: Shape,
    padding: Pairs,
    dilations: Shape = (1, 1),
    fill: Any = 0,
) -> Value:
    """Axes: batch, channel, row and column inside a window, then the window's row and column."""
    if padding != NO_PADDING:
        x = pad(x, NO_PADDING + padding, constant_values=fill)
    for axis in (1, 0):
        x = windows(x, 2 + axis, window[axis], strides[axis], dilations[axis])
    return permuted(x, (0, 1, 2, 4, 3, 5))


class _Cells(NamedTuple):
    """Where each pooling window starts and stops along one axis, inside the image."""

    starts: Array
    stops: Array
    divisors: Array


def _pool_count(size: int, window: int, stride: int, pair: Sequence[int], ceil_mode: bool) -> int:
    count = window_count(size + sum(pair) + (stride - 1) * ceil_mode, window, stride)
    return count - ((count - 1) * stride >= size + pair[0])  # none may start past the image


def _pool_cells(size: int, axis: int, attrs: dict[str, Any]) -> _Cells:
    window, stride, pair = (attrs[key][axis] for key in ("window", "strides", "padding"))
    if attrs["adaptive"]:
        starts = np.arange(window) * size // window
        stops = -(-np.arange(1, window + 1) * size // window)
        return _Cells(starts, stops, stops - starts)
    first = (
        np.arange(_pool_count(size, window, stride, pair, attrs["ceil_mode"])) * stride - pair[0]
    )
    starts, stops = np.maximum(first, 0), np.minimum(first + window, size)
    padded = np.minimum(first + window, size + pair[1]) - first
    return _Cells(starts, stops, stops - starts if attrs["exclusive"] else padded)


class Pool2d(ImageOp):
    """The maximum or the average of each window; by default, of the whole image.

    `strides` defaults to the window, and `padding` is as in `conv2d`. `ceil_mode` keeps a last,
    partial window. An `exclusive` average does not count padding. With `adaptive`, `window` is
    the size of the result.
    """

    name = "pool2d"
    attrs = (
        Attr("mode", choice("max", "avg"), "max"),
        Attr("window", optional(HEIGHT_WIDTH), None),
        Attr("strides", optional(HEIGHT_WIDTH), None),
        PADDING,
        Attr("ceil_mode", FLAG, False),
        Attr("exclusive", FLAG, True),
        Attr("adaptive", FLAG, False),
        DATA_FORMAT,
    )

    def normalise(self, operands: Sequence[Any], attrs: dict[str, Any]) -> dict[str, Any]:
        sizes = _nchw(operands[0], attrs["data_format"])[2:]
        if 0 in sizes:
            raise OpgaugeError("an empty image cannot be pooled")
        window = attrs["window"] or ((1, 1) if attrs["adaptive"] else sizes)
        strides, padding = attrs["strides"] or window, attrs["padding"]
        if padding == "same":
            padding = _same_padding(sizes, window, strides)
        if attrs["adaptive"] and (strides, padding) != (window, NO_PADDING):
            raise OpgaugeError("adaptive pooling takes no strides or padding")
        if any(max(pair) >= size for pair, size in zip(padding, window)):
            raise OpgaugeError("the padding must be smaller than the window")
        return {**attrs, "window": window, "strides": strides, "padding": padding}

    def planar_type(self, x: Any, *, mode: str, window: Shape, **attrs: Any) -> TensorType:
        if mode == "avg":
            require_float(x)
        steps = zip(x.shape[2:], window, attrs["strides"], attrs["padding"])
        counts = (_pool_count(*step, attrs["ceil_mode"]) for step in steps)
        return TensorType(x.dtype, (*x.shape[:2], *(window if attrs["adaptive"] else counts)))

    def planar_reference(self, x: Array, *, mode: str, **attrs: Any) -> Array:
        result: Any = x.astype(widened(x.dtype), copy=False)
        fold: Any = np.max if mode == "max" else np.sum
        rows, columns = (_pool_cells(x.shape[2 + axis], axis, attrs) for axis in (0, 1))
        result = np.stack([fold(result[:, :, a:b], 2) for a, b in zip(*rows[:2])], 2)
        result = np.stack([fold(result[..., a:b], 3) for a, b in zip(*columns[:2])], 3)
        if mode == "avg":
            result = result / np.outer(rows.divisors, columns.divisors).astype(result.dtype)
        return np.asarray(result).astype(x.dtype, copy=False)

    def planar(self, x: Value, *, mode: str, **attrs: Any) -> Value:
        dtype, sizes, window = x.dtype, x.shape[2:], attrs["window"]
        counts = self.planar_type(x, mode=mode, **attrs).shape[2:]
        check_memory([TensorType(I64, counts)], "pool2d's table of windows")
        cells = [_pool_cells(size, axis, attrs) for axis, size in enumerate(sizes)]
        x, fold = (x, reduction.max) if mode == "max" else (as_wide(x), reduction.sum)
        fill = x.dtype.type(MAX.neutral(dtype) if mode == "max" else 0)
        if not attrs["adaptive"]:
            spans = zip(cells, window, attrs["strides"], attrs["padding"], sizes)
            padding = tuple(
                (before, max((len(cell.starts) - 1) * stride + size - before - n, 0))
                for cell, size, stride, (before, _), n in spans
            )
            result = _pooled(x, fold, window, attrs["strides"], padding, fill)
        elif all(n % count == 0 for n, count in zip(sizes, window)):
            even = tuple(n // count for n, count in zip(sizes, window))
            result = fold(_patches(x, even, even, NO_PADDING), (2, 3))
        else:
            result = fold(_ragged(_ragged(x, 3, cells[1], fill), 2, cells[0], fill), (2, 4))
        if mode == "max":
            return result
        divisors = np.outer(cells[0].divisors, cells[1].divisors).astype(x.dtype)
        uniform = (divisors == divisors[0, 0]).all()
        return as_type(result / (divisors[0, 0] if uniform else constant(divisors)), dtype)


def _pooled(x: Value, fold: Op, window: Shape, strides: Shape, padding: Pairs, fill: Any) -> Value:
    if all(size <= stride for size, stride in zip(window, strides)):
        return fold(_patches(x, window, strides, padding, fill=fill), (2, 3))
    # One axis at a time, so that overlapping windows share their work.
    for axis, size, stride, pair in zip((2, 3), window, strides, padding):
        if any(pair):
            x = pad(x, replaced(NO_PADDING * 2, axis, pair), constant_values=fill)
        x = fold(windows(x, axis, size, stride), axis)
    return x


def _ragged(x: Value, axis: int, cells: _Cells, fill: Any) -> Value:
    """Like `windows`, for windows of different sizes: the shorter ones end in `fill`."""
    positions = cells.starts + np.arange((cells.stops - cells.starts).max())[:, None]
    inside = (positions < cells.stops).reshape(positions.shape + (1,) * (x.ndim - axis - 1))
    return where(constant(inside), take_clamped(x, constant(positions), axis), fill)


def _taps(size: int, count: int, mode: str) -> tuple[Array, Array]:
    """For each of `count` pixels, a column of the pixels that it mixes and one of their weights."""
    check_memory([TensorType(I64, (4, count))], "resize's table of pixels")
    if mode == "nearest":
        return np.arange(count)[None] * size // count, np.ones((1, count))
    centres = (np.arange(count) + 0.5) * size / count - 0.5
    offsets = np.array([0, 1] if mode == "bilinear" else [-1, 0, 1, 2])[:, None]
    positions = np.floor(centres).astype(np.int64) + offsets
    t, a = np.abs(centres - positions), -0.75
    near, far = ((a + 2) * t - (a + 3)) * t * t + 1, a * (((t - 5) * t + 8) * t - 4)
    weights = 1 - t if mode == "bilinear" else np.where(t <= 1, near, far)
    return positions.clip(0, size - 1), weights


class Resize(Op):
    """Resample the last two axes to `size`.

    "nearest" reads pixel `floor(i * old / new)`. The others align the images' outer edges and
    repeat the border, with no antialiasing; "bicubic" is Keys' kernel with a = -0.75.
    """

    name = "resize"
    attrs = (
        Attr("size", HEIGHT_WIDTH),
        Attr("mode", choice("nearest", "bilinear", "bicubic"), "nearest"),
    )

    def infer(self, x: Value, *, size: Shape, mode: str) -> TensorType:
        if x.ndim < 2 or 0 in x.shape[-2:]:
            raise OpgaugeError("the operand needs two last axes that are not empty")
        if mode != "nearest":
            require_float(x)
        return TensorType(x.dtype, x.shape[:-2] + size)

    def reference(self, x: Array, *, size: Shape, mode: str) -> Array:
        dtype = x.dtype
        for axis, positions, weights in self.steps(x, size, mode):
            if mode == "nearest":
                x = x.take(positions[0], axis)
            else:
                x = (x.take(positions, axis).astype(weights.dtype) * weights).sum(axis)
        return x.astype(dtype, copy=False)

    def decompose(self, x: Value, *, size: Shape, mode: str) -> Value:
        dtype = x.dtype
        for axis, positions, weights in self.steps(x, size, mode):
            if mode == "nearest":
                x = take_clamped(x, constant(positions[0]), axis)
            else:
                mixed = take_clamped(as_wide(x), constant(positions), axis) * constant(weights)
                x = reduction.sum(mixed, axis)
        return as_type(x, dtype)

    @staticmethod
    def steps(x: Value | Array, size: Shape, mode: str) -> list[tuple[int, Array, Array]]:
        """Each axis that changes, with its taps, and their weights ready to broadcast."""
        steps = []
        for axis, count in enumerate(size, x.ndim - 2):
            if count != x.shape[axis]:
                positions, weights = _taps(x.shape[axis], count, mode)
                laid = weights.reshape(replaced((1,) * x.ndim, axis, *weights.shape))
                steps.append((axis, positions, laid.astype(widened(x.dtype))))
        return steps


conv2d = define(Conv2d())
pool2d = define(Pool2d())
resize = define(Resize())
