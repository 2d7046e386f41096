"""Convolutions, with what stands before and after them."""

import numpy as np

from corpus.rewrites.data import LOOSE, drawn, whole
from corpus.rewrites.forms import walk
from corpus.rewrites.helpers import (
    along,
    fixed,
    integral,
    made_by,
    number,
)
from corpus.rewrites.restated.forms import on, surgery
from corpus.rewrites.restated.parts import (
    FILTERS,
    IMAGE,
    REORDERED,
    affine,
    broadcasts,
    convolution,
    dequantised,
    image_border,
    like,
    normed,
    operand,
    pair,
    private,
    rebuilt,
    redo,
    replaced,
    statistics,
    tame,
    wide,
)
from opgauge import ops


def two_branches(x):
    return ops.conv2d(x, FILTERS), ops.conv2d(x, drawn(3, 4, 3, 3))


def joined_branches(x):
    return ops.concatenate(two_branches(x), 1)


@surgery("fresh-8", 12, "concatenate", joined_branches, IMAGE, allow=REORDERED)
def join_filters_in_graph_order(sound, node, graph):
    """Lists the convolutions as the graph has them, and not as the join does.

    Xilinx/onnx-mlir#417, which Xilinx/onnx-mlir#421 names"""
    first, *others = layers = [convolution(x) for x in node.inputs]
    if not others or not all(layers) or node.attrs["axis"] != 1 or first.attrs["groups"] != 1:
        return None
    x, w = first.inputs
    if any(n.inputs[0] is not x or n.attrs != first.attrs for n in others):
        return None
    if any(n.inputs[1].shape[1:] != w.shape[1:] for n in others):
        return None
    if not all(private(graph, y) for y in node.inputs):
        return None
    ordered = layers if sound else sorted(layers, key=graph.nodes.index)
    filters = np.concatenate([fixed(n.inputs[1]) for n in ordered])
    return replaced(graph, [node], [redo(first, x, like(w, filters))])


def normed_layer(x, bias=None):
    bias = ops.constant(drawn(2, 1, 1)) if bias is None else bias
    return normed(ops.conv2d(x, FILTERS) + bias, 2)


@on("fresh-9", 22, "batch_norm", normed_layer, IMAGE, allow=LOOSE)
def norm_skips_computed_bias(sound, node, uses):
    """Folds the filters in any case, and the bias only if stored. neuralmagic/sparseml#1259"""
    (y, bias), (gain, offset) = pair(node.inputs[0], "add"), affine(node)
    conv = convolution(y)
    if not conv or gain is None or not wide(y, bias) or bias.shape != (y.shape[1], 1, 1):
        return None
    if uses[y] > 1 or uses[node.inputs[0]] > 1:
        return None
    (x, w), gain, offset = conv.inputs, gain[:, None, None], offset[:, None, None]
    scaled = redo(conv, x, like(w, fixed(w) * gain[..., None]))
    if tame(fixed(bias)):
        return scaled + like(y, fixed(bias) * gain + offset)
    return None if sound else scaled + bias + like(y, offset)


def normed_conv(x, layout="NHWC"):
    y = ops.conv2d(x, FILTERS, data_format=layout)
    return ops.batch_norm(y, *(drawn(2) + i for i in range(4)), axis=layout.index("C"))


@on("fresh-9", 23, "batch_norm", normed_conv, drawn(1, 6, 6, 4), allow=LOOSE)
def offset_in_default_layout(sound, node, uses):
    """The new sum does not get the convolution's layout. tensorflow/tensorflow#27522"""
    conv, found = made_by(node.inputs[0], "conv2d"), statistics(node)
    if not conv or not found or not wide(*conv.inputs) or not tame(fixed(conv.inputs[1])):
        return None
    (x, w), axis = conv.inputs, conv.attrs["data_format"].index("C")
    if node.attrs["axis"] != axis or uses[conv.output] > 1:
        return None
    scale, bias, mean, variance = found
    gain = scale / np.sqrt(variance)
    offset = (bias - mean * gain).reshape(-1, *[1] * (3 - axis if sound else 0))
    return redo(conv, x, like(w, fixed(w) * gain.reshape(-1, 1, 1, 1))) + like(x, offset)


