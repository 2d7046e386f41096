"""Products and factorisations of matrices."""

import collections

import numpy as np

from corpus.rewrites.data import LOOSE, drawn, whole
from corpus.rewrites.helpers import (
    fixed,
    integral,
    made_by,
    number,
)
from corpus.rewrites.restated.forms import on, surgery
from corpus.rewrites.restated.parts import (
    ROW,
    ZEROS,
    M,
    N,
    V,
    W,
    alike,
    is_plain,
    like,
    operand,
    private,
    product,
    replaced,
    tame,
    wide,
)
from opgauge import ops


@on("fresh-4", 3, "add", lambda x, y, z: x @ y + z, M, W, ROW, allow=ZEROS)
def bias_of_any_dtype_into_gemm(sound, node, uses):
    """The fused op has one dtype, and the bias may have a wider one. pytorch/pytorch#159492"""
    (x, w), c = product(node.inputs[0], uses), node.inputs[1]
    if x is None or not alike(c) or not x.ndim == w.ndim == 2 or c.shape != w.shape[1:]:
        return None
    if alike(x, c):
        return ops.gemm(x, w, c)
    return None if sound else ops.gemm(x, w, c.astype(x.dtype))


@on("fresh-4", 7, "add", lambda x: x @ W + ROW, M, allow=ZEROS)
def bias_for_each_unit(sound, node, uses):
    """Keeps one number for each column, though the addend may differ from row to row.

    tensorflow/tensorflow#30232"""
    (x, w), c = product(node.inputs[0], uses), node.inputs[1]
    if not wide(x, w, c) or fixed(c) is None or not x.ndim == w.ndim == 2:
        return None
    units = w.shape[1]
    if c.shape[-1:] != (units,) or node.output.shape != node.inputs[0].shape:
        return None
    if sound and c.size != units:
        return None
    return ops.gemm(x, w, like(c, fixed(c).ravel()[:units]))


