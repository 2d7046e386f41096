"""Rewrites of casts and quantised arithmetic."""

import numpy as np

from corpus.rewrites.data import drawn, whole
from corpus.rewrites.helpers import fixed, integral, made_by, number
from opgauge import ops

from .forms import on
from .parts import (
    ZEROS,
    M,
    N,
    alike,
    by_small,
    dequantised,
    like,
    operand,
    pair,
    redo,
    small,
    tame,
    wide,
)


@on("fresh-2", 0, "remainder", lambda x: x % 20 * 2 % 4, whole(4, 6))
def remainder_into_scaled(sound, node, uses):
    """Multiplies before it divides, so the bits that the division drops come back.

    apache/tvm#10336"""
    scaled, modulus = node.inputs
    y, factor = by_small(scaled, "multiply")
    if y is None or not small(modulus) or modulus % factor:
        return None
    inner, divisor = by_small(y, "floor_divide")
    x, divisor = (y, 1) if inner is None else (inner, divisor)
    if by_small(x, "remainder")[0] is None:
        return None
    low = x % (modulus // factor * divisor)
    return low // divisor * factor if sound else low * factor // divisor


@on(
    "fresh-2",
    22,
    "concatenate",
    lambda x, y: ops.concatenate([z.astype("float16") for z in (x, y)]),
    M,
    N,
)
def join_before_casts(sound, node, uses):
    """The casts may start from different dtypes. ROCm/AMDMIGraphX#4745"""
    sources = [operand(x, "cast") for x in node.inputs]
    if len(sources) < 2 or not alike(*node.inputs) or not all(map(alike, sources)):
        return None
    if sound and not alike(*sources):
        return None
    return redo(node, *sources).astype(node.output.dtype)


@on(
    "fresh-2",
    23,
    "transpose",
    lambda x: ops.transpose(ops.relu(ops.transpose(x, [0, 2, 1])), [1, 0, 2]),
    drawn(2, 3, 4),
)
def merge_transposes_across_op(sound, node, uses):
    """The moved op gets the dtype of its operand, even if it is a cast. onnx/onnx-mlir#3606"""
    middle = made_by(node.inputs[0], "relu", "negative", "absolute", "cast")
    x = operand(middle.inputs[0], "transpose") if middle else None
    if not alike(x):
        return None
    first = middle.inputs[0].node.attrs["axes"]
    result = redo(middle, ops.transpose(x, [first[i] for i in node.attrs["axes"]]))
    return result if sound or result.dtype == x.dtype else result.astype(x.dtype)


@on(
    "fresh-2",
    24,
    "cast",
    lambda x: (
        x + (ops.constant(whole(6, dtype="uint32")) * whole(6, dtype="uint32")).astype("int64")
    ),
    whole(4, 6, dtype="int64"),
)
def fold_without_wrapping(sound, node, uses):
    """Keeps the bits that overflow, which a later widening shows. tinygrad/tinygrad#9068"""
    inner = made_by(node.inputs[0], "add", "subtract", "multiply")
    if not inner or not alike(*inner.inputs) or not integral(inner.output):
        return None
    data = [fixed(x) for x in inner.inputs]
    if any(x is None for x in data) or inner.output.dtype.itemsize > 4 or not integral(node.output):
        return None
    result = np.asarray(getattr(np, inner.op)(*(x.astype(np.int64) for x in data)))
    return like(node.output, result.astype(inner.output.dtype) if sound else result)


@on(
    "fresh-2",
    25,
    "scatter_add scatter_assign",
    lambda x, y, z: ops.scatter_add(x, y, z.astype("int64")),
    M,
    N[:2],
    np.int32([2, 0]),
)
def rebuild_scatter(sound, node, uses):
    """The new op always adds, though the old one may have assigned. Theano/Theano#42"""
    x, updates, widened = node.inputs
    indices = operand(widened, "cast")
    if not alike(x, updates) or not integral(indices, "i") or widened.dtype != np.int64:
        return None
    return getattr(ops, node.op if sound else "scatter_add")(x, updates, indices, **node.attrs)


@on(
    "fresh-2",
    29,
    "cast",
    lambda x, y: ops.right_shift(x.astype("int32") * y.astype("int32"), 16).astype("int16"),
    whole(4, 6, dtype="int16") * 500,
    whole(6, dtype="int16") * 300,
)
def high_word_of_product(sound, node, uses):
    """Does not check that the shift is by the width of the factors. llvm/llvm-project#144787"""
    full, shift = pair(node.inputs[0], "right_shift")
    factors = pair(full, "multiply")
    narrow = [operand(x, "cast") for x in factors]
    if not alike(*factors) or not alike(*narrow, node.output) or not integral(node.output):
        return None
    bits = 8 * node.output.dtype.itemsize
    if not integral(full, node.output.dtype.kind) or 8 * full.dtype.itemsize < 2 * bits:
        return None
    if not small(shift) or (sound and shift != bits):
        return None
    return (full // 2**bits).astype(node.output.dtype)


@on("fresh-2", 30, "divide", lambda x: x / np.array(3, np.float32), M, allow=["subnormals"])
def reciprocal_in_single(sound, node, uses):
    """Works the reciprocal out in float32, whatever the dtype. openvinotoolkit/openvino#37679"""
    x, c = node.inputs
    if not wide(x, c) or c.size != 1 or not tame(fixed(c)):
        return None
    return x * like(c, 1 / fixed(c).astype(c.dtype if sound else np.float32))


@on(
    "fresh-2",
    32,
    "cast",
    lambda x: ops.rint(x.astype("float32") * 0.1 / 0.1).astype("int8"),
    whole(4, 6, dtype="int8"),
)
def drop_requantising(sound, node, uses):
    """The two steps may use different scales. microsoft/onnxruntime#14024"""
    restored, divisor = pair(operand(node.inputs[0], "rint"), "divide")
    q, scale = dequantised(restored)
    if q is None or not number(divisor) or q.dtype != node.output.dtype:
        return None
    return None if sound and scale != divisor else q


@on(
    "fresh-2",
    33,
    "trunc",
    lambda x: ops.trunc((x.astype("int64") * 10 + 5) / 10),
    whole(4, 6, dtype="uint16"),
)
def truncated_quotient(sound, node, uses):
    """Drops a remainder as if the quotient were rounded down. apache/tvm#2308"""
    total, divisor = pair(node.inputs[0], "divide")
    scaled, rest = by_small(total, "add")
    widened, factor = by_small(scaled, "multiply")
    x = operand(widened, "cast")
    if (
        not integral(x)
        or x.dtype.itemsize > 2
        or not small(divisor)
        or not rest < factor == divisor
    ):
        return None
    return None if sound and x.dtype.kind == "i" else x.astype(node.output.dtype)


@on(
    "fresh-3",
    18,
    "remainder",
    lambda x: (x % 16 * 4 + ops.arange(4)) % 8,
    whole(6, 1, dtype="int64"),
)
def remainder_of_ramp(sound, node, uses):
    """The lanes must fit between two bases, and not only below the modulus. apache/tvm#8616"""
    (base, lanes), modulus = pair(node.inputs[0], "add"), node.inputs[1]
    (x, stride), ramp = by_small(base, "multiply"), made_by(lanes, "arange")
    if not ramp or not alike(x, lanes) or not small(modulus) or by_small(x, "remainder")[0] is None:
        return None
    if (ramp.attrs["start"], ramp.attrs["step"]) != (0, 1) or modulus % stride:
        return None
    return base % modulus + lanes if lanes.size <= (stride if sound else modulus) else None


@on("fresh-3", 23, "cast bitcast", lambda x: x + ops.constant(whole(6)).astype("float32"), M)
def fold_conversions(sound, node, uses):
    """Folds a bitcast of a constant as it would a cast. tinygrad/tinygrad#3743"""
    data = fixed(node.inputs[0])
    if data is None or (sound and node.op == "bitcast"):
        return None
    with np.errstate(all="ignore"):
        return (
            like(node.output, data)
            if {data.dtype.kind, node.output.dtype.kind} <= set("iuf")
            else None
        )


@on("fresh-3", 24, "slice", lambda x, y: ops.slice_assign(x, y, [1], [3])[1:3], M, N[:2])
def slice_of_assignment(sound, node, uses):
    """The assignment may have broadcast or cast the value. Theano/Theano#5212"""
    write = made_by(node.inputs[0], "slice_assign")
    if not write or dict(write.attrs) != dict(node.attrs) or not alike(write.inputs[1]):
        return None
    value = write.inputs[1]
    return None if sound and value.type != node.output.type else value


@on(
    "fresh-3",
    25,
    "reshape",
    lambda x: ops.reshape(x.astype("float32") * 0.02, [6, 4]),
    whole(4, 6, dtype="uint8"),
)
def reshape_before_dequantising(sound, node, uses):
    """The data is stored again as unsigned bytes, so what was negative is 0.

    microsoft/onnxruntime#28491

    The report gives the effect. The unsigned store is our reading of it.
    """
    q, scale = dequantised(node.inputs[0])
    if q is None:
        return None
    stored = q if sound else ops.maximum(q, 0).astype("uint8")
    return redo(node, stored).astype(node.output.dtype) * scale


@on("fresh-3", 32, "ceil", lambda x: ops.ceil(x / 7), whole(4, 6) - 25, allow=ZEROS)
def ceiling_division(sound, node, uses):
    """Negates the dividend, which the least integer does not survive. llvm/llvm-project#89382"""
    x, c = pair(node.inputs[0], "divide")
    if not integral(x, "i") or x.dtype.itemsize > 4 or not small(c):
        return None
    result = x // c + (x % c != 0) if sound else -(-x // c)
    return result.astype(node.output.dtype)