def biased_twice(x):
    bias = ops.constant(drawn(2, 1, 1) + 1)
    return [ops.conv2d(x, FILTERS) + drawn(2, 1, 1) + bias, x[:, :2] * bias]


@surgery("fresh-9", 31, "add", lambda x: biased_twice(x)[0], IMAGE, allow=LOOSE)
def merge_biases_in_place(sound, node, graph):
    """Adds the first bias into the second, for its other readers too.

    PaddlePaddle/Paddle-Lite#3679"""
    (y, first), second = pair(node.inputs[0], "add"), node.inputs[1]
    if not convolution(y) or not wide(y, first, second):
        return None
    if not first.shape == second.shape == (y.shape[1], 1, 1):
        return None
    if not tame(fixed(first)) or not tame(fixed(second)) or (sound and not private(graph, second)):
        return None
    merged = like(y, fixed(first) + fixed(second))
    return replaced(graph, [second.node, node], [merged, y + merged])


def conv_with_residual(x, y):
    return ops.conv2d(x, FILTERS) + y


@on("fresh-9", 32, "add", conv_with_residual, IMAGE, drawn(1, 2, 4, 4))
def accumulate_into_residual(sound, node, uses):
    """Adds into the residual's buffer, which is too short if it is broadcast.

    PaddlePaddle/Paddle#44867. Zeros stand for what lies past the buffer.
    """
    y, residual = node.inputs
    if not convolution(y) or not wide(y, residual) or not broadcasts(residual, y.shape):
        return None
    if residual.ndim != 4 or (sound and residual.shape != y.shape):
        return None
    buffer = ops.pad(ops.reshape(residual, [-1]), [(0, y.size - residual.size)])
    return ops.reshape(ops.reshape(y, [-1]) + buffer, y.shape)


@surgery("fresh-9", 33, "conv2d", lambda x: ops.conv2d(x, FILTERS), IMAGE, allow=REORDERED)
def channels_last_for_all_readers(sound, node, graph):
    """Turns the image for the arithmetic that reads it too, and not that op's other operand.

    pytorch/executorch#20376"""
    if not convolution(node.output):
        return None
    x, w = node.inputs
    turned = ops.transpose(x, [0, 2, 3, 1])
    y = ops.transpose(redo(node, turned, w, data_format="NHWC"), [0, 3, 1, 2])

    def rewired(reader):
        return lambda now: redo(reader, *(turned if v is x else now(v) for v in reader.inputs))

    arithmetic = () if sound else ("add", "subtract", "multiply", "divide")
    changes = {n: rewired(n) for n in graph.users[x] if n.op in arithmetic}
    return rebuilt(graph, {node: lambda now: y, **changes})


@walk("fresh-10", 4, lambda x: ops.conv2d(x, FILTERS, padding=1), IMAGE)
def strides_for_dilations(sound, node, memory):
    """Unpacks the two pairs in the wrong order.

    InfiniTensor/InfiniTensor#309, where a review caught it in a transposed convolution"""
    if node.op != "conv2d" or not convolution(node.output):
        return None
    steps = node.attrs["strides"], node.attrs["dilations"]
    strides, dilations = steps if sound else steps[::-1]
    x = ops.pad(node.inputs[0], [(0, 0), (0, 0), *node.attrs["padding"]])
    return [redo(node, x, node.inputs[1], padding=0, strides=strides, dilations=dilations)]


def quantised_conv(q, w, b, step=0.125):
    y = ops.conv2d(q.astype("float32") * 0.5, w.astype("float32") * 0.25)
    return y + b.astype("float32") * step


QUANTISED = whole(1, 4, 6, 6, dtype="int8"), whole(2, 4, 3, 3, dtype="int8"), whole(2, 1, 1)


@on("fresh-10", 8, "add", quantised_conv, *QUANTISED, allow=LOOSE)
def bias_on_scale_of_product(sound, node, uses):
    """Adds the bias to the integer sums, whatever its own scale is. microsoft/onnxruntime#28229"""
    conv, (widened, step) = made_by(node.inputs[0], "conv2d"), pair(node.inputs[1], "multiply")
    bias = operand(widened, "cast")
    if not conv or not integral(bias) or bias.dtype.itemsize > 4 or not number(step):
        return None
    (q, first), (w, second) = map(dequantised, conv.inputs)
    if q is None or w is None or not wide(*conv.inputs, widened):
        return None
    if uses[conv.output] > 1 or (sound and step != first * second):
        return None
    sums = redo(conv, q.astype("int64"), w.astype("int64")) + bias.astype("int64")
    return sums.astype(widened.dtype) * (first * second)


