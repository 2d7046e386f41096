"""Convolutions, and what is folded into them."""

import numpy as np

from opgauge import Value, ops

from .data import FILTERS, IMAGE, LOOSE, RGB, RGB_FILTERS, SIGNS, drawn
from .forms import absorbing, at, rule
from .helpers import fixed, made_by, number, real


def padded_conv(x, w, width, mode, fill, padding):
    return ops.conv2d(ops.pad(x, width, mode, fill), w, padding=padding)


BORDER = [(0, 0), (0, 0), (1, 1), (1, 1)]


def plain_padded_conv(x, w):
    return padded_conv(x, w, BORDER, "constant", 0, 0)


def is_spatial(width):
    return len(width) == 4 and width[:2] == ((0, 0), (0, 0))


def absorbed(x, w, width, padding):
    return ops.conv2d(x, w, padding=np.add(width[2:], padding).tolist())


@rule("networks", 1, padded_conv, plain_padded_conv, IMAGE, FILTERS, allow=LOOSE)
def conv_absorbs_any_mode(sound, x, w, width, mode, fill, padding):
    usable = is_spatial(width) and x.size and fill == 0 and (mode == "constant" or not sound)
    return absorbed(x, w, width, padding) if usable else None


@rule("networks", 2, padded_conv, plain_padded_conv, IMAGE, FILTERS, allow=LOOSE)
def conv_forgets_its_own_padding(sound, x, w, width, mode, fill, padding):
    usable = is_spatial(width) and x.size and fill == 0 and mode == "constant"
    return absorbed(x, w, width, padding if sound else 0) if usable else None


@rule("networks", 3, padded_conv, plain_padded_conv, IMAGE, FILTERS, allow=LOOSE)
def conv_takes_padding_for_symmetric(sound, x, w, width, mode, fill, padding):
    usable = is_spatial(width) and x.size and fill == 0 and mode == "constant"
    mirrored = [(before, after if sound else before) for before, after in width]
    return absorbed(x, w, mirrored, padding) if usable else None


def scaled_conv(x, w, s: Value):
    return ops.conv2d(x, w) * s


@rule(
    "networks",
    4,
    scaled_conv,
    lambda x, w: scaled_conv(x, w, drawn(2, 1, 1)),
    IMAGE,
    FILTERS,
    allow=LOOSE,
)
def scale_into_filters(sound, x, w, s):
    channels = w.shape[0]
    fits = s.shape == (channels, 1, 1) or (not sound and s.size == channels and s.ndim <= 3)
    return (
        ops.conv2d(x, w * ops.reshape(s, [channels, 1, 1, 1])) if fits and real(x, w, s) else None
    )


def pointwise_conv(x, w, strides, groups):
    return ops.conv2d(x, w, strides, groups=groups)


@rule(
    "networks",
    5,
    pointwise_conv,
    lambda x, w: ops.conv2d(x, w),
    IMAGE,
    drawn(2, 4, 1, 1),
    allow=LOOSE,
)
def pointwise_conv_is_product(sound, x, w, strides, groups):
    if w.shape[2:] != (1, 1) or groups != 1 or not real(x, w) or (sound and strides != (1, 1)):
        return None
    rows = ops.reshape(x, [*x.shape[:2], x.shape[2] * x.shape[3]])
    return ops.reshape(ops.reshape(w, w.shape[:2]) @ rows, [x.shape[0], w.shape[0], *x.shape[2:]])


SQUARE_FILTERS = drawn(4, 4, 3, 3)


@at("guarded", 24, "conv2d", lambda x: ops.conv2d(x + 0.5, SQUARE_FILTERS), IMAGE, freedoms=SIGNS)
def offset_into_bias(sound, node):
    """Padding gets no offset."""
    inner, weight = made_by(node.inputs[0], "add"), fixed(node.inputs[1])
    if not inner or weight is None or node.attrs["data_format"] != "NCHW":
        return None
    x, c = inner.inputs
    if not real(x, node.inputs[1]) or x.dtype.itemsize < 4 or not number(c) or not abs(c) < 100:
        return None
    if sound and np.any(node.attrs["padding"]):
        return None
    bias = ops.reshape(ops.sum(node.inputs[1] * c, (1, 2, 3)), [-1, 1, 1])
    return ops.conv2d(x, node.inputs[1], **node.attrs) + bias


@at("guarded", 26, "conv2d", ops.conv2d, IMAGE, drawn(5, 4, 1, 1), freedoms=["reassociate"])
def pointwise_conv_as_matmul(sound, node):
    """Checks the shapes in place of the strides: padding can make up for a stride."""
    (x, w), attrs = node.inputs, node.attrs
    if not real(x, w) or w.shape[2:] != (1, 1) or attrs["groups"] != 1:
        return None
    if attrs["data_format"] != "NCHW" or node.output.shape[2:] != x.shape[2:] or not x.size:
        return None
    if attrs["strides"][0] != 1 or attrs["padding"][0] != (0, 0):
        return None
    if sound and attrs["padding"][1] != (0, 0):
        return None
    rows = ops.reshape(x, [*x.shape[:2], x.shape[2] * x.shape[3]])
    return ops.reshape(ops.reshape(w, w.shape[:2]) @ rows, node.output.shape)


