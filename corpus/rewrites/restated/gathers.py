"""Reading and writing at given positions."""

import numpy as np

from corpus.rewrites.data import drawn, whole
from corpus.rewrites.forms import walk
from corpus.rewrites.helpers import (
    along,
    fixed,
    integral,
)
from corpus.rewrites.restated.forms import on
from corpus.rewrites.restated.parts import (
    ROW,
    ZEROS,
    M,
    N,
    alike,
    broadcasts,
    like,
    operand,
    pair,
    redo,
    wide,
)
from opgauge import ops


@on("fresh-8", 23, "take", lambda x: ops.take(x, np.arange(4), 0), M)
def take_that_keeps_the_shape(sound, node, uses):
    """As many indices as rows need not be the rows in order.

    llvm/torch-mlir#2871, which adds the fold and states this condition for it"""
    (x, indices), axis = node.inputs, node.attrs["axis"]
    if not alike(x) or not alike(indices) or axis is None or x.type != node.output.type:
        return None
    if sound and not np.array_equal(fixed(indices), np.arange(x.shape[axis])):
        return None
    return x


@on(
    "fresh-8",
    28,
    "take_along_axis",
    ops.take_along_axis,
    drawn(2, 2, 1, 2, 4),
    whole(2, 2, 1, 2, 3) % 4,
)
def gather_in_four_axes(sound, node, uses):
    """Merges the leading axes of each operand by its own lengths. tenstorrent/tt-metal#56880"""
    x, indices = node.inputs
    if not alike(x) or not alike(indices) or x.ndim < 5 or node.attrs["axis"] != x.ndim - 1:
        return None
    if sound and x.shape[:-3] != indices.shape[:-3]:
        return None
    merged = (ops.reshape(y, [-1, *y.shape[-3:]]) for y in (x, indices))
    return ops.reshape(ops.take_along_axis(*merged, 3), node.output.shape)


def scaled_by_lookup(x, table=ROW, indices=(4, 0, 2)):
    return x * ops.take(ops.constant(table), np.array(indices), 0)


@on("fresh-8", 29, "take", scaled_by_lookup, drawn(4, 3))
def fold_take_elementwise(sound, node, uses):
    """Folds with the gather that pairs indices with elements, which agrees only for vectors.

    tenstorrent/polaris#483"""
    (table, indices), axis = map(fixed, node.inputs), node.attrs["axis"]
    if table is None or indices is None or axis is None or not indices.size:
        return None
    if indices.dtype.kind != "i" or indices.min() < 0 or indices.max() >= table.shape[axis]:
        return None
    return like(node.output, (np.take if sound else np.take_along_axis)(table, indices, axis))


@on("fresh-9", 26, "take", lambda x: ops.take(x, np.array(2), 1), M)
def single_index_drops_axis(sound, node, uses):
    """One index in a vector keeps the axis, which a scalar drops. sonos/tract#1190"""
    x, index, axis = node.inputs[0], fixed(node.inputs[1]), node.attrs["axis"]
    if not alike(x) or axis is None or index is None or index.size != 1:
        return None
    if index.dtype.kind != "i" or not 0 <= (start := index.item()) < x.shape[axis]:
        return None
    part = along(x, axis, start, start + 1)
    return ops.reshape(part, node.output.shape) if sound else ops.squeeze(part, axis)


def added_at_rows(x, updates, rows=(2, 0)):
    return ops.scatter_add(x, updates, np.array(rows))


@on("fresh-10", 13, "scatter_add", added_at_rows, M, N[:2])
def add_by_read_and_write(sound, node, uses):
    """Of the updates to one place, only the last stays. torch-spyre/torch-spyre#3753"""
    (x, updates, indices), axis = node.inputs, node.attrs["axis"]
    if not wide(x, updates) or not integral(indices):
        return None
    old = ops.take(x, indices, axis)
    if not broadcasts(updates, old.shape):
        return None
    if sound:
        places = [] if fixed(indices) is None else fixed(indices).ravel().tolist()
        if len({i % x.shape[axis] for i in places}) != indices.size:
            return None
    return ops.scatter_assign(x, old + updates, indices, axis)


