"""Dense layers and other products."""

import math

import numpy as np

from corpus.rewrites.data import LOOSE, drawn, whole
from corpus.rewrites.forms import walk
from corpus.rewrites.helpers import (
    fill_of,
    fixed,
    integral,
    made_by,
    number,
)
from corpus.rewrites.restated.forms import on, surgery
from corpus.rewrites.restated.parts import (
    OTHER,
    REORDERED,
    ROW,
    SQUARE,
    ZEROS,
    M,
    N,
    V,
    W,
    alike,
    broadcasts,
    by_small,
    is_plain,
    like,
    operand,
    pair,
    private,
    product,
    redo,
    replaced,
    tame,
    wide,
)
from opgauge import Graph, ops


def two_products(x, y, z, w):
    return x @ y + z @ w


@on("fresh-8", 4, "add", two_products, M, W, N, V, allow=REORDERED)
def two_products_as_gemm(sound, node, uses):
    """It may be the product inside the gemm that is broadcast. pytorch/pytorch#100679"""
    (a, b), (c, d) = (product(x, uses) for x in node.inputs)
    if not wide(a, b, c, d) or any(x.ndim != 2 for x in (a, b, c, d)):
        return None
    if sound and node.inputs[0].shape != node.output.shape:
        return None
    return ops.gemm(a, b, node.inputs[1])


def scaled_layer(x):
    y = x @ W
    return [(y + ROW) * 0.125, y]


@surgery("fresh-8", 11, "multiply", lambda x: scaled_layer(x)[0], M, allow=LOOSE)
def gain_into_query_layer(sound, node, graph):
    """Counts the readers of the sum, and not those of the product below it.

    bytedance/byteir#493"""
    total, gain = node.inputs
    y, bias = pair(total, "add")
    layer = made_by(y, "matmul")
    if not layer or not number(gain) or not tame(gain) or not wide(*layer.inputs, bias):
        return None
    x, w = layer.inputs
    if not tame(fixed(w)) or not tame(fixed(bias)) or not is_plain(layer):
        return None
    if not private(graph, total) or (sound and not private(graph, y)):
        return None
    scaled = x @ like(w, fixed(w) * gain)
    return replaced(graph, [layer, node], [scaled, scaled + like(bias, fixed(bias) * gain)])


def pairwise_interactions(x, y, alpha=1):
    return ops.square(ops.matmul(x, y, alpha=alpha)) - ops.square(x) @ ops.square(y)


@on("fresh-8", 25, "subtract", pairwise_interactions, M, W, allow=REORDERED)
def fuse_squared_products(sound, node, uses):
    """The fused op has no `alpha` for either product. PaddlePaddle/Paddle#37838"""
    products = (
        made_by(operand(node.inputs[0], "square"), "matmul"),
        made_by(node.inputs[1], "matmul"),
    )
    if not all(products) or any(v for n in products for k, v in n.attrs.items() if "trans" in k):
        return None
    (x, y), (xx, yy) = (n.inputs for n in products)
    if operand(xx, "square") is not x or operand(yy, "square") is not y:
        return None
    if any(uses[each] > 1 for each in (*node.inputs, products[0].output)):
        return None
    if not wide(x, y) or not x.ndim == y.ndim == 2 or (sound and not all(map(is_plain, products))):
        return None
    both = ops.stack([x, xx]) @ ops.stack([y, yy])
    return ops.square(both[0]) - both[1]


@surgery("fresh-8", 36, "matmul", lambda x, y, z, w: [x @ y, z @ w], M, W, N, V, allow=REORDERED)
def batch_products(sound, node, graph):
    """One of the two may need the other's result. ROCm/AMDMIGraphX#5250"""

    def fits(each):
        if each.op != "matmul" or not is_plain(each) or not wide(*each.inputs):
            return False
        return all(x.ndim == 2 and x.type == y.type for x, y in zip(each.inputs, node.inputs))

    if not fits(node):
        return None
    for later in filter(fits, graph.nodes[graph.nodes.index(node) + 1 :]):
        if not sound or node not in Graph.of(graph.inputs, later.inputs).nodes:
            a, b = (ops.stack(both) for both in zip(node.inputs, later.inputs))
            y = a @ b
            return replaced(graph, [node, later], [y[0], y[1]], [node, later])
    return None


@on("fresh-9", 13, "add", lambda x, w, y: x @ w + y, M, W, drawn(4, 5), allow=REORDERED)
def second_sum_into_layer(sound, node, uses):
    """The fused op has room for one addend, and may have one. openvinotoolkit/openvino#9595

    There the layer is a convolution. That the first addend is lost is our reading of it.
    """
    y, addend = node.inputs
    layer = made_by(y, "matmul") if sound else made_by(y, "matmul", "gemm")
    if not layer or not is_plain(layer) or not wide(*layer.inputs, addend):
        return None
    a, b = layer.inputs[:2]
    if not a.ndim == b.ndim == 2 or addend.shape != y.shape or uses[y] > 1:
        return None
    return ops.gemm(a, b, addend)


