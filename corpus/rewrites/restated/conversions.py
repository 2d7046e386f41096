"""Integers and booleans, spelled with other ops."""

import numpy as np

from corpus.rewrites.data import drawn, whole
from corpus.rewrites.forms import walk
from corpus.rewrites.helpers import integral, made_by, modest, number
from corpus.rewrites.restated.forms import on
from corpus.rewrites.restated.parts import (
    M,
    N,
    alike,
    like,
    operand,
    pair,
    redo,
    small,
    wide,
)
from opgauge import ops


@on("fresh-6", 21, "isclose", ops.isclose, M, np.where(N > 0, M, N))
def closeness_by_formula(sound, node, uses):
    """An infinite operand makes the tolerance infinite. data-apis/array-api-extra#143"""
    (x, y), attrs = node.inputs, node.attrs
    if not wide(x, y) or attrs["equal_nan"] or not all(0 <= attrs[k] < 1 for k in ("atol", "rtol")):
        return None
    near = abs(x - y) <= attrs["atol"] + attrs["rtol"] * abs(y)
    return (near & ops.isfinite(y) if sound else near) | ops.equal(x, y)


@on("fresh-7", 9, "logical_not", ops.logical_not, N > 0)
def negation_in_own_dtype(sound, node, uses):
    """Lowers to an op that keeps its operand's dtype. apache/tvm#19645"""
    if not alike(x := node.inputs[0]):
        return None
    return ops.equal(x, like(x, 0)).astype("bool" if sound else x.dtype)


@on("fresh-7", 10, "bitwise_xor", ops.bitwise_xor, N > 0, M > 1)
def bits_as_logic(sound, node, uses):
    """Casts to booleans and back, whatever the operands are.

    pytorch/pytorch#64042, where a review caught it"""
    x, y = node.inputs
    if not alike(x, y) or (sound and x.dtype != bool):
        return None
    return ops.logical_xor(x.astype("bool"), y.astype("bool")).astype(x.dtype)


@on("fresh-7", 11, "right_shift", lambda x: x >> 2, whole(4, 6))
def shift_in_zeros(sound, node, uses):
    """A signed shift keeps the sign. llvm/torch-mlir#4676"""
    x, count = node.inputs
    if not integral(x) or type(count) is not int or not 0 <= count < 8 * x.dtype.itemsize:
        return None
    shifted = ops.logical_right_shift(x, count)
    return ops.where(x < 0, ~ops.logical_right_shift(~x, count), shifted) if sound else shifted


@on("fresh-7", 16, "signbit", ops.signbit, N)
def sign_bit_by_comparing(sound, node, uses):
    """-0.0 is not below 0. torch-spyre/torch-spyre#3610, whose author says so"""
    if not wide(x := node.inputs[0]):
        return None
    return (ops.bitcast(x, f"int{8 * x.dtype.itemsize}") if sound else x) < 0


@on("fresh-7", 26, "cast", lambda x: x.astype("bool"), (whole(4, 6) % 3).astype("float32"))
def truth_through_integer(sound, node, uses):
    """A float below 1 is cut to 0 on the way. triton-lang/triton#545"""
    if not wide(x := node.inputs[0]) or node.output.dtype != bool:
        return None
    return ops.not_equal(x if sound else x.astype("int32"), 0)


@walk("fresh-7", 28, lambda x: ops.equal(x, 2.0), (whole(4, 6) % 3).astype("float32"))
def equality_by_subtracting(sound, node, memory):
    """Two equal infinities differ by NaN. tenstorrent/tt-metal#53909"""
    if node.op != "equal":
        return None
    x, c = node.inputs
    if not wide(x) or not (modest(c) or (type(c) is float and not sound)):
        return None
    return [ops.equal(x - c, 0)]


@on("fresh-7", 29, "maximum", lambda x: ops.maximum(x, -1), whole(4, 6) - 25)
def threshold_by_sign_of_difference(sound, node, uses):
    """The difference overflows where the two are far apart. tenstorrent/tt-metal#55692"""
    x, c = node.inputs
    if not integral(x, "i") or type(c) is not int:
        return None
    if not np.iinfo(x.dtype).min <= c <= np.iinfo(x.dtype).max:
        return None
    below = x - c < 0
    if sound:
        below = ops.where(x < 0, below, False) if c < 0 else (x < 0) | below
    return ops.where(below, like(x, c), x)


@on("fresh-7", 34, "where", ops.where, drawn(2, 5, 2) > 1, drawn(2, 5, 2), -drawn(2, 5, 2))
def merge_axes_of_three_operands(sound, node, uses):
    """Each comparison of shapes overwrites the one before, so the middle operand has no say.

    PaddlePaddle/Paddle#38204"""
    first, *others = node.inputs
    if not alike(first) or not alike(*others) or first.ndim < 2:
        return None
    if any(x.ndim != first.ndim for x in others):
        return None
    if any(x.shape[-2:] != first.shape[-2:] for x in (others if sound else others[-1:])):
        return None
    merged = [ops.reshape(x, [*x.shape[:-2], -1]) for x in node.inputs]
    return ops.reshape(redo(node, *merged), node.output.shape)


@on("fresh-7", 35, "where", ops.where, N[:1] > 0, M, N)
def choice_in_shape_of_operand(sound, node, uses):
    """Gives the result the shape of the array that is masked, which may be broadcast.

    tracel-ai/burn#2381"""
    mask, value, x = node.inputs
    if not alike(mask) or not alike(value, x) or not x.ndim == node.output.ndim > 0:
        return None
    if mask.shape == value.shape == x.shape:
        return None
    shape = node.output.shape if sound else x.shape
    spread = (ops.broadcast_to(y, node.output.shape) for y in node.inputs)
    return redo(node, *(ops.slice(y, [0] * x.ndim, shape) for y in spread))


def less_zero_point(q, zero=3):
    return (q.astype("float32") - ops.constant(np.array(zero, q.dtype)).astype("float32")) * 0.02


@on("fresh-7", 36, "subtract", less_zero_point, whole(4, 6, dtype="uint8") + 3)
def zero_point_before_widening(sound, node, uses):
    """The difference of two bytes wraps around. openvinotoolkit/openvino#36058"""
    q, zero = (operand(x, "cast") for x in node.inputs)
    if not wide(*node.inputs) or not alike(q, zero) or not integral(q) or q.dtype.itemsize > 1:
        return None
    difference = q.astype("int32") - zero.astype("int32") if sound else q - zero
    return difference.astype(node.output.dtype)


def quantised_to_bytes(x):
    return ops.clip(ops.rint(x * 2.0) + 1, 0, 255).astype("uint8")


@on("fresh-7", 37, "cast", quantised_to_bytes, M * 30)
def zero_point_in_integers(sound, node, uses):
    """The conversion saturates, and adding the zero point then overflows. pytorch/pytorch#60079"""
    clip = made_by(node.inputs[0], "clip")
    rounded, zero = pair(clip.inputs[0], "add") if clip else (None, None)
    if not wide(rounded) or not made_by(rounded, "rint") or not small(zero):
        return None
    if node.output.dtype != "uint8" or not all(map(number, clip.inputs[1:])):
        return None
    if list(clip.inputs[1:]) != [0, 255]:
        return None
    top = 2**31 - 1 - (zero if sound else 0)
    steps = ops.clip(rounded.astype("float64"), -(2**31), top).astype("int32")
    return ops.clip(steps + zero, 0, 255).astype("uint8")
