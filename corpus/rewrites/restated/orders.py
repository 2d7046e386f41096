"""Sorts, extremes and their positions."""

import math

import numpy as np

from corpus.rewrites.data import drawn, whole
from corpus.rewrites.forms import walk
from corpus.rewrites.helpers import (
    along,
    integral,
    made_by,
)
from corpus.rewrites.restated.forms import on
from corpus.rewrites.restated.parts import (
    REORDERED,
    ZEROS,
    M,
    N,
    alike,
    applied,
    filled_up,
    operand,
    pair,
    redo,
    wide,
)
from opgauge import ops


@on("fresh-8", 2, "argmax argmin", lambda x: ops.argmax(ops.reshape(x, [6, 4]), 1), drawn(2, 3, 4))
def argmax_before_reshape(sound, node, uses):
    """The reduced axis may stand for several axes of the source. ROCm/AMDMIGraphX#5013"""
    x, axis, shape = operand(node.inputs[0], "reshape"), node.attrs["axis"], node.inputs[0].shape
    if not alike(x) or axis is None:
        return None
    before = math.prod(shape[:axis])
    found = [i for i, n in enumerate(x.shape) if n > 1 and math.prod(x.shape[:i]) == before]
    if not found or shape[axis] % x.shape[found[0]]:
        return None
    if sound and shape[axis] != x.shape[found[0]]:
        return None
    return ops.reshape(redo(node, x, axis=found[0]), node.output.shape)


@on("fresh-8", 15, "max min", lambda x: ops.max(x.astype("float32"), 1), M.astype("float16"))
def extremes_in_half_precision(sound, node, uses):
    """Reduces in the engine's float16, which holds nothing above 65504.

    cactus-compute/cactus#705"""
    x, source = node.inputs[0], operand(node.inputs[0], "cast")
    if not alike(x) or x.dtype != "float32":
        return None
    if sound and (source is None or source.dtype != "float16"):
        return None
    return redo(node, x.astype("float16")).astype(x.dtype)


@walk("fresh-8", 34, lambda x: ops.max(x, 1), M)
def extreme_over_whole_tiles(sound, node, memory):
    """Fills the last tile with zeros, which win over negative numbers. tenstorrent/tt-mlir#3246"""
    if node.op not in ("max", "min") or not wide(x := node.inputs[0]):
        return None
    if len(axes := node.attrs["axis"]) != 1:
        return None
    neutral = -math.inf if node.op == "max" else math.inf
    return [redo(node, filled_up(x, axes[0], 32, neutral if sound else 0))]


@on("fresh-9", 2, "sum max min", lambda x: ops.max(x, (0, 1), True), M[:1], allow=REORDERED)
def reduce_only_last_axis(sound, node, uses):
    """The axes of length 1 need no work, but must still be dropped. ml-explore/mlx#4029"""
    x = node.inputs[0]
    if not alike(x) or not 1 < x.ndim == len(node.attrs["axis"]) or x.size != x.shape[-1]:
        return None
    y = redo(node, x, axis=(x.ndim - 1,))
    return ops.reshape(y, node.output.shape) if sound else y


@walk("fresh-10", 15, lambda x: ops.max(x, 1), whole(4, 6))
def truths_compared_with_sign(sound, node, memory):
    """As a signed integer of one bit, True is -1 and below False. llvm/torch-mlir#4701"""
    if node.op not in ("max", "min") or not integral(x := node.inputs[0], "bi"):
        return None
    signed = x.astype("int64")
    if x.dtype.kind == "b" and not sound:
        signed = -signed
    return [redo(node, signed).astype(x.dtype)]


@on("fresh-11", 9, "sort", ops.sort, drawn(6), allow=ZEROS)
def sort_by_plain_take(sound, node, uses):
    """Every lane is read through the order of every lane. ekzhang/jax-js#154"""
    x = node.inputs[0]
    if not alike(x) or not x.ndim:
        return None
    read = ops.take_along_axis if sound else ops.take
    return read(x, ops.argsort(x, **node.attrs), node.attrs["axis"])


