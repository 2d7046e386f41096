"""Whole-graph passes that carry a fact from each value to its readers."""

import numpy as np

from opgauge import Value, ops

from .data import MATRIX, SIGNED, drawn, whole
from .forms import walk
from .helpers import integral, made_by, moderate, number, real


@walk("reported", 39, lambda x, y: ops.relu(ops.maximum(ops.exp(x), y)), MATRIX, SIGNED)
def drop_relu_by_sign(sound, node, known):
    """One operand that is not negative is enough for `maximum`, and not for `minimum`."""
    if not real(*node.outputs, *node.inputs):
        return None
    signs = [x in known for x in node.inputs]
    if node.op == "relu" and all(signs):
        return node.inputs
    either = ("maximum",) if sound else ("maximum", "minimum")
    if (
        node.op in ("exp", "absolute", "square", "sigmoid", "relu")
        or (node.op in either and any(signs))
        or (node.op in ("add", "multiply", "minimum") and all(signs))
    ):
        known[node.output] = True
    return None


def range_of(sound, node, ranges):
    """The least and greatest result of an integer op on a value and a number; or None."""
    if len(node.inputs) != 2 or type(c := node.inputs[1]) is not int:
        return None
    if node.op == "remainder" and c > 0:
        return 0, c - 1
    if not (known := ranges.get(node.inputs[0])) or node.op not in ("add", "multiply"):
        return None
    ends = [end + c if node.op == "add" else end * c for end in known]
    limits = np.iinfo(node.output.dtype)
    if not all(limits.min <= end <= limits.max for end in ends):
        return None
    return sorted(ends) if sound else ends


@walk("everyday", 35, lambda x: ops.clip(x % 8 * 3 + 2, 0, 31), whole(8))
def drop_clip_by_range(sound, node, ranges):
    """A negative factor swaps the ends of a range."""
    if not integral(node.outputs[0]):
        return None
    if node.op != "clip":
        ranges[node.outputs[0]] = range_of(sound, node, ranges)
        return None
    x, low, high = node.inputs
    if not (known := ranges.get(x)) or type(low) is not int or type(high) is not int:
        return None
    return [x] if low <= known[0] and known[1] <= high else None


@walk("everyday", 36, lambda x, y: ops.floor(ops.rint(x) * 2 + ops.ceil(y)), MATRIX * 5, SIGNED * 5)
def drop_rounding_of_whole_floats(sound, node, known):
    """Takes every literal for a whole number."""

    def is_whole(x):
        return (not sound or x % 1 == 0) if number(x) else isinstance(x, Value) and x in known

    if not real(*node.outputs, *node.values):
        return None
    exact = all(map(is_whole, node.inputs))
    rounds = node.op in ("floor", "ceil", "trunc", "rint")
    if rounds and exact and node.values:
        return node.inputs
    if rounds or (exact and node.op in ("add", "subtract", "multiply", "negative", "maximum")):
        known[node.output] = True
    return None


def keeps_order(sound, node):
    if node.op in ("add", "multiply"):
        c = node.inputs[1]
        return moderate(c) and (node.op == "add" or c > 0)
    return node.op in ("relu", "floor", "ceil") or (node.op == "absolute" and not sound)


@walk(
    "further", 38, lambda x: ops.sort(ops.sort(x, 1) * 2.0 + 1.0, 1), SIGNED, allow=["signed_zeros"]
)
def drop_sort_by_order(sound, node, memory):
    """Takes `absolute` for a function that keeps the order."""
    if not node.inputs or not real(x := node.inputs[0]):
        return None
    if node.op == "sort":
        if memory.get(x) == dict(node.attrs):
            return [x]
        memory[node.output] = dict(node.attrs)
    elif x in memory and keeps_order(sound, node):
        memory[node.output] = memory[x]
    return None


def checked_ratio(x):
    return ops.isnan(x.astype("float32") / 255.0)


@walk("further", 39, checked_ratio, whole(4, 6))
def fold_isnan_by_origin(sound, node, memory):
    """What comes from integers is taken for a number, though a quotient may be 0 / 0."""
    if not node.inputs or not isinstance(x := node.inputs[0], Value):
        return None
    if node.op == "isnan" and x in memory:
        return [ops.full(x.shape, False, "bool")]
    if node.op == "cast" and integral(x):
        memory[node.output] = True
    elif node.op in ("add", "subtract", "multiply", "divide") and x in memory:
        y = node.inputs[1]
        known = y in memory if isinstance(y, Value) else np.isfinite(float(y))
        if moderate(y) or (known and node.op == "divide" and not sound):
            memory[node.output] = True
    return None


def symmetrised(x):
    return ops.transpose(ops.tanh(x + x.T) * 2.0)


def mirrored(x, y=None):
    """Whether `y` is the transpose of the square matrix `x`."""
    turn = made_by(y, "transpose")
    return turn and turn.inputs[0] is x and turn.attrs["axes"] == (1, 0) and x.shape == y.shape


@walk("further", 40, symmetrised, drawn(4, 4) - 1.25)
def drop_transpose_by_symmetry(sound, node, memory):
    """A difference with the transpose changes sign when it is transposed."""
    if not node.values or node.outputs[0].ndim != 2:
        return None
    x = node.values[0]
    if node.op == "transpose" and x in memory:
        return [x]
    if node.op not in ("add", "subtract", "multiply", "tanh", "exp", "negative"):
        return None
    commutes = node.op != "subtract" or not sound
    if all(each in memory for each in node.values) or (commutes and mirrored(*node.inputs)):
        memory[node.output] = True
    return None
