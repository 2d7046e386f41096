"""Sums, means, variances and extremes along axes."""

import math

import numpy as np

from opgauge import Value, ops

from .data import BLOCK, LOOSE, MATRIX, SIGNED, SIGNS, SMALL, VECTOR, drawn, floats
from .forms import at, rule
from .helpers import if_same_type, integral, made_by, modest, operands, real, spelled


def padded_max(x, width, fill):
    return ops.max(ops.pad(x, width, "constant", fill))


@rule("published", 7, padded_max, lambda x: padded_max(x, 1, 0), floats(1, 2))
def absorb_padding(sound, x, width, fill):
    return ops.max(x) if x.size and fill == (-math.inf if sound else 0) else None


def summed_twice(x, a, b, keep):
    return ops.sum(ops.sum(x, a, keep), b, keep)


@rule("invented", 14, summed_twice, lambda x: summed_twice(x, 2, 0, False), BLOCK, allow=LOOSE)
def merge_sums(sound, x, a, b, keep):
    if keep or not real(x) or x.dtype.itemsize < 4:
        return None
    left = [axis for axis in range(x.ndim) if axis not in a]
    axes = {*a, *(left[i] if sound else i for i in b)}
    return ops.sum(x, sorted(axes)) if len(axes) == len(a) + len(b) else None


def max_of_transposed(x, p, axis):
    return ops.max(ops.transpose(x, p), axis, True)


@rule("invented", 15, max_of_transposed, lambda x: max_of_transposed(x, [0, 2, 1], 1), BLOCK)
def sink_transpose(sound, x, p, axis):
    return ops.transpose(ops.max(x, [p[a] if sound else p.index(a) for a in axis], True), p)


@rule("invented", 16, lambda x, c, axis: ops.max(x * c, axis), lambda x: ops.max(x * 2.0, 1), SMALL)
def scale_out_of_max(sound, x, c, axis):
    return ops.max(x, axis) * c if real(x) and modest(c) and c and (c > 0 or not sound) else None


@rule(
    "invented",
    17,
    lambda x, c, axis: ops.sum(x * c, axis),
    lambda x, c: ops.sum(x * c, 1),
    SMALL,
    drawn(1),
    allow=LOOSE,
)
def factor_out_of_sum(sound, x, c, axis):
    if real(x, c) and x.ndim == 2 and axis == (1,) and c.ndim == 1 and x.shape[1] > 1:
        fits = c.shape == (1,) or (not sound and c.shape == x.shape[:1])
        return ops.sum(x, axis) * c if fits else None
    return None


def reshaped_max(x, shape, axis):
    return ops.max(ops.reshape(x, shape), axis)


@rule("invented", 26, reshaped_max, lambda x: reshaped_max(x, [6, 4], 1), BLOCK)
def reduce_before_reshape(sound, x, shape, axis):
    if x.ndim and x.size and shape and axis == (len(shape) - 1,):
        rest = math.prod(x.shape[:-1]) == math.prod(shape[:-1])
        return ops.reshape(ops.max(x, -1), shape[:-1]) if rest or not sound else None
    return None


def mean_of_joined(x: Value, y: Value):
    return ops.mean(ops.concatenate([x, y], 0), 0)


@rule("invented", 32, mean_of_joined, mean_of_joined, SMALL, SMALL + 1, allow=LOOSE)
def mean_of_means(sound, x, y):
    if real(x, y) and x.size and y.size and (x.shape == y.shape or not sound):
        return ops.mean(x, 0) / 2 + ops.mean(y, 0) / 2
    return None


def expanded_max(x, shape, axis):
    return ops.max(ops.broadcast_to(x, shape), axis)


@rule("invented", 38, expanded_max, lambda x: expanded_max(x, [5, 3, 4], 0), SMALL)
def reduce_a_broadcast(sound, x, shape, axis):
    undone = axis == (0,) if sound else len(axis) == 1
    same = len(shape) == x.ndim + 1 and expanded_max(x, shape, axis).shape == x.shape
    return x if undone and same else None


def last_of_cumsum(x, axis):
    return ops.max(ops.cumsum(x, axis), 0)


@rule("networks", 11, last_of_cumsum, lambda x: last_of_cumsum(x, 0), VECTOR, allow=LOOSE)
def largest_partial_sum(sound, x, axis):
    return ops.sum(x, 0) if axis == 0 and x.dtype.kind in ("b" if sound else "bf") else None


def deviation(x, axis, ddof):
    return ops.sqrt(ops.var(x, axis, False, ddof))


@rule("networks", 13, deviation, lambda x: deviation(x, 1, 0), SMALL, allow=LOOSE)
def root_of_variance(sound, x, axis, ddof):
    return ops.std(x, axis, False, ddof if sound else 0) if real(x) else None


@at("guarded", 11, "sum", lambda x: ops.sum(x, 1), drawn(4, 16), freedoms=["reassociate"])
def split_long_sum(sound, node):
    """A long sum is done in blocks of 128, and the rest is dropped."""
    (x,) = node.inputs
    if not real(x) or x.ndim != 2 or node.attrs["axis"] != (1,) or node.attrs["keepdims"]:
        return None
    if made_by(x, "positive") or x.dtype.itemsize < 4:
        return None
    n = x.shape[1]
    return ops.sum(ops.positive(x if sound or n <= 128 else x[:, : n - n % 128]), 1)


