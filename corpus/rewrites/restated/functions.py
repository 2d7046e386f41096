"""Functions of floats, simplified or worked out in other ways."""

import math

import numpy as np

from corpus.rewrites.data import LOOSE, drawn
from corpus.rewrites.forms import walk
from corpus.rewrites.helpers import (
    fill_of,
    fixed,
    integral,
    made_by,
    moderate,
    number,
    with_number,
)
from corpus.rewrites.restated.forms import on, surgery
from corpus.rewrites.restated.parts import (
    ZEROS,
    M,
    N,
    alike,
    like,
    operand,
    pair,
    private,
    redo,
    replaced,
    small,
    wide,
)
from opgauge import ops


@on("fresh-8", 19, "absolute", lambda x: abs(x * x), N)
def magnitude_of_square(sound, node, uses):
    """The square of a complex number is not its own magnitude.

    tensorflow/tensorflow#34284, where a review caught it"""
    x, y = pair(node.inputs[0], "multiply")
    if not alike(x) or x is not y or x.dtype.kind not in ("f" if sound else "fc"):
        return None
    return node.inputs[0]


@on("fresh-8", 30, "round", lambda x: ops.round(x, 2), M.astype("float64"))
def round_by_one_factor(sound, node, uses):
    """A negative power of ten is not exact, and moves a tie. apache/tvm#20239"""
    x, decimals = node.inputs[0], node.attrs["decimals"]
    if not wide(x) or abs(decimals) > 6:
        return None
    if sound and decimals < 0:
        return ops.rint(x / 10.0**-decimals) * 10.0**-decimals
    return ops.rint(x * 10.0**decimals) / 10.0**decimals


@on("fresh-8", 31, "divide", lambda x: x / 2, M)
def quotient_in_operand_dtype(sound, node, uses):
    """A true division of integers gives floats. apache/tvm#20373"""
    x, c = node.inputs
    if not (wide(x) or integral(x)) or not small(c):
        return None
    return (x / like(x, c)).astype(node.output.dtype if sound else x.dtype)


@surgery("fresh-9", 11, "identity", lambda x, y: ops.identity(x) + y, M, N)
def copy_into_its_reader(sound, node, graph):
    """Rewires one operand of the only reader, which may read the copy twice.

    google/XNNPACK#11201"""
    x, copy = node.inputs[0], node.output
    if not alike(x) or len(set(graph.users[copy])) != 1 or any(y is copy for y in graph.outputs):
        return None
    (reader,) = set(graph.users[copy])
    if len(reader.outputs) != 1:
        return None
    places = [i for i, y in enumerate(reader.inputs) if y is copy]
    places = places if sound else places[:1]
    inputs = [x if i in places else y for i, y in enumerate(reader.inputs)]
    return replaced(graph, [reader], [redo(reader, *inputs)], [node])


@on("fresh-10", 17, "absolute", lambda x: abs(ops.sqrt(x)), M, allow=ZEROS)
def root_is_its_magnitude(sound, node, uses):
    """The root of a complex number is not real. firedrakeproject/tsfc#212"""
    root = node.inputs[0]
    if not made_by(root, "sqrt") or (sound and root.dtype.kind == "c"):
        return None
    return root


def times_fixed_sum(x, table=N):
    return x * (ops.constant(table) + ops.constant(table[::-1]))


@on("fresh-10", 20, "add", times_fixed_sum, M)
def fold_what_is_no_float(sound, node, uses):
    """What is no float is folded as an integer, though it may be complex.

    EnzymeAD/Enzyme-JAX#272"""
    a, b = map(fixed, node.inputs)
    if a is None or b is None or not alike(*node.inputs) or a.dtype.kind not in "iufc":
        return None
    with np.errstate(all="ignore"):
        if a.dtype.kind != "f" and not sound:
            a, b = a.real.astype("int64"), b.real.astype("int64")
        return like(node.output, np.add(a, b))


@on("fresh-10", 26, "arctanh", ops.arctanh, M * 0.4)
def arctanh_by_quotient(sound, node, uses):
    """A small operand is lost when it is added to 1. tenstorrent/tt-metal#47067"""
    x = node.inputs[0]
    if not wide(x):
        return None
    return (ops.log1p(x) - ops.log1p(-x) if sound else ops.log((1 + x) / (1 - x))) * 0.5


