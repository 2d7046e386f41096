"""Rewrites of matrix products."""

import numpy as np

from corpus.rewrites.data import LOOSE, drawn, whole
from corpus.rewrites.helpers import fixed, integral, made_by, number
from opgauge import ops

from .forms import on, surgery
from .parts import (
    ROW,
    SQUARE,
    ZEROS,
    M,
    N,
    V,
    W,
    affine,
    alike,
    is_plain,
    like,
    normed,
    operand,
    pair,
    private,
    product,
    redo,
    replaced,
    sibling,
    tame,
    wide,
)


@surgery(
    "fresh-2",
    2,
    "matmul",
    lambda x, y, z: [ops.matmul(x, w, trans_b=True) for w in (y, z)],
    M,
    W.T,
    V.T,
)
def join_transposed_weights(sound, node, graph):
    """Joins weights along their rows, as suits only `trans_b`. openvinotoolkit/openvino#36507"""
    other = sibling(node, graph, lambda n: alike(*node.inputs, n.inputs[1]))
    if not other:
        return None
    (x, a), b = node.inputs, other.inputs[1]
    axis = 1 if sound and not node.attrs["trans_b"] else 0
    both = redo(node, x, ops.concatenate([a, b], axis))
    return replaced(graph, [node, other], ops.split(both, [a.shape[axis]], -1))


@on("fresh-2", 5, "matmul", lambda x, y, z: x @ (y @ z).T, whole(2, 4), whole(5, 3), whole(3, 4))
def regroup_through_transpose(sound, node, uses):
    """Takes any permutation for a swap of the axes, the identity too. apache/tvm#20277"""
    a, turned = node.inputs
    inner = made_by(operand(turned, "transpose"), "matmul")
    if not inner or not is_plain(node) or not is_plain(inner):
        return None
    b, c = inner.inputs
    if not alike(a, b, c) or not integral(a) or {a.ndim, b.ndim, c.ndim} != {2}:
        return None
    if uses[turned] + uses[inner.output] != 2 or (sound and turned.node.attrs["axes"] != (1, 0)):
        return None
    return ops.matmul(ops.matmul(a, c, trans_b=True), b, trans_b=True)


@on("fresh-2", 6, "matmul", lambda x, y, z: x @ y @ z, M, W, drawn(5, 2), allow=LOOSE)
def cheaper_product_order(sound, node, uses):
    """Its cost model takes the left operand for a matrix, though it may be a batch.

    apache/tvm#19576"""
    (a, b), c = product(node.inputs[0], uses), node.inputs[1]
    if not wide(a, b, c) or not is_plain(node) or a.ndim < 2 or not b.ndim == c.ndim == 2:
        return None
    if sound and a.ndim != 2:
        return None
    (m, k), (n, p) = a.shape, c.shape
    return a @ (b @ c) if k * p * (n + m) < m * n * (k + p) else None


@on("fresh-2", 8, "matmul", lambda x, y: x.T @ y, M, N)
def transpose_into_flag(sound, node, uses):
    """The new matmul loses the `alpha` of the old. microsoft/onnxruntime#4728"""
    turned, b = node.inputs
    a = operand(turned, "transpose")
    if not wide(a, b) or turned.node.attrs["axes"] != (1, 0):
        return None
    alpha = node.attrs["alpha"] if sound else 1
    return redo(node, a, b, trans_a=not node.attrs["trans_a"], alpha=alpha)


@on("fresh-2", 15, "sum prod", lambda x: ops.sum(x * 1.5), M, allow=LOOSE)
def factor_out_of_reduction(sound, node, uses):
    """A product holds the factor once for each term. Theano/Theano#3151"""
    x, c = pair(node.inputs[0], "multiply")
    if not wide(x) or not number(c) or not tame(c) or (sound and node.op == "prod"):
        return None
    return redo(node, x) * c


@on("fresh-2", 17, "add", lambda x: x @ W + ROW, M, allow=ZEROS)
def weights_and_bias_as_linear(sound, node, uses):
    """With the weights on the left it transposes the layer, bias and all. apple/coremltools#2801

    The report's second fault. That the bias lands on the wrong axis is our reading of it.
    """
    (a, b), c = product(node.inputs[0], uses), node.inputs[1]
    if not wide(a, b, c) or not a.ndim == b.ndim == 2 or c.shape != b.shape[1:]:
        return None
    if fixed(b) is not None:
        return ops.gemm(a, b, c)
    return None if sound or fixed(a) is None else ops.gemm(b.T, a.T, c).T


