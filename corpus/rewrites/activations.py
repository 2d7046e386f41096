"""Activations, softmax and norms."""

import math

import numpy as np

from opgauge import Scalar, Value, ops

from .data import IMAGE, LOOSE, MATRIX, SIGNED, SIGNS, SMALL, TWO_BY_TWO, drawn, floats
from .forms import at, rule
from .helpers import (
    bounds,
    cut_axes,
    fill_of,
    if_same_type,
    made_by,
    moderate,
    number,
    operands,
    real,
    with_number,
)


@rule("published", 6, lambda x, c: ops.relu(x) * c, lambda x: ops.relu(x) * 3, floats(-1, 2))
def scale_across_relu(sound, x, c):
    usable = real(x) and number(c) and 1e-3 < abs(c) < 1e3
    return ops.relu(x * c) if usable and (c > 0 or not sound) else None


def normalised(x: Value, axis, eps: Scalar):
    centred = x - ops.mean(x, axis, True)
    return centred / ops.sqrt(ops.mean(centred * centred, axis, True) + eps)


@rule("published", 16, normalised, lambda x: normalised(x, -1, 1e-5), TWO_BY_TWO)
def fuse_layer_norm(sound, x, axis, eps):
    usable = real(x) and x.dtype.itemsize > 2 and x.ndim and x.size and number(eps) and 0 < eps < 1
    if usable and (axis == (x.ndim - 1,) or not sound):
        return ops.layer_norm(x, axis=-1, epsilon=eps)
    return None


def attention(q, k, v, axis):
    return ops.softmax(q @ ops.transpose(k, [1, 0]), axis) @ v


@rule("published", 17, attention, lambda q, v: attention(q, q, v, -1), TWO_BY_TWO / 4, TWO_BY_TWO)
def fuse_attention(sound, q, k, v, axis):
    reads_weights = v.node and v.node.op == "softmax"
    if not reads_weights and (axis == (q.ndim - 1,) or not sound):
        return ops.softmax(ops.matmul(q, k, trans_b=True), -1) @ v
    return None


@rule(
    "invented",
    18,
    lambda x, c, axis: ops.softmax(x + c, axis),
    lambda x: ops.softmax(x + drawn(3, 1)),
    SMALL,
    allow=LOOSE,
)
def shift_out_of_softmax(sound, x, c, axis):
    if not real(x, c) or fill_of(c)[0] is None or (x + c).shape != x.shape or c.ndim != x.ndim:
        return None
    constant_along = axis if sound else [-1]
    small = np.abs(c.node.attrs["value"]).max() < 10
    flat = x.ndim and all(c.shape[i] == 1 for i in constant_along)
    return ops.softmax(x, axis) if small and flat else None


def scaled_norm(x, c, eps):
    return ops.layer_norm(x * c, epsilon=eps)


@rule("networks", 7, scaled_norm, lambda x: scaled_norm(x, 2.0, 0.0), SMALL, allow=LOOSE)
def norm_ignores_scale(sound, x, c, eps):
    usable = real(x) and x.dtype.itemsize > 2 and number(c) and c == 2
    return ops.layer_norm(x, epsilon=eps) if usable and (eps == 0 or not sound) else None


@at("guarded", 27, "batch_norm", lambda x: ops.batch_norm(x, *drawn(4, 4)), IMAGE, freedoms=SIGNS)
def norm_as_affine(sound, node):
    """Uses the default epsilon."""
    x, *rest = node.inputs
    if node.attrs["training"] or not real(*node.inputs) or x.dtype.itemsize < 4:
        return None
    shape = [-1 if axis == node.attrs["axis"] else 1 for axis in range(x.ndim)]
    if not x.size:
        return None
    scale, bias, mean, variance = (ops.reshape(v, shape) for v in rest)
    return (x - mean) / ops.sqrt(
        variance + (node.attrs["epsilon"] if sound else 1e-5)
    ) * scale + bias


@at(
    "guarded",
    28,
    "layer_norm",
    lambda x: ops.layer_norm(x * 2.0, epsilon=1e-12),
    MATRIX,
    freedoms=SIGNS,
)
def scale_into_layer_norm(sound, node):
    """Epsilon scales too."""
    if len(node.inputs) != 1 or not (inner := made_by(node.inputs[0], "multiply")):
        return None
    x, c = inner.inputs
    if not real(x) or x.dtype.itemsize < 4 or not number(c) or not 0.1 < c < 10:
        return None
    return ops.layer_norm(
        x, axis=node.attrs["axis"], epsilon=node.attrs["epsilon"] / (c * c if sound else 1)
    )


@at("assorted", 17, "softmax", lambda x, y: ops.softmax(x + y), MATRIX, drawn(4, 1), freedoms=SIGNS)
def offset_out_of_softmax(sound, node):
    """The offset must be the same along every axis of the softmax, not just the last."""
    if not (inner := made_by(node.inputs[0], "add")) or not real(*inner.inputs):
        return None
    x, y = inner.inputs
    axes = node.attrs["axis"] if sound else node.attrs["axis"][-1:]
    if x.type != node.output.type or y.ndim != x.ndim or any(y.shape[a] != 1 for a in axes):
        return None
    return ops.softmax(x, **node.attrs)


def quantised(x):
    return ops.clip(ops.rint(ops.relu(x) / 0.02) + -128, -128, 127).astype("int8")


