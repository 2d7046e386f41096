"""Indexing and layout, spelled with other ops."""

import functools
import math

import numpy as np

from corpus.rewrites.data import drawn, whole
from corpus.rewrites.helpers import (
    along,
    cut_axes,
    fixed,
    made_by,
    modest,
    reads,
)
from corpus.rewrites.restated.forms import on, surgery
from corpus.rewrites.restated.parts import (
    IMAGE,
    M,
    alike,
    like,
    operand,
    pair,
    places_along,
    private,
    redo,
    replaced,
    wide,
)
from opgauge import ops, rebuild


@surgery("fresh-6", 3, "split", lambda x: ops.split(x, 2, 1)[0] * ops.split(x, 2, 1)[1], M)
def coalesce_splits(sound, node, graph):
    """Compares the operands and the sizes, and not the axes. vllm-project/vllm#57299"""

    def key(each):
        axis = each.attrs["axis"]
        return id(each.inputs[0]), [y.shape[axis] for y in each.outputs], sound and axis

    first = next(each for each in graph.nodes if each.op == "split" and key(each) == key(node))
    return None if first is node else rebuild(graph, dict(zip(node.outputs, first.outputs)))


def scaled_between_transposes(x, gain, order=(0, 2, 1)):
    return ops.transpose(ops.transpose(x, order) * gain, np.argsort(order).tolist())


def undone_transpose(node, turned):
    """What `turned` is a transpose of, if the transpose `node` is the opposite one."""
    x = operand(turned, "transpose")
    opposite = alike(x) and np.argsort(turned.node.attrs["axes"]).tolist()
    return x if opposite == list(node.attrs["axes"]) else None


def gain_between_transposes(node):
    """The operand of a `scaled_between_transposes`, its gain, and that at full rank; or Nones."""
    turned, gain = pair(node.inputs[0], "multiply")
    x = undone_transpose(node, turned)
    if not alike(x, gain) or fixed(gain) is None or turned.shape != node.inputs[0].shape:
        return None, None, None
    return x, gain, fixed(gain).reshape((1,) * (x.ndim - gain.ndim) + gain.shape)


@on("fresh-6", 8, "transpose", lambda x: scaled_between_transposes(x, drawn(4, 1)), drawn(2, 3, 4))
def turned_gain_keeps_its_rank(sound, node, uses):
    """Drops the axes that it put in front, though a long one may have moved there.

    pytorch/executorch#22958"""
    x, gain, full = gain_between_transposes(node)
    if x is None:
        return None
    turned = full.transpose(node.attrs["axes"])
    shape = turned.shape[x.ndim - gain.ndim :]
    if sound and math.prod(shape) != gain.size:
        return None
    return x * ops.reshape(like(x, turned), shape)


@on("fresh-6", 9, "transpose", lambda x: scaled_between_transposes(x, drawn(3)), drawn(2, 3, 4))
def turn_gain_by_reshaping(sound, node, uses):
    """A reshape does for a transpose only if the long axes keep their order.

    pytorch/executorch#22165"""
    x, _, full = gain_between_transposes(node)
    if x is None:
        return None
    turned = full.transpose(node.attrs["axes"])
    return x * like(x, turned if sound else full.reshape(turned.shape))


@on("fresh-6", 10, "pad", lambda x: ops.pad(x.T, 1), M)
def pad_in_other_layout(sound, node, uses):
    """Pads before the transpose, and leaves the widths in their order. pytorch/executorch#9729"""
    x, widths = operand(node.inputs[0], "transpose"), node.attrs["pad_width"]
    if not alike(x) or not x.ndim or node.attrs["mode"] != "constant":
        return None
    turn = node.inputs[0].node
    if sound:
        widths = [widths[i] for i in np.argsort(turn.attrs["axes"])]
    return redo(turn, redo(node, x, pad_width=widths))


@on("fresh-6", 11, "transpose", lambda x, y: (x >= y).T, M, drawn(1, 1))
def transpose_first_operand(sound, node, uses):
    """The first operand may be the scalar that is broadcast. pytorch/executorch#22880"""
    inner = made_by(node.inputs[0], "greater_equal", "less", "add", "subtract", "multiply")
    if not inner or not alike(*inner.inputs) or len({x.ndim for x in inner.inputs}) > 1:
        return None
    sides = list(inner.inputs)
    if sum(x.size == 1 for x in sides) != 1:
        return None
    side = int(sound and sides[0].size == 1)
    sides[side] = redo(node, sides[side])
    return redo(inner, *sides)


