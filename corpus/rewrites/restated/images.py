"""Convolutions, pools and resizes, spelled with simpler ops."""

import itertools
import math

import numpy as np

from corpus.rewrites.data import drawn
from corpus.rewrites.forms import walk
from corpus.rewrites.helpers import (
    along,
    fixed,
)
from corpus.rewrites.restated.forms import on
from corpus.rewrites.restated.parts import (
    FILTERS,
    IMAGE,
    REORDERED,
    ZEROS,
    alike,
    convolution,
    like,
    redo,
    wide,
)
from opgauge import ops


def is_unpadded_pool(node, mode):
    attrs = node.attrs
    usual = attrs["data_format"] == "NCHW" and not attrs["adaptive"] and attrs["mode"] == mode
    bare = attrs["padding"] == ((0, 0), (0, 0)) and attrs["window"] is not None
    return usual and bare and wide(node.inputs[0], node.output)


def padded_for_windows(node, counts, fill):
    """The image of a pool, made long enough for so many whole windows along each axis."""
    x = node.inputs[0]
    axes = zip(counts, node.attrs["strides"], node.attrs["window"], x.shape[2:])
    after = [(0, max(0, (count - 1) * stride + k - n)) for count, stride, k, n in axes]
    return ops.pad(x, [(0, 0), (0, 0), *after], constant_values=fill)


@on("fresh-6", 4, "pool2d", lambda x: ops.pool2d(x, "avg", 2), IMAGE, allow=REORDERED)
def average_by_whole_window(sound, node, uses):
    """With `ceil_mode`, the last window has fewer pixels. pytorch/pytorch#100987"""
    if not is_unpadded_pool(node, "avg") or (area := math.prod(node.attrs["window"])) > 25:
        return None
    rows, columns = node.output.shape[2:]
    x, (down, across) = padded_for_windows(node, (rows, columns), 0), node.attrs["strides"]
    if sound and x.shape != node.inputs[0].shape:
        return None
    taps = [
        x[..., i::down, j::across][..., :rows, :columns]
        for i, j in itertools.product(*map(range, node.attrs["window"]))
    ]
    return ops.sum(ops.stack(taps), 0) / area