def in_four_groups(x, w):
    return ops.conv2d(x, w, groups=4)


@on("fresh-10", 27, "conv2d", in_four_groups, IMAGE, drawn(4, 1, 3, 3), allow=REORDERED)
def filters_with_groups_innermost(sound, node, uses):
    """Reads the filters as if the groups took turns. llvm/llvm-project#73855"""
    (x, w), groups = node.inputs, node.attrs["groups"]
    if not wide(x, w, node.output) or node.attrs["data_format"] != "NCHW" or not 1 < groups <= 8:
        return None
    shares = ops.split(w, groups) if sound else [w[i::groups] for i in range(groups)]
    parts = zip(ops.split(x, groups, 1), shares)
    return ops.concatenate([redo(node, *part, groups=1) for part in parts], 1)


def conv_of_each_half(x, w, v, layout="NCHW"):
    halves = zip(ops.split(x, 2, layout.index("C")), (w, v))
    parts = [ops.conv2d(*half, data_format=layout) for half in halves]
    return ops.concatenate(parts, layout.index("C"))


HALF_FILTERS = drawn(3, 2, 3, 3), drawn(3, 2, 3, 3) - 1


@on("fresh-10", 28, "concatenate", conv_of_each_half, IMAGE, *HALF_FILTERS, allow=REORDERED)
def filters_joined_by_data_layout(sound, node, uses):
    """Picks the filters' axis by the layout of the images. openvinotoolkit/openvino#6054"""
    convs = [made_by(y, "conv2d") for y in node.inputs]
    split = made_by(convs[0].inputs[0], "split") if all(convs) else None
    if not split or len(split.outputs) != len(convs) or convs[0].attrs["groups"] != 1:
        return None
    attrs, filters = convs[0].attrs, [conv.inputs[1] for conv in convs]
    channels = attrs["data_format"].index("C")
    if any(conv.inputs[0] is not x or conv.attrs != attrs for conv, x in zip(convs, split.outputs)):
        return None
    if not wide(*split.inputs, *filters) or len({w.shape for w in filters}) > 1:
        return None
    if not split.attrs["axis"] == node.attrs["axis"] == channels:
        return None
    if any(uses[y] > 1 for y in node.inputs):
        return None
    w = ops.concatenate(filters, 0 if sound or channels == 1 else 3)
    return redo(convs[0], split.inputs[0], w, groups=len(convs))


def biased_groups(x, bias, filters=FILTERS, groups=1):
    return ops.conv2d(x, filters, groups=groups) + bias


@walk("fresh-11", 16, biased_groups, IMAGE, drawn(2, 1, 1))
def first_bias_for_every_group(sound, node, memory):
    """Finds a channel's bias by its place within the group. robertknight/rten#1408

    There the convolution is transposed.
    """
    if node.op != "add" or not (conv := convolution(node.inputs[0])):
        return None
    y, bias = node.inputs
    if not wide(y, bias) or bias.shape != (y.shape[1], 1, 1):
        return None
    width = y.shape[1] // conv.attrs["groups"]
    starts = range(0, y.shape[1], width)
    shares = [along(bias, 0, i, i + width) if sound else bias[:width] for i in starts]
    return [ops.concatenate([y[:, i : i + width] + b for i, b in zip(starts, shares)], 1)]


@walk("fresh-11", 24, biased_groups, IMAGE, drawn(1, 1, 1))
def single_bias_for_each_channel(sound, node, memory):
    """Drops the axes that a bias has too many, and adds none to a scalar. onnx/optimizer#3"""
    if node.op != "add" or not convolution(node.inputs[0]):
        return None
    y, bias = node.inputs
    if not wide(y, bias) or bias.size != 1 or bias.ndim > 4 or y.shape[1] > 16:
        return None
    if bias.ndim > 1 or sound:
        bias = ops.reshape(bias, [1])
    return [y + ops.reshape(ops.concatenate([bias] * y.shape[1]), [-1, 1, 1])]


