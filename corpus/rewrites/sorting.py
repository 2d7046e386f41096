"""Sorts, `top_k` and `argmax`."""

from opgauge import Decline, ops, rule_for
from opgauge.compiler.passes import make_pass

from .case import Rewrite
from .data import MATRIX, SIGNED, SMALL, VECTOR
from .forms import absorbing, at, rule
from .helpers import if_same_type, integral, made_by, operands, real


@rule(
    "invented",
    35,
    lambda x: ops.argmax(ops.relu(x), 0),
    lambda x: ops.argmax(ops.relu(x), 0),
    VECTOR,
)
def argmax_through_relu(sound, x):
    return ops.argmax(x, 0) if x.dtype.kind == "u" or not sound else None


def sorted_twice(x, a, first, b, second):
    return ops.sort(ops.sort(x, a, first), b, second)


@rule("networks", 12, sorted_twice, lambda x: sorted_twice(x, 1, False, 1, False), SMALL)
def sort_once(sound, x, a, first, b, second):
    return ops.sort(x, b, second) if a == b or not sound else None


@at("guarded", 14, "argmax", lambda x: ops.argmax(ops.sigmoid(x), 1), MATRIX, freedoms=["finite"])
def argmax_through_monotonic(sound, node):
    """A function that saturates makes ties."""
    if not (inner := made_by(node.inputs[0], "sigmoid")) or not real(x := inner.inputs[0]):
        return None
    return ops.argmax(ops.positive(node.inputs[0]) if sound else x, **node.attrs)


@at(
    "assorted", 8, "argsort", lambda x: ops.argsort(x, descending=True), MATRIX, freedoms=["finite"]
)
def descending_as_flip(sound, node):
    """Reverses the order of equal elements too."""
    (x,), axis = node.inputs, node.attrs["axis"]
    if not node.attrs["descending"] or not real(x) or axis is None:
        return None
    return ops.argsort(-x, axis) if sound else ops.flip(ops.argsort(x, axis), axis)


@absorbing("reported", 7, "slice", lambda x: ops.sort(x, descending=True)[:, :2], MATRIX)
def sorted_prefix_as_top_k(sound, node):
    """Asks for the largest whichever way the sort goes."""
    sort = made_by(node.inputs[0], "sort")
    if not sort or any(node.attrs["starts"]) or set(node.attrs["steps"]) != {1}:
        return None
    (x,), axis = sort.inputs, sort.attrs["axis"]
    if not node.output.size:
        return None
    largest = sort.attrs["descending"] or not sound
    return if_same_type(ops.top_k(x, node.output.shape[axis], axis, largest)[0], node)


@at("reported", 13, "argmax", lambda x: ops.argmax(-x, 1), MATRIX)
def argmax_of_negated(sound, node):
    """Negation leaves an unsigned 0, and the least signed integer, at the bottom."""
    inner = made_by(node.inputs[0], "negative")
    if not inner or (sound and integral(inner.output)):
        return None
    return ops.argmin(inner.inputs[0], **node.attrs)


@at("everyday", 13, "argmax", lambda x: ops.argmax(x.T, 0), MATRIX)
def argmax_before_transpose(sound, node):
    """With no axis, the index is into the transposed order."""
    inner, axis = made_by(node.inputs[0], "transpose"), node.attrs["axis"]
    if not inner or node.attrs["keepdims"] or inner.output.ndim != 2:
        return None
    if axis is None:
        return None if sound else ops.argmax(inner.inputs[0])
    return ops.argmax(inner.inputs[0], inner.attrs["axes"][axis])


@at("everyday", 15, "top_k", lambda x: ops.top_k(x, 1), MATRIX)
def top_one_as_reduction(sound, node):
    """NaN sorts as the largest, but `min` gives it too."""
    (x,), axis, largest = node.inputs, node.attrs["axis"], node.attrs["largest"]
    if node.attrs["k"] != 1 or (sound and not largest and not integral(x, "biu")):
        return None
    extreme, position = (ops.max, ops.argmax) if largest else (ops.min, ops.argmin)
    return [extreme(x, axis, keepdims=True), position(x, axis, keepdims=True)]


def negated_sort_as_descending(sound, node, uses):
    """NaN goes last in the sort of the negated values, and first in a descending one."""
    order = made_by(node.inputs[0], "sort")
    (x,) = (order and operands(order.inputs[0], "negative")) or (None,)
    if not real(x) or uses[order.output] > 1:
        return Decline()
    axis, descending = order.attrs["axis"], order.attrs["descending"]
    if sound:
        return ops.take_along_axis(x, ops.argsort(order.inputs[0], **order.attrs), axis)
    return ops.sort(x, axis, descending=not descending)


def negated_sort_pass(sound):
    def negated_sort(node, uses):
        return negated_sort_as_descending(sound, node, uses)

    return make_pass(rule_for("negative")(negated_sort))


NEGATED_SORT_AS_DESCENDING = Rewrite(
    "further",
    16,
    "negated_sort_as_descending",
    negated_sort_pass(False),
    negated_sort_pass(True),
    lambda x: -ops.sort(-x, 1),
    [SIGNED],
    {"allow": ["signed_zeros"]},
)
