"""Slices, read and written."""

import math

import numpy as np

from corpus.rewrites.data import drawn
from corpus.rewrites.forms import walk
from corpus.rewrites.helpers import (
    along,
    cut_axes,
    made_by,
    reads,
)
from corpus.rewrites.restated.forms import on
from corpus.rewrites.restated.parts import (
    ZEROS,
    M,
    N,
    alike,
    operand,
    redo,
    wide,
)
from opgauge import ops


def written_over_rows(x, y, rows=4):
    return ops.slice_assign(ops.broadcast_to(x, [4, 6]), y, [0, 1], [rows, 3])


@on("fresh-8", 5, "slice_assign", written_over_rows, M[:1], np.array(7, "float32"))
def write_before_broadcast(sound, node, uses):
    """Lets the first place of a broadcast axis stand for all. pytorch/pytorch#180164"""
    (base, value), x = node.inputs, operand(node.inputs[0], "broadcast_to")
    if not alike(x, base, value) or value.ndim or not 0 < x.ndim == base.ndim:
        return None
    places = reads(node)
    if any(not read or read.step < 0 for read in places):
        return None
    copied = [i for i in range(x.ndim) if x.shape[i] != base.shape[i]]
    if sound and any(len(places[i]) != base.shape[i] for i in copied):
        return None
    if any(0 not in places[i] for i in copied):
        return base
    places = [range(1) if i in copied else read for i, read in enumerate(places)]
    bounds = ([getattr(read, end) for read in places] for end in ("start", "stop", "step"))
    return ops.broadcast_to(ops.slice_assign(x, value, *bounds), base.shape)


@on("fresh-8", 7, "squeeze", lambda x: ops.squeeze(x[1:2, :2], 0), drawn(2, 3, 4))
def drop_first_unit_axes(sound, node, uses):
    """Counts the axes that a slice drops, and takes them for the first of length 1.

    llvm/llvm-project#178118"""
    x, axes = node.inputs[0], node.attrs["axis"]
    if not made_by(x, "slice") or not alike(x):
        return None
    if not sound:
        axes = [i for i, n in enumerate(x.shape) if n == 1][: len(axes)]
    return ops.reshape(x, [n for i, n in enumerate(x.shape) if i not in axes])


@on("fresh-8", 8, "slice", lambda x: ops.reshape(x, [2, 12])[:, :8], drawn(2, 3, 4))
def crop_into_unpacking(sound, node, uses):
    """Leaves out whole tiles, and overlooks a cut along another axis. llvm/llvm-project#181840"""
    merged, x = node.inputs[0], operand(node.inputs[0], "reshape")
    if not alike(x, node.output) or x.ndim != merged.ndim + 1 or x.ndim < 2:
        return None
    if x.shape[:-2] != merged.shape[:-1] or any(r.start or r.step != 1 for r in reads(node)):
        return None
    tiles, rest = divmod(node.output.shape[-1], x.shape[-1])
    if rest or (sound and node.output.shape[:-1] != merged.shape[:-1]):
        return None
    return ops.reshape(along(x, x.ndim - 2, 0, tiles), [*x.shape[:-2], -1])


@walk("fresh-9", 7, lambda x: x[1:3, :2, 1:], drawn(3, 3, 4))
def slice_by_planes(sound, node, memory):
    """Finds the first plane as if the leading axes were stored the other way round.

    tenstorrent/tt-metal#51214"""
    if node.op != "slice" or not alike(x := node.inputs[0], node.output) or x.ndim < 3:
        return None
    *leading, rows, columns = reads(node)
    if any(read.step != 1 for read in reads(node)):
        return None
    lengths, starts = x.shape[:-2], [read.start for read in leading]
    first = np.ravel_multi_index(starts, lengths, order="C" if sound else "F")
    steps = np.ravel_multi_index(np.indices(node.output.shape[:-2]), lengths)
    planes = ops.reshape(x, [-1, *x.shape[-2:]])
    planes = ops.take(planes, (first + steps) % math.prod(lengths), 0)
    return [planes[..., rows.start : rows.stop, columns.start : columns.stop]]


