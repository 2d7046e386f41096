"""Convolutions, pools and norms, merged with what stands around them."""

import numpy as np

from corpus.rewrites.data import LOOSE, drawn
from corpus.rewrites.helpers import fixed, made_by, number
from corpus.rewrites.restated.forms import on
from corpus.rewrites.restated.parts import (
    FILTERS,
    IMAGE,
    OTHER,
    W,
    affine,
    alike,
    applied,
    bare_norm,
    convolution,
    image_border,
    is_plain,
    like,
    normed,
    pair,
    plain_pool,
    redo,
    tame,
    wide,
)
from opgauge import ops

BIAS = drawn(2, 1, 1)


CAUSAL = np.tril(np.ones((4, 4), bool))


def biased_convolution(x):
    """The convolution that made `x`, and its constant bias or None; or two Nones."""
    y, c = pair(x, "add")
    if not (conv := convolution(y)):
        return convolution(x), None
    fits = wide(y, c) and tame(fixed(c)) and c.shape == (y.shape[1], 1, 1)
    return (conv, fixed(c).ravel()) if fits else (None, None)


def scaled_convolution(conv, gain, bias):
    x, w = conv.inputs
    y = redo(conv, x, like(w, fixed(w) * gain.reshape(-1, 1, 1, 1)))
    return y if bias is None else y + like(w, bias.reshape(-1, 1, 1))


@on("fresh-4", 8, "multiply", lambda x, y: ops.layer_norm(x) * y, drawn(2, 3, 4), drawn(4))
def norm_as_wide_as_its_gain(sound, node, uses):
    """Takes the normalised axes from the gain, which may span several rows. ROCm/hip-ep#937"""
    norm, gain = bare_norm(node.inputs[0], 1), node.inputs[1]
    if not norm or not wide(norm.output, gain) or not gain.ndim:
        return None
    x = norm.inputs[0]
    if gain.shape != x.shape[-gain.ndim :] or (sound and gain.ndim > 1):
        return None
    return redo(norm, x, gain, axis=tuple(range(x.ndim - gain.ndim, x.ndim)))


@on("fresh-4", 15, "batch_norm", lambda x: normed(ops.conv2d(x, FILTERS), 2), IMAGE, allow=LOOSE)
def norm_leaves_bias_unscaled(sound, node, uses):
    """Adds the norm's offset to the bias, which needs the gain first. Tencent/ncnn#1339"""
    (conv, bias), (gain, offset) = biased_convolution(node.inputs[0]), affine(node)
    if not conv or gain is None or uses[conv.output] > 1 or uses[node.inputs[0]] > 1:
        return None
    bias = 0 if bias is None else bias * gain if sound else bias
    return scaled_convolution(conv, gain, bias + offset)


@on("fresh-4", 16, "batch_norm", lambda x: normed(ops.conv2d(x, FILTERS), 2), IMAGE, allow=LOOSE)
def fold_norm_of_the_batch(sound, node, uses):
    """Folds the running moments, though the norm may use the batch's own. pytorch/pytorch#71259"""
    conv = convolution(node.inputs[0])
    if not conv or uses[conv.output] > 1 or (sound and node.attrs["training"]):
        return None
    gain, offset = affine(applied(node, node.inputs, training=False))
    if gain is None:
        return None
    y = scaled_convolution(conv, gain, offset)
    return [y, *node.inputs[3:]] if node.attrs["training"] else y


@on(
    "fresh-4",
    17,
    "batch_norm",
    lambda x: normed(ops.conv2d(x, FILTERS) + BIAS, 2),
    IMAGE,
    allow=LOOSE,
)
def norm_needs_a_bias(sound, node, uses):
    """Where the convolution has no bias, the mean and the shift are lost.

    tenstorrent/tt-metal#5317, where a review caught it"""
    (conv, bias), (gain, offset) = biased_convolution(node.inputs[0]), affine(node)
    if not conv or gain is None or uses[conv.output] > 1 or uses[node.inputs[0]] > 1:
        return None
    if bias is None:
        return scaled_convolution(conv, gain, offset if sound else None)
    return scaled_convolution(conv, gain, bias * gain + offset)


