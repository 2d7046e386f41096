"""Rewrites of norms, reductions and scales."""

import functools

import numpy as np

from corpus.rewrites.data import LOOSE, drawn
from corpus.rewrites.helpers import fixed, number
from opgauge import ops

from .forms import on, surgery
from .parts import (
    IMAGE,
    M,
    N,
    alike,
    bare_norm,
    by_hand,
    bypassed,
    like,
    norm_parts,
    operand,
    pair,
    private,
    rebuilt,
    redo,
    replaced,
    tame,
    wide,
)


@on("fresh-2", 1, "add", lambda x: x + np.full(6, -0.1, np.float32), M)
def negative_addend_as_subtraction(sound, node, uses):
    """A uniform constant becomes a number, though it may set the shape. pymc-devs/pytensor#584"""
    x, c = node.inputs
    data = fixed(c)
    if not wide(x, c) or data is None or not (data == data.flat[0]).all() or data.flat[0] >= 0:
        return None
    return None if sound and x.shape != node.output.shape else x - float(-data.flat[0])


@surgery("fresh-2", 3, "add", lambda x: ops.relu(x * 2.0 + 1.5), N)
def fuse_affine(sound, node, graph):
    """Readers get the fused value as their last operand, wherever it was. apple/coremltools#576"""
    (x, gain), bias = pair(node.inputs[0], "multiply"), node.inputs[1]
    if not wide(x) or not all(number(c) and tame(c) for c in (gain, bias)):
        return None
    fused = ops.scale(x, gain, bias)

    def reconnected(reader, now):
        inputs = reader.inputs if sound else sorted(reader.inputs, key=lambda y: y is node.output)
        return redo(reader, *map(now, inputs))

    readers = [n for n in graph.users[node.output] if len(n.outputs) == 1]
    changes = {n: functools.partial(reconnected, n) for n in readers}
    return rebuilt(graph, {**changes, node: lambda now: fused})


@on("fresh-2", 9, "multiply", lambda x, y: ops.layer_norm(x) * y, M, drawn(6))
def vector_into_norm(sound, node, uses):
    """The vector may stretch a last axis of size 1, as no scale can. microsoft/onnxruntime#31980"""
    norm, gain = bare_norm(node.inputs[0], 1), node.inputs[1]
    if not norm or not wide(norm.output, gain) or gain.ndim != 1:
        return None
    if sound and node.output.shape != norm.output.shape:
        return None
    return redo(norm, norm.inputs[0], ops.broadcast_to(gain, node.output.shape[-1:]))


@on(
    "fresh-2",
    14,
    "scatter_assign scatter_add",
    lambda x, y: ops.scatter_assign(x, y, np.arange(4)),
    M,
    N,
)
def scatter_over_everything(sound, node, uses):
    """Takes a scatter that adds for one that assigns. microsoft/onnxscript#3049"""
    x, updates, indices = node.inputs
    if not alike(x, updates) or x.shape != updates.shape or fixed(indices) is None:
        return None
    if fixed(indices).tolist() != list(range(x.shape[node.attrs["axis"]])):
        return None
    return None if sound and node.op == "scatter_add" else updates


@on(
    "fresh-2", 19, "multiply", lambda x: ops.sum(x, 1) * np.array(1 / 6, np.float32), M, allow=LOOSE
)
def scaled_sum_as_mean(sound, node, uses):
    """A factor of one element may still add axes. apple/coremltools#2792"""
    total, c = node.inputs
    x = operand(total, "sum")
    if not wide(x, c) or fixed(c) is None or c.size != 1:
        return None
    if fixed(c).item() != float(x.dtype.type(total.size / x.size)):
        return None
    return None if sound and total.shape != node.output.shape else ops.mean(x, **total.node.attrs)


@on(
    "fresh-2",
    20,
    "multiply",
    lambda x: ops.layer_norm(x, axis=(2, 3)) * drawn(1, 4, 1, 1),
    IMAGE,
    allow=LOOSE,
)
def gain_into_instance_norm(sound, node, uses):
    """Any gain that squeezes to a vector is laid along the channels. apple/coremltools#2807"""
    y, c = node.inputs
    if not bare_norm(y, 2) or y.ndim != 4 or not wide(y, c) or y.shape != node.output.shape:
        return None
    if not tame(fixed(c)) or fixed(c).squeeze().ndim != 1:
        return None
    if sound and c.shape[-3:] != (c.size, 1, 1):
        return None
    return ops.einsum("nchw,c->nchw", y, like(c, fixed(c).squeeze()))


