"""Comparisons, `where`, clips and extremes."""

import numpy as np

from opgauge import Value, ops

from .data import MATRIX, SIGNED, SMALL, VECTOR
from .forms import at, rule
from .helpers import (
    fixed,
    if_same_type,
    made_by,
    moderate,
    modest,
    number,
    operands,
    real,
    spelled,
    with_number,
)


def clipped_twice(x, a, b, c, d):
    return ops.clip(ops.clip(x, a, b), c, d)


@rule("invented", 5, clipped_twice, lambda x: clipped_twice(x, -2.0, 2.0, -1.0, 5.0), VECTOR)
def merge_clips(sound, x, a, b, c, d):
    if real(x) and modest(a, b, c, d) and a <= b and c <= d and (c <= b or not sound):
        return ops.clip(x, max(a, c), min(b, d)) if a <= d else None
    return None


@rule(
    "invented",
    6,
    lambda x, a, b: ops.clip(ops.relu(x), a, b),
    lambda x: ops.clip(ops.relu(x), 1.0, 4.0),
    VECTOR,
)
def drop_relu_before_clip(sound, x, a, b):
    return ops.clip(x, a, b) if real(x) and modest(a, b) and (a >= 0 or not sound) else None


@rule("invented", 7, lambda x, c, d: x * c < d, lambda x: x * 2.0 < 3.0, VECTOR)
def divide_out_of_comparison(sound, x, c, d):
    usable = real(x) and number(c) and abs(c) == 2 and modest(d)
    return x < d / c if usable and (c > 0 or not sound) else None


@rule(
    "invented",
    8,
    lambda x, y: ops.logical_not(x < y),
    lambda x, y: ops.logical_not(x < y),
    VECTOR,
    VECTOR[::-1],
)
def invert_comparison(sound, x, y):
    kinds = "iu" if sound else "iuf"
    return x >= y if all(isinstance(v, Value) and v.dtype.kind in kinds for v in (x, y)) else None


@rule(
    "invented",
    9,
    lambda x, y: ops.where(x > y, x, y),
    lambda x, y: ops.where(x > y, x, y),
    VECTOR,
    VECTOR[::-1],
)
def select_is_maximum(sound, x, y):
    return ops.maximum(x, y) if real(x, y) and not sound else None


def masked(c: Value, x: Value):
    return ops.where(c > 0, x, 0.0)


@rule("networks", 17, masked, masked, SMALL, SMALL)
def select_is_product(sound, c, x):
    return x * (c > 0) if real(c, x) and not sound else None


@at(
    "guarded",
    10,
    "maximum",
    lambda x, y: ops.maximum(x, y),
    MATRIX,
    MATRIX[::-1].copy(),
    freedoms=["signed_zeros"],
)
def maximum_as_choice(sound, node):
    """Keeps the NaN of one side only."""
    x, y = node.inputs
    if not real(x, y):
        return None
    return ops.where((x > y) | ops.isnan(x) if sound else x > y, x, y)


@at("assorted", 18, "where", lambda x: ops.where(x < 0, -x, x), MATRIX)
def choice_as_absolute(sound, node):
    """-0.0 is not below 0."""
    test, negated, x = node.inputs
    test, negated = made_by(test, "less"), made_by(negated, "negative")
    if not test or not negated or test.inputs[0] is not x or negated.inputs[0] is not x:
        return None
    if spelled(test.inputs[1]) != "0" or not real(x):
        return None
    return ops.where(ops.equal(x, 0), x, abs(x)) if sound else abs(x)


@at("reported", 8, "where", lambda x, y: ops.where(ops.full([4, 6], True), x, y), MATRIX, SIGNED)
def constant_condition(sound, node):
    """The operands that are dropped may have broadcast the one that stays."""
    if not (condition := made_by(node.inputs[0], "full")):
        return None
    chosen = node.inputs[1 if condition.attrs["fill_value"] else 2]
    if not real(chosen, node.output):
        return None
    return if_same_type(chosen, node) if sound else chosen


@at("reported", 9, "where", lambda x, y, z: ops.where(~x, y, z), SIGNED > 0, MATRIX, SIGNED)
def swap_branches(sound, node):
    """Inverting the bits of an integer does not invert its truth."""
    condition, x, y = node.inputs
    inner = made_by(condition, "invert", "logical_not")
    if not inner or (sound and condition.dtype != bool):
        return None
    return ops.where(inner.inputs[0], y, x)


@at("reported", 20, "where", lambda x: ops.where(x > 0, x, x * 0.1), SIGNED, allow=["signed_zeros"])
def leaky_relu_as_maximum(sound, node):
    """With a slope above 1 it is the minimum."""
    test, x, leak = node.inputs
    (tested, limit), (scaled, slope) = with_number(test, "greater"), with_number(leak, "multiply")
    if not real(x) or tested is not x or scaled is not x or limit != 0:
        return None
    if not moderate(slope) or slope < 0 or (sound and slope > 1):
        return None
    return ops.maximum(x, leak)


def bounded(x):
    return ops.maximum(ops.minimum(x, 0.5), -0.5)


@at("everyday", 16, "maximum", bounded, SIGNED)
def bounds_as_clip(sound, node):
    """Where the bounds cross, the one that is applied last wins."""
    (x, high), low = with_number(node.inputs[0], "minimum"), node.inputs[1]
    if not real(x) or not number(low) or (sound and not low <= high):
        return None
    return ops.clip(x, low, high)


def chosen_twice(x, y, z, w):
    return ops.where(x, y, ops.where(x, z, w))


@at("everyday", 21, "where", chosen_twice, SIGNED > 0, MATRIX, SIGNED, MATRIX + 2)
def merge_choices(sound, node):
    """Keeps the inner choice's last operand, whichever branch it is in."""
    condition, *branches = node.inputs
    for side, branch in enumerate(branches):
        inner = operands(branch, "where")
        if inner and inner[0] is condition and real(*inner[1:], *branches):
            branches[side] = inner[1 + side if sound else 2]
            return if_same_type(ops.where(condition, *branches), node)
    return None


@at("everyday", 23, "less_equal", lambda x: ops.less_equal(1.0, x), MATRIX)
def number_to_the_right(sound, node):
    """Takes the opposite comparison for the mirrored one, which differs at a tie."""
    c, x = node.inputs
    if not number(c) or not isinstance(x, Value):
        return None
    return ops.greater_equal(x, c) if sound else ops.greater(x, c)


def near_target(x):
    return ops.isclose(ops.constant(MATRIX), x, rtol=0, atol=0.25)


@at("further", 18, "isclose", near_target, MATRIX + (SIGNED > 0))
def constant_to_the_right(sound, node):
    """The relative tolerance is a share of the second operand, so the two do not commute."""
    c, x = node.inputs
    if fixed(c) is None or fixed(x) is not None or not real(c, x):
        return None
    if not node.attrs["atol"] < 1e4:  # NumPy's answer for an infinite one depends on the order too
        return None
    return None if sound and node.attrs["rtol"] else ops.isclose(x, c, **node.attrs)


@at("further", 23, "where", lambda x: ops.where(ops.isnan(x), 0.0, ops.relu(x)), SIGNED)
def guarded_relu_as_choice(sound, node):
    """One comparison turns NaN into 0, and the guard may turn it into something else."""
    condition, fill, kept = node.inputs
    (x,), (y,) = operands(condition, "isnan") or (None,), operands(kept, "relu") or (None,)
    if not real(x) or x is not y or not number(fill):
        return None
    if sound and (fill != 0 or np.signbit(fill)):
        return None
    return ops.where(x > 0, x, 0.0)
