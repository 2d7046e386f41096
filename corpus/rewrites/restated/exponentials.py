"""Exponentials, logarithms and powers."""

import math

import numpy as np

from corpus.rewrites.data import LOOSE, drawn
from corpus.rewrites.forms import walk
from corpus.rewrites.helpers import (
    fixed,
    key_of,
    number,
)
from corpus.rewrites.restated.forms import on
from corpus.rewrites.restated.parts import (
    M,
    N,
    alike,
    has_two_parts,
    like,
    operand,
    pair,
    redo,
    tame,
    wide,
)
from opgauge import ops


@walk("fresh-8", 10, lambda x: ops.log(x) * ops.log(x) + x, M)
def cse_without_base(sound, node, memory):
    """The three logarithms are one op there, whose base is not compared. ml-explore/mlx#4266"""
    if not node.values:
        return None
    name, *rest = key_of(node)
    if not sound and name in ("log2", "log10"):
        name = "log"
    return memory.setdefault((name, *rest), node.outputs)


@on("fresh-9", 6, "logaddexp", lambda x: ops.logaddexp(x, 0), N)
def softplus_through_one_plus(sound, node, uses):
    """A small exponential is lost when it is added to 1. microsoft/onnxruntime#10491

    The report gives the wrong results. The sum is our reading of them.
    """
    x, zero = node.inputs
    if not wide(x) or not number(zero) or zero != 0:
        return None
    tail = ops.exp(-abs(x))
    return ops.maximum(x, 0) + (ops.log1p(tail) if sound else ops.log(1 + tail))


def scaled_exponential(x):
    return ops.exp(x + ops.constant(drawn(6))) * 0.5


@walk("fresh-9", 9, scaled_exponential, N, allow=[*LOOSE, "approximate"])
def factor_into_exponent(sound, node, memory):
    """After its first edit it holds stale nodes, so a later factor goes and its bias stays.

    microsoft/winml-cli#1301, where a review caught it"""
    if node.op != "multiply":
        return None
    grown, factor = node.inputs
    x, bias = pair(operand(grown, "exp"), "add")
    if not wide(x, bias) or not tame(fixed(bias)):
        return None
    if not number(factor) or not tame(factor) or factor < 0:
        return None
    if memory.setdefault("first", node) is not node and not sound:
        return [grown]
    return [ops.exp(x + like(bias, fixed(bias) + math.log(factor)))]


@walk("fresh-10", 32, ops.power, M, N)
def power_by_one_flat_index(sound, node, memory):
    """Reads both operands at the result's flat index, though one may be broadcast.

    root-project/root#10971, where a review caught it"""
    if node.op != "power" or not wide(*node.inputs):
        return None
    shape, places = node.output.shape, ops.arange(node.output.size)
    sources = [ops.broadcast_to(x, shape) if sound else x for x in node.inputs]
    return [ops.reshape(redo(node, *(ops.take(x, places) for x in sources)), shape)]


@on("fresh-11", 26, "log", lambda x: ops.log(ops.exp(x) + 1), N, allow=[*LOOSE, "approximate"])
def softplus_of_any_constant(sound, node, uses):
    """Does not check that what is added to the exponential is 1.

    openvinotoolkit/openvino#1365, where a review caught it"""
    grown, one = pair(node.inputs[0], "add")
    if not wide(operand(grown, "exp")) or not number(one) or (sound and one != 1):
        return None
    return ops.log1p(grown)


@walk("fresh-12", 7, ops.sinh, M)
def sinh_by_two_exponentials(sound, node, memory):
    """They cancel near 0. llvm/torch-mlir#4759, where a review said so"""
    if node.op != "sinh" or not wide(x := node.inputs[0]):
        return None
    usable = (abs(x) < 80) & (abs(x) >= 0.5) if sound else abs(x) < 80
    return [ops.where(usable, (ops.exp(x) - ops.exp(-x)) * 0.5, node.output)]


@walk("fresh-12", 14, ops.exp, N * 4)
def exponent_field_underflows(sound, node, memory):
    """Adds to the exponent's bits, and checks only for overflow. tenstorrent/tt-metal#54046"""
    if node.op != "exp" or not alike(x := node.inputs[0]) or x.dtype != np.float32:
        return None
    usable = (x < 88) & (x > -87) if sound else x < 88
    exact = ops.where(usable, x, 0).astype("float64")
    doublings = ops.rint(exact / math.log(2))
    rest = ops.exp(exact - doublings * math.log(2)).astype("float32")
    bits = ops.bitcast(rest, "int32") + doublings.astype("int32") * 2**23
    return [ops.where(usable, ops.bitcast(bits, "float32"), node.output)]


@on("fresh-12", 27, "power", lambda x: x**3, N, allow=LOOSE)
def power_loop_starts_from_the_base(sound, node, uses):
    """For an exponent below 1 the loop never runs. tile-ai/tilelang#2614"""
    x, exponent = node.inputs
    if not wide(x) or type(exponent) is not int or exponent > 8 or (sound and exponent < 1):
        return None
    return math.prod([x] * (exponent - 1) if exponent > 1 else [], start=x)


@walk("fresh-13", 18, ops.expm1, N)
def real_kernel_for_complex_operand(sound, node, memory):
    """The operand is converted to a float without a word. ml-explore/mlx#4257"""
    if node.op not in ("expm1", "sigmoid"):
        return None
    x = node.inputs[0]
    if not (wide(x) or (has_two_parts(x) and not sound)):
        return None
    return [redo(node, ops.real(x)).astype(x.dtype)]


@walk("fresh-13", 37, ops.cosh, N)
def cosh_overflows_before_halving(sound, node, memory):
    """The exponential overflows a little before the result does.

    tenstorrent/tt-metal#57147, of the vectorised path that it took as a reference"""
    if node.op != "cosh" or not wide(x := node.inputs[0]):
        return None
    y = (ops.exp(x) + ops.exp(-x)) / 2
    return [ops.where(abs(x) < 80, y, node.output) if sound else y]