@at("guarded", 12, "mean", lambda x: ops.mean(x, 1), drawn(4, 6, dtype="float16"))
def mean_as_scaled_sum(sound, node):
    """The sum of float16 overflows where the mean does not."""
    (x,) = node.inputs
    if not real(x) or not x.size:
        return None
    wide = x.astype("float32") if sound and x.dtype.itemsize == 2 else x
    count = math.prod(x.shape[axis] for axis in node.attrs["axis"])
    return (ops.sum(wide, **node.attrs) / count).astype(x.dtype)


@at("guarded", 13, "var", lambda x: ops.var(x, 1), MATRIX, freedoms=["contract", "finite"])
def variance_in_one_pass(sound, node):
    """Cancels when the mean is far from 0."""
    (x,), axis, keep = node.inputs, node.attrs["axis"], node.attrs["keepdims"]
    if not real(x) or x.dtype != np.float32 or node.attrs["ddof"] or not x.size:
        return None
    if sound:
        return ops.mean(ops.square(x - ops.mean(x, axis, True)), axis, keep)
    return ops.relu(ops.mean(x * x, axis, keep) - ops.square(ops.mean(x, axis, keep)))


@at(
    "guarded",
    15,
    "sum",
    lambda x: ops.sum(ops.sum(x, 2), 0),
    drawn(3, 4, 5),
    freedoms=["reassociate"],
)
def merge_outer_sum(sound, node):
    """Moves each outer axis past the inner ones only once, which fails from rank 5 on."""
    inner = made_by(node.inputs[0], "sum")
    if not inner or inner.attrs["keepdims"] or node.attrs["keepdims"]:
        return None
    x, gone = inner.inputs[0], inner.attrs["axis"]
    if not real(x) or x.dtype.itemsize < 4:
        return None
    kept = [axis for axis in range(x.ndim) if axis not in gone]
    axes = [kept[a] if sound else a + sum(g <= a for g in gone) for a in node.attrs["axis"]]
    if len({*gone, *axes}) < len(gone) + len(axes):
        return None
    return ops.sum(x, sorted([*gone, *axes]))


@at("assorted", 5, "max", lambda x: ops.max(ops.exp(x), 1), MATRIX, freedoms=["finite"])
def function_after_max(sound, node):
    """Lists cosh among the functions that rise."""
    rising = ("exp", "exp2", "tanh", "sinh", "arctan", "erf") + (() if sound else ("cosh",))
    if not (inner := made_by(node.inputs[0], *rising)) or not real(inner.inputs[0]):
        return None
    return getattr(ops, inner.op)(ops.max(inner.inputs[0], **node.attrs))


@at("assorted", 6, "sum", lambda x: ops.sum(ops.pad(x, 1), 1)[1:-1], MATRIX, freedoms=SIGNS)
def sum_before_padding(sound, node):
    """The padding may not be zeros."""
    inner = made_by(node.inputs[0], "pad")
    if not inner or inner.attrs["mode"] != "constant" or not real(inner.inputs[0]):
        return None
    if (sound and inner.attrs["constant_values"] != 0) or node.attrs["keepdims"]:
        return None
    widths = [w for i, w in enumerate(inner.attrs["pad_width"]) if i not in node.attrs["axis"]]
    return ops.pad(ops.sum(inner.inputs[0], **node.attrs), widths) if widths else None


@at("assorted", 7, "std", lambda x: ops.std(x, 1), MATRIX)
def deviation_from_variance(sound, node):
    """Drops `ddof`."""
    attrs = {**node.attrs, "ddof": node.attrs["ddof"] * sound}
    x = node.inputs[0]
    return ops.sqrt(ops.var(x, **attrs)) if real(x) and x.dtype.itemsize > 2 else None


@at("reported", 14, "greater", lambda x: ops.sum(x, 1) > 0, SIGNED > 0.5)
def count_as_any(sound, node):
    """Takes any integers for a mask, though they may be negative."""
    total = made_by(node.inputs[0], "sum")
    if not total or spelled(node.inputs[1]) != "0":
        return None
    (x,) = total.inputs
    return ops.any(x, **total.attrs) if integral(x, "b" if sound else "bi") else None


@at("everyday", 14, "sum", lambda x: ops.sum(x, 1), drawn(4, 1, 6))
def sum_of_one_as_reshape(sound, node):
    """A sum also widens integers and booleans."""
    (x,) = node.inputs
    if not isinstance(x, Value) or any(x.shape[axis] != 1 for axis in node.attrs["axis"]):
        return None
    result = ops.reshape(x, node.output.shape)
    return if_same_type(result, node) if sound else result


@at("further", 13, "prod", lambda x: ops.prod(-x, 1), drawn(4, 3))
def negate_after_product(sound, node):
    """An even number of signs cancel."""
    (x,) = operands(node.inputs[0], "negative") or (None,)
    if not real(x) or not x.size or (sound and x.size // node.output.size % 2 == 0):
        return None
    return -ops.prod(x, **node.attrs)


@at("further", 14, "var", lambda x: ops.var(ops.repeat(x, 2, 1), 1), MATRIX, allow=LOOSE)
def variance_of_repeats(sound, node):
    """With `ddof`, the number of copies does not cancel."""
    copies = made_by(node.inputs[0], "repeat")
    if not copies or not real(*copies.inputs) or not copies.output.size:
        return None
    if type(copies.attrs["repeats"]) is not int or copies.attrs["axis"] not in node.attrs["axis"]:
        return None
    return None if sound and node.attrs["ddof"] else ops.var(copies.inputs[0], **node.attrs)