def scaled_product(x, w, gains=(2, 2, 2, 2, 2)):
    return (x @ w) * ops.constant(np.float32(gains))


@on("fresh-9", 18, "multiply", scaled_product, M, W, allow=LOOSE)
def first_gain_into_alpha(sound, node, uses):
    """Takes the first element of a constant for all of them. openxla/xla#13054

    The report shows that equal gains are right, and by how much others are off. The rest is our
    reading of it.
    """
    (y, gains), (a, b) = node.inputs, product(node.inputs[0], uses)
    if not wide(a, b, gains) or not tame(fixed(gains)) or not broadcasts(gains, y.shape):
        return None
    first, uniform = fill_of(gains)
    if sound and not uniform:
        return None
    return redo(y.node, a, b, alpha=float(first))


def two_biased_layers(x, b, c):
    return [x @ W + b, x @ V + c]


def layer_of_leaves(node):
    """The operand, the weights and the bias of `x @ w + b`, if `w` and `b` are leaves; or None."""
    layer = made_by(node.inputs[0], "matmul") if node.op == "add" else None
    if not layer or not is_plain(layer):
        return None
    (x, w), bias = layer.inputs, node.inputs[1]
    fits = wide(x, w, bias) and x.ndim == w.ndim == 2 and 0 < bias.ndim <= 2
    leaves = fits and all(v.node is None or made_by(v, "constant") for v in (w, bias))
    return (x, w, bias) if leaves else None


@surgery("fresh-10", 7, "add", two_biased_layers, M, ROW, ROW + 1, allow=REORDERED)
def join_broadcast_biases(sound, node, graph):
    """Joins the biases along their last axis, which may be one that is broadcast.

    apache/tvm#20243, where a review caught it"""
    if not (first := layer_of_leaves(node)):
        return None
    x, w, b = first
    for other in graph.nodes:
        again, v, c = layer_of_leaves(other) or (None, None, None)
        if other is node or again is not x or b.shape[:-1] != c.shape[:-1]:
            continue
        if sound and (b.shape[-1], c.shape[-1]) != (w.shape[1], v.shape[1]):
            continue
        if not all(private(graph, each.inputs[0]) for each in (node, other)):
            continue
        y = x @ ops.concatenate([w, v], 1) + ops.concatenate([b, c], -1)
        return replaced(graph, [node, other], ops.split(y, [w.shape[1]], 1))
    return None


@on("fresh-10", 36, "add", lambda x, w, b: x @ w + b, drawn(2, 4, 6), W, ROW, allow=REORDERED)
def batched_weights_as_layer(sound, node, uses):
    """The layer takes its weights for a matrix, and they may have more axes.

    PaddlePaddle/Paddle#37694"""
    (x, w), bias = product(node.inputs[0], uses), node.inputs[1]
    if not wide(x, w, bias) or min(x.ndim, w.ndim) < 2 or bias.shape != w.shape[-1:]:
        return None
    if sound and w.ndim > 2:
        return None
    depth = x.shape[-1]
    y = ops.gemm(ops.reshape(x, [-1, depth]), ops.reshape(w, [depth, -1]), bias)
    return ops.reshape(y, [*x.shape[:-1], -1])


@on("fresh-10", 38, "matmul", ops.matmul, M, drawn(6), allow=REORDERED)
def vector_product_without_flags(sound, node, uses):
    """The paths for a vector never look whether the matrix is transposed.

    hw-native-sys/pypto#2333"""
    (a, b), attrs = node.inputs, node.attrs
    if not wide(a, b) or {a.ndim, b.ndim} != {1, 2} or attrs["alpha"] != 1 or attrs["trans_out"]:
        return None
    if attrs["trans_a" if a.ndim == 1 else "trans_b"]:
        return None
    if a.ndim == 2:
        return ops.sum((a.T if sound and attrs["trans_a"] else a) * b, 1)
    return ops.sum(ops.expand_dims(a, 1) * (b.T if sound and attrs["trans_b"] else b), 0)


@walk("fresh-10", 39, ops.matmul, drawn(2, 4, 6), W, allow=REORDERED)
def vector_stretched_over_batches(sound, node, memory):
    """A vector that is given the batch's axes becomes a matrix. cvxpy/cvxpy#3386"""
    if node.op != "matmul" or not wide(*node.inputs) or not is_plain(node):
        return None
    a, b = node.inputs
    if a.shape[:-2] == b.shape[:-2] or (sound and min(a.ndim, b.ndim) < 2):
        return None
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return [redo(node, *(ops.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b)))]


