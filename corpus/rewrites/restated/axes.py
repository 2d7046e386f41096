"""Reductions, and ops that move axes."""

import numpy as np

from corpus.rewrites.data import LOOSE, drawn, whole
from corpus.rewrites.helpers import (
    fixed,
    integral,
    made_by,
    number,
    real,
)
from corpus.rewrites.restated.forms import on, surgery
from corpus.rewrites.restated.parts import (
    IMAGE,
    M,
    N,
    W,
    alike,
    operand,
    pair,
    private,
    redo,
    replaced,
    wide,
)
from opgauge import ops


def shifted_logits(x):
    y = x / 0.5
    return y - ops.max(y, -1, True)


@surgery("fresh-4", 1, "subtract", shifted_logits, N, allow=LOOSE)
def shift_before_temperature(sound, node, graph):
    """Erases the division, which something else may read. pytorch/pytorch#129685"""
    y, top = node.inputs
    x, c = pair(y, "divide")
    if not wide(x) or not number(c) or not 1e-3 < c <= 1 or operand(top, "max") is not y:
        return None
    if not top.node.attrs["keepdims"] or not private(graph, top):
        return None
    if sound and (len(graph.users[y]) > 2 or any(y is each for each in graph.outputs)):
        return None
    return replaced(graph, [node], [(x - redo(top.node, x)) / c], [y.node])


def norm_by_power(x, exponent=2.0):
    centred = x - ops.mean(x, -1, True)
    return centred / ops.sqrt(ops.mean(centred**exponent, -1, True) + 1e-3)


@on("fresh-4", 5, "divide", norm_by_power, M, allow=["reassociate", "signed_zeros"])
def norm_of_nearly_a_square(sound, node, uses):
    """Matches the exponent within a tolerance, whose size is ours.

    openvinotoolkit/openvino#37217"""
    centred, root = node.inputs
    (x, mean), (variance, epsilon) = pair(centred, "subtract"), pair(operand(root, "sqrt"), "add")
    base, exponent = pair(operand(variance, "mean"), "power")
    if not wide(x) or base is not centred or operand(mean, "mean") is not x:
        return None
    last = {"axis": (x.ndim - 1,), "keepdims": True}
    if not dict(mean.node.attrs) == dict(variance.node.attrs) == last:
        return None
    if type(epsilon) is not float or not 1e-9 < epsilon < 1 or not number(exponent):
        return None
    matches = exponent == 2 if sound else abs(exponent - 2) < 1e-4
    return ops.layer_norm(x, epsilon=epsilon) if matches else None


@on(
    "fresh-4",
    9,
    "expand_dims",
    lambda x: ops.expand_dims(ops.transpose(x, [0, 2, 1]), 0),
    drawn(2, 3, 4),
)
def expand_before_transpose(sound, node, uses):
    """Adapts the permutation by the new axis's position, and not by the axis that it names.

    pytorch/executorch#21551"""
    x = operand(node.inputs[0], "transpose")
    if not alike(x) or len(node.attrs["axis"]) != 1:
        return None
    (index,), order = node.attrs["axis"], node.inputs[0].node.attrs["axes"]
    place = (*order, x.ndim)[index]
    new = place if sound else index
    order = [axis + (axis >= new) for axis in order]
    return ops.transpose(ops.expand_dims(x, place), [*order[:index], new, *order[index:]])


@surgery("fresh-4", 11, "transpose", lambda x: ops.relu(x.T.T), N)
def delete_opposite_transposes(sound, node, graph):
    """Rewires the readers of the pair, and not the outputs. onnx/tensorflow-onnx#407"""
    x = operand(node.inputs[0], "transpose")
    if not alike(x):
        return None
    first = node.inputs[0].node.attrs["axes"]
    if [first[axis] for axis in node.attrs["axes"]] != list(range(x.ndim)):
        return None
    after = replaced(graph, [node], [x])
    stale = [old if old is node.output else new for old, new in zip(graph.outputs, after.outputs)]
    return after if sound else after.replace(outputs=stale)


@on("fresh-4", 12, "expand_dims", lambda x: ops.expand_dims(ops.expand_dims(x, 0), 3), M)
def merge_expansions(sound, node, uses):
    """Joins the two lists of axes, though the second may move those of the first.

    onnxsim/onnxsim#157
    The report shows the merge and the failure. The axes that do not move are our reading of it.
    """
    x = operand(node.inputs[0], "expand_dims")
    if not alike(x):
        return None
    first, second = node.inputs[0].node.attrs["axis"], node.attrs["axis"]
    kept = [axis for axis in range(node.output.ndim) if axis not in second]
    return ops.expand_dims(x, sorted([*second, *(kept[i] if sound else i for i in first)]))


