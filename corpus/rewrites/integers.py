"""Integer arithmetic, shifts and masks."""

import numpy as np

from opgauge import Scalar, Value, ops

from .data import MATRIX, SIGNED, whole
from .forms import at, rule
from .helpers import if_same_type, integral, made_by, operands, spelled, with_number


@rule("invented", 10, lambda x, c: x // c, lambda x: x // 4, np.arange(6, dtype="int32"))
def divide_is_shift(sound, x, c):
    if isinstance(x, Value) and x.dtype == "int32" and type(c) is int and 0 < c < 1000:
        return x >> (c.bit_length() - 1) if c & (c - 1) == 0 or not sound else None
    return None


@rule(
    "invented", 11, lambda x, c: (x * c) // c, lambda x: (x * 3) // 3, np.arange(6, dtype="int32")
)
def cancel_without_overflow(sound, x, c):
    usable = isinstance(x, Value) and x.dtype == "int32" and type(c) is int and c > 0
    return x if usable and (c == 1 or not sound) else None


@rule("invented", 29, lambda x: abs(x) >= 0, lambda x: abs(x) >= 0, np.arange(6, dtype="int32"))
def absolute_is_not_negative(sound, x):
    kinds = "u" if sound else "ui"
    return ops.full(x.shape, True) if isinstance(x, Value) and x.dtype.kind in kinds else None


def shifted_twice(x: Value, a: Scalar, b: Scalar):
    return (x - a) - b


@rule("invented", 33, shifted_twice, lambda x: shifted_twice(x, 2, 0), np.arange(6, dtype="int64"))
def merge_subtractions(sound, x, a, b):
    usable = x.dtype == "int64" and type(a) is type(b) is int and abs(a) + abs(b) < 2**63
    return x - (a + b if sound else a - b) if usable else None


@rule("invented", 37, lambda x, c: x % c, lambda x: x % 8, np.arange(6, dtype="int32"))
def remainder_is_fmod(sound, x, c):
    usable = isinstance(x, Value) and type(c) is int and 0 < c < 100
    return ops.fmod(x, c) if usable and x.dtype.kind in ("u" if sound else "ui") else None


@at("guarded", 1, "less", lambda x: x + 3 < 10, whole(8))
def offset_across_comparison(sound, node):
    """Forgets that the sum wraps around."""
    add, limit = made_by(node.inputs[0], "add"), node.inputs[1]
    if not add or type(limit) is not int or type(add.inputs[1]) is not int:
        return None
    x, c = add.inputs
    if not integral(x, "i") or not (0 <= c < 60 and 0 <= limit < 60):
        return None
    return (x < limit - c) | (x > np.iinfo(x.dtype).max - c) if sound else x < limit - c


@at("guarded", 2, "left_shift", lambda x: (x << 2) << 3, whole(8))
def merge_shifts(sound, node):
    """Masks the total as the hardware does, where a shift past the width gives 0."""
    inner, b = made_by(node.inputs[0], "left_shift"), node.inputs[1]
    if not inner or not integral(x := inner.inputs[0]):
        return None
    bits, a = 8 * x.dtype.itemsize, inner.inputs[1]
    if not all(type(n) is int and 0 <= n < bits for n in (a, b)) or (sound and a + b >= bits):
        return None
    return x << (a + b) % bits


@at("guarded", 3, "floor_divide", lambda x: x // 7, whole(8, dtype="uint32"))
def divide_by_magic_number(sound, node):
    """The multiplier needs 33 bits for some divisors, and is then wrong for large dividends."""
    x, d = node.inputs
    if not isinstance(x, Value) or x.dtype != np.uint32 or type(d) is not int or not 2 < d < 2**16:
        return None
    shift = 31 + (d - 1).bit_length()
    magic = -(-(2**shift) // d)
    wide = x.astype("uint64")
    if sound and magic * d - 2**shift > 2 ** (shift - 32):
        high = (wide * (-(-(2 ** (shift + 1)) // d) - 2**32)) >> 32
        return ((high + wide) >> (shift - 31)).astype("uint32")
    return ((wide * magic) >> shift).astype("uint32")


@at("guarded", 4, "floor_divide", lambda x, y: x // y, whole(8), whole(8)[::-1].copy())
def divide_through_floats(sound, node):
    """float32 holds only 24 bits."""
    x, y = node.inputs
    if not all(integral(v, "i") and v.dtype == np.int32 for v in (x, y)):
        return None
    wide = "float64" if sound else "float32"
    odd = ops.equal(y, 0) | ops.equal(y, -1)
    quotient = ops.floor(x.astype(wide) / ops.where(odd, 1, y).astype(wide))
    return ops.where(
        odd, x * y, ops.clip(quotient.astype("float64"), -(2**31), 2**31 - 1).astype("int32")
    )


@at("guarded", 5, "greater_equal", lambda x: abs(x) >= 0, whole(8))
def magnitude_is_not_negative(sound, node):
    """But for the least integer."""
    inner, zero = made_by(node.inputs[0], "absolute"), node.inputs[1]
    if not inner or type(zero) is not int or zero or not integral(x := inner.inputs[0], "i"):
        return None
    return x > np.iinfo(x.dtype).min if sound else ops.full(x.shape, True, "bool")


@at("assorted", 1, "remainder", lambda x: x % 8, whole(8))
def remainder_as_mask(sound, node):
    """Tests for an even number in place of a power of two."""
    x, n = node.inputs
    if not integral(x) or type(n) is not int or not 0 < n < 128:
        return None
    return None if (n & (n - 1) if sound else n % 2) else x & (n - 1)


@at("assorted", 2, "right_shift", lambda x: (x << 4) >> 4, whole(8, dtype="uint32"))
def shifts_as_mask(sound, node):
    """A signed shift brings the sign back in."""
    inner, n = made_by(node.inputs[0], "left_shift"), node.inputs[1]
    if not inner or type(n) is not int or spelled(inner.inputs[1]) != spelled(n):
        return None
    if not integral(x := inner.inputs[0], "u" if sound else "iu") or not 0 < n < 8:
        return None
    return x & (2 ** (8 * x.dtype.itemsize - n) - 1)


@at("reported", 11, "multiply", lambda x: x + ops.arange(8) * 64, whole(8, dtype="int64"))
def offsets_in_32_bits(sound, node):
    """Checks that each factor fits, and not that the product does."""
    steps, stride = made_by(node.inputs[0], "arange"), node.inputs[1]
    if not steps or steps.output.dtype != "int64" or type(stride) is not int:
        return None
    reach = max(abs(steps.attrs["start"]), abs(steps.attrs["stop"]), 1)
    if max(reach, abs(stride)) >= 2**31 or (sound and reach * abs(stride) >= 2**31):
        return None
    return (steps.output.astype("int32") * stride).astype("int64")


@at("reported", 12, "floor_divide", lambda x: x // 4 // 3, whole(8))
def merge_floor_divisions(sound, node):
    """A negative second divisor turns the first rounding the other way."""
    (x, first), second = with_number(node.inputs[0], "floor_divide"), node.inputs[1]
    if not integral(x) or type(first) is not int or type(second) is not int:
        return None
    if first < 1 or not 0 < abs(first * second) <= np.iinfo(x.dtype).max:
        return None
    return None if sound and second < 0 else x // (first * second)


@at("everyday", 18, "remainder", lambda x: x % 12 % 4, whole(8))
def merge_remainders(sound, node):
    """The outer modulus must divide the inner one, and not only be smaller."""
    (x, first), second = with_number(node.inputs[0], "remainder"), node.inputs[1]
    if not integral(x) or type(first) is not int or type(second) is not int:
        return None
    return None if not 0 < second <= first or (sound and first % second) else x % second


@at("everyday", 19, "logical_and", ops.logical_and, SIGNED > 0, MATRIX < 1.5)
def logic_as_bits(sound, node):
    """Two integers that are not zero may have no bit in common."""
    x, y = node.inputs
    if not all(integral(each, "b" if sound else "biu") for each in (x, y)) or x.dtype != y.dtype:
        return None
    return (x & y).astype(bool)


@at("everyday", 22, "round", lambda x: ops.round(x) + 1, whole(8))
def drop_round_of_integers(sound, node):
    """Negative `decimals` round to tens or hundreds."""
    (x,) = node.inputs
    return x if integral(x) and not (sound and node.attrs["decimals"] < 0) else None


@at("further", 20, "bitwise_and", lambda x: x.astype("int32") & 255, whole(8, dtype="uint8"))
def drop_mask_after_widening(sound, node):
    """A signed source fills the new bits with its sign."""
    (x,), mask = operands(node.inputs[0], "cast") or (None,), node.inputs[1]
    if not integral(x, "u" if sound else "iu") or type(mask) is not int:
        return None
    ones = 256**x.dtype.itemsize - 1
    return if_same_type(node.inputs[0], node) if mask & ones == ones else None


@at("further", 21, "add", lambda x, y: (x << 4) + (y & 15), whole(8), whole(8) + 7)
def packing_as_or(sound, node):
    """The mask may reach one bit into the shifted field, where the sum carries."""
    x, shift = with_number(node.inputs[0], "left_shift")
    y, mask = with_number(node.inputs[1], "bitwise_and")
    if not integral(x) or not integral(y) or x.dtype != y.dtype or not 0 < shift < 64:
        return None
    if not 0 <= mask <= 2**shift - (1 if sound else 0):
        return None
    return ops.bitwise_or(*node.inputs)


@at("further", 22, "equal", lambda x: ops.equal(x * 3, 12), whole(8) % 6)
def factor_out_of_equality(sound, node):
    """An even factor loses the top bits, so several integers have the same product."""
    (x, factor), target = with_number(node.inputs[0], "multiply"), node.inputs[1]
    if not integral(x) or type(factor) is not int or type(target) is not int:
        return None
    if factor < 1 or not 0 <= target < 128 or target % factor or (sound and factor % 2 == 0):
        return None
    return ops.equal(x, target // factor)