@on("fresh-2", 27, "matmul", lambda x, y: (x * drawn(1)) @ y, M, W, allow=LOOSE)
def single_gain_into_alpha(sound, node, uses):
    """The factor of one element may be what gives the operand its rank.

    microsoft/onnxruntime#10950"""
    scaled, w = node.inputs
    x, c = pair(scaled, "multiply")
    if not wide(x, c, w) or c.size != 1 or not tame(fixed(c)) or not is_plain(node):
        return None
    return None if sound and x.shape != scaled.shape else ops.matmul(x, w, alpha=fixed(c).item())


@on("fresh-2", 28, "multiply", lambda x: x @ W * np.float32([1, -1, -1, 1, 1]), M, allow=ZEROS)
def signs_into_weights(sound, node, uses):
    """Takes the right operand of any matmul for constant weights. Xilinx/finn#901"""
    (x, w), c = product(node.inputs[0], uses), node.inputs[1]
    if not wide(x, w, c) or w.ndim != 2 or c.shape != w.shape[1:] or fixed(c) is None:
        return None
    if (abs(fixed(c)) != 1).any() or (sound and fixed(w) is None):
        return None
    return x @ like(w, fixed(w) * fixed(c))


@surgery("fresh-2", 31, "matmul", lambda x, y, z: [ops.relu(x @ y), ops.relu(x @ z)], N, W, V)
def join_branches_with_tails(sound, node, graph):
    """Cuts along the last axis, though a shared tail may have moved the columns.

    apache/tvm#13597"""

    def tail(each):
        reader = graph.users[each.output][0] if private(graph, each.output) else None
        return reader if reader and reader.op in ("relu", "tanh", "expand_dims") else None

    def fits(other):
        a, b = tail(node), tail(other)
        return (
            a and b and (a.op, a.attrs) == (b.op, b.attrs) and alike(*node.inputs, other.inputs[1])
        )

    other = sibling(node, graph, fits)
    if not other or not is_plain(node):
        return None
    (x, a), b = node.inputs, other.inputs[1]
    both = redo(tail(node), x @ ops.concatenate([a, b], 1))
    old = [i for i in range(both.ndim) if i not in tail(node).attrs.get("axis", ())]
    parts = ops.split(both, [a.shape[1]], old[-1] if sound else -1)
    return replaced(graph, [tail(node), tail(other)], parts)


@surgery("fresh-2", 38, "reshape transpose", lambda x: ops.reshape(x * 0.5, [24]), M)
def gain_past_data_movement(sound, node, graph):
    """Moves the product into one branch of a fork, so the others lose it. Xilinx/finn#1188"""
    y = node.inputs[0]
    x, c = pair(y, "multiply")
    if not wide(x) or not number(c) or (sound and not private(graph, y)):
        return None
    return replaced(graph, [y.node, node], [x, redo(node, x) * c])


@on(
    "fresh-3",
    1,
    "multiply",
    lambda c, x, y: ops.where(c, np.zeros(1, np.float32), x) * y,
    N > 0,
    M,
    N,
    allow=LOOSE,
)
def product_into_choice(sound, node, uses):
    """The dropped zero may have been what widened the product. pymc-devs/pytensor#1059"""
    choice, y = made_by(node.inputs[0], "where"), node.inputs[1]
    if not choice:
        return None
    condition, zero, x = choice.inputs
    if not alike(condition) or not wide(zero) or not wide(x, y) or fixed(zero) is None:
        return None
    if fixed(zero).any() or (sound and zero.dtype != x.dtype):
        return None
    result = ops.where(condition, 0, x * y)
    return result.astype(node.output.dtype) if result.shape == node.output.shape else None


