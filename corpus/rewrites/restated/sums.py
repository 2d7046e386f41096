"""Reductions, products and sorts, spelled with other ops."""

import functools
import itertools
import math
import re

import numpy as np

from corpus.rewrites.data import LOOSE, drawn, whole
from corpus.rewrites.forms import walk
from corpus.rewrites.helpers import (
    along,
    fixed,
    integral,
    made_by,
    real,
)
from corpus.rewrites.restated.forms import on, surgery
from corpus.rewrites.restated.parts import (
    IMAGE,
    REORDERED,
    ROW,
    ZEROS,
    M,
    N,
    V,
    W,
    affine,
    alike,
    applied,
    is_plain,
    like,
    operand,
    places_along,
    private,
    redo,
    replaced,
    tame,
    wide,
)
from opgauge import ops


@surgery("fresh-6", 2, "concatenate", lambda x: ops.concatenate([x @ W, x @ V], 1), M, allow=ZEROS)
def parallel_products_into_join(sound, node, graph):
    """Deletes the products, and one may be an output. facebookincubator/AITemplate#550"""
    layers = [made_by(y, "matmul") for y in node.inputs]
    if len(set(layers)) < max(2, len(layers)) or not all(layers) or node.attrs["axis"] != 1:
        return None
    x, weights = layers[0].inputs[0], [each.inputs[1] for each in layers]
    if not wide(x, *weights) or any(y.ndim != 2 for y in (x, *weights)):
        return None
    for each in layers:
        alone = private(graph, each.output) if sound else len(graph.users[each.output]) == 1
        if not alone or not is_plain(each) or each.inputs[0] is not x:
            return None
    return replaced(graph, [node], [x @ ops.concatenate(weights, 1)], layers)


def factored_gemm(x, y, z):
    return ops.gemm(x, y, z, alpha=0.5, beta=2.0)


@on("fresh-6", 7, "gemm", factored_gemm, M, W, ROW, allow=REORDERED)
def gemm_with_single_factors(sound, node, uses):
    """Makes float32 constants of `alpha` and `beta`, whatever the operands are. apache/tvm#8011"""
    (a, b, c), attrs = node.inputs, node.attrs
    if not alike(a, b, c) or not real(a) or not tame(attrs["alpha"]) or not tame(attrs["beta"]):
        return None
    if sound and not wide(a):
        return None
    dtype = a.dtype if sound else "float32"
    alpha, beta = (ops.constant(np.array(attrs[k], dtype)) for k in ("alpha", "beta"))
    return ops.matmul(a, b, attrs["trans_a"], attrs["trans_b"]) * alpha + c * beta


def suffix_sums(x):
    return ops.flip(ops.cumsum(ops.flip(x, 1), 1), 1)


def unit_slices(x, axis):
    return [along(x, axis, i, i + 1) for i in range(x.shape[axis])]


@on("fresh-6", 13, "flip", suffix_sums, whole(4, 6).astype("float32"))
def suffix_sums_from_total(sound, node, uses):
    """Takes the prefix off the total, in which a small suffix is lost.

    fla-org/flash-linear-attention#1095"""
    scan = made_by(node.inputs[0], "cumsum")
    x = operand(scan.inputs[0], "flip") if scan else None
    if not wide(x):
        return None
    axis = scan.attrs["axis"]
    if not node.attrs["axis"] == scan.inputs[0].node.attrs["axis"] == (axis,):
        return None
    if x.shape[axis] > 64:
        return None
    if not sound:
        return ops.sum(x, axis, True) - ops.cumsum(x, axis) + x
    return ops.concatenate(list(itertools.accumulate(unit_slices(x, axis)[::-1]))[::-1], axis)


def argmax_by_mask(node, pick=None):
    """`pick(mask, places, axis, keepdims)` finds the index. By default it is the first."""
    x, axis, keepdims = node.inputs[0], node.attrs["axis"], node.attrs["keepdims"]
    if not wide(x) or axis is None:
        return None
    mask = ops.equal(x, ops.max(x, axis, True)) | ops.isnan(x)
    places = places_along(x.ndim, axis, x.shape[axis])
    if pick:
        return pick(mask, places, axis, keepdims)
    return ops.min(ops.where(mask, places, x.shape[axis]), axis, keepdims)


