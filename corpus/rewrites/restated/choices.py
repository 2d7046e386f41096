"""Comparisons, choices and clamps."""

import math

import numpy as np

from corpus.rewrites.data import whole
from corpus.rewrites.helpers import (
    fill_of,
    fixed,
    integral,
    made_by,
    modest,
    number,
    real,
)
from corpus.rewrites.restated.forms import on, surgery
from corpus.rewrites.restated.parts import (
    ZEROS,
    M,
    N,
    alike,
    by_small,
    like,
    operand,
    pair,
    read_as_signed,
    redo,
    replaced,
    small,
    tame,
    wide,
)
from opgauge import ops


@on("fresh-8", 18, "greater_equal", lambda x, y: ops.maximum(x, y) >= x, M, N)
def maximum_against_its_operand(sound, node, uses):
    """A maximum is at least either operand, unless it is NaN.

    openxla/xla#9201, where a review caught it. The choice of this rule of its family is ours.
    """
    largest, x = node.inputs
    a, b = pair(largest, "maximum")
    if not alike(a, b) or a.dtype.kind not in "iuf" or not (x is a or x is b):
        return None
    if sound and real(a):
        return ~ops.isnan(largest)
    return ops.full(node.output.shape, True, "bool")


@on("fresh-8", 20, "where", lambda x, y: ops.where(x > 0, y, y), N, M)
def choice_between_equals(sound, node, uses):
    """It may be the condition that gives the result its shape. Theano/Theano#3614"""
    _, x, y = node.inputs
    if not alike(x) or x is not y:
        return None
    return ops.broadcast_to(x, node.output.shape) if sound else x


@on("fresh-8", 32, "where", lambda x: ops.where(x > 0, 1, 0), N)
def choice_as_widening(sound, node, uses):
    """Cuts the two numbers down to one bit before it compares them. intel/llvm#8290"""
    mask, a, b = node.inputs
    if not alike(mask) or mask.dtype != bool or type(a) is not int or type(b) is not int:
        return None
    if ((a, b) if sound else (a & 1, b & 1)) != (1, 0):
        return None
    return mask.astype(node.output.dtype)


def masked_twice(mask, x, y):
    return ops.where(mask, ops.where(mask, x, -x), y)


@on("fresh-8", 33, "where", masked_twice, N > 0, M, N)
def choice_into_masked_read(sound, node, uses):
    """Never compares the two conditions. triton-lang/triton#1170"""
    (mask, inner, other), read = node.inputs, made_by(node.inputs[1], "where")
    if not read or not alike(*read.inputs[1:], other) or not alike(mask, read.inputs[0]):
        return None
    if not read.inputs[1].type == inner.type == node.output.type:
        return None
    if sound and read.inputs[0] is not mask:
        return None
    return ops.where(read.inputs[0], read.inputs[1], other)


@on("fresh-9", 10, "maximum", lambda x: ops.maximum(x * 0.25, x), N)
def leaky_relu_of_two_values(sound, node, uses):
    """Does not check that what is scaled is the other operand too.

    onnx/tensorflow-onnx#328, where a review caught it"""
    (scaled, y), (x, slope) = node.inputs, pair(node.inputs[0], "multiply")
    if not wide(x, y) or x.shape != y.shape or not number(slope) or not 1e-3 < slope < 1:
        return None
    if sound and x is not y:
        return None
    return ops.where(x < 0, scaled, x)


def two_clips(x, y, high=0.5):
    return [ops.clip(x, -0.5, 0.5), ops.clip(y, -0.5, high)]


def clips_an_input(node):
    if node.op != "clip":
        return False
    x, low, high = node.inputs
    return wide(x) and x.node is None and number(low) and number(high)


