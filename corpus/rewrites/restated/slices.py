"""Cutting, joining and indexing."""

import itertools

import numpy as np

from corpus.rewrites.data import drawn, whole
from corpus.rewrites.forms import walk
from corpus.rewrites.helpers import (
    along,
    cut_axes,
    fixed,
    integral,
    made_by,
    reads,
    real,
)
from corpus.rewrites.restated.forms import on, surgery
from corpus.rewrites.restated.parts import (
    IMAGE,
    OTHER,
    SQUARE,
    ZEROS,
    M,
    N,
    alike,
    applied,
    operand,
    pair,
    position,
    private,
    redo,
    replaced,
    span,
    wide,
)
from opgauge import ops, rebuild

FROM_BOTH_ENDS = np.array([0, -1, 2, -2, 1, 3]).reshape(1, 6)


def is_read(graph, x):
    return bool(graph.users[x]) or any(x is y for y in graph.outputs)


def read_add_write(x, y, axis=0):
    rows = ops.constant(np.array([2, 0, 3, 1]))
    return ops.scatter_assign(x, ops.take(x, rows, axis) + y, rows, 0)


@on("fresh-4", 6, "scatter_assign", read_add_write, SQUARE, OTHER, allow=ZEROS)
def write_back_as_increment(sound, node, uses):
    """Compares the indices of the read and the write, and not their axes.

    pymc-devs/pytensor#2297"""
    (x, updates, indices), axis = node.inputs, node.attrs["axis"]
    old, y = pair(updates, "add")
    read, places = made_by(old, "take"), fixed(indices)
    if not read or not wide(x, old, y) or read.inputs[0] is not x or read.inputs[1] is not indices:
        return None
    if places is None or places.ndim != 1 or y.shape != old.shape:
        return None
    places = places.tolist()
    if len(set(places)) < len(places) or not all(0 <= i < x.shape[axis] for i in places):
        return None
    return None if sound and read.attrs["axis"] != axis else ops.scatter_add(x, y, indices, axis)


@on("fresh-4", 10, "split", lambda x: ops.split(ops.transpose(x, [0, 2, 3, 1]), 2, 3), IMAGE)
def split_before_transpose(sound, node, uses):
    """Always cuts the channels, whichever axis the split was along. onnx/tensorflow-onnx#1918"""
    turned = node.inputs[0]
    x = operand(turned, "transpose")
    if not alike(x) or x.ndim < 2:
        return None
    axis = turned.node.attrs["axes"][node.attrs["axis"]] if sound else 1
    return [redo(turned.node, part) for part in applied(node, [x], axis=axis).outputs]


@on(
    "fresh-4",
    18,
    "slice_assign",
    lambda x: ops.slice_assign(ops.full([8, 8], 0.0, "float32"), x, [0, 0], [4, 6]),
    M,
)
def insertion_as_padding(sound, node, uses):
    """Does not look at the steps. ROCm/rocMLIR#2265, where a review caught it"""
    canvas, x = node.inputs
    if not made_by(canvas, "full") or not wide(canvas, x) or not x.ndim:
        return None
    fill, places = float(canvas.node.attrs["fill_value"]), reads(node)
    if fill != 0 or np.signbit(fill) or tuple(map(len, places)) != x.shape:
        return None
    if sound and any(each.step != 1 for each in places):
        return None
    return ops.pad(x, [(min(r), n - min(r) - len(r)) for r, n in zip(places, canvas.shape)])


def unstacked_and_joined(x, axis=0):
    parts = ops.split(x, x.shape[axis], axis)
    return ops.concatenate([ops.squeeze(part, axis) for part in parts])


@on("fresh-4", 19, "concatenate", unstacked_and_joined, drawn(3, 2, 4))
def join_of_unstacked_as_reshape(sound, node, uses):
    """The elements stay in order only if it was the first axis that was taken apart.

    tensorflow/tensorflow#61886"""
    parts = [operand(x, "squeeze") for x in node.inputs]
    split = made_by(parts[0], "split")
    if not split or node.attrs["axis"] or list(map(id, parts)) != list(map(id, split.outputs)):
        return None
    x, axis = split.inputs[0], split.attrs["axis"]
    if not alike(x) or any(y.node.attrs["axis"] != (axis,) for y in node.inputs):
        return None
    if len(parts) != x.shape[axis] or (sound and axis):
        return None
    return ops.reshape(x, node.output.shape)


def split_twice(x):
    first, rest = ops.split(x, [2], 1)
    return [first, *ops.split(rest, 2, 1)]