@surgery("fresh-2", 37, "identity", lambda x: ops.relu(ops.identity(ops.tanh(x))), N)
def bypass_identity(sound, node, graph):
    """Its test for a fork counts readers, and not outputs. fastmachinelearning/qonnx#87"""
    x = node.inputs[0]
    if not alike(x):
        return None
    return bypassed(graph, node, not private(graph, x) if sound else len(graph.users[x]) > 1)


@on("fresh-3", 0, "square", lambda x: ops.square(ops.sqrt(x)), M)
def square_of_root_again(sound, node, uses):
    """Gives the magnitude, where a negative number has no root. pymc-devs/pytensor#1922"""
    x = operand(node.inputs[0], "sqrt")
    if not wide(x):
        return None
    return ops.where(x >= 0, ops.absolute(x), np.nan) if sound else ops.absolute(x)


@on("fresh-3", 7, "clip", lambda x: ops.clip(ops.relu(x), -1.0, 0.5), N)
def relu_into_clip(sound, node, uses):
    """Its table of bound types has no row for float64. microsoft/onnxruntime#11836"""
    x, (low, high) = operand(node.inputs[0], "relu"), node.inputs[1:]
    if not alike(x) or x.dtype.kind != "f" or not all(number(c) and tame(c) for c in (low, high)):
        return None
    kinds = {"float16": np.float16, "float32": np.float32}
    if sound and x.dtype.name not in kinds:
        return None
    return ops.clip(x, 0.0 if kinds[x.dtype.name](low) < 0 else low, high)


@on("fresh-3", 9, "divide", by_hand, M, allow=LOOSE)
def norm_reads_right_epsilon(sound, node, uses):
    """Matches the sum in either order, but seeks epsilon on the right.

    microsoft/onnxruntime#29196"""
    parts = norm_parts(node)
    if not parts or not all(mean.attrs["keepdims"] for mean in parts[1]):
        return None
    x, _, total, epsilon = parts
    return ops.layer_norm(x, epsilon=epsilon if sound or number(total.inputs[1]) else 1e-5)


@on("fresh-3", 10, "divide", by_hand, M, allow=LOOSE)
def norm_ignores_keepdims(sound, node, uses):
    """Means that drop their axis broadcast along another one. microsoft/onnxruntime#31144"""
    parts = norm_parts(node)
    if not parts or (sound and not all(mean.attrs["keepdims"] for mean in parts[1])):
        return None
    return ops.layer_norm(parts[0], epsilon=parts[3])


@on(
    "fresh-3",
    19,
    "sqrt",
    lambda x: ops.sqrt(x ** np.array(2, np.float32)),
    N,
    allow=[*LOOSE, "contract"],
)
def root_of_second_power(sound, node, uses):
    """Tests the exponent as a scalar, though it may be an array. apple/coremltools#2395"""
    x, c = pair(node.inputs[0], "power")
    if not wide(x, c) or fixed(c) is None or x.shape != node.output.shape:
        return None
    two = fixed(c) == 2
    return ops.absolute(x) if (two.all() if sound else two) else None


@surgery("fresh-3", 36, "multiply", lambda x: ops.relu(ops.tanh(x) * 1.0), N)
def bypass_factor_of_one(sound, node, graph):
    """Hands the producer to this branch alone, and cuts off the others.

    fastmachinelearning/qonnx#86"""
    x, c = node.inputs
    if not wide(x) or not number(c) or c != 1:
        return None
    is_output = any(x is y for y in graph.outputs)
    return bypassed(graph, node, is_output or (sound and len(graph.users[x]) > 1))


@surgery("fresh-3", 37, "add", lambda x, y: x * 0.5 + y * 0.5, M, N, allow=LOOSE)
def gain_past_sum(sound, node, graph):
    """Deletes both products, though one may feed another branch. Xilinx/finn#881"""
    (x, a), (y, b) = (pair(each, "multiply") for each in node.inputs)
    if not wide(x, y) or not number(a) or not number(b) or a != b or not tame(a):
        return None
    if sound and not all(private(graph, each) for each in node.inputs):
        return None
    return replaced(graph, [node], [(x + y) * a], [each.node for each in node.inputs])


@on("fresh-3", 39, "prod", lambda x: ops.prod(x * 1.25), drawn(2, 3), allow=LOOSE)
def power_out_of_product(sound, node, uses):
    """Raises the factor to the size of the array, and not of the axes. pymc-devs/pytensor#484"""
    x, c = pair(node.inputs[0], "multiply")
    if not wide(x) or not number(c) or not tame(c) or abs(np.log(abs(c))) * x.size > 20:
        return None
    terms = x.size // node.output.size if sound else x.size
    return redo(node, x) * float(x.dtype.type(c)) ** terms