@on("fresh-6", 12, "squeeze", lambda x: ops.squeeze(ops.transpose(x, [0, 2, 1]), 0), drawn(1, 3, 4))
def squeeze_before_transpose(sound, node, uses):
    """Renumbers the axes by the dropped one's place after the transpose, and not before it.

    iree-org/iree#16202. There a slice drops the axis.
    """
    x = operand(node.inputs[0], "transpose")
    if not alike(x) or len(node.attrs["axis"]) != 1:
        return None
    (axis,), order = node.attrs["axis"], node.inputs[0].node.attrs["axes"]
    gone = order[axis] if sound else axis
    return ops.transpose(ops.squeeze(x, order[axis]), [i - (i > gone) for i in order if i != gone])


@on("fresh-6", 16, "pad", lambda x: ops.pad(x, [(1, 1), (2, 0)]), M)
def any_pad_as_constant(sound, node, uses):
    """Does not look at the mode. llvm/torch-mlir#3457"""
    x, fill = node.inputs[0], node.attrs["constant_values"]
    if not wide(x) or not x.ndim or not modest(fill):
        return None
    if sound and node.attrs["mode"] != "constant":
        return None
    starts = [before for before, _ in node.attrs["pad_width"]]
    stops = [start + n for start, n in zip(starts, x.shape)]
    return ops.slice_assign(ops.full(node.output.shape, fill, x.dtype), x, starts, stops)


@on("fresh-6", 18, "pad", lambda x: ops.pad(x, [(1, 1), (2, 1)], "wrap"), M)
def wrap_by_joining(sound, node, uses):
    """Counts from the end, so with nothing after the array the slice stops at 0.

    pytorch/pytorch#24504"""
    x, widths = node.inputs[0], node.attrs["pad_width"]
    if not alike(x) or node.attrs["mode"] != "wrap" or not x.ndim:
        return None
    if any(max(each) > n for each, n in zip(widths, x.shape)):
        return None
    for axis, ((before, after), n) in enumerate(zip(widths, x.shape)):
        x = ops.concatenate([x, along(x, axis, 0, after)], axis)
        start, stop = (n - before, n) if sound else (-(before + after), -after)
        x = ops.concatenate([along(x, axis, start, stop), x], axis)
    return x


@on("fresh-6", 19, "pad", lambda x: ops.pad(x, [(1, 0), (0, 0)]), M)
def pad_flattened_rows(sound, node, uses):
    """Merges the unpadded inner axes into the padded one, so a reflection turns each row too.

    microsoft/onnxruntime#6442

    The report gives the wrong result. The merging is our reading of it.
    """
    x, widths = node.inputs[0], node.attrs["pad_width"]
    padded = [axis for axis, each in enumerate(widths) if any(each)]
    if not alike(x) or not padded or (last := padded[-1]) == x.ndim - 1:
        return None
    if sound and node.attrs["mode"] != "constant":
        return None
    inner = math.prod(x.shape[last + 1 :])
    widths = [*widths[:last], tuple(n * inner for n in widths[last])]
    flat = ops.reshape(x, [*x.shape[:last], -1])
    return ops.reshape(redo(node, flat, pad_width=widths), node.output.shape)


@on("fresh-6", 35, "one_hot", lambda x: ops.one_hot(x, 5), whole(6) % 5)
def one_hot_by_comparing(sound, node, uses):
    """A negative index counts from the end, and equals no place. llvm/torch-mlir#3334"""
    x, y, attrs = node.inputs[0], node.output, node.attrs
    if not alike(x) or not wide(y) or not modest(attrs["on_value"], attrs["off_value"]):
        return None
    axis, depth = attrs["axis"], attrs["depth"]
    indices = ops.check_index(x, depth) if sound else x.astype("int64")
    hot = ops.equal(ops.expand_dims(indices, axis), places_along(y.ndim, axis, depth))
    return ops.where(hot, like(y, attrs["on_value"]), like(y, attrs["off_value"]))


