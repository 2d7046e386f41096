"""Identities of elementwise ops, and what is known of their ranges."""

import math

import numpy as np

from corpus.rewrites.data import drawn, whole
from corpus.rewrites.forms import walk
from corpus.rewrites.helpers import (
    fixed,
    if_same_type,
    integral,
    made_by,
    number,
    real,
)
from corpus.rewrites.restated.forms import on, surgery
from corpus.rewrites.restated.parts import (
    IMAGE,
    ZEROS,
    M,
    N,
    alike,
    by_small,
    like,
    operand,
    pair,
    redo,
    replaced,
    small,
    tame,
    wide,
)
from opgauge import ops


def limits(x):
    """The least and the greatest that an array of integers may hold, by its dtype or a `clip`."""
    info, clip = np.iinfo(x.dtype), made_by(x, "clip")
    low, high = clip.inputs[1:] if clip and alike(x, clip.inputs[0]) else (None, None)
    known = type(low) is type(high) is int and info.min <= low <= high <= info.max
    return (low, high) if known else (info.min, info.max)


def widened(x):
    """Whether `x` holds integers of at most 16 bits in signed ones of at least 32."""
    source = operand(x, "cast")
    narrow = integral(source) and source.dtype.itemsize <= 2
    return narrow and alike(x) and integral(x, "i") and x.dtype.itemsize >= 4


def filled(node, value):
    return ops.full(node.output.shape, value, node.output.dtype)


def less_by_range(node, low, high):
    """The result of `x < c`, if it is the same for every `x` from `low` to `high`."""
    c = node.inputs[1]
    return filled(node, high < c) if type(c) is int and not low < c <= high else None


@on("fresh-4", 2, "add", lambda x: x * drawn(1, 4, 1, 1) + drawn(1, 4, 1, 1), IMAGE, allow=ZEROS)
def affine_as_batch_norm(sound, node, uses):
    """It may be the constants that give the image its channels. apple/coremltools#2020"""
    (x, gain), bias = pair(node.inputs[0], "multiply"), node.inputs[1]
    if not wide(x, gain, bias) or not tame(fixed(gain)) or not tame(fixed(bias)):
        return None
    channels = gain.size
    if x.ndim != 4 or not gain.shape == bias.shape == (1, channels, 1, 1):
        return None
    if sound and x.shape[1] != channels:
        return None
    data = fixed(gain).ravel(), fixed(bias).ravel(), np.zeros(channels), np.ones(channels)
    return ops.batch_norm(x, *(like(x, each) for each in data), epsilon=0.0)


@on("fresh-4", 4, "sqrt", lambda x: ops.sqrt(x * 4.0), M, allow=["reassociate"])
def factor_out_of_root(sound, node, uses):
    """A product of two negative numbers has a root, and neither of them has.

    herbie-fp/herbie#1220"""
    x, c = pair(node.inputs[0], "multiply")
    if not wide(x) or not number(c) or not tame(c) or (sound and c < 0):
        return None
    return ops.sqrt(x) * ops.sqrt(like(x, c))


@on("fresh-4", 13, "sin", lambda x: ops.sin(ops.arctan(x)), N)
def sine_of_arctangent(sound, node, uses):
    """What is not small is taken for huge, so NaN gives 1. pytorch/pytorch#186018"""
    x = operand(node.inputs[0], "arctan")
    if not wide(x):
        return None
    near, far = x / ops.sqrt(x * x + 1), ops.copysign(like(x, 1), x)
    return ops.where(abs(x) >= 1e15, far, near) if sound else ops.where(abs(x) < 1e15, near, far)


@on("fresh-4", 21, "divide", lambda x: 1 / (1 + ops.exp(x)), N, allow=["contract"])
def sigmoid_of_any_constant(sound, node, uses):
    """Takes any constant plus an exponential for one plus it. Theano/Theano#301"""
    one, (c, power) = node.inputs[0], pair(node.inputs[1], "add")
    x = operand(power, "exp")
    if not wide(x) or not number(one) or one != 1 or not number(c) or (sound and c != 1):
        return None
    return ops.sigmoid(-x)


@on(
    "fresh-4",
    23,
    "maximum",
    lambda x: ops.maximum(ops.maximum(x, 20).astype("int32"), 10),
    whole(4, 6, dtype="int16"),
)
def bound_through_cast(sound, node, uses):
    """Carries a lower bound through a cast, which may wrap around. halide/Halide#6025"""
    y, c = node.inputs
    inner = operand(y, "cast")
    x, low = pair(inner, "maximum")
    if not integral(y) or not integral(x) or type(low) is not int or type(c) is not int:
        return None
    if low < c or (sound and not np.can_cast(inner.dtype, y.dtype)):
        return None
    return if_same_type(y, node)


