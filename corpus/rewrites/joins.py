"""Joins, splits and padding."""

import numpy as np

from opgauge import ops

from .data import CUBE, MATRIX, SIGNED, SMALL, drawn
from .forms import at, rule
from .helpers import if_same_type, made_by, real, spelled


@rule(
    "published",
    18,
    lambda arrays, axis: ops.concatenate(arrays, axis),
    lambda a, b, c: ops.concatenate([a, ops.concatenate([b, c])]),
    *np.array([[1], [2], [3]]),
)
def flatten_concatenate(sound, arrays, axis):
    for i, x in enumerate(arrays):
        if x.node and x.node.op == "concatenate" and x.node.attrs["axis"] == axis:
            before, inner, after = arrays[:i], x.node.inputs, arrays[i + 1 :]
            flat = [*before, *inner, *after] if sound else [*before, *after, *inner]
            return ops.concatenate(flat, axis) if len({y.dtype for y in flat}) == 1 else None
    return None


def padded_twice(x, w, a, v, b):
    return ops.pad(ops.pad(x, w, "constant", a), v, "constant", b)


@rule("invented", 27, padded_twice, lambda x: padded_twice(x, 1, 0.0, 2, 0.0), SMALL)
def merge_paddings(sound, x, w, a, v, b):
    if x.ndim and (repr(a) == repr(b) or not sound):
        return ops.pad(x, np.add(w, v).tolist(), "constant", a)
    return None


def unary_of_padded(x, w, fill):
    return ops.relu(ops.pad(x, w, "constant", fill))


@rule("invented", 28, unary_of_padded, lambda x: unary_of_padded(x, 1, 0.0), SMALL)
def relu_before_padding(sound, x, w, fill):
    return ops.pad(ops.relu(x), w, "constant", fill) if fill >= 0 or not sound else None


@at("guarded", 19, "pad", lambda x: ops.pad(ops.pad(x, 1), 2), MATRIX)
def merge_pads(sound, node):
    """Two reflections are not one."""
    if not (inner := made_by(node.inputs[0], "pad")):
        return None
    a, b = inner.attrs, node.attrs
    if any(repr(a[key]) != repr(b[key]) for key in ("mode", "constant_values")):
        return None
    if sound and a["mode"] not in ("constant", "edge"):
        return None
    widths = np.add(a["pad_width"], b["pad_width"]).tolist()
    return ops.pad(inner.inputs[0], widths, a["mode"], a["constant_values"])


@at("assorted", 10, "concatenate", lambda x, y: ops.concatenate([x.T, y.T]), CUBE, CUBE + 1)
def join_before_transposing(sound, node):
    """Maps the axis through the inverse of the permutation."""
    parts = [made_by(x, "transpose") for x in node.inputs]
    if not all(parts) or len({part.attrs["axes"] for part in parts}) != 1:
        return None
    order, axis = parts[0].attrs["axes"], node.attrs["axis"]
    axis, arrays = order[axis] if sound else order.index(axis), [p.inputs[0] for p in parts]
    return ops.transpose(ops.concatenate(arrays, axis), order)


@at("reported", 1, "concatenate", lambda x: ops.concatenate(ops.split(x, 3, 1), 1), MATRIX)
def join_of_split(sound, node):
    """Checks that every part is there, and not that they are in order."""
    split = made_by(node.inputs[0], "split")
    if not split or split.attrs["axis"] != node.attrs["axis"]:
        return None
    given, parts = [id(x) for x in node.inputs], [id(x) for x in split.outputs]
    complete = given == parts if sound else sorted(given) == sorted(parts)
    return if_same_type(split.inputs[0], node) if complete else None


@at("reported", 2, "stack", lambda x, y: ops.stack([x, y], 1), MATRIX, SIGNED)
def stack_as_join(sound, node):
    """A new last axis interleaves the operands, which no join and reshape does."""
    rank, axis = node.output.ndim - 1, node.attrs["axis"]
    if not rank or (sound and axis == rank):
        return None
    return ops.reshape(ops.concatenate(node.inputs, min(axis, rank - 1)), node.output.shape)