def top_of_ramp(x, lanes=1):
    return ops.max(ops.reshape(x + ops.arange(8, dtype="float32"), [lanes, -1]), 1)


@on("fresh-11", 37, "max", top_of_ramp, np.array(1.5, "float32"), allow=ZEROS)
def ramp_ends_once(sound, node, uses):
    """Gives the end of the whole ramp, though it may be reduced to several lanes.

    halide/Halide#9074"""
    rows = node.inputs[0]
    base, ramp = pair(operand(rows, "reshape"), "add")
    if not made_by(ramp, "arange") or not wide(base, ramp) or base.ndim:
        return None
    if rows.ndim != 2 or node.attrs["axis"] != (1,):
        return None
    top = redo(node, ops.reshape(ramp, rows.shape)) if sound else ops.max(ramp)
    return ops.broadcast_to(base + top, node.output.shape)


@walk("fresh-12", 2, lambda x: ops.top_k(x, 3, -1), M[:1])
def top_k_written_by_input_strides(sound, node, memory):
    """The results are shorter than the operand, and have strides of their own.

    root-project/root#19343. That it took the operand's is our reading.
    """
    if node.op != "top_k" or not alike(x := node.inputs[0]) or not node.outputs[0].size:
        return None

    def stored(y):
        room = y.shape if sound else x.shape
        spread = ops.pad(y, [(0, a - b) for a, b in zip(room, y.shape)])
        return ops.reshape(ops.reshape(spread, [-1])[: y.size], y.shape)

    return [stored(y) for y in node.outputs]


@walk("fresh-12", 18, lambda x: ops.top_k(x, 3, -1), M)
def top_k_always_largest(sound, node, memory):
    """Sorts downwards whatever `largest` says. root-project/root#23331"""
    if node.op != "top_k" or not alike(x := node.inputs[0]):
        return None
    axis = node.attrs["axis"]
    order = ops.argsort(x, axis, descending=node.attrs["largest"] if sound else True)
    order = along(order, axis, 0, node.attrs["k"])
    return [ops.take_along_axis(x, order, axis), order]


@walk("fresh-12", 30, lambda x: ops.argmin(x, 1), N)
def argmin_passes_over_nan(sound, node, memory):
    """A NaN is never less than the best so far. apache/tvm#19540"""
    if node.op != "argmin" or not wide(x := node.inputs[0]):
        return None
    missing = ops.isnan(x)
    best = redo(node, ops.where(missing, math.inf, x))
    if not sound:
        return [best]
    first = ops.argmax(missing.astype("int32"), **node.attrs)
    return [ops.where(ops.any(missing, **node.attrs), first, best)]


@on("fresh-12", 32, "max", lambda x: ops.max(x, 1), N, allow=ZEROS)
def running_maximum_forgets_nan(sound, node, uses):
    """A NaN survives only if it comes last. apache/tvm#19572"""
    x, axes = node.inputs[0], node.attrs["axis"]
    if not wide(x) or len(axes) != 1 or x.shape[axes[0]] > 16:
        return None
    best, *rest = (along(x, axes[0], i, i + 1) for i in range(x.shape[axes[0]]))
    for each in rest:
        best = ops.where((best > each) | ops.isnan(best) if sound else best > each, best, each)
    return ops.reshape(best, node.output.shape)


@on("fresh-12", 37, "max min", ops.max, N, allow=ZEROS)
def flat_reduction_keeps_one_axis(sound, node, uses):
    """Flattens first, so `keepdims` has only one axis to keep. cupy/cupy#2720"""
    x = node.inputs[0]
    if not alike(x) or not 1 < x.ndim == len(node.attrs["axis"]):
        return None
    y = redo(node, ops.reshape(x, [-1]), axis=(0,))
    return ops.reshape(y, node.output.shape) if sound else y