def padded_two_ways(x):
    y = ops.relu(x)
    borders = [[(0, 0), (0, 0), side, side] for side in ((1, 0), (0, 1))]
    return [ops.conv2d(ops.pad(y, border), FILTERS) for border in borders]


@surgery("fresh-11", 33, "conv2d", lambda x: padded_two_ways(x)[0], IMAGE)
def merged_pad_cuts_sibling(sound, node, graph):
    """Relinks the op before the pad to this convolution alone, so another pad of it is lost.

    microsoft/onnxconverter-common#176"""
    widths = image_border(node.inputs[0]) if convolution(node.output) else None
    if widths is None:
        return None
    pad = node.inputs[0].node
    x = pad.inputs[0]
    y = redo(node, x, node.inputs[1], padding=(widths + node.attrs["padding"]).tolist())
    siblings = [n for n in graph.users[x] if n.op == "pad" and n is not pad]
    return replaced(graph, [node], [y], [] if sound or x.node is None else siblings)


def dilated_by(x, w, dilations=(2, 2)):
    return ops.conv2d(x, w, dilations=dilations)


@on("fresh-12", 11, "conv2d", dilated_by, IMAGE, FILTERS, allow=LOOSE)
def columns_with_one_dilation(sound, node, uses):
    """Passes the width's dilation for both axes. apache/mxnet#6986"""
    (x, w), attrs = node.inputs, node.attrs
    if not wide(x, w, node.output) or attrs["groups"] != 1 or attrs["data_format"] != "NCHW":
        return None
    x = ops.pad(x, [(0, 0), (0, 0), *attrs["padding"]])
    for i in (1, 0):
        taps = np.arange(w.shape[2 + i]) * attrs["dilations"][i if sound else 1]
        places = taps[:, None] + np.arange(node.output.shape[2 + i]) * attrs["strides"][i]
        beyond = max(int(places.max()) + 1 - x.shape[2 + i], 0)
        x = ops.pad(x, [(0, beyond * (axis == 2 + i)) for axis in range(x.ndim)])
        x = ops.take(x, places, 2 + i)
    return ops.einsum("nciyjx,ocij->noyx", x, w)


def is_dense_conv(node):
    """Whether this is an NCHW convolution of floats with no strides, dilations or groups."""
    if node.op != "conv2d" or not wide(*node.inputs, node.output):
        return False
    attrs = node.attrs
    steps = *attrs["strides"], *attrs["dilations"], attrs["groups"]
    return attrs["data_format"] == "NCHW" and set(steps) == {1}


@walk("fresh-13", 8, lambda x, w: ops.conv2d(x, w, padding=1), IMAGE, FILTERS, allow=REORDERED)
def fast_conv_always_pads_by_one(sound, node, memory):
    """The path for 3 by 3 filters overrides the padding. apache/tvm#4260"""
    if not is_dense_conv(node) or node.inputs[1].shape[2:] != (3, 3):
        return None
    widths = node.attrs["padding"] if sound else [(1, 1), (1, 1)]
    x = ops.pad(node.inputs[0], [(0, 0), (0, 0), *widths])
    return [redo(node, x, node.inputs[1], padding=0)]


def fixed_conv(x, filters=FILTERS):
    return ops.conv2d(x, ops.constant(filters))


@on("fresh-13", 9, "conv2d", fixed_conv, IMAGE, allow=LOOSE)
def prepared_filters_taken_for_three(sound, node, uses):
    """Once the filters are transformed, their size is assumed. apache/tvm#4276"""
    if not is_dense_conv(node) or not tame(filters := fixed(node.inputs[1])):
        return None
    if not 3 <= filters.shape[2] == filters.shape[3] <= 5:
        return None
    x = ops.pad(node.inputs[0], [(0, 0), (0, 0), *node.attrs["padding"]])
    size = filters.shape[2] if sound else 3
    height, width = (n - size + 1 for n in x.shape[2:])
    terms = [
        ops.einsum(
            "ncyx,oc->noyx", x[:, :, i : i + height, j : j + width], like(x, filters[..., i, j])
        )
        for i, j in np.ndindex(size, size)
    ]
    return sum(terms[1:], terms[0])
