"""Rewrites of convolutions and pools."""

import numpy as np

from corpus.rewrites.data import LOOSE, drawn, whole
from corpus.rewrites.helpers import fixed, made_by, number
from opgauge import ops

from .forms import on, surgery
from .parts import (
    FILTERS,
    IMAGE,
    ZEROS,
    affine,
    convolution,
    dequantised,
    image_border,
    like,
    normed,
    operand,
    pair,
    plain_pool,
    private,
    redo,
    replaced,
    tame,
    wide,
)


@surgery(
    "fresh-2",
    4,
    "conv2d",
    lambda x: ops.conv2d(ops.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), FILTERS),
    IMAGE,
)
def conv_deletes_pad(sound, node, graph):
    """Deletes the pad, which may have other readers. tsingmicro-toolchain/OnnxSlim#29"""
    padded, w = node.inputs
    border = image_border(padded)
    if border is None or not convolution(node.output):
        return None
    padding = (border + node.attrs["padding"]).tolist()
    fused = redo(node, padded.node.inputs[0], w, padding=padding)
    gone = [] if sound and not private(graph, padded) else [padded.node]
    return replaced(graph, [node], [fused], gone)


@on(
    "fresh-2",
    11,
    "pool2d",
    lambda x: ops.pool2d(ops.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), "avg", 3, 1),
    IMAGE,
)
def pad_into_counting_average(sound, node, uses):
    """The pool's own padding now counts too, where it did not. microsoft/onnxruntime#23190"""
    border, own = image_border(node.inputs[0]), np.array(node.attrs["padding"])
    if border is None or not plain_pool(node, "avg"):
        return None
    if (border + own).max() >= min(node.attrs["window"]):
        return None
    if sound and own.any() and node.attrs["exclusive"]:
        return None
    x = node.inputs[0].node.inputs[0]
    return redo(node, x, padding=(border + own).tolist(), exclusive=False)


@surgery("fresh-2", 12, "multiply", lambda x: ops.conv2d(x, FILTERS) * 0.5, IMAGE, allow=LOOSE)
def scale_shared_conv(sound, node, graph):
    """Scales the convolution in place, for its other readers too. onnx/tensorflow-onnx#1528"""
    conv, gain = convolution(node.inputs[0]), node.inputs[1]
    if not conv or not number(gain) or not tame(gain):
        return None
    if sound and not private(graph, conv.output):
        return None
    x, w = conv.inputs
    return replaced(graph, [conv, node], [redo(conv, x, like(w, fixed(w) * gain))] * 2)


@on("fresh-2", 16, "divide", lambda x: ops.conv2d(x, FILTERS) / 4.0, IMAGE, allow=LOOSE)
def divisor_into_filters(sound, node, uses):
    """The convolution may be the divisor. apple/coremltools#2776"""
    for y, c in [node.inputs] if sound else [node.inputs, node.inputs[::-1]]:
        if (conv := convolution(y)) and uses[y] == 1 and number(c) and tame(c):
            x, w = conv.inputs
            return redo(conv, x, like(w, fixed(w) / c))
    return None


@on(
    "fresh-2",
    21,
    "concatenate",
    lambda x, y: ops.concatenate([ops.conv2d(x, FILTERS), ops.conv2d(y, FILTERS + 1)], 1),
    IMAGE,
    IMAGE[:, ::-1],
)
def joined_convs_as_groups(sound, node, uses):
    """Makes one group of each convolution, which may have had several. ROCm/AMDMIGraphX#2940"""
    convs = [convolution(x) for x in node.inputs]
    if len(convs) < 2 or not all(convs) or node.attrs["axis"] != 1:
        return None
    kinds = {(repr(dict(n.attrs)), *(x.type for x in n.inputs)) for n in convs}
    if len(kinds) > 1 or any(uses[x] > 1 for x in node.inputs):
        return None
    images, filters = zip(*(n.inputs for n in convs))
    groups = len(convs) * (convs[0].attrs["groups"] if sound else 1)
    return redo(convs[0], ops.concatenate(images, 1), ops.concatenate(filters), groups=groups)


@on(
    "fresh-2",
    26,
    "pool2d",
    lambda x: ops.pool2d(x.astype("float32") * 0.1, "max", 2),
    whole(1, 2, 4, 4, dtype="int8"),
)
def pool_before_dequantising(sound, node, uses):
    """A negative scale turns the order around. microsoft/onnxruntime#21176"""
    q, scale = dequantised(node.inputs[0])
    if q is None or not plain_pool(node, "max") or np.any(node.attrs["padding"]):
        return None
    return None if sound and scale < 0 else redo(node, q).astype(node.output.dtype) * scale


