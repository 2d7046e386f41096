"""Sums, products and scans."""

import numpy as np

from corpus.rewrites.data import drawn, whole
from corpus.rewrites.forms import walk
from corpus.rewrites.helpers import (
    along,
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
    filled_up,
    like,
    operand,
    private,
    redo,
    replaced,
    wide,
)
from opgauge import ops


@on("fresh-8", 16, "cumsum", lambda x: ops.cumsum(ops.exp(x), 1), N, allow=REORDERED)
def mask_after_exponential(sound, node, uses):
    """A later term that overflows is multiplied by 0. tinygrad/tinygrad#10880"""
    x = node.inputs[0]
    if not wide(x) or not made_by(x, "exp") or node.attrs["axis"] != x.ndim - 1:
        return None
    if x.shape[-1] > 32:
        return None
    earlier, terms = np.tri(x.shape[-1], dtype=bool), ops.expand_dims(x, -2)
    kept = ops.where(ops.constant(earlier), terms, 0) if sound else terms * like(x, earlier)
    return ops.sum(kept, -1)


@walk("fresh-8", 35, lambda x, y: ops.sum(x * y, 1), M, N, allow=REORDERED)
def pad_operands_of_sum(sound, node, memory):
    """Zeros do no harm to a sum, unless they are divided first. tinygrad/tinygrad#2935"""
    if node.op != "sum" or len(axes := node.attrs["axis"]) != 1:
        return None
    terms = made_by(node.inputs[0], "add", "subtract", "multiply", "divide")
    if not terms or not wide(*terms.inputs) or terms.inputs[0].shape != terms.inputs[1].shape:
        return None
    if sound and terms.op == "divide":
        return None
    return [redo(node, redo(terms, *(filled_up(x, axes[0], 32) for x in terms.inputs)))]