@on("fresh-6", 14, "argmax", lambda x: ops.argmax(x, 1), M)
def argmax_as_largest_place(sound, node, uses):
    """Gives the last of equal maxima. pytorch/xla#2415"""

    def last(mask, places, *how):
        return ops.max(ops.where(mask, places, 0), *how)

    return argmax_by_mask(node, None if sound else last)


@on("fresh-6", 15, "argmax", lambda x: ops.argmax(x, 1), M)
def argmax_as_weighted_mask(sound, node, uses):
    """Adds up the places of equal maxima. raskr/rust-autograd#4"""

    def total(mask, places, *how):
        return ops.sum(mask * places, *how)

    return argmax_by_mask(node, None if sound else total)


@on("fresh-6", 24, "matmul", ops.matmul, drawn(2, 1, 6), drawn(2, 6, 5), allow=ZEROS)
def thin_batch_as_sum(sound, node, uses):
    """A sum widens integers, and a matmul does not. pytorch/pytorch#191324"""
    a, b = node.inputs
    if not alike(a, b) or not (wide(a) or integral(a)) or not is_plain(node):
        return None
    if not a.ndim == b.ndim == 3 or 1 not in (a.shape[1], b.shape[2]):
        return None
    total = ops.sum(ops.expand_dims(a, 3) * ops.expand_dims(b, 1), 2)
    return total.astype(a.dtype) if sound else total


def log_of_total(x, axis, keepdims=True):
    return ops.log(ops.sum(ops.exp(x), axis, keepdims))


def shifted_log_softmax(x, axis):
    shifted = x - ops.max(x, axis, True)
    return shifted - log_of_total(shifted, axis)


@on("fresh-6", 25, "log_softmax", ops.log_softmax, N)
def log_softmax_in_two_ops(sound, node, uses):
    """The softmax underflows where its logarithm is finite. tenstorrent/pytorch2.0_ttnn#1341"""
    x, axis = node.inputs[0], node.attrs["axis"]
    if not wide(x):
        return None
    return shifted_log_softmax(x, axis) if sound else ops.log(ops.softmax(x, axis))


def exponents_under_log(node, name):
    """For `log(name(exp(x)))`: `x` and the node in the middle; or two Nones."""
    middle = made_by(node.inputs[0], name) if node.op == "log" else None
    x = operand(middle.inputs[0], "exp") if middle else None
    return (x, middle) if wide(x) else (None, None)


@walk("fresh-6", 26, lambda x: log_of_total(x, 1, False), M, allow=REORDERED)
def stabilise_log_of_total(sound, node, memory):
    """Shifts by the maximum, which may be infinite.

    openvinotoolkit/openvino#35677, where a review discussed it"""
    x, total = exponents_under_log(node, "sum")
    if x is None:
        return None
    top = ops.max(x, total.attrs["axis"], True)
    if sound:
        top = ops.where(ops.isfinite(top), top, 0)
    return [ops.reshape(top + log_of_total(x - top, total.attrs["axis"]), node.output.shape)]


def running_log_total(x, axis=1):
    return ops.log(ops.cumsum(ops.exp(x), axis))


@walk("fresh-6", 27, running_log_total, M, allow=REORDERED)
def stabilise_running_total(sound, node, memory):
    """Shifts by the maximum of the whole axis, under which the first terms may vanish.

    apple/coremltools#2763, whose author says so"""
    x, scan = exponents_under_log(node, "cumsum")
    if x is None or (axis := scan.attrs["axis"]) is None or x.shape[axis] > 64:
        return None
    if sound:
        totals = itertools.accumulate(unit_slices(x, axis), ops.logaddexp)
        return [ops.concatenate(list(totals), axis)]
    top = ops.max(x, axis, True)
    return [top + running_log_total(x - top, axis)]


@on("fresh-6", 28, "softmax", ops.softmax, N)
def softmax_without_shift(sound, node, uses):
    """Saves the pass that finds the maximum, and overflows.

    ROCm/AMDMIGraphX#1290, where a review caught it"""
    x, axis = node.inputs[0], node.attrs["axis"]
    if not wide(x):
        return None
    powers = ops.exp(x - ops.max(x, axis, True) if sound else x)
    return powers / ops.sum(powers, axis, True)


@on("fresh-6", 29, "log_softmax", ops.log_softmax, N)
def log_softmax_as_difference(sound, node, uses):
    """The normaliser is added to a large maximum, and rounds away. ml-explore/mlx#4169"""
    x, axis = node.inputs[0], node.attrs["axis"]
    if not wide(x):
        return None
    top = ops.max(x, axis, True)
    return shifted_log_softmax(x, axis) if sound else x - (top + log_of_total(x - top, axis))


