"""Functions of floats, spelled with other ones."""

import math

import numpy as np

from corpus.rewrites.data import LOOSE, drawn
from corpus.rewrites.helpers import (
    fixed,
    integral,
    modest,
    number,
)
from corpus.rewrites.restated.forms import on, surgery
from corpus.rewrites.restated.parts import (
    M,
    N,
    alike,
    like,
    pair,
    replaced,
    tame,
    wide,
)
from opgauge import ops


def is_bare_tanh(node):
    return node.op == "tanh" and wide(node.inputs[0]) and node.inputs[0].node is None


@surgery("fresh-6", 1, "tanh", lambda x, y: ops.tanh(x) * y, N, M)
def one_kernel_for_all_results(sound, node, graph):
    """Swaps in the fused op's first result for each of the old ones. ml-explore/mlx#950

    A stack and a split stand for the fused op.
    """
    if not is_bare_tanh(node):
        return None
    group = [n for n in graph.nodes if is_bare_tanh(n) and n.output.type == node.output.type]
    fused = ops.split(ops.tanh(ops.stack([n.inputs[0] for n in group])), len(group))
    results = [ops.squeeze(fused[i if sound else 0], 0) for i in range(len(group))]
    return replaced(graph, group, results)


@on("fresh-6", 20, "multiply", lambda x: (x + drawn(6)) * 0.3, M, allow=LOOSE)
def scaled_bias_keeps_its_dtype(sound, node, uses):
    """A bias of integers is no longer whole once it is scaled. Xilinx/finn#1571"""
    (x, bias), gain = pair(node.inputs[0], "add"), node.inputs[1]
    if not wide(x, node.inputs[0], node.output) or not number(gain) or not tame(gain):
        return None
    if not (wide(bias) or integral(bias)) or not tame(fixed(bias)):
        return None
    return x * gain + like(x if sound else bias, fixed(bias).astype("float64") * gain)


def exact_angle(y, x):
    """`arctan2` of float32, by way of `arctan` in float64."""
    rise, run = abs(y).astype("float64"), abs(x).astype("float64")
    even = ops.where(ops.equal(rise, 0), 0.0, like(rise, 1))
    angle = ops.arctan(ops.where(ops.equal(rise, run), even, rise / run))
    return ops.copysign(ops.where(ops.signbit(x), math.pi - angle, angle).astype(y.dtype), y)


def by_sign_of(y, size, otherwise):
    return ops.where(y > 0, size, ops.where(y < 0, -size, otherwise))


@on("fresh-6", 22, "arctan2", ops.arctan2, N, N[:, ::-1] * 2)
def angle_by_strict_quadrants(sound, node, uses):
    """Turns by half a circle only above or below the axis, and not on it. apple/coremltools#2769"""
    y, x = node.inputs
    if not wide(y, x) or x.dtype != "float32":
        return None
    if sound:
        return exact_angle(y, x)
    turned = ops.arctan(y / x) + ops.where(x < 0, by_sign_of(y, math.pi, like(y, 0)), 0)
    return ops.where(ops.equal(x, 0), by_sign_of(y, math.pi / 2, like(y, 0)), turned)


@on("fresh-6", 23, "arctan2", ops.arctan2, N, N[:, ::-1] * 2)
def upright_angle_by_comparisons(sound, node, uses):
    """On the upright axis, NaN is neither above nor below, and passes for 0.

    apple/coreai-torch#35"""
    y, x = node.inputs
    if not wide(y, x) or x.dtype != "float32":
        return None
    level = ops.copysign(ops.where(ops.signbit(x), math.pi, like(y, 0)), y)
    angle = ops.where(ops.equal(x, 0), by_sign_of(y, math.pi / 2, level), exact_angle(y, x))
    return ops.where(ops.isnan(y), y, angle) if sound else angle


def floored_remainder(rest, y, zero):
    """Corrects the result of `fmod`. Where that is 0, it gives `zero`."""
    moved = ops.where(ops.signbit(rest) ^ ops.signbit(y), rest + y, rest)
    return ops.where(ops.equal(rest, 0), zero, moved)


@on("fresh-6", 38, "remainder", ops.remainder, N * 5, M)
def zero_remainder_keeps_sign(sound, node, uses):
    """A remainder of 0 has the sign of the divisor too. jax-ml/jax#40170"""
    x, y = node.inputs
    if not wide(x, y):
        return None
    rest = ops.fmod(x, y)
    return floored_remainder(rest, y, ops.copysign(rest, y) if sound else rest)