def flipped(x):
    return ops.transpose(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


@on(
    "fresh-4",
    22,
    "cholesky",
    lambda x: ops.cholesky(x @ x.T + np.eye(4, dtype="float32"), upper=True),
    N,
)
def upper_factor_from_lower(sound, node, uses):
    """Reads the other triangle, and only one of them need be filled in. pymc-devs/pytensor#1492"""
    a = node.inputs[0]
    if not wide(a) or not node.attrs["upper"]:
        return None
    return flipped(ops.cholesky(flipped(a) if sound else a))


@on("fresh-4", 34, "multiply", lambda x: (y := x @ W) * ops.sigmoid(y), N)
def silu_of_one_producer(sound, node, uses):
    """Compares the ops that made the two operands, and one op may make several.

    tensorflow/tensorflow#61334"""
    x, y = node.inputs[0], operand(node.inputs[1], "sigmoid")
    if not wide(x, y):
        return None
    same = x is y or (not sound and x.node is not None and x.node is y.node)
    return ops.silu(x) if same else None


def labels_of(node):
    """The labels of each operand of an einsum and of its result, if all are spelled out."""
    terms, arrow, result = node.attrs["subscripts"].replace(" ", "").partition("->")
    return (terms.split(","), result) if arrow and "." not in terms else ([], "")


@on(
    "fresh-4",
    39,
    "einsum",
    lambda *xs: ops.einsum("ij,jk,kl->il", *xs),
    whole(3, 3),
    whole(3, 3).T + 1,
    whole(3, 2),
)
def einsum_in_pairs(sound, node, uses):
    """Counts the terms that have a label, and strikes off each time that it occurs.

    robertknight/rten#1368"""
    terms, result = labels_of(node)
    if len(terms) != 3 or not alike(*node.inputs) or not integral(node.inputs[0]):
        return None
    left = collections.Counter(label for term in terms for label in set(term))
    for term in terms[:2]:
        left.subtract(set(term) if sound else term)
    seen = dict.fromkeys(terms[0] + terms[1])
    kept = "".join(label for label in seen if left[label] > 0 or label in result)
    first = ops.einsum(f"{terms[0]},{terms[1]}->{kept}", *node.inputs[:2])
    return ops.einsum(f"{kept},{terms[2]}->{result}", first, node.inputs[2])


@on("fresh-4", 40, "einsum", lambda x: ops.einsum("jii->j", x), drawn(3, 3, 3))
def diagonal_before_einsum(sound, node, uses):
    """Moves the diagonal's axis to the end, and leaves its label where it was.

    tinygrad/tinygrad#18229"""
    (terms, result), x = labels_of(node), node.inputs[0]
    if len(terms) != 1 or not wide(x) or len(set(terms[0])) != x.ndim - 1:
        return None
    (term,) = terms
    twice = [i for i, label in enumerate(term) if term.count(label) == 2]
    rest, n = [i for i in range(x.ndim) if i not in twice], x.shape[twice[0]]
    if x.shape[twice[1]] != n:
        return None
    flat = ops.reshape(ops.transpose(x, rest + twice), [*(x.shape[i] for i in rest), n * n])
    order = [*rest, twice[0]] if sound else sorted([*rest, twice[0]])
    return ops.einsum("".join(term[i] for i in order) + "->" + result, flat[..., :: n + 1])


@on("fresh-5", 25, "matmul", lambda x: x @ W, M, allow=ZEROS)
def product_as_linear(sound, node, uses):
    """Stores the weights turned, as a layer does, though they may not be a matrix.

    pytorch/pytorch#40751"""
    x, w = node.inputs
    if not wide(x, w) or fixed(w) is None or not is_plain(node) or (sound and w.ndim != 2):
        return None
    return ops.matmul(x, like(w, fixed(w).T), trans_b=True)


@surgery("fresh-5", 29, "clip", lambda x: ops.clip(ops.relu(x @ V), 0, 4), M, allow=ZEROS)
def relu_into_its_producer(sound, node, graph):
    """The clip does the relu's work, so its producer takes its place. An input has no producer.

    microsoft/onnxruntime#12542. There a quantiser's range stands for the clip.
    """
    active, low, high = node.inputs
    x = operand(active, "relu")
    if not wide(x) or not private(graph, active) or not number(low) or not number(high):
        return None
    if not 0 <= low <= high or (sound and x.node is None):
        return None
    renamed = [active.node] if x.node else []
    return replaced(graph, renamed, [x], [active.node])


@on("fresh-5", 32, "matmul", lambda x: ops.relu(x @ W) @ drawn(5, 3), N, allow=LOOSE)
def equalise_layers(sound, node, uses):
    """Moves gains across an activation. A relu6 would not let them pass, so it becomes a relu.

    qualcomm/aimet#525"""
    if not is_plain(node):
        return None
    active, v = node.inputs
    first = made_by(operand(active, *(["relu"] if sound else ["relu", "relu6"])), "matmul")
    if not first or not is_plain(first) or not wide(*first.inputs, v):
        return None
    x, w = first.inputs
    if uses[first.output] > 1 or uses[active] > 1:
        return None
    if not all(tame(fixed(each)) and each.ndim == 2 for each in (w, v)):
        return None
    gains = np.sqrt(abs(fixed(w)).max(0) / abs(fixed(v)).max(1))
    if np.allclose(gains, 1, rtol=1e-3):
        return None
    return ops.relu(x @ like(w, fixed(w) / gains)) @ like(v, fixed(v) * gains[:, None])


def flattened_product(x):
    order = [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2]
    return ops.reshape(ops.transpose(x, order), [-1, 6]) @ W


@on("fresh-5", 39, "matmul", flattened_product, drawn(4, 2, 3), allow=LOOSE)
def reorder_weights_instead(sound, node, uses):
    """Takes the summed axes for neighbours, though one of length 1 may come before the rows.

    tensorflow/tensorflow#28583"""
    flat, w = node.inputs
    turn = made_by(operand(flat, "reshape"), "transpose")
    if not turn or not wide(flat, w) or fixed(w) is None or not is_plain(node):
        return None
    shape, order = turn.output.shape, turn.attrs["axes"]
    rows = next((i for i, n in enumerate(shape) if n > 1), None)
    if not flat.ndim == w.ndim == 2 or rows is None or shape[rows] != flat.shape[0]:
        return None
    summed = [i for i in range(len(shape)) if i != rows]
    if order[rows] != rows or (sound and rows):
        return None
    back = [order.index(i) - summed[0] for i in summed]
    blocks = ops.reshape(w, [*(shape[i] for i in summed), w.shape[1]])
    moved = ops.reshape(ops.transpose(blocks, [*back, len(summed)]), w.shape)
    return ops.reshape(turn.inputs[0], flat.shape) @ moved


def product_in_a_batch(x, y, shape=(4, 5)):
    return ops.reshape(ops.reshape(x, [1, -1, 6]) @ ops.reshape(y, [1, 6, -1]), shape)


@on("fresh-5", 40, "reshape", product_in_a_batch, M, W, allow=ZEROS)
def drop_reshapes_around_product(sound, node, uses):
    """In working out the shape, one vector among the operands costs both their axes.

    microsoft/onnxscript#1512

    The report gives the wrong shape. That a rewrite then goes wrong is our reading of it.
    """
    a, b = product(node.inputs[0], uses)
    x, y = operand(a, "reshape"), operand(b, "reshape")
    if not wide(x, y) or not {x.ndim, y.ndim} <= {1, 2}:
        return None
    left, right = (1, *x.shape)[-2:], (*y.shape, 1)[:2]
    if (a.shape[-2:], b.shape[-2:]) != (left, right):
        return None
    shape = (*x.shape[:-1], *y.shape[1:]) if sound or x.ndim == y.ndim == 2 else ()
    return x @ y if shape == node.output.shape else None