@on("fresh-11", 20, "hypot", ops.hypot, M, M[::-1])
def hypot_by_ratio_keeps_sign(sound, node, uses):
    """The operand that is taken out of the root may be negative. llvm/llvm-project#79786

    There the operands are the parts of a complex number.
    """
    if not wide(*node.inputs):
        return None
    x, y = map(abs, node.inputs) if sound else node.inputs
    larger, smaller = ops.maximum(x, y), ops.minimum(x, y)
    length = ops.where(ops.equal(larger, 0), 0, larger * ops.sqrt(1 + ops.square(smaller / larger)))
    return ops.where(ops.isinf(x) | ops.isinf(y), math.inf, length)


def snake(x, a, b):
    return x + ops.square(ops.sin(x * a)) * b


@walk("fresh-11", 25, snake, N, drawn(4, 1), drawn(4, 1)[::-1])
def snake_of_one_plane(sound, node, memory):
    """The fused op loops over two axes, and the operand may have more. ggml-org/llama.cpp#22912

    Zeros stand for what it leaves unwritten.
    """
    if node.op != "add":
        return None
    x, (wave, b) = node.inputs[0], pair(node.inputs[1], "multiply")
    again, a = pair(operand(operand(wave, "square"), "sin"), "multiply")
    if again is not x or not wide(x, a, b) or x.ndim < 2:
        return None
    planes = ops.reshape(x, [-1, *x.shape[-2:]])
    if not a.shape == b.shape == (x.shape[-2], 1) or (sound and planes.shape[0] > 1):
        return None
    y = ops.pad(snake(planes[:1], a, b), [(0, planes.shape[0] - 1), (0, 0), (0, 0)])
    return [ops.reshape(y, x.shape)]


@surgery("fresh-11", 30, "multiply", lambda x, y: x * (1 / y), N, M, allow=LOOSE)
def quotient_of_removed_copy(sound, node, graph):
    """One rule makes a quotient while another removes a copy, which the quotient still reads.

    microsoft/onnxruntime#32413"""
    x, (one, y) = node.inputs[0], pair(node.inputs[1], "divide")
    if not wide(x, y) or not number(one) or one != 1:
        return None
    copy = made_by(x, "identity") if private(graph, x) else None
    if not copy or not alike(*copy.inputs):
        return replaced(graph, [node], [x / y])
    return replaced(graph, [node], [(copy.inputs[0] if sound else x) / y], [copy])


def with_fixed_angles(x, up=(1, 2, 3, 4, 5, 6), across=(2, 2, 2, 1, 1, 1)):
    return x + ops.arctan2(ops.constant(np.float32(up)), ops.constant(np.float32(across)))


@on("fresh-11", 31, "arctan2", with_fixed_angles, M)
def fold_angle_of_origin(sound, node, uses):
    """Takes the angle of two zeros for undefined. openxla/xla#46594, of a fold in MLIR"""
    up, across = map(fixed, node.inputs)
    if up is None or across is None or not wide(*node.inputs):
        return None
    angles, origin = np.arctan2(up, across), (up == 0) & (across == 0)
    return like(node.output, angles if sound else np.where(origin, np.nan, angles))


def flagged_fill(x, sound):
    """0 or 1, if the flags say that every element of `x` is that."""
    if inner := made_by(x, "absolute", "square", "sqrt", "rsqrt"):
        fill = flagged_fill(inner.inputs[0], sound)
        return None if sound and inner.op == "rsqrt" and fill == 0 else fill
    first, uniform = fill_of(x) if wide(x) else (None, False)
    return first if uniform and first in (0, 1) else None


def by_inverse_root(x, op=ops.multiply, fill=1):
    return op(x, ops.rsqrt(ops.constant(np.full(6, fill, "float32"))))


@on("fresh-12", 1, "multiply maximum", by_inverse_root, N, allow=ZEROS)
def zero_flag_through_inverse_root(sound, node, uses):
    """The op keeps a constant's ones, and not its zeros. google/XNNPACK#11085"""
    x, y = node.inputs
    if not wide(x, y) or x.type != node.output.type:
        return None
    if node.op == "multiply":
        return x if flagged_fill(y, sound) == 1 else None
    return ops.relu(x) if flagged_fill(y, sound) == 0 else None


@walk("fresh-12", 5, ops.arcsin, N / 2, allow=LOOSE)
def arcsine_by_central_series(sound, node, memory):
    """The polynomial holds only up to 9/16. llvm/llvm-project#90962, where a review said so"""
    if node.op != "arcsin" or not alike(x := node.inputs[0]) or x.dtype != np.float32:
        return None
    total, squared = 0.0, x * x
    for n in reversed(range(12)):
        total = squared * total + math.comb(2 * n, n) / 4**n / (2 * n + 1)
    return [ops.where(abs(x) <= 9 / 16, x * total, node.output) if sound else x * total]


