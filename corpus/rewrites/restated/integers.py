"""Rewrites of integers and constants."""

import numpy as np

from corpus.rewrites.data import (
    MATRIX,
    SIGNED,
    drawn,
    whole,
)
from corpus.rewrites.forms import at, walk
from corpus.rewrites.helpers import (
    fixed,
    if_same_type,
    integral,
    made_by,
    moderate,
    operands,
    real,
)
from opgauge import Value, ops

from .parts import first_operand


@at(
    "fresh-1",
    12,
    "cast",
    lambda x: x + ops.constant(np.int16([3, 0, -7])).astype("int32"),
    whole(3),
)
def fold_cast_by_sign_extension(sound, node):
    """Extends a boolean as a signed integer of one bit, so True becomes -1.

    llvm/llvm-project#57951"""
    (x,) = node.inputs
    if (value := fixed(x)) is None or not integral(x, "biu") or not integral(node.output):
        return None
    if x.dtype == bool and not sound:
        value = np.where(value, -1, 0)
    return ops.constant(value.astype(node.output.dtype))


@at("fresh-1", 13, "bitwise_and", lambda x: x & ops.constant(np.ones(6, x.dtype)), SIGNED > 0)
def and_with_one(sound, node):
    """1 has all its bits set only as a boolean.

    openxla/stablehlo#2633"""
    x, ones = node.inputs[0], fixed(node.inputs[1])
    if not isinstance(x, Value) or ones is None or not (ones == 1).all():
        return None
    return None if sound and node.output.dtype != bool else if_same_type(x, node)


@at("fresh-1", 14, "bitcast", lambda x: ops.bitcast(ops.bitcast(x, "int32"), "float32"), SIGNED)
def bitcasts_cancel(sound, node):
    """The second one need not lead back to the first dtype.

    llvm/llvm-project#148795"""
    if not isinstance(x := first_operand(node.inputs[0], "bitcast"), Value):
        return None
    return if_same_type(x, node) if sound else x


@at("fresh-1", 15, "absolute", lambda x: abs(x * x), SIGNED)
def square_is_not_negative(sound, node):
    """The square of a signed integer may wrap around.

    tensorflow/tensorflow#118178"""
    x, y = operands(node.inputs[0], "multiply") or (None, None)
    if not isinstance(x, Value) or x is not y or (sound and integral(x, "i")):
        return None
    return if_same_type(node.inputs[0], node)


def phase_added(x):
    return x + ops.fmod(ops.constant(np.float32([1, 4.25, 7])), 3.0)


@at("fresh-1", 16, "fmod", phase_added, drawn(3))
def fold_fmod_to_nearest(sound, node):
    """Folds with IEEE's remainder, whose quotient is rounded to the nearest and not towards 0.

    llvm/llvm-project#96537"""
    x, c = node.inputs
    if (value := fixed(x)) is None or not real(x) or not moderate(c):
        return None
    if not np.isfinite(value).all():
        return None
    rest = np.fmod(value, c)
    if not sound:
        rest = np.where(abs(rest) > abs(c) / 2, rest - np.copysign(c, rest), rest)
    return ops.constant(np.asarray(rest, x.dtype))


def known_integer(sound, x):
    """The Python integer that a 0-d constant, or its negation, stands for; or None."""
    if not integral(x) or x.ndim:
        return None
    if (value := fixed(x)) is not None:
        return int(value)
    if (n := known_integer(sound, first_operand(x, "negative"))) is None:
        return None
    return int(np.negative(np.array([n], x.dtype))[0]) if sound else -n


def gated_by_constants(x, dtype="int32"):
    c = ops.constant(np.array(5, dtype))
    return x * (-c < c)


@at("fresh-1", 17, "less", gated_by_constants, MATRIX)
def compare_constants_as_numbers(sound, node):
    """Carries constants as plain numbers, so an unsigned one no longer wraps when it is negated.

    pytorch/pytorch#101468"""
    a, b = (known_integer(sound, x) for x in node.inputs)
    return None if a is None or b is None else ops.full([], a < b, "bool")


@at("fresh-1", 18, "cumsum", lambda x: x + ops.cumsum(ops.full([8], True, "bool"), 0), whole(8))
def cumsum_of_ones_in_their_dtype(sound, node):
    """Takes the result's dtype from the ones, and not from what the sum was asked to be in.

    pytorch/pytorch#189518"""
    (x,) = node.inputs
    ones = x.node.inputs[0] if made_by(x, "cast") else x
    if not made_by(ones, "full") or ones.node.attrs["fill_value"] != 1:
        return None
    if x.ndim != 1 or not 0 < x.size <= 256:
        return None
    return ops.arange(1, x.size + 1).astype(ops.cumsum(x if sound else ones, 0).dtype)


def span_of(node, spans, at_ends):
    """The least and greatest result of an op on signed integers; or None.

    The ops in `at_ends` are taken to be monotonic, and are tried only at their operand's ends.
    """
    if node.op == "arange":
        start, step, count = node.attrs["start"], node.attrs["step"], node.output.size
        whole_steps = type(start) is int and type(step) is int
        return sorted([start, start + step * (count - 1)]) if whole_steps and count else None
    if not node.inputs or not integral(x := node.inputs[0]) or x.dtype != node.outputs[0].dtype:
        return None
    if any(type(c) is not int for c in node.inputs[1:]):
        return None
    if node.op == "clip":
        return node.inputs[1:] if node.inputs[1] <= node.inputs[2] else None
    if not (ends := spans.get(x)):
        return None
    (low, high), c = ends, node.inputs[-1]
    if node.op in ("add", "multiply"):
        return sorted(end + c if node.op == "add" else end * c for end in ends)
    if node.op == "remainder" and c > 0:
        rising = node.op in at_ends or low // c == high // c
        return sorted([low % c, high % c]) if rising else (0, c - 1)
    if node.op == "absolute":
        monotonic = node.op in at_ends or low * high >= 0
        return sorted(map(abs, ends)) if monotonic else (0, max(-low, high))
    return None


def drop_bound_by_span(node, spans, at_ends):
    if not integral(result := node.outputs[0], "i"):
        return None
    if node.op in ("minimum", "maximum"):
        x, c = node.inputs
        if not isinstance(x, Value) or not (ends := spans.get(x)) or type(c) is not int:
            return None
        return [x] if (ends[1] <= c if node.op == "minimum" else c <= ends[0]) else None
    ends, limits = span_of(node, spans, at_ends), np.iinfo(result.dtype)
    if ends and all(limits.min <= end <= limits.max for end in ends):
        spans[result] = ends
    return None


@walk("fresh-1", 19, lambda x: x + ops.minimum((ops.arange(8) + 2) % 16, 12), whole(8))
def span_of_remainder(sound, node, spans):
    """Bounds an index by its values at the ends, though a remainder may fall back between them.

    pytorch/pytorch#102722"""
    return drop_bound_by_span(node, spans, () if sound else ["remainder"])


@walk("fresh-1", 20, lambda x: ops.maximum(abs(ops.clip(x, 2, 30)), 1), whole(8))
def span_of_absolute(sound, node, spans):
    """The least magnitude in a range that crosses 0 is at neither end.

    pytorch/pytorch#91601"""
    return drop_bound_by_span(node, spans, () if sound else ["absolute"])