@surgery(
    "fresh-2", 35, "relu", lambda x: ops.relu(normed(ops.conv2d(x, FILTERS), 2)), IMAGE, allow=ZEROS
)
def activate_in_place(sound, node, graph):
    """Counts the readers of the norm, and not that it may be an output. opencv/opencv#17944"""
    y = node.inputs[0]
    if not convolution(operand(y, "batch_norm")) or len(y.node.outputs) > 1 or not wide(y):
        return None
    if len(graph.users[y]) > 1 or (sound and not private(graph, y)):
        return None
    return replaced(graph, [y.node, node], [ops.maximum(y, 0)] * 2)


@on(
    "fresh-2",
    36,
    "add multiply maximum",
    lambda x, y: ops.conv2d(x, FILTERS) + y,
    IMAGE,
    drawn(1, 2, 4, 4),
)
def residual_into_conv(sound, node, uses):
    """The fused form can only add, whichever op joined the two. opencv/opencv#17945"""
    y, residual = node.inputs
    if not convolution(y) or not wide(y, residual) or y.shape != residual.shape:
        return None
    return None if sound and node.op != "add" else ops.add_n([y, residual])


@on("fresh-2", 39, "conv2d", lambda x: ops.conv2d(x, drawn(2, 4, 1, 1), 2), IMAGE)
def stride_as_subsampling(sound, node, uses):
    """Rounds the count of pixels down, so an odd size loses its last. ROCm/AMDMIGraphX#486

    The report names the sizes that fail. The rounding is our reading of it.
    """
    (x, w), steps = node.inputs, node.attrs["strides"]
    if not convolution(node.output) or w.shape[2:] != (1, 1) or np.any(node.attrs["padding"]):
        return None
    if steps == (1, 1):
        return None
    stops = [n if sound else n // s * s for n, s in zip(x.shape[2:], steps)]
    return redo(node, ops.slice(x, [0, 0], stops, steps, [2, 3]), w, strides=1)


@surgery("fresh-3", 11, "relu", lambda x: ops.relu(ops.pool2d(x, "max", 2)), IMAGE)
def relu_deletes_pool(sound, node, graph):
    """Only the activated result survives, though the plain one has a reader.

    microsoft/onnxruntime#28543"""
    pool = made_by(node.inputs[0], "pool2d")
    if not pool or not plain_pool(pool, "max") or np.any(pool.attrs["padding"]):
        return None
    if sound and not private(graph, pool.output):
        return None
    return replaced(graph, [node], [redo(pool, ops.relu(pool.inputs[0]))], [pool])


@on(
    "fresh-3",
    30,
    "conv2d",
    lambda x: ops.conv2d(x * drawn(1, 4, 1, 1), FILTERS),
    IMAGE,
    allow=LOOSE,
)
def input_gain_into_filters(sound, node, uses):
    """A grouped filter reads only some of the channels. openvinotoolkit/openvino#1882"""
    scaled, w = node.inputs
    x, c = pair(scaled, "multiply")
    if not convolution(node.output) or not wide(x, c) or x.shape != scaled.shape:
        return None
    if c.shape != (1, x.shape[1], 1, 1) or not tame(fixed(c)):
        return None
    return (
        None if sound and node.attrs["groups"] != 1 else redo(node, x, like(w, fixed(w) * fixed(c)))
    )


@on(
    "fresh-3",
    34,
    "scale",
    lambda x: ops.scale(ops.conv2d(x, FILTERS), 2.0, 0.5),
    IMAGE,
    allow=LOOSE,
)
def scale_past_residual(sound, node, uses):
    """Scales the filters, and not a residual that was added in between. opencv/opencv#17964"""
    y, gain, bias = node.inputs[0], node.attrs["scale"], node.attrs["bias"]
    inner, residual = pair(y, "add") if made_by(y, "add") else (y, None)
    conv = convolution(inner)
    if not conv or uses[inner] > 1 or uses[y] > 1 or not node.attrs["bias_after_scale"]:
        return None
    if not tame(gain) or not tame(bias) or (residual is not None and not wide(inner, residual)):
        return None
    x, w = conv.inputs
    result = redo(conv, x, like(w, fixed(w) * gain)) + bias
    return result if residual is None else result + (residual * gain if sound else residual)


@on("fresh-3", 35, "batch_norm", lambda x: normed(ops.conv2d(x, FILTERS), 2), IMAGE, allow=LOOSE)
def norm_past_activation(sound, node, uses):
    """Looks through a relu that follows the convolution. opencv/opencv#28689"""
    y, (gain, offset) = node.inputs[0], affine(node)
    active = made_by(y, "relu")
    conv = convolution(active.inputs[0] if active and not sound else y)
    if not conv or gain is None or uses[y] > 1 or uses[conv.output] > 1:
        return None
    x, w = conv.inputs
    result = redo(conv, x, like(w, fixed(w) * gain.reshape(-1, 1, 1, 1)))
    result = result + like(w, offset.reshape(-1, 1, 1))
    return ops.relu(result) if active else result