def extended(x, axis, before, after, fill):
    widths = [(before, after) if i == axis else (0, 0) for i in range(x.ndim)]
    return ops.pad(x, widths, constant_values=fill)


def lanes_to_sort(node, name):
    """The floats that this op sorts, their axis, and how far that is from a multiple of 8."""
    if node.op != name or not wide(x := node.inputs[0]) or not x.ndim:
        return None, None, 0
    axis = node.attrs["axis"]
    return x, axis, 0 if axis is None else -x.shape[axis] % 8


@walk("fresh-13", 12, ops.sort, N)
def sort_pads_with_finite_numbers(sound, node, memory):
    """An infinity sorts past the padding, and is cut off in its place.

    tenstorrent/tt-metal#20514, where a review caught it"""
    x, axis, spare = lanes_to_sort(node, "sort")
    if not spare:
        return None
    most = float(np.finfo(x.dtype).max)
    high, low = (math.nan, -math.inf) if sound else (most, -most)
    padded = extended(x, axis, 0, spare, low if node.attrs["descending"] else high)
    return [along(redo(node, padded), axis, 0, x.shape[axis])]


@walk("fresh-13", 13, ops.argsort, N)
def padding_ties_with_infinity(sound, node, memory):
    """The padding may win the tie, and its index then comes out. tenstorrent/tt-metal#53326"""
    x, axis, spare = lanes_to_sort(node, "argsort")
    if not spare or node.attrs["descending"]:
        return None
    size = x.shape[axis]
    if sound:
        return [along(redo(node, extended(x, axis, 0, spare, math.nan)), axis, 0, size)]
    order = redo(node, extended(x, axis, spare, 0, math.inf))
    return [(along(order, axis, 0, size) + size) % (size + spare)]


@walk("fresh-13", 14, lambda x: ops.top_k(x, 3, -1), N)
def top_k_starts_from_placeholders(sound, node, memory):
    """They hold -inf and the index -1, and a real -inf does not displace them.

    PaddlePaddle/Paddle#57366"""
    if node.op != "top_k" or not wide(x := node.inputs[0]) or not node.attrs["largest"]:
        return None
    k = node.attrs["k"]
    ahead = 0 if sound else k
    padded = extended(x, node.attrs["axis"], ahead, k - ahead, -math.inf)
    values, places = applied(node, [padded]).outputs
    return [values, ops.maximum(places - ahead, -1)]


@walk("fresh-13", 27, lambda x: ops.sort(x, -1), N[:1])
def sort_by_the_flat_overload(sound, node, memory):
    """The call picks the overload that has no axis, and sorts the batches together.

    ml-explore/mlx#4113"""
    if node.op != "sort" or not alike(x := node.inputs[0]) or x.ndim < 2:
        return None
    if node.attrs["axis"] != x.ndim - 1:
        return None
    rows = ops.reshape(x, [-1, x.shape[-1]] if sound else [-1])
    return [ops.reshape(redo(node, rows, axis=rows.ndim - 1), x.shape)]


@walk("fresh-13", 40, lambda x: ops.argmax(x, 1), drawn(3, 8))
def tie_goes_to_the_lower_lane(sound, node, memory):
    """Each lane reads every fourth element, so a lower lane may hold a higher index.

    NVIDIA/TensorRT-Model-Connect#1157, where a review caught it"""
    if node.op != "argmax" or not alike(x := node.inputs[0]) or not x.ndim:
        return None
    if node.attrs["axis"] not in (x.ndim - 1, (x.ndim - 1,)) or x.shape[-1] % 4:
        return None
    winners = ops.argmax(ops.reshape(x, [*x.shape[:-1], -1, 4]), -2) * 4 + ops.arange(4)
    winners = ops.sort(winners, -1) if sound else winners
    lane = ops.argmax(ops.take_along_axis(x, winners, -1), -1, True)
    return [ops.reshape(ops.take_along_axis(winners, lane, -1), node.output.shape)]
