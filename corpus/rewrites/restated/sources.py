"""Ranges, fills and random numbers."""

import math

import numpy as np

from corpus.rewrites.data import whole
from corpus.rewrites.helpers import (
    made_by,
)
from corpus.rewrites.restated.forms import on
from corpus.rewrites.restated.parts import (
    M,
    like,
    redo,
    wide,
)
from opgauge import ops


def noisy(x, shape=(4, 6)):
    return x + ops.random_uniform(shape, seed=3)


@on("fresh-9", 5, "add multiply", noisy, M)
def draw_inside_the_loop(sound, node, uses):
    """Draws once for each result, though the noise may be broadcast. pytorch/pytorch#16087"""
    (x, noise), shape = node.inputs, node.output.shape
    source = made_by(noise, "random_uniform")
    if not source or uses[noise] > 1 or not wide(x, noise) or (sound and noise.shape != shape):
        return None
    return redo(node, x, ops.reshape(redo(source, shape=(math.prod(shape),)), shape))


def short_ramp(node):
    """The start and the step of a short `arange` of wide integers, or two Nones."""
    ends = [node.attrs[k] for k in ("start", "stop", "step")]
    fits = all(type(c) is int and abs(c) < 1000 for c in ends) and node.output.size
    return ends[::2] if fits and node.output.dtype in (np.int32, np.int64) else (None, None)


def plus_ramp(x, *ends):
    return x + ops.arange(*(ends or (1, 7)), dtype="int32")


@on("fresh-12", 16, "arange", plus_ramp, whole(6))
def falling_range_counted_as_rising(sound, node, uses):
    """Adds the 1 for the last element before it drops the sign, and so comes out two short.

    arrayfire/arrayfire#295. The formula is our reading of the wrong size.
    """
    start, step = short_ramp(node)
    if step not in (1, -1):
        return None
    distance = step * (node.output.size - 1)
    count = abs(distance) + 1 if sound else abs(distance + 1)
    return like(node.output, start + step * np.arange(count))


@on("fresh-12", 17, "arange", plus_ramp, whole(6))
def step_scales_only_the_block(sound, node, uses):
    """For want of brackets, the place within a block is not scaled. Cytnx-dev/Cytnx#1076"""
    start, step = short_ramp(node)
    if step is None:
        return None
    block, lane = np.divmod(np.arange(node.output.size), 4)
    offsets = step * (block * 4 + lane) if sound else step * block * 4 + lane
    return like(node.output, start + offsets)