@surgery("fresh-10", 3, "clip", two_clips, N, M - 1)
def batch_clips_by_attributes(sound, node, graph):
    """Groups the clips by their attributes, and the bounds are operands. pytorch/pytorch#190976"""
    if not clips_an_input(node):
        return None
    x, *limits = node.inputs
    group = [n for n in graph.nodes if clips_an_input(n) and n.inputs[0].type == x.type]
    if sound:
        group = [n for n in group if repr(list(n.inputs[1:])) == repr(limits)]
    if len(group) < 2:
        return None
    batch = ops.clip(ops.stack([n.inputs[0] for n in group]), *limits)
    return replaced(graph, group, [batch[i] for i in range(len(group))])


def scaled_and_clipped(x, bias=0.5):
    return ops.clip(ops.scale(x, 2.0, bias), -1, 1)


@on("fresh-10", 10, "clip", scaled_and_clipped, N, allow=ZEROS)
def scale_only_with_bias(sound, node, uses):
    """Applies the fused scale and bias only if neither is trivial. microsoft/DirectML#698"""
    y, low, high = node.inputs
    x = operand(y, "scale")
    if not wide(x, y) or not y.node.attrs["bias_after_scale"]:
        return None
    gain, bias = y.node.attrs["scale"], y.node.attrs["bias"]
    needed = (any if sound else all)([gain != 1, bias != 0])
    return redo(node, x * gain + bias if needed else x, low, high)


@on("fresh-10", 22, "clip", lambda x: ops.clip(x, 0.75, 1.5), M)
def clip_reads_uncast_operand(sound, node, uses):
    """Casts the operand to the result's dtype, and goes on with the old one.

    llvm/torch-mlir#4568"""
    x, low, high = node.inputs
    if not (wide(x) or integral(x)) or not all(number(c) and tame(c) for c in (low, high)):
        return None
    cast = x.astype(node.output.dtype)
    y = cast if sound else x
    return ops.minimum(ops.maximum(y, like(y, low)), like(y, high))


@on("fresh-10", 23, "maximum minimum", ops.maximum, whole(4, 6), whole(4, 6)[::-1])
def extremes_compared_as_signed(sound, node, uses):
    """An unsigned integer with its top bit set counts as negative. pytorch/pytorch#49143"""
    x, y = node.inputs
    if not alike(x, y) or not integral(x):
        return None
    above = x > y if sound else read_as_signed(x) > read_as_signed(y)
    return ops.where(above, x, y) if node.op == "maximum" else ops.where(above, y, x)


@on(
    "fresh-10",
    30,
    "equal not_equal less less_equal greater greater_equal",
    lambda x, y: ops.equal(x - y, 0),
    whole(4, 6) % 3,
    whole(4, 6)[::-1] % 3,
)
def difference_against_zero(sound, node, uses):
    """A difference that wraps around keeps equality, and not order. llvm/llvm-project#216042"""
    (x, y), zero = pair(node.inputs[0], "subtract"), node.inputs[1]
    if not alike(x, y) or not integral(x) or not number(zero) or zero != 0:
        return None
    return None if sound and node.op not in ("equal", "not_equal") else redo(node, x, y)


@on("fresh-11", 2, "maximum minimum", ops.maximum, M, N, allow=ZEROS)
def extreme_that_skips_nan(sound, node, uses):
    """C's functions give the other operand where one is NaN. pytorch/pytorch#43590"""
    x, y = node.inputs
    if not wide(x, y):
        return None
    best = ops.fmax(x, y) if node.op == "maximum" else ops.fmin(x, y)
    return ops.where(ops.isnan(x) | ops.isnan(y), math.nan, best) if sound else best


def above_halves(x, shape=(6,)):
    return ops.maximum(x, ops.constant(np.full(shape, 0.5, "float32")))


@on("fresh-11", 5, "maximum minimum", above_halves, N)
def uniform_bound_as_clip(sound, node, uses):
    """The constant may have broadcast the other operand. google/XNNPACK#11202"""
    x, bound = node.inputs
    if not wide(x, bound) or not tame(fixed(bound)):
        return None
    first, uniform = fill_of(bound)
    if not uniform or (sound and x.shape != node.output.shape):
        return None
    bounds = (float(first), math.inf) if node.op == "maximum" else (-math.inf, float(first))
    return ops.clip(x, *bounds)


