"""ONNX's convolutions and pools, in any number of dimensions."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from opgauge.compiler import ops
from opgauge.compiler.ir import Array, Value
from opgauge.compiler.ir.types import I64
from opgauge.compiler.ops.onnx.definition import Ints, check_computed
from opgauge.compiler.ops.onnx.layout import padded
from opgauge.compiler.ops.onnx.reduction import extreme
from opgauge.compiler.ops.onnx.written import (
    along,
    count_to,
    onnx_op,
    require,
    same_dtype,
)
from opgauge.compiler.ops.reduction import as_type
from opgauge.compiler.ops.sliding import windows
from opgauge.errors import UnsupportedError


@dataclass(frozen=True, kw_only=True)
class Window:
    auto_pad: Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"] = "NOTSET"
    dilations: Ints | None = None
    pads: Ints | None = None
    strides: Ints | None = None

    def axes(self, x: Value, kernel: Ints) -> list[tuple[int, ...]]:
        """For each spatial axis: its size, the kernel's, the stride, the dilation and two pads."""
        rank = len(_spatial(x))
        strides, dilations = self.strides or (1,) * rank, self.dilations or (1,) * rank
        pads = self.pads or (0,) * 2 * rank
        lengths = {len(kernel), len(strides), len(dilations), len(pads) / 2}
        require(lengths == {rank}, f"the kernel, strides, dilations and pads must span {rank} axes")
        require(min(*kernel, *strides, *dilations) > 0, "a kernel size or step is not positive")
        return list(zip(x.shape[2:], kernel, strides, dilations, pads[:rank], pads[rank:]))


@dataclass(frozen=True, kw_only=True)
class Convolution(Window):
    group: int = 1
    kernel_shape: Ints | None = None

    def kernel(self, w: Value) -> Ints:
        require(self.kernel_shape in (None, w.shape[2:]), "kernel_shape is not that of the weights")
        return w.shape[2:]


@dataclass(frozen=True, kw_only=True)
class Pool(Window):
    ceil_mode: bool = False
    kernel_shape: Ints


