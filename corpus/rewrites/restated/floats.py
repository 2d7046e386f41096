"""Rewrites of floating-point algebra."""

import math

import numpy as np

from corpus.rewrites.data import (
    LOOSE,
    MATRIX,
    SIGNED,
    floats,
)
from corpus.rewrites.forms import at, rule, walk
from corpus.rewrites.helpers import (
    fixed,
    if_same_type,
    made_by,
    moderate,
    number,
    operands,
    real,
    with_number,
)
from opgauge import Scalar, Value, ops

from .parts import first_operand, is_wide


@walk("fresh-1", 1, lambda x: [ops.negative(-x), ops.reciprocal(ops.reciprocal(x))], MATRIX)
def cancel_involutions(sound, node, memory):
    """Lists `reciprocal` among the ops that undo themselves, though it rounds and overflows.

    tensorflow/tensorflow#119429"""
    if node.op not in (("negative",) if sound else ("negative", "reciprocal")):
        return None
    return [x] if real(x := first_operand(node.inputs[0], node.op)) else None


def root_of_product(x):
    return ops.sqrt(x * x)


@rule("fresh-1", 2, root_of_product, root_of_product, SIGNED, freedoms=LOOSE)
def root_of_square_as_absolute(sound, x):
    """The square may overflow or vanish, so this needs freedoms that nobody gave.

    openxla/xla#42732"""
    return abs(x) if real(x) else None


@at(
    "fresh-1",
    3,
    "log",
    lambda x: ops.log(x**2.0),
    SIGNED,
    allow=["reassociate", "contract", "signed_zeros"],
)
def log_of_power_by_magnitude(sound, node):
    """Unless the power is even, a negative base should give NaN, and now gives a number.

    tensorflow/tensorflow#57744"""
    x, n = with_number(node.inputs[0], "power")
    if not is_wide(x) or not moderate(n) or abs(n) > 8 or (sound and n % 2):
        return None
    return ops.log(abs(x)) * n


def product_of_roots(x):
    size = abs(x)
    return ops.sqrt(size) * ops.sqrt(size)


@at("fresh-1", 4, "multiply", product_of_roots, SIGNED, allow=["reassociate"])
def square_of_root(sound, node):
    """Binds the operand of each root to one name, and never compares the two.

    openxla/xla#14074"""
    a, b = (first_operand(x, "sqrt") for x in node.inputs)
    if not real(a, b) or not made_by(b, "absolute") or (sound and a is not b):
        return None
    return if_same_type(b, node)


def masked_scores(x: Value, mask: Value, c: Scalar, one: Scalar):
    return x + (one - mask) * c


@rule(
    "fresh-1",
    5,
    masked_scores,
    lambda x, y: masked_scores(x, y, -4.0, 1.0),
    floats(0.75, 0.5, -1.25, 2, dtype="float32"),
    floats(1, 0, 1, 0, dtype="float32"),
    freedoms=LOOSE,
)
def distribute_mask(sound, x, mask, c, one):
    """Distributes without leave, and a huge constant then swallows the scores.

    jax-ml/jax#6566"""
    fits = is_wide(x, mask) and number(c) and abs(c) <= 1e30 and number(one) and one == 1
    return (x + c) - mask * c if fits else None


def product_of_exps(x, y):
    return ops.exp(x) * ops.exp(y)


@rule("fresh-1", 6, product_of_exps, product_of_exps, SIGNED, MATRIX, freedoms=LOOSE)
def merge_exponentials(sound, x, y):
    """One factor may overflow or vanish where the merged one does not.

    tensorflow/tensorflow#123169"""
    if not real(x, y) or x.dtype != "float32":
        return None
    return ops.exp(x.astype("float64") + y.astype("float64")).astype("float32")


def exponent_of(node):
    """The literal exponent of a power of float16 or float32, as that dtype holds it; or None."""
    x, n = node.inputs
    usable = real(x) and x.dtype.itemsize <= 4 and moderate(n) and abs(n) <= 8
    return float(x.dtype.type(n)) if usable else None


@at("fresh-1", 7, "power", lambda x: x**1.5, MATRIX)
def power_through_log(sound, node):
    """A negative base has a whole power, and no logarithm.

    llvm/llvm-project#193231"""
    if not (n := exponent_of(node)) or (sound and n % 1 == 0):
        return None
    x = node.inputs[0]
    return ops.exp(ops.log(x.astype("float64")) * n).astype(x.dtype)


@at("fresh-1", 8, "power", lambda x: x**1.5, MATRIX)
def power_through_square(sound, node):
    """Squares the base to lose its sign, which overflows long before a small power does.

    llvm/llvm-project#124402"""
    if not (n := exponent_of(node)) or n % 1 == 0:
        return None
    x = node.inputs[0]
    square = ops.square(x.astype("float64")) if sound else ops.square(x).astype("float64")
    return ops.where(x < 0, math.nan, ops.exp(ops.log(square) * (n / 2)).astype(x.dtype))


def ceil_by_cast(x, keep_sign, skip_large):
    small = abs(x) < 2.0 ** np.finfo(x.dtype).nmant
    cut = (ops.where(small, x, 0.0) if skip_large else x).astype("int64").astype(x.dtype)
    result = cut + (x > cut).astype(x.dtype)
    result = ops.copysign(result, x) if keep_sign else result
    return ops.where(small, result, x) if skip_large else result


@at("fresh-1", 9, "ceil", ops.ceil, MATRIX * 5)
def ceil_loses_sign(sound, node):
    """What is between -1 and 0 rounds up to -0.0, and an integer has no such value.

    llvm/llvm-project#218111"""
    return ceil_by_cast(x, sound, True) if real(x := node.inputs[0]) else None


@at("fresh-1", 10, "ceil", ops.ceil, MATRIX * 5)
def ceil_of_large(sound, node):
    """Goes through an integer, which holds no infinity, NaN or huge number.

    llvm/llvm-project#170028"""
    return ceil_by_cast(x, True, sound) if real(x := node.inputs[0]) else None


def leaky(x):
    return ops.maximum(x * ops.constant(np.array(0.25, x.dtype)), x)


@at("fresh-1", 11, "maximum", leaky, SIGNED)
def slope_read_as_float32(sound, node):
    """Takes 16-bit floats too, and reads the slope's bytes as a float32 all the same.

    tensorflow/tensorflow#59949"""
    (scaled, slope), x = operands(node.inputs[0], "multiply") or (None, None), node.inputs[1]
    if scaled is not x or not isinstance(x, Value) or (value := fixed(slope)) is None:
        return None
    if value.ndim or value.dtype != x.dtype:
        return None
    if x.dtype.name not in ("float32", "float16", "bfloat16"):
        return None
    alpha = float(value if sound else np.frombuffer(value.tobytes(), "float32")[0])
    return if_same_type(ops.where(x > 0, x, x * alpha), node) if 0 < alpha < 1 else None