@surgery("fresh-3", 4, "multiply", lambda x: ops.gemm(x, W, ROW) * 0.5, M, allow=LOOSE)
def gain_deletes_gemm(sound, node, graph):
    """Folds a gain into a gemm, and deletes the one that others still read. inisis/OnnxSlim#160"""
    gemm, gain = made_by(node.inputs[0], "gemm"), node.inputs[1]
    if not gemm or not wide(*gemm.inputs) or not number(gain):
        return None
    alpha, beta = gemm.attrs["alpha"], gemm.attrs["beta"]
    if not all(map(tame, (gain, alpha, beta))) or (sound and not private(graph, gemm.output)):
        return None
    fused = redo(gemm, *gemm.inputs, alpha=alpha * gain, beta=beta * gain)
    return replaced(graph, [node], [fused], [gemm])


@surgery("fresh-3", 5, "matmul", lambda x, y, z: [x @ y, x @ z], M, W, V)
def join_weights_in_first_dtype(sound, node, graph):
    """Every branch gets the dtype of the first. apache/tvm#20203"""
    other = sibling(node, graph, lambda n: not sound or alike(node.inputs[1], n.inputs[1]))
    if not other or not is_plain(node):
        return None
    (x, a), b = node.inputs, other.inputs[1]
    both = x @ ops.concatenate([a, b if alike(a, b) else b.astype(a.dtype)], 1)
    return replaced(graph, [node, other], ops.split(both, [a.shape[1]], -1))


@surgery("fresh-3", 6, "matmul", lambda x, y, z: x @ y + x @ z, M, W, V)
def join_weights_and_split(sound, node, graph):
    """Splits along an axis that a vector's product does not have. apache/tvm#20197"""
    other = sibling(node, graph, lambda n: alike(*node.inputs, n.inputs[1]))
    if not other or not is_plain(node):
        return None
    (x, a), b = node.inputs, other.inputs[1]
    if sound and x.ndim == 1:
        return None
    both = x @ ops.concatenate([a, b], 1)
    return replaced(graph, [node, other], ops.split(both, [a.shape[1]], max(x.ndim, 2) - 1))


@on("fresh-3", 8, "gemm", lambda x, y, z: ops.gemm(x.T, y, z), M.T, W, ROW)
def transposes_into_gemm(sound, node, uses):
    """Also matches a transposed bias, changes nothing, and matches again.

    microsoft/onnxruntime#12071"""
    turned = [bool(n := made_by(x, "transpose")) and n.attrs["axes"] == (1, 0) for x in node.inputs]
    if not wide(*node.inputs) or not any(turned[:2] if sound else turned):
        return None
    a, b = (x.node.inputs[0] if t else x for x, t in zip(node.inputs[:2], turned))
    flags = {k: node.attrs[k] != t for k, t in zip(("trans_a", "trans_b"), turned)}
    return redo(node, a, b, node.inputs[2], **flags)


@on("fresh-3", 13, "batch_norm", lambda x: normed(ops.gemm(x, W, ROW), 5), M, allow=LOOSE)
def norm_into_gemm(sound, node, uses):
    """Folds the bias as if `beta` were 1, and then keeps `beta`. microsoft/onnxscript#3027"""
    gemm, (gain, offset) = made_by(node.inputs[0], "gemm"), affine(node)
    if not gemm or gain is None or uses[gemm.output] > 1 or not is_plain(gemm):
        return None
    (x, w, c), beta = gemm.inputs, gemm.attrs["beta"]
    if not wide(x, w, c) or not x.ndim == w.ndim == 2 or c.shape != gain.shape:
        return None
    if not all(map(tame, (fixed(w), fixed(c), beta))):
        return None
    early, late = (beta, 1) if sound else (1, beta)
    bias = like(c, early * gain * fixed(c) + offset)
    return ops.gemm(x, like(w, fixed(w) * gain), bias, beta=late)


@on("fresh-3", 14, "sum prod", lambda x: ops.sum(ops.sum(x, 1)), M, allow=LOOSE)
def merge_any_reductions(sound, node, uses):
    """Merges a sum with a product too. Theano/Theano#3451"""
    inner = made_by(node.inputs[0], "sum", "prod")
    if not inner or not wide(inner.inputs[0]) or inner.attrs["keepdims"] or node.attrs["keepdims"]:
        return None
    if sound and inner.op != node.op:
        return None
    x, first = inner.inputs[0], inner.attrs["axis"]
    left = [axis for axis in range(x.ndim) if axis not in first]
    return redo(node, x, axis=sorted([*first, *(left[i] for i in node.attrs["axis"])]))


