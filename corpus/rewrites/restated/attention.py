"""Rewrites of products, attention and frozen layers."""

import itertools
import math

import numpy as np

from corpus.rewrites.convolutions import BORDER, is_spatial
from corpus.rewrites.data import (
    FILTERS,
    IMAGE,
    LOOSE,
    MATRIX,
    RGB,
    RGB_FILTERS,
    SIGNED,
    VECTOR,
    WEIGHTS,
    drawn,
)
from corpus.rewrites.forms import absorbing, at, edit, rule, walk
from corpus.rewrites.helpers import (
    fixed,
    if_same_type,
    key_of,
    made_by,
    moderate,
    operands,
    real,
)
from corpus.rewrites.products import plain_product
from corpus.rewrites.readers import rebuilt
from opgauge import Value, ops

from .parts import is_wide

HEADS = drawn(2, 3, 4, 5) - 1.25


@absorbing(
    "fresh-1", 31, "relu", lambda x, y, z: ops.relu(ops.gemm(x, y, z)), SIGNED, WEIGHTS, drawn(5)
)
def unfuse_bias(sound, node):
    """Moves the bias to the elementwise reader, and leaves `alpha` and `beta` behind.

    pytorch/pytorch#167313"""
    inner = made_by(node.inputs[0], "gemm")
    if not inner or not is_wide(*inner.inputs):
        return None
    (a, b, c), attrs = inner.inputs, inner.attrs
    if sound and (attrs["alpha"] != 1 or attrs["beta"] != 1):
        return None
    return ops.relu(ops.matmul(a, b, attrs["trans_a"], attrs["trans_b"]) + c)


@absorbing(
    "fresh-1",
    32,
    "multiply",
    lambda x, y, z: ops.gemm(x, y, z) * 0.1,
    *(MATRIX, WEIGHTS, drawn(4, 5)),
    allow=LOOSE,
)
def factor_into_gemm(sound, node):
    """A bias that is a vector takes another path, on which the factor misses it.

    jax-ml/jax#39336"""
    inner, factor = made_by(node.inputs[0], "gemm"), node.inputs[1]
    if not inner or not is_wide(*inner.inputs) or not moderate(factor):
        return None
    scaled = {name: inner.attrs[name] * factor for name in ("alpha", "beta")}
    if not all(map(moderate, scaled.values())):
        return None
    if inner.inputs[2].ndim == 1 and not sound:
        del scaled["beta"]
    return ops.gemm(*inner.inputs, **{**inner.attrs, **scaled})


@at("fresh-1", 33, "matmul", lambda x, y, z: (x * y) @ z, MATRIX, VECTOR, WEIGHTS, allow=LOOSE)
def expanding_gain_into_weights(sound, node):
    """It may have been the gain that gave the operand its last axis.

    tensorflow/tensorflow#124109"""
    (x, gain), w = operands(node.inputs[0], "multiply") or (None, None), node.inputs[1]
    if (
        not plain_product(node)
        or not is_wide(x, gain, w)
        or w.ndim != 2
        or gain.shape != w.shape[:1]
    ):
        return None
    if sound and x.shape != node.inputs[0].shape:
        return None
    return x @ (ops.reshape(gain, [gain.size, 1]) * w)


@at("fresh-1", 34, "sum", lambda x, y: ops.sum(x * y, 1), MATRIX, VECTOR, allow=LOOSE)
def product_through_unary_ops(sound, node):
    """Looks for the product through any op of one operand, as if each were a copy.

    llvm/llvm-project#197178"""
    (term,) = node.inputs
    while isinstance(term, Value) and (inner := term.node) and len(inner.inputs) == 1:
        if inner.attrs or (sound and inner.op not in ("identity", "positive")):
            return None
        term = inner.inputs[0]
    x, y = operands(term, "multiply") or (None, None)
    if not is_wide(x, y) or x.ndim != 2 or y.shape != x.shape[1:] or node.attrs["axis"] != (1,):
        return None
    return if_same_type(x @ y, node)


def reads_scores(x, q):
    """Whether `x` comes from a product of `q`, which would then be computed twice."""
    node = x.node
    if node and node.op == "matmul" and node.inputs[0] is q:
        return True
    return bool(node) and any(reads_scores(each, q) for each in node.values)


def permuted_attention(q, k, v, order, axis):
    return ops.softmax(q @ ops.transpose(k, order), axis) @ v


@rule(
    "fresh-1",
    35,
    permuted_attention,
    lambda x, y, z: permuted_attention(x, y, z, [0, 1, 3, 2], -1),
    *(HEADS, HEADS[::-1].copy(), HEADS + 1),
)
def attention_of_permuted_keys(sound, q, k, v, order, axis):
    """Matches any permutation of the keys where the last two axes should change places.

    pytorch/pytorch#195320"""
    if not real(q, k, v) or min(q.ndim, k.ndim) < 2 or reads_scores(v, q):
        return None
    if sound and order != (*range(k.ndim - 2), k.ndim - 1, k.ndim - 2):
        return None
    return ops.softmax(ops.matmul(q, k, trans_b=True), axis) @ v


def scaled_attention(q, k, v, c, axis):
    return ops.softmax(ops.matmul(q, k, trans_b=True) / c, axis) @ v