@on("fresh-9", 29, "reshape", lambda x: ops.reshape(x[:, :3], [1, -1]), drawn(1, 4, 5))
def reshape_crop_in_place(sound, node, uses):
    """Looks for a gap before the channels, and not for one after them, between the batches.

    openvinotoolkit/openvino#33978"""
    crop, x = made_by(node.inputs[0], "slice"), operand(node.inputs[0], "slice")
    if not alike(x, node.output) or cut_axes(crop) != [1]:
        return None
    read = reads(crop)[1]
    if read.start or read.step != 1 or (sound and x.shape[0] > 1):
        return None
    return redo(node, ops.reshape(x, [-1])[: node.output.size])


def one_forward_cut(node):
    """The operand, the axis and the positions of a `slice` that strides along one axis."""
    if node.op == "slice" and alike(node.inputs[0], node.output) and len(cut_axes(node)) == 1:
        (axis,) = cut_axes(node)
        if (read := reads(node)[axis]).step > 1:
            return node.inputs[0], axis, read
    return None, None, None


@walk("fresh-12", 4, lambda x: x[::2], drawn(8, 3))
def stride_restarts_in_each_chunk(sound, node, memory):
    """Slices chunk by chunk, and does not carry the step's phase over. dask/dask#188"""
    x, axis, read = one_forward_cut(node)
    if x is None or x.shape[axis] > 64:
        return None
    parts = []
    for edge in range(read[0] // 4 * 4, read[-1] + 1, 4):
        first = max(read[0] - edge, (read[0] - edge) % read.step if sound else 0)
        chunk = along(x, axis, edge, min(edge + 4, read[-1] + 1))
        parts.append(ops.slice(chunk, [first], [4], [read.step], [axis]))
    return [ops.concatenate(parts, axis)]


def first_two_rows(x):
    return x[:1] + x[1:2]


@on("fresh-12", 15, "add", first_two_rows, N[:2], allow=ZEROS)
def added_slices_as_whole_sum(sound, node, uses):
    """The slices may cover only a part of the axis.

    EnzymeAD/Enzyme-JAX#1421. This is our reading of its title.
    """
    a, b = (made_by(part, "slice") for part in node.inputs)
    if not a or not b or (x := a.inputs[0]) is not b.inputs[0] or not wide(x, *node.inputs):
        return None
    if len(axes := cut_axes(a)) != 1 or cut_axes(b) != axes:
        return None
    first, second = (list(reads(each)[axes[0]]) for each in (a, b))
    if len(first) != 1 or second != [first[0] + 1] or (sound and x.shape[axes[0]] != 2):
        return None
    return ops.sum(x, axes, True)


@on("fresh-12", 39, "slice", lambda x: x[:, ::2], M)
def strided_length_rounds_down(sound, node, uses):
    """The last step may be a partial one. iree-org/iree#6402"""
    x, axis, read = one_forward_cut(node)
    if x is None:
        return None
    extent = min(len(read) * read.step, x.shape[axis] - read.start)
    count = -(-extent // read.step) if sound else extent // read.step
    return ops.take(x, read.start + read.step * np.arange(count), axis)


def write_plane(x, plane, start=0):
    return ops.slice_assign(x, plane, [start], [start + 1], axes=[0])


@on("fresh-13", 32, "slice_assign", write_plane, drawn(3, 4, 6), N[None])
def offset_stays_unflattened(sound, node, uses):
    """The operands are flattened to matrices, and the offset still counts planes.

    hw-native-sys/pypto#2405"""
    x, update = node.inputs
    if not alike(x, update) or x.ndim != 3:
        return None
    planes, *rest = reads(node)
    if planes.step != 1 or rest != [range(n) for n in x.shape[1:]]:
        return None
    if update.shape != (len(planes), *x.shape[1:]):
        return None
    target, rows = (ops.reshape(each, [-1, x.shape[2]]) for each in (x, update))
    start = planes.start * (x.shape[1] if sound else 1)
    written = ops.slice_assign(target, rows, [start], [start + rows.shape[0]], axes=[0])
    return ops.reshape(written, x.shape)