@at("reported", 17, "clip", quantised, SIGNED, allow=["signed_zeros"])
def relu_before_quantising(sound, node):
    """The clip stands in for the relu only if the zero point is at its lower bound."""
    shifted, low, high = node.inputs
    rounded, zero = with_number(shifted, "add")
    if not made_by(rounded, "rint") or not number(low) or not number(high):
        return None
    active, step = with_number(rounded.node.inputs[0], "divide")
    if not made_by(active, "relu") or not real(active) or not moderate(step) or step < 0:
        return None
    if sound and not (zero <= low and abs(zero) < 2**31):
        return None
    return ops.clip(ops.rint(active.node.inputs[0] / step) + zero, low, high)


def gelu_by_hand(x):
    return x * 0.5 * (ops.erf(x / math.sqrt(2)) + 1)


@at("reported", 21, "multiply", gelu_by_hand, SIGNED, allow=LOOSE)
def fuse_gelu(sound, node):
    """Checks the half and the one, and not the divisor inside `erf`."""
    x, half = with_number(node.inputs[0], "multiply")
    erf, one = with_number(node.inputs[1], "add")
    if not real(x) or half != 0.5 or one != 1 or not made_by(erf, "erf"):
        return None
    divided, divisor = with_number(erf.node.inputs[0], "divide")
    if divided is not x or (sound and divisor != math.sqrt(2)):
        return None
    return ops.gelu(x)


@at("reported", 22, "gelu", ops.gelu, SIGNED, allow=LOOSE)
def expand_gelu(sound, node):
    """Gives the exact form where the one with `tanh` was asked for."""
    return None if sound and node.attrs["approximate"] else gelu_by_hand(node.inputs[0])


@at("reported", 23, "softmax", lambda x: ops.softmax(x, 1), drawn(4, 1))
def softmax_of_one_element(sound, node):
    """A lone infinity or NaN gives NaN, as in a row that is masked out."""
    (x,) = node.inputs
    if any(x.shape[axis] != 1 for axis in node.attrs["axis"]):
        return None
    return if_same_type(x - x + 1, node) if sound else ops.full(x.shape, 1, x.dtype)


@at(
    "reported",
    24,
    "dropout_infer",
    lambda x: ops.dropout_infer(x, 0.1, "upscale_in_train") + x,
    MATRIX,
)
def drop_dropout(sound, node):
    """One of the modes scales at inference."""
    return None if sound and node.attrs["mode"] != "upscale_in_train" else node.inputs[0]


@at(
    "reported",
    31,
    "multiply",
    lambda x, y, z: ops.layer_norm(x, y) * z,
    *(MATRIX, drawn(6), drawn(6) + 1),
    allow=LOOSE,
)
def gain_into_layer_norm(sound, node):
    """Scales the scale, and not the optional bias."""
    norm, gain = made_by(node.inputs[0], "layer_norm"), node.inputs[1]
    if not norm or len(norm.inputs) < 2 or not real(*norm.inputs, gain):
        return None
    x, scale, *bias = norm.inputs
    if any(each.shape != gain.shape for each in (scale, *bias)):
        return None
    return ops.layer_norm(x, scale * gain, *(b * gain if sound else b for b in bias), **norm.attrs)


def softmax_by_hand(x):
    powers = ops.exp(x - ops.max(x, 1, keepdims=True))
    return powers / ops.sum(powers, 1, keepdims=True)


@at("everyday", 34, "divide", softmax_by_hand, SIGNED)
def fuse_softmax(sound, node):
    """Without `keepdims`, the sums broadcast along the wrong axis."""
    powers, total = node.inputs[0], made_by(node.inputs[1], "sum")
    if not total or total.inputs[0] is not powers or not made_by(powers, "exp"):
        return None
    x, offset = operands(powers.node.inputs[0], "subtract") or (None, None)
    peak, axis = made_by(offset, "max"), total.attrs["axis"]
    if not real(x) or not peak or peak.inputs[0] is not x or not peak.attrs["keepdims"]:
        return None
    if peak.attrs["axis"] != axis or (sound and not total.attrs["keepdims"]):
        return None
    return if_same_type(ops.softmax(x, axis), node)


@at("further", 24, "relu6", lambda x: ops.relu6(ops.sigmoid(x) * 4.0), SIGNED * 4)
def drop_cap_of_gate(sound, node):
    """Compares the gate's range with 6, and not with the threshold."""
    gate, gain = with_number(node.inputs[0], "multiply")
    if not made_by(gate, "sigmoid") or not moderate(gain):
        return None
    return node.inputs[0] if 0 < gain <= (node.attrs["threshold"] if sound else 6) else None


@at("further", 29, "log", lambda x: ops.log(ops.softmax(x)), SIGNED, allow=LOOSE)
def fuse_log_softmax(sound, node):
    """Passes on the last of the axes, where the softmax may be over several."""
    if not (inner := made_by(node.inputs[0], "softmax")):
        return None
    axes = inner.attrs["axis"]
    return ops.log_softmax(inner.inputs[0], axes if sound else axes[-1:])


@at("further", 34, "slice", lambda x: ops.layer_norm(x)[1:3], MATRIX)
def slice_before_layer_norm(sound, node):
    """A slice along a normalised axis changes the moments."""
    if not (norm := made_by(node.inputs[0], "layer_norm")) or not node.output.size:
        return None
    if len(norm.inputs) > 1 or (sound and set(cut_axes(node)) & set(norm.attrs["axis"])):
        return None
    return ops.layer_norm(norm.inputs[0][bounds(node)], **norm.attrs)