@rule(
    "fresh-1",
    36,
    scaled_attention,
    lambda x, y, z: scaled_attention(x, y, z, 2.0, -1),
    *(drawn(3, 4) - 1.25, drawn(5, 4) - 1.25, drawn(5, 2)),
    allow=LOOSE,
)
def attention_with_default_scale(sound, q, k, v, c, axis):
    """Matches any divisor, and uses the root of the head's size.

    pytorch/pytorch#174361"""
    if not is_wide(q, k, v) or not q.size or not moderate(c) or reads_scores(v, q):
        return None
    default = math.sqrt(q.shape[-1])
    if sound and c != default:
        return None
    return ops.softmax(ops.matmul(q, k, trans_b=True, alpha=1 / default), axis) @ v


def capped_padded_conv(x, w, width, strides, padding, threshold):
    return ops.relu6(ops.conv2d(ops.pad(x, width), w, strides, padding), threshold)


@rule(
    "fresh-1",
    37,
    capped_padded_conv,
    lambda x, y: capped_padded_conv(x, y, BORDER, 1, 0, 6.0),
    *(IMAGE - 1.25, FILTERS),
    allow=LOOSE,
)
def pad_into_activated_conv(sound, x, w, width, strides, padding, threshold):
    """Copies the convolution's attributes to the fused ops, and not the activation's.

    tensorflow/tensorflow#57515"""
    if not real(x, w) or not x.size or not is_spatial(width):
        return None
    conv = ops.conv2d(x, w, strides, np.add(width[2:], padding).tolist())
    return ops.relu6(conv, threshold) if sound else ops.relu6(conv)


def frozen_conv_norm(x, w=RGB_FILTERS):
    return ops.batch_norm(ops.conv2d(x, w), *drawn(4, 4))


@edit("fresh-1", 38, frozen_conv_norm, RGB, allow=LOOSE)
def norm_into_shared_filters(sound, graph):
    """Nothing else reads the convolution, but another one may use its filters.

    pytorch/pytorch#197539"""

    def private(x):
        readers = sum(each is x for node in graph.nodes for each in node.values)
        return readers == 1 and not any(each is x for each in graph.outputs)

    for node in graph.nodes:
        if node.op != "batch_norm" or node.attrs["training"] or node.attrs["axis"] != 1:
            continue
        conv = made_by(node.inputs[0], "conv2d")
        if (
            not conv
            or conv.attrs["data_format"] != "NCHW"
            or not is_wide(*conv.inputs, *node.inputs)
        ):
            continue
        w = conv.inputs[1]
        arrays = [fixed(x) for x in (w, *node.inputs[1:])]
        if any(x is None for x in arrays) or not private(conv.output) or (sound and not private(w)):
            continue
        filters, scale, bias, mean, variance = map(ops.constant, arrays)
        gain = scale / ops.sqrt(variance + node.attrs["epsilon"])
        scaled = filters * ops.reshape(gain, [gain.size, 1, 1, 1])
        shift = ops.reshape(bias - mean * gain, [gain.size, 1, 1])
        return rebuilt(graph, {w.node: lambda w=scaled: [w], node: lambda y, *_, b=shift: [y + b]})
    return graph


def original_of(memory):
    """The node that a walk is at, as the graph had it. Call this once for each node."""
    return next(memory.setdefault("originals", iter(memory["graph"].nodes)))


def frozen_layer(node):
    """Whether a node is a plain gemm of a graph's input, by constants."""
    if (
        node.op != "gemm"
        or not is_wide(*node.inputs)
        or node.attrs["trans_a"]
        or node.attrs["trans_b"]
    ):
        return False
    x, w, b = node.inputs
    if x.node or fixed(w) is None or fixed(b) is None or x.ndim != 2 or w.ndim != 2:
        return False
    return w.size and b.shape[-1:] == w.shape[1:] and node.attrs["alpha"] == node.attrs["beta"] == 1


def two_layers(x, bias=WEIGHTS[1]):
    return [ops.gemm(x, WEIGHTS, WEIGHTS[0]), ops.gemm(x, WEIGHTS - 1, bias)]


@walk("fresh-1", 39, two_layers, MATRIX, allow=["reassociate"])
def join_frozen_layers(sound, node, memory):
    """Joins the biases as they are, though one may have an axis more than another.

    pytorch/pytorch#121231"""
    old = original_of(memory)
    if not frozen_layer(old):
        return None
    x = old.inputs[0]
    group = [each for each in memory["graph"].nodes if frozen_layer(each) and each.inputs[0] is x]
    if len(group) < 2 or (sound and len({each.inputs[2].shape[:-1] for each in group}) > 1):
        return None
    if x not in memory:
        w, b = (np.concatenate([fixed(each.inputs[i]) for each in group], -1) for i in (1, 2))
        ends = list(itertools.accumulate(each.output.shape[1] for each in group))
        memory[x] = dict(zip(group, ops.split(ops.gemm(x, w, b), ends[:-1], 1)))
    return [memory[x][old]]


@walk("fresh-1", 40, lambda x, y: [ops.scale(x, 2.0), ops.scale(y, 2.0)], MATRIX, SIGNED)
def batch_scales(sound, node, memory):
    """Groups the ops by all their attributes, and gives the batched op only one of them.

    There it is the `alpha` of a subtraction that is lost. pytorch/pytorch#195442"""

    def group_of(each):
        if each.op != "scale" or not real(x := each.inputs[0]) or x.node:
            return None
        return x.type, key_of(each)[2]

    if (group := group_of(original_of(memory))) is None:
        return None
    members = [each.inputs[0] for each in memory["graph"].nodes if group_of(each) == group]
    if len(members) < 2:
        return None
    if group not in memory:
        attrs = node.attrs if sound else {"scale": node.attrs["scale"]}
        joint = ops.scale(ops.stack(members), **attrs)
        memory[group] = {x: joint[i] for i, x in enumerate(members)}
    return [memory[group][node.inputs[0]]]