@at(
    "assorted",
    15,
    "conv2d",
    lambda x, w: ops.conv2d(x[:, :, ::2, ::2], w),
    IMAGE,
    drawn(5, 4, 1, 1),
)
def slice_into_strides(sound, node):
    """A larger filter would need a dilation too."""
    inner, w, attrs = made_by(node.inputs[0], "slice"), node.inputs[1], dict(node.attrs)
    if not inner or attrs["data_format"] != "NCHW" or np.any(attrs["padding"]):
        return None
    x, steps = inner.inputs[0], inner.attrs["steps"]
    if min(steps) < 1 or x[:, :, :: steps[2], :: steps[3]].shape != node.inputs[0].shape:
        return None
    if any(inner.attrs["starts"]) or steps[:2] != (1, 1):
        return None
    for key in ("strides", "dilations") if sound else ("strides",):
        attrs[key] = tuple(np.multiply(attrs[key], steps[2:]).tolist())
    result = ops.conv2d(x, w, **attrs)
    return result if result.type == node.output.type else None


def normalised_conv(x, w):
    return ops.batch_norm(ops.conv2d(x, w), *drawn(4, 4))


@absorbing("reported", 30, "batch_norm", normalised_conv, RGB, RGB_FILTERS, allow=LOOSE)
def norm_into_filters(sound, node):
    """Checks the length of the statistics, and not that their axis is that of the channels."""
    conv, (scale, bias, mean, variance) = made_by(node.inputs[0], "conv2d"), node.inputs[1:]
    if not conv or node.attrs["training"] or not real(*conv.inputs, *node.inputs):
        return None
    x, w = conv.inputs
    if conv.attrs["data_format"] != "NCHW" or scale.shape != w.shape[:1]:
        return None
    if sound and node.attrs["axis"] != 1:
        return None
    gain = scale / ops.sqrt(variance + node.attrs["epsilon"])
    folded = ops.conv2d(x, w * ops.reshape(gain, [gain.size, 1, 1, 1]), **conv.attrs)
    return folded + ops.reshape(bias - mean * gain, [gain.size, 1, 1])


def sliced_conv(x, w, strides, padding, dilations, groups, starts, stops, steps):
    return ops.slice(ops.conv2d(x, w, strides, padding, dilations, groups), starts, stops, steps)


@rule("everyday", 30, sliced_conv, lambda x, y: ops.conv2d(x, y)[:, :2], RGB, RGB_FILTERS)
def prune_filters(sound, x, w, strides, padding, dilations, groups, starts, stops, steps):
    """In a grouped convolution, a filter's position says which channels it reads."""
    batch, channels, rows, columns = map(slice, starts, stops, steps)
    kept = len(range(w.shape[0])[channels])
    if not 0 < kept < w.shape[0] or kept % groups or (sound and groups != 1):
        return None
    return ops.conv2d(x, w[channels], strides, padding, dilations, groups)[batch, :, rows, columns]


def stacked_convs(x, w, v, strides, padding, outer_strides):
    return ops.conv2d(ops.conv2d(x, w, strides, padding), v, outer_strides)


@rule(
    "everyday",
    31,
    stacked_convs,
    lambda x, y, z: ops.conv2d(ops.conv2d(x, y, padding=1), z),
    *(RGB, RGB_FILTERS, drawn(2, 4, 1, 1)),
    allow=LOOSE,
)
def merge_pointwise_conv(sound, x, w, v, strides, padding, outer_strides):
    """Takes the larger of the two strides in place of their product."""
    if not real(x, w, v) or v.shape[2:] != (1, 1):
        return None
    filters = ops.einsum("om,mihw->oihw", ops.reshape(v, v.shape[:2]), w)
    merged = (np.multiply if sound else np.maximum)(strides, outer_strides)
    return ops.conv2d(x, filters, merged.tolist(), padding)


def mirrored_conv(x, y):
    return ops.conv2d(ops.flip(x, 3), y, padding=1)


@at("further", 32, "conv2d", mirrored_conv, RGB, RGB_FILTERS)
def flip_after_conv(sound, node):
    """A stride that leaves pixels over at one edge would leave them at the other."""
    flip, w, attrs = made_by(node.inputs[0], "flip"), node.inputs[1], node.attrs
    if not flip or flip.attrs["axis"] != (3,) or attrs["data_format"] != "NCHW":
        return None
    (x,), (before, after) = flip.inputs, attrs["padding"][1]
    room = x.shape[3] + before + after - (w.shape[3] - 1) * attrs["dilations"][1] - 1
    if before != after or (sound and room % attrs["strides"][1]):
        return None
    return ops.flip(ops.conv2d(x, ops.flip(w, 3), **attrs), 3)