def bordered(x):
    return ops.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])


@on("fresh-4", 31, "pool2d", lambda x: ops.pool2d(bordered(x), "avg", 3, 1, exclusive=False), IMAGE)
def pad_into_any_average(sound, node, uses):
    """The zeros counted as pixels, and as the pool's own padding they may not.

    llvm/llvm-project#164599"""
    widths, attrs = image_border(node.inputs[0]), node.attrs
    if widths is None or not plain_pool(node, "avg") or attrs["padding"] != ((0, 0), (0, 0)):
        return None
    if attrs["window"] is None or widths.max() >= min(attrs["window"]):
        return None
    if sound and attrs["exclusive"]:
        return None
    return redo(node, node.inputs[0].node.inputs[0], padding=widths.tolist())


@on(
    "fresh-4",
    32,
    "softmax",
    lambda x: ops.softmax(x * 0.5 + np.where(CAUSAL, 0, -np.inf).astype("float32")),
    OTHER,
)
def scale_after_mask(sound, node, uses):
    """Scales the mask along with the scores. tenstorrent/tt-metal#42891"""
    scaled, mask = pair(node.inputs[0], "add")
    x, c = pair(scaled, "multiply")
    if not wide(x, mask) or not number(c) or not 1e-3 < c <= 1:
        return None
    if sound and (fixed(mask) is None or not np.isin(fixed(mask), [0, -np.inf]).all()):
        return None
    return redo(node, (x + mask) * c)


@on("fresh-4", 33, "softmax", lambda x: ops.softmax(ops.where(CAUSAL, x, -1e4)), OTHER)
def choice_as_additive_mask(sound, node, uses):
    """Adding the fill only shifts the scores, so a row that is all masked is not uniform.

    kasper0406/stablehlo-coreml#98"""
    choice = made_by(node.inputs[0], "where")
    keep, x, fill = choice.inputs if choice else (None, None, None)
    if not wide(x) or not alike(keep) or not number(fill) or not -1e30 <= fill <= -1e4:
        return None
    bias = ops.where(keep, like(x, 0), like(x, fill))
    return redo(node, (ops.where(keep, x, 0) if sound else x) + bias)


@on("fresh-4", 35, "matmul", lambda x: ops.layer_norm(x) @ W, drawn(2, 4, 6))
def norm_and_product_in_batches(sound, node, uses):
    """The fused form gives a matrix a batch axis, and leaves it on. XPU-Forces/xpu_graph#136"""
    norm, w = bare_norm(node.inputs[0], 1), node.inputs[1]
    if not norm or not wide(norm.output, w) or not is_plain(node) or w.ndim != 2:
        return None
    x = norm.inputs[0]
    if x.ndim != 3 and (sound or x.ndim != 2):
        return None
    return ops.dot(redo(norm, x if x.ndim == 3 else ops.expand_dims(x, 0), axis=(2,)), w)


@on("fresh-5", 15, "conv2d", lambda x: ops.conv2d(x, FILTERS, dilations=2), drawn(1, 4, 8, 8))
def dilation_by_blocks(sound, node, uses):
    """Passes the strides on to each block, whose pixels are further apart.

    tensorflow/tensorflow#127827"""
    (x, w), attrs = node.inputs, node.attrs
    if not wide(x, w) or attrs["data_format"] != "NCHW" or attrs["padding"] != ((0, 0), (0, 0)):
        return None
    down, across = attrs["dilations"]
    if not 1 < down * across <= 16 or x.shape[2] % down or x.shape[3] % across:
        return None
    if not node.output.size or (sound and attrs["strides"] != (1, 1)):
        return None
    rows = [
        ops.stack(
            [redo(node, x[..., i::down, j::across], w, dilations=1) for j in range(across)], 4
        )
        for i in range(down)
    ]
    woven = ops.stack(rows, 3)
    return ops.reshape(woven, [*woven.shape[:2], woven.shape[2] * down, -1])
