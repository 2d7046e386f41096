"""Rewrites of splits, slices and shapes."""

import itertools

import numpy as np

from corpus.rewrites.data import (
    MATRIX,
    VECTOR,
    drawn,
)
from corpus.rewrites.forms import at, walk
from corpus.rewrites.helpers import (
    along,
    fixed,
    if_same_type,
    integral,
    made_by,
)
from opgauge import Value, ops

from .parts import broadcasts, first_operand, position


@at("fresh-1", 21, "concatenate", lambda x: ops.concatenate(ops.split(x, 2, 1), 1), MATRIX)
def join_of_two_splits(sound, node):
    """Checks each part's position in its split, and not that the split is the same one.

    pytorch/pytorch#147784"""
    splits = [made_by(x, "split") for x in node.inputs]
    if not all(splits) or [position(x) for x in node.inputs] != list(range(len(splits))):
        return None
    if any(s.attrs["axis"] != node.attrs["axis"] or len(s.outputs) != len(splits) for s in splits):
        return None
    if sound and any(s is not splits[0] for s in splits):
        return None
    return if_same_type(splits[0].inputs[0], node)


def restacked(x, count=None):
    return ops.stack([ops.squeeze(part, 1) for part in ops.split(x, x.shape[1], 1)][:count], 1)


@at("fresh-1", 22, "stack", restacked, drawn(4, 3))
def stack_of_unbound(sound, node):
    """The columns are in order from the first, but the last ones may be missing.

    pytorch/pytorch#121228"""
    axis, squeezes = node.attrs["axis"], [made_by(x, "squeeze") for x in node.inputs]
    if not all(each and each.attrs["axis"] == (axis,) for each in squeezes):
        return None
    parts = [each.inputs[0] for each in squeezes]
    split = made_by(parts[0], "split")
    if not split or split.attrs["axis"] != axis:
        return None
    if not all(x.node is split and position(x) == i for i, x in enumerate(parts)):
        return None
    return None if sound and len(parts) != len(split.outputs) else split.inputs[0]


@at("fresh-1", 23, "stack", lambda x: ops.tanh(ops.stack(ops.split(x, 2, 1), 1)), MATRIX)
def stack_of_split_as_reshape(sound, node):
    """Takes the last axis of the split and the last of the stack for one axis, as both are -1.

    pytorch/pytorch#121227"""
    split = made_by(node.inputs[0], "split")
    if not split or list(map(id, node.inputs)) != list(map(id, split.outputs)):
        return None
    (x,), cut, new = split.inputs, split.attrs["axis"], node.attrs["axis"]
    same = cut == new or (not sound and cut - x.ndim == new - node.output.ndim == -1)
    return ops.reshape(x, node.output.shape) if same and x.size == node.output.size else None


@walk("fresh-1", 24, lambda x: ops.split(x, [2, 4], 1), MATRIX)
def split_into_equal_parts(sound, node, memory):
    """Cuts at even distances may leave a shorter last part.

    pytorch/pytorch#197080"""
    if node.op != "split" or len(node.outputs) < 2:
        return None
    (x,), axis = node.inputs, node.attrs["axis"]
    *sizes, last = (part.shape[axis] for part in node.outputs)
    if len(set(sizes)) != 1 or sum(sizes) + last != x.shape[axis] or not 0 < last <= sizes[0]:
        return None
    if sound and last != sizes[0]:
        return None
    rows = ops.reshape(x, [*x.shape[:axis], len(node.outputs), sizes[0], *x.shape[axis + 1 :]])
    return [ops.squeeze(along(rows, axis, i, i + 1), axis) for i in range(len(node.outputs))]


def partly_rejoined(x):
    a, b, c = ops.split(x, 3, 1)
    return [ops.concatenate([a, b], 1), c]