def batched_einsum(x, y):
    return ops.einsum("bij,bjk->bik", x, y)


def is_batched_einsum(node):
    match = re.fullmatch(r"(\w)(\w)(\w),\1\3(\w)->\1\2\4", node.attrs["subscripts"])
    return match and len(set(match.groups())) == 4 and wide(*node.inputs)


@on("fresh-6", 31, "einsum", batched_einsum, drawn(2, 3, 4), drawn(2, 4, 5), allow=ZEROS)
def einsum_with_first_batch(sound, node, uses):
    """Takes the result's batch from the first operand, which may be broadcast.

    ml-explore/mlx#4124"""
    if not is_batched_einsum(node):
        return None
    a, b = node.inputs
    if a.shape[2] != b.shape[1]:
        return None
    batch = max(a.shape[0], b.shape[0]) if sound else a.shape[0]
    return ops.reshape(a @ b, [batch, a.shape[1], b.shape[2]])


@on("fresh-6", 32, "einsum", batched_einsum, drawn(2, 3, 4), drawn(2, 4, 5), allow=ZEROS)
def einsum_leaves_broadcast_to_matmul(sound, node, uses):
    """A matmul broadcasts its batches, and not the axis that it sums. robertknight/rten#1369"""
    if not is_batched_einsum(node):
        return None
    a, b = node.inputs
    return None if sound and a.shape[2] != b.shape[1] else a @ b


@on("fresh-6", 36, "triu", lambda x: ops.triu(x, 1), N)
def triangle_by_subtracting(sound, node, uses):
    """An infinity less itself is not 0. apple/coremltools#2771"""
    x, k = node.inputs[0], node.attrs["k"]
    if not wide(x) or x.ndim < 2 or not 0 < k < 1000:
        return None
    if not sound:
        return x - ops.tril(x, k - 1)
    return ops.where(ops.constant(np.triu(np.ones(x.shape[-2:], bool), k)), x, 0)


@on("fresh-7", 12, "softmax", ops.softmax, drawn(2, 3, 4))
def softmax_of_flattened(sound, node, uses):
    """Flattens from the axis on, so the later axes are normalised along with it.

    openvinotoolkit/openvino#26519"""
    x, axes = node.inputs[0], node.attrs["axis"]
    if not wide(x) or x.ndim < 3 or len(axes) != 1 or (sound and axes[0] != x.ndim - 1):
        return None
    return ops.reshape(ops.softmax(ops.reshape(x, [math.prod(x.shape[: axes[0]]), -1])), x.shape)


@on("fresh-7", 13, "gemm", ops.gemm, M, W, ROW, allow=["reassociate", "signed_zeros"])
def gemm_factors_mixed_up(sound, node, uses):
    """`alpha` and `beta` have changed places. pytorch/pytorch#2949"""
    (a, b, c), attrs = node.inputs, node.attrs
    if not wide(a, b, c) or not tame(attrs["alpha"]) or not tame(attrs["beta"]):
        return None
    alpha, beta = (attrs["alpha"], attrs["beta"])[:: 1 if sound else -1]
    return ops.matmul(a, b, attrs["trans_a"], attrs["trans_b"], alpha) + c * beta


def four_channel_norm(x, **attrs):
    return ops.batch_norm(x, *(drawn(4) + np.float32(i / 4) for i in range(4)), **attrs)


@on("fresh-7", 14, "batch_norm", lambda x: four_channel_norm(x, epsilon=0.0), IMAGE, allow=LOOSE)
def epsilon_outside_root(sound, node, uses):
    """Adds epsilon to the deviation, and not to the variance.

    Tencent/ncnn#311, where a review caught it. There epsilon is 0 by default.
    """
    x, (gain, offset) = node.inputs[0], affine(node)
    if gain is None:
        return None
    if not sound:
        scale, bias, mean, variance = (fixed(y).astype("float64") for y in node.inputs[1:])
        gain = scale / (np.sqrt(variance) + node.attrs["epsilon"])
        offset = bias - mean * gain
    shape = [-1] + [1] * (x.ndim - 2)
    return x * like(x, gain.reshape(shape)) + like(x, offset.reshape(shape))


