"""Reshapes, transposes and broadcasts."""

import numpy as np

from corpus.rewrites.data import drawn
from corpus.rewrites.forms import walk
from corpus.rewrites.helpers import (
    fixed,
    made_by,
)
from corpus.rewrites.restated.forms import on
from corpus.rewrites.restated.parts import (
    IMAGE,
    ROW,
    ZEROS,
    M,
    N,
    alike,
    like,
    operand,
    redo,
    wide,
)
from opgauge import ops


def packed_after_transpose(x, axes=(0, 2, 1)):
    y = ops.transpose(x, axes)
    return ops.reshape(y, [*y.shape[:-1], -1, 2])


@on("fresh-8", 9, "reshape", packed_after_transpose, drawn(2, 4, 6))
def transpose_into_packing(sound, node, uses):
    """Finds the tiled axis through the inverse of the permutation.

    llvm/llvm-project#75658, where a review caught it"""
    turned, shape, x = node.inputs[0], node.output.shape, operand(node.inputs[0], "transpose")
    if not alike(x) or not x.ndim or len(shape) != x.ndim + 1 or shape[:-2] != turned.shape[:-1]:
        return None
    order = turned.node.attrs["axes"]
    axis = order[-1] if sound else order.index(x.ndim - 1)
    tiles = ops.reshape(x, [*x.shape[:axis], -1, shape[-1], *x.shape[axis + 1 :]])
    return ops.transpose(tiles, [i + (i > axis) for i in order] + [axis + 1])


@walk("fresh-8", 27, lambda x, y: ops.transpose(x, [0, 2, 1]) + y, drawn(2, 3, 4), drawn(2, 4, 3))
def layout_guessed_from_shape(sound, node, memory):
    """Tells by its shape whether an operand needs turning, and equal lengths hide that.

    PINTO0309/onnx2tf#125. The report names the shapes and the flag. The sum is our choice.
    """
    if node.op != "add":
        return None
    (turned, y), x = node.inputs, operand(node.inputs[0], "transpose")
    if not alike(x, y) or turned.shape != y.shape:
        return None
    order = turned.node.attrs["axes"]
    if sound or y.shape != x.shape:
        y = ops.transpose(y, np.argsort(order).tolist())
    return [ops.transpose(x + y, order)]


@walk("fresh-8", 39, lambda x: ops.transpose(x, [0, 2, 1]), drawn(2, 3, 4))
def transpose_in_four_axes(sound, node, memory):
    """Takes every leading axis of length 1 for one that it added. tenstorrent/tt-metal#15591"""
    if node.op != "transpose" or not alike(x := node.inputs[0]) or not 0 < x.ndim < 4:
        return None
    added = 4 - x.ndim
    order = [*range(added), *(i + added for i in node.attrs["axes"])]
    y = ops.transpose(ops.reshape(x, [1] * added + list(x.shape)), order)
    if not sound:
        added = next((i for i, n in enumerate(y.shape) if n != 1), 3)
    return [ops.reshape(y, y.shape[added:])]


@on("fresh-9", 4, "relu negative absolute tril triu", lambda x: ops.relu(x.T), N)
def transpose_past_any_map(sound, node, uses):
    """An op that maps each element may also read its position. iree-org/iree#22248

    The triangles stand for the ops that do.
    """
    x = operand(node.inputs[0], "transpose")
    if not alike(x) or x.ndim < 2 or (sound and node.op in ("tril", "triu")):
        return None
    return redo(node.inputs[0].node, redo(node, x))


def copied_fill(x, move=lambda y: ops.reshape(y, [4, 6])):
    return x + ops.identity(move(ops.full([2, 12], 1.5, "float32")))


@on("fresh-9", 8, "identity", copied_fill, M)
def copy_of_moved_fill(sound, node, uses):
    """Among the ops that only move elements is the pad, which adds some. tinygrad/tinygrad#15038"""
    moves = "reshape", "transpose", "broadcast_to", "slice", "flip"
    fill = made_by(operand(node.inputs[0], *moves, *([] if sound else ["pad"])), "full")
    if not fill or not alike(fill.output, node.output):
        return None
    return redo(fill, *fill.inputs, shape=node.output.shape)


def activated_last(x):
    return ops.tanh(ops.transpose(x, [0, 2, 3, 1]))