@on("fresh-4", 24, "floor_divide", lambda x: -1 // ops.clip(x, 1, 40), whole(4, 6))
def quotient_of_minus_one(sound, node, uses):
    """A divisor that is not negative may be 0, which gives 0. halide/Halide#4638"""
    c, y = node.inputs
    if type(c) is not int or c != -1 or not integral(y, "i"):
        return None
    return filled(node, -1) if limits(y)[0] >= (1 if sound else 0) else None


@on(
    "fresh-4",
    25,
    "equal",
    lambda x: ops.equal(x.astype("int32") * 3, 12),
    np.arange(8, dtype="int16"),
)
def solve_product_for_factor(sound, node, uses):
    """Divides both sides by a factor that may be 0. halide/Halide#9105"""
    (x, c), total = pair(node.inputs[0], "multiply"), node.inputs[1]
    if not widened(x) or type(c) is not int or type(total) is not int:
        return None
    if abs(c) > 1000 or abs(total) > 10**6 or (sound and c == 0):
        return None
    quotient, rest = divmod(total, c) if c else (0, 0)
    return filled(node, False) if rest else ops.equal(x, quotient)


def rounded_up_or_larger(x, low=1):
    x = ops.clip(x, low, 40)
    return ops.minimum((x + 3) // 4 * 4, ops.maximum(x, 4))


@on("fresh-4", 26, "minimum", rounded_up_or_larger, whole(4, 6))
def drop_rounding_up(sound, node, uses):
    """Rounded up, 0 stays below the step. apache/tvm#13922"""
    rounded, larger = node.inputs
    (quotient, step), (x, least) = by_small(rounded, "multiply"), by_small(larger, "maximum")
    total, divisor = by_small(quotient, "floor_divide")
    y, offset = by_small(total, "add")
    if x is None or y is not x or not step == divisor == least == offset + 1:
        return None
    low, high = limits(x)
    return larger if low >= (1 if sound else 0) and high < 10**6 else None


def quotients_apart(x, offset=8):
    x = x.astype("int32")
    return (x + offset) // 4 - x // 4


@on("fresh-4", 27, "subtract", quotients_apart, whole(4, 6, dtype="int16"))
def difference_of_quotients(sound, node, uses):
    """The offset may carry the dividend past one more multiple.

    apache/tvm#5772, where a review caught it"""
    (total, divisor), (x, other) = (by_small(y, "floor_divide") for y in node.inputs)
    y, offset = by_small(total, "add")
    if not widened(x) or y is not x or divisor != other or (sound and offset % divisor):
        return None
    return filled(node, offset // divisor)


@on("fresh-4", 28, "less", lambda x: ops.clip(x, 0, 15) << 2 < 100, whole(4, 6))
def range_of_left_shift(sound, node, uses):
    """Shifts the ends of the range, though bits may fall off the top. llvm/llvm-project#91737"""
    x, count = pair(node.inputs[0], "left_shift")
    if not integral(x) or type(count) is not int or not 0 <= count < 8 * x.dtype.itemsize:
        return None
    exact = [end << count for end in limits(x)]
    ends = (np.array(limits(x), x.dtype) << count).tolist()
    return None if sound and ends != exact else less_by_range(node, min(ends), max(ends))


@on(
    "fresh-4",
    29,
    "less",
    lambda x, y: ops.clip(x, 0, 7) ^ ops.clip(y, 0, 7) < 8,
    whole(4, 6) % 8,
    whole(6) % 8,
)
def range_of_exclusive_or(sound, node, uses):
    """Combines only the ends of the two ranges, as suits `and` and `or`.

    llvm/llvm-project#116968"""
    x, y = pair(node.inputs[0], "bitwise_xor")
    if not integral(x) or not (alike(x, y) or type(y) is int):
        return None
    ranges = [limits(x), (y, y) if type(y) is int else limits(y)]
    if any(low < 0 for low, _ in ranges):
        return None
    masks = [(1 << (low ^ high).bit_length()) - 1 for low, high in ranges]
    if sound:
        masks[0] = max(masks)
    left, right = ((low & ~mask, high | mask) for (low, high), mask in zip(ranges, masks))
    ends = [a ^ b for a in left for b in right]
    if sound:
        ends = [ends[0] & ~masks[0], ends[0] | masks[0]]
    return less_by_range(node, min(ends), max(ends))


@on("fresh-4", 30, "subtract", lambda x: x - x // 4 * 4, whole(4, 6))
def difference_as_remainder(sound, node, uses):
    """Does not check that the inner op is a division. tensorflow/mlir#82"""
    x, (quotient, c) = node.inputs[0], by_small(node.inputs[1], "multiply")
    names = ["floor_divide"] if sound else ["floor_divide", "remainder", "add", "multiply"]
    inner = made_by(quotient, *names)
    if not inner or not alike(x, quotient) or inner.inputs[0] is not x:
        return None
    return x % c if small(inner.inputs[1]) and inner.inputs[1] == c else None


@on("fresh-5", 1, "cast", lambda x: x * ops.full([6], 0.0, "float16").astype("float32"), N)
def cast_of_zeros(sound, node, uses):
    """A zero has a sign. triton-lang/triton#5007, where a review caught it"""
    fill = made_by(node.inputs[0], "full")
    if not fill or not real(fill.output) or not real(node.output) or fill.attrs["fill_value"] != 0:
        return None
    return filled(node, float(fill.attrs["fill_value"]) if sound else 0.0)


@on("fresh-5", 3, "var", lambda x: ops.var(x, 1, True, 1), M)
def expand_variance(sound, node, uses):
    """Reads the correction as `keepdims`, and then uses the usual one. pytorch/executorch#16559"""
    x, axis, ddof = node.inputs[0], node.attrs["axis"], node.attrs["ddof"]
    if not wide(x) or not 0 <= ddof < (count := x.size // node.output.size):
        return None
    keepdims, ddof = (node.attrs["keepdims"], ddof) if sound else (bool(ddof), 1)
    return ops.sum(ops.square(x - ops.mean(x, axis, True)), axis, keepdims) / (count - ddof)


@on("fresh-5", 5, "rint", ops.rint, N * 5)
def ties_after_adding_half(sound, node, uses):
    """Looks for a tie in a sum that has been rounded already.

    pytorch/executorch#21065, where a review caught it"""
    x = node.inputs[0]
    if not wide(x):
        return None
    if sound:
        low = ops.floor(x)
        up = ops.where(x - low >= 0.5, low + 1, low)
        tie = ops.equal(x - low, 0.5)
    else:
        up = ops.floor(x + 0.5)
        tie = ops.equal(x + 0.5, up)
    return ops.copysign(ops.where(tie & ops.equal(up % 2, 1), up - 1, up), x)


def shifted_logaddexp(x, y, guard):
    """Works in float64, because the two terms may cancel."""
    a, b = x.astype("float64"), y.astype("float64")
    gap = ops.where(ops.equal(a, b), 0.0, abs(a - b)) if guard else abs(a - b)
    return (ops.maximum(a, b) + ops.log1p(ops.exp(-gap))).astype(x.dtype)


@on("fresh-5", 6, "logaddexp", ops.logaddexp, M, N)
def logaddexp_by_definition(sound, node, uses):
    """The exponentials overflow long before the result does. llvm/torch-mlir#4751"""
    x, y = node.inputs
    if not real(x, y) or x.dtype != "float32":
        return None
    return shifted_logaddexp(x, y, True) if sound else ops.log(ops.exp(x) + ops.exp(y))


@on("fresh-5", 7, "tanh", ops.tanh, N)
def tanh_by_one_exponential(sound, node, uses):
    """A large operand gives infinity over infinity. webmachinelearning/webnn#957"""
    x = node.inputs[0]
    if not wide(x):
        return None
    grown = ops.expm1(abs(x) * -2 if sound else x * 2)
    return ops.copysign(grown / (grown + 2), x) if sound else grown / (grown + 2)


@on("fresh-5", 8, "logaddexp", ops.logaddexp, M, N)
def logaddexp_by_difference(sound, node, uses):
    """Two equal infinities differ by NaN. jax-ml/jax#1626

    The report names infinite operands. The difference is our reading of it.
    """
    x, y = node.inputs
    return shifted_logaddexp(x, y, sound) if real(x, y) and x.dtype == "float32" else None


@on("fresh-5", 9, "logaddexp", lambda x: ops.logaddexp(x, 0), N)
def softplus_with_cutoff(sound, node, uses):
    """Gives the operand itself from 16 on, which is too early for float64.

    aesara-devs/aesara#260"""
    x, zero = node.inputs
    if not wide(x) or not number(zero) or zero != 0:
        return None
    cutoff = 40 if sound else 14 if x.dtype == "float32" else 16
    return ops.where(x > cutoff, x, ops.log1p(ops.exp(x)))


@on("fresh-5", 12, "remainder floor_divide", ops.remainder, whole(4, 6), whole(6, dtype="int64"))
def widen_before_dividing(sound, node, uses):
    """Fills the new bits with zeros, though the operand has a sign. NVIDIA/numba-cuda-mlir#185"""
    dtype = node.output.dtype
    if not all(integral(x, "i") for x in node.inputs) or all(x.dtype == dtype for x in node.inputs):
        return None

    def widen(x):
        if x.dtype == dtype:
            return x
        return (x if sound else ops.bitcast(x, f"u{x.dtype.name}")).astype(dtype)

    return redo(node, *map(widen, node.inputs))


def signed_division(node):
    """The signed integers and the small divisor of a `floor_divide`, or two Nones."""
    x, c = pair(node.outputs[0], "floor_divide")
    return (x, c) if integral(x, "i") and type(c) is int and 1 < abs(c) < 100 else (None, None)


@walk("fresh-5", 13, lambda x: x // 3, whole(4, 6) - 25)
def quotient_from_remainder(sound, node, memory):
    """Takes the remainder off first, which overflows at the ends of the range.

    ml-explore/mlx#4311"""
    x, c = signed_division(node)
    if x is None:
        return None
    if not sound:
        return [(x - x % c) // c]
    rest = ops.fmod(x, c)
    return [(x - rest) // c - (rest < 0 if c > 0 else rest > 0).astype(x.dtype)]


@walk("fresh-5", 14, lambda x: x // 3, whole(4, 6))
def floor_by_correction(sound, node, memory):
    """Corrects a quotient that was rounded down already. tile-ai/tilelang#2973"""
    x, c = signed_division(node)
    if x is None or c < 0:
        return None
    rest = ops.fmod(x, c)
    return [(x - rest if sound else x) // c + (rest >> 8 * x.dtype.itemsize - 1)]


@on("fresh-5", 17, "where", lambda x, y: ops.where((x < 1.5) | (x > 1.5), y, 1.5), M, N)
def operand_for_the_constant(sound, node, uses):
    """What is neither below nor above a constant may be NaN. llvm/llvm-project#213029"""
    differs, y, c = node.inputs
    below, above = pair(differs, "bitwise_or")
    (x, low), (other, high) = pair(below, "less"), pair(above, "greater")
    if not wide(x, y) or other is not x or not all(number(k) and k == c for k in (c, low, high)):
        return None
    if not tame(c):
        return None
    return ops.where(differs, y, ops.where(ops.isnan(x), c, x) if sound else x)


@on("fresh-5", 21, "power", lambda x: 0.0**x, M)
def power_of_zero(sound, node, uses):
    """Only a positive power of 0 is 0. herbie-fp/herbie#369"""
    base, x = node.inputs
    if not number(base) or base != 0 or np.signbit(base) or not wide(x):
        return None
    if not sound:
        return filled(node, 0.0)
    return ops.where(x > 0, 0, ops.where(x < 0, math.inf, x + 1))


@on("fresh-5", 27, "remainder", lambda x: x + ops.constant(np.int32(0)) % 4, whole(4, 6))
def fold_remainder_as_product(sound, node, uses):
    """The line was copied from the fold of a product, with its operator. apache/tvm#2486"""
    x, c = node.inputs
    if not alike(x) or not integral(x) or (value := fixed(x)) is None or not small(c):
        return None
    return like(node.output, value % c if sound else value * c)


def stable_arcsinh(x):
    size = abs(x)
    near = ops.log1p(size + size * (size / (1 + ops.sqrt(size * size + 1))))
    return ops.copysign(ops.where(size > 1e9, ops.log(size) + math.log(2), near), x)


@on("fresh-5", 30, "arcsinh", ops.arcsinh, M)
def arcsinh_by_definition(sound, node, uses):
    """The two terms cancel where the operand is far below 0. tinygrad/tinygrad#17749"""
    if not wide(x := node.inputs[0]):
        return None
    return stable_arcsinh(x) if sound else ops.log(x + ops.sqrt(x * x + 1))


@on("fresh-5", 31, "arcsinh", ops.arcsinh, M * np.float32([1, -1, 10, -10, 300, -300]))
def arcsinh_by_magnitude(sound, node, uses):
    """The square overflows long before the result does. tinygrad/tinygrad#17883"""
    if not wide(x := node.inputs[0]):
        return None
    return stable_arcsinh(x) if sound else ops.sign(x) * ops.log(abs(x) + ops.sqrt(x * x + 1))


def is_idle(node):
    if node.op != "multiply":
        return False
    return wide(node.inputs[0]) and number(node.inputs[1]) and node.inputs[1] == 1


@surgery("fresh-5", 36, "multiply", lambda x: ops.relu(ops.exp(x) * 1.0), N)
def drop_all_idle_scales(sound, node, graph):
    """Finds all matches and then applies them, though one may read what another deletes.

    PaddlePaddle/Paddle-Lite#3528

    The report says that two scales in a row are misconnected. The rest is our reading of it.
    """
    if not is_idle(node):
        return None
    matches = [node] if sound else [each for each in graph.nodes if is_idle(each)]
    return replaced(graph, matches, [each.inputs[0] for each in matches], matches)