@on("fresh-6", 37, "repeat", lambda x: ops.repeat(x, 2, 1), M)
def repeat_by_tiling_last(sound, node, uses):
    """Puts the count last in the list for `tile`, and not at the new axis.

    microsoft/onnxscript#2477, where a review caught it"""
    x, axis, count = node.inputs[0], node.attrs["axis"], node.attrs["repeats"]
    if not alike(x, node.output) or axis is None or type(count) is not int:
        return None
    reps = [count if i == (axis + 1 if sound else x.ndim) else 1 for i in range(x.ndim + 1)]
    return ops.reshape(ops.tile(ops.expand_dims(x, axis + 1), reps), node.output.shape)


def strides_of(sizes):
    return [math.prod(sizes[i + 1 :]) for i in range(len(sizes))]


def gathered_rows(node, strides):
    """A `gather_nd` as a `take`, with one stride for each leading axis that is indexed."""
    (x, indices), depth = node.inputs, len(strides)
    places = [ops.check_index(indices[..., i], x.shape[i]) * n for i, n in enumerate(strides)]
    return ops.take(ops.reshape(x, [-1, *x.shape[depth:]]), functools.reduce(ops.add, places), 0)


@on("fresh-7", 6, "gather_nd", ops.gather_nd, M, np.array([[3], [0], [2]]))
def index_depth_from_rank(sound, node, uses):
    """Takes the rank of the indices, less one, for the length of their last axis.

    onnx/onnx-mlir#3611. There the op is the matching scatter.
    """
    x, indices = node.inputs
    if not alike(x) or not alike(indices) or not indices.ndim:
        return None
    depth = indices.shape[-1] if sound else min(indices.ndim - 1, indices.shape[-1])
    return gathered_rows(node, strides_of(x.shape[:depth])) if depth else None


@on("fresh-7", 7, "gather_nd", ops.gather_nd, drawn(3, 4, 5), np.array([[2, 1], [0, 3], [1, 2]]))
def strides_without_unit_axes(sound, node, uses):
    """Drops the axes of length 1, and still hands the strides out by position.

    tenstorrent/tt-mlir#8982"""
    x, indices = node.inputs
    if not alike(x) or not alike(indices) or not indices.ndim:
        return None
    sizes = x.shape[: indices.shape[-1]]
    strides = strides_of(sizes if sound else [n for n in sizes if n > 1])
    return gathered_rows(node, strides + [1] * (len(sizes) - len(strides)))


@on("fresh-7", 8, "take_along_axis", lambda x, y: ops.take_along_axis(x, y, 0), M, whole(3, 6) % 4)
def flat_gather_by_index_width(sound, node, uses):
    """Steps from row to row by the width of the indices, which may be less than the array's.

    hw-native-sys/pypto#1182, where a review caught it"""
    x, indices = node.inputs
    if not alike(x) or not alike(indices) or x.ndim != 2 or node.attrs["axis"]:
        return None
    width = x.shape[1] if sound else min(indices.shape[1], x.shape[1])
    places = ops.check_index(indices, x.shape[0]) * width + ops.arange(width)
    return ops.take(ops.reshape(x, [-1]), places, 0)


def only_cut(node):
    """The one axis that a `slice` cuts, and the places that it reads there; or two Nones."""
    axes = cut_axes(node)
    fits = alike(node.inputs[0], node.output) and len(axes) == 1
    return (axes[0], reads(node)[axes[0]]) if fits else (None, None)


@on("fresh-7", 18, "slice", lambda x: x[:, 1::2], M)
def stride_by_reshaping(sound, node, uses):
    """Uses the size of the step, and does not reverse after a negative one.

    tensorflow/tensorflow#52390"""
    x, (axis, read) = node.inputs[0], only_cut(node)
    if axis is None or read.step == 1 or len(read) < 2:
        return None
    step = abs(read.step)
    run = along(x, axis, min(read), max(read) + 1)
    run = ops.pad(run, [(0, step - 1 if i == axis else 0) for i in range(x.ndim)])
    blocks = ops.reshape(run, [*x.shape[:axis], len(read), step, *x.shape[axis + 1 :]])
    y = ops.reshape(along(blocks, axis + 1, 0, 1), node.output.shape)
    return ops.flip(y, axis) if sound and read.step < 0 else y