@surgery("fresh-4", 20, "split", split_twice, M)
def merge_splits(sound, node, graph):
    """Numbers the new parts by those that are read, though some may not be.

    pytorch/pytorch#140788
    The report names the unread parts. The numbering is our reading of it.
    """
    part, axis = node.inputs[0], node.attrs["axis"]
    first = made_by(part, "split")
    if not first or first.attrs["axis"] != axis or not alike(part) or not private(graph, part):
        return None
    at = position(part)
    pieces = [*first.outputs[:at], *node.outputs, *first.outputs[at + 1 :]]
    *cuts, total = itertools.accumulate(piece.shape[axis] for piece in pieces)
    if total != first.inputs[0].shape[axis] or not cuts:
        return None
    if not sound:
        pieces = [y for y in pieces if y.node is first or is_read(graph, y)]
    return rebuild(graph, dict(zip(pieces, ops.split(first.inputs[0], cuts, axis))))


@on("fresh-4", 36, "take_along_axis", lambda x: ops.take_along_axis(x, FROM_BOTH_ENDS, 0), M)
def wrap_by_first_axis(sound, node, uses):
    """Counts a negative index from the end of the first axis, though that may be a batch.

    apple/coremltools#2794"""
    x, indices = node.inputs[0], fixed(node.inputs[1])
    if not alike(x) or indices is None or not (indices < 0).any():
        return None
    size, indices = x.shape[node.attrs["axis"]], indices.astype("int64")
    if indices.min() < -size:
        return None
    wrapped = np.where(indices < 0, indices + (size if sound else x.shape[0]), indices)
    return redo(node, x, ops.constant(wrapped))


@on("fresh-4", 37, "take", lambda x: ops.take(x, np.array(2), 1), M)
def take_as_crop(sound, node, uses):
    """Adds the rank to a negative index, and not the length. openvinotoolkit/openvino#22039"""
    x, index, axis = node.inputs[0], fixed(node.inputs[1]), node.attrs["axis"]
    if not alike(x) or axis is None or index is None or index.ndim:
        return None
    size, start = x.shape[axis], int(index)
    if not -size <= start < size:
        return None
    if start < 0:
        start += size if sound else x.ndim
    return ops.squeeze(along(x, axis, start, start + 1), axis)


@on("fresh-4", 38, "take_along_axis", ops.take_along_axis, M, whole(4, 3) % 6)
def gather_without_wrapping(sound, node, uses):
    """The plain gather does not count from the end. tracel-ai/burn-onnx#523"""
    (x, indices), axis = node.inputs, node.attrs["axis"]
    if not alike(x) or not alike(indices):
        return None
    if any(a != b for i, (a, b) in enumerate(zip(x.shape, indices.shape)) if i != axis):
        return None
    places = ops.check_index(indices, x.shape[axis]) if sound else indices.astype("int64")
    return ops.gather_clamped(x, places, axis)


@surgery("fresh-5", 2, "add multiply", lambda x, y: [(z := x + y)[:, :2], z[:, 2:5]], M, N)
def slices_above_arithmetic(sound, node, graph):
    """Lists the bounds of the slices and the end of the axis, and not its start.

    sonos/tract#2247"""
    (x, y), readers = node.inputs, graph.users[node.output]
    if not alike(x, y) or not x.ndim or x.shape != y.shape or len(readers) < 2:
        return None
    axis = x.ndim - 1
    spans = [span(each, axis) if each.op == "slice" else None for each in readers]
    if not all(each and each[2] == 1 for each in spans):
        return None
    edges = {edge for each in spans for edge in each[:2]} | {x.shape[axis]}
    edges = sorted(edges | {0} if sound else edges)
    pieces = zip(ops.split(x, edges[1:-1], axis), ops.split(y, edges[1:-1], axis))
    parts = dict(zip(itertools.pairwise(edges), pieces))
    if any(each[:2] not in parts for each in spans):
        return None
    return replaced(graph, readers, [redo(node, *parts[each[:2]]) for each in spans])


@on("fresh-5", 10, "slice", lambda x: x[:, ::-1], M)
def backward_slice_by_flip(sound, node, uses):
    """Works the offset out from the result's length, as if the slice reached the first element.

    llvm/torch-mlir#4630"""
    x, axes = node.inputs[0], cut_axes(node)
    if not alike(x, node.output) or len(axes) != 1 or (read := reads(node)[axes[0]]).step > 0:
        return None
    size, step = x.shape[axes[0]], -read.step
    start = size - 1 - read.start if sound else size - len(read) * step
    return ops.slice(ops.flip(x, axes), [start], [start + len(read) * step], [step], axes)


@on("fresh-5", 11, "slice_assign", lambda x, y: ops.slice_assign(x, y, [1], [3]), M, N[:2])
def assignment_as_scatter(sound, node, uses):
    """Rounds the count of places down, where the step does not divide the span.

    pytorch/pytorch#113838"""
    (x, y), axes = node.inputs, cut_axes(node)
    if not alike(x, y) or len(axes) != 1 or tuple(map(len, reads(node))) != y.shape:
        return None
    read = reads(node)[axes[0]]
    if read.step < 0:
        return None
    count = len(read) if sound else (read.stop - read.start) // read.step
    places = ops.constant(np.array(read[:count], "int64"))
    return ops.scatter_assign(x, along(y, axes[0], 0, count), places, axes[0])