class Slide(NamedTuple):
    """How a window moves along one axis of `size` elements."""

    size: int
    before: int
    after: int
    width: int
    stride: int
    dilation: int
    windows: int

    def within(self, low: int, high: int) -> Array:
        """How many taps of each window are at positions from `low` up to `high`."""
        starts = np.arange(self.windows) * self.stride - self.before
        first, last = (
            np.clip(-((starts - end) // self.dilation), 0, self.width) for end in (low, high)
        )
        return np.asarray(last - first)


def _slides(x: Value, kernel: Ints, window: Window) -> list[Slide]:
    auto_pad, ceil_mode = window.auto_pad, isinstance(window, Pool) and window.ceil_mode
    require(auto_pad == "NOTSET" or not any(window.pads or ()), "has both pads and auto_pad")
    slides = []
    for size, width, stride, dilation, before, after in window.axes(x, kernel):
        require(min(before, after) >= 0, "a pad is negative")
        reach = (width - 1) * dilation + 1
        if auto_pad.startswith("SAME"):
            needed = max((-(-size // stride) - 1) * stride + reach - size, 0)
            before = (needed + (auto_pad == "SAME_LOWER")) // 2
            after = needed - before
        room = size + before + after - reach
        count = (-(-room // stride) if ceil_mode else room // stride) + 1
        count -= ceil_mode and (count - 1) * stride >= size + before
        require(count > 0, "the window is larger than the padded input")
        slides.append(Slide(size, before, after, width, stride, dilation, count))
    return slides


def _windows(x: Value, slides: list[Slide], fill: Any) -> Value:
    """The data of each window, as [batch, channel, tap, *windows]."""
    for i, (size, before, _, width, stride, dilation, count) in enumerate(slides):
        axis, span = 2 + 2 * i, (width - 1) * dilation + (count - 1) * stride + 1
        x = padded(x, axis, (before, max(span - before - size, 0)), fill)
        x = windows(x, axis, width, stride if count > 1 else 1, dilation if width > 1 else 1)
        if x.shape[axis + 1] > count:
            x = ops.slice(x, 0, count, 1, axis + 1)
    x = ops.transpose(x, (0, 1, *range(2, x.ndim, 2), *range(3, x.ndim, 2)))
    rank = len(slides)
    return ops.reshape(x, (*x.shape[:2], math.prod(x.shape[2:-rank]), *x.shape[-rank:]))


def _convolve(x: Value, w: Value, bias: Value | None, slides: list[Slide], group: int) -> Value:
    same_dtype(x, w, bias)
    require(w.shape[1] * group == x.shape[1], "the weights do not fit the channels")
    columns = _windows(x, slides, x.dtype.type(0))
    batch, spatial, depth = x.shape[0], columns.shape[3:], math.prod(w.shape[1:])
    rows = ops.reshape(w, (group, w.shape[0] // group, depth))
    result = rows @ ops.reshape(columns, (batch, group, depth, math.prod(spatial)))
    result = ops.reshape(result, (batch, w.shape[0], *spatial))
    if bias is None:
        return result
    require(bias.shape == w.shape[:1], "needs one bias for each channel")
    return result + along(bias, 1, x.ndim)


@onnx_op("Conv", widen=True)
def conv(x: Value, w: Value, bias: Value | None = None, *, window: Convolution) -> Value:
    return _convolve(x, w, bias, _slides(x, window.kernel(w), window), window.group)


@onnx_op("ConvTranspose", widen=True)
def conv_transpose(
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    window: Convolution,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
) -> Value:
    """A convolution, by the flipped weights, of the input with zeros between its elements."""
    rank, slides, group, auto_pad = x.ndim - 2, [], window.group, window.auto_pad
    axes, extra = window.axes(x, window.kernel(w)), output_padding or (0,) * rank
    require(len(extra) == rank, f"output_padding must span {rank} axes")
    for i, (size, width, stride, dilation, before, after) in enumerate(axes):
        full = stride * (size - 1) + extra[i] + (width - 1) * dilation + 1
        count = full - before - after
        if output_shape or auto_pad.startswith("SAME"):
            count = output_shape[i - rank] if output_shape else size * stride
            before = (max(full - count, 0) + (auto_pad != "SAME_UPPER")) // 2
        require(count > 0, "the pads leave no output")
        reach = (width - 1) * dilation
        check_computed(count + reach)
        source, rest = np.divmod(np.arange(count + reach) + before - reach, stride)
        source[(rest > 0) | (source < 0) | (source >= size)] = size
        x = ops.take(padded(x, 2 + i, (0, 1), x.dtype.type(0)), source, 2 + i)
        slides.append(Slide(source.size, 0, 0, width, 1, dilation, count))
    w = ops.slice(w, [None] * rank, [None] * rank, [-1] * rank, range(2, x.ndim))
    grouped = ops.reshape(w, (group, w.shape[0] // group, *w.shape[1:]))
    swapped = ops.transpose(grouped, (0, 2, 1, *range(3, grouped.ndim)))
    w = ops.reshape(swapped, (group * w.shape[1], *swapped.shape[2:]))
    return _convolve(x, w, bias, slides, group)


@onnx_op("MaxPool", family="pool")
def max_pool(x: Value, *, window: Pool, storage_order: bool = False, results: int) -> list[Value]:
    slides = _slides(x, window.kernel_shape, window)
    if not all(_counts([slide], with_padding=False).all() for slide in slides):
        raise UnsupportedError("a window holds nothing but padding")
    taps = _windows(x, slides, extreme(x.dtype, largest=False))
    peak = ops.max(taps, 2)
    if results == 1:
        return [peak]
    order = (0, 1, *range(x.ndim - 1, 1, -1)) if storage_order else tuple(range(x.ndim))
    stored = ops.transpose(ops.reshape(count_to(x.size), [x.shape[i] for i in order]), order)
    offsets = _windows(stored, slides, I64.type(-1))
    first = ops.argmax(ops.equal(taps, peak[:, :, None]) & (offsets >= 0), 2, True)
    return [peak, ops.reshape(ops.take_along_axis(offsets, first, 2), peak.shape)]


def _counts(slides: list[Slide], with_padding: bool) -> Array:
    """How many elements each window holds. What `ceil_mode` adds past the pads never counts."""
    check_computed(*(slide.windows for slide in slides))
    counts = np.ones((), I64)
    for slide in slides:
        ends = (-slide.before, slide.size + slide.after) if with_padding else (0, slide.size)
        counts = np.multiply.outer(counts, slide.within(*ends))
    return counts


@onnx_op("AveragePool", widen=True, family="pool")
def average_pool(x: Value, *, window: Pool, count_include_pad: bool = False) -> Value:
    slides = _slides(x, window.kernel_shape, window)
    counts = _counts(slides, count_include_pad)
    if count_include_pad and window.pads is None and counts.min() < math.prod(window.kernel_shape):
        # ONNX's evaluator then counts what `ceil_mode` adds, though not when the pads are zeros.
        raise UnsupportedError("ONNX and its runtimes disagree on the last window; spell out pads")
    return ops.sum(_windows(x, slides, x.dtype.type(0)), 2) / ops.constant(counts, x.dtype)


@onnx_op("LpPool", widen=True, family="pool")
def lp_pool(x: Value, *, window: Pool, p: int = 2) -> Value:
    slides = _slides(x, window.kernel_shape, window)
    return ops.sum(_windows(abs(x) ** p, slides, x.dtype.type(0)), 2) ** (1 / p)


def _spatial(x: Value) -> range:
    require(x.ndim > 2, "needs a batch, channels and at least one more axis")
    return range(2, x.ndim)


@onnx_op("GlobalAveragePool", family="global pool")
def global_average_pool(x: Value) -> Value:
    return as_type(ops.mean(x, _spatial(x), True), x.dtype)


@onnx_op("GlobalMaxPool", family="global pool")
def global_max_pool(x: Value) -> Value:
    return ops.max(x, _spatial(x), True)


@onnx_op("GlobalLpPool", widen=True, family="global pool")
def global_lp_pool(x: Value, *, p: int = 2) -> Value:
    return ops.sum(abs(x) ** p, _spatial(x), True) ** (1 / p)