@on("fresh-7", 19, "slice", lambda x: x[:, 1::2], M)
def open_end_as_zero(sound, node, uses):
    """Going backwards, an open end becomes 0, which is left out. apache/tvm#19468"""
    axis, read = only_cut(node)
    if axis is None:
        return None
    stop = read.stop if sound else max(read.stop, 0)
    return ops.take(node.inputs[0], ops.constant(np.arange(read.start, stop, read.step)), axis)


def chosen_place(node):
    """The constant scalar index of a `take` along an axis, counted from the start; or None."""
    x, index, axis = node.inputs[0], fixed(node.inputs[1]), node.attrs["axis"]
    if not alike(x) or axis is None or index is None or index.ndim:
        return None
    size = x.shape[axis]
    return int(index) % size if -size <= int(index) < size else None


@on("fresh-7", 20, "take", lambda x: ops.take(x, np.array(2), 1), drawn(2, 3, 4))
def select_then_squeeze_all(sound, node, uses):
    """Drops every axis of length 1, a batch of one too. pytorch/executorch#8335"""
    if (place := chosen_place(node)) is None:
        return None
    axis = node.attrs["axis"]
    return ops.squeeze(along(node.inputs[0], axis, place, place + 1), axis if sound else None)


def pixel_unshuffle(x):
    n, c, h, w = x.shape
    blocks = ops.transpose(ops.reshape(x, [n, c, h // 2, 2, w // 2, 2]), [0, 1, 3, 5, 2, 4])
    return ops.reshape(blocks, [n, c * 4, h // 2, w // 2])


@on("fresh-7", 23, "reshape", pixel_unshuffle, drawn(2, 1, 4, 6))
def unshuffle_as_space_to_depth(sound, node, uses):
    """The one keeps a channel's pixels together, and the other a pixel's channels.

    microsoft/onnxscript#2891"""
    turn = made_by(node.inputs[0], "transpose")
    x = operand(turn.inputs[0], "reshape") if turn else None
    if not alike(x) or turn.attrs["axes"] != (0, 1, 3, 5, 2, 4):
        return None
    n, c, h, down, w, across = turn.inputs[0].shape
    if x.shape != (n, c, h * down, w * across) or down * across > 16:
        return None
    parts = [x[..., i::down, j::across] for i in range(down) for j in range(across)]
    return ops.reshape(ops.stack(parts, 2 if sound else 1), node.output.shape)


def scaled_choice(x, y, axis=0):
    return ops.take(x, np.array(1), axis) * y


@on("fresh-7", 25, "multiply", scaled_choice, drawn(2, 3, 4), drawn(3, 4))
def gain_into_take(sound, node, uses):
    """The fused op keeps the dropped axis, and the other operand does not get one.

    openvinotoolkit/openvino#34897"""
    read, gain = made_by(node.inputs[0], "take"), node.inputs[1]
    if not read or (place := chosen_place(read)) is None or not alike(read.output, gain):
        return None
    if read.output.shape != node.output.shape:
        return None
    axis, gain = read.attrs["axis"], ops.broadcast_to(gain, node.output.shape)
    kept = along(read.inputs[0], axis, place, place + 1)
    y = kept * ops.expand_dims(gain, axis if sound else 0)
    return ops.squeeze(along(y, axis, 0, 1), axis)


def activated_between_transposes(x):
    y = ops.relu(ops.transpose(x, [0, 2, 3, 1]))
    return [ops.transpose(y, [0, 3, 1, 2]), y]


@surgery("fresh-7", 31, "transpose", lambda x: activated_between_transposes(x)[0], IMAGE)
def strip_transposes_around_op(sound, node, graph):
    """The op between them changes layout in place, though it may be an output.

    pytorch/executorch#18980"""
    inner = made_by(node.inputs[0], "relu", "sigmoid", "tanh", "absolute")
    x = operand(inner.inputs[0], "transpose") if inner else None
    if not alike(x) or len(graph.users[inner.output]) > 1:
        return None
    if np.argsort(inner.inputs[0].node.attrs["axes"]).tolist() != list(node.attrs["axes"]):
        return None
    if sound and not private(graph, inner.output):
        return None
    return replaced(graph, [inner, node], [redo(inner, x)] * 2)
