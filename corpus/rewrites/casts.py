"""Casts, and the dtypes that operands promote to."""

import numpy as np

from opgauge import Value, ops

from .data import MATRIX, drawn, floats, whole
from .forms import at, rule
from .helpers import fixed, integral, made_by, moderate, operands, real


def cast_twice(x: Value, a, b):
    return ops.cast(ops.cast(x, a), b)


def lossless(source, target):
    """Whether `target` holds every value of `source`."""
    rounds = source.kind in "iu" and target.kind == "f" and target.itemsize <= source.itemsize
    return np.can_cast(source, target) and not rounds and "V" not in (source.kind, target.kind)


@rule(
    "published",
    11,
    cast_twice,
    lambda x: cast_twice(x, "float64", "float32"),
    floats(1e5, dtype="float32"),
)
def cast_round_trip(sound, x, a, b):
    return x if b == x.dtype and (lossless(b, a) or not sound) else None


def cast_once(sound, x, a, b):
    keeps = lossless(x.dtype, a) and (a.kind == "f") == (x.dtype.kind == "f")
    return ops.cast(x, b) if keeps or not sound else None


@rule("published", 12, cast_twice, lambda x: cast_twice(x, "int32", "bool"), floats(0, 2))
def merge_casts(sound, x, a, b):
    return cast_once(sound, x, a, b)


@rule("published", 21, cast_twice, lambda x: cast_twice(x, "float64", "float16"), drawn(4, 5, 3))
def cast_collapsing(sound, x, a, b):
    return cast_once(sound, x, a, b)


def widened_sum(x, y, dtype):
    return ops.cast(x + y, dtype)


@rule(
    "invented",
    30,
    widened_sum,
    lambda x, y: widened_sum(x, y, "int8"),
    *[np.arange(6, dtype="int32")] * 2,
)
def cast_before_adding(sound, x, y, dtype):
    if not all(isinstance(v, Value) and v.dtype.kind == "i" for v in (x, y)) or dtype.kind != "i":
        return None
    narrows = dtype.itemsize <= (x + y).dtype.itemsize
    return ops.cast(x, dtype) + ops.cast(y, dtype) if narrows or not sound else None


def compared_as_floats(x: Value, y: Value, dtype):
    return ops.cast(x, dtype) < ops.cast(y, dtype)


@rule(
    "networks",
    19,
    compared_as_floats,
    lambda x, y: compared_as_floats(x, y, "float64"),
    *[np.arange(6, dtype="int32")] * 2,
)
def compare_before_casting(sound, x, y, dtype):
    usable = x.dtype == y.dtype == "int32" and dtype in (
        "float64",
        "float64" if sound else "float32",
    )
    return x < y if usable else None


@at("guarded", 7, "cast", lambda x: x.astype("float16"), drawn(4, 6, dtype="float64"))
def narrow_in_two_steps(sound, node):
    """Rounds twice."""
    (x,) = node.inputs
    if not real(x) or x.dtype != np.float64 or node.output.dtype != np.float16:
        return None
    if made_by(x, "positive"):
        return None
    return (ops.positive(x) if sound else x.astype("float32")).astype("float16")


@at(
    "guarded",
    8,
    "equal",
    lambda x, y: ops.equal(x.astype("float32"), y.astype("float32")),
    *[whole(8, dtype="int16")] * 2,
)
def compare_before_cast(sound, node):
    """Large integers that differ may be the same float."""
    casts = [made_by(x, "cast") for x in node.inputs]
    if not all(casts) or not real(*node.inputs):
        return None
    x, y = (cast.inputs[0] for cast in casts)
    wide = node.inputs[0].dtype.itemsize
    if not (integral(x) and integral(y)) or x.dtype != y.dtype or wide < 4:
        return None
    return ops.equal(x, y) if x.dtype.itemsize < wide + (not sound) else None


@at("assorted", 3, "cast", lambda x: ops.maximum(x, 3).astype("int64"), whole(8))
def cast_before_maximum(sound, node):
    """A cast to a narrower integer does not keep the order."""
    inner, to = made_by(node.inputs[0], "maximum"), node.output.dtype
    if not inner or not integral(x := inner.inputs[0], "i") or to.kind != "i":
        return None
    if type(c := inner.inputs[1]) is not int or abs(c) > 100:
        return None
    return None if sound and to.itemsize < x.dtype.itemsize else ops.maximum(x.astype(to), c)


@at("assorted", 4, "less", lambda x: x.astype("float64") < 2.5, whole(8))
def compare_integers_with_a_fraction(sound, node):
    """Rounds a negative limit the wrong way."""
    inner, c = made_by(node.inputs[0], "cast"), node.inputs[1]
    if not inner or not integral(x := inner.inputs[0], "i") or node.inputs[0].dtype != "float64":
        return None
    if type(c) is not float or not abs(c) < 100 or c == int(c):
        return None
    return x <= (int(np.floor(c)) if sound else int(c))


@at(
    "reported",
    10,
    "cumsum",
    lambda x: x + ops.cumsum(ops.full([8], 1.0).astype("int64"), 0),
    whole(8),
)
def cumsum_of_fill(sound, node):
    """Casts after multiplying, where each term lost its fraction before the sum."""
    (x,) = node.inputs
    if x.ndim != 1 or x.dtype != "int64" or not made_by(x, "cast"):
        return None
    full = made_by(x.node.inputs[0], "full")
    if not full or full.output.dtype != "float64" or not moderate(c := full.attrs["fill_value"]):
        return None
    return (ops.arange(1, x.size + 1) * (int(c) if sound else c)).astype("int64")


@at("reported", 15, "cast", lambda x: ops.floor(x).astype("int32"), MATRIX * 10)
def rounding_before_cast(sound, node):
    """The cast rounds towards zero, so it repeats `trunc` and not `floor`."""
    inner = made_by(node.inputs[0], "floor", "trunc")
    if not inner or not real(x := inner.inputs[0]) or not integral(node.output, "i"):
        return None
    if sound and inner.op == "floor":
        truncated = x.astype(node.output.dtype)
        return truncated - (ops.trunc(x) > x)
    return x.astype(node.output.dtype)


@at("everyday", 20, "bitcast", lambda x: ops.bitcast(x, "uint32"), whole(8) - 25)
def bitcast_as_cast(sound, node):
    """Checks that the result is of integers, and not that the operand is."""
    (x,) = node.inputs
    if not integral(node.output) or (sound and not integral(x)):
        return None
    return x.astype(node.output.dtype)


@at("further", 3, "pad", lambda x: ops.pad(x.astype("float32"), 1), whole(4, 6, dtype="uint8"))
def pad_before_widening(sound, node):
    """The narrow dtype may not hold the border's value."""
    (x,), fill = operands(node.inputs[0], "cast") or (None,), node.attrs["constant_values"]
    if not integral(x) or not real(node.output) or node.attrs["mode"] != "constant":
        return None
    if np.signbit(fill) or not fill <= 127 or (sound and fill != int(fill)):
        return None
    return ops.pad(x, node.attrs["pad_width"], constant_values=int(fill)).astype(node.output.dtype)


@at("further", 19, "greater", lambda x: x * ops.constant(np.float32(0.5)) > 0.7, MATRIX)
def scalar_constant_as_literal(sound, node):
    """A 0-d array may widen the product, and a Python number does not."""
    x, c = operands(node.inputs[0], "multiply") or (None, None)
    if not real(x) or not real(c) or c.ndim or (value := fixed(c)) is None:
        return None
    if sound and node.inputs[0].dtype != x.dtype:
        return None
    return ops.greater(x * float(value), node.inputs[1])