@on(
    "fresh-4",
    14,
    "transpose",
    lambda x: ops.transpose(ops.max(x, 2), [1, 0, 2]),
    drawn(1, 1, 3, 4),
)
def drop_transpose_of_reduction(sound, node, uses):
    """No element moves, but the shape may still change. openvinotoolkit/openvino#37959"""
    y = node.inputs[0]
    reduction = made_by(y, "max", "min", "sum", "mean")
    if not reduction or reduction.attrs["keepdims"] or not alike(y):
        return None
    order = [axis for axis in node.attrs["axes"] if y.shape[axis] != 1]
    return y if order == sorted(order) and (y.shape == node.output.shape or not sound) else None


@on("fresh-5", 4, "mean", lambda x: ops.mean(x, (-2, -1), True), IMAGE)
def mean_as_global_pool(sound, node, uses):
    """Checks that the last two axes are reduced, and not that there are four.

    pytorch/executorch#10844"""
    x = node.inputs[0]
    if not wide(x) or node.attrs["axis"] != (x.ndim - 2, x.ndim - 1) or not node.attrs["keepdims"]:
        return None
    return None if sound and x.ndim != 4 else ops.pool2d(x, "avg")


@on("fresh-5", 16, "top_k", lambda x: ops.top_k(x, 3), np.int32([[7, 2, 9, 4, 1], [3, 8, 5, 6, 0]]))
def top_k_by_rounds(sound, node, uses):
    """Masks all that equal each round's maximum, and not just the one that was taken.

    ROCm/hip-ep#1061, where its author caught it"""
    x, axis = node.inputs[0], node.attrs["axis"]
    if not alike(x) or not integral(x) or x.dtype.itemsize > 4 or axis != x.ndim - 1:
        return None
    if not node.attrs["largest"] or not 0 < node.attrs["k"] <= 4:
        return None
    left, values, places = x.astype("int64"), [], []
    for _ in range(node.attrs["k"]):
        values.append(ops.max(left, axis, True))
        places.append(ops.argmax(left, axis, True))
        taken = (ops.arange(x.shape[axis]), places[-1]) if sound else (left, values[-1])
        left = ops.where(ops.equal(*taken), -(2**62), left)
    return [ops.concatenate(values, axis).astype(x.dtype), ops.concatenate(places, axis)]


def spread_product(x, y, axis=1):
    return ops.sum(ops.expand_dims(x, 2) * ops.expand_dims(y, 0), axis)


def spread_factors(node):
    """The two matrices of a `spread_product` over any one axis, or two Nones."""
    a, b = pair(node.inputs[0], "multiply")
    x, y = operand(a, "expand_dims"), operand(b, "expand_dims")
    if not alike(x, y) or not real(x) or not x.ndim == y.ndim == 2 or node.attrs["keepdims"]:
        return None, None
    fits = a.shape == (*x.shape, 1) and b.shape == (1, *y.shape) and len(node.attrs["axis"]) == 1
    return (x, y) if fits and node.output.dtype == x.dtype else (None, None)


@on("fresh-5", 22, "sum", spread_product, M, W, allow=LOOSE)
def any_sum_as_product(sound, node, uses):
    """Never looks at which axis is summed. triton-lang/triton#3429"""
    x, y = spread_factors(node)
    if not wide(x, y) or x.shape[1] != y.shape[0]:
        return None
    return None if sound and node.attrs["axis"] != (1,) else x @ y


@on("fresh-5", 23, "sum", spread_product, M, W, allow=LOOSE)
def broadcast_sum_as_product(sound, node, uses):
    """The summed axis may be broadcast too, and not just the new one. triton-lang/triton#10574"""
    x, y = spread_factors(node)
    if not wide(x, y) or node.attrs["axis"] != (1,):
        return None
    return None if sound and x.shape[1] != y.shape[0] else x @ y


@on("fresh-5", 24, "sum", spread_product, M, W, allow=LOOSE)
def sum_into_single_accumulator(sound, node, uses):
    """Accepts any floats, and starts from zeros of float32. triton-lang/triton#11164"""
    x, y = spread_factors(node)
    if x is None or node.attrs["axis"] != (1,) or x.shape[1] != y.shape[0]:
        return None
    if sound and x.dtype != np.float32:
        return None
    return ops.gemm(x, y, ops.full(node.output.shape, 0.0, "float32"))


@on(
    "fresh-5",
    28,
    "transpose",
    lambda x: (x.astype("float32") * ops.constant(np.float32(0.02))).T,
    whole(4, 6, dtype="uint8"),
)
def transpose_before_dequantising(sound, node, uses):
    """Takes the scale for a scalar, though there may be one for each channel.

    microsoft/onnxruntime#7492"""
    floats, scale = pair(node.inputs[0], "multiply")
    q = operand(floats, "cast")
    if not integral(q) or not wide(floats, scale) or fixed(scale) is None:
        return None
    if q.shape != node.inputs[0].shape or (sound and scale.size != 1):
        return None
    return redo(node, q).astype(floats.dtype) * scale
