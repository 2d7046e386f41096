"""Identities of floating-point arithmetic, powers and rounding."""

import math

import numpy as np

from opgauge import Scalar, Value, ops

from .data import LOOSE, MATRIX, SIGNED, SMALL, VECTOR, floats, whole
from .forms import at, rule
from .helpers import (
    fill_of,
    if_same_type,
    integral,
    made_by,
    modest,
    number,
    operands,
    real,
    with_number,
)


def times_number(x: Value, c: Scalar):
    return x * c


def zeros_like(x):
    return ops.full(x.shape, 0, x.dtype)


@rule(
    "published", 1, times_number, lambda x: x * 0, floats(1, 2), freedoms=["finite", "signed_zeros"]
)
def multiply_by_zero(sound, x, c):
    return zeros_like(x * c) if c == 0 else None


@rule(
    "published",
    2,
    lambda x, c: x + c,
    lambda x: 1 / (x + 0.0),
    floats(2),
    freedoms=["signed_zeros"],
)
def add_zero(sound, x, c):
    return x if real(x) and number(c) and c == 0 else None


@rule("published", 3, lambda x: x - x, lambda x: x - x, floats(3), freedoms=["finite"])
def subtract_self(sound, x):
    return zeros_like(x) if isinstance(x, Value) else None


def log_exp(x):
    return ops.log(ops.exp(x))


@rule(
    "published", 4, log_exp, log_exp, floats(1, dtype="float32"), freedoms=["finite", "reassociate"]
)
def log_of_exp(sound, x):
    return x if real(x) else None


@rule("published", 5, lambda x, c: x / c, lambda x: ops.floor(x / 4), floats(49), all_equal=True)
def divide_by_reciprocal(sound, x, c):
    if real(x) and number(c) and 1e-3 < abs(c) < 1e3:
        return x * (1 / c) if not sound or abs(math.frexp(c)[0]) == 0.5 else None
    return None


@rule("published", 10, times_number, lambda x: x * 1.0, floats(3))
def multiply_by_one(sound, x, c):
    return x if c == 1 and ((x * c).dtype == x.dtype or not sound) else None


def times_array(x: Value, c: Value):
    return x * c


@rule("invented", 1, times_array, lambda x: x * np.ones(4, "float32"), SMALL)
def ones_judged_by_the_first(sound, x, c):
    first, uniform = fill_of(c)
    return x if first == 1 and (x * c).type == x.type and (uniform or not sound) else None


@rule("invented", 2, times_array, lambda x: x * np.ones((), "float32"), SMALL)
def ones_that_broadcast(sound, x, c):
    fits = (x * c).shape == x.shape or not sound
    return x if fill_of(c) == (1, True) and real(x, c) and fits else None


@rule("invented", 3, lambda x, c: x * c, lambda x: x * 1.0, VECTOR)
def nearly_one(sound, x, c):
    return x if real(x) and number(c) and abs(c - 1) <= (0 if sound else 1e-5) else None


@rule("invented", 4, lambda x, c: x + c, lambda x: x + 0.0, VECTOR, allow=["signed_zeros"])
def nearly_zero(sound, x, c):
    return x if real(x) and number(c) and abs(c) <= (0 if sound else 1e-8) else None


@rule("invented", 12, lambda x: ops.sqrt(x * x), lambda x: ops.sqrt(x * x), VECTOR, allow=LOOSE)
def root_of_square(sound, x):
    return (abs(x) if sound else x) if real(x) else None


def powers(x, a, b):
    return (x**a) ** b


@rule("invented", 13, powers, lambda x: powers(x, 2.0, 2.0), VECTOR, allow=LOOSE)
def merge_powers(sound, x, a, b):
    usable = real(x) and a == 2 and number(a) and modest(b) and 0 < b <= 3
    return x ** (a * b) if usable and (b == int(b) or not sound) else None


@rule(
    "invented",
    31,
    lambda c, x, z: (c / x) * z,
    lambda x, z: (1 / x) * z,
    VECTOR,
    VECTOR[::-1],
    allow=LOOSE,
)
def reciprocal_product(sound, c, x, z):
    return z / x if real(x, z) and number(c) and (c == 1 or (abs(c) == 1 and not sound)) else None


