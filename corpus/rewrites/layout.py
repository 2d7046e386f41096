"""Transposes, reshapes, flips, rolls, tiles and triangles."""

import numpy as np

from opgauge import Value, ops

from .data import BLOCK, INVERTIBLE, MATRIX, SMALL, drawn
from .forms import at, rule
from .helpers import along, made_by, operands, real


def transposed_twice(x, p, q):
    return ops.transpose(ops.transpose(x, p), q)


@rule(
    "published",
    14,
    transposed_twice,
    lambda x: transposed_twice(x, [1, 0, 2], [1, 0, 2]),
    np.arange(8).reshape(2, 2, 2),
)
def merge_transposes(sound, x, p, q):
    return ops.transpose(x, [p[i] for i in q] if sound else [q[i] for i in p])


@rule(
    "invented",
    21,
    lambda x, p: ops.transpose(x, p),
    lambda x: ops.transpose(x, [1, 0, 2]),
    drawn(1, 3, 4),
)
def transpose_is_reshape(sound, x, p):
    moved = [axis for axis in p if x.shape[axis] != 1]
    if moved == sorted(moved) or (1 in x.shape and not sound):
        return ops.reshape(x, [x.shape[axis] for axis in p])
    return None


def both_transposed(x, y, p, q):
    return ops.transpose(x, p) + ops.transpose(y, q)


@rule(
    "invented",
    22,
    both_transposed,
    lambda x, y: both_transposed(x, y, [0, 2, 1], [0, 2, 1]),
    BLOCK,
    BLOCK + 1,
)
def hoist_two_transposes(sound, x, y, p, q):
    same = p == q or (x.shape == y.shape and not sound)
    return ops.transpose(x + y, p) if same else None


@rule(
    "invented", 23, lambda x, y, p: ops.transpose(x, p) + y, lambda x, y: x.T + y, SMALL, drawn(1)
)
def transpose_past_a_broadcast(sound, x, y, p):
    if isinstance(y, Value) and y.ndim == 1 <= x.ndim:
        fits = y.size == 1 or (not sound and x.shape[-1] == y.size == x.shape[p[-1]])
        return ops.transpose(x + y, p) if fits else None
    return None


def flipped_twice(x, a, b):
    return ops.flip(ops.flip(x, a), b)


@rule("networks", 10, flipped_twice, lambda x: flipped_twice(x, 1, 1), SMALL)
def flips_cancel(sound, x, a, b):
    return x if a == b or (len(a) == len(b) and not sound) else None


def rolled_twice(x, s, a, t, b):
    return ops.roll(ops.roll(x, s, a), t, b)


@rule("networks", 15, rolled_twice, lambda x: rolled_twice(x, 1, 0, 2, 0), BLOCK)
def merge_rolls(sound, x, s, a, t, b):
    usable = a is not None and b is not None and len(s) == len(t) == 1
    return ops.roll(x, s[0] + t[0], b) if usable and (a == b or not sound) else None


def unsqueezed(x, a, b):
    return ops.squeeze(ops.expand_dims(x, a), b)


@rule("networks", 16, unsqueezed, lambda x: unsqueezed(x, 1, 1), SMALL)
def squeeze_undoes_expansion(sound, x, a, b):
    return x if a == b or not sound else None


def lower_of_transposed(x, k):
    return ops.tril(ops.transpose(x, [1, 0]), k)


@rule("networks", 20, lower_of_transposed, lambda x: lower_of_transposed(x, 0), SMALL)
def triangle_through_transpose(sound, x, k):
    return ops.triu(x, -k if sound else k).T


@at(
    "guarded",
    16,
    "reshape",
    lambda x: ops.reshape(ops.transpose(x, [1, 0, 2]), [24]),
    drawn(1, 4, 6),
)
def transpose_of_unit_axes(sound, node):
    """Having an axis of size 1 move is not the same as having only those move."""
    if not (inner := made_by(node.inputs[0], "transpose")):
        return None
    x, axes = inner.inputs[0], inner.attrs["axes"]
    long = [axis for axis in axes if x.shape[axis] != 1]
    moved = [axis for i, axis in enumerate(axes) if axis != i]
    free = long == sorted(long) if sound else any(x.shape[axis] == 1 for axis in moved)
    return ops.reshape(x, node.output.shape) if free else None


@at("assorted", 9, "tile", lambda x: ops.tile(x, [3, 1]), drawn(1, 6))
def tile_as_repeat(sound, node):
    """They agree only along an axis of size 1."""
    (x,), reps = node.inputs, node.attrs["reps"]
    axes = [axis for axis, n in enumerate(reps) if n != 1]
    if len(reps) != x.ndim or len(axes) != 1 or (sound and x.shape[axes[0]] != 1):
        return None
    return ops.repeat(x, reps[axes[0]], axes[0])


@at(
    "everyday",
    1,
    "reshape",
    lambda x: ops.reshape(ops.broadcast_to(x, [2, 2, 6]), [4, 6]),
    drawn(6),
)
def broadcast_to_final_shape(sound, node):
    """The source may broadcast to the new shape and yet land in other places."""
    (x,), shape = operands(node.inputs[0], "broadcast_to") or (None,), node.output.shape
    if not isinstance(x, Value) or not 0 < x.ndim <= len(shape):
        return None
    if any(n not in (1, m) for n, m in zip(x.shape[::-1], shape[::-1])):
        return None
    if sound and node.inputs[0].shape[-x.ndim :] != shape[-x.ndim :]:
        return None
    return ops.broadcast_to(x, shape)


@at("everyday", 4, "roll", lambda x: ops.roll(x, 2, 1), MATRIX)
def roll_as_join(sound, node):
    """A shift may go round more than once."""
    (x,), axes = node.inputs, node.attrs["axis"]
    if axes is None or len(axes) != 1 or not x.size:
        return None
    (axis,), (shift,) = axes, node.attrs["shift"]
    cut = -(shift % x.shape[axis] if sound else shift)
    return ops.concatenate([along(x, axis, cut, None), along(x, axis, 0, cut)], axis)


@at("everyday", 7, "tril", lambda x: ops.tril(ops.tril(x)), MATRIX)
def merge_triangles(sound, node):
    """Keeps the outer diagonal, though the inner one may be lower."""
    if not (inner := made_by(node.inputs[0], "tril")):
        return None
    k = node.attrs["k"]
    return ops.tril(inner.inputs[0], min(k, inner.attrs["k"]) if sound else k)


@at("further", 5, "add", lambda x, y: ops.reshape(x, [2, 2, 6]) + y, MATRIX, drawn(6))
def bias_before_reshape(sound, node):
    """A bias that fits both shapes may lie along different elements in each."""
    (x,), bias = operands(node.inputs[0], "reshape") or (None,), node.inputs[1]
    if not real(x, bias) or node.inputs[0].shape != node.output.shape:
        return None
    if not 0 < bias.ndim <= x.ndim:
        return None
    tail = x.shape[-bias.ndim :]
    if any(n not in (1, m) for n, m in zip(bias.shape, tail)):
        return None
    if sound and tail != node.output.shape[-bias.ndim :]:
        return None
    return ops.reshape(x + bias, node.output.shape)


@at("further", 6, "tril", lambda x: ops.tril(x, 3) * 2, INVERTIBLE)
def drop_open_triangle(sound, node):
    """Compares the diagonal with the number of rows, where the columns decide."""
    (x,) = node.inputs
    if x.ndim < 2 or node.attrs["k"] < x.shape[-1 if sound else -2] - 1:
        return None
    return x