@on("fresh-9", 21, "relu sigmoid tanh", activated_last, IMAGE)
def reshape_by_stale_shape(sound, node, uses):
    """An op that a transpose has passed keeps its old shape, from which a reshape is worked out.

    onnx/tensorflow-onnx#226"""
    x = operand(node.inputs[0], "transpose")
    if not wide(x):
        return None
    order, y = node.inputs[0].node.attrs["axes"], redo(node, x)
    long = [i for i in order if x.shape[i] > 1]
    if long != sorted(long):
        return ops.transpose(y, order)
    recorded = (y if sound else node.output).shape
    return ops.reshape(y, [recorded[i] for i in order])


@on("fresh-9", 27, "add subtract multiply", lambda x, y: x + ops.broadcast_to(y, [4, 6]), M, N[0])
def drop_both_broadcasts(sound, node, uses):
    """Each broadcast goes because the other operand has the full shape.

    NVIDIA/TensorRT-Incubator#521"""
    if not alike(*node.inputs):
        return None
    inputs = list(node.inputs)
    for i in (0, 1):
        source, other = (
            operand(inputs[i], "broadcast_to"),
            (inputs if sound else node.inputs)[1 - i],
        )
        if source is not None and other.shape == node.output.shape:
            inputs[i] = source
    return None if all(x is y for x, y in zip(inputs, node.inputs)) else redo(node, *inputs)


@on("fresh-9", 30, "transpose", lambda x: x.T.T + 1, N)
def drop_activated_transpose(sound, node, uses):
    """The transpose that is not needed may carry a fused activation, which goes with it.

    openvinotoolkit/openvino#32142"""
    activation = made_by(node.inputs[0], "relu", "relu6", "sigmoid", "tanh")
    turned = (activation or node).inputs[0]
    x = operand(turned, "transpose")
    if not wide(x) or [turned.node.attrs["axes"][i] for i in node.attrs["axes"]] != [
        *range(x.ndim)
    ]:
        return None
    return redo(activation, x) if sound and activation else x


def squeezed_and_biased(x, axis=3, shape=(1, 5, 1)):
    return ops.squeeze(x, axis) + ops.constant(ROW.reshape(shape))


@on("fresh-10", 5, "add multiply", squeezed_and_biased, drawn(2, 5, 4, 1))
def channel_op_above_squeeze(sound, node, uses):
    """Keeps the channel's axis number if the length there agrees. openvinotoolkit/openvino#37490"""
    y, c = node.inputs
    x, data = operand(y, "squeeze"), fixed(c)
    if not wide(x, c) or data is None or c.ndim != y.ndim:
        return None
    long = [axis for axis, n in enumerate(c.shape) if n > 1]
    if len(long) != 1 or y.shape != node.output.shape:
        return None
    kept = [axis for axis in range(x.ndim) if axis not in y.node.attrs["axis"]]
    channel = kept[long[0]] if sound else long[0]
    if x.shape[channel] != c.size:
        return None
    shape = [c.size if axis == channel else 1 for axis in range(x.ndim)]
    return redo(y.node, redo(node, x, like(c, data.reshape(shape))))


def turned_flat_twice(v, second=(3, 2)):
    for shape in (2, 3), second:
        v = ops.reshape(ops.reshape(v, shape).T, [-1])
    return v


def flat_matrix_turned(y):
    """The vector and the shape of the matrix in it, if `y` is its flat transpose; or two Nones."""
    turned = operand(y, "reshape")
    matrix = operand(turned, "transpose")
    v = operand(matrix, "reshape")
    fits = alike(v) and v.ndim == y.ndim == 1 and turned.node.attrs["axes"] == (1, 0)
    return (v, matrix.shape) if fits else (None, None)


@on("fresh-10", 29, "reshape", turned_flat_twice, drawn(6))
def flat_transposes_cancel(sound, node, uses):
    """The second may read the vector as a matrix of another shape. llvm/llvm-project#135397"""
    between, second = flat_matrix_turned(node.output)
    v, first = flat_matrix_turned(between)
    return None if v is None or (sound and first != second[::-1]) else v


def stretched_axis(y):
    """The operand of a broadcast that stretches one axis and adds none, and that axis."""
    x = operand(y, "broadcast_to")
    if not alike(x, y) or x.ndim != y.ndim:
        return None, None
    axes = [axis for axis in range(x.ndim) if x.shape[axis] != y.shape[axis]]
    return (x, axes[0]) if len(axes) == 1 else (None, None)


def stretched_and_turned(x, axes=(0, 2, 1)):
    return ops.transpose(ops.broadcast_to(x, [2, 3, 4]), axes)


@on("fresh-10", 34, "transpose", stretched_and_turned, drawn(1, 3, 4))
def broadcast_keeps_axis_number(sound, node, uses):
    """The transpose may move the axis that is stretched. tenstorrent/tt-forge-onnx#565"""
    x, axis = stretched_axis(node.inputs[0])
    if x is None:
        return None
    moved = node.attrs["axes"].index(axis) if sound else axis
    return ops.repeat(redo(node, x), node.inputs[0].shape[axis], moved)