@on("fresh-6", 39, "remainder", ops.remainder, N * 5, M)
def remainder_by_sign_bits(sound, node, uses):
    """Its test for 0 lets -0.0 through, which then gets the divisor added.

    tenstorrent/tt-metal#55581"""
    x, y = node.inputs
    if not wide(x, y):
        return None
    rest = ops.fmod(x, y)
    zero = ops.copysign(rest, y)
    if not sound:
        zero = ops.where(ops.signbit(rest) & (y > 0), rest + y, zero)
    return floored_remainder(rest, y, zero)


@on("fresh-6", 40, "maximum minimum", lambda x: ops.maximum(x, 0.0), N)
def one_bound_as_clip(sound, node, uses):
    """The missing bound becomes the largest float32. tenstorrent/tt-metal#51498"""
    x, c = node.inputs
    if not wide(x) or not modest(c):
        return None
    far = math.inf if sound else float(np.finfo("float32").max)
    return ops.clip(x, c, far) if node.op == "maximum" else ops.clip(x, -far, c)


@on("fresh-7", 1, "maximum", lambda x: ops.maximum(x, 0), N)
def float_for_missing_bound(sound, node, uses):
    """The stand-in for the other bound is a float, and promotes integers. apple/coremltools#2839"""
    x, c = node.inputs
    if not (wide(x) or integral(x)) or type(c) is not int or not 0 <= c < 100:
        return None
    top = like(x, np.iinfo(x.dtype).max) if sound and integral(x) else np.float32(math.inf)
    return ops.clip(x, c, top)


@on("fresh-7", 17, "hypot", ops.hypot, M, N)
def hypot_by_definition(sound, node, uses):
    """The squares overflow and vanish long before the result does. tenstorrent/tt-metal#51861"""
    x, y = node.inputs
    if not wide(x, y) or x.dtype != "float32":
        return None
    if not sound:
        return ops.sqrt(ops.square(x) + ops.square(y))
    length = ops.sqrt(ops.square(x.astype("float64")) + ops.square(y.astype("float64")))
    return ops.where(ops.isinf(x) | ops.isinf(y), math.inf, length.astype(x.dtype))


@on("fresh-7", 22, "subtract", lambda x: x - 5.0, M)
def subtract_number_on_either_side(sound, node, uses):
    """A number on the left takes the same path as one on the right. mitsuba-renderer/drjit#529"""
    left = number(node.inputs[0])
    x, c = node.inputs[::-1] if left else node.inputs
    if not wide(x) or not number(c) or not tame(c):
        return None
    return -x + c if sound and left else x + -c


def masked_by_constant(x, flags=(1, 0, 1, 1, 0, 0)):
    return ops.where(ops.constant(np.int32(flags)).astype("bool"), x, 0)


@on("fresh-7", 27, "cast", masked_by_constant, M)
def fold_truth_by_low_bit(sound, node, uses):
    """Cuts the integer down to one bit, so an even one is false. llvm/llvm-project#150370"""
    x = node.inputs[0]
    if not integral(x) or (value := fixed(x)) is None or node.output.dtype != bool:
        return None
    return like(node.output, value if sound else value & 1)


@on("fresh-7", 30, "relu", ops.relu, N, allow=["finite"])
def relu_by_magnitude(sound, node, uses):
    """The sum overflows before it is halved.

    flashinfer-ai/flashinfer#5288, where a review caught it"""
    if not wide(x := node.inputs[0]):
        return None
    if not sound:
        return (x + abs(x)) * 0.5
    return ops.where(abs(x) < 1, (x + abs(x)) * 0.5, x * 0.5 + abs(x) * 0.5)


@on("fresh-7", 39, "floor_divide", ops.floor_divide, N * 5, M)
def floor_division_by_true_division(sound, node, uses):
    """Two integers give a float. pytorch/pytorch#84483

    The report gives the wrong dtype. The true division is our reading of it.
    """
    x, y = node.inputs
    if not (wide(x, y) or (alike(x, y) and integral(x) and not sound)):
        return None
    rest = ops.fmod(x, y)
    steps = (x - rest) / y
    steps = ops.where(ops.not_equal(rest, 0) & ((rest < 0) ^ (y < 0)), steps - 1, steps)
    low = ops.floor(steps)
    nearest = ops.where(steps - low > 0.5, low + 1, low)
    return ops.where(ops.equal(y, 0), x / y, ops.copysign(nearest, x / y))