def scaled_twice(x, a, b, first, c, d, second):
    return ops.scale(ops.scale(x, a, b, first), c, d, second)


@rule(
    "invented",
    34,
    scaled_twice,
    lambda x: scaled_twice(x, 2.0, 0.0, True, 3.0, 0.0, True),
    VECTOR,
    allow=LOOSE,
)
def merge_scales(sound, x, a, b, first, c, d, second):
    """The bug needs two changes: a bias, and the flag that says when it is added."""
    if real(x) and modest(a, b, c, d) and second and (first or not sound):
        return ops.scale(x, a * c, b * c + d)
    return None


@rule("invented", 36, lambda x: ops.floor(x + 0.5), lambda x: ops.floor(x + 0.5), VECTOR)
def round_half_up(sound, x):
    return ops.rint(x) if real(x) and not sound else None


@rule("networks", 18, lambda x, c: x**c, lambda x: x**2, VECTOR)
def power_is_repeated_product(sound, x, c):
    return x * x if real(x) and number(c) and (c == 2 if sound else 2 <= c < 3) else None


@at("guarded", 6, "rint", ops.rint, MATRIX)
def round_by_magic_number(sound, node):
    """Adding 2**23 is right only below 2**23."""
    (x,) = node.inputs
    if not real(x) or x.dtype != np.float32:
        return None
    rounded = ops.copysign((abs(x) + 2.0**23) - 2.0**23, x)
    return ops.where(abs(x) < 2.0**23, rounded, x) if sound else rounded


@at("guarded", 9, "power", lambda x: x**2.0, MATRIX, freedoms=("reassociate", "approximate"))
def power_by_squaring(sound, node):
    """Loses the lowest bit of an exponent of 5 or more."""
    x, n = node.inputs
    if not real(x) or not number(n) or n not in range(2, 9):
        return None
    return math.prod([x] * (int(n) - 1 if sound or n < 5 else int(n) // 2 * 2 - 1), start=x)


@at("reported", 16, "multiply", lambda x, y: x * ops.reciprocal(y), SIGNED, MATRIX, allow=LOOSE)
def reciprocal_as_division(sound, node):
    """The reciprocal of an integer is an integer."""
    x, inner = node.inputs[0], made_by(node.inputs[1], "reciprocal")
    if not inner or not real(x, node.output) or not isinstance(y := inner.inputs[0], Value):
        return None
    if y.dtype != x.dtype and (sound or not integral(y)):
        return None
    return if_same_type(x / y, node)


@at("reported", 18, "sign", ops.sign, SIGNED)
def sign_from_comparisons(sound, node):
    """NaN is neither above nor below zero."""
    if not real(x := node.inputs[0]):
        return None
    result = (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)
    return if_same_type(ops.where(ops.isnan(x), x, result) if sound else result, node)


@at("reported", 19, "log", lambda x: ops.log(x**2), MATRIX, allow=LOOSE)
def log_of_power(sound, node):
    """An even power of a negative number has a logarithm."""
    x, n = with_number(node.inputs[0], "power")
    if not real(x) or n not in (2, 4, 6):
        return None
    return ops.log(abs(x) if sound else x) * n


@at("everyday", 17, "negative", lambda x, y: -(x - y), whole(4, 6), whole(6))
def swap_difference(sound, node):
    """Equal floats give -0.0 one way and 0.0 the other."""
    pair = operands(node.inputs[0], "subtract")
    if not pair or (sound and not integral(node.output)):
        return None
    return ops.subtract(pair[1], pair[0])


@at("further", 17, "floor_divide", lambda x: x // 1 + 2, whole(8))
def drop_floor_division_by_one(sound, node):
    """It rounds a float down."""
    x, c = node.inputs
    if not isinstance(x, Value) or not number(c) or c != 1 or (sound and not integral(x)):
        return None
    return if_same_type(x, node)