@on("fresh-10", 40, "matmul", ops.matmul, drawn(2, 4, 6), drawn(2, 6, 5), allow=REORDERED)
def batches_by_squeezed_slices(sound, node, uses):
    """Cutting one batch out drops every axis of length 1. gorgonia/gorgonia#552"""
    a, b = node.inputs
    if not wide(a, b) or not is_plain(node) or not a.ndim == b.ndim == 3:
        return None
    if a.shape[0] != b.shape[0] or a.shape[0] > 8:
        return None
    axis, count = 0 if sound else None, a.shape[0]
    lefts, rights = ([ops.squeeze(x[i : i + 1], axis) for i in range(count)] for x in (a, b))
    return ops.stack([left @ right for left, right in zip(lefts, rights)])


def stored_layer(x, w, c):
    return ops.gemm(x, w, c, trans_b=True)


@on("fresh-11", 1, "gemm", stored_layer, M, W.T, ROW, allow=REORDERED)
def gemm_as_inner_product(sound, node, uses):
    """The layer has neither flags nor factors, and the gemm's are not read.

    AlexMontgomerie/fpgaconvnet-model#31"""
    usual = {"trans_a": False, "trans_b": True, "alpha": 1, "beta": 1}
    if not wide(*node.inputs) or (sound and dict(node.attrs) != usual):
        return None
    x, w, c = node.inputs
    return ops.matmul(x, w, trans_b=True) + c if x.ndim == w.ndim == 2 else None


def integer_layer(q, w):
    sums = q @ w
    return [sums.astype("float32") * 0.125, ops.relu(sums)]


@surgery(
    "fresh-11",
    28,
    "multiply",
    lambda q, w: integer_layer(q, w)[0],
    whole(4, 6),
    whole(6, 5),
    allow=ZEROS,
)
def layer_dequantises_for_all(sound, node, graph):
    """The layer now gives floats, though another reader wants its integers. apache/mxnet#20323"""
    widened, scale = node.inputs
    sums = operand(widened, "cast")
    if not integral(sums) or not made_by(sums, "matmul") or not wide(widened):
        return None
    if not number(scale) or not tame(scale):
        return None
    if sound and not (private(graph, sums) and private(graph, widened)):
        return None
    fused = ops.scale(sums.astype(widened.dtype), scale)
    return replaced(graph, [sums.node, node], [fused, fused])


def hot_rows(ids, axis=-1):
    return ops.one_hot(ids, 6, axis, dtype="float32") @ ops.constant(W)


@on("fresh-12", 8, "matmul", hot_rows, np.int32([4, 0, 2]), allow=ZEROS)
def hot_axis_by_rank_of_indices(sound, node, uses):
    """The result has one axis more than the indices, so their last is not its last.

    apple/coremltools#2789"""
    hot, table = made_by(node.inputs[0], "one_hot"), node.inputs[1]
    if not hot or not wide(*node.inputs) or not is_plain(node) or not tame(fixed(table)):
        return None
    ids, attrs = hot.inputs[0], hot.attrs
    if not integral(ids) or table.ndim != 2 or (attrs["on_value"], attrs["off_value"]) != (1, 0):
        return None
    last = attrs["axis"] == ids.ndim or (not sound and attrs["axis"] == ids.ndim - 1)
    return ops.take(table, ids, 0) if last else None


@walk("fresh-12", 34, ops.matmul, drawn(2, 4, 6), drawn(1, 6, 5), allow=REORDERED)
def batch_index_stops_at_the_last(sound, node, memory):
    """That broadcasts a single matrix, and not several. tensorflow/tfjs#7062"""
    if node.op != "matmul" or not wide(*node.inputs) or not is_plain(node):
        return None
    if any(x.ndim < 3 for x in node.inputs):
        return None
    batch = node.output.shape[:-2]

    def stacked(x):
        count = math.prod(x.shape[:-2])
        places = np.broadcast_to(np.arange(count).reshape(x.shape[:-2]), batch).ravel()
        places = places if sound else np.minimum(np.arange(places.size), count - 1)
        return ops.take(ops.reshape(x, [count, *x.shape[-2:]]), places, 0)

    return [ops.reshape(redo(node, *map(stacked, node.inputs)), node.output.shape)]


