"""Joins and splits."""

import math

import numpy as np

from corpus.rewrites.data import drawn
from corpus.rewrites.forms import walk
from corpus.rewrites.helpers import (
    cut_axes,
    fixed,
    made_by,
    number,
    reads,
)
from corpus.rewrites.restated.forms import on, surgery
from corpus.rewrites.restated.parts import (
    IMAGE,
    M,
    N,
    alike,
    applied,
    operand,
    pair,
    position,
    redo,
    replaced,
    span,
    wide,
)
from opgauge import ops


def joined_copies(x):
    return ops.concatenate([ops.broadcast_to(x, [n, *x.shape]) for n in (2, 3)])


@on("fresh-8", 3, "concatenate", joined_copies, np.array(1.5, "float32"))
def join_of_copies(sound, node, uses):
    """Takes what is repeated for a scalar. diku-dk/futhark#1796

    The report gives the program. The scalar is our reading of it.
    """
    x, *others = (operand(part, "broadcast_to") for part in node.inputs)
    if not alike(x, node.output) or not others or any(y is not x for y in others):
        return None
    if node.attrs["axis"] or x.ndim >= node.output.ndim:
        return None
    return ops.broadcast_to(x if sound else ops.reshape(x, [-1])[0], node.output.shape)


def cut_of_join(node):
    """The join that a `slice` cuts along one axis in steps of 1, that axis, and the places."""
    join, axes = made_by(node.inputs[0], "concatenate"), cut_axes(node)
    if not join or len(axes) != 1 or not alike(*join.inputs, node.output):
        return None, None, None
    read = reads(node)[axes[0]]
    return (join, axes[0], read) if read.step == 1 else (None, None, None)