@walk("fresh-5", 18, ops.scatter_assign, drawn(6), drawn(4), np.array([3, 1, 3, 5]))
def scatter_in_any_order(sound, node, memory):
    """A scan gives repeated indices one update. Its shifts bring in 0, which is an index too.

    openxla/xla#31746"""
    if node.op != "scatter_assign":
        return None
    x, updates, indices = node.inputs
    if not alike(x, updates) or not alike(indices) or not x.ndim == indices.ndim == 1:
        return None
    if updates.shape != indices.shape or indices.size > 64:
        return None
    indices = ops.check_index(indices, x.size)
    order = ops.argsort(indices, descending=True)
    indices, updates = ops.take(indices, order), ops.take(updates, order)
    for shift in (1 << i for i in range((indices.size - 1).bit_length())):
        later = ops.pad(indices[shift:], [(0, shift)], constant_values=x.size if sound else 0)
        moved = ops.pad(updates[shift:], [(0, shift)])
        updates = ops.where(ops.equal(indices, later), moved, updates)
    return [ops.scatter_assign(x, updates, indices)]


def stacked_windows(x, y, *starts):
    return ops.stack(
        [ops.dynamic_slice(z, i, 1, 2) for z, i in zip((x, y), itertools.cycle(starts))]
    )


@on("fresh-5", 19, "stack", stacked_windows, M, N, np.array(1))
def batch_dynamic_slices(sound, node, uses):
    """The whole batch gets the start of its first member. EnzymeAD/Enzyme-JAX#2916"""
    cuts = [made_by(x, "dynamic_slice") for x in node.inputs]
    if len(cuts) < 2 or not all(cuts) or node.attrs["axis"]:
        return None
    sources, starts = zip(*(cut.inputs for cut in cuts))
    if not alike(*sources) or len({x.shape for x in sources}) > 1:
        return None
    if any(cut.attrs != cuts[0].attrs for cut in cuts):
        return None
    if sound and any(start is not starts[0] for start in starts):
        return None
    return redo(cuts[0], ops.stack(sources), starts[0], axis=cuts[0].attrs["axis"] + 1)


def two_rows_assigned(x, y):
    return ops.scatter_assign(x, y, np.array([3, 1]))


@on("fresh-5", 20, "scatter_assign", two_rows_assigned, whole(4, 6), whole(2, 6))
def assign_by_adding_differences(sound, node, uses):
    """Nothing that is added to an infinity gives the update.

    tracel-ai/burn-onnx#487, where a review caught it"""
    (x, updates, indices), axis = node.inputs, node.attrs["axis"]
    places = fixed(indices)
    if not alike(x, updates) or places is None or not (integral(x) or (real(x) and not sound)):
        return None
    if not places.size or places.min() < 0 or np.unique(places).size < places.size:
        return None
    return ops.scatter_add(x, updates - ops.take(x, indices, axis), indices, axis)


def rotary(x, cosines, sines):
    return x * cosines + ops.concatenate([-x[:, 3:], x[:, :3]], 1) * sines


ANGLES = np.tile(drawn(4, 3), 2)


@on("fresh-5", 26, "add", rotary, N, np.cos(ANGLES), np.sin(ANGLES))
def rotate_by_half_tables(sound, node, uses):
    """Reads the first half of each table, and takes the second for the same. Tencent/ncnn#6833"""
    (x, cosines), (turned, sines) = (pair(each, "multiply") for each in node.inputs)
    join = made_by(turned, "concatenate")
    if not join or len(join.inputs) != 2 or not wide(x, cosines, sines):
        return None
    axis, high, low = join.attrs["axis"], operand(join.inputs[0], "negative"), join.inputs[1]
    if not x.shape == turned.shape == cosines.shape == sines.shape:
        return None
    if any(operand(part, "slice") is not x for part in (low, high)):
        return None
    half = x.shape[axis] // 2
    if [span(part.node, axis) for part in (low, high)] != [(0, half, 1), (half, 2 * half, 1)]:
        return None
    (c, d), (s, t) = ops.split(cosines, 2, axis), ops.split(sines, 2, axis)
    d, t = (d, t) if sound else (c, s)
    return ops.concatenate([low * c - high * s, high * d + low * t], axis)


def joined_columns(x, axis=0):
    return ops.concatenate([ops.reshape(x[i : i + 3], [3, 1]) for i in (0, 3, 6)], axis)


