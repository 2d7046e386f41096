"""Means, spreads, norms and softmax."""

import math

import numpy as np

from corpus.rewrites.data import LOOSE, drawn, whole
from corpus.rewrites.forms import walk
from corpus.rewrites.helpers import (
    fixed,
    integral,
    made_by,
    real,
)
from corpus.rewrites.restated.forms import on, surgery
from corpus.rewrites.restated.parts import (
    IMAGE,
    REORDERED,
    M,
    N,
    alike,
    bare_norm,
    has_two_parts,
    like,
    normed,
    operand,
    pair,
    product,
    redo,
    replaced,
    statistics,
    wide,
)
from opgauge import ops


def causal(size):
    return np.triu(np.full((size, size), -np.inf, "float32"), 1)


@walk("fresh-8", 14, lambda x: ops.softmax(x + causal(4)), drawn(2, 4, 4))
def any_mask_as_causal(sound, node, memory):
    """Sets the flag wherever a mask is added, whatever is in it. microsoft/onnxruntime#25360"""
    if node.op != "softmax":
        return None
    scores, mask = pair(node.inputs[0], "add")
    if not wide(scores, mask) or mask.ndim != 2 or mask.shape[0] != mask.shape[1]:
        return None
    size, data = mask.shape[0], fixed(mask)
    if sound and (data is None or (data[np.triu_indices(size, 1)] != -np.inf).any()):
        return None
    return [redo(node, node.inputs[0] + like(mask, causal(size)))]


@on("fresh-8", 37, "multiply", lambda x, y: ops.layer_norm(x) * y, M, drawn(6), allow=REORDERED)
def gain_found_by_rank(sound, node, uses):
    """Takes the first vector among the operands for the gain, and the norm may be one.

    microsoft/onnxruntime#31147"""
    for y, gain in (node.inputs, node.inputs[::-1]):
        norm = bare_norm(y, 1)
        if norm and wide(y, gain) and gain.shape == y.shape[-1:]:
            found = gain if sound else next(x for x in node.inputs if x.ndim == 1)
            return redo(norm, norm.inputs[0], found)
    return None


def gained_norm(x, gain):
    return ops.layer_norm(x) * gain


@on("fresh-9", 12, "multiply", gained_norm, M * 100, drawn(6), allow=REORDERED)
def epsilon_from_the_product(sound, node, uses):
    """The fused op looks for epsilon in the wrong place. ggml-org/llama.cpp#14545

    That it finds 0 there is our reading of it.
    """
    y, gain = node.inputs
    norm = bare_norm(y, 1)
    if not norm or not wide(y, gain) or gain.shape != y.shape[-1:]:
        return None
    epsilon = (norm if sound else node).attrs.get("epsilon", 0.0)
    return redo(norm, norm.inputs[0], gain, epsilon=epsilon)


def residual_sum(node):
    """For a bare norm of `x + y`, the sum as the fused op would make it, or None."""
    x, y = pair(node.inputs[0], "add")
    fits = len(node.inputs) == 1 and wide(x, y) and x.shape == y.shape
    return ops.add_n([x, y]) if fits else None


@on("fresh-9", 15, "layer_norm", lambda x, y: ops.layer_norm(x + y), M, N, allow=REORDERED)
def residual_norm_of_last_axis(sound, node, uses):
    """Reads the norm's axes, and never uses them.

    microsoft/onnxruntime-genai#2081, where a review caught it"""
    total, last = residual_sum(node), (node.output.ndim - 1,)
    if total is None or not total.ndim or (sound and node.attrs["axis"] != last):
        return None
    return redo(node, total, axis=last)


@surgery("fresh-9", 16, "layer_norm", lambda x, y: ops.layer_norm(x + y), M, N, allow=REORDERED)
def residual_norm_hides_sum(sound, node, graph):
    """The fused op gives the sum to other readers, and not to an output.

    microsoft/onnxruntime#17320"""
    old, total = node.inputs[0], residual_sum(node)
    if total is None:
        return None
    if sound or len(graph.users[old]) > 1:
        return replaced(graph, [old.node, node], [total, redo(node, total)])
    return replaced(graph, [node], [redo(node, total)], [old.node])


def softmax_between_reshapes(x, y, shape=(2, 2, 6)):
    return ops.reshape(ops.softmax(ops.reshape(x, shape) + ops.reshape(y, shape)), x.shape)