@on(
    "fresh-7",
    15,
    "batch_norm",
    lambda x: four_channel_norm(x, training=True)[0],
    IMAGE,
    allow=["reassociate", "signed_zeros"],
)
def epsilon_into_running_variance(sound, node, uses):
    """Adds epsilon before the variance is saved. nntrainer/nntrainer#677"""
    (x, scale, bias, *old), attrs = node.inputs, node.attrs
    if not attrs["training"] or not wide(*node.inputs) or any(y.ndim != 1 for y in node.inputs[1:]):
        return None
    if x.ndim < 2 or not 1e-9 < attrs["epsilon"] < 1 or not 0 <= (keep := attrs["momentum"]) <= 1:
        return None
    axes = tuple(i for i in range(x.ndim) if i != attrs["axis"])
    mean, variance = ops.mean(x, axes), ops.var(x, axes)
    padded = variance + attrs["epsilon"]
    spread = functools.partial(ops.expand_dims, axis=axes)
    y = (x - spread(mean)) / spread(ops.sqrt(padded)) * spread(scale) + spread(bias)
    batch = mean, variance if sound else padded
    return [y, *(a * keep + b * (1 - keep) for a, b in zip(old, batch))]


@on("fresh-7", 21, "prod", lambda x: ops.prod(x, 1), M, allow=["reassociate"])
def product_through_logarithms(sound, node, uses):
    """A negative factor has no logarithm. luminal-ai/luminal#419"""
    x, how = node.inputs[0], (node.attrs["axis"], node.attrs["keepdims"])
    if not wide(x) or x.dtype != "float32":
        return None
    factors = (abs(x) if sound else x).astype("float64")
    size = ops.exp(ops.sum(ops.log(factors), *how)).astype(x.dtype)
    odd = ops.equal(ops.sum(ops.signbit(x), *how) % 2, 1)
    return ops.where(odd, -size, size) if sound else size


@on("fresh-7", 24, "matmul", ops.matmul, drawn(2, 3, 4, 5), drawn(2, 3, 5, 2), allow=ZEROS)
def flatten_both_batches(sound, node, uses):
    """Takes the second operand's batches for the first's, though they may be broadcast.

    apache/tvm#8251"""
    (a, b), shape = node.inputs, node.output.shape
    if not wide(a, b) or not is_plain(node) or a.ndim < 4 or b.ndim < 2:
        return None
    if a.shape[:-2] != shape[:-2]:
        return None
    if sound:
        b = ops.broadcast_to(b, [*shape[:-2], *b.shape[-2:]])
    a, b = (ops.reshape(x, [math.prod(shape[:-2]), *x.shape[-2:]]) for x in (a, b))
    return ops.reshape(a @ b, shape)


@on("fresh-7", 32, "argmax argmin", ops.argmax, M)
def flatten_before_argmax(sound, node, uses):
    """With no axis, it forgets `keepdims`. llvm/torch-mlir#3514"""
    x = node.inputs[0]
    if not alike(x) or node.attrs["axis"] is not None:
        return None
    index = redo(node, ops.reshape(x, [-1]), axis=0, keepdims=False)
    return ops.reshape(index, node.output.shape) if sound else index


@walk("fresh-7", 33, lambda x: ops.top_k(x, 2, 1), drawn(3, 4, 5))
def top_k_along_last_axis(sound, node, memory):
    """Takes an axis of 0 for none, and so for the last. pytorch/pytorch#64727"""
    if node.op != "top_k" or not alike(x := node.inputs[0]):
        return None
    axis, last, order = node.attrs["axis"], x.ndim - 1, list(range(x.ndim))
    axis = axis if sound else axis or last
    order[axis], order[last] = last, axis
    results = applied(node, [ops.transpose(x, order)], axis=last).outputs
    return [ops.transpose(y, order) for y in results]


@on("fresh-7", 40, "max", lambda x: ops.max(x, 1), N)
def maximum_from_lowest_number(sound, node, uses):
    """Starts from the least finite number, which is above -inf. tensorflow/tensorflow#4131

    The report gives the wrong result. The start is our reading of it.
    """
    x, axes = node.inputs[0], node.attrs["axis"]
    if not wide(x) or len(axes) != 1 or x.shape[axes[0]] > 64:
        return None
    terms = [along(x, axes[0], i, i + 1) for i in range(x.shape[axes[0]])]
    start = like(x, -math.inf if sound else np.finfo(x.dtype).min)
    return ops.reshape(functools.reduce(ops.maximum, terms, start), node.output.shape)