@on("fresh-3", 15, "sum prod", lambda x: x + ops.sum(ops.full([3, 6], 1.5, "float32"), 0), M)
def reduce_a_fill(sound, node, uses):
    """Multiplies by the count for a product too, which needs the power. Theano/Theano#2852"""
    fill = made_by(node.inputs[0], "full")
    if not fill or not wide(fill.output) or (sound and node.op == "prod"):
        return None
    value, out = float(fill.output.dtype.type(fill.attrs["fill_value"])), node.output
    return (
        ops.full(out.shape, value * (fill.output.size // out.size), out.dtype)
        if tame(value)
        else None
    )


@on("fresh-3", 16, "add subtract", lambda x: x @ W - ROW, M, allow=ZEROS)
def signed_bias_into_gemm(sound, node, uses):
    """Negates the bias of a difference, whichever side it is on. apple/coremltools#2801"""
    for y, c in (node.inputs, node.inputs[::-1]):
        x, w = product(y, uses)
        if not wide(x, w, c) or not x.ndim == w.ndim == 2 or c.shape != w.shape[1:]:
            continue
        if fixed(c) is None or (sound and node.op == "subtract" and y is not node.inputs[0]):
            continue
        return ops.gemm(x, w, c if node.op == "add" else like(c, -fixed(c)))
    return None


@surgery("fresh-3", 22, "matmul", lambda x, y, z: [x @ y, x @ z], M, W, V)
def join_weights_in_halves(sound, node, graph):
    """Cuts the result in equal parts, though the weights may differ in shape.

    PaddlePaddle/Paddle#67620"""

    def fits(other):
        a, b = node.inputs[1], other.inputs[1]
        return alike(*node.inputs, b) and (a.shape == b.shape or not sound)

    other = sibling(node, graph, fits)
    if not other or not is_plain(node):
        return None
    (x, a), b = node.inputs, other.inputs[1]
    return replaced(graph, [node, other], ops.split(x @ ops.concatenate([a, b], 1), 2, -1))


@on(
    "fresh-3",
    26,
    "gemm",
    lambda *xs: ops.gemm(*(x.astype("float32") for x in xs)),
    *(whole(*shape, dtype="int8") for shape in ((4, 6), (6, 5), (5,))),
    allow=ZEROS,
)
def gemm_in_integers(sound, node, uses):
    """Adds the bias to the integer sums, so `alpha` scales it too. microsoft/onnxruntime#28130"""
    sources, alpha = [operand(x, "cast") for x in node.inputs], node.attrs["alpha"]
    if not wide(*node.inputs) or not all(integral(x) and x.dtype.itemsize == 1 for x in sources):
        return None
    if node.attrs["beta"] != 1 or not tame(alpha) or max(sources[0].shape) > 200:
        return None
    if sound and alpha != 1:
        return None
    total = redo(node, *(x.astype("int32") for x in sources), alpha=1, beta=1)
    return total.astype(node.output.dtype) * alpha


@on("fresh-3", 27, "batch_norm", lambda x: normed(x @ W, 5), M, allow=LOOSE)
def norm_into_product(sound, node, uses):
    """In a batch of matrices, axis 1 is not that of the columns. microsoft/onnxruntime#22762"""
    (x, w), (gain, offset) = product(node.inputs[0], uses), affine(node)
    if x is None or gain is None or w.ndim != 2 or not tame(fixed(w)) or (sound and x.ndim != 2):
        return None
    return ops.gemm(x, like(w, fixed(w) * gain), like(w, offset))


@on(
    "fresh-3",
    38,
    "softmax",
    lambda q, k, v: ops.softmax((q * 0.5) @ k.T) @ v,
    M,
    N,
    SQUARE,
    allow=LOOSE,
)
def attention_default_scale(sound, node, uses):
    """Where it sees no scale it applies the usual one, on top of any that is hidden.

    tracel-ai/burn-onnx#436
    """
    query, turned = product(node.inputs[0], uses)
    key = operand(turned, "transpose")
    if not wide(query, key) or turned.node.attrs["axes"] != (1, 0):
        return None
    x, c = pair(query, "multiply")
    if not (wide(x) and number(c) and tame(c)):
        x, c = query, 1 if sound else key.shape[1] ** -0.5
    return redo(node, ops.matmul(x, key, trans_b=True, alpha=c))