def six_zeros():
    return ops.constant(np.zeros(6, "float32"))


@on("fresh-12", 6, "add subtract", lambda x: x - six_zeros(), N, allow=ZEROS)
def zero_on_either_side(sound, node, uses):
    """Treats a difference like a sum. alibaba/heterogeneity-aware-lowering-and-optimization#643"""
    if not wide(*node.inputs):
        return None
    orders = [node.inputs] if sound and node.op == "subtract" else [node.inputs, node.inputs[::-1]]
    kept = (x for x, zero in orders if fill_of(zero) == (0, True) and x.type == node.output.type)
    return next(kept, None)


def scaled_ratio(x, a, b, factor=0.5):
    return x + a / b * factor


@on("fresh-12", 12, "add", scaled_ratio, M, N, M + 1, allow=ZEROS)
def factor_before_the_division(sound, node, uses):
    """The scaled numerator overflows where the quotient does not. tenstorrent/tt-metal#54754"""
    x, (ratio, factor) = node.inputs[0], with_number(node.inputs[1], "multiply")
    a, b = pair(ratio, "divide")
    if not wide(x, a, b) or not moderate(factor):
        return None
    return x + (ops.scale(ratio, factor) if sound else a * factor / b)


@on("fresh-12", 13, "negative", ops.negative, N)
def negation_by_the_top_bit(sound, node, uses):
    """Integers take the path of floats, though they have no separate sign.

    tenstorrent/tt-metal#24000. The mechanism is our reading.
    """
    x = node.inputs[0]
    if not (wide(x) or (integral(x, "i") and not sound)):
        return None
    bits = ops.bitcast(x, f"int{8 * x.dtype.itemsize}")
    return ops.bitcast(bits ^ like(bits, np.iinfo(bits.dtype).min), x.dtype)


@walk("fresh-13", 10, ops.add, M, drawn(6))
def unit_axis_wins_the_broadcast(sound, node, memory):
    """Where one operand has length 1, so has the result. google/XNNPACK#10650"""
    if node.op != "add" or not alike(*node.inputs) or not node.output.ndim:
        return None
    shape = list(node.output.shape)
    for x in [] if sound else node.inputs:
        for axis in range(-x.ndim, 0):
            shape[axis] = min(shape[axis], x.shape[axis])
    corner = tuple(slice(n) for n in shape)
    return [redo(node, *(ops.broadcast_to(x, node.output.shape)[corner] for x in node.inputs))]


@on("fresh-13", 11, "multiply", ops.multiply, M, N)
def equal_sizes_as_equal_shapes(sound, node, uses):
    """A column and a row have one size, and still broadcast. IntelPython/dpctl#1222"""
    x, y = node.inputs
    if not alike(x, y) or x.ndim < 2 or x.size != y.size or (sound and x.shape != y.shape):
        return None
    return ops.reshape(ops.reshape(x, [-1]) * ops.reshape(y, [-1]), x.shape)


@walk("fresh-13", 24, ops.arctan2, N, M)
def angle_by_flushed_reciprocal(sound, node, memory):
    """The reciprocal of a huge operand is flushed to 0. tenstorrent/tt-metal#55124"""
    if node.op != "arctan2" or not wide(*node.inputs):
        return None
    y, x = node.inputs
    least, most = ops.minimum(abs(y), x), ops.maximum(abs(y), x)
    tiny, inverse = float(np.finfo(x.dtype).tiny), ops.reciprocal(most)
    angle = ops.arctan(least / most if sound else least * ops.where(inverse < tiny, 0, inverse))
    angle = ops.copysign(ops.where(abs(y) > x, math.pi / 2 - angle, angle), y)
    return [ops.where((x > tiny) & ops.isfinite(most), angle, node.output)]


def plus_scaled_product(x, a, b, factor=0.5):
    return x + a * factor * b


@on("fresh-13", 38, "add", plus_scaled_product, M, N, M + 1, allow=ZEROS)
def factor_after_the_product(sound, node, uses):
    """The product of the two arrays overflows before it is scaled. tenstorrent/tt-metal#53282"""
    x, (scaled, b) = node.inputs[0], pair(node.inputs[1], "multiply")
    a, factor = with_number(scaled, "multiply")
    if not wide(x, a, b) or not moderate(factor):
        return None
    return x + (ops.scale(a, factor) * b if sound else ops.scale(a * b, factor))
