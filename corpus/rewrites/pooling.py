"""Pooling and resizing."""

import numpy as np

from opgauge import ops

from .data import IMAGE, LOOSE, RGB, SIGNS, drawn
from .forms import at, rule
from .helpers import along, if_same_type, made_by, number, real


def pooled_relu(x, mode, window, strides):
    return ops.pool2d(ops.relu(x), mode, window, strides)


@rule("networks", 6, pooled_relu, lambda x: pooled_relu(x, "max", 2, 2), IMAGE)
def pool_before_relu(sound, x, mode, window, strides):
    return ops.relu(ops.pool2d(x, mode, window, strides)) if mode == "max" or not sound else None


@at(
    "guarded",
    25,
    "pool2d",
    lambda x: ops.pool2d(ops.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), "avg", 3, 1),
    IMAGE,
    freedoms=["reassociate"],
)
def pad_into_average(sound, node):
    """With `ceil_mode`, a last window that starts in the padding is dropped."""
    inner, attrs = made_by(node.inputs[0], "pad"), dict(node.attrs)
    if not inner or inner.attrs["mode"] != "constant" or inner.attrs["constant_values"] != 0:
        return None
    widths, x = inner.attrs["pad_width"], inner.inputs[0]
    if attrs["mode"] != "avg" or attrs["adaptive"] or attrs["data_format"] != "NCHW":
        return None
    if np.any(widths[:2]) or np.any(attrs["padding"]) or not x.size or not real(x):
        return None
    if np.max(widths) >= min(attrs["window"]) or (sound and attrs["ceil_mode"]):
        return None
    return ops.pool2d(x, **attrs | {"padding": widths[2:], "exclusive": False})


@at("assorted", 16, "pool2d", lambda x: ops.pool2d(x + 1.5, "avg", 2), IMAGE, freedoms=SIGNS)
def offset_after_average(sound, node):
    """An average that counts the padding dilutes the offset."""
    inner, attrs = made_by(node.inputs[0], "add"), node.attrs
    if not inner or not real(x := inner.inputs[0]) or not number(c := inner.inputs[1]):
        return None
    if not abs(c) < 100 or (sound and np.any(attrs["padding"]) and not attrs["exclusive"]):
        return None
    inside = attrs["adaptive"] or np.max(attrs["padding"]) < min(attrs["window"])
    return ops.pool2d(x, **attrs) + c if inside and x.size else None


def plain_max_pool(node):
    attrs = node.attrs
    special = attrs["adaptive"] or attrs["ceil_mode"] or np.any(attrs["padding"])
    return attrs["mode"] == "max" and attrs["data_format"] == "NCHW" and not special


@at("reported", 32, "pool2d", lambda x: ops.pool2d(ops.pool2d(x, "max", 2), "max", 2), RGB)
def merge_max_pools(sound, node):
    """A stride longer than the first window skips pixels that one large window reads."""
    inner = made_by(node.inputs[0], "pool2d")
    if not inner or not plain_max_pool(inner) or not plain_max_pool(node):
        return None
    window, strides = np.array(inner.attrs["window"]), np.array(inner.attrs["strides"])
    if sound and (strides > window).any():
        return None
    window = window + strides * (np.array(node.attrs["window"]) - 1)
    strides = strides * node.attrs["strides"]
    return ops.pool2d(inner.inputs[0], "max", window.tolist(), strides.tolist())


@at("reported", 33, "pool2d", lambda x: ops.pool2d(x, "avg", 4, adaptive=True), RGB)
def adaptive_pool_as_fixed(sound, node):
    """The windows are all alike only if the result's size divides the image's."""
    (x,), attrs = node.inputs, node.attrs
    if not attrs["adaptive"] or attrs["data_format"] != "NCHW":
        return None
    old, new = np.array(x.shape[2:]), np.array(attrs["window"])
    if (new > old).any() or (sound and (old % new).any()):
        return None
    strides = old // new
    return ops.pool2d(x, attrs["mode"], (old - (new - 1) * strides).tolist(), strides.tolist())


