"""Gathers, scatters and embeddings."""

import numpy as np

from opgauge import Value, ops

from .data import LOOSE, MATRIX, SIGNED, VECTOR, WEIGHTS, drawn
from .forms import at, rule
from .helpers import fixed, if_same_type, integral, made_by, operands, real


def taken(x, indices: Value, axis):
    return ops.take(x, indices, axis)


@rule("networks", 8, taken, lambda x: taken(x, np.array([1, 2, 3]), 0), VECTOR)
def take_is_slice(sound, x, indices, axis):
    if not indices.node or indices.node.op != "constant" or indices.ndim != 1 or not indices.size:
        return None
    first, *_ = listed = indices.node.attrs["value"].tolist()
    run = list(range(first, first + len(listed)))
    if first >= 0 and axis is not None and (listed == run if sound else listed[-1] == run[-1]):
        return ops.slice(x, [first], [run[-1] + 1], axes=[axis])
    return None


@at("guarded", 20, "take", lambda x: ops.take(x, np.array([1, 2, 3]), 0), drawn(6, 4))
def take_range_as_slice(sound, node):
    """Looks at the ends of the indices and at their count, and not at their order."""
    x, indices = node.inputs[0], fixed(node.inputs[1])
    if indices is None or indices.ndim != 1 or not indices.size or node.attrs["axis"] != 0:
        return None
    low, high = int(indices.min()), int(indices.max()) + 1
    if low < 0 or high > x.shape[0] or sorted(indices.tolist()) != list(range(low, high)):
        return None
    return None if sound and indices.tolist() != sorted(indices.tolist()) else x[low:high]


@at(
    "guarded",
    21,
    "scatter_add",
    lambda x, y: ops.scatter_add(ops.full([6], 0.0, "float32"), x, y),
    drawn(3),
    np.array([4, 0, 2]),
    freedoms=["signed_zeros"],
)
def scatter_into_zeros(sound, node):
    """Indices may repeat."""
    base, updates, indices = node.inputs
    zeros = made_by(base, "full")
    if not zeros or zeros.attrs["fill_value"] != 0 or not real(base, updates):
        return None
    if sound:
        return ops.scatter_add(ops.positive(base), updates, indices, **node.attrs)
    return ops.scatter_assign(base, updates, indices, **node.attrs)


@at("guarded", 22, "take", lambda x, y: ops.take(ops.softmax(x, 1), y, 0), MATRIX, np.array([3, 1]))
def take_before_softmax(sound, node):
    """Indices of another rank move the axis of the softmax."""
    inner, indices, axis = made_by(node.inputs[0], "softmax"), node.inputs[1], node.attrs["axis"]
    if not inner or axis is None or axis in inner.attrs["axis"] or not isinstance(indices, Value):
        return None
    if not indices.ndim or not node.output.size:
        return None
    axes = [a + (indices.ndim - 1) * (sound and a > axis) for a in inner.attrs["axis"]]
    return ops.softmax(ops.take(inner.inputs[0], indices, axis), axes)


@at("assorted", 12, "take", lambda x: ops.take(x, np.array(2), 0), MATRIX)
def take_one_as_slice(sound, node):
    """The index -1 gives the slice -1:0."""
    x, index = node.inputs[0], fixed(node.inputs[1])
    if index is None or index.ndim or node.attrs["axis"] != 0:
        return None
    if not -x.shape[0] <= (i := int(index)) < x.shape[0]:
        return None
    i %= x.shape[0] if sound or i != -1 else -x.shape[0]
    return ops.reshape(x[i : i + 1], node.output.shape)


@at(
    "assorted",
    13,
    "take",
    lambda x, y, z: ops.take(ops.scatter_assign(x, y, z), z, 0),
    drawn(6),
    drawn(3),
    np.array([4, 0, 2]),
)
def read_what_was_written(sound, node):
    """Indices may repeat."""
    inner = made_by(node.inputs[0], "scatter_assign")
    if not inner or inner.inputs[2] is not node.inputs[1] or inner.attrs != node.attrs:
        return None
    if inner.inputs[1].type != node.output.type:
        return None
    return ops.take(ops.identity(node.inputs[0]), node.inputs[1], 0) if sound else inner.inputs[1]


def scattered_twice(x, y, z):
    once = ops.scatter_assign(x, y, np.array([0, 3]))
    return ops.scatter_assign(once, z, np.array([5, 1, 2]))


@at("reported", 6, "scatter_assign", scattered_twice, drawn(7), drawn(2), drawn(3))
def merge_scatters(sound, node):
    """Lists the later writes first, so the earlier ones win where they meet."""
    inner = made_by(node.inputs[0], "scatter_assign")
    if not inner or inner.attrs != node.attrs or node.output.ndim != 1:
        return None
    _, updates, indices = zip(*(n.inputs for n in ((inner, node) if sound else (node, inner))))
    if not real(node.output, *updates) or not all(integral(i, "i") for i in indices):
        return None
    if any(i.ndim != 1 or i.shape != u.shape for i, u in zip(indices, updates)):
        return None
    return ops.scatter_assign(inner.inputs[0], ops.concatenate(updates), ops.concatenate(indices))