@on("fresh-6", 5, "pool2d", lambda x: ops.pool2d(x, "max", 3, 2, ceil_mode=True), IMAGE)
def ceil_mode_as_padding(sound, node, uses):
    """Rounds the count up, though a window that starts past the image is dropped.

    pytorch/pytorch#94775"""
    if not is_unpadded_pool(node, "max") or not node.attrs["ceil_mode"]:
        return None
    axes = zip(node.inputs[0].shape[2:], node.attrs["window"], node.attrs["strides"])
    counts = node.output.shape[2:] if sound else [-((k - n) // s) + 1 for n, k, s in axes]
    return redo(node, padded_for_windows(node, counts, -math.inf), ceil_mode=False)


def with_channels_last(node, *others, **attrs):
    """The result of an NCHW op, by way of NHWC."""
    x = ops.transpose(node.inputs[0], [0, 2, 3, 1])
    return ops.transpose(redo(node, x, *others, data_format="NHWC", **attrs), [0, 3, 1, 2])


@on("fresh-6", 6, "pool2d", lambda x: ops.pool2d(x, "max", 2), IMAGE)
def convert_pool(sound, node, uses):
    """Its list of attributes to carry over lacks `ceil_mode`. apache/tvm#8435"""
    if node.attrs["data_format"] != "NCHW" or not wide(node.inputs[0], node.output):
        return None
    return with_channels_last(node, ceil_mode=sound and node.attrs["ceil_mode"])


def with_padding_outside(node, widths):
    x, w = node.inputs
    return redo(node, ops.pad(x, [(0, 0), (0, 0), *widths]), w, padding=0)


@on("fresh-6", 17, "conv2d", lambda x: ops.conv2d(x, FILTERS, padding=1), IMAGE, allow=ZEROS)
def padding_last_axis_first(sound, node, uses):
    """Hands the widths to a pad that lists the last axis first. pytorch/pytorch#37844

    There the pad is circular.
    """
    widths = node.attrs["padding"]
    if not convolution(node.output) or not np.any(widths):
        return None
    return with_padding_outside(node, widths if sound else widths[::-1])


@on(
    "fresh-6",
    30,
    "conv2d",
    lambda x: ops.conv2d(x, drawn(4, 1, 3, 3), groups=4),
    IMAGE,
    allow=ZEROS,
)
def depthwise_by_channel(sound, node, uses):
    """Gives each channel one filter, though it may have several. gmalivenko/onnx2keras#150"""
    (x, w), groups = node.inputs, node.attrs["groups"]
    if not convolution(node.output) or not 1 < groups == x.shape[1] <= 16:
        return None
    each = w.shape[0] // groups if sound else 1
    parts = [
        redo(node, along(x, 1, i, i + 1), along(w, 0, i * each, (i + 1) * each), groups=1)
        for i in range(groups)
    ]
    return ops.concatenate(parts, 1)


def resized_by_taking(node, source):
    """A nearest `resize`, where `source(old, new)` lists the pixels to read along an axis."""
    x = node.inputs[0]
    if not alike(x, node.output) or node.attrs["mode"] != "nearest":
        return None
    for axis in (x.ndim - 2, x.ndim - 1):
        pixels = source(x.shape[axis], node.output.shape[axis]).astype("int64")
        x = ops.take(x, ops.constant(np.minimum(pixels, x.shape[axis] - 1)), axis)
    return x


def nearest_pixels(old, new):
    return np.arange(new) * old // new


@on("fresh-6", 33, "resize", lambda x: ops.resize(x, (12, 12)), IMAGE)
def nearest_by_pixel_centres(sound, node, uses):
    """Offsets by half a pixel, which changes nothing only for whole factors.

    pytorch/executorch#22437"""

    def centres(old, new):
        return (2 * np.arange(new) + 1) * old // (2 * new)

    return resized_by_taking(node, nearest_pixels if sound else centres)


@on("fresh-6", 34, "resize", lambda x: ops.resize(x, (9, 12)), IMAGE)
def nearest_by_float_factor(sound, node, uses):
    """The factor is rounded, so an index may fall just short of a whole number.

    pytorch/pytorch#175177"""

    def scaled(old, new):
        return np.arange(new, dtype="float32") * (1 / np.float32(new / old))

    return resized_by_taking(node, nearest_pixels if sound else scaled)


def same_widths(node, strides=None, dilations=None):
    """The padding that "same" means for a convolution, by default with its own attributes."""
    x, w = node.inputs
    strides, dilations = strides or node.attrs["strides"], dilations or node.attrs["dilations"]
    axes = zip(x.shape[2:], w.shape[2:], strides, dilations)
    totals = [max(0, (-(-n // s) - 1) * s + (k - 1) * d + 1 - n) for n, k, s, d in axes]
    return tuple((total // 2, total - total // 2) for total in totals)


def same_as_pad(node, **mistaken):
    """Takes the padding out of a "same" convolution, and works it out anew."""
    if not convolution(node.output) or not np.any(widths := node.attrs["padding"]):
        return None
    if widths != same_widths(node):
        return None
    x, w = node.inputs
    return redo(node, ops.pad(x, [(0, 0), (0, 0), *same_widths(node, **mistaken)]), w, padding=0)


def same_convolution(x, strides=1, dilations=1):
    return ops.conv2d(x, FILTERS, strides, "same", dilations)


@on("fresh-7", 2, "conv2d", same_convolution, IMAGE, allow=ZEROS)
def same_without_dilation(sound, node, uses):
    """Sizes the padding by the filter as it is stored. microsoft/onnxscript#3037"""
    return same_as_pad(node, dilations=None if sound else (1, 1))


@on("fresh-7", 3, "conv2d", lambda x: same_convolution(x, 1, 2), IMAGE, allow=ZEROS)
def same_with_dilations_turned(sound, node, uses):
    """Each axis gets the dilation of the other. tinygrad/tinygrad#17805"""
    return same_as_pad(node, dilations=None if sound else node.attrs["dilations"][::-1])


@on("fresh-7", 4, "conv2d", lambda x: same_convolution(x, 2), IMAGE, allow=ZEROS)
def same_with_first_stride(sound, node, uses):
    """Uses the first stride for both axes. PaddlePaddle/Paddle#20997"""
    return same_as_pad(node, strides=None if sound else node.attrs["strides"][:1] * 2)


@walk("fresh-7", 5, lambda x: ops.conv2d(x, FILTERS, dilations=2), IMAGE, allow=ZEROS)
def width_from_filter_height(sound, node, memory):
    """Counts the gaps of a dilated filter by its height, for the result's width too.

    tenstorrent/tt-metal#19542, where a review caught it"""
    if node.op != "conv2d" or not convolution(node.output) or np.any(node.attrs["padding"]):
        return None
    (x, w), stride, dilation = node.inputs, node.attrs["strides"][1], node.attrs["dilations"][1]
    size, (height, width) = x.shape[3], w.shape[2:]
    gaps = ((width if sound else height) - 1) * (dilation - 1)
    if (steps := (size - width - gaps) // stride) < 0:
        return None
    needed = steps * stride + (width - 1) * dilation + 1
    x = ops.pad(x, [(0, 0)] * 3 + [(0, max(0, needed - size))])
    return [redo(node, along(x, 3, 0, needed), w)]


@on("fresh-7", 38, "conv2d", lambda x: ops.conv2d(x, FILTERS), IMAGE, allow=ZEROS)
def dilate_filters_twice(sound, node, uses):
    """Spreads the filters out, and still passes the dilation on. root-project/root#22474"""
    down, across = dilations = node.attrs["dilations"]
    if not convolution(node.output) or max(dilations) > 8:
        return None
    x, w = node.inputs
    height, width = ((k - 1) * d + 1 for k, d in zip(w.shape[2:], dilations))
    spread = np.zeros((*w.shape[:2], height, width))
    spread[..., ::down, ::across] = fixed(w)
    x = ops.transpose(x, [0, 2, 3, 1])
    y = redo(node, x, w if sound else like(w, spread), data_format="NHWC")
    return ops.transpose(y, [0, 3, 1, 2])