def masked_in_range(x):
    mask = ops.constant(np.float32([0, 0, 0, -1e9, -1e9, -1e9]))
    return [x + ops.clip(mask, -65504.0, 65504.0), x * mask]


@surgery("fresh-11", 23, "clip", lambda x: masked_in_range(x)[0], M)
def clamp_stored_constant(sound, node, graph):
    """Clamps a constant where it is stored, for readers that need no clamp too.

    apple/coremltools#2669, in its first draft"""
    table, low, high = node.inputs
    if not wide(table) or fixed(table) is None or not number(low) or not number(high):
        return None
    with np.errstate(all="ignore"):
        clamped = like(table, np.minimum(np.maximum(fixed(table), low), high))
    return replaced(graph, [node] if sound else [node, table.node], [clamped, clamped])


def short_quotient_below(x, bound=3):
    return (x - ops.fmod(x, 4)) // 4 < bound


@on("fresh-11", 35, "less", short_quotient_below, whole(4, 6))
def bound_times_divisor(sound, node, uses):
    """A quotient that is cut towards 0 needs another limit unless the bound is positive.

    tinygrad/tinygrad#10148"""
    (exact, step), bound = pair(node.inputs[0], "floor_divide"), node.inputs[1]
    x, rest = pair(exact, "subtract")
    again, modulus = pair(rest, "fmod")
    if not integral(x, "i") or x.dtype.itemsize < 4 or again is not x or not small(step):
        return None
    if not small(modulus) or modulus != step or type(bound) is not int or abs(bound) > 100:
        return None
    return x < bound * step - (step - 1 if sound and bound <= 0 else 0)


def above_raised_maximum(x, y):
    return ops.maximum(x, ops.maximum(y, x) + 87)


@on("fresh-11", 36, "maximum", above_raised_maximum, M, N)
def raised_maximum_wins(sound, node, uses):
    """A sum of integers may wrap around, and fall below its term. halide/Halide#3818"""
    x, raised = node.inputs
    best, step = pair(raised, "add")
    y, again = pair(best, "maximum")
    if again is not x or not alike(x, y, raised) or not small(step):
        return None
    return raised if wide(x) or (integral(x) and not sound) else None


def floor_under_residue(x, base=1, least=1):
    return ops.maximum((x * 4 + base) % 8, least)


@on("fresh-12", 23, "maximum", floor_under_residue, whole(4, 6))
def least_residue_by_the_modulus(sound, node, uses):
    """The least of `(n * a + b) % m` is `b % gcd(a, m)`, and not `b % m`. apache/tvm#19978"""
    residue, least = node.inputs
    total, modulus = by_small(residue, "remainder")
    scaled, base = by_small(total, "add")
    _, factor = by_small(scaled, "multiply")
    if factor is None or not small(least) or modulus & (modulus - 1):
        return None
    return residue if base % (math.gcd(factor, modulus) if sound else modulus) >= least else None


def clamped_remainder(x, divisor=5):
    return ops.maximum(x % divisor, 0)


@on("fresh-12", 24, "maximum", clamped_remainder, whole(4, 6) - 25)
def remainder_is_never_negative(sound, node, uses):
    """The bound assumes a positive divisor. apache/tvm#6771"""
    residue, zero = node.inputs
    x, divisor = pair(residue, "remainder")
    if not integral(x) or not integral(residue) or type(zero) is not int or zero != 0:
        return None
    return residue if small(divisor) or not sound else None


def unit_clip(x):
    return ops.clip(x, 0.0, 1.0)


@on("fresh-12", 31, "clip", unit_clip, N * 2, allow=ZEROS)
def clip_sends_nan_to_the_top(sound, node, uses):
    """Keeps an element only if it is below the bound. apache/tvm#17999"""
    x, *limits = node.inputs
    if not wide(x) or len(limits) != 2 or not modest(*limits) or limits[0] > limits[1]:
        return None
    low, high = limits
    capped = ops.where(x > high, high, x) if sound else ops.where(x < high, x, high)
    return ops.where(capped < low, low, capped)