def framed(x):
    return ops.concatenate(
        [ops.full([4, 1], 0, "float32"), x, ops.full([4, 2], 0, "float32")], axis=1
    )


@at("reported", 3, "concatenate", framed, MATRIX)
def join_as_pad(sound, node):
    """Uses the first border's value for both."""
    if len(node.inputs) != 3 or not real(*node.inputs):
        return None
    before, x, after = node.inputs
    if not made_by(before, "full") or not made_by(after, "full"):
        return None
    fill, other = before.node.attrs["fill_value"], after.node.attrs["fill_value"]
    if sound and spelled(fill) != spelled(other):
        return None
    axis, widths = node.attrs["axis"], [(0, 0)] * x.ndim
    widths[axis] = before.shape[axis], after.shape[axis]
    return ops.pad(x, widths, constant_values=fill)


@at(
    "everyday", 5, "split", lambda x, y: ops.split(ops.concatenate([x, y], 1), 2, 1), MATRIX, SIGNED
)
def split_of_join(sound, node):
    """Counts the parts, and does not check that the cuts are at the seams."""
    join = made_by(node.inputs[0], "concatenate")
    if not join or join.attrs["axis"] != node.attrs["axis"] or not real(*join.inputs):
        return None
    if len(join.inputs) != len(node.outputs):
        return None
    if sound and any(x.shape != y.shape for x, y in zip(join.inputs, node.outputs)):
        return None
    return list(join.inputs)


def capped_branches(x, y):
    return ops.concatenate([ops.relu6(x), ops.relu6(y)], 1)


@at("everyday", 6, "concatenate", capped_branches, SIGNED * 10, MATRIX * 4)
def join_before_activation(sound, node):
    """Compares the names of the activations, and not their attributes."""
    branches = [made_by(x, "relu", "relu6", "gelu", "silu") for x in node.inputs]
    if len(branches) < 2 or not all(branches) or not real(*(b.inputs[0] for b in branches)):
        return None
    first = branches[0]
    if any(b.op != first.op or (sound and b.attrs != first.attrs) for b in branches):
        return None
    joint = ops.concatenate([b.inputs[0] for b in branches], **node.attrs)
    return getattr(ops, first.op)(joint, **first.attrs)


@at("further", 1, "flip", lambda x, y: ops.flip(ops.concatenate([x, y], 0), 1), MATRIX, SIGNED)
def flip_each_part(sound, node):
    """A flip along the joined axis also reverses the order of the parts."""
    join, axes = made_by(node.inputs[0], "concatenate"), node.attrs["axis"]
    if not join:
        return None
    parts = [ops.flip(x, axes) for x in join.inputs]
    if sound and join.attrs["axis"] in axes:
        parts.reverse()
    return ops.concatenate(parts, **join.attrs)


@at("further", 2, "concatenate", lambda x, y: ops.concatenate([x, y]), drawn(0, 6), MATRIX)
def drop_empty_parts(sound, node):
    """An empty part still has a say in the result's dtype."""
    parts = [x for x in node.inputs if x.shape[node.attrs["axis"]]]
    if not 0 < len(parts) < len(node.inputs):
        return None
    result = ops.concatenate(parts, **node.attrs)
    return if_same_type(result, node) if sound else result


@at("further", 7, "roll", lambda x: ops.roll(ops.pad(x, [(0, 0), (0, 2)]), 2, 1), MATRIX)
def roll_into_padding(sound, node):
    """Only a constant border is the same at the other end."""
    pad, axes = made_by(node.inputs[0], "pad"), node.attrs["axis"]
    if not pad or axes is None or len(axes) != 1:
        return None
    (axis,), (shift,), widths = axes, node.attrs["shift"], list(pad.attrs["pad_width"])
    before, after = widths[axis]
    if not -before <= shift <= after or (sound and pad.attrs["mode"] != "constant"):
        return None
    widths[axis] = before + shift, after - shift
    return ops.pad(pad.inputs[0], **{**pad.attrs, "pad_width": widths})
