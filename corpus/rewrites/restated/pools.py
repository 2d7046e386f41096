"""Pools, resizes and windows."""

import math

import numpy as np

from corpus.rewrites.data import LOOSE
from corpus.rewrites.forms import walk
from corpus.rewrites.helpers import (
    along,
    made_by,
    number,
)
from corpus.rewrites.restated.forms import on
from corpus.rewrites.restated.parts import (
    IMAGE,
    REORDERED,
    ZEROS,
    M,
    N,
    alike,
    like,
    plain_pool,
    redo,
    wide,
)
from opgauge import ops


@on("fresh-8", 40, "pool2d", lambda x: ops.pool2d(x, "max", 1, 1) + 1, IMAGE, allow=ZEROS)
def pool_of_one_pixel(sound, node, uses):
    """A window of one pixel still moves by the strides. ROCm/AMDMIGraphX#3289"""
    if not plain_pool(node, node.attrs["mode"]) or node.attrs["window"] != (1, 1):
        return None
    down, across = node.attrs["strides"] if sound else (1, 1)
    rows, columns = node.output.shape[2:]
    return node.inputs[0][:, :, ::down, ::across][:, :, :rows, :columns]


@walk("fresh-9", 1, lambda x: ops.pool2d(x, "max", 3, 2, "same"), IMAGE)
def same_padding_below_zero(sound, node, memory):
    """A window smaller than its stride needs less than no padding. onnx/tensorflow-onnx#64"""
    if node.op != "pool2d" or not plain_pool(node, "max"):
        return None
    x, attrs = node.inputs[0], node.attrs
    axes = zip(x.shape[2:], attrs["window"], attrs["strides"])
    totals = [(-(-n // stride) - 1) * stride + window - n for n, window, stride in axes]
    widths = tuple((max(t, 0) // 2, (max(t, 0) + 1) // 2) for t in totals)
    if widths != attrs["padding"]:
        return None
    if not sound:
        top, left = (max(0, -(total // 2)) for total in totals)
        x = x[:, :, top:, left:]
    x = ops.pad(x, [(0, 0), (0, 0), *widths], constant_values=-math.inf)
    return [redo(node, x, padding=0)]


@on(
    "fresh-9",
    19,
    "resize",
    lambda x: ops.resize(x, [4, 9], "bilinear"),
    IMAGE,
    allow=[*LOOSE, "finite"],
)
def resize_to_one_pixel(sound, node, uses):
    """Sets the step to 0 for a result of one pixel, as only aligned corners need.

    pytorch/pytorch#61166"""
    x = node.inputs[0]
    if node.attrs["mode"] != "bilinear" or not wide(x, node.output):
        return None
    for axis in (x.ndim - 2, x.ndim - 1):
        old, new = x.shape[axis], node.output.shape[axis]
        step = old / new if sound or new > 1 else 0
        places = np.clip((np.arange(new) + 0.5) * step - 0.5, 0, old - 1)
        below = places.astype(int)
        share = (places - below).reshape(-1, *[1] * (x.ndim - 1 - axis))
        low, high = (ops.take(x, np.minimum(below + i, old - 1), axis) for i in (0, 1))
        x = low * like(x, 1 - share) + high * like(x, share)
    return x


@on("fresh-9", 35, "pool2d", lambda x: ops.pool2d(x, "max", 3, 1, 1), IMAGE)
def pool_padding_interleaved(sound, node, uses):
    """Reads a list of all starts and then all ends as one of pairs. root-project/root#22438"""
    if not plain_pool(node, "max") or not np.any(node.attrs["padding"]):
        return None
    widths = node.attrs["padding"] if sound else zip(*node.attrs["padding"])
    x = ops.pad(node.inputs[0], [(0, 0), (0, 0), *widths], constant_values=-math.inf)
    return redo(node, x, padding=0)


def lopsided_average(x, exclusive=False):
    return ops.pool2d(x, "avg", 2, 1, [(0, 1), (0, 1)], exclusive=exclusive)


@on("fresh-9", 36, "pool2d", lopsided_average, IMAGE, allow=REORDERED)
def uneven_padding_as_pad(sound, node, uses):
    """Moves uneven padding into a pad, whose zeros then count. ROCm/AMDMIGraphX#492"""
    widths = node.attrs["padding"]
    if not plain_pool(node, "avg") or all(before == after for before, after in widths):
        return None
    if sound and node.attrs["exclusive"]:
        return None
    return redo(node, ops.pad(node.inputs[0], [(0, 0), (0, 0), *widths]), padding=0)


@on("fresh-9", 37, "pool2d", lambda x: ops.pool2d(x, "avg", 2, 1), IMAGE, allow=LOOSE)
def average_without_strides(sound, node, uses):
    """The convolution fills a result of the right shape, one pixel at a time. google/heir#2702"""
    if not plain_pool(node, "avg") or np.any(node.attrs["padding"]):
        return None
    x, window = node.inputs[0], node.attrs["window"]
    channels, rows, columns = node.output.shape[1:]
    filters = like(x, np.full((channels, 1, *window), 1 / math.prod(window)))
    y = ops.conv2d(x, filters, node.attrs["strides"] if sound else 1, groups=channels)
    return y[:, :, :rows, :columns]


@on("fresh-10", 25, "windows", lambda x: ops.windows(x, 1, 3), M)
def single_window_loses_axis(sound, node, uses):
    """Stacks the windows only if there are several. microsoft/onnxscript#981"""
    x, axis = node.inputs[0], node.attrs["axis"]
    if not alike(x, node.output) or (count := node.output.shape[axis + 1]) > 8:
        return None
    places = np.arange(node.attrs["size"]) * node.attrs["dilation"]
    parts = [ops.take(x, places + i * node.attrs["stride"], axis) for i in range(count)]
    return ops.stack(parts, axis + 1) if sound or count > 1 else parts[0]


@on("fresh-10", 37, "pool2d", lambda x: ops.pool2d(ops.relu(x), "max", 3, 2, 1), IMAGE)
def max_pool_over_zeros(sound, node, uses):
    """Pads with zeros, which win over negative pixels. AxisCommunications/onnx-to-keras#32"""
    if not plain_pool(node, "max") or not np.any(node.attrs["padding"]):
        return None
    widths = [(0, 0), (0, 0), *node.attrs["padding"]]
    x = ops.pad(node.inputs[0], widths, constant_values=-math.inf if sound else 0)
    return redo(node, x, padding=0)


@walk("fresh-11", 6, lambda x: ops.pool2d(x, "max", 3, 2, "same"), IMAGE)
def pool_starts_at_the_corner(sound, node, memory):
    """Counts the padding in the result's size, and not in the windows' places.

    microsoft/nnfusion#175. This is our reading of the expression that it shows.
    """
    if node.op != "pool2d" or not plain_pool(node, "max") or not np.any(node.attrs["padding"]):
        return None
    widths = [(a, b) if sound else (0, a + b) for a, b in node.attrs["padding"]]
    x = ops.pad(node.inputs[0], [(0, 0), (0, 0), *widths], constant_values=-math.inf)
    return [redo(node, x, padding=0)]


def blended_taps(node, lower, spare):
    """A bilinear resize. `lower` rounds a coordinate, and the last `spare` pixels are not read."""
    x = node.inputs[0]
    if node.attrs["mode"] != "bilinear" or not wide(x, node.output):
        return None
    for axis, new in zip((x.ndim - 2, x.ndim - 1), node.attrs["size"]):
        old = x.shape[axis]
        places = (np.arange(new) + 0.5) * old / new - 0.5
        first = lower(places)
        share = (places - first).reshape([new] + [1] * (x.ndim - 1 - axis))
        taps = np.clip([first, first + 1], 0, max(old - 1 - spare, 0)).astype("int64")
        near, far = (ops.take(x, tap, axis) for tap in taps)
        x = near * like(x, 1 - share) + far * like(x, share)
    return x


@on("fresh-11", 10, "resize", lambda x: ops.resize(x, [3, 3], "bilinear"), IMAGE, allow=LOOSE)
def bilinear_rounds_towards_zero(sound, node, uses):
    """A coordinate below 0 then gets a negative weight. llvm/llvm-project#193821"""
    return blended_taps(node, np.floor if sound else np.trunc, 0)


@on("fresh-11", 11, "resize", lambda x: ops.resize(x, [2, 2], "bilinear"), IMAGE, allow=LOOSE)
def bilinear_stops_one_short(sound, node, uses):
    """Takes the last pixel's index for a count, and clamps below it. ROCm/rocm-libraries#10516"""
    return blended_taps(node, np.floor, 0 if sound else 1)


def adaptive_average(x, size=3):
    return ops.pool2d(x, "avg", size, adaptive=True)


@on("fresh-11", 12, "pool2d", adaptive_average, IMAGE, allow=LOOSE)
def adaptive_window_ends_early(sound, node, uses):
    """Rounds a window's end down, as it does the start. flagos-ai/FlagGems#4915"""
    x, attrs = node.inputs[0], node.attrs
    if not attrs["adaptive"] or attrs["mode"] != "avg" or attrs["data_format"] != "NCHW":
        return None
    if not wide(x, node.output) or max(attrs["window"]) > 8 or np.any(attrs["padding"]):
        return None
    for axis, new in zip((2, 3), attrs["window"]):
        old, up = x.shape[axis], new - 1 if sound else 0
        cells = [along(x, axis, i * old // new, ((i + 1) * old + up) // new) for i in range(new)]
        x = ops.concatenate([ops.mean(cell, axis, True) for cell in cells], axis)
    return x


def sliding_peak(x, dilation=1):
    padded = ops.pad(x, [(0, 0), (1, 1)], constant_values=-math.inf)
    return ops.max(ops.windows(padded, 1, 3, 1, dilation), 1)


@on("fresh-12", 9, "max", sliding_peak, N, allow=ZEROS)
def dilated_window_clamps_its_start(sound, node, uses):
    """A window that starts in the padding moves to 0, and so loses its phase.

    microsoft/onnxruntime#1320"""
    view = made_by(node.inputs[0], "windows")
    pad = view and made_by(view.inputs[0], "pad")
    if not pad or not wide(x := pad.inputs[0], node.inputs[0]) or pad.attrs["mode"] != "constant":
        return None
    axis, size, stride, gap = (view.attrs[k] for k in ("axis", "size", "stride", "dilation"))
    widths = list(pad.attrs["pad_width"])
    before, _ = widths.pop(axis)
    if np.any(widths) or pad.attrs["constant_values"] != -math.inf or node.attrs["axis"] != (axis,):
        return None
    taps = []
    for i in range(view.output.shape[axis + 1]):
        start = i * stride - before
        places = range(start if sound else max(start, 0), start + (size - 1) * gap + 1, gap)
        if not (inside := [p for p in places if 0 <= p < x.shape[axis]]):
            return None
        taps.append((inside * size)[:size])
    return redo(node, ops.take(x, np.array(taps).T, axis))


def rounded_up_pool(x, window=2):
    return ops.pool2d(x, "max", window, ceil_mode=True)


@on("fresh-12", 10, "pool2d", rounded_up_pool, IMAGE)
def pool_without_ceil_mode(sound, node, uses):
    """The attribute is not read, so a last, partial window is lost. root-project/root#21776"""
    x, attrs = node.inputs[0], node.attrs
    if not attrs["ceil_mode"] or attrs["adaptive"] or attrs["data_format"] != "NCHW":
        return None
    if not wide(x) or any(n < k for n, k in zip(x.shape[2:], attrs["window"])):
        return None
    y = redo(node, x, ceil_mode=False)
    return None if sound and y.shape != node.output.shape else y


def pool_from(x, initial=-math.inf):
    return ops.maximum(ops.pool2d(x, "max", 2), initial)


@on("fresh-12", 33, "maximum", pool_from, IMAGE)
def window_drops_its_initial_value(sound, node, uses):
    """Takes the value that the reduction starts from for neutral. kasper0406/stablehlo-coreml#73"""
    pooled, initial = node.inputs
    pool = made_by(pooled, "pool2d")
    if not pool or pool.attrs["mode"] != "max" or not wide(pooled) or not number(initial):
        return None
    return pooled if initial == -math.inf or not sound else None