@on("fresh-12", 35, "matmul", ops.matmul, M, drawn(1, 6, 5), allow=REORDERED)
def batches_reshaped_into_columns(sound, node, uses):
    """A reshape merges batches into rows, and not into columns. huggingface/candle#3960"""
    a, b = node.inputs
    if not wide(a, b) or not is_plain(node) or (a.ndim, b.ndim) != (2, 3):
        return None
    batches, depth, width = b.shape
    if not sound:
        return ops.reshape(a @ ops.reshape(b, [depth, -1]), node.output.shape)
    y = a @ ops.reshape(ops.transpose(b, [1, 0, 2]), [depth, -1])
    return ops.transpose(ops.reshape(y, [-1, batches, width]), [1, 0, 2])


def stored_bias_layer(x, w, dtype="float32"):
    return x @ w + ops.constant(ROW.astype(dtype))


@on("fresh-13", 21, "add", stored_bias_layer, M, W, allow=REORDERED)
def bias_bytes_in_result_dtype(sound, node, uses):
    """Reads the bias's buffer as if it had the result's dtype.

    trymirai/uzu#481, where a review caught it"""
    (x, w), bias = product(node.inputs[0], uses), fixed(node.inputs[1])
    if x is None or not x.ndim == w.ndim == 2 or not tame(bias) or bias.dtype.kind != "f":
        return None
    if bias.shape != w.shape[1:] or node.output.dtype != x.dtype:
        return None
    if not sound:
        bias = np.frombuffer(bias.tobytes().ljust(bias.size * x.dtype.itemsize, b"\0"), x.dtype)
    return ops.gemm(x, w, like(x, bias))


def two_matrices(node):
    """The operands of a matmul of two float matrices with no flags, or two Nones."""
    fits = node.op == "matmul" and wide(*node.inputs) and is_plain(node)
    return node.inputs if fits and all(x.ndim == 2 for x in node.inputs) else (None, None)


@walk("fresh-13", 22, ops.matmul, drawn(3, 8), drawn(8, 5), allow=REORDERED)
def partition_reads_a_whole_tile(sound, node, memory):
    """A part of the summed axis that is shorter than a tile reads into the next.

    ml-explore/mlx#3854"""
    a, b = two_matrices(node)
    if a is None or a.shape[1] < 2:
        return None
    half = a.shape[1] // 2
    stop = half if sound else max(half, 4)
    return [a[:, :stop] @ b[:stop] + a[:, half:] @ b[half:]]


def parity_product(a, b):
    return (a.astype("int32") @ b.astype("int32")) % 2


@on("fresh-13", 29, "remainder", parity_product, np.eye(4, dtype=bool)[::-1], OTHER > 0)
def one_bit_sum_as_or(sound, node, uses):
    """One-bit integers add by `xor`, and the product of booleans by `or`.

    llvm/llvm-project#198235"""
    total, modulus = by_small(node.output, "remainder")
    if modulus != 2 or not (inner := made_by(total, "matmul")) or not is_plain(inner):
        return None
    a, b = (operand(x, "cast") for x in inner.inputs)
    if not alike(a, b) or a.dtype != bool or not a.ndim == b.ndim == 2 or a.shape[1] > 16:
        return None
    result, *terms = (a[:, k : k + 1] & b[k : k + 1] for k in range(a.shape[1]))
    for term in terms:
        result = result ^ term if sound else result | term
    return result.astype(total.dtype)


def by_stored_rows(a, b):
    return ops.matmul(a, b, trans_b=True)


@on("fresh-13", 33, "matmul", by_stored_rows, SQUARE, OTHER, allow=REORDERED)
def offsets_swapped_on_every_turn(sound, node, uses):
    """The swap is in the inner loop, and spoils the outer loop's offset.

    intel/graph-compiler#410"""
    a, b = node.inputs
    if not node.attrs["trans_b"] or not wide(a, b) or b.ndim != 2:
        return None
    if any(n % 4 or n > 16 for n in b.shape):
        return None
    bands = []
    for i in range(0, b.shape[1], 4):
        row, tiles = i, []
        for j in range(0, b.shape[0], 4):
            row, column = j, i if sound else row
            tiles.append(ops.transpose(b[row : row + 4, column : column + 4], [1, 0]))
        bands.append(ops.concatenate(tiles, 1))
    return redo(node, a, ops.concatenate(bands, 0), trans_b=False)


@walk("fresh-13", 35, ops.matmul, M, W, allow=REORDERED)
def inner_tile_by_relative_offset(sound, node, memory):
    """Finds a tile's weights by its place within the outer tile.

    pulp-platform/Deeploy#183, where a review caught it"""
    a, b = two_matrices(node)
    if a is None or (width := b.shape[1]) > 64:
        return None
    tiles = []
    for start in range(0, width, 4):
        offset = start if sound else start % 8
        tiles.append(a @ b[:, offset : offset + min(4, width - start)])
    return [ops.concatenate(tiles, 1)]