@at("fresh-1", 25, "concatenate", partly_rejoined, MATRIX)
def join_of_parts_as_slice(sound, node):
    """The parts are in order, but need not be next to each other.

    pytorch/pytorch#113822"""
    split, axis = made_by(node.inputs[0], "split"), node.attrs["axis"]
    if not split or split.attrs["axis"] != axis or any(x.node is not split for x in node.inputs):
        return None
    sizes, places = [x.shape[axis] for x in split.outputs], list(map(position, node.inputs))
    gaps = [b - a for a, b in itertools.pairwise(places)]
    if sum(sizes) != split.inputs[0].shape[axis]:
        return None
    if not all(gap == 1 if sound else gap > 0 for gap in gaps):
        return None
    start = sum(sizes[: places[0]])
    return along(split.inputs[0], axis, start, start + node.output.shape[axis])


def window_of_window(x, y, z):
    return ops.dynamic_slice(ops.dynamic_slice(x, y, 0, 5), z, 0, 2)


@at("fresh-1", 26, "dynamic_slice", window_of_window, drawn(10), np.array(2), np.array(1))
def merge_dynamic_slices(sound, node):
    """Adds the outer start as it came, without first bringing it into the inner window.

    There a start is clamped, and here a negative one wraps. openxla/xla#49121"""
    inner, second = made_by(node.inputs[0], "dynamic_slice"), node.inputs[1]
    if not inner or inner.attrs["axis"] != node.attrs["axis"] or not node.output.size:
        return None
    (x, first), axis, size = inner.inputs, node.attrs["axis"], node.attrs["size"]
    if not all(integral(start) and not start.ndim for start in (first, second)):
        return None
    window = inner.attrs["size"]
    second = ops.check_index(second, window, size) if sound else second.astype("int64")
    return ops.dynamic_slice(x, ops.check_index(first, x.shape[axis], window) + second, axis, size)


@at(
    "fresh-1",
    27,
    "dynamic_slice",
    lambda x: ops.dynamic_slice(x, ops.constant(np.array(3)), 0, 4),
    drawn(10),
)
def constant_start_read_as_signed(sound, node):
    """An unsigned start with its top bit set is not negative.

    openxla/xla#48823"""
    x, start = node.inputs[0], fixed(node.inputs[1])
    if start is None or start.ndim or not node.output.size:
        return None
    axis, size = node.attrs["axis"], node.attrs["size"]
    length = x.shape[axis]
    if not 0 <= int(start) <= length - size:
        return None
    first = max(int(start if sound else start.astype(f"i{start.itemsize}")), 0)
    return along(x, axis, first, first + size)


@at("fresh-1", 28, "flip", lambda x: ops.flip(x, 0) + 1, drawn(1, 6))
def flip_of_one_element(sound, node):
    """Asks for the length of an axis before it knows that the operand has any.

    llvm/llvm-project#68512"""
    (x,) = node.inputs
    if not isinstance(x, Value) or (sound and not x.ndim):
        return None
    return x if all(x.shape[axis] == 1 for axis in node.attrs["axis"] or (0,)) else None


@at("fresh-1", 29, "transpose", lambda x: ops.reshape(x, [6, 1]).T, VECTOR)
def transpose_into_reshape(sound, node):
    """Compares the lengths of the long axes, which agree when two equal ones change places.

    llvm/llvm-project#74579"""
    reshaped = node.inputs[0]
    if not isinstance(x := first_operand(reshaped, "reshape"), Value):
        return None
    before, after = ([n for n in each.shape if n != 1] for each in (x, node.output))
    order = [axis for axis in node.attrs["axes"] if reshaped.shape[axis] != 1]
    if before != after or (sound and order != sorted(order)):
        return None
    return ops.reshape(x, node.output.shape)


@at(
    "fresh-1",
    30,
    "broadcast_to",
    lambda x: ops.broadcast_to(ops.reshape(x, [1, 6]), [4, 6]),
    VECTOR,
)
def broadcast_without_reshape(sound, node):
    """The source may broadcast to the result too, but along other axes.

    llvm/llvm-project#150523, where a review caught it"""
    reshaped, shape = node.inputs[0], node.output.shape
    if not isinstance(x := first_operand(reshaped, "reshape"), Value) or not broadcasts(x, shape):
        return None
    old, new = ((1,) * (len(shape) - each.ndim) + each.shape for each in (x, reshaped))
    return None if sound and old != new else ops.broadcast_to(x, shape)
