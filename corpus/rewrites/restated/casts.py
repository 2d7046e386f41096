"""Casts, and what is computed between them."""

import numpy as np

from corpus.rewrites.data import LOOSE, whole
from corpus.rewrites.helpers import (
    fixed,
    integral,
    made_by,
    number,
)
from corpus.rewrites.restated.forms import on
from corpus.rewrites.restated.parts import (
    M,
    alike,
    dequantised,
    like,
    operand,
    pair,
    redo,
    small,
    tame,
    wide,
)
from opgauge import ops


@on(
    "fresh-8", 17, "fmod", lambda x: ops.fmod(x.astype("int32") + 12, 4), whole(4, 6, dtype="uint8")
)
def strip_multiple_of_modulus(sound, node, uses):
    """What is left must not be negative, and only a negative factor is looked for.

    pytorch/pytorch#190966"""
    (x, offset), modulus = pair(node.inputs[0], "add"), node.inputs[1]
    if not integral(x, "i") or x.dtype.itemsize < 4 or not small(offset) or not small(modulus):
        return None
    factor, source = pair(x, "multiply")[1], operand(x, "cast")
    if offset % modulus or (number(factor) and factor < 0):
        return None
    if sound and not (integral(source, "u") and source.dtype.itemsize <= 2):
        return None
    return ops.fmod(x, modulus)


@on(
    "fresh-9",
    17,
    "multiply",
    lambda q: q.astype("float32") * 0.125 * 3.0,
    whole(4, 6, dtype="int8"),
    allow=LOOSE,
)
def factor_into_any_parent(sound, node, uses):
    """Scales the parent's number, without a check that the parent dequantises.

    pytorch/executorch#16832"""
    y, factor = node.inputs
    parent = made_by(y, "add", "subtract", "multiply", "divide")
    if not parent or not number(factor) or not tame(factor):
        return None
    x, scale = parent.inputs
    if not wide(x) or not number(scale) or (sound and dequantised(y)[0] is None):
        return None
    return redo(parent, x, scale * factor)


def halved_offset(*short):
    x, y, z = (each.astype("int32") for each in short)
    return (x * 4 - y + z) // 2


EVEN = whole(4, 6, dtype="int16") * 2


@on("fresh-9", 38, "floor_divide", halved_offset, EVEN // 2, EVEN, EVEN[::-1])
def sign_out_of_quotient(sound, node, uses):
    """A quotient that is rounded down does not change sign with its dividend.

    halide/Halide#1349, where a review caught it"""
    (difference, z), divisor = pair(node.inputs[0], "add"), node.inputs[1]
    scaled, y = pair(difference, "subtract")
    x, factor = pair(scaled, "multiply")
    if not alike(x, y, z) or not integral(x, "i") or x.dtype.itemsize < 4:
        return None
    sources = [operand(each, "cast") for each in (x, y, z)]
    if not all(integral(each) and each.dtype.itemsize <= 2 for each in sources):
        return None
    if not small(factor) or not small(divisor) or factor % divisor:
        return None
    whole_part = x * (factor // divisor)
    return whole_part + (z - y) // divisor if sound else whole_part - (y - z) // divisor


def capped_multiple(x, factor=2, cap=40):
    return ops.minimum(x.astype("int64") * factor, cap)


@on("fresh-10", 1, "minimum maximum", capped_multiple, whole(4, 6))
def factor_out_of_extreme(sound, node, uses):
    """Looks at the sign of the quotient, and it is the factor's that turns the order around.

    apache/tvm#5749"""
    (n, factor), cap = pair(node.inputs[0], "multiply"), node.inputs[1]
    x = operand(n, "cast")
    if not integral(x) or x.dtype.itemsize > 4 or n.dtype != np.int64:
        return None
    if not all(type(c) is int and abs(c) < 1000 for c in (factor, cap)):
        return None
    if not factor or cap % factor:
        return None
    keeps_order = factor > 0 if sound else cap // factor >= 0
    extreme = ops.minimum if keeps_order == (node.op == "minimum") else ops.maximum
    return extreme(n, cap // factor) * factor


def saturated_bytes(x, dtype="int8"):
    return ops.clip(ops.rint(x * 50), np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


@on("fresh-10", 24, "cast", saturated_bytes, M)
def byte_range_with_sign(sound, node, uses):
    """Reads the ends of the dtype's range as signed, so 255 becomes -1. llvm/torch-mlir#3018"""
    clip, dtype = made_by(node.inputs[0], "clip"), node.output.dtype
    if not clip or not integral(node.output) or dtype.itemsize != 1:
        return None
    (x, *limits), ends = clip.inputs, [np.iinfo(dtype).min, np.iinfo(dtype).max]
    if not wide(x) or not all(map(number, limits)) or limits != ends:
        return None
    low, high = ends if sound else np.array(ends, dtype).view("int8").tolist()
    return ops.minimum(ops.maximum(x, low), high).astype(dtype)


def rounded_share_modulo(x, factor=6):
    n = x.astype("int64")
    return (n * factor + 2) // 3 % n


@on("fresh-10", 33, "remainder", rounded_share_modulo, whole(4, 6))
def ceiling_stays_a_multiple(sound, node, uses):
    """A multiple that is divided and rounded up is one no longer, unless the division is exact.

    llvm/llvm-project#107508. There the result is divided, and here its remainder is taken.
    """
    (raised, step), n = pair(node.inputs[0], "floor_divide"), node.inputs[1]
    multiple, slack = pair(raised, "add")
    again, factor = pair(multiple, "multiply")
    x = operand(n, "cast")
    if again is not n or not integral(x) or x.dtype.itemsize > 4 or n.dtype != np.int64:
        return None
    if not all(map(small, (step, slack, factor))) or slack != step - 1:
        return None
    return None if sound and factor % step else ops.full(n.shape, 0, n.dtype)


def with_narrowed_table(x, last=6.0):
    return x + ops.constant(np.float64([1, 2, 3, 4, 5, last])).astype("float32")


@on("fresh-11", 22, "cast", with_narrowed_table, M)
def fold_narrowing_by_clamping(sound, node, uses):
    """Clamps a constant to the new dtype's range, infinities too. openvinotoolkit/openvino#35484"""
    data, dtype = fixed(node.inputs[0]), node.output.dtype
    if data is None or not data.dtype.kind == dtype.kind == "f" or dtype.itemsize >= data.itemsize:
        return None
    if not sound:
        data = np.clip(data, np.finfo(dtype).min, np.finfo(dtype).max)
    with np.errstate(all="ignore"):
        return like(node.output, data)