@on("fresh-8", 6, "slice", lambda x, y: ops.concatenate([x, y])[4:8], M, N)
def part_by_dividing_offset(sound, node, uses):
    """A slice of a part's size may start inside one part, and end in the next.

    triton-lang/triton#11239"""
    join, axis, read = cut_of_join(node)
    if not join or any(part.type != node.output.type for part in join.inputs):
        return None
    if axis != join.attrs["axis"] or (sound and read.start % len(read)):
        return None
    return join.inputs[read.start // len(read)]


def rotary(x, cos, sin):
    return x * cos + ops.concatenate([-x[..., 3:], x[..., :3]], -1) * sin


def is_columns(part, x, columns):
    whole_rows = [range(n) for n in x.shape[:-1]]
    return operand(part, "slice") is x and reads(part.node) == [*whole_rows, columns]


@on("fresh-8", 13, "add", rotary, drawn(2, 4, 6), M, N)
def rotary_reads_row_by_row(sound, node, uses):
    """The fused op does not broadcast its tables, and reads the padding below a single row.

    tenstorrent/tt-mlir#8342"""
    (x, cos), (turned, sin) = (pair(y, "multiply") for y in node.inputs)
    join = made_by(turned, "concatenate")
    if not join or not wide(x, cos, sin, turned) or len(join.inputs) != 2 or x.ndim < 2:
        return None
    (rows, width), high, low = x.shape[-2:], operand(join.inputs[0], "negative"), join.inputs[1]
    half = width // 2
    if not is_columns(low, x, range(half)) or not is_columns(high, x, range(half, 2 * half)):
        return None
    if not x.shape == turned.shape == node.output.shape or cos.shape != sin.shape:
        return None
    if cos.ndim != 2 or cos.shape[1] != width or (sound and cos.shape[0] != rows):
        return None
    cos, sin = (ops.pad(y, [(0, rows - y.shape[0]), (0, 0)]) for y in (cos, sin))
    left = low * cos[:, :half] - high * sin[:, :half]
    return ops.concatenate([left, high * cos[:, half:] + low * sin[:, half:]], -1)


@on("fresh-8", 24, "slice", lambda x, y: ops.concatenate([x, y])[:3], M[:3], N[:2])
def part_by_bounds(sound, node, uses):
    """The bounds are those of a part, but may lie along another axis than the join.

    openvinotoolkit/openvino#29555"""
    join, axis, read = cut_of_join(node)
    if not join or (sound and axis != join.attrs["axis"]):
        return None
    start = 0
    for part in join.inputs:
        stop = start + part.shape[join.attrs["axis"]]
        if read == range(start, stop):
            return part
        start = stop
    return None


def joined_sums(x, y, z):
    return ops.concatenate([ops.add_n([x, y]), ops.add_n([y, z])])


@on("fresh-8", 26, "concatenate", joined_sums, M, N, M * N)
def join_before_sums(sound, node, uses):
    """Compares each op's count of operands with itself.

    ROCm/AMDMIGraphX#3245, which the review of ROCm/AMDMIGraphX#3242 found and names"""
    sums = [made_by(x, "add_n") for x in node.inputs]
    if len(sums) < 2 or not all(sums) or not wide(*(x for n in sums for x in n.inputs)):
        return None
    if any(x.shape != n.output.shape for n in sums for x in n.inputs):
        return None
    if sound and len({len(n.inputs) for n in sums}) > 1:
        return None
    return ops.add_n([redo(node, *terms) for terms in zip(*(n.inputs for n in sums))])


@on("fresh-9", 25, "concatenate transpose", lambda x, y: ops.concatenate([x.T, y.T]), M, N)
def transposes_both_ways(sound, node, uses):
    """One pattern lifts a transpose over a join, and another sinks it again, for ever.

    Xilinx/onnx-mlir#878"""
    join = node if node.op == "concatenate" else made_by(node.inputs[0], "concatenate")
    sources = [operand(part, "transpose") for part in join.inputs] if join else []
    if not sources or not alike(*sources):
        return None
    axis, orders = join.attrs["axis"], {part.node.attrs["axes"] for part in join.inputs}
    if node is join and len(orders) == 1:
        (order,) = orders
        return ops.transpose(ops.concatenate(sources, order[axis]), order)
    if node is join or sound or len(orders) == 1:
        return None
    turned = [redo(node, part) for part in join.inputs]
    return ops.concatenate(turned, node.attrs["axes"].index(axis))


def joined_and_clipped(x, y, axis=1):
    return ops.clip((ops.concatenate([x, y], axis) + 0.5) * 2, -1, 3)


@on("fresh-10", 6, "clip", joined_and_clipped, M, N)
def fused_join_of_columns(sound, node, uses):
    """The fused op joins along axis 1, and the pattern takes any axis. pytorch/pytorch#65741"""
    scaled, low, high = node.inputs
    shifted, gain = pair(scaled, "multiply")
    joined, offset = pair(shifted, "add")
    join = made_by(joined, "concatenate")
    if not join or not wide(*join.inputs) or joined.ndim != 2 or not number(low):
        return None
    if not number(high) or (sound and join.attrs["axis"] != 1):
        return None
    y = (ops.concatenate(list(join.inputs), 1) + offset) * gain
    return ops.minimum(ops.maximum(y, low), high)


def joined_images(x, y, axis=1):
    return ops.concatenate([x, y], axis)


def joins_images(node):
    return node.op == "concatenate" and alike(*node.inputs) and node.output.ndim == 4


@walk("fresh-11", 3, joined_images, IMAGE, IMAGE + 1)
def join_leaves_constants_unturned(sound, node, memory):
    """Puts the channels last in each part that is computed. openvinotoolkit/openvino#4852"""
    if not joins_images(node):
        return None
    order = 0, 2, 3, 1
    parts = [ops.transpose(x, order) if sound or fixed(x) is None else x for x in node.inputs]
    return [ops.transpose(ops.concatenate(parts, order.index(node.attrs["axis"])), [0, 3, 1, 2])]


@walk("fresh-11", 4, lambda x, y: joined_images(x, y, 0), IMAGE, IMAGE + 1)
def join_keeps_its_axis(sound, node, memory):
    """The parts change their layout, and the axis keeps its number. gmalivenko/pytorch2keras#131"""
    if not joins_images(node):
        return None
    order, axis = (0, 2, 3, 1), node.attrs["axis"]
    parts = [ops.transpose(x, order) for x in node.inputs]
    joined = ops.concatenate(parts, order.index(axis) if sound else axis)
    return [ops.transpose(joined, [0, 3, 1, 2])]


@on("fresh-11", 14, "slice", lambda x, y: ops.concatenate([ops.relu(x), y])[:4], N, M)
def part_by_first_result(sound, node, uses):
    """Names the part by its op, which may have several results. openvinotoolkit/openvino#29861"""
    join = made_by(node.inputs[0], "concatenate")
    if not join or not alike(*join.inputs):
        return None
    axis, start = join.attrs["axis"], 0
    for part in join.inputs:
        stop = start + part.shape[axis]
        if span(node, axis) == (start, stop, 1):
            return part if sound or part.node is None else part.node.outputs[0]
        start = stop
    return None


@walk("fresh-11", 15, lambda x, y: ops.concatenate([x[1:3], y]), M, N)
def second_slice_overwrites_offset(sound, node, memory):
    """A join reads each part at an offset, which an earlier fusion may have set.

    facebookincubator/AITemplate#798. That the offset is overwritten is our reading of it.
    """
    if node.op != "concatenate" or not alike(*node.inputs):
        return None
    axis, parts = node.attrs["axis"], []
    for x in node.inputs:
        length, offset = x.shape[axis], None
        while (cut := made_by(x, "slice")) and (read := span(cut, axis)) and read[2] == 1:
            x, offset = cut.inputs[0], read[0]
            if sound:
                break
        parts.append(x if offset is None else ops.take(x, offset + np.arange(length), axis))
    return [redo(node, *parts)]


def doubled_rows(x, kept=4):
    return ops.concatenate([part for part in ops.split(x, 4)[:kept] for _ in range(2)])


@on("fresh-11", 17, "concatenate", doubled_rows, M)
def repeated_parts_as_repeat(sound, node, uses):
    """Some part of the split may have no reader. openvinotoolkit/openvino#13286"""
    split, axis = made_by(node.inputs[0], "split"), node.attrs["axis"]
    if not split or split.attrs["axis"] != axis or not alike(*node.inputs):
        return None
    if any(x.node is not split or x.shape[axis] != 1 for x in node.inputs):
        return None
    places = [position(x) for x in node.inputs]
    read = sorted(set(places))
    copies = len(places) // len(read)
    if copies < 2 or places != np.repeat(read, copies).tolist():
        return None
    if sound and len(read) != len(split.outputs):
        return None
    return ops.repeat(split.inputs[0], copies, axis)


def turned_halves(x, second=(2, 0, 1)):
    a, b = ops.split(ops.transpose(x, [1, 2, 0]), 2, 2)
    return [ops.transpose(a, [2, 0, 1]), ops.transpose(b, second)]


@walk("fresh-11", 19, turned_halves, drawn(4, 3, 5))
def pending_order_kept_by_op(sound, node, memory):
    """Keeps one merged permutation for each op, and a split has several results.

    tensorflow/ngraph-bridge#752"""
    split = made_by(node.inputs[0], "split") if node.op == "transpose" else None
    first = made_by(split.inputs[0], "transpose") if split else None
    if not first or not alike(*first.inputs):
        return None
    inner = first.attrs["axes"]
    merged = [inner[axis] for axis in node.attrs["axes"]]
    if not sound:
        merged = memory.setdefault(split, merged)
    parts = applied(split, first.inputs, axis=inner[split.attrs["axis"]]).outputs
    return [ops.transpose(parts[position(node.inputs[0])], merged)]


def joined_views(x, y, shape=(2, 3, 4), axis=1):
    return ops.concatenate([ops.reshape(x, shape), ops.reshape(y, shape)], axis)


@on("fresh-11", 34, "concatenate", joined_views, drawn(2, 3, 2, 2), drawn(2, 3, 2, 2) + 1)
def join_before_reshapes(sound, node, uses):
    """Finds the axis by the size of what follows it, and not of what precedes. pytorch/glow#1273"""
    sources = [operand(part, "reshape") for part in node.inputs]
    if not alike(*sources) or len({x.shape for x in sources}) > 1:
        return None
    axis, old, new = node.attrs["axis"], sources[0].shape, node.output.shape
    fits = [i for i in range(len(old)) if math.prod(old[i + 1 :]) == math.prod(new[axis + 1 :])]
    if not fits or (sound and math.prod(old[: fits[-1]]) != math.prod(new[:axis])):
        return None
    return ops.reshape(ops.concatenate(sources, fits[-1]), new)


@surgery("fresh-11", 39, "stack", lambda x, y: ops.stack([x, y]), M, N)
def stack_in_order_of_edges(sound, node, graph):
    """Numbers the parts as it meets their edges, and not by their places among the operands.

    tensorflow/tensorflow#27554. The graph's order stands for that of its set of edges.
    """
    parts, axis = list(node.inputs), node.attrs["axis"]
    if not alike(*parts):
        return None
    if not sound:
        made = [*graph.inputs, *(x for each in graph.nodes for x in each.outputs)]
        parts.sort(key={x: i for i, x in enumerate(made)}.get)
    joined = ops.concatenate([ops.expand_dims(x, axis) for x in parts], axis)
    return replaced(graph, [node], [joined])


@walk("fresh-12", 20, lambda x: ops.split(x, [2], 2), IMAGE)
def split_counts_channels_as_blocks(sound, node, memory):
    """Channels are packed in pairs, and the places of the cuts stay. apache/tvm#11825"""
    if node.op != "split" or not alike(x := node.inputs[0], *node.outputs) or x.ndim != 4:
        return None
    (n, c, h, w), axis = x.shape, node.attrs["axis"]
    cuts = np.cumsum([y.shape[axis] for y in node.outputs]).tolist()
    if c % 2 or cuts[-1] != x.shape[axis] or (axis == 1 and any(cut % 2 for cut in cuts)):
        return None
    cuts = [cut // 2 if sound and axis == 1 else cut for cut in cuts[:-1]]
    packed = ops.transpose(ops.reshape(x, [n, c // 2, 2, h, w]), [0, 1, 3, 4, 2])
    parts = [ops.transpose(y, [0, 1, 4, 2, 3]) for y in ops.split(packed, cuts, axis)]
    return [ops.reshape(y, [y.shape[0], 2 * y.shape[1], *y.shape[3:]]) for y in parts]