@on("fresh-9", 28, "sum", lambda x: ops.sum(x, (2, 3)), IMAGE + 2, allow=[*REORDERED, "subnormals"])
def sum_as_scaled_average(sound, node, uses):
    """The average stays in the operand's dtype, which may hold no fraction.

    openvinotoolkit/openvino#2016"""
    x = node.inputs[0]
    if not (wide(x) or (integral(x) and x.size and not sound)):
        return None
    average = ops.mean(x, node.attrs["axis"], node.attrs["keepdims"])
    return average.astype(node.output.dtype) * (x.size // node.output.size)


def activated_flat(x):
    y = ops.relu(ops.reshape(x, [6, 4]))
    return [ops.reshape(y, x.shape), ops.sum(y, 1)]


@surgery("fresh-9", 34, "reshape", lambda x: activated_flat(x)[0], N)
def strip_reshapes_around_op(sound, node, graph):
    """The op between them changes its shape for its other readers too. enpasos/jax2onnx#179"""
    middle = made_by(node.inputs[0], "relu", "relu6", "sigmoid", "tanh")
    x = operand(middle.inputs[0], "reshape") if middle else None
    if not wide(x) or x.shape != node.output.shape:
        return None
    if any(y is middle.output for y in graph.outputs):
        return None
    if sound and not private(graph, middle.output):
        return None
    y = redo(middle, x)
    return replaced(graph, [middle, node], [y, y])


@on("fresh-10", 14, "sum", lambda x: ops.sum(x, 0), whole(4, 6))
def truths_added_as_truths(sound, node, uses):
    """The sum of two booleans is their `or`, unless they are widened first. r-xla/anvl#464"""
    x, axes = node.inputs[0], node.attrs["axis"]
    if not integral(x, "biu") or not x.size or len(axes) != 1 or x.shape[axes[0]] > 8:
        return None
    if sound or x.dtype.kind != "b":
        x = x.astype(node.output.dtype)
    total, *others = (along(x, axes[0], i, i + 1) for i in range(x.shape[axes[0]]))
    for term in others:
        total = total + term
    return ops.reshape(total.astype(node.output.dtype), node.output.shape)


@on("fresh-10", 16, "any", lambda x: ops.any(ops.isnan(x)), np.float32([1, np.nan, 3]))
def nan_found_by_total(sound, node, uses):
    """Opposite infinities add up to NaN too. tracel-ai/burn#5046"""
    x = operand(node.inputs[0], "isnan")
    if not wide(x):
        return None
    return ops.isnan((ops.max if sound else ops.sum)(x, **node.attrs))


def reduced_view(x, shape=(4, 1, 6)):
    return ops.sum(ops.reshape(x, shape), 0)


@on("fresh-11", 18, "sum mean max min", reduced_view, M, allow=REORDERED)
def any_new_axis_as_unit(sound, node, uses):
    """Takes a reshape that splits the last axis for one that adds axes of length 1.

    openvinotoolkit/openvino#36134"""
    view, axes = node.inputs[0], node.attrs["axis"]
    x = operand(view, "reshape")
    if not wide(x) or view.ndim <= x.ndim or not axes:
        return None
    old = []
    for axis, n in enumerate(view.shape):
        if len(old) < x.ndim and n == x.shape[len(old)]:
            old.append(axis)
    if not set(axes) <= set(old) or (sound and len(old) < x.ndim):
        return None
    y = redo(node, x, axis=tuple(map(old.index, axes)), keepdims=True)
    y = ops.expand_dims(y, [axis for axis in range(view.ndim) if axis not in old])
    return y if node.attrs["keepdims"] else ops.squeeze(y, axes)


@on("fresh-11", 32, "sum max", lambda x: ops.sum(x, 1), drawn(4, 8), allow=REORDERED)
def butterfly_of_any_width(sound, node, uses):
    """Halving reaches only as many lanes as the largest power of two. tile-ai/tilelang#2542"""
    x, axes = node.inputs[0], node.attrs["axis"]
    if not wide(x) or len(axes) != 1 or not 1 < x.shape[axes[0]] <= 64:
        return None
    axis, combine = axes[0], ops.add if node.op == "sum" else ops.maximum
    width = 1 << (x.shape[axis].bit_length() - 1)
    if sound and width != x.shape[axis]:
        return None
    while width := width // 2:
        x = combine(along(x, axis, 0, width), along(x, axis, width, 2 * width))
    return ops.reshape(x, node.output.shape)


def two_row_sums(x, y):
    return ops.sum(x, 1), ops.sum(y, 1)


@surgery("fresh-12", 22, "sum max", two_row_sums, M, N, allow=REORDERED)
def fuse_reductions_of_any_dtypes(sound, node, graph):
    """Compares the operands' shapes, and not their dtypes. ROCm/AMDMIGraphX#4112"""
    x = node.inputs[0]
    for other in graph.nodes:
        if other is node or other.op != node.op or other.attrs != node.attrs:
            continue
        y = other.inputs[0]
        if not all(wide(v) and v.node is None for v in (x, y)) or x.shape != y.shape:
            continue
        if x.dtype == y.dtype or not sound:
            both = redo(node, ops.stack([x, y]), axis=tuple(a + 1 for a in node.attrs["axis"]))
            return replaced(graph, [node, other], [both[0], both[1]])
    return None


@walk("fresh-12", 25, lambda x: ops.cumsum(x, 1), M, allow=REORDERED)
def blocks_of_cumsum_without_carry(sound, node, memory):
    """Each block of 8 starts from 0 again. openfheorg/openfhe-numpy#85"""
    if node.op != "cumsum" or not alike(x := node.inputs[0]) or not (wide(x) or integral(x)):
        return None
    if (axis := node.attrs["axis"]) is None or not x.ndim or x.shape[axis] > 128:
        return None
    blocks = []
    for start in range(0, x.shape[axis], 8):
        block = redo(node, along(x, axis, start, start + 8))
        blocks.append(block + along(blocks[-1], axis, 7, 8) if sound and blocks else block)
    return [ops.concatenate(blocks, axis)]


@on("fresh-12", 36, "prod any all", lambda x: ops.prod(x, (0, 1), True), whole(2, 3, 4))
def axes_reduced_front_to_back(sound, node, uses):
    """Each axis that goes renumbers the later ones. keras-team/keras#22906"""
    x, axes = node.inputs[0], node.attrs["axis"]
    if not alike(x) or len(axes) < 2 or (node.op == "prod" and not integral(x)):
        return None
    for axis in sorted(axes, reverse=sound):
        x = redo(node, x, axis=(axis,))
    return x


@on("fresh-13", 2, "any all", lambda x: ops.any(x, 1), whole(4, 6) % 2)
def truth_of_the_extreme(sound, node, uses):
    """Converts after it reduces, and a negative number is true. NVIDIA/cudf#1876"""
    x = node.inputs[0]
    if not integral(x) or not x.size:
        return None
    x = ops.not_equal(x, 0).astype("int8") if sound else x
    return (ops.max if node.op == "any" else ops.min)(x, **node.attrs).astype("bool")


@on("fresh-13", 23, "sum", lambda x: ops.sum(x, 1), M, allow=REORDERED)
def halves_added_in_halves(sound, node, uses):
    """The running total has the operand's dtype, however narrow. ml-explore/mlx#3909"""
    x, axes = node.inputs[0], node.attrs["axis"]
    if not real(x, node.output) or not x.size or len(axes) != 1 or x.shape[axes[0]] > 64:
        return None
    terms = x.astype("float32") if sound and x.dtype.itemsize < 4 else x
    first, *rest = (along(terms, axes[0], i, i + 1) for i in range(x.shape[axes[0]]))
    return ops.reshape(sum(rest, first), node.output.shape).astype(x.dtype)


def unit_lanes(x, axis=1):
    return x / ops.sqrt(ops.sum(ops.square(x), axis, True))


@on("fresh-13", 36, "divide", unit_lanes, N)
def norm_spread_from_the_front(sound, node, uses):
    """The norm loses its axes, and is lined up with the first ones. NervanaSystems/ngraph#3562

    This is our reading of the line that it changes.
    """
    x, total = node.inputs[0], made_by(operand(node.inputs[1], "sqrt"), "sum")
    if not total or not wide(x, node.output) or operand(total.inputs[0], "square") is not x:
        return None
    if not total.attrs["keepdims"]:
        return None
    norm = ops.sqrt(redo(total, *total.inputs, keepdims=False))
    shape = total.output.shape if sound else norm.shape + (1,) * (x.ndim - norm.ndim)
    return x / ops.reshape(norm, shape)
