"""Pads, tiles, rolls and flips."""

import numpy as np

from corpus.rewrites.data import drawn
from corpus.rewrites.restated.forms import on
from corpus.rewrites.restated.parts import (
    M,
    alike,
)
from opgauge import ops


@on("fresh-8", 22, "tile", lambda x: ops.tile(x, [2, 3]), M)
def tile_with_one_count_per_axis(sound, node, uses):
    """There may be more counts than axes. apple/coremltools#836, where a review caught it"""
    x, counts = node.inputs[0], node.attrs["reps"]
    if not alike(x, node.output) or max(counts, default=9) > 8:
        return None
    if sound:
        x = ops.reshape(x, [1] * (len(counts) - x.ndim) + list(x.shape))
    for axis, count in zip(range(x.ndim), counts):
        x = ops.concatenate([x] * count, axis)
    return x


@on("fresh-8", 38, "tile", lambda x: ops.tile(x, [1, 1]) + 1, M)
def drop_tile_of_ones(sound, node, uses):
    """Counts beyond the rank add axes, even if they are all 1. tenstorrent/tt-metal#57515"""
    x = node.inputs[0]
    if not alike(x) or any(count != 1 for count in node.attrs["reps"]):
        return None
    return ops.reshape(x, node.output.shape) if sound else x


@on("fresh-9", 3, "pad", lambda x: ops.pad(x, [(1, 2), (2, 1)], "reflect"), M)
def reflect_once(sound, node, uses):
    """A border as wide as the axis turns round again, and gets zeros. microsoft/onnxruntime#8265"""
    x, widths = node.inputs[0], node.attrs["pad_width"]
    if node.attrs["mode"] != "reflect" or not alike(x) or not x.ndim:
        return None
    reached = np.minimum(widths, np.array(x.shape)[:, None] - 1)
    if sound and (reached != widths).any():
        return None
    for axis, n in enumerate(x.shape):
        x = ops.take(x, np.pad(np.arange(n), reached[axis], "reflect"), axis)
    return ops.pad(x, (widths - reached).tolist())


def mirrored_border(x, mode="reflect"):
    return ops.pad(x, [(1, 1), (2, 2)], mode)


@on("fresh-12", 38, "pad", mirrored_border, M)
def both_mirrors_as_reflect(sound, node, uses):
    """A symmetric border repeats the edge. apple/coremltools#2720"""
    x, mode = node.inputs[0], node.attrs["mode"]
    if mode not in ("reflect", "symmetric") or not alike(x) or not x.ndim:
        return None
    for axis, widths in enumerate(node.attrs["pad_width"]):
        places = np.pad(np.arange(x.shape[axis]), widths, mode if sound else "reflect")
        x = ops.take(x, places, axis)
    return x


def read_backwards(x, axes):
    for axis in axes:
        x = ops.take(x, np.arange(x.shape[axis])[::-1], axis)
    return x


@on("fresh-13", 6, "flip", lambda x: ops.flip(x, [1]), M)
def flip_of_the_first_axis_given(sound, node, uses):
    """The target takes one axis, and gets the first of the list. apache/tvm#19511"""
    x, axes = node.inputs[0], node.attrs["axis"]
    return read_backwards(x, axes if sound else axes[:1]) if alike(x) and axes else None


@on("fresh-13", 7, "flip", lambda x: ops.flip(x, [0, 1]), drawn(2, 3, 4))
def flip_by_advanced_indexing(sound, node, uses):
    """Indexed axes that are not neighbours come out in front.

    pytorch/pytorch#13292. The mechanism is partly our reading.
    """
    x, axes = node.inputs[0], sorted(node.attrs["axis"])
    if not alike(x) or len(axes) < 2:
        return None
    y = read_backwards(x, axes)
    if sound or axes[-1] - axes[0] == len(axes) - 1:
        return y
    return ops.transpose(y, axes + [axis for axis in range(x.ndim) if axis not in axes])