def taken_from_turned(x, indices):
    return ops.take(x.T, indices, 0)


@on("fresh-10", 19, "take", taken_from_turned, M, np.int32([[4, 0, 2]]))
def squeeze_left_after_declining(sound, node, uses):
    """Squeezes the indices first, and leaves them so when it then gives up.

    openvinotoolkit/openvino#17540"""
    (turned, indices), axis = node.inputs, node.attrs["axis"]
    x = operand(turned, "transpose")
    if not alike(x) or not alike(indices) or axis is None:
        return None
    squeezed = ops.squeeze(indices) if 1 in indices.shape else indices
    if squeezed.ndim > 1:
        return None if sound or squeezed is indices else redo(node, turned, squeezed)
    y = ops.take(x, ops.reshape(squeezed, [-1]), turned.node.attrs["axes"][axis])
    return ops.reshape(redo(turned.node, y), node.output.shape)


@on("fresh-11", 13, "take", ops.take, drawn(6), np.int32([4, 0, 2]), allow=ZEROS)
def take_by_mask_product(sound, node, uses):
    """An infinity that is not picked is multiplied by 0. tinygrad/tinygrad#11760"""
    x, indices = node.inputs
    if not wide(x) or x.ndim != 1 or not integral(indices):
        return None
    mask = ops.equal(ops.expand_dims(ops.check_index(indices, x.size), -1), ops.arange(x.size))
    return ops.sum(ops.where(mask, x, 0) if sound else mask.astype(x.dtype) * x, -1)


@on("fresh-11", 40, "gather_nd", ops.gather_nd, M[:1], np.int32([[0, 4], [0, 1], [0, 2]]))
def gather_from_first_row(sound, node, uses):
    """Leaves the row out of the flat index. aws-neuron/aws-neuron-sdk#791

    The report gives the wrong results. The index is our reading of them.
    """
    x, indices = node.inputs
    if not alike(x) or x.ndim != 2 or not alike(indices) or indices.shape[-1:] != (2,):
        return None
    row, column = (ops.check_index(indices[..., i], n) for i, n in enumerate(x.shape))
    return ops.take(x, row * x.shape[1] + column if sound else column)


def plus_cycled(x, table):
    return x + ops.take(table, np.arange(x.shape[1]) % table.size, 0)


@on("fresh-12", 29, "add", plus_cycled, M, drawn(3))
def cycle_by_the_fused_index(sound, node, uses):
    """After two loops are fused, `j % k` is taken of the flat index. tile-ai/tilelang#2955"""
    x, (table, places) = node.inputs[0], pair(node.inputs[1], "take")
    if not alike(x, table) or x.ndim != 2 or table.ndim != 1:
        return None
    if not np.array_equal(fixed(places), np.arange(x.shape[1]) % table.size):
        return None
    if sound and x.shape[1] % table.size:
        return None
    return x + ops.take(table, np.arange(x.size).reshape(x.shape) % table.size, 0)


@walk("fresh-12", 40, lambda x, i: ops.take(x, i, 1), M, np.int32([4, 0, 2]))
def negative_index_plus_the_rank(sound, node, memory):
    """Wraps an index as it would an axis. Xilinx/onnx-mlir#441"""
    if node.op != "take" or not alike(x := node.inputs[0]) or node.attrs["axis"] is None:
        return None
    if not integral(node.inputs[1], "i"):
        return None
    places = node.inputs[1].astype("int64")
    wrapped = places + (x.shape[node.attrs["axis"]] if sound else x.ndim)
    return [redo(node, x, ops.where(places < 0, wrapped, places))]


@walk("fresh-13", 1, lambda x, i: ops.take(x, i, 0), M, np.int32([3, 0, 2]))
def gather_forgets_its_axis(sound, node, memory):
    """The axis is not passed on, and the default is the first. tensorflow/tfjs-core#832"""
    if node.op != "take" or not alike(x := node.inputs[0]) or not integral(node.inputs[1]):
        return None
    if (axis := node.attrs["axis"]) is None:
        return None
    return [ops.take(x, ops.check_index(node.inputs[1], x.shape[axis]), axis if sound else 0)]