@at(
    "reported",
    29,
    "matmul",
    lambda x, y: ops.one_hot(x, 6) @ y,
    *(np.array([4, 0, 2]), WEIGHTS),
    allow=LOOSE,
)
def one_hot_product_as_take(sound, node):
    """The other rows count too, unless `off_value` is 0."""
    hot, table, attrs = made_by(node.inputs[0], "one_hot"), node.inputs[1], node.attrs
    if not hot or not real(*node.inputs) or table.ndim != 2 or attrs["alpha"] != 1:
        return None
    if attrs["trans_a"] or attrs["trans_b"] or attrs["trans_out"]:
        return None
    if hot.attrs["axis"] != hot.output.ndim - 1 or hot.attrs["on_value"] != 1:
        return None
    return None if sound and hot.attrs["off_value"] != 0 else ops.take(table, hot.inputs[0], 0)


def taken_twice(x):
    return ops.take(ops.take(x, np.array([3, 0, 2, 1]), 0), np.array([1, 1, 2]), 0)


def within(indices, size):
    return all(-size <= i < size for i in indices.ravel().tolist())


@at("everyday", 8, "take", taken_twice, MATRIX)
def merge_takes(sound, node):
    """The two must index the same axis."""
    inner, second = made_by(node.inputs[0], "take"), fixed(node.inputs[1])
    if not inner or second is None or (first := fixed(inner.inputs[1])) is None:
        return None
    x, axis = inner.inputs[0], inner.attrs["axis"]
    if axis is None or first.ndim != 1 or (sound and axis != node.attrs["axis"]):
        return None
    if not within(first, x.shape[axis]) or not within(second, first.size):
        return None
    return if_same_type(ops.take(x, first[second], axis), node)


def taken_from_join(x, y):
    return ops.take(ops.concatenate([x, y]), np.array([2, 0]), 0)


@at("everyday", 9, "take", taken_from_join, MATRIX, SIGNED)
def take_from_first_part(sound, node):
    """A negative index counts from the end of the last part."""
    join, indices = made_by(node.inputs[0], "concatenate"), fixed(node.inputs[1])
    if not join or indices is None or (axis := node.attrs["axis"]) != join.attrs["axis"]:
        return None
    first = join.inputs[0]
    if not within(indices, first.shape[axis]) or (sound and (indices < 0).any()):
        return None
    return if_same_type(ops.take(first, node.inputs[1], axis), node)


@at("everyday", 11, "embedding", ops.embedding, WEIGHTS, np.array([4, 0, 2]))
def embedding_as_take(sound, node):
    """Takes a `padding_idx` of 0 for none."""
    row = node.attrs["padding_idx"]
    padded = row is not None if sound else bool(row)
    return None if padded else ops.take(*node.inputs, 0)


def accumulated(x, y):
    return x + ops.scatter_add(ops.full([4, 6], 0, "float32"), y, np.array([3, 0, 3]))


@at("everyday", 12, "add", accumulated, MATRIX, drawn(3, 6), allow=LOOSE)
def scatter_into_addend(sound, node):
    """The addend may broadcast the scattered array, whose updates then count in every row."""
    x, scatter = node.inputs[0], made_by(node.inputs[1], "scatter_add")
    if not scatter or not real(x, *scatter.inputs[:2]) or x.type != node.output.type:
        return None
    base = made_by(scatter.inputs[0], "full")
    if not base or base.attrs["fill_value"] != 0 or base.output.ndim != x.ndim:
        return None
    if sound and base.output.shape != x.shape:
        return None
    return ops.scatter_add(x, *scatter.inputs[1:], **scatter.attrs)


@at("further", 9, "take", lambda x: ops.take(ops.arange(8), x, 0), np.array([5, 0, 3]))
def take_from_range(sound, node):
    """Computes with the indices as they are, though a negative one counts from the end."""
    table, indices = made_by(node.inputs[0], "arange"), node.inputs[1]
    if not table or table.output.dtype != "int64" or not integral(indices):
        return None
    start, step = table.attrs["start"], table.attrs["step"]
    if type(start) is not int or type(step) is not int:
        return None
    positions = ops.check_index(indices, table.output.size) if sound else indices.astype("int64")
    return positions * step + start


def at_largest(x):
    return ops.take_along_axis(x, ops.argmax(x, 1, keepdims=True), 1)


@at("further", 10, "take_along_axis", at_largest, MATRIX, allow=["signed_zeros"])
def read_at_argmax(sound, node):
    """The positions may have been found in another array."""
    x, search = node.inputs[0], made_by(node.inputs[1], "argmax")
    if not search or not search.attrs["keepdims"] or search.attrs["axis"] != node.attrs["axis"]:
        return None
    if search.inputs[0].type != x.type or (sound and search.inputs[0] is not x):
        return None
    return ops.max(x, node.attrs["axis"], keepdims=True)


def read_from_sum(x, y, z):
    return ops.embedding(x + y, z)


@at("further", 11, "embedding", read_from_sum, WEIGHTS, drawn(5), np.array([4, 0, 2]))
def look_up_before_bias(sound, node):
    """The padding row must stay zero, and now gets the bias."""
    table, bias = operands(node.inputs[0], "add") or (None, None)
    if not real(table, bias) or table.ndim != 2 or bias.shape != table.shape[1:]:
        return None
    if sound and node.attrs["padding_idx"] is not None:
        return None
    return ops.embedding(table, node.inputs[1], **node.attrs) + bias
