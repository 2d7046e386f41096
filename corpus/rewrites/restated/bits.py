"""Arithmetic and logic on whole numbers."""

import numpy as np

from corpus.rewrites.data import whole
from corpus.rewrites.forms import walk
from corpus.rewrites.helpers import (
    fixed,
    integral,
)
from corpus.rewrites.restated.forms import on
from corpus.rewrites.restated.parts import (
    M,
    N,
    alike,
    read_as_signed,
    redo,
    wide,
)
from opgauge import ops


@on("fresh-8", 21, "bitwise_or", lambda x: x | ops.constant(np.array(True)), N > 0)
def or_with_true(sound, node, uses):
    """The constant that takes its place has one dtype, whatever the operands have.

    Theano/Theano#2521, where a review caught it"""
    if not any(data is not None and data.size and data.all() for data in map(fixed, node.inputs)):
        return None
    if sound and node.output.dtype != bool:
        return None
    return ops.full(node.output.shape, True, "bool")


@on("fresh-10", 21, "add subtract", ops.add, whole(4, 6, dtype="int8"), whole(4, 6))
def widen_unsigned_by_sign(sound, node, uses):
    """Fills the new bits from the top one, though the operand has no sign. llvm/torch-mlir#4601"""
    x, y = node.inputs
    if not all(map(integral, (x, y, node.output))) or x.dtype == y.dtype:
        return None
    if not sound:
        x, y = read_as_signed(x), read_as_signed(y)
    return redo(node, x.astype(node.output.dtype), y.astype(node.output.dtype))


@on("fresh-12", 28, "absolute", ops.absolute, whole(4, 6) - 25)
def magnitude_as_larger_of_two_signs(sound, node, uses):
    """The negation of an unsigned integer wraps to a large one. tile-ai/tilelang#2624"""
    x = node.inputs[0]
    return ops.maximum(x, -x) if integral(x, "i" if sound else "iu") else None


def put_in_rows(x, places, values):
    return ops.put_along_axis(x, places, values, 1)


@walk("fresh-13", 30, put_in_rows, M, np.argsort(N), N)
def scatter_loops_over_the_target(sound, node, memory):
    """The loop's length is the target's, and not the indices'. pytorch/torchdynamo#553"""
    if node.op != "put_along_axis" or (axis := node.attrs["axis"]) is None:
        return None
    x, places, values = node.inputs
    if not alike(x, values) or not alike(places) or places.shape != values.shape:
        return None
    steps = np.arange((places if sound else x).shape[axis])
    return [redo(node, x, ops.take(places, steps, axis), ops.take(values, steps, axis))]


@on("fresh-13", 31, "logical_not", ops.logical_not, (whole(4, 6) % 3).astype("float32"))
def falsehood_by_all_the_bits(sound, node, uses):
    """-0.0 is false, and has a bit set. tenstorrent/tt-metal#56520"""
    if not wide(x := node.inputs[0]):
        return None
    return ops.equal(ops.bitcast(abs(x) if sound else x, f"int{8 * x.dtype.itemsize}"), 0)


def close_or_both_nan(x, y):
    return ops.isclose(x, y, equal_nan=True)


@on("fresh-13", 34, "isclose", close_or_both_nan, M, np.where(N > 0, M, N))
def closeness_without_equal_nan(sound, node, uses):
    """The flag is accepted, and not used. microsoft/onnxscript#3026"""
    x, y = node.inputs
    if not wide(x, y) or not node.attrs["equal_nan"]:
        return None
    near = redo(node, x, y, equal_nan=False)
    return near | (ops.isnan(x) & ops.isnan(y)) if sound else near


@walk("fresh-13", 39, ops.right_shift, whole(4, 6) - 25, whole(4, 6) % 4)
def negative_count_shifts_left(sound, node, memory):
    """The guard for a count out of range lets a negative one through. tenstorrent/tt-metal#55332"""
    if node.op != "right_shift" or not alike(*node.inputs) or not integral(node.inputs[0], "i"):
        return None
    x, count = node.inputs
    top = 8 * x.dtype.itemsize - 1
    backwards = x >> top if sound else x << ops.clip(-count, 0, top)
    return [ops.where(count < 0, backwards, x >> ops.clip(count, 0, top))]