@on("fresh-9", 20, "reshape", softmax_between_reshapes, M, N, allow=REORDERED)
def drop_reshapes_around_softmax(sound, node, uses):
    """The reshapes may change the length of the last axis.

    Samsung/TICO#130, where a review asked for that case"""
    softmax = made_by(node.inputs[0], "softmax")
    a, b = pair(operand(node.inputs[0], "softmax"), "add")
    x, y = operand(a, "reshape"), operand(b, "reshape")
    if not wide(x, y) or not x.shape == y.shape == node.output.shape or a.shape != b.shape:
        return None
    if not x.ndim or softmax.attrs["axis"] != (a.ndim - 1,):
        return None
    if sound and x.shape[-1] != a.shape[-1]:
        return None
    return redo(softmax, x + y, axis=(x.ndim - 1,))


@on("fresh-9", 24, "batch_norm", lambda x: normed(x, 4), IMAGE, allow=LOOSE)
def scale_into_variance(sound, node, uses):
    """The square of a scale has lost its sign. LeelaChessZero/lc0#779

    The fix names negative scales. The square is our reading of it.
    """
    found = statistics(node)
    if not found or (found[0] == 1).all() or (sound and (found[0] < 0).any()):
        return None
    x, (scale, bias, mean, variance) = node.inputs[0], found
    data = np.ones_like(scale), bias, mean, variance / scale**2
    return redo(node, x, *(like(x, each) for each in data), epsilon=0.0)


def attended(scores, v, shape=(2, 3, 4, 5)):
    weights = ops.reshape(ops.softmax(scores), [6, 4, 4])
    return ops.reshape(weights @ ops.reshape(v, [6, 4, 5]), shape)


@on("fresh-9", 40, "reshape", attended, drawn(2, 3, 4, 4), drawn(2, 3, 4, 5), allow=REORDERED)
def attention_swallows_reshape(sound, node, uses):
    """Takes the last reshape for the pattern's own, though it may be the caller's.

    pytorch/pytorch#195706"""
    flat = product(node.inputs[0], uses)
    weights, v = both = [operand(x, "reshape") for x in flat]
    if not wide(weights, v) or not made_by(weights, "softmax"):
        return None
    if weights.ndim < 4 or weights.shape[:-2] != v.shape[:-2]:
        return None
    if any(x.shape[1:] != y.shape[-2:] for x, y in zip(flat, both)):
        return None
    y = weights @ v
    return None if sound and y.shape != node.output.shape else y


@on("fresh-10", 31, "mean", lambda x: ops.mean(x, 1, dtype="float64"), whole(4, 6))
def mean_without_its_dtype(sound, node, uses):
    """Leaves out the cast that the mean's `dtype` asks for. apache/tvm#20241"""
    x = operand(node.inputs[0], "cast")
    if not alike(x) or (sound and not (integral(x) and node.inputs[0].dtype == np.float64)):
        return None
    return redo(node, x)


def with_four_moments(x):
    return ops.batch_norm(x, *(drawn(4) + np.float32(i) for i in range(4)))


@on("fresh-11", 38, "batch_norm", with_four_moments, IMAGE, allow=LOOSE)
def norm_with_two_spatial_axes(sound, node, uses):
    """Shapes the scale and the bias for an image, whatever the rank. onnx/onnx-mlir#3030

    There the norm is over groups.
    """
    x, *vectors = node.inputs
    if node.attrs["training"] or node.attrs["axis"] != 1 or not wide(*node.inputs):
        return None
    if any(v.shape != (x.shape[1],) for v in vectors):
        return None
    shape = [-1] + [1] * (x.ndim - 2)
    scale, bias = (ops.reshape(v, shape if sound else [-1, 1, 1]) for v in vectors[:2])
    mean, variance = (ops.reshape(v, shape) for v in vectors[2:])
    return (x - mean) / ops.sqrt(variance + node.attrs["epsilon"]) * scale + bias