@on("fresh-5", 33, "concatenate", joined_columns, drawn(10))
def join_reshaped_slices(sound, node, uses):
    """Merges the slices along their own axis, whichever one they were joined along.

    EnzymeAD/Enzyme-JAX#2938"""
    cuts = [made_by(operand(part, "reshape"), "slice") for part in node.inputs]
    if len(cuts) < 2 or not all(cuts) or len({part.shape for part in node.inputs}) > 1:
        return None
    x, shape, size = cuts[0].inputs[0], list(node.inputs[0].shape), node.inputs[0].size
    if x.ndim != 1 or size < 2 or size not in shape or any(cut.inputs[0] is not x for cut in cuts):
        return None
    spans, axis = [span(cut, 0) for cut in cuts], shape.index(size)
    if not all(each and each[2] == 1 for each in spans):
        return None
    if any(a[1] != b[0] for a, b in itertools.pairwise(spans)):
        return None
    shape[axis] *= len(cuts)
    merged = ops.reshape(x[spans[0][0] : spans[-1][1]], shape)
    return None if sound and axis != node.attrs["axis"] else merged


@on("fresh-5", 34, "concatenate", lambda x, y, z: ops.concatenate([x * z, y * z]), M, N, M + 1)
def join_with_shared_operand(sound, node, uses):
    """Sizes the repeated operand by a flag in place of the axis, and so by axis 0.

    openxla/xla#45428. There the ops are in a loop.
    """
    (own, shared), axis = zip(*(pair(x, "multiply") for x in node.inputs)), node.attrs["axis"]
    z, count = shared[0], len(own)
    if count < 2 or not alike(*own, z) or any(each is not z for each in shared):
        return None
    if any(x.shape != z.shape for x in own):
        return None
    before, after = z.shape[:axis], z.shape[axis:]
    copies = ops.broadcast_to(ops.expand_dims(z, axis), [*before, count, *after])
    length = z.shape[axis if sound else 0] * count
    return ops.concatenate(own, axis) * ops.reshape(copies, [*before, length, *after[1:]])


@on("fresh-5", 35, "broadcast_to", lambda x: ops.broadcast_to(x[:, 1:4], [4, 3]), M[:1])
def broadcast_before_slice(sound, node, uses):
    """The axis that was cut may be one that is broadcast. ROCm/AMDMIGraphX#4894"""
    cut, shape = made_by(node.inputs[0], "slice"), list(node.output.shape)
    if not cut or cut.output.ndim != len(shape) or len(axes := cut_axes(cut)) != 1:
        return None
    x, (axis,) = cut.inputs[0], axes
    if not (kept := span(cut, axis)) or (sound and shape[axis] != cut.output.shape[axis]):
        return None
    shape[axis] = x.shape[axis]
    return ops.slice(ops.broadcast_to(x, shape), kept[:1], kept[1:2], kept[2:], axes=[axis])


def shifted_halves(x):
    low, high = ops.split(x, 2, 1)
    return [low + N[:, :3], high + N[:, 3:]]


@surgery("fresh-5", 37, "split", shifted_halves, M)
def arithmetic_before_split(sound, node, graph):
    """Takes each part to be on the side where the first one is. ROCm/AMDMIGraphX#3244"""
    x, parts = node.inputs[0], node.outputs
    if len(parts) < 2 or not all(len(graph.users[part]) == 1 for part in parts):
        return None
    readers = [next(iter(graph.users[part])) for part in parts]
    if {each.op for each in readers} not in ({"add"}, {"subtract"}, {"multiply"}):
        return None
    for each in readers:
        a, b = each.inputs
        if not alike(x, a, b) or a.shape != b.shape or (fixed(a) is None and fixed(b) is None):
            return None
    sides = [int(each.inputs[1] is part) for each, part in zip(readers, parts)]
    if sound and len(set(sides)) > 1:
        return None
    rest = ops.concatenate([each.inputs[1 - sides[0]] for each in readers], node.attrs["axis"])
    whole_result = redo(readers[0], *((rest, x) if sides[0] else (x, rest)))
    return replaced(graph, readers, applied(node, [whole_result]).outputs)


@on("fresh-5", 38, "slice", lambda x, y: ops.concatenate([x, y])[1:3], M, N)
def slice_of_one_part(sound, node, uses):
    """Cuts the part that holds the slice, with bounds that still count from the first part.

    pytorch/executorch#10913"""
    join = made_by(node.inputs[0], "concatenate")
    if not join or not alike(*join.inputs) or not (kept := span(node, axis := join.attrs["axis"])):
        return None
    (start, stop, step), offset = kept, 0
    for part in join.inputs:
        if offset <= start and stop <= offset + part.shape[axis]:
            shift = offset if sound else 0
            return ops.slice(part, [start - shift], [stop - shift], [step], axes=[axis])
        offset += part.shape[axis]
    return None