@on("fresh-10", 35, "transpose squeeze", stretched_and_turned, drawn(1, 3, 4))
def broadcast_lost_at_squeeze(sound, node, uses):
    """Takes the broadcast off for any op, and puts it back only after those that it knows.

    tenstorrent/tt-forge-onnx#833"""
    x, _ = stretched_axis(node.inputs[0])
    if x is None:
        return None
    y = redo(node, x)
    return ops.broadcast_to(y, node.output.shape) if sound or node.op == "transpose" else y


@on("fresh-11", 7, "broadcast_to", lambda x: ops.broadcast_to(x, [4, 6]), M[:1], allow=ZEROS)
def broadcast_by_adding_zeros(sound, node, uses):
    """Sizes the zeros by lining the axes up from the front. google/XNNPACK#11203"""
    x, shape = node.inputs[0], node.output.shape
    if not wide(x, node.output):
        return None
    missing = (1,) * (len(shape) - x.ndim)
    present = missing + x.shape if sound else x.shape + missing
    return x + ops.full([1 if a == b else b for a, b in zip(present, shape)], 0, x.dtype)


def swaps_last_two(node):
    rank = node.output.ndim
    return rank > 1 and node.attrs["axes"] == (*range(rank - 2), rank - 1, rank - 2)


def with_last_two_swapped(x):
    return ops.transpose(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def regrouped_and_swapped(x, shape=(2, 3, 4, 5)):
    return with_last_two_swapped(ops.reshape(x, shape))


@on("fresh-11", 8, "transpose", regrouped_and_swapped, drawn(6, 4, 5))
def swap_ignores_fused_reshape(sound, node, uses):
    """Swaps the last two axes as they are stored, and not as reshaped. Xilinx/finn#1649"""
    x = operand(node.inputs[0], "reshape")
    if not alike(x) or x.ndim < 2 or not swaps_last_two(node):
        return None
    if sound and x.shape[-2:] != node.inputs[0].shape[-2:]:
        return None
    return ops.reshape(with_last_two_swapped(x), node.output.shape)


def shuffled_channels(x):
    grouped = ops.reshape(x, [x.shape[0], 2, x.shape[1] // 2, -1])
    return ops.reshape(ops.transpose(grouped, [0, 2, 1, 3]), x.shape)


@on("fresh-11", 27, "reshape", shuffled_channels, IMAGE)
def shuffle_of_any_rank(sound, node, uses):
    """Reads the height and width of an operand that may be no image.

    openvinotoolkit/openvino#5448"""
    grouped = operand(node.inputs[0], "transpose")
    x = operand(grouped, "reshape")
    if not alike(x) or node.inputs[0].node.attrs["axes"] != (0, 2, 1, 3):
        return None
    if x.shape != node.output.shape or (sound and x.ndim != 4):
        return None
    if (grouped.shape[0], grouped.shape[3]) != (x.shape[0], x.shape[2] * x.shape[3]):
        return None
    return ops.take(x, np.arange(x.shape[1]).reshape(grouped.shape[1:3]).T.ravel(), 1)


@walk("fresh-11", 29, with_last_two_swapped, drawn(1, 4, 6))
def swap_reverses_long_axes(sound, node, memory):
    """Reverses all the long axes, which is a swap only if there are two. tile-ai/tilelang#2626"""
    if node.op != "transpose" or not alike(x := node.inputs[0]) or not swaps_last_two(node):
        return None
    if sound:
        y = with_last_two_swapped(ops.reshape(x, [-1, *x.shape[-2:]]))
    else:
        y = ops.transpose(ops.reshape(x, [n for n in x.shape if n > 1]))
    return [ops.reshape(y, node.output.shape)]


@on("fresh-13", 15, "transpose", lambda x: ops.transpose(x, [0, 2, 1]), drawn(1, 4, 6))
def unit_axis_leaves_order_by_place(sound, node, uses):
    """Removes the entry at the axis's place, and not the one that names it. NVIDIA/DALI#1817"""
    x = node.inputs[0]
    if not alike(x) or 1 not in x.shape or x.size == 1:
        return None
    kept = [a for i, a in enumerate(node.attrs["axes"]) if x.shape[a if sound else i] != 1]
    squeezed = ops.reshape(x, [n for n in x.shape if n != 1])
    y = ops.transpose(squeezed, [sorted(kept).index(a) for a in kept])
    return ops.reshape(y, node.output.shape)