@on("fresh-12", 3, "mean", ops.mean, M, allow=LOOSE)
def mean_over_every_axis(sound, node, uses):
    """The axes are not passed on, and the default is all. openvinotoolkit/openvino#25169"""
    if not wide(x := node.inputs[0], node.output):
        return None
    total = ops.sum(x, node.attrs["axis"] if sound else None, node.attrs["keepdims"])
    return total / (x.size // total.size)


@walk("fresh-12", 19, lambda x: ops.softmax(x, 0), drawn(3, 4, 2, 2), allow=REORDERED)
def softmax_axis_stays_in_new_layout(sound, node, memory):
    """The operand goes channels last, and the axis is not mapped. apache/tvm#1401"""
    if node.op != "softmax" or not wide(x := node.inputs[0]) or x.ndim != 4:
        return None
    order = 0, 2, 3, 1
    axes = tuple(sorted(order.index(axis) if sound else axis for axis in node.attrs["axis"]))
    return [ops.transpose(redo(node, ops.transpose(x, order), axis=axes), [0, 3, 1, 2])]


@on("fresh-12", 21, "softmax", ops.softmax, N, allow=LOOSE)
def softmax_of_innermost_axis(sound, node, uses):
    """The kernel knows only rows, and is used for any axis. microsoft/onnxruntime#16095"""
    if not wide(x := node.inputs[0]) or not x.ndim:
        return None
    if sound and node.attrs["axis"] != (x.ndim - 1,):
        return None
    terms = ops.exp(x - ops.max(x, -1, True))
    return terms / ops.sum(terms, -1, True)


def weighted_norm(x, gain):
    return ops.layer_norm(x) * gain


@on("fresh-12", 26, "multiply", weighted_norm, N, drawn(6), allow=LOOSE)
def norm_takes_gain_of_any_dtype(sound, node, uses):
    """The fused kernel works in its operand's dtype. vllm-project/vllm#48330"""
    norm, gain = bare_norm(node.inputs[0], 1), node.inputs[1]
    if not norm or not real(gain) or gain.shape != norm.output.shape[-1:]:
        return None
    x = norm.inputs[0]
    return None if sound and gain.dtype != x.dtype else redo(norm, x, gain.astype(x.dtype))


def softmax_rows(node):
    """The floats that a softmax normalises along their last axis, or None."""
    x = node.inputs[0]
    return x if wide(x) and x.ndim and node.attrs["axis"] == (x.ndim - 1,) else None


@on("fresh-13", 19, "softmax", ops.softmax, N, allow=[*REORDERED, "subnormals"])
def online_softmax_of_masked_block(sound, node, uses):
    """A first block that is all -inf is shifted by -inf. flagos-ai/FlagGems#330"""
    if (x := softmax_rows(node)) is None or x.shape[-1] < 2:
        return None
    head, tail = ops.split(x, [x.shape[-1] // 2], -1)
    early = ops.max(head, -1, True)
    peak = ops.maximum(early, ops.max(tail, -1, True))
    shift = ops.where(ops.equal(early, -math.inf), 0, early) if sound else early
    total = ops.sum(ops.exp(head - shift), -1, True) * ops.exp(early - peak)
    return ops.exp(x - peak) / (total + ops.sum(ops.exp(tail - peak), -1, True))


@on("fresh-13", 20, "softmax", ops.softmax, N, allow=[*REORDERED, "subnormals"])
def softmax_shift_starts_at_zero(sound, node, uses):
    """A row far below 0 is not shifted, and underflows. FluxML/NNlib.jl#43"""
    if (x := softmax_rows(node)) is None:
        return None
    peak = ops.max(x, -1, True)
    terms = ops.exp(x - (peak if sound else ops.maximum(peak, 0)))
    return terms / ops.sum(terms, -1, True)


def deviations(node):
    """The operand of a variance less its mean, and how many elements share one mean."""
    x, axes = node.inputs[0], node.attrs["axis"]
    return x - ops.mean(x, axes, True), math.prod(x.shape[axis] for axis in axes)


@on("fresh-13", 25, "var", lambda x: ops.var(x, 1, ddof=1), M, allow=REORDERED)
def variance_by_negative_count(sound, node, uses):
    """`ddof` may exceed the count, and the divisor must stop at 0. ml-explore/mlx#597"""
    if not wide(node.inputs[0], node.output):
        return None
    (centred, count), attrs = deviations(node), node.attrs
    if sound and count <= attrs["ddof"]:
        return None
    return ops.sum(centred * centred, attrs["axis"], attrs["keepdims"]) / (count - attrs["ddof"])


@on("fresh-13", 26, "var", lambda x: ops.var(x, 1), M, allow=LOOSE)
def variance_squares_complex_numbers(sound, node, uses):
    """It is their magnitudes that are to be squared. ml-explore/mlx#4260"""
    x, attrs = node.inputs[0], node.attrs
    if not (wide(x) or has_two_parts(x)) or attrs["ddof"]:
        return None
    centred, _ = deviations(node)
    squares = ops.square(abs(centred)) if sound else ops.real(ops.square(centred))
    return ops.mean(squares, attrs["axis"], attrs["keepdims"])


def spread_in_halves(x):
    return ops.std(x, 1).astype("float16")


@on("fresh-13", 28, "cast", spread_in_halves, M)
def root_after_narrowing(sound, node, uses):
    """The variance overflows the narrow dtype where its root does not.

    pytorch/pytorch#94072, where a review said so"""
    spread, dtype = made_by(node.inputs[0], "std"), node.output.dtype
    if not spread or not wide(spread.inputs[0], spread.output) or dtype.kind != "f":
        return None
    variance = ops.var(spread.inputs[0], **spread.attrs)
    return ops.sqrt(variance).astype(dtype) if sound else ops.sqrt(variance.astype(dtype))