@at("reported", 34, "resize", lambda x: ops.resize(ops.resize(x, [16, 16]), [32, 32]), RGB)
def merge_resizes(sound, node):
    """Enlarging loses no pixel, but it moves their edges unless the factor is whole."""
    inner = made_by(node.inputs[0], "resize")
    if not inner or {inner.attrs["mode"], node.attrs["mode"]} != {"nearest"}:
        return None
    (x,) = inner.inputs
    sizes = zip(x.shape[-2:], inner.attrs["size"])
    if any(not 0 < old <= new or (sound and new % old) for old, new in sizes):
        return None
    return ops.resize(x, node.attrs["size"])


@at("everyday", 32, "pool2d", lambda x: ops.pool2d(x, "avg"), RGB)
def global_pool_as_mean(sound, node):
    """One result for each channel does not mean that the window covers the image."""
    (x,), attrs = node.inputs, node.attrs
    if not real(x) or attrs["mode"] != "avg" or attrs["data_format"] != "NCHW":
        return None
    if node.output.shape[2:] != (1, 1) or attrs["adaptive"] or np.any(attrs["padding"]):
        return None
    if sound and attrs["window"] != x.shape[2:]:
        return None
    return ops.mean(x, (2, 3), keepdims=True)


@at("everyday", 33, "relu", lambda x: ops.relu(ops.resize(x, [16, 16])), RGB - 1.25)
def relu_before_resize(sound, node):
    """Only the nearest mode copies pixels; the others mix them."""
    inner = made_by(node.inputs[0], "resize")
    if not inner or (sound and inner.attrs["mode"] != "nearest"):
        return None
    return ops.resize(ops.relu(inner.inputs[0]), **inner.attrs)


def pooled_channels_last(x):
    return ops.pool2d(ops.transpose(x, [0, 3, 1, 2]), "max", 2)


@at("further", 30, "pool2d", pooled_channels_last, drawn(1, 6, 6, 3))
def pool_in_source_layout(sound, node):
    """Checks where the batch and the channels go, and not the order of height and width."""
    turn = made_by(node.inputs[0], "transpose")
    if not turn or node.attrs["data_format"] != "NCHW" or turn.attrs["axes"][:2] != (0, 3):
        return None
    if sound and turn.attrs["axes"] != (0, 3, 1, 2):
        return None
    pooled = ops.pool2d(turn.inputs[0], **{**node.attrs, "data_format": "NHWC"})
    return ops.transpose(pooled, [0, 3, 1, 2])


def padded(node):
    return any(map(any, node.attrs["padding"]))


@at("further", 31, "pool2d", lambda x: ops.pool2d(x, "avg", 2), RGB, allow=[*LOOSE, "contract"])
def average_as_conv(sound, node):
    """An exclusive average has fewer terms at a padded border."""
    (x,), attrs = node.inputs, node.attrs
    if attrs["mode"] != "avg" or attrs["adaptive"] or attrs["ceil_mode"] or not real(x):
        return None
    if attrs["data_format"] != "NCHW" or not x.size or attrs["window"] is None:
        return None
    if sound and attrs["exclusive"] and padded(node):
        return None
    (height, width), channels = attrs["window"], x.shape[1]
    weight = ops.full([channels, 1, height, width], 1 / (height * width), x.dtype)
    return ops.conv2d(x, weight, attrs["strides"], attrs["padding"], groups=channels)


@at("further", 33, "resize", lambda x: ops.resize(x, [16, 16]), RGB)
def resize_as_repeat(sound, node):
    """Checks that the width grows by a whole factor, and takes it for the height's too."""
    (x,), (height, width) = node.inputs, node.output.shape[-2:]
    if node.attrs["mode"] != "nearest" or not x.size or not node.output.size:
        return None
    factor, rest = divmod(width, x.shape[-1])
    if rest or height > factor * x.shape[-2] or (sound and height != factor * x.shape[-2]):
        return None
    grown = ops.repeat(ops.repeat(x, factor, -1), factor, -2)
    return if_same_type(along(grown, x.ndim - 2, 0, height), node)
